//! The argument types of transforms, and their conversions from Rust inputs and to Python source.

use super::names::refusal;
use super::{AxisOrder, Expression, Match};
use crate::diag::Result;
use crate::ir::{BarrierScope, Name, Space, Tag, Value};

/// How a field of a transform appears in its `lp` function.
#[derive(Clone, Copy)]
pub(crate) struct Parameter {
    pub name: &'static str,
    pub is_required: bool,
    pub is_positional: bool,
    pub accepts_singleton_list: bool,
    /// The parameters of loopy that follow this one, and that are accepted without effect.
    pub ignored_successors: &'static [&'static str],
}

impl Parameter {
    pub(super) const fn new(name: &'static str, is_required: bool) -> Self {
        Self { name, is_required, is_positional: false, accepts_singleton_list: false, ignored_successors: &[] }
    }

    /// Scripts call the parameter `name`, which differs from the name of the field.
    pub(super) const fn rename(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Scripts must pass the argument, although the field has a default.
    pub(super) const fn require(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// The script line always has the argument, without its keyword.
    pub(super) const fn print_positionally(self) -> Self {
        Self { is_positional: true, ..self }
    }

    /// A list of one value is accepted for that value.
    pub(super) const fn accept_singleton_list(self) -> Self {
        Self { accepts_singleton_list: true, ..self }
    }

    /// The parameters `names` follow this one, and have no effect.
    pub(super) const fn ignore_next(self, names: &'static [&'static str]) -> Self {
        Self { ignored_successors: names, ..self }
    }
}

/// The arguments of a call of an `lp` function.
pub(crate) trait ArgumentReader {
    type Error;
}

pub(crate) trait ReadArgument<T>: ArgumentReader {
    /// Stores the argument for `parameter` in `field`, which keeps its value if an optional argument is absent.
    fn read_into(&mut self, parameter: &Parameter, field: &mut T) -> Result<(), Self::Error>;
}

/// Parses `"i, j"`.
pub(crate) fn parse_names(text: &str) -> Vec<Name> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Name::from).collect()
}

/// Parses `"i:g.0, j:l.0"`.
pub(crate) fn parse_tags(text: &str) -> Result<Vec<(Name, Tag)>> {
    let parse_entry = |entry: &Name| match entry.split_once(':') {
        Some((iname, tag)) => Ok((iname.trim().into(), tag.trim().parse()?)),
        None => Err(refusal(format!("`{entry}` is not of the form `loop:tag`"))),
    };
    parse_names(text).iter().map(parse_entry).collect()
}

pub(crate) fn parse_space(text: &str) -> Result<Space> {
    match text.trim().to_ascii_lowercase().as_str() {
        "private" => Ok(Space::Private),
        "local" => Ok(Space::Local),
        "global" => Ok(Space::Global),
        _ => Err(refusal(format!("`{text}` is not an address space")).note("expected private, local or global")),
    }
}

/// A field type that a `Kernel` method takes as an `Input`.
pub(super) trait FromInput<Input>: Sized {
    fn from_input(input: Input) -> Result<Self>;
}

macro_rules! convert_inputs {
    ($($field_type:ty => |$input:ident: $input_type:ty| $value:expr;)*) => {
        $(impl FromInput<$input_type> for $field_type {
            fn from_input($input: $input_type) -> Result<Self> {
                $value
            }
        })*
    };
}

convert_inputs! {
    bool => |value: bool| Ok(value);
    i64 => |value: i64| Ok(value);
    usize => |value: usize| Ok(value);
    (i64, i64) => |pair: (i64, i64)| Ok(pair);
    BarrierScope => |scope: BarrierScope| Ok(scope);
    Name => |text: &str| Ok(text.into());
    String => |text: &str| Ok(text.into());
    Expression => |text: &str| Ok(text.into());
    Tag => |text: &str| text.parse();
    Match => |text: &str| text.parse();
    Space => |text: &str| parse_space(text);
    Vec<Name> => |text: &str| Ok(parse_names(text));
    Vec<Option<Name>> => |text: &str| Ok(parse_names(text).into_iter().map(Some).collect());
    Vec<(Name, Tag)> => |text: &str| parse_tags(text);
    Vec<i64> => |values: &[i64]| Ok(values.into());
    Vec<Expression> => |texts: &[&str]| Ok(texts.iter().map(|text| (*text).into()).collect());
    Vec<(Name, Name)> => |pairs: &[(&str, &str)]| Ok(pairs.iter().map(|&(old, new)| (old.into(), new.into())).collect());
}

