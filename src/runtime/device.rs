//! The handle of an open device.

use std::fmt;

use fortile_runtime::device::{self, DeviceInfo, DeviceList};

use super::Target;
use crate::diag::Result;

/// Lists the available devices in order of preference, with hints on how to enable missing drivers.
pub fn devices() -> DeviceList {
    device::list_devices(&Target::ALL)
}

/// An open device with one in-order queue. Clones refer to the same device.
#[derive(Clone)]
pub struct Device(pub(super) &'static device::Device);

impl Device {
    /// Opens the preferred device: a GPU (through CUDA on NVIDIA), else OpenCL on the CPU, else C.
    pub fn best() -> Result<Self> {
        Self::select(None, None)
    }

    /// Opens the preferred device of `target` that matches `selector`: an id such as `opencl:1`, an index into the
    /// device list (of `target`, if given), `gpu`, `cpu`, or a substring of the name.
    pub fn select(target: Option<Target>, selector: Option<&str>) -> Result<Self> {
        Self::open(&device::select_device(target, selector)?)
    }

    /// Opens one of the listed devices. It stays open until the process ends.
    pub fn open(info: &DeviceInfo) -> Result<Self> {
        Ok(Self(device::Device::open(info)?))
    }

    /// Returns the properties and limits of the device.
    pub fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    /// Returns the target for which code is generated.
    pub fn target(&self) -> Target {
        self.info().target
    }

    /// Waits for all work on the device.
    pub fn wait(&self) -> Result<()> {
        Ok(self.0.wait()?)
    }

    /// Releases the unused blocks of the memory pool to the driver.
    pub fn release_idle_memory(&self) {
        self.0.release_idle_memory();
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
