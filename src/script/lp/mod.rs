//! The modules that scripts import: `loopy`, and as much of `islpy` and `numpy` as transforms need.

mod composite;
mod convert;
mod inspect;
mod no_ops;
mod notation;
mod sources;
mod transforms;

pub use inspect::{call_kernel_method, kernel_attribute};

use super::python::{Arguments, Heap, Interpreter, Native, Outcome, Scope, Value, raise};
use super::unit::Unit;
use crate::transform::Step;
use crate::transform::notation::type_named;

/// The evaluation steps that one transform is charged against the script's budget.
const TRANSFORM_STEPS: usize = 200;

/// The unsupported transforms of loopy, each with the reason or an alternative.
const MISSING: &[(&str, &str)] = &[
    ("add_inames_to_insn remove_inames_from_insn", "it changes how often a statement runs"),
    (
        "map_instructions remove_instructions remove_predicates_from_insn",
        "it changes what the program computes; edit the Fortran",
    ),
    ("change_arg_to_image", "arrays are always plain buffers"),
    ("concatenate_arrays", "each array has storage of its own"),
    ("find_padding_multiple", "pass the alignment to add_padding"),
    ("get_op_map get_mem_access_map get_synchronization_map", "`fortile explain` and `fortile bench` show the counts"),
    ("register_callable", "a kernel calls only Fortran procedures and intrinsics"),
    ("rename_callable pack_and_unpack_args_for_call", "every call is inlined"),
    ("get_kennedy_unweighted_fusion_candidates", "name the loops to fuse with rename_iname"),
    ("unprivatize_temporaries_with_inames", "go back to the kernel from before privatize_temporaries_with_inames"),
    (
        "auto_test_vs_ref generate_code generate_code_v2",
        "a script only transforms; use `fortile check` or `fortile gen`",
    ),
];

/// Reads steps from the arguments after the kernel, and applies them to `unit`.
fn apply_steps<'h>(
    machine: &mut Interpreter<'h>,
    unit: &Unit,
    arguments: &mut Arguments<'h>,
    read: impl FnOnce(&mut Arguments<'h>) -> Outcome<Vec<Step>>,
) -> Outcome<Value<'h>> {
    let mut unit = unit.clone();
    let steps = read(arguments)?;
    arguments.finish()?;
    for step in steps {
        machine.heap.charge_steps(TRANSFORM_STEPS * unit.entry_names().count())?;
        unit = unit.apply_step(&step, &machine.call_site())?;
    }
    machine.heap.unit(unit)
}

pub fn define_loopy<'h>(heap: &'h Heap<'h>, names: &'h Scope<'h>) -> Outcome<()> {
    for functions in [
        sources::FUNCTIONS,
        notation::FUNCTIONS,
        transforms::FUNCTIONS.as_slice(),
        composite::FUNCTIONS,
        no_ops::FUNCTIONS,
        inspect::FUNCTIONS,
    ] {
        names.define(functions);
    }
    for (alias, name) in [
        ("set_loop_priority", "prioritize_loops"),
        ("set_temporary_scope", "set_temporary_address_space"),
        ("tag_data_axes", "tag_array_axes"),
        ("set_array_dim_names", "set_array_axis_names"),
        ("split_arg_axis", "split_array_dim"),
    ] {
        names.set(alias, names.get(name).unwrap_or(Value::None));
    }
    let spaces = [("PRIVATE", "private"), ("LOCAL", "local"), ("GLOBAL", "global")];
    let spaces = heap.object("enum", "AddressSpace", &spaces.map(|(name, space)| (name, Value::Str(space))))?;
    names.set("AddressSpace", spaces);
    names.set("temp_var_scope", spaces);
    names.set("auto", Value::None);
    names.set("LoopyError", Value::ExceptionClass("LoopyError"));
    names.set("LOOPY_USE_LANGUAGE_VERSION_2018_2", heap.tuple(&[Value::Int(2018), Value::Int(2)])?);
    Ok(())
}

/// Sets and maps stay text until a transform reads them against its kernel.
pub fn define_islpy(names: &Scope) {
    fn text<'h>(_: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
        arguments.required("text").map(Value::Str)
    }
    names.define(&[Native("BasicMap", text), Native("Map", text), Native("BasicSet", text), Native("Set", text)]);
}

const DTYPES: &[Native] = &[
    Native("bool", number),
    Native("int8", number),
    Native("int16", number),
    Native("int32", number),
    Native("int64", number),
    Native("uint8", number),
    Native("uint16", number),
    Native("uint32", number),
    Native("uint64", number),
    Native("float32", number),
    Native("float64", number),
    Native("complex64", number),
    Native("complex128", number),
];

/// `np.float32(0.1)` and its like.
fn number<'h>(_: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let value: crate::ir::Value = arguments.required("value")?;
    match type_named(arguments.function).map(|ty| value.convert(ty)) {
        Some(crate::ir::Value::Bool(value)) => Ok(Value::Bool(value)),
        Some(crate::ir::Value::Int(value)) => Ok(Value::Int(value)),
        Some(crate::ir::Value::Real(value)) => Ok(Value::Float(value)),
        _ => raise("TypeError", "a script has no complex numbers"),
    }
}

fn dtype<'h>(ty: crate::ir::Type) -> Value<'h> {
    let name = if ty == crate::ir::Type::Index { "int64".into() } else { ty.to_string() };
    DTYPES.iter().find(|native| native.0 == name).map_or(Value::None, Value::Native)
}

pub fn define_numpy(names: &Scope) {
    names.define(DTYPES);
    names.define(&[Native("dtype", |_, arguments| arguments.required("dtype").map(dtype))]);
    names.set("pi", Value::Float(std::f64::consts::PI));
}

/// The error message for the undefined attribute `name` of `module`, with the reason or the nearest defined name.
pub fn describe_missing_attribute<'a>(
    module: &str,
    name: &str,
    defined_names: impl Iterator<Item = &'a str>,
) -> String {
    let missing =
        MISSING.iter().find(|(names, _)| module == "loopy" && names.split(' ').any(|missing| missing == name));
    let closest =
        defined_names.map(|defined_names| (strsim::damerau_levenshtein(name, defined_names), defined_names)).min();
    match (missing, closest) {
        (Some((_, reason)), _) => format!("`{name}` is not available: {reason}"),
        (None, Some((..=3, closest))) => format!("{module} has no `{name}`; did you mean `{closest}`?"),
        _ => format!("{module} has no `{name}`"),
    }
}
