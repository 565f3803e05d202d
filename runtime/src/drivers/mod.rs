//! What the runtime requires of OpenCL, CUDA and the C compiler. Drivers make calls, and hold no policy.

mod cuda;
mod info;
mod interface;
pub mod native;
mod nvrtc;
mod opencl;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub use info::{DeviceInfo, DeviceKind, DeviceList, Vendor};
pub use interface::{Address, Driver, Endpoint, Fence, Graph, Launch, Module, Parameter};

use crate::code::Target;
use crate::{Error, Result};

static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub fn list_devices(target: Target) -> &'static DeviceList {
    static LISTS: [OnceLock<DeviceList>; 3] = [const { OnceLock::new() }; 3];
    LISTS[target as usize].get_or_init(|| {
        watch_for_fork();
        match target {
            Target::OpenCl => opencl::list_devices(),
            Target::Cuda => cuda::list_devices(),
            Target::C => native::list_devices(),
        }
    })
}

pub fn open_driver(info: &DeviceInfo) -> Result<Box<dyn Driver>> {
    check_not_forked()?;
    if !list_devices(info.target).devices.contains(info) {
        return Err(Error::input(format!("{} is not a device of this machine", info.name)));
    }
    Ok(match info.target {
        Target::OpenCl => Box::new(opencl::OpenCl::open(info)?),
        Target::Cuda => Box::new(cuda::Cuda::open(info)?),
        Target::C => Box::new(native::Native),
    })
}

/// Makes `is_forked` true in the children that this process forks from now on.
pub fn watch_for_fork() {
    extern "C" fn mark_forked() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::pthread_atfork(None, None, Some(mark_forked)) };
}

/// A child of `fork` lacks the threads of its parent's drivers and OpenMP runtime, and would wait for them forever.
pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

pub fn check_not_forked() -> Result<()> {
    match is_forked() {
        true => Err(Error::environment("a child of fork cannot use the device that its parent has opened")),
        false => Ok(()),
    }
}
