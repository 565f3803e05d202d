//! Differential testing of a transformed kernel against the sequential program.
//!
//! ```
//! use fortile::frontend::Program;
//! use fortile::runtime::Arguments;
//! use fortile::verify::auto_test_vs_ref;
//!
//! let source = "
//! subroutine double(x, n)
//!   real(8) x(n)
//!   x = 2 * x
//! end";
//! let kernel = Program::parse(source, "double.f90", &Default::default())?.kernel("double")?;
//!
//! // Omitted arguments are generated.
//! auto_test_vs_ref(&kernel, &kernel, &Arguments::new())?;
//! let report = auto_test_vs_ref(&kernel, &kernel, &Arguments::new().with("x", ndarray::array![1.0, 2.5]))?;
//! assert_eq!(report.trials[0].agreeing, 2);
//! # Ok::<(), fortile::Error>(())
//! ```

#![warn(missing_docs)]

mod access_log;
mod compare;
mod data;
mod defaults;
mod driver;
mod flow;
mod gfortran;
mod hidden;
pub mod interpret;
mod probe;
mod reference;
mod report;
mod search;
mod subscripts;
mod trial;
mod unknown;

pub use defaults::add_default_arguments;
use indexmap::{IndexMap, IndexSet};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
pub use report::{Difference, Element, Report, Trial};

use crate::diag::{Error, ErrorKind, Result};
use crate::ir::Kernel;
use crate::lower::{Plan, lower};
use crate::runtime::{Arguments, Device, Program};
use data::{Distribution, Generator};
use probe::Choice;
use reference::Reference;
use search::{Search, SearchOptions, find_max_tile_size};
use trial::{TrialRunner, format_scalars};

/// The maximum number of statement instances of a trial with generated sizes: compiled, and interpreted.
const MAX_NATIVE_WORK: f64 = 5e7;
const MAX_INTERPRETED_WORK: f64 = 2.5e5;
/// The maximum number of statement instances of a timed call whose data the interpreter must validate.
const MAX_INTERPRETED_SAMPLE_WORK: f64 = 1e7;
/// The maximum number of statement instances of all trials of one round.
const MAX_ROUND_WORK: f64 = 1e9;
/// The scale of the sizes that test loops of one or two iterations.
const TINY_SCALE: i64 = 2;

/// Tests `kernel` against the program that `reference` was made from, on the best device.
///
/// `provided` holds any subset of the arguments. A difference is an error of kind `Mismatch`.
pub fn auto_test_vs_ref(reference: &Kernel, kernel: &Kernel, provided: &Arguments) -> Result<Report> {
    let program = Device::best()?.compile(&lower(kernel)?)?;
    Checker::new(reference)?.check(kernel, &program, provided)?.into_result()
}

/// A compiled reference, against which any number of programs can be tested.
pub struct Checker {
    reference: Reference,
    seed: u64,
}

impl Checker {
    /// Compiles `kernel`, without its transforms, as the reference.
    pub fn new(kernel: &Kernel) -> Result<Self> {
        Ok(Self { reference: Reference::compile(kernel)?, seed: 0 })
    }

