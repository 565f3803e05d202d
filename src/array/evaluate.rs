//! Methods that evaluate a single expression, and the array constructors built on them.

use super::batch::Batch;
use super::element::{Item, Ordered, get_visible_axes, to_i128};
use super::error::create_input_error;
use super::execute::get_device;
use super::expr::Expr;
use super::stored::{Array, shared_methods};
use super::view::Order;
use crate::diag::Result;
use crate::ir::Value;
use crate::runtime::Device;

shared_methods! {
    impl[T: Item] T {
        /// Evaluates the expression into a new array with the memory order of its operands.
        pub fn eval(&self) -> Result<Array<T>> {
            let array = self.empty_like()?;
            array.assign(self).map(|()| array)
        }

        /// Evaluates the expression into a new array with memory order `order`.
        pub fn eval_in(&self, order: Order) -> Result<Array<T>> {
            let node = self.lazy().node?;
            let array = Array::empty_in(get_device(&node)?, get_visible_axes::<T, _>(&node.shape), order)?;
            array.assign(self).map(|()| array)
        }

        /// Allocates an uninitialized array of the same shape and memory order.
        pub fn empty_like(&self) -> Result<Array<T>> {
            let node = self.lazy().node?;
            Array::empty_in(get_device(&node)?, get_visible_axes::<T, _>(&node.shape), node.order.unwrap_or_default())
        }
    }
}

impl<T: Item> Array<T> {
    /// Allocates an array of zeros in C order.
    pub fn zeros(device: &Device, shape: &[usize]) -> Result<Self> {
        Self::full(device, shape, T::decode(&[0; 128][..size_of::<T>()]))
    }

    /// Allocates an array in C order with every element equal to `value`.
    pub fn full(device: &Device, shape: &[usize], value: T) -> Result<Self> {
        let array = Self::empty(device, shape)?;
        array.fill(value).map(|()| array)
    }

    /// Overwrites the elements with `value`, broadcast to the shape of the array.
    pub fn assign(&self, value: impl Into<Expr<T>>) -> Result<()> {
        Batch::new().assign(self, value).run()
    }

    /// Sets every element to `value`.
    pub fn fill(&self, value: T) -> Result<()> {
        self.assign(value)
    }
}

impl<T: Ordered> Array<T> {
    /// Creates the arithmetic sequence from `start` to `stop` (exclusive) with increment `step`.
    pub fn arange(device: &Device, start: T, stop: T, step: T) -> Result<Self> {
        let length = match (start.value(), stop.value(), step.value()) {
            (Value::Real(start), Value::Real(stop), Value::Real(step)) => {
                Some(((stop - start) / step).ceil()).filter(|length| length.is_finite()).map(|length| length as i128)
            }
            _ => (to_i128(stop) - to_i128(start) + to_i128(step) - to_i128(step).signum()).checked_div(to_i128(step)),
        };
        let length = length
            .ok_or_else(|| create_input_error("`arange` requires a finite `start` and `stop`, and a nonzero `step`"))?;
        let positions = Expr::positions(device, &[length.clamp(0, i64::MAX.into()) as usize]);
        match (start.value(), step.value()) {
            (Value::Real(start), Value::Real(step)) => (positions.astype::<f64>() * step + start).astype().eval(),
            (start, step) => (positions * step.as_int() + start.as_int()).astype().eval(),
        }
    }
}
