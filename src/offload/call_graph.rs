//! The procedures of a program and the calls between them.

use std::cell::RefCell;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::diag::{Error, ErrorKind, Result};
use crate::frontend::{ProcedureBody, Program, UnitId};

pub struct CallGraph<'p> {
    /// Every procedure, internal ones too, in textual order.
    pub bodies: IndexMap<UnitId, ProcedureBody<'p>>,
    /// The procedures that selection may start at.
    outer_procedures: Vec<UnitId>,
    /// The procedures that can only be called from outside the files, or from a main program.
    entry_points: FxHashSet<UnitId>,
    /// The procedures in which the host compiler has rejected generated statements, each with its message.
    compiler_errors: &'p [(UnitId, String)],
    inlined_call_counts: RefCell<FxHashMap<UnitId, usize>>,
}

impl<'p> CallGraph<'p> {
    pub fn new(program: &'p Program, compiler_errors: &'p [(UnitId, String)]) -> Self {
        let bodies: IndexMap<_, _> =
            program.list_procedure_units().map(|unit| (unit, ProcedureBody::new(program, unit))).collect();
        let (outer_procedures, root_names) = (program.list_outer_procedures(), program.root_names());
        let is_entry_point = |unit: &UnitId| root_names.contains(bodies[unit].get_name());
        let entry_points = outer_procedures.iter().copied().filter(is_entry_point).collect();
        Self { bodies, outer_procedures, entry_points, compiler_errors, inlined_call_counts: RefCell::default() }
    }

    /// Fails if generated statements cannot be inserted into the source of `unit`.
    pub fn check_modifiable(&self, unit: UnitId) -> Result<()> {
        let body = &self.bodies[&unit];
        body.check_insertable()?;
        let Some((_, message)) = self.compiler_errors.iter().find(|(rejected, _)| *rejected == unit) else {
            return Ok(());
        };
        let message = format!("the host compiler rejects the generated call: {message}");
        Err(Error::new(ErrorKind::Unsupported, message).at(body.get_span()))
    }

    pub fn is_entry_point(&self, unit: UnitId) -> bool {
        self.entry_points.contains(&unit)
    }

    /// The procedures that no other calls, and one of each cycle of calls that those do not reach.
    pub fn list_roots(&self) -> Vec<UnitId> {
        let callable = self.list_reachable(self.outer_procedures.iter().copied());
        let list_other_callees =
            |unit: &UnitId| self.bodies[unit].list_callees(None).filter(|callee| callee != unit).collect::<Vec<_>>();
        let called: FxHashSet<UnitId> = callable.iter().flat_map(list_other_callees).collect();
        let is_root = |unit: &UnitId| !called.contains(unit) || self.is_entry_point(*unit);
        let mut roots: Vec<UnitId> = self.outer_procedures.iter().copied().filter(is_root).collect();
        let mut reached = self.list_reachable(roots.iter().copied());
        for unit in &self.outer_procedures {
            if !reached.contains(unit) {
                roots.push(*unit);
                reached.extend(self.list_reachable([*unit]));
            }
        }
        roots
    }

    /// `units`, and all that they call directly or indirectly.
    pub fn list_reachable(&self, units: impl IntoIterator<Item = UnitId>) -> IndexSet<UnitId> {
        let mut reachable: IndexSet<UnitId> = units.into_iter().collect();
        let mut next = 0;
        while let Some(unit) = reachable.get_index(next) {
            reachable.extend(self.bodies[unit].list_callees(None));
            next += 1;
        }
        reachable
    }

    /// `units`, and all that call them directly or indirectly.
    pub fn list_reaching(&self, units: impl IntoIterator<Item = UnitId>) -> FxHashSet<UnitId> {
        let mut callers: FxHashMap<UnitId, Vec<UnitId>> = FxHashMap::default();
        for (caller, body) in &self.bodies {
            body.list_callees(None).for_each(|callee| callers.entry(callee).or_default().push(*caller));
        }
        let (mut reaching, mut pending) = (FxHashSet::default(), Vec::from_iter(units));
        while let Some(unit) = pending.pop() {
            if reaching.insert(unit) {
                pending.extend(callers.get(&unit).into_iter().flatten());
            }
        }
        reaching
    }

    /// How many calls translation expands when it inlines each of `callees`. A recursive call counts once.
    pub fn count_inlined_calls(&self, callees: impl Iterator<Item = UnitId>) -> usize {
        let count_calls_in = |callee: UnitId| {
            if let Some(count) = self.inlined_call_counts.borrow().get(&callee) {
                return *count;
            }
            self.inlined_call_counts.borrow_mut().insert(callee, 0);
            let mut nested_callees: Vec<UnitId> = self.bodies[&callee].list_callees(None).collect();
            nested_callees.retain(|nested| *nested != callee);
            let count = self.count_inlined_calls(nested_callees.into_iter());
            self.inlined_call_counts.borrow_mut().insert(callee, count);
            count
        };
        callees.fold(0, |total: usize, callee| total.saturating_add(count_calls_in(callee)).saturating_add(1))
    }
}
