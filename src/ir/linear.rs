//! The linear normal form of integer expressions.

use super::{BinaryOp, Expr, ExprKind, Type, UnaryOp};

/// A constant plus multiples of distinct `Index` atoms: inames, variables and non-linear parts.
///
/// Fortran forbids integer overflow, so arithmetic in default and wider integers counts as exact.
#[derive(Clone, Debug, Default)]
pub struct Linear {
    /// Each atom with its nonzero coefficient.
    pub terms: Vec<(Expr, i64)>,
    /// The constant term.
    pub constant: i64,
}

impl Linear {
    /// Normalizes `expr`. An expression that cannot be decomposed becomes a single atom.
    pub fn from_expr(expr: &Expr) -> Self {
        Self::decompose(expr).unwrap_or_else(|| Self::atom(expr.cast(Type::Index)))
    }

    fn atom(atom: Expr) -> Self {
        match atom.as_int() {
            Some(constant) => Self { terms: vec![], constant },
            None => Self { terms: vec![(atom, 1)], constant: 0 },
        }
    }

    fn decompose(expr: &Expr) -> Option<Self> {
        use BinaryOp::*;
        if !matches!(expr.ty(), Type::Index | Type::Int(4 | 8)) {
            return None;
        }
        match expr.kind() {
            ExprKind::Cast(inner) if inner.ty().is_integer() => Some(Self::from_expr(inner)),
            ExprKind::Unary(UnaryOp::Neg, inner) => Self::default().add_scaled(&Self::from_expr(inner), -1),
            ExprKind::Binary(op @ (Add | Sub | Mul | Min | Max | FloorDiv | FloorMod | Div | Rem), left, right) => {
                let (left, right) = (Self::from_expr(left), Self::from_expr(right));
                match (op, left.as_constant(), right.as_constant()) {
                    (Add, ..) => left.add_scaled(&right, 1),
                    (Sub, ..) => left.add_scaled(&right, -1),
                    (Mul, Some(factor), _) => Self::default().add_scaled(&right, factor),
                    (Mul, _, Some(factor)) => Self::default().add_scaled(&left, factor),
                    (FloorDiv | FloorMod, _, Some(divisor @ 1..)) => left.divide(*op, divisor),
                    (Div, _, Some(1)) => Some(left),
                    (Min | Max, ..) if let Some(difference) = left.clone().add_scaled(&right, -1)?.as_constant() => {
                        Some(if (difference < 0) == (*op == Min) { left } else { right })
                    }
                    // A quotient of wide operands may be small, so it is computed in its own type.
                    _ if expr.ty() == Type::I64 => None,
                    _ => Some(Self::atom(Expr::binary(*op, left.to_expr(), right.to_expr()))),
                }
            }
            _ => None,
        }
    }

    /// Extracts the exact multiples of `divisor` from a floored quotient or remainder.
    fn divide(self, op: BinaryOp, divisor: i64) -> Option<Self> {
        let (multiples, remainder): (Vec<_>, Vec<_>) =
            self.terms.into_iter().partition(|(_, factor)| factor % divisor == 0);
        let remainder = Self { terms: remainder, constant: self.constant.rem_euclid(divisor) };
        let part = Self::atom(Expr::binary(op, remainder.to_expr(), divisor.into()));
        if op == BinaryOp::FloorMod {
            return Some(part);
        }
        let terms = multiples.into_iter().map(|(atom, factor)| (atom, factor / divisor)).collect();
        Self { terms, constant: self.constant.div_euclid(divisor) }.add_scaled(&part, 1)
    }

    /// `self + factor * other`, or `None` when a coefficient overflows.
    pub fn add_scaled(mut self, other: &Linear, factor: i64) -> Option<Self> {
        self.constant = self.constant.checked_add(other.constant.checked_mul(factor)?)?;
        for (atom, coefficient) in &other.terms {
            let added = coefficient.checked_mul(factor)?;
            match self.terms.iter_mut().find(|(existing, _)| existing == atom) {
                Some((_, sum)) => *sum = sum.checked_add(added)?,
                None => self.terms.push((atom.clone(), added)),
            }
        }
        self.terms.retain(|(_, coefficient)| *coefficient != 0);
        Some(self)
    }

    /// The constant term, if there are no other terms.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The coefficient of `atom`, or zero if it does not occur.
    pub fn coefficient(&self, atom: &Expr) -> i64 {
        self.terms.iter().find(|(existing, _)| existing == atom).map_or(0, |(_, coefficient)| *coefficient)
    }

    /// Converts the integer inequality `condition` to the form `result >= 0`.
    pub fn from_inequality(condition: &Expr) -> Option<Self> {
        let (inner, is_positive) = match condition.kind() {
            ExprKind::Unary(UnaryOp::Not, inner) => (inner, false),
            _ => (condition, true),
        };
        let ExprKind::Binary(op, a, b) = inner.kind() else { return None };
        let (larger, smaller, strict) = match op {
            _ if !matches!(a.ty(), Type::Index | Type::Int(_)) => return None,
            BinaryOp::Ge | BinaryOp::Gt => (a, b, *op == BinaryOp::Gt),
            BinaryOp::Le | BinaryOp::Lt => (b, a, *op == BinaryOp::Lt),
            _ => return None,
        };
        let difference = Self { terms: vec![], constant: -i64::from(strict) }
            .add_scaled(&Self::from_expr(larger), 1)?
            .add_scaled(&Self::from_expr(smaller), -1)?;
        if is_positive { Some(difference) } else { Self { terms: vec![], constant: -1 }.add_scaled(&difference, -1) }
    }

    /// `self op 0`, written without negative terms.
    pub fn compare_with_zero(&self, op: BinaryOp) -> Expr {
        let side = |sign: i64| Self {
            terms: self
                .terms
                .iter()
                .map(|(atom, factor)| (atom.clone(), factor.saturating_mul(sign)))
                .filter(|(_, factor)| *factor > 0)
                .collect(),
            constant: self.constant.saturating_mul(sign).max(0),
        };
        Expr::binary(op, side(1).to_expr(), side(-1).to_expr())
    }

    /// Converts to an expression, with positive terms first for readability.
    pub fn to_expr(&self) -> Expr {
        let constant = (self.constant != 0).then_some((None, self.constant));
        let mut parts: Vec<_> = self.terms.iter().map(|(atom, factor)| (Some(atom), *factor)).chain(constant).collect();
        parts.sort_by_key(|(atom, factor)| (*factor < 0, atom.is_none()));
        let scaled = |atom: Option<&Expr>, factor: i64| match atom {
            None => Expr::index(factor),
            Some(atom) if factor == 1 => atom.clone(),
            Some(atom) if factor == -1 => -atom.clone(),
            Some(atom) => Expr::index(factor) * atom,
        };
        let sum = parts.into_iter().fold(None, |sum: Option<Expr>, (atom, factor)| match sum {
            None => Some(scaled(atom, factor)),
            Some(sum) if factor < 0 && factor != i64::MIN => Some(sum - scaled(atom, -factor)),
            Some(sum) => Some(sum + scaled(atom, factor)),
        });
        sum.unwrap_or_else(|| Expr::index(0))
    }
}
