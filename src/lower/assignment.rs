//! Chooses the address space and the shape of one live range.
//!
//! Versions that are live at the same time need separate elements. The address space separates those of different
//! work-items or work-groups, and time separates those of different iterations of the loops around all accesses. The
//! others get additional axes (array expansion).

use rustc_hash::FxHashSet;

use super::ownership::{AXES, find_iname_along};
use crate::analysis::{Access, BoundKind, ConstraintSystem, Facts, Formula, compute_bound};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Dim, Expr, Kernel, Layout, Loop, Name, Node, Space, Tag, Variable};
use crate::transform::refusal;

/// Larger variables go to global memory, unless the user sets their address space.
const MAX_PRIVATE_BYTES: i64 = 8 << 10;
const MAX_LOCAL_BYTES: i64 = 47 << 10;

/// The allocation of one live range, and the mapping from its subscripts to elements.
pub struct StorageAssignment {
    pub variable: Variable,
    /// The declared axes that the allocation has. The others are indexed by the work-item or the work-group.
    pub retained_axes: Vec<usize>,
    pub added_axes: Vec<AddedAxis>,
    pub on_host: bool,
    pub private_to_loops: Vec<Name>,
    /// The size in local memory, if only `MAX_LOCAL_BYTES` keeps it out of local memory.
    pub excess_local_bytes: Option<i64>,
}

pub enum AddedAxis {
    /// An iname around every access, minus its lower bound.
    Iname(Name, i64),
    /// An entry of the version, minus its lower bound.
    Version(usize, Expr),
}

/// The accesses of one live range, one for each combination of parent node, version and access kind.
pub struct LiveRange<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    variable: &'a Variable,
    accesses: Vec<&'a Access<'a>>,
    /// Declared axes whose subscript is always the position of the work-item or work-group. They count as part of the
    /// version.
    distributed_axes: Vec<usize>,
}

/// An optional expression for each access.
type Key<'k> = &'k dyn Fn(&Access) -> Option<Expr>;

