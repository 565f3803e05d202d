//! Reports how each loop was mapped and why, and how far the kernel is from the device's limits.

mod html;
mod loops;
mod roofline;
mod text;

use indexmap::IndexMap;
pub use loops::{Access, LoopReport, Verdict};
pub use roofline::{Limits, Measurement};
use serde::Serialize;

use crate::analysis::Counts;
use crate::autoschedule::{Remark, Schedule};
use crate::codegen::generate;
use crate::diag::Result;
use crate::runtime::{Arguments, Device};

/// Prints as text, serialises to JSON, and renders as a page.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub kernel: String,
    pub device: String,
    pub target: String,
    pub loops: Vec<LoopReport>,
    /// No loop runs on more than one work-item.
    pub is_serial: bool,
    /// A script that replays what the scheduler chose. Empty when it chose nothing.
    pub script: String,
    /// The rewrites that the scheduler attempted and rejected.
    pub remarks: Vec<Remark>,
    /// Formulas in the sizes.
    pub counts: IndexMap<&'static str, String>,
    pub measurement: Option<Measurement>,
    /// Why there is no measurement, when one was asked for.
    pub not_measured: Option<String>,
    #[serde(skip)]
    code: String,
}

impl Explanation {
    /// `is_scripted` says that the steps continue a script of the user's.
    pub fn of(schedule: &Schedule, is_scripted: bool, device: &Device) -> Result<Self> {
        let Schedule { kernel, plan, .. } = schedule;
        let counts = Counts::of(kernel);
        let formulas = [
            ("flops", counts.flops.clone()),
            ("bytes accessed", counts.accessed_bytes.clone()),
            ("least bytes", counts.get_compulsory_bytes(&|_| None)),
            ("launches", plan.launches()),
            ("barriers", plan.barriers()),
        ];
        let opening = if is_scripted {
            "knl = RESULT".into()
        } else {
            format!("knl = lp.parse_fortran(SOURCE, drop_unused=True)[\"{}\"]", kernel.name)
        };
        Ok(Self {
            kernel: kernel.name.to_string(),
            device: device.info().name.clone(),
            target: device.target().to_string(),
            loops: loops::build_reports(kernel)?,
            is_serial: kernel.is_serial(),
            script: if schedule.steps.is_empty() {
                String::new()
            } else {
                format!("{opening}\n{}RESULT = knl\n", schedule.script())
            },
            remarks: schedule.remarks.clone(),
            counts: formulas.into_iter().map(|(name, count)| (name, count.to_string())).collect(),
            measurement: None,
            not_measured: None,
            code: generate(plan, device.target())?,
        })
    }

    /// Times the kernel, and the device's limits.
    pub fn measure(&mut self, schedule: &Schedule, device: &Device, arguments: &Arguments, seed: u64) {
        match Measurement::of(schedule, device, arguments, seed) {
            Ok(measurement) => self.measurement = Some(measurement),
            Err(error) => self.not_measured = Some(error.to_string()),
        }
    }
}
