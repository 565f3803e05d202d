//! The host side of conjugate gradients: enqueues iterations, and periodically reads the device's residual log.

use std::fmt;

use super::error::create_input_error;
use super::program::Source;
use super::scalar::Scalar;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Type, Value};
use crate::runtime::{Call, DeviceArray, DeviceKind, HostArray};

/// The capacity of the ring buffer of residuals. Fewer iterations than this are enqueued at a time.
const RING_CAPACITY: usize = 256;
/// The approximate memory traffic of one call, chosen to amortize the synchronization after it.
const CALL_BYTES: usize = 1 << 31;
/// The factor by which the true residual may exceed the tolerance.
const TRUE_RESIDUAL_FACTOR: f64 = 2.0;
/// The statuses in cg.F90, in the order of their codes.
const STATUSES: [(&str, Option<Stop>); 5] = [
    ("RUNNING", None),
    ("CONVERGED", Some(Stop::Converged)),
    ("LIMIT_REACHED", Some(Stop::IterationLimit)),
    ("BREAKDOWN", Some(Stop::Breakdown)),
    ("NOT_FINITE", Some(Stop::NotFinite)),
];

/// The reason for which a solve ended. Only `Converged` is a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The residual fell below the tolerance.
    Converged,
    /// `max_iterations` was reached.
    IterationLimit,
    /// The next step would divide by zero: the matrix is singular or indefinite, or a complex residual has `r'r = 0`.
    Breakdown,
    /// The input or an intermediate value is NaN or infinite.
    NotFinite,
    /// The recursively updated residual met the tolerance, but the true residual exceeds twice the tolerance.
    Inaccurate,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Stop::Converged => "converged",
            Stop::IterationLimit => "reached the iteration limit",
            Stop::Breakdown => "broke down",
            Stop::NotFinite => "encountered a NaN or an infinity",
            Stop::Inaccurate => "missed the tolerance because of rounding errors",
        })
    }
}

/// The outcome and convergence history of a solve.
#[derive(Clone, Debug, PartialEq)]
#[must_use = "a solve may have stopped without converging"]
pub struct Report {
    /// The reason for which the solve ended.
    pub stop: Stop,
    /// The residual norm of the stopping test, initially and after each iteration.
    pub history: Vec<f64>,
    /// The true residual in the same norm, recomputed from the solution.
    pub residual: f64,
}

impl Report {
    /// Returns the number of iterations performed.
    pub fn iterations(&self) -> usize {
        self.history.len().saturating_sub(1)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} after {} iterations, with residual {:.3e}", self.stop, self.iterations(), self.residual)
    }
}

/// The stopping criteria and the progress callback of a solve.
pub struct Options<'a> {
    /// The iteration stops once `|b - A x| / |b|` is below this. By default 1e-6.
    pub tolerance: f64,
    /// The iteration limit. By default 10,000.
    pub max_iterations: usize,
    /// Called with the zero-based index and the residual of each iteration. Calls arrive in batches.
    pub progress: Option<&'a mut dyn FnMut(usize, f64)>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { tolerance: 1e-6, max_iterations: 10_000, progress: None }
    }
}

/// The compile-time options of cg.F90.
pub struct Method<'a> {
    pub conjugate: bool,
    /// Tests the maximum norm of the residual instead of its relative Euclidean norm.
    pub uses_max_norm: bool,
    pub inverse_diagonal: Option<&'a DeviceArray>,
}

pub struct Iteration {
    pub b: DeviceArray,
    pub x: DeviceArray,
    begin: Call,
    iterate: Call,
    /// The iterations of one run of `iterate`.
    steps: usize,
    tolerance: DeviceArray,
    limit: DeviceArray,
    warm: DeviceArray,
    residual_log: DeviceArray,
}

