//! Literals, named constants and constant evaluation.

use super::Translator;
use super::operand::{Content, Operand, Storage, axis_placeholders, create_character};
use super::shape::enumerate_positions;
use super::storage::{DataType, StorageContext};
use crate::diag::{Result, Span};
use crate::frontend::ast::{self, Symbol};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::VariableKind;
use crate::frontend::limits::TEXT_LENGTH;
use crate::frontend::spelling::format_type;
use crate::ir::{Dim, Expr, Ref, Type, Value, evaluate};

impl<'p> Translator<'p> {
    /// Splits `1.5_dp` into its digits and its type.
    pub(super) fn split_kind_suffix<'a>(
        &mut self,
        spelling: &'a str,
        default: Type,
        span: &Span,
    ) -> Result<(&'a str, Type)> {
        let Some((digits, suffix)) = spelling.split_once('_') else {
            return Ok((spelling, self.check_kind(default, span)?));
        };
        let kind = match suffix.parse() {
            Ok(kind) => Some(kind),
            Err(_) => self.resolve_data_object(&suffix.into(), span)?.get_numeric_element(span)?.as_int(),
        };
        let kind = kind.ok_or_else(|| invalid(format!("the kind `{suffix}` is not a constant"), span))?;
        Ok((digits, self.with_remapped_kind(default, kind, span)?))
    }

    pub(super) fn translate_number_literal(&mut self, spelling: &str, span: &Span) -> Result<Expr> {
        let digits = spelling.split('_').next().unwrap_or_default();
        let default = match digits {
            _ if digits.contains('q') => Type::Real(16),
            _ if digits.contains('d') => Type::Real(self.double_precision()),
            _ if digits.contains(['.', 'e']) => Type::Real(self.default_real()),
            _ => self.default_integer(),
        };
        let (digits, ty) = self.split_kind_suffix(spelling, default, span)?;
        let real = digits.replace('d', "e");
        let value = match ty {
            Type::F32 => {
                real.parse::<f32>().ok().filter(|value| value.is_finite()).map(|value| Value::Real(value.into()))
            }
            Type::F64 => real.parse::<f64>().ok().filter(|value| value.is_finite()).map(Value::Real),
            _ => digits.parse().ok().map(Value::Int).filter(|value| value.convert(ty) == *value),
        };
        value
            .map(|value| Expr::constant(value, ty))
            .ok_or_else(|| invalid(format!("`{spelling}` is too large for {}", format_type(ty)), span))
    }

    /// The value of an expression of constants and elements of constant arrays.
    pub(super) fn evaluate_constant(&self, expr: &Expr) -> Option<Value> {
        evaluate(expr, &|leaf| {
            let array_ref = leaf.as_load().filter(|array_ref| {
                self.variables.declarations.get(&array_ref.variable).is_some_and(|declaration| !declaration.saved)
            })?;
            let subscripts = array_ref
                .subscripts
                .iter()
                .map(|subscript| Some(Expr::index(self.evaluate_constant(subscript)?.as_int())));
            self.variables.get_initial_value(&Ref {
                variable: array_ref.variable.clone(),
                subscripts: subscripts.collect::<Option<_>>()?,
            })
        })
    }

    /// Evaluates an operation on constants. One with a non-finite result is left for run time.
    pub(super) fn fold_constants(&self, expr: Expr) -> Expr {
        let is_constant = |operand: &&Expr| matches!(operand.kind(), crate::ir::ExprKind::Const(_));
        let value = expr.operands().iter().all(is_constant).then(|| self.evaluate_constant(&expr)).flatten();
        value
            .filter(|value| value.as_complex().is_finite())
            .map_or(expr.clone(), |value| Expr::constant(value, expr.ty()))
    }

    pub(super) fn evaluate_integer_constant(&mut self, expr: &ast::Expr) -> Result<i64> {
        let value = self.translate_index(expr)?;
        self.evaluate_constant(&value)
            .map(Value::as_int)
            .ok_or_else(|| invalid(format!("{} must be a constant", quote_source(&expr.span)), &expr.span))
    }

    /// The elements of an operand, if they are all constant.
    pub(super) fn evaluate_elements(&mut self, operand: &Operand, span: &Span) -> Result<Option<Vec<Value>>> {
        let first = operand.reindex(&vec![Expr::index(0); operand.rank()], vec![]);
        let is_empty = operand
            .bounds
            .iter()
            .any(|dim| dim.extent.as_ref().and_then(Expr::as_int).is_some_and(|extent| extent <= 0));
        if !operand.prelude.is_empty()
            || !(is_empty || first.get_element().is_some_and(|element| self.evaluate_constant(element).is_some()))
        {
            return Ok(None);
        }
        let Some(positions) = enumerate_positions(operand, span)? else { return Ok(None) };
        self.count_operations(positions.len())?;
        Ok(positions
            .iter()
            .map(|position| self.evaluate_constant(operand.reindex(position, vec![]).get_element()?))
            .collect())
    }

    pub(super) fn create_constant_array(&mut self, stem: &str, ty: Type, bounds: &[Dim], values: Vec<Value>) -> Expr {
        let name = self.variables.add(stem, VariableKind::Local, ty, bounds.len(), &self.source.span);
        let declaration = &mut self.variables.declarations[&name];
        (declaration.shape, declaration.initial) =
            (bounds.to_vec(), values.into_iter().map(|value| value.convert(ty)).collect());
        Ref::element(name, axis_placeholders(bounds.len())).load(ty)
    }

    /// Creates a named constant or a saved variable.
    pub(super) fn create_saved(
        &mut self,
        context: &StorageContext,
        ty: &DataType<'p>,
        symbol: &Symbol,
    ) -> Result<Operand> {
        let span = &symbol.span;
        let number_type = if let DataType::Number(ty) = ty { Some(*ty) } else { None };
        let evaluate =
            |initial| self.convert_boz(initial, number_type).map_or_else(|| self.translate_expr(initial), Ok);
        let value = symbol.initial.as_ref().filter(|_| !symbol.pointer).map(evaluate).transpose()?;
        let variable = match (&value, ty) {
            (Some(value), DataType::Character(length)) if symbol.parameter && symbol.dimensions.is_empty() => {
                let Content::Character { text: Some(text), .. } = &value.content else {
                    return Err(unsupported(
                        format!("the character constant `{}`, whose value is no literal text,", context.stem),
                        span,
                    ));
                };
                let length = length.unwrap_or(text.len());
                TEXT_LENGTH.check(length, span)?;
                return Ok(create_character(&format!("{text:length$.length$}")));
            }
            // The shape of `a(*) = [...]` is that of its value.
            (Some(value), _) if symbol.parameter => {
                let mut bounds = self.translate_declared_bounds(&context.stem, &symbol.dimensions)?;
                bounds
                    .iter_mut()
                    .zip(&value.bounds)
                    .for_each(|(dim, own)| dim.extent = dim.extent.take().or(own.extent.clone()));
                let content =
                    self.create_content(&StorageContext { saved: false, ..context.clone() }, ty, &bounds, span)?;
                Operand { storage: Storage::Constant, ..Operand::new(content, bounds) }
            }
            _ if symbol.allocatable => {
                return Err(unsupported(format!("`{}`, which is saved and allocatable,", context.stem), span));
            }
            _ => self.create_variable(context, ty, symbol)?,
        };
        match value {
            Some(value) => self.store_initial_value(&context.stem, &variable, &value, span)?,
            None => self.record_initial_value(&context.stem, &variable, symbol)?,
        }
        let constant = |element: &Expr, _| {
            self.evaluate_constant(element).map_or(element.clone(), |value| Expr::constant(value, element.ty()))
        };
        Ok(variable.map(constant))
    }
}
