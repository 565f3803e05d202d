//! The functions of loopy that have no effect here, because the compiler does their work itself.

use std::io::Write;

use super::TRANSFORM_STEPS;
use crate::script::python::{Arguments, Interpreter, Native, Outcome, Value, raise};
use crate::script::unit::Unit;
use crate::transform::Match;

pub const FUNCTIONS: &[Native] = &[
    Native("add_dependency", |machine, arguments| {
        check_matches(machine, arguments, &[], &["insn_match", "depends_on"], &[])
    }),
    Native("add_nosync", |machine, arguments| {
        check_matches(machine, arguments, &["scope"], &["source", "sink"], &["bidirectional", "force", "empty_ok"])
    }),
    Native("set_instruction_priority", |machine, arguments| {
        check_matches(machine, arguments, &[], &["insn_match"], &["priority"])
    }),
    Native("set_options", set_options),
    Native("remove_unused_inames", |_, arguments| return_kernel(arguments, &["inames"])),
    Native("make_reduction_inames_unique", |_, arguments| return_kernel(arguments, &["inames", "within"])),
    Native("split_reduction_inward", |_, arguments| return_kernel(arguments, &["inames", "within"])),
    Native("split_reduction_outward", |_, arguments| return_kernel(arguments, &["inames", "within"])),
    Native("realize_reduction", |_, arguments| {
        return_kernel(
            arguments,
            &["insn_id_filter", "unknown_types_ok", "automagic_scans_ok", "force_scan", "force_outer_iname_for_scan"],
        )
    }),
    Native("remove_unused_arguments", |_, arguments| return_kernel(arguments, &[])),
    Native("allocate_temporaries_for_base_storage", |_, arguments| {
        return_kernel(arguments, &["only_address_space", "aliased", "max_nbytes"])
    }),
    Native("save_and_reload_temporaries", |_, arguments| return_kernel(arguments, &["entrypoint"])),
    Native("preprocess_kernel", |_, arguments| return_kernel(arguments, &["device"])),
    Native("preprocess_program", |_, arguments| return_kernel(arguments, &[])),
    Native("linearize", |_, arguments| return_kernel(arguments, &[])),
    Native("infer_unknown_types", |_, arguments| return_kernel(arguments, &["expect_completion"])),
    Native("simplify_indices", |_, arguments| return_kernel(arguments, &[])),
    Native("specialize_fortran_division", |_, arguments| return_kernel(arguments, &[])),
];

/// Returns the argument `kernel` unchanged, and ignores `parameters`.
fn return_kernel<'h>(arguments: &mut Arguments<'h>, parameters: &[&str]) -> Outcome<Value<'h>> {
    let unit = arguments.required("kernel")?;
    arguments.skip(parameters);
    Ok(Value::Unit(unit))
}

/// loopy's options that control its output and its own checks, none of which changes a result.
const IGNORED_OPTIONS: &str = "allow_fp_reordering allow_terminal_colors annotate_inames check_dep_resolution \
    cl_exec_manage_array_events disable_global_barriers edit_code enforce_array_bounds enforce_variable_access_ordered \
    ignore_boostable_into insert_gbarriers no_numpy return_dict skip_arg_checks trace_assignment_values \
    trace_assignments write_cl write_code write_wrapper";

/// Takes keywords, or one string such as `"write_code=1, no_numpy"`.
fn set_options<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let unit = arguments.required("kernel")?;
    let option_names = arguments.or_default::<&str>("options")?.split(',').filter_map(|item| item.split('=').next());
    let keywords = arguments.other_keywords().into_iter().filter(|(_, value)| value.is_true()).map(|(name, _)| name);
    for name in option_names.map(str::trim).filter(|name| !name.is_empty()).chain(keywords) {
        machine.heap.charge_steps(TRANSFORM_STEPS)?;
        if matches!(name, "build_options" | "cl_build_options") {
            let call_site = machine.call_site();
            _ = writeln!(
                std::io::stderr(),
                "warning: {call_site}: `{name}` is not passed on, since a compiler's flags can change results"
            );
        } else if !IGNORED_OPTIONS.split_whitespace().any(|option| option == name) {
            return raise("ValueError", format!("there is no option `{name}`"));
        }
    }
    Ok(Value::Unit(unit))
}

/// An annotation that the dependence analysis makes redundant. Each parameter in `matches` must match a statement.
/// The parameters `before` and `after` them are ignored.
fn check_matches<'h>(
    machine: &mut Interpreter<'h>,
    arguments: &mut Arguments<'h>,
    before: &[&str],
    matches: &[&str],
    after: &[&str],
) -> Outcome<Value<'h>> {
    machine.heap.charge_steps(TRANSFORM_STEPS)?;
    let unit: &Unit = arguments.required("kernel")?;
    arguments.skip(before);
    let mut filters = vec![];
    for name in matches {
        filters.push(match arguments.required(name)? {
            Value::Str(id) if !id.is_empty() && !id.contains(':') => Match::Id(id.into()),
            other => arguments.convert(name, other)?,
        });
    }
    let empty_ok = arguments.keyword("empty_ok").is_some_and(Value::is_true);
    arguments.skip(after);
    let kernels = unit.kernels()?;
    match filters.iter().find(|filter| kernels.iter().all(|kernel| kernel.matching(filter).is_empty())) {
        Some(filter) if !empty_ok => raise("LoopyError", format!("no statement matches `{filter}`")),
        _ => Ok(Value::Unit(unit)),
    }
}
