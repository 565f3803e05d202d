//! The scalars of a call (passed, fixed or inferred), and the array shapes that they require.

use rustc_hash::FxHashMap;

use super::arguments::{Arguments, Data};
use super::error::{create_argument_error, create_input_error};
use super::host_array::HostArray;
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Layout, Linear, Name, Role, Type, Value, Variable, evaluate};
use crate::lower::{Argument, Plan};

/// The values that scalar arguments have on entry.
#[derive(Clone, Debug, Default)]
pub struct Sizes(FxHashMap<Name, Value>);

impl Sizes {
    /// Collects the passed and fixed scalars, and infers others from array shapes. Some may remain unknown.
    pub(crate) fn infer(plan: &Plan, arguments: &Arguments) -> Result<Self> {
        let mut sizes = Self::default();
        for Argument { variable, fixed, .. } in plan.arguments.iter().filter(|argument| argument.variable.is_scalar()) {
            let value = match (arguments.get(&variable.name), &variable.role) {
                (_, Role::Extent { array, axis }) if let Some(data) = arguments.get(array) => {
                    let extent = data.shape().get(*axis).ok_or_else(|| {
                        create_input_error(format!("`{array}` has shape {:?}, which is too few axes", data.shape()))
                            .at(&variable.span)
                    })?;
                    Some(convert_to_declared_type(variable, &HostArray::from(*extent as i64))?.get(0))
                }
                (Some(data), _) if data.shape().iter().any(|extent| *extent != 1) => {
                    return Err(create_argument_error(
                        variable,
                        format!("is a scalar, but was given shape {:?}", data.shape()),
                    ));
                }
                (Some(Data::Host(array)), _) => Some(convert_to_declared_type(variable, array)?.get(0)),
                (Some(Data::Device(array)), _) if is_needed_on_host(plan, variable) => {
                    Some(convert_to_declared_type(variable, &array.download()?)?.get(0))
                }
                _ => *fixed,
            };
            sizes.0.extend(value.map(|value| (variable.name.clone(), value)));
        }
        // The last axis may be longer than declared, so the other axes take precedence.
        while let Some((name, value)) =
            sizes.solve(plan, arguments, false).or_else(|| sizes.solve(plan, arguments, true))
        {
            sizes.set(name, value);
        }
        Ok(sizes)
    }

    /// Infers one unknown scalar from an extent of a passed array.
    fn solve(&self, plan: &Plan, arguments: &Arguments, last_axes: bool) -> Option<(Name, Value)> {
        plan.arguments.iter().find_map(|Argument { variable, .. }| {
            let actual = arguments.get(&variable.name)?.shape();
            if actual.len() != variable.shape.len() {
                return None;
            }
            let mut axes = variable.shape.iter().zip(actual).take(actual.len().saturating_sub(usize::from(!last_axes)));
            axes.find_map(|(dim, actual)| {
                let choices = dim.extent.as_ref()?.flatten_operands(BinaryOp::Max);
                choices.iter().find_map(|extent| self.solve_linear(extent, *actual as i64))
            })
        })
    }

    fn solve_linear(&self, extent: &Expr, actual: i64) -> Option<(Name, Value)> {
        let substituted =
            extent.rewrite(&mut |part| Some(Expr::constant(self.get(&part.as_load()?.variable)?, part.ty())));
        let Linear { terms, constant } = Linear::from_expr(&substituted);
        let [(atom, factor)] = terms.as_slice() else { return None };
        let scalar = if let ExprKind::Cast(inner) = atom.kind() { inner } else { atom };
        let rest = actual.checked_sub(constant)?;
        let value = Value::Int(rest / factor);
        let is_exact = rest % factor == 0 && value.convert(scalar.ty()) == value;
        scalar
            .as_load()
            .filter(|array_ref| is_exact && self.get(&array_ref.variable).is_none())
            .map(|array_ref| (array_ref.variable.clone(), value))
    }

