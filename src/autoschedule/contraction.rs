//! Nests shaped like a matrix product.

use super::nest::{Axis, Nest, SHORT};
use super::session::{Session, ids_of};
use crate::analysis::{BoundKind, Reduction, compute_bound, trip_count};
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Loop, Name, Ref, Space, StatementCursor, Type};
use crate::transform::nest::may_divide_by_zero;
use crate::transform::{BufferArray, Handles, Match};

/// Two parallel loops around a third, in which each operand follows only one of the two.
pub(super) struct Contraction {
    /// The outermost loop of the nest.
    pub top: Name,
    /// The loop along the result's fastest axis, then the other.
    pub sides: [Axis; 2],
    pub depth: Name,
    /// Further parallel loops.
    pub batch: Vec<Axis>,
    /// Each with the side that it follows.
    pub operands: Vec<(Ref, usize)>,
    /// The statements of the depth loop.
    pub within: Match,
    /// The arrays that they accumulate into, and whether that is a plain sum.
    pub results: Vec<(Name, bool)>,
    pub ty: Type,
    /// Every statement of the depth loop adds a double precision product, under no condition on data.
    pub suits_matrix_unit: bool,
    /// Those products have a factor that never changes.
    pub is_scaled: bool,
    /// No bound or condition ties two of the three loops together, as in a triangle.
    pub is_rectangular: bool,
    /// `None` unless the host knows them when a call starts, and all sums are equally long.
    pub sizes: Option<Sizes>,
}

/// The lengths of a contraction's loops, at their longest.
pub(super) struct Sizes {
    pub sides: [Expr; 2],
    pub depth: Expr,
    pub batch: Expr,
}

pub(super) fn find(nest: &Nest, free: &[Axis]) -> Result<Option<Contraction>> {
    let is_long = |length: Option<i64>| length.is_none_or(|length| length >= 16);
    let parallel: Vec<&Axis> = free.iter().filter(|axis| axis.is_parallel()).collect();
    let mut others = nest.loops();
    others.retain(|found| {
        parallel.iter().all(|axis| axis.iname != found.iname) && trip_count(found).is_none_or(|count| count > SHORT)
    });
    let [depth] = others[..] else { return Ok(None) };
    if depth.while_flag.is_some()
        || !depth.upper.iter().all(|upper| nest.facts.is_static(upper))
        || !is_long(nest.length(depth)?)
    {
        return Ok(None);
    }
    let body: Vec<&StatementCursor> = nest.inside(depth).collect();
    let uses = |place: &Ref, iname: &Name| place.subscripts.iter().any(|at| at.uses_iname(iname));
    let is_input = |place: &Ref| {
        uses(place, &depth.iname)
            && place.subscripts.iter().all(|at| nest.facts.is_static(at))
            && !nest.writes(&place.variable)
    };
    let inputs: indexmap::IndexSet<Ref> =
        body.iter().flat_map(|cursor| nest.array_references(cursor)).filter(is_input).collect();
    let follows_only =
        |own: &Axis, other: &Axis| inputs.iter().any(|place| uses(place, &own.iname) && !uses(place, &other.iname));
    let pairs = parallel
        .iter()
        .flat_map(|a| parallel.iter().map(move |b| (*a, *b)))
        .filter(|(a, b)| is_long(a.length) && is_long(b.length));
    let targets: Vec<&Ref> = nest
        .statements
        .iter()
        .filter_map(|cursor| cursor.statement.target())
        .filter(|target| !target.subscripts.is_empty())
        .collect();
    let is_fastest = |axis: &Axis| targets.iter().any(|target| nest.runs_along(target, &axis.iname));
    let Some((first, second)) =
        pairs.filter(|(a, b)| follows_only(a, b) && follows_only(b, a)).max_by_key(|(a, _)| is_fastest(a))
    else {
        return Ok(None);
    };

    let side_of = |place: &Ref| match (uses(place, &first.iname), uses(place, &second.iname)) {
        (true, false) => Some((place.clone(), 0)),
        (false, true) => Some((place.clone(), 1)),
        _ => None,
    };
    let operands: Vec<(Ref, usize)> = inputs.iter().filter_map(side_of).collect();
    let mut results: Vec<(Name, bool)> = vec![];
    for cursor in &body {
        let Some(target) =
            cursor.statement.target().filter(|target| !target.subscripts.is_empty() && !uses(target, &depth.iname))
        else {
            continue;
        };
        let is_sum =
            Reduction::from_statement(nest.kernel, cursor.statement).is_some_and(|(kind, _)| kind.0 == BinaryOp::Add);
        match results.iter_mut().find(|(name, _)| *name == target.variable) {
            Some((_, all_sums)) => *all_sums &= is_sum,
            None => results.push((target.variable.clone(), is_sum)),
        }
    }
    let is_product = |cursor: &&StatementCursor| {
        Reduction::from_statement(nest.kernel, cursor.statement)
            .is_some_and(|(kind, term)| kind.0 == BinaryOp::Add && term.ty() == Type::F64)
    };
    let limits = body.iter().flat_map(|cursor| &cursor.ancestors[nest.depth..]).flat_map(|node| node.constraints());
    let limits: Vec<Expr> = limits.flat_map(|limit| limit.flatten_operands(BinaryOp::And)).collect();
    let couples = |limit: &Expr, a: &Name, b: &Name| limit.uses_iname(a) && limit.uses_iname(b);
    let is_ragged =
        limits.iter().any(|limit| [first, second].iter().any(|side| couples(limit, &side.iname, &depth.iname)));
    let is_triangle = limits.iter().any(|limit| couples(limit, &first.iname, &second.iname));
    let is_scaled = |cursor: &&StatementCursor| {
        let is_factor = |part: &Expr| match part.kind() {
            ExprKind::Binary(BinaryOp::Mul, a, b) => {
                [a, b].iter().any(|factor| factor.ty().is_floating() && nest.facts.is_invariant(factor))
            }
            _ => false,
        };
        cursor.statement.value().is_some_and(|value| value.any(&is_factor))
    };
    let found = Contraction {
        is_scaled: body.iter().all(is_scaled),
        top: nest.top().iname.clone(),
        sizes: None,
        is_rectangular: !is_ragged && !is_triangle,
        suits_matrix_unit: nest.kernel.allows_contraction()
            && limits.iter().all(|limit| nest.facts.is_static(limit))
            && body.iter().all(is_product),
        sides: [first.clone(), second.clone()],
        depth: depth.iname.clone(),
        batch: parallel
            .into_iter()
            .filter(|axis| axis.iname != first.iname && axis.iname != second.iname)
            .cloned()
            .collect(),
        ty: operands
            .iter()
            .map(|(place, _)| nest.kernel.variables[&place.variable].ty)
            .max_by_key(|ty| ty.bytes())
            .unwrap_or(Type::F64),
        operands,
        within: ids_of(body),
        results,
    };
    Ok(Some(Contraction { sizes: found.sizes(nest).filter(|_| !is_ragged), ..found }))
}

