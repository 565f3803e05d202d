//! Solves a real or complex symmetric, or Hermitian, system: `cargo run --release --example cg -- A.mtx b.npy x.npy`.

mod vectors;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use fortile::ir::Type;
use fortile::runtime::{Device, HostArray};
use fortile::sparse::{Cg, MarketFile, Matrix, Options, Report, Scalar};
use fortile::{Error, ErrorKind, Result};
use num_complex::Complex64;

/// Solves A x = b by conjugate gradients.
#[derive(Parser)]
struct Command {
    /// A, as a Matrix Market file
    matrix: PathBuf,
    /// The right-hand side, as a .npy file
    b: PathBuf,
    /// The output path of the solution, written only if the iteration converges
    x: PathBuf,
    /// The bound on |b - A x| / |b|
    #[arg(long, default_value_t = Options::default().tolerance)]
    tolerance: f64,
    #[arg(long, default_value_t = Options::default().max_iterations)]
    max_iterations: usize,
    /// Precondition with the diagonal
    #[arg(long)]
    jacobi: bool,
    /// An initial guess, as a .npy file
    #[arg(long)]
    start: Option<PathBuf>,
    /// Print the residual of each iteration
    #[arg(long)]
    verbose: bool,
    /// An id such as opencl:1, gpu, cpu, or part of a name
    #[arg(long)]
    device: Option<String>,
}

fn solve<T: Scalar>(command: &Command, file: MarketFile, b: &HostArray, start: Option<&HostArray>) -> Result<Report> {
    let host = file.read::<T>()?;
    let symmetry_error = || Error::new(ErrorKind::Input, "the matrix is neither symmetric nor Hermitian");
    let symmetry = host.symmetry().ok_or_else(symmetry_error)?;
    let matrix = Matrix::new(&Device::select(None, command.device.as_deref())?, host)?;
    let mut solver = if command.jacobi { Cg::with_jacobi(&matrix, symmetry) } else { Cg::new(&matrix, symmetry) }?;
    let mut print = |iteration, residual| eprintln!("{iteration:6} {residual:.3e}");
    let Command { tolerance, max_iterations, verbose, .. } = *command;
    let options = Options { tolerance, max_iterations, progress: verbose.then_some(&mut print) };
    let start = start.map(vectors::convert_elements).transpose()?;
    let (x, report) = solver.solve(&vectors::convert_elements(b)?, start.as_deref(), options)?;
    vectors::save_if_converged(&command.x, &x, report)
}

fn run(command: &Command) -> Result<Report> {
    let (file, b) = (MarketFile::open(&command.matrix)?, vectors::load(&command.b)?);
    let start = command.start.as_deref().map(vectors::load).transpose()?;
    if file.is_complex() || start.iter().chain([&b]).any(|vector| matches!(vector.ty(), Type::Complex(_))) {
        solve::<Complex64>(command, file, &b, start.as_ref())
    } else {
        solve::<f64>(command, file, &b, start.as_ref())
    }
}

fn main() -> ExitCode {
    vectors::report_outcome(run(&Command::parse()))
}
