//! Shared code of the steps that change data flow.
//!
//! Such a step first proves that the textual order of the tree is equivalent to the reference schedule for the
//! variables concerned. It then reasons in that order, and records it as their new reference schedule.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::analysis::{
    Access, Conflict, ExecutionOrder, Facts, Formula, assign_timestamps, check_order, collect_accesses,
    compute_sequential_time,
};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Loop, Name, Statement, StatementCursor, Timestamp, map_statements};

/// A timestamp that has only a version. `restamped` completes it.
pub(super) fn version_stamp(live_range: u32, version: Vec<Expr>) -> Timestamp {
    Timestamp { private_depth: version.len(), time: version.into(), live_range }
}

/// The version of a variable that a statement accesses, with inames replaced.
pub(super) fn version_in(statement: &Statement, variable: &str, values: &[(Name, Expr)]) -> Timestamp {
    statement.get_timestamp(variable).map_or(version_stamp(0, vec![]), |timestamp| {
        version_stamp(
            timestamp.live_range,
            timestamp.version().iter().map(|subscript| subscript.substitute(values)).collect(),
        )
    })
}

pub(super) fn counters(loops: &[&Loop]) -> Vec<Expr> {
    loops.iter().map(|loop_node| Expr::iname(loop_node.iname.clone())).collect()
}

/// `statement` with the versions of `user`, and with those of its origins and assertions whose loops are `in_scope`.
pub(super) fn inherit_metadata(user: &Statement, statement: Statement, in_scope: &[&Loop]) -> Statement {
    let is_in_scope = |value: &Expr| {
        !value.any(&|part| matches!(part.kind(), crate::ir::ExprKind::Iname(name) if in_scope.iter().all(|loop_node| loop_node.iname != *name)))
    };
    Statement {
        timestamps: user.timestamps.iter().map(|(name, _)| (name.clone(), version_in(user, name, &[]))).collect(),
        origin: user.origin.iter().filter(|(_, value)| is_in_scope(value)).cloned().collect(),
        independence_assertions: user
            .independence_assertions
            .iter()
            .filter(|assertion| assertion.loops.iter().all(is_in_scope))
            .cloned()
            .collect(),
        ..statement
    }
}

impl Kernel {
    pub(super) fn require_tree_order(&self, variables: &FxHashSet<Name>) -> Result<()> {
        match variables.is_empty() {
            true => Ok(()),
            false => {
                check_order(&self.with_copies_absorbed(), ExecutionOrder::Sequential, &|name| variables.contains(name))
            }
        }
    }

    /// Repeats the privatization analysis of local arrays, after new assumptions on the sizes.
    pub(super) fn recompute_privatization(self) -> Result<Kernel> {
        let arrays = self.variables.values().filter(|variable| variable.is_local() && !variable.is_scalar());
        let mut shared: FxHashSet<Name> = arrays.map(|array| array.name.clone()).collect();
        self.walk(&mut |node| {
            let timestamps = node.as_statement().into_iter().flat_map(|statement| &statement.timestamps);
            timestamps
                .filter(|(_, timestamp)| timestamp.private_depth > 0 || timestamp.live_range > 0)
                .for_each(|(name, _)| _ = shared.remove(name));
        });
        if shared.is_empty() || check_order(&self, ExecutionOrder::Sequential, &|name| shared.contains(name)).is_err() {
            return Ok(self);
        }
        let fresh = assign_timestamps(&Kernel { has_timestamps: false, ..self.clone() })?;
        let mut fresh = fresh.statements().into_iter().map(|cursor| cursor.statement);
        Ok(self.with_statements(|statement| {
            let timestamps = fresh.next().into_iter().flat_map(|second_buffer| &second_buffer.timestamps);
            timestamps
                .filter(|(name, _)| shared.contains(name))
                .for_each(|(name, timestamp)| statement.set_timestamp(name, timestamp.clone()));
        }))
    }

    /// Records the textual order as the reference schedule of `variables`, keeping their versions.
    pub(super) fn record_textual_order(mut self, variables: &FxHashSet<Name>) -> Kernel {
        self.body = map_statements(&self.body, &mut |cursor| {
            let touched: Vec<Name> =
                collect_accesses(&self, cursor).into_iter().map(|access| access.array_ref.variable).collect();
            let (mut statement, time) = (cursor.statement.clone(), compute_sequential_time(cursor));
            statement.timestamps.retain(|(name, _)| touched.contains(name));
            for name in touched.iter().filter(|name| variables.contains(*name)) {
                let version = version_in(&statement, name, &[]);
                let time: Arc<[Expr]> = version.time.iter().chain(&time).cloned().collect();
                statement.set_timestamp(name, Timestamp { time, ..version });
            }
            vec![statement.into()]
        });
        self
    }
}

/// A range of consecutive children of one node, within one execution of that node's body.
pub(super) struct StatementRange<'a> {
    pub parent: &'a [usize],
    pub children: std::ops::RangeInclusive<usize>,
}

impl<'a> StatementRange<'a> {
    /// From the child that holds the first statement to the one that holds the last, below `depth` shared ancestors.
    pub fn spanning(first: &'a StatementCursor, last: &StatementCursor, depth: usize) -> Self {
        Self { parent: &first.path[..depth], children: first.path[depth]..=last.path[depth] }
    }

    pub fn holds(&self, cursor: &StatementCursor) -> bool {
        cursor.path.starts_with(self.parent)
            && cursor.path.get(self.parent.len()).is_some_and(|child| self.children.contains(child))
    }

    /// Refuses a conflict within the range that also satisfies `extra`.
    pub fn forbid<'c>(
        &self,
        (kernel, facts): (&Kernel, &'c Facts),
        (first, second): (&'c Access<'c>, &'c Access<'c>),
        extra: impl FnOnce(&mut Conflict<'c>) -> Formula,
        fault: &str,
    ) -> Result<()> {
        let is_relevant = first.array_ref.variable == second.array_ref.variable
            && self.holds(first.cursor)
            && self.holds(second.cursor);
        let Some(mut conflict) = is_relevant.then(|| Conflict::within_version(facts, first, second)).flatten() else {
            return Ok(());
        };
        let outer: Vec<&Loop> =
            first.cursor.ancestors[..self.parent.len()].iter().filter_map(|node| node.as_loop()).collect();
        let formula = Formula::all([Formula::all_equal(&conflict.get_counter_pairs(&outer)), extra(&mut conflict)]);
        conflict.system.solve(&formula)?.map_or(Ok(()), |point| Err(conflict.build_error(kernel, &point, fault)))
    }
}
