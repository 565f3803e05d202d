//! Describes the conditions under which a call runs the original statements instead of its kernel.

use indexmap::IndexSet;

use super::binding::Binding;
use super::procedure::Procedure;
use crate::codegen::Target;
use crate::ir::Kernel;

/// The number of names or source locations that one condition lists.
const MAX_LISTED_ITEMS: usize = 3;

/// The conditions that `binding` tests, with the names of the user's source.
pub fn list_binding_conditions(binding: &Binding) -> Vec<String> {
    let conditions: IndexSet<String> =
        binding.conditions.iter().map(|condition| restore_names(condition, binding)).collect();
    conditions.into_iter().collect()
}

/// Each description completes the phrase "on the host if".
pub fn describe_conditions(
    procedure: &Procedure,
    kernel: &Kernel,
    binding_conditions: Vec<String>,
    target: Target,
) -> Vec<String> {
    let mut descriptions = vec![];
    descriptions.extend(join_items(binding_conditions.iter().map(|condition| negate(condition)), ", or "));

    let arrays: Vec<_> = procedure.plan.arguments.iter().filter(|argument| !argument.variable.is_scalar()).collect();
    let used_count = arrays.iter().filter(|array| array.read || array.written).count();
    let written =
        arrays.iter().filter(|array| array.written && used_count > 1).map(|array| array.variable.name.to_string());
    descriptions.extend(join_items(written, ", ").map(|names| format!("another array overlaps {names}")));

    let measured = procedure.summary.inspector.as_ref().map_or(&[][..], |inspector| &inspector.measured_arguments);
    let unbounded = procedure.plan.arguments.iter().enumerate().filter(|(index, array)| {
        array.has_data_dependent_extent && !measured.contains(index) && (target != Target::C || procedure.restarts)
    });
    let names = join_items(unbounded.map(|(_, array)| array.variable.name.to_string()), ", ");
    descriptions.extend(names.map(|names| format!("data decides the reach of {names}, and it is not kept")));

    let statements = kernel.statements();
    for (is_io, description) in [(true, "input/output"), (false, "a stop")] {
        let stops = statements.iter().map(|cursor| cursor.statement).filter(|statement| statement.target().is_none());
        let locations: IndexSet<String> =
            stops.filter(|stop| stop.stops_at_io() == is_io).map(|stop| stop.span.to_string()).collect();
        descriptions
            .extend(join_items(locations, ", ").map(|locations| format!("it reaches {description} at {locations}")));
    }
    descriptions
}

fn negate(condition: &str) -> String {
    let is_simple = !condition.contains(".and.") && !condition.contains(".or.");
    match (condition.strip_prefix(".not. "), condition.split_once(" == ")) {
        (Some(negated), None) if is_simple => negated.to_owned(),
        (None, Some((left, right))) if is_simple => format!("{left} /= {right}"),
        (None, None) if condition.ends_with(')') && !condition.contains(' ') => format!("not {condition}"),
        _ => format!("not ({condition})"),
    }
}

/// `None` if there is no item.
fn join_items(items: impl IntoIterator<Item = String>, separator: &str) -> Option<String> {
    let mut items: Vec<String> = items.into_iter().collect();
    if let Some(omitted_count @ 2..) = items.len().checked_sub(MAX_LISTED_ITEMS) {
        items.splice(MAX_LISTED_ITEMS.., [format!("{omitted_count} more")]);
    }
    (!items.is_empty()).then(|| items.join(separator))
}

/// Replaces each name that `binding` imports under an alias by its original spelling.
fn restore_names(condition: &str, binding: &Binding) -> String {
    let only_lists = binding.declarations.iter().filter_map(|line| Some(line.split_once("only: ")?.1));
    let renames: Vec<(&str, &str)> =
        only_lists.flat_map(|list| list.split(", ")).filter_map(|rename| rename.split_once(" => ")).collect();
    let is_name_character = |character: char| character.is_alphanumeric() || character == '_';
    let restore_name = |piece: &str| {
        let name = piece.trim_end_matches(|character| !is_name_character(character));
        let original = renames.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, original)| original);
        format!("{original}{}", &piece[name.len()..])
    };
    condition.split_inclusive(|character| !is_name_character(character)).map(restore_name).collect()
}
