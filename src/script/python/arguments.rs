//! Consumes and converts the arguments of a call, in parameter order.

use super::exception::{Outcome, raise};
use super::value::{Arguments, Heap, Value};

/// A Rust type that an argument converts to.
pub trait FromValue<'h>: Sized {
    /// The type description that follows "must be" in an error message.
    const EXPECTED: &'static str;

    /// Returns `None` if `value` has another type.
    fn from_value(value: Value<'h>, heap: &'h Heap<'h>) -> Outcome<Option<Self>>;
}

impl<'h> Arguments<'h> {
    pub(super) fn new(heap: &'h Heap<'h>, positional: &[Value<'h>]) -> Self {
        Self { heap, function: "", positional: positional.iter().copied().collect(), keywords: vec![] }
    }

    /// Consumes the next positional argument, or else the keyword argument `name`.
    pub fn take(&mut self, name: &str) -> Option<Value<'h>> {
        self.positional.pop_front().or_else(|| self.keyword(name))
    }

    pub fn keyword(&mut self, name: &str) -> Option<Value<'h>> {
        let position = self.keywords.iter().position(|(keyword, _)| *keyword == name)?;
        Some(self.keywords.remove(position).1)
    }

    pub fn convert<T: FromValue<'h>>(&self, name: &str, value: Value<'h>) -> Outcome<T> {
        let Some(converted) = T::from_value(value, self.heap)? else {
            let (function, expected, actual) = (self.function, T::EXPECTED, value.type_name());
            return raise("TypeError", format!("`{name}` of {function}() must be {expected}, not {actual}"));
        };
        Ok(converted)
    }

    pub fn required<T: FromValue<'h>>(&mut self, name: &str) -> Outcome<T> {
        match self.take(name) {
            Some(value) => self.convert(name, value),
            None => raise("TypeError", format!("{}() needs the argument `{name}`", self.function)),
        }
    }

    /// Returns `None` if the argument is absent or is Python's `None`.
    pub fn optional<T: FromValue<'h>>(&mut self, name: &str) -> Outcome<Option<T>> {
        self.take(name).filter(|value| !matches!(value, Value::None)).map(|value| self.convert(name, value)).transpose()
    }

    pub fn or_default<T: FromValue<'h> + Default>(&mut self, name: &str) -> Outcome<T> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    /// Consumes and ignores the parameters `names`.
    pub fn skip(&mut self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.take(name));
    }

    pub fn rest(&mut self) -> Vec<Value<'h>> {
        self.positional.drain(..).collect()
    }

    pub fn other_keywords(&mut self) -> Vec<(&'h str, Value<'h>)> {
        std::mem::take(&mut self.keywords)
    }

    /// Raises `TypeError` if any argument was not consumed.
    pub fn finish(&self) -> Outcome<()> {
        match self.keywords.first() {
            Some((name, _)) => raise("TypeError", format!("{}() got the unexpected argument `{name}`", self.function)),
            None if self.positional.is_empty() => Ok(()),
            None => raise(
                "TypeError",
                format!("{}() got too many arguments: {} unused", self.function, self.positional.len()),
            ),
        }
    }
}

macro_rules! conversions {
    ($($ty:ty, $expected:literal, $convert:expr;)*) => {
        $(impl<'h> FromValue<'h> for $ty {
            const EXPECTED: &'static str = $expected;

            fn from_value(value: Value<'h>, _: &'h Heap<'h>) -> Outcome<Option<Self>> {
                let convert: fn(Value<'h>) -> Option<Self> = $convert;
                Ok(convert(value))
            }
        })*
    };
}

conversions! {
    Value<'h>, "a value", Some;
    bool, "true or false", |value| Some(value.is_true());
    i64, "an integer", Value::as_int;
    usize, "an integer of zero or more", |value| value.as_int()?.try_into().ok();
    f64, "a number", Value::as_float;
    &'h str, "a string", |value| if let Value::Str(text) = value { Some(text) } else { None };
}

impl<'h, T: FromValue<'h>> FromValue<'h> for Vec<T> {
    const EXPECTED: &'static str = "a sequence of suitable items";

    fn from_value(value: Value<'h>, heap: &'h Heap<'h>) -> Outcome<Option<Self>> {
        if value.length().is_none() && !matches!(value, Value::Iterator(_)) {
            return Ok(None);
        }
        heap.items(value)?.into_iter().map(|item| T::from_value(item, heap)).collect()
    }
}
