//! The `lp` functions that are derived from the declarations of the transforms.

use std::sync::LazyLock;

use super::apply_steps;
use super::convert::{Names, Text};
use crate::ir::{self, BarrierScope, Name, Space, Tag};
use crate::script::python::{Arguments, Exception, Interpreter, Native, Outcome, Value, raise};
use crate::transform::{
    ArgumentReader, AxisOrder, Expression, Match, Parameter, ReadArgument, Step, parse_names, parse_tags,
};

pub static FUNCTIONS: LazyLock<Vec<Native>> =
    LazyLock::new(|| Step::NAMES.iter().map(|name| Native(name, apply_declared_transform)).collect());

fn apply_declared_transform<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    apply_steps(machine, arguments.required("kernel")?, arguments, |arguments| {
        match Step::read(arguments.function, arguments) {
            Some(step) => Ok(vec![step?]),
            None => raise("NameError", format!("there is no transform `{}`", arguments.function)),
        }
    })
}

impl ArgumentReader for Arguments<'_> {
    type Error = Exception;
}

impl<'h> Arguments<'h> {
    /// Takes the argument for `parameter`. Python's `None` counts as absent if the parameter is optional, unless the
    /// field type `accepts_none` as a value.
    fn take_parameter(&mut self, parameter: &Parameter, accepts_none: bool) -> Outcome<Option<Value<'h>>> {
        let name = parameter.name;
        let value = if parameter.is_required { Some(self.required(name)?) } else { self.take(name) };
        self.skip(parameter.ignored_successors);
        match value {
            Some(Value::None) if !parameter.is_required && !accepts_none => Ok(None),
            Some(list) if parameter.accepts_singleton_list && !matches!(list, Value::Str(_)) => {
                match self.convert::<Vec<Value>>(name, list)?[..] {
                    [item] => Ok(Some(item)),
                    _ => raise("ValueError", format!("`{name}` takes one entry; choose among the uses with `within`")),
                }
            }
            _ => Ok(value),
        }
    }
}

/// Implements `ReadArgument` for field types that are converted from one Python value.
macro_rules! read_arguments {
    ($($($field_type:ty),+ => $convert:expr;)*) => {$($(
        impl<'h> ReadArgument<$field_type> for Arguments<'h> {
            fn read_into(&mut self, parameter: &Parameter, field: &mut $field_type) -> Outcome<()> {
                let convert: fn(&Self, &str, Value<'h>) -> Outcome<$field_type> = $convert;
                if let Some(value) = self.take_parameter(parameter, false)? {
                    *field = convert(self, parameter.name, value)?;
                }
                Ok(())
            }
        }
    )+)*};
}

read_arguments! {
    bool, i64, usize, Name, Match, Space, Vec<i64> => |arguments, name, value| arguments.convert(name, value);
    Option<i64>, Option<Name>, Option<String>, Option<Tag> => |arguments, name, value| {
        arguments.convert(name, value).map(Some)
    };
    String => |arguments, name, value| arguments.convert(name, value).map(|Text(text)| text);
    Expression => |arguments, name, value| convert_expression(arguments, name, value);
    Option<Expression> => |arguments, name, value| convert_expression(arguments, name, value).map(Some);
    Vec<Expression> => |arguments, name, value| {
        let items = if let Value::Str(_) = value { vec![value] } else { arguments.convert(name, value)? };
        items.into_iter().map(|item| convert_expression(arguments, name, item)).collect()
    };
    Vec<Name> => |arguments, name, value| arguments.convert(name, value).map(|Names(names)| names);
    Option<Vec<Name>> => |arguments, name, value| arguments.convert(name, value).map(|Names(names)| Some(names));
    Vec<Option<Name>> => |arguments, name, value| match value {
        Value::Str(text) => Ok(parse_names(text).into_iter().map(Some).collect()),
        list => (arguments.heap.items(list)?.into_iter())
            .map(|item| if let Value::None = item { Ok(None) } else { arguments.convert(name, item).map(Some) })
            .collect(),
    };
    Option<Match> => |arguments, name, value| {
        Ok(Some(arguments.convert(name, value)?).filter(|filter| *filter != Match::All))
    };
    Vec<(Name, Tag)> => |arguments, _, value| convert_tags(arguments, value);
    Vec<(Name, Name)> => |arguments, _, value| {
        let convert_pair = |(old_id, new_ids)| match &arguments.convert::<Names>("a new id", new_ids)?.0[..] {
            [new_id] => Ok((arguments.convert("an id", old_id)?, new_id.clone())),
            new_ids => raise("ValueError", format!("each id needs exactly one replacement, not {}", new_ids.len())),
        };
        arguments.heap.pairs(value)?.into_iter().map(convert_pair).collect()
    };
    (i64, i64) => |arguments, name, value| match arguments.convert::<Vec<i64>>(name, value)?[..] {
        [first, second] => Ok((first, second)),
        _ => raise("ValueError", format!("`{name}` must be a pair of integers")),
    };
    BarrierScope => |arguments, name, value| match arguments.convert(name, value)? {
        "global" => Ok(BarrierScope::Global),
        "local" => Ok(BarrierScope::Local),
        other => raise("ValueError", format!("a barrier is \"local\" or \"global\", not {other:?}")),
    };
    AxisOrder => |_, _, value| convert_axis_order(value);
}

/// Python's `None` is a value here: the tag `for`.
impl ReadArgument<Tag> for Arguments<'_> {
    fn read_into(&mut self, parameter: &Parameter, field: &mut Tag) -> Outcome<()> {
        if let Some(value) = self.take_parameter(parameter, true)? {
            *field = self.convert(parameter.name, value)?;
        }
        Ok(())
    }
}

