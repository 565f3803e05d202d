//! Saved variables. One whose value can pass from call to call becomes an argument of the kernel.
//!
//! Other kernels and the original code call the same procedure with other arguments, so the analysis covers the
//! branches that this kernel omits too.

use rustc_hash::{FxHashMap, FxHashSet};

use super::step::{Label, Step, collect_written_variables};
use super::variables::{SavedUsage, VariableKind, Variables};
use crate::ir::{Intent, Name, Role, Value};

/// The scalars that are assigned on every path. `None` at an unreachable point.
type Assigned = Option<FxHashSet<Name>>;

fn intersect(left: Assigned, right: Assigned) -> Assigned {
    match (left, right) {
        (Some(left), Some(right)) => Some(&left & &right),
        (left, right) => left.or(right),
    }
}

/// Definite assignment over steps that still have jumps.
struct DefiniteAssignment<'a> {
    usages: &'a mut FxHashMap<Name, SavedUsage>,
    /// The saved variables of the procedure under analysis.
    names: &'a FxHashSet<Name>,
    at_labels: FxHashMap<Label, Assigned>,
    has_changed: bool,
}

/// Records in `variables.saved_usages` what `body`, one inlined call, does to `names`.
pub fn analyze_call(body: &[Step], names: &FxHashSet<Name>, variables: &mut Variables) {
    let usages = &mut variables.saved_usages;
    let mut analysis = DefiniteAssignment { usages, names, at_labels: FxHashMap::default(), has_changed: true };
    while std::mem::take(&mut analysis.has_changed) {
        analysis.visit_block(body, Some(FxHashSet::default()), false);
    }
}

impl DefiniteAssignment<'_> {
    fn get_usage(&mut self, name: &Name) -> Option<&mut SavedUsage> {
        self.usages.get_mut(name).filter(|_| self.names.contains(name))
    }

    fn visit_block(&mut self, steps: &[Step], assigned: Assigned, is_elided: bool) -> Assigned {
        steps.iter().fold(assigned, |assigned, step| self.visit_step(step, assigned, is_elided))
    }

    fn visit_step(&mut self, step: &Step, mut assigned: Assigned, is_elided: bool) -> Assigned {
        for load in step.exprs().into_iter().flat_map(|expr| expr.loads()) {
            if let Some(usage) = self.get_usage(&load.variable) {
                usage.is_live_on_entry |= assigned.as_ref().is_some_and(|names| !names.contains(&load.variable));
            }
        }
        match step {
            Step::Assign(target, ..) => {
                if let Some(usage) = self.get_usage(&target.variable) {
                    usage.has_elided_store |= is_elided;
                    if let Some(names) = assigned.as_mut().filter(|_| target.subscripts.is_empty()) {
                        names.insert(target.variable.clone());
                    }
                }
                assigned
            }
            Step::If { then_body, else_body, .. } => intersect(
                self.visit_block(then_body, assigned.clone(), is_elided),
                self.visit_block(else_body, assigned, is_elided),
            ),
            Step::Loop(inner) => {
                self.visit_block(&inner.body, assigned.clone(), is_elided);
                assigned.filter(|_| inner.count.is_some())
            }
            Step::Elided(body) => intersect(self.visit_block(body, assigned.clone(), true), assigned),
            Step::Label(label) => intersect(assigned, self.at_labels.get(label).cloned().flatten()),
            Step::Jump(label, _) => {
                let at_label = self.at_labels.entry(*label).or_default();
                let merged = intersect(at_label.clone(), assigned);
                self.has_changed |= merged != *at_label;
                *at_label = merged;
                None
            }
            // An `entry` statement starts a path of its own.
            Step::Reject(_) | Step::Stop(..) => assigned.or_else(|| Some(FxHashSet::default())),
            _ => assigned,
        }
    }
}

/// Removes every `Step::Elided`.
pub fn remove_elided(steps: &mut Vec<Step>) {
    steps.retain(|step| !matches!(step, Step::Elided(_)));
    for step in steps {
        match step {
            Step::If { then_body, else_body, .. } => [then_body, else_body].into_iter().for_each(remove_elided),
            Step::Loop(inner) => remove_elided(&mut inner.body),
            _ => {}
        }
    }
}

/// Makes an argument of each saved variable that is live on entry and that some call assigns.
pub fn promote_to_arguments(steps: &[Step], variables: &mut Variables) {
    let written = collect_written_variables(steps);
    for (name, usage) in variables.saved_usages.iter().filter(|(_, usage)| usage.is_live_on_entry) {
        let declaration = &mut variables.declarations[name];
        let is_modified = usage.has_elided_store || written.contains(name);
        if is_modified {
            declaration.kind = VariableKind::Global(Role::Argument(Intent::InOut));
        }
        // Static storage starts as zeros.
        if declaration.initial.is_empty() && (is_modified || declaration.shape.is_empty()) {
            declaration.initial.push(Value::Int(0).convert(declaration.ty));
        }
    }
}
