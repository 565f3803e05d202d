//! The functions that make kernels and combine them.

use super::TRANSFORM_STEPS;
use crate::diag::SourceFile;
use crate::frontend::{Program, c_preprocess};
use crate::ir::{Kernel, Name, SourceForm, SourceOptions};
use crate::script::python::{Arguments, Interpreter, Native, Outcome, Value, raise};
use crate::script::unit::Unit;
use crate::transform::fuse_kernels;

/// The evaluation steps charged for parsing a source: a constant, plus one per `SOURCE_BYTES_PER_STEP`.
const SOURCE_STEPS: usize = 10_000;
const SOURCE_BYTES_PER_STEP: usize = 16;
/// Approximate bytes of syntax tree per byte of source.
const PARSED_BYTES_PER_BYTE: usize = 32;

pub const FUNCTIONS: &[Native] = &[
    Native("c_preprocess", preprocess),
    Native("parse_fortran", parse),
    Native("fuse_kernels", fuse),
    Native("merge", |m, a| {
        let units: Vec<&Unit> = a.required("translation_units")?;
        m.heap.unit(units.into_iter().try_fold(Unit::default(), |all, unit| all.with_members(unit))?)
    }),
    Native("make_program", |_, a| a.required("kernel").map(Value::Unit)),
    Native("inline_callable_kernel", |_, a| {
        let unit: &Unit = a.required("translation_unit")?;
        unit.member(a.required("function_name")?)?;
        Ok(Value::Unit(unit))
    }),
];

/// Charges the parsing of a source against the script's budget.
pub(super) fn source<'a>(machine: &Interpreter, text: &'a str) -> Outcome<&'a str> {
    machine.heap.charge(text.len())?;
    machine.heap.charge_steps(SOURCE_STEPS + text.len() / SOURCE_BYTES_PER_STEP).map(|()| text)
}

fn filename<'h>(machine: &Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<&'h str> {
    let own = machine.context.source.as_ref().map_or("<source>", |file| file.name());
    Ok(arguments.optional("filename")?.unwrap_or(own))
}

/// Splits `NAME value`, `NAME=value` or `NAME(x, y) value`.
fn definition(text: &str) -> (String, String) {
    let text = text.trim();
    let name = text.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(text.len());
    let head = if text[name..].starts_with('(') { text.find(')').map_or(text.len(), |index| index + 1) } else { name };
    let (head, value) = text.split_at(head);
    (head.into(), value.strip_prefix('=').unwrap_or(value).trim().into())
}

fn preprocess<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let (text, mut options) = (source(machine, arguments.required("source")?)?, machine.context.options.clone());
    options.defines.extend(arguments.or_default::<Vec<&str>>("defines")?.into_iter().map(definition));
    let filename = filename(machine, arguments)?;
    options.include_dirs.extend(arguments.or_default::<Vec<&str>>("include_paths")?.into_iter().map(Into::into));
    machine.heap.string(c_preprocess(text, filename, &options)?)
}

fn parse<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let (context, text) = (machine.context, source(machine, arguments.required("source")?)?);
    let bytes = text.len() + context.others.iter().map(|other| other.text().len()).sum::<usize>();
    machine.heap.charge(bytes.saturating_mul(PARSED_BYTES_PER_BYTE))?;
    let file = SourceFile::new(filename(machine, arguments)?, text);
    let form = arguments.optional("free_form")?.map(|free| if free { SourceForm::Free } else { SourceForm::Fixed });
    arguments.skip(&["strict", "seq_dependencies", "auto_dependencies", "target"]);
    let drops_unused = arguments.optional("drop_unused")?.unwrap_or(false);
    let options = SourceOptions {
        open_parameters: true,
        drops_unused,
        form: form.or(context.options.form),
        ..context.options.clone()
    };
    let program = Program::from_sources([file].into_iter().chain(context.others.iter().cloned()).collect(), &options)?;
    machine.heap.unit(Unit::of_program(program, context.kernel, context.strict_fp))
}

fn fuse<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let units: Vec<&Unit> = arguments.required("kernels")?;
    let kernels = units.into_iter().map(Unit::kernels).collect::<crate::Result<Vec<_>>>()?.concat();
    let suffixes: Vec<Name> = arguments.or_default("suffixes")?;
    for flow in arguments.or_default::<Vec<Vec<Value>>>("data_flow")? {
        let [Value::Str(variable), Value::Int(from), Value::Int(to)] = flow[..] else {
            return raise("TypeError", "each entry of `data_flow` is (variable, from, to)");
        };
        let has = |kernel: &Kernel| kernel.find_variable(variable).is_ok();
        if ![from, to]
            .iter()
            .all(|index| usize::try_from(*index).ok().and_then(|index| kernels.get(index)).is_some_and(has))
        {
            return raise("LoopyError", format!("kernels {from} and {to} do not both have a variable `{variable}`"));
        } else if from > to {
            return raise(
                "LoopyError",
                format!("fused kernels run in the order given, so list the one that makes `{variable}` first"),
            );
        }
    }
    machine.heap.charge_steps(kernels.iter().map(|kernel| TRANSFORM_STEPS * (1 + kernel.statements().len())).sum())?;
    machine.heap.unit(Unit::of_kernel(fuse_kernels(&kernels, &suffixes)?))
}
