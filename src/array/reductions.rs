//! Reductions, products and scans.

use std::sync::Arc;

use super::batch::Evaluate;
use super::element::{Floating, Integer, Item, Number, Ordered, Scalar};
use super::error::create_input_error;
use super::execute::{get_device, materialize_unless_load};
use super::expr::Expr;
use super::graph::{Fold, Kind, Node, Op, Scan};
use super::nest::LONG_ROW_LENGTH;
use super::storage::Snapshot;
use super::stored::shared_methods;
use super::view::{Order, View, check_axis};
use crate::diag::Result;
use crate::ir::{BinaryOp, Intrinsic, Value};

/// Exceeds every index. Added to the index of an extremum so that any NaN has a smaller key.
const NON_NAN_OFFSET: i64 = 1 << 62;

impl<T: Item> Expr<T> {
    /// Reduces along `axis`, or along all axes if it is `None`.
    fn reduce(self, fold: Fold, axis: Option<usize>) -> Self {
        self.and_then(|node, rank| {
            axis.map_or(Ok(()), |axis| check_axis(axis, rank))?;
            node.reduced(fold, axis.map_or(0..rank, |axis| axis..axis + 1).collect())
        })
    }
}

impl<T: Ordered> Expr<T> {
    /// Returns the index of the first NaN, or else of the first minimum or maximum.
    fn find_extremum_index(mut self, op: BinaryOp, axis: Option<usize>) -> Expr<i64> {
        // An expression that is compiled twice may round differently each time, and then differ from its own extremum.
        if self.node.as_ref().is_ok_and(|node| node.may_round()) {
            self = self.and_then(|node, _| materialize_unless_load(node));
        }
        let key = match self.as_large_contiguous_array().filter(|_| axis.is_none()) {
            Some(array) => Self::reduce_key_by_rows(array, op).unwrap_or_else(|error| Expr::new(Err(error))),
            None => {
                let positions = self.clone().and_then(|node, rank| match axis {
                    None => Node::positions(None, &node.shape),
                    Some(axis) => check_axis(axis, rank)
                        .and_then(|()| Node::positions(None, &node.shape[axis..=axis]))?
                        .with_new_axes(1, rank - 1 - axis),
                });
                self.reduce_extremum_and_key(positions, [NON_NAN_OFFSET, i64::MAX], op, axis).1
            }
        };
        if T::TYPE.is_floating() { key & (NON_NAN_OFFSET - 1) } else { key }
    }

    /// Returns the extremum ignoring NaN, and the minimum key: the index of a NaN, or the index of the extremum plus
    /// `non_nan_offset`.
    fn reduce_extremum_and_key<R: Integer>(
        self,
        positions: Expr<R>,
        [non_nan_offset, no_match_key]: [R; 2],
        op: BinaryOp,
        axis: Option<usize>,
    ) -> (Self, Expr<R>) {
        let extremum = self.clone().reduce(Fold::Plain(op), axis);
        let is_extremum = self.equals(axis.map_or(extremum.clone(), |axis| extremum.insert_axis(axis)));
        let key = match T::TYPE.is_floating() {
            true => (self.unary::<bool>(Op::Call(Intrinsic::IsNan))).select::<R>(
                &positions,
                is_extremum.select::<R>(&positions + Expr::from(non_nan_offset), no_match_key),
            ),
            false => is_extremum.select::<R>(positions, no_match_key),
        };
        (extremum, key.reduce(Fold::Plain(BinaryOp::Min), axis))
    }

    /// Returns the snapshot and offset of a contiguous array in C order that is large enough (64 MiB) for a second pass
    /// to cost more than extra launches.
    fn as_large_contiguous_array(&self) -> Option<(&Node, &Arc<Snapshot>, isize)> {
        let node = self.node.as_ref().ok()?;
        let Kind::Load(snapshot, view, None) = &node.kind else { return None };
        let is_large = view.shape.iter().product::<usize>() * T::TYPE.bytes() >= 1 << 26;
        (is_large && view.is_dense(view.shape.len(), Order::C)).then_some((node, snapshot, view.offset))
    }

