//! Executable statements and constructs.

use std::sync::Arc;

use super::directive::{Clause, Directive};
use super::expression::{Argument, Expr, LoopControl};
use super::scope::Scope;
use crate::diag::{Error, Span};
use crate::ir::Name;

pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
    /// The last line of a construct, or `span` for any other statement.
    pub last_line: Span,
    /// The text of an `InputOutput` or `Rejected` statement, whose operands are not parsed. Empty for other kinds.
    pub unparsed_text: String,
    pub label: Option<u32>,
    /// The name of a construct.
    pub name: Option<Name>,
    /// The serial number, within the file, of an assignment, call or condition.
    pub number: Option<u32>,
    pub tags: Arc<[Name]>,
    /// The executable directives that precede it, outermost first, without their `end` directives.
    pub directives: Vec<Directive>,
}

impl Statement {
    /// The statement lists directly nested in this construct.
    pub fn list_blocks(&self) -> Vec<&[Statement]> {
        match &self.kind {
            StatementKind::If(branches) | StatementKind::Where(branches) => {
                branches.iter().map(|branch| &branch.body[..]).collect()
            }
            StatementKind::Select(_, cases) => cases.iter().map(|case| &case.body[..]).collect(),
            StatementKind::Do(_, body)
            | StatementKind::Forall(_, body)
            | StatementKind::Associate(_, body)
            | StatementKind::Block(_, body) => vec![body],
            _ => vec![],
        }
    }

    pub fn is_output(&self) -> bool {
        matches!(self.kind, StatementKind::InputOutput { keyword: "write" | "print", .. })
    }

    /// The offset in its file of the first of its known directives, or else of its own text.
    pub fn get_start_offset(&self) -> usize {
        let directive = self.directives.iter().find(|directive| !directive.constructs.is_empty());
        directive.map_or(&self.span, |directive| &directive.span).range().start
    }
}

pub enum StatementKind {
    Assign(Expr, Expr),
    /// A pointer assignment. The target is `None` for `null()`.
    PointerAssign(Expr, Option<Expr>),
    Nullify(Vec<Expr>),
    Call(Expr, Vec<Argument>),
    If(Vec<Branch>),
    Where(Vec<Branch>),
    Select(Expr, Vec<Case>),
    Do(LoopKind, Vec<Statement>),
    Forall(ConcurrentHeader, Vec<Statement>),
    Associate(Vec<(Name, Expr)>, Vec<Statement>),
    Block(Box<Scope>, Vec<Statement>),
    Cycle(Option<Name>),
    Exit(Option<Name>),
    Goto(u32),
    ComputedGoto(Vec<u32>, Expr),
    ArithmeticIf(Expr, [u32; 3]),
    Return,
    Stop(Option<Expr>),
    Allocate(Vec<Argument>),
    Deallocate(Vec<Argument>),
    Continue,
    InputOutput {
        keyword: &'static str,
        /// Set only for `write`.
        unit: Option<Expr>,
        /// The string literals in the statement.
        text: String,
    },
    /// A statement that is malformed or unsupported in kernels.
    Rejected(Error),
}

/// One branch of an `if` or a `where`. The last may have no condition.
pub struct Branch {
    pub condition: Option<Expr>,
    pub number: Option<u32>,
    pub body: Vec<Statement>,
}

pub struct Case {
    /// Values and ranges. Empty for `case default`.
    pub values: Vec<Expr>,
    pub body: Vec<Statement>,
}

pub enum LoopKind {
    Counted(LoopControl),
    While(Expr),
    Concurrent(ConcurrentHeader),
    Infinite,
}

/// The header of `forall` and `do concurrent`.
pub struct ConcurrentHeader {
    pub counters: Vec<LoopControl>,
    pub mask: Option<Expr>,
    /// The locality specifiers: `local`, `local_init`, `shared`, `reduce` and `default`.
    pub locality: Vec<Clause>,
}
