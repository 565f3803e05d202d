//! Comparing the elements of one argument.

use crate::scalar::{Type, Value, decode_element};

/// How many times its noise an element may differ.
const NOISE_FACTOR: f64 = 32.0;
/// Elements from which a median is taken.
const SAMPLE_SIZE: usize = 4096;

/// The memory of one argument before a call, and after each of two programs. All three have one length.
pub struct ArgumentValues<'a> {
    pub ty: Type,
    pub input: &'a [u8],
    pub expected: &'a [u8],
    pub actual: &'a [u8],
    /// The rounding unit of the least precise type that the argument's values pass through.
    pub epsilon: f64,
    /// The error that is allowed, relative to an element's magnitude plus that of a typical element.
    pub tolerance: f64,
}

#[derive(Default)]
pub struct ComparisonResult {
    /// Elements that the reference changes, and that agree.
    pub agreeing_count: usize,
    /// Elements that are not finite on both sides, or that rounding decides.
    pub inconclusive_count: usize,
    /// The reference changes some elements, and none to a finite value.
    pub is_all_non_finite: bool,
    /// The largest relative error among the elements that agree.
    pub max_error: f64,
    pub mismatch: Option<Mismatch>,
}

#[derive(Default)]
pub struct Mismatch {
    pub count: usize,
    /// Wrong elements that still hold their input.
    pub unwritten_count: usize,
    /// Wrong elements that the reference does not change.
    pub overwritten_count: usize,
    pub first_index: usize,
    pub worst_index: usize,
}

pub struct Comparison<'a> {
    pub values: &'a ArgumentValues<'a>,
    /// The results of one program on the true inputs, and on perturbed ones.
    pub unperturbed: &'a [u8],
    pub perturbed: Vec<&'a [u8]>,
}

fn compute_distance(first: Value, second: Value) -> f64 {
    match (first, second) {
        (Value::Int(first), Value::Int(second)) => first.abs_diff(second) as f64,
        _ => Some((first.as_complex() - second.as_complex()).norm())
            .filter(|distance| !distance.is_nan())
            .unwrap_or(f64::INFINITY),
    }
}

fn compute_median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

impl Comparison<'_> {
    pub fn run(&self) -> ComparisonResult {
        let ArgumentValues { ty, input, expected, actual, epsilon, tolerance } = *self.values;
        let mut result = ComparisonResult::default();
        if expected == input && actual == input {
            return result;
        }
        let (length, get) = (input.len() / ty.bytes(), |bytes, index| decode_element(ty, bytes, index));
        let get_magnitude = |index| get(expected, index).as_complex().norm();
        let get_noise = |index| {
            let distances =
                self.perturbed.iter().map(|sample| compute_distance(get(sample, index), get(self.unperturbed, index)));
            distances.fold(0.0, f64::max)
        };
        let iter_changed = || (0..length).filter(|index| get(expected, *index) != get(input, *index));
        let iter_finite = || iter_changed().filter(|index| get_magnitude(*index).is_finite());
        let sample: Vec<usize> = iter_finite().step_by(iter_finite().count() / SAMPLE_SIZE + 1).collect();
        result.is_all_non_finite = sample.is_empty() && iter_changed().next().is_some();
        // An element that cancels to nearly zero still carries the rounding errors of typical terms.
        let typical_magnitude = compute_median(
            sample.iter().map(|index| get_magnitude(*index)).filter(|magnitude| *magnitude > 0.0).collect(),
        );
        let typical_noise = compute_median(sample.iter().map(|index| get_noise(*index)).collect());
        let mut worst_distance = 0.0;
        for index in 0..length {
            let (input, expected, actual) = (get(input, index), get(expected, index), get(actual, index));
            let (is_changed, distance, magnitude) =
                (expected != input, compute_distance(expected, actual), get_magnitude(index));
            let scale = magnitude + if is_changed { typical_magnitude } else { 0.0 };
            if !magnitude.is_finite() {
                let is_alike =
                    actual == expected || !actual.as_complex().is_finite() && actual.as_real() != -expected.as_real();
                let is_finite = |bytes| get(bytes, index).as_complex().is_finite();
                if is_alike || self.perturbed.iter().any(|sample| is_finite(sample) != is_finite(self.unperturbed)) {
                    result.inconclusive_count += usize::from(is_changed);
                    continue;
                }
            } else if distance <= tolerance * scale
                || distance <= NOISE_FACTOR * (get_noise(index) + if is_changed { typical_noise } else { 0.0 })
                    && (actual.as_complex().is_finite() || get(self.unperturbed, index) == expected)
            {
                let is_close = distance <= tolerance * scale || tolerance > 0.0 && distance <= epsilon.cbrt() * scale;
                result.agreeing_count += usize::from(is_close && is_changed);
                result.inconclusive_count += usize::from(!is_close);
                if is_close && distance > 0.0 {
                    result.max_error = result.max_error.max(distance / scale);
                }
                continue;
            }
            let mismatch = result.mismatch.get_or_insert(Mismatch {
                first_index: index,
                worst_index: index,
                ..Mismatch::default()
            });
            mismatch.count += 1;
            mismatch.unwritten_count += usize::from(actual == input);
            mismatch.overwritten_count += usize::from(!is_changed);
            if distance > worst_distance {
                (worst_distance, mismatch.worst_index) = (distance, index);
            }
        }
        result
    }
}
