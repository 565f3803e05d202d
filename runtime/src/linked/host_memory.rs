//! Access to the caller's memory by address, and private copies of it.

use std::ops::Range;

use crate::device::{Buffer, Transfer};
use crate::section::Section;
use crate::{Error, Result};

pub unsafe fn get_host_bytes<'a>(range: Range<usize>) -> &'a [u8] {
    if range.is_empty() { &[] } else { unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) } }
}

pub unsafe fn set_host_bytes(address: usize, bytes: &[u8]) {
    unsafe { (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
}

/// The byte ranges of the elements in a run.
pub fn iter_elements(run: Range<usize>, element_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    run.clone().step_by(element_bytes).map(move |start| start..run.end.min(start + element_bytes))
}

/// Private memory that is indexed by the host addresses of one range. It starts as zeros, and pages that are never
/// written take no memory.
pub struct ShadowCopy {
    start: usize,
    pub bytes: Vec<u8>,
}

impl ShadowCopy {
    pub fn new(range: Range<usize>) -> Result<Self> {
        let bytes = bytemuck::allocation::try_zeroed_vec(range.len());
        let bytes =
            bytes.map_err(|()| Error::environment(format!("the host has no memory for {} bytes", range.len())))?;
        Ok(Self { start: range.start, bytes })
    }

    pub fn from_bytes(start: usize, bytes: &[u8]) -> Result<Self> {
        let mut copy = Self::new(start..start + bytes.len())?;
        copy.bytes.copy_from_slice(bytes);
        Ok(copy)
    }

    pub fn get(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range.start - self.start..][..range.len()]
    }

    pub fn set(&mut self, address: usize, bytes: &[u8]) {
        self.bytes[address - self.start..][..bytes.len()].copy_from_slice(bytes);
    }

    pub unsafe fn copy_from_host(&mut self, section: &Section) {
        section.iter_runs().for_each(|run| self.set(run.start, unsafe { get_host_bytes(run) }));
    }

    /// Like `Buffer::create_transfer`, with this copy in place of the host's memory.
    pub fn create_transfer(&mut self, buffer: &Buffer, section: &Section, host_base: usize) -> Transfer {
        let address = self.bytes.as_mut_ptr() as usize;
        buffer.create_transfer(
            section.rebase(self.start, address),
            host_base.wrapping_sub(self.start).wrapping_add(address),
        )
    }
}
