//! Assigns storage to each live range of each local variable, and rewrites its accesses.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::allocated::AllocatedKernel;
use super::assignment::{AddedAxis, LiveRange, StorageAssignment};
use crate::analysis::{Access, Facts, group_accesses_by_variable};
use crate::diag::Result;
use crate::ir::{Expr, ExprKind, Kernel, Name, Node, Ref, Space, Statement, Tag, Variable};
use crate::transform::{make_unique_name, refusal};

type RangeKey = (Name, u32);

#[derive(Default)]
pub struct StorageAllocator {
    kernel: Kernel,
    assignments: IndexMap<RangeKey, StorageAssignment>,
    forced_global: FxHashSet<RangeKey>,
}

impl StorageAllocator {
    pub fn of(kernel: &Kernel) -> Result<Self> {
        let mut allocator =
            Self { kernel: kernel.clone(), assignments: IndexMap::new(), forced_global: FxHashSet::default() };
        allocator.assign_all()?;
        Ok(allocator)
    }

    /// Moves the allocations in `names` to global memory. Returns false if `names` is empty.
    pub fn move_to_global(&mut self, names: &FxHashSet<Name>) -> Result<bool> {
        if names.is_empty() {
            return Ok(false);
        }
        self.forced_global.extend(
            self.assignments
                .iter()
                .filter(|(_, assignment)| names.contains(&assignment.variable.name))
                .map(|(key, _)| key.clone()),
        );
        self.assign_all()?;
        Ok(true)
    }

    fn assign_all(&mut self) -> Result<()> {
        let kernel = &self.kernel;
        let (facts, statements) = (Facts::from_kernel(kernel), kernel.statements());
        let mut ranges: IndexMap<RangeKey, Vec<Access>> = IndexMap::new();
        for (name, accesses) in group_accesses_by_variable(kernel, &facts, &statements) {
            for access in accesses.into_iter().filter(|_| kernel.variables[&name].is_local()) {
                ranges.entry((name.clone(), access.live_range())).or_default().push(access);
            }
        }
        let on_host = find_host_ranges(kernel, &facts, &ranges);
        let mut used_names: FxHashSet<Name> =
            kernel.inames().into_iter().chain(kernel.variables.keys().cloned()).collect();
        let mut range_counts: FxHashMap<&Name, usize> = FxHashMap::default();
        for (key, accesses) in &ranges {
            let range = LiveRange::new(kernel, &facts, accesses);
            let mut assignment = match on_host.contains(key) {
                true => StorageAssignment { on_host: true, ..range.create_assignment(Space::Private, vec![]) },
                false => range.assign_storage(self.forced_global.contains(key))?,
            };
            let earlier_count = range_counts.entry(&key.0).or_default();
            if *earlier_count > 0 {
                assignment.variable.name =
                    make_unique_name(&format!("{}_{earlier_count}", key.0), |name| used_names.contains(name));
                used_names.insert(assignment.variable.name.clone());
            }
            *earlier_count += 1;
            self.assignments.insert(key.clone(), assignment);
        }
        for group in &kernel.aliases {
            share_allocation(kernel, group, &ranges, &mut self.assignments);
        }
        Ok(())
    }

