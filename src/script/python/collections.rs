//! The methods of lists, tuples, dicts and sets.

use std::cell::RefCell;

use ruff_python_ast::Operator;

use super::builtins;
use super::exception::{Outcome, raise};
use super::value::{Arguments, Interpreter, Table, Value};

pub fn has_method(owner: Value, name: &str) -> bool {
    let methods = match owner {
        Value::Tuple(_) => "count index",
        Value::List(_) => "append clear copy count extend index insert pop remove reverse sort",
        Value::Dict(_) => "clear copy get items keys pop setdefault update values",
        Value::Set(_) => {
            "add clear copy difference discard intersection isdisjoint issubset issuperset pop remove union update"
        }
        _ => return false,
    };
    methods.split(' ').any(|method| method == name)
}

pub fn call_method<'h>(
    machine: &mut Interpreter<'h>,
    owner: Value<'h>,
    arguments: &mut Arguments<'h>,
) -> Outcome<Value<'h>> {
    let heap = machine.heap;
    match (owner, arguments.function) {
        (_, "extend" | "update") => {
            arguments.rest().into_iter().try_for_each(|iterable| heap.extend(owner, iterable))?;
            arguments
                .other_keywords()
                .into_iter()
                .try_for_each(|(name, value)| heap.set_item(owner, Value::Str(name), value))?;
        }
        (_, "count") => {
            let search_value = arguments.required("value")?;
            let matches = heap.items(owner)?.into_iter().map(|item| heap.equal(item, search_value).map(i64::from));
            return matches.sum::<Outcome<i64>>().map(Value::Int);
        }
        (_, "index") | (Value::List(_), "remove") => {
            let search_value = arguments.required("value")?;
            let Some(position) = heap.position_of(owner, search_value)?.map(|position| Value::Int(position as i64))
            else {
                return raise("ValueError", format!("{} is not in the sequence", heap.repr(search_value)?));
            };
            if arguments.function == "index" {
                return Ok(position);
            }
            heap.remove_item(owner, position)?;
        }
        (Value::List(_), "copy") => return heap.list(heap.items(owner)?),
        (Value::List(_), "pop") => return heap.remove_item(owner, arguments.take("index").unwrap_or(Value::Int(-1))),
        (Value::List(items), _) => mutate_list(machine, items, arguments)?,
        (Value::Dict(table) | Value::Set(table), "clear") => table.borrow_mut().entries.clear(),
        (Value::Dict(table), _) => return call_dict_method(table, arguments),
        _ => return call_set_method(owner, arguments),
    }
    Ok(Value::None)
}

fn mutate_list<'h>(
    machine: &mut Interpreter<'h>,
    items: &'h RefCell<Vec<Value<'h>>>,
    arguments: &mut Arguments<'h>,
) -> Outcome<()> {
    let length = items.borrow().len();
    machine.heap.charge_items(0)?;
    machine.heap.charge_steps(if arguments.function == "append" { 0 } else { length / 8 })?;
    match arguments.function {
        "append" => items.borrow_mut().push(arguments.required("item")?),
        "clear" => items.borrow_mut().clear(),
        "reverse" => items.borrow_mut().reverse(),
        "insert" => {
            let index: i64 = arguments.required("index")?;
            let position = if index < 0 { index + length as i64 } else { index }.clamp(0, length as i64);
            items.borrow_mut().insert(position as usize, arguments.required("item")?);
        }
        _ => _ = items.replace(builtins::sorted(machine, Value::List(items), arguments)?),
    }
    Ok(())
}

fn call_dict_method<'h>(table: &'h RefCell<Table<'h>>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let (heap, dict) = (arguments.heap, Value::Dict(table));
    match arguments.function {
        "copy" => return heap.dict(heap.pairs(dict)?),
        "keys" => return heap.set(heap.items(dict)?),
        "values" => return heap.list(heap.pairs(dict)?.into_iter().map(|(_, value)| value).collect()),
        "items" => {
            return heap.list(
                heap.pairs(dict)?.into_iter().map(|(key, value)| heap.tuple(&[key, value])).collect::<Outcome<_>>()?,
            );
        }
        _ => {}
    }
    let (key, default) = (arguments.required("key")?, arguments.take("default"));
    let existing = heap.look_up(table, key)?;
    let value = existing.or(default).unwrap_or(Value::None);
    match arguments.function {
        "pop" if existing.is_some() || default.is_none() => heap.remove_item(dict, key),
        "setdefault" => heap.insert(table, key, value).map(|()| value),
        _ => Ok(value),
    }
}

fn call_set_method<'h>(set: Value<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let heap = arguments.heap;
    let combine = |op, others: Vec<Value<'h>>| {
        others.into_iter().try_fold(heap.set(heap.items(set)?)?, |result, other| {
            heap.binary(op, result, heap.set(heap.items(other)?)?)
        })
    };
    match arguments.function {
        "copy" | "union" => combine(Operator::BitOr, arguments.rest()),
        "intersection" => combine(Operator::BitAnd, arguments.rest()),
        "difference" => combine(Operator::Sub, arguments.rest()),
        "isdisjoint" => Ok(Value::Bool(!combine(Operator::BitAnd, arguments.rest())?.is_true())),
        "issubset" => Ok(Value::Bool(!combine(Operator::Sub, arguments.rest())?.is_true())),
        "issuperset" => heap.is_subset(arguments.required("other")?, set).map(Value::Bool),
        "add" => heap.extend(set, heap.tuple(&[arguments.required("item")?])?).map(|()| Value::None),
        "pop" => match heap.cursor(set)?.next() {
            Some(first) => heap.remove_item(set, first).map(|_| first),
            None => raise("KeyError", "pop from an empty set"),
        },
        method => {
            let item = arguments.required("item")?;
            if method == "remove" || heap.contains(set, item)? { heap.remove_item(set, item) } else { Ok(Value::None) }
        }
    }
}
