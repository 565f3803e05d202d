//! Symbolic bounds and simplifications for integer and logical expressions.

use indexmap::IndexSet;

use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Name, Type};

/// The enclosing loops, outermost first, each with its last iteration if that is known on kernel entry.
pub type Ranges = [(Name, Option<Expr>)];

/// `left - right`, when that is a constant.
pub fn compute_constant_difference(left: &Expr, right: &Expr) -> Option<i64> {
    Linear::from_expr(left).add_scaled(&Linear::from_expr(right), -1)?.as_constant()
}

pub fn has_iname(expr: &Expr) -> bool {
    expr.any(&|part| matches!(part.kind(), ExprKind::Iname(_)))
}

/// The number of nodes in the tree of `expr`, saturating at `max_nodes`.
pub fn count_nodes_up_to(expr: &Expr, max_nodes: usize) -> usize {
    let count = std::cell::Cell::new(0);
    expr.any(&|_| count.replace(count.get() + 1) + 1 >= max_nodes);
    count.get()
}

pub fn is_size_at_most(expr: &Expr, max_nodes: usize) -> bool {
    count_nodes_up_to(expr, max_nodes + 1) <= max_nodes
}

/// An upper or lower bound on `expr` over all iterations of `ranges`, free of inames.
pub fn compute_bound(expr: &Expr, ranges: &Ranges, is_upper_bound: bool) -> Option<Expr> {
    let mut expr = expr.to_index();
    for (iname, last) in ranges.iter().rev() {
        expr = compute_loop_bound(&expr, iname, last.as_ref(), is_upper_bound)
            .filter(|bound| is_size_at_most(bound, 1000))?;
    }
    Some(expr).filter(|expr| !has_iname(expr))
}

fn compute_loop_bound(expr: &Expr, iname: &str, last: Option<&Expr>, is_upper_bound: bool) -> Option<Expr> {
    let linear = Linear::from_expr(expr);
    let mut sum = Expr::index(linear.constant);
    for (atom, factor) in &linear.terms {
        let is_upper_bound = is_upper_bound == (*factor > 0);
        let bound = |part| compute_loop_bound(part, iname, last, is_upper_bound);
        let term = match atom.kind() {
            _ if !atom.uses_iname(iname) => atom.clone(),
            ExprKind::Iname(_) if is_upper_bound => last?.clone(),
            ExprKind::Iname(_) => Expr::index(0),
            ExprKind::Binary(op @ (BinaryOp::Min | BinaryOp::Max), left, right) => {
                // The operand that does not vary bounds a minimum from above.
                let invariant = [left, right].into_iter().find(|side| !side.uses_iname(iname));
                match invariant.filter(|_| is_upper_bound == (*op == BinaryOp::Min)) {
                    Some(invariant) => invariant.clone(),
                    None => Expr::binary(*op, bound(left)?, bound(right)?),
                }
            }
            ExprKind::Binary(op @ (BinaryOp::Div | BinaryOp::FloorDiv), left, right) if right.as_int() > Some(0) => {
                Expr::binary(*op, bound(left)?, right.clone())
            }
            ExprKind::Binary(BinaryOp::Mul, left, right) => {
                let corners =
                    [[false, false], [false, true], [true, false], [true, true]].map(|[left_end, right_end]| {
                        let bound = |side, end| compute_loop_bound(side, iname, last, end);
                        Some((bound(left, left_end)? * bound(right, right_end)?).to_index())
                    });
                let distinct: IndexSet<Expr> = corners.into_iter().collect::<Option<_>>()?;
                distinct.into_iter().reduce(if is_upper_bound { Expr::max } else { Expr::min })?
            }
            // The magnitude of a quotient is at most that of its dividend.
            ExprKind::Binary(BinaryOp::Div | BinaryOp::FloorDiv, left, _) => {
                let magnitude =
                    compute_loop_bound(left, iname, last, true)?.max(-compute_loop_bound(left, iname, last, false)?);
                if is_upper_bound { magnitude } else { -magnitude }
            }
            ExprKind::Cast(inner)
                if let ExprKind::Binary(BinaryOp::Pow, base, exponent) = inner.kind()
                    && base.as_int() > Some(0) =>
            {
                base.clone().pow(bound(exponent)?.cast(exponent.ty())).to_index()
            }
            _ => return None,
        };
        sum = sum + term * *factor;
    }
    Some(sum.to_index())
}

/// `condition ? then_value : else_value`. For logical values the result is a Boolean formula, which dependence analysis
/// can represent.
pub fn create_select(condition: &Expr, then_value: &Expr, else_value: &Expr) -> Expr {
    let ty = then_value.ty();
    if then_value == else_value {
        return then_value.clone();
    }
    if !matches!(ty, Type::Logical(_)) {
        return Expr::select(condition.clone(), then_value.clone(), else_value.clone());
    }
    let (if_true, if_false) = (condition.clone(), !condition.clone());
    let formula = match (then_value.as_bool(), else_value.as_bool()) {
        (Some(true), _) => if_true.or(else_value),
        (_, Some(true)) => if_false.or(then_value),
        _ => if_true.and(then_value).or(if_false.and(else_value)),
    };
    formula.cast(ty)
}

/// Distributes a comparison with a constant over a select of constants, giving a formula of the select's conditions.
pub fn distribute_comparison(expr: &Expr) -> Option<Expr> {
    fn distribute(op: BinaryOp, left: &Expr, right: &Expr) -> Option<Expr> {
        match left.kind() {
            ExprKind::Const(_) => Some(Expr::binary(op, left.clone(), right.clone())),
            ExprKind::Select(condition, then_value, else_value) => {
                Some(create_select(condition, &distribute(op, then_value, right)?, &distribute(op, else_value, right)?))
            }
            _ => None,
        }
    }
    match expr.kind() {
        ExprKind::Binary(op, left, right) if op.is_comparison() && right.as_int().is_some() => {
            distribute(*op, left, right)
        }
        _ => None,
    }
}

/// The condition of a select that makes `count` zero, as an empty array does in a loop from `lbound` to `ubound`.
pub fn find_zero_trip_condition(count: &Expr) -> Option<Expr> {
    let mut first = None;
    count.walk(&mut |part| {
        if let ExprKind::Select(condition, ..) = part.kind() {
            first.get_or_insert(condition);
        }
    });
    let condition =
        first.filter(|condition| matches!(condition.kind(), ExprKind::Binary(op, ..) if op.is_comparison()))?;
    let chosen = count.rewrite(&mut |part| (part == condition).then(|| Expr::bool(true)));
    (chosen.as_int()? <= 0).then(|| condition.clone())
}

/// Removes a `max(_, 0)` around a trip count, where it is redundant.
pub fn remove_zero_clamp(count: &Expr) -> Expr {
    let linear = Linear::from_expr(count);
    match &linear.terms[..] {
        [(atom, 1)] if linear.constant <= 0 => match atom.kind() {
            ExprKind::Binary(BinaryOp::Max, inner, zero) if zero.as_int() == Some(0) => {
                (inner.clone() + linear.constant).to_index()
            }
            _ => linear.to_expr(),
        },
        _ => linear.to_expr(),
    }
}
