//! Giving a value to a name that the Fortran source leaves undeclared.

use std::sync::Arc;

use super::names::refusal;
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Name, Type, UnaryOp, Value};

pub(super) fn is_open(kernel: &Kernel, name: &Name) -> bool {
    let calls = kernel.interface.iter().flat_map(|interface| interface.list_calls());
    calls.flat_map(|call| &call.open_parameters).any(|(open, _)| open == name)
}

/// Removes `name` from the arguments, where it had the provisional type integer.
pub(super) fn fix(kernel: &Kernel, name: &Name, value: Value) -> Result<Kernel> {
    let mut fixed = match value {
        Value::Real(_) => kernel.with_exprs(&mut |expr| expr.rewrite(&mut |part| with_real(part, name, value))),
        _ => kernel.clone(),
    };
    let (constant, mut is_integer) = (Expr::constant(value, Type::I32), false);
    fixed = fixed.with_exprs(&mut |expr| {
        is_integer |= expr.reads(name);
        expr.rewrite(&mut |part| {
            part.as_load().filter(|array_ref| array_ref.variable == *name).map(|_| constant.clone())
        })
    });
    if is_integer && value.convert(Type::I32).as_complex() != value.as_complex() {
        return Err(refusal(format!("`{name}` is used as an integer, so it cannot be {value}")));
    }
    Arc::make_mut(&mut fixed.variables).shift_remove(name);
    let literal = match value {
        Value::Real(real) if !is_integer => format!("({})", format!("{real:e}").replace('e', "d")),
        _ => format!("({})", value.as_int()),
    };
    fixed.interface = fixed.interface.map(|interface| Arc::new(interface.with_macro(name, &literal)));
    Ok(fixed)
}

/// Where integer arithmetic on the name becomes floating, does that arithmetic in the floating type instead.
fn with_real(part: &Expr, name: &Name, value: Value) -> Option<Expr> {
    let real = |integer: &Expr| {
        let is_affected = part.ty().is_floating() && integer.ty().is_integer() && integer.reads(name);
        is_affected.then(|| retyped(integer, name, &Expr::constant(value, part.ty())))?
    };
    match part.kind() {
        ExprKind::Cast(integer) => real(integer),
        ExprKind::Binary(BinaryOp::Pow, base, exponent) => Some(base.clone().pow(real(exponent)?)),
        _ => None,
    }
}

fn retyped(expr: &Expr, name: &Name, constant: &Expr) -> Option<Expr> {
    use BinaryOp::*;
    match expr.kind() {
        _ if !expr.reads(name) => Some(expr.clone()),
        ExprKind::Load(array_ref) if array_ref.variable == *name => Some(constant.clone()),
        ExprKind::Unary(UnaryOp::Neg, _) | ExprKind::Binary(Add | Sub | Mul | Div | Pow | Min | Max, ..) => {
            let operands = expr.operands().into_iter().map(|operand| retyped(operand, name, constant));
            operands
                .collect::<Option<_>>()
                .filter(|_| expr.ty() != Type::Index)
                .map(|operands| expr.with_operands(operands))
        }
        _ => None,
    }
}
