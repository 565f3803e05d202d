//! Reuse of device allocations. The device's in-order queue makes it safe to reuse a block at once.

use rustc_hash::FxHashMap;

use crate::drivers::{Address, DeviceInfo, Driver};
use crate::{Error, Result};

/// Idle memory may exceed twice the peak use by this much.
const IDLE_SLACK_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct MemoryPool {
    /// Stacks of blocks, by capacity.
    idle_blocks: FxHashMap<usize, Vec<Address>>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_used_bytes: usize,
}

/// Rounds up by at most a sixteenth, so that arrays of nearly one size share blocks.
fn round_capacity(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 32).max(256))
}

impl MemoryPool {
    /// A block and its capacity.
    pub fn take_block(&mut self, bytes: usize, info: &DeviceInfo, driver: &dyn Driver) -> Result<(Address, usize)> {
        let available_bytes = info.max_allocation.min(info.global_memory.saturating_sub(self.used_bytes));
        if bytes > available_bytes {
            return Err(Error::environment(format!("{} has no memory for an array of {bytes} bytes", info.name))
                .with_note(format!("{available_bytes} bytes are available for one array")));
        }
        let capacity = round_capacity(bytes).min(info.max_allocation);
        let address = if let Some(address) = self.idle_blocks.get_mut(&capacity).and_then(Vec::pop) {
            self.idle_bytes -= capacity;
            address
        } else {
            // Some drivers grant any request and fail later, so idle memory is freed well before the device is full.
            if self.idle_bytes + self.used_bytes + capacity > info.global_memory / 2
                || self.idle_bytes > 2 * self.peak_used_bytes + IDLE_SLACK_BYTES
            {
                self.free_idle_blocks(driver);
            }
            driver.allocate(capacity).or_else(|_| {
                self.free_idle_blocks(driver);
                driver.allocate(capacity)
            })?
        };
        self.used_bytes += capacity;
        self.peak_used_bytes = self.peak_used_bytes.max(self.used_bytes);
        Ok((address, capacity))
    }

    pub fn return_block(&mut self, address: Address, capacity: usize) {
        self.used_bytes -= capacity;
        self.idle_bytes += capacity;
        self.idle_blocks.entry(capacity).or_default().push(address);
    }

    pub fn free_idle_blocks(&mut self, driver: &dyn Driver) {
        for (capacity, blocks) in self.idle_blocks.drain() {
            // SAFETY: the block came from this driver with this capacity, and no buffer holds it.
            blocks.into_iter().for_each(|block| unsafe { driver.free(block, capacity) });
        }
        self.idle_bytes = 0;
    }
}
