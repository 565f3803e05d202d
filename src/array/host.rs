//! Transfers between device arrays and the host: ndarray, `.npy` files and formatting.

use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use ndarray::{ArrayBase, ArrayD, Dimension, IxDyn, ShapeBuilder};
use ndarray_npy::{WritableElement, WriteNpyExt};

use super::element::{Item, Scalar};
use super::error::create_input_error;
use super::expr::Expr;
use super::stored::Array;
use super::view::Order;
use crate::diag::Result;
use crate::runtime::npy::read_npy_as_stored;
use crate::runtime::{Device, allocate_with_capacity, write_atomically};

impl<T: Item> Array<T> {
    /// Copies `host` to the device. Fortran order is preserved; any other layout becomes C order.
    pub fn from_ndarray<S: ndarray::Data<Elem = T>, D: Dimension>(
        device: &Device,
        host: &ArrayBase<S, D>,
    ) -> Result<Self> {
        let is_fortran = !host.is_standard_layout() && host.t().is_standard_layout();
        let (order, rows) = if is_fortran { (Order::Fortran, host.t()) } else { (Order::C, host.view()) };
        let array = Self::empty_in(device, host.shape(), order)?;
        array
            .storage
            .memory
            .write_bytes(bytemuck::cast_slice(rows.as_standard_layout().as_slice().unwrap_or_default()))?;
        Ok(array)
    }

    /// Copies `elements` to the device as a one-dimensional array.
    pub fn from_slice(device: &Device, elements: &[T]) -> Result<Self> {
        Self::from_ndarray(device, &ndarray::aview1(elements))
    }

    /// Creates a device scalar: an array of rank 0.
    pub fn scalar(device: &Device, value: T) -> Result<Self> {
        Self::from_ndarray(device, &ndarray::aview0(&value))
    }

    /// Synchronizes and copies the elements to the host, preserving their memory order.
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        let Some(order) = [Order::C, Order::Fortran].into_iter().find(|order| self.is_dense(*order)) else {
            return self.eval()?.to_ndarray();
        };
        let shape = IxDyn(self.shape()).set_f(order == Order::Fortran);
        ArrayD::from_shape_vec(shape, self.download()?).map_err(|error| create_input_error(error.to_string()))
    }

    /// Synchronizes and copies the elements to the host in C order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        if self.is_dense(Order::C) { self.download() } else { self.lazy().to_vec() }
    }

    /// Synchronizes and returns the only element.
    pub fn item(&self) -> Result<T> {
        if self.len() != 1 {
            return Err(create_input_error(format!("an array of shape {:?} is not a single element", self.shape())));
        }
        Ok(self.download()?[0])
    }

    /// Copies a contiguous view to the host in chunks, which avoids a second full-size host buffer.
    fn download(&self) -> Result<Vec<T>> {
        const CHUNK_LENGTH: usize = 1 << 20;
        let mut elements = allocate_with_capacity(self.len())?;
        let mut buffer = vec![0; self.len().min(CHUNK_LENGTH) * size_of::<T>()];
        while elements.len() < self.len() {
            let bytes = &mut buffer[..(self.len() - elements.len()).min(CHUNK_LENGTH) * size_of::<T>()];
            let start = self.view.offset as usize * size_of::<T::Part>() + elements.len() * size_of::<T>();
            self.storage.memory.read_bytes(start, bytes)?;
            elements.extend(bytes.chunks_exact(size_of::<T>()).map(T::decode));
        }
        Ok(elements)
    }
}

impl<T: Scalar + WritableElement> Array<T> {
    /// Reads a `.npy` file whose elements have this type. The array has the file's memory order.
    pub fn read_npy(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let (path, (host, is_fortran)) = (path.as_ref(), read_npy_as_stored(path.as_ref())?);
        if host.ty() != T::TYPE {
            return Err(create_input_error(format!(
                "cannot read {} as {}: its element type is {}",
                path.display(),
                T::TYPE,
                host.ty()
            )));
        }
        let array = Self::empty_in(device, host.shape(), Order::Fortran)?;
        array.storage.memory.write_bytes(host.bytes())?;
        Ok(if is_fortran { array } else { array.t() })
    }

    /// Writes a `.npy` file atomically.
    pub fn write_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        let host = self.to_ndarray()?;
        write_atomically(path.as_ref(), |file| {
            let mut writer = BufWriter::new(file);
            host.write_npy(&mut writer).map_err(io::Error::other)?;
            writer.flush()
        })
    }
}

impl<T: Item> Expr<T> {
    /// Evaluates the expression and copies the result to the host.
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        self.eval()?.to_ndarray()
    }

    /// Evaluates the expression and copies the result to the host in C order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.eval_in(Order::C)?.download()
    }

    /// Evaluates a single-element expression and returns its value.
    pub fn item(&self) -> Result<T> {
        self.eval()?.item()
    }
}

macro_rules! printing {
    ($($format:ident for $ty:ident),*) => {$(
        /// Formats as ndarray does. If evaluation fails, prints the error message instead.
        impl<T: Item + fmt::$format> fmt::$format for $ty<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.to_ndarray() {
                    Ok(host) => fmt::$format::fmt(&host, f),
                    Err(error) => write!(f, "<{}>", error.message()),
                }
            }
        }
    )*};
}

printing!(Display for Array, Debug for Array, Display for Expr, Debug for Expr);
