//! An interpreter for the loop tree of a sequential kernel, which checks every subscript.

use std::cell::RefCell;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::access_log::{AccessLog, ElementKey};
use super::probe::Scalars;
use crate::diag::Span;
use crate::ir::{Action, Expr, ExprKind, Kernel, Loop, Name, Node, Ref, Role, Statement, Value, evaluate};

/// The total number of iterations of unbounded loops after which a run is considered non-terminating.
const MAX_UNBOUNDED_ITERATIONS: usize = 20_000_000;

/// The arguments of a run.
pub trait Inputs {
    /// The extent of the last axis of an assumed-size array.
    fn last_extent(&self, variable: &Name) -> i64;
    /// An element, by its offset in column-major order.
    fn element(&self, variable: &Name, offset: usize) -> Option<Value>;
}

/// Why a run ended early.
#[derive(Debug)]
pub enum Fault {
    /// A subscript is out of bounds.
    Subscript {
        /// The array.
        variable: Name,
        /// The zero-based axis.
        axis: usize,
        /// The zero-based subscript.
        index: i64,
        /// The extent of the axis.
        extent: i64,
    },
    /// Two iterations of a loop that was asserted independent access the same element, and one writes it.
    AssertionViolated {
        /// The variable that holds the element.
        variable: Name,
        /// The values of the loop counter.
        iterations: [i64; 2],
    },
    /// A `stop` was executed, with this message.
    Stop(String),
    /// A division by zero, or a read of a local that has no value.
    Undefined,
    /// Unbounded loops exceeded their iteration limit.
    NonTermination,
    /// The limit on executed statements was exceeded.
    StepLimit,
}

/// The state of one sequential execution.
pub struct Interpreter<'a> {
    kernel: &'a Kernel,
    inputs: &'a dyn Inputs,
    /// If present, assignments to other variables only have their subscripts checked.
    computed: Option<&'a IndexSet<Name>>,
    extents: FxHashMap<Name, Vec<i64>>,
    written: FxHashMap<Name, FxHashMap<usize, Value>>,
    inames: Scalars,
    steps_left: usize,
    unbounded_iterations: usize,
    /// The innermost loop or statement that was reached.
    span: Span,
    fault: RefCell<Option<Fault>>,
    /// The elements that the current statement has accessed, if it has independence assertions.
    accessed: RefCell<Option<Vec<(Name, usize)>>>,
    access_log: AccessLog,
}

impl<'a> Interpreter<'a> {
    /// Prepares an execution of `kernel` on `inputs`.
    pub fn new(kernel: &'a Kernel, inputs: &'a dyn Inputs) -> Self {
        let extents = kernel.variables.values().map(|variable| {
            let entry = |leaf: &Expr| inputs.element(&leaf.as_load()?.variable, 0);
            let extent = |extent: &Option<Expr>| match extent {
                Some(extent) => evaluate(extent, &entry).map_or(0, Value::as_int),
                None => inputs.last_extent(&variable.name),
            };
            (variable.name.clone(), variable.shape.iter().map(|dim| extent(&dim.extent)).collect())
        });
        Self {
            kernel,
            inputs,
            computed: None,
            extents: extents.collect(),
            written: FxHashMap::default(),
            inames: Scalars::default(),
            steps_left: usize::MAX,
            unbounded_iterations: 0,
            span: Span::default(),
            fault: RefCell::default(),
            accessed: RefCell::default(),
            access_log: AccessLog::default(),
        }
    }

    /// Computes only the variables in `computed`, and executes at most `max_steps` statements.
    pub(super) fn restrict_to(self, computed: &'a IndexSet<Name>, max_steps: usize) -> Self {
        Self { computed: Some(computed), steps_left: max_steps, ..self }
    }

    /// The source location of the current or last executed node.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// The current value of an element of `variable`, by its `offset` in column-major order.
    pub fn element(&self, variable: &Name, offset: usize) -> Option<Value> {
        let written = self.written.get(variable).and_then(|elements| elements.get(&offset)).copied();
        written.or_else(|| match &self.kernel.variables[variable].role {
            Role::Constant(table) => table.get(offset).copied(),
            // A slice may read a local that the whole program copies without using it.
            Role::Local => self.computed.map(|_| Value::Int(0)),
            _ => self.inputs.element(variable, offset),
        })
    }

    /// Executes `body`, and stops at the first fault.
    pub fn run(&mut self, body: &[Node]) -> Result<(), Fault> {
        for node in body {
            match node {
                Node::Guard(guard) if self.evaluate_expr(&guard.condition)?.as_bool() => self.run(&guard.body)?,
                Node::Guard(_) | Node::Barrier(_) => {}
                Node::Loop(loop_node) => self.run_loop(loop_node)?,
                Node::Statement(statement) => {
                    self.steps_left = self.steps_left.checked_sub(1).ok_or(Fault::StepLimit)?;
                    self.span.clone_from(&statement.span);
                    *self.accessed.get_mut() = (!statement.independence_assertions.is_empty()).then(Vec::new);
                    match &statement.action {
                        Action::Assign { target, value } => self.assign(target, value)?,
                        Action::Stop { message } => return Err(Fault::Stop(message.clone())),
                    }
                    self.check_assertions(statement)?;
                }
            }
        }
        Ok(())
    }

