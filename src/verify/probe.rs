//! A dry run on the scalar arguments alone, whose cost does not depend on the sizes.
//!
//! Each loop is sampled at one iteration, and every value loaded from an array is unknown.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Action, BinaryOp, Expr, ExprKind, Kernel, Loop, Name, Node, Ref, Statement, Value, evaluate};

/// Values of scalar variables, by name.
pub type Scalars = FxHashMap<Name, Value>;

/// The assumed trip count of a loop whose bounds depend on data.
const DEFAULT_TRIP_COUNT: f64 = 16.0;

/// The value of `expr`, if it reads only `scalars`.
pub fn evaluate_on_scalars(expr: &Expr, scalars: &Scalars) -> Option<Value> {
    evaluate(expr, &|leaf| {
        scalars.get(&leaf.as_load().filter(|array_ref| array_ref.subscripts.is_empty())?.variable).copied()
    })
}

/// One value for every scalar argument.
#[derive(Clone)]
pub struct Choice {
    pub scalars: Scalars,
    pub dry_run: DryRun,
}

/// The result of a dry run for one choice of scalar arguments.
#[derive(Clone, Default)]
pub struct DryRun {
    /// Identities of the statements that run, and of the outcomes of guards.
    pub path: BTreeSet<usize>,
    /// How many of those statements assign to an argument.
    pub output_count: usize,
    /// An estimate of the statement instances.
    pub work: f64,
    /// An estimate of the maximum number of terms in one sum or product.
    pub reduction_length: f64,
    /// For each assumed-size array, the minimum extent of its last axis that the sampled accesses require.
    pub required_extents: FxHashMap<Name, i64>,
    /// For each hidden extent or lower bound that an access exceeds, the adjustment that would bring it in bounds.
    pub bound_adjustments: FxHashMap<Name, i64>,
    /// The cause, if the call must fail.
    pub fault: Option<String>,
    /// The call must read an uninitialized local, so the behavior of the reference is undefined.
    pub reads_undefined: bool,
    /// The arrays that are accessed out of bounds if data-dependent guards allow it.
    pub maybe_out_of_bounds: FxHashSet<Name>,
    /// The number of nodes visited, which measures the progress of a failing call.
    pub steps: usize,
}

impl DryRun {
    pub fn reaches(&self, statement: &Statement) -> bool {
        self.path.contains(&std::ptr::from_ref(statement).addr())
    }

    pub fn execute(kernel: &Kernel, arguments: &Scalars) -> DryRun {
        let mut probe = DryRun::default();
        for position in [0.5, 0.0, 1.0] {
            let (scalars, inames) = (arguments.clone(), Scalars::default());
            let mut pass = Pass {
                kernel,
                arguments,
                position,
                scalars,
                inames,
                assigned: FxHashSet::default(),
                loops: vec![],
                work: 0.0,
                dry_run: probe,
            };
            pass.run(&kernel.body, true);
            probe = DryRun { work: pass.dry_run.work.max(pass.work), ..pass.dry_run };
        }
        probe
    }
}

struct Pass<'a> {
    kernel: &'a Kernel,
    arguments: &'a Scalars,
    /// Where each loop is sampled: 0 is its first iteration and 1 its last.
    position: f64,
    scalars: Scalars,
    inames: Scalars,
    /// The variables that may have been assigned so far.
    assigned: FxHashSet<Name>,
    /// The enclosing loops and their trip counts.
    loops: Vec<(&'a Loop, f64)>,
    work: f64,
    dry_run: DryRun,
}

impl<'a> Pass<'a> {
    fn evaluate_expr(&self, expr: &Expr) -> Option<Value> {
        evaluate(expr, &|leaf| match leaf.kind() {
            ExprKind::Iname(name) => self.inames.get(name).copied(),
            ExprKind::Load(array_ref) if array_ref.subscripts.is_empty() => {
                self.scalars.get(&array_ref.variable).copied()
            }
            _ => None,
        })
    }

    /// `is_unconditional` says that the call must reach `body`.
    fn run(&mut self, body: &'a [Node], is_unconditional: bool) {
        for node in body {
            if self.dry_run.fault.is_some() {
                return;
            }
            self.dry_run.steps += 1;
            node.control_exprs().into_iter().for_each(|expr| self.check_expr(expr, is_unconditional));
            match node {
                Node::Statement(statement) => self.run_statement(statement, is_unconditional),
                Node::Guard(guard) => {
                    let truth = |condition: &Expr| self.evaluate_expr(condition).map(Value::as_bool);
                    let fails = || {
                        guard
                            .condition
                            .flatten_operands(BinaryOp::And)
                            .iter()
                            .any(|conjunct| truth(conjunct) == Some(false))
                    };
                    let holds = truth(&guard.condition).or_else(|| fails().then_some(false));
                    let identity = std::ptr::from_ref(&**guard).addr();
                    self.dry_run.path.extend(holds.map(|holds| identity + 1 + usize::from(holds)));
                    if holds != Some(false) {
                        self.run(&guard.body, is_unconditional && holds.is_some());
                    }
                    if holds.is_none() {
                        self.invalidate_assigned(node);
                    }
                }
                Node::Loop(loop_node) => self.sample_loop(node, loop_node, is_unconditional),
                Node::Barrier(_) => {}
            }
        }
    }

