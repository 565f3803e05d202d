//! One call of a built procedure: whether the device or the original code runs it.

use std::cell::RefCell;
use std::sync::atomic::Ordering;

use super::aliasing::find_overlap;
use super::footprint::ArrayFootprint;
use super::lifetime::has_kept_arrays;
use super::offload::{Offload, Outcome};
use super::packing::{has_packed_arguments, take_packed_arguments};
use super::procedure::{CallArguments, Procedure};
use super::process::Process;
use super::residency::Residency;
use super::verification::{Checkpoints, Verification, create_checkpoints, restore_checkpoints};
use crate::drivers::is_forked;
use crate::section::Section;
use crate::{Error, ErrorKind, Result};

/// A call whose original code is running.
#[derive(Default)]
struct HostExecution {
    checkouts: Vec<Section>,
    verification: Option<(Verification, CallArguments, Checkpoints)>,
}

thread_local! {
    /// Outermost first.
    static HOST_EXECUTIONS: RefCell<Vec<HostExecution>> = const { RefCell::new(Vec::new()) };
}

fn is_running_original() -> bool {
    HOST_EXECUTIONS.with_borrow(|executions| !executions.is_empty())
}

/// Returns whether the call is complete. Otherwise the caller runs the original code, and then calls `end_call`.
pub unsafe fn begin_call(procedure: &'static Procedure, addresses: &[usize], has_original: bool) -> Result<bool> {
    let process = Process::get()?;
    // The callees of original code are part of it.
    let is_nested = has_original && is_running_original();
    let host_execution = match is_nested && !has_kept_arrays() {
        true => {
            take_packed_arguments();
            Some(HostExecution::default())
        }
        false => {
            let call = Call { process, procedure, has_original, is_nested, is_guarded: Default::default() };
            process
                .count_transfers(|| procedure.get_counters(call.is_guarded.get()), || unsafe { call.run(addresses) })?
        }
    };
    Ok(host_execution
        .map(|execution| HOST_EXECUTIONS.with_borrow_mut(|executions| executions.push(execution)))
        .is_none())
}

/// Follows the original code. Fortran packs a section anew for this, so the addresses may have changed.
pub unsafe fn end_call(procedure: &'static Procedure, addresses: &[usize]) -> Result<()> {
    take_packed_arguments();
    let HostExecution { checkouts, verification } = HOST_EXECUTIONS.with_borrow_mut(Vec::pop).unwrap_or_default();
    if checkouts.is_empty() && verification.is_none() {
        return Ok(());
    }
    let process = Process::get()?;
    let mut residency = process.lock_residency()?;
    process.count_transfers(
        || procedure.get_counters(false),
        || {
            checkouts.iter().try_for_each(|section| unsafe { residency.check_in(section) })?;
            let Some((verification, mut call, checkpoints)) = verification else { return Ok(()) };
            call.addresses = addresses.into();
            unsafe { verification.finish(&call) }?;
            unsafe { restore_checkpoints(checkpoints, &call, &mut residency) }
        },
    )
}

struct Call {
    process: &'static Process,
    procedure: &'static Procedure,
    has_original: bool,
    is_nested: bool,
    /// Which variant's counters the call belongs to, once that is known.
    is_guarded: std::cell::Cell<bool>,
}

