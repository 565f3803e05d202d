//! Array storage, and the copy-on-write snapshots that pending expressions read.

use std::sync::{Arc, Mutex, Weak};

use crate::diag::Result;
use crate::runtime::{DeviceArray, lock};

/// A one-dimensional allocation.
pub(super) type Memory = Arc<DeviceArray>;

/// The contents of an array at one point in time. It aliases the array's memory until the next write.
pub(super) struct Snapshot(Mutex<Memory>);

impl Snapshot {
    pub fn memory(&self) -> Memory {
        lock(&self.0).clone()
    }
}

/// Shared by an array and all its views.
pub(super) struct Storage {
    pub memory: Memory,
    latest: Mutex<Weak<Snapshot>>,
}

impl Storage {
    pub fn new(memory: DeviceArray) -> Arc<Self> {
        Arc::new(Self { memory: Arc::new(memory), latest: Mutex::default() })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        let mut latest = lock(&self.latest);
        latest.upgrade().unwrap_or_else(|| {
            let snapshot = Arc::new(Snapshot(Mutex::new(self.memory.clone())));
            *latest = Arc::downgrade(&snapshot);
            snapshot
        })
    }

    /// Detaches the snapshot of any pending expression by copying the memory. Must precede every write.
    pub fn prepare_write(&self) -> Result<()> {
        let mut latest = lock(&self.latest);
        if let Some(snapshot) = latest.upgrade() {
            *lock(&snapshot.0) = Arc::new(self.memory.duplicate()?);
            *latest = Weak::new();
        }
        Ok(())
    }
}
