//! The launch and barrier counts of a plan, as polynomials in its sizes.

use super::{HostOp, Op, Plan};
use crate::analysis::Count;
use crate::ir::{Expr, ExprKind, Name, Type};

impl Plan {
    pub fn launches(&self) -> Count {
        self.sum_over_launches(&self.host, &|_, groups| {
            groups.iter().fold(1.0.into(), |runs, count| runs * &Count::from_expr(&count.clone().gt(0)))
        })
    }

    /// The number of barriers executed, summed over all work-groups.
    pub fn barriers(&self) -> Count {
        self.sum_over_launches(&self.host, &|function, groups| {
            (0..).zip(groups).fold(count_barriers(&self.functions[function].body, &[]), |count, (axis, groups)| {
                count.sum_over(&Expr::new(ExprKind::GroupId(axis), Type::Index), &0.into(), &(groups.clone() - 1))
            })
        })
    }

    fn sum_over_launches(&self, ops: &[HostOp], launch: &dyn Fn(usize, &[Expr; 3]) -> Count) -> Count {
        ops.iter().fold(Count::default(), |sum, op| match op {
            HostOp::Launch { function, groups } => sum + launch(*function, groups),
            HostOp::If { condition, body } => sum + self.sum_over_launches(body, launch) * &Count::from_expr(condition),
            HostOp::Loop { iname, lower, upper, condition, body } => {
                sum + sum_over_loop(
                    self.sum_over_launches(body, launch),
                    iname,
                    lower,
                    upper.clone().filter(|_| condition.is_none()),
                )
            }
            _ => sum,
        })
    }
}

fn sum_over_loop(count: Count, iname: &Name, lower: &Expr, upper: Option<Expr>) -> Count {
    match upper {
        Some(upper) => count.sum_over(&Expr::iname(iname.clone()), lower, &upper),
        None => count * &Count::from_unknown_trip_count(iname),
    }
}

/// `bindings` holds the inames that a `Let` has given values.
fn count_barriers(ops: &[Op], bindings: &[(Name, Expr)]) -> Count {
    ops.iter().filter(|op| op.has_barrier()).fold(Count::default(), |sum, op| match op {
        Op::Let { iname, value, body } => {
            sum + count_barriers(body, &[&[(iname.clone(), value.substitute(bindings))], bindings].concat())
        }
        Op::Loop { iname, lower, upper, condition, body, .. } => {
            let upper = upper.as_ref().filter(|_| condition.is_none()).map(|upper| upper.substitute(bindings));
            sum + sum_over_loop(count_barriers(body, bindings), iname, &lower.substitute(bindings), upper)
        }
        Op::If { condition, body, otherwise } => {
            let condition = condition.substitute(bindings);
            sum + count_barriers(body, bindings) * &Count::from_expr(&condition)
                + count_barriers(otherwise, bindings) * &Count::from_expr(&!condition)
        }
        _ => sum + 1.0.into(),
    })
}
