//! The number of work-items of a plan's widest launch, as a function of its sizes.

use super::traversal::walk_ops;
use super::{HostOp, Plan};
use crate::analysis::Count;
use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Value, evaluate};

/// Launches are compared with every integer scalar at this value.
const SAMPLE_SIZE: i64 = 30_000;

impl Plan {
    /// Leaves out the work-items that only pad the last work-group of an axis.
    pub fn estimate_parallel_width(&self) -> Count {
        let widths = walk_ops(&self.host).filter_map(|op| {
            let HostOp::Launch { function, groups } = op else { return None };
            let group_size: usize = self.functions[*function].work_group_size.iter().product();
            Some(groups.iter().fold(Count::from(group_size as f64), |product, count| product * &remove_rounding(count)))
        });
        let sample_leaf = |leaf: &Expr| Some(Value::Int(SAMPLE_SIZE).convert(leaf.ty()));
        let sample = |width: &Count| width.evaluate(&|factor| evaluate(factor, &sample_leaf)).unwrap_or(0.0);
        widths.max_by(|left, right| sample(left).total_cmp(&sample(right))).unwrap_or_default()
    }
}

/// `count` with each division by a constant made exact, so that `(n + 127) // 128` becomes `n/128`.
fn remove_rounding(count: &Expr) -> Count {
    let Linear { terms, constant } = Linear::from_expr(count);
    terms.into_iter().fold(Count::from(constant as f64), |sum, (atom, factor)| {
        let term = match atom.kind() {
            ExprKind::Binary(BinaryOp::FloorDiv, dividend, divisor) if let Some(divisor @ 1..) = divisor.as_int() => {
                (remove_rounding(dividend) + ((1 - divisor) as f64).into()) * &(1.0 / divisor as f64).into()
            }
            _ => Count::from_expr(&atom),
        };
        sum + term * &(factor as f64).into()
    })
}
