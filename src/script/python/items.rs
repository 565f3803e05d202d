//! Iteration, subscripts and slices.

use std::cell::RefCell;

use super::exception::{Outcome, raise};
use super::heap::ENTRY_BYTES;
use super::value::{Heap, Table, Value};

pub type Cursor<'h> = Box<dyn Iterator<Item = Value<'h>> + 'h>;

/// Resolves a possibly negative `index` into a sequence of `length` items.
fn resolve_index(index: Value, length: usize) -> Outcome<usize> {
    let Some(index) = index.as_int() else {
        return raise("TypeError", format!("an index must be an integer, not {}", index.type_name()));
    };
    match usize::try_from(if index < 0 { index.saturating_add_unsigned(length as u64) } else { index }) {
        Ok(position) if position < length => Ok(position),
        _ => raise("IndexError", format!("index {index} is out of range for {length} items")),
    }
}

fn range_item<'h>(start: i64, step: i64, position: usize) -> Value<'h> {
    Value::Int(start.wrapping_add(step.wrapping_mul(position as i64)))
}

pub fn range_length(start: i64, stop: i64, step: i64) -> Outcome<usize> {
    if step == 0 {
        return raise("ValueError", "a step must not be zero");
    }
    let distance = (i128::from(stop) - i128::from(start)) * i128::from(step.signum());
    Ok((distance.max(0) as u128).div_ceil(step.unsigned_abs().into()).min(i64::MAX as u128) as usize)
}

