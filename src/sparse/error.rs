//! Errors in the inputs of sparse operations.

use crate::diag::{Error, ErrorKind, Result};

pub(super) fn create_input_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, message)
}

pub(super) fn check_length(description: &str, actual: usize, expected: usize) -> Result<()> {
    if actual == expected {
        Ok(())
    } else {
        Err(create_input_error(format!("{description} has {actual} entries, but needs {expected}")))
    }
}
