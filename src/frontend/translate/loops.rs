//! `do` loops: counted, `while`, infinite and concurrent.

use super::Translator;
use super::designator::compute_trip_count;
use super::masked::NestLevel;
use super::operand::Operand;
use super::wrapping::remove_wrapping;
use crate::diag::Result;
use crate::frontend::ast::{self, ConcurrentHeader, ExprKind, LoopControl, LoopKind, Statement};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::{Label, Loop, Step, VariableKind};
use crate::ir::{Expr, Name, Type, Value};

impl<'p> Translator<'p> {
    /// The trip count of `counter`, and a function from the iteration number to its value. Both are evaluated on loop
    /// entry.
    pub(super) fn translate_loop_control(
        &mut self,
        counter: &LoopControl,
        ty: Type,
    ) -> Result<(Expr, impl Fn(Expr) -> Expr + use<>)> {
        let name = &counter.variable;
        let mut translate_bound = |expr: &ast::Expr, role: Option<&str>| -> Result<Expr> {
            let value = remove_wrapping(&self.translate_scalar(expr)?);
            if !(value.ty().is_integer() || matches!(value.ty(), Type::Real(_))) {
                return Err(invalid(
                    format!("the bound {} of the loop over `{name}` must be an integer", quote_source(&expr.span)),
                    &expr.span,
                ));
            }
            Ok(role.map_or(value.cast(ty), |role| self.create_snapshot(&format!("{name}_{role}"), value.cast(ty))))
        };
        let (first, last) = (translate_bound(&counter.first, Some("start"))?, translate_bound(&counter.last, None)?);
        let one = Expr::constant(Value::Int(1), ty);
        let stride = counter.stride.as_ref().map_or(Ok(one), |stride| translate_bound(stride, Some("stride")))?;
        if stride.as_int() == Some(0) {
            return Err(invalid(format!("the stride of the loop over `{name}` is zero"), &self.source.span));
        }
        let count = self.create_snapshot(&format!("{name}_count"), compute_trip_count(&first, &last, &stride));
        Ok((count, move |trips: Expr| match (ty, stride.as_int()) {
            (Type::I64, Some(1)) => first.clone() + trips.cast(ty),
            (Type::I64, _) => first.clone() + trips.cast(ty) * &stride,
            _ => (first.to_index() + trips * stride.to_index()).to_index().cast(ty),
        }))
    }

    fn translate_loop_body(&mut self, body: &'p [Statement], cycle: Label) -> Result<()> {
        self.translate_statements(body)?;
        self.steps.push(Step::Label(cycle));
        Ok(())
    }

    pub(super) fn translate_do(&mut self, loop_kind: &'p LoopKind, body: &'p [Statement], cycle: Label) -> Result<()> {
        let condition = match loop_kind {
            LoopKind::Counted(counter) => return self.translate_counted_loop(counter, body, cycle),
            LoopKind::Concurrent(indices) => {
                return self.with_frame(self.frame, |this| this.translate_concurrent_loop(indices, body, cycle));
            }
            LoopKind::While(condition) => Some(condition),
            LoopKind::Infinite => None,
        };
        let exit = self.activation.constructs.last().map_or(self.activation.exit, |construct| construct.exit);
        let (steps, ()) = self.capture_steps(|this| {
            if let Some(condition) = condition {
                let (condition, source) = (this.translate_condition(condition)?, this.source.clone());
                this.steps.push(Step::If {
                    condition,
                    then_body: vec![],
                    else_body: vec![Step::Jump(exit, source.clone())],
                    source,
                });
            }
            this.translate_loop_body(body, cycle)
        })?;
        self.steps.push(Step::Loop(Loop::new(self.variables.create_unique_name("trip"), None, steps, &self.source)));
        Ok(())
    }

    fn translate_counted_loop(&mut self, counter: &LoopControl, body: &'p [Statement], cycle: Label) -> Result<()> {
        let span = self.span();
        let named = ast::Expr::new(ExprKind::Name(counter.variable.clone()), span.clone());
        let operand = self.translate_target(&named)?;
        let variable = operand.get_numeric_element(&span)?;
        if operand.rank() > 0 || !variable.ty().is_integer() {
            return Err(unsupported(format!("`{}`, a loop variable that is no integer,", counter.variable), &span));
        }
        let (count, value_at) = self.translate_loop_control(counter, variable.ty())?;
        let iname = self.variables.create_unique_name(&counter.variable);
        let value = value_at(Expr::iname(iname.clone()));
        self.activation.counters.push(variable.clone());
        let captured = self.capture_steps(|this| {
            this.emit_assignment(&variable, value.clone());
            this.translate_loop_body(body, cycle)
        });
        self.activation.counters.pop();
        let counted = Loop::new(iname, Some(count.clone()), captured?.0, &self.source);
        self.steps.push(Step::Loop(Loop { counter: Some((counter.variable.clone(), value)), ..counted }));
        self.emit_assignment(&variable, value_at(count.max(0)));
        Ok(())
    }

    fn translate_concurrent_loop(
        &mut self,
        indices: &ConcurrentHeader,
        body: &'p [Statement],
        cycle: Label,
    ) -> Result<()> {
        let mut nest: Vec<NestLevel> = vec![];
        self.enter_indices(indices, &mut nest)?;
        self.emit_in_nest(&nest, |this| {
            let mask_value =
                indices.mask.as_ref().map_or(Ok(Expr::bool(true)), |mask| this.translate_condition(mask))?;
            // The body accesses the indices as scalar variables, as in any other loop.
            let mut names: Vec<(Name, Operand)> = vec![];
            for level in &nest {
                if let NestLevel::Index(.., (name, value)) = level {
                    names.push((name.clone(), this.create_scalar(name, VariableKind::Snapshot, value.clone()).into()));
                }
            }
            let locals = indices.locality.iter().filter(|specifier| specifier.name.starts_with("local"));
            for (name, copies_value) in
                locals.flat_map(|specifier| specifier.names().map(|name| (name, *specifier.name == *"local_init")))
            {
                let outer = this.resolve_data_object(name, &this.span())?;
                let (steps, local_copy) = this.capture_steps(|this| this.create_copy(name, &outer))?;
                this.steps.extend(steps.into_iter().filter(|step| copies_value || matches!(step, Step::Allocate(..))));
                names.push((name.clone(), Operand { bounds: outer.bounds, ..local_copy }));
            }
            this.frame = this.create_frame_with(names);
            this.emit_if(mask_value, |this| this.translate_loop_body(body, cycle))
        })
    }
}
