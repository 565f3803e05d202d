//! Generated device code, with what a launch needs to know of it.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// How generated C is compiled. No flag changes a value. GNU C contracts to FMA by default, and an explicit
/// `-ffp-contract=fast` would make Clang ignore the pragmas that forbid it. Generated code runs with traps masked.
pub const C_FLAGS: [&str; 4] = ["-std=gnu11", "-O3", "-fno-math-errno", "-fno-trapping-math"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    #[default]
    OpenCl,
    Cuda,
    /// C with OpenMP, through the system's `cc`.
    C,
}

impl Target {
    /// In order of preference.
    pub const ALL: [Target; 3] = [Target::Cuda, Target::OpenCl, Target::C];

    /// The name that `--target` takes.
    pub fn name(self) -> &'static str {
        match self {
            Target::OpenCl => "opencl",
            Target::Cuda => "cuda",
            Target::C => "c",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let target = Target::ALL.into_iter().find(|target| target.name().eq_ignore_ascii_case(text));
        target.ok_or_else(|| {
            Error::input(format!("`{text}` is not a target")).with_note("the targets are opencl, cuda and c")
        })
    }
}

/// How many bits `Type::Index` has in device code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IndexWidth {
    Narrow,
    Wide,
}

impl IndexWidth {
    /// `Narrow` serves a call whose loop counters and offsets are all below this in magnitude.
    pub const NARROW_LIMIT: i64 = 1 << 30;

    pub fn bytes(self) -> usize {
        if self == IndexWidth::Narrow { 4 } else { 8 }
    }
}

/// A function of the C target. It takes the work-group counts and a pointer to each parameter, and returns nonzero
/// when an allocation fails.
pub type EntryPoint = unsafe extern "C" fn(*const i64, *const *mut c_void) -> c_int;

/// The device functions of a plan. The prelude and any subset of the functions form a translation unit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceCode {
    pub prelude: String,
    /// One for each of the plan's functions.
    pub functions: Vec<DeviceFunction>,
    pub uses_fp64: bool,
    /// The functions, if they were compiled into the running program.
    #[serde(skip)]
    pub linked_entry_points: Option<Vec<EntryPoint>>,
}

/// One kernel function. It takes its buffers, then its scalars.
///
/// In CUDA, two `int`s may follow: the index of the grid's first block along the second and the third axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceFunction {
    pub symbol: String,
    pub source: String,
    pub work_group_size: [usize; 3],
    pub local_bytes: usize,
    /// Of one work-item.
    pub private_bytes: usize,
    pub parameter_bytes: usize,
    /// The part of `local_bytes` that a CUDA launch has to request.
    pub dynamic_local_bytes: usize,
}

impl DeviceCode {
    /// The translation unit of the functions with these indices.
    pub fn join_source(&self, function_indices: impl IntoIterator<Item = usize>) -> String {
        function_indices.into_iter().fold(self.prelude.clone(), |text, index| text + &self.functions[index].source)
    }
}

impl DeviceFunction {
    pub fn count_work_items_per_group(&self) -> usize {
        self.work_group_size.iter().fold(1, |count, size| count.saturating_mul(*size))
    }
}
