//! One kept array: its device copy, and the transfers that keep both sides coherent.

use std::ops::Range;

use super::host_memory::{ShadowCopy, get_host_bytes, iter_elements, set_host_bytes};
use super::lifetime::ReturnSlot;
use super::validity::{Validity, ValidityMap};
use crate::device::Buffer;
use crate::section::Section;
use crate::{Error, ErrorKind, Result};

/// What a download does with an element that the program has changed on the host without an update.
#[derive(Clone, Copy, PartialEq)]
pub enum HostWrites {
    Overwrite,
    /// Only if the device has changed it too.
    OverwriteOnConflict,
    Preserve,
}

pub struct Region {
    pub range: Range<usize>,
    /// `None` when kernels work on the host's memory.
    pub buffer: Option<Buffer>,
    pub keep_count: usize,
    /// How many executions of original code are using the host's copy. Meanwhile calls treat the array as not kept.
    pub checkout_count: usize,
    /// Of an array on a stack.
    pub return_slot: Option<ReturnSlot>,
    pub element_bytes: usize,
    /// Under `FORTILE_VERIFY`, the array's name in messages. Overwriting a write of the host is then an error.
    pub verified_name: Option<String>,
    /// The program has the device pointer, and may write through it at any time.
    is_exposed: bool,
    validity: ValidityMap,
    /// The contents as of the last transfer, against which each side's changes show. Only verification and writes of
    /// unknown elements need it.
    snapshot: Option<ShadowCopy>,
}

/// The state of a part of a region, to which verification returns after it has run the original code.
pub struct Checkpoint {
    range: Range<usize>,
    validity: ValidityMap,
    host: ShadowCopy,
    snapshot: ShadowCopy,
}

impl Region {
    /// The device's copy is undefined until `upload`.
    pub fn new(range: Range<usize>, element_bytes: usize, buffer: Option<Buffer>, is_verified: bool) -> Result<Self> {
        Ok(Self {
            snapshot: (is_verified && buffer.is_some()).then(|| ShadowCopy::new(range.clone())).transpose()?,
            verified_name: is_verified.then(|| "a kept array".into()),
            return_slot: ReturnSlot::find(range.start),
            validity: ValidityMap::default(),
            keep_count: 0,
            checkout_count: 0,
            is_exposed: false,
            range,
            buffer,
            element_bytes,
        })
    }

    pub fn contains(&self, range: &Range<usize>) -> bool {
        self.range.start <= range.start && range.end <= self.range.end
    }

    pub fn get_snapshot(&self) -> Option<&ShadowCopy> {
        self.snapshot.as_ref()
    }

    /// Whether a kernel may have written a part of the section since the host's copy was updated.
    pub fn has_device_writes(&mut self, section: &Section) -> bool {
        [Validity::Device, Validity::PartlyDevice]
            .into_iter()
            .any(|validity| !self.validity.find_sections(section, validity).is_empty())
    }

    pub unsafe fn upload(&mut self, sections: &[Section]) -> Result<()> {
        let Some(buffer) = &self.buffer else { return Ok(()) };
        let transfers: Vec<_> =
            sections.iter().map(|section| buffer.create_transfer(section.clone(), self.range.start)).collect();
        unsafe { buffer.device().upload(&transfers) }?;
        for section in sections {
            self.snapshot.iter_mut().for_each(|snapshot| unsafe { snapshot.copy_from_host(section) });
            self.validity.set(section.clone(), Validity::Both);
        }
        Ok(())
    }

    pub unsafe fn download(&mut self, sections: &[Section], host_writes: HostWrites) -> Result<()> {
        let Some(buffer) = self.buffer.as_ref().filter(|_| !sections.is_empty()) else { return Ok(()) };
        let (device, start) = (buffer.device(), self.range.start);
        match &mut self.snapshot {
            Some(snapshot) if host_writes != HostWrites::Overwrite || self.verified_name.is_some() => {
                let mut received = ShadowCopy::new(self.range.clone())?;
                let transfers: Vec<_> =
                    sections.iter().map(|section| received.create_transfer(buffer, section, start)).collect();
                unsafe { device.download(&transfers) }?;
                for run in sections.iter().flat_map(Section::iter_runs) {
                    let is_unchanged = unsafe { get_host_bytes(run.clone()) } == snapshot.get(run.clone());
                    for element in iter_elements(run.clone(), if is_unchanged { run.len() } else { self.element_bytes })
                    {
                        let (old, new) = (snapshot.get(element.clone()), received.get(element.clone()));
                        let host = unsafe { get_host_bytes(element.clone()) };
                        let is_preserved = host_writes == HostWrites::Preserve
                            || host_writes == HostWrites::OverwriteOnConflict && new == old;
                        match &self.verified_name {
                            _ if host == new || host != old && is_preserved => {}
                            Some(name) if host != old => {
                                return Err(create_lost_write_error(
                                    name,
                                    (element.start - start) / self.element_bytes,
                                ));
                            }
                            _ => unsafe { set_host_bytes(element.start, new) },
                        }
                    }
                    snapshot.set(run.start, received.get(run));
                }
            }
            snapshot => {
                let transfers: Vec<_> =
                    sections.iter().map(|section| buffer.create_transfer(section.clone(), start)).collect();
                unsafe { device.download(&transfers) }?;
                for section in sections {
                    snapshot.iter_mut().for_each(|snapshot| unsafe { snapshot.copy_from_host(section) });
                }
            }
        }
        sections.iter().for_each(|section| self.validity.set(section.clone(), Validity::Both));
        Ok(())
    }

