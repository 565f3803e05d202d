//! Propagation through loops, with induction variable substitution.

use rustc_hash::FxHashSet;

use super::{LatticeValue, Propagation, normalize_integer};
use crate::frontend::flow::step::{Loop, Step, collect_written_variables, walk_steps};
use crate::frontend::flow::symbolic::{find_zero_trip_condition, remove_zero_clamp};
use crate::frontend::flow::variables::get_base_name;
use crate::ir::{Expr, Linear, Name, Ref, Type};

/// Induction variable detection traverses a loop body twice, so it is limited to this nesting depth.
const MAX_INDUCTION_DEPTH: usize = 6;

impl Propagation<'_> {
    pub(super) fn propagate_loop(&mut self, original: &Loop, output: &mut Vec<Step>) {
        let Loop { iname, source, .. } = original;
        let mut count = original.count.as_ref().map(|count| remove_zero_clamp(&self.simplify(count)));
        if let Some(zero_trip_condition) =
            count.as_ref().filter(|count| self.is_pure(count)).and_then(find_zero_trip_condition)
        {
            return self.propagate_branch(zero_trip_condition, &[], &[Step::Loop(original.clone())], source, output);
        }
        if let Some(value) = count.take_if(|count| !self.is_pure(count)) {
            let is_fresh = matches!(output.last(), Some(Step::Assign(last, ..))
                if Some(last) == value.as_load() && self.is_stable(&value));
            let name = format!("{}_count", get_base_name(iname));
            count = Some(if is_fresh { value } else { self.create_snapshot(&name, value, source.clone(), output) });
        }
        if count.as_ref().and_then(Expr::as_int).is_some_and(|count| count <= 0) {
            return;
        }
        let counter = original.counter.as_ref().map(|(name, value)| (name.clone(), self.simplify(value).to_index()));
        let mut changed: Vec<Name> =
            collect_written_variables(&original.body).into_iter().filter(|name| self.is_tracked(name)).collect();
        changed.sort_by_key(|name| self.variables.declarations.get_index_of(name));
        let before: Vec<LatticeValue> = changed.iter().map(|name| self.get_state(name)).collect();
        changed.iter().for_each(|name| self.set_state(name, LatticeValue::Unknown));
        let last = count.clone().filter(|count| self.is_pure(count)).map(|count| (count - 1).to_index());
        self.ranges.push((iname.clone(), last));
        self.exiting_loops.extend(original.flag.as_ref().map(|_| iname.clone()));

        let candidates = self.find_induction_candidates(original, &changed, &before);
        let nesting = usize::from(!candidates.is_empty());
        self.induction_depth += nesting;
        let inductions = self.find_induction_variables(candidates, original);
        let compute_value = |start: &Expr, trips: Expr, stride: &Expr| {
            normalize_integer(&(start.clone() + trips.cast(start.ty()) * stride.cast(start.ty())))
        };
        let (checkpoint, mut body) = (self.undo_log.len(), vec![]);
        for (name, start, stride) in &inductions {
            self.set_state(name, LatticeValue::Known(compute_value(start, Expr::iname(iname.clone()), stride)));
        }
        self.propagate_block(&original.body, &mut body);
        self.roll_back(checkpoint);
        self.induction_depth -= nesting;
        self.ranges.pop();
        self.exiting_loops.pop_if(|innermost| innermost == iname);
        if self.ranges.is_empty() {
            self.verify_loop_premises();
        }

        let (flag, counter) = (original.flag.clone(), counter.filter(|(_, value)| self.is_pure(value)));
        output.push(Step::Loop(Loop { flag, counter, ..Loop::new(iname.clone(), count.clone(), body, source) }));
        if let (Some(count), None) = (count, &original.flag) {
            for (name, start, stride) in inductions {
                self.propagate_assignment(
                    Ref::scalar(name),
                    compute_value(&start, count.clone().max(0), &stride),
                    source,
                    output,
                );
            }
        }
    }

    /// The integers that have a known value before the loop and whose assignments in it read their own value.
    fn find_induction_candidates(&self, inner: &Loop, changed: &[Name], before: &[LatticeValue]) -> Vec<(Name, Expr)> {
        let mut updated = FxHashSet::default();
        walk_steps(&inner.body, &mut |step| match step {
            Step::Assign(target, value, _) if value.ty().is_integer() && value.reads(&target.variable) => {
                updated.insert(&target.variable);
            }
            _ => {}
        });
        let start = |(name, state): (&Name, &LatticeValue)| match state {
            LatticeValue::Known(start) if updated.contains(name) && self.induction_depth < MAX_INDUCTION_DEPTH => {
                Some((name.clone(), start.clone()))
            }
            _ => None,
        };
        changed.iter().zip(before).filter_map(start).collect()
    }

    /// Evaluates the body once with a symbol for each candidate. Returns those with a loop-invariant increment, as
    /// `(name, start, stride)`.
    fn find_induction_variables(&mut self, candidates: Vec<(Name, Expr)>, inner: &Loop) -> Vec<(Name, Expr, Expr)> {
        if candidates.is_empty() {
            return vec![];
        }
        let (checkpoint, was_dry_run) = (self.undo_log.len(), std::mem::replace(&mut self.is_dry_run, true));
        let symbol = |name: &Name| Expr::iname(name.clone());
        candidates
            .iter()
            .for_each(|(name, start)| self.set_state(name, LatticeValue::Known(symbol(name).cast(start.ty()))));
        self.propagate_block(&inner.body, &mut vec![]);
        let final_states = self.roll_back(checkpoint);
        self.is_dry_run = was_dry_run;
        let induction = |(name, start): &(Name, Expr)| {
            let LatticeValue::Known(end) = final_states.get(name)? else { return None };
            let stride = Linear::from_expr(end).add_scaled(&Linear::from_expr(&symbol(name)), -1)?.to_expr();
            let varies = stride.uses_iname(&inner.iname) || candidates.iter().any(|(name, _)| stride.uses_iname(name));
            // An index may be narrower than a 64-bit variable.
            let fits = start.ty() != Type::I64 || stride.as_int().is_some();
            (fits && !varies && self.is_pure(&stride)).then(|| (name.clone(), start.clone(), stride))
        };
        candidates.iter().filter_map(induction).collect()
    }
}
