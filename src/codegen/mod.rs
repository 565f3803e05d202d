//! From a plan to source text: one C-family printer with thin dialects.

mod atomic;
mod contraction;
mod counter;
mod device;
mod dialect;
mod expr;
mod fp_environment;
mod fragment;
mod group_channel;
mod helpers;
mod host_plan;
mod intrinsic;
mod library;
mod names;
mod native;
mod openmp;
mod printer;
mod sign;
mod source;
mod standalone;
mod vector;
mod work_item_loops;

pub use fortile_runtime::code::Target;
use fortile_runtime::code::{DeviceFunction, IndexWidth};
pub(crate) use host_plan::generate_host_plan;
pub use library::Library;
pub(crate) use library::{Component, LibraryBuilder, depfile};
pub use source::generate;
pub(crate) use source::generate_device_code;
