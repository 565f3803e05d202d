//! Testing device code against the limits of a device.

use crate::code::{DeviceCode, Target};
use crate::device::{DeviceInfo, DeviceKind};
use crate::{Error, Result};

/// GPU drivers give a work-item at most this much private memory.
const GPU_PRIVATE_BYTES: usize = 500 << 10;
/// OpenCL on a CPU keeps the private memory of a whole work-group on one thread's stack.
const CPU_PRIVATE_BYTES: usize = 4 << 20;

pub fn check_limits(kernel_name: &str, code: &DeviceCode, info: &DeviceInfo) -> Result<()> {
    let refuse = |requirement: String, limit: String| {
        Err(Error::limit(format!("`{kernel_name}` needs {requirement}, but {} {limit}", info.name)))
    };
    if code.uses_fp64 && !info.fp64 {
        return refuse("double precision".into(), "has none: use another device, or `--target c`".into());
    }
    for function in &code.functions {
        let (shape, work_item_count) = (function.work_group_size, function.count_work_items_per_group());
        if work_item_count > info.max_work_group_size
            || shape.iter().zip(info.max_work_item_sizes).any(|(size, max)| *size > max)
        {
            let limit =
                format!("allows {} in all and {:?} along the axes", info.max_work_group_size, info.max_work_item_sizes);
            return refuse(format!("work-groups of {shape:?} work-items"), limit);
        }
        if function.local_bytes > info.local_memory {
            return refuse(
                format!("{} bytes of local memory", function.local_bytes),
                format!("has {}", info.local_memory),
            );
        }
        if function.parameter_bytes > info.max_parameter_bytes {
            let limit = format!("takes {}: use another device, or `--target c`", info.max_parameter_bytes);
            return refuse(format!("{} bytes of parameters", function.parameter_bytes), limit);
        }
        let max_private_bytes = match (info.target, info.kind) {
            (Target::C, _) => usize::MAX,
            (_, DeviceKind::Cpu) => CPU_PRIVATE_BYTES / work_item_count.max(1),
            (_, DeviceKind::Gpu) => GPU_PRIVATE_BYTES,
        };
        if function.private_bytes > max_private_bytes {
            let requirement = format!("{} bytes of private memory for each work-item", function.private_bytes);
            return refuse(requirement, format!("has {max_private_bytes}"));
        }
    }
    Ok(())
}
