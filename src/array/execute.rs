//! Fuses assignments into loop nests and executes them, through temporaries if their operands alias.

use std::sync::Arc;

use super::assignment::Assignment;
use super::compiled::run_nest;
use super::error::create_input_error;
use super::graph::{Kind, Node};
use super::nest::{Materializer, Nest};
use super::storage::Storage;
use super::view::{Order, View, count_elements};
use crate::autoschedule::Choices;
use crate::diag::Result;
use crate::ir::Type;
use crate::runtime::Device;

/// Reductions and scans that were materialized during one evaluation, each with the load of its result.
pub(super) type MaterializedNodes = Vec<(Arc<Node>, Arc<Node>)>;

impl Materializer for MaterializedNodes {
    fn is_materialized(&self, node: &Arc<Node>) -> bool {
        self.iter().any(|(original, _)| Arc::ptr_eq(original, node))
    }

    fn materialize(&mut self, node: &Arc<Node>, device: &Device) -> Result<Arc<Node>> {
        materialize(node, Some(device), self)
    }
}

pub(super) fn allocate(device: &Device, ty: Type, shape: &[usize]) -> Result<Arc<Storage>> {
    Ok(Storage::new(device.allocate(ty, &[count_elements(shape)?])?))
}

/// Creates a node that loads the current contents of `view`.
pub(super) fn load(storage: &Storage, view: &View, rank: usize) -> Node {
    let (memory, kind) = (&storage.memory, Kind::Load(storage.snapshot(), view.clone(), None));
    Node { order: view.infer_order(rank), ..Node::leaf(kind, memory.ty(), &view.shape, Some(memory.device())) }
}

pub(super) fn get_device(node: &Node) -> Result<&Device> {
    node.device
        .as_ref()
        .ok_or_else(|| create_input_error("an expression of host scalars alone has no device to run on"))
}

/// Evaluates `node` into a new array and returns a load of it.
pub(super) fn materialize(
    node: &Arc<Node>,
    device: Option<&Device>,
    materialized: &mut MaterializedNodes,
) -> Result<Arc<Node>> {
    if let Some((_, result)) = materialized.iter().find(|(original, _)| Arc::ptr_eq(original, node)) {
        return Ok(result.clone());
    }
    let storage = allocate(device.map_or_else(|| get_device(node), Ok)?, node.ty, &node.shape)?;
    let view = View::dense(&node.shape, node.shape.len(), node.order.unwrap_or(Order::C));
    let nests = plan_nests(&[Assignment::new(&storage, view.clone(), node.clone())?], &None, materialized)?;
    nests.iter().try_for_each(run_nest)?;
    let result = Arc::new(load(&storage, &view, view.shape.len()));
    materialized.push((node.clone(), result.clone()));
    Ok(result)
}

/// Returns `node` if it is a direct load, and otherwise materializes it.
pub(super) fn materialize_unless_load(node: Arc<Node>) -> Result<Arc<Node>> {
    if matches!(node.kind, Kind::Load(_, _, None)) { Ok(node) } else { materialize(&node, None, &mut vec![]) }
}

/// Returns finalized nests for `assignments`. Each assignment is fused into one of the last 8 nests if possible.
pub(super) fn plan_nests(
    assignments: &[Assignment],
    choices: &Option<Choices>,
    materialized: &mut MaterializedNodes,
) -> Result<Vec<Nest>> {
    let mut order: Vec<usize> =
        (0..assignments.len()).filter(|index| !assignments[*index].view.shape.contains(&0)).collect();
    // Full reductions come first, so that other assignments can be fused into their loops.
    order.sort_by_key(|index| !assignments[*index].view.shape.is_empty());
    let mut nests: Vec<Nest> = vec![];
    'assignments: for index in order {
        for nest in nests.iter_mut().rev().take(8) {
            if nest.try_fuse(&assignments[index], materialized)? {
                continue 'assignments;
            }
        }
        nests.push(Nest::new(&assignments[index], materialized)?);
    }
    for nest in &mut nests {
        nest.finalize();
        nest.form.choices.clone_from(choices);
    }
    Ok(nests)
}

/// Whether a stored operand aliases another operand or store, other than elementwise in the same loops.
fn has_overlap(nests: &[Nest]) -> bool {
    let operands = || nests.iter().flat_map(|nest| &nest.operands);
    nests.iter().any(|nest| {
        nest.form.stores.iter().any(|store| {
            let written = &nest.operands[store.operand];
            operands().filter(|other| other.shares_memory(written)).count() > 1
                || nest.form.stores.iter().filter(|other| other.operand == store.operand).count() > 1
        })
    })
}

pub(super) fn execute_assignments(mut assignments: Vec<Assignment>, choices: &Option<Choices>) -> Result<()> {
    let materialized = &mut MaterializedNodes::new();
    let planned = plan_nests(&assignments, choices, materialized)?;
    if has_overlap(&planned) {
        // Evaluate all values into temporaries, then copy those to their targets in order.
        let mut copies = vec![];
        for assignment in &mut assignments {
            let indices = assignment.indirect.as_mut().map(|indirect| &mut indirect.subscripts);
            for node in [Some(&mut assignment.value), assignment.guard.as_mut(), indices].into_iter().flatten() {
                let storage = allocate(assignment.storage.memory.device(), node.ty, &node.shape)?;
                let view = View::dense(&node.shape, node.shape.len(), node.order.unwrap_or(Order::C));
                let copy = Arc::new(load(&storage, &view, view.shape.len()));
                copies.push(Assignment::new(&storage, view, std::mem::replace(node, copy))?);
            }
        }
        plan_nests(&copies, choices, materialized)?.iter().try_for_each(run_nest)?;
        drop(copies);
        materialized.clear();
        return assignments.into_iter().try_for_each(|assignment| execute_assignments(vec![assignment], &None));
    }
    // After these expressions are dropped, any remaining snapshot belongs to another pending expression.
    let written: Vec<Arc<Storage>> = assignments.into_iter().map(|assignment| assignment.storage).collect();
    materialized.clear();
    written.iter().try_for_each(|storage| storage.prepare_write())?;
    planned.iter().try_for_each(run_nest)
}
