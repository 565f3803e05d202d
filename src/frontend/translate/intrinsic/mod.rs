//! Intrinsic functions.

mod array;
mod elemental;
mod inquiry;
mod reduction;

use super::Translator;
use super::expression::is_logical;
use super::operand::{Operand, Storage};
use super::presence::get_intrinsic_default;
use crate::diag::{Error, Result, Span};
use crate::frontend::ast::{Argument, ExprKind};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::symbolic::count_nodes_up_to;
use crate::frontend::limits::EXPRESSION_SIZE;
use crate::ir::{Expr, Type, Value};

/// The functions that their families compute as 32-bit integers, and whose results have the default kind.
const DEFAULT_INTEGER_FUNCTIONS: &str = "kind digits radix precision range minexponent maxexponent storage_size rank len \
    len_trim selected_real_kind selected_int_kind exponent popcnt poppar leadz trailz";

fn create_constant(value: i64, ty: Type) -> Expr {
    Expr::constant(Value::Int(value), ty)
}

/// An intrinsic call, with its arguments in the order of the dummies.
struct Call<'a> {
    name: &'a str,
    arguments: Vec<Option<Operand>>,
    dummies: Vec<&'static str>,
    span: &'a Span,
}

impl Call<'_> {
    fn invalid_arguments_error(&self) -> Error {
        let types: Vec<String> = self.arguments.iter().flatten().map(Operand::describe_type).collect();
        let error =
            invalid(format!("`{}` does not take the arguments in {}", self.name, quote_source(self.span)), self.span);
        if types.is_empty() { error } else { error.note(format!("their types are: {}", types.join(", "))) }
    }

    fn get_argument(&self, dummy: &str) -> Option<&Operand> {
        self.arguments.get(self.dummies.iter().position(|name| *name == dummy)?)?.as_ref()
    }

    fn get_required_argument(&self, position: usize) -> Result<&Operand> {
        self.arguments.get(position).and_then(Option::as_ref).ok_or_else(|| self.invalid_arguments_error())
    }

    fn get_constant(&self, dummy: &str) -> Result<Option<i64>> {
        let not_constant =
            || unsupported(format!("a `{dummy}` argument of `{}` that is not constant", self.name), self.span);
        self.get_argument(dummy)
            .map(|argument| argument.get_numeric_element(self.span)?.as_int().ok_or_else(not_constant))
            .transpose()
    }

    /// The zero-based axis that the `dim` argument selects, checked against `rank`.
    fn get_dim_axis(&self, rank: usize) -> Result<Option<usize>> {
        let in_range = |dim: i64| {
            (1..=rank as i64).contains(&dim).then(|| dim as usize - 1).ok_or_else(|| self.invalid_arguments_error())
        };
        self.get_constant("dim")?.map(in_range).transpose()
    }
}

/// Translates the calls of one family of functions.
type IntrinsicTranslator<'p> = fn(&mut Translator<'p>, &Call) -> Result<Operand>;

