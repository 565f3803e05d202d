//! Runs one choice of scalars on the device and on the reference, and compares the results.

use std::time::Duration;

use fortile_runtime::comparison::{
    ArgumentBytes, ArgumentValues, NoiseSampler, NoiseSource, allow_for_noise, compare_arguments,
};
use indexmap::IndexMap;
use rand_chacha::ChaCha8Rng;

use super::compare::{compute_tolerance, describe_mismatch};
use super::data::{Distribution, Generator, Values, compute_axes};
use super::flow::{Dataflow, find_output_scalars, has_floating_min_max};
use super::probe::{Choice, DryRun, Scalars};
use super::reference::Reference;
use super::report::Trial;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Entity, Kernel, Node, Role, Value, Variable};
use crate::runtime::Program;

/// The values tried for a tolerance or limit argument when every distribution is inconclusive.
const EXTREME_THRESHOLDS: [f64; 2] = [0.0, 1e6];
const MAX_THRESHOLDS: usize = 4;
const NAN_IN_MIN_MAX_MESSAGE: &str =
    "the reference meets NaN, and Fortran does not say what `max` and `min` make of that";

pub struct TrialRunner<'a> {
    pub reference: &'a Reference,
    pub program: &'a Program,
    pub generator: &'a Generator<'a>,
}

impl TrialRunner<'_> {
    /// The inner error says why the trial is inconclusive, even with `EXTREME_THRESHOLDS`.
    pub fn run(&self, choice: &Choice, rng: &mut ChaCha8Rng) -> Result<Result<Trial>> {
        let outcome = self.run_distributions(choice, rng)?;
        let thresholds = if outcome.is_err() { self.generator.find_thresholds() } else { Default::default() };
        for value in EXTREME_THRESHOLDS {
            for name in thresholds.iter().take(MAX_THRESHOLDS) {
                let (mut scalars, kernel) = (choice.scalars.clone(), &self.reference.kernel);
                scalars.insert((*name).clone(), Value::Real(value));
                let adjusted = Choice { dry_run: DryRun::execute(kernel, &scalars), scalars };
                if adjusted.dry_run.fault.is_none()
                    && adjusted.dry_run.path == choice.dry_run.path
                    && let Ok(trial) = self.run_trial(&adjusted, Distribution::Positive, rng)?
                {
                    return Ok(Ok(trial));
                }
            }
        }
        Ok(outcome)
    }

    /// Tries each distribution until one gives a conclusive result.
    fn run_distributions(&self, choice: &Choice, rng: &mut ChaCha8Rng) -> Result<Result<Trial>> {
        let mut distributions = Distribution::ALL.to_vec();
        // Iterative methods often do not converge on signed data.
        distributions.rotate_left(usize::from(self.may_not_terminate()));
        distributions.truncate(if self.generator.has_random_arrays() { distributions.len() } else { 1 });
        let mut best: Option<Result<Trial>> = None;
        for distribution in distributions {
            let outcome = self.run_trial(choice, distribution, rng)?;
            let is_conclusive = |trial: &Trial| {
                let wrong: usize = trial.differences.iter().map(|difference| difference.wrong).sum();
                wrong > trial.unjudged
                    || trial.unjudged == 0 && (trial.agreeing > 0 || choice.dry_run.output_count == 0)
            };
            let score = |outcome: &Result<Trial>| outcome.as_ref().ok().map(|trial| trial.agreeing);
            if outcome.as_ref().is_ok_and(is_conclusive) {
                return Ok(outcome);
            } else if best.as_ref().is_none_or(|best| score(&outcome) > score(best)) {
                best = Some(outcome);
            }
        }
        Ok(best.expect("there is at least one style"))
    }

    /// Whether the program may not terminate on random data.
    fn may_not_terminate(&self) -> bool {
        let is_unbounded = |node: &Node| node.as_loop().is_some_and(|loop_node| loop_node.upper.is_none());
        self.generator.has_random_arrays() && self.reference.kernel.body.iter().any(|node| node.any(&is_unbounded))
    }

    /// The timeout of the reference on random data. gfortran's runtime library can also hang, on a negative extent.
    fn compute_timeout(&self, choice: &Choice) -> Option<Duration> {
        let seconds = (5.0 + choice.dry_run.work * 1e-7) * if self.may_not_terminate() { 1.0 } else { 10.0 };
        self.generator.has_random_arrays().then(|| Duration::from_secs_f64(seconds.min(1e6)))
    }

    fn run_trial(&self, choice: &Choice, distribution: Distribution, rng: &mut ChaCha8Rng) -> Result<Result<Trial>> {
        let reference = |inputs: &Values| self.reference.run(inputs, &choice.scalars, self.compute_timeout(choice));
        let inputs = match self.generator.generate(choice, distribution, rng) {
            Err(error) if error.kind() == ErrorKind::Input => return Ok(Err(error)),
            other => other?,
        };
        let arguments = self.generator.build_arguments(&inputs);
        let mut call = self.program.bind(&arguments)?;
        let (expected_values, statistics) = match reference(&inputs) {
            Err(error) if error.kind() == ErrorKind::Input => return Ok(Err(error)),
            other => other?,
        };
        let outputs = call.run().and_then(|()| call.outputs());
        drop(call);

        let flow = Dataflow::from_kernel(&self.reference.kernel);
        let variables = self.program.plan().arguments.iter().map(|argument| &argument.variable);
        let variables: Vec<&Variable> =
            variables.filter(|variable| self.reference.can_access(&variable.name)).collect();
        let rerun = |perturbed: ArgumentBytes| {
            let mut inputs = inputs.clone();
            for (variable, bytes) in variables.iter().zip(perturbed) {
                inputs[&variable.name].bytes_mut().copy_from_slice(&bytes);
            }
            let (results, _) = reference(&inputs).ok()?;
            Some(variables.iter().map(|variable| results[&variable.name].bytes().to_vec()).collect())
        };
        let mut actual = inputs.clone();
        let failure = outputs.map(|outputs| actual.extend(outputs)).err();
        let collect_values = |Variable { name, .. }: &Variable| {
            let (ty, epsilon) = (inputs[name].ty(), flow.compute_epsilon(name, inputs[name].ty()));
            let [input, expected, actual] = [&inputs, &expected_values, &actual].map(|values| values[name].bytes());
            ArgumentValues {
                ty,
                input,
                expected,
                actual,
                epsilon,
                tolerance: compute_tolerance(ty, epsilon, choice.dry_run.reduction_length),
            }
        };
        let values: Vec<ArgumentValues> = variables.iter().copied().map(collect_values).collect();
        let inconclusive = |reason: String| Ok(Err(Error::new(ErrorKind::Input, reason)));
        let may_differ = statistics.raised_invalid && has_floating_min_max(&self.reference.kernel);
        if let Some(error) = failure {
            if error.kind() != ErrorKind::Input {
                return Err(error);
            } else if may_differ {
                return inconclusive(NAN_IN_MIN_MAX_MESSAGE.into());
            } else if (NoiseSampler { arguments: &values, epsilon: f64::EPSILON, rerun: &rerun }).may_fail(rng) {
                return inconclusive("rounding decides whether the call stops".into());
            }
            let message = format!("the kernel fails on data that the reference takes: {}", error.message());
            return Err(error.spans().fold(Error::new(ErrorKind::Mismatch, message), Error::at));
        }
        let results = allow_for_noise(compare_arguments(&values), &values, (NoiseSource::Reference, &rerun), rng);
        let differences = variables.iter().zip(&values).zip(&results).filter_map(|((variable, values), result)| {
            let axes = compute_axes(variable, inputs[&variable.name].len(), &choice.scalars);
            Some(describe_mismatch(&variable.name, &axes, values, result.mismatch.as_ref()?))
        });

        let mut trial = Trial {
            scalars: format_scalars(&self.reference.kernel, &choice.scalars),
            data: if self.generator.has_random_arrays() { distribution.name() } else { "given" }.into(),
            agreeing: results.iter().map(|result| result.agreeing_count).sum(),
            unjudged: results.iter().map(|result| result.inconclusive_count).sum(),
            error: results.iter().map(|result| result.max_error).fold(0.0, f64::max),
            differences: differences.collect(),
            reference_ms: statistics.seconds * 1e3,
            ..Trial::default()
        };
        if let Some((variable, _)) = variables.iter().zip(&results).find(|(_, result)| result.is_all_non_finite) {
            return inconclusive(format!("the reference writes only NaN or infinity to `{}`", variable.name));
        } else if may_differ && !trial.differences.is_empty() {
            return inconclusive(NAN_IN_MIN_MAX_MESSAGE.into());
        } else if trial.differences.is_empty() && trial.unjudged > trial.agreeing {
            return inconclusive("most of the reference's results are not finite, or are decided by rounding".into());
        }
        trial.kernel_ms = self.program.bind(&arguments)?.time(1)?.min_ms();
        Ok(Ok(trial))
    }
}

