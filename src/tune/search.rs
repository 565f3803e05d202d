//! The search: coordinate descent over the knobs, followed by random multi-knob mutations.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashSet;

use super::profile::{Entry, Key, Profile, infer_integer_sizes};
use crate::autoschedule::{Choices, Knob, Schedule, schedule};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::Kernel;
use crate::runtime::{Arguments, Device, Program};
use crate::verify::{Checker, generate_sample};

/// A candidate must take less than this fraction of the best time, to exceed measurement noise.
const MAX_WINNING_TIME_RATIO: f64 = 0.97;
/// A candidate whose first run is slower than the best by this factor is pruned.
const PRUNE_SLOWDOWN_RATIO: f64 = 1.5;
const MEASUREMENT_DURATION: Duration = Duration::from_millis(150);
/// The search space counts as exhausted after this many consecutive duplicate candidates.
const MAX_CONSECUTIVE_DUPLICATES: usize = 200;
/// Smaller integer arguments are treated as flags or strides rather than sizes.
const MIN_SIZE: i64 = 4;

/// The inputs of a tuning run.
pub struct Tuner<'a> {
    /// The unscheduled kernel.
    pub kernel: &'a Kernel,
    /// The device on which candidates are measured.
    pub device: &'a Device,
    /// Any subset of the arguments. The rest are generated as for a benchmark.
    pub arguments: &'a Arguments,
    /// The profile in which improvements are stored.
    pub profile: &'a Profile,
    /// No candidate is started after this duration.
    pub budget: Duration,
    /// The seed of the generated arguments and of the random search.
    pub seed: u64,
    /// Set this flag to cancel the search.
    pub stop: &'a AtomicBool,
}

/// The state of a search, reported before each candidate.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The time since the search started.
    pub elapsed: Duration,
    /// The number of candidates measured so far.
    pub candidates: usize,
    /// The best median run time so far, in milliseconds.
    pub best_ms: f64,
    /// The median run time with the default choices, in milliseconds.
    pub untuned_ms: f64,
}

/// The result of a search.
pub struct TuningResult {
    /// The best schedule.
    pub schedule: Schedule,
    /// The entry that was stored in the profile.
    pub entry: Entry,
    /// The number of candidates measured.
    pub candidates: usize,
    /// The scalar arguments of the measurements, formatted for a report.
    pub scalars: IndexMap<String, String>,
    /// Faster choices that failed verification, each with the error message.
    pub rejected: Vec<(Choices, String)>,
}

struct Search<'a> {
    tuner: &'a Tuner<'a>,
    checker: Checker,
    arguments: Arguments,
    start_time: Instant,
    tried: FxHashSet<Choices>,
    /// The scripts measured so far. Different choices may produce the same steps.
    scripts: FxHashSet<String>,
    best: TuningResult,
    /// The last environment error, which does not indicate a fault of its candidate.
    failure: Option<Error>,
    report: &'a mut dyn FnMut(Progress),
}

impl Tuner<'_> {
    /// Runs the search. Each improvement is verified against the reference and stored immediately, so an interruption
    /// loses no result.
    pub fn run(&self, report: &mut dyn FnMut(Progress)) -> Result<TuningResult> {
        let (start_time, device) = (Instant::now(), self.device.info());
        let schedule = schedule(self.kernel, device, &Choices::new())?;
        let sample = generate_sample(self.kernel, &schedule.plan, self.arguments, self.seed)?;
        let stored = self.profile.find_choices(self.kernel, device, &sample.arguments)?;
        let (program, checker) =
            (self.device.compile(&schedule.plan)?, Checker::new(self.kernel)?.with_seed(self.seed));
        self.verify(&checker, &schedule, &program)?;
        let untuned_ms = measure_median_ms(self.profile, &program, &sample.arguments, f64::INFINITY)?;
        let mut sizes = infer_integer_sizes(&schedule.plan, &sample.arguments)?;
        sizes.retain(|name, size| {
            *size >= MIN_SIZE && sample.scalars.get(name).is_none_or(|formatted| *formatted == size.to_string())
        });
        let (key, sizes) = (Key::of(self.kernel, device), Entry::compute_size_ranges(&sizes));
        let entry = Entry { key, sizes, choices: Choices::new(), median_ms: untuned_ms, untuned_ms };
        let mut search = Search {
            tuner: self,
            checker,
            arguments: sample.arguments,
            start_time,
            tried: [Choices::new()].into_iter().collect(),
            scripts: [schedule.script()].into_iter().collect(),
            best: TuningResult { schedule, entry, candidates: 1, scalars: sample.scalars, rejected: vec![] },
            failure: None,
            report,
        };
        // A stored entry is replaced only after it has been measured again for comparison.
        if let Some(choices) = &stored {
            search.evaluate_candidate(choices.clone())?;
        }
        let is_stopped = self.stop.load(Ordering::Relaxed);
        if let Some(error) = search.failure.take().filter(|_| !is_stopped) {
            return Err(error.note("the stored schedule could not be measured, and stays in the profile"));
        }
        if stored.is_none() || !is_stopped {
            self.profile.store(search.best.entry.clone())?;
        }
        search.explore()?;
        Ok(search.best)
    }

    /// The reference may take hours at the tuned sizes, so the user's arguments are used only if generated ones fail.
    fn verify(&self, checker: &Checker, schedule: &Schedule, program: &Program) -> Result<()> {
        let check = |arguments| checker.check(&schedule.kernel, program, arguments);
        check(&Arguments::new()).or_else(|_| check(self.arguments))?.into_result().map(drop)
    }
}

