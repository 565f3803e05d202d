//! The syntax tree: program units, their scopes and their statements.

mod directive;
mod expression;
mod scope;
mod statement;

use rustc_hash::FxHashMap;

use crate::diag::Span;
use crate::ir::Name;

pub use self::directive::{Clause, Directive};
pub use self::expression::{Argument, Expr, ExprKind, LoopControl, Operator, TypeSpec};
pub use self::scope::{Binding, DataSet, DerivedType, Scope, Symbol, UnitId, Use};
pub use self::statement::{Branch, Case, ConcurrentHeader, LoopKind, Statement, StatementKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitKind {
    /// A main program, block data or a submodule. Never translated to a kernel.
    Main,
    Module,
    Subroutine,
    Function,
}

/// A main program, a module or a procedure.
pub struct Unit {
    pub kind: UnitKind,
    pub name: Name,
    pub span: Span,
    pub host: Option<UnitId>,
    /// The index of its file in the program's sources.
    pub file: usize,
    pub dummies: Vec<Name>,
    pub result: Option<Name>,
    pub elemental: bool,
    pub binding: Option<String>,
    pub scope: Scope,
    pub body: Vec<Statement>,
    /// The `contains` or `end` that follows the body, and its label.
    pub end_statement: (Span, Option<u32>),
    /// The names that its expressions and calls reference. The value is true if a reference has an argument list.
    pub referenced_names: FxHashMap<Name, bool>,
}

impl Unit {
    pub fn is_procedure(&self) -> bool {
        matches!(self.kind, UnitKind::Subroutine | UnitKind::Function)
    }
}
