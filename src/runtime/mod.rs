//! Devices, device memory, and the execution of plans.
//!
//! ```no_run
//! # fn demo(plan: &fortile::lower::Plan) -> fortile::Result<()> {
//! use fortile::runtime::{Arguments, Device};
//! use ndarray::array;
//!
//! let program = Device::best()?.compile(plan)?;
//! let arguments = Arguments::new().with("a", 2.0).with("x", array![1.0, 2.0]).with("y", array![0.5, 0.5]);
//! let y = program.run(&arguments)?["y"].to_ndarray::<f64>()?;
//!
//! // Or keep the data on the device, and run or time the call repeatedly.
//! let mut call = program.bind(&arguments)?;
//! call.run()?;
//! println!("{} ms", call.time(20)?.median_ms());
//! # Ok(())
//! # }
//! ```

mod arguments;
mod call;
mod device;
mod error;
mod files;
mod host_array;
mod host_memory;
mod library;
mod memory;
pub mod npy;
mod program;
mod rearrange;
mod repeat;
mod sizes;
mod slices;
mod strided_copy;
mod timing;
mod validation;

pub use arguments::{Arguments, Data, Outputs};
pub use call::Call;
pub use device::{Device, devices};
pub(crate) use files::write_atomically;
pub use fortile_runtime::device::{DeviceInfo, DeviceKind, DeviceList, Vendor};
pub(crate) use fortile_runtime::files::ScratchDirectory;
pub(crate) use fortile_runtime::lock;
pub use host_array::{Element, HostArray};
pub(crate) use host_memory::allocate_with_capacity;
pub use library::{InstalledLibrary, install};
pub use memory::DeviceArray;
pub use program::Program;
pub(crate) use repeat::{ArgumentValue, CachedProgram};
pub use sizes::Sizes;
pub use timing::Timing;

pub use crate::codegen::Target;
