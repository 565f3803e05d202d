//! `where` and `forall`: each statement in them finishes for all elements before the next begins.

use super::Translator;
use super::control::BranchArm;
use super::expression::is_logical;
use super::operand::{
    Operand, Storage, as_axis, axis_placeholders, compute_common_extents, create_elemental_result, has_axis,
};
use super::storage::MAX_RANK;
use crate::diag::{Error, Result};
use crate::frontend::ast::{self, Branch, ConcurrentHeader, Statement, StatementKind};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::{
    Loop, Step, StepSource, VariableKind, collect_written_variables, get_base_name, walk_steps,
};
use crate::ir::{Expr, Name, Ref};

/// The maximum number of assignments in a fused `where` construct. They are checked pairwise for overlap.
const MAX_FUSED_ASSIGNMENTS: usize = 100;

/// One level of the `forall` headers around a statement.
#[derive(Clone)]
pub enum NestLevel {
    /// The iname, the trip count, and the Fortran index with its value.
    Index(Name, Expr, (Name, Expr)),
    Steps(Vec<Step>),
    Mask(Expr),
}

impl<'p> Translator<'p> {
    /// Emits the steps of `action` inside the loops and masks of `nest`.
    pub(super) fn emit_in_nest<T>(
        &mut self,
        nest: &[NestLevel],
        action: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (mut steps, result) = self.capture_steps(action)?;
        for level in nest.iter().rev().cloned() {
            steps = match level {
                NestLevel::Index(iname, count, counter) => {
                    vec![Step::Loop(Loop {
                        counter: Some(counter),
                        ..Loop::new(iname, Some(count), steps, &self.source)
                    })]
                }
                NestLevel::Steps(first) => [first, steps].concat(),
                NestLevel::Mask(condition) => {
                    vec![Step::If {
                        condition,
                        then_body: steps,
                        else_body: vec![],
                        source: self.source.without_number(),
                    }]
                }
            };
        }
        self.steps.extend(steps);
        Ok(result)
    }

    /// Stores `value` in a temporary with one element for each iteration of `nest`. Must be called inside
    /// `emit_in_nest`.
    fn materialize_in_nest(
        &mut self,
        stem: &str,
        nest: &[NestLevel],
        value: &Operand,
        mask: Option<&Operand>,
    ) -> Result<Operand> {
        let span = self.span();
        let (mut extents, mut position) = (value.extents(&span)?, axis_placeholders(value.rank()));
        for level in nest {
            if let NestLevel::Index(iname, count, _) = level {
                extents.push(count.clone());
                position.push(Expr::iname(iname.clone()));
            }
        }
        let copy = self
            .create_array(stem, value.get_numeric_element(&span)?.ty(), &extents)
            .reindex(&position, value.bounds.clone());
        self.store_elements(&copy, value, mask, &self.source.without_number())?;
        Ok(copy)
    }

    /// Binds the indices of a header in a new frame, which becomes current, and adds their loops to the nest.
    pub(super) fn enter_indices(&mut self, indices: &ConcurrentHeader, nest: &mut Vec<NestLevel>) -> Result<()> {
        let (setup, levels) = self.capture_steps(|this| {
            let mut levels = vec![];
            for counter in &indices.counters {
                let is_typed = this.lookup_name(&counter.variable).is_some();
                let declared =
                    is_typed.then(|| this.resolve_data_object(&counter.variable, &counter.first.span)).transpose()?;
                let ty = declared
                    .and_then(|operand| operand.ty())
                    .filter(|ty| ty.is_integer())
                    .unwrap_or(this.default_integer());
                let (count, value_at) = this.translate_loop_control(counter, ty)?;
                let iname = this.variables.create_unique_name(&counter.variable);
                levels.push((iname.clone(), count, (counter.variable.clone(), value_at(Expr::iname(iname)))));
            }
            Ok(levels)
        })?;
        if nest.is_empty() {
            self.steps.extend(setup)
        } else {
            nest.push(NestLevel::Steps(setup))
        }
        self.frame =
            self.create_frame_with(levels.iter().map(|(.., (name, value))| (name.clone(), value.clone().into())));
        nest.extend(levels.into_iter().map(|(iname, count, counter)| NestLevel::Index(iname, count, counter)));
        Ok(())
    }