/// Also accepts the deprecated parameters `temporary_scope` and `temporary_is_local` of loopy.
impl ReadArgument<Option<Space>> for Arguments<'_> {
    fn read_into(&mut self, parameter: &Parameter, field: &mut Option<Space>) -> Outcome<()> {
        let space = self.optional(parameter.name)?.or(self.optional("temporary_scope")?);
        let is_local = self.keyword("temporary_is_local").filter(|value| !matches!(value, Value::None));
        *field = space.or(is_local.map(|value| if value.is_true() { Space::Local } else { Space::Private }));
        Ok(())
    }
}

/// Takes all keyword arguments.
impl ReadArgument<Vec<(Name, ir::Value)>> for Arguments<'_> {
    fn read_into(&mut self, _: &Parameter, field: &mut Vec<(Name, ir::Value)>) -> Outcome<()> {
        for (name, value) in self.other_keywords() {
            field.push((name.into(), self.convert(name, value)?));
        }
        Ok(())
    }
}

fn convert_expression<'h>(arguments: &Arguments<'h>, name: &str, value: Value<'h>) -> Outcome<Expression> {
    arguments.convert(name, value).map(|Text(text)| Expression::Source(text))
}

/// Converts `"i:g.0, j:l.0"`, a dict or a list of pairs. A key may list several loops.
pub fn convert_tags<'h>(arguments: &Arguments<'h>, value: Value<'h>) -> Outcome<Vec<(Name, Tag)>> {
    if let Value::Str(text) = value {
        return Ok(parse_tags(text)?);
    }
    let mut tags = vec![];
    for (inames, tag) in arguments.heap.pairs(value)? {
        let tag: Tag = arguments.convert("a tag", tag)?;
        tags.extend(arguments.convert::<Names>("a loop", inames)?.0.into_iter().map(|iname| (iname, tag)));
    }
    Ok(tags)
}

pub fn convert_axis_order(value: Value) -> Outcome<AxisOrder> {
    match value {
        Value::Str("C") => Ok(AxisOrder::C),
        Value::Str("F") => Ok(AxisOrder::F),
        _ => raise("ValueError", "the order of a split is \"C\" or \"F\""),
    }
}
