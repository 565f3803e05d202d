//! Statements and constructs. Every transfer of control is a jump to a label.

use super::Translator;
use super::activation::Construct;
use crate::diag::{ErrorKind, Result};
use crate::frontend::ast::{self, Branch, Case, ExprKind, Operator, Statement, StatementKind, Unit};
use crate::frontend::errors::{invalid, quote_source, unsupported_io};
use crate::frontend::flow::{Label, Step, StepSource};
use crate::frontend::limits::{CONSTRUCT_DEPTH, EXPRESSION_HEIGHT};
use crate::ir::{BinaryOp, Expr, Value};

/// One arm of a conditional: the steps that evaluate its condition, the condition, and its body.
pub struct BranchArm {
    pub setup: Vec<Step>,
    pub condition: Expr,
    pub body: Vec<Step>,
    pub source: StepSource,
}

impl<'p> Translator<'p> {
    /// Emits the body of the procedure whose frame is current.
    pub(super) fn translate_body(&mut self, unit: &'p Unit) -> Result<()> {
        self.activation.exit = self.variables.allocate_id();
        self.check_declarative_directives(&unit.scope)?;
        self.translate_scope(&unit.body)?;
        self.steps.push(Step::Label(self.activation.exit));
        let missing = self.activation.labels.iter().filter_map(|(number, (_, jump))| Some((number, jump.as_ref()?)));
        self.errors.extend(missing.map(|(number, span)| invalid(format!("there is no label {number}"), span)));
        Ok(())
    }

    fn translate_scope(&mut self, body: &'p [Statement]) -> Result<()> {
        let (steps, ()) = self.capture_steps(|this| {
            let scope = this.frames[this.frame].scope;
            scope.iter().flat_map(|scope| &scope.data).try_for_each(|set| this.apply_data(set))?;
            this.translate_statements(body)
        })?;
        self.analyze_saved_variables(&steps);
        self.steps.append(&mut self.frames[self.frame].entry);
        self.steps.extend(steps);
        Ok(())
    }

    pub(super) fn get_statement_source(&self, statement: &Statement) -> StepSource {
        let tags = match &self.activation.tags[..] {
            [] => statement.tags.clone(),
            inherited => [inherited, &statement.tags].concat().into(),
        };
        StepSource { span: statement.span.clone(), number: statement.number, tags, column_bounds: vec![] }
    }

