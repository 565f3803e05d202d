//! Recognition of reduction updates.

use num_complex::Complex64;

use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, ProductOrder, Statement, Type, Value};

/// An associative and commutative operator, up to rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reduction(pub BinaryOp);

impl Reduction {
    /// Matches `statement` against `x = x op term`, where `term` does not read `x`. The term may read other elements of
    /// the array: those are ordinary reads, whose order is preserved.
    pub fn from_statement(kernel: &Kernel, statement: &Statement) -> Option<(Reduction, Expr)> {
        use BinaryOp::*;
        let (target, value) = (statement.target()?, kernel.expand_rules(statement.value()?));
        let value = value.strip_parentheses();
        let ExprKind::Binary(op, ..) = value.kind() else { return None };
        let op = if *op == Sub { Add } else { *op };
        let is_order_fixed = match op {
            _ if !value.ty().is_floating() => false,
            Add => kernel.strict_fp,
            Mul => kernel.strict_fp || kernel.product_order == ProductOrder::Sequential,
            _ => false,
        };
        if !matches!(op, Add | Mul | Min | Max | And | Or | BitAnd | BitOr | BitXor) || is_order_fixed {
            return None;
        }
        let term = remove_operand(value, &target.clone().load(value.ty()), op)??;
        let subscripts_read_target =
            target.subscripts.iter().any(|subscript| kernel.expand_rules(subscript).reads(&target.variable));
        (!term.loads().contains(&target) && !subscripts_read_target).then_some((Reduction(op), term))
    }

    /// Whether a partial result of type `ty` can overflow or underflow although no sequential result comes close.
    pub fn is_floating_product(self, ty: Type) -> bool {
        self.0 == BinaryOp::Mul && ty.is_floating()
    }

    /// The result of a reduction of no terms. It is the identity, except that an empty sum is +0.
    pub fn get_initial_value(self, ty: Type) -> Expr {
        if self.0 == BinaryOp::Add { Expr::constant(Value::Int(0), ty) } else { self.identity(ty) }
    }

    /// The identity element of the operator for `ty`.
    pub fn identity(self, ty: Type) -> Expr {
        let max_value = match ty {
            Type::UInt(_) => -1,
            _ => i64::MAX >> (64 - 8 * ty.bytes().min(8)),
        };
        let value = match self.0 {
            // `Min` and `Max` return their other operand.
            BinaryOp::Min | BinaryOp::Max if ty.is_floating() => Value::Real(f64::NAN),
            // -0 + +0 is +0, so only -0 keeps the sign of every zero.
            BinaryOp::Add if ty.is_floating() => Value::Complex(Complex64::new(-0.0, -0.0)),
            BinaryOp::Min => Value::Int(max_value),
            BinaryOp::Max => Value::Int(!max_value),
            BinaryOp::Mul | BinaryOp::And => Value::Int(1),
            BinaryOp::BitAnd => Value::Int(-1),
            _ => Value::Int(0),
        };
        Expr::constant(value, ty)
    }
}

/// Removes `operand` from `chain`, a chain of `op`. `None` if it does not occur, `Some(None)` if it is the only
/// operand.
fn remove_operand(chain: &Expr, operand: &Expr, op: BinaryOp) -> Option<Option<Expr>> {
    match chain.kind() {
        _ if chain == operand => Some(None),
        ExprKind::Binary(BinaryOp::Sub, left, right) if op == BinaryOp::Add => {
            Some(Some(remove_operand(left, operand, op)?.map_or_else(|| -right.clone(), |rest| rest - right)))
        }
        ExprKind::Binary(root_op, left, right) if *root_op == op => {
            let (rest, other) = remove_operand(left, operand, op)
                .map(|rest| (rest, right))
                .or_else(|| Some((remove_operand(right, operand, op)?, left)))?;
            Some(Some(rest.map_or_else(|| other.clone(), |rest| Expr::binary(op, rest, other.clone()))))
        }
        _ => None,
    }
}
