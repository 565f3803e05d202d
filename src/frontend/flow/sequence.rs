//! Sequence association: a dummy array that aliases the elements of an actual array from a start element on.
//!
//! Whether the two shapes align is known only after constant propagation. Until then, each subscript of the actual
//! array is a pending `Rule` expression that encodes the association.

use super::symbolic::{Ranges, compute_bound, compute_constant_difference};
use crate::ir::{BinaryOp, ColumnBound, Expr, ExprKind, Linear, Name, Type, UnaryOp};

/// The mapping of one element of a dummy array to the actual array. The extent lists omit the last axis.
pub struct SequenceAssociation {
    /// The element of the actual array at which the dummy starts.
    pub start: Vec<Expr>,
    pub actual_extents: Vec<Expr>,
    pub subscripts: Vec<Expr>,
    pub dummy_extents: Vec<Expr>,
    /// The last extent of the dummy. It is 1 for an assumed size, which legacy code also declares as 1.
    pub last_extent: Expr,
}

impl SequenceAssociation {
    /// The subscripts of the actual array, in the encoded form that [`resolve`] evaluates.
    pub fn create_pending_subscripts(&self) -> Vec<Expr> {
        if let [start] = &self.start[..] {
            return vec![(start.clone() + self.compute_offset(0)).to_index()];
        }
        let data = [&self.start[..], &self.actual_extents, &self.subscripts, &self.dummy_extents].concat();
        let rank = self.start.len() as i64;
        let subscript =
            |axis| [vec![Expr::index(axis), Expr::index(rank), self.last_extent.clone()], data.clone()].concat();
        (0..rank).map(|axis| Expr::new(ExprKind::Rule("overlay".into(), subscript(axis)), Type::Index)).collect()
    }

    /// The linear offset of the element from `start`, in units of the stride of the dummy's `axis`.
    fn compute_offset(&self, axis: usize) -> Expr {
        let last = self.subscripts.len() - 1;
        let inner = (axis..last).rev();
        inner.fold(self.subscripts[last].clone(), |outer, inner_axis| {
            self.subscripts[inner_axis].clone() + outer * &self.dummy_extents[inner_axis]
        })
    }

    /// The subscripts of the actual array, and the `[row, extent]` pairs for which `row < extent` is assumed.
    fn compute_actual_subscripts(&self, context: &LoopContext<impl Fn(&Expr) -> bool>) -> (Vec<Expr>, Vec<[Expr; 2]>) {
        let (mut subscripts, mut assumptions, ranges) = (vec![], vec![], context.ranges);
        for (axis, (extent, dummy_extent)) in self.actual_extents.iter().zip(&self.dummy_extents).enumerate() {
            let (start, subscript) = (&self.start[axis], &self.subscripts[axis]);
            let row = start.clone() + subscript;
            let may_overrun = start.as_int() != Some(0) && subscript.as_int() != Some(0);
            if compute_constant_difference(extent, dummy_extent) != Some(0)
                || (may_overrun && !context.can_test(&row, subscript, extent))
            {
                break;
            }
            assumptions.extend(may_overrun.then(|| [row.to_index(), extent.clone()]));
            subscripts.push(row);
        }
        let shared = subscripts.len();
        // The dummy's own bounds keep the offset below `size`, even if it depends on data.
        let (mut offset, mut size) = (self.compute_offset(shared), self.compute_size(shared));
        for (axis, extent) in self.actual_extents.iter().enumerate().skip(shared) {
            let start = &self.start[axis];
            let (column_offset, row_offset) = split_by_extent(&offset, extent);
            let (column_offset, row) = borrow_column(column_offset, start.clone() + row_offset, extent, ranges);
            let names_column = column_offset.as_int() != Some(0)
                || self.start[axis + 1..].iter().any(|subscript| subscript.as_int() != Some(0));
            let last_row =
                size.clone().filter(|_| column_offset.as_int() == Some(0)).map(|size| (size + start - 1).to_index());
            let quotient = size.filter(|_| start.as_int() == Some(0)).map(|size| split_by_extent(&size, extent));
            size = quotient.and_then(|(columns, rest)| (rest.as_int() == Some(0)).then_some(columns));
            let is_start = compute_constant_difference(&row, start) == Some(0);
            let stays_in_column = match classify_row(&row, extent, names_column, ranges) {
                RowFit::Proved => true,
                RowFit::Likely if is_start => true,
                RowFit::Likely if context.can_test(&row, &(row.clone() - start).to_index(), extent) => {
                    assumptions.push([row.to_index(), extent.clone()]);
                    true
                }
                fit => last_row.is_some_and(|last_row| match compute_constant_difference(extent, &last_row) {
                    Some(margin) => margin > 0,
                    None if fit == RowFit::Likely
                        && classify_row(&last_row, extent, true, ranges) != RowFit::Unlikely
                        && context.can_test(&last_row, &last_row, extent) =>
                    {
                        assumptions.push([last_row, extent.clone()]);
                        true
                    }
                    None => false,
                }),
            };
            if stays_in_column {
                subscripts.push(row);
                offset = column_offset;
            } else {
                subscripts.push(row.clone().floor_mod(extent));
                offset = column_offset + row.floor_div(extent);
            }
        }
        subscripts.push(self.start[subscripts.len()].clone() + offset);
        (subscripts, assumptions)
    }

