//! Transfers between device arrays and slices without an intermediate host copy. Elements are in memory order.

use bytemuck::Pod;

use super::device::Device;
use super::host_array::Element;
use super::memory::DeviceArray;
use crate::diag::Result;

impl Device {
    /// Copies `elements` to a new one-dimensional device array.
    pub fn upload_slice<T: Element>(&self, elements: &[T]) -> Result<DeviceArray> {
        let uploaded = self.allocate(T::TYPE, &[elements.len()])?;
        uploaded.write_slice(elements)?;
        Ok(uploaded)
    }
}

impl DeviceArray {
    /// Overwrites the array with `elements`, which must have the same type and element count.
    pub fn write_slice<T: Element>(&self, elements: &[T]) -> Result<()> {
        self.check_type_and_length(T::TYPE, elements.len())?;
        self.write_bytes(bytemuck::cast_slice(elements))
    }

    /// Synchronizes and copies all elements into `elements`.
    pub fn read_slice<T: Element + Pod>(&self, elements: &mut [T]) -> Result<()> {
        self.check_type_and_length(T::TYPE, elements.len())?;
        self.read_bytes(0, bytemuck::cast_slice_mut(elements))
    }

    /// [`DeviceArray::read_slice`] into a new vector.
    pub fn to_vec<T: Element + Pod>(&self) -> Result<Vec<T>> {
        let mut elements = vec![T::zeroed(); self.len()];
        self.read_slice(&mut elements)?;
        Ok(elements)
    }
}
