//! The untyped expression graph of pending computations.

use std::sync::Arc;

use smallvec::SmallVec;

use super::error::create_input_error;
use super::storage::Snapshot;
use super::view::{Axes, Order, View};
use crate::diag::Result;
use crate::ir::{BinaryOp, Intrinsic, Type, UnaryOp, Value};
use crate::runtime::Device;

/// Operation count above which an operand is materialized immediately, which bounds the kernel size.
pub(super) const MAX_OPERATIONS: usize = 160;

/// An elementwise operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Call(Intrinsic),
    Cast,
    Select,
    /// `Min` or `Max` that propagates NaN.
    Extreme(BinaryOp),
    /// A power with a constant exponent.
    Power(i32),
    /// 64 random bits from a counter and a key.
    Random,
}

/// The operator of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fold {
    Plain(BinaryOp),
    /// `Min` or `Max` that propagates NaN.
    Extreme(BinaryOp),
}

/// An additional axis of a view that is indexed indirectly. `subscripts` has been checked against `extent`.
#[derive(Clone)]
pub(super) struct Indirect {
    pub subscripts: Arc<Node>,
    pub extent: usize,
    pub stride: isize,
}

pub(super) enum Kind {
    Load(Arc<Snapshot>, View, Option<Indirect>),
    /// The linear offset of each element in a view.
    Position(View),
    /// A host scalar, passed as a kernel argument.
    Scalar(Value),
    /// The operands are broadcast.
    Map(Op, SmallVec<Arc<Node>, 3>),
    /// An axis permutation: element `k` is the result axis of operand axis `k`.
    Rearrange(Arc<Node>, Axes<usize>),
    Reduce(Fold, Arc<Node>, Axes<usize>),
    Scan(Box<Scan>),
    /// A parameter of a scan operator: the accumulator if `true`, otherwise the next term.
    ScanParameter(bool),
}

pub(super) struct Scan {
    pub terms: Arc<Node>,
    pub axis: usize,
    pub initial: Arc<Node>,
    /// An expression of the two `Kind::ScanParameter` nodes.
    pub operator: Arc<Node>,
    pub exclusive: bool,
}

pub(super) struct Node {
    pub kind: Kind,
    pub ty: Type,
    pub shape: Axes<usize>,
    /// `None` if only host scalars are involved.
    pub device: Option<Device>,
    /// The memory order of the operands, which the result inherits.
    pub order: Option<Order>,
    /// Number of operations, with shared subexpressions counted once per use.
    pub operation_count: usize,
    /// Nesting depth of reductions and scans.
    pub reduction_depth: usize,
}

/// Returns the shape to which `first` and `second` both broadcast, by numpy's rule.
pub(super) fn broadcast_shapes(first: &[usize], second: &[usize]) -> Result<Axes<usize>> {
    let (long, short) = if first.len() < second.len() { (second, first) } else { (first, second) };
    let mut shape = Axes::from(long);
    for (extent, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        match (*extent, *other) {
            (1, _) => *extent = *other,
            (a, b) if a == b || b == 1 => {}
            _ => return Err(create_input_error(format!("shapes {first:?} and {second:?} do not match"))),
        }
    }
    Ok(shape)
}

pub(super) fn check_broadcast(from: &[usize], to: &[usize]) -> Result<()> {
    match broadcast_shapes(from, to) {
        Ok(shape) if *shape == *to => Ok(()),
        _ => Err(create_input_error(format!("shape {from:?} cannot be broadcast to {to:?}"))),
    }
}

pub(super) fn check_device(first: &Device, second: &Device) -> Result<()> {
    if first == second {
        Ok(())
    } else {
        Err(create_input_error(format!("the operands are on different devices: {first:?} and {second:?}")))
    }
}

impl Node {
    pub fn leaf(kind: Kind, ty: Type, shape: &[usize], device: Option<&Device>) -> Self {
        Self {
            kind,
            ty,
            shape: shape.into(),
            device: device.cloned(),
            order: None,
            operation_count: 1,
            reduction_depth: 0,
        }
    }

    pub fn scalar(ty: Type, value: Value) -> Arc<Self> {
        Arc::new(Self::leaf(Kind::Scalar(value), ty, &[], None))
    }

    /// Merges the device, memory order, operation count and reduction depth of `operand` into this node.
    pub fn merge_operand(mut self, operand: &Node) -> Result<Self> {
        match (&self.device, &operand.device) {
            (Some(device), Some(other)) => check_device(device, other)?,
            (None, other) => self.device = other.clone(),
            _ => {}
        }
        self.order = self.order.or(operand.order);
        self.operation_count += operand.operation_count;
        self.reduction_depth = self.reduction_depth.max(operand.reduction_depth);
        Ok(self)
    }

    /// Whether the value depends on how the compiler contracts or reassociates floating-point arithmetic.
    pub fn may_round(&self) -> bool {
        match &self.kind {
            Kind::Load(..) | Kind::Position(_) | Kind::Scalar(_) => false,
            Kind::Rearrange(operand, _) => operand.may_round(),
            Kind::Map(op, operands) => {
                let is_exact =
                    !self.ty.is_floating() || matches!(op, Op::Unary(_) | Op::Cast | Op::Select | Op::Extreme(_));
                let is_real_abs = *op == Op::Call(Intrinsic::Abs) && operands[0].ty == self.ty;
                !(is_exact || is_real_abs) || operands.iter().any(|operand| operand.may_round())
            }
            _ => true,
        }
    }
}
