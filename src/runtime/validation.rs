//! Validation of a call's arguments against the plan of a program.

use super::arguments::{Arguments, Data};
use super::error::{create_argument_error, create_input_error};
use super::program::Program;
use super::sizes::Sizes;
use crate::diag::Result;
use crate::ir::{Layout, Name};
use crate::lower::Argument;

/// Performs every check that is possible before the call runs, and returns the values of its scalars.
pub fn validate_arguments(program: &Program, arguments: &Arguments) -> Result<Sizes> {
    let plan = program.plan();
    let find_argument = |name: &Name| plan.arguments.iter().find(|argument| argument.variable.name == *name);
    if let Some((name, _)) = arguments.iter().find(|(name, _)| find_argument(name).is_none()) {
        let names: Vec<&str> = plan.arguments.iter().map(|argument| &*argument.variable.name).collect();
        return Err(create_input_error(format!("`{}` has no argument `{name}`", plan.name))
            .note(format!("its arguments are {}", names.join(", "))));
    }
    let sizes = Sizes::infer(plan, arguments)?;
    let is_missing = |Argument { variable, read, .. }: &&Argument| {
        *read && arguments.get(&variable.name).is_none() && sizes.get(&variable.name).is_none()
    };
    if let Some(argument) = plan.arguments.iter().find(is_missing) {
        return Err(create_argument_error(&argument.variable, "is read, but no value was given for it"));
    }
    let is_unsized =
        |argument: &&Argument| argument.has_data_dependent_extent && arguments.get(&argument.variable.name).is_none();
    if let Some(argument) = plan.arguments.iter().find(is_unsized) {
        return Err(create_argument_error(&argument.variable, "must be passed, because its size depends on the data"));
    }
    program.executable.check_inputs(&sizes.list_inputs(plan)).map_err(|error| program.locate_error(error))?;
    for argument in plan.arguments.iter().filter(|argument| argument.length.is_some()) {
        let variable = &argument.variable;
        let Some(data) = arguments.get(&variable.name) else { continue };
        match (data, &variable.layout) {
            (Data::Host(array), Layout::Padded { .. }) if array.shape() == sizes.shape(argument)? => {}
            (Data::Host(array), Layout::Padded { .. }) => {
                return Err(create_argument_error(
                    variable,
                    format!("was given shape {:?}, but needs {:?}", array.shape(), sizes.shape(argument)?),
                ));
            }
            _ => sizes.check_shape(argument, data.shape())?,
        }
        let Data::Device(array) = data else { continue };
        if array.device() != program.device() {
            return Err(create_argument_error(
                variable,
                format!("is on {:?}, not on {:?}", array.device(), program.device()),
            ));
        }
        if array.ty() != variable.ty {
            return Err(create_argument_error(
                variable,
                format!("is declared {}, but was given {}", variable.ty, array.ty()),
            ));
        }
        let overlaps = |(name, other): &(&Name, &Data)| {
            **name != variable.name && matches!(other, Data::Device(other) if other.shares_memory(array))
        };
        if let Some((other, _)) = arguments.iter().find(overlaps).filter(|_| argument.written) {
            return Err(create_argument_error(variable, format!("is written, and shares its memory with `{other}`")));
        }
    }
    Ok(sizes)
}