impl Iteration {
    /// `system` must define the Fortran module `system`, for `n` unknowns and matrices with `entry_count` entries in
    /// total.
    pub fn new<T: Scalar>(system: Source, n: usize, entry_count: usize, method: &Method) -> Result<Self> {
        let (device, real) = (system.device().clone(), Type::Real(T::KIND));
        let mut source = STATUSES
            .iter()
            .enumerate()
            .fold(system, |source, (code, (name, _))| source.define(name, code))
            .define("RING_CAPACITY", RING_CAPACITY)
            .define("CONJUGATE", u8::from(method.conjugate && T::IS_COMPLEX))
            .define("USE_MAX_NORM", u8::from(method.uses_max_norm))
            .define("PRECONDITIONED", u8::from(method.inverse_diagonal.is_some()))
            .include(include_str!("fortran/cg.F90"));
        if let Some(inverse) = method.inverse_diagonal {
            source = source.with("inverse_diagonal", inverse);
        }
        let mut array = |name: &str, ty: Type, length: usize| -> Result<DeviceArray> {
            let array = device.allocate(ty, &[length])?;
            source = source.clone().with(name, &array);
            Ok(array)
        };
        for (name, ty, length) in [("r", T::TYPE, n), ("p", T::TYPE, n), ("q", T::TYPE, n), ("rho", T::TYPE, 1)] {
            array(name, ty, length)?;
        }
        for (name, ty) in [("unit", real), ("b_norm", real), ("iteration", Type::I32)] {
            array(name, ty, 1)?;
        }
        let (b, x, residual_log) =
            (array("b", T::TYPE, n)?, array("x", T::TYPE, n)?, array("residual_log", real, RING_CAPACITY + 2)?);
        let (tolerance, limit) = (array("tolerance", real, 1)?, array("limit", Type::I32, 1)?);
        let warm = array("warm", Type::I32, 1)?;
        let max_steps = if device.info().kind == DeviceKind::Gpu { 16 } else { 4 };
        let steps = (CALL_BYTES / ((entry_count + 10 * n + 1) * size_of::<T>())).clamp(1, max_steps);
        let source = source.with("steps", steps as i32);
        let (begin, iterate) = (source.bind("begin")?, source.bind("iterate")?);
        Ok(Self { b, x, begin, iterate, steps, tolerance, limit, warm, residual_log })
    }

    /// Solves for the right-hand side `b`, starting from `x` if `is_warm` and from zero otherwise.
    pub fn run(&mut self, is_warm: bool, options: Options) -> Result<Report> {
        let Options { tolerance, max_iterations, mut progress } = options;
        if !(0.0..f64::INFINITY).contains(&tolerance) {
            return Err(create_input_error(format!(
                "the tolerance is {tolerance}, but must be finite and not negative"
            )));
        }
        self.tolerance.write(&HostArray::scalar(self.tolerance.ty(), Value::Real(tolerance)))?;
        self.limit.write_slice(&[i32::try_from(max_iterations).unwrap_or(i32::MAX)])?;
        self.begin(is_warm)?;
        let mut history = vec![];
        let stop = loop {
            // Iterations enqueued after the last one are no-ops, and amount to at most one call or a quarter of the
            // total.
            for _ in 0..(history.len() / 4).clamp(self.steps, RING_CAPACITY / 2) / self.steps {
                self.iterate.run()?;
            }
            let residual_log = self.residual_log.download()?;
            let [last, status] =
                [RING_CAPACITY, RING_CAPACITY + 1].map(|index| residual_log.get(index).as_real() as usize);
            let previous_length = history.len();
            while history.len() % RING_CAPACITY != (last + 1) % RING_CAPACITY {
                let residual = residual_log.get(history.len() % RING_CAPACITY).as_real();
                progress.iter_mut().for_each(|callback| callback(history.len(), residual));
                history.push(residual);
            }
            if let Some(stop) = STATUSES[status].1 {
                break stop;
            }
            if history.len() == previous_length {
                return Err(Error::new(ErrorKind::Environment, "the device did not run the queued iterations"));
            }
        };
        self.begin(true)?;
        let residual = self.residual_log.get(0)?.as_real();
        let stop = match stop {
            _ if !residual.is_finite() => Stop::NotFinite,
            Stop::Converged if residual > TRUE_RESIDUAL_FACTOR * tolerance => Stop::Inaccurate,
            stop => stop,
        };
        Ok(Report { stop, history, residual })
    }

    fn begin(&mut self, is_warm: bool) -> Result<()> {
        self.warm.write_slice(&[i32::from(is_warm)])?;
        self.begin.run()
    }
}
