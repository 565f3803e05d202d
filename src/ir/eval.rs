//! Evaluation of expressions on the host.

use fortile_runtime::scalar::{apply_binary, apply_cast, apply_intrinsic, apply_unary};

use super::{Expr, ExprKind, Value};

/// The value of an expression, given the values of its inames and variable references.
///
/// `None` when `leaf` does not know a value, on integer division by zero, and on overflow of an `Index`.
pub fn evaluate(expr: &Expr, leaf: &dyn Fn(&Expr) -> Option<Value>) -> Option<Value> {
    let value = |operand| evaluate(operand, leaf);
    let result = match expr.kind() {
        ExprKind::Const(value) => *value,
        ExprKind::Cast(operand) => apply_cast(value(operand)?, operand.ty(), expr.ty()),
        ExprKind::Select(condition, if_true, if_false) => {
            value(if value(condition)?.as_bool() { if_true } else { if_false })?
        }
        ExprKind::Unary(op, operand) => apply_unary(*op, value(operand)?),
        ExprKind::Binary(op, left, right) => apply_binary(*op, value(left)?, || value(right), left.ty())?,
        ExprKind::Call(function, arguments) => {
            let values: Vec<Value> = arguments.iter().map(value).collect::<Option<_>>()?;
            apply_intrinsic(*function, &values, arguments.first()?.ty())?
        }
        _ => leaf(expr)?,
    };
    Some(result.convert(expr.ty()))
}
