//! Which integer expressions are never negative, so that C's division is the floored one.

use super::printer::Printer;
use crate::ir::{BinaryOp, Expr, ExprKind, Name, Type};

impl Printer {
    pub fn is_non_negative(&self, expr: &Expr) -> bool {
        use BinaryOp::*;
        match expr.kind() {
            _ if matches!(expr.ty(), Type::UInt(_)) => true,
            ExprKind::Const(_) => expr.as_int().is_some_and(|value| value >= 0),
            ExprKind::GroupId(_) | ExprKind::LocalId(_) => true,
            ExprKind::Iname(name) => self.non_negative_inames.contains(name),
            ExprKind::Binary(op, left, right) if expr.ty() == Type::Index => match op {
                Add | Mul | Div | FloorDiv | Min => self.is_non_negative(left) && self.is_non_negative(right),
                Max | BitAnd => self.is_non_negative(left) || self.is_non_negative(right),
                Rem => self.is_non_negative(left),
                FloorMod => self.is_non_negative(right),
                _ => false,
            },
            _ => false,
        }
    }

    /// Prints the scope of an iname that is at least `lower`.
    pub fn with_iname(&mut self, iname: &Name, lower: &Expr, body: impl FnOnce(&mut Self)) {
        let is_newly_non_negative = self.is_non_negative(lower) && self.non_negative_inames.insert(iname.clone());
        body(self);
        if is_newly_non_negative {
            self.non_negative_inames.remove(iname);
        }
    }
}