impl<Input, T: FromInput<Input>> FromInput<Input> for Option<T> {
    fn from_input(input: Input) -> Result<Self> {
        T::from_input(input).map(Some)
    }
}

impl<'a, V: Into<Value>, Input: IntoIterator<Item = (&'a str, V)>> FromInput<Input> for Vec<(Name, Value)> {
    fn from_input(pairs: Input) -> Result<Self> {
        Ok(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// A Python string literal, in the `preferred` quotes unless the other kind avoids an escape.
pub(crate) fn format_python_string(text: &str, preferred: char) -> String {
    let other = if preferred == '"' { '\'' } else { '"' };
    let quote = if text.contains(preferred) && !text.contains(other) { other } else { preferred };
    let mut literal = String::from(quote);
    for character in text.chars() {
        match character {
            '\\' | '\n' | '\r' | '\t' => literal.extend(character.escape_default()),
            _ if character == quote => literal.extend(['\\', quote]),
            _ if character.is_control() => literal += &format!("\\x{:02x}", u32::from(character)),
            _ => literal.push(character),
        }
    }
    literal.push(quote);
    literal
}

/// A field type that a script line can contain.
pub(super) trait Argument: PartialEq {
    fn to_python(&self) -> String;
}

macro_rules! format_as_python {
    ($($field_type:ty => |$value:ident| $source:expr;)*) => {
        $(impl Argument for $field_type {
            fn to_python(&self) -> String {
                let $value = self;
                $source
            }
        })*
    };
}

format_as_python! {
    bool => |value| Value::Bool(*value).to_string();
    i64 => |value| value.to_string();
    usize => |value| value.to_string();
    (i64, i64) => |pair| format!("{pair:?}");
    BarrierScope => |scope| quote(format!("{scope:?}").to_lowercase());
    Space => |space| quote(format!("{space:?}").to_lowercase());
    AxisOrder => |order| quote(format!("{order:?}"));
    Name => |name| quote(name);
    String => |text| quote(text);
    Expression => |expression| quote(expression);
    Tag => |tag| quote(tag);
    Match => |filter| quote(filter);
    Value => |value| match value {
        Value::Real(real) if !real.is_finite() => format!("float(\"{real}\")"),
        _ => value.to_string(),
    };
    Vec<Name> => |names| quote(names.join(","));
    Vec<Option<Name>> => |names| format_list(names);
    Vec<i64> => |values| format_list(values);
    Vec<Expression> => |expressions| format_list(expressions);
    Vec<(Name, Tag)> => |tags| quote(join(tags, |(iname, tag)| format!("{iname}:{tag}")));
    Vec<(Name, Name)> => |pairs| format!("{{{}}}", join(pairs, |(old, new)| format!("{}: [{}]", quote(old), quote(new))));
    Vec<(Name, Value)> => |pairs| join(pairs, |(name, value)| format!("{name}={}", value.to_python()));
}

impl<T: Argument> Argument for Option<T> {
    fn to_python(&self) -> String {
        self.as_ref().map_or("None".into(), T::to_python)
    }
}

fn quote(text: impl ToString) -> String {
    format_python_string(&text.to_string(), '"')
}

fn join<T>(items: &[T], format_item: impl Fn(&T) -> String) -> String {
    items.iter().map(format_item).collect::<Vec<_>>().join(", ")
}

fn format_list(items: &[impl Argument]) -> String {
    format!("[{}]", join(items, Argument::to_python))
}
