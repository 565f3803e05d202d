//! Simplifies a Boolean formula over one integer variable to a union of ranges.
//!
//! A function that compares letters whatever their case, such as BLAS's `lsame`, leaves a long formula at each call.

use super::symbolic::{count_nodes_up_to, is_size_at_most};
use crate::ir::{BinaryOp, Expr, ExprKind, Type, UnaryOp, Value};

/// Propagation discards larger values, so they need no simplification.
const MAX_FORMULA_NODES: usize = 400;

/// A smaller equivalent of `formula`, if it reads exactly one default integer scalar.
pub fn simplify_to_ranges(formula: &Expr) -> Option<Expr> {
    let is_formula = matches!(formula.ty(), Type::Logical(_)) && is_size_at_most(formula, MAX_FORMULA_NODES);
    let loads = is_formula.then(|| formula.loads())?;
    let array_ref =
        loads.first().filter(|first| first.subscripts.is_empty() && loads.iter().all(|load| load == *first))?;
    let (variable, lowest, highest) = ((*array_ref).clone().load(Type::I32), i64::from(i32::MIN), i64::from(i32::MAX));
    let (mut ranges, mut start) = (Vec::<[i64; 2]>::new(), lowest);
    while start <= highest {
        let LinearPiece { value, end, .. } = evaluate_piece(formula, start)?;
        match ranges.last_mut() {
            _ if value == 0 => {}
            Some([_, last]) if *last + 1 == start => *last = end,
            _ => ranges.push([start, end]),
        }
        start = end + 1;
    }
    let create_constant = |value| Expr::constant(Value::Int(value), Type::I32);
    let create_range_test = |[first, last]: [i64; 2]| match first == last {
        true => variable.clone().equals(create_constant(first)),
        false => {
            let lower_test = (first > lowest).then(|| variable.clone().ge(create_constant(first)));
            Expr::all(
                lower_test.into_iter().chain((last < highest).then(|| variable.clone().le(create_constant(last)))),
            )
        }
    };
    let simplified =
        ranges.into_iter().map(create_range_test).reduce(Expr::or).unwrap_or(Expr::bool(false)).cast(formula.ty());
    (count_nodes_up_to(&simplified, MAX_FORMULA_NODES) < count_nodes_up_to(formula, MAX_FORMULA_NODES))
        .then_some(simplified)
}

/// A maximal interval of the variable on which an expression is linear. True is represented as 1.
struct LinearPiece {
    value: i64,
    slope: i64,
    /// The last value of the variable.
    end: i64,
}

fn evaluate_piece(expr: &Expr, start: i64) -> Option<LinearPiece> {
    use BinaryOp::*;
    let is_logical = |expr: &Expr| matches!(expr.ty(), Type::Logical(_));
    if !is_logical(expr) && !matches!(expr.ty(), Type::I32 | Type::Index) {
        return None;
    }
    let end = i32::MAX.into();
    Some(match expr.kind() {
        ExprKind::Const(value) => LinearPiece { value: i32::try_from(value.as_int()).ok()?.into(), slope: 0, end },
        ExprKind::Load(_) if expr.ty() == Type::I32 => LinearPiece { value: start, slope: 1, end },
        ExprKind::Cast(inner) if is_logical(inner) == is_logical(expr) => evaluate_piece(inner, start)?,
        ExprKind::Unary(UnaryOp::Not, inner) => {
            evaluate_piece(inner, start).map(|operand| LinearPiece { value: 1 - operand.value, ..operand })?
        }
        ExprKind::Select(condition, then_value, else_value) => {
            let condition = evaluate_piece(condition, start)?;
            let chosen = evaluate_piece(if condition.value != 0 { then_value } else { else_value }, start)?;
            LinearPiece { end: chosen.end.min(condition.end), ..chosen }
        }
        ExprKind::Binary(op, left, right) => {
            let (left, right) = (evaluate_piece(left, start)?, evaluate_piece(right, start)?);
            let (difference, slope, end) =
                (left.value - right.value, left.slope - right.slope, left.end.min(right.end));
            match op {
                Add => LinearPiece { value: left.value + right.value, slope: left.slope + right.slope, end },
                Sub => LinearPiece { value: difference, slope, end },
                And => LinearPiece { value: left.value & right.value, slope: 0, end },
                Or => LinearPiece { value: left.value | right.value, slope: 0, end },
                _ if op.is_comparison() && slope.abs() <= 1 => {
                    let is_true = Expr::binary(*op, difference.into(), 0.into()).as_bool()?;
                    // The result can change only where the two sides are equal.
                    let crossing = Some(start - difference * slope).filter(|crossing| slope != 0 && *crossing >= start);
                    let end = crossing.map_or(end, |crossing| end.min(start.max(crossing - 1)));
                    LinearPiece { value: is_true.into(), slope: 0, end }
                }
                _ => return None,
            }
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ir::evaluate;

    fn generate_formulas() -> impl Strategy<Value = Expr> {
        let number = |value| Expr::constant(Value::Int(value), Type::I32);
        let x = || Expr::scalar("x", Type::I32);
        let comparison = proptest::sample::select(vec![BinaryOp::Eq, BinaryOp::Ne, BinaryOp::Lt, BinaryOp::Ge]);
        let test =
            (comparison.clone(), -9..9i64).prop_map(move |(op, constant)| Expr::binary(op, x(), number(constant)));
        test.prop_recursive(4, 24, 2, move |inner| {
            (inner.clone(), inner, comparison.clone(), -9..9i64, 0..3).prop_map(move |(a, b, op, constant, form)| {
                match form {
                    0 => a.and(b),
                    1 => a.or(!b),
                    _ => Expr::binary(op, Expr::select(a, number(constant) - x(), x() + number(3)), number(1)).and(b),
                }
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), ..Default::default() })]
        #[test]
        fn simplified_formula_is_equivalent(formula in generate_formulas()) {
            let simplified = simplify_to_ranges(&formula).unwrap_or(formula.clone());
            for x in (-30..30).chain([-100_000, 100_000]) {
                let value = |expr| evaluate(expr, &|_| Some(Value::Int(x)));
                prop_assert_eq!(value(&simplified), value(&formula));
            }
        }
    }
}
