//! The intermediate representation: the loop tree that every frontend builds and every transform rewrites.

#![warn(missing_docs)]

pub mod builder;
mod composition;
mod dialect;
mod eval;
mod expr;
mod interface;
mod kernel;
mod linear;
mod print;
mod region;
mod source_options;
mod text;
mod tree;
mod variable;
mod verifier;

pub use dialect::Dialect;
pub(crate) use dialect::{DebugLines, InitialValues, Kinds};
pub use eval::evaluate;
pub use expr::{Expr, ExprKind, Ref};
pub use fortile_runtime::scalar::{BinaryOp, Intrinsic, Type, UnaryOp, Value};
pub use interface::{
    AllocationStatus, CommonBlock, Composition, Entity, EntityShape, EntityType, Interface, ModuleVariable,
    SavedVariable,
};
pub(crate) use kernel::ProductOrder;
pub use kernel::{AppliedStep, Assumption, Kernel, Rule, Tag};
pub use linear::Linear;
pub use region::{DeclaredBound, Region, StatementRange};
pub(crate) use source_options::CompilerDefaults;
pub use source_options::{HostCompiler, SourceForm, SourceOptions};
pub use text::{TextProperty, TextUsage};
pub use tree::{
    Action, BarrierScope, ColumnBound, Guard, IndependenceAssertion, Loop, Node, Statement, StatementCursor, Timestamp,
    edit_children, map_statements, rewrite_nodes, statements,
};
pub use variable::{Dim, Intent, Layout, Role, Space, Variable};
pub(crate) use verifier::{Verification, verify_nodes};

use crate::diag::{Error, ErrorKind, Result};

/// The name of a variable, loop, rule or statement.
pub type Name = std::sync::Arc<str>;

/// Validates a user-supplied name. Fails unless `text` is an ASCII identifier.
pub fn parse_identifier(text: &str) -> Result<Name> {
    let mut characters = text.chars();
    let has_valid_start = characters.next().is_some_and(|first| first.is_ascii_alphabetic() || first == '_');
    if !has_valid_start || !characters.all(|character| character.is_ascii_alphanumeric() || character == '_') {
        return Err(Error::new(ErrorKind::Input, format!("`{text}` is not a name"))
            .note("a name is made of letters, digits and `_`"));
    }
    Ok(text.into())
}
