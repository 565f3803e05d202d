//! Sparse matrices and conjugate-gradient solvers. Their loops are the Fortran files in `fortran/`, which fortile
//! compiles for each layout and device.
//!
//! ```
//! use fortile::runtime::Device;
//! use fortile::sparse::{Cg, HostMatrix, Matrix, Options, Stop, Symmetry};
//!
//! let host = HostMatrix::from_triplets((2, 2), &[(0, 0, 4.0), (0, 1, 1.0), (1, 0, 1.0), (1, 1, 3.0)])?;
//! let matrix = Matrix::new(&Device::best()?, host)?;
//! assert_eq!(matrix.multiply(&[1.0, 2.0])?, [6.0, 7.0]);
//!
//! let (x, report) = Cg::new(&matrix, Symmetry::Symmetric)?.solve(&[6.0, 7.0], None, Options::default())?;
//! assert_eq!(report.stop, Stop::Converged);
//! assert!((x[1] - 2.0_f64).abs() < 1e-12);
//! # Ok::<(), fortile::Error>(())
//! ```

mod cg;
mod error;
mod host;
mod iteration;
mod kkt;
mod layout;
mod market;
mod matrix;
mod program;
mod scalar;
mod schedule;

pub use cg::Cg;
pub use host::{HostMatrix, Symmetry};
pub use iteration::{Options, Report, Stop};
pub use kkt::Kkt;
pub use market::MarketFile;
pub use matrix::Matrix;
pub use scalar::Scalar;
pub use schedule::Tuning;
