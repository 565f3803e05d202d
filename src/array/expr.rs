//! Lazy expressions.

use std::marker::PhantomData;
use std::sync::Arc;

use super::element::{Item, Scalar, get_visible_axes};
use super::graph::{Node, Op};
use super::view::{Axes, check_permutation};
use crate::diag::Result;
use crate::ir::{BinaryOp, Type};
use crate::runtime::{Device, Element};

/// A pending computation. It captures the values that its operand arrays had when it was constructed.
///
/// An error such as a shape mismatch is stored in the expression and returned by the call that evaluates it.
#[derive(Clone)]
#[must_use = "an expression does nothing until it is evaluated or assigned"]
pub struct Expr<T> {
    pub(super) node: Result<Arc<Node>>,
    item: PhantomData<T>,
}

impl<T: Item> Expr<T> {
    pub(super) fn new(node: Result<Arc<Node>>) -> Self {
        Self { node, item: PhantomData }
    }

    pub(super) fn lazy(&self) -> Self {
        self.clone()
    }

    /// Applies `build` to the node and its visible rank, or propagates the stored error.
    pub(super) fn and_then<U: Item>(self, build: impl FnOnce(Arc<Node>, usize) -> Result<Arc<Node>>) -> Expr<U> {
        Expr::new(self.node.and_then(|node| {
            let rank = get_visible_axes::<T, _>(&node.shape).len();
            build(node, rank)
        }))
    }

    pub(super) fn unary<U: Item>(self, op: Op) -> Expr<U> {
        self.and_then(|node, _| Node::map(op, U::Part::TYPE, &[&node]))
    }

    pub(super) fn binary<U: Item, V: Item>(self, op: Op, other: Expr<V>) -> Expr<U> {
        self.and_then(|node, _| Node::map(op, U::Part::TYPE, &[&node, &other.node?]))
    }

    /// Returns the shape of the result, or the error stored in the expression.
    pub fn shape(&self) -> Result<&[usize]> {
        Ok(get_visible_axes::<T, _>(&self.node.as_ref().map_err(Clone::clone)?.shape))
    }

    /// Transposes the expression: reverses the order of its axes.
    pub fn t(&self) -> Self {
        self.permuted(&(0..self.shape().map_or(0, <[_]>::len)).rev().collect::<Axes<_>>())
    }

    /// Permutes the axes: axis `k` of the result is axis `axes[k]` of this expression.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        self.lazy().and_then(|node, rank| {
            check_permutation(axes, rank)?;
            let all_axes = 0..node.shape.len();
            let shape: Axes<usize> =
                all_axes.clone().map(|axis| node.shape[*axes.get(axis).unwrap_or(&axis)]).collect();
            node.rearranged(
                all_axes.map(|axis| axes.iter().position(|source_axis| *source_axis == axis).unwrap_or(axis)).collect(),
                &shape,
            )
        })
    }
}

impl Expr<i64> {
    /// The linear index of each element of `shape` in C order. Allocates no memory.
    pub fn positions(device: &Device, shape: &[usize]) -> Self {
        Self::new(Node::positions(Some(device), shape))
    }
}

impl<T: Item> From<T> for Expr<T> {
    fn from(value: T) -> Self {
        let part = |part: &T::Part| Node::scalar(T::Part::TYPE, part.value());
        let first = part(&value.parts()[0]);
        let Some(width) = T::WIDTH else { return Self::new(Ok(first)) };
        // A short vector selects a component by the index along the hidden last axis.
        Self::new((1..).zip(&value.parts()[1..]).try_fold(first, |previous_parts, (index, value)| {
            let operands = [&Node::positions(None, &[width])?, &Node::scalar(Type::I64, index.into())];
            let is_selected = Node::map(Op::Binary(BinaryOp::Eq), bool::TYPE, &operands)?;
            Node::map(Op::Select, T::Part::TYPE, &[&is_selected, &part(value), &previous_parts])
        }))
    }
}

impl<T: Item> From<&Expr<T>> for Expr<T> {
    fn from(expr: &Expr<T>) -> Self {
        expr.clone()
    }
}
