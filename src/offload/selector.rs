//! Decides for each procedure whether it is offloaded whole, in regions, or not at all.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::candidate::{
    Candidate, Compiler, find_host_io, find_unconditional_io, make_serial_error, make_small_loop_error,
};
use super::regions::{Partition, partition_procedure};
use crate::diag::{Error, ErrorKind, Result};
use crate::frontend::{ProcedureBody, UnitId};
use crate::ir::{Kernel, StatementRange};

#[derive(Default)]
pub struct Decision {
    /// The kernel of the whole procedure, or one for each region.
    pub kernels: Vec<Candidate>,
    /// Why the procedure is not one kernel. `None` if it is, or if it has no loop.
    pub error: Option<Error>,
    /// Why each loop nest outside the regions stays on the host.
    pub loop_errors: Vec<Error>,
    /// The procedures that its host statements call.
    pub host_callees: Vec<UnitId>,
}

/// The procedures that selection reached, in textual order.
pub type Decisions = BTreeMap<UnitId, Decision>;

impl Decision {
    fn from_kernel(kernel: Candidate) -> Self {
        Self { kernels: vec![kernel], ..Self::default() }
    }

    fn from_partition(body: &ProcedureBody, error: Error, Partition { regions, loop_errors }: Partition) -> Self {
        let mut decision = Self { kernels: regions, error: Some(error), loop_errors, host_callees: vec![] };
        decision.host_callees = body.list_host_callees(&decision.list_regions());
        decision
    }

    fn from_error(body: &ProcedureBody, error: Error) -> Self {
        Self::from_partition(body, error, Partition::default())
    }

    pub fn is_whole(&self) -> bool {
        self.kernels.iter().any(|kernel| kernel.region.is_none())
    }

    pub fn list_regions(&self) -> Vec<StatementRange> {
        self.kernels.iter().filter_map(|kernel| kernel.region).collect()
    }
}

pub struct Selector<'a> {
    compiler: Compiler<'a>,
    /// Also holds callees that were examined for parallelism only, and that stay inlined.
    decisions: FxHashMap<UnitId, Decision>,
}

impl<'a> Selector<'a> {
    pub fn new(compiler: Compiler<'a>) -> Self {
        Self { compiler, decisions: FxHashMap::default() }
    }

    /// Fails unless each of `units` can be offloaded, whole or in part.
    pub fn select_named(&mut self, units: &[UnitId]) -> Result<Decisions> {
        let mut decisions = Decisions::new();
        for unit in units {
            let body = &self.compiler.call_graph.bodies[unit];
            self.compiler.call_graph.check_modifiable(*unit)?;
            let kernel =
                body.translate_procedure().and_then(|kernel| find_unconditional_io(&kernel).map_or(Ok(kernel), Err));
            let decision = match kernel.and_then(|kernel| self.compiler.compile(body, &kernel)) {
                Ok(kernel) => Decision::from_kernel(kernel),
                Err(error) if error.kind() == ErrorKind::Input => return Err(error),
                Err(error) => Decision::from_partition(body, error, partition_procedure(self.compiler, body, false)),
            };
            if let Some(error) = decision.error.clone().filter(|_| decision.kernels.is_empty()) {
                return Err(error);
            }
            if decisions.insert(*unit, decision).is_some() {
                return Err(Error::new(ErrorKind::Input, format!("`{}` is to be built twice", body.get_name())));
            }
        }
        Ok(decisions)
    }

    pub fn select_from_roots(&mut self) -> Result<Decisions> {
        let selected = self.descend(self.compiler.call_graph.list_roots())?;
        Ok(selected.into_iter().filter_map(|unit| self.decisions.remove_entry(&unit)).collect())
    }

    /// Decides `units`, and every procedure that is called from code that stays on the host. Returns all of these.
    fn descend(&mut self, units: impl IntoIterator<Item = UnitId>) -> Result<IndexSet<UnitId>> {
        let mut selected: IndexSet<UnitId> = units.into_iter().collect();
        let mut next = 0;
        while let Some(&unit) = selected.get_index(next) {
            if !self.decisions.contains_key(&unit) {
                // A recursive call finds this placeholder.
                self.decisions.insert(unit, Decision::default());
                let decision = self.decide(&self.compiler.call_graph.bodies[&unit])?;
                self.decisions.insert(unit, decision);
            }
            selected.extend(&self.decisions[&unit].host_callees);
            next += 1;
        }
        Ok(selected)
    }

    fn has_parallel_callee(&mut self, body: &ProcedureBody) -> Result<bool> {
        let callees = self.descend(body.list_callees(None))?;
        Ok(callees.iter().flat_map(|unit| &self.decisions[unit].kernels).any(|kernel| kernel.summary.is_parallel))
    }

    fn decide(&mut self, body: &'a ProcedureBody<'a>) -> Result<Decision> {
        if let Err(error) = self.compiler.call_graph.check_modifiable(body.unit) {
            return Ok(Decision::from_error(body, error));
        }
        let is_entry_point = self.compiler.call_graph.is_entry_point(body.unit);
        let error = match self.compiler.translate(body, None) {
            Err(error) => error,
            Ok(kernel) if let Some(error) = find_host_io(&kernel) => error,
            Ok(kernel) if kernel.inames().is_empty() => return Ok(Decision::default()),
            Ok(kernel) if !is_entry_point && !self.compiler.has_large_loop(&kernel) => {
                return Ok(Decision::from_error(body, make_small_loop_error(body.get_span())));
            }
            Ok(_) if body.is_elemental() && !is_entry_point => {
                let error = Error::new(ErrorKind::Unsupported, "it is elemental, so each element would need a launch");
                return Ok(Decision { error: Some(error.at(body.get_span())), ..Decision::default() });
            }
            Ok(kernel) => match self.compiler.compile(body, &kernel) {
                Ok(candidate) => return self.decide_by_parallelism(body, &kernel, candidate),
                // A value of `-p` or `--knob` is wrong.
                Err(error) if error.kind() == ErrorKind::Input && is_entry_point => return Err(error),
                Err(error) => error,
            },
        };
        Ok(Decision::from_partition(body, error, partition_procedure(self.compiler, body, true)))
    }

    /// A serial entry point is offloaded all the same, since its caller may keep its arrays on the device.
    fn decide_by_parallelism(
        &mut self,
        body: &ProcedureBody,
        kernel: &Kernel,
        candidate: Candidate,
    ) -> Result<Decision> {
        let is_offloaded = candidate.summary.is_parallel
            || !self.compiler.requires_parallelism
            || (self.compiler.call_graph.is_entry_point(body.unit) && !self.has_parallel_callee(body)?);
        Ok(match is_offloaded {
            true => Decision::from_kernel(candidate),
            false => Decision::from_error(body, make_serial_error(&kernel.span)),
        })
    }
}
