//! Errors in the operands of array operations.

use crate::diag::{Error, ErrorKind};

pub(super) fn create_input_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, message)
}
