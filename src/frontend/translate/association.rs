//! Argument association: matches actual arguments to dummies, and binds each dummy to its actual argument.

use super::Translator;
use super::actual::{Actual, Actuals, create_null_actual};
use super::call::undefined_procedure_error;
use super::designator::ApplyResult;
use super::operand::{Content, Operand, Storage, axis_placeholders, create_one_based_bounds, has_axis};
use super::storage::{DataType, StorageContext};
use crate::diag::{Result, Span};
use crate::frontend::ast::{self, Argument, ExprKind, Symbol, UnitId};
use crate::frontend::errors::{invalid, unsupported};
use crate::frontend::flow::VariableKind;
use crate::frontend::flow::sequence::SequenceAssociation;
use crate::ir::{Dim, EntityShape, Expr, Intent, Name};

impl<'p> Translator<'p> {
    pub(super) fn translate_actuals(&mut self, arguments: &[Argument]) -> Result<Actuals> {
        arguments
            .iter()
            .map(|argument| Ok((argument.keyword.clone(), self.translate_actual(&argument.value)?)))
            .collect()
    }

    fn translate_actual(&mut self, expr: &ast::Expr) -> Result<Actual> {
        match &expr.kind {
            ExprKind::Name(name) if let Some(declared) = self.lookup_name(name) => {
                let frame = &self.frames[declared.0];
                let is_passed = frame
                    .actuals
                    .as_ref()
                    .is_some_and(|actuals| matches!(actuals.get(&declared.1), Some(Actual::Procedure(_))));
                let is_own = frame.scope.is_some_and(|scope| scope.procedures.contains_key(&declared.1));
                if is_passed || is_own || self.get_symbol(&declared).is_some_and(|symbol| symbol.external) {
                    return self
                        .resolve_procedure(name)
                        .map(Actual::Procedure)
                        .ok_or_else(|| undefined_procedure_error(name, &expr.span));
                }
            }
            ExprKind::Apply(function, _) if self.is_intrinsic_name(function, "null") => return Ok(create_null_actual()),
            ExprKind::Apply(base, arguments) => {
                let whole = match self.translate_data_or_call(base, arguments, &expr.span)? {
                    ApplyResult::Call(result) => return Ok(Actual::Data(result, None)),
                    ApplyResult::Data(whole) => self.snapshot_designator(&whole),
                };
                let (part, position) = self.select_subobject(&whole, arguments, &expr.span)?;
                if part.rank() > 0 || position.is_empty() {
                    return Ok(Actual::from_operand(part));
                }
                let position: Vec<Expr> =
                    position.into_iter().map(|subscript| self.create_snapshot("at", subscript)).collect();
                let element = whole.reindex(&position, vec![]).map(|element, _| self.fold_constants(element.clone()));
                return Ok(Actual::Data(Box::new(element), Some((Box::new(whole), position))));
            }
            _ => {}
        }
        self.translate_argument(expr).map(Actual::from_operand)
    }

    pub(super) fn match_arguments(&self, id: UnitId, actuals: Actuals, span: &Span) -> Result<Vec<(Name, Actual)>> {
        let unit = &self.program.units[id];
        let mismatch_error = |cause: String| {
            invalid(format!("this call of `{}` {cause}", unit.name), span).label(&unit.span, "defined here")
        };
        let mut bound_arguments: Vec<(Name, Actual)> = vec![];
        for (position, (keyword, actual)) in actuals.into_iter().enumerate() {
            let dummy = keyword
                .as_ref()
                .map_or(unit.dummies.get(position), |word| unit.dummies.iter().find(|dummy| *dummy == word));
            let dummy = dummy.filter(|dummy| bound_arguments.iter().all(|(name, _)| name != *dummy));
            let argument = || keyword.as_ref().map_or((position + 1).to_string(), |keyword| format!("`{keyword}`"));
            let unmatched = || mismatch_error(format!("has an argument {} that matches no dummy", argument()));
            bound_arguments.push((dummy.ok_or_else(unmatched)?.clone(), actual));
        }
        let is_missing = |dummy: &&Name| {
            !unit.scope.symbols[*dummy].optional && bound_arguments.iter().all(|(name, _)| name != *dummy)
        };
        unit.dummies
            .iter()
            .find(is_missing)
            .map_or(Ok(bound_arguments.clone()), |dummy| Err(mismatch_error(format!("lacks the argument `{dummy}`"))))
    }

