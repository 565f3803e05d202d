//! Proves which loops tagged `simd` can run as vector code. The others run sequentially.

use super::allocated::AllocatedKernel;
use super::launches::Launch;
use crate::analysis::{Access, Conflict, Formula, find_common_loops, group_accesses_by_variable};
use crate::diag::Result;
use crate::ir::{Expr, Name, ProductOrder, Tag, statements};
use crate::transform::nest::wrap;

/// Records the `simd` loops of `launch` whose only loop-carried dependences are reductions into an invariant element.
pub fn mark_vector_loops(allocated: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    let AllocatedKernel { kernel, facts, .. } = allocated;
    if !kernel.tags.values().any(|tag| *tag == Tag::Simd) {
        return Ok(());
    }
    let tree = wrap(&launch.host_nodes, launch.body.clone());
    let cursors = statements(&tree);
    let tagged =
        cursors.iter().flat_map(|cursor| cursor.loops()).filter(|loop_node| kernel.tag(&loop_node.iname) == Tag::Simd);
    let inames: indexmap::IndexSet<&Name> = tagged.map(|loop_node| &loop_node.iname).collect();
    'loops: for iname in inames {
        let loop_cursors: Vec<_> = cursors.iter().filter(|cursor| cursor.is_within(iname)).cloned().collect();
        for (name, accesses) in group_accesses_by_variable(kernel, facts, &loop_cursors) {
            if allocated.private_to_loops.get(&name).is_some_and(|loops| loops.contains(iname))
                && kernel.variables[&name].is_scalar()
            {
                continue;
            }
            for write in accesses.iter().filter(|access| access.is_write) {
                for other in &accesses {
                    if has_carried_dependence(allocated, iname, write, other)? {
                        continue 'loops;
                    }
                }
            }
        }
        launch.function.vector_loops.push(iname.clone());
    }
    Ok(())
}

fn has_carried_dependence(allocated: &AllocatedKernel, iname: &Name, write: &Access, other: &Access) -> Result<bool> {
    let loops = find_common_loops(write.cursor, other.cursor);
    let Some(depth) = loops.iter().position(|loop_node| loop_node.iname == *iname) else { return Ok(false) };
    let is_invariant = |subscript: &Expr| {
        allocated.facts.is_static(subscript)
            && write.cursor.loops().skip(depth).all(|loop_node| !subscript.uses_iname(&loop_node.iname))
    };
    let ty = allocated.kernel.variables[&write.array_ref.variable].ty;
    let may_overflow = write.reduction.is_some_and(|reduction| reduction.is_floating_product(ty))
        && allocated.kernel.product_order != ProductOrder::Unspecified;
    if !may_overflow
        && write.commutes_with(other)
        && write.array_ref == other.array_ref
        && write.array_ref.subscripts.iter().all(is_invariant)
    {
        return Ok(false);
    }
    let Some(mut conflict) = Conflict::in_memory(&allocated.facts, write, other) else { return Ok(false) };
    let iterations = conflict.get_counter_pairs(&loops[..=depth]);
    let different_iterations = Formula::all_equal(&iterations[depth..]).negated();
    conflict.system.is_feasible_with(&Formula::all([Formula::all_equal(&iterations[..depth]), different_iterations]))
}
