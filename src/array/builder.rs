//! Constructors of graph nodes. They validate shapes, and materialize operands that exceed the operation limit.

use std::sync::Arc;

use smallvec::SmallVec;

use super::error::create_input_error;
use super::execute::materialize;
use super::graph::{Fold, Kind, MAX_OPERATIONS, Node, Op, broadcast_shapes};
use super::view::{Axes, Order, View, count_elements};
use crate::diag::Result;
use crate::ir::{BinaryOp, Type};
use crate::runtime::Device;

const MAX_RANK: usize = 32;

impl Node {
    /// Creates a node whose elements are their linear indices in C order.
    pub fn positions(device: Option<&Device>, shape: &[usize]) -> Result<Arc<Self>> {
        Self::leaf(Kind::Position(View::dense(shape, shape.len(), Order::C)), Type::I64, shape, device).finish()
    }

    /// Validates the rank and size, and materializes the node if it has more than `2 * MAX_OPERATIONS` operations.
    pub fn finish(self) -> Result<Arc<Self>> {
        if self.shape.len() > MAX_RANK {
            return Err(create_input_error(format!(
                "an array has at most {MAX_RANK} axes, found {}",
                self.shape.len()
            )));
        }
        count_elements(&self.shape)?;
        let node = Arc::new(self);
        if node.operation_count > 2 * MAX_OPERATIONS { materialize(&node, None, &mut vec![]) } else { Ok(node) }
    }

    pub fn map(op: Op, ty: Type, operands: &[&Arc<Node>]) -> Result<Arc<Self>> {
        let mut operands: SmallVec<Arc<Node>, 3> = operands.iter().copied().cloned().collect();
        // Materialize the largest operand rather than the result, which broadcasting may make much larger.
        if operands.iter().map(|operand| operand.operation_count).sum::<usize>() >= MAX_OPERATIONS
            && let Some(largest_operand) = operands
                .iter_mut()
                .filter(|operand| operand.device.is_some())
                .max_by_key(|operand| operand.operation_count)
        {
            *largest_operand = materialize(largest_operand, None, &mut vec![])?;
        }
        let mut node = Self::leaf(Kind::ScanParameter(false), ty, &[], None);
        for operand in &operands {
            node.shape = broadcast_shapes(&node.shape, &operand.shape)?;
            node = node.merge_operand(operand)?;
        }
        Self { kind: Kind::Map(op, operands), ..node }.finish()
    }

    /// Maps axis `k` to axis `axes[k]` of `shape`, and broadcasts along the remaining axes.
    pub fn rearranged(self: &Arc<Self>, axes: Axes<usize>, shape: &[usize]) -> Result<Arc<Self>> {
        let is_transposed = axes.first() > axes.last();
        let mut node = Self::leaf(Kind::Rearrange(self.clone(), axes), self.ty, shape, None).merge_operand(self)?;
        if is_transposed {
            node.order = node.order.map(|order| if order == Order::C { Order::Fortran } else { Order::C });
        }
        node.finish()
    }

    /// Inserts `count` axes of extent 1 before axis `position`.
    pub fn with_new_axes(self: &Arc<Self>, position: usize, count: usize) -> Result<Arc<Self>> {
        let mut shape = self.shape.clone();
        shape.splice(position..position, std::iter::repeat_n(1, count));
        self.rearranged(
            (0..self.shape.len()).map(|axis| if axis < position { axis } else { axis + count }).collect(),
            &shape,
        )
    }

    pub fn reduced(self: &Arc<Self>, fold: Fold, axes: Axes<usize>) -> Result<Arc<Self>> {
        let (Fold::Plain(op) | Fold::Extreme(op)) = fold;
        if matches!(op, BinaryOp::Min | BinaryOp::Max) && axes.iter().any(|axis| self.shape[*axis] == 0) {
            return Err(create_input_error(format!(
                "the minimum or maximum of an empty array is undefined: the shape is {:?}",
                self.shape
            )));
        }
        let result_axes = (0..self.shape.len()).filter(|axis| !axes.contains(axis));
        let shape: Axes<usize> = result_axes.map(|axis| self.shape[axis]).collect();
        let node = Self::leaf(Kind::Reduce(fold, self.clone(), axes), self.ty, &shape, None).merge_operand(self)?;
        Self { reduction_depth: node.reduction_depth + 1, ..node }.finish()
    }
}
