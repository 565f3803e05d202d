//! What the scheduler knows of a device.

use crate::codegen::Target;
use crate::runtime::{DeviceInfo, DeviceKind};

#[derive(Clone, Debug)]
pub struct Machine {
    pub is_gpu: bool,
    pub max_lanes: i64,
    /// Bytes for one group.
    pub local_memory: i64,
    /// The width of a CPU's vector registers.
    pub vector_bytes: i64,
    /// Those of a CPU, or a GPU's multiprocessors.
    pub threads: i64,
    /// It multiplies small FP64 matrices in one instruction.
    pub has_matrix_unit: bool,
    /// It copies from global to local memory while lanes compute.
    pub copies_asynchronously: bool,
}

impl Machine {
    /// A GPU with everything that the scheduler can use.
    pub fn with_matrix_unit() -> Self {
        Self { local_memory: 227 << 10, threads: 132, has_matrix_unit: true, ..Self::typical(Target::Cuda) }
    }

    /// A typical device for a target, for generating code where none is present.
    pub fn typical(target: Target) -> Self {
        let is_cuda = target == Target::Cuda;
        let (max_lanes, local_memory) = if is_cuda { (1024, 48 << 10) } else { (256, 32 << 10) };
        Self {
            is_gpu: target != Target::C,
            max_lanes,
            local_memory,
            vector_bytes: 32,
            threads: 8,
            has_matrix_unit: false,
            copies_asynchronously: is_cuda,
        }
    }
}

impl From<&DeviceInfo> for Machine {
    fn from(device: &DeviceInfo) -> Self {
        Self {
            is_gpu: device.kind == DeviceKind::Gpu,
            max_lanes: device.max_work_group_size.min(device.max_work_item_sizes[0]).min(1024) as i64,
            local_memory: device.local_memory as i64,
            threads: device.compute_units as i64,
            vector_bytes: device.vector_bytes as i64,
            copies_asynchronously: device.target == Target::Cuda && device.compute_capability >= Some((8, 0)),
            has_matrix_unit: device.compute_capability >= Some((9, 0)) && device.compute_capability < Some((10, 0)),
        }
    }
}
