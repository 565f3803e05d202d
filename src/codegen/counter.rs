//! Loop headers.

use crate::ir::{Expr, Linear, Name};

/// The bounds of a loop, on the device or on the host.
pub struct LoopHeader<'a> {
    pub iname: &'a Name,
    pub lower: &'a Expr,
    pub upper: Option<&'a Expr>,
    pub condition: Option<&'a Expr>,
}

impl LoopHeader<'_> {
    /// The number of iterations, if it is a constant.
    pub fn trip_count(&self) -> Option<i64> {
        Linear::from_expr(self.upper?).add_scaled(&Linear::from_expr(self.lower), -1)?.as_constant()?.checked_add(1)
    }
}