    pub(super) fn translate_forall(
        &mut self,
        indices: &ConcurrentHeader,
        body: &'p [Statement],
        nest: &[NestLevel],
    ) -> Result<()> {
        self.with_frame(self.frame, |this| {
            let mut nest = nest.to_vec();
            this.enter_indices(indices, &mut nest)?;
            if let Some(mask) = &indices.mask {
                let mask_value = this.emit_in_nest(&nest, |this| {
                    let (steps, mask_value) = this.capture_steps(|this| this.translate_condition(mask))?;
                    if steps.is_empty() && mask_value.loads().iter().all(|array_ref| array_ref.subscripts.is_empty()) {
                        return Ok(mask_value);
                    }
                    this.steps.extend(steps);
                    this.materialize_in_nest("mask", &nest, &mask_value.into(), None)?.get_numeric_element(&mask.span)
                })?;
                nest.push(NestLevel::Mask(mask_value));
            }
            this.translate_masked_statements(body, &nest, None)
        })
    }

    fn translate_mask(&mut self, expr: &ast::Expr) -> Result<Operand> {
        let mask = self.translate_expr(expr)?;
        match mask.rank() > 0 && mask.ty().is_some_and(is_logical) {
            true => Ok(mask),
            false => Err(invalid(
                format!("the mask {} must be a logical array, not {}", quote_source(&expr.span), mask.describe_type()),
                &expr.span,
            )),
        }
    }

    pub(super) fn translate_where(
        &mut self,
        branches: &'p [Branch],
        nest: &[NestLevel],
        outer: Option<&Operand>,
    ) -> Result<()> {
        let span = self.span();
        if nest.is_empty() && outer.is_none() && self.try_fuse_where(branches)? {
            return Ok(());
        }
        let combine_masks = |a: Option<&Operand>, b: &Operand, mask_value: Expr| match a {
            Some(a) => create_elemental_result(&[a, b], a.get_numeric_element(&span)?.and(mask_value), &span),
            None => create_elemental_result(&[b], mask_value, &span),
        };
        let mut remaining = outer.cloned();
        for branch in branches {
            let Some(condition) = &branch.condition else {
                return self.translate_masked_statements(&branch.body, nest, remaining.as_ref());
            };
            let stored_mask = self.emit_in_nest(nest, |this| {
                this.translate_mask(condition)
                    .and_then(|mask| this.materialize_in_nest("mask", nest, &mask, remaining.as_ref()))
            })?;
            let mask_value = stored_mask.get_numeric_element(&span)?;
            self.translate_masked_statements(
                &branch.body,
                nest,
                Some(&combine_masks(remaining.as_ref(), &stored_mask, mask_value.clone())?),
            )?;
            remaining = Some(combine_masks(remaining.as_ref(), &stored_mask, !mask_value)?);
        }
        Ok(())
    }

    /// Translates a `where` construct as one loop nest with branches. Returns false if fusion could change the result,
    /// because an element depends on others that the construct assigns.
    fn try_fuse_where(&mut self, branches: &'p [Branch]) -> Result<bool> {
        let (span, position) = (self.span(), axis_placeholders(MAX_RANK));
        let mut shape: Option<Operand> = None;
        let mut element = |this: &mut Self, operand: Operand, output: &mut Vec<Step>| {
            compute_common_extents(&[shape.get_or_insert(operand.clone()), &operand], &span)?;
            let (steps, element) = this.capture_steps(|this| this.emit_element(&operand, &position))?;
            output.extend(steps);
            Ok::<_, Error>(element)
        };
        let (setup, body) = self.capture_steps(|this| {
            let mut arms = vec![];
            for branch in branches {
                let (mut setup, mut body) = (vec![], vec![]);
                let mask =
                    branch.condition.as_ref().map_or(Ok(Expr::bool(true).into()), |mask| this.translate_mask(mask))?;
                let condition = element(this, mask, &mut setup)?;
                for statement in &branch.body {
                    let StatementKind::Assign(target, value) = &statement.kind else { return Ok(None) };
                    let (target, value) = (this.translate_target(target)?, this.translate_expr(value)?);
                    if target.rank() == 0 || target.ty().is_none() {
                        return Ok(None);
                    }
                    let (array_ref, value) =
                        (this.get_array_ref(&target)?, this.convert_for_assignment(&value, &target)?);
                    let value = element(this, target, &mut body).and_then(|_| element(this, value, &mut body))?;
                    body.push(Step::Assign(array_ref, value, this.get_statement_source(statement)));
                }
                arms.push(BranchArm {
                    setup,
                    condition,
                    body,
                    source: StepSource { number: branch.number, ..this.source.clone() },
                });
            }
            this.capture_steps(|this| this.emit_if_chain(arms)).map(|(steps, ())| Some(steps))
        })?;
        let (Some(mut body), Some(shape)) = (body, shape) else { return Ok(false) };
        let mut targets: Vec<Expr> = vec![];
        walk_steps(&body, &mut |step| match step {
            Step::Assign(array_ref, value, _) if array_ref.subscripts.iter().any(has_axis) => {
                targets.push(array_ref.clone().load(value.ty()))
            }
            _ => {}
        });
        let is_independent = |target: &Ref| {
            let any_element =
                Ref::element(target.variable.clone(), target.subscripts.iter().map(|_| Expr::iname("anywhere")));
            !self.may_overlap(target, &body, &targets.iter().collect::<Vec<_>>())
                && !self.may_overlap(&any_element, &setup, &[])
        };
        let has_only_snapshots = collect_written_variables(&setup)
            .iter()
            .all(|name| self.variables.declarations[name].kind == VariableKind::Snapshot);
        if !has_only_snapshots
            || targets.len() > MAX_FUSED_ASSIGNMENTS
            || !targets.iter().filter_map(Expr::as_load).all(is_independent)
        {
            return Ok(false);
        }
        self.steps.extend(setup);
        self.for_each_element("where", &shape.extents(&span)?, |this, position| {
            body.iter_mut().for_each(|step| {
                step.map_exprs(&|expr| expr.rewrite(&mut |part| position.get(as_axis(part)?).cloned()))
            });
            this.steps.extend(body);
            Ok(())
        })?;
        Ok(true)
    }

