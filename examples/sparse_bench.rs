//! fortile's side of benches/sparse.py. It reads a problem from an .npz file and prints a JSON line for each tuning.

use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use fortile::Result;
use fortile::cli::npz::Archive;
use fortile::runtime::Device;
use fortile::sparse::{Cg, HostMatrix, Kkt, Matrix, Options, Scalar, Symmetry, Tuning};
use num_complex::Complex64;
use serde_json::{Value, json};

#[derive(Clone, Copy, ValueEnum)]
enum Task {
    Product,
    Cg,
    ComplexCg,
    Kkt,
}

#[derive(Parser)]
struct Command {
    task: Task,
    problem: PathBuf,
    /// Objects such as {"lanes": 128}
    #[arg(value_parser = |text: &str| serde_json::from_str::<Tuning>(text))]
    tunings: Vec<Tuning>,
    #[arg(long)]
    device: Option<String>,
}

struct Problem(Archive);

impl Problem {
    fn vector<T: bytemuck::Pod>(&mut self, name: &str) -> Result<Vec<T>> {
        let array = self.0.read(name, usize::MAX)?;
        Ok(array.bytes().chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    fn matrix<T: Scalar>(&mut self, name: &str) -> Result<HostMatrix<T>> {
        let mut integers = |part: &str| self.vector::<i32>(&format!("{name}_{part}"));
        let (shape, offsets, columns) = (integers("shape")?, integers("offsets")?, integers("columns")?);
        let shape = (shape[0] as usize, shape[1] as usize);
        HostMatrix::from_csr(shape, &offsets, &columns, &self.vector(&format!("{name}_values"))?)
    }
}

/// Returns the median time of five runs after two warm-up runs, in microseconds, and the last result.
fn measure_median<R>(mut run: impl FnMut() -> Result<R>) -> Result<(f64, R)> {
    let (mut times, mut result) = (vec![], run().and_then(|_| run())?);
    for _ in 0..5 {
        let start = Instant::now();
        result = run()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok((times[2].as_secs_f64() * 1e6, result))
}

fn norm<T: Scalar>(vector: &[T]) -> f64 {
    vector.iter().map(|entry| entry.widened().norm_sqr()).sum::<f64>().sqrt()
}

type Measure = Box<dyn Fn(&Device, Tuning) -> Result<Value>>;

fn product(mut problem: Problem) -> Result<Measure> {
    const PRODUCT_COUNT: u32 = 50;
    let (host, x) = (problem.matrix::<f64>("a")?, problem.vector::<f64>("b")?);
    Ok(Box::new(move |device, tuning| {
        let (matrix, x) = (Matrix::tuned(device, host.clone(), tuning)?, device.upload_slice(&x)?);
        let y = matrix.multiply_on_device(&x)?;
        let mut call = matrix.bind_product(&x, &y)?;
        let (time, ()) =
            measure_median(|| (0..PRODUCT_COUNT).try_for_each(|_| call.run()).and_then(|()| device.wait()))?;
        Ok(json!({"us": time / f64::from(PRODUCT_COUNT), "norm": norm(&y.to_vec::<f64>()?), "iterations": 0}))
    }))
}

/// A whole solve with the vectors on the device, divided by its iterations.
fn cg<T: Scalar>(mut problem: Problem) -> Result<Measure> {
    let (host, b) = (problem.matrix::<T>("a")?, problem.vector::<T>("b")?);
    Ok(Box::new(move |device, tuning| {
        let mut solver = Cg::new(&Matrix::tuned(device, host.clone(), tuning)?, Symmetry::Symmetric)?;
        let b = device.upload_slice(&b)?;
        let (time, (x, report)) = measure_median(|| solver.solve_on_device(&b, None, Options::default()))?;
        let iterations = report.iterations();
        Ok(json!({"us": time / iterations as f64, "norm": norm(&x.to_vec::<T>()?), "iterations": iterations}))
    }))
}

/// A whole solve, from host memory to host memory.
fn kkt(mut problem: Problem) -> Result<Measure> {
    let (a, p) = (problem.matrix::<f64>("a")?, problem.matrix("p")?);
    let (diagonal, b, tolerance) = (problem.vector("r")?, problem.vector("b")?, problem.vector("tolerance")?[0]);
    Ok(Box::new(move |device, tuning| {
        let (mut solver, mut xy) = (Kkt::tuned(device, &a, Some(&p), &diagonal, tuning)?, b.clone());
        let (time, report) = measure_median(|| {
            xy.copy_from_slice(&b);
            solver.solve(&mut xy, None, tolerance)
        })?;
        Ok(json!({"us": time, "norm": norm(&xy), "iterations": report.iterations()}))
    }))
}

fn main() -> Result<()> {
    let command = Command::parse();
    let (device, problem) =
        (Device::select(None, command.device.as_deref())?, Problem(Archive::open(&command.problem)?));
    let measure = match command.task {
        Task::Product => product(problem),
        Task::Cg => cg::<f64>(problem),
        Task::ComplexCg => cg::<Complex64>(problem),
        Task::Kkt => kkt(problem),
    }?;
    command.tunings.into_iter().try_for_each(|tuning| measure(&device, tuning).map(|line| println!("{line}")))
}
