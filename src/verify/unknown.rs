//! Scalar arguments without a provided value, and the generation of values for them.

use indexmap::IndexSet;
use num_complex::Complex64;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::ir::{Name, Type, Value};

/// The maximum magnitude of a generated integer.
pub const MAX_MAGNITUDE: i64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum ScalarKind {
    Size,
    /// A size that is the hidden extent of an array.
    Extent,
    /// An integer that determines no size: a lower bound, a stride or a flag.
    Small,
    /// The lower bound of an array that the caller allocates.
    LowerBound,
    Letter,
    Logical,
    Floating,
}

pub struct FreeScalar {
    pub name: Name,
    pub ty: Type,
    pub kind: ScalarKind,
    /// The constants with which the kernel or its launch compares it.
    pub constants: Vec<Value>,
}

impl FreeScalar {
    pub fn is_size(&self) -> bool {
        matches!(self.kind, ScalarKind::Size | ScalarKind::Extent)
    }

    /// Samples a default value. Sizes are multiples of neither 2, 3 nor 5, so that most tile sizes leave a partial
    /// tile.
    pub fn sample_default(&self, scale: i64, rng: &mut ChaCha8Rng) -> Value {
        let value = match self.kind {
            ScalarKind::Size | ScalarKind::Extent => {
                let start = rng.random_range(scale..=scale * 3 / 2);
                Value::Int(
                    (start..).find(|size| *size < 4 || [2, 3, 5].iter().all(|tile| size % tile != 0)).unwrap_or(start),
                )
            }
            ScalarKind::Small => Value::Int(rng.random_range(1..=2)),
            ScalarKind::LowerBound => Value::Int(1),
            ScalarKind::Letter => self.constants.choose(rng).copied().unwrap_or(Value::Int(b'N'.into())),
            ScalarKind::Logical => Value::Bool(rng.random()),
            ScalarKind::Floating => {
                Value::Complex(Complex64::new(rng.random_range(0.3..0.9), rng.random_range(0.1..0.5)))
            }
        };
        value.convert(self.ty)
    }

    /// Samples a boundary value that a condition may require, and returns whether it is a default. `others` are the
    /// values of the integer arguments.
    pub fn sample_boundary(&self, scale: i64, others: &[i64], rng: &mut ChaCha8Rng) -> (Value, bool) {
        let constant = self.constants.choose(rng).copied();
        if self.kind == ScalarKind::Floating {
            let default_value = self.sample_default(scale, rng).as_real();
            let near = constant.map_or(-default_value, |constant| {
                constant.as_real() + default_value * f64::from(rng.random_range(-1..=1))
            });
            return (Value::Real(near).convert(self.ty), false);
        } else if matches!(self.kind, ScalarKind::Letter | ScalarKind::Logical) {
            return (self.sample_default(scale, rng), true);
        }
        let mut other = || i128::from(others.choose(rng).copied().unwrap_or(scale));
        let (first, second, scale) = (other(), other(), i128::from(scale));
        let constant = i128::from(constant.map_or(2, Value::as_int));
        let value = match rng.random_range(0..10) {
            0 | 1 => rng.random_range(if self.is_size() { 0..=3 } else { -2..=3 }),
            2 => constant + rng.random_range(-1..=1),
            3 => constant.abs() + scale,
            4 => constant * (scale / constant.abs().max(1) + 1) + rng.random_range(0..=1),
            5 => first + rng.random_range(-2..=2),
            6 => first + second + 1,
            7 => first * if rng.random() { second } else { constant },
            8 => first / constant.max(1),
            _ => scale * rng.random_range(2..=4) * if rng.random_bool(0.2) { scale } else { 1 } + 1,
        };
        (Value::Int(value.clamp((-MAX_MAGNITUDE).into(), MAX_MAGNITUDE.into()) as i64).convert(self.ty), false)
    }
}

/// The letters among `constants`, and one additional letter.
pub fn list_option_letters(constants: impl Iterator<Item = Value>) -> Vec<Value> {
    let codes = constants.filter_map(|value| u8::try_from(value.as_int()).ok()).filter(u8::is_ascii_alphanumeric);
    let mut codes: IndexSet<u8> = codes.collect();
    let upper: IndexSet<u8> = codes.iter().copied().filter(u8::is_ascii_uppercase).collect();
    codes.retain(|code| !code.is_ascii_lowercase() || !upper.contains(&code.to_ascii_uppercase()));
    codes.extend((b'N'..=b'Z').find(|code| !codes.contains(code)));
    codes.into_iter().map(|code| Value::Int(code.into())).collect()
}
