//! Polynomials in the sizes, and their sums over loops.

use std::fmt;
use std::ops::{Add, Mul};

use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Type, Value};

/// A coefficient prints as a fraction with a denominator up to this.
const MAX_PRINTED_DIVISOR: u32 = 1 << 16;

/// A number of events as a function of the scalar arguments.
///
/// Its factors are integer expressions, and conditions, which count as 0 or 1.
#[derive(Clone, Debug, Default)]
pub struct Count {
    terms: Vec<(Vec<Expr>, f64)>,
    /// Some bound or guard could not be summed in closed form.
    pub is_estimate: bool,
}

impl From<f64> for Count {
    fn from(constant: f64) -> Self {
        Self::default().add_term(vec![], constant)
    }
}

impl Count {
    /// Converts an integer expression, or a condition, which counts as 0 or 1.
    pub fn from_expr(expr: &Expr) -> Self {
        if !expr.ty().is_integer() {
            return expr.as_bool().map_or_else(
                || Self::default().add_term(vec![expr.clone()], 1.0),
                |holds| f64::from(u8::from(holds)).into(),
            );
        }
        let Linear { terms, constant } = Linear::from_expr(expr);
        terms.into_iter().fold(Self::from(constant as f64), |sum, (atom, factor)| match atom.kind() {
            ExprKind::Binary(BinaryOp::Mul, left, right) => {
                sum + Self::from_expr(left) * &Self::from_expr(right) * &(factor as f64).into()
            }
            _ => sum.add_term(vec![atom], factor as f64),
        })
    }

    /// Adds a term. `factors` are sorted by their text, so that like terms combine.
    fn add_term(mut self, mut factors: Vec<Expr>, coefficient: f64) -> Self {
        factors.sort_by_cached_key(Expr::to_string);
        factors.dedup_by(|first, second| first == second && !first.ty().is_integer());
        match self.terms.iter_mut().find(|(existing, _)| *existing == factors) {
            Some((_, sum)) => *sum += coefficient,
            None => self.terms.push((factors, coefficient)),
        }
        self.terms.retain(|(_, coefficient)| coefficient.abs() > 1e-9);
        self
    }

    /// The count when every condition holds.
    pub fn assume_conditions(&self) -> Self {
        self.terms.iter().fold(Self { terms: vec![], ..*self }, |sum, (factors, coefficient)| {
            sum.add_term(factors.iter().filter(|factor| factor.ty().is_integer()).cloned().collect(), *coefficient)
        })
    }

    /// Marks a nonzero count as an estimate.
    pub fn into_estimate(self) -> Self {
        Self { is_estimate: !self.terms.is_empty(), ..self }
    }

    /// The sum while `counter` runs from `lower` to `upper`.
    ///
    /// Where the trip count depends on an outer loop, it is assumed to be non-negative.
    pub fn sum_over(&self, counter: &Expr, lower: &Expr, upper: &Expr) -> Self {
        let middle = (lower.clone() + upper).floor_div(2);
        let (first, end) = (Self::from_expr(lower), Self::from_expr(upper) + 1.0.into());
        let mut sum = Self { terms: vec![], is_estimate: self.is_estimate };
        for (factors, coefficient) in &self.terms {
            let mut term = Self::from(*coefficient);
            for factor in factors.iter().filter(|factor| *factor != counter) {
                let at_midpoint = factor.rewrite(&mut |subexpr| (subexpr == counter).then(|| middle.clone()));
                term = if at_midpoint == *factor {
                    term * &Self::from_expr(factor)
                } else {
                    (term * &Self::from_expr(&at_midpoint)).into_estimate()
                };
            }
            let power = factors.iter().filter(|factor| *factor == counter).count();
            sum = sum + term * &(end.sum_powers_below(power) + first.sum_powers_below(power) * &(-1.0).into());
        }
        let trips = (upper.clone() - lower + 1).to_index();
        let varies = trips.any(&|subexpr| matches!(subexpr.kind(), ExprKind::Iname(_) | ExprKind::GroupId(_)));
        if varies { sum } else { sum * &Self::from_expr(&trips.gt(0)) }
    }