/// Returns the median run time in milliseconds. The profile's lock keeps concurrent searches from disturbing the
/// measurement.
fn measure_median_ms(profile: &Profile, program: &Program, arguments: &Arguments, best_ms: f64) -> Result<f64> {
    let mut call = program.bind(arguments)?;
    let first_ms = profile.acquire_lock().and_then(|_lock| call.time(1))?.median_ms();
    if first_ms > PRUNE_SLOWDOWN_RATIO * best_ms {
        return Ok(first_ms);
    }
    drop(call);
    let mut call = program.bind(arguments)?;
    Ok(profile.acquire_lock().and_then(|_lock| call.time_for(MEASUREMENT_DURATION))?.median_ms())
}

impl Search<'_> {
    fn should_stop(&self) -> bool {
        self.tuner.stop.load(Ordering::Relaxed) || self.start_time.elapsed() >= self.tuner.budget
    }

    fn override_best_choices<'k>(&self, settings: impl IntoIterator<Item = (&'k Knob, i64)>) -> Choices {
        let mut choices = self.best.entry.choices.clone();
        for (knob, value) in settings {
            match value == knob.options[0] {
                true => choices.remove(&knob.name),
                false => choices.insert(knob.name.clone(), value),
            };
        }
        choices
    }

    fn explore(&mut self) -> Result<()> {
        let (rng, mut duplicate_count) = (&mut ChaCha8Rng::seed_from_u64(self.tuner.seed), 0);
        while !self.should_stop() && duplicate_count < MAX_CONSECUTIVE_DUPLICATES {
            // Try the second option of every knob before the third option of any.
            let knobs = &self.best.schedule.knobs;
            let ranks = 0..knobs.iter().map(|knob| knob.options.len()).max().unwrap_or(0);
            let settings =
                ranks.flat_map(|rank| knobs.iter().filter_map(move |knob| Some((knob, *knob.options.get(rank)?))));
            let neighbour = settings
                .map(|setting| self.override_best_choices([setting]))
                .find(|choices| !self.tried.contains(choices));
            let choices = neighbour.unwrap_or_else(|| {
                let mutated_knobs: Vec<&Knob> = knobs.sample(rng, 2 + duplicate_count % 3).collect();
                self.override_best_choices(
                    mutated_knobs.into_iter().filter_map(|knob| Some((knob, *knob.options.choose(rng)?))),
                )
            });
            duplicate_count = if self.evaluate_candidate(choices)? { 0 } else { duplicate_count + 1 };
        }
        Ok(())
    }

    /// Measures and verifies `choices`. Returns whether they had not been tried. A candidate that fails to schedule or
    /// compile is discarded.
    fn evaluate_candidate(&mut self, choices: Choices) -> Result<bool> {
        let (Tuner { kernel, device, profile, stop, .. }, best) = (self.tuner, &mut self.best);
        let Entry { median_ms: best_ms, untuned_ms, .. } = best.entry;
        (self.report)(Progress {
            elapsed: self.start_time.elapsed(),
            candidates: best.candidates,
            best_ms,
            untuned_ms,
        });
        if !self.tried.insert(choices.clone()) {
            return Ok(false);
        }
        let Ok(schedule) = schedule(kernel, device.info(), &choices) else { return Ok(true) };
        if !self.scripts.insert(schedule.script()) {
            return Ok(true);
        }
        best.candidates += 1;
        let measurement = device
            .compile(&schedule.plan)
            .and_then(|program| Ok((measure_median_ms(profile, &program, &self.arguments, best_ms)?, program)));
        let (median_ms, program) = match measurement {
            Ok(measurement) if measurement.0 < MAX_WINNING_TIME_RATIO * best_ms => measurement,
            rejection => {
                self.failure = rejection.err().filter(|error| error.kind() == ErrorKind::Environment);
                return Ok(true);
            }
        };
        match self.tuner.verify(&self.checker, &schedule, &program) {
            Ok(()) => {
                (best.entry.choices, best.entry.median_ms, best.schedule) = (choices, median_ms, schedule);
                profile.store(best.entry.clone())?;
            }
            // SIGINT also terminates the reference process.
            Err(error) if error.kind() != ErrorKind::Mismatch && stop.load(Ordering::Relaxed) => {}
            Err(error) if error.kind() == ErrorKind::Environment => self.failure = Some(error),
            Err(error) => best.rejected.push((choices, error.message().to_owned())),
        }
        Ok(true)
    }
}
