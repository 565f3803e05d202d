//! Arrays in device memory, and views of them.

use std::marker::PhantomData;
use std::sync::Arc;

use ndarray::{Slice, SliceInfoElem};

use super::element::{Item, Scalar, get_visible_axes};
use super::error::create_input_error;
use super::execute::{allocate, load};
use super::expr::Expr;
use super::storage::Storage;
use super::view::{Axes, Order, View, check_axis, check_permutation, count_elements};
use crate::diag::Result;
use crate::runtime::{Device, DeviceArray, Element};

/// A device array or a view of one. Clones and views share memory. An array of rank 0 is a device scalar.
#[derive(Clone)]
pub struct Array<T> {
    pub(super) storage: Arc<Storage>,
    pub(super) view: View,
    item: PhantomData<T>,
}

impl<T: Item> Array<T> {
    /// Allocates an uninitialized array in C order.
    pub fn empty(device: &Device, shape: &[usize]) -> Result<Self> {
        Self::empty_in(device, shape, Order::C)
    }

    /// Allocates an uninitialized array with memory order `order`.
    pub fn empty_in(device: &Device, shape: &[usize], order: Order) -> Result<Self> {
        let full_shape: Axes<usize> = shape.iter().copied().chain(T::WIDTH).collect();
        Ok(Self::from_storage(
            allocate(device, T::Part::TYPE, &full_shape)?,
            View::dense(&full_shape, shape.len(), order),
        ))
    }

    pub(super) fn from_storage(storage: Arc<Storage>, view: View) -> Self {
        Self { storage, view, item: PhantomData }
    }

    fn with_view(&self, view: View) -> Self {
        Self::from_storage(self.storage.clone(), view)
    }

    /// Returns the device that holds the array.
    pub fn device(&self) -> &Device {
        self.storage.memory.device()
    }

    /// Returns the extent of each axis.
    pub fn shape(&self) -> &[usize] {
        get_visible_axes::<T, _>(&self.view.shape)
    }

    /// Returns the number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether the array has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether the elements are contiguous in memory order `order`.
    pub fn is_dense(&self, order: Order) -> bool {
        self.view.is_dense(self.ndim(), order)
    }

    /// Returns an expression that captures the current contents.
    pub fn lazy(&self) -> Expr<T> {
        Expr::new(load(&self.storage, &self.view, self.ndim()).finish())
    }

    /// Returns the view that ndarray's `s![..]` selects.
    pub fn slice(&self, slices: impl AsRef<[SliceInfoElem]>) -> Result<Self> {
        Ok(self.with_view(self.view.sliced(slices.as_ref(), self.ndim())?))
    }

    /// Returns a view in which `axis` is restricted to `slice`.
    pub fn slice_axis(&self, axis: usize, slice: impl Into<Slice>) -> Result<Self> {
        check_axis(axis, self.ndim())?;
        let mut slices = vec![SliceInfoElem::from(..); self.ndim()];
        slices[axis] = slice.into().into();
        self.slice(slices)
    }

    /// Returns a view in which `axis` is reversed.
    pub fn reversed(&self, axis: usize) -> Result<Self> {
        self.slice_axis(axis, Slice::new(0, None, -1))
    }

    /// Returns the transposed view, with the order of the axes reversed.
    pub fn t(&self) -> Self {
        self.with_view(self.view.permuted(&(0..self.ndim()).rev().collect::<Axes<_>>()))
    }

    /// A view whose axis `k` is axis `axes[k]` of this array.
    pub fn permuted(&self, axes: &[usize]) -> Result<Self> {
        check_permutation(axes, self.ndim())?;
        Ok(self.with_view(self.view.permuted(axes)))
    }

    /// Returns a view with shape `shape`. The array must be contiguous in memory order `order`.
    pub fn reshaped(&self, shape: &[usize], order: Order) -> Result<Self> {
        if count_elements(shape)? != self.len() {
            return Err(create_input_error(format!(
                "cannot reshape {:?} to {shape:?}: the element counts differ",
                self.shape()
            )));
        }
        if !self.is_dense(order) {
            return Err(create_input_error(format!("the array is not contiguous in {order:?} order"))
                .note("`eval_in` makes such a copy"));
        }
        let full_shape: Axes<usize> = shape.iter().copied().chain(T::WIDTH).collect();
        Ok(self.with_view(View { offset: self.view.offset, ..View::dense(&full_shape, shape.len(), order) }))
    }
}

impl<T: Scalar> Array<T> {
    /// Wraps the memory of `array`, which is in Fortran order, without copying it.
    pub fn from_device_array(array: &DeviceArray) -> Result<Self> {
        if array.ty() != T::TYPE {
            return Err(create_input_error(format!("expected elements of type {}, found {}", T::TYPE, array.ty())));
        }
        let view = View::dense(array.shape(), array.shape().len(), Order::Fortran);
        Ok(Self::from_storage(Storage::new(array.reshaped(&[array.len()])?), view))
    }

    /// Returns the same memory as an argument for [`Program::bind`](crate::runtime::Program::bind). The array must
    /// cover its allocation in Fortran order. Expressions that are already pending keep their values; those constructed
    /// between this call and a run of the program do not. [`Routine`](super::Routine) has neither restriction.
    pub fn device_array(&self) -> Result<DeviceArray> {
        if !self.is_dense(Order::Fortran) || self.len() != self.storage.memory.len() {
            return Err(create_input_error(format!(
                "`device_array` requires a whole array in Fortran order, found a view of shape {:?} with strides {:?}",
                self.shape(),
                self.view.strides
            )));
        }
        self.storage.prepare_write()?;
        self.storage.memory.reshaped(self.shape())
    }
}

/// Defines methods on both expressions and arrays, in terms of `self.lazy()`.
macro_rules! shared_methods {
    ($(impl[$($generics:tt)*] $item:ty { $($methods:tt)* })*) => {$(
        impl<$($generics)*> $crate::array::Expr<$item> { $($methods)* }
        impl<$($generics)*> $crate::array::Array<$item> { $($methods)* }
    )*};
}

pub(super) use shared_methods;

impl<T: Item> From<&Array<T>> for Expr<T> {
    fn from(array: &Array<T>) -> Self {
        array.lazy()
    }
}

impl<T: Item> From<Array<T>> for Expr<T> {
    fn from(array: Array<T>) -> Self {
        array.lazy()
    }
}