    /// `0^p + 1^p + ... + (self - 1)^p`, from the sums of lower powers.
    fn sum_powers_below(&self, power: usize) -> Self {
        let (mut sums, mut raised): (Vec<Self>, _) = (vec![], self.clone());
        for degree in 1..=power + 1 {
            let (mut rest, mut binomial) = (raised.clone(), 1.0);
            for (lower, sum) in sums.iter().enumerate() {
                rest = rest + sum.clone() * &(-binomial).into();
                binomial *= (degree - lower) as f64 / (lower + 1) as f64;
            }
            sums.push(rest * &(1.0 / degree as f64).into());
            raised = raised * self;
        }
        sums.swap_remove(power)
    }

    /// `None` if the count depends on data, or on a scalar for which `value` returns `None`.
    pub fn evaluate(&self, value: &dyn Fn(&Expr) -> Option<Value>) -> Option<f64> {
        let term = |(factors, coefficient): &(Vec<Expr>, f64)| {
            let values: Vec<_> = factors.iter().map(|factor| value(factor).map(Value::as_real)).collect();
            if values.contains(&Some(0.0)) {
                Some(0.0)
            } else {
                Some(coefficient * values.into_iter().product::<Option<f64>>()?)
            }
        };
        Some(self.terms.iter().map(term).sum::<Option<f64>>()?.round().max(0.0))
    }

    /// A symbolic trip count for the loop `iname`, whose bounds depend on data.
    pub fn from_unknown_trip_count(iname: &str) -> Self {
        Self::from_expr(&Expr::scalar(format!("trips({iname})"), Type::Index))
    }
}

impl Add for Count {
    type Output = Count;
    fn add(mut self, other: Count) -> Count {
        self.is_estimate = self.is_estimate || other.is_estimate;
        other.terms.into_iter().fold(self, |sum, (factors, coefficient)| sum.add_term(factors, coefficient))
    }
}

impl Mul<&Count> for Count {
    type Output = Count;
    fn mul(self, other: &Count) -> Count {
        let mut product = Count::default();
        for (left, first) in &self.terms {
            for (right, second) in &other.terms {
                product = product.add_term([&left[..], right].concat(), first * second);
            }
        }
        if self.is_estimate || other.is_estimate { product.into_estimate() } else { product }
    }
}

/// Prints the highest powers first, assuming that every loop has a positive trip count. Other conditions are in
/// brackets.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_trip_test = |factor: &Expr| matches!(factor.kind(), ExprKind::Binary(BinaryOp::Gt, trips, zero) if trips.ty() == Type::Index && zero.as_int() == Some(0));
        let mut printed = self.terms.iter().fold(Count::default(), |sum, (factors, coefficient)| {
            sum.add_term(factors.iter().filter(|factor| !is_trip_test(factor)).cloned().collect(), *coefficient)
        });
        printed.terms.sort_by_key(|(factors, _)| {
            std::cmp::Reverse(factors.iter().filter(|factor| factor.ty().is_integer()).count())
        });
        f.write_str(if printed.terms.is_empty() {
            "0"
        } else if self.is_estimate {
            "about "
        } else {
            ""
        })?;
        for (index, (factors, coefficient)) in printed.terms.iter().enumerate() {
            let size = coefficient.abs();
            let divisor = (1..=MAX_PRINTED_DIVISOR)
                .map(f64::from)
                .find(|divisor| (size * divisor - (size * divisor).round()).abs() < 1e-6)
                .unwrap_or(1.0);
            let number = Some((size * divisor).round()).filter(|number| *number != 1.0 || factors.is_empty());
            let powers = factors.chunk_by(Expr::eq).map(|equal_factors| {
                let text = equal_factors[0].to_string();
                let base = match text.contains(' ') {
                    _ if !equal_factors[0].ty().is_integer() => format!("[{text}]"),
                    true => format!("({text})"),
                    false => text,
                };
                if equal_factors.len() == 1 { base } else { format!("{base}^{}", equal_factors.len()) }
            });
            let sign = [["", "-"], [" + ", " - "]][index.min(1)][usize::from(*coefficient < 0.0)];
            let product: Vec<String> = number.iter().map(f64::to_string).chain(powers).collect();
            write!(f, "{sign}{}", product.join("*"))?;
            if divisor > 1.0 {
                write!(f, "/{divisor}")?;
            }
        }
        Ok(())
    }
}
