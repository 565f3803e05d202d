//! Forward substitution of integer and logical scalars, which makes subscripts, bounds and conditions affine.

mod extents;
mod loops;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use self::extents::{Interval, Premise};
use super::range_formula::simplify_to_ranges;
use super::sequence;
use super::step::{CONDITION_STEM, Step, StepSource, collect_written_variables};
use super::symbolic::{create_select, distribute_comparison, is_size_at_most};
use super::variables::{VariableKind, Variables, get_base_name};
use crate::diag::{Error, Result};
use crate::frontend::errors::{combine_errors, unsupported_io};
use crate::ir::{BinaryOp, Expr, ExprKind, Name, Ref, SourceOptions, Type, UnaryOp};

/// A value with more nodes than this is not substituted.
const MAX_VALUE_NODES: usize = 400;
/// Nor is a default integer value with a larger constant factor.
const MAX_FACTOR: u64 = 1 << 20;

pub fn propagate_values(steps: &[Step], variables: &mut Variables) -> Result<Vec<Step>> {
    let mut pass = Propagation {
        written: collect_written_variables(steps),
        variables,
        states: FxHashMap::default(),
        undo_log: vec![],
        ranges: vec![],
        exiting_loops: vec![],
        facts: vec![],
        branch_depth: 0,
        entry_copies: FxHashMap::default(),
        allocated: FxHashSet::default(),
        loop_premises: vec![],
        loop_allocations: vec![],
        induction_depth: 0,
        is_dry_run: false,
        errors: vec![],
    };
    let mut result = pass.copy_entry_values();
    pass.propagate_block(steps, &mut result);
    pass.size_per_record_arrays();
    combine_errors(pass.errors).map(|()| result)
}

/// The abstract value of a scalar at a program point.
#[derive(Clone, PartialEq)]
enum LatticeValue {
    /// No conforming program reads it here, so any value is valid.
    Undefined,
    Known(Expr),
    Within(Interval),
    Unknown,
}

struct Propagation<'a> {
    variables: &'a mut Variables,
    written: FxHashSet<Name>,
    states: FxHashMap<Name, LatticeValue>,
    /// Each change to `states`, with the previous value.
    undo_log: Vec<(Name, LatticeValue)>,
    ranges: Vec<(Name, Option<Expr>)>,
    /// The enclosing loops that a jump may end.
    exiting_loops: Vec<Name>,
    /// The values of pure expressions that the enclosing branch conditions imply.
    facts: Vec<(Expr, Expr)>,
    /// The number of enclosing branches.
    branch_depth: usize,
    /// Maps each snapshot of an argument's entry value to that argument.
    entry_copies: FxHashMap<Name, Expr>,
    allocated: FxHashSet<Name>,
    /// The extents from which the current loop nest has derived those of `loop_allocations`.
    loop_premises: Vec<Premise>,
    loop_allocations: Vec<Name>,
    induction_depth: usize,
    /// The output steps will be discarded.
    is_dry_run: bool,
    errors: Vec<Error>,
}