    pub fn apply(&self, kernel: &Kernel) -> Result<AllocatedKernel> {
        let mut result = Kernel {
            body: kernel.body.iter().map(|node| self.rewrite(node)).collect::<Result<_>>()?,
            ..kernel.clone()
        };
        Arc::make_mut(&mut result.variables).retain(|_, variable| !variable.is_local());
        self.assignments.values().for_each(|assignment| result.add_variable(assignment.variable.clone()));
        let host_scalars = self
            .assignments
            .values()
            .filter(|assignment| assignment.on_host)
            .map(|assignment| assignment.variable.name.clone())
            .collect();
        let private_to_loops = self
            .assignments
            .values()
            .map(|assignment| (assignment.variable.name.clone(), assignment.private_to_loops.clone()))
            .collect();
        let mut facts = Facts::from_kernel(&result);
        for statement in kernel.statements().into_iter().map(|cursor| cursor.statement) {
            for assertion in &statement.independence_assertions {
                let is_asserted_iname = |part: &Expr| matches!(part.kind(), ExprKind::Iname(name) if assertion.loops.last().is_some_and(|iname_value| iname_value.uses_iname(name)));
                let private = statement
                    .timestamps
                    .iter()
                    .filter(|(_, timestamp)| timestamp.version().iter().any(|entry| entry.any(&is_asserted_iname)));
                let assignments =
                    private.filter_map(|(name, timestamp)| self.assignments.get(&(name.clone(), timestamp.live_range)));
                facts
                    .ignored_assertions
                    .extend(assignments.map(|assignment| (assignment.variable.name.clone(), assertion.id)));
            }
        }
        let large_tiles = self
            .assignments
            .iter()
            .filter_map(|((name, _), assignment)| Some((name.clone(), assignment.excess_local_bytes?)));
        Ok(AllocatedKernel {
            facts,
            kernel: result,
            host_scalars,
            private_to_loops,
            large_tiles: large_tiles.collect(),
        })
    }

    fn rewrite(&self, node: &Node) -> Result<Node> {
        let Some(reader) = find_first_statement(node) else { return Ok(node.clone()) };
        let body = node.body().iter().map(|child| self.rewrite(child)).collect::<Result<_>>()?;
        let mut rewritten = node.map_own_exprs(body, &mut |expr| {
            expr.rewrite(&mut |part| Some(self.rewrite_ref(reader, part.as_load()?)?.load(part.ty())))
        });
        match &mut rewritten {
            Node::Statement(statement) => {
                let statement = Arc::make_mut(statement);
                statement.timestamps.clear();
                if let crate::ir::Action::Assign { target, .. } = &mut statement.action {
                    *target = self.rewrite_ref(reader, target).unwrap_or(target.clone());
                }
            }
            Node::Loop(loop_node)
                if let Some(flag) =
                    loop_node.while_flag.clone().and_then(|flag| self.rewrite_ref(reader, &Ref::scalar(flag))) =>
            {
                if !flag.subscripts.is_empty() {
                    let message = format!(
                        "loop `{}` can end early, so it cannot be split between launches or interleaved",
                        loop_node.iname
                    );
                    return Err(refusal(message).at(&loop_node.span));
                }
                Arc::make_mut(loop_node).while_flag = Some(flag.variable);
            }
            _ => {}
        }
        Ok(rewritten)
    }

    fn rewrite_ref(&self, statement: &Statement, reference: &Ref) -> Option<Ref> {
        let timestamp = statement.get_timestamp(&reference.variable)?;
        let assignment = self.assignments.get(&(reference.variable.clone(), timestamp.live_range))?;
        let added = assignment.added_axes.iter().map(|axis| match axis {
            AddedAxis::Iname(iname, low) => Expr::iname(iname.clone()) - *low,
            AddedAxis::Version(entry, low) => timestamp.time[*entry].clone() - low,
        });
        let retained = assignment.retained_axes.iter().map(|axis| reference.subscripts[*axis].clone());
        Some(Ref::element(assignment.variable.name.clone(), added.chain(retained)))
    }
}

