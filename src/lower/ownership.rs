//! Which work-items and work-groups execute an access.

use super::allocated::AllocatedKernel;
use crate::analysis::{Access, Conflict, Formula};
use crate::ir::{Expr, Kernel, Node, Space, Statement, Tag};

pub const WORK_GROUP_AXES: [Tag; 3] = [Tag::Group(0), Tag::Group(1), Tag::Group(2)];
pub const WORK_ITEM_AXES: [Tag; 3] = [Tag::WorkItem(0), Tag::WorkItem(1), Tag::WorkItem(2)];
pub const AXES: [Tag; 6] =
    [Tag::Group(0), Tag::Group(1), Tag::Group(2), Tag::WorkItem(0), Tag::WorkItem(1), Tag::WorkItem(2)];

/// The iname that counts along an axis, if such a loop is among the ancestors.
pub fn find_iname_along(kernel: &Kernel, ancestors: &[&Node], axis: Tag) -> Option<Expr> {
    let mut loops = ancestors.iter().filter_map(|node| node.as_loop());
    loops.find(|loop_node| kernel.tag(&loop_node.iname) == axis).map(|loop_node| Expr::iname(loop_node.iname.clone()))
}

/// Whether each index along `axis` has its own instance of memory in `space`.
pub fn is_replicated_along(space: Space, axis: Tag) -> bool {
    matches!((space, axis), (Space::Private, Tag::WorkItem(_)) | (Space::Private | Space::Local, Tag::Group(_)))
}

/// The axes along which some loop in `body` runs.
pub fn list_used_axes(kernel: &Kernel, body: &[Node], candidates: &[Tag]) -> Vec<Tag> {
    let is_along =
        |node: &Node, axis: Tag| node.as_loop().is_some_and(|loop_node| kernel.tag(&loop_node.iname) == axis);
    candidates
        .iter()
        .copied()
        .filter(|axis| body.iter().any(|node| node.any(&|inner| is_along(inner, *axis))))
        .collect()
}

impl AllocatedKernel {
    /// Whether `statement`, outside a loop along `axis`, runs at every index, because each has its own instance of the
    /// target. Otherwise it runs only at index zero.
    pub fn is_repeated_along(&self, statement: &Statement, axis: Tag) -> bool {
        statement
            .target()
            .and_then(|target| self.space(&target.variable))
            .is_some_and(|space| is_replicated_along(space, axis))
    }

    /// Whether `statement` is a copy from global to local memory that may complete as late as the next barrier.
    pub fn is_async_copy(&self, statement: &Statement) -> bool {
        let space = |reference: Option<&crate::ir::Ref>| self.space(&reference?.variable);
        statement.is_async_prefetch
            && space(statement.target()) == Some(Space::Local)
            && space(statement.value().and_then(Expr::as_load)) == Some(Space::Global)
    }

    /// The index along `axis` that executes `access`. `None` means every index.
    fn get_executing_index(&self, access: &Access, axis: Tag) -> Option<Expr> {
        let is_repeated = access.control_depth.is_some() || self.is_repeated_along(access.cursor.statement, axis);
        find_iname_along(&self.kernel, access.ancestors(), axis).or((!is_repeated).then(|| 0.into()))
    }

    /// The condition that both accesses of `conflict` execute at the same index along all `axes`. `unknown` is the
    /// result for an axis along which one of them executes at every index.
    pub fn build_same_index_formula(&self, conflict: &mut Conflict, axes: &[Tag], unknown: bool) -> Formula {
        Formula::all(axes.iter().map(|axis| {
            match (self.get_executing_index(conflict.first, *axis), self.get_executing_index(conflict.second, *axis)) {
                (Some(a), Some(b)) => {
                    Formula::equal(conflict.system.translate_value(&a, 0), conflict.system.translate_value(&b, 1))
                }
                _ => Formula::constant(unknown),
            }
        }))
    }
}

/// Atomic updates with the same operator need no ordering.
pub fn are_compatible_atomics(first: &Access, second: &Access) -> bool {
    first.commutes_with(second) && first.cursor.statement.atomic && second.cursor.statement.atomic
}