    fn sample_loop(&mut self, node: &Node, loop_node: &'a Loop, is_unconditional: bool) {
        let bound = |expr| self.evaluate_expr(expr).map(Value::as_int);
        let range = bound(&loop_node.lower).zip(loop_node.upper.as_ref().and_then(bound));
        let trips = range.map_or(DEFAULT_TRIP_COUNT, |(lower, upper)| upper as f64 - lower as f64 + 1.0);
        if trips < 1.0 {
            return;
        }
        let counter = range.map(|(lower, _)| Value::Int(lower.saturating_add((self.position * (trips - 1.0)) as i64)));
        assign(&mut self.inames, &loop_node.iname, counter);
        self.invalidate_assigned(node);
        self.loops.push((loop_node, trips));
        self.run(&loop_node.body, is_unconditional && range.is_some() && loop_node.while_flag.is_none());
        self.loops.pop();
        self.invalidate_assigned(node);
    }

    fn invalidate_assigned(&mut self, node: &Node) {
        node.walk(&mut |descendant| {
            if let Some(target) = descendant.as_statement().and_then(Statement::target) {
                self.scalars.remove(&target.variable);
                self.assigned.insert(target.variable.clone());
            }
        });
    }

    fn run_statement(&mut self, statement: &Statement, is_unconditional: bool) {
        let (target, value) = match &statement.action {
            Action::Assign { target, value } => (target, value),
            Action::Stop { message } => {
                self.dry_run.fault = is_unconditional.then(|| format!("{}: {message}", statement.span));
                return;
            }
        };
        statement.exprs().for_each(|expr| self.check_expr(expr, is_unconditional));
        self.check_subscripts(target, is_unconditional);
        self.assigned.insert(target.variable.clone());
        let is_new = self.dry_run.path.insert(std::ptr::from_ref(statement).addr());
        self.dry_run.output_count += usize::from(is_new && self.kernel.variables[&target.variable].is_argument());
        self.work += self.loops.iter().map(|(_, trips)| trips).product::<f64>();
        if value.reads(&target.variable) {
            self.dry_run.reduction_length = self.dry_run.reduction_length.max(self.count_terms(target));
        }
        if target.subscripts.is_empty() {
            let value = self.evaluate_expr(value);
            assign(&mut self.scalars, &target.variable, value);
        }
    }

    /// The estimated number of updates of `target` between two initializations.
    fn count_terms(&self, target: &Ref) -> f64 {
        let resets = |node: &Node| {
            let writer = node.as_statement().filter(|statement| statement.writes(&target.variable));
            writer.and_then(Statement::value).is_some_and(|value| !value.reads(&target.variable))
        };
        let inner_loops =
            self.loops.iter().rev().take_while(|(loop_node, _)| !loop_node.body.iter().any(|node| node.any(&resets)));
        let reduction_loops = inner_loops
            .filter(|(loop_node, _)| !target.subscripts.iter().any(|subscript| subscript.uses_iname(&loop_node.iname)));
        reduction_loops.map(|(_, trips)| trips).product()
    }

    fn check_expr(&mut self, expr: &Expr, is_unconditional: bool) {
        for (index, operand) in expr.operands().into_iter().enumerate() {
            self.check_expr(operand, is_unconditional && (index == 0 || !expr.is_short_circuit()));
        }
        match expr.kind() {
            ExprKind::Load(array_ref) => {
                let is_unset = self.kernel.variables[&array_ref.variable].is_local()
                    && !self.assigned.contains(&array_ref.variable);
                self.dry_run.reads_undefined |= is_unconditional && is_unset;
                self.check_subscripts(array_ref, is_unconditional);
            }
            ExprKind::Binary(BinaryOp::Div | BinaryOp::Rem | BinaryOp::FloorDiv | BinaryOp::FloorMod, _, divisor)
                if is_unconditional && self.evaluate_expr(divisor) == Some(Value::Int(0)) =>
            {
                self.dry_run.fault = Some(format!("`{expr}` divides by zero"));
            }
            _ => {}
        }
    }

    fn check_subscripts(&mut self, array_ref: &Ref, is_unconditional: bool) {
        for (subscript, dim) in array_ref.subscripts.iter().zip(&self.kernel.variables[&array_ref.variable].shape) {
            let Some(index) = self.evaluate_expr(subscript).map(Value::as_int) else { continue };
            if dim.extent.is_none() {
                let needed = self.dry_run.required_extents.entry(array_ref.variable.clone()).or_default();
                *needed = index.saturating_add(1).max(*needed);
            }
            let extent = dim.extent.as_ref().and_then(|extent| evaluate_on_scalars(extent, self.arguments));
            let is_outside = index < 0 || extent.is_some_and(|extent| index >= extent.as_int());
            self.dry_run.maybe_out_of_bounds.extend(is_outside.then(|| array_ref.variable.clone()));
            if is_outside {
                let (bound, adjustment) = match extent {
                    Some(extent) if index >= 0 => {
                        (dim.extent.as_ref(), index.saturating_sub(extent.as_int()).saturating_add(1))
                    }
                    _ => (Some(&dim.lower), index),
                };
                let bound = bound.map(|bound| if let ExprKind::Cast(inner) = bound.kind() { inner } else { bound });
                if let Some(argument) = bound.and_then(Expr::as_load) {
                    let recorded = self.dry_run.bound_adjustments.entry(argument.variable.clone()).or_default();
                    *recorded = if adjustment < 0 { adjustment.min(*recorded) } else { adjustment.max(*recorded) };
                }
            }
            if is_unconditional && is_outside {
                self.dry_run.fault = Some(format!("a subscript of `{}` leaves its bounds", array_ref.variable));
            }
        }
    }
}

fn assign(values: &mut Scalars, name: &Name, value: Option<Value>) {
    match value {
        Some(value) => values.insert(name.clone(), value),
        None => values.remove(name),
    };
}
