//! Element counts and column-major indices of array shapes.

use super::operand::Operand;
use crate::diag::{Result, Span};
use crate::frontend::limits::TABLE_ELEMENTS;
use crate::ir::Expr;

/// The number of elements in a shape.
pub fn compute_element_count(extents: &[Expr]) -> Expr {
    extents.iter().fold(Expr::index(1), |size, extent| size * extent.clone().max(0)).to_index()
}

/// The column-major linear index of `position` in an array of shape `extents`.
pub fn linearize(position: &[Expr], extents: &[Expr]) -> Expr {
    position
        .iter()
        .zip(extents)
        .rev()
        .fold(Expr::index(0), |outer, (subscript, extent)| outer * extent + subscript)
        .to_index()
}

/// The position that has the column-major `linear_index` in an array of shape `extents`.
pub fn delinearize(mut linear_index: Expr, extents: &[Expr]) -> Vec<Expr> {
    let compute_subscript = |(axis, extent): (usize, &Expr)| {
        let subscript =
            if axis + 1 == extents.len() { linear_index.clone() } else { linear_index.clone().floor_mod(extent) };
        linear_index = linear_index.clone().floor_div(extent);
        subscript.to_index()
    };
    extents.iter().enumerate().map(compute_subscript).collect()
}

/// Every position in an array of constant shape, in column-major order.
pub fn enumerate_positions(operand: &Operand, span: &Span) -> Result<Option<Vec<Vec<Expr>>>> {
    let extents: Option<Vec<i64>> =
        operand.bounds.iter().map(|dim| Some(dim.extent.as_ref()?.as_int()?.max(0))).collect();
    let Some(extents) = extents else { return Ok(None) };
    let count = extents.iter().fold(1i64, |count, extent| count.saturating_mul(*extent));
    TABLE_ELEMENTS.check(count as usize, span)?;
    let extents: Vec<Expr> = extents.into_iter().map(Expr::index).collect();
    Ok(Some((0..count).map(|linear_index| delinearize(linear_index.into(), &extents)).collect()))
}
