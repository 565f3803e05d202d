//! A procedure of a library.

use super::summary::CallSummary;
use crate::diag::{Error, ErrorKind, Span};
use crate::ir::{Interface, Name};
use crate::lower::{Argument, Plan};

/// One built procedure, or one region of a procedure.
pub struct Procedure<'a> {
    pub plan: &'a Plan,
    /// `None` when no single Fortran procedure means the same, as after fusion.
    pub interface: Option<&'a Interface>,
    pub span: Span,
    /// For messages.
    pub title: String,
    /// The name of its C function, and of its procedure in the library's module.
    pub symbol: String,
    pub glue: String,
    pub summary: &'a CallSummary,
    /// A call may reach input/output, and must then restart on the host.
    pub restarts: bool,
}

pub fn banner() -> &'static str {
    "Written by `fortile build`. Change the original source, not this file."
}

impl Procedure<'_> {
    pub(super) fn argument(&self, name: &Name) -> Option<&Argument> {
        self.plan.arguments.iter().find(|argument| argument.variable.name == *name)
    }

    pub(super) fn is_in_common(&self, name: &Name) -> bool {
        let blocks = self.interface.iter().flat_map(|interface| &interface.common_blocks);
        blocks.flat_map(|block| &block.members).any(|member| member.variable.as_ref() == Some(name))
    }

    pub(super) fn create_error(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Unsupported, format!("`{}` cannot be built: {cause}", self.title)).at(&self.span)
    }
}
