//! Inquiries about types, shapes and arguments.

use super::Call;
use crate::diag::Result;
use crate::frontend::errors::{quote_source, unsupported};
use crate::frontend::translate::Translator;
use crate::frontend::translate::operand::{Content, Operand, Storage, create_integer};
use crate::frontend::translate::shape::compute_element_count;
use crate::ir::{Dim, Expr, Role, Type, Value};

pub fn get_dummy_names(name: &str) -> Option<&'static str> {
    Some(match name {
        "kind" | "huge" | "tiny" | "epsilon" | "digits" | "radix" | "precision" | "range" => "x",
        "minexponent" | "maxexponent" => "x",
        "bit_size" => "i",
        "storage_size" | "present" | "rank" => "a",
        "selected_real_kind" => "p r radix",
        "selected_int_kind" => "r",
        "size" | "lbound" | "ubound" => "array dim kind",
        "shape" => "source kind",
        "allocated" => "array",
        "associated" => "pointer target",
        "len" | "len_trim" => "string kind",
        _ => return None,
    })
}

pub fn get_max_value(ty: Type) -> Expr {
    let value = match ty {
        Type::F32 => Value::Real(f32::MAX.into()),
        Type::F64 => Value::Real(f64::MAX),
        _ => Value::Int(i64::MAX >> (64 - 8 * ty.bytes().min(8))),
    };
    Expr::constant(value, ty)
}

/// Kind, decimal precision and decimal range, as gfortran has them.
const REAL_KINDS: [(i64, i64, i64); 4] = [(4, 6, 37), (8, 15, 307), (10, 18, 4931), (16, 33, 4931)];
/// Kind and decimal range.
const INTEGER_KINDS: [(i64, i64); 5] = [(1, 2), (2, 4), (4, 9), (8, 18), (16, 38)];

fn evaluate_type_inquiry(name: &str, ty: Type) -> Option<Expr> {
    let part = if let Type::Complex(kind) = ty { Type::Real(kind) } else { ty };
    let (kind, is_single) = (part.bytes() as i64, part == Type::F32);
    let real_by_kind =
        |single: f32, double| Expr::constant(Value::Real(if is_single { single.into() } else { double }), ty);
    let integer_by_kind = |single: i32, double: i32| create_integer(if is_single { single } else { double }.into());
    let model = REAL_KINDS.iter().find(|model| model.0 == kind);
    Some(match (name, ty) {
        ("kind", _) => create_integer(kind),
        ("storage_size", _) => create_integer(8 * ty.bytes() as i64),
        ("huge", Type::Int(_) | Type::Real(_)) => get_max_value(ty),
        ("radix", Type::Int(_) | Type::Real(_)) => create_integer(2),
        ("bit_size", Type::Int(_)) => create_integer(8 * kind).cast(ty),
        ("digits", Type::Int(_)) => create_integer(8 * kind - 1),
        ("range", Type::Int(_)) => create_integer(INTEGER_KINDS.iter().find(|model| model.0 == kind)?.1),
        ("tiny", Type::Real(_)) => real_by_kind(f32::MIN_POSITIVE, f64::MIN_POSITIVE),
        ("epsilon", Type::Real(_)) => real_by_kind(f32::EPSILON, f64::EPSILON),
        ("digits", Type::Real(_)) => integer_by_kind(f32::MANTISSA_DIGITS as i32, f64::MANTISSA_DIGITS as i32),
        ("minexponent", Type::Real(_)) => integer_by_kind(f32::MIN_EXP, f64::MIN_EXP),
        ("maxexponent", Type::Real(_)) => integer_by_kind(f32::MAX_EXP, f64::MAX_EXP),
        ("precision", _) if ty.is_floating() => create_integer(model?.1),
        ("range", _) if ty.is_floating() => create_integer(model?.2),
        _ => return None,
    })
}

