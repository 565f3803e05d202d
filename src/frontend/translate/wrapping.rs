//! Integer arithmetic under `-fwrapv`.
//!
//! The IR treats signed arithmetic as exact. A wrapping operation is therefore unsigned arithmetic inside `ior(x, 0)`,
//! which no analysis looks into. The outer operations of a subscript or a loop bound stay exact, and so affine.

use super::Translator;
use crate::ir::{BinaryOp, Expr, ExprKind, Type, Value};

impl Translator<'_> {
    /// `left op right`, with the overflow behavior that the compiler flags select.
    pub(super) fn create_binary(&self, op: BinaryOp, left: Expr, right: Expr) -> Expr {
        let ty = left.ty().promote(right.ty());
        let may_overflow = matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul);
        match ty {
            Type::Int(kind @ (4 | 8)) if may_overflow && self.program.options.dialect.wraps_integers => {
                let [left, right] = [left, right].map(|operand| operand.cast(ty).cast(Type::UInt(kind)));
                Expr::binary(BinaryOp::BitOr, Expr::binary(op, left, right).cast(ty), Expr::constant(Value::Int(0), ty))
            }
            _ => Expr::binary(op, left, right),
        }
    }
}

/// Makes the outermost wrapping operations of `expr` exact.
pub fn remove_wrapping(expr: &Expr) -> Expr {
    if let ExprKind::Binary(BinaryOp::BitOr, signed, zero) = expr.kind()
        && zero.as_int() == Some(0)
        && let ExprKind::Cast(unsigned) = signed.kind()
        && let (Type::UInt(_), ExprKind::Binary(op, left, right)) = (unsigned.ty(), unsigned.kind())
    {
        let restore_sign = |operand: &Expr| match operand.kind() {
            ExprKind::Cast(signed) => remove_wrapping(signed).cast(expr.ty()),
            _ => operand.cast(expr.ty()),
        };
        return Expr::binary(*op, restore_sign(left), restore_sign(right));
    }
    expr.clone()
}
