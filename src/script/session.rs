//! One execution of a script: its predefined variables and its result.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::lp;
use super::python::{Arguments, Code, Extension, Heap, Interpreter, Outcome, Scope, Value, raise};
use super::unit::Unit;
use crate::diag::{Error, ErrorKind, Result, SourceFile};
use crate::ir::Kernel;
use crate::transform::Step;

/// The stack size for the deepest recursion that the script limits allow. Pages are mapped only when used.
const STACK_BYTES: usize = 256 << 20;

pub fn get_parent_directory(file: &SourceFile) -> PathBuf {
    Path::new(file.name()).parent().unwrap_or(Path::new("")).into()
}

/// Adds the `loopy`, `islpy` and `numpy` modules and the members of kernels to the interpreter.
struct LoopyExtension;

impl Extension for LoopyExtension {
    fn define_module<'h>(&self, heap: &'h Heap<'h>, name: &str, names: &'h Scope<'h>) -> Outcome<bool> {
        match name {
            "loopy" => lp::define_loopy(heap, names)?,
            "islpy" => lp::define_islpy(names),
            "numpy" => lp::define_numpy(names),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn get_kernel_attribute<'h>(
        &self,
        heap: &'h Heap<'h>,
        unit: &'h Unit,
        name: &'h str,
    ) -> Outcome<Option<Value<'h>>> {
        lp::kernel_attribute(heap, unit, name)
    }

    fn call_kernel_method<'h>(
        &self,
        machine: &mut Interpreter<'h>,
        unit: &'h Unit,
        arguments: &mut Arguments<'h>,
    ) -> Outcome<Value<'h>> {
        lp::call_kernel_method(machine, unit, arguments)
    }

    fn describe_missing_attribute(&self, module: &str, name: &str, defined_names: Vec<&str>) -> String {
        lp::describe_missing_attribute(module, name, defined_names.into_iter())
    }
}

impl Context<'_> {
    /// Runs the scripts in one namespace, in which `variable` starts as `initial`, and returns its final value.
    pub fn run(&self, scripts: Vec<Code>, variable: &str, initial: Option<Unit>) -> Result<Unit> {
        let end = scripts.last().map(Code::end).unwrap_or_default();
        stacker::grow(STACK_BYTES, || {
            let heap = Heap::default();
            let mut machine = Interpreter::new(&heap, self, &LoopyExtension)?;
            let globals = create_globals(&mut machine)?;
            if let Some(unit) = initial {
                globals.set(variable, heap.unit(unit)?);
            }
            scripts.into_iter().try_for_each(|code| machine.run(code, globals))?;
            let Some(result) = globals.get(variable) else {
                return Err(Error::new(ErrorKind::Script, format!("the script does not set {variable}")).at(&end));
            };
            collect_kernels(&heap, variable, result).map_err(|exception| exception.error.at(&end))
        })
    }
}

fn create_globals<'h>(machine: &mut Interpreter<'h>) -> Outcome<&'h Scope<'h>> {
    let (context, globals) = (machine.context, machine.heap.scope(None)?);
    for (name, text) in context.parameters {
        globals.set(name, parse_parameter(text));
    }
    globals.set("__name__", Value::Str("__main__"));
    globals.set("lp", machine.module("loopy")?);
    globals.set("np", machine.module("numpy")?);
    if let Some(source) = &context.source {
        globals.set("SOURCE", Value::Str(source.text()));
        globals.set("FILENAME", Value::Str(source.name()));
    }
    Ok(globals)
}

/// Parses a `-p` value. Numbers and Booleans may use Python or Fortran syntax.
fn parse_parameter(text: &str) -> Value<'_> {
    let lowercase = text.trim().to_ascii_lowercase();
    match lowercase.as_str() {
        "true" | ".true." => Value::Bool(true),
        "false" | ".false." => Value::Bool(false),
        _ => lowercase
            .parse()
            .map(Value::Int)
            .or_else(|_| lowercase.replace('d', "e").parse().map(Value::Float))
            .unwrap_or(Value::Str(text)),
    }
}

fn collect_kernels<'h>(heap: &'h Heap<'h>, variable: &str, result: Value<'h>) -> Outcome<Unit> {
    let unit = |value| match value {
        Value::Unit(unit) => Ok(unit),
        _ => raise("TypeError", format!("{variable} must be a kernel or a list of kernels, not {}", value.type_name())),
    };
    let values = if let Value::List(_) | Value::Tuple(_) = result { heap.items(result)? } else { vec![result] };
    let merged = Unit::merged(values.into_iter().map(unit).collect::<Outcome<Vec<_>>>()?);
    if merged.names().next().is_none() {
        raise("ValueError", format!("{variable} contains no kernel"))
    } else {
        Ok(merged)
    }
}

/// Runs `script`, which transforms the variable `knl`, such as the printed form of a schedule.
///
/// ```
/// # use fortile::{Kernel, script::replay};
/// let knl = Kernel::from_fortran("subroutine zero(a, n)\n real a(n)\n do i = 1, n\n a(i) = 0\n end do\n end")?;
/// let knl = replay(&knl, "knl = lp.split_iname(knl, 'i', 2**4)")?;
/// assert!(knl.inames().contains("i_inner"));
/// # Ok::<(), fortile::Error>(())
/// ```
pub fn replay(kernel: &Kernel, script: &str) -> Result<Kernel> {
    run_on(kernel, script)?.kernel()
}

/// Returns the steps that [`replay`] applies.
pub fn steps(kernel: &Kernel, script: &str) -> Result<Vec<Step>> {
    Ok(run_on(kernel, script)?.steps()?.into_iter().map(|(step, _)| step.clone()).collect())
}

fn run_on(kernel: &Kernel, script: &str) -> Result<Unit> {
    let code = Code::of_file(&SourceFile::new("<script>", script));
    Context::default().run(vec![code], "knl", Some(Unit::of_kernel(kernel.clone())))
}
