//! Calls from a program that links a library of `fortile build`.
//!
//! | module | job |
//! | --- | --- |
//! | `description`, `footprint`, `packing`, `procedure` | what the compiler stored about a procedure; the sections that a call accesses |
//! | `validity`, `region`, `residency` | kept arrays, and which side holds valid data for each address range |
//! | `lifetime` | noticing that a kept array was deallocated or left its scope |
//! | `process`, `report` | the process's device and settings; the reports at exit |
//! | `aliasing`, `resident_calls`, `offload`, `verification`, `call` | one call: on the device, on the host, or on both |
//! | `kept_arrays`, `c_abi` | the functions that programs and generated code call |
//!
//! Host addresses are integers here. The `unsafe` functions take addresses of the caller's live memory.
#![cfg_attr(not(feature = "c-abi"), allow(dead_code))]

mod aliasing;
#[cfg(feature = "c-abi")]
mod c_abi;
mod call;
pub mod description;
mod footprint;
mod host_memory;
mod kept_arrays;
mod lifetime;
mod offload;
mod packing;
mod procedure;
mod process;
mod region;
mod report;
mod residency;
mod resident_calls;
mod validity;
mod verification;
