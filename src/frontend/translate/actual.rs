//! Actual arguments.

use super::operand::{Operand, Status, Storage, create_integer};
use crate::frontend::ast::UnitId;
use crate::ir::{Expr, Name};

#[derive(Clone)]
pub enum Actual {
    /// For an array element, also the whole array and the element's position in it.
    Data(Box<Operand>, Option<(Box<Operand>, Vec<Expr>)>),
    Procedure(UnitId),
}

/// Actual arguments, with their keywords.
pub type Actuals = Vec<(Option<Name>, Actual)>;

impl Actual {
    pub fn from_operand(operand: Operand) -> Self {
        Actual::Data(Box::new(operand), None)
    }

    pub fn as_operand(&self) -> Option<&Operand> {
        if let Actual::Data(operand, _) = self { Some(operand) } else { None }
    }
}

/// The actual argument `null()`.
pub fn create_null_actual() -> Actual {
    Actual::from_operand(Operand {
        storage: Storage::Absent,
        status: Status::Associated(Expr::bool(false)),
        ..create_integer(0).into()
    })
}
