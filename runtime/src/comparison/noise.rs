//! Measuring how far rounding alone moves a program's results.

use num_complex::Complex64;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::elements::ArgumentValues;
use crate::scalar::{Type, Value, decode, decode_element, encode};

/// The backward step, relative to the forward one. With equal steps, two roundings often cancel exactly.
const BACKWARD_STEP: f64 = 0.618;

/// The memory of each argument.
pub type ArgumentBytes = Vec<Vec<u8>>;

/// Runs a program on other inputs. `None` if it fails on them.
pub type Rerun<'a> = dyn Fn(ArgumentBytes) -> Option<ArgumentBytes> + 'a;

/// Draws other results that a program might as well have given.
pub struct NoiseSampler<'a> {
    /// Only the types and the inputs are read.
    pub arguments: &'a [ArgumentValues<'a>],
    /// The rounding unit.
    pub epsilon: f64,
    pub rerun: &'a Rerun<'a>,
}

impl NoiseSampler<'_> {
    /// More runs for few elements, among which rounding has few outcomes.
    fn get_run_count(&self) -> usize {
        let element_count: usize = self.arguments.iter().map(|values| values.input.len() / values.ty.bytes()).sum();
        (20_000 / element_count.max(1)).clamp(4, 32)
    }

    /// The results for inputs that differ in their last digits.
    pub(super) fn sample_input_noise(&self, rng: &mut ChaCha8Rng) -> Vec<ArgumentBytes> {
        (0..self.get_run_count()).filter_map(|_| (self.rerun)(self.perturb_inputs(|unit| 4.0 * unit, rng))).collect()
    }

    /// Whether the program fails on some inputs that differ in their last digits.
    pub fn may_fail(&self, rng: &mut ChaCha8Rng) -> bool {
        self.sample_input_noise(rng).len() < self.get_run_count()
    }

    /// The results with other roundings inside the program. In `1 - exp(-x)` for a small `x`, only a longer step changes
    /// those. A step to each side cancels the true change of `outputs`, and leaves the noise.
    /// The step is the rounding unit to the power of `step_exponent`.
    pub(super) fn sample_operation_noise(
        &self,
        outputs: &[&[u8]],
        step_exponent: f64,
        rng: &mut ChaCha8Rng,
    ) -> Vec<ArgumentBytes> {
        let draw_sample = |_| {
            let get_step = |unit: f64| unit.powf(step_exponent);
            let inputs = [
                self.perturb_inputs(get_step, &mut rng.clone()),
                self.perturb_inputs(|unit| -BACKWARD_STEP * get_step(unit), rng),
            ];
            let [Some(mut forward), Some(backward)] = inputs.map(self.rerun) else { return None };
            for (index, ArgumentValues { ty, .. }) in self.arguments.iter().enumerate() {
                if !ty.is_floating() {
                    forward[index].copy_from_slice(outputs[index]);
                    continue;
                }
                for (offset, element) in forward[index].chunks_exact_mut(ty.bytes()).enumerate() {
                    let [center, backward] =
                        [outputs[index], &backward[index]].map(|bytes| decode_element(*ty, bytes, offset).as_complex());
                    let noise = (decode(*ty, element).as_complex() - center) * BACKWARD_STEP + (backward - center);
                    encode(*ty, Value::Complex(center + noise), element);
                }
            }
            Some(forward)
        };
        (0..self.get_run_count()).filter_map(draw_sample).collect()
    }

    /// Moves each floating-point input by a relative amount of up to `get_step` of its rounding unit. Whole numbers
    /// stay, since they are often exact, and may be compared or counted with.
    fn perturb_inputs(&self, get_step: impl Fn(f64) -> f64, rng: &mut ChaCha8Rng) -> ArgumentBytes {
        let perturb_argument = |&ArgumentValues { ty, input, .. }: &ArgumentValues| {
            let is_single = matches!(ty, Type::Real(4) | Type::Complex(4));
            let step = get_step(if is_single { f32::EPSILON.into() } else { self.epsilon });
            let mut perturb =
                |part: f64| if part.fract() == 0.0 { part } else { part * (1.0 + step * rng.random_range(-1.0..1.0)) };
            let mut bytes = input.to_vec();
            for element in bytes.chunks_exact_mut(ty.bytes()).filter(|_| ty.is_floating()) {
                let value = decode(ty, element).as_complex();
                encode(ty, Value::Complex(Complex64::new(perturb(value.re), perturb(value.im))), element);
            }
            bytes
        };
        self.arguments.iter().map(perturb_argument).collect()
    }
}
