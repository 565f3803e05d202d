//! Reads, overrides and tunes the scheduler's choices for each operation and element type.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::batch::Batch;
use super::compiled::{get_argument, get_choices, schedule_form, with_settings};
use super::element::Scalar;
use super::emit;
use super::error::create_input_error;
use super::operation::Operation;
use crate::autoschedule::{Choices, Machine, Schedule};
use crate::diag::Result;
use crate::runtime::{ArgumentValue, Arguments, Device, HostArray};
use crate::tune::{Entry, Profile, Tuner};

/// The choices with which expressions are scheduled on one device. They default to the user's tuning profile.
#[derive(Clone, Debug)]
pub struct Profiles(Device);

impl Profiles {
    /// Returns the handle for `device`.
    pub fn of(device: &Device) -> Self {
        Self(device.clone())
    }

    /// Returns the choices for `operation` on elements of type `T`. Omitted knobs take the scheduler's defaults.
    pub fn get<T: Scalar>(&self, operation: Operation) -> Result<Choices> {
        get_choices(&self.0, &operation.kernel_name(T::TYPE))
    }

    /// Overrides the choices for `operation` on elements of type `T` until the process exits.
    pub fn set<T: Scalar>(&self, operation: Operation, choices: Choices) {
        with_settings(&self.0, |settings| {
            settings.choices.insert(operation.kernel_name(T::TYPE), choices);
            settings.programs.retain(|form, _| (Operation::of(form), form.ty()) != (operation, T::TYPE));
        });
    }

    /// Schedules for `machine` instead of the actual device until the process exits.
    pub fn set_machine(&self, machine: Machine) {
        with_settings(&self.0, |settings| {
            settings.machine = machine;
            settings.programs.clear();
        });
    }

    /// Returns the operation and schedule of each final kernel of `batch`, without running those kernels.
    pub fn explain(&self, batch: Batch) -> Result<Vec<(Operation, Schedule)>> {
        let explain = |nest: &super::nest::Nest| Ok((Operation::of(&nest.form), schedule_form(&self.0, &nest.form)?.0));
        batch.into_nests()?.iter().map(explain).collect()
    }

    /// Runs `batch` with `choices` instead of the profile's.
    pub fn execute(&self, batch: Batch, choices: Choices) -> Result<()> {
        batch.run_with(Some(choices))
    }

    /// Tunes a single-kernel `batch` on copies of its data. The best choices are stored in `profile` and apply to all
    /// expressions of the same operation and element type.
    pub fn tune(&self, batch: Batch, profile: &Profile, budget: Duration) -> Result<Entry> {
        let nests = batch.into_nests()?;
        let [nest] = &nests[..] else {
            return Err(create_input_error(format!("`tune` requires a batch of 1 kernel, found {}", nests.len())));
        };
        let (kernel, sources) = emit::emit_kernel(&nest.form);
        let mut arguments = Arguments::new();
        for (variable, source) in kernel.arguments().zip(sources) {
            let copy = match get_argument(nest, source) {
                ArgumentValue::Scalar(value) => HostArray::scalar(variable.ty, value),
                ArgumentValue::Array(array) => array.download()?,
            };
            arguments.set(variable.name.clone(), copy);
        }
        let tuner = Tuner {
            kernel: &kernel,
            device: &nest.device,
            arguments: &arguments,
            profile,
            budget,
            seed: 0,
            stop: &AtomicBool::new(false),
        };
        let entry = tuner.run(&mut |_| {})?.entry;
        with_settings(&nest.device, |settings| {
            settings.choices.insert(kernel.name.to_string(), entry.choices.clone());
            settings.programs.clear();
        });
        Ok(entry)
    }
}
