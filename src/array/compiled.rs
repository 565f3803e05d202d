//! The per-device cache of compiled forms, and the execution of nests.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::emit::{self, Source};
use super::form::Form;
use super::nest::Nest;
use super::schedule::scheduled;
use crate::autoschedule::{Choices, Machine, Schedule};
use crate::diag::Result;
use crate::ir::Value;
use crate::runtime::{ArgumentValue, CachedProgram, Device, DeviceInfo, Target, lock};
use crate::tune::{Entry, Profile};

pub(super) struct Compiled {
    repeater: CachedProgram,
    sources: Vec<Source>,
}

/// The process-wide state of one device.
pub(super) struct Settings {
    pub machine: Machine,
    /// Overrides of the user's tuning profile, by the kernel name of an operation.
    pub choices: FxHashMap<String, Choices>,
    pub programs: FxHashMap<Form, Arc<Compiled>>,
}

thread_local! {
    static COUNTS: Cell<Counts> = Cell::default();
}

/// Cumulative counters of the expressions evaluated by one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Kernels that were compiled.
    pub compiled: usize,
    /// Kernels that were run. One kernel may take several launches.
    pub run: usize,
}

/// Returns the counters of the calling thread.
pub fn counts() -> Counts {
    COUNTS.get()
}

pub(super) fn with_settings<R>(device: &Device, action: impl FnOnce(&mut Settings) -> R) -> R {
    static DEVICE_SETTINGS: Mutex<Vec<(Device, Settings)>> = Mutex::new(Vec::new());
    let mut device_settings = lock(&DEVICE_SETTINGS);
    let position = device_settings.iter().position(|(cached_device, _)| cached_device == device).unwrap_or_else(|| {
        let settings =
            Settings { machine: device.info().into(), choices: FxHashMap::default(), programs: FxHashMap::default() };
        device_settings.push((device.clone(), settings));
        device_settings.len() - 1
    });
    action(&mut device_settings[position].1)
}

pub(super) fn schedule_form(device: &Device, form: &Form) -> Result<(Schedule, Vec<Source>)> {
    let (kernel, sources) = emit::emit_kernel(form);
    let choices = form.choices.clone().map_or_else(|| get_choices(device, &kernel.name), Ok)?;
    let machine = with_settings(device, |settings| settings.machine.clone());
    // Waiting on another work-item requires independent thread scheduling.
    let may_chain = device.target() == Target::Cuda && device.info().compute_capability >= Some((7, 0));
    Ok((scheduled(form, &kernel, &machine, may_chain, &choices)?, sources))
}

fn get_or_compile(device: &Device, form: &Form) -> Result<Arc<Compiled>> {
    if let Some(compiled) = with_settings(device, |settings| settings.programs.get(form).cloned()) {
        return Ok(compiled);
    }
    let (schedule, sources) = schedule_form(device, form)?;
    let compiled = Arc::new(Compiled { repeater: CachedProgram::new(device.compile(&schedule.plan)?), sources });
    with_settings(device, |settings| settings.programs.insert(form.clone(), compiled.clone()));
    COUNTS.set(Counts { compiled: counts().compiled + 1, ..counts() });
    Ok(compiled)
}

/// Returns the value of the argument `source` for this execution of `nest`.
pub(super) fn get_argument(nest: &Nest, source: Source) -> ArgumentValue<'_> {
    let indirect = |operand: usize| nest.operands[operand].indirect.unwrap_or_default();
    ArgumentValue::Scalar(match source {
        Source::Memory(operand) => {
            return ArgumentValue::Array(
                nest.operands[operand].memory.as_ref().expect("a linear index is never an array argument"),
            );
        }
        Source::Scalar(scalar_index) => nest.scalars[scalar_index].1,
        Source::Extent(loop_index) => Value::Int(nest.extents[loop_index] as i64),
        Source::Offset(operand) => Value::Int(nest.operands[operand].offset as i64),
        Source::Stride(operand, loop_index) => Value::Int(nest.operands[operand].stride(loop_index) as i64),
        Source::IndirectExtent(operand) => Value::Int(indirect(operand).0 as i64),
        Source::IndirectStride(operand) => Value::Int(indirect(operand).1 as i64),
    })
}

/// Enqueues the launches of a finalized nest.
pub(super) fn run_nest(nest: &Nest) -> Result<()> {
    let Compiled { repeater, sources } = &*get_or_compile(&nest.device, &nest.form)?;
    COUNTS.set(Counts { run: counts().run + 1, ..counts() });
    repeater.run(&sources.iter().map(|source| get_argument(nest, *source)).collect::<SmallVec<ArgumentValue, 16>>())
}

/// Returns the most recent choices for kernel `name` on `device` in the user's tuning profile.
fn read_stored_choices(name: &str, device: &DeviceInfo) -> Result<Choices> {
    let entries = Profile::locate_user_profile().map_or(Ok(vec![]), |profile| profile.read_entries())?;
    let is_match = |entry: &Entry| {
        entry.key.kernel == name && entry.key.device == device.name && entry.key.target == device.target.to_string()
    };
    Ok(entries.into_iter().rfind(is_match).map(|entry| entry.choices).unwrap_or_default())
}

pub(super) fn get_choices(device: &Device, name: &str) -> Result<Choices> {
    with_settings(device, |settings| settings.choices.get(name).cloned())
        .map_or_else(|| read_stored_choices(name, device.info()), Ok)
}