impl Call {
    /// `None` if the device has done the work.
    unsafe fn run(&self, addresses: &[usize]) -> Result<Option<HostExecution>> {
        let Self { process, procedure, .. } = *self;
        let mut residency = process.lock_residency()?;
        if !self.is_nested
            && !has_packed_arguments()
            && let Some(result) = unsafe { procedure.run_resident_call(&residency, addresses) }
        {
            return result.map(|()| None);
        }
        let call = unsafe { procedure.read_arguments(process, &mut residency, addresses) }?;
        if self.is_nested {
            return unsafe { self.check_out_arrays(&call, &mut residency, false) }.map(Some);
        }
        let is_verified = process.is_verified && self.has_original;
        if let Some(reason) = self.find_fallback_reason(&call, is_verified) {
            return unsafe { self.fall_back(&call, &mut residency, &reason) }.map(Some);
        }
        let specialization = match procedure.get_executable(process)?.specialize(&call.inputs) {
            Err(error)
                if error.kind == ErrorKind::Input
                    && self.has_original
                    && procedure.satisfies_assumptions(&call.inputs) =>
            {
                return unsafe { self.fall_back(&call, &mut residency, &error.to_string()) }.map(Some);
            }
            result => result?,
        };
        self.is_guarded.set(specialization.is_guarded());
        let counters = procedure.get_counters(specialization.is_guarded());
        counters.calls.add(1);
        if is_verified {
            let is_resident = |array: &ArrayFootprint| {
                unsafe { residency.find_resident(&call.locate_range(array, &array.span)) }.is_some()
            };
            let is_resident: Vec<bool> = call.footprints.iter().map(is_resident).collect();
            let checkpoints = unsafe { create_checkpoints(procedure, &call, &mut residency) }?;
            let execution = unsafe { self.check_out_arrays(&call, &mut residency, true) }?;
            let verification = unsafe {
                Verification::start((process, procedure), specialization, &call, &mut residency, &is_resident)
            }?;
            counters.host_calls.add(verification.is_none().into());
            return Ok(Some(HostExecution {
                verification: verification.map(|started| (started, call, checkpoints)),
                ..execution
            }));
        }
        let may_restart = procedure.description.may_restart && self.has_original;
        match unsafe {
            Offload { process, procedure, call: &call, specialization: &specialization, counters, may_restart }
                .run(residency)
        }? {
            Outcome::Done => Ok(None),
            Outcome::Interrupted(error) if !self.has_original => Err(error),
            Outcome::Interrupted(_) => {
                counters.host_calls.add(1);
                unsafe { self.check_out_arrays(&call, &mut *process.lock_residency()?, false) }.map(Some)
            }
        }
    }

    /// Leaves the call to the original code, and says why the first time.
    unsafe fn fall_back(&self, call: &CallArguments, residency: &mut Residency, reason: &str) -> Result<HostExecution> {
        let (name, counters) = (&self.procedure.description.name, self.procedure.get_counters(false));
        if !self.has_original {
            return Err(Error::input(format!("{name}: {reason}")));
        } else if !self.procedure.has_warned.swap(true, Ordering::Relaxed) {
            eprintln!("fortile: {name} runs on the host: {reason}");
        }
        counters.calls.add(1);
        counters.host_calls.add(1);
        unsafe { self.check_out_arrays(call, residency, false) }
    }

    /// Why the device cannot run the call.
    fn find_fallback_reason(&self, call: &CallArguments, is_verified: bool) -> Option<String> {
        let get_name = |argument: usize| &self.procedure.get_arguments()[argument].name;
        let is_copied = |array: &ArrayFootprint| {
            is_verified
                || !self.process.works_in_place()
                || self.procedure.description.may_restart && !array.outputs.is_empty()
        };
        if is_forked() {
            Some("this process is a child of fork, and its parent has opened the device".into())
        } else if let Some(array) = call.footprints.iter().find(|array| !array.is_length_known && is_copied(array)) {
            Some(format!("the size of `{}` is not known: declare it, or keep the array", get_name(array.argument)))
        } else {
            let (writer, other) = find_overlap(self.procedure, call)?;
            Some(format!("`{}` is written, and overlaps `{}`", get_name(writer), get_name(other)))
        }
    }

    /// Hands the kept arrays to the original code, from each argument's start to their end. Footprints and assumed sizes
    /// hold only for a call that the kernel can finish, and leave out input/output.
    unsafe fn check_out_arrays(
        &self,
        call: &CallArguments,
        residency: &mut Residency,
        preserves_host_writes: bool,
    ) -> Result<HostExecution> {
        let mut checkouts = vec![];
        for array in call.footprints.iter() {
            let kept_bytes = unsafe { residency.count_remaining_bytes(call.addresses[array.argument]) };
            let bytes = kept_bytes.unwrap_or(0).max(array.get_bytes());
            let packed = call.packed_arguments.iter().find(|packed| packed.argument == array.argument);
            let storage =
                packed.map_or_else(|| call.locate_range(array, &(0..bytes)).into(), |packed| packed.storage.clone());
            if !unsafe { residency.find_overlapping(&storage.get_span()) }.is_empty() {
                unsafe { residency.check_out(&storage, preserves_host_writes) }?;
                checkouts.push(storage);
            }
        }
        Ok(HostExecution { checkouts, verification: None })
    }
}
