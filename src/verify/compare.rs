//! Converts between the arrays of a trial and the runtime's comparison.

use fortile_runtime::comparison::{ArgumentValues, Mismatch};
use fortile_runtime::scalar::decode_element;

use super::report::{Difference, Element};
use crate::ir::Type;

/// The relative tolerance in machine epsilons, per square root of the longest reduction length.
const ROUNDING_UNITS: f64 = 16.0;

/// The relative error that rounding can cause in a value of type `ty`. Zero for integers and logicals.
pub fn compute_tolerance(ty: Type, epsilon: f64, reduction_length: f64) -> f64 {
    if ty.is_floating() { ROUNDING_UNITS * epsilon * reduction_length.max(1.0).sqrt() } else { 0.0 }
}

/// `axes` has the lower bound and the extent of each axis.
pub fn describe_mismatch(
    name: &str,
    axes: &[(i64, usize)],
    values: &ArgumentValues,
    mismatch: &Mismatch,
) -> Difference {
    let describe_element = |index: usize| {
        let mut remainder = index;
        let compute_subscript = |(axis, (lower, extent)): (usize, &(i64, usize))| {
            let offset = if axis + 1 == axes.len() { remainder } else { remainder % (*extent).max(1) };
            remainder /= (*extent).max(1);
            lower + offset as i64
        };
        let [actual, expected] =
            [values.actual, values.expected].map(|bytes| decode_element(values.ty, bytes, index).to_string());
        Element { subscripts: axes.iter().enumerate().map(compute_subscript).collect(), actual, expected }
    };
    Difference {
        variable: name.into(),
        elements: values.expected.len() / values.ty.bytes(),
        wrong: mismatch.count,
        unwritten: mismatch.unwritten_count,
        overwritten: mismatch.overwritten_count,
        tolerance: values.tolerance,
        first: describe_element(mismatch.first_index),
        worst: describe_element(mismatch.worst_index),
    }
}
