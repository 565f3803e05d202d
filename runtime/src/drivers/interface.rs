//! The traits that each driver implements.

use std::ffi::c_void;
use std::sync::Arc;

use crate::code::DeviceCode;
use crate::scalar::{Type, Value, encode};
use crate::{Error, Result};

/// A device pointer or a memory handle.
pub type Address = usize;

/// The bytes of one parameter of a device function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, align(16))]
pub struct Parameter {
    bytes: [u8; 16],
    pub(super) size: usize,
}

impl Parameter {
    pub fn from_address(address: Address) -> Self {
        let mut bytes = [0; 16];
        bytes[..size_of::<Address>()].copy_from_slice(&address.to_ne_bytes());
        Self { bytes, size: size_of::<Address>() }
    }

    pub fn from_scalar(ty: Type, value: Value) -> Self {
        let mut bytes = [0; 16];
        encode(ty, value, &mut bytes[..ty.bytes()]);
        Self { bytes, size: ty.bytes() }
    }

    pub(super) fn as_ptr(&self) -> *mut c_void {
        self.bytes.as_ptr().cast_mut().cast()
    }
}

#[derive(Clone, Default)]
pub struct Launch {
    pub function: usize,
    /// At least one along each axis.
    pub group_counts: [usize; 3],
    pub parameters: Vec<Parameter>,
}

/// The first byte of one side of a copy, and the distance between its rows.
#[derive(Clone, Copy)]
pub enum Endpoint {
    /// Memory from `allocate_pinned`.
    Pinned {
        address: usize,
        pitch: usize,
    },
    Device {
        buffer: Address,
        offset: usize,
        pitch: usize,
    },
}

/// One device and its in-order queue.
///
/// The unsafe methods take live allocations of this driver, and nonempty ranges within them.
pub trait Driver: Send + Sync {
    fn allocate(&self, bytes: usize) -> Result<Address>;
    unsafe fn free(&self, buffer: Address, bytes: usize);
    /// Page-locked host memory, which lives until the process ends.
    fn allocate_pinned(&self, bytes: usize) -> Result<usize>;
    /// Whether an `Address` is a pointer, so that a launch can take one into the middle of a buffer.
    fn has_pointers(&self) -> bool;
    /// Queues a copy. Unless `row_count` is one, both sides have room for that many whole pitches, each below 2 GiB.
    unsafe fn copy(&self, destination: Endpoint, source: Endpoint, width: usize, row_count: usize) -> Result<()>;
    /// A fence after all queued work.
    fn record_fence(&self) -> Result<Box<dyn Fence>>;
    fn finish(&self) -> Result<()>;
    /// What decides the binary besides the source, the device and the driver. `None` if binaries are not cached.
    fn get_cache_key(&self) -> Option<String>;
    /// Compiles the functions with these indices. Returns the module, and a binary for `load`.
    fn compile(&self, code: &DeviceCode, functions: &[usize]) -> Result<(Arc<dyn Module>, Vec<u8>)>;
    fn load(&self, binary: &[u8], code: &DeviceCode, functions: &[usize]) -> Result<Arc<dyn Module>>;
}

pub trait Fence: Send {
    fn wait(&self) -> Result<()>;
}

/// Loaded device code. A launch names a loaded function and matches its signature, with buffers that are large enough.
pub trait Module: Send + Sync {
    unsafe fn launch(&self, launch: &Launch) -> Result<()>;

    /// Whether `capture_graph` can succeed.
    fn supports_graphs(&self) -> bool {
        false
    }

    /// The launches as one unit that is faster to repeat. Nothing runs.
    unsafe fn capture_graph(&self, _launches: &[Launch]) -> Option<Box<dyn Graph>> {
        None
    }
}

pub trait Graph: Send {
    /// The buffers that were captured have to be allocated.
    unsafe fn launch(&self) -> Result<()>;
}

pub(super) fn compilation_error(compiler: &str, log: &str) -> Error {
    Error::environment(format!("{compiler} could not compile the generated code")).with_note(log.trim())
}

pub(super) fn group_count_error(group_counts: [usize; 3]) -> Error {
    Error::limit(format!("a launch of {group_counts:?} work-groups exceeds the device's limit"))
}
