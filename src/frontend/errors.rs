//! Constructors for syntax errors and unsupported-feature errors, and error aggregation.

use rustc_hash::FxHashSet;

use super::ast::Use;
use super::limits::MAX_REPORTED_ERRORS;
use super::source::find_sibling_module_file;
use crate::diag::{Error, ErrorKind, Result, Span};

/// An error for source that is not valid Fortran.
pub fn invalid(message: impl Into<String>, span: &Span) -> Error {
    Error::new(ErrorKind::Syntax, message).at(span)
}

/// An error for valid source that uses a `feature` which kernels do not support.
pub fn unsupported(feature: impl AsRef<str>, span: &Span) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{} cannot be part of a kernel", feature.as_ref())).at(span)
}

/// The source text of `span` in backticks, on one line and shortened, for a message.
pub fn quote_source(span: &Span) -> String {
    const MAX_CHARACTERS: usize = 60;
    let text = span.text().split_whitespace().filter(|word| *word != "&").collect::<Vec<_>>().join(" ");
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

pub fn unsupported_io(keyword: &str, span: &Span) -> Error {
    unsupported(format!("input/output (`{keyword}`)"), span)
}

/// An error for a `use` of a module that no input file defines. Suggests a sibling file that defines it, if any.
pub fn missing_module_error(use_statement: &Use) -> Error {
    let error = invalid(format!("the module `{}` is not among the files", use_statement.module), &use_statement.span);
    match use_statement.span.file().and_then(|file| find_sibling_module_file(file, &use_statement.module)) {
        Some(path) => error.note(format!("name {} too", path.display())),
        None => error.note("name its source file too: fortile does not read .mod files"),
    }
}

/// Combines the distinct `errors` into one `Err`. Returns `Ok` if there are none.
pub fn combine_errors(errors: impl IntoIterator<Item = Error>) -> Result<()> {
    let mut seen = FxHashSet::default();
    let distinct = errors.into_iter().filter(|error| {
        let location = error.spans().next().map(Span::to_string);
        seen.insert((error.message().to_owned(), location))
    });
    distinct.take(MAX_REPORTED_ERRORS).reduce(Error::and).map_or(Ok(()), Err)
}
