//! `str`, `repr` and the canonical text of keys.

use super::exception::{Outcome, raise};
use super::value::{Heap, Value};
use crate::transform::format_python_string;

impl<'h> Heap<'h> {
    pub(super) fn append(&self, text: &mut String, suffix: &str) -> Outcome<()> {
        self.check_capacity(text.len() + suffix.len())?;
        self.charge_scan(suffix).map(|()| text.push_str(suffix))
    }

    pub fn str(&'h self, value: Value<'h>) -> Outcome<String> {
        match value {
            Value::Str(text) => self.charge_scan(text).map(|()| text.into()),
            Value::Exception(exception) => Ok(exception.message().into()),
            _ => self.repr(value),
        }
    }

    pub fn repr(&'h self, value: Value<'h>) -> Outcome<String> {
        let text = self.nested(|| {
            let items = || self.join_with_commas(self.items(value)?, |item| self.repr(item));
            Ok(match value {
                Value::None => "None".into(),
                Value::Bool(value) => if value { "True" } else { "False" }.into(),
                Value::Int(value) => value.to_string(),
                Value::Float(value) => super::format::format_float(value),
                Value::Str(text) => self.charge_steps(text.len() / 8).map(|()| format_python_string(text, '\''))?,
                Value::Tuple([_]) => format!("({},)", items()?),
                Value::Tuple(_) => format!("({})", items()?),
                Value::List(_) => format!("[{}]", items()?),
                Value::Set(_) if !value.is_true() => "set()".into(),
                Value::Set(_) => format!("{{{}}}", items()?),
                Value::Dict(_) => {
                    let entry = |(key, value)| Ok(format!("{}: {}", self.repr(key)?, self.repr(value)?));
                    format!("{{{}}}", self.join_with_commas(self.pairs(value)?, entry)?)
                }
                Value::Range { start, step, length } => {
                    let stop = i128::from(start) + i128::from(step) * length as i128;
                    if step == 1 {
                        format!("range({start}, {stop})")
                    } else {
                        format!("range({start}, {stop}, {step})")
                    }
                }
                Value::Object(object) => object.text.into(),
                Value::Native(native) => native.0.into(),
                Value::Exception(exception) => {
                    format!("{}({})", exception.class, format_python_string(exception.message(), '\''))
                }
                Value::Unit(unit) => unit.format_kernels()?,
                _ => format!("<{}>", value.type_name()),
            })
        })?;
        self.charge_scan(&text).map(|()| text)
    }

    fn join_with_commas<T>(&self, items: Vec<T>, print: impl Fn(T) -> Outcome<String>) -> Outcome<String> {
        let mut text = String::new();
        for (position, item) in items.into_iter().enumerate() {
            text.push_str(if position == 0 { "" } else { ", " });
            self.append(&mut text, &print(item)?)?;
        }
        Ok(text)
    }

    /// Returns the canonical text of `value`, which is the same for equal keys.
    pub(super) fn key(&'h self, value: Value<'h>) -> Outcome<String> {
        self.nested(|| match value {
            Value::Bool(value) => Ok(i64::from(value).to_string()),
            Value::Float(value) if value.fract() == 0.0 => Ok(format!("{:.0}", value + 0.0)),
            Value::Tuple(items) => Ok(format!("({})", self.join_with_commas(items.to_vec(), |item| self.key(item))?)),
            Value::Set(table) => {
                let mut keys: Vec<_> = table.borrow().entries.keys().cloned().collect();
                self.charge_steps(keys.len())?;
                keys.sort();
                Ok(format!("{{{}}}", self.join_with_commas(keys, Ok)?))
            }
            Value::Function(function) => Ok(format!("{function:p}")),
            Value::Unit(unit) => Ok(format!("{unit:p}")),
            Value::List(_) | Value::Dict(_) | Value::Iterator(_) | Value::Method(..) | Value::Getter(_) => {
                raise("TypeError", format!("a {} cannot be a key", value.type_name()))
            }
            _ => self.repr(value),
        })
    }

    /// Applies the `!r` or `!s` of a format field.
    pub(super) fn apply_conversion(&'h self, value: Value<'h>, conversion: Option<char>) -> Outcome<Value<'h>> {
        match conversion {
            None => Ok(value),
            Some('s') => self.string(self.str(value)?),
            Some(_) => self.string(self.repr(value)?),
        }
    }
}