    /// The product of the dummy's extents from `axis` on. `None` for an assumed size.
    fn compute_size(&self, axis: usize) -> Option<Expr> {
        let last_extent = Some(self.last_extent.clone()).filter(|extent| extent.as_int() != Some(1))?;
        Some(self.dummy_extents[axis..].iter().fold(last_extent, |size, extent| size * extent))
    }

    /// Decodes a pending subscript into its association and axis.
    fn decode(expr: &Expr) -> Option<(Self, usize)> {
        let ExprKind::Rule(_, data) = expr.kind() else { return None };
        let (axis, rank) = (data[0].as_int()? as usize, data[1].as_int()? as usize);
        let (start, rest) = data[3..].split_at(rank);
        let (actual_extents, rest) = rest.split_at(rank - 1);
        let (subscripts, dummy_extents) = rest.split_at(rest.len().div_ceil(2));
        let association = SequenceAssociation {
            start: start.to_vec(),
            actual_extents: actual_extents.to_vec(),
            subscripts: subscripts.to_vec(),
            dummy_extents: dummy_extents.to_vec(),
            last_extent: data[2].clone(),
        };
        Some((association, axis))
    }
}

/// What is known about the loops around an access.
pub struct LoopContext<'a, F> {
    pub ranges: &'a Ranges,
    /// The inames of the loops that may end before their last iteration.
    pub exiting_loops: &'a [Name],
    /// Whether an expression reads only inames and scalar arguments that never change.
    pub is_pure: F,
}

impl<F: Fn(&Expr) -> bool> LoopContext<'_, F> {
    /// Whether a launch can test `row` against `extent`. The dummy's subscripts add `offset` to the row of its start.
    fn can_test(&self, row: &Expr, offset: &Expr, extent: &Expr) -> bool {
        (self.is_pure)(row)
            && (self.is_pure)(extent)
            && is_affine(row)
            && compute_bound(row, self.ranges, true).is_some()
            && !self.exiting_loops.iter().any(|iname| offset.uses_iname(iname))
    }
}

/// The value of a pending subscript, if the expression is one.
pub fn resolve(expr: &Expr, context: &LoopContext<impl Fn(&Expr) -> bool>) -> Option<Expr> {
    let (association, axis) = SequenceAssociation::decode(expr)?;
    Some(association.compute_actual_subscripts(context).0[axis].to_index())
}

/// Whether `expr` is the pending subscript of an array's first axis.
pub fn is_first_pending(expr: &Expr) -> bool {
    matches!(expr.kind(), ExprKind::Rule(_, data) if data[0].as_int() == Some(0))
}

/// What [`resolve`] assumes for the `pending` subscript of `access`.
pub fn list_bounds(pending: &Expr, access: &Expr, context: &LoopContext<impl Fn(&Expr) -> bool>) -> Vec<ColumnBound> {
    let assumptions =
        SequenceAssociation::decode(pending).map(|(association, _)| association.compute_actual_subscripts(context).1);
    let create_bound = |[row, row_count]: [Expr; 2]| ColumnBound { access: access.clone(), row, row_count };
    assumptions.into_iter().flatten().map(create_bound).collect()
}

/// Whether a row subscript stays within its extent, with no carry into the next axis.
#[derive(PartialEq)]
enum RowFit {
    Proved,
    /// The call names a column and the range of the row is affine, as in `daxpy(n-k, t, a(k+1,k), 1, ...)`.
    Likely,
    Unlikely,
}

