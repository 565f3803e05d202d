//! Allocation and resource limits of one script.
//!
//! Nothing is freed until the script ends, so values are ordinary references, reference cycles are harmless, and the
//! bytes charged so far bound the memory in use.

use std::cell::RefCell;

use super::exception::{Exception, Outcome, raise_limit_error};
use super::value::{Heap, Object, Scope, Table, Value};
use crate::script::unit::Unit;

const MAX_STEPS: usize = 4_000_000;
const MAX_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 3000;
/// The number of bytes of text whose scanning costs one step.
const BYTES_PER_STEP: usize = 64;
/// An upper estimate of the size of a table entry, a scope or a function.
pub const ENTRY_BYTES: usize = 160;

impl<'h> Heap<'h> {
    pub fn charge_steps(&self, steps: usize) -> Outcome<()> {
        self.steps.set(self.steps.get().saturating_add(steps));
        if self.steps.get() > MAX_STEPS {
            return raise_limit_error(format!("the script is still running after the limit of {MAX_STEPS} steps"));
        }
        Ok(())
    }

    pub fn charge_scan(&self, text: &str) -> Outcome<()> {
        self.charge_steps(text.len() / BYTES_PER_STEP)
    }

    /// Fails if allocating `bytes` more would exceed `MAX_BYTES`.
    pub fn check_capacity(&self, bytes: usize) -> Outcome<()> {
        if self.bytes.get().saturating_add(bytes) > MAX_BYTES {
            return raise_limit_error(format!(
                "the script needs more than the limit of {} MiB of memory",
                MAX_BYTES >> 20
            ));
        }
        Ok(())
    }

    pub fn charge(&self, bytes: usize) -> Outcome<()> {
        self.check_capacity(bytes)?;
        self.bytes.set(self.bytes.get() + bytes);
        Ok(())
    }

    pub fn charge_items(&self, count: usize) -> Outcome<()> {
        self.charge(count.saturating_add(2).saturating_mul(size_of::<Value>()))
    }

    /// Charges one step and runs `action` one recursion level deeper.
    pub fn nested<T>(&self, action: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        self.charge_steps(1)?;
        if self.depth.get() >= MAX_DEPTH {
            return raise_limit_error(format!(
                "the script's recursion or nesting exceeds the limit of {MAX_DEPTH} levels"
            ));
        }
        self.depth.set(self.depth.get() + 1);
        let result = action();
        self.depth.set(self.depth.get() - 1);
        result
    }

    pub fn text(&'h self, text: &str) -> Outcome<&'h str> {
        self.charge(text.len())?;
        Ok(self.strings.alloc_str(text))
    }

    pub fn string(&'h self, text: impl AsRef<str>) -> Outcome<Value<'h>> {
        self.text(text.as_ref()).map(Value::Str)
    }

    pub fn slice(&'h self, items: &[Value<'h>]) -> Outcome<&'h [Value<'h>]> {
        self.charge_items(items.len())?;
        Ok(self.tuples.alloc_extend(items.iter().copied()))
    }

    pub fn tuple(&'h self, items: &[Value<'h>]) -> Outcome<Value<'h>> {
        self.slice(items).map(Value::Tuple)
    }

    fn allocate_list(&'h self, items: Vec<Value<'h>>) -> Outcome<&'h RefCell<Vec<Value<'h>>>> {
        self.charge_items(items.capacity())?;
        Ok(self.lists.alloc(RefCell::new(items)))
    }

    pub fn list(&'h self, items: Vec<Value<'h>>) -> Outcome<Value<'h>> {
        self.allocate_list(items).map(Value::List)
    }

    pub fn iterator(&'h self, mut items: Vec<Value<'h>>) -> Outcome<Value<'h>> {
        items.reverse();
        self.allocate_list(items).map(Value::Iterator)
    }

    pub fn table(
        &'h self,
        entries: impl IntoIterator<Item = (Value<'h>, Value<'h>)>,
    ) -> Outcome<&'h RefCell<Table<'h>>> {
        self.charge(ENTRY_BYTES)?;
        let table = &*self.tables.alloc(RefCell::default());
        entries.into_iter().try_for_each(|(key, value)| self.insert(table, key, value))?;
        Ok(table)
    }

    pub fn dict(&'h self, entries: impl IntoIterator<Item = (Value<'h>, Value<'h>)>) -> Outcome<Value<'h>> {
        self.table(entries).map(Value::Dict)
    }

    pub fn set(&'h self, members: impl IntoIterator<Item = Value<'h>>) -> Outcome<Value<'h>> {
        self.table(members.into_iter().map(|member| (member, Value::None))).map(Value::Set)
    }

    pub fn scope(&'h self, parent: Option<&'h Scope<'h>>) -> Outcome<&'h Scope<'h>> {
        self.charge(4 * ENTRY_BYTES)?;
        Ok(self.scopes.alloc(Scope::with_parent(parent)))
    }

    /// An object whose attributes are the names of a scope.
    pub fn namespace(&'h self, class: &'static str, text: &str, names: &'h Scope<'h>) -> Outcome<Value<'h>> {
        Ok(Value::Object(self.objects.alloc(Object { class, text: self.text(text)?, names })))
    }

    pub fn object(&'h self, class: &'static str, text: &str, fields: &[(&'h str, Value<'h>)]) -> Outcome<Value<'h>> {
        self.charge(fields.len() * ENTRY_BYTES)?;
        let names = self.scope(None)?;
        fields.iter().for_each(|(name, value)| names.set(name, *value));
        self.namespace(class, text, names)
    }

    /// A function without arguments that returns `value`.
    pub fn getter(&'h self, value: Value<'h>) -> Value<'h> {
        Value::Getter(self.tuples.alloc(value))
    }

    pub(super) fn exception(&'h self, exception: Exception) -> Outcome<&'h Exception> {
        self.charge(ENTRY_BYTES + exception.message().len())?;
        Ok(self.exceptions.alloc(exception))
    }

    pub fn unit(&'h self, unit: Unit) -> Outcome<Value<'h>> {
        self.charge(unit.bytes())?;
        Ok(Value::Unit(self.units.alloc(unit)))
    }
}
