//! Parallel reductions. The order of operations is fixed, so results are reproducible.

use super::names::is_loop_of;
use super::nest::wrap;
use super::region::{Region, Rerouted};
use super::reroute::{counters, version_stamp};
use super::sink_initialization::{Accumulators, with_late_starts};
use crate::analysis::{Access, BoundKind, ConstraintSystem, Facts, Reduction, collect_accesses, compute_bound};
use crate::diag::Result;
use crate::ir::{Dim, Expr, Kernel, Loop, Name, Node, Ref, Role, StatementCursor, Tag, Variable};

/// The size of the work-group that combines the results of work-groups.
const COMBINING_LANES: i64 = 256;
/// How many of those results a work-item loads at a time.
const COMBINING_BATCH: i64 = 8;
/// How many results a work-item combines between two barriers.
const FAN_IN: i64 = 16;

impl Kernel {
    /// Gives each update that work-items or work-groups would make to one element partial results of its own, and combines
    /// those afterwards. An update for which that cannot be done stays, and is refused as a race later.
    ///
    /// Loops over work-items and work-groups must start at zero.
    pub(crate) fn with_parallel_reductions(&self) -> Result<Kernel> {
        let mut kernel = self.clone();
        let (mut position, mut accumulators) = (0, Accumulators::default());
        loop {
            let (facts, statements) = (Facts::from_kernel(&kernel), kernel.statements());
            let next_update = statements
                .iter()
                .enumerate()
                .skip(position)
                .find_map(|(index, cursor)| Some((index, Update::of(&kernel, &facts, cursor)?)));
            let Some((index, update)) = next_update else { break };
            match update.in_parts(&statements) {
                Ok(Some(rewritten)) => {
                    if update.is_across_groups() {
                        accumulators.totals.push(update.target.variable.clone());
                        accumulators.parts.push(update.name_of_group_parts());
                    }
                    (kernel, position) = (rewritten, index);
                }
                _ => position = index + 1,
            }
        }
        if !accumulators.totals.is_empty() {
            kernel.body = with_late_starts(&kernel, &kernel.body, &accumulators);
        }
        Ok(kernel)
    }
}

/// A reduction whose element is the same along some loops over work-items or work-groups.
struct Update<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    cursor: &'a StatementCursor<'a>,
    target: &'a Ref,
    kind: Reduction,
    /// Those loops, outermost first: the ones over work-groups if there are any, else the ones over work-items.
    across: Vec<&'a Loop>,
}

impl<'a> Update<'a> {
    fn of(kernel: &'a Kernel, facts: &'a Facts, cursor: &'a StatementCursor<'a>) -> Option<Self> {
        let target = cursor.statement.target().filter(|_| !cursor.statement.atomic)?;
        let timestamp = cursor.statement.get_timestamp(&target.variable)?;
        let selectors = || target.subscripts.iter().chain(timestamp.version());
        let is_shared = |loop_node: &&Loop| {
            kernel.tag(&loop_node.iname).is_hardware() && !selectors().any(|index| index.uses_iname(&loop_node.iname))
        };
        let mut across: Vec<&Loop> = cursor.loops().filter(is_shared).collect();
        let is_group = |loop_node: &&Loop| matches!(kernel.tag(&loop_node.iname), Tag::Group(_));
        if across.iter().any(is_group) {
            across.retain(is_group);
        }
        if across.is_empty() || !target.subscripts.iter().all(|index| facts.is_static(index)) {
            return None;
        }
        Some(Self {
            kernel,
            facts,
            cursor,
            target,
            kind: Reduction::from_statement(kernel, cursor.statement)?.0,
            across,
        })
    }

    fn is_across_groups(&self) -> bool {
        matches!(self.kernel.tag(&self.across[0].iname), Tag::Group(_))
    }

    fn name_of_group_parts(&self) -> Name {
        self.kernel.fresh_name(&format!("{}_groups", self.target.variable))
    }

    /// The length of each loop, at its longest.
    fn lengths(&self) -> Result<Option<Vec<Expr>>> {
        let (loops, mut lengths): (Vec<&Loop>, _) = (self.cursor.loops().collect(), vec![]);
        for counter in counters(&self.across) {
            lengths.push(match self.is_across_groups() {
                true => compute_bound(&counter, BoundKind::Upper, &loops).filter(|last| self.facts.is_parameter(last)),
                false => ConstraintSystem::from_domain(self.facts, &self.cursor.ancestors)
                    .upper_bound(&counter)?
                    .map(Expr::index),
            });
        }
        Ok(lengths.into_iter().map(|last| Some((last? + 1).to_index())).collect())
    }