impl Translator<'_> {
    pub(super) fn translate_inquiry(&mut self, call: &Call) -> Result<Operand> {
        let value = match call.name {
            "selected_real_kind" => {
                let (digits, range) = (call.get_constant("p")?.unwrap_or(0), call.get_constant("r")?.unwrap_or(0));
                let [.., widest] = REAL_KINDS;
                let error_code = -i64::from(digits > widest.1) - 2 * i64::from(range > widest.2);
                let model = REAL_KINDS.iter().find(|model| model.1 >= digits && model.2 >= range);
                Some(create_integer(model.map_or(error_code, |model| model.0)))
            }
            "selected_int_kind" => {
                let range = call.get_constant("r")?.unwrap_or(0);
                Some(create_integer(INTEGER_KINDS.iter().find(|model| model.1 >= range).map_or(-1, |model| model.0)))
            }
            "size" | "lbound" | "ubound" | "shape" => return self.translate_shape_inquiry(call),
            name => match (name, call.get_required_argument(0)?) {
                ("present", dummy) => Some(dummy.get_presence()),
                ("rank", operand) => Some(create_integer(operand.rank() as i64)),
                ("allocated", Operand { storage: Storage::Absent, .. }) => Some(Expr::bool(false)),
                ("allocated", array) => array.get_allocation_status().cloned(),
                ("associated", _) if call.get_argument("target").is_some() => {
                    return Err(unsupported(format!("{}, which has a target,", quote_source(call.span)), call.span));
                }
                // A pointer dummy may have a target as its actual argument.
                ("associated", pointer) => Some(pointer.get_allocation_status().cloned().unwrap_or(Expr::bool(true))),
                ("kind", Operand { content: Content::Character { .. }, .. }) => Some(create_integer(1)),
                ("len" | "len_trim", string @ Operand { content: Content::Character { .. }, .. }) => {
                    Some(self.compute_length(string, name == "len_trim", call.span)?)
                }
                (_, operand) => evaluate_type_inquiry(name, operand.get_numeric_element(call.span)?.ty()),
            },
        };
        value.map(Operand::from).ok_or_else(|| call.invalid_arguments_error())
    }

    /// The value of `extent` in an inquiry, which is never negative.
    fn clamp_extent(&self, extent: &Expr) -> Expr {
        let role = extent.as_load().and_then(|array_ref| self.variables.declarations[&array_ref.variable].role());
        if matches!(role, Some(Role::Extent { .. })) {
            extent.clone()
        } else {
            compute_element_count(std::slice::from_ref(extent))
        }
    }

    fn translate_shape_inquiry(&mut self, call: &Call) -> Result<Operand> {
        let (array, ty) = (call.get_required_argument(0)?, self.get_result_type(call, self.default_integer())?);
        let compute_value = |dim: &Dim| {
            let is_empty = dim.extent.clone().map_or(Expr::bool(false), |extent| extent.le(0));
            let starts_at_one = dim.lower.as_int() == Some(1);
            Some(match call.name {
                "lbound" if starts_at_one => dim.lower.clone(),
                "lbound" => Expr::select(is_empty, Expr::index(1), dim.lower.clone()),
                "ubound" if !starts_at_one => {
                    Expr::select(is_empty, Expr::index(0), (dim.lower.clone() + dim.extent.as_ref()? - 1).to_index())
                }
                _ => self.clamp_extent(dim.extent.as_ref()?),
            })
        };
        let mut values = array.bounds.iter().map(compute_value);
        let value = match (call.get_argument("dim"), call.name) {
            _ if array.rank() == 0 && call.name != "shape" => None,
            (Some(dim), _) if dim.get_numeric_element(call.span)?.as_int().is_none() => {
                let (dim, values) =
                    (dim.get_numeric_element(call.span)?, values.collect::<Option<Vec<_>>>().unwrap_or_default());
                let choose = |(_, later), (axis_index, value): (i64, Expr)| {
                    (axis_index, Expr::select(dim.clone().equals(axis_index + 1), value, later))
                };
                values
                    .into_iter()
                    .enumerate()
                    .map(|(axis_index, value)| (axis_index as i64, value))
                    .rev()
                    .reduce(choose)
                    .map(|(_, value)| value)
            }
            (Some(_), _) => call.get_dim_axis(array.rank())?.and_then(|axis| values.nth(axis)?),
            (None, "size") => {
                values.try_fold(Expr::index(1), |size, extent| Some((size.cast(ty) * extent?.cast(ty)).cast(ty)))
            }
            (None, _) => {
                let values: Option<Vec<Operand>> = values.map(|value| Some(value?.cast(ty).into())).collect();
                return self.concatenate(&values.ok_or_else(|| call.invalid_arguments_error())?, ty, call.span);
            }
        };
        value.map(|value| value.cast(ty).into()).ok_or_else(|| call.invalid_arguments_error())
    }
}
