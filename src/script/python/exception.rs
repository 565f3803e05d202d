//! Python exceptions, which are converted to [`Error`] when they propagate out of the script.

use crate::diag::{Error, ErrorKind, Span};

pub type Outcome<T> = Result<T, Exception>;

/// The classes that a script can raise and catch by name.
pub const CLASSES: &[&str] = &[
    "Exception",
    "AssertionError",
    "AttributeError",
    "ImportError",
    "IndexError",
    "KeyError",
    "NameError",
    "NotImplementedError",
    "OverflowError",
    "RuntimeError",
    "StopIteration",
    "TypeError",
    "ValueError",
    "ZeroDivisionError",
];

/// The maximum number of source locations in one error: its origin, followed by the enclosing calls.
const MAX_TRACEBACK_DEPTH: usize = 4;

#[derive(Clone)]
pub struct Exception {
    pub class: &'static str,
    pub error: Error,
    traceback_depth: usize,
}

pub fn raise<T>(class: &'static str, message: impl AsRef<str>) -> Outcome<T> {
    Err(Exception::new(class, message.as_ref()))
}

/// Returns a limit error, which the script cannot catch.
pub fn raise_limit_error<T>(message: impl Into<String>) -> Outcome<T> {
    Err(Error::new(ErrorKind::Limit, message).into())
}

pub fn unsupported<T>(feature: &str) -> Outcome<T> {
    Err(Error::new(ErrorKind::Unsupported, format!("scripts cannot use {feature}")).into())
}

impl Exception {
    pub fn new(class: &'static str, message: &str) -> Self {
        let text = if message.is_empty() { class.into() } else { format!("{class}: {message}") };
        Self { class, error: Error::new(ErrorKind::Script, text), traceback_depth: 0 }
    }

    /// Returns the result of `str()` on the exception.
    pub fn message(&self) -> &str {
        let text = self.error.message();
        text.strip_prefix(self.class).map_or(text, |rest| rest.trim_start_matches(": "))
    }

    pub fn can_be_caught(&self) -> bool {
        !matches!(self.error.kind(), ErrorKind::Limit | ErrorKind::Unsupported | ErrorKind::Environment)
    }

    /// Records `span` as the origin, unless an inner location has been recorded.
    pub fn with_origin(self, span: impl FnOnce() -> Span) -> Self {
        if self.traceback_depth == 0 { self.with_caller(&span(), "") } else { self }
    }

    pub fn with_caller(self, span: &Span, label: &str) -> Self {
        if self.traceback_depth >= MAX_TRACEBACK_DEPTH {
            return self;
        }
        let label = if self.traceback_depth == 0 { "" } else { label };
        let is_duplicate = self.error.spans().any(|existing| existing.to_string() == span.to_string());
        let error = if is_duplicate { self.error } else { self.error.label(span, label) };
        Self { error, traceback_depth: self.traceback_depth + 1, ..self }
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self { class: "LoopyError", error, traceback_depth: 0 }
    }
}

impl From<Exception> for Error {
    fn from(exception: Exception) -> Self {
        exception.error
    }
}
