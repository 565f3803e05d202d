//! Equality, order and membership.

use std::cmp::Ordering;
use std::ptr;

use ruff_python_ast::CmpOp;

use super::exception::{Outcome, raise};
use super::value::{Heap, Value};

impl<'h> Heap<'h> {
    pub(super) fn compare(&'h self, op: CmpOp, left: Value<'h>, right: Value<'h>) -> Outcome<bool> {
        let ordered = |test: fn(Ordering) -> bool| Ok(self.order(left, right)?.is_some_and(test));
        match op {
            CmpOp::Eq | CmpOp::NotEq => Ok(self.equal(left, right)? == (op == CmpOp::Eq)),
            CmpOp::Is | CmpOp::IsNot => Ok(is_identical(left, right) == (op == CmpOp::Is)),
            CmpOp::In | CmpOp::NotIn => Ok(self.contains(right, left)? == (op == CmpOp::In)),
            CmpOp::Lt => ordered(Ordering::is_lt),
            CmpOp::LtE => ordered(Ordering::is_le),
            CmpOp::Gt => ordered(Ordering::is_gt),
            CmpOp::GtE => ordered(Ordering::is_ge),
        }
    }

    pub(super) fn equal(&'h self, left: Value<'h>, right: Value<'h>) -> Outcome<bool> {
        self.nested(|| match (left, right) {
            _ if let Some(order) = compare_numbers(left, right) => Ok(order == Some(Ordering::Equal)),
            _ if left.type_name() != right.type_name() => Ok(false),
            (Value::Str(a), Value::Str(b)) => self.charge_scan(a).map(|()| a == b),
            _ if left.length() != right.length() => Ok(false),
            (Value::List(_) | Value::Tuple(_) | Value::Range { .. }, _) => {
                Ok(self.first_difference(left, right)?.is_none())
            }
            (Value::Set(_), _) => self.is_subset(left, right),
            (Value::Dict(_), Value::Dict(other)) => {
                self.pairs(left)?.into_iter().try_fold(true, |same, (key, value)| {
                    Ok(same
                        && self.look_up(other, key)?.map_or(Ok(false), |other_value| self.equal(value, other_value))?)
                })
            }
            _ => Ok(is_identical(left, right)),
        })
    }

    fn first_difference(&'h self, left: Value<'h>, right: Value<'h>) -> Outcome<Option<(Value<'h>, Value<'h>)>> {
        for (a, b) in self.cursor(left)?.zip(self.cursor(right)?) {
            if !self.equal(a, b)? {
                return Ok(Some((a, b)));
            }
        }
        Ok(None)
    }

    /// Returns `None` for a NaN, and for sets of which neither contains the other.
    pub(super) fn order(&'h self, left: Value<'h>, right: Value<'h>) -> Outcome<Option<Ordering>> {
        self.nested(|| match (left, right) {
            _ if let Some(order) = compare_numbers(left, right) => Ok(order),
            (Value::Str(a), Value::Str(b)) => self.charge_scan(a).map(|()| Some(a.cmp(b))),
            (Value::List(_), Value::List(_)) | (Value::Tuple(_), Value::Tuple(_)) => {
                match self.first_difference(left, right)? {
                    Some((a, b)) => self.order(a, b),
                    None => Ok(Some(left.length().cmp(&right.length()))),
                }
            }
            (Value::Set(_), Value::Set(_)) => {
                let nested = self.is_subset(left, right)? || self.is_subset(right, left)?;
                Ok(nested.then(|| left.length().cmp(&right.length())))
            }
            _ => raise("TypeError", format!("a {} and a {} have no order", left.type_name(), right.type_name())),
        })
    }

    pub(super) fn is_subset(&'h self, subset: Value<'h>, superset: Value<'h>) -> Outcome<bool> {
        self.items(subset)?.into_iter().try_fold(true, |all, item| Ok(all && self.contains(superset, item)?))
    }

    pub(super) fn contains(&'h self, container: Value<'h>, item: Value<'h>) -> Outcome<bool> {
        match (container, item) {
            (Value::Str(text), Value::Str(part)) => self.charge_scan(text).map(|()| text.contains(part)),
            (Value::Str(_), _) => raise("TypeError", "only a string can be in a string"),
            (Value::Dict(table) | Value::Set(table), _) => Ok(self.look_up(table, item)?.is_some()),
            (Value::Unit(unit), Value::Str(name)) => {
                Ok(unit.names().any(|member_name| member_name.eq_ignore_ascii_case(name)))
            }
            _ => Ok(self.position_of(container, item)?.is_some()),
        }
    }

    pub(super) fn position_of(&'h self, container: Value<'h>, item: Value<'h>) -> Outcome<Option<usize>> {
        for (position, candidate) in self.cursor(container)?.enumerate() {
            if self.equal(candidate, item)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    /// A stable merge sort by key. Unlike `slice::sort_by`, it propagates errors and tolerates a partial order.
    pub(super) fn sort(&'h self, mut keyed: Vec<[Value<'h>; 2]>, reverse: bool) -> Outcome<Vec<[Value<'h>; 2]>> {
        if keyed.len() < 2 {
            return Ok(keyed);
        }
        let mut second_half = self.sort(keyed.split_off(keyed.len() / 2), reverse)?.into_iter().peekable();
        let before = Some(if reverse { Ordering::Greater } else { Ordering::Less });
        let mut merged = vec![];
        for item in self.sort(keyed, reverse)? {
            while let Some([key, _]) = second_half.peek()
                && self.order(*key, item[0])? == before
            {
                merged.extend(second_half.next());
            }
            merged.push(item);
        }
        merged.extend(second_half);
        Ok(merged)
    }
}

fn compare_numbers(left: Value, right: Value) -> Option<Option<Ordering>> {
    match (left.as_int(), right.as_int()) {
        (Some(a), Some(b)) => Some(Some(a.cmp(&b))),
        _ => Some(left.as_float()?.partial_cmp(&right.as_float()?)),
    }
}

fn is_identical<'h>(left: Value<'h>, right: Value<'h>) -> bool {
    match (left, right) {
        (Value::None, Value::None) => true,
        (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::Int(a), Value::Int(b)) => a == b,
        (Value::Float(a), Value::Float(b)) => a.to_bits() == b.to_bits(),
        (Value::Str(a), Value::Str(b)) => ptr::eq(a, b) || (a.len() < 256 && a == b),
        (Value::ExceptionClass(a), Value::ExceptionClass(b)) => a == b,
        (Value::Tuple(a), Value::Tuple(b)) => ptr::eq(a, b),
        (Value::List(a), Value::List(b)) | (Value::Iterator(a), Value::Iterator(b)) => ptr::eq(a, b),
        (Value::Dict(a), Value::Dict(b)) | (Value::Set(a), Value::Set(b)) => ptr::eq(a, b),
        (Value::Function(a), Value::Function(b)) => ptr::eq(a, b),
        (Value::Native(a), Value::Native(b)) => a.0 == b.0,
        (Value::Object(a), Value::Object(b)) => (a.class, a.text) == (b.class, b.text),
        (Value::Unit(a), Value::Unit(b)) => ptr::eq(a, b),
        _ => false,
    }
}