    fn translate_masked_statements(
        &mut self,
        body: &'p [Statement],
        nest: &[NestLevel],
        mask: Option<&Operand>,
    ) -> Result<()> {
        body.iter().try_for_each(|statement| {
            self.with_statement(statement, |this| match &statement.kind {
                StatementKind::Assign(target, value) => this.translate_masked_assignment(target, value, nest, mask),
                StatementKind::Where(branches) => this.translate_where(branches, nest, mask),
                StatementKind::Forall(indices, body) if mask.is_none() => this.translate_forall(indices, body, nest),
                StatementKind::Continue => Ok(()),
                StatementKind::Rejected(error) => Err(error.clone()),
                _ => Err(invalid(
                    format!("{} is not allowed in `where` or `forall`", quote_source(&statement.span)),
                    &statement.span,
                )),
            })
        })
    }

    fn translate_masked_assignment(
        &mut self,
        target: &ast::Expr,
        value: &ast::Expr,
        nest: &[NestLevel],
        mask: Option<&Operand>,
    ) -> Result<()> {
        let (source, span) = (self.source.clone(), self.span());
        let (target_steps, target) = self.capture_steps(|this| this.translate_target(target))?;
        let (value_steps, value) = self.capture_steps(|this| this.translate_expr(value))?;
        self.check_shapes(&target, &value)?;
        if let Some(mask) = mask {
            self.check_shapes(&target, mask).and(compute_common_extents(&[&target, mask], &span))?;
        }
        let mut steps = [&target_steps[..], &value_steps].concat();
        if nest.is_empty() {
            self.steps.extend(steps);
            return self.store_with_source(&target, &value, mask, &source);
        }
        let (array_ref, mut value) = (self.get_array_ref(&target)?, self.convert_for_assignment(&value, &target)?);
        if self.may_overlap(&array_ref, &target_steps, &array_ref.subscripts.iter().collect::<Vec<_>>()) {
            return Err(unsupported(
                format!("a `forall` whose subscripts read `{}`, which it assigns,", get_base_name(&array_ref.variable)),
                &span,
            ));
        }
        if self.may_overlap(
            &array_ref,
            &[&value_steps[..], &value.prelude].concat(),
            &[&value.get_numeric_element(&span)?],
        ) {
            let broadcast = Operand { bounds: target.bounds.clone(), storage: Storage::None, ..value };
            value = self.emit_in_nest(nest, |this| {
                this.steps.extend(std::mem::replace(&mut steps, target_steps));
                this.materialize_in_nest(&format!("{}_new", get_base_name(&array_ref.variable)), nest, &broadcast, mask)
            })?;
        }
        self.emit_in_nest(nest, |this| {
            this.steps.extend(steps);
            this.store_elements(&target, &value, mask, &source)
        })
    }
}
