//! Copy forwarding: merges a temporary into the single statement that copies it, so that `total = add(total, x)`
//! becomes an update.

use rustc_hash::FxHashMap;

use super::step::{Step, StepSource, walk_steps};
use super::variables::{VariableKind, Variables};
use crate::ir::{Expr, Name};

pub fn forward_copies(steps: &mut Vec<Step>, variables: &Variables) {
    let mut uses: FxHashMap<Name, usize> = FxHashMap::default();
    walk_steps(steps, &mut |step| {
        let read = step.exprs().into_iter().flat_map(Expr::loads).map(|array_ref| &array_ref.variable);
        let non_load_use = match step {
            Step::Assign(target, ..) => Some(&target.variable),
            Step::Loop(inner) => inner.flag.as_ref(),
            _ => None,
        };
        read.chain(non_load_use).for_each(|name| *uses.entry(name.clone()).or_default() += 1);
    });
    uses.retain(|name, count| {
        let declaration = &variables.declarations[name];
        *count == 2 && declaration.kind == VariableKind::Local && declaration.shape.is_empty() && !declaration.saved
    });
    forward_in_block(steps, &|name| uses.contains_key(name));
}

/// `is_single_use` selects the temporaries that exactly one step assigns and one step reads.
fn forward_in_block(steps: &mut Vec<Step>, is_single_use: &impl Fn(&Name) -> bool) {
    // The index of each variable's last assignment, within the current run of assignments.
    let mut assigned: FxHashMap<Name, usize> = FxHashMap::default();
    let mut retained: Vec<Option<Step>> = vec![];
    for mut step in std::mem::take(steps) {
        match &mut step {
            Step::Assign(target, value, source) => {
                let copied = value.as_load().filter(|array_ref| is_single_use(&array_ref.variable));
                if let Some(&definition_index) = copied.and_then(|array_ref| assigned.get(&array_ref.variable))
                    && let Some(Step::Assign(_, definition, origin)) = &retained[definition_index]
                    && definition.loads().iter().all(|read| assigned.get(&read.variable).is_none_or(|last| *last < definition_index))
                    // Two source statements are merged only if they form an update.
                    && (source.number.is_none() || origin.number.is_none() || definition.reads(&target.variable))
                {
                    *value = definition.clone();
                    let column_bounds = [&source.column_bounds[..], &origin.column_bounds].concat();
                    *source =
                        StepSource { column_bounds, ..if source.number.is_none() { origin } else { &*source }.clone() };
                    retained[definition_index] = None;
                }
                assigned.insert(target.variable.clone(), retained.len());
            }
            Step::If { then_body, else_body, .. } => {
                [then_body, else_body].into_iter().for_each(|body| forward_in_block(body, is_single_use))
            }
            Step::Loop(inner) => forward_in_block(&mut inner.body, is_single_use),
            _ => {}
        }
        if !matches!(step, Step::Assign(..)) {
            assigned = FxHashMap::default();
        }
        retained.push(Some(step));
    }
    steps.extend(retained.into_iter().flatten());
}
