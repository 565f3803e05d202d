//! Conjugate gradients for one square matrix.

use std::marker::PhantomData;

use super::error::{check_length, create_input_error};
use super::host::Symmetry;
use super::iteration::{Iteration, Method, Options, Report};
use super::matrix::Matrix;
use super::scalar::Scalar;
use crate::diag::Result;
use crate::runtime::DeviceArray;

/// A solver for a complex symmetric matrix, or a real or Hermitian positive definite one.
pub struct Cg<T> {
    iteration: Iteration,
    scalar: PhantomData<T>,
}

impl<T: Scalar> Cg<T> {
    /// Creates an unpreconditioned solver for the square `matrix`.
    pub fn new(matrix: &Matrix<T>, symmetry: Symmetry) -> Result<Self> {
        Self::preconditioned(matrix, symmetry, None)
    }

    /// Creates a solver with the Jacobi (diagonal) preconditioner.
    pub fn with_jacobi(matrix: &Matrix<T>, symmetry: Symmetry) -> Result<Self> {
        let mut diagonal = matrix.host().diagonal();
        if let Some(row) = diagonal.iter().position(T::is_zero) {
            return Err(create_input_error(format!(
                "the Jacobi preconditioner divides by the diagonal, which is zero in row {row}"
            )));
        }
        diagonal.iter_mut().for_each(|entry| *entry = T::narrowed(entry.widened().finv()));
        Self::preconditioned(matrix, symmetry, Some(&matrix.device().upload_slice(&diagonal)?))
    }

    fn preconditioned(matrix: &Matrix<T>, symmetry: Symmetry, inverse_diagonal: Option<&DeviceArray>) -> Result<Self> {
        let (m, n) = matrix.shape();
        if m != n {
            return Err(create_input_error(format!("conjugate gradients require a square matrix, found {m} by {n}")));
        }
        let system = matrix.create_source().with_matrix::<T>("a", matrix.layout(), 1)?;
        let system = system.include(include_str!("fortran/square_system.F90")).with("n", n as i32);
        let method = Method { conjugate: symmetry == Symmetry::Hermitian, uses_max_norm: false, inverse_diagonal };
        Ok(Self { iteration: Iteration::new::<T>(system, n, matrix.host().nnz(), &method)?, scalar: PhantomData })
    }

    /// Solves `A x = b` from the initial guess `start`, or from zero. Returns the last iterate and the report.
    pub fn solve(&mut self, b: &[T], start: Option<&[T]>, options: Options) -> Result<(Vec<T>, Report)> {
        self.check_lengths(b.len(), start.map(<[T]>::len))?;
        self.iteration.b.write_slice(b)?;
        start.map_or(Ok(()), |start| self.iteration.x.write_slice(start))?;
        let report = self.iteration.run(start.is_some(), options)?;
        Ok((self.iteration.x.to_vec()?, report))
    }

    /// [`Cg::solve`] for vectors on the matrix's device.
    pub fn solve_on_device(
        &mut self,
        b: &DeviceArray,
        start: Option<&DeviceArray>,
        options: Options,
    ) -> Result<(DeviceArray, Report)> {
        self.check_lengths(b.len(), start.map(DeviceArray::len))?;
        self.iteration.b.copy_from(b)?;
        start.map_or(Ok(()), |start| self.iteration.x.copy_from(start))?;
        let report = self.iteration.run(start.is_some(), options)?;
        Ok((self.iteration.x.duplicate()?, report))
    }

    fn check_lengths(&self, b: usize, start: Option<usize>) -> Result<()> {
        let n = self.iteration.b.len();
        check_length("the right-hand side", b, n)?;
        check_length("the start vector", start.unwrap_or(n), n)
    }
}