    /// Splits the array into rows whose second pass hits the cache, and then reduces the per-row results.
    fn reduce_key_by_rows((node, snapshot, offset): (&Node, &Arc<Snapshot>, isize), op: BinaryOp) -> Result<Expr<i64>> {
        let (device, length) = (get_device(node)?, node.shape.iter().product::<usize>());
        // Rows overlap by the remainder, so that the last row ends at the end of the array.
        let steps = (LONG_ROW_LENGTH * 3 / 2..=LONG_ROW_LENGTH * 2).rev().step_by(32);
        let step = steps.min_by_key(|step| length % step).unwrap_or(LONG_ROW_LENGTH);
        let shape = [length / step, step + length % step];
        let view = View { offset, shape: shape[..].into(), strides: [step as isize, 1][..].into() };
        let rows =
            Self::new(Node::leaf(Kind::Load(snapshot.clone(), view, None), T::TYPE, &shape, Some(device)).finish());
        let (column_keys, non_nan_offset) = (Expr::positions(device, &shape[1..]).astype::<i32>(), 1 << 30);
        let (extrema, keys) =
            rows.reduce_extremum_and_key(column_keys, [non_nan_offset, i32::MAX], op, Some(1)).eval()?;
        let column_keys = keys.astype::<i64>();
        let keys = keys
            .lt(non_nan_offset)
            .select::<i64>(&column_keys, &column_keys + (NON_NAN_OFFSET - i64::from(non_nan_offset)))
            + Expr::positions(device, &shape[..1]) * step as i64;
        let mut is_candidate = extrema.equals(extrema.lazy().reduce(Fold::Plain(op), None));
        if T::TYPE.is_floating() {
            is_candidate = is_candidate | keys.lt(NON_NAN_OFFSET);
        }
        Ok(is_candidate.select::<i64>(keys, i64::MAX).min())
    }
}

impl<T: Floating> Expr<T> {
    fn compute_mean(self, axis: Option<usize>) -> Self {
        let count =
            self.shape().map_or(0, |shape| axis.map_or(shape.iter().product(), |axis| *shape.get(axis).unwrap_or(&0)));
        let count = Node::scalar(T::TYPE, Value::Int(count as i64).convert(T::TYPE));
        self.reduce(Fold::Plain(BinaryOp::Add), axis) / Self::new(Ok(count))
    }
}

impl<T: Scalar> Expr<T> {
    fn build_scan(
        self,
        axis: usize,
        initial: Self,
        operator: impl FnOnce(Self, Self) -> Self,
        exclusive: bool,
    ) -> Self {
        let parameter =
            |is_carry| Self::new(Ok(Arc::new(Node::leaf(Kind::ScanParameter(is_carry), T::TYPE, &[], None))));
        self.and_then(|terms, rank| {
            check_axis(axis, rank)?;
            let (initial, operator) = (initial.node?, operator(parameter(true), parameter(false)).node?);
            if !initial.shape.is_empty() || !operator.shape.is_empty() {
                return Err(create_input_error(format!(
                    "`initial` and the result of `operator` must be scalars, found shapes {:?} and {:?}",
                    initial.shape, operator.shape
                )));
            }
            let node = Node::leaf(Kind::ScanParameter(false), T::TYPE, &terms.shape, None);
            let node = node.merge_operand(&terms)?.merge_operand(&initial)?.merge_operand(&operator)?;
            let kind = Kind::Scan(Box::new(Scan { terms, axis, initial, operator, exclusive }));
            Node { kind, reduction_depth: node.reduction_depth + 1, ..node }.finish()
        })
    }
}

