//! The error type of the crate, and its rendering.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::Span;

/// A result whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error, which determines the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The source is malformed.
    Syntax,
    /// The source is valid, but fortile cannot translate it.
    Unsupported,
    /// A documented limit on size, nesting depth or work was exceeded.
    Limit,
    /// A script failed.
    Script,
    /// A transform does not apply to this kernel.
    Transform,
    /// A transform would change the result.
    Illegal,
    /// A transform could not be proved to preserve the result.
    Unproved,
    /// An argument, a size or an input file is invalid.
    Input,
    /// The transformed kernel and the reference disagree.
    Mismatch,
    /// A driver, a compiler, the disk or memory failed.
    Environment,
    /// An invariant of the compiler was violated.
    Internal,
}

/// An error message with labeled source locations and notes.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    labels: Vec<(Span, String)>,
    notes: Vec<String>,
    others: Vec<Error>,
}

impl Error {
    /// Creates an error without source locations or notes.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { kind, message, labels: vec![], notes: vec![], others: vec![] }))
    }

    /// Adds the source location `span`.
    pub fn at(self, span: &Span) -> Self {
        self.label(span, "")
    }

    /// Adds the source location `span` with the annotation `text`.
    pub fn label(mut self, span: &Span, text: impl Into<String>) -> Self {
        if span.file().is_some() {
            self.0.labels.push((span.clone(), text.into()));
        }
        self
    }

    /// Appends the note `text`.
    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.0.notes.push(text.into());
        self
    }

    /// Reports a further, independent error in the same run.
    pub fn and(mut self, other: Error) -> Self {
        self.0.others.push(other);
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// The category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The primary message, without labels or notes.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The source locations, in the order in which they were added.
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.0.labels.iter().map(|(span, _)| span)
    }

    /// The status with which the command exits.
    pub fn exit_code(&self) -> u8 {
        match self.0.kind {
            ErrorKind::Mismatch => 1,
            ErrorKind::Environment => 3,
            _ => 2,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.0.message));
        for (span, text) in &self.0.labels {
            let (Some(file), Some(line)) = (span.file(), span.line()) else { continue };
            let line_range = file.line_range(line);
            let end = span.range().end.min(line_range.end);
            let annotated_range = span.range().start.min(end) - line_range.start..end - line_range.start;
            let label = Some(text.as_str()).filter(|text| !text.is_empty());
            let snippet = Snippet::source(&file.text()[line_range]).line_start(line).path(file.name());
            group = group.element(snippet.annotation(AnnotationKind::Primary.span(annotated_range).label(label)));
        }
        group = group.elements(self.0.notes.iter().map(|note| Level::NOTE.message(note)));
        f.write_str(&Renderer::plain().render(&[group]))?;
        self.0.others.iter().try_for_each(|other| write!(f, "\n\n{other}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Drops the runtime's source location. The caller may add it as a span.
impl From<fortile_runtime::Error> for Error {
    fn from(error: fortile_runtime::Error) -> Self {
        let kind = match error.kind {
            fortile_runtime::ErrorKind::Input => ErrorKind::Input,
            fortile_runtime::ErrorKind::Limit => ErrorKind::Limit,
            fortile_runtime::ErrorKind::Mismatch => ErrorKind::Mismatch,
            fortile_runtime::ErrorKind::Environment => ErrorKind::Environment,
        };
        error.notes.into_iter().fold(Self::new(kind, error.message), Self::note)
    }
}
