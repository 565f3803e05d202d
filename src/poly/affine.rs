//! Affine functions of numbered variables.

use std::ops::{Add, Mul, Neg, Sub};

/// A constant plus a multiple of each variable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affine {
    constant: i128,
    /// Never ends in zero, so that equal functions compare equal.
    coefficients: Vec<i128>,
}

impl Affine {
    pub fn new(constant: i128, mut coefficients: Vec<i128>) -> Self {
        while coefficients.last() == Some(&0) {
            coefficients.pop();
        }
        Self { constant, coefficients }
    }

    pub fn variable(index: usize) -> Self {
        let mut coefficients = vec![0; index + 1];
        coefficients[index] = 1;
        Self { constant: 0, coefficients }
    }

    pub fn constant(&self) -> i128 {
        self.constant
    }

    pub fn coefficient(&self, variable: usize) -> i128 {
        self.coefficients.get(variable).copied().unwrap_or(0)
    }

    /// One more than the last variable used.
    pub fn width(&self) -> usize {
        self.coefficients.len()
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.coefficients.is_empty().then_some(self.constant)
    }

    pub fn at(&self, point: &[i128]) -> i128 {
        let products = self.coefficients.iter().zip(point).map(|(factor, value)| factor.saturating_mul(*value));
        products.fold(self.constant, i128::saturating_add)
    }
}

impl From<i128> for Affine {
    fn from(constant: i128) -> Self {
        Self { constant, coefficients: vec![] }
    }
}

// Results saturate. isl is never given a number that large, so an overflow results in an error.
impl<T: Into<Affine>> Add<T> for Affine {
    type Output = Affine;
    fn add(mut self, other: T) -> Affine {
        let other = other.into();
        self.coefficients.resize(self.width().max(other.width()), 0);
        self.coefficients.iter_mut().zip(other.coefficients).for_each(|(sum, term)| *sum = sum.saturating_add(term));
        Affine::new(self.constant.saturating_add(other.constant), self.coefficients)
    }
}

impl Mul<i128> for Affine {
    type Output = Affine;
    fn mul(mut self, factor: i128) -> Affine {
        self.coefficients.iter_mut().for_each(|coefficient| *coefficient = coefficient.saturating_mul(factor));
        Affine::new(self.constant.saturating_mul(factor), self.coefficients)
    }
}

impl Neg for Affine {
    type Output = Affine;
    fn neg(self) -> Affine {
        self * -1
    }
}

impl<T: Into<Affine>> Sub<T> for Affine {
    type Output = Affine;
    fn sub(self, other: T) -> Affine {
        self.add(-other.into())
    }
}

impl From<&Affine> for Affine {
    fn from(value: &Affine) -> Self {
        value.clone()
    }
}
