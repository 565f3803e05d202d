//! Running a call on the device: giving each array device memory, and copying the sections of its footprint.

use std::ops::Range;
use std::sync::{Arc, MutexGuard};

use smallvec::SmallVec;

use super::footprint::ArrayFootprint;
use super::host_memory::{ShadowCopy, iter_elements, set_host_bytes};
use super::procedure::{CallArguments, Procedure};
use super::process::{Process, is_multithreaded};
use super::report::Counters;
use super::residency::Residency;
use super::resident_calls::ResidentCall;
use crate::device::{Address, Buffer};
use crate::execution::{RunStatistics, Specialization};
use crate::{Error, ErrorKind, Result, lock};

/// The memory on which the kernels work for one array.
enum Placement {
    /// The caller's own, on the C target.
    InPlace,
    /// The device copy of a kept array.
    Resident,
    /// A copy of that, where the kernels cannot start at an offset or must not change it yet.
    CopyOfResident(Buffer),
    /// A copy of the host's memory. `uploaded` holds what was copied, if only changed elements may be stored back.
    CopyOfHost { buffer: Buffer, uploaded: Option<ShadowCopy> },
}

pub enum Outcome {
    Done,
    /// The call has reached a statement that only the original code can run. Its arguments are unchanged.
    Interrupted(Error),
}

pub struct Offload<'a> {
    pub process: &'static Process,
    pub procedure: &'a Procedure,
    pub call: &'a CallArguments,
    pub specialization: &'a Arc<Specialization>,
    pub counters: &'static Counters,
    /// The arguments have to stay unchanged until the last launch.
    pub may_restart: bool,
}

