//! The counters of each procedure, and the reports at exit: `FORTILE_TIMING`, `FORTILE_VERIFY` and `FORTILE_REPORT`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use serde::Serialize;

use crate::device::Device;
use crate::files::write_atomically;
use crate::{Result, get_environment_variable, lock};

/// Where launchers put a process's rank in its job: Open MPI, MVAPICH 2 and 3, MPICH and Intel MPI, PMIx, PALS, Flux, Slurm.
const RANK_VARIABLES: [&str; 8] = [
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "MVP_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "PALS_RANKID",
    "FLUX_TASK_RANK",
    "SLURM_PROCID",
];

static ALL_COUNTERS: Mutex<Vec<&Counters>> = Mutex::new(Vec::new());

#[derive(Default, Serialize)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        if amount > 0 {
            self.0.fetch_add(amount, Ordering::Relaxed);
        }
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// One row of the reports.
#[derive(Default, Serialize)]
pub struct Counters {
    name: String,
    pub calls: Counter,
    /// Those that the original code has run in place of the device.
    pub host_calls: Counter,
    pub launches: Counter,
    pub bytes_to_device: Counter,
    pub bytes_to_host: Counter,
    #[serde(skip)]
    pub run_nanoseconds: Counter,
    #[serde(skip)]
    pub copy_nanoseconds: Counter,
    #[serde(skip)]
    pub verified_calls: Counter,
    /// Verified calls that agreed only with the allowance for noise.
    #[serde(skip)]
    pub noisy_calls: Counter,
}

/// Counters that join the reports when they are first used.
#[derive(Default)]
pub struct LazyCounters(OnceLock<&'static Counters>);

impl LazyCounters {
    pub fn get(&self, create_name: impl FnOnce() -> String) -> &'static Counters {
        self.0.get_or_init(|| {
            let counters = &*Box::leak(Box::new(Counters { name: create_name(), ..Counters::default() }));
            lock(&ALL_COUNTERS).push(counters);
            counters
        })
    }
}

fn sum_counter(select: fn(&Counters) -> &Counter) -> u64 {
    lock(&ALL_COUNTERS).iter().map(|counters| select(counters).get()).sum()
}

pub fn print_timing(device: &Device) {
    eprintln!("fortile: profile on {} ({})", device.info().name, device.info().target);
    let print_row = |name: &str, [calls, on_host, launches, run, copy, bytes_in, bytes_out]: [String; 7]| {
        eprintln!(
            "{name:<32} {calls:>9} {on_host:>9} {launches:>10} {run:>12} {copy:>12} {bytes_in:>14} {bytes_out:>14}"
        );
    };
    print_row(
        "procedure",
        ["calls", "on host", "launches", "run ms", "copy ms", "bytes in", "bytes out"].map(String::from),
    );
    for row in lock(&ALL_COUNTERS).iter() {
        let counts = [&row.calls, &row.host_calls, &row.launches, &row.bytes_to_device, &row.bytes_to_host];
        let [calls, on_host, launches, bytes_in, bytes_out] = counts.map(|counter| counter.get().to_string());
        let [run, copy] =
            [&row.run_nanoseconds, &row.copy_nanoseconds].map(|time| format!("{:.3}", time.get() as f64 * 1e-6));
        print_row(&row.name, [calls, on_host, launches, run, copy, bytes_in, bytes_out]);
    }
}

pub fn print_verification_summary() {
    eprintln!("fortile: no difference from the original in {} calls", sum_counter(|row| &row.verified_calls));
    if let count @ 1.. = sum_counter(|row| &row.noisy_calls) {
        eprintln!("fortile: in {count} of them, terms cancel, and results agree only as far as rounding allows");
    }
}

/// The absolute path for `FORTILE_REPORT`. MPI ranks other than 0 append their number.
pub fn get_report_path() -> Option<PathBuf> {
    let mut path = get_environment_variable("FORTILE_REPORT")?;
    let rank =
        RANK_VARIABLES.into_iter().find_map(|name| get_environment_variable(name)?.to_str()?.parse::<u64>().ok());
    path.extend(rank.filter(|rank| *rank > 0).map(|rank| std::ffi::OsString::from(format!(".{rank}"))));
    std::path::absolute(path).ok()
}

pub fn write_report(path: &std::path::Path, device: Option<&Device>) -> Result<()> {
    let regions = lock(&ALL_COUNTERS).clone();
    let report = serde_json::json!({
        "device": device.map(|device| &device.info().name),
        "target": device.map(|device| device.info().target.name()),
        "launches": sum_counter(|row| &row.launches),
        "bytes_to_device": sum_counter(|row| &row.bytes_to_device),
        "bytes_to_host": sum_counter(|row| &row.bytes_to_host),
        "regions": regions,
    });
    write_atomically(path, |file| file.write_all(format!("{report:#}\n").as_bytes()))
}
