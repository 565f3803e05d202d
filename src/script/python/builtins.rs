//! Python's built-in functions.

use std::cmp::Ordering;
use std::io::Write;

use ruff_python_ast::Operator;

use super::exception::{Outcome, raise};
use super::items::range_length;
use super::operators::{check_overflow, float_to_int};
use super::value::{Arguments, Interpreter, Native, Value};

/// The step cost of one `print`, which keeps an infinite loop from flooding the terminal.
const PRINT_STEPS: usize = 100;

pub const FUNCTIONS: &[Native] = &[
    Native("abs", |_, arguments| match arguments.required("x")? {
        Value::Int(value) => check_overflow(value.checked_abs()),
        other => Ok(Value::Float(arguments.convert::<f64>("x", other)?.abs())),
    }),
    Native("all", |_, arguments| {
        Ok(Value::Bool(arguments.required::<Vec<bool>>("iterable")?.into_iter().all(|item| item)))
    }),
    Native("any", |_, arguments| Ok(Value::Bool(arguments.required::<Vec<bool>>("iterable")?.contains(&true)))),
    Native("bool", |_, arguments| arguments.or_default("x").map(Value::Bool)),
    Native("callable", |_, arguments| {
        Ok(Value::Bool(arguments.required::<Value>("object")?.type_name() == "function"))
    }),
    Native("chr", |machine, arguments| {
        match arguments.required::<i64>("i")?.try_into().ok().and_then(char::from_u32) {
            Some(character) => machine.heap.string(character.to_string()),
            None => raise("ValueError", "chr() needs the code of a character"),
        }
    }),
    Native("dict", |machine, arguments| {
        let positional = arguments.take("").map_or(Ok(vec![]), |entries| machine.heap.pairs(entries))?;
        machine.heap.dict(
            positional
                .into_iter()
                .chain(arguments.other_keywords().into_iter().map(|(name, value)| (Value::Str(name), value))),
        )
    }),
    Native("divmod", |machine, arguments| {
        let (x, y) = (arguments.required("x")?, arguments.required("y")?);
        machine.heap.tuple(&[machine.heap.binary(Operator::FloorDiv, x, y)?, machine.heap.binary(Operator::Mod, x, y)?])
    }),
    Native("enumerate", |machine, arguments| {
        let (items, start): (Vec<Value>, i64) = (arguments.required("iterable")?, arguments.or_default("start")?);
        let pairs = items
            .into_iter()
            .zip(0..)
            .map(|(item, index)| machine.heap.tuple(&[check_overflow(start.checked_add(index))?, item]));
        machine.heap.iterator(pairs.collect::<Outcome<_>>()?)
    }),
    Native("filter", |machine, arguments| {
        let (test, items) = (arguments.optional("function")?, arguments.required("iterable")?);
        let keyed = with_keys(machine, items, test)?;
        machine.heap.iterator(keyed.into_iter().filter(|[key, _]| key.is_true()).map(|[_, item]| item).collect())
    }),
    Native("float", |_, arguments| match arguments.required("x")? {
        Value::Str(text) => parse(text).map(Value::Float),
        other => arguments.convert("x", other).map(Value::Float),
    }),
    Native("format", |machine, arguments| {
        machine.heap.string(machine.heap.format(arguments.required("value")?, arguments.or_default("format_spec")?)?)
    }),
    Native("frozenset", |machine, arguments| machine.heap.set(arguments.or_default::<Vec<_>>("iterable")?)),
    Native("getattr", |machine, arguments| {
        match (machine.attribute(arguments.required("object")?, arguments.required("name")?), arguments.take("default"))
        {
            (Err(exception), Some(default)) if exception.class == "AttributeError" => Ok(default),
            (result, _) => result,
        }
    }),
    Native("hasattr", |machine, arguments| {
        match machine.attribute(arguments.required("object")?, arguments.required("name")?) {
            Err(exception) if exception.class == "AttributeError" => Ok(Value::Bool(false)),
            result => result.map(|_| Value::Bool(true)),
        }
    }),
    Native("int", |_, arguments| match arguments.required("x")? {
        Value::Str(text) => parse(text).map(Value::Int),
        Value::Float(value) => float_to_int(value),
        other => arguments.convert("x", other).map(Value::Int),
    }),
    Native("isinstance", |_, arguments| {
        Ok(Value::Bool(is_instance(arguments.required("object")?, arguments.required("class")?)))
    }),
    Native("iter", |machine, arguments| machine.heap.iterator(arguments.required("iterable")?)),
    Native("len", |machine, arguments| {
        let value: Value = arguments.required("object")?;
        machine.heap.charge_scan(if let Value::Str(text) = value { text } else { "" })?;
        let Some(length) = value.length() else {
            return raise("TypeError", format!("a {} has no length", value.type_name()));
        };
        Ok(Value::Int(length as i64))
    }),
    Native("list", |machine, arguments| machine.heap.list(arguments.or_default("iterable")?)),
    Native("map", |machine, arguments| {
        let function = arguments.required("function")?;
        let results = zip_arguments(machine, arguments)?
            .into_iter()
            .map(|row| machine.call_with(function, &row))
            .collect::<Outcome<_>>()?;
        machine.heap.iterator(results)
    }),
    Native("max", |machine, arguments| find_extremum(machine, arguments, Ordering::Greater)),
    Native("min", |machine, arguments| find_extremum(machine, arguments, Ordering::Less)),
    Native("next", |_, arguments| {
        let Value::Iterator(items) = arguments.required("iterator")? else {
            return raise("TypeError", "next() needs an iterator");
        };
        items.borrow_mut().pop().or(arguments.take("default")).map_or_else(|| raise("StopIteration", ""), Ok)
    }),
    Native("ord", |_, arguments| {
        parse::<char>(arguments.required("c")?).map(|character| Value::Int(u32::from(character).into()))
    }),
    Native("pow", |machine, arguments| {
        machine.heap.binary(Operator::Pow, arguments.required("base")?, arguments.required("exp")?)
    }),
    Native("print", print),
    Native("range", |_, arguments| {
        let (first, stop, step) =
            (arguments.required("stop")?, arguments.optional("stop")?, arguments.optional("step")?.unwrap_or(1));
        let (start, stop) = stop.map_or((0, first), |stop| (first, stop));
        Ok(Value::Range { start, step, length: range_length(start, stop, step)? })
    }),
    Native("repr", |machine, arguments| machine.heap.string(machine.heap.repr(arguments.required("object")?)?)),
    Native("reversed", |machine, arguments| {
        machine.heap.iterator(arguments.required::<Vec<_>>("sequence")?.into_iter().rev().collect())
    }),
    Native("round", |_, arguments| match (arguments.required("number")?, arguments.optional::<usize>("ndigits")?) {
        (Value::Float(value), None) => float_to_int(value.round_ties_even()),
        (Value::Float(value), Some(digits)) => parse(&format!("{value:.*}", digits.min(400))).map(Value::Float),
        (other, _) => arguments.convert("number", other).map(Value::Int),
    }),
    Native("set", |machine, arguments| machine.heap.set(arguments.or_default::<Vec<_>>("iterable")?)),
    Native("sorted", |machine, arguments| {
        machine.heap.list(sorted(machine, arguments.required("iterable")?, arguments)?)
    }),
    Native("str", |machine, arguments| {
        machine.heap.string(machine.heap.str(arguments.take("object").unwrap_or(Value::Str("")))?)
    }),
    Native("sum", |machine, arguments| {
        let (items, start): (Vec<_>, _) =
            (arguments.required("iterable")?, arguments.take("start").unwrap_or(Value::Int(0)));
        items.into_iter().try_fold(start, |sum, item| machine.heap.binary(Operator::Add, sum, item))
    }),
    Native("tuple", |machine, arguments| machine.heap.tuple(&arguments.or_default::<Vec<_>>("iterable")?)),
    Native("zip", |machine, arguments| {
        machine.heap.iterator(
            zip_arguments(machine, arguments)?.iter().map(|row| machine.heap.tuple(row)).collect::<Outcome<_>>()?,
        )
    }),
];

