//! The runtime of fortile. The compiler's commands, its Rust API and linked programs all execute plans through it.
//!
//! Each module imports only from those before it.
//!
//! | module | job |
//! | --- | --- |
//! | `error`, `files` | errors; atomically replaced files and scratch directories |
//! | `scalar` | scalar types, values and their arithmetic, which the compiler's constant folding shares |
//! | `code`, `plan` | what the compiler hands over: device code, and the host program that launches it |
//! | `section` | strided sets of bytes |
//! | `drivers` | CUDA, OpenCL and the C compiler behind one trait |
//! | `device` | device selection, the memory pool, staged transfers and the program cache |
//! | `execution` | specializing, interpreting and replaying a plan |
//! | `comparison` | comparing results with a reference, allowing for rounding |
//! | `linked` | calls from a linked program: footprints, residency, verification, reports and the C ABI |

mod error;
pub mod files;

pub mod scalar;

pub mod code;
pub mod plan;

pub mod section;

mod drivers;

pub mod device;

pub mod execution;

pub mod comparison;

pub mod linked;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Error, ErrorKind, Result};

/// Locks data that stays consistent even if another thread panicked while it held the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The value of an environment variable, unless it is unset or empty.
fn get_environment_variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
