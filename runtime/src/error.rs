//! The errors of the runtime.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An argument or a size was refused.
    Input,
    /// The kernel exceeds a limit of the device.
    Limit,
    /// Verification found a difference.
    Mismatch,
    /// A driver, a compiler, the disk or memory failed.
    Environment,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The file and line of the source statement.
    pub location: Option<String>,
    pub notes: Vec<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), location: None, notes: vec![] }
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    pub(crate) fn environment(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Environment, message)
    }

    pub(crate) fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub(crate) fn with_location(self, location: &Option<String>) -> Self {
        Self { location: location.clone(), ..self }
    }

    /// The exit status of a linked program, which equals that of the command.
    pub fn exit_code(&self) -> i32 {
        match self.kind {
            ErrorKind::Mismatch => 1,
            ErrorKind::Input | ErrorKind::Limit => 2,
            ErrorKind::Environment => 3,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.iter().try_for_each(|location| write!(formatter, "{location}: "))?;
        formatter.write_str(&self.message)?;
        self.notes.iter().try_for_each(|note| write!(formatter, "\n  note: {note}"))
    }
}

impl std::error::Error for Error {}
