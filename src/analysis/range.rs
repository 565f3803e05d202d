//! Symbolic bounds of index expressions over loops.

use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Loop, Type};

/// Selects the lower or the upper bound of a range.
#[derive(Clone, Copy, PartialEq)]
pub enum BoundKind {
    /// The lower bound.
    Lower,
    /// The upper bound.
    Upper,
}

impl BoundKind {
    fn flipped_if(self, flip: bool) -> BoundKind {
        if (self == BoundKind::Lower) == flip { BoundKind::Upper } else { BoundKind::Lower }
    }
}

/// A bound of `expr` over all iterations of `loops`, outermost first, that does not use their inames.
pub fn compute_bound(expr: &Expr, end: BoundKind, loops: &[&Loop]) -> Option<Expr> {
    loops.iter().rev().try_fold(expr.clone(), |bound, loop_node| bound_over_loop(&bound, end, loop_node))
}

fn bound_over_loop(expr: &Expr, end: BoundKind, loop_node: &Loop) -> Option<Expr> {
    if !expr.uses_iname(&loop_node.iname) {
        return Some(expr.clone());
    }
    let linear = Linear::from_expr(expr);
    let constant = Linear { terms: vec![], constant: linear.constant };
    let sum = linear.terms.iter().try_fold(constant, |sum, (atom, factor)| {
        sum.add_scaled(&Linear::from_expr(&bound_of_atom(atom, end.flipped_if(*factor < 0), loop_node)?), *factor)
    });
    Some(sum?.to_expr())
}

fn bound_of_atom(atom: &Expr, end: BoundKind, loop_node: &Loop) -> Option<Expr> {
    use BinaryOp::*;
    let inner = |expr: &Expr| bound_over_loop(expr, end, loop_node);
    match atom.kind() {
        _ if !atom.uses_iname(&loop_node.iname) => Some(atom.clone()),
        _ if atom.ty() != Type::Index => None,
        ExprKind::Iname(_) if end == BoundKind::Lower => Some(loop_node.lower.clone()),
        ExprKind::Iname(_) => loop_node.upper.clone(),
        ExprKind::Binary(op @ (Min | Max), a, b) => match (inner(a), inner(b)) {
            (Some(a), Some(b)) => Some(Expr::binary(*op, a, b)),
            (a, b) => a.or(b).filter(|_| (*op == Min) == (end == BoundKind::Upper)),
        },
        ExprKind::Binary(Mul, a, b) if !a.uses_iname(&loop_node.iname) || !b.uses_iname(&loop_node.iname) => {
            let (varying, factor) = if a.uses_iname(&loop_node.iname) { (a, b) } else { (b, a) };
            let [low, high] = [BoundKind::Lower, BoundKind::Upper]
                .map(|end| Some(bound_over_loop(varying, end, loop_node)? * factor));
            Some(Expr::binary(if end == BoundKind::Lower { Min } else { Max }, low?, high?))
        }
        ExprKind::Binary(op @ (FloorDiv | Div), a, b) if b.as_int() > Some(0) => {
            Some(Expr::binary(*op, inner(a)?, b.clone()))
        }
        ExprKind::Binary(op @ (FloorMod | Rem), _, b) if let Some(modulus @ 1..) = b.as_int() => {
            Some(Expr::index(match (end, op) {
                (BoundKind::Upper, _) => modulus - 1,
                (BoundKind::Lower, FloorMod) => 0,
                (BoundKind::Lower, _) => 1 - modulus,
            }))
        }
        _ => None,
    }
}

/// The number of iterations of a loop, when that is a constant.
pub fn trip_count(loop_node: &Loop) -> Option<i64> {
    (loop_node.upper.clone()? - &loop_node.lower + 1).to_index().as_int().filter(|_| loop_node.while_flag.is_none())
}

/// Solves the inequality `condition` for `iname`.
pub fn as_bound(condition: &Expr, iname: &Expr) -> Option<(BoundKind, Expr)> {
    let mut difference = Linear::from_inequality(condition)?;
    let factor = difference.coefficient(iname);
    difference.terms.retain(|(atom, _)| atom != iname);
    let rest = difference.to_expr();
    match factor {
        _ if rest.any(&|part| part == iname) => None,
        0 => None,
        1.. => Some((BoundKind::Lower, (Expr::index(factor - 1) - rest).floor_div(factor).to_index())),
        _ => Some((BoundKind::Upper, rest.floor_div(-factor).to_index())),
    }
}

/// Splits an equality into two inequalities. Any other condition is returned unchanged.
pub fn as_inequalities(condition: &Expr) -> Vec<Expr> {
    match condition.kind() {
        ExprKind::Binary(BinaryOp::Eq, a, b) => vec![a.clone().le(b), a.clone().ge(b)],
        _ => vec![condition.clone()],
    }
}

/// A condition without the inames of `loops` that is true if the inequality `condition` holds in some iteration.
pub fn relax_over_loops(condition: &Expr, loops: &[&Loop]) -> Option<Expr> {
    let maximum = compute_bound(&Linear::from_inequality(condition)?.to_expr(), BoundKind::Upper, loops)?;
    Some(Linear::from_expr(&maximum).compare_with_zero(BinaryOp::Ge))
}
