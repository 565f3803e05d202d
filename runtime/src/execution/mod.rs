//! Executing a plan on a device.
//!
//! An [`Executable`] is specialized to the inputs that decide its control flow. The [`Specialization`] has passed the
//! plan's checks and holds the loaded code, so a repeated call costs one lookup and its launches.

mod interpreter;
mod limits;
mod memo;
mod specialization;
mod variant;

use std::sync::{Arc, OnceLock};

pub use interpreter::RunStatistics;
pub(crate) use memo::Memo;
pub use specialization::Specialization;
pub use variant::ProgramSource;
use variant::Variant;

use crate::Result;
use crate::device::Device;
use crate::plan::{HostPlan, Variables};

/// A plan for one device. Its code is compiled when a call first needs it.
pub struct Executable {
    source: Arc<dyn ProgramSource>,
    unguarded: Arc<Variant>,
    guarded: OnceLock<Result<Arc<Variant>>>,
    specializations: Memo<Arc<Specialization>>,
}

impl Executable {
    /// Fails if the code exceeds a limit of the device.
    pub fn new(device: &'static Device, source: Arc<dyn ProgramSource>) -> Result<Self> {
        let unguarded = Arc::new(Variant::new(device, source.clone(), false)?);
        let specializations = Memo::new(unguarded.list_control_inputs());
        Ok(Self { source, unguarded, guarded: OnceLock::new(), specializations })
    }

    pub fn plan(&self) -> &HostPlan {
        &self.unguarded.plan
    }

    /// Whether the value of this argument can decide a check, a length or a launch.
    pub fn is_control_input(&self, argument: usize) -> bool {
        self.specializations.depends_on(argument)
    }

    /// Tests the plan's preconditions. `inputs` has the variable of each argument.
    pub fn check_inputs(&self, inputs: &Variables) -> Result<()> {
        interpreter::run_checks(self.plan(), inputs)
    }

    /// Tests the preconditions, chooses the variant and the index width, and loads the code.
    pub fn specialize(&self, inputs: &Variables) -> Result<Arc<Specialization>> {
        if let Some(specialization) = self.specializations.get(inputs) {
            return Ok(specialization);
        }
        self.check_inputs(inputs)?;
        let plan = self.plan();
        let variant = if plan.expressions.evaluate(plan.is_in_bounds, inputs).is_some_and(|value| value.as_bool()) {
            self.unguarded.clone()
        } else {
            self.guarded
                .get_or_init(|| Variant::new(self.unguarded.device, self.source.clone(), true).map(Arc::new))
                .clone()?
        };
        let specialization = Arc::new(Specialization::new(variant, inputs)?);
        self.specializations.insert(inputs, specialization.clone());
        Ok(specialization)
    }
}
