//! Expressions as the arguments of steps.

use std::fmt::{self, Display, Formatter};

use super::notation::{format_expr, parse_expr};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Name};

/// An expression argument of a step.
#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    /// IR over the loops and variables of the kernel, which the step uses as it is.
    Typed(Expr),
    /// Text from a script. Its names and types are resolved against the kernel that the step is applied to.
    Source(String),
}

impl Expression {
    /// The IR of the expression. `bindings` defines names that are not in `kernel`.
    pub(super) fn resolve(&self, kernel: &Kernel, bindings: &[(Name, Expr)]) -> Result<Expr> {
        match self {
            Self::Typed(expr) => Ok(expr.clone()),
            Self::Source(text) => parse_expr(kernel, text, bindings),
        }
    }
}

impl Default for Expression {
    fn default() -> Self {
        Self::Source(String::new())
    }
}

impl From<Expr> for Expression {
    fn from(expr: Expr) -> Self {
        Self::Typed(expr)
    }
}

impl From<&str> for Expression {
    fn from(text: &str) -> Self {
        Self::Source(text.into())
    }
}

impl Display for Expression {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Typed(expr) => f.write_str(&format_expr(expr)),
            Self::Source(text) => f.write_str(text),
        }
    }
}