impl<'a> LiveRange<'a> {
    pub fn new(kernel: &'a Kernel, facts: &'a Facts, all_accesses: &'a [Access<'a>]) -> Self {
        let variable = &kernel.variables[&all_accesses[0].array_ref.variable];
        let is_distributed = |axis: &usize| {
            let is_indexed_by = |tag| {
                all_accesses.iter().all(|access| {
                    find_iname_along(kernel, access.ancestors(), tag).as_ref()
                        == Some(&access.array_ref.subscripts[*axis])
                })
            };
            AXES.into_iter().any(is_indexed_by)
        };
        let distributed_axes = (0..variable.shape.len()).filter(is_distributed).collect();
        let mut seen = FxHashSet::default();
        let access_key =
            |access: &'a Access| (&access.path()[..access.ancestors().len()], access.version(), access.is_write);
        let accesses = all_accesses.iter().filter(|access| seen.insert(access_key(access))).collect();
        Self { kernel, facts, variable, accesses, distributed_axes }
    }

    fn get_version(&self, access: &Access) -> Vec<Expr> {
        access
            .version()
            .iter()
            .chain(self.distributed_axes.iter().map(|axis| &access.array_ref.subscripts[*axis]))
            .cloned()
            .collect()
    }

    /// Whether some two accesses satisfy the formula that `build_query` builds, given whether their versions are equal.
    fn is_satisfiable_for_any_pair(
        &self,
        build_query: impl Fn(&mut ConstraintSystem, &Access, &Access, Formula) -> Formula,
    ) -> Result<bool> {
        for (first, second) in self
            .accesses
            .iter()
            .filter(|access| access.is_write)
            .flat_map(|a| self.accesses.iter().map(move |b| (*a, *b)))
        {
            let mut problem = ConstraintSystem::new(self.facts);
            let versions = problem.translate_pairs((&self.get_version(first), 0), (&self.get_version(second), 1));
            let formula = build_query(&mut problem, first, second, Formula::all_equal(&versions));
            if formula != Formula::FALSE {
                problem.constrain_to_domain(first.ancestors(), 0);
                problem.constrain_to_domain(second.ancestors(), 1);
                if problem.is_feasible_with(&formula)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether `key` is equal in all accesses of one version. A write without a key matches every access.
    fn version_determines(&self, key: Key) -> Result<bool> {
        let differs = |problem: &mut ConstraintSystem, write: &Access, other: &Access, same_version| match (
            key(write),
            key(other),
        ) {
            (None, _) => Formula::FALSE,
            (Some(_), None) if other.is_write => Formula::FALSE,
            (Some(_), None) => same_version,
            (Some(a), Some(b)) => Formula::all([
                same_version,
                Formula::equal(problem.translate_value(&a, 0), problem.translate_value(&b, 1)).negated(),
            ]),
        };
        Ok(!self.is_satisfiable_for_any_pair(differs)?)
    }

    /// Whether accesses have one version if they agree on `inames`, on the version `entries` and on the axes along
    /// which `space` is replicated.
    fn is_separated(&self, space: Space, inames: &[&Name], entries: &[usize]) -> Result<bool> {
        let collides = |problem: &mut ConstraintSystem, a: &Access, b: &Access, same_version: Formula| {
            let axes = AXES.into_iter().filter(|axis| super::ownership::is_replicated_along(space, *axis));
            let counters = axes.filter_map(|axis| {
                find_iname_along(self.kernel, a.ancestors(), axis).zip(find_iname_along(
                    self.kernel,
                    b.ancestors(),
                    axis,
                ))
            });
            let iname_pairs = inames.iter().map(|iname| (Expr::iname((*iname).clone()), Expr::iname((*iname).clone())));
            let (version_a, version_b) = (self.get_version(a), self.get_version(b));
            let entry_pairs = entries.iter().map(|entry| (version_a[*entry].clone(), version_b[*entry].clone()));
            let equalities: Vec<Formula> = counters
                .chain(iname_pairs)
                .chain(entry_pairs)
                .map(|(a, b)| Formula::equal(problem.translate_value(&a, 0), problem.translate_value(&b, 1)))
                .collect();
            Formula::all(equalities.into_iter().chain([same_version.negated()]))
        };
        Ok(!self.is_satisfiable_for_any_pair(collides)?)
    }

    fn version_determines_iname(&self, iname: &Name) -> Result<bool> {
        self.version_determines(&|_| Some(Expr::iname(iname.clone())))
    }

    /// The outermost serial loops around all accesses, of which no version spans two iterations.
    fn find_reusing_loops(&self) -> Result<Vec<&'a Name>> {
        let first = self.accesses[0];
        let depth = self
            .accesses
            .iter()
            .map(|other| first.cursor.shared_depth(other.cursor).min(other.ancestors().len()))
            .min();
        let mut loops = vec![];
        for loop_node in first.ancestors()[..depth.unwrap_or(0)].iter().filter_map(|node| node.as_loop()) {
            match self.kernel.tag(&loop_node.iname).is_hardware() {
                true => {}
                false if self.version_determines_iname(&loop_node.iname)? => loops.push(&loop_node.iname),
                false => break,
            }
        }
        Ok(loops)
    }

    pub fn assign_storage(mut self, must_be_global: bool) -> Result<StorageAssignment> {
        let mut required_space = if must_be_global { Space::Global } else { Space::Private };
        for axis in AXES {
            if required_space < Space::Global
                && !self.version_determines(&|access| find_iname_along(self.kernel, access.ancestors(), axis))?
            {
                required_space =
                    required_space.max(if matches!(axis, Tag::WorkItem(_)) { Space::Local } else { Space::Global });
            }
        }
        let space = self.variable.space.unwrap_or(required_space);
        if space < required_space {
            let sharers = if must_be_global {
                "launches"
            } else if required_space == Space::Local {
                "work-items"
            } else {
                "work-groups"
            };
            return Err(self.create_space_error(space, &format!("different {sharers} share its values")));
        }
        if space > Space::Private {
            let first = self.accesses[0];
            let is_replicated = |subscript: &Expr| {
                AXES.into_iter().any(|axis| {
                    super::ownership::is_replicated_along(space, axis)
                        && find_iname_along(self.kernel, first.ancestors(), axis).as_ref() == Some(subscript)
                })
            };
            self.distributed_axes = self
                .distributed_axes
                .iter()
                .copied()
                .filter(|axis| is_replicated(&first.array_ref.subscripts[*axis]))
                .collect();
        }
        if space == Space::Global {
            return self.assign_global();
        }
        let limit = if self.variable.space.is_some() {
            i64::MAX
        } else if space == Space::Local {
            MAX_LOCAL_BYTES
        } else {
            MAX_PRIVATE_BYTES
        };
        let assignment = self.assign_on_chip(space)?;
        let bytes = assignment.as_ref().and_then(|assignment| compute_constant_bytes(&assignment.variable));
        match assignment.filter(|_| bytes.is_some_and(|bytes| bytes <= limit)) {
            Some(assignment) => Ok(assignment),
            None if self.variable.space.is_some() => {
                Err(self.create_space_error(space, "its size there has no constant bound"))
            }
            None => {
                let excess_local_bytes = bytes.filter(|_| space == Space::Local);
                Ok(StorageAssignment {
                    excess_local_bytes,
                    ..Self { distributed_axes: vec![], ..self }.assign_global()?
                })
            }
        }
    }

    fn create_space_error(&self, space: Space, cause: &str) -> Error {
        let space = format!("{space:?}").to_lowercase();
        let message = format!("`{}` cannot be allocated in {space} memory: {cause}", self.variable.name);
        Error::new(ErrorKind::Illegal, message).at(&self.accesses[0].cursor.statement.span)
    }

    /// A storage assignment with an added axis for each short loop whose iterations are live at the same time.
    fn assign_on_chip(&self, space: Space) -> Result<Option<StorageAssignment>> {
        let mut inames = self.find_reusing_loops()?;
        let private_to_loops = inames.iter().copied().cloned().collect();
        let mut axes = vec![];
        let mut candidates = self.accesses[0].ancestors().iter().rev().filter_map(|node| node.as_loop());
        while !self.is_separated(space, &inames, &[])? {
            let Some(loop_node) = candidates.next() else { return Ok(None) };
            let is_replicated = super::ownership::is_replicated_along(space, self.kernel.tag(&loop_node.iname));
            if !is_replicated
                && !inames.contains(&&loop_node.iname)
                && let Some((low, high)) = self.compute_constant_range(&loop_node.iname)?
                && self.version_determines_iname(&loop_node.iname)?
            {
                inames.push(&loop_node.iname);
                axes.push((AddedAxis::Iname(loop_node.iname.clone(), low), Dim::from_extent(high - low + 1)));
            }
        }
        let mut assignment = StorageAssignment { private_to_loops, ..self.create_assignment(space, axes) };
        for dim in &mut assignment.variable.shape {
            let Some(extent) = &dim.extent else { continue };
            dim.extent = ConstraintSystem::new(self.facts).upper_bound(extent)?.map(Expr::index).or(dim.extent.clone());
        }
        Ok(Some(assignment))
    }

    /// The values of an iname, if it is around every access and has constant bounds.
    fn compute_constant_range(&self, iname: &Name) -> Result<Option<(i64, i64)>> {
        let (mut low, mut high) = (i64::MAX, i64::MIN);
        for access in &self.accesses {
            if !access.ancestors().iter().any(|node| node.as_loop().is_some_and(|loop_node| loop_node.iname == *iname))
            {
                return Ok(None);
            }
            let loops: Vec<&Node> =
                access.ancestors().iter().copied().filter(|node| node.as_loop().is_some()).collect();
            let (problem, value) = (ConstraintSystem::from_domain(self.facts, &loops), Expr::iname(iname.clone()));
            let Some((below, above)) = problem.upper_bound(&-value.clone())?.zip(problem.upper_bound(&value)?) else {
                return Ok(None);
            };
            (low, high) = (low.min(-below), high.max(above));
        }
        Ok(Some((low, high)))
    }

    /// A storage assignment with an added axis for each entry of the version that its loops do not separate.
    fn assign_global(&self) -> Result<StorageAssignment> {
        let reusing = self.find_reusing_loops()?;
        let mut entries: Vec<usize> = (0..self.accesses[0].version().len()).collect();
        for entry in entries.clone() {
            let remaining_entries: Vec<usize> = entries.iter().copied().filter(|other| *other != entry).collect();
            if self.is_separated(Space::Global, &reusing, &remaining_entries)? {
                entries = remaining_entries;
            }
        }
        let mut axes = vec![];
        for entry in entries.into_iter().rev() {
            let (low, high) = (
                self.bound_version_entry(entry, BoundKind::Lower)?,
                self.bound_version_entry(entry, BoundKind::Upper)?,
            );
            axes.push((AddedAxis::Version(entry, low.clone()), Dim::from_extent(high - low + 1)));
        }
        Ok(self.create_assignment(Space::Global, axes))
    }

    /// A bound on one entry of the version, from the scalar arguments.
    fn bound_version_entry(&self, entry: usize, end: BoundKind) -> Result<Expr> {
        let mut bounds: Vec<Expr> = vec![];
        for access in &self.accesses {
            let loops: Vec<&Loop> = access.cursor.loops().collect();
            let bound =
                compute_bound(&access.version()[entry], end, &loops).filter(|bound| self.facts.is_parameter(bound));
            bounds.push(bound.ok_or_else(|| {
                let name = &self.variable.name;
                refusal(format!("`{name}` would need a copy for each iteration of a loop whose length depends on data"))
                    .at(&access.cursor.statement.span)
            })?);
        }
        let combine = |a: Expr, b: Expr| if end == BoundKind::Lower { a.min(b) } else { a.max(b) }.to_index();
        bounds.dedup();
        Ok(bounds.into_iter().reduce(combine).unwrap_or(0.into()))
    }

    pub fn create_assignment(&self, space: Space, added: Vec<(AddedAxis, Dim)>) -> StorageAssignment {
        let (added_axes, mut shape): (Vec<_>, Vec<_>) = added.into_iter().unzip();
        let order = match &self.variable.layout {
            Layout::Permuted(order) => order.clone(),
            _ => (0..self.variable.shape.len()).collect(),
        };
        let retained_axes: Vec<usize> =
            order.into_iter().filter(|axis| !self.distributed_axes.contains(axis)).collect();
        shape.extend(retained_axes.iter().map(|axis| self.variable.shape[*axis].clone()));
        let variable = Variable { shape, layout: Layout::ColumnMajor, space: Some(space), ..self.variable.clone() };
        StorageAssignment {
            variable,
            retained_axes,
            added_axes,
            on_host: false,
            private_to_loops: vec![],
            excess_local_bytes: None,
        }
    }
}

fn compute_constant_bytes(variable: &Variable) -> Option<i64> {
    let extents = variable.shape.iter().map(|dim| dim.extent.as_ref()?.as_int());
    extents.into_iter().try_fold(variable.ty.bytes() as i64, |bytes, extent| bytes.checked_mul(extent?.max(1)))
}
