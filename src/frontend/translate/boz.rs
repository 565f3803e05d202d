//! Binary, octal and hexadecimal constants. Each is a bit pattern whose type comes from its context.

use super::Translator;
use super::operand::Operand;
use crate::frontend::ast::{self, ExprKind};
use crate::ir::{Expr, Type, Value};

impl Translator<'_> {
    /// The value of type `ty` with the bits of `expr`. `None` unless `expr` is a BOZ constant and `ty` is numeric.
    pub(super) fn convert_boz(&self, expr: &ast::Expr, ty: Option<Type>) -> Option<Operand> {
        let ExprKind::Boz(bits) = expr.kind else { return None };
        let (value, ty) = match ty? {
            Type::Real(4) | Type::Complex(4) => (Value::Real(f32::from_bits(bits as u32).into()), Type::F32),
            Type::Real(_) | Type::Complex(_) => (Value::Real(f64::from_bits(bits)), Type::F64),
            ty @ Type::Int(_) => (Value::Int(bits as i64), ty),
            _ => return None,
        };
        Some(Expr::constant(value, ty).into())
    }
}
