//! `make_kernel` and its declarations.

use super::convert::{Names, Text};
use super::sources::source;
use crate::ir::{Name, Type};
use crate::script::python::{Arguments, Interpreter, Native, Outcome, Value, raise};
use crate::script::unit::Unit;
use crate::transform::notation::{Declaration, KernelText};
use crate::transform::{Assume, FixParameters, SetTemporaryAddressSpace, Step, parse_names};

pub const FUNCTIONS: &[Native] = &[
    Native("make_kernel", make_kernel),
    Native("GlobalArg", |_, a| declare(a, true)),
    Native("ArrayArg", |_, a| declare(a, true)),
    Native("TemporaryVariable", |_, a| declare(a, true)),
    Native("ValueArg", |_, a| declare(a, false)),
    Native("add_dtypes", add_types),
    Native("add_and_infer_dtypes", add_types),
];

/// A declaration stays a record of its arguments until `make_kernel` reads it.
fn declare<'h>(arguments: &mut Arguments<'h>, has_shape: bool) -> Outcome<Value<'h>> {
    let name: &str = arguments.required("name")?;
    let mut fields = vec![("name", Value::Str(name)), ("kind", Value::Str(arguments.function))];
    for parameter in if has_shape { &["dtype", "shape", "order", "address_space"][..] } else { &["dtype"] } {
        fields.push((parameter, arguments.take(parameter).unwrap_or(Value::None)));
    }
    arguments.skip(&["is_input", "is_output", "approximately"]);
    arguments.heap.object("declaration", name, &fields)
}

/// Adds one entry of `kernel_data` to the text. Returns the step that an address space asks for.
fn read_declaration<'h>(arguments: &Arguments<'h>, entry: Value<'h>, text: &mut KernelText) -> Outcome<Option<Step>> {
    let record = match entry {
        Value::None | Value::Str("...") => return Ok(None),
        Value::Str(names) => {
            text.declarations.extend(
                parse_names(names)
                    .into_iter()
                    .filter(|name| &**name != "...")
                    .map(|name| (name, Declaration::default())),
            );
            return Ok(None);
        }
        Value::Object(record) if record.class == "declaration" => record,
        _ => return raise("TypeError", format!("`kernel_data` cannot hold a {}", entry.type_name())),
    };
    let field = |name| record.names.get(name).filter(|value| !matches!(value, Value::None));
    let shape = field("shape").map(|shape| match shape {
        Value::Str(_) => {
            arguments.convert::<Names>("shape", shape).map(|Names(axes)| axes.iter().map(Name::to_string).collect())
        }
        Value::Int(extent) => Ok(vec![extent.to_string()]),
        _ => arguments.convert::<Vec<Text>>("shape", shape).map(|axes| axes.into_iter().map(|axis| axis.0).collect()),
    });
    let declaration = Declaration {
        ty: field("dtype").map(|ty| arguments.convert("dtype", ty)).transpose()?,
        shape: shape.transpose()?,
        column_major: field("order").map(|order| matches!(order, Value::Str("F" | "f"))),
        is_temporary: matches!(field("kind"), Some(Value::Str("TemporaryVariable"))),
    };
    let variables = parse_names(record.text);
    text.declarations.extend(variables.iter().map(|name| (name.clone(), declaration.clone())));
    let space = field("address_space")
        .filter(|_| declaration.is_temporary)
        .map(|space| arguments.convert("address_space", space));
    Ok(space.transpose()?.map(|space| Step::from(SetTemporaryAddressSpace { variables, space })))
}

fn lines(arguments: &mut Arguments, parameter: &str) -> Outcome<Vec<String>> {
    match arguments.required(parameter)? {
        Value::Str(only) => Ok(vec![only.into()]),
        several => arguments.convert(parameter, several),
    }
}

fn make_kernel<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let (domains, instructions) = (lines(arguments, "domains")?, lines(arguments, "instructions")?.join("\n"));
    source(machine, &instructions)?;
    let (mut text, mut steps) = (KernelText { domains, instructions, ..KernelText::default() }, vec![]);
    let entries = match arguments.optional("kernel_data")? {
        Some(names @ Value::Str(_)) => vec![names],
        list => list.map_or(Ok(vec![]), |list| machine.heap.items(list))?,
    };
    for entry in entries {
        steps.extend(read_declaration(arguments, entry, &mut text)?);
    }
    text.name = arguments.optional("name")?;
    text.sequential = arguments.or_default("seq_dependencies")?;
    text.column_major = arguments.optional("default_order")? == Some("F");
    steps.extend(
        arguments
            .optional::<String>("assumptions")?
            .filter(|text| !text.is_empty())
            .map(|condition| Step::from(Assume { condition: condition.as_str().into() })),
    );
    if let Some(fixed) = arguments.optional("fixed_parameters")? {
        let value = |(name, value)| Ok((arguments.convert("a name", name)?, arguments.convert("a value", value)?));
        steps.push(Step::from(FixParameters {
            values: machine.heap.pairs(fixed)?.into_iter().map(value).collect::<Outcome<_>>()?,
        }));
    }
    arguments.skip(&["lang_version", "silenced_warnings", "options", "target", "index_dtype"]);
    let site = machine.call_site();
    machine.heap.unit(steps.iter().try_fold(Unit::of_text(text)?, |unit, step| unit.apply_step(step, &site))?)
}

/// Types a kernel from `make_kernel`. For one from Fortran, it can only confirm the declarations.
fn add_types<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let unit: &Unit = arguments.required("kernel")?;
    let (kernel, mut types) = (unit.kernel()?, Vec::<(Name, Type)>::new());
    source(machine, "")?;
    for (names, ty) in machine.heap.pairs(arguments.required("dtype_dict")?)? {
        for name in arguments.convert::<Names>("a variable", names)?.0 {
            types.push((kernel.find_variable(&name)?, arguments.convert("a type", ty)?));
        }
    }
    let typed = unit.rebuild_with_types(&types)?;
    let kernel = typed.kernel()?;
    match types.iter().find(|(name, ty)| kernel.variables.get(name).is_none_or(|variable| variable.ty != *ty)) {
        Some((name, ty)) => raise("LoopyError", format!("`{name}` is declared with another type than {ty}")),
        None => machine.heap.unit(typed),
    }
}
