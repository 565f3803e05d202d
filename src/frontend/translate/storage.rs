//! The type of a variable to be created, and the context in which it is stored.

use std::sync::Arc;

use super::operand::{Content, Operand, RecordType};
use super::scope::FrameId;
use crate::frontend::ast::DerivedType;
use crate::frontend::flow::VariableKind;
use crate::ir::{Dim, Type};

/// The maximum array rank in Fortran.
pub const MAX_RANK: usize = 15;

#[derive(Clone)]
pub enum DataType<'p> {
    Number(Type),
    Character(Option<usize>),
    Record(Arc<RecordType>, &'p DerivedType),
}

/// The name, kind and enclosing records of a variable to be created.
#[derive(Clone)]
pub struct StorageContext<'a> {
    pub stem: String,
    pub kind: VariableKind,
    pub saved: bool,
    /// For a local variable, the call that declares it.
    pub owner: Option<FrameId>,
    /// The bounds of the arrays of records that it is a component of.
    pub outer_bounds: &'a [Dim],
    /// The types of all enclosing records, both arrays and scalars.
    pub enclosing_types: &'a [&'a DerivedType],
}

impl StorageContext<'_> {
    pub fn new(stem: &str, kind: VariableKind) -> Self {
        Self { stem: stem.to_owned(), kind, saved: false, owner: None, outer_bounds: &[], enclosing_types: &[] }
    }
}

impl DataType<'_> {
    pub fn matches_type(&self, operand: &Operand) -> bool {
        match (self, &operand.content) {
            (DataType::Number(ty), Content::Number(element)) => *ty == element.ty(),
            (DataType::Character(_), Content::Character { .. }) | (DataType::Record(..), Content::Record(..)) => true,
            _ => false,
        }
    }
}