    /// Finds the widest statement range around the loops in which only this reduction accesses the element.
    fn in_parts(&self, statements: &'a [StatementCursor<'a>]) -> Result<Option<Kernel>> {
        let Some(lengths) = self.lengths()? else { return Ok(None) };
        let ancestors = &self.cursor.ancestors;
        let innermost = ancestors.iter().position(|node| is_loop_of(node, &self.across[0].iname)).unwrap_or(0);
        let timestamp = self.cursor.statement.get_timestamp(&self.target.variable);
        let selectors: Vec<&Expr> =
            self.target.subscripts.iter().chain(timestamp.iter().flat_map(|timestamp| timestamp.version())).collect();
        let is_fixed = |loop_node: &Loop| {
            let is_hardware = self.kernel.tag(&loop_node.iname).is_hardware();
            is_hardware
                && self.across.iter().all(|other| other.iname != loop_node.iname)
                && (!self.is_across_groups() || selectors.iter().any(|index| index.uses_iname(&loop_node.iname)))
        };
        let stays_outside = |loop_node: &Loop| {
            loop_node.while_flag.is_some()
                || is_fixed(loop_node)
                || selectors.iter().any(|index| index.uses_iname(&loop_node.iname))
        };
        let outermost = ancestors[..innermost]
            .iter()
            .rposition(|node| node.as_loop().is_some_and(stays_outside))
            .map_or(0, |index| index + 1);
        let is_same_update = |other: &&StatementCursor| {
            other.path.starts_with(&self.cursor.path[..=innermost])
                && other.statement.target() == Some(self.target)
                && other.statement.get_timestamp(&self.target.variable).map(|timestamp| timestamp.live_range)
                    == timestamp.map(|timestamp| timestamp.live_range)
                && Reduction::from_statement(self.kernel, other.statement).is_some_and(|(kind, _)| kind == self.kind)
                && self.across.iter().all(|loop_node| other.loops().any(|own| std::ptr::eq(own, *loop_node)))
        };
        let accesses =
            statements.iter().filter(is_same_update).flat_map(|cursor| collect_accesses(self.kernel, cursor));
        let accesses: Vec<Access> =
            accesses.filter(|access| access.array_ref == *self.target && access.control_depth.is_none()).collect();
        let mut depths = (outermost..=innermost).filter(|depth| ancestors[*depth].as_loop().is_some());
        Ok(depths.find_map(|depth| {
            let region = Region::around(self.kernel, self.facts, &accesses, &[], &is_fixed, Some(depth)).ok()?;
            if self.is_across_groups() {
                self.over_groups(&region, &lengths)
            } else {
                self.over_lanes(&region, &lengths)
            }
            .ok()
        }))
    }

    fn headers(&self, lengths: &[Expr]) -> Vec<Node> {
        self.across
            .iter()
            .zip(lengths)
            .map(|(loop_node, length)| Loop::new(loop_node.iname.clone(), 0, length.clone() - 1, vec![]).into())
            .collect()
    }

    /// The linearized index over all the loops, with the innermost fastest, and the total iteration count.
    fn position(&self, lengths: &[Expr]) -> (Expr, Expr) {
        let start = (Expr::index(0), Expr::index(1));
        counters(&self.across).into_iter().zip(lengths).fold(start, |(index, count), (counter, length)| {
            ((index * length + counter).to_index(), (count * length).to_index())
        })
    }

    /// One statement inside the region's repeated loops and then `inner`, accessing the given temporaries.
    fn nest(
        &self,
        region: &Region,
        inner: &[Node],
        guard: Expr,
        (target, value): (Ref, Expr),
        timestamps: &[(&Name, &[Expr])],
    ) -> Vec<Node> {
        let mut statement = region.statement(format!("combine_{}", self.target.variable).into(), target, value);
        timestamps.iter().for_each(|(name, version)| statement.set_timestamp(name, version_stamp(0, version.to_vec())));
        // Loops over work-groups go outermost, so that adjacent nests can share a launch.
        let mut wrappers: Vec<&Node> = region.repeated.iter().copied().chain(inner).collect();
        wrappers.sort_by_key(|node| {
            !node.as_loop().is_some_and(|loop_node| {
                matches!(self.kernel.tag(&loop_node.iname), Tag::Group(_)) && region.repeated.is_empty()
            })
        });
        wrap(wrappers, Node::guarded(guard, vec![statement.into()]))
    }

    fn combined(&self, into: &Ref, part: &Ref) -> (Ref, Expr) {
        let ty = self.kernel.variables[&self.target.variable].ty;
        (into.clone(), Expr::binary(self.kind.0, into.clone().load(ty), part.clone().load(ty)))
    }

    /// Each work-item accumulates privately. The work-items then combine their results by a tree in local memory.
    fn over_lanes(&self, region: &Region, lengths: &[Expr]) -> Result<Kernel> {
        let (name, mut result) = (&self.target.variable, self.kernel.clone());
        let ty = result.variables[name].ty;
        let (own, shared) = (result.fresh_name(&format!("{name}_own")), result.fresh_name(&format!("{name}_lanes")));
        let ((lane, count), headers) = (self.position(lengths), self.headers(lengths));
        result.add_variable(Variable::new(own.clone(), ty, vec![], Role::Local));
        result.add_variable(Variable::new(shared.clone(), ty, vec![Dim::from_extent(&count)], Role::Local));
        let (group_version, always) = (region.version(), Expr::bool(true));
        let lane_version = [group_version.clone(), counters(&self.across)].concat();
        let timestamps = [(&own, &lane_version[..]), (&shared, &group_version[..])];
        let (mine, slot) = (Ref::scalar(own.clone()), |index: Expr| Ref::element(shared.clone(), [index]));

        let before = self.nest(region, &headers, always.clone(), (mine.clone(), self.kind.identity(ty)), &timestamps);
        let mut after = self.nest(region, &headers, always, (slot(lane.clone()), mine.clone().load(ty)), &timestamps);
        let mut remaining = count.as_int().unwrap_or(1);
        while remaining > 1 {
            let kept = (remaining + FAN_IN - 1) / FAN_IN;
            let iname = result.new_tagged_iname(&format!("{name}_term"), Tag::Unroll);
            let other = (lane.clone() + Expr::iname(iname.clone()) * kept).to_index();
            let terms = Node::from(Loop::new(iname, 1, Expr::index((remaining - 1) / kept), vec![]));
            let guard = lane.clone().lt(kept).and(other.clone().lt(remaining));
            let step = self.combined(&slot(lane.clone()), &slot(other));
            after.extend(self.nest(region, &[&headers[..], &[terms]].concat(), guard, step, &timestamps));
            remaining = kept;
        }
        after.extend(self.nest(
            region,
            &[],
            region.guard(self.target, true)?,
            self.combined(self.target, &slot(0.into())),
            &timestamps,
        ));
        let temporaries = vec![own.clone(), shared.clone()];
        region.finish(
            result,
            Rerouted { temporaries, version: lane_version.clone(), relocate: &|_| mine.clone(), before, after },
        )
    }

    /// Each work-group accumulates into global memory of its own. A later launch combines those.
    fn over_groups(&self, region: &Region, lengths: &[Expr]) -> Result<Kernel> {
        let (name, mut result) = (&self.target.variable, self.kernel.clone());
        let (ty, parts) = (result.variables[name].ty, self.name_of_group_parts());
        let (position, count) = self.position(lengths);
        result.add_variable(Variable::new(parts.clone(), ty, vec![Dim::from_extent(&count)], Role::Local));
        let version = region.version();
        let timestamps = [(&parts, &version[..])];
        let mine = Ref::element(parts.clone(), [position]);
        let before = self.nest(
            region,
            &self.headers(lengths),
            Expr::bool(true),
            (mine.clone(), self.kind.identity(ty)),
            &timestamps,
        );

        let mut new_loop = |role: &str, tag: Tag, last: Expr| {
            let iname = result.new_tagged_iname(&format!("{name}_{role}"), tag);
            (Expr::iname(iname.clone()), Node::from(Loop::new(iname, 0, last, vec![])))
        };
        let has_groups = Expr::all(lengths[1..].iter().map(|length| length.clone().gt(0)));
        let guard = region.guard(self.target, true)?.and(has_groups);
        let (index, headers) = if region
            .fixed_loops()
            .iter()
            .any(|loop_node| matches!(self.kernel.tag(&loop_node.iname), Tag::WorkItem(_)))
        {
            let (part, parts) = new_loop("part", Tag::For, count.clone() - 1);
            (part, vec![parts])
        } else {
            let (lane, lanes) = new_loop("lane", Tag::WorkItem(0), (COMBINING_LANES - 1).into());
            let (round, rounds) =
                new_loop("round", Tag::For, (count.clone() - 1).floor_div(COMBINING_LANES * COMBINING_BATCH));
            let (item, items) = new_loop("item", Tag::Unroll, (COMBINING_BATCH - 1).into());
            (((round * COMBINING_BATCH + item) * COMBINING_LANES + lane).to_index(), vec![lanes, rounds, items])
        };
        let (guard, part) = (guard.and(index.clone().lt(count)), Ref::element(parts.clone(), [index]));
        let after = self.nest(region, &headers, guard, self.combined(self.target, &part), &timestamps);
        region.finish(
            result,
            Rerouted {
                temporaries: vec![parts.clone()],
                version: version.clone(),
                relocate: &|_| mine.clone(),
                before,
                after,
            },
        )
    }
}
