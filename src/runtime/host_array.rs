//! Typed arrays in host memory.

use std::fmt;
use std::sync::Arc;

use bytemuck::{NoUninit, Pod, bytes_of, pod_read_unaligned as read};
use fortile_runtime::scalar::{decode, decode_element, encode};
use ndarray::{ArrayBase, ArrayD, Dimension, IxDyn, ShapeBuilder};
use num_complex::{Complex32, Complex64};

use super::error::create_input_error;
use super::host_memory::{allocate_with_capacity, allocate_zeroed, with_huge_pages};
use super::strided_copy::pack;
use crate::diag::Result;
use crate::ir::{Type, Value};

/// A Rust type that corresponds to a scalar [`Type`].
pub trait Element: NoUninit {
    /// The corresponding IR type.
    const TYPE: Type;

    #[doc(hidden)]
    fn from_bytes(bytes: &[u8]) -> Self;
}

macro_rules! elements {
    ($($rust:ty => $ty:expr,)*) => {
        $(impl Element for $rust {
            const TYPE: Type = $ty;

            fn from_bytes(bytes: &[u8]) -> Self {
                read(bytes)
            }
        })*
    };
}

elements! {
    i8 => Type::Int(1), i16 => Type::Int(2), i32 => Type::Int(4), i64 => Type::Int(8),
    u8 => Type::UInt(1), u16 => Type::UInt(2), u32 => Type::UInt(4), u64 => Type::UInt(8),
    f32 => Type::Real(4), f64 => Type::Real(8), Complex32 => Type::Complex(4), Complex64 => Type::Complex(8),
}

impl Element for bool {
    const TYPE: Type = Type::Logical(1);

    fn from_bytes(bytes: &[u8]) -> Self {
        bytes.iter().any(|byte| *byte != 0)
    }
}

/// Returns the size in bytes of a contiguous array, or an error if it exceeds `isize::MAX`.
pub(super) fn count_bytes(ty: Type, shape: &[usize]) -> Result<usize> {
    let bytes =
        shape.iter().filter(|extent| **extent > 0).try_fold(ty.bytes(), |bytes, extent| bytes.checked_mul(*extent));
    match bytes.filter(|bytes| isize::try_from(*bytes).is_ok()) {
        Some(_) if shape.contains(&0) => Ok(0),
        Some(bytes) => Ok(bytes),
        None => Err(create_input_error(format!("an array of shape {shape:?} is too large to address"))),
    }
}

/// A contiguous, copy-on-write array in column-major order. A scalar has rank 0.
#[derive(Clone, PartialEq)]
pub struct HostArray {
    ty: Type,
    shape: Vec<usize>,
    bytes: Arc<Vec<u8>>,
}

impl HostArray {
    /// Allocates an array of zeros.
    pub fn zeros(ty: Type, shape: &[usize]) -> Result<Self> {
        Ok(Self { ty, shape: shape.to_vec(), bytes: Arc::new(allocate_zeroed(count_bytes(ty, shape)?)?) })
    }

    /// Creates an array of rank 0 that holds `value` as type `ty`.
    pub fn scalar(ty: Type, value: Value) -> Self {
        let mut bytes = vec![0; ty.bytes()];
        encode(ty, value, &mut bytes);
        Self { ty, shape: vec![], bytes: Arc::new(bytes) }
    }

    /// Creates an array by calling `element` with each column-major index.
    pub fn from_fn(ty: Type, shape: &[usize], mut element: impl FnMut(usize) -> Value) -> Result<Self> {
        let mut array = Self::zeros(ty, shape)?;
        let slots = array.bytes_mut().chunks_exact_mut(ty.bytes());
        slots.enumerate().for_each(|(index, slot)| encode(ty, element(index), slot));
        Ok(array)
    }

    /// Wraps `bytes`, which hold the elements in column-major order and native byte order.
    pub fn from_bytes(ty: Type, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        if count_bytes(ty, shape)? != bytes.len() {
            return Err(create_input_error(format!(
                "a length of {} bytes does not match an array of {ty} with shape {shape:?}",
                bytes.len()
            )));
        }
        Ok(Self { ty, shape: shape.to_vec(), bytes: Arc::new(bytes) })
    }

