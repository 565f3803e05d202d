//! NVIDIA's run-time compiler. Several versions may be installed, so each is loaded by its own name.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use libloading::Library;

use super::interface::compilation_error;
use crate::{Error, Result, get_environment_variable};

const OLDEST_MAJOR_VERSION: i32 = 12;

type Program = *mut c_void;

/// A major and a minor version.
pub type Version = (i32, i32);

/// An NVRTC, and the architecture for which it compiles.
pub struct Nvrtc {
    library: &'static Library,
    pub version: Version,
    /// A compute capability such as 90.
    architecture: i32,
    /// Otherwise the GPU is newer than NVRTC, and the driver compiles PTX.
    emits_machine_code: bool,
}

/// Calls a function of NVRTC by name, with arguments of the stated types, and tests its status.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $ty:ty),*)) => {
        match $library.get::<unsafe extern "C" fn($($ty),*) -> c_int>($name).map(|function| function($($argument),*)) {
            Ok(0) => Ok(()),
            Ok(status) => Err(Error::environment(format!("{} returned status {status}", $name))),
            Err(_) => Err(Error::environment(format!("NVRTC has no function {}", $name))),
        }
    };
}

/// The files to try, newest first: on the loader's path, then in CUDA toolkits.
fn list_candidates(driver_major: i32) -> Vec<PathBuf> {
    let roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(get_environment_variable).map(PathBuf::from);
    let toolkits = roots.chain(["/usr/local/cuda".into()]).flat_map(|root| [root.join("lib64"), root.join("lib")]);
    let directories: Vec<PathBuf> = [PathBuf::new()].into_iter().chain(toolkits).collect();
    let names = (OLDEST_MAJOR_VERSION..=driver_major).rev().map(|major| format!("libnvrtc.so.{major}"));
    let names = names.chain(["libnvrtc.so".into()]);
    names.flat_map(|name| directories.iter().map(move |directory| directory.join(&name))).collect()
}

impl Nvrtc {
    /// The newest NVRTC whose machine code the driver and the GPU run, or else one whose PTX the driver compiles.
    pub fn select(driver: Version, capability: i32) -> Result<Self> {
        let (mut ptx_fallback, mut rejected_versions) = (None, vec![]);
        for path in list_candidates(driver.0) {
            // SAFETY: NVRTC is made to be loaded. It is never unloaded, since it may register exit handlers.
            let Ok(library) = (unsafe { Library::new(&path) }) else { continue };
            let library = Box::leak(Box::new(library));
            let Ok((version, architectures)) = query_library(library) else { continue };
            let architecture = architectures.into_iter().filter(|supported| *supported <= capability).max();
            let create =
                |architecture| Self { library, version, architecture, emits_machine_code: architecture == capability };
            match architecture.map(create) {
                Some(nvrtc) if nvrtc.emits_machine_code && version.0 <= driver.0 => return Ok(nvrtc),
                Some(nvrtc) if version <= driver => drop(ptx_fallback.get_or_insert(nvrtc)),
                _ => rejected_versions.push(format!("{}.{}", version.0, version.1)),
            }
        }
        rejected_versions.dedup();
        ptx_fallback.ok_or_else(|| {
            let rejected = if rejected_versions.is_empty() {
                String::new()
            } else {
                format!(" (found {})", rejected_versions.join(", "))
            };
            Error::environment(format!(
                "no NVRTC for sm_{capability} and a CUDA {}.{} driver was found{rejected}; install the CUDA toolkit's \
                 libnvrtc, and set CUDA_HOME or LD_LIBRARY_PATH",
                driver.0, driver.1
            ))
        })
    }

    pub fn format_architecture(&self) -> String {
        format!("{}_{}", if self.emits_machine_code { "sm" } else { "compute" }, self.architecture)
    }

    /// An image for `cuModuleLoadData`.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let convert = |text: &str| CString::new(text).map_err(|error| Error::environment(error.to_string()));
        let (source, architecture) =
            (convert(source)?, convert(&format!("--gpu-architecture={}", self.format_architecture()))?);
        let (options, mut program) = ([architecture.as_ptr(), c"-w".as_ptr()], null_mut());
        // SAFETY: the types are those of nvrtc.h, each buffer has the size that NVRTC reported, and the source
        // outlives the program.
        unsafe {
            call!(self.library, "nvrtcCreateProgram"(
                &mut program => *mut Program, source.as_ptr() => *const c_char, c"device.cu".as_ptr() => *const c_char,
                0 => c_int, null() => *const c_void, null() => *const c_void
            ))?;
            macro_rules! read_output {
                ($get_size:literal, $get_bytes:literal) => {{
                    let mut size = 0;
                    call!(self.library, $get_size(program => Program, &mut size => *mut usize)).and_then(|()| {
                        let mut bytes = vec![0; size];
                        call!(self.library, $get_bytes(program => Program, bytes.as_mut_ptr() => *mut u8)).map(|()| bytes)
                    })
                }};
            }
            let status = call!(self.library, "nvrtcCompileProgram"(
                program => Program, options.len() as c_int => c_int, options.as_ptr() => *const *const c_char
            ));
            let image = match status {
                Ok(()) if self.emits_machine_code => read_output!("nvrtcGetCUBINSize", "nvrtcGetCUBIN"),
                Ok(()) => read_output!("nvrtcGetPTXSize", "nvrtcGetPTX"),
                Err(_) => read_output!("nvrtcGetProgramLogSize", "nvrtcGetProgramLog").and_then(|log| {
                    Err(compilation_error(
                        "NVRTC",
                        &CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy(),
                    ))
                }),
            };
            call!(self.library, "nvrtcDestroyProgram"(&mut program => *mut Program))?;
            image
        }
    }
}

/// The version and the supported compute capabilities.
fn query_library(library: &Library) -> Result<(Version, Vec<i32>)> {
    let (mut major, mut minor, mut count) = (0, 0, 0);
    // SAFETY: the types are those of nvrtc.h, and the list has the length that NVRTC reported.
    unsafe {
        call!(library, "nvrtcVersion"(&mut major => *mut c_int, &mut minor => *mut c_int))?;
        call!(library, "nvrtcGetNumSupportedArchs"(&mut count => *mut c_int))?;
        let mut architectures = vec![0; count as usize];
        call!(library, "nvrtcGetSupportedArchs"(architectures.as_mut_ptr() => *mut c_int))?;
        Ok(((major, minor), architectures))
    }
}
