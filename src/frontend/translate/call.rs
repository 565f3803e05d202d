//! Procedure calls. Each is inlined, and a dummy argument becomes an alias of its actual argument.

use rustc_hash::FxHashMap;

use super::Translator;
use super::actual::{Actual, Actuals};
use super::operand::{Operand, Status, Storage, axis_placeholders, compute_common_extents, create_one_based_bounds};
use super::scope::{Binding, Declaration};
use super::storage::DataType;
use crate::diag::{Error, Result, Span};
use crate::frontend::ast::{self, Argument, ExprKind, UnitId, UnitKind};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::VariableKind;
use crate::frontend::flow::symbolic::is_size_at_most;
use crate::ir::{Expr, Intent, Name};

/// Intrinsics that have no translation.
const UNSUPPORTED_INTRINSICS: &str = "pack unpack transfer bessel_j0 bessel_j1 bessel_jn bessel_y0 bessel_y1 bessel_yn erfc_scaled \
    sind cosd tand asind acosd atand trim adjustl adjustr index scan verify repeat null move_alloc \
    random_number random_seed rand cpu_time system_clock date_and_time exit abort flush";

pub fn undefined_procedure_error(name: &str, span: &Span) -> Error {
    if UNSUPPORTED_INTRINSICS.split_whitespace().any(|lacking| lacking == name) {
        return unsupported(format!("the intrinsic `{name}`"), span);
    }
    if name.starts_with("omp_") {
        return unsupported(format!("a call of the OpenMP routine `{name}`"), span);
    }
    unsupported(format!("a call of `{name}`, which these files do not define,"), span).note("name its file too")
}

impl<'p> Translator<'p> {
    /// The specific procedure that `name` refers to, if the input files define it.
    pub(super) fn resolve_procedure(&mut self, name: &Name) -> Option<UnitId> {
        let declared = self.lookup_name(name);
        if let Some((frame, name)) = &declared {
            let frame = &self.frames[*frame];
            if let Some(Actual::Procedure(id)) = frame.actuals.as_ref().and_then(|actuals| actuals.get(name)) {
                return Some(*id);
            }
            if let Some(id) = frame.scope.and_then(|scope| scope.procedures.get(name)) {
                return Some(*id);
            }
            if frame.unit.is_some_and(|unit| self.program.units[unit].dummies.contains(name)) {
                return None;
            }
        }
        let name = declared.as_ref().map_or(name, |(_, name)| name);
        self.program.find_external_procedure(name)
    }

    /// Whether `expr` is the name `intrinsic`, and no declaration shadows the intrinsic.
    pub(super) fn is_intrinsic_name(&mut self, expr: &ast::Expr, intrinsic: &str) -> bool {
        expr.as_name().filter(|name| ***name == *intrinsic).is_some_and(|name| {
            self.lookup_name(name)
                .is_none_or(|declared| self.get_symbol(&declared).is_some_and(|symbol| symbol.intrinsic))
        })
    }

    pub(super) fn translate_function_call(
        &mut self,
        name: &Name,
        arguments: &[Argument],
        span: &Span,
    ) -> Result<Operand> {
        let declared = self.lookup_name(name);
        let mut is_user_defined = false;
        if let Some(declared @ (frame, own_name)) = &declared {
            if let Some(Binding::StatementFunction(dummies, body)) = self.frames[*frame].bindings.get(own_name).cloned()
            {
                return self.inline_statement_function(declared, &dummies, body, arguments, span);
            }
            if let Some(result) = self.call_generic(name, arguments, span)? {
                return result.ok_or_else(|| invalid(format!("`{name}` is not a function"), span));
            }
            if let Some(ty) = self.find_record_type(*frame, own_name) {
                return self.translate_structure_constructor(&ty, arguments, span);
            }
            let frame = &self.frames[*frame];
            is_user_defined = self.get_symbol(declared).is_some_and(|symbol| symbol.external)
                || frame.scope.is_some_and(|scope| scope.procedures.contains_key(own_name))
                || frame.unit.is_some_and(|unit| self.program.units[unit].dummies.contains(own_name));
        }
        let procedure = self.resolve_procedure(name);
        // BLAS's `lsame` is built in, as a fallback for when its source is not among the input files.
        let may_be_intrinsic = if **name == *"lsame" { procedure.is_none() } else { !is_user_defined };
        if may_be_intrinsic && let Some(result) = self.translate_intrinsic(name, arguments, span)? {
            return Ok(result);
        }
        if procedure.is_none()
            && let Some(result) = self.translate_team_inquiry(name, span)?
        {
            return Ok(result);
        }
        let id = procedure.ok_or_else(|| undefined_procedure_error(name, span))?;
        let actuals = self.translate_actuals(arguments)?;
        self.translate_call(id, actuals, span)?.ok_or_else(|| invalid(format!("`{name}` is not a function"), span))
    }

