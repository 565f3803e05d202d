//! The sequential representation between translation and the IR, and the passes that prepare it for dependence
//! analysis.
//!
//! Translation treats every Fortran variable, including loop counters, as storage, and snapshots values that must not
//! change into temporaries. The passes then eliminate jumps, propagate integer and logical values, and remove the
//! resulting dead stores.

mod copies;
mod emit;
mod first_call;
mod jumps;
mod liveness;
mod propagate;
mod range_formula;
pub mod saved;
pub mod sequence;
mod step;
pub mod symbolic;
mod variables;

use rustc_hash::FxHashSet;

use super::errors::{combine_errors, unsupported};
use crate::diag::Result;
use crate::ir::Name;

pub use self::emit::EmittedKernel;
pub use self::step::{Label, Loop, Step, StepSource, collect_written_variables, walk_steps};
pub use self::variables::{ArrayAxis, SavedUsage, VariableKind, Variables, get_base_name};

/// Runs the passes on `steps` and emits the kernel.
///
/// With `keep_statements`, a numbered statement stays even when nothing reads its result.
pub fn build_kernel(mut steps: Vec<Step>, mut variables: Variables, keep_statements: bool) -> Result<EmittedKernel> {
    saved::remove_elided(&mut steps);
    let steps = jumps::eliminate_jumps(steps, &mut variables)?;
    finish_structured(steps, variables, keep_statements, FxHashSet::default())
}

/// The `if (first)` blocks of `run_time_flags` are not evaluated at compile time.
fn finish_structured(
    mut steps: Vec<Step>,
    mut variables: Variables,
    keep_statements: bool,
    mut run_time_flags: FxHashSet<Name>,
) -> Result<EmittedKernel> {
    let may_repeat = !variables.saved_usages.is_empty() || !variables.statuses.is_empty();
    let backup = may_repeat.then(|| (steps.clone(), variables.clone()));
    let residual_flags = first_call::fold_initialization_blocks(&mut steps, &mut variables, &run_time_flags);
    saved::promote_to_arguments(&steps, &mut variables);
    let propagated = propagate::propagate_values(&steps, &mut variables);
    let statuses = std::mem::take(&mut variables.newly_required_statuses);
    if !statuses.is_empty()
        && let Some((steps, mut variables)) = backup
    {
        variables.required_statuses.extend(statuses);
        return finish_structured(steps, variables, keep_statements, run_time_flags);
    }
    let mut steps = propagated?;
    let mut live_on_entry = liveness::eliminate_dead_stores(&mut steps, &variables, keep_statements);
    live_on_entry.retain(|name| variables.declarations[name].saved && !variables.saved_usages.contains_key(name));
    let needed_flags: Vec<Name> = live_on_entry.iter().filter_map(|name| residual_flags.get(name).cloned()).collect();
    if let Some((steps, variables)) = backup.filter(|_| !needed_flags.is_empty()) {
        run_time_flags.extend(needed_flags);
        return finish_structured(steps, variables, keep_statements, run_time_flags);
    }
    combine_errors(live_on_entry.iter().map(|name| {
        let span = &variables.declarations[name].span;
        unsupported(format!("the saved pointer `{}`, whose target may come from an earlier call,", span.text()), span)
            .note("`=> null()` in a declaration implies `save`; associate or nullify the pointer before it is used")
    }))?;
    copies::forward_copies(&mut steps, &variables);
    emit::emit_kernel(&steps, &variables)
}