    /// Sets the seed for sizes and random data. The default is 0.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Tests `program`, which was compiled from `tested`. Fails if no trial is conclusive. A mismatch gives a report
    /// whose `passed` is false.
    pub fn check(&self, tested: &Kernel, program: &Program, provided: &Arguments) -> Result<Report> {
        let (kernel, plan, device) = (&self.reference.kernel, program.plan(), program.device().info());
        let rng = &mut ChaCha8Rng::seed_from_u64(self.seed);
        let provided = &defaults::add_saved_variables(kernel, plan, provided)?;
        self.reference.check_saved_variables(provided)?;
        let generator = Generator::new(kernel, plan, provided).with_assertion_test(tested);
        let search = Search::new(kernel, plan, &generator)?;
        let trials = TrialRunner { reference: &self.reference, program, generator: &generator };
        let mut report = Report {
            kernel: plan.name.to_string(),
            device: device.name.clone(),
            target: device.target.to_string(),
            reference: self.reference.description.clone(),
            passed: true,
            trials: vec![],
            unreached: vec![],
        };
        let mut outputs = kernel.statements();
        outputs.retain(|cursor| {
            cursor.statement.target().is_some_and(|target| kernel.variables[&target.variable].is_argument())
        });
        let mut unreached: IndexSet<String> = outputs.iter().map(|cursor| cursor.statement.span.to_string()).collect();
        let (mut is_conclusive, mut last_skip_reason) = (false, None);
        for (choice, is_tiny) in choose_scalars(&search, plan, generator.needs_interpreter(), rng)? {
            let trial = match trials.run(&choice, rng)? {
                Ok(trial) => trial,
                // An error with a source location is deterministic, so other trials would repeat it or miss it by
                // chance.
                Err(error) if report.trials.is_empty() && error.spans().next().is_some() => return Err(error),
                Err(error) => {
                    let skipped = Some(last_skip_reason.insert(error).message().to_owned());
                    Trial { scalars: format_scalars(kernel, &choice.scalars), skipped, ..Trial::default() }
                }
            };
            is_conclusive |= trial.skipped.is_none() && !is_tiny && (trial.agreeing > 0 || !search.chooses_sizes());
            for cursor in
                outputs.iter().filter(|output| trial.skipped.is_none() && choice.dry_run.reaches(output.statement))
            {
                unreached.shift_remove(&cursor.statement.span.to_string());
            }
            report.passed = trial.differences.is_empty();
            report.trials.push(trial);
            if !report.passed {
                return Ok(report);
            }
        }
        if is_conclusive {
            report.unreached.extend(unreached);
            return Ok(report);
        }
        let reason = last_skip_reason.as_ref().map_or("the reference changes no argument", Error::message);
        let error = Error::new(ErrorKind::Input, format!("`{}` cannot be checked: {reason}", plan.name));
        Err(error.at(&kernel.span).note("give data on which it works with --inputs FILE.npz, or scalars with -p"))
    }
}

/// The scalars of each trial, and whether its sizes are too small to be conclusive.
fn choose_scalars(
    search: &Search,
    plan: &Plan,
    needs_interpreter: bool,
    rng: &mut ChaCha8Rng,
) -> Result<Vec<(Choice, bool)>> {
    let work = if needs_interpreter { MAX_INTERPRETED_WORK } else { MAX_NATIVE_WORK };
    let mut round = |scale, max_choices, thorough| -> Result<Vec<(Choice, bool)>> {
        let mut round_choices = search.run(
            SearchOptions {
                scale,
                max_work: work,
                max_elements: 2e6,
                max_choices,
                is_exhaustive: thorough,
                is_optional: !thorough,
            },
            rng,
        )?;
        round_choices.truncate(((MAX_ROUND_WORK / round_choices[0].dry_run.work) as usize).max(usize::from(thorough)));
        Ok(round_choices.into_iter().map(|choice| (choice, scale == TINY_SCALE)).collect())
    };
    let mut choices = round(17, 48, true)?;
    if search.chooses_sizes() {
        let multi_tile_scale = (2 * find_max_tile_size(plan) + 1).max(100);
        // An assumption may exclude all sizes of a scale.
        let others = [round(multi_tile_scale, 6, false), round(TINY_SCALE, 1, false)].into_iter().flatten().flatten();
        choices.extend(others.filter(|(choice, _)| choice.dry_run.output_count > 0));
    }
    Ok(choices)
}

/// Arguments on which to time a kernel.
pub struct Sample {
    /// A value for every argument.
    pub arguments: Arguments,
    /// The scalars, as a report shows them.
    pub scalars: IndexMap<String, String>,
}

/// Completes `provided` with sizes large enough for timing and with random data.
pub fn generate_sample(kernel: &Kernel, plan: &Plan, provided: &Arguments, seed: u64) -> Result<Sample> {
    let (kernel, rng) = (&kernel.untransformed(), &mut ChaCha8Rng::seed_from_u64(seed));
    let provided = &defaults::add_saved_variables(kernel, plan, provided)?;
    let generator = Generator::new(kernel, plan, provided).for_timing();
    let search = Search::new(kernel, plan, &generator)?;
    let mut work = if generator.needs_interpreter() { MAX_INTERPRETED_SAMPLE_WORK } else { MAX_ROUND_WORK };
    loop {
        let goal = SearchOptions {
            scale: 1 << 23,
            max_work: work,
            max_elements: 3e7,
            max_choices: 1,
            is_exhaustive: false,
            is_optional: false,
        };
        let choice = search.run(goal, rng)?.swap_remove(0);
        match generator.generate(&choice, Distribution::Positive, rng) {
            // Loops whose bounds are random may run far longer than estimated.
            Err(_) if search.chooses_sizes() && work > MAX_INTERPRETED_WORK => work /= 30.0,
            values => {
                return Ok(Sample {
                    arguments: generator.build_arguments(&values?),
                    scalars: format_scalars(kernel, &choice.scalars),
                });
            }
        }
    }
}
