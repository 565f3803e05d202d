//! Inserts a barrier between any two conflicting accesses of different work-items.

use std::collections::BTreeSet;

use super::allocated::AllocatedKernel;
use super::launches::Launch;
use super::ownership::{WORK_GROUP_AXES, WORK_ITEM_AXES, are_compatible_atomics, list_used_axes};
use crate::analysis::{
    Access, Conflict, Formula, group_accesses_by_variable, group_indices_by_key, list_candidate_pairs,
    remove_subsumed_reads,
};
use crate::diag::Result;
use crate::ir::{BarrierScope, Loop, Node, Space, Tag, edit_children, statements};
use crate::transform::nest::wrap;

/// Adds barriers to the body of `launch`, and sets `needs_global_fence` if a conflict is in global memory.
pub fn insert_barriers(allocated: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    let (host_nodes, body) = (&launch.host_nodes, &launch.body);
    let work_item_axes = list_used_axes(&allocated.kernel, body, &WORK_ITEM_AXES);
    if work_item_axes.is_empty() {
        return Ok(());
    }
    let tree = wrap(host_nodes, body.to_vec());
    let cursors = statements(&tree);
    let work_group_axes = list_used_axes(&allocated.kernel, body, &WORK_GROUP_AXES);
    let mut inserter = BarrierInserter {
        allocated,
        tree: &tree,
        host_depth: host_nodes.len(),
        work_item_axes,
        work_group_axes,
        barriers: BTreeSet::new(),
    };
    inserter.record_existing_barriers(&tree, &mut vec![]);
    let existing = inserter.barriers.clone();

    let by_variable = group_accesses_by_variable(&allocated.kernel, &allocated.facts, &cursors);
    let mut pairs = vec![];
    for (_, accesses) in by_variable.iter().filter(|(name, _)| allocated.space(name) > Some(Space::Private)) {
        let mut accesses = remove_subsumed_reads(accesses);
        let mut seen = rustc_hash::FxHashSet::default();
        accesses.retain(|access| {
            access.ancestors().len() >= host_nodes.len()
                && seen.insert((access.path(), &access.array_ref, access.is_write))
        });
        pairs.extend(inserter.list_conflicting_pairs(&accesses)?);
    }
    // Each barrier is inserted as late as possible, so sorting by the later access lets it order the most pairs.
    pairs.sort_by_key(|(_, second)| second.path());
    let mut conflicts = vec![];
    for (first, second) in pairs {
        if let Some(conflict) = inserter.find_cross_item_conflict(first, second)? {
            inserter.order_within_iteration(&conflict)?;
            conflicts.push(conflict);
        }
    }
    for conflict in &conflicts {
        inserter.order_across_iterations(conflict)?;
    }
    launch.needs_global_fence =
        conflicts.iter().any(|conflict| allocated.space(&conflict.first.array_ref.variable) == Some(Space::Global));

    let added: Vec<&Vec<usize>> = inserter.barriers.difference(&existing).collect();
    launch.body = added.into_iter().rev().fold(body.to_vec(), |body, barrier_path| {
        let (parent, position) =
            (&barrier_path[host_nodes.len()..barrier_path.len() - 1], barrier_path[barrier_path.len() - 1]);
        edit_children(&body, parent, |children| children.insert(position, Node::Barrier(BarrierScope::Local)))
    });
    Ok(())
}

struct BarrierInserter<'a> {
    allocated: &'a AllocatedKernel,
    tree: &'a [Node],
    host_depth: usize,
    work_item_axes: Vec<Tag>,
    work_group_axes: Vec<Tag>,
    /// The path of the node that each barrier precedes.
    barriers: BTreeSet<Vec<usize>>,
}

impl<'a> BarrierInserter<'a> {
    fn record_existing_barriers(&mut self, nodes: &[Node], path: &mut Vec<usize>) {
        for (position, node) in nodes.iter().enumerate() {
            path.push(position);
            if matches!(node, Node::Barrier(_)) {
                self.barriers.insert(path.clone());
            }
            self.record_existing_barriers(node.body(), path);
            path.pop();
        }
    }

    /// The sorted pairs of `accesses` that conflict between work-items. One query decides all pairs of two access
    /// classes.
    fn list_conflicting_pairs(&self, accesses: &[&'a Access<'a>]) -> Result<Vec<(&'a Access<'a>, &'a Access<'a>)>> {
        let key = |access: &&'a Access<'a>| {
            let statement = access.cursor.statement;
            let space = statement.target().and_then(|target| self.allocated.space(&target.variable));
            let async_path = self.allocated.is_async_copy(statement).then_some(&access.cursor.path);
            (access.get_class_key(), statement.atomic, space, async_path)
        };
        let members: Vec<Vec<usize>> = group_indices_by_key(accesses.iter().map(key)).into_values().collect();
        let representatives: Vec<&Access> = members.iter().map(|members| accesses[members[0]]).collect();
        let mut pairs = vec![];
        for (a, b) in list_candidate_pairs(&representatives) {
            if !are_compatible_atomics(representatives[a], representatives[b])
                && self.find_cross_item_conflict(representatives[a], representatives[b])?.is_some()
            {
                pairs
                    .extend(members[a].iter().flat_map(|first| members[b].iter().map(move |second| (*first, *second))));
            }
        }
        pairs.sort_unstable();
        Ok(pairs.into_iter().map(|(first, second)| (accesses[first], accesses[second])).collect())
    }

