//! Loads, schedules and compiles the kernel that the shared options select.

use std::path::Path;

use super::arguments::{DeviceClass, Source};
use super::output::{create_input_error, warn};
use crate::autoschedule::{Machine, Schedule, schedule};
use crate::diag::Result;
use crate::ir::Kernel;
use crate::lower::Plan;
use crate::runtime::{Arguments, Device, Program};
use crate::script::{Request, load};
use crate::transform::FixParameters;
use crate::tune::Profile;

impl Source {
    pub fn device(&self) -> Result<Device> {
        Device::select(self.target, self.device.as_deref())
    }

    /// The kernel after its script, specialized to the character options that `-p` gives.
    pub fn load(&self) -> Result<Kernel> {
        self.specialize(load(&self.request()?)?)
    }

    pub fn request(&self) -> Result<Request> {
        Ok(Request {
            files: self.files.clone(),
            options: self.options.get_or_init(|| self.parse_compiler_flags()).clone()?,
            script: self.script.clone(),
            kernel: self.kernel.clone(),
            parameters: self.parameters.clone(),
            strict_fp: self.strict_fp,
        })
    }

    pub(super) fn specialize(&self, mut kernel: Kernel) -> Result<Kernel> {
        kernel.strict_fp |= self.strict_fp;
        let values = self.list_character_options(&kernel)?;
        if values.is_empty() { Ok(kernel) } else { kernel.apply(&FixParameters { values }.into()) }
    }

    /// The machine model for `--auto`: that of `device`, or else of a typical device of the target.
    pub fn machine(&self, device: Option<&Device>) -> Machine {
        let target = device.map(Device::target).or(self.target).unwrap_or_default();
        match (self.schedule_for, device) {
            (Some(DeviceClass::MatrixGpu), _) => Machine::with_matrix_unit(),
            (Some(class), _) => Machine { is_gpu: class == DeviceClass::Gpu, ..Machine::typical(target) },
            (None, Some(device)) => device.info().into(),
            (None, None) => Machine::typical(target),
        }
    }

    /// The kernel after `--auto`, if that was given. On a device, it applies the tuning profile's entry for these
    /// `arguments`.
    pub fn schedule(&self, kernel: &Kernel, device: Option<&Device>, arguments: &Arguments) -> Result<Schedule> {
        let schedule = self.choose_schedule(kernel, device, arguments)?;
        if self.auto && schedule.kernel.is_serial() && !kernel.inames().is_empty() {
            warn(format!("warning: `{}` stays serial; `fortile explain --auto` says why", kernel.name));
        }
        Ok(schedule)
    }

    /// Like `schedule`, without the warning about a serial kernel.
    pub(super) fn choose_schedule(
        &self,
        kernel: &Kernel,
        device: Option<&Device>,
        arguments: &Arguments,
    ) -> Result<Schedule> {
        let schedule = match self.auto {
            true => self.schedule_automatically(kernel, device, arguments)?,
            false => Schedule {
                steps: vec![],
                kernel: kernel.clone(),
                plan: self.passes.lower_kernel(kernel)?,
                knobs: vec![],
                remarks: vec![],
            },
        };
        for (name, bytes) in schedule.plan.large_tiles.iter().filter(|_| !kernel.is_serial()) {
            warn(format!(
                "warning: `{name}` takes {bytes} bytes for each work-group, more than the local memory of many GPUs, \
                 and is put in global memory; make it smaller, or choose with \
                 lp.set_temporary_address_space(knl, \"{name}\", \"local\")"
            ));
        }
        Ok(schedule)
    }

    fn schedule_automatically(
        &self,
        kernel: &Kernel,
        device: Option<&Device>,
        arguments: &Arguments,
    ) -> Result<Schedule> {
        let tuned = Profile::locate_user_profile().zip(device).filter(|_| self.schedule_for.is_none()).and_then(
            |(profile, device)| {
                let choices = profile.find_choices(kernel, device.info(), arguments);
                choices.inspect_err(|error| warn(format!("warning: scheduling without the profile\n{error}"))).ok()?
            },
        );
        let mut choices = tuned.unwrap_or_default();
        choices.extend(self.knobs.iter().filter_map(|(name, value)| Some((name.clone(), value.parse().ok()?))));
        let schedule = schedule(kernel, self.machine(device), &choices)?;
        for (name, value) in &self.knobs {
            if !schedule.knobs.iter().any(|knob| knob.name == *name && knob.chosen.to_string() == *value) {
                let available_knobs: Vec<String> =
                    schedule.knobs.iter().map(|knob| format!("{} in {:?}", knob.name, knob.options)).collect();
                return Err(create_input_error(format!("the schedule has no choice {name}={value}"))
                    .note(format!("its knobs are: {}", available_knobs.join("; "))));
            }
        }
        self.passes.report_final_lowering(&schedule.kernel)?;
        Ok(schedule)
    }

    /// The kernel after `--auto` and its plan, for the sizes that `-p` gives.
    pub fn schedule_and_lower(&self, kernel: Kernel, device: Option<&Device>) -> Result<(Kernel, Plan)> {
        let arguments =
            device.and_then(|device| self.collect_arguments(&kernel, None, device).ok()).unwrap_or_default();
        self.schedule(&kernel, device, &arguments).map(|schedule| (schedule.kernel, schedule.plan))
    }

    /// The kernel, its program on the device, and the arguments that the user gave.
    pub fn prepare(&self, inputs: Option<&Path>) -> Result<(Kernel, Program, Arguments)> {
        let (kernel, device) = (self.load()?, self.device()?);
        let arguments = self.collect_arguments(&kernel, inputs, &device)?;
        let Schedule { kernel, plan, .. } = self.schedule(&kernel, Some(&device), &arguments)?;
        Ok((kernel, device.compile(&plan)?, arguments))
    }

    /// Fails if `output` is one of the input files.
    pub fn reject_overwriting_input(&self, output: &Path) -> Result<()> {
        let Ok(output) = output.canonicalize() else { return Ok(()) };
        match self.files.iter().chain(&self.script).find(|file| file.canonicalize().is_ok_and(|file| file == output)) {
            Some(file) => Err(create_input_error(format!("the output would replace {}", file.display()))),
            None => Ok(()),
        }
    }
}
