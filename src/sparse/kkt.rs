//! The linear system of a splitting conic solver, solved through its reduced form.

use num_traits::Float;

use super::error::{check_length, create_input_error};
use super::host::{HostMatrix, check_shape};
use super::iteration::{Iteration, Method, Options, Report, Stop};
use super::matrix::Matrix;
use super::scalar::Scalar;
use super::schedule::Tuning;
use crate::diag::Result;
use crate::runtime::{Call, Device, DeviceArray};

/// A right-hand side whose entries are all at most this large in magnitude has the solution zero.
const ZERO_THRESHOLD: f64 = 1e-12;

/// A solver for `[R_x + P, A'; A, -R_y] [x; y] = [r_x; r_y]`, where `A` is m by n and `R` is a positive diagonal.
///
/// It runs preconditioned conjugate gradients on `(R_x + P + A' R_y⁻¹ A) x = r_x + A' R_y⁻¹ r_y`, and then sets
/// `y = R_y⁻¹ (A x - r_y)`.
pub struct Kkt<T> {
    /// `A` stacked on top of the full matrix `P`.
    forward: Matrix<T>,
    m: usize,
    iteration: Iteration,
    reduce: Call,
    recover: Call,
    xy: DeviceArray,
    r_x: DeviceArray,
    weights: DeviceArray,
    inverse_diagonal: DeviceArray,
    nan_check: DeviceArray,
}

impl<T: Scalar + Float> Kkt<T> {
    /// Creates a solver. `p` is the upper triangle of `P`, and `diagonal` is `R_x` followed by `R_y`.
    pub fn new(device: &Device, a: &HostMatrix<T>, p: Option<&HostMatrix<T>>, diagonal: &[T]) -> Result<Self> {
        Self::tuned(device, a, p, diagonal, Tuning::default())
    }

    /// [`Kkt::new`] with tuning parameters for the matrix products.
    pub fn tuned(
        device: &Device,
        a: &HostMatrix<T>,
        p: Option<&HostMatrix<T>>,
        diagonal: &[T],
        tuning: Tuning,
    ) -> Result<Self> {
        let (m, n) = a.shape();
        p.map_or(Ok(()), |p| check_upper_triangle(p, n))?;
        check_shape((m + n, n))?;
        let stacked_rows = m + p.map_or(0, |_| n);
        let upper = || p.into_iter().flat_map(HostMatrix::triplets);
        let lower =
            || upper().filter(|(row, column, _)| row != column).map(|(row, column, value)| (column, row, value));
        let forward = HostMatrix::collect((stacked_rows, n), || {
            a.triplets().chain(upper().chain(lower()).map(|(row, column, value)| (m + row, column, value)))
        });
        let backward = HostMatrix::collect((n, stacked_rows), || {
            let identity = (m..stacked_rows).map(|column| (column - m, column, T::one()));
            a.triplets().map(|(row, column, value)| (column, row, value)).chain(identity)
        });
        let entry_count = forward.nnz() + backward.nnz();
        let (forward, backward) = (Matrix::tuned(device, forward, tuning)?, Matrix::tuned(device, backward, tuning)?);

        let vector = |length: usize| device.allocate(T::TYPE, &[length]);
        let (xy, r_x, weights, inverse_diagonal) = (vector(n + m)?, vector(n)?, vector(stacked_rows)?, vector(n)?);
        let nan_check = device.allocate(T::TYPE, &[])?;
        let system = backward
            .create_source()
            .with_matrix::<T>("forward", forward.layout(), 1)?
            .with_matrix::<T>("backward", backward.layout(), 1)?
            .include(include_str!("fortran/kkt_system.F90"))
            .with("n", n as i32)
            .with("m", m as i32)
            .with("stacked_rows", stacked_rows as i32)
            .with("r_x", &r_x)
            .with("weights", &weights)
            .with("intermediate", vector(stacked_rows)?);
        let method = Method { conjugate: false, uses_max_norm: true, inverse_diagonal: Some(&inverse_diagonal) };
        let iteration = Iteration::new::<T>(system.clone(), n, entry_count, &method)?;
        let system =
            system.with("xy", &xy).with("b", &iteration.b).with("x", &iteration.x).with("nan_check", &nan_check);
        let (reduce, recover) = (system.bind("reduce")?, system.bind("recover")?);
        let mut solver = Self { forward, m, iteration, reduce, recover, xy, r_x, weights, inverse_diagonal, nan_check };
        solver.update_diagonal(diagonal)?;
        Ok(solver)
    }

    /// Replaces `R` and recomputes the preconditioner.
    pub fn update_diagonal(&mut self, diagonal: &[T]) -> Result<()> {
        check_length("the diagonal R", diagonal.len(), self.xy.len())?;
        if let Some(index) = diagonal.iter().position(|entry| !(entry.is_normal() && entry.is_sign_positive())) {
            return Err(create_input_error(format!(
                "entry {index} of R is {:?}, but must be positive and finite",
                diagonal[index]
            )));
        }
        let (r_x, r_y) = diagonal.split_at(self.r_x.len());
        let mut weights: Vec<T> = r_y.iter().map(|entry| entry.recip()).collect();
        weights.resize(self.weights.len(), T::one());
        let mut sums = r_x.to_vec();
        for (row, column, value) in self.forward.host().triplets() {
            if row < self.m {
                sums[column] += value * value * weights[row];
            } else if row - self.m == column {
                sums[column] += value;
            }
        }
        self.r_x.write_slice(r_x)?;
        self.weights.write_slice(&weights)?;
        self.inverse_diagonal.write_slice(&sums.into_iter().map(T::recip).collect::<Vec<_>>())
    }

    /// Overwrites `xy`, which holds `[r_x; r_y]`, with `[x; y]`. Iterates from `start`, an initial guess for `x`, or
    /// from zero, until every entry of the reduced system's residual is below `tolerance`, for at most 10 n iterations.
    pub fn solve(&mut self, xy: &mut [T], start: Option<&[T]>, tolerance: f64) -> Result<Report> {
        let n = self.r_x.len();
        check_length("the right-hand side", xy.len(), self.xy.len())?;
        check_length("the start vector", start.map_or(n, <[T]>::len), n)?;
        if xy.iter().all(|entry| entry.widened().re.abs() <= ZERO_THRESHOLD) {
            xy.fill(T::zero());
            return Ok(Report { stop: Stop::Converged, history: vec![0.0], residual: 0.0 });
        }
        self.xy.write_slice(xy)?;
        self.reduce.run()?;
        start.map_or(Ok(()), |start| self.iteration.x.write_slice(start))?;
        let options = Options { tolerance, max_iterations: 10 * n, progress: None };
        let mut report = self.iteration.run(start.is_some(), options)?;
        self.recover.run()?;
        self.xy.read_slice(xy)?;
        if self.nan_check.get(0)?.as_real().is_nan() {
            report.stop = Stop::NotFinite;
        }
        Ok(report)
    }
}

fn check_upper_triangle<T: Scalar>(p: &HostMatrix<T>, n: usize) -> Result<()> {
    if p.shape() != (n, n) {
        return Err(create_input_error(format!("P is {} by {}, but A has {n} columns", p.shape().0, p.shape().1)));
    }
    match p.triplets().find(|(row, column, _)| row > column) {
        Some((row, column, _)) => Err(create_input_error(format!("P has entry ({row}, {column}) below its diagonal"))
            .note("pass its upper triangle only")),
        None => Ok(()),
    }
}
