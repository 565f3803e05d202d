//! The host's own processor, through the system's C compiler.

use std::alloc::{Layout, alloc, dealloc};
use std::ffi::c_void;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use libloading::Library;
use smallvec::SmallVec;

use super::info::{DeviceInfo, DeviceKind, DeviceList, Vendor};
use super::interface::{
    Address, Driver, Endpoint, Fence, Launch, Module, Parameter, compilation_error, group_count_error,
};
use crate::code::{C_FLAGS, DeviceCode, EntryPoint, Target};
use crate::files::{ScratchDirectory, get_cache_directory};
use crate::{Error, Result, lock};

const ALIGNMENT: usize = 64;
/// Tried in turn, since not every compiler has OpenMP or knows its processor.
const MACHINE_FLAGS: [&[&str]; 4] = [&["-march=native", "-fopenmp"], &["-fopenmp"], &["-march=native"], &[]];

/// `CC`, else `cc`.
fn create_compiler_command() -> Command {
    let line = std::env::var("CC").unwrap_or_default();
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or("cc"));
    command.args(words);
    command
}

/// The first value of a key in one of Linux's descriptions of the machine.
fn read_proc_value(file: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key)?;
    Some(value.trim().to_owned())
}

fn detect_vector_bytes() -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        return if is_x86_feature_detected!("avx512f") { 64 } else { 32 };
    }
    16
}

pub fn list_devices() -> DeviceList {
    let Some(version) =
        create_compiler_command().arg("--version").output().ok().filter(|output| output.status.success())
    else {
        return DeviceList::from_advice("c: no C compiler was found; install gcc or clang, or name one in CC");
    };
    let compiler = String::from_utf8_lossy(&version.stdout).lines().next().unwrap_or_default().to_owned();
    DeviceList { devices: vec![describe_host(compiler)], advice: vec![] }
}

pub fn describe_host(compiler: String) -> DeviceInfo {
    let name =
        read_proc_value("/proc/cpuinfo", "model name").unwrap_or_else(|| format!("{} CPU", std::env::consts::ARCH));
    let kibibytes =
        read_proc_value("/proc/meminfo", "MemTotal").and_then(|text| text.split(' ').next()?.parse::<usize>().ok());
    let memory = kibibytes.map_or(isize::MAX as usize / 2, |kibibytes| kibibytes << 10);
    let threads = std::env::var("OMP_NUM_THREADS").ok().and_then(|text| text.parse().ok()).filter(|count| *count > 0);
    DeviceInfo {
        target: Target::C,
        index: 0,
        vendor: Vendor::detect(&name),
        name,
        driver: compiler,
        kind: DeviceKind::Cpu,
        compute_units: threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
        max_work_group_size: 1 << 20,
        max_work_item_sizes: [1 << 20; 3],
        local_memory: 1 << 30,
        global_memory: memory,
        max_allocation: memory,
        max_parameter_bytes: usize::MAX,
        fp64: true,
        vector_bytes: detect_vector_bytes(),
        compute_capability: None,
    }
}

/// A launch has finished when it returns.
pub struct Native;

fn convert_io_error(error: std::io::Error) -> Error {
    Error::environment(format!("compiling C failed: {error}"))
}

/// Works in a temporary directory of the system's. Where that is full, or forbids loading, one in the cache may serve.
fn run_in_scratch_directory<T>(work: impl Fn(&Path) -> Result<T>) -> Result<T> {
    let run_in = |parent: &Path| work(ScratchDirectory::new_in(parent).map_err(convert_io_error)?.path());
    run_in(&std::env::temp_dir()).or_else(|error| {
        let cache = get_cache_directory().filter(|path| fs::create_dir_all(path).is_ok());
        cache.and_then(|path| run_in(&path).ok()).ok_or(error)
    })
}

fn compile_shared_library(text: &str, directory: &Path) -> Result<Vec<u8>> {
    let (source, library) = (directory.join("device.c"), directory.join("device.so"));
    let compile = |text: &str, flags: &[&str]| -> Result<Output> {
        fs::write(&source, text).map_err(convert_io_error)?;
        let mut command = create_compiler_command();
        command.args(C_FLAGS).args(flags).args(["-shared", "-fPIC", "-pipe", "-o"]).args([&library, &source]);
        command.arg("-lm").env("TMPDIR", directory).output().map_err(convert_io_error)
    };
    let mut log = vec![];
    for flags in MACHINE_FLAGS {
        let output = compile(text, flags)?;
        if output.status.success() {
            return fs::read(&library).map_err(convert_io_error);
        }
        log = output.stderr;
        // Only flags that the compiler rejects are dropped: after any other failure, slow code would stay in the cache.
        if compile("int unused;", flags)?.status.success() {
            break;
        }
    }
    Err(compilation_error("the C compiler", &String::from_utf8_lossy(&log)))
}

