//! Times array expressions, including synchronization. `benches/arrays.py` compares the results with other libraries.
//!
//!     array_speed [--size LOG2] [--device NAME] [--only NAME] [--explain] [--sweep]

use std::time::{Duration, Instant};

use clap::Parser;
use fortile::Result;
use fortile::array::{Array, Batch, Expr, Ordered, Profiles, Random};
use fortile::autoschedule::{Choices, Machine};
use fortile::codegen::generate;
use fortile::runtime::{Device, Target};
use serde_json::json;

#[derive(Parser)]
struct Options {
    /// The base-2 logarithm of the element count of large arrays.
    #[arg(long, default_value_t = 27)]
    size: u32,
    #[arg(long)]
    device: Option<String>,
    /// Run only the cases whose names contain one of these strings.
    #[arg(long, default_value = "")]
    only: Vec<String>,
    /// Print each GPU schedule and its CUDA code instead of timing it.
    #[arg(long)]
    explain: bool,
    /// Also time every alternative value of each scheduler knob.
    #[arg(long)]
    sweep: bool,
}

struct Bench {
    options: Options,
    device: Device,
}

impl Bench {
    /// Times `expr` and prints a line of JSON. `bytes` is the minimum memory traffic.
    fn time<T: Ordered>(&self, name: &str, bytes: usize, mut expr: impl FnMut() -> Expr<T>) -> Result<()> {
        if !self.options.only.iter().any(|text| name.contains(text)) {
            return Ok(());
        }
        if self.options.explain {
            let (profiles, expr, start) = (Profiles::of(&self.device), expr(), Instant::now());
            profiles.set_machine(Machine::typical(Target::Cuda));
            for (operation, schedule) in profiles.explain(Batch::new().assign(&expr.empty_like()?, expr))? {
                let (launches, elapsed) = (schedule.plan.functions.len(), start.elapsed());
                println!("# {name}: {operation:?}, {launches} functions, {elapsed:?}\n{}", schedule.script());
                println!("{}", generate(&schedule.plan, Target::Cuda)?);
            }
            return Ok(());
        }
        let (first, [us, host_us]) = self.measure(|| expr().eval().map(drop))?;
        let mut alternatives = serde_json::Map::new();
        if self.options.sweep {
            let (profiles, result) = (Profiles::of(&self.device), expr().empty_like()?);
            let mut batch = || Batch::new().assign(&result, expr());
            for knob in profiles.explain(batch())?.remove(0).1.knobs {
                for option in &knob.options[1..] {
                    let choices = Choices::from([(knob.name.clone(), *option)]);
                    let time = self.measure(|| profiles.execute(batch(), choices.clone())).ok();
                    alternatives.insert(format!("{}={option}", knob.name), time.map(|(_, [us, _])| us.round()).into());
                }
            }
        }
        println!(
            "{}",
            json!({ "name": name, "us": us, "host_us": host_us, "first_us": first, "bytes": bytes, "others": alternatives })
        );
        Ok(())
    }

    /// Returns the time of the first run, and the total and enqueue time of the median run, in microseconds.
    fn measure(&self, mut run: impl FnMut() -> Result<()>) -> Result<(f64, [f64; 2])> {
        let mut time_once = || {
            let start = Instant::now();
            run()?;
            let queued = start.elapsed();
            self.device.wait()?;
            Result::<_>::Ok([start.elapsed(), queued].map(|time| time.as_secs_f64() * 1e6))
        };
        let (first, start_time, mut samples) = (time_once()?[0], Instant::now(), vec![]);
        while samples.len() < 5 || start_time.elapsed() < Duration::from_millis(100) {
            samples.push(time_once()?);
        }
        samples.sort_by(|a, b| a[0].total_cmp(&b[0]));
        Ok((first, samples[samples.len() / 2]))
    }

    fn time_vectors(&self, label: &str, n: usize) -> Result<()> {
        let mut random = Random::new(&self.device, 1);
        let (x, y) = (&random.uniform::<f64>(&[n]).eval()?, &random.uniform::<f64>(&[n]).eval()?);
        let name = |operation: &str| format!("{operation}, {label}");
        self.time(&name("5x+6y"), 24 * n, || 5.0 * x + 6.0 * y)?;
        self.time(&name("sum((x-y)^2)"), 16 * n, || (x - y).powi(2).sum())?;
        self.time(&name("sum"), 8 * n, || x.sum())?;
        self.time(&name("dot"), 16 * n, || x.dot(y))?;
        self.time(&name("scan"), 16 * n, || x.cumsum(0))?;
        self.time(&name("random"), 8 * n, || random.uniform::<f64>(&[n]))
    }

    fn time_matrices(&self) -> Result<()> {
        let (n, columns) = (1 << self.options.size, 1 << (self.options.size / 2));
        let (rows, mut random) = (n / columns, Random::new(&self.device, 2));
        let mut new = |shape: &[usize]| random.uniform::<f64>(shape).eval();
        let (a, row_vector, column_vector) = (&new(&[rows, columns])?, &new(&[columns])?, &new(&[rows])?);
        self.time("gemv, along rows", 8 * n, || a.dot(row_vector))?;
        self.time("gemv, along columns", 8 * n, || a.t().dot(column_vector))?;
        let side = columns / 2;
        let (left, right) = (&new(&[side, side])?, &new(&[side, side])?);
        self.time("gemm", 0, || left.dot(right))?;
        self.time("gemm, transposed with an epilogue", 0, || (left.t().dot(right) + left).maximum(0.0))?;

        let (f, g): (&Array<f32>, _) = (&a.astype().eval()?, &new(&[columns, rows])?.astype::<f32>().eval()?);
        let shaped = |shape: [usize; 2]| f.reshaped(&shape, fortile::array::Order::C);
        let (tall, wide, narrow) = (shaped([n / 64, 64])?, shaped([8, n / 8])?, shaped([n / 4, 4])?);
        let strided = f.slice(ndarray::s![..;2, 1..;2])?;
        let (bytes, shorts) = (&(f * 255.0).astype::<u8>().eval()?, &(f * 999.0).astype::<i16>().eval()?);
        self.time("f32 row sums", 4 * n, || f.sum_axis(1))?;
        self.time("f32 column maxima", 4 * n, || f.max_axis(0))?;
        self.time("f32 column sums, 64 columns", 4 * n, || tall.sum_axis(0))?;
        self.time("f32 row sums, 8 rows", 4 * n, || wide.sum_axis(1))?;
        self.time("f32 row norms, 4 columns", 5 * n, || narrow.powi(2).sum_axis(1).sqrt())?;
        self.time("f32 softmax", 8 * n, || {
            let exponentials = (f - f.max_axis(1).insert_axis(1)).exp();
            &exponentials / exponentials.sum_axis(1).insert_axis(1)
        })?;
        self.time("f32 a + b.T", 12 * n, || f + g.t())?;
        self.time("f32 strided tanh", 3 * n, || strided.tanh())?;
        self.time("f32 argmax", 4 * n, || f.argmax())?;
        self.time("u8 threshold", 2 * n, || bytes.gt(100).select::<u8>(bytes, 0))?;
        self.time("i16 sum in i32", 2 * n, || shorts.astype::<i32>().sum())
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let bench = Bench { device: Device::select(None, options.device.as_deref())?, options };
    eprintln!("{:?}", bench.device);
    bench.time_vectors("large", 1 << bench.options.size)?;
    bench.time_vectors("1000", 1000)?;
    bench.time_matrices()
}