macro_rules! reductions {
    ($result:ty: $($(#[$doc:meta])* $full:ident $per_axis:ident = $method:ident($($argument:expr)?);)*) => {$(
        #[doc = concat!("The `", stringify!($full), "` reduction over all elements.")]
        $(#[$doc])*
        pub fn $full(&self) -> Expr<$result> {
            self.lazy().$method($($argument,)? None)
        }

        #[doc = concat!("The `", stringify!($full), "` reduction along `axis`.")]
        $(#[$doc])*
        pub fn $per_axis(&self, axis: usize) -> Expr<$result> {
            self.lazy().$method($($argument,)? Some(axis))
        }
    )*};
}

shared_methods! {
    impl[T: Number] T {
        reductions! { T:
            sum sum_axis = reduce(Fold::Plain(BinaryOp::Add));
            product product_axis = reduce(Fold::Plain(BinaryOp::Mul));
        }
    }

    impl[T: Floating] T {
        reductions! { T: mean mean_axis = compute_mean(); }
    }

    impl[T: Ordered] T {
        reductions! { T:
            /// Propagates NaN. An empty operand is an error.
            min min_axis = reduce(Fold::Extreme(BinaryOp::Min));
            /// Propagates NaN. An empty operand is an error.
            max max_axis = reduce(Fold::Extreme(BinaryOp::Max));
        }
        reductions! { i64:
            /// The index, in C order, of the first NaN or else the first minimum.
            argmin argmin_axis = find_extremum_index(BinaryOp::Min);
            /// The index, in C order, of the first NaN or else the first maximum.
            argmax argmax_axis = find_extremum_index(BinaryOp::Max);
        }
    }

    impl[] bool {
        reductions! { bool:
            any any_axis = reduce(Fold::Plain(BinaryOp::Or));
            all all_axis = reduce(Fold::Plain(BinaryOp::And));
        }
    }

    impl[T: Number + Scalar] T {
        /// Contracts the last axis of `self` with the first axis of `other`: the inner product of vectors (without
        /// conjugation), or a matrix product.
        pub fn dot(&self, other: impl Into<Expr<T>>) -> Expr<T> {
            self.lazy().and_then(|left, rank| {
                let right = other.into().node?;
                if rank == 0 || left.shape.last() != right.shape.first() {
                    return Err(create_input_error(format!("the inner dimensions of shapes {:?} and {:?} do not match in `dot`", left.shape, right.shape)));
                }
                let left = if right.shape.len() > 1 { left.with_new_axes(rank, right.shape.len() - 1)? } else { left };
                Node::map(Op::Binary(BinaryOp::Mul), T::TYPE, &[&left, &right])?
                    .reduced(Fold::Plain(BinaryOp::Add), [rank - 1].into())
            })
        }

        /// The outer product. The axes of `other` come last.
        pub fn outer(&self, other: impl Into<Expr<T>>) -> Expr<T> {
            let other = other.into();
            self.lazy().and_then::<T>(|left, rank| left.with_new_axes(rank, other.shape()?.len())) * other
        }

        /// The inclusive prefix sums along `axis`.
        pub fn cumsum(&self, axis: usize) -> Expr<T> {
            let zero = Expr::new(Ok(Node::scalar(T::TYPE, Value::Int(0).convert(T::TYPE))));
            self.lazy().build_scan(axis, zero, |total, term| total + term, false)
        }
    }

    impl[T: Scalar] T {
        /// Element `i` along the axis combines `initial` and the elements up to `i`, in order.
        /// The operator must be associative; it need not be commutative.
        pub fn inclusive_scan(&self, axis: usize, initial: impl Into<Expr<T>>, operator: impl FnOnce(Expr<T>, Expr<T>) -> Expr<T>) -> Expr<T> {
            self.lazy().build_scan(axis, initial.into(), operator, false)
        }

        /// Like `inclusive_scan`, with the elements before `i`.
        pub fn exclusive_scan(&self, axis: usize, initial: impl Into<Expr<T>>, operator: impl FnOnce(Expr<T>, Expr<T>) -> Expr<T>) -> Expr<T> {
            self.lazy().build_scan(axis, initial.into(), operator, true)
        }
    }
}
