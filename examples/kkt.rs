//! Solves a conic solver's linear system: `cargo run --release --example kkt -- A.mtx R.npy rhs.npy xy.npy`.

mod vectors;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use fortile::Result;
use fortile::runtime::Device;
use fortile::sparse::{HostMatrix, Kkt, MarketFile, Report};

/// Solves [R_x + P, A'; A, -R_y] [x; y] = [r_x; r_y].
#[derive(Parser)]
struct Command {
    /// A, as a Matrix Market file
    matrix: PathBuf,
    /// The diagonal [R_x; R_y], as a .npy file
    diagonal: PathBuf,
    /// [r_x; r_y], as a .npy file
    right_hand_side: PathBuf,
    /// The output path of [x; y], written only if the iteration converges
    solution: PathBuf,
    /// P or its upper triangle, as a Matrix Market file
    #[arg(short)]
    p: Option<PathBuf>,
    /// The bound on each entry of the reduced system's residual
    #[arg(long, default_value_t = 1e-9)]
    tolerance: f64,
    /// An initial guess for x, as a .npy file
    #[arg(long)]
    start: Option<PathBuf>,
    /// An id such as opencl:1, gpu, cpu, or part of a name
    #[arg(long)]
    device: Option<String>,
}

fn read_upper_triangle(path: &Path) -> Result<HostMatrix<f64>> {
    let p = MarketFile::open(path)?.read()?;
    if p.symmetry().is_none() {
        return Ok(p);
    }
    HostMatrix::from_triplets(p.shape(), &p.triplets().filter(|(row, column, _)| row <= column).collect::<Vec<_>>())
}

fn run(command: &Command) -> Result<Report> {
    let load = |path: &Path| vectors::convert_elements::<f64>(&vectors::load(path)?);
    let (a, p) =
        (MarketFile::open(&command.matrix)?.read()?, command.p.as_deref().map(read_upper_triangle).transpose()?);
    let (mut xy, start) = (load(&command.right_hand_side)?, command.start.as_deref().map(load).transpose()?);
    let device = Device::select(None, command.device.as_deref())?;
    let mut solver = Kkt::new(&device, &a, p.as_ref(), &load(&command.diagonal)?)?;
    let report = solver.solve(&mut xy, start.as_deref(), command.tolerance)?;
    vectors::save_if_converged(&command.solution, &xy, report)
}

fn main() -> ExitCode {
    vectors::report_outcome(run(&Command::parse()))
}
