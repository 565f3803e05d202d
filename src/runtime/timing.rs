//! Timing a call.

use std::time::{Duration, Instant};

use super::call::Call;
use crate::diag::Result;

/// The durations of repeated runs, each from the first launch to the completion of the last.
#[derive(Clone, Debug)]
pub struct Timing {
    /// The durations in ascending order. Never empty.
    pub samples: Vec<Duration>,
    /// The number of launches in one run.
    pub launches: usize,
    /// The number of work-items in the largest launch.
    pub max_work_items: usize,
}

impl Timing {
    /// Returns the median duration in milliseconds.
    pub fn median_ms(&self) -> f64 {
        let count = self.samples.len();
        (self.samples[(count - 1) / 2] + self.samples[count / 2]).as_secs_f64() * 500.0
    }

    /// Returns the minimum duration in milliseconds.
    pub fn min_ms(&self) -> f64 {
        self.samples[0].as_secs_f64() * 1e3
    }
}

impl Call {
    /// Times `repetitions` runs after a warm-up. Each run starts from the current array contents, so the arrays finally
    /// hold the result of a single run.
    pub fn time(&mut self, repetitions: usize) -> Result<Timing> {
        self.time_while(|samples, _| samples < repetitions)
    }

    /// Like `time`, with as many runs as fit in the budget, from 3 to 1000.
    pub fn time_for(&mut self, budget: Duration) -> Result<Timing> {
        self.time_while(|samples, elapsed| samples < 3 || (samples < 1000 && elapsed < budget))
    }

    fn time_while(&mut self, should_continue: impl Fn(usize, Duration) -> bool) -> Result<Timing> {
        let modified_inputs = self.plan().arguments.iter().filter(|argument| argument.read && argument.written);
        let arrays = modified_inputs.filter_map(|argument| self.array(&argument.variable.name));
        let saved = arrays.map(|array| Ok((array.clone(), array.duplicate()?))).collect::<Result<Vec<_>>>()?;
        self.run()?;
        self.prepare_replay()?;
        self.device().wait()?;
        let (mut samples, start_time) = (vec![], Instant::now());
        while samples.is_empty() || should_continue(samples.len(), start_time.elapsed()) {
            saved.iter().try_for_each(|(array, original)| array.copy_from(original))?;
            self.device().wait()?;
            let start = Instant::now();
            self.run()?;
            self.device().wait()?;
            samples.push(start.elapsed());
        }
        samples.sort();
        Ok(Timing { samples, launches: self.launches(), max_work_items: self.statistics.max_work_items })
    }
}
