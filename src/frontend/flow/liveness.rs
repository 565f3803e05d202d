//! Dead store elimination for scalars.

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::step::{Step, collect_written_variables};
use super::variables::Variables;
use crate::ir::{Expr, Name};

/// One bit for each scalar that the steps assign.
type LiveSet = FixedBitSet;

/// Removes dead stores from `steps`. Returns the assigned scalars that are live on entry.
pub fn eliminate_dead_stores(steps: &mut Vec<Step>, variables: &Variables, keep_statements: bool) -> Vec<Name> {
    let is_tracked = |name: &Name| variables.declarations[name].shape.is_empty();
    let tracked: IndexSet<Name, FxBuildHasher> =
        collect_written_variables(steps).into_iter().filter(is_tracked).collect();
    let mut results = LiveSet::with_capacity(tracked.len());
    results.extend((0..tracked.len()).filter(|bit| variables.declarations[&tracked[*bit]].role().is_some()));
    let mut pass = Liveness {
        tracked,
        keep_statements,
        loop_live_in: vec![],
        next_loop: 0,
        has_changed: true,
        is_final_pass: false,
    };
    let mut live = LiveSet::default();
    while !pass.is_final_pass {
        (pass.is_final_pass, pass.has_changed, pass.next_loop) = (!pass.has_changed, false, 0);
        live = results.clone();
        pass.visit_block(steps, &mut live);
    }
    let is_live = |name: &&Name| pass.tracked.get_index_of(*name).is_some_and(|bit| live.contains(bit));
    variables.declarations.keys().filter(is_live).cloned().collect()
}

struct Liveness {
    tracked: IndexSet<Name, FxBuildHasher>,
    keep_statements: bool,
    /// For each loop, the variables live at the start of its body. Passes repeat until these reach a fixed point.
    loop_live_in: Vec<Vec<usize>>,
    next_loop: usize,
    has_changed: bool,
    /// The fixed point is reached, so this pass removes the dead steps.
    is_final_pass: bool,
}

impl Liveness {
    fn mark_reads(&self, expr: &Expr, live: &mut LiveSet) {
        live.extend(expr.loads().into_iter().filter_map(|array_ref| self.tracked.get_index_of(&array_ref.variable)));
    }

    /// Transforms `live` from the live-out set of `steps` to their live-in set. Returns false if all steps are dead.
    fn visit_block(&mut self, steps: &mut Vec<Step>, live: &mut LiveSet) -> bool {
        let mut needed: Vec<bool> = steps.iter_mut().rev().map(|step| self.visit_step(step, live)).collect();
        let any = needed.contains(&true);
        if self.is_final_pass {
            steps.retain(|_| needed.pop().unwrap_or(true));
        }
        any
    }

    fn visit_step(&mut self, step: &mut Step, live: &mut LiveSet) -> bool {
        let is_needed = match step {
            Step::Assign(target, _, source) if target.subscripts.is_empty() => {
                let is_kept = self.keep_statements && source.number.is_some();
                let bit = self.tracked.get_index_of(&target.variable).filter(|bit| live.contains(*bit));
                bit.inspect(|bit| live.remove(*bit)).is_some() || is_kept
            }
            Step::If { then_body, else_body, .. } => {
                let mut else_live = live.clone();
                let is_needed = self.visit_block(then_body, live) | self.visit_block(else_body, &mut else_live);
                live.union_with(&else_live);
                is_needed
            }
            Step::Loop(inner) => {
                let loop_index = self.next_loop;
                self.next_loop += 1;
                self.loop_live_in.resize_with(self.loop_live_in.len().max(self.next_loop), Vec::new);
                let flag = inner.flag.as_ref().and_then(|flag| self.tracked.get_index_of(flag));
                live.extend(self.loop_live_in[loop_index].iter().copied().chain(flag));
                let mut body_live = live.clone();
                let is_needed = self.visit_block(&mut inner.body, &mut body_live);
                body_live.difference_with(live);
                self.has_changed |= !body_live.is_clear();
                self.loop_live_in[loop_index].extend(body_live.ones());
                live.union_with(&body_live);
                is_needed
            }
            _ => true,
        };
        if is_needed {
            step.exprs().into_iter().for_each(|expr| self.mark_reads(expr, live));
        }
        is_needed
    }
}
