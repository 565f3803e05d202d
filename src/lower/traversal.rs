//! Traversal and mutation of `Op` and `HostOp` trees. Only this file lists the children of each variant.

use super::plan::{HostOp, Op};
use crate::ir::{Expr, Ref};

/// A tree of operations, in which each operation has at most two nested blocks.
pub trait OpTree: Sized {
    /// The nested blocks, padded with empty ones. That of a native instruction is its portable form.
    fn blocks(&self) -> [&[Self]; 2];

    fn blocks_mut(&mut self) -> Vec<&mut Vec<Self>>;

    /// The expressions that this operation evaluates, without those of its blocks.
    fn exprs(&self) -> Vec<&Expr>;

    fn children(&self) -> impl DoubleEndedIterator<Item = &Self> {
        self.blocks().into_iter().flatten()
    }

    /// Whether `predicate` holds for this operation or a descendant.
    fn any(&self, predicate: &impl Fn(&Self) -> bool) -> bool {
        predicate(self) || self.children().any(|child| child.any(predicate))
    }

    /// Replaces each nested block by the result of `rewrite`.
    fn map_blocks(mut self, mut rewrite: impl FnMut(Vec<Self>) -> Vec<Self>) -> Self {
        self.blocks_mut().into_iter().for_each(|block| *block = rewrite(std::mem::take(block)));
        self
    }
}

/// Iterates over `ops` and their descendants in preorder.
pub fn walk_ops<T: OpTree>(ops: &[T]) -> impl Iterator<Item = &T> {
    let mut stack: Vec<&T> = ops.iter().rev().collect();
    std::iter::from_fn(move || stack.pop().inspect(|op| stack.extend(T::children(op).rev())))
}

/// Visits every subexpression of `ops` and their descendants in preorder.
pub fn walk_exprs<'a, T: OpTree>(ops: &'a [T], visit: &mut impl FnMut(&'a Expr)) {
    walk_ops(ops).flat_map(T::exprs).for_each(|expr| expr.walk(visit));
}

/// Applies `mutate` to `ops` and their descendants in postorder.
pub fn mutate_ops<T: OpTree>(ops: &mut [T], mutate: &mut impl FnMut(&mut T)) {
    for op in ops {
        op.blocks_mut().into_iter().for_each(|block| mutate_ops(block, mutate));
        mutate(op);
    }
}

impl OpTree for Op {
    fn blocks(&self) -> [&[Op]; 2] {
        match self {
            Op::Let { body, .. } | Op::Loop { body, .. } | Op::Native { portable: body, .. } => [body, &[]],
            Op::If { body, otherwise, .. } => [body, otherwise],
            Op::Store { .. } | Op::Atomic { .. } | Op::Barrier { .. } => [&[], &[]],
        }
    }

    fn blocks_mut(&mut self) -> Vec<&mut Vec<Op>> {
        match self {
            Op::Let { body, .. } | Op::Loop { body, .. } | Op::Native { portable: body, .. } => vec![body],
            Op::If { body, otherwise, .. } => vec![body, otherwise],
            Op::Store { .. } | Op::Atomic { .. } | Op::Barrier { .. } => vec![],
        }
    }

    fn exprs(&self) -> Vec<&Expr> {
        match self {
            Op::Store { target, value } | Op::Atomic { target, value, .. } => {
                target.subscripts.iter().chain([value]).collect()
            }
            Op::Let { value, .. } | Op::If { condition: value, .. } => vec![value],
            Op::Loop { lower, upper, condition, .. } => std::iter::once(lower).chain(upper).chain(condition).collect(),
            Op::Barrier { .. } | Op::Native { .. } => vec![],
        }
    }
}

impl Op {
    /// Replaces each expression of `exprs` by the result of `rewrite`.
    pub fn rewrite_own_exprs(&mut self, mut rewrite: impl FnMut(&Expr) -> Expr) {
        let replace = |expr: &mut Expr| *expr = rewrite(expr);
        match self {
            Op::Store { target, value } | Op::Atomic { target, value, .. } => {
                target.subscripts.iter_mut().chain([value]).for_each(replace);
            }
            Op::Let { value, .. } | Op::If { condition: value, .. } => std::iter::once(value).for_each(replace),
            Op::Loop { lower, upper, condition, .. } => {
                std::iter::once(lower).chain(upper).chain(condition).for_each(replace);
            }
            Op::Barrier { .. } | Op::Native { .. } => {}
        }
    }

    /// The destination of a store or an atomic update.
    pub fn target(&self) -> Option<&Ref> {
        if let Op::Store { target, .. } | Op::Atomic { target, .. } = self { Some(target) } else { None }
    }

    /// Replaces the destination of a store or an atomic update, if `rewrite` returns one.
    pub fn rewrite_target(&mut self, rewrite: impl FnOnce(&Ref) -> Option<Ref>) {
        if let Op::Store { target, .. } | Op::Atomic { target, .. } = self
            && let Some(replacement) = rewrite(target)
        {
            *target = replacement;
        }
    }

    /// Whether this operation is or contains a barrier.
    pub fn has_barrier(&self) -> bool {
        self.any(&|op| matches!(op, Op::Barrier { .. }))
    }
}

impl OpTree for HostOp {
    fn blocks(&self) -> [&[HostOp]; 2] {
        if let HostOp::Loop { body, .. } | HostOp::If { body, .. } = self { [body, &[]] } else { [&[], &[]] }
    }

    fn blocks_mut(&mut self) -> Vec<&mut Vec<HostOp>> {
        if let HostOp::Loop { body, .. } | HostOp::If { body, .. } = self { vec![body] } else { vec![] }
    }

    fn exprs(&self) -> Vec<&Expr> {
        match self {
            HostOp::Assign { value, .. } | HostOp::If { condition: value, .. } => vec![value],
            HostOp::Fetch { from, .. } => from.subscripts.iter().collect(),
            HostOp::Loop { lower, upper, condition, .. } => {
                std::iter::once(lower).chain(upper).chain(condition).collect()
            }
            HostOp::Launch { groups, .. } => groups.iter().collect(),
            HostOp::Stop { .. } => vec![],
        }
    }
}