    /// The conflicts between different work-items of one work-group in one launch, if there are any.
    fn find_cross_item_conflict(&self, first: &'a Access<'a>, second: &'a Access<'a>) -> Result<Option<Conflict<'a>>> {
        let Some(mut conflict) = Conflict::in_memory(&self.allocated.facts, first, second) else { return Ok(None) };
        let host_loops: Vec<&Loop> =
            first.ancestors()[..self.host_depth].iter().filter_map(|node| node.as_loop()).collect();
        let same_launch = Formula::all_equal(&conflict.get_counter_pairs(&host_loops));
        let same_group = self.allocated.build_same_index_formula(&mut conflict, &self.work_group_axes, true);
        let same_work_item = self.allocated.build_same_index_formula(&mut conflict, &self.work_item_axes, false);
        // An asynchronous copy is unordered even within its work-item. Only an instance needs no barrier against
        // itself.
        let is_unordered = [first, second].iter().any(|access| self.allocated.is_async_copy(access.cursor.statement));
        let own_loops: Vec<&Loop> =
            first.cursor.loops().filter(|_| is_unordered && first.path() == second.path()).collect();
        let is_ordered = match is_unordered {
            true => Formula::all([
                Formula::constant(first.path() == second.path()),
                Formula::all_equal(&conflict.get_counter_pairs(&own_loops)),
            ]),
            false => Formula::TRUE,
        };
        conflict.system.require(Formula::all([
            same_launch,
            same_group,
            Formula::all([same_work_item, is_ordered]).negated(),
        ]));
        Ok(conflict.system.is_feasible_with(&Formula::TRUE)?.then_some(conflict))
    }

    /// How many ancestors the accesses share, and the serial loops of the launch among them, with their depths.
    fn find_common_loops(&self, conflict: &Conflict<'a>) -> (usize, Vec<(usize, &'a Loop)>) {
        let (first, second) = (conflict.first, conflict.second);
        let depth = first.cursor.shared_depth(second.cursor).min(first.ancestors().len()).min(second.ancestors().len());
        let loops = (self.host_depth..depth).filter_map(|level| Some((level, first.ancestors()[level].as_loop()?)));
        (depth, loops.filter(|(_, loop_node)| !self.allocated.kernel.tag(&loop_node.iname).is_hardware()).collect())
    }

    /// The paths of the barriers that every execution of the body of the node at `parent` reaches.
    fn list_unconditional_barriers<'s>(&'s self, parent: &'s [usize]) -> impl Iterator<Item = &'s [usize]> {
        let is_unconditional = move |barrier_path: &&[usize]| {
            let mut nodes = self.tree;
            barrier_path[..barrier_path.len() - 1].iter().enumerate().all(|(depth, position)| {
                let node = &nodes[*position];
                nodes = node.body();
                depth < parent.len()
                    || node.as_loop().is_some_and(|loop_node| {
                        matches!(self.allocated.kernel.tag(&loop_node.iname), Tag::WorkItem(_))
                    })
            })
        };
        let inside = self
            .barriers
            .range(parent.to_vec()..)
            .map(Vec::as_slice)
            .take_while(move |barrier_path| barrier_path.starts_with(parent));
        inside.filter(move |barrier_path| barrier_path.len() > parent.len()).filter(is_unconditional)
    }

    fn order_within_iteration(&mut self, conflict: &Conflict<'a>) -> Result<()> {
        let (first, second) = (conflict.first.path(), conflict.second.path());
        let (depth, loops) = self.find_common_loops(conflict);
        if first > second
            || self
                .list_unconditional_barriers(&first[..depth])
                .any(|barrier_path| first < barrier_path && barrier_path <= second)
        {
            return Ok(());
        }
        let mut conflict = conflict.clone();
        let loops: Vec<&Loop> = loops.into_iter().map(|(_, loop_node)| loop_node).collect();
        let same_iteration = Formula::all_equal(&conflict.get_counter_pairs(&loops));
        let Some(point) = conflict.system.solve(&same_iteration)? else { return Ok(()) };
        if first == second {
            return Err(conflict.build_error(
                &self.allocated.kernel,
                &point,
                "they would run at once in different work-items",
            ));
        }
        if second.starts_with(first) {
            // The body assigns the loop's while flag: all work-items must read it before and after the assignment.
            let length = conflict.second.ancestors()[depth].body().len();
            self.barriers.extend([0, length].map(|position| [first, &[position]].concat()));
        } else {
            self.barriers.insert(second[..=depth].to_vec());
        }
        Ok(())
    }

    fn order_across_iterations(&mut self, conflict: &Conflict<'a>) -> Result<()> {
        let (first, second) = (conflict.first.path(), conflict.second.path());
        let (_, loops) = self.find_common_loops(conflict);
        for (level, (depth, _)) in loops.iter().enumerate() {
            let parent = &first[..=*depth];
            if self
                .list_unconditional_barriers(parent)
                .any(|barrier_path| first < barrier_path || barrier_path <= second)
            {
                continue;
            }
            let mut conflict = conflict.clone();
            let mut iterations = conflict
                .get_counter_pairs(&loops[..=level].iter().map(|(_, loop_node)| *loop_node).collect::<Vec<_>>());
            let Some((earlier, later)) = iterations.pop() else { continue };
            // A whole iteration between the two passes any barrier that the body has.
            let later_iteration = match self.list_unconditional_barriers(parent).next() {
                Some(_) => Formula::equal(earlier + 1, later),
                None => Formula::less(earlier, later),
            };
            if conflict.system.is_feasible_with(&Formula::all([Formula::all_equal(&iterations), later_iteration]))? {
                self.barriers.insert(second[..=depth + 1].to_vec());
            }
        }
        Ok(())
    }
}
