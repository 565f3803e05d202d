//! Constructors of the errors that this module reports.

use std::fmt::Display;

use crate::diag::{Error, ErrorKind};
use crate::ir::Variable;

pub(super) fn create_input_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, message)
}

pub(super) fn create_environment_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Environment, message)
}

pub(super) fn create_argument_error(variable: &Variable, problem: impl Display) -> Error {
    create_input_error(format!("`{}` {problem}", variable.name)).at(&variable.span)
}
