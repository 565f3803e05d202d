//! Gather and scatter by index arrays.

use std::sync::Arc;

use super::assignment::Assignment;
use super::batch::{Batch, Evaluate};
use super::element::{Integer, Item, Number, Ordered, Scalar};
use super::error::create_input_error;
use super::execute::{get_device, materialize_unless_load};
use super::expr::Expr;
use super::graph::{Indirect, Kind, Node, check_device};
use super::stored::{Array, shared_methods};
use super::view::{View, check_axis};
use crate::diag::Result;
use crate::ir::BinaryOp;

/// Materialized indices with their minimum and maximum, or no range if they are empty.
struct Indices {
    node: Arc<Node>,
    range: Option<[i128; 2]>,
}

impl Indices {
    /// Materializes `indices` and reads their range, which synchronizes with the device.
    fn evaluate<I: Integer>(indices: Expr<I>) -> Result<Self> {
        let node = materialize_unless_load(indices.node?)?;
        if node.shape.contains(&0) {
            return Ok(Self { node, range: None });
        }
        let indices = Expr::<I>::new(Ok(node.clone()));
        let (minimum, maximum) = (indices.min(), indices.max()).eval()?;
        let range = Some([minimum.item()?, maximum.item()?].map(super::element::to_i128));
        Ok(Self { node, range })
    }

    /// Checks the indices against `axis`. Returns a view in which their axes replace it, and the indirect subscript.
    fn index_view(&self, view: &View, axis: usize, rank: usize) -> Result<(View, Indirect)> {
        check_axis(axis, rank)?;
        let mut view = view.clone();
        let (extent, stride) = (view.shape.remove(axis), view.strides.remove(axis));
        if let Some(index) = self.range.into_iter().flatten().find(|index| !(0..extent as i128).contains(index)) {
            return Err(create_input_error(format!("index {index} is outside axis {axis} of extent {extent}")));
        }
        let subscripts = self.node.with_new_axes(self.node.shape.len(), view.shape.len() - axis)?;
        view.shape.insert_from_slice_copy(axis, &self.node.shape);
        view.strides.splice(axis..axis, self.node.shape.iter().map(|_| 0));
        Ok((view, Indirect { subscripts, extent, stride }))
    }

    fn take<T: Item>(&self, source: Expr<T>, axis: usize) -> Expr<T> {
        source.and_then(|source, rank| {
            let source = materialize_unless_load(source)?;
            let Kind::Load(snapshot, view, _) = &source.kind else { return Ok(source) };
            let (view, indirect) = self.index_view(view, axis, rank)?;
            let (shape, subscripts) = (view.shape.clone(), indirect.subscripts.clone());
            Node::leaf(Kind::Load(snapshot.clone(), view, Some(indirect)), source.ty, &shape, None)
                .merge_operand(&source)?
                .merge_operand(&subscripts)?
                .finish()
        })
    }

    fn create_assignment<T: Item>(&self, array: &Array<T>, values: Expr<T>) -> Result<Assignment> {
        check_device(array.device(), get_device(&self.node)?)?;
        let (view, indirect) = self.index_view(&array.view, 0, array.ndim())?;
        Ok(Assignment { indirect: Some(indirect), ..Assignment::new(&array.storage, view, values.node?)? })
    }

    fn update<T: Item>(&self, array: &Array<T>, op: BinaryOp, values: Expr<T>) -> Result<()> {
        Batch::new()
            .push(self.create_assignment(array, values).map(|assignment| Assignment { update: Some(op), ..assignment }))
            .run()
    }

    /// Returns a mask that is true for the last occurrence of each index into the first axis of `array`.
    fn find_last_occurrences<T: Item>(&self, array: &Array<T>) -> Result<Expr<bool>> {
        check_axis(0, array.ndim())?;
        // Only the indexed elements are accessed, so the cost is independent of the array length.
        let last_positions = Array::<i64>::empty(array.device(), &array.shape()[..1])?;
        let positions = Expr::positions(array.device(), &self.node.shape);
        self.update(&last_positions, BinaryOp::Min, (-1).into())?;
        self.update(&last_positions, BinaryOp::Max, positions.clone())?;
        Ok(self.take(last_positions.lazy(), 0).equals(positions))
    }

    fn put<T: Item>(&self, array: &Array<T>, values: Expr<T>, is_last: &Expr<bool>) -> Result<()> {
        let guard = is_last.node.clone()?.with_new_axes(self.node.shape.len(), array.view.shape.len() - 1)?;
        Batch::new()
            .push(
                self.create_assignment(array, values).map(|assignment| Assignment { guard: Some(guard), ..assignment }),
            )
            .run()
    }
}

shared_methods! {
    impl[T: Item] T {
        /// Gathers along the first axis. Synchronizes with the device to check the bounds of `indices`.
        pub fn take<I: Integer>(&self, indices: impl Into<Expr<I>>) -> Expr<T> {
            self.take_axis(0, indices)
        }

        /// Gathers along `axis`, which the axes of `indices` replace.
        pub fn take_axis<I: Integer>(&self, axis: usize, indices: impl Into<Expr<I>>) -> Expr<T> {
            Indices::evaluate(indices.into()).map_or_else(|error| Expr::new(Err(error)), |indices| indices.take(self.lazy(), axis))
        }
    }

    impl[T: Ordered] T {
        /// The minimum of the elements selected by `indices`.
        pub fn subset_min<I: Integer>(&self, indices: impl Into<Expr<I>>) -> Expr<T> {
            self.take(indices).min()
        }

        /// The maximum of the elements selected by `indices`.
        pub fn subset_max<I: Integer>(&self, indices: impl Into<Expr<I>>) -> Expr<T> {
            self.take(indices).max()
        }
    }
}

impl<T: Item> Array<T> {
    /// Scatters `values` along the first axis. For duplicate indices, the last value is stored.
    /// Nothing is written if an index is out of range.
    pub fn put<I: Integer>(&self, indices: impl Into<Expr<I>>, values: impl Into<Expr<T>>) -> Result<()> {
        let indices = Indices::evaluate(indices.into())?;
        indices.put(self, values.into(), &indices.find_last_occurrences(self)?)
    }
}

impl<T: Number + Scalar> Array<T> {
    /// Like `put`, but accumulates: every value is added to its element.
    pub fn put_add<I: Integer>(&self, indices: impl Into<Expr<I>>, values: impl Into<Expr<T>>) -> Result<()> {
        Indices::evaluate(indices.into())?.update(self, BinaryOp::Add, values.into())
    }
}

/// For each pair of a source and a destination, `destination[to[i]] = source[from[i]]`. Slice a source to offset it.
///
/// The indices are checked once for all pairs before any write, and all sources are read before any write.
pub fn multi_take_put<T: Item, I: Integer>(
    pairs: &[(Array<T>, Array<T>)],
    from: impl Into<Expr<I>>,
    to: impl Into<Expr<I>>,
) -> Result<()> {
    let (from, to) = (Indices::evaluate(from.into())?, Indices::evaluate(to.into())?);
    let Some((_, first)) = pairs.first() else { return Ok(()) };
    let is_last = to.find_last_occurrences(first)?;
    let values: Vec<Expr<T>> = pairs.iter().map(|(source, _)| from.take(source.lazy(), 0)).collect();
    let transfers = || pairs.iter().map(|(_, destination)| destination).zip(values.iter().cloned());
    transfers().try_for_each(|(destination, values)| to.create_assignment(destination, values).map(drop))?;
    transfers().try_for_each(|(destination, values)| to.put(destination, values, &is_last))
}