fn parse<T: std::str::FromStr>(text: &str) -> Outcome<T> {
    text.parse().or_else(|_| text.trim().parse()).or_else(|_| raise("ValueError", format!("cannot convert {text:?}")))
}

pub fn is_instance(value: Value, class: Value) -> bool {
    let matches_class = |class: Value| match (class, value) {
        (Value::Native(Native("int", _)), Value::Bool(_)) | (Value::Native(Native("frozenset", _)), Value::Set(_)) => {
            true
        }
        (Value::ExceptionClass("Exception"), Value::Exception(_)) => true,
        (Value::ExceptionClass("RuntimeError"), _) if value.type_name() == "LoopyError" => true,
        (Value::Native(&Native(name, _)) | Value::ExceptionClass(name), _) => name == value.type_name(),
        _ => false,
    };
    if let Value::Tuple(classes) = class { classes.iter().copied().any(matches_class) } else { matches_class(class) }
}

/// Returns `[key, item]` pairs. Without a `key` function, each item is its own key.
fn with_keys<'h>(
    machine: &mut Interpreter<'h>,
    items: Value<'h>,
    key: Option<Value<'h>>,
) -> Outcome<Vec<[Value<'h>; 2]>> {
    let items = machine.heap.items(items)?;
    items.into_iter().map(|item| Ok([key.map_or(Ok(item), |key| machine.call_with(key, &[item]))?, item])).collect()
}

