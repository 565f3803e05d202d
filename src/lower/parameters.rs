//! Derives the parameters and declarations of a device function from its body.

use indexmap::{IndexMap, IndexSet};

use super::allocated::AllocatedKernel;
use super::launches::Launch;
use super::traversal::{OpTree, walk_ops};
use super::{BufferUse, Storage, layout};
use crate::diag::Result;
use crate::ir::{ExprKind, Name, Space, Type};

/// Sets the buffers, scalars and storage of the function of `launch`.
pub fn collect_parameters(allocated: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    let (mut written, mut scalars) = (IndexMap::<Name, bool>::new(), IndexSet::new());
    let host_inames = launch.list_host_inames();
    let is_passed_by_value =
        |name: &Name| !allocated.kernel.variables.contains_key(name) || allocated.space(name).is_none();
    for op in walk_ops(&launch.function.body) {
        written.extend(op.target().map(|target| (target.variable.clone(), true)));
        for expr in op.exprs() {
            expr.walk(&mut |part| match part.kind() {
                ExprKind::Iname(name) if host_inames.contains(&name) => drop(scalars.insert(part.clone())),
                ExprKind::Load(reference) if is_passed_by_value(&reference.variable) => {
                    scalars.insert(part.clone());
                }
                ExprKind::Load(reference) => drop(written.entry(reference.variable.clone()).or_default()),
                _ => {}
            });
        }
    }
    let position = |name: &str| allocated.kernel.variables.get_index_of(name);
    written.sort_by_cached_key(|name, _| position(name));
    scalars.sort_by_cached_key(|scalar| scalar.as_load().map(|reference| position(&reference.variable)));
    let (mut buffers, mut storage) = (vec![], vec![]);
    for (name, written) in written {
        match allocated.kernel.variables.get(&name).map(|variable| (variable, allocated.space(&name))) {
            Some((variable, Some(space @ (Space::Private | Space::Local)))) => {
                let length = layout::length(variable).and_then(|length| length.as_int()).unwrap_or(1).max(1) as usize;
                let length = (space == Space::Local || !variable.is_scalar()).then_some(length);
                storage.push(Storage { name, ty: variable.ty, space, length });
            }
            entry => {
                buffers.push(BufferUse { name, ty: entry.map_or(Type::I32, |(variable, _)| variable.ty), written })
            }
        }
    }
    let function = &mut launch.function;
    (function.buffers, function.scalars, function.storage) = (buffers, scalars.into_iter().collect(), storage);
    Ok(())
}
