//! `--dump-after` and `--time-passes`.

use std::time::Duration;

use super::arguments::PassOptions;
use super::output::warn;
use crate::diag::Result;
use crate::ir::Kernel;
use crate::lower::{Plan, lower_with_observer};

impl PassOptions {
    /// Lowers `kernel`, and writes the requested dumps and times to standard error, also if a pass fails.
    pub fn lower_kernel(&self, kernel: &Kernel) -> Result<Plan> {
        let mut timings = vec![];
        let result = lower_with_observer(kernel, &mut |pass, duration, output| {
            timings.push((pass, duration));
            if self.dump_after.iter().any(|name| name == pass || name == "all") {
                warn(format!("*** `{}` after {pass} ***\n{output}", kernel.name));
            }
        });
        if self.time_passes {
            let total: Duration = timings.iter().map(|(_, duration)| duration).sum();
            warn(format!("*** pass times of `{}` ***", kernel.name));
            for (pass, duration) in timings.into_iter().chain([("total", total)]) {
                warn(format!("{:10.3} ms  {pass}", duration.as_secs_f64() * 1e3));
            }
        }
        result
    }

    /// Lowers the scheduler's final `kernel` again if a report is requested, so that its trials stay out of the report.
    pub fn report_final_lowering(&self, kernel: &Kernel) -> Result<()> {
        if self.time_passes || !self.dump_after.is_empty() {
            crate::poly::clear_sample_cache();
            self.lower_kernel(kernel)?;
        }
        Ok(())
    }
}
