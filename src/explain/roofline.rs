//! The roofline model: a kernel's time and its lower bound from the device's bandwidth and arithmetic throughput.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;

use crate::analysis::Counts;
use crate::autoschedule::{Choices, Schedule, schedule};
use crate::diag::Result;
use crate::frontend::Program;
use crate::ir::{Expr, Type};
use crate::runtime::{Arguments, Device, DeviceKind, HostArray};
use crate::verify::generate_sample;

const MEASUREMENT_DURATION: Duration = Duration::from_millis(200);
/// Independent polynomials for each element, and their degree, in the kernel that measures arithmetic.
const CHAINS: usize = 8;
const DEGREE: usize = 32;

/// What two plain Fortran kernels reach on a device under `--auto`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    /// Of `x = y + s*z`, on arrays far larger than any cache.
    pub gigabytes_per_second: f64,
    /// Of multiply-adds in registers.
    pub gflops: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    pub scalars: IndexMap<String, String>,
    pub median_ms: f64,
    /// `None` when the count depends on data.
    pub flops: Option<f64>,
    pub least_bytes: Option<f64>,
    pub limits: Limits,
    /// The longer of the times that the operations and the bytes need at those limits.
    pub floor_ms: f64,
    /// `bandwidth` or `arithmetic`.
    pub bound: &'static str,
}

impl Limits {
    /// `kind` is the number of bytes of a real.
    pub fn of(device: &Device, kind: u8) -> Result<Self> {
        let info = device.info();
        let bytes = if info.kind == DeviceKind::Gpu { 512 << 20 } else { 128 << 20 };
        let length = info.max_allocation.min(info.global_memory / 8).min(bytes) / usize::from(kind);
        let per_nanosecond = |body: &str, length: usize| -> Result<f64> {
            let declarations =
                format!("subroutine probe(n, s, x, y, z)\nimplicit real({kind}) (s-z)\ndimension x(n), y(n), z(n)");
            let source = format!("{declarations}\ndo i = 1, n\n{body}\nend do\nend");
            let kernel = Program::parse(&source, "probe.f90", &Default::default())?.kernel("probe")?;
            let zeros = HostArray::zeros(Type::Real(kind), &[length])?;
            let arguments = Arguments::new().with("s", 0.5).with("y", zeros.clone()).with("z", zeros);
            let program = device.compile(&schedule(&kernel, info, &Choices::new())?.plan)?;
            Ok(length as f64 / program.bind(&arguments)?.time_for(MEASUREMENT_DURATION)?.min_ms() / 1e6)
        };
        let chain = |number| format!("t{number} = {}{number}{}\n", "(".repeat(DEGREE), " * t + s)".repeat(DEGREE));
        let sum: Vec<String> = (2..CHAINS + 2).map(|number| format!("t{number}")).collect();
        let polynomials =
            format!("t = y(i)\n{}x(i) = {}", (2..CHAINS + 2).map(chain).collect::<String>(), sum.join(" + "));
        Ok(Self {
            gigabytes_per_second: 3.0 * f64::from(kind) * per_nanosecond("x(i) = y(i) + s * z(i)", length)?,
            gflops: (2 * CHAINS * DEGREE) as f64 * per_nanosecond(&polynomials, length / 16)?,
        })
    }
}

impl Measurement {
    pub(super) fn of(schedule: &Schedule, device: &Device, inputs: &Arguments, seed: u64) -> Result<Self> {
        let Schedule { kernel, plan, .. } = schedule;
        let sample = generate_sample(kernel, plan, inputs, seed)?;
        let mut call = device.compile(plan)?.bind(&sample.arguments)?;
        let median_ms = call.time_for(MEASUREMENT_DURATION)?.median_ms();
        let (counts, value) = (Counts::of(kernel), |expr: &Expr| call.sizes().evaluate(expr).ok());
        let (flops, least_bytes) =
            (counts.flops.evaluate(&value), counts.get_compulsory_bytes(&value).evaluate(&value));
        drop(call);
        let is_double =
            kernel.variables.values().any(|variable| matches!(variable.ty, Type::Real(8) | Type::Complex(8)));
        let limits = Limits::of(device, if is_double { 8 } else { 4 })?;
        let compute_ms = flops.unwrap_or(0.0) / limits.gflops / 1e6;
        let transfer_ms = least_bytes.unwrap_or(0.0) / limits.gigabytes_per_second / 1e6;
        let (floor_ms, bound) =
            if compute_ms > transfer_ms { (compute_ms, "arithmetic") } else { (transfer_ms, "bandwidth") };
        Ok(Self { scalars: sample.scalars, median_ms, flops, least_bytes, limits, floor_ms, bound })
    }
}
