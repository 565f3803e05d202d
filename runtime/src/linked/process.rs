//! The state of a linked program: its device, its settings and its kept arrays.

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use super::report::{self, Counter, Counters, LazyCounters};
use super::residency::Residency;
use crate::code::Target;
use crate::device::{Device, select_device_for_process};
use crate::drivers::is_forked;
use crate::{Error, Result, get_environment_variable, lock};

/// What the library's C code supplies when the program starts.
pub struct Startup {
    pub target: Result<Target>,
    /// `omp_in_parallel`, if the program has an OpenMP runtime.
    pub in_parallel_region: Option<extern "C" fn() -> c_int>,
    pub report_path: Option<PathBuf>,
    pub process_id: u32,
}

pub struct Process {
    pub device: &'static Device,
    pub is_timed: bool,
    pub is_verified: bool,
    /// `FORTILE_TOLERANCE`.
    pub tolerance: Option<f64>,
    pub update_counters: LazyCounters,
    residency: Mutex<Residency>,
}

static STARTUP: OnceLock<Startup> = OnceLock::new();
static PROCESS: OnceLock<Result<Process>> = OnceLock::new();
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Opens no device.
pub fn start_process(startup: Startup) {
    extern "C" fn write_reports() {
        let Some(startup) = STARTUP.get().filter(|startup| startup.process_id == std::process::id()) else { return };
        let process = PROCESS.get().and_then(|process| process.as_ref().ok());
        if let Some(process) = process.filter(|process| process.is_timed) {
            report::print_timing(process.device);
        }
        if process.is_some_and(|process| process.is_verified) && !HAS_FAILED.load(Ordering::Relaxed) {
            report::print_verification_summary();
        }
        if let Some(path) = &startup.report_path
            && let Err(error) = report::write_report(path, process.map(|process| process.device))
        {
            eprintln!("fortile: {error}");
        }
    }
    if STARTUP.set(startup).is_ok() {
        // SAFETY: the handler lives as long as the program.
        unsafe { libc::atexit(write_reports) };
    }
}

pub fn exit_with_error(error: &Error) -> ! {
    eprintln!("fortile: {error}");
    HAS_FAILED.store(true, Ordering::Relaxed);
    std::process::exit(error.exit_code())
}

/// Whether other threads may be writing other elements of a call's arrays.
pub fn is_multithreaded() -> bool {
    static HAS_OTHER_CALLERS: AtomicBool = AtomicBool::new(false);
    thread_local! {
        // SAFETY: the call has no arguments.
        static IS_MAIN_THREAD: bool = unsafe { libc::gettid() } as u32 == std::process::id();
    }
    let is_other_thread = !IS_MAIN_THREAD.with(|is_main| *is_main);
    HAS_OTHER_CALLERS.fetch_or(is_other_thread, Ordering::Relaxed)
        || is_other_thread
        || STARTUP.get().and_then(|startup| startup.in_parallel_region).is_some_and(|in_parallel| in_parallel() != 0)
}

impl Process {
    /// Opens the device on first use.
    pub fn get() -> Result<&'static Self> {
        PROCESS.get_or_init(Self::open).as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self> {
        let is_enabled = |name| get_environment_variable(name).is_some_and(|value| value != "0");
        let tolerance = get_environment_variable("FORTILE_TOLERANCE").map(|text| {
            let number = text.to_str().and_then(|text| text.parse().ok()).filter(|number: &f64| *number >= 0.0);
            number.ok_or_else(|| {
                Error::input(format!("FORTILE_TOLERANCE is {}, not a number such as 1e-8", text.display()))
            })
        });
        let startup =
            STARTUP.get().ok_or_else(|| Error::environment("a library was called before its constructor ran"))?;
        Ok(Self {
            tolerance: tolerance.transpose()?,
            device: match startup.target.clone()? {
                Target::C => Device::get_host(),
                target => Device::open(&select_device_for_process(target)?)?,
            },
            is_timed: is_enabled("FORTILE_TIMING"),
            is_verified: is_enabled("FORTILE_VERIFY"),
            update_counters: LazyCounters::default(),
            residency: Mutex::default(),
        })
    }

    /// Whether kernels work on the caller's memory. Verification uses copies on every target, and so finds missing
    /// updates on the C target too.
    pub fn works_in_place(&self) -> bool {
        self.device.is_host() && !self.is_verified
    }

    /// The holder of this lock also has the device to itself.
    pub fn lock_residency(&self) -> Result<MutexGuard<'_, Residency>> {
        match is_forked() {
            false => Ok(lock(&self.residency)),
            true => self.residency.try_lock().map_err(|_| {
                Error::environment("a child of fork cannot call a library that another thread was calling at the fork")
            }),
        }
    }

    /// Adds the bytes that `work` transfers to `counters`.
    pub fn count_transfers<T>(&self, get_counters: impl FnOnce() -> &'static Counters, work: impl FnOnce() -> T) -> T {
        let before = self.device.get_transferred_bytes();
        let result = work();
        let after = self.device.get_transferred_bytes();
        if after != before {
            let counters = get_counters();
            counters.bytes_to_device.add(after[0] - before[0]);
            counters.bytes_to_host.add(after[1] - before[1]);
        }
        result
    }

    /// Under `FORTILE_TIMING`, adds the time until the device has finished `work` to a counter.
    pub fn measure_time<T>(&self, nanoseconds: &Counter, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_timed || is_forked() {
            return work();
        }
        self.device.wait()?;
        let (start, result) = (Instant::now(), work());
        self.device.wait()?;
        nanoseconds.add(start.elapsed().as_nanos() as u64);
        result
    }
}