    pub(super) fn translate_call_statement(&mut self, callee: &ast::Expr, arguments: &[Argument]) -> Result<()> {
        let span = &callee.span;
        let result = match &callee.kind {
            ExprKind::Name(name) if **name == *"xerbla" => {
                let routine =
                    arguments.first().map_or("", |routine| routine.value.span.text()).trim_matches(['\'', '"', ' ']);
                self.emit_stop(format!("{routine} was called with an illegal argument"));
                None
            }
            ExprKind::Name(name) => match self.call_generic(name, arguments, span)? {
                Some(result) => result,
                None if **name == *"mvbits" && self.resolve_procedure(name).is_none() => {
                    self.translate_mvbits(arguments, span).map(|()| None)?
                }
                _ => {
                    let id = self.resolve_procedure(name).ok_or_else(|| undefined_procedure_error(name, span))?;
                    let actuals = self.translate_actuals(arguments)?;
                    self.translate_call(id, actuals, span)?
                }
            },
            ExprKind::Component(object, name)
                if let Some(result) = self.call_binding(object, name, arguments, span)? =>
            {
                result
            }
            _ => return Err(unsupported(format!("a call through the procedure pointer {}", quote_source(span)), span)),
        };
        result.map_or(Ok(()), |_| {
            Err(invalid(format!("`call` needs a subroutine, but {} is a function", quote_source(span)), span))
        })
    }

    fn inline_statement_function(
        &mut self,
        (frame, name): &Declaration,
        dummies: &[Name],
        body: &ast::Expr,
        arguments: &[Argument],
        span: &Span,
    ) -> Result<Operand> {
        if dummies.len() != arguments.len() {
            return Err(invalid(format!("`{name}` takes {} arguments, not {}", dummies.len(), arguments.len()), span));
        }
        let convert_to_declared = |this: &mut Self, name: &Name, value: Expr| match this.with_frame(*frame, |this| {
            this.resolve_declared_type(name, this.get_symbol(&(*frame, name.clone())), span)
        })? {
            DataType::Number(ty) => Ok(value.cast(ty)),
            _ => Err(unsupported(format!("a statement function in which `{name}` is not numeric"), span)),
        };
        let mut names = vec![];
        for (dummy, argument) in dummies.iter().zip(arguments) {
            let value =
                self.translate_scalar(&argument.value).and_then(|value| convert_to_declared(self, dummy, value))?;
            let value = if value.operands().is_empty() {
                value
            } else {
                self.create_scalar(dummy, VariableKind::Snapshot, value)
            };
            names.push((dummy.clone(), value.into()));
        }
        let inner = self.with_frame(*frame, |this| this.create_frame_with(names));
        let value =
            self.with_definition_depth(span, |this| this.with_frame(inner, |this| this.translate_scalar(body)))?;
        let value = convert_to_declared(self, name, value)?;
        let is_inlinable = is_size_at_most(&value, 200);
        Ok(if is_inlinable { value } else { self.create_scalar(name, VariableKind::Snapshot, value) }.into())
    }