    fn run_loop(&mut self, loop_node: &Loop) -> Result<(), Fault> {
        self.span.clone_from(&loop_node.span);
        let upper = loop_node.upper.as_ref().map(|upper| self.evaluate_expr(upper)).transpose()?;
        for counter in self.evaluate_expr(&loop_node.lower)?.as_int()..=upper.map_or(i64::MAX, Value::as_int) {
            if loop_node.while_flag.as_ref().is_some_and(|flag| !self.element(flag, 0).is_some_and(Value::as_bool)) {
                break;
            }
            self.unbounded_iterations += usize::from(upper.is_none());
            if self.unbounded_iterations > MAX_UNBOUNDED_ITERATIONS {
                return Err(Fault::NonTermination);
            }
            self.inames.insert(loop_node.iname.clone(), Value::Int(counter));
            self.run(&loop_node.body)?;
        }
        Ok(())
    }

    fn assign(&mut self, target: &Ref, value: &Expr) -> Result<(), Fault> {
        let offset = self.compute_offset(target)?;
        if self.computed.is_some_and(|computed| !computed.contains(&target.variable)) {
            return self.check_subscripts(value);
        }
        let value = self.evaluate_expr(value)?;
        self.written.entry(target.variable.clone()).or_default().insert(offset, value);
        Ok(())
    }

    fn check_assertions(&mut self, statement: &Statement) -> Result<(), Fault> {
        for (variable, offset) in self.accessed.take().unwrap_or_default() {
            let (Some(timestamp), writes) = (statement.get_timestamp(&variable), statement.writes(&variable)) else {
                continue;
            };
            let writes =
                writes && statement.target().map(|target| self.compute_offset(target)).transpose()? == Some(offset);
            for assertion in &statement.independence_assertions {
                let counters = timestamp.version().iter().chain(&assertion.loops);
                let mut context: Vec<i64> =
                    counters.map(|counter| self.evaluate_expr(counter).map(Value::as_int)).collect::<Result<_, _>>()?;
                let iteration = context.pop().unwrap_or_default();
                context.push(timestamp.live_range.into());
                let element = ElementKey { assertion_id: assertion.id, variable: variable.clone(), offset, context };
                if let Some(iterations) = self.access_log.record(element, iteration, writes) {
                    return Err(Fault::AssertionViolated { variable, iterations });
                }
            }
        }
        Ok(())
    }

    fn check_subscripts(&self, expr: &Expr) -> Result<(), Fault> {
        match (expr.kind(), get_short_circuit_condition(expr)) {
            (ExprKind::Load(array_ref), _) => self.compute_offset(array_ref).map(drop),
            (ExprKind::Select(condition, if_true, if_false), Some(_)) => {
                self.check_subscripts(if self.evaluate_expr(condition)?.as_bool() { if_true } else { if_false })
            }
            (_, Some(_)) => self.evaluate_expr(expr).map(drop),
            _ => expr.operands().into_iter().try_for_each(|operand| self.check_subscripts(operand)),
        }
    }

    fn compute_offset(&self, array_ref: &Ref) -> Result<usize, Fault> {
        let axes = array_ref.subscripts.iter().zip(&self.extents[&array_ref.variable]).enumerate();
        let offset = axes.rev().try_fold(0usize, |offset, (axis, (subscript, &extent))| {
            match self.evaluate_expr(subscript)?.as_int() {
                index if (0..extent).contains(&index) => {
                    Ok(offset.wrapping_mul(extent as usize).wrapping_add(index as usize))
                }
                index => Err(Fault::Subscript { variable: array_ref.variable.clone(), axis, index, extent }),
            }
        })?;
        self.accessed.borrow_mut().iter_mut().for_each(|accessed| accessed.push((array_ref.variable.clone(), offset)));
        Ok(offset)
    }

    fn evaluate_expr(&self, expr: &Expr) -> Result<Value, Fault> {
        let leaf = |leaf: &Expr| {
            let loaded = match leaf.kind() {
                ExprKind::Iname(name) => return self.inames.get(name).copied(),
                ExprKind::Load(array_ref) => {
                    self.compute_offset(array_ref).map(|offset| self.element(&array_ref.variable, offset))
                }
                _ => self.evaluate_expr(&self.kernel.expand_rules(leaf)).map(Some),
            };
            loaded.unwrap_or_else(|fault| self.fault.replace(Some(fault)).and(None))
        };
        evaluate(expr, &leaf).ok_or_else(|| self.fault.take().unwrap_or(Fault::Undefined))
    }
}

/// The condition that determines which array elements the short-circuit operation `expr` reads. `None` if it always
/// reads the same.
pub(super) fn get_short_circuit_condition(expr: &Expr) -> Option<&Expr> {
    use crate::ir::BinaryOp::{And, Or};
    let reads_array = |operand: &Expr| operand.loads().iter().any(|array_ref| !array_ref.subscripts.is_empty());
    match expr.kind() {
        ExprKind::Select(condition, if_true, if_false) if reads_array(if_true) || reads_array(if_false) => {
            Some(condition)
        }
        ExprKind::Binary(And | Or, _, right) if reads_array(right) => Some(expr),
        _ => None,
    }
}
