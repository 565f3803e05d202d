//! Linearization of subscripts.

use crate::ir::{Expr, Layout, Linear, Variable};

/// The axes from fastest to slowest, each with its extent in memory.
fn list_axes_in_memory_order(variable: &Variable) -> Vec<(usize, Option<Expr>)> {
    if let Layout::Padded { order, extents } = &variable.layout {
        return order.iter().map(|axis| (*axis, Some(extents[*axis].clone()))).collect();
    }
    let order = variable.dense_order().unwrap_or_else(|| (0..variable.shape.len()).collect());
    order.into_iter().map(|axis| (axis, variable.shape[axis].extent.clone())).collect()
}

/// The offset of an element. Constant strides are multiplied out, so that unrolled accesses differ by constants.
pub fn offset(variable: &Variable, subscripts: &[Expr]) -> Expr {
    if let Layout::Strided { offset, strides } = &variable.layout {
        return subscripts
            .iter()
            .zip(strides)
            .fold(offset.clone(), |sum, (subscript, stride)| sum + subscript.clone() * stride)
            .to_index();
    }
    let (mut sum, mut stride) = (Expr::index(0), Expr::index(1));
    for (axis, extent) in list_axes_in_memory_order(variable) {
        sum = sum + (subscripts[axis].clone() * &stride);
        stride = extent.map_or(stride.clone(), |extent| (stride * extent).to_index());
    }
    sum.to_index()
}

/// How many elements the memory of a variable must have, unless an extent is assumed.
pub fn length(variable: &Variable) -> Option<Expr> {
    let extents: Vec<Expr> =
        list_axes_in_memory_order(variable).into_iter().map(|(_, extent)| extent).collect::<Option<_>>()?;
    let Layout::Strided { offset, strides } = &variable.layout else {
        return Some(extents.into_iter().fold(Expr::index(1), |product, extent| (product * extent.max(0)).to_index()));
    };
    let axis_spans = extents.iter().zip(strides).map(|(extent, stride)| ((extent.clone() - 1) * stride).max(0));
    let end = Linear::from_expr(&axis_spans.fold(offset.clone() + 1, |sum, term| sum + term)).to_expr();
    Some(Expr::select(Expr::all(extents.into_iter().map(|extent| extent.gt(0))), end, 0.into()))
}