impl<'p> Translator<'p> {
    /// `None` when there is no such intrinsic.
    pub(super) fn translate_intrinsic(
        &mut self,
        name: &str,
        arguments: &[Argument],
        span: &Span,
    ) -> Result<Option<Operand>> {
        let name = elemental::get_generic_name(name);
        let families: [(Option<&'static str>, IntrinsicTranslator<'p>); 4] = [
            (elemental::get_dummy_names(name), Self::translate_elemental_intrinsic),
            (inquiry::get_dummy_names(name), Self::translate_inquiry),
            (reduction::get_dummy_names(name), Self::translate_reduction),
            (array::get_dummy_names(name), Self::translate_array_intrinsic),
        ];
        let Some((dummies, translate)) =
            families.into_iter().find_map(|(dummies, translate)| Some((dummies?, translate)))
        else {
            return Ok(None);
        };
        let dummies: Vec<_> = dummies.split(' ').collect();
        let mut call = Call { name, arguments: vec![None; dummies.len()], dummies, span };
        let (mut next, mut boz_arguments) = (0, vec![]);
        for argument in arguments {
            let value = self.translate_argument(&argument.value)?;
            // `sum(a, a > 0)` skips `dim`.
            let is_mask = value.ty().is_some_and(is_logical);
            next += usize::from(is_mask && call.dummies.get(next) == Some(&"dim"));
            let position = match &argument.keyword {
                _ if call.dummies == ["..."] => next,
                Some(keyword) => call
                    .dummies
                    .iter()
                    .position(|dummy| **dummy == **keyword)
                    .ok_or_else(|| call.invalid_arguments_error())?,
                None if next < call.dummies.len() => next,
                None => return Err(call.invalid_arguments_error()),
            };
            call.arguments.resize(call.arguments.len().max(position + 1), None);
            let is_optional = match call.dummies.get(position) {
                Some(&("mask" | "boundary" | "back" | "size")) => position > 0 && !name.starts_with("merge"),
                _ => position > 1 && call.dummies == ["..."],
            };
            if value.rank() > 0
                && matches!(call.dummies.get(position), Some(&("dim" | "kind" | "ncopies" | "back" | "value")))
            {
                return Err(call.invalid_arguments_error());
            }
            let is_absent = is_optional && value.storage == Storage::Absent;
            let value = match call.arguments[0].as_ref().filter(|_| is_optional) {
                Some(first) if let Some(element) = first.get_element() => {
                    value.with_default(get_intrinsic_default(call.dummies.get(position).copied(), element), first)
                }
                _ => value,
            };
            boz_arguments
                .extend(matches!(argument.value.kind, ExprKind::Boz(_)).then_some((position, &argument.value)));
            call.arguments[position] = (!is_absent).then_some(value);
            next += 1;
        }
        for (position, boz) in boz_arguments {
            if let Some(converted) = self.convert_boz(boz, self.choose_boz_type(&call, position)?) {
                call.arguments[position] = Some(converted);
            }
        }
        if name == "merge" {
            call.arguments.iter().flatten().for_each(|argument| self.record_saved_reads(argument));
        }
        let mut result = translate(self, &call)?;
        if DEFAULT_INTEGER_FUNCTIONS.split(' ').any(|candidate| candidate == name) {
            result = result.map(|element, _| element.cast(self.default_integer()));
        }
        result.ty().map(|ty| self.check_kind(ty, span)).transpose()?;
        // Some intrinsics duplicate an argument or a subscript, so nested calls grow exponentially.
        let size = result
            .list_leaves()
            .iter()
            .filter_map(Operand::get_element)
            .map(|element| count_nodes_up_to(element, EXPRESSION_SIZE.max + 1))
            .sum();
        EXPRESSION_SIZE.check(size, span).and(self.count_operations(size))?;
        Ok(Some(result.map(|element, _| self.fold_constants(element.clone()))))
    }

    /// The type of a BOZ constant that is the argument at `position`. `None` where any integer type will do.
    fn choose_boz_type(&self, call: &Call, position: usize) -> Result<Option<Type>> {
        Ok(match (call.name, position) {
            ("real" | "cmplx", _) => Some(self.get_result_type(call, Type::Real(self.default_real()))?),
            ("dble" | "dcmplx", _) => Some(Type::Real(self.double_precision())),
            ("merge_bits", 2) => call.get_required_argument(0)?.ty(),
            ("iand" | "ior" | "ieor" | "merge_bits" | "dshiftl" | "dshiftr", 0 | 1) => {
                call.get_required_argument(1 - position)?.ty()
            }
            _ => None,
        })
    }

    /// `call mvbits(from, frompos, len, to, topos)`.
    pub(super) fn translate_mvbits(&mut self, arguments: &[Argument], span: &Span) -> Result<()> {
        let (Some(to), Some(value)) = (
            arguments.get(3).filter(|argument| argument.keyword.is_none()),
            self.translate_intrinsic("call mvbits", arguments, span)?,
        ) else {
            return Err(invalid("`mvbits` takes five arguments, in their order", span));
        };
        let to = self.translate_target(&to.value)?;
        self.store_with_source(&to, &value, None, &self.source.clone())
    }

    /// The type of the same class as `default` with the `kind` argument of `call`, if it has one.
    fn get_result_type(&self, call: &Call, default: Type) -> Result<Type> {
        call.get_constant("kind")?.map_or(Ok(default), |kind| self.with_kind(default, kind, call.span))
    }
}
