//! Keeps host statements correct when the program keeps arrays on the device.
//!
//! A procedure is *coherent* if it accesses the valid copy of every array that it uses. A kernel is coherent, and so is
//! a host procedure whose statements are synchronized. For any other procedure, the caller synchronizes the actual
//! arguments to the host.

use rustc_hash::FxHashSet;

use super::call_graph::CallGraph;
use super::selector::Decisions;
use crate::frontend::{Synchronization, UnitId};

/// Synchronizes the procedures that have regions, and with `includes_callers` all that lead to a kernel. Their
/// callees are synchronized too if they access arrays that are not arguments.
pub fn plan_synchronizations(
    call_graph: &CallGraph,
    decisions: &Decisions,
    includes_callers: bool,
) -> Vec<(UnitId, Synchronization)> {
    let is_whole = |unit: &UnitId| decisions.get(unit).is_some_and(|decision| decision.is_whole());
    let offloaded = decisions.iter().filter(|(_, decision)| !decision.kernels.is_empty()).map(|(unit, _)| *unit);
    let mut synchronized: FxHashSet<UnitId> =
        if includes_callers { call_graph.list_reaching(offloaded) } else { offloaded.collect() };
    let can_synchronize = |unit: &UnitId| !is_whole(unit) && call_graph.check_modifiable(*unit).is_ok();
    synchronized.retain(can_synchronize);

    let list_regions = |unit: &UnitId| decisions.get(unit).map(|decision| decision.list_regions()).unwrap_or_default();
    let mut host_procedures: Vec<UnitId> = synchronized.iter().copied().collect();
    let mut visited = synchronized.clone();
    while let Some(unit) = host_procedures.pop() {
        let body = &call_graph.bodies[&unit];
        if can_synchronize(&unit) && body.accesses_nonlocal_array() {
            synchronized.insert(unit);
        }
        let callees = body.list_host_callees(&list_regions(&unit)).into_iter();
        let is_unmanaged = |callee: &UnitId| !is_whole(callee) && !call_graph.bodies[callee].calls_runtime();
        host_procedures.extend(callees.filter(|callee| is_unmanaged(callee) && visited.insert(*callee)));
    }

    // A procedure that calls the `fortile` module decides by itself which copy is valid.
    let is_coherent =
        |unit: UnitId| synchronized.contains(&unit) || is_whole(&unit) || call_graph.bodies[&unit].calls_runtime();
    let mut synchronizations = vec![];
    for (unit, body) in call_graph.bodies.iter().filter(|(unit, _)| synchronized.contains(unit)) {
        let planned = body.plan_synchronization(&list_regions(unit), &is_coherent);
        synchronizations.extend(planned.into_iter().map(|synchronization| (*unit, synchronization)));
    }
    synchronizations
}