    /// Returns the value of the scalar `name`, if it is known.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.0.get(name).copied()
    }

    /// Sets the scalar `name` to `value`.
    pub(crate) fn set(&mut self, name: impl Into<Name>, value: Value) {
        self.0.insert(name.into(), value);
    }

    /// Evaluates `expr`. Fails on an unknown scalar, on overflow and on division by zero.
    pub(crate) fn evaluate(&self, expr: &Expr) -> Result<Value> {
        let leaf = |leaf: &Expr| match leaf.kind() {
            ExprKind::Iname(name) => self.get(name),
            _ => self.get(&leaf.as_load()?.variable),
        };
        evaluate(expr, &leaf).ok_or_else(|| {
            match expr.loads().iter().find(|array_ref| self.get(&array_ref.variable).is_none()) {
                Some(array_ref) => create_input_error(format!("no value was given for `{}`", array_ref.variable)),
                None => create_input_error(format!("`{expr}` overflows or divides by zero{}", self.describe(expr))),
            }
        })
    }

    /// Evaluates `expr` as an element count, clamping negative values to zero.
    pub(crate) fn count(&self, expr: &Expr) -> Result<usize> {
        Ok(self.evaluate(expr)?.as_int().max(0) as usize)
    }

    /// Formats the values of the scalars that `expr` reads, for an error message.
    fn describe(&self, expr: &Expr) -> String {
        let names: indexmap::IndexSet<&Name> = expr.loads().into_iter().map(|array_ref| &array_ref.variable).collect();
        let values: Vec<String> =
            names.iter().filter_map(|name| Some(format!("{name} = {}", self.get(name)?))).collect();
        if values.is_empty() { String::new() } else { format!(" (here {})", values.join(", ")) }
    }

    /// The value of each argument that is a known scalar.
    pub(super) fn list_inputs(&self, plan: &Plan) -> Vec<Option<Value>> {
        plan.arguments.iter().map(|argument| self.get(&argument.variable.name)).collect()
    }

    /// Returns the minimum shape of `argument`. An assumed-size axis gets the extent that the kernel accesses, and a
    /// strided view gets the length of its underlying memory.
    pub(crate) fn shape(&self, argument: &Argument) -> Result<Vec<usize>> {
        let variable = &argument.variable;
        let count = |expr| self.count(expr).map_err(|error| error.at(&variable.span));
        let length = argument.length.as_ref().map_or(Ok(1), count)?;
        if matches!(variable.layout, Layout::Strided { .. }) {
            return Ok(vec![length]);
        }
        let extents = variable.shape.iter().map(|dim| dim.extent.as_ref().map(count).transpose());
        let extents = extents.collect::<Result<Vec<_>>>()?;
        let known_size = extents.iter().flatten().fold(1usize, |size, extent| size.saturating_mul(*extent));
        Ok(extents.iter().map(|extent| extent.unwrap_or(length.div_ceil(known_size.max(1)))).collect())
    }

    /// Checks that an array of shape `actual` can be passed as `argument`. As in Fortran sequence association, it may
    /// have extra trailing elements and a different rank, but the common leading extents must match.
    pub(crate) fn check_shape(&self, argument: &Argument, actual: &[usize]) -> Result<()> {
        let declared = self.shape(argument)?;
        let required_length = argument.length.as_ref().map_or(Ok(1), |length| self.count(length))?;
        let leading = declared.len().min(actual.len()).saturating_sub(1);
        if actual.iter().product::<usize>() >= required_length
            && (required_length == 0 || declared[..leading] == actual[..leading])
        {
            return Ok(());
        }
        let values = argument.length.as_ref().map(|length| self.describe(length)).unwrap_or_default();
        Err(create_argument_error(
            &argument.variable,
            format!("was given shape {actual:?}, but needs {declared:?}{values}"),
        ))
    }
}

/// Whether the host needs the initial value of `scalar`, which may require a download.
fn is_needed_on_host(plan: &Plan, scalar: &Variable) -> bool {
    let by_value =
        plan.arguments.iter().any(|argument| argument.variable.name == scalar.name && argument.length.is_none());
    by_value || scalar.ty.is_integer() || plan.checks.iter().any(|check| check.condition.reads(&scalar.name))
}

/// Converts `array` to the declared type of `variable`. Only a floating-point scalar may be rounded.
pub(super) fn convert_to_declared_type(variable: &Variable, array: &HostArray) -> Result<HostArray> {
    let (from, to) = (array.ty(), variable.ty);
    if from == to {
        return Ok(array.clone());
    }
    let fast_path = match (from, to) {
        (Type::I64, Type::I32) => array.try_map(|wide: i64| i32::try_from(wide).ok()),
        (Type::I32, Type::I64) => array.try_map(|narrow: i32| Some(i64::from(narrow))),
        (Type::F32, Type::F64) => array.try_map(|narrow: f32| Some(f64::from(narrow))),
        (Type::F64, Type::F32) => {
            array.try_map(|wide: f64| Some(wide as f32).filter(|narrow| f64::from(*narrow) == wide))
        }
        _ => Ok(None),
    };
    if let Some(converted) = fast_path? {
        return Ok(converted);
    }
    let converted = array.convert(to)?;
    let is_preserved = |(old, new): (Value, Value)| match (old, new) {
        (Value::Int(old), _) if old < 0 && (from == Type::UInt(8) || to == Type::UInt(8)) => false,
        (Value::Complex(old), Value::Real(_)) if old.im != 0.0 => false,
        _ if variable.is_scalar() && to.is_floating() => old.as_complex().is_finite() == new.as_complex().is_finite(),
        _ => new.convert(from) == old && new.as_real().is_sign_negative() == old.as_real().is_sign_negative(),
    };
    let unrepresentable = array.values().zip(converted.values()).find(|pair| !is_preserved(*pair));
    match unrepresentable {
        Some((unrepresentable, _)) => Err(create_argument_error(
            variable,
            format!("is declared {to}, which cannot hold the {from} value {unrepresentable}"),
        )),
        None => Ok(converted),
    }
}
