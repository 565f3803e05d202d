//! The operations on kept arrays that a program requests.

use std::ops::Range;

use super::process::Process;
use super::region::{HostWrites, Region};
use super::residency::Residency;
use crate::device::Address;
use crate::drivers::is_forked;
use crate::section::Section;
use crate::{Error, Result};

/// Runs `work` with the lock, and reports its transfers in a row of their own.
pub fn run_update<T>(work: impl FnOnce(&'static Process, &mut Residency) -> Result<T>) -> Result<T> {
    let process = Process::get()?;
    let get_counters = || process.update_counters.get(|| "(keep, update, release)".into());
    let mut residency = process.lock_residency()?;
    residency.version += 1;
    process.count_transfers(get_counters, || match process.is_timed {
        true => process.measure_time(&get_counters().copy_nanoseconds, || work(process, &mut residency)),
        false => work(process, &mut residency),
    })
}

unsafe fn get_region<'a>(residency: &'a mut Residency, range: &Range<usize>, function: &str) -> Result<&'a mut Region> {
    match unsafe { residency.find_containing(&(range.start..range.start + 1)) } {
        Some(region) if region.contains(range) => Ok(region),
        Some(_) => Err(Error::input(format!("{function} reaches past the end of the array that is kept"))),
        None => Err(Error::input(format!("{function} was given an array that is not kept on the device"))),
    }
}

/// A child of `fork` has no device, so there the host's copy only becomes the valid one.
unsafe fn copy_to_device(region: &mut Region, section: Section) -> Result<()> {
    if is_forked() { unsafe { region.record_host_write(section) } } else { unsafe { region.upload(&[section]) } }
}

pub unsafe fn keep_array(range: Range<usize>, element_bytes: usize) -> Result<()> {
    run_update(|process, residency| {
        if unsafe { residency.find_overlapping(&range) }.is_empty() {
            let buffer = (!process.works_in_place() && !is_forked())
                .then(|| process.device.allocate(range.len()))
                .transpose()?;
            residency.insert(Region::new(range.clone(), element_bytes, buffer, process.is_verified)?);
        }
        let region = unsafe { residency.find_containing(&range) }.ok_or_else(|| {
            Error::input("fortile_keep was given an array that overlaps one that is kept; release that first")
        })?;
        // Whether the program has since written the host's copy cannot be known.
        if region.has_device_writes(&range.clone().into()) {
            return Err(Error::input(
                "fortile_keep was given an array that is already kept, and that a kernel has written since",
            )
            .with_note(
                "call fortile_release or fortile_update_host first, or fortile_update_device to discard those results",
            ));
        }
        region.keep_count += 1;
        unsafe { copy_to_device(region, range.into()) }
    })
}

pub unsafe fn release_array(address: usize) -> Result<()> {
    run_update(|_, residency| {
        let region = unsafe { get_region(residency, &(address..address + 1), "fortile_release") }?;
        let range = region.range.clone();
        unsafe { region.acquire_for_host(&range.clone().into(), false) }?;
        region.keep_count -= 1;
        if region.keep_count == 0 {
            residency.remove(&range);
        }
        Ok(())
    })
}

pub unsafe fn update_host(section: Section) -> Result<()> {
    run_update(|_, residency| unsafe {
        let region = get_region(residency, &section.get_span(), "fortile_update_host")?;
        if is_forked() || region.checkout_count > 0 {
            return region.acquire_for_host(&section, false);
        }
        region.acquire_for_device()?;
        region.download(&[section], HostWrites::Overwrite)
    })
}

pub unsafe fn update_device(section: Section) -> Result<()> {
    run_update(|_, residency| unsafe {
        copy_to_device(get_region(residency, &section.get_span(), "fortile_update_device")?, section)
    })
}

pub unsafe fn get_device_pointer(address: usize) -> Result<Address> {
    run_update(|process, residency| {
        let region = unsafe { get_region(residency, &(address..address + 1), "fortile_device_pointer") }?;
        unsafe { region.expose() }?;
        let pointer = region
            .buffer
            .as_ref()
            .map_or(Some(address), |buffer| buffer.get_offset_address((address - region.range.start) as isize));
        pointer.ok_or_else(|| {
            Error::input(format!(
                "the {} target has no pointer to this element of an array",
                process.device.info().target
            ))
        })
    })
}

/// Releases the kept arrays in a heap block that is about to be freed, or to be moved with its contents.
pub unsafe fn release_block(block: Range<usize>, preserves_contents: bool) -> Result<()> {
    run_update(|_, residency| {
        if preserves_contents {
            unsafe { residency.acquire_for_host(&block.clone().into()) }?;
        }
        residency.remove(&block);
        Ok(())
    })
}
