//! Limits on the size and nesting depth of the source.

use crate::diag::{Error, ErrorKind, Result, Span};

/// An upper bound on one resource, with its description for error messages.
#[derive(Clone, Copy)]
pub struct Limit {
    pub max: usize,
    description: &'static str,
}

pub const SOURCE_BYTES: Limit = Limit { max: 64 << 20, description: "bytes of source" };
pub const SOURCE_LINES: Limit = Limit { max: 4_000_000, description: "lines of source" };
pub const STATEMENTS: Limit = Limit { max: 1_000_000, description: "statements" };
pub const STATEMENT_BYTES: Limit = Limit { max: 24 << 20, description: "bytes in statements" };
pub const TEXT_LENGTH: Limit = Limit { max: 65_535, description: "characters in a string" };
pub const COMPARED_CHARACTERS: Limit =
    Limit { max: 256, description: "characters in a comparison of string arguments" };
pub const INCLUDE_DEPTH: Limit = Limit { max: 64, description: "nested includes" };
pub const INCLUDES: Limit = Limit { max: 20_000, description: "includes" };
pub const MACRO_DEPTH: Limit = Limit { max: 200, description: "nested macro expansions" };
pub const MACRO_BYTES: Limit = Limit { max: 32 << 20, description: "bytes of macro expansion" };
pub const PARENTHESES: Limit = Limit { max: 200, description: "nested parentheses" };
pub const EXPRESSION_HEIGHT: Limit = Limit { max: 2_000, description: "chained operations in one expression" };
pub const EXPRESSION_SIZE: Limit = Limit { max: 100_000, description: "operations in one call of an intrinsic" };
pub const CONSTRUCT_DEPTH: Limit = Limit { max: 250, description: "nested constructs and calls" };
pub const TYPE_DEPTH: Limit = Limit { max: 32, description: "nested derived types" };
pub const DEFINITION_DEPTH: Limit = Limit { max: 1_000, description: "definitions that depend on each other" };
pub const TABLE_ELEMENTS: Limit = Limit { max: 1 << 20, description: "elements in a constant array" };
pub const OPERATIONS: Limit = Limit { max: 2_000_000, description: "operations in one kernel after inlining" };
/// The maximum number of errors in one report.
pub const MAX_REPORTED_ERRORS: usize = 20;
/// The stack size of the frontend's thread. Recursion within the limits above cannot overflow it.
const STACK_BYTES: usize = 512 << 20;

impl Limit {
    pub fn check(self, amount: usize, span: &Span) -> Result<()> {
        if amount <= self.max { Ok(()) } else { Err(self.error(span)) }
    }

    pub fn error(self, span: &Span) -> Error {
        Error::new(ErrorKind::Limit, format!("the limit of {} {} is exceeded", self.max, self.description)).at(span)
    }
}

/// Runs `action` on a thread with a stack of `STACK_BYTES`, independent of the caller's stack size.
pub fn run_with_large_stack<T: Send>(action: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, action);
        let thread = thread.map_err(|cause| {
            Error::new(ErrorKind::Environment, format!("cannot spawn the frontend thread: {cause}"))
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
