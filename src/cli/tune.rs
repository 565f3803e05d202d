//! `tune`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use super::arguments::{DataOptions, Source};
use super::output::{Printer, warn};
use crate::diag::{Error, ErrorKind, Result};
use crate::tune::{Profile, Progress, Tuner};

pub fn tune(source: &Source, data: &DataOptions, seconds: u32, printer: Printer) -> Result<()> {
    let create_error = |message| Error::new(ErrorKind::Environment, message);
    let profile = Profile::locate_user_profile()
        .ok_or_else(|| create_error("there is no home directory: set FORTILE_PROFILE".into()))?;
    let (kernel, device) = (source.load()?, source.device()?);
    let arguments = source.collect_arguments(&kernel, data.inputs.as_deref(), &device)?;

    // The first Ctrl-C ends the search, and a second one the process.
    let stop = Arc::new(AtomicBool::new(false));
    let registration =
        flag::register_conditional_default(SIGINT, stop.clone()).and_then(|_| flag::register(SIGINT, stop.clone()));
    registration.map_err(|cause| create_error(format!("cannot handle Ctrl-C: {cause}")))?;
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} s  {msg}").expect("the template is valid");
    let bar = ProgressBar::new(seconds.into()).with_style(style).with_message("checking the untuned schedule");
    bar.tick();
    let budget = Duration::from_secs(seconds.into());
    let tuner = Tuner {
        kernel: &kernel,
        device: &device,
        arguments: &arguments,
        profile: &profile,
        budget,
        seed: data.seed,
        stop: &stop,
    };
    let tuned = tuner.run(&mut |Progress { elapsed, candidates, best_ms, untuned_ms }| {
        bar.set_position(elapsed.as_secs());
        bar.set_message(format!("{candidates} tried, best {best_ms:.4} ms ({:.2}x)", untuned_ms / best_ms));
    });
    bar.finish_and_clear();

    let (tuned, interrupted) = (tuned?, stop.load(Ordering::Relaxed));
    source.passes.report_final_lowering(&tuned.schedule.kernel)?;
    for (choices, reason) in &tuned.rejected {
        warn(format!(
            "warning: {choices:?} is faster but did not pass its check, which is a bug in fortile:\n{reason}"
        ));
    }
    let (entry, path) = (&tuned.entry, profile.path().display().to_string());
    let scalars: String = tuned.scalars.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    let choices: Vec<String> = entry.choices.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let summary = match (tuned.schedule.knobs.is_empty(), choices.is_empty()) {
        (true, _) => "this kernel leaves the scheduler no choices".into(),
        (_, true) => "none beats the untuned schedule".into(),
        _ => format!(
            "best {:.4} ms ({:.2}x) with {}",
            entry.median_ms,
            entry.untuned_ms / entry.median_ms,
            choices.join(" ")
        ),
    };
    let text = format!(
        "{}{scalars} on {} ({})\nuntuned {:.4} ms; schedules tried: {}{}\n{summary}\nstored in {path}, for --auto",
        kernel.name,
        entry.key.device,
        entry.key.target,
        entry.untuned_ms,
        tuned.candidates,
        if interrupted { ", until interrupted" } else { "" }
    );
    let fields = json!({
        "kernel": *kernel.name, "device": entry.key.device, "target": entry.key.target, "scalars": tuned.scalars,
        "median_ms": entry.median_ms, "untuned_ms": entry.untuned_ms, "choices": entry.choices, "profile": path,
        "candidates": tuned.candidates, "rejected": tuned.rejected.len(), "interrupted": interrupted,
        "script": tuned.schedule.script(),
    });
    printer.report(text, &fields)
}
