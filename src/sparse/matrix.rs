//! A sparse matrix on a device, and its products.

use std::sync::{Arc, OnceLock};

use super::error::create_input_error;
use super::host::HostMatrix;
use super::layout::Layout;
use super::program::Source;
use super::scalar::Scalar;
use super::schedule::{Schedule, Tuning};
use crate::diag::Result;
use crate::runtime::{Call, Device, DeviceArray};

/// A sparse matrix on a device, in a format chosen from its row lengths. Clones share the memory.
#[derive(Clone, Debug)]
pub struct Matrix<T>(Arc<MatrixData<T>>);

#[derive(Debug)]
struct MatrixData<T> {
    device: Device,
    host: HostMatrix<T>,
    tuning: Tuning,
    layout: Layout,
    transpose: OnceLock<Matrix<T>>,
}

impl<T: Scalar> Matrix<T> {
    /// Uploads `host` to `device`, and retains the host copy.
    pub fn new(device: &Device, host: HostMatrix<T>) -> Result<Self> {
        Self::tuned(device, host, Tuning::default())
    }

    /// [`Matrix::new`] with tuning parameters, which apply to the matrix's products and solvers.
    pub fn tuned(device: &Device, host: HostMatrix<T>, tuning: Tuning) -> Result<Self> {
        let layout = Layout::new(device, &host, &tuning)?;
        Ok(Self(Arc::new(MatrixData { device: device.clone(), host, tuning, layout, transpose: OnceLock::new() })))
    }

    /// Returns the device that holds the matrix.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Returns the host copy.
    pub fn host(&self) -> &HostMatrix<T> {
        &self.0.host
    }

    /// Returns the row count and the column count.
    pub fn shape(&self) -> (usize, usize) {
        self.0.host.shape()
    }

    /// Returns the transpose, without conjugation. It is uploaded on the first call and cached.
    pub fn transposed(&self) -> Result<&Self> {
        if let Some(transpose) = self.0.transpose.get() {
            return Ok(transpose);
        }
        let transpose = Self::tuned(self.device(), self.host().transposed(), self.0.tuning)?;
        Ok(self.0.transpose.get_or_init(|| transpose))
    }

    /// The product with a vector in host memory.
    pub fn multiply(&self, x: &[T]) -> Result<Vec<T>> {
        self.multiply_on_device(&self.device().upload_slice(x)?)?.to_vec()
    }

    /// Enqueues the product with a vector, or with each column of a two-dimensional array.
    pub fn multiply_on_device(&self, x: &DeviceArray) -> Result<DeviceArray> {
        let shape: Vec<usize> = [self.shape().0].into_iter().chain(x.shape().iter().skip(1).copied()).collect();
        let y = self.device().allocate(T::TYPE, &shape)?;
        self.bind_product(x, &y)?.run()?;
        Ok(y)
    }

    /// Returns a call that computes `y = A x` each time it runs.
    pub fn bind_product(&self, x: &DeviceArray, y: &DeviceArray) -> Result<Call> {
        let (m, n) = self.shape();
        let vector_count = match (x.shape(), y.shape()) {
            (&[input_extent], &[output_extent]) if (output_extent, input_extent) == (m, n) => 1,
            (&[input_extent, input_count], &[output_extent, output_count])
                if (output_extent, input_extent, input_count) == (m, n, output_count) =>
            {
                input_count
            }
            (input_shape, output_shape) => {
                return Err(create_input_error(format!(
                    "a matrix of {m} by {n} cannot map shape {input_shape:?} to {output_shape:?}"
                )));
            }
        };
        self.create_source()
            .with_matrix::<T>("a", self.layout(), vector_count)?
            .define("VECTORS", if vector_count == 1 { "1" } else { "k" })
            .include(include_str!("fortran/product.F90"))
            .with("m", m as i64)
            .with("n", n as i64)
            .with("k", vector_count as i64)
            .with("x", x.reshaped(&[n, vector_count])?)
            .with("y", y.reshaped(&[m, vector_count])?)
            .bind("multiply")
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// Starts a program with the element type, device and schedule of this matrix.
    pub(super) fn create_source(&self) -> Source {
        Source::new::<T>(self.device(), Schedule::new(self.device().info(), self.shape().0, &self.0.tuning))
    }
}