fn classify_row(row: &Expr, extent: &Expr, names_column: bool, ranges: &Ranges) -> RowFit {
    let classify = || {
        let (highest, lowest) = (compute_bound(row, ranges, true)?, compute_bound(row, ranges, false)?);
        let margin = Linear::from_expr(extent).add_scaled(&Linear::from_expr(&highest), -1)?;
        let outgrows =
            margin.terms.iter().any(|(atom, factor)| *factor < 0 && Linear::from_expr(extent).coefficient(atom) > 0);
        match (margin.as_constant(), lowest.as_int()) {
            (Some(..=0), _) | (_, Some(..0)) => None,
            (Some(_), Some(_)) => Some(RowFit::Proved),
            _ => {
                let is_linear = [row, &highest, &lowest].into_iter().all(is_affine);
                (names_column && !outgrows && is_linear).then_some(RowFit::Likely)
            }
        }
    };
    classify().filter(|_| !may_precede_column(row, extent, ranges)).unwrap_or(RowFit::Unlikely)
}

/// Whether `expr` is piecewise affine in its loads and inames.
fn is_affine(expr: &Expr) -> bool {
    use BinaryOp::*;
    let has_affine_operator = match expr.kind() {
        ExprKind::Load(_) => return true,
        ExprKind::Binary(Mul, left, right) => left.as_int().is_some() || right.as_int().is_some(),
        ExprKind::Binary(Div | FloorDiv | Rem | FloorMod, _, divisor) => divisor.as_int().is_some(),
        ExprKind::Binary(op, ..) => matches!(op, Add | Sub | Min | Max),
        ExprKind::Const(_) | ExprKind::Iname(_) | ExprKind::Cast(_) | ExprKind::Unary(UnaryOp::Neg, _) => true,
        _ => false,
    };
    has_affine_operator && expr.ty().is_integer() && expr.operands().into_iter().all(is_affine)
}

/// Moves one column from `column` into `row` where `row` counts back from the end of the previous column, as in
/// `x(n - i)`, whose `n` [`divide`] takes for a whole column.
fn borrow_column(column: Expr, row: Expr, extent: &Expr, ranges: &Ranges) -> (Expr, Expr) {
    let has_term = |is_upper_bound, sign| {
        let bound = compute_bound(&row, ranges, is_upper_bound).unwrap_or_else(|| row.clone());
        Linear::from_expr(&bound).terms.iter().any(|(_, factor)| factor.signum() == sign)
    };
    let counts_back = match column.as_int() {
        Some(..=0) => false,
        Some(_) => has_term(false, -1),
        None => has_term(false, -1) && !has_term(true, 1),
    };
    if counts_back { ((column - 1).to_index(), row + extent) } else { (column, row) }
}

/// Whether the lowest value of `row` falls as `extent` grows, so that it is negative for large sizes.
fn may_precede_column(row: &Expr, extent: &Expr, ranges: &Ranges) -> bool {
    let is_subtracted_extent =
        |(atom, factor): &(Expr, i64)| *factor < 0 && Linear::from_expr(extent).coefficient(atom) > 0;
    compute_bound(row, ranges, false)
        .is_some_and(|lowest| Linear::from_expr(&lowest).terms.iter().any(is_subtracted_extent))
}

/// Splits `offset` into `column_offset * extent + row_offset`, by the terms that have `extent` as a factor.
fn split_by_extent(offset: &Expr, extent: &Expr) -> (Expr, Expr) {
    let linear = Linear::from_expr(offset);
    let (mut column_offset, mut row_offset) = (Expr::index(0), Expr::index(linear.constant));
    for (atom, factor) in &linear.terms {
        let (quotient, rest) = match (atom.kind(), extent.as_int()) {
            (_, Some(extent @ 1..)) => (atom.clone() * (factor / extent), atom.clone() * (factor % extent)),
            _ if compute_constant_difference(atom, extent) == Some(0) => (Expr::index(*factor), Expr::index(0)),
            (ExprKind::Binary(BinaryOp::Mul, left, right), _) => {
                let split = |side: &Expr, other: &Expr| {
                    let (quotient, rest) = if compute_constant_difference(side, extent) == Some(0) {
                        (1.into(), 0.into())
                    } else {
                        split_by_extent(side, extent)
                    };
                    (quotient.as_int() != Some(0)).then(|| (quotient * other * *factor, rest * other * *factor))
                };
                split(left, right).or_else(|| split(right, left)).unwrap_or((Expr::index(0), atom.clone() * *factor))
            }
            _ => (Expr::index(0), atom.clone() * *factor),
        };
        (column_offset, row_offset) = (column_offset + quotient, row_offset + rest);
    }
    (column_offset.to_index(), row_offset.to_index())
}
