//! `gen`, `check`, `run`, `bench` and `devices`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::arguments::{DataOptions, Source};
use super::npz;
use super::output::Printer;
use crate::analysis::Counts;
use crate::diag::Result;
use crate::ir::Expr;
use crate::runtime::{self, DeviceInfo, DeviceKind};
use crate::verify::{Checker, add_default_arguments, generate_sample};

pub fn generate(source: &Source, loops: bool, printer: Printer) -> Result<()> {
    let device = source.device.as_ref().map(|_| source.device()).transpose()?;
    let target = device.as_ref().map(runtime::Device::target).or(source.target).unwrap_or_default();
    let (kernel, plan) = source.schedule_and_lower(source.load()?, device.as_ref())?;
    let code = if loops { kernel.to_string() } else { crate::codegen::generate(&plan, target)? };
    printer.report(&code, &json!({ "kernel": *kernel.name, "target": target.name(), "code": code }))
}

pub fn check(source: &Source, data: &DataOptions, printer: Printer) -> Result<ExitCode> {
    let (kernel, program, arguments) = source.prepare(data.inputs.as_deref())?;
    let report = Checker::new(&kernel)?.with_seed(data.seed).check(&kernel, &program, &arguments)?;
    printer.report(&report, &report)?;
    Ok(ExitCode::from(u8::from(!report.passed)))
}

pub fn run(source: &Source, inputs: Option<&Path>, outputs: &Path, printer: Printer) -> Result<()> {
    source.reject_overwriting_input(outputs)?;
    let (kernel, program, arguments) = source.prepare(inputs)?;
    let arguments = add_default_arguments(&kernel, program.plan(), arguments)?;
    let mut call = program.bind(&arguments)?;
    // The host then holds the inputs or the outputs, never both.
    drop(arguments);
    call.run()?;
    let results = call.outputs()?;
    npz::write(outputs, &results)?;
    let device = program.device().info();
    let names: Vec<&str> = results.keys().map(|name| &**name).collect();
    printer.report(
        "",
        &json!({ "kernel": *kernel.name, "device": device.name, "target": device.target.name(), "outputs": names }),
    )
}

pub fn bench(source: &Source, data: &DataOptions, repetitions: Option<u32>, printer: Printer) -> Result<()> {
    let (kernel, program, arguments) = source.prepare(data.inputs.as_deref())?;
    let sample = generate_sample(&kernel, program.plan(), &arguments, data.seed)?;
    let mut call = program.bind(&sample.arguments)?;
    let timing = match repetitions {
        Some(count) => call.time(count as usize)?,
        None => call.time_for(Duration::from_secs(1))?,
    };
    let (device, median, min) = (program.device().info(), timing.median_ms(), timing.min_ms());
    let scalars: String = sample.scalars.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    let (runs, launches) = (timing.samples.len(), timing.launches);
    let (counts, value) = (Counts::of(&kernel), |expr: &Expr| call.sizes().evaluate(expr).ok());
    let (flops, bytes) = (counts.flops.evaluate(&value), counts.get_compulsory_bytes(&value).evaluate(&value));
    let [gflops, bandwidth] = [flops, bytes].map(|count| count.map(|count| count / median / 1e6));
    let rates =
        [(gflops, "GFLOP/s"), (bandwidth, "GB/s")].map(|(rate, unit)| rate.map(|rate| format!("; {rate:.1} {unit}")));
    let rates: String = rates.into_iter().flatten().collect();
    let text = format!(
        "{}{scalars} on {} ({})\nmedian {median:.4} ms, best {min:.4} ms in {runs} runs; launches a run: {launches}{rates}",
        kernel.name, device.name, device.target
    );
    let fields = json!({
        "kernel": *kernel.name, "scalars": sample.scalars, "device": device.name, "target": device.target.name(),
        "median_ms": median, "min_ms": min, "repetitions": runs, "launches": launches,
        "max_work_items": timing.max_work_items, "temporary_bytes": call.count_temporary_bytes(),
        "flops": flops, "least_bytes": bytes, "gflops": gflops, "gigabytes_per_second": bandwidth,
        "barriers": program.plan().barriers().evaluate(&value),
    });
    printer.report(text, &fields)
}

pub fn devices(printer: Printer) -> Result<()> {
    let device_list = runtime::devices();
    let kind = |info: &DeviceInfo| if info.kind == DeviceKind::Gpu { "gpu" } else { "cpu" };
    let line = |info: &DeviceInfo| {
        let DeviceInfo { name, driver, compute_units, global_memory, .. } = info;
        let precision = if info.fp64 { "" } else { ", no double precision" };
        let memory = *global_memory as f64 / f64::from(1 << 30);
        format!(
            "{:<9} {}  {name} ({compute_units} compute units, {memory:.0} GiB{precision}; {driver})\n",
            info.id(),
            kind(info)
        )
    };
    let fields = |info: &DeviceInfo| {
        json!({
            "id": info.id(), "target": info.target.name(), "kind": kind(info), "name": info.name, "driver": info.driver,
            "compute_units": info.compute_units, "max_lanes": info.max_work_group_size, "local_memory": info.local_memory,
            "global_memory": info.global_memory, "fp64": info.fp64,
        })
    };
    let advice = device_list.advice.iter().map(|advice| format!("note: {advice}\n"));
    let text: String = device_list.devices.iter().map(line).chain(advice).collect();
    printer.report(
        text,
        &json!({ "devices": device_list.devices.iter().map(fields).collect::<Vec<_>>(), "advice": device_list.advice }),
    )
}