impl Offload<'_> {
    pub unsafe fn run(&self, mut residency: MutexGuard<'static, Residency>) -> Result<Outcome> {
        let Self { process, call, counters, .. } = *self;
        let mut addresses = call.addresses.clone();
        let placements = process
            .measure_time(&counters.copy_nanoseconds, || unsafe { self.copy_in(&mut residency, &mut addresses) })?;
        // Threads use a GPU one at a time, but the CPU concurrently.
        let residency = (!process.works_in_place()).then_some(residency);
        let mut statistics = RunStatistics::default();
        let result = process.measure_time(&counters.run_nanoseconds, || unsafe {
            self.specialization.run(&addresses, &call.inputs, &mut statistics)
        });
        counters.launches.add(statistics.launch_count as u64);
        let is_written_directly = |(array, placement): (&ArrayFootprint, &Placement)| {
            !array.outputs.is_empty() && matches!(placement, Placement::InPlace | Placement::Resident)
        };
        let has_changed_arguments =
            || statistics.launch_count > 0 && call.footprints.iter().zip(&placements).any(is_written_directly);
        match result {
            Err(error) if error.kind == ErrorKind::Input && !has_changed_arguments() => {
                return Ok(Outcome::Interrupted(error));
            }
            result => result?,
        }
        if placements.iter().any(|placement| !matches!(placement, Placement::InPlace)) {
            let mut residency = residency.map_or_else(|| process.lock_residency(), Ok)?;
            process
                .measure_time(&counters.copy_nanoseconds, || unsafe { self.copy_out(&mut residency, &placements) })?;
            if placements.iter().all(|placement| matches!(placement, Placement::Resident)) {
                unsafe { self.remember_resident_call(&mut residency, addresses) };
            }
        }
        Ok(Outcome::Done)
    }

    unsafe fn remember_resident_call(&self, residency: &mut Residency, device_addresses: SmallVec<Address, 16>) {
        let Self { process, call, .. } = self;
        // A call without outputs starts again on the host if it stops, even after a launch.
        let has_outputs = call.footprints.iter().any(|array| !array.outputs.is_empty());
        if call.residency_version == Some(residency.version)
            && call.packed_arguments.is_empty()
            && has_outputs
            && !process.is_timed
        {
            let find_return_slot =
                |array| unsafe { residency.find_resident(&self.get_lookup_range(array)) }?.return_slot;
            let return_slots = call.footprints.iter().filter_map(find_return_slot).collect();
            lock(&self.procedure.resident_calls).insert(ResidentCall {
                residency_version: residency.version,
                host_addresses: call.addresses.clone(),
                device_addresses,
                inputs: call.inputs.clone(),
                return_slots,
                specialization: self.specialization.clone(),
            });
        }
    }

    /// The host range by which an array's region is found. Kernels may load speculatively from an array that the
    /// source does not access.
    fn get_lookup_range(&self, array: &ArrayFootprint) -> Range<usize> {
        self.call.locate_range(array, &if array.span.is_empty() { 0..array.get_bytes() } else { array.span.clone() })
    }

    /// Replaces each array's host address by that of its placement.
    unsafe fn copy_in(&self, residency: &mut Residency, addresses: &mut [Address]) -> Result<SmallVec<Placement, 4>> {
        let (device, mut placements, mut uploads) = (self.process.device, SmallVec::new(), vec![]);
        for array in self.call.footprints.iter() {
            let (host_address, needs_copy) = (addresses[array.argument], self.may_restart && !array.outputs.is_empty());
            if self.process.works_in_place() && !needs_copy {
                placements.push(Placement::InPlace);
            } else if let Some(region) = unsafe { residency.find_resident(&self.get_lookup_range(array)) } {
                region.element_bytes = array.element_bytes;
                unsafe { region.acquire_for_device() }?;
                if array.has_inexact_output() {
                    region.create_snapshot()?;
                }
                let (offset, resident) =
                    (host_address.wrapping_sub(region.range.start), region.buffer.as_ref().expect("it is resident"));
                if let Some(address) = resident.get_offset_address(offset as isize).filter(|_| !needs_copy) {
                    addresses[array.argument] = address;
                    placements.push(Placement::Resident);
                    continue;
                }
                let buffer = device.allocate(array.get_bytes())?;
                for section in &array.inputs {
                    buffer.copy_section(section.get_span().start, resident, &section.rebase(0, offset))?;
                }
                addresses[array.argument] = buffer.address();
                placements.push(Placement::CopyOfResident(buffer));
            } else {
                let buffer = device.allocate(array.get_bytes())?;
                let shares_elements = array.has_inexact_output() && is_multithreaded();
                let mut uploaded =
                    shares_elements.then(|| ShadowCopy::new(self.call.locate_range(array, &array.span))).transpose()?;
                for section in array.inputs.iter().map(|section| self.call.locate_section(array, section)) {
                    unsafe { residency.acquire_for_host(&section) }?;
                    uploads.push(match &mut uploaded {
                        Some(uploaded) => {
                            unsafe { uploaded.copy_from_host(&section) };
                            uploaded.create_transfer(&buffer, &section, host_address)
                        }
                        None => buffer.create_transfer(section.fill_small_gaps(), host_address),
                    });
                }
                addresses[array.argument] = buffer.address();
                placements.push(Placement::CopyOfHost { buffer, uploaded });
            }
        }
        unsafe { device.upload(&uploads) }?;
        Ok(placements)
    }

    unsafe fn copy_out(&self, residency: &mut Residency, placements: &[Placement]) -> Result<()> {
        let (device, mut downloads, mut host_writes) = (self.process.device, vec![], vec![]);
        for (array, placement) in self.call.footprints.iter().zip(placements) {
            let host_address = self.call.addresses[array.argument];
            for output in &array.outputs {
                let section = self.call.locate_section(array, &output.section);
                match placement {
                    Placement::InPlace => {}
                    Placement::Resident | Placement::CopyOfResident(_) => {
                        let region = unsafe { residency.find_resident(&self.get_lookup_range(array)) }
                            .expect("the lock was held");
                        if let (Placement::CopyOfResident(buffer), Some(resident)) = (placement, &region.buffer) {
                            resident.copy_section(
                                section.get_span().start - region.range.start,
                                buffer,
                                &output.section,
                            )?;
                        }
                        region.record_device_write(section, output.is_exact);
                    }
                    Placement::CopyOfHost { buffer, uploaded: Some(uploaded) } if !output.is_exact => {
                        let mut received = ShadowCopy::new(section.get_span())?;
                        unsafe { device.download(&[received.create_transfer(buffer, &section, host_address)]) }?;
                        let elements = section.iter_runs().flat_map(|run| iter_elements(run, array.element_bytes));
                        for element in
                            elements.filter(|element| received.get(element.clone()) != uploaded.get(element.clone()))
                        {
                            unsafe { set_host_bytes(element.start, received.get(element)) };
                        }
                        host_writes.push(section);
                    }
                    Placement::CopyOfHost { buffer, .. } => {
                        downloads.push(buffer.create_transfer(section.clone(), host_address));
                        host_writes.push(section);
                    }
                }
            }
        }
        unsafe { device.download(&downloads) }?;
        host_writes.iter().try_for_each(|section| unsafe { residency.record_host_write(section) })
    }
}