impl Contraction {
    /// The further parallel loop that groups share.
    pub fn widest_batch(&self) -> Option<&Axis> {
        self.batch.iter().max_by_key(|axis| axis.length.unwrap_or(i64::MAX))
    }

    fn sizes(&self, nest: &Nest) -> Option<Sizes> {
        let around: Vec<&Loop> = nest.statements.iter().find(|cursor| cursor.is_within(&self.depth))?.loops().collect();
        let length = |iname: &Name| {
            let [low, high] = [BoundKind::Lower, BoundKind::Upper]
                .map(|end| compute_bound(&Expr::iname(iname.clone()), end, &around));
            Some((high? - low? + 1).to_index())
                .filter(|length| nest.facts.is_parameter(length) && !may_divide_by_zero(length))
        };
        Some(Sizes {
            sides: [length(&self.sides[0].iname)?, length(&self.sides[1].iname)?],
            depth: length(&self.depth)?,
            batch: self.widest_batch().map_or(Some(1.into()), |axis| length(&axis.iname))?,
        })
    }
}

impl Session<'_> {
    /// Keeps each result in a buffer while the depth loop runs. One that is marked as a sum starts there from zero.
    pub fn hold_in_registers(
        &mut self,
        contraction: &Contraction,
        results: Vec<(Name, bool)>,
        space: Option<Space>,
    ) -> Result<()> {
        results
            .into_iter()
            .try_for_each(|(variable, is_sum)| self.buffer_result(contraction, variable, is_sum, space).map(drop))
    }

    /// Buffers one result of `contraction`. With `is_sum`, the buffer starts at zero and is added to `variable`.
    pub fn buffer_result(
        &mut self,
        contraction: &Contraction,
        variable: Name,
        is_sum: bool,
        space: Option<Space>,
    ) -> Result<Handles> {
        let [base, buffer] = ["base", "buffer"].map(|name| Expr::scalar(name, self.kernel.variables[&variable].ty));
        let (init_expression, store_expression) =
            is_sum.then(|| (Expr::index(0).into(), (base + buffer).into())).unzip();
        self.apply_with_handles(BufferArray {
            variable,
            init_expression,
            store_expression,
            within: contraction.within.clone(),
            temporary_address_space: space,
            ..BufferArray::default()
        })
    }
}