    /// An operand that designates the same variable, or has the same value, after later statements run.
    pub(super) fn snapshot_operand(&mut self, stem: &str, operand: &Operand) -> Result<Operand> {
        match operand.get_element() {
            _ if operand.is_variable() || operand.storage == Storage::Constant => Ok(self.snapshot_designator(operand)),
            Some(element) if operand.rank() == 0 && element.loads().is_empty() && element.operands().is_empty() => {
                Ok(operand.clone())
            }
            _ => self.create_copy(stem, operand).map(|copy| self.snapshot_designator(&copy)),
        }
    }

    /// Inlines a procedure, once for each element if it is elemental. Returns the result of a function.
    pub(super) fn translate_call(&mut self, id: UnitId, actuals: Actuals, span: &Span) -> Result<Option<Operand>> {
        let unit = &self.program.units[id];
        let mut bound_arguments = self.match_arguments(id, actuals, span)?;
        self.bind_statuses(unit, &mut bound_arguments, span)?;
        let mut operands: Vec<&Operand> = bound_arguments
            .iter()
            .filter_map(|(_, operand)| operand.as_operand())
            .filter(|operand| operand.storage != Storage::Absent)
            .collect();
        // The first array gives the shape, so it should be one that is present.
        operands.sort_by_key(|operand| operand.status != Status::Unconditional);
        let extents = if unit.elemental { compute_common_extents(&operands, span)? } else { vec![] };
        if extents.is_empty() {
            return self.inline_procedure(id, bound_arguments, span);
        }
        for (name, actual) in &mut bound_arguments {
            // The scalars of a subroutine's call are evaluated before it changes anything.
            if let Actual::Data(operand, _) = actual
                && (operand.rank() == 0 || unit.kind == UnitKind::Subroutine)
            {
                **operand = self.snapshot_operand(name, operand)?;
            }
        }
        let on_element = |this: &mut Self, position: &[Expr]| {
            let position: Vec<Expr> = position
                .iter()
                .map(|subscript| this.create_scalar("at", VariableKind::Snapshot, subscript.clone()))
                .collect();
            for (_, actual) in &mut bound_arguments {
                if let Actual::Data(operand, _) = actual {
                    **operand = operand.reindex(&position, vec![]);
                    this.steps.append(&mut operand.prelude);
                }
            }
            this.inline_procedure(id, bound_arguments, span)
        };
        if unit.kind == UnitKind::Subroutine {
            return self
                .for_each_element(&unit.name, &extents, |this, position| on_element(this, position).map(drop))
                .map(|()| None);
        }
        let (prelude, result) = self.capture_steps(|this| on_element(this, &axis_placeholders(extents.len())))?;
        Ok(result.map(|result| Operand { prelude, bounds: create_one_based_bounds(&extents), ..result }))
    }

    fn inline_procedure(
        &mut self,
        id: UnitId,
        bound_arguments: Vec<(Name, Actual)>,
        span: &Span,
    ) -> Result<Option<Operand>> {
        let unit = &self.program.units[id];
        if self.calls.iter().any(|(active_unit, _)| *active_unit == id) {
            return Err(unsupported(format!("a recursive call of `{}`", unit.name), span));
        }
        self.count_operations(16)?;
        let mut actuals = FxHashMap::default();
        for (name, mut actual) in bound_arguments {
            if let Actual::Data(operand, _) = &mut actual {
                **operand = self.snapshot_operand(&name, operand)?;
            }
            actuals.insert(name, actual);
        }
        let frame = self.create_unit_frame(id);
        self.frames[frame].actuals = Some(actuals);
        let callee = self.activation.create_callee_activation(&self.source.tags);
        let caller = std::mem::replace(&mut self.activation, callee);
        self.calls.push((id, frame));
        let result = self.with_frame(frame, |this| {
            let is_reset = |name: &&Name| unit.scope.symbols[*name].intent == Intent::Out;
            unit.dummies.iter().filter(is_reset).try_for_each(|name| this.resolve_data_object(name, span).map(drop))?;
            let result = unit.result.as_ref().map(|result| this.resolve_data_object(result, &unit.span)).transpose()?;
            this.translate_body(unit).map(|()| result.map(Operand::into_value))
        });
        self.calls.pop();
        self.activation = caller;
        result
    }
}
