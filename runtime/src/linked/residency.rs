//! The kept arrays of a process, by address range.

use std::ops::Range;

use super::lifetime::publish_kept_ranges;
use super::region::Region;
use crate::Result;
use crate::section::Section;

#[derive(Default)]
pub struct Residency {
    /// Disjoint, in ascending order of address.
    regions: Vec<Region>,
    /// Advances whenever the host may have used or changed a kept array, or the set of them has changed.
    pub version: u64,
}

impl Residency {
    fn find_indices(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.regions.partition_point(|region| region.range.end <= range.start);
        first
            ..first
                + self.regions[first..]
                    .iter()
                    .take_while(|region| region.range.start < range.end && !range.is_empty())
                    .count()
    }

    /// The regions that overlap a range of live memory. Those whose stack frame has returned are dropped first.
    pub unsafe fn find_overlapping(&mut self, range: &Range<usize>) -> &mut [Region] {
        let is_dead = |region: &Region| region.return_slot.is_some_and(|slot| !unsafe { slot.is_intact() });
        let mut indices = self.find_indices(range);
        while let Some(dead) = self.regions[indices.clone()].iter().find(|region| is_dead(region)) {
            self.remove(&dead.range.clone());
            indices = self.find_indices(range);
        }
        &mut self.regions[indices]
    }

    pub unsafe fn find_containing(&mut self, range: &Range<usize>) -> Option<&mut Region> {
        unsafe { self.find_overlapping(range) }.first_mut().filter(|region| region.contains(range))
    }

    /// The region whose device copy stands for this range in a call.
    pub unsafe fn find_resident(&mut self, range: &Range<usize>) -> Option<&mut Region> {
        unsafe { self.find_containing(range) }.filter(|region| region.buffer.is_some() && region.checkout_count == 0)
    }

    /// The bytes from an address to the end of the region that holds it.
    pub unsafe fn count_remaining_bytes(&mut self, address: usize) -> Option<usize> {
        unsafe { self.find_containing(&(address..address + 1)) }.map(|region| region.range.end - address)
    }

    /// The region overlaps no other.
    pub fn insert(&mut self, region: Region) {
        self.regions.insert(self.find_indices(&region.range).start, region);
        self.publish();
    }

    /// Drops the regions that overlap a range, with whatever only the device holds.
    pub fn remove(&mut self, range: &Range<usize>) {
        self.regions.drain(self.find_indices(range));
        self.publish();
    }

    fn publish(&mut self) {
        self.version += 1;
        publish_kept_ranges(self.regions.iter().map(|region| region.range.clone()).collect());
    }

    /// The regions around a section that the host is about to use.
    unsafe fn find_for_host(&mut self, section: &Section) -> &mut [Region] {
        self.version += u64::from(!self.find_indices(&section.get_span()).is_empty());
        unsafe { self.find_overlapping(&section.get_span()) }
    }

    /// Visits each part of a section that lies in a region.
    unsafe fn visit_parts(
        &mut self,
        section: &Section,
        mut visit: impl FnMut(&mut Region, Section) -> Result<()>,
    ) -> Result<()> {
        let regions = unsafe { self.find_for_host(section) };
        regions
            .iter_mut()
            .try_for_each(|region| section.clip(&region.range).into_iter().try_for_each(|part| visit(region, part)))
    }

    /// Makes the host's copy of any section valid.
    pub unsafe fn acquire_for_host(&mut self, section: &Section) -> Result<()> {
        unsafe { self.visit_parts(section, |region, part| region.acquire_for_host(&part, false)) }
    }

    pub unsafe fn has_device_writes(&mut self, section: &Section) -> bool {
        let regions = unsafe { self.find_overlapping(&section.get_span()) };
        regions
            .iter_mut()
            .any(|region| section.clip(&region.range).into_iter().any(|part| region.has_device_writes(&part)))
    }

    pub unsafe fn record_host_write(&mut self, section: &Section) -> Result<()> {
        unsafe { self.visit_parts(section, |region, part| region.record_host_write(part)) }
    }

    /// Hands a section to original code, until `check_in`.
    pub unsafe fn check_out(&mut self, section: &Section, preserves_host_writes: bool) -> Result<()> {
        unsafe { self.visit_parts(section, |region, part| region.acquire_for_host(&part, preserves_host_writes)) }?;
        unsafe { self.find_overlapping(&section.get_span()) }.iter_mut().for_each(|region| region.checkout_count += 1);
        Ok(())
    }

    /// The original code may have written any part of the section.
    pub unsafe fn check_in(&mut self, section: &Section) -> Result<()> {
        for region in unsafe { self.find_for_host(section) }.iter_mut().filter(|region| region.checkout_count > 0) {
            region.checkout_count -= 1;
            for part in section.clip(&region.range) {
                unsafe { region.record_host_write(part) }?;
            }
        }
        Ok(())
    }
}
