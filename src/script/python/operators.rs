//! Arithmetic, and the operators of strings and containers.

use ruff_python_ast::Operator;

use super::exception::{Outcome, raise};
use super::value::{Heap, Value};

pub fn check_overflow<'h>(value: Option<i64>) -> Outcome<Value<'h>> {
    value.map_or_else(|| raise("OverflowError", "the integers of a script have 64 bits"), |value| Ok(Value::Int(value)))
}

/// Converts `number` to an integer, truncating it. Raises `OverflowError` if it is out of range.
pub fn float_to_int<'h>(number: f64) -> Outcome<Value<'h>> {
    check_overflow((number.abs() < i64::MAX as f64).then_some(number as i64))
}

fn integer_operation<'h>(op: Operator, a: i64, b: i64) -> Option<Outcome<Value<'h>>> {
    let floored = || a.checked_div(b).map(|quotient| quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)));
    Some(check_overflow(match op {
        Operator::Add => a.checked_add(b),
        Operator::Sub => a.checked_sub(b),
        Operator::Mult => a.checked_mul(b),
        Operator::FloorDiv => floored(),
        Operator::Mod => floored().map(|quotient| a.wrapping_sub(b.wrapping_mul(quotient))),
        Operator::Pow if b >= 0 => b.try_into().ok().and_then(|exponent| a.checked_pow(exponent)),
        Operator::LShift if b >= 0 => (i128::from(a) << b.min(64)).try_into().ok(),
        Operator::RShift if b >= 0 => Some(a >> b.min(63)),
        Operator::BitAnd => Some(a & b),
        Operator::BitOr => Some(a | b),
        Operator::BitXor => Some(a ^ b),
        _ => return None,
    }))
}

fn number_operation<'h>(op: Operator, left: Value<'h>, right: Value<'h>) -> Option<Outcome<Value<'h>>> {
    let (a, b) = (left.as_float()?, right.as_float()?);
    if b == 0.0 && matches!(op, Operator::Div | Operator::FloorDiv | Operator::Mod) {
        return Some(raise("ZeroDivisionError", "division by zero"));
    }
    if let Some(result) = left.as_int().zip(right.as_int()).and_then(|(a, b)| integer_operation(op, a, b)) {
        let logical = matches!((left, right), (Value::Bool(_), Value::Bool(_)))
            && matches!(op, Operator::BitAnd | Operator::BitOr | Operator::BitXor);
        return Some(result.map(|value| if logical { Value::Bool(value.is_true()) } else { value }));
    }
    let remainder = || if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { a % b };
    Some(Ok(Value::Float(match op {
        Operator::Add => a + b,
        Operator::Sub => a - b,
        Operator::Mult => a * b,
        Operator::Div => a / b,
        Operator::FloorDiv => ((a - remainder()) / b).round(),
        Operator::Mod => remainder(),
        Operator::Pow => a.powf(b),
        _ => return None,
    })))
}

impl<'h> Heap<'h> {
    pub(super) fn binary(&'h self, op: Operator, left: Value<'h>, right: Value<'h>) -> Outcome<Value<'h>> {
        use Value::{Dict, Int, List, Set, Str, Tuple};
        match (op, left, right) {
            _ if let Some(result) = number_operation(op, left, right) => result,
            (Operator::Add, Str(a), Str(b)) => self.string([a, b].concat()),
            (Operator::Add, List(_), List(_)) | (Operator::Add, Tuple(_), Tuple(_)) => {
                self.build_sequence_like(left, [self.items(left)?, self.items(right)?].concat())
            }
            (Operator::Mult, Int(_), Str(_) | List(_) | Tuple(_)) => self.binary(op, right, left),
            (Operator::Mult, Str(text), Int(count)) => {
                self.check_capacity(text.len().saturating_mul(count.max(0) as usize))?;
                self.string(text.repeat(count.max(0) as usize))
            }
            (Operator::Mult, List(_) | Tuple(_), Int(count)) => {
                let items = self.items(left)?;
                self.check_capacity((items.len() * size_of::<Value>()).saturating_mul(count.max(0) as usize))?;
                self.build_sequence_like(left, items.repeat(count.max(0) as usize))
            }
            (Operator::Mod, Str(template), _) => self.string(self.percent_format(template, right)?),
            (Operator::BitOr, Dict(_), Dict(_)) => self.dict([self.pairs(left)?, self.pairs(right)?].concat()),
            (Operator::BitOr, Set(_), Set(_)) => self.set([self.items(left)?, self.items(right)?].concat()),
            (Operator::BitAnd, Set(_), Set(_)) => self.set(self.filter_members(left, right, true)?),
            (Operator::Sub, Set(_), Set(_)) => self.set(self.filter_members(left, right, false)?),
            (Operator::BitXor, Set(_), Set(_)) => {
                self.set([self.filter_members(left, right, false)?, self.filter_members(right, left, false)?].concat())
            }
            _ => raise("TypeError", format!("`{op}` does not apply to {} and {}", left.type_name(), right.type_name())),
        }
    }

    /// Evaluates an augmented assignment. Lists and dicts are extended in place; a set is replaced, since it may be a
    /// `frozenset`.
    pub(super) fn binary_in_place(&'h self, op: Operator, left: Value<'h>, right: Value<'h>) -> Outcome<Value<'h>> {
        match (op, left) {
            (Operator::Add, Value::List(_)) | (Operator::BitOr, Value::Dict(_)) => {
                self.extend(left, right).map(|()| left)
            }
            _ => self.binary(op, left, right),
        }
    }

    /// Adds the contents of `iterable` to a list, dict or set.
    pub(super) fn extend(&'h self, container: Value<'h>, iterable: Value<'h>) -> Outcome<()> {
        match container {
            Value::Dict(table) => {
                self.pairs(iterable)?.into_iter().try_for_each(|(key, value)| self.insert(table, key, value))
            }
            Value::Set(table) => {
                self.items(iterable)?.into_iter().try_for_each(|key| self.insert(table, key, Value::None))
            }
            Value::List(items) => {
                let iterable = self.items(iterable)?;
                self.charge_items(2 * iterable.len()).map(|()| items.borrow_mut().extend(iterable))
            }
            _ => raise("TypeError", format!("a {} cannot be extended", container.type_name())),
        }
    }

    /// Returns the members of `set` whose membership in `other` equals `is_shared`.
    fn filter_members(&'h self, set: Value<'h>, other: Value<'h>, is_shared: bool) -> Outcome<Vec<Value<'h>>> {
        let keep =
            |item| self.contains(other, item).map(|is_member| (is_member == is_shared).then_some(item)).transpose();
        self.items(set)?.into_iter().filter_map(keep).collect()
    }
}