impl<'h> Heap<'h> {
    /// Returns an iterator over `value`. As in Python, it yields items that are appended to a list during iteration.
    pub(super) fn cursor(&'h self, value: Value<'h>) -> Outcome<Cursor<'h>> {
        Ok(match value {
            Value::Str(text) => Box::new(text.split_inclusive(|_| true).map(Value::Str)),
            Value::Tuple(items) => Box::new(items.iter().copied()),
            Value::List(items) => Box::new((0..).map_while(|position| items.borrow().get(position).copied())),
            Value::Iterator(items) => Box::new(std::iter::from_fn(|| items.borrow_mut().pop())),
            Value::Dict(table) | Value::Set(table) => Box::new(
                (0..).map_while(|position| table.borrow().entries.get_index(position).map(|(_, entry)| entry.0)),
            ),
            Value::Range { start, step, length } => {
                Box::new((0..length).map(move |position| range_item(start, step, position)))
            }
            Value::Unit(unit) => {
                let kernels = unit.names().map(|name| self.unit(unit.member(name)?));
                Box::new(kernels.collect::<Outcome<Vec<_>>>()?.into_iter())
            }
            _ => return raise("TypeError", format!("a {} is not iterable", value.type_name())),
        })
    }

    pub fn items(&'h self, value: Value<'h>) -> Outcome<Vec<Value<'h>>> {
        self.cursor(value)?.map(|item| self.charge_steps(1).map(|()| item)).collect()
    }

    /// The entries of a dict or of a sequence of pairs.
    pub fn pairs(&'h self, value: Value<'h>) -> Outcome<Vec<(Value<'h>, Value<'h>)>> {
        if let Value::Dict(table) = value {
            self.charge_steps(table.borrow().entries.len())?;
            return Ok(table.borrow().pairs());
        }
        let pair = |item| match self.items(item)?[..] {
            [key, value] => Ok((key, value)),
            _ => raise("ValueError", "expected a dict or a sequence of pairs"),
        };
        self.items(value)?.into_iter().map(pair).collect()
    }

    fn get_table_key(&'h self, table: &RefCell<Table<'h>>, key: Value<'h>) -> Outcome<String> {
        let key = self.key(key)?;
        Ok(if table.borrow().ignores_case { key.to_lowercase() } else { key })
    }

    pub fn insert(&'h self, table: &RefCell<Table<'h>>, key: Value<'h>, value: Value<'h>) -> Outcome<()> {
        let text = self.get_table_key(table, key)?;
        self.charge(ENTRY_BYTES + text.len())?;
        table.borrow_mut().entries.entry(text).or_insert((key, value)).1 = value;
        Ok(())
    }

    pub(super) fn look_up(&'h self, table: &RefCell<Table<'h>>, key: Value<'h>) -> Outcome<Option<Value<'h>>> {
        let text = self.get_table_key(table, key)?;
        Ok(table.borrow().entries.get(&text).map(|entry| entry.1))
    }

    pub(super) fn item(&'h self, container: Value<'h>, key: Value<'h>) -> Outcome<Value<'h>> {
        match (container, key) {
            (Value::Tuple(items), _) => Ok(items[resolve_index(key, items.len())?]),
            (Value::List(items), _) => Ok(items.borrow()[resolve_index(key, items.borrow().len())?]),
            (Value::Range { start, step, length }, _) => Ok(range_item(start, step, resolve_index(key, length)?)),
            (Value::Dict(table), _) => self.look_up(table, key)?.map_or_else(|| raise("KeyError", self.repr(key)?), Ok),
            (Value::Unit(unit), Value::Str(name)) => self.unit(unit.member(name)?),
            (Value::Str(_) | Value::Unit(_), _) => {
                let items = self.items(container)?;
                Ok(items[resolve_index(key, items.len())?])
            }
            _ => raise("TypeError", format!("a {} has no items", container.type_name())),
        }
    }

    pub(super) fn set_item(&'h self, container: Value<'h>, key: Value<'h>, value: Value<'h>) -> Outcome<()> {
        match container {
            Value::Dict(table) => self.insert(table, key, value),
            Value::List(items) => {
                let position = resolve_index(key, items.borrow().len())?;
                items.borrow_mut()[position] = value;
                Ok(())
            }
            _ => raise("TypeError", format!("the items of a {} cannot be assigned", container.type_name())),
        }
    }

    pub(super) fn remove_item(&'h self, container: Value<'h>, key: Value<'h>) -> Outcome<Value<'h>> {
        match container {
            Value::List(items) => {
                let length = items.borrow().len();
                let position = resolve_index(key, length)?;
                self.charge_steps((length - position) / 16)?;
                Ok(items.borrow_mut().remove(position))
            }
            Value::Dict(table) | Value::Set(table) => {
                self.charge_steps(table.borrow().entries.len() / 4)?;
                let text = self.get_table_key(table, key)?;
                let removed = table.borrow_mut().entries.shift_remove(&text);
                removed.map_or_else(|| raise("KeyError", self.repr(key)?), |entry| Ok(entry.1))
            }
            _ => raise("TypeError", format!("the items of a {} cannot be removed", container.type_name())),
        }
    }

    pub(super) fn sliced(&'h self, container: Value<'h>, [start, stop, step]: [Value<'h>; 3]) -> Outcome<Value<'h>> {
        let number = |part: Value| match part {
            Value::None => Ok(None),
            _ => part.as_int().map_or_else(|| raise("TypeError", "a slice needs integers"), |number| Ok(Some(number))),
        };
        if matches!(container, Value::Dict(_) | Value::Set(_) | Value::Iterator(_)) {
            return raise("TypeError", format!("a {} cannot be sliced", container.type_name()));
        }
        let (items, step) = (self.items(container)?, number(step)?.unwrap_or(1));
        let length = items.len() as i64;
        let (first, end) = if step < 0 { (length - 1, -1) } else { (0, length) };
        let clamp_index = |position: i64| {
            (if position < 0 { position + length } else { position }).clamp(first.min(end), first.max(end))
        };
        let (start, stop) = (number(start)?.map_or(first, clamp_index), number(stop)?.map_or(end, clamp_index));
        let selected =
            (0..range_length(start, stop, step)?).map(|position| items[(start + step * position as i64) as usize]);
        self.build_sequence_like(container, selected.collect())
    }

    /// Builds a string, tuple or list of `items`, with the type of `prototype`.
    pub(super) fn build_sequence_like(&'h self, prototype: Value<'h>, items: Vec<Value<'h>>) -> Outcome<Value<'h>> {
        match prototype {
            Value::Str(_) => self.string(items.into_iter().map(|item| self.str(item)).collect::<Outcome<String>>()?),
            Value::Tuple(_) => self.tuple(&items),
            _ => self.list(items),
        }
    }
}
