//! Arrays in device memory.

use std::sync::Arc;

use fortile_runtime::device::{Address, Buffer};
use fortile_runtime::scalar::decode;

use super::device::Device;
use super::error::create_input_error;
use super::host_array::{HostArray, count_bytes};
use crate::diag::Result;
use crate::ir::{Type, Value};

/// A contiguous device array, in the memory order of the corresponding kernel argument. Clones share the memory.
#[derive(Clone, Debug)]
pub struct DeviceArray {
    device: Device,
    buffer: Arc<Buffer>,
    ty: Type,
    shape: Vec<usize>,
}

impl Device {
    /// Allocates an uninitialized array.
    pub fn allocate(&self, ty: Type, shape: &[usize]) -> Result<DeviceArray> {
        let buffer = Arc::new(self.0.allocate(count_bytes(ty, shape)?)?);
        Ok(DeviceArray { device: self.clone(), buffer, ty, shape: shape.to_vec() })
    }

    /// Copies `array` to a new device array.
    pub fn upload(&self, array: &HostArray) -> Result<DeviceArray> {
        let uploaded = self.allocate(array.ty(), array.shape())?;
        uploaded.write(array)?;
        Ok(uploaded)
    }
}

impl DeviceArray {
    /// Returns the device that holds the array.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Returns the element type.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// Returns the extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the array has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether both arrays refer to the same allocation.
    pub(crate) fn shares_memory(&self, other: &DeviceArray) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer)
    }

    /// Returns an alias with `shape`, which must have the same element count.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        self.check_type_and_length(self.ty, count_bytes(self.ty, shape)? / self.ty.bytes())?;
        Ok(Self { shape: shape.to_vec(), ..self.clone() })
    }

    /// Returns an alias of the first elements, with `shape`.
    pub(crate) fn alias_prefix(&self, shape: &[usize]) -> Result<Self> {
        if count_bytes(self.ty, shape)? > self.len() * self.ty.bytes() {
            return Err(create_input_error(format!("shape {shape:?} does not fit in {} elements", self.len())));
        }
        Ok(Self { shape: shape.to_vec(), ..self.clone() })
    }

    /// Synchronizes and copies the array to the host.
    pub fn download(&self) -> Result<HostArray> {
        let mut array = HostArray::zeros(self.ty, &self.shape)?;
        self.read_bytes(0, array.bytes_mut())?;
        Ok(array)
    }

    /// Synchronizes and reads the element at `index`.
    pub fn get(&self, index: usize) -> Result<Value> {
        if index >= self.len() {
            return Err(create_input_error(format!("element {index} is outside an array of length {}", self.len())));
        }
        let bytes = &mut [0; 16][..self.ty.bytes()];
        self.read_bytes(index * self.ty.bytes(), bytes)?;
        Ok(decode(self.ty, bytes))
    }

    /// Overwrites the array with `array`, which must have the same type and element count.
    pub fn write(&self, array: &HostArray) -> Result<()> {
        self.check_type_and_length(array.ty(), array.len())?;
        self.write_bytes(array.bytes())
    }

    /// Synchronizes and fills `bytes` from the array's memory, starting at byte `offset`.
    pub(crate) fn read_bytes(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if offset.checked_add(bytes.len()).is_none_or(|end| end > self.len() * self.ty.bytes()) {
            return Err(create_input_error(format!(
                "{} bytes at offset {offset} are outside an array of {} bytes",
                bytes.len(),
                self.len() * self.ty.bytes()
            )));
        }
        Ok(self.buffer.read(offset, bytes)?)
    }

    /// Overwrites the whole array with `bytes`.
    pub(crate) fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        if bytes.len() != self.len() * self.ty.bytes() {
            return Err(create_input_error(format!(
                "{} bytes do not match {} elements of {}",
                bytes.len(),
                self.len(),
                self.ty
            )));
        }
        Ok(self.buffer.write(0, bytes)?)
    }

    /// Enqueues a copy from `source`, which must be on the same device.
    pub fn copy_from(&self, source: &DeviceArray) -> Result<()> {
        self.check_type_and_length(source.ty, source.len())?;
        if self.device() != source.device() {
            return Err(create_input_error(format!(
                "the arrays are on different devices: {:?} and {:?}",
                source.device(),
                self.device()
            )));
        }
        if self.is_empty() || self.shares_memory(source) {
            return Ok(());
        }
        Ok(self.buffer.copy_section(0, &source.buffer, &(0..self.len() * self.ty.bytes()).into())?)
    }

    /// Returns a copy in a new allocation.
    pub fn duplicate(&self) -> Result<Self> {
        let copy = self.device().allocate(self.ty, &self.shape)?;
        copy.copy_from(self)?;
        Ok(copy)
    }

    pub(super) fn check_type_and_length(&self, ty: Type, len: usize) -> Result<()> {
        if (ty, len) == (self.ty, self.len()) {
            return Ok(());
        }
        Err(create_input_error(format!(
            "{len} elements of {ty} do not fit an array of {} elements of {}",
            self.len(),
            self.ty
        )))
    }

    pub(super) fn address(&self) -> Address {
        self.buffer.address()
    }
}