    /// Makes the host's copy of a section valid.
    pub unsafe fn acquire_for_host(&mut self, section: &Section, preserves_host_writes: bool) -> Result<()> {
        if self.is_exposed && self.checkout_count == 0 {
            self.validity.set(section.clone(), Validity::PartlyDevice);
        }
        for (validity, host_writes) in
            [(Validity::Device, HostWrites::Overwrite), (Validity::PartlyDevice, HostWrites::OverwriteOnConflict)]
        {
            let stale_sections = self.validity.find_sections(section, validity);
            unsafe {
                self.download(&stale_sections, if preserves_host_writes { HostWrites::Preserve } else { host_writes })
            }?;
        }
        Ok(())
    }

    /// Makes the device's copy valid.
    pub unsafe fn acquire_for_device(&mut self) -> Result<()> {
        if self.validity.may_have(Validity::Host) {
            let stale_sections = self.validity.find_sections(&self.range.clone().into(), Validity::Host);
            unsafe { self.upload(&stale_sections) }?;
            self.validity.mark_absent(Validity::Host);
        }
        Ok(())
    }

    /// The host's copy of the section is valid and has changed.
    pub unsafe fn record_host_write(&mut self, section: Section) -> Result<()> {
        if self.buffer.is_some() {
            self.validity.set(section, Validity::Host);
        }
        if self.is_exposed { unsafe { self.acquire_for_device() } } else { Ok(()) }
    }

    /// Comes before a kernel writes unknown elements, so that a download can tell which they were.
    pub fn create_snapshot(&mut self) -> Result<()> {
        if let (Some(buffer), None) = (&self.buffer, &self.snapshot) {
            let mut snapshot = ShadowCopy::new(self.range.clone())?;
            buffer.read(0, &mut snapshot.bytes)?;
            self.snapshot = Some(snapshot);
        }
        Ok(())
    }

    pub fn record_device_write(&mut self, section: Section, is_exact: bool) {
        self.validity.set(section, if is_exact { Validity::Device } else { Validity::PartlyDevice });
    }

    /// From now on, the device's copy is always valid, and any of its elements may change.
    pub unsafe fn expose(&mut self) -> Result<()> {
        unsafe { self.acquire_for_device() }?;
        self.is_exposed = self.buffer.is_some();
        self.create_snapshot()
    }

    /// `None` without a snapshot.
    pub unsafe fn create_checkpoint(&self, range: Range<usize>) -> Result<Option<Checkpoint>> {
        let Some(snapshot) = &self.snapshot else { return Ok(None) };
        let host = ShadowCopy::from_bytes(range.start, unsafe { get_host_bytes(range.clone()) })?;
        let snapshot = ShadowCopy::from_bytes(range.start, snapshot.get(range.clone()))?;
        Ok(Some(Checkpoint { validity: self.validity.clone(), range, host, snapshot }))
    }

    /// Resets the host's side. The device's copy stays as it is.
    pub unsafe fn restore_checkpoint(&mut self, checkpoint: Checkpoint) {
        let Checkpoint { range, validity, host, snapshot: saved } = checkpoint;
        if unsafe { get_host_bytes(range.clone()) } != host.bytes {
            unsafe { set_host_bytes(range.start, &host.bytes) };
        }
        self.snapshot.iter_mut().for_each(|snapshot| snapshot.set(range.start, &saved.bytes));
        self.validity = validity;
    }

    /// Earlier writes of the host to a section that a kernel has overwritten are no longer pending.
    pub unsafe fn discard_host_writes(&mut self, section: &Section) {
        self.snapshot.iter_mut().for_each(|snapshot| unsafe { snapshot.copy_from_host(section) });
    }
}

fn create_lost_write_error(array_name: &str, element_offset: usize) -> Error {
    let message = format!(
        "lost write: the host has changed element {} of {array_name} without fortile_update_device, and the device's \
         copy now replaces it",
        element_offset + 1
    );
    Error::new(ErrorKind::Mismatch, message)
}
