//! Prints an expression of the syntax tree as Fortran, on one line.

use crate::frontend::ast::{Expr, ExprKind};

/// `None` for an expression that contains strings, constructors, sections or defined operators.
pub fn print_expression(expr: &Expr) -> Option<String> {
    Some(match &expr.kind {
        ExprKind::Number(text) | ExprKind::Logical(text) | ExprKind::Name(text) => text.to_string(),
        ExprKind::Apply(base, arguments) => {
            let mut printed_arguments = vec![];
            for argument in arguments {
                let keyword = argument.keyword.as_ref().map(|keyword| format!("{keyword}=")).unwrap_or_default();
                printed_arguments.push(keyword + &print_expression(&argument.value)?);
            }
            format!("{}({})", print_expression(base)?, printed_arguments.join(", "))
        }
        ExprKind::Component(base, component) => format!("{}%{component}", print_expression(base)?),
        ExprKind::Parenthesized(inner) => format!("({})", print_expression(inner)?),
        ExprKind::Negate(operand) => format!("-{}", print_expression(operand)?),
        ExprKind::Not(operand) => format!(".not. {}", print_expression(operand)?),
        ExprKind::Binary(operator, left, right) => {
            format!("{} {} {}", print_expression(left)?, operator.get_spelling(), print_expression(right)?)
        }
        _ => return None,
    })
}
