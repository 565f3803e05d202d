//! Reports on standard output, and warnings on standard error.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::diag::{Error, ErrorKind, Result};

/// Prints a report in the form that the user asked for.
#[derive(Clone, Copy)]
pub struct Printer {
    pub json: bool,
}

impl Printer {
    pub fn report(self, text: impl Display, fields: &impl Serialize) -> Result<()> {
        if self.json { print(serde_json::to_string_pretty(fields).map_err(create_write_error)?) } else { print(text) }
    }
}

/// Writes `text` to standard output. A broken pipe is not an error.
pub fn print(text: impl Display) -> Result<()> {
    let text = text.to_string();
    let terminator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    match write!(io::stdout().lock(), "{text}{terminator}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(create_write_error(cause)),
        _ => Ok(()),
    }
}

pub fn warn(text: impl Display) {
    writeln!(io::stderr(), "{text}").ok();
}

fn create_write_error(cause: impl Display) -> Error {
    Error::new(ErrorKind::Environment, format!("cannot write the report: {cause}"))
}

pub fn create_input_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, message)
}