/// Gives the live ranges of the aliased variables in `group` one allocation, where types and shapes are equal and
/// lifetimes are disjoint.
fn share_allocation(
    kernel: &Kernel,
    group: &[Name],
    ranges: &IndexMap<RangeKey, Vec<Access>>,
    assignments: &mut IndexMap<RangeKey, StorageAssignment>,
) {
    let mut members: Vec<_> = ranges
        .iter()
        .filter(|(key, _)| group.contains(&key.0) && assignments[*key].variable.space == Some(Space::Local))
        .collect();
    members.sort_by_key(|(_, accesses)| &accesses[0].cursor.path);
    let Some((&(first, first_accesses), others)) = members.split_first() else { return };
    let mut last = &first_accesses[first_accesses.len() - 1];
    let extents = |variable: &Variable| variable.shape.iter().map(|dim| dim.extent.clone()).collect::<Vec<_>>();
    for (key, accesses) in others {
        let (shared, assignment) = (&assignments[first], &assignments[*key]);
        let mut common_loops = crate::analysis::find_common_loops(last.cursor, accesses[0].cursor).into_iter();
        let has_disjoint_lifetime = last.cursor.path < accesses[0].cursor.path
            && shared.private_to_loops == assignment.private_to_loops
            && common_loops.all(|loop_node| {
                kernel.tag(&loop_node.iname).is_hardware() || assignment.private_to_loops.contains(&loop_node.iname)
            });
        if has_disjoint_lifetime
            && shared.variable.ty == assignment.variable.ty
            && extents(&shared.variable) == extents(&assignment.variable)
        {
            assignments[*key].variable = shared.variable.clone();
            last = &accesses[accesses.len() - 1];
        }
    }
}

fn find_first_statement(node: &Node) -> Option<&Statement> {
    node.as_statement().or_else(|| node.body().iter().find_map(find_first_statement))
}

/// The scalar live ranges that the host can compute without a launch.
fn find_host_ranges(kernel: &Kernel, facts: &Facts, ranges: &IndexMap<RangeKey, Vec<Access>>) -> FxHashSet<RangeKey> {
    let is_group_loop =
        |node: &Node| node.as_loop().is_some_and(|loop_node| matches!(kernel.tag(&loop_node.iname), Tag::Group(_)));
    let is_host_node = |node: &&Node| {
        node.as_loop().is_none_or(|loop_node| !kernel.tag(&loop_node.iname).is_concurrent() && node.any(&is_group_loop))
    };
    let is_uniform_scalar = |(name, _): &RangeKey, accesses: &[Access]| {
        let variable = &kernel.variables[name];
        let has_affine_version = |access: &Access| {
            access.version().iter().all(|entry| matches!(entry.kind(), ExprKind::Const(_) | ExprKind::Iname(_)))
        };
        let scope = accesses[0].version().iter().filter(|entry| entry.as_int().is_none());
        let depth = crate::transform::nest::shared_depth(accesses.iter().map(|access| access.cursor));
        let shared = accesses[0].cursor.ancestors[..depth].iter().filter_map(|node| node.as_loop());
        variable.is_scalar()
            && variable.space.is_none()
            && accesses.iter().all(|access| has_affine_version(access) && access.version() == accesses[0].version())
            && scope.clone().count() <= shared.clone().count()
            && scope.zip(shared).all(|(entry, loop_node)| entry.uses_iname(&loop_node.iname))
            && accesses
                .iter()
                .filter(|access| access.is_write)
                .all(|write| write.cursor.ancestors.iter().all(is_host_node))
    };
    let mut on_host: FxHashSet<RangeKey> =
        ranges.iter().filter(|(key, accesses)| is_uniform_scalar(key, accesses)).map(|(key, _)| key.clone()).collect();
    loop {
        let is_available_on_host = |access: Access| {
            let name = &access.array_ref.variable;
            access.array_ref.subscripts.is_empty()
                && (!facts.is_written(name) || on_host.contains(&(name.clone(), access.live_range())))
        };
        let is_computable = |key: &&RangeKey| {
            let mut writes = ranges[*key].iter().filter(|access| access.is_write);
            writes.all(|write| {
                crate::analysis::collect_accesses(kernel, write.cursor).into_iter().all(is_available_on_host)
            })
        };
        let retained: FxHashSet<RangeKey> = on_host.iter().filter(is_computable).cloned().collect();
        if retained.len() == on_host.len() {
            return retained;
        }
        on_host = retained;
    }
}