pub fn sorted<'h>(
    machine: &mut Interpreter<'h>,
    items: Value<'h>,
    arguments: &mut Arguments<'h>,
) -> Outcome<Vec<Value<'h>>> {
    let keyed = with_keys(machine, items, arguments.optional("key")?)?;
    Ok(machine.heap.sort(keyed, arguments.or_default("reverse")?)?.into_iter().map(|[_, item]| item).collect())
}

fn find_extremum<'h>(
    machine: &mut Interpreter<'h>,
    arguments: &mut Arguments<'h>,
    preferred_order: Ordering,
) -> Outcome<Value<'h>> {
    let positional = arguments.rest();
    let items = if let [only] = positional[..] { only } else { machine.heap.tuple(&positional)? };
    let (keyed, default) = (with_keys(machine, items, arguments.optional("key")?)?, arguments.take("default"));
    let Some(&(mut best)) = keyed.first() else {
        return default
            .map_or_else(|| raise("ValueError", format!("{}() of an empty sequence", arguments.function)), Ok);
    };
    for candidate in keyed.into_iter().skip(1) {
        if machine.heap.order(candidate[0], best[0])? == Some(preferred_order) {
            best = candidate;
        }
    }
    Ok(best[1])
}

/// Zips the remaining arguments, up to the length of the shortest.
fn zip_arguments<'h>(machine: &Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Vec<Vec<Value<'h>>>> {
    let columns = arguments.rest().into_iter().map(|column| machine.heap.items(column)).collect::<Outcome<Vec<_>>>()?;
    let length = columns.iter().map(Vec::len).min().unwrap_or(0);
    if arguments.or_default("strict")? && columns.iter().any(|column| column.len() != length) {
        return raise("ValueError", "the sequences differ in length");
    }
    Ok((0..length).map(|row| columns.iter().map(|column| column[row]).collect()).collect())
}

fn print<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let (heap, values, mut text) = (machine.heap, arguments.rest(), String::new());
    let (separator, end) = (arguments.optional("sep")?.unwrap_or(" "), arguments.optional("end")?.unwrap_or("\n"));
    arguments.skip(&["flush"]);
    for (position, value) in values.into_iter().enumerate() {
        heap.append(&mut text, if position == 0 { "" } else { separator })?;
        heap.append(&mut text, &heap.str(value)?)?;
    }
    text.push_str(end);
    heap.charge_steps(PRINT_STEPS + text.len() / 8)?;
    // A write error on standard error does not fail the script.
    _ = std::io::stderr().write_all(text.as_bytes());
    Ok(Value::None)
}
