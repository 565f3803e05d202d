//! Expressions, with Fortran's rules for the types of operands.

use super::Translator;
use super::operand::{Content, Operand, create_character, create_elemental_result};
use super::wrapping::remove_wrapping;
use crate::diag::{Result, Span};
use crate::frontend::ast::{self, ExprKind, Operator};
use crate::frontend::errors::{invalid, quote_source};
use crate::frontend::limits::TEXT_LENGTH;
use crate::frontend::spelling::format_type;
use crate::ir::{BinaryOp, Expr, Intrinsic, Type, Value};

pub fn is_logical(ty: Type) -> bool {
    matches!(ty, Type::Logical(_))
}

impl Translator<'_> {
    pub(super) fn translate_expr(&mut self, expr: &ast::Expr) -> Result<Operand> {
        self.count_operations(1)?;
        let span = &expr.span;
        Ok(match &expr.kind {
            ExprKind::Number(spelling) => self.translate_number_literal(spelling, span)?.into(),
            ExprKind::Logical(spelling) => {
                let (word, ty) = self.split_kind_suffix(spelling, self.default_logical(), span)?;
                Expr::constant(Value::Bool(word == ".true."), ty).into()
            }
            ExprKind::Boz(bits) => Expr::constant(Value::Int(*bits as i64), Type::I64).into(),
            ExprKind::Text(text) => create_character(&self.decode_escapes(text, span)?),
            ExprKind::Complex(real, imaginary) => {
                let parts = [self.translate_scalar(real)?, self.translate_scalar(imaginary)?];
                let kind = match parts[0].ty().promote(parts[1].ty()) {
                    Type::Real(kind) => kind,
                    Type::Int(_) => self.default_real(),
                    _ => {
                        return Err(invalid(
                            format!("the parts of {} must be integer or real", quote_source(span)),
                            span,
                        ));
                    }
                };
                self.check_kind(Type::Complex(kind), span)?;
                let parts = parts.iter().map(|part| part.cast(Type::Real(kind))).collect();
                self.fold_constants(Expr::call(Intrinsic::MakeComplex, parts, Type::Complex(kind))).into()
            }
            ExprKind::Name(name) => self.resolve_data_object(name, span)?,
            ExprKind::Apply(base, arguments) => self.translate_apply(base, arguments, span)?,
            ExprKind::Component(base, name) => self.select_component(base, name, span)?,
            ExprKind::Parenthesized(inner) => {
                let mut operand = self.translate_expr(inner)?.into_value();
                if let Content::Number(element) = &mut operand.content {
                    *element = element.parenthesized();
                }
                operand
            }
            ExprKind::Negate(inner) | ExprKind::Not(inner) => {
                let operand = self.translate_expr(inner)?;
                if operand.ty().is_none() {
                    return self.translate_defined_operation(
                        if matches!(expr.kind, ExprKind::Not(_)) { ".not." } else { "-" },
                        &[&operand],
                        span,
                    );
                }
                let element = match (operand.get_numeric_element(span)?, &expr.kind) {
                    (element, ExprKind::Not(_)) if is_logical(element.ty()) => !element,
                    (element, ExprKind::Negate(_)) if !is_logical(element.ty()) => -element,
                    _ => {
                        return Err(invalid(
                            format!("the operator in {} does not take {}", quote_source(span), operand.describe_type()),
                            span,
                        ));
                    }
                };
                create_elemental_result(&[&operand], self.fold_constants(element), span)?
            }
            ExprKind::Binary(op, left, right) => {
                let is_comparison = matches!(op, Operator::Intrinsic(op) if op.is_comparison());
                let [left, right] = [left, right].map(|side| if is_comparison { self.remove_trim(side) } else { side });
                let (left, right) = (self.translate_expr(left)?, self.translate_expr(right)?);
                // A defined operation applies only where the intrinsic one is invalid.
                self.translate_binary(*op, &left, &right, span).or_else(|error| {
                    self.call_defined(&format!("operator({})", op.get_spelling()), &[&left, &right], span)?
                        .flatten()
                        .ok_or(error)
                })?
            }
            ExprKind::Defined(operator, operands) => {
                let operands: Vec<Operand> =
                    operands.iter().map(|operand| self.translate_expr(operand)).collect::<Result<_>>()?;
                self.translate_defined_operation(operator, &operands.iter().collect::<Vec<_>>(), span)?
            }
            ExprKind::Constructor(spec, items) => self.translate_array_constructor(spec.as_ref(), items, span)?,
            ExprKind::ImpliedDo(..) | ExprKind::Range(_) | ExprKind::Star => {
                return Err(invalid(format!("{} is not an expression", quote_source(span)), span));
            }
        })
    }

    fn translate_defined_operation(&mut self, operator: &str, operands: &[&Operand], span: &Span) -> Result<Operand> {
        let result = self.call_defined(&format!("operator({operator})"), operands, span)?.flatten();
        let types = || operands.iter().map(|operand| operand.describe_type()).collect::<Vec<_>>().join(" and ");
        result.ok_or_else(|| invalid(format!("no operator `{operator}` is defined for {}", types()), span))
    }

    pub(super) fn translate_binary(
        &mut self,
        op: Operator,
        left: &Operand,
        right: &Operand,
        span: &Span,
    ) -> Result<Operand> {
        use BinaryOp::*;
        let (a, b) = match (&left.content, &right.content, op) {
            (Content::Character { text: Some(a), .. }, Content::Character { text: Some(b), .. }, _) => {
                TEXT_LENGTH.check(a.len() + b.len(), span)?;
                return match op {
                    Operator::Concatenate => Ok(create_character(&format!("{a}{b}"))),
                    Operator::Intrinsic(op) if op.is_comparison() => {
                        let width = a.len().max(b.len());
                        let order = format!("{a:width$}").cmp(&format!("{b:width$}"));
                        Ok(Expr::binary(op, Expr::index(order as i64), Expr::index(0)).into())
                    }
                    _ => Err(invalid(
                        format!(
                            "the operator `{}` in {} does not take characters",
                            op.get_spelling(),
                            quote_source(span)
                        ),
                        span,
                    )),
                };
            }
            (Content::Character { .. }, Content::Character { .. }, Operator::Intrinsic(op)) if op.is_comparison() => {
                let comparison = self.compare_strings(op, [left, right], span)?;
                [left, right].into_iter().for_each(|operand| self.record_saved_reads(operand));
                self.assume_conformance(&[left, right]);
                return create_elemental_result(&[left, right], comparison, span);
            }
            _ => (left.get_numeric_element(span)?, right.get_numeric_element(span)?),
        };
        let (logical_count, common_type) =
            ([&a, &b].iter().filter(|operand| is_logical(operand.ty())).count(), a.ty().promote(b.ty()));
        let op = match op {
            Operator::Equivalent if logical_count == 2 => Eq,
            Operator::NotEquivalent if logical_count == 2 => Ne,
            Operator::Intrinsic(op @ (And | Or)) if logical_count == 2 => op,
            Operator::Intrinsic(op @ (Lt | Le | Gt | Ge))
                if logical_count == 0 && !matches!(common_type, Type::Complex(_)) =>
            {
                op
            }
            Operator::Intrinsic(op @ (Add | Sub | Mul | Div | Pow | Eq | Ne)) if logical_count == 0 => op,
            _ => {
                return Err(invalid(
                    format!(
                        "the operator `{}` in {} does not take {} and {}",
                        op.get_spelling(),
                        quote_source(span),
                        left.describe_type(),
                        right.describe_type()
                    ),
                    span,
                ));
            }
        };
        if op == Div && common_type.is_integer() && b.as_int() == Some(0) {
            return Err(invalid(format!("division by zero in {}", quote_source(span)), span));
        }
        let element = self.create_binary(op, a, b);
        let element = if matches!(op, And | Or) { element.cast(common_type) } else { element };
        for (operand, other) in [(left, right), (right, left)] {
            if other.get_element().is_some_and(|other| other.loads().is_empty()) {
                self.record_saved_reads(operand);
            }
        }
        self.assume_conformance(&[left, right]);
        create_elemental_result(&[left, right], self.fold_constants(element), span)
    }

    pub(super) fn translate_scalar(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let operand = self.translate_expr(expr)?;
        if operand.rank() > 0 {
            return Err(invalid(
                format!(
                    "{} is an array of rank {}, where a scalar is needed",
                    quote_source(&expr.span),
                    operand.rank()
                ),
                &expr.span,
            ));
        }
        operand.get_numeric_element(&expr.span)
    }

    pub(super) fn translate_condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let value = self.translate_scalar(expr)?;
        if is_logical(value.ty()) {
            Ok(value)
        } else {
            Err(invalid(
                format!("the condition {} must be logical, not {}", quote_source(&expr.span), format_type(value.ty())),
                &expr.span,
            ))
        }
    }

    pub(super) fn translate_integer(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let value = self.translate_scalar(expr)?;
        if value.ty().is_integer() {
            Ok(value)
        } else {
            Err(invalid(
                format!("{} must be an integer, not {}", quote_source(&expr.span), format_type(value.ty())),
                &expr.span,
            ))
        }
    }

    pub(super) fn translate_index(&mut self, expr: &ast::Expr) -> Result<Expr> {
        Ok(remove_wrapping(&self.translate_integer(expr)?).to_index())
    }
}
