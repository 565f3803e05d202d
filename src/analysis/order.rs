//! The legality check: a proof that a tree preserves every dependence.

use rustc_hash::FxHashSet;

use super::{Access, Conflict, Facts, Formula, group_accesses_by_variable, group_indices_by_key, list_candidate_pairs};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Loop};

/// The order in which the statement instances of a tree execute.
#[derive(Clone, Copy, PartialEq)]
pub enum ExecutionOrder {
    /// Sequentially, ignoring tags.
    Sequential,
    /// Loops mapped to work-groups and work-items run in lockstep: all iterations execute each statement
    /// simultaneously.
    Parallel,
}

/// Proves that `order` preserves the reference schedule of each variable selected by `is_selected`, apart from
/// reordered reduction updates.
pub fn check_order(kernel: &Kernel, order: ExecutionOrder, is_selected: &dyn Fn(&str) -> bool) -> Result<()> {
    let (facts, statements) = (Facts::from_kernel(kernel), kernel.statements());
    for (variable, accesses) in group_accesses_by_variable(kernel, &facts, &statements) {
        if is_selected(&variable) {
            check_accesses(kernel, &facts, &accesses, order)?;
        }
    }
    Ok(())
}

fn check_accesses(kernel: &Kernel, facts: &Facts, accesses: &[Access], order: ExecutionOrder) -> Result<()> {
    let is_sequential =
        |loop_node: &Loop| order == ExecutionOrder::Sequential || !kernel.tag(&loop_node.iname).is_hardware();
    for partition in partition_accesses(accesses) {
        let partition = remove_subsumed_reads(partition);
        let (timings, mut checked_queries) = (ClassifiedTime::from_accesses(&partition), FxHashSet::default());
        for (a, b) in list_candidate_pairs(&partition) {
            let (first, second) = (partition[a], partition[b]);
            let query = (
                timings[a].get_query_key(&timings[b]),
                timings[b].get_query_key(&timings[a]),
                first.cursor.path < second.cursor.path,
            );
            if first.commutes_with(second) || !checked_queries.insert(query) {
                continue;
            }
            let Some(mut conflict) = Conflict::within_version(facts, first, second) else { continue };
            let violation = Formula::all([
                conflict.build_reference_order(),
                conflict.build_execution_order(&is_sequential).negated(),
            ]);
            if let Some(point) = conflict.system.solve(&violation)? {
                return Err(conflict.build_error(kernel, &point, "they would no longer run in that order"));
            }
        }
    }
    Ok(())
}

/// The timestamp of an access. Accesses of one class are equivalent, and their timestamps differ only in a final
/// constant.
struct ClassifiedTime<'a> {
    class: usize,
    time: &'a [Expr],
    end: Option<i64>,
}

impl<'a> ClassifiedTime<'a> {
    fn from_accesses(accesses: &[&'a Access]) -> Vec<Self> {
        let timing = |access: &&'a Access| {
            let time = access.get_timestamp().map_or(&[][..], |timestamp| &timestamp.time[..]);
            ClassifiedTime { class: 0, time, end: time.last().and_then(Expr::as_int) }
        };
        let mut timings: Vec<ClassifiedTime> = accesses.iter().map(timing).collect();
        let keys = accesses.iter().zip(&timings).map(|(access, ClassifiedTime { time, end, .. })| {
            (access.get_class_key(), time.len(), &time[..time.len() - usize::from(end.is_some())])
        });
        for (class, members) in group_indices_by_key(keys).into_values().enumerate() {
            members.into_iter().for_each(|member| timings[member].class = class);
        }
        timings
    }

    /// The part of this access that determines a dependence query against `other`. If both timestamps have a constant
    /// at the final position, only the sign of the difference matters.
    fn get_query_key(&self, other: &ClassifiedTime) -> (usize, i64) {
        let counterpart = self.end.and_then(|end| Some((end, other.time.get(self.time.len() - 1)?)));
        (
            self.class,
            counterpart.map_or(0, |(end, counterpart)| {
                counterpart.as_int().map_or(end, |counterpart| end.cmp(&counterpart) as i64)
            }),
        )
    }
}

/// Partitions `accesses` wherever all earlier ones precede all later ones, both in the tree and in their timestamps.
/// Only pairs within a partition need a proof, so a sequence of nests takes linear time.
fn partition_accesses<'a, 'b>(accesses: &'b [Access<'a>]) -> Vec<&'b [Access<'a>]> {
    let start = |access: &Access| access.get_timestamp().and_then(|timestamp| timestamp.time.first()?.as_int());
    let Some(starts) = accesses.iter().map(start).collect::<Option<Vec<i64>>>() else { return vec![accesses] };
    let mut earliest_from = starts.clone();
    for index in (1..starts.len()).rev() {
        earliest_from[index - 1] = earliest_from[index - 1].min(earliest_from[index]);
    }
    let (mut partitions, mut begin, mut latest) = (vec![], 0, i64::MIN);
    for index in 1..accesses.len() {
        latest = latest.max(starts[index - 1]);
        if latest < earliest_from[index] && accesses[index - 1].cursor.path[0] < accesses[index].cursor.path[0] {
            partitions.push(&accesses[begin..index]);
            begin = index;
        }
    }
    partitions.push(&accesses[begin..]);
    partitions
}

/// Removes each read of the element that its own statement writes, since the write has all the conflicts of the read.
pub fn remove_subsumed_reads<'a, 'b>(accesses: &'b [Access<'a>]) -> Vec<&'b Access<'a>> {
    let is_shadowed = |access: &Access| {
        !access.is_write
            && access.control_depth.is_none()
            && access.cursor.statement.target() == Some(&access.array_ref)
    };
    accesses.iter().filter(|access| !is_shadowed(access)).collect()
}
