//! Comparing the results of a call with a reference's. `fortile check` and `FORTILE_VERIFY` both use this.
//!
//! An element agrees if it is within a relative tolerance. Where one is not, one of the two programs runs again on
//! perturbed inputs, and the element may also differ by a multiple of how far that moves it.

mod elements;
mod noise;

use rand_chacha::ChaCha8Rng;

use elements::Comparison;
pub use elements::{ArgumentValues, ComparisonResult, Mismatch};
pub use noise::{ArgumentBytes, NoiseSampler, Rerun};

/// The program that runs again to measure noise.
#[derive(Clone, Copy, PartialEq)]
pub enum NoiseSource {
    /// The one that gave `ArgumentValues::expected`.
    Reference,
    /// The one that gave `ArgumentValues::actual`.
    Candidate,
}

/// One result for each argument, without an allowance for noise.
pub fn compare_arguments(arguments: &[ArgumentValues]) -> Vec<ComparisonResult> {
    arguments
        .iter()
        .map(|values| Comparison { values, unperturbed: values.expected, perturbed: vec![] }.run())
        .collect()
}

/// Repeats a comparison that has mismatches, allowing for the noise of the inputs and then of the operations too.
pub fn allow_for_noise(
    mut results: Vec<ComparisonResult>,
    arguments: &[ArgumentValues],
    (source, rerun): (NoiseSource, &Rerun),
    rng: &mut ChaCha8Rng,
) -> Vec<ComparisonResult> {
    let differing = results.iter().zip(arguments).filter(|(result, _)| result.mismatch.is_some());
    let Some(epsilon) = differing.map(|(_, values)| values.epsilon).reduce(f64::max) else { return results };
    let outputs =
        arguments.iter().map(|values| if source == NoiseSource::Reference { values.expected } else { values.actual });
    let (sampler, outputs) = (NoiseSampler { arguments, epsilon, rerun }, outputs.collect::<Vec<_>>());
    let mut samples = vec![];
    for step_exponent in [None, Some(2.0 / 3.0), Some(0.5)] {
        if results.iter().all(|result| result.mismatch.is_none()) {
            break;
        }
        samples.extend(match step_exponent {
            None => sampler.sample_input_noise(rng),
            Some(exponent) => sampler.sample_operation_noise(&outputs, exponent, rng),
        });
        for (index, (result, values)) in results.iter_mut().zip(arguments).enumerate() {
            let perturbed = samples.iter().map(|sample| &sample[index][..]).collect();
            *result = Comparison { values, unperturbed: outputs[index], perturbed }.run();
        }
    }
    results
}
