//! Source positions and errors.

#![warn(missing_docs)]

mod error;
mod span;

pub use error::{Error, ErrorKind, Result};
pub use span::{SourceFile, Span};