/// OpenMP's threads outlive a launch, so one library that uses each OpenMP runtime stays loaded.
fn keep_openmp_loaded(library: &Arc<Library>) {
    static RETAINED: Mutex<Vec<(Address, Arc<Library>)>> = Mutex::new(Vec::new());
    // SAFETY: only the symbol's address is used.
    let Ok(symbol) = (unsafe { library.get::<*const c_void>("omp_get_num_threads") }) else { return };
    let (runtime, mut retained) = (*symbol as Address, lock(&RETAINED));
    if retained.iter().all(|(known, _)| *known != runtime) {
        retained.push((runtime, library.clone()));
    }
}

impl Driver for Native {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the pool never asks for zero bytes.
        let pointer = Layout::from_size_align(bytes, ALIGNMENT).map(|layout| unsafe { alloc(layout) });
        let pointer = pointer.ok().filter(|pointer| !pointer.is_null());
        pointer
            .map(|pointer| pointer as Address)
            .ok_or_else(|| Error::environment(format!("the host has no memory for {bytes} bytes")))
    }

    unsafe fn free(&self, address: Address, bytes: usize) {
        unsafe { dealloc(address as *mut u8, Layout::from_size_align_unchecked(bytes, ALIGNMENT)) }
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        self.allocate(bytes)
    }

    fn has_pointers(&self) -> bool {
        true
    }

    unsafe fn copy(&self, destination: Endpoint, source: Endpoint, width: usize, row_count: usize) -> Result<()> {
        let get_row = |endpoint, row: usize| match endpoint {
            Endpoint::Pinned { address, pitch } => (address + row * pitch) as *mut u8,
            Endpoint::Device { buffer, offset, pitch } => (buffer + offset + row * pitch) as *mut u8,
        };
        (0..row_count)
            .for_each(|row| unsafe { get_row(destination, row).copy_from_nonoverlapping(get_row(source, row), width) });
        Ok(())
    }

    fn record_fence(&self) -> Result<Box<dyn Fence>> {
        Ok(Box::new(Native))
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn get_cache_key(&self) -> Option<String> {
        let features = ["flags", "Features"].map(|key| read_proc_value("/proc/cpuinfo", key));
        Some(format!("{:?} {C_FLAGS:?} {MACHINE_FLAGS:?} {features:?}", create_compiler_command()))
    }

    fn compile(&self, code: &DeviceCode, functions: &[usize]) -> Result<(Arc<dyn Module>, Vec<u8>)> {
        let source = code.join_source(functions.iter().copied());
        let binary = run_in_scratch_directory(|directory| compile_shared_library(&source, directory))?;
        Ok((self.load(&binary, code, functions)?, binary))
    }

    fn load(&self, binary: &[u8], code: &DeviceCode, functions: &[usize]) -> Result<Arc<dyn Module>> {
        let convert_error = |error| Error::environment(format!("the compiled C code could not be loaded: {error:?}"));
        let library = run_in_scratch_directory(|directory| {
            let path = directory.join("device.so");
            fs::write(&path, binary).map_err(convert_io_error)?;
            // SAFETY: the library is generated code.
            unsafe { Library::new(&path) }.map(Arc::new).map_err(convert_error)
        })?;
        keep_openmp_loaded(&library);
        let mut entry_points = vec![None; code.functions.len()];
        for index in functions {
            // SAFETY: the C dialect gives every entry point this signature.
            let symbol = unsafe { library.get::<EntryPoint>(code.functions[*index].symbol.as_str()) };
            entry_points[*index] = Some(*symbol.map_err(convert_error)?);
        }
        Ok(Arc::new(NativeModule { entry_points, _library: Some(library) }))
    }
}

impl Fence for Native {
    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

/// The module of functions that were compiled into the running program.
pub fn create_linked_module(entry_points: &[EntryPoint]) -> Arc<dyn Module> {
    Arc::new(NativeModule { entry_points: entry_points.iter().copied().map(Some).collect(), _library: None })
}

struct NativeModule {
    entry_points: Vec<Option<EntryPoint>>,
    _library: Option<Arc<Library>>,
}

impl Module for NativeModule {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let entry_point = self.entry_points[launch.function]
            .ok_or_else(|| Error::environment("the compiled C code lacks a function"))?;
        let group_counts = launch.group_counts.map(|count| count as i64);
        let total = group_counts.iter().try_fold(1i64, |total, count| total.checked_mul(*count));
        total.ok_or_else(|| group_count_error(launch.group_counts))?;
        let pointers: SmallVec<_, 32> = launch.parameters.iter().map(Parameter::as_ptr).collect();
        match unsafe { entry_point(group_counts.as_ptr(), pointers.as_ptr()) } {
            0 => Ok(()),
            _ => Err(Error::environment("the host has no memory for the private and local arrays of a launch")),
        }
    }
}
