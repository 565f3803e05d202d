//! Array and structure constructors, and implied dos.

use super::Translator;
use super::operand::{Content, Operand, axis_placeholder, axis_placeholders, create_one_based_bounds};
use super::shape::{compute_element_count, linearize};
use super::storage::DataType;
use crate::diag::{Result, Span};
use crate::frontend::ast::{self, ExprKind, LoopControl, TypeSpec};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::limits::TABLE_ELEMENTS;
use crate::frontend::spelling::format_type;
use crate::ir::{Expr, Name, Type, Value};

impl<'p> Translator<'p> {
    /// The values that the variable of an implied do takes.
    fn list_iteration_values(&mut self, counter: &LoopControl) -> Result<Vec<i64>> {
        let (first, last) =
            (self.evaluate_integer_constant(&counter.first)?, self.evaluate_integer_constant(&counter.last)?);
        let stride = counter.stride.as_ref().map_or(Ok(1), |stride| self.evaluate_integer_constant(stride))?;
        let count = (i128::from(last) - i128::from(first) + i128::from(stride)).checked_div(stride.into());
        let count = count
            .ok_or_else(|| invalid(format!("the stride of `{}` is zero", counter.variable), &counter.first.span))?
            .clamp(0, u32::MAX.into());
        TABLE_ELEMENTS.check(count as usize, &counter.first.span)?;
        Ok((0..count as i64).map(|trip| first.wrapping_add(trip.wrapping_mul(stride))).collect())
    }

    /// Appends `items` to `output`, with implied dos unrolled. With `is_short_circuit`, one over a single scalar becomes an
    /// array operand instead.
    pub(super) fn expand_implied_dos(
        &mut self,
        items: &[ast::Expr],
        is_lazy: bool,
        output: &mut Vec<Operand>,
    ) -> Result<()> {
        for item in items {
            let ExprKind::ImpliedDo(inner, counter) = &item.kind else {
                output.push(self.translate_argument(item)?);
                continue;
            };
            let ty = self.resolve_data_object(&counter.variable, &item.span)?.get_numeric_element(&item.span)?.ty();
            if let [body] = &inner[..]
                && is_lazy
                && !matches!(body.kind, ExprKind::ImpliedDo(..))
            {
                let iname = self.variables.create_unique_name("item");
                let (count, value_at) = self.translate_loop_control(counter, ty)?;
                let frame =
                    self.create_frame_with([(counter.variable.clone(), value_at(Expr::iname(iname.clone())).into())]);
                let (mut prelude, value) =
                    self.capture_steps(|this| this.with_frame(frame, |this| this.translate_expr(body)))?;
                if value.rank() == 0 {
                    let substitute_axis = |expr: &Expr| expr.substitute(&[(iname.clone(), axis_placeholder(0))]);
                    prelude.iter_mut().for_each(|step| step.map_exprs(&substitute_axis));
                    output.push(Operand {
                        prelude,
                        bounds: create_one_based_bounds(&[count]),
                        ..value.map(|element, _| substitute_axis(element)).into_value()
                    });
                    continue;
                }
            }
            for trip in self.list_iteration_values(counter)? {
                let frame =
                    self.create_frame_with([(counter.variable.clone(), Expr::constant(Value::Int(trip), ty).into())]);
                self.with_frame(frame, |this| this.expand_implied_dos(inner, is_lazy, output))?;
                self.count_operations(4)?;
            }
        }
        Ok(())
    }

    pub(super) fn translate_array_constructor(
        &mut self,
        spec: Option<&TypeSpec>,
        items: &[ast::Expr],
        span: &Span,
    ) -> Result<Operand> {
        let mut pieces = vec![];
        self.expand_implied_dos(items, true, &mut pieces)?;
        let ty = match (spec.map(|spec| self.resolve_type(spec, span)).transpose()?, pieces.first()) {
            (Some(DataType::Number(ty)), _) => ty,
            (None, Some(first)) => first.get_numeric_element(span)?.ty(),
            _ => {
                return Err(unsupported(
                    format!("the array constructor {}, whose type is not numeric or logical,", quote_source(span)),
                    span,
                ));
            }
        };
        if spec.is_none() && pieces.iter().any(|piece| piece.ty() != Some(ty)) {
            return Err(invalid(format!("the items of {} must all be {}", quote_source(span), format_type(ty)), span));
        }
        self.concatenate(&pieces, ty, span)
    }

    /// A rank-1 array of the elements of all `pieces`.
    pub(super) fn concatenate(&mut self, pieces: &[Operand], ty: Type, span: &Span) -> Result<Operand> {
        if let [only] = pieces
            && only.rank() == 1
            && only.ty() == Some(ty)
        {
            return Ok(only.clone().into_value());
        }
        let constants: Option<Vec<_>> =
            pieces.iter().map(|piece| self.evaluate_elements(piece, span).transpose()).collect();
        if let Some(constants) = constants {
            let values = constants.into_iter().collect::<Result<Vec<_>>>()?.concat();
            let bounds = create_one_based_bounds(&[Expr::index(values.len() as i64)]);
            return Ok(Operand::new(
                Content::Number(self.create_constant_array("values", ty, &bounds, values)),
                bounds,
            ));
        }
        let (mut starts, mut total) = (vec![], Expr::index(0));
        for piece in pieces {
            starts.push(total.clone());
            total = (total + compute_element_count(&piece.extents(span)?)).to_index();
        }
        let vector = self.create_array("values", ty, &[total]);
        for (piece, start) in pieces.iter().zip(starts) {
            let extents = piece.extents(span)?;
            let part = vector.reindex(
                &[start + linearize(&axis_placeholders(extents.len()), &extents)],
                create_one_based_bounds(&extents),
            );
            self.store(&part, piece)?;
        }
        Ok(vector.into_value())
    }

    /// Translates a structure constructor, `type_name(a, b = c)`.
    pub(super) fn translate_structure_constructor(
        &mut self,
        ty: &DataType<'p>,
        arguments: &[ast::Argument],
        span: &Span,
    ) -> Result<Operand> {
        let DataType::Record(record, _) = ty else {
            return Err(invalid(format!("{} does not name a derived type", quote_source(span)), span));
        };
        let mut components: Vec<(Name, Result<Operand>)> = vec![];
        for (position, (frame, name, symbol)) in self.list_components(ty, span)?.into_iter().enumerate() {
            let positional = arguments.get(position).filter(|argument| argument.keyword.is_none());
            let value = match (
                positional.or(arguments.iter().find(|argument| argument.keyword.as_ref() == Some(name))),
                &symbol.initial,
            ) {
                (Some(argument), _) => self.translate_expr(&argument.value)?,
                (None, Some(initial)) => self.with_frame(frame, |this| this.translate_expr(initial))?,
                (None, None) => return Err(invalid(format!("the component `{name}` has no value"), span)),
            };
            let value = if value.prelude.is_empty() { value } else { self.create_copy(name, &value)? };
            let declared = |this: &mut Self| {
                Ok((
                    this.resolve_declared_type(name, Some(symbol), span)?,
                    this.translate_declared_bounds(name, &symbol.dimensions)?,
                ))
            };
            let (ty, bounds) = self.with_frame::<Result<_>>(frame, declared)?;
            let value = if let DataType::Number(ty) = ty { value.map(|element, _| element.cast(ty)) } else { value };
            let bounds = if symbol.allocatable { value.bounds.clone() } else { bounds };
            components.push((name.clone(), Ok(Operand { bounds, ..value })));
        }
        Ok(Operand::new(Content::Record(record.clone(), components), vec![]))
    }
}