    /// Associates the dummy argument `name` of the current frame with its actual argument.
    pub(super) fn bind_dummy(&mut self, name: &Name, symbol: &Symbol, ty: &DataType<'p>) -> Result<Operand> {
        let (span, rank) = (&symbol.span, symbol.dimensions.len());
        let mismatch_error = |cause: &str| invalid(format!("the actual argument for `{name}` {cause}"), span);
        let (mut actual, whole) =
            match self.frames[self.frame].actuals.as_ref().and_then(|actuals| actuals.get(name)).cloned() {
                Some(Actual::Data(actual, whole)) if actual.storage != Storage::Absent => (*actual, whole),
                Some(Actual::Procedure(_)) => return Err(mismatch_error("is a procedure")),
                _ => {
                    let bounds = create_one_based_bounds(&vec![Expr::index(1); rank]);
                    let content =
                        self.create_content(&StorageContext::new(name, VariableKind::Local), ty, &bounds, span)?;
                    return Ok(Operand { storage: Storage::Absent, ..Operand::new(content, bounds) });
                }
            };
        if !ty.matches_type(&actual) {
            return Err(unsupported(
                format!(
                    "an actual argument of {}, whose type or kind differs from that of `{name}`,",
                    actual.describe_type()
                ),
                span,
            ));
        }
        if let (DataType::Character(Some(declared)), Content::Character { length, text, .. }) =
            (ty, &mut actual.content)
        {
            (*length, *text) = (Some(*declared), text.as_ref().and_then(|text| text.get(..*declared)).map(Name::from));
        }
        if rank == 0 && actual.rank() > 0 {
            // Legacy code passes an array where the dummy is its first element.
            actual = actual.reindex(&vec![Expr::index(0); actual.rank()], vec![]);
        }
        let mut dummy = if symbol.by_value {
            Operand {
                status: actual.status.clone(),
                ..self.when_present(&actual, |this| this.create_copy(name, &actual))?
            }
        } else if rank == 0 {
            actual
        } else if symbol.has_assumed_shape() {
            if actual.rank() != rank {
                return Err(mismatch_error(&format!("has rank {}, not {rank}", actual.rank())));
            }
            if !symbol.allocatable && !symbol.pointer {
                let declared = self.translate_declared_bounds(name, &symbol.dimensions)?;
                let bounds = declared
                    .into_iter()
                    .zip(actual.extents(span)?)
                    .map(|(dim, extent)| Dim { extent: Some(extent), ..dim });
                actual = actual.reindex(&[], bounds.collect());
            } else if symbol.allocatable && symbol.intent == Intent::Out {
                return self.mark_deallocated(&actual).map(|()| actual);
            }
            actual
        } else {
            let start = vec![Expr::index(0); actual.rank()];
            let (whole, start) = whole.map_or((actual, start), |(whole, start)| (*whole, start));
            let bounds = self.translate_declared_bounds(name, &symbol.dimensions)?;
            associate_sequence(&whole, start, bounds).ok_or_else(|| mismatch_error("does not fit its dimensions"))?
        };
        dummy.declared = EntityShape::Scalar;
        if symbol.intent == Intent::Out {
            self.when_present(&dummy, |this| this.initialize_components(&dummy))?;
        }
        Ok(dummy)
    }
}

/// An explicit-shape or assumed-size array with `bounds` that aliases the elements of `whole`, from `start` on.
fn associate_sequence(whole: &Operand, start: Vec<Expr>, bounds: Vec<Dim>) -> Option<Operand> {
    let leading =
        |bounds: &[Dim]| bounds.iter().rev().skip(1).rev().map(|dim| dim.extent.clone()).collect::<Option<Vec<_>>>();
    if whole.rank() == 0 {
        // A scalar is treated as an array of one element.
        return whole
            .get_element()
            .is_some_and(|element| !has_axis(element))
            .then(|| Operand { bounds, ..whole.clone() });
    }
    let (actual_extents, dummy_extents) = (leading(&whole.bounds)?, leading(&bounds)?);
    let last_extent = bounds.last().and_then(|dim| dim.extent.clone()).unwrap_or(Expr::index(1));
    let association = SequenceAssociation {
        start,
        actual_extents,
        subscripts: axis_placeholders(bounds.len()),
        dummy_extents,
        last_extent,
    };
    Some(whole.reindex(&association.create_pending_subscripts(), bounds))
}
