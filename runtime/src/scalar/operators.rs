//! The operators of expressions.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UnaryOp {
    Neg,
    Not,
    BitNot,
    /// Fortran's parentheses around a floating-point value: the operand is rounded before it is used, and is neither
    /// contracted nor reassociated with the operations around it.
    Parentheses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers truncate towards zero.
    Div,
    /// Fortran's `mod`: the sign of the dividend.
    Rem,
    /// Integer division towards minus infinity.
    FloorDiv,
    /// Fortran's `modulo`: the sign of the divisor.
    FloorMod,
    Pow,
    /// Returns the other operand when one is NaN, as does `Max`. Complex numbers go by their real parts first.
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// Evaluates its right side only when needed, as does `Or`.
    And,
    Or,
    BitAnd,
    BitOr,
    BitXor,
    /// A count of the type's width or more shifts every bit out, in all three shifts.
    ShiftLeft,
    /// Fills with zeros.
    ShiftRight,
    /// Fills with the sign bit.
    ShiftRightSigned,
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}
