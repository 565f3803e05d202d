//! Descriptions of devices.

use crate::code::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Gpu,
    Cpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    Apple,
    Other,
}

impl Vendor {
    pub(super) fn detect(description: &str) -> Self {
        let description = description.to_lowercase();
        let names = [
            ("nvidia", Self::Nvidia),
            ("amd", Self::Amd),
            ("advanced micro", Self::Amd),
            ("intel", Self::Intel),
            ("apple", Self::Apple),
        ];
        names.into_iter().find(|(name, _)| description.contains(name)).map_or(Self::Other, |(_, vendor)| vendor)
    }
}

/// What a scheduler and a report need to know of a device. Memory sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    pub target: Target,
    /// The index among the devices of its target.
    pub index: usize,
    pub name: String,
    /// The driver or compiler, with its version.
    pub driver: String,
    pub kind: DeviceKind,
    pub vendor: Vendor,
    /// Multiprocessors, or threads of a CPU.
    pub compute_units: usize,
    /// The most work-items of one work-group, and along each of its axes.
    pub max_work_group_size: usize,
    pub max_work_item_sizes: [usize; 3],
    /// The most local memory of one work-group.
    pub local_memory: usize,
    pub global_memory: usize,
    pub max_allocation: usize,
    /// The most bytes of pointers and scalars that one launch takes.
    pub max_parameter_bytes: usize,
    pub fp64: bool,
    /// The width of a CPU's vector registers.
    pub vector_bytes: usize,
    /// Major and minor, on NVIDIA.
    pub compute_capability: Option<(u32, u32)>,
}

impl DeviceInfo {
    /// What `--device` takes to choose exactly this device, such as `opencl:0`.
    pub fn id(&self) -> String {
        format!("{}:{}", self.target, self.index)
    }
}

/// Devices, and what to install or register to get more.
#[derive(Clone, Debug, Default)]
pub struct DeviceList {
    pub devices: Vec<DeviceInfo>,
    pub advice: Vec<String>,
}

impl DeviceList {
    pub(super) fn from_advice(advice: impl Into<String>) -> Self {
        Self { devices: vec![], advice: vec![advice.into()] }
    }
}