impl Propagation<'_> {
    fn is_tracked(&self, name: &Name) -> bool {
        let declaration = &self.variables.declarations[name];
        declaration.shape.is_empty() && matches!(declaration.ty, Type::Index | Type::Int(4 | 8) | Type::Logical(_))
    }

    fn reads_only(&self, expr: &Expr, allows_snapshots: bool) -> bool {
        let allowed = |array_ref: &Ref| {
            let declaration = &self.variables.declarations[&array_ref.variable];
            let is_parameter = declaration.role().is_some() && !self.written.contains(&array_ref.variable);
            array_ref.subscripts.is_empty()
                && (is_parameter || (allows_snapshots && declaration.kind == VariableKind::Snapshot))
        };
        !expr.any(&|part| part.as_load().is_some_and(|array_ref| !allowed(array_ref)))
    }

    /// Reads only inames and scalar arguments that the kernel never writes.
    fn is_pure(&self, expr: &Expr) -> bool {
        self.reads_only(expr, false)
    }

    /// Whether `expr` is small and has the same value at every later program point.
    fn is_stable(&self, expr: &Expr) -> bool {
        is_size_at_most(expr, MAX_VALUE_NODES) && self.reads_only(expr, true)
    }

    fn get_state(&self, name: &Name) -> LatticeValue {
        self.states.get(name).cloned().unwrap_or_else(|| {
            let declaration = &self.variables.declarations[name];
            if declaration.role().is_some() || declaration.saved {
                LatticeValue::Unknown
            } else {
                LatticeValue::Undefined
            }
        })
    }

    fn set_state(&mut self, name: &Name, state: LatticeValue) {
        self.undo_log.push((name.clone(), self.get_state(name)));
        self.states.insert(name.clone(), state);
    }

    /// Reverts the changes since `undo_log` had the length `checkpoint`. Returns the reverted variables' final states.
    fn roll_back(&mut self, checkpoint: usize) -> IndexMap<Name, LatticeValue> {
        let mut final_states = IndexMap::new();
        for (name, before) in self.undo_log.split_off(checkpoint).into_iter().rev() {
            let after = self.states.insert(name.clone(), before).unwrap_or(LatticeValue::Unknown);
            final_states.entry(name).or_insert(after);
        }
        final_states
    }

    fn simplify(&self, expr: &Expr) -> Expr {
        let value = expr.rewrite(&mut |part| match part.as_load() {
            Some(load) if self.variables.required_statuses.contains(&load.variable) => Some(Expr::bool(true)),
            Some(array_ref) if !self.written.contains(&array_ref.variable) => {
                self.variables.get_initial_value(array_ref).map(|value| Expr::constant(value, part.ty()))
            }
            Some(array_ref) => match self.states.get(&array_ref.variable) {
                Some(LatticeValue::Known(value)) => Some(value.clone()),
                _ => None,
            },
            None => sequence::resolve(part, &self.get_loop_context()).or_else(|| distribute_comparison(part)),
        });
        self.apply_branch_facts(&value)
    }

    fn get_loop_context(&self) -> sequence::LoopContext<'_, impl Fn(&Expr) -> bool> {
        let is_pure = |expr: &Expr| self.is_pure(expr);
        sequence::LoopContext { ranges: &self.ranges, exiting_loops: &self.exiting_loops, is_pure }
    }

    /// `source`, with the bounds that the accesses in `exprs` through sequence association are assumed to keep.
    fn add_column_bounds(&self, source: &StepSource, exprs: &[&Expr]) -> StepSource {
        let mut source = source.clone();
        let mut visit = |access: &Expr| {
            for subscript in access.as_load().into_iter().flat_map(|load| &load.subscripts) {
                subscript.walk(&mut |part| {
                    if sequence::is_first_pending(part) {
                        let pending = part
                            .with_operands(part.operands().into_iter().map(|operand| self.simplify(operand)).collect());
                        source.column_bounds.extend(sequence::list_bounds(
                            &pending,
                            &self.simplify(access),
                            &self.get_loop_context(),
                        ));
                    }
                });
            }
        };
        exprs.iter().filter(|_| !self.is_dry_run).for_each(|expr| expr.walk(&mut visit));
        source
    }

    /// Makes the kernel require the allocation statuses without which the current step is unreachable, if any.
    fn require_statuses(&mut self) -> bool {
        let is_status = |load: &&Ref| self.variables.statuses.contains(&load.variable);
        let is_contradicted = |(condition, value): &&(Expr, Expr)| {
            let assumed = condition.rewrite(&mut |part| part.as_load().filter(is_status).map(|_| Expr::bool(true)));
            assumed.as_bool().zip(value.as_bool()).is_some_and(|(assumed, actual)| assumed != actual)
        };
        let Some((condition, _)) = self.facts.iter().find(is_contradicted) else { return false };
        let statuses: Vec<Name> =
            condition.loads().into_iter().filter(is_status).map(|load| load.variable.clone()).collect();
        self.variables.newly_required_statuses.extend(statuses);
        true
    }

    /// Resolves the selects in `value` whose conditions the enclosing branches determine.
    fn apply_branch_facts(&self, value: &Expr) -> Expr {
        if self.facts.is_empty() || !value.any(&|part| matches!(part.kind(), ExprKind::Select(..))) {
            return value.clone();
        }
        let fact = |part: &Expr| self.facts.iter().find(|(expr, _)| expr == part).map(|(_, value)| value.clone());
        value.rewrite(&mut |part| fact(part))
    }

    fn assume(&mut self, condition: &Expr, is_true: bool) {
        match condition.kind() {
            ExprKind::Unary(UnaryOp::Not, inner) => return self.assume(inner, !is_true),
            ExprKind::Binary(op @ (BinaryOp::And | BinaryOp::Or), left, right) if is_true == (*op == BinaryOp::And) => {
                [left, right].into_iter().for_each(|side| self.assume(side, is_true));
            }
            ExprKind::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), left, right)
                if is_true == (*op == BinaryOp::Eq) && right.as_int().is_some() =>
            {
                self.facts.push((left.clone(), right.clone()));
            }
            _ => {}
        }
        self.facts.push((condition.clone(), Expr::bool(is_true).cast(condition.ty())));
    }

    /// Copies `value` into a new single-assignment variable.
    fn create_snapshot(&mut self, stem: &str, value: Expr, source: StepSource, output: &mut Vec<Step>) -> Expr {
        let name = self.variables.add(stem, VariableKind::Snapshot, value.ty(), 0, &source.span);
        let copy = Expr::scalar(name.clone(), value.ty());
        output.push(Step::Assign(Ref::scalar(name), value, source));
        copy
    }

    /// Array bounds keep the value that an argument has on entry, even when the kernel assigns the argument.
    fn copy_entry_values(&mut self) -> Vec<Step> {
        let mut steps = vec![];
        let is_changed = |name: &&Name| self.written.contains(*name) && self.is_tracked(name);
        let changed: Vec<Name> = self.variables.declarations.keys().filter(is_changed).cloned().collect();
        for name in changed {
            let declaration = &self.variables.declarations[&name];
            if declaration.role().is_some() && declaration.ty.is_integer() {
                let argument = Expr::scalar(name.clone(), declaration.ty);
                let source = StepSource { span: declaration.span.clone(), ..StepSource::default() };
                let copy = self.create_snapshot(
                    &format!("{}_entry", get_base_name(&name)),
                    argument.clone(),
                    source,
                    &mut steps,
                );
                self.entry_copies.extend(copy.as_load().map(|array_ref| (array_ref.variable.clone(), argument)));
                self.set_state(&name, LatticeValue::Known(copy));
            }
        }
        steps
    }

    fn propagate_block(&mut self, steps: &[Step], output: &mut Vec<Step>) {
        for step in steps {
            match step {
                Step::Assign(target, value, source) => {
                    let source = &self.add_column_bounds(source, &[&target.clone().load(value.ty()), value]);
                    let subscripts = target.subscripts.iter().map(|subscript| self.simplify(subscript));
                    let target = Ref::element(target.variable.clone(), subscripts);
                    self.propagate_assignment(target, self.simplify(value), source, output);
                }
                Step::If { condition, then_body, else_body, source } => self.propagate_branch(
                    self.simplify(condition),
                    then_body,
                    else_body,
                    &self.add_column_bounds(source, &[condition]),
                    output,
                ),
                Step::Loop(inner) => self.propagate_loop(inner, output),
                Step::Allocate(name, dims) if !self.is_dry_run => self.allocate(name, dims),
                Step::AssumeEqualExtents(extents) if !self.is_dry_run => self.solve_extent_equation(extents),
                Step::Undefine(name) if self.is_tracked(name) => self.set_state(name, LatticeValue::Undefined),
                Step::Reject(_) if !self.is_dry_run && self.require_statuses() => {}
                Step::Stop(message, _) if message == SourceOptions::INPUT_OUTPUT && self.require_statuses() => {}
                Step::Reject(error) if !self.is_dry_run => self.errors.push(error.clone()),
                Step::ErrorOutput(message, source) if self.branch_depth > 0 && self.ranges.is_empty() => {
                    output.push(Step::Stop(message.clone(), source.clone()))
                }
                Step::ErrorOutput(_, source) if !self.is_dry_run && !self.require_statuses() => {
                    self.errors.push(unsupported_io("write", &source.span))
                }
                Step::Stop(..) => output.push(step.clone()),
                _ => {}
            }
        }
    }

    fn propagate_assignment(&mut self, target: Ref, value: Expr, source: &StepSource, output: &mut Vec<Step>) {
        if self.is_tracked(&target.variable) {
            let stable_value =
                self.is_stable(&value).then(|| normalize_integer(&value)).filter(|value| !may_wrap(value));
            let interval = self.bound_assigned_value(&target, &value).map(LatticeValue::Within);
            let state = match stable_value {
                Some(stable_value)
                    if interval.is_none() || !self.variables.extent_limits.contains_key(&target.variable) =>
                {
                    LatticeValue::Known(stable_value)
                }
                _ => interval.unwrap_or(LatticeValue::Unknown),
            };
            self.set_state(&target.variable, state);
        }
        output.push(Step::Assign(target, value, source.clone()));
    }

    fn propagate_branch(
        &mut self,
        condition: Expr,
        then_body: &[Step],
        else_body: &[Step],
        source: &StepSource,
        output: &mut Vec<Step>,
    ) {
        if let Some(is_true) = condition.as_bool() {
            return self.propagate_block(if is_true { then_body } else { else_body }, output);
        }
        let is_pure = self.is_pure(&condition);
        let condition = condition.cast(Type::BOOL);
        let condition =
            if is_pure { condition } else { self.create_snapshot(CONDITION_STEM, condition, source.clone(), output) };
        let [(then_body, then_states), (else_body, else_states)] =
            [(then_body, true), (else_body, false)].map(|(branch, is_true)| {
                let (checkpoint, fact_count, mut steps) = (self.undo_log.len(), self.facts.len(), vec![]);
                if is_pure {
                    self.assume(&condition, is_true);
                }
                self.branch_depth += 1;
                self.propagate_block(branch, &mut steps);
                self.branch_depth -= 1;
                self.facts.truncate(fact_count);
                (steps, self.roll_back(checkpoint))
            });
        for name in then_states.keys().chain(else_states.keys()).collect::<IndexSet<_>>() {
            let [then_body, else_body] =
                [&then_states, &else_states].map(|after| after.get(name).cloned().unwrap_or(self.get_state(name)));
            let merged = match (then_body, else_body) {
                (then_body, else_body) if then_body == else_body => then_body,
                (LatticeValue::Known(value), LatticeValue::Undefined)
                | (LatticeValue::Undefined, LatticeValue::Known(value))
                    if self.is_pure(&value) =>
                {
                    LatticeValue::Known(value)
                }
                (LatticeValue::Known(then_body), LatticeValue::Known(else_body))
                    if is_pure && self.is_pure(&then_body) && self.is_pure(&else_body) =>
                {
                    Some(create_select(&condition, &then_body, &else_body))
                        .map(|formula| simplify_to_ranges(&formula).unwrap_or(formula))
                        .filter(|formula| self.is_stable(formula))
                        .map_or(LatticeValue::Unknown, LatticeValue::Known)
                }
                _ => LatticeValue::Unknown,
            };
            self.set_state(name, merged);
        }
        output.push(Step::If { condition, then_body, else_body, source: source.clone() });
    }
}

/// Whether `value` may overflow intentionally, as a hash does. Subscript analysis assumes exact arithmetic.
fn may_wrap(value: &Expr) -> bool {
    let is_large = |factor: &Expr| factor.as_int().is_some_and(|factor| factor.unsigned_abs() > MAX_FACTOR);
    value.ty() == Type::I32
        && value.any(&|part| matches!(part.kind(), ExprKind::Binary(BinaryOp::Mul, a, b) if is_large(a) || is_large(b)))
}

/// A default integer in linear normal form. Wider arithmetic keeps its types.
fn normalize_integer(value: &Expr) -> Expr {
    let is_linearizable = matches!(value.ty(), Type::Index | Type::I32)
        && !matches!(value.kind(), ExprKind::Select(..))
        && !value.any(&|part| part.ty() == Type::I64);
    let linear = if is_linearizable { value.to_index() } else { return value.clone() };
    match linear.kind() {
        ExprKind::Cast(inner) if inner.ty() == value.ty() => inner.clone(),
        _ => linear.cast(value.ty()),
    }
}