/// Formats `scalars` as `-p` takes them, with hidden extents as `size(a,1)`. Omits outputs, lower bounds of one, and
/// floating-point values with more than two decimals.
pub fn format_scalars(kernel: &Kernel, scalars: &Scalars) -> IndexMap<String, String> {
    let leaves: Vec<&Entity> =
        kernel.interface.iter().flat_map(|interface| interface.entities()).flat_map(Entity::leaves).collect();
    let mut hidden = find_output_scalars(kernel);
    hidden.extend(leaves.iter().flat_map(|leaf| &leaf.text_usage.properties).map(|(name, _)| name));
    hidden.extend(
        leaves.into_iter().flat_map(Entity::lower_bounds).filter(|name| scalars.get(*name) == Some(&Value::Int(1))),
    );
    let described = kernel.arguments().filter(|variable| !hidden.contains(&variable.name)).filter_map(|variable| {
        let string = kernel.interface.as_ref().and_then(|interface| interface.find_character(&variable.name));
        let text = match *scalars.get(&variable.name)? {
            _ if let Some(string) = string => {
                String::from_utf8_lossy(&string.decode_text(|name| scalars.get(name).copied())).into_owned()
            }
            value if variable.ty.is_floating() && (value.as_real() * 100.0).fract() != 0.0 => return None,
            value => value.to_string(),
        };
        match &variable.role {
            Role::Extent { array, axis } => Some((format!("size({array},{})", axis + 1), text)),
            _ => Some((variable.name.to_string(), text)),
        }
    });
    described.collect()
}
