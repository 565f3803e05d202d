//! The named arguments of a call.

use indexmap::IndexMap;

use super::host_array::HostArray;
use super::memory::DeviceArray;
use crate::ir::{Name, Type};

/// The values of all arguments that the kernel may write, in declaration order.
pub type Outputs = IndexMap<Name, HostArray>;

/// The value of one argument. Host data is copied to the device; a device array is used in place.
#[derive(Clone, Debug)]
pub enum Data {
    /// An array or scalar in host memory.
    Host(HostArray),
    /// An array in the memory of the program's device.
    Device(DeviceArray),
}

impl Data {
    /// Returns the element type.
    pub fn ty(&self) -> Type {
        match self {
            Data::Host(array) => array.ty(),
            Data::Device(array) => array.ty(),
        }
    }

    /// Returns the extent of each axis.
    pub fn shape(&self) -> &[usize] {
        match self {
            Data::Host(array) => array.shape(),
            Data::Device(array) => array.shape(),
        }
    }

    /// Returns the array if it is in host memory.
    pub(crate) fn as_host(&self) -> Option<&HostArray> {
        if let Data::Host(array) = self { Some(array) } else { None }
    }
}

impl<T: Into<HostArray>> From<T> for Data {
    fn from(array: T) -> Self {
        Data::Host(array.into())
    }
}

impl From<DeviceArray> for Data {
    fn from(array: DeviceArray) -> Self {
        Data::Device(array)
    }
}

impl From<&DeviceArray> for Data {
    fn from(array: &DeviceArray) -> Self {
        Data::Device(array.clone())
    }
}

/// Named arguments: scalars, ndarrays, vectors, `HostArray`s and `DeviceArray`s.
///
/// A caller may omit a size that can be inferred from an array's shape, a fixed parameter, and an argument that the
/// kernel never reads, which is then initialized to zero. Host data of another type is converted if the conversion is
/// lossless.
#[derive(Clone, Debug, Default)]
pub struct Arguments(IndexMap<Name, Data>);

impl Arguments {
    /// Creates an empty set of arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the arguments with `name` set to `data`.
    pub fn with(mut self, name: impl Into<Name>, data: impl Into<Data>) -> Self {
        self.set(name, data);
        self
    }

    /// Sets `name` to `data`, replacing any previous value.
    pub fn set(&mut self, name: impl Into<Name>, data: impl Into<Data>) {
        self.0.insert(name.into(), data.into());
    }

    /// Returns the value of `name`.
    pub fn get(&self, name: &str) -> Option<&Data> {
        self.0.get(name)
    }

    /// Removes `name` and returns its value.
    pub fn remove(&mut self, name: &str) -> Option<Data> {
        self.0.shift_remove(name)
    }

    /// Iterates over the names and values in insertion order.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Data)> {
        self.0.iter()
    }
}

impl<N: Into<Name>, D: Into<Data>> FromIterator<(N, D)> for Arguments {
    fn from_iter<I: IntoIterator<Item = (N, D)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, data)| (name.into(), data.into())).collect())
    }
}
