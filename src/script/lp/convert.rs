//! Python values as the arguments of transforms.

use crate::ir::{self, Name, Space, Tag, Type};
use crate::script::python::{Arguments, FromValue, Heap, Outcome, Value};
use crate::script::unit::Unit;
use crate::transform::notation::type_named;
use crate::transform::{Match, parse_names, parse_space};

/// `"i, j"` or `["i", "j"]`.
#[derive(Default)]
pub struct Names(pub Vec<Name>);

/// An expression or a number, as text.
pub struct Text(pub String);

impl<'h> Arguments<'h> {
    pub(super) fn names(&mut self, parameter: &str) -> Outcome<Vec<Name>> {
        self.required::<Names>(parameter).map(|names| names.0)
    }
}

macro_rules! conversions {
    ($($ty:ty, $expected:literal, |$value:ident, $heap:tt| { $($pattern:pat => $result:expr,)* })*) => {
        $(impl<'h> FromValue<'h> for $ty {
            const EXPECTED: &'static str = $expected;

            fn from_value($value: Value<'h>, $heap: &'h Heap<'h>) -> Outcome<Option<Self>> {
                Ok(match $value {
                    $($pattern => $result,)*
                    _ => None,
                })
            }
        })*
    };
}

conversions! {
    &'h Unit, "a kernel", |value, _| { Value::Unit(unit) => Some(unit), }
    Name, "a name", |value, heap| { Value::Str(text) => heap.charge(text.len()).map(|()| Some(text.trim().into()))?, }
    String, "a string", |value, heap| { Value::Str(text) => heap.charge(text.len()).map(|()| Some(text.into()))?, }
    Text, "an expression", |value, heap| {
        Value::Str(_) | Value::Int(_) | Value::Float(_) => Some(Text(heap.text(&heap.str(value)?)?.into())),
    }
    Names, "names, in one string or in a sequence", |value, heap| {
        Value::Str(text) => heap.charge_items(text.len()).map(|()| Some(Names(parse_names(text))))?,
        Value::List(_) | Value::Tuple(_) | Value::Set(_) | Value::Dict(_) | Value::Iterator(_) => {
            Vec::from_value(value, heap)?.map(Names)
        },
    }
    Tag, "a loop tag such as \"g.0\"", |value, _| {
        Value::Str(text) => Some(text.trim().parse()?),
        Value::None => Some(Tag::For),
    }
    Match, "a match expression such as \"writes:a\"", |value, heap| {
        Value::Str(text) => heap.charge_items(text.len()).map(|()| text.parse().map(Some))??,
        Value::None => Some(Match::All),
    }
    Space, "an address space", |value, _| { Value::Str(text) => Some(parse_space(text)?), }
    Type, "a numpy type", |value, _| {
        Value::Str(name) => type_named(name),
        Value::Native(native) => type_named(match native.0 { "float" => "float64", "int" => "int64", name => name }),
    }
    ir::Value, "a number", |value, _| {
        Value::Bool(value) => Some(ir::Value::Bool(value)),
        Value::Int(value) => Some(ir::Value::Int(value)),
        Value::Float(value) => Some(ir::Value::Real(value)),
    }
}