    /// Returns the element type.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// Returns the extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.ty.bytes()
    }

    /// Whether the array has no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Returns the raw elements in column-major order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the raw elements for modification, copying them first if a clone shares them.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.bytes).as_mut_slice()
    }

    /// Returns the element at the column-major `index`. Panics if `index` is out of bounds.
    pub fn get(&self, index: usize) -> Value {
        decode_element(self.ty, &self.bytes, index)
    }

    /// Sets the element at the column-major `index`. Panics if `index` is out of bounds.
    pub fn set(&mut self, index: usize, value: Value) {
        let ty = self.ty;
        encode(ty, value, &mut self.bytes_mut()[index * ty.bytes()..][..ty.bytes()]);
    }

    /// All elements, in column-major order.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> + '_ {
        self.bytes.chunks_exact(self.ty.bytes()).map(|bytes| decode(self.ty, bytes))
    }

    /// Converts each element to `ty` by the rules of Fortran assignment.
    pub fn convert(&self, ty: Type) -> Result<Self> {
        if ty == self.ty { Ok(self.clone()) } else { Self::from_fn(ty, &self.shape, |index| self.get(index)) }
    }

    /// A fast path of `convert` for elements of type `A`. Returns `None` if `convert` rejects an element.
    pub(super) fn try_map<A: Pod, B: Element>(&self, convert: impl Fn(A) -> Option<B>) -> Result<Option<Self>> {
        let mut result = Self::zeros(B::TYPE, &self.shape)?;
        let mut pairs =
            self.bytes.chunks_exact(size_of::<A>()).zip(result.bytes_mut().chunks_exact_mut(size_of::<B>()));
        let outcome =
            pairs.try_for_each(|(old, new)| convert(read(old)).map(|value| new.copy_from_slice(bytes_of(&value))));
        Ok(outcome.map(|()| result))
    }

    /// Reinterprets the elements with `shape`, which must have the same element count.
    pub fn reshaped(self, shape: &[usize]) -> Result<Self> {
        if count_bytes(self.ty, shape)? != self.bytes.len() {
            return Err(create_input_error(format!(
                "cannot reshape {:?} to {shape:?}: the element counts differ",
                self.shape
            )));
        }
        Ok(Self { shape: shape.to_vec(), ..self })
    }

    /// Returns a copy in Fortran order. `bool` accepts logicals of every kind, and `i64` accepts `Index`.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        if !matches!((self.ty, T::TYPE), (Type::Logical(_), Type::Logical(_)) | (Type::Index, Type::I64))
            && self.ty != T::TYPE
        {
            return Err(create_input_error(format!("expected elements of type {}, found {}", T::TYPE, self.ty)));
        }
        let mut elements = allocate_with_capacity(self.len())?;
        // With a constant element size, this compiles to a `memcpy`.
        if self.ty.bytes() == size_of::<T>() {
            elements.extend(self.bytes.chunks_exact(size_of::<T>()).map(T::from_bytes));
        } else {
            elements.extend(self.bytes.chunks_exact(self.ty.bytes()).map(T::from_bytes));
        }
        ArrayD::from_shape_vec(IxDyn(&self.shape).f(), elements).map_err(|error| create_input_error(error.to_string()))
    }
}

/// Copies an array of any memory order.
impl<T: Element, S: ndarray::Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for HostArray {
    fn from(array: &ArrayBase<S, D>) -> Self {
        let mut bytes = with_huge_pages(vec![0; array.len() * size_of::<T>()]);
        pack(&mut bytes, &array.view());
        Self { ty: T::TYPE, shape: array.shape().to_vec(), bytes: Arc::new(bytes) }
    }
}

impl<T: Element, S: ndarray::Data<Elem = T>, D: Dimension> From<ArrayBase<S, D>> for HostArray {
    fn from(array: ArrayBase<S, D>) -> Self {
        Self::from(&array)
    }
}

impl<T: Element> From<&[T]> for HostArray {
    fn from(elements: &[T]) -> Self {
        ndarray::aview1(elements).into()
    }
}

impl<T: Element> From<Vec<T>> for HostArray {
    fn from(elements: Vec<T>) -> Self {
        elements.as_slice().into()
    }
}

impl<T: Element> From<T> for HostArray {
    fn from(scalar: T) -> Self {
        ndarray::aview0(&scalar).into()
    }
}

impl fmt::Debug for HostArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_PRINTED_ELEMENTS: usize = 16;
        let values: Vec<String> = self.values().take(MAX_PRINTED_ELEMENTS).map(|value| value.to_string()).collect();
        write!(
            f,
            "{} {:?} [{}{}]",
            self.ty,
            self.shape,
            values.join(", "),
            if self.len() > MAX_PRINTED_ELEMENTS { ", ..." } else { "" }
        )
    }
}