    /// Runs `action` with `statement` as the current source. Only an exceeded limit aborts translation; other errors
    /// are collected.
    pub(super) fn with_statement(
        &mut self,
        statement: &Statement,
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        CONSTRUCT_DEPTH.check(self.construct_depth, &statement.span)?;
        self.count_operations(1)?;
        let source = self.get_statement_source(statement);
        let outer = std::mem::replace(&mut self.source, source);
        self.construct_depth += 1;
        let is_input_output = matches!(statement.kind, StatementKind::InputOutput { .. });
        if is_input_output {
            self.record_untranslated(statement);
        }
        let result = action(self);
        if !is_input_output && result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
            self.record_untranslated(statement);
        }
        self.construct_depth -= 1;
        self.source = outer;
        match result {
            Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
            Err(error) if error.kind() == ErrorKind::Unsupported => self.steps.push(Step::Reject(error)),
            result => self.errors.extend(result.err()),
        }
        Ok(())
    }

    pub(super) fn translate_statements(&mut self, body: &'p [Statement]) -> Result<()> {
        self.translate_with_directives(body, 0)
    }

    /// Translates statements without their own directives.
    pub(super) fn translate_sequence(&mut self, body: &'p [Statement]) -> Result<()> {
        let mut output_end = 0;
        for (position, statement) in body.iter().enumerate() {
            if let Some(number) = statement.label {
                let label = self.get_label(number);
                self.activation.labels.insert(number, (label, None));
                self.steps.push(Step::Label(label));
            }
            // The text of output statements directly before a `stop` becomes its error message.
            if position >= output_end {
                output_end = position + body[position..].iter().take_while(|statement| statement.is_output()).count();
            }
            if let StatementKind::InputOutput { text, .. } = &statement.kind
                && let Some(Statement { kind: StatementKind::Stop(_), .. }) = body.get(output_end)
            {
                self.activation.message = format!("{} {text}", self.activation.message);
                self.record_untranslated(statement);
                continue;
            }
            self.with_statement(statement, |this| this.translate_statement(statement))?;
        }
        Ok(())
    }

    fn get_label(&mut self, number: u32) -> Label {
        let new = || (self.variables.allocate_id(), Some(self.source.span.clone()));
        self.activation.labels.entry(number).or_insert_with(new).0
    }

    fn emit_jump(&mut self, label: Label) {
        self.steps.push(Step::Jump(label, self.source.clone()));
    }

    fn emit_conditional_goto(&mut self, condition: Expr, number: u32) -> Result<()> {
        let label = self.get_label(number);
        self.emit_if(condition, |this| {
            this.emit_jump(label);
            Ok(())
        })
    }

    pub(super) fn emit_stop(&mut self, message: String) {
        self.steps.push(Step::Stop(message, self.source.clone()));
        self.emit_jump(self.activation.kernel_exit);
    }

    fn translate_statement(&mut self, statement: &'p Statement) -> Result<()> {
        let span = &statement.span;
        self.activation.has_started |= !matches!(statement.kind, StatementKind::Assign(..) | StatementKind::Continue);
        match &statement.kind {
            StatementKind::Assign(target, value) => self.translate_assignment(target, value)?,
            StatementKind::PointerAssign(pointer, target) => {
                self.translate_pointer_assignment(pointer, target.as_ref())?
            }
            StatementKind::Nullify(pointers) => {
                pointers.iter().try_for_each(|pointer| self.translate_pointer_assignment(pointer, None))?
            }
            StatementKind::Call(callee, arguments) => self.translate_call_statement(callee, arguments)?,
            StatementKind::If(branches) => self.with_construct(statement, None, |this| this.translate_if(branches))?,
            StatementKind::Select(selector, cases) => {
                self.with_construct(statement, None, |this| this.translate_select(selector, cases))?
            }
            StatementKind::Where(branches) => self.translate_where(branches, &[], None)?,
            StatementKind::Forall(indices, body) => self.translate_forall(indices, body, &[])?,
            StatementKind::Do(loop_kind, body) => {
                let cycle = self.variables.allocate_id();
                self.with_construct(statement, Some(cycle), |this| this.translate_do(loop_kind, body, cycle))?;
            }
            StatementKind::Associate(names, body) => {
                let associated = names.iter().map(|(name, selector)| {
                    let operand = self.translate_expr(selector)?;
                    Ok((name.clone(), self.snapshot_operand(name, &operand)?))
                });
                let associated: Vec<_> = associated.collect::<Result<_>>()?;
                let frame = self.create_frame_with(associated);
                self.with_construct(statement, None, |this| {
                    this.with_frame(frame, |this| this.translate_statements(body))
                })?;
            }
            StatementKind::Block(scope, body) => {
                let frame = self.create_frame(Some(scope), None, Some(self.frame));
                self.with_construct(statement, None, |this| this.with_frame(frame, |this| this.translate_scope(body)))?;
            }
            StatementKind::Cycle(name) | StatementKind::Exit(name) => {
                let is_target = |construct: &&Construct| {
                    if name.is_some() { construct.name == *name } else { construct.cycle.is_some() }
                };
                let is_exit = matches!(statement.kind, StatementKind::Exit(_));
                let target_construct = self.activation.constructs.iter().rfind(is_target);
                let label =
                    target_construct.and_then(|construct| if is_exit { Some(construct.exit) } else { construct.cycle });
                self.emit_jump(
                    label.ok_or_else(|| invalid(format!("{} is outside its loop", quote_source(span)), span))?,
                );
            }
            StatementKind::Goto(number) => {
                let label = self.get_label(*number);
                self.emit_jump(label);
            }
            StatementKind::ComputedGoto(numbers, choice) => {
                let choice = self.translate_index(choice).map(|choice| self.create_snapshot("choice", choice))?;
                numbers.iter().zip(1..).try_for_each(|(number, case_number)| {
                    self.emit_conditional_goto(choice.clone().equals(case_number), *number)
                })?;
            }
            StatementKind::ArithmeticIf(value, [negative, zero, positive]) => {
                let value = self.translate_scalar(value).map(|value| self.create_snapshot("tested", value))?;
                let zero_value = Expr::constant(Value::Int(0), value.ty());
                self.emit_conditional_goto(value.clone().lt(&zero_value), *negative)?;
                self.emit_conditional_goto(value.equals(zero_value), *zero)?;
                let label = self.get_label(*positive);
                self.emit_jump(label);
            }
            StatementKind::Return => self.emit_jump(self.activation.exit),
            StatementKind::Stop(code) => {
                let code = code.as_ref().map_or("", |code| match &code.kind {
                    ExprKind::Text(text) => text,
                    _ => code.span.text(),
                });
                let message = format!("{} {code}", std::mem::take(&mut self.activation.message));
                self.emit_stop(if message.trim().is_empty() { "stop" } else { message.trim() }.to_owned());
            }
            StatementKind::Allocate(arguments) => self.translate_allocate(arguments)?,
            StatementKind::Deallocate(arguments) => self.translate_deallocate(arguments)?,
            StatementKind::Continue => {}
            StatementKind::InputOutput { .. } if self.program.options.stops_at_io => {
                self.emit_stop(crate::ir::SourceOptions::INPUT_OUTPUT.into())
            }
            StatementKind::InputOutput { unit: Some(unit), text, .. } if self.is_standard_error(unit) => {
                self.steps.push(Step::ErrorOutput(format!("the call reports an error: {text}"), self.source.clone()));
                self.emit_jump(self.activation.kernel_exit);
            }
            StatementKind::InputOutput { keyword, .. } => return Err(unsupported_io(keyword, span)),
            StatementKind::Rejected(error) => return Err(error.clone()),
        }
        Ok(())
    }

    fn is_standard_error(&mut self, unit: &ast::Expr) -> bool {
        self.capture_steps(|this| this.evaluate_integer_constant(unit)).is_ok_and(|(_, unit)| unit == 0)
    }

    /// Translates a construct that `exit`, and in a loop `cycle`, can name.
    fn with_construct(
        &mut self,
        statement: &Statement,
        cycle: Option<Label>,
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let exit = self.variables.allocate_id();
        self.activation.constructs.push(Construct { name: statement.name.clone(), cycle, exit });
        let result = action(self);
        self.activation.constructs.pop();
        self.steps.push(Step::Label(exit));
        result
    }

    /// Emits an if-else chain of `arms`.
    pub(super) fn emit_if_chain(&mut self, arms: Vec<BranchArm>) -> Result<()> {
        EXPRESSION_HEIGHT.check(arms.len(), &self.source.span)?;
        let chain =
            arms.into_iter().rev().fold(vec![], |else_body, BranchArm { mut setup, condition, body, source }| {
                match condition.as_bool() {
                    Some(true) => setup.extend(self.elide_branch(body, else_body)),
                    Some(false) => setup.extend(self.elide_branch(else_body, body)),
                    None => setup.push(Step::If { condition, then_body: body, else_body, source }),
                }
                setup
            });
        self.steps.extend(chain);
        Ok(())
    }

    fn translate_if(&mut self, branches: &'p [Branch]) -> Result<()> {
        let mut arms = vec![];
        for Branch { condition, number, body } in branches {
            let span = condition.as_ref().map_or(self.span(), |condition| condition.span.clone());
            let test = |this: &mut Self| {
                condition.as_ref().map_or(Ok(Expr::bool(true)), |expr| this.translate_condition(expr))
            };
            let ((setup, condition), (body, ())) =
                (self.capture_steps(test)?, self.capture_steps(|this| this.translate_statements(body))?);
            arms.push(BranchArm {
                setup,
                condition,
                body,
                source: StepSource { span, number: *number, ..self.source.clone() },
            });
        }
        self.emit_if_chain(arms)
    }

    fn translate_select(&mut self, selector: &ast::Expr, cases: &'p [Case]) -> Result<()> {
        let untrimmed = self.remove_trim(selector);
        let value = self.translate_expr(untrimmed).and_then(|value| self.snapshot_operand("selector", &value))?;
        let equality = if value.ty().is_some_and(super::expression::is_logical) {
            Operator::Equivalent
        } else {
            Operator::Intrinsic(BinaryOp::Eq)
        };
        if value.rank() > 0 {
            return Err(invalid(
                format!(
                    "the selector {} must be a scalar, not {}",
                    quote_source(&selector.span),
                    value.describe_type()
                ),
                &selector.span,
            ));
        }
        let (defaults, listed): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.values.is_empty());
        let mut arms = vec![];
        for case in listed.into_iter().chain(defaults) {
            EXPRESSION_HEIGHT.check(case.values.len(), &selector.span)?;
            let mut condition = Expr::bool(case.values.is_empty());
            let mut compare = |op, bound: Option<&ast::Expr>| {
                let Some(bound) = bound else { return Ok(Expr::bool(true)) };
                let other = self.translate_expr(bound)?;
                if other.rank() > 0 {
                    return Err(invalid(
                        format!("the case value {} must be a scalar", quote_source(&bound.span)),
                        &bound.span,
                    ));
                }
                self.translate_binary(op, &value, &other, &bound.span)?.get_numeric_element(&bound.span)
            };
            for item in &case.values {
                condition = condition.or(match &item.kind {
                    ExprKind::Range([low, high, _]) => compare(Operator::Intrinsic(BinaryOp::Ge), low.as_ref())?
                        .and(compare(Operator::Intrinsic(BinaryOp::Le), high.as_ref())?),
                    _ => compare(equality, Some(item))?,
                });
            }
            let (body, ()) = self.capture_steps(|this| this.translate_statements(&case.body))?;
            arms.push(BranchArm { setup: vec![], condition, body, source: self.source.without_number() });
        }
        self.emit_if_chain(arms)
    }
}
