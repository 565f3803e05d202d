//! Open devices: their selection, memory, transfers and compiled code.

mod cache;
mod pool;
mod selection;
mod transfer;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use cache::CacheEntry;
use pool::MemoryPool;
pub(crate) use selection::select_device_for_process;
pub use selection::{list_devices, select_device};
use transfer::Stager;
pub(crate) use transfer::Transfer;

use crate::code::{DeviceCode, Target};
use crate::drivers::{self, Driver, Endpoint, Module, check_not_forked, native};
pub use crate::drivers::{Address, DeviceInfo, DeviceKind, DeviceList, Vendor};
use crate::section::Section;
use crate::{Result, lock};

/// An open device with one in-order queue. It stays open until the process ends.
pub struct Device {
    info: DeviceInfo,
    driver: Box<dyn Driver>,
    pool: Mutex<MemoryPool>,
    idle_stagers: Mutex<Vec<Stager>>,
    /// To the device, and to the host.
    transferred_bytes: [AtomicU64; 2],
}

impl Device {
    fn new(info: DeviceInfo, driver: Box<dyn Driver>) -> Self {
        Self {
            info,
            driver,
            pool: Mutex::default(),
            idle_stagers: Mutex::default(),
            transferred_bytes: Default::default(),
        }
    }

    /// Opens a device of `list_devices`, or returns it if it is open.
    pub fn open(info: &DeviceInfo) -> Result<&'static Self> {
        static OPEN_DEVICES: Mutex<Vec<&Device>> = Mutex::new(Vec::new());
        let mut open_devices = lock(&OPEN_DEVICES);
        if let Some(device) = open_devices.iter().find(|device| device.info == *info) {
            return Ok(device);
        }
        let device = Box::leak(Box::new(Self::new(info.clone(), drivers::open_driver(info)?)));
        open_devices.push(device);
        Ok(device)
    }

    /// The CPU, for code that is linked into the program. It needs no compiler.
    pub(crate) fn get_host() -> &'static Self {
        static HOST: LazyLock<Device> = LazyLock::new(|| {
            drivers::watch_for_fork();
            Device::new(native::describe_host("linked code".into()), Box::new(native::Native))
        });
        &HOST
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Whether device memory is ordinary host memory.
    pub(crate) fn is_host(&self) -> bool {
        self.info.target == Target::C
    }

    /// All bytes so far: to the device, and to the host.
    pub(crate) fn get_transferred_bytes(&self) -> [u64; 2] {
        self.transferred_bytes.each_ref().map(|bytes| bytes.load(Ordering::Relaxed))
    }

    /// Waits for all queued work.
    pub fn wait(&self) -> Result<()> {
        check_not_forked()?;
        self.driver.finish()
    }

    /// At least `bytes` of undefined contents.
    pub fn allocate(&'static self, bytes: usize) -> Result<Buffer> {
        check_not_forked()?;
        let (address, capacity) = lock(&self.pool).take_block(bytes, &self.info, &*self.driver)?;
        Ok(Buffer { device: self, address, capacity })
    }

    /// Returns the memory of dropped buffers to the driver.
    pub fn release_idle_memory(&self) {
        lock(&self.pool).free_idle_blocks(&*self.driver);
    }

    /// Waits for earlier work, and reads bytes at an offset from any address that a launch takes.
    ///
    /// # Safety
    /// The range lies within live memory of this device.
    pub(crate) unsafe fn read_bytes(&self, buffer: Address, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let host = bytes.as_mut_ptr() as usize;
        let section = Section::from(host..host + bytes.len());
        let transfer = Transfer { section, buffer, offset, buffer_bytes: offset + bytes.len() };
        if bytes.is_empty() { Ok(()) } else { unsafe { self.download(&[transfer]) } }
    }

    /// Loads the functions with these indices from the cache, or compiles them.
    pub(crate) fn load_module(&self, code: &DeviceCode, functions: &[usize]) -> Result<Arc<dyn Module>> {
        if let Some(entry_points) = &code.linked_entry_points {
            return Ok(native::create_linked_module(entry_points));
        }
        check_not_forked()?;
        let entry = self.driver.get_cache_key().and_then(|key| {
            CacheEntry::new(&[&code.join_source(functions.iter().copied()), &self.info.name, &self.info.driver, &key])
        });
        if let Some(module) = entry.as_ref().and_then(|entry| self.driver.load(&entry.read()?, code, functions).ok()) {
            return Ok(module);
        }
        let (module, binary) = self.driver.compile(code, functions)?;
        if let Some(entry) = entry {
            // A cache that cannot be written costs only time.
            entry.write(&binary).ok();
        }
        Ok(module)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.info.id(), self.info.name)
    }
}

/// Device memory, which returns to the pool when it is dropped. Its methods panic on a range outside it.
#[derive(Debug)]
pub struct Buffer {
    device: &'static Device,
    address: Address,
    capacity: usize,
}

impl Buffer {
    pub fn device(&self) -> &'static Device {
        self.device
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// What a launch takes for an array that starts `offset` bytes from this buffer, if the driver can express that.
    pub(crate) fn get_offset_address(&self, offset: isize) -> Option<Address> {
        (offset == 0 || self.device.driver.has_pointers()).then(|| self.address.wrapping_add_signed(offset))
    }

    /// The transfer of a host section, where the host address `host_base` corresponds to this buffer's start.
    pub(crate) fn create_transfer(&self, section: Section, host_base: usize) -> Transfer {
        let span = section.rebase(host_base, 0).get_span();
        assert!(
            span.start < span.end && span.end <= self.capacity,
            "bytes {span:?} are outside a buffer of {}",
            self.capacity
        );
        Transfer { section, buffer: self.address, offset: span.start, buffer_bytes: self.capacity }
    }

    /// Queues a copy to an offset. The caller may reuse `bytes` on return.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let host = bytes.as_ptr() as usize;
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the section is the slice.
        unsafe {
            self.device.upload(&[self.create_transfer((host..host + bytes.len()).into(), host.wrapping_sub(offset))])
        }
    }

    /// Waits for earlier work, and fills `bytes` from an offset.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        assert!(offset <= self.capacity && bytes.len() <= self.capacity - offset);
        // SAFETY: the range lies within this buffer.
        unsafe { self.device.read_bytes(self.address, offset, bytes) }
    }

    /// Queues a copy of a section of another buffer of this device, to the same shape at `offset` in this one.
    pub fn copy_section(&self, offset: usize, source: &Buffer, section: &Section) -> Result<()> {
        let span = section.get_span();
        assert!(
            std::ptr::eq(self.device, source.device)
                && span.end <= source.capacity
                && offset + span.len() <= self.capacity
        );
        check_not_forked()?;
        let end = source.capacity.min(span.start + self.capacity - offset);
        for part in section.iter_rectangles().flat_map(|rectangle| transfer::split_for_driver(rectangle, end)) {
            let destination =
                Endpoint::Device { buffer: self.address, offset: part.start - span.start + offset, pitch: part.pitch };
            let source = Endpoint::Device { buffer: source.address, offset: part.start, pitch: part.pitch };
            // SAFETY: both ranges lie within their buffers.
            unsafe { self.device.driver.copy(destination, source, part.width, part.row_count) }?;
        }
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.device.pool).return_block(self.address, self.capacity);
    }
}
