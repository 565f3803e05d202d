//! Sorts the loops of a nest by what a GPU can do with them.

use super::nest::{Axis, Nest, SHORT, most_contiguous};
use super::session::ids_of;
use crate::analysis::{Reduction, trip_count};
use crate::diag::Result;
use crate::ir::{Expr, Name, Ref};
use crate::transform::Match;

/// This many lanes fill a large device.
const ENOUGH_LANES: i64 = 1 << 16;

/// What the mapping needs to know about a nest.
pub(super) struct Shape {
    /// Common loops that groups can share out. The most contiguous comes first, then the others from the inside out.
    pub outer: Vec<Axis>,
    /// Loops that the lanes of one group can share out, no two of them nested.
    pub inner: Vec<Axis>,
    /// When all inner loops are small, a lane axis for each that can have one.
    pub block: Option<Vec<(Axis, u8)>>,
    pub short_loops: Vec<Name>,
    /// Innermost loops, none of them short.
    pub leaves: Vec<Name>,
    /// Reads that run along the second outer loop instead of the first, with their statements.
    pub transposed: Vec<(Ref, Match)>,
    /// The one inner loop is a sum into memory around all the statements, so groups can share it too.
    pub is_plain_reduction: bool,
    /// Where lanes would meet in every iteration of a serial loop, the sizes at which they must all the same.
    pub needs_shared_rows: Option<Expr>,
    pub size: usize,
    /// It is plain arithmetic, and neighbours along the outermost loop read many of the same elements.
    pub is_stencil: bool,
    /// No element that it touches has more than four bytes.
    pub is_narrow: bool,
}

impl Shape {
    pub fn of(nest: &Nest, free: &[Axis]) -> Result<Self> {
        let has_parallel = free.iter().any(|axis| axis.is_parallel() && !axis.is_short());
        let mut outer: Vec<Axis> =
            free.iter().rev().filter(|axis| axis.is_parallel() || !has_parallel).cloned().collect();
        let first =
            most_contiguous(outer.iter().rev().filter(|axis| axis.length != Some(1))).map(|axis| axis.iname.clone());
        let are_all_short = outer.iter().all(Axis::is_short);
        outer.retain(|axis| {
            !axis.is_short() || are_all_short || (Some(&axis.iname) == first.as_ref() && axis.contiguity > 0.0)
        });
        outer.sort_by_key(|axis| Some(&axis.iname) != first.as_ref());

        let mut candidates = nest.inner_axes(&outer)?;
        let block = block_axes(nest, &candidates);
        let mut inner: Vec<Axis> = vec![];
        while let Some(best) = most_contiguous(&candidates).cloned() {
            candidates.retain(|axis| !nest.are_nested(&axis.iname, &best.iname));
            inner.push(best);
        }
        let mut transposed = vec![];
        for place in nest.references() {
            let is_read_only = !nest.writes(&place.variable);
            let crosses = |other: &&Axis| {
                nest.runs_along(&place, &other.iname)
                    && place.subscripts.iter().any(|at| at.uses_iname(&outer[0].iname))
            };
            let is_simple = is_read_only
                && nest.loops().len() == outer.len()
                && place.subscripts.iter().all(|at| nest.facts.is_static(at));
            if let Some(other) = outer
                .iter()
                .skip(1)
                .find(crosses)
                .filter(|_| is_simple && transposed.is_empty())
                .map(|axis| axis.iname.clone())
            {
                outer[1..].sort_by_key(|axis| axis.iname != other);
                transposed.push((place.clone(), ids_of(nest.statements)));
            }
        }
        let is_short = |found: &&crate::ir::Loop| {
            trip_count(found).is_some_and(|count| count <= SHORT) && outer.iter().all(|axis| axis.iname != found.iname)
        };
        let is_leaf = |found: &&crate::ir::Loop| {
            found.while_flag.is_none() && !found.body.iter().any(|node| node.any(&super::normalise::is_long_loop))
        };
        let is_in_memory = |cursor: &crate::ir::StatementCursor| {
            let is_shared = |target: &Ref| {
                cursor.statement.get_timestamp(&target.variable).is_some_and(|timestamp| timestamp.private_depth == 0)
            };
            Reduction::from_statement(nest.kernel, cursor.statement).is_none()
                || cursor.statement.target().is_some_and(is_shared)
        };
        let meets_often = inner.iter().any(|best| {
            let mut others = nest
                .loops()
                .into_iter()
                .filter(|found| found.iname != best.iname && outer.iter().all(|axis| axis.iname != found.iname));
            !best.is_parallel()
                && others.any(|found| trip_count(found).is_none() && nest.are_nested(&found.iname, &best.iname))
        });
        let rows = nest.run_time_length().ok().filter(|_| meets_often && outer.len() == 1);
        Ok(Self {
            needs_shared_rows: rows.map(|rows| rows.lt(ENOUGH_LANES)),
            is_plain_reduction: matches!(&inner[..], [only] if free.iter().any(|axis| axis.iname == only.iname))
                && nest.statements.iter().all(is_in_memory),
            short_loops: nest.loops().into_iter().filter(is_short).map(|found| found.iname.clone()).collect(),
            leaves: nest
                .loops()
                .into_iter()
                .filter(is_leaf)
                .filter(|found| !is_short(found))
                .map(|found| found.iname.clone())
                .collect(),
            size: nest.size(),
            is_narrow: nest.references().all(|place| nest.kernel.variables[&place.variable].ty.bytes() <= 4),
            is_stencil: outer.len() > 1
                && outer.iter().all(Axis::is_parallel)
                && nest.is_stencil_along(&outer[outer.len().min(3) - 1].iname),
            outer,
            inner,
            block,
            transposed,
        })
    }
}

/// Gives small parallel loops the lane axes of the subscripts that they are in their statements' targets.
fn block_axes(nest: &Nest, inner: &[Axis]) -> Option<Vec<(Axis, u8)>> {
    let mut assigned: Vec<(Axis, u8)> = vec![];
    for axis in inner.iter().filter(|axis| axis.is_parallel()) {
        axis.length.filter(|length| *length <= 32)?;
        let targets = nest
            .statements
            .iter()
            .filter(|cursor| cursor.is_within(&axis.iname))
            .filter_map(|cursor| cursor.statement.target());
        let position =
            targets.filter_map(|target| target.subscripts.iter().position(|at| at.uses_iname(&axis.iname))).min();
        let is_free = |position: &usize| {
            *position < 3
                && !assigned.iter().any(|(other, taken)| {
                    usize::from(*taken) == *position && nest.are_nested(&other.iname, &axis.iname)
                })
        };
        assigned.extend(position.filter(is_free).map(|position| (axis.clone(), position as u8)));
    }
    let lanes = |position| {
        assigned.iter().filter(|(_, taken)| *taken == position).filter_map(|(axis, _)| axis.length).max().unwrap_or(1)
    };
    (lanes(0) * lanes(1) * lanes(2) >= 16).then_some(assigned)
}
