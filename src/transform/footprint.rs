//! Footprints: the bounding box of the elements that references access over inner loops.

use super::names::refusal;
use crate::analysis::{BoundKind, ConstraintSystem, Facts, collect_conditional_loads, compute_bound};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Loop, Name, StatementCursor};

/// A reference: its statement and its subscripts or arguments.
pub(super) type Use<'a> = (&'a StatementCursor<'a>, Vec<Expr>);

/// One axis of a box.
#[derive(Clone)]
pub(super) struct Side {
    /// Depends only on the fixed loops and the sizes.
    pub start: Expr,
    /// Depends only on the sizes.
    pub length: Expr,
}

impl Side {
    pub fn is_single(&self) -> bool {
        self.length.as_int() == Some(1)
    }
}

/// The range of one subscript over all `uses`, and over the loops for which `is_swept` holds.
pub(super) fn side(
    facts: &Facts,
    uses: &[Use],
    axis: usize,
    is_swept: &dyn Fn(&StatementCursor, &Loop) -> bool,
) -> Result<Side> {
    let unbounded = |cursor: &StatementCursor| {
        refusal("the range of a subscript here cannot be bounded").at(&cursor.statement.span)
    };
    let mut start: Option<Expr> = None;
    let mut ends = vec![];
    for (cursor, subscripts) in uses {
        let swept: Vec<&Loop> = cursor.loops().filter(|loop_node| is_swept(cursor, loop_node)).collect();
        let [low, high] = [BoundKind::Lower, BoundKind::Upper].map(|end| compute_bound(&subscripts[axis], end, &swept));
        let low = low.filter(|low| {
            facts.is_static(low)
                || *low == subscripts[axis]
                || facts.is_static(&(subscripts[axis].clone() - low).to_index())
        });
        let low = low.ok_or_else(|| unbounded(cursor))?;
        start = Some(start.map_or(low.clone(), |start| start.min(low).to_index()));
        ends.push(high);
    }
    let (start, mut length) = (start.unwrap_or(0.into()), Expr::index(1));
    for ((cursor, subscripts), end) in uses.iter().zip(ends) {
        let reach = end.map(|end| (end - &start + 1).to_index());
        let constant = match reach.as_ref().and_then(Expr::as_int) {
            Some(constant) => Some(constant),
            None => ConstraintSystem::from_domain(facts, &cursor.ancestors)
                .upper_bound(&(subscripts[axis].clone() - &start + 1))?,
        };
        let parametric = || {
            compute_bound(reach.as_ref()?, BoundKind::Upper, &cursor.loops().collect::<Vec<_>>())
                .filter(|bound| facts.is_parameter(bound))
        };
        length = length.max(constant.map(Expr::index).or_else(parametric).ok_or_else(|| unbounded(cursor))?).to_index();
    }
    Ok(Side { start, length })
}

/// The instances of a statement, and the names of the swept loops there. New loops may reuse their old ones.
fn instances<'f>(
    facts: &'f Facts,
    cursor: &StatementCursor,
    is_swept: &dyn Fn(&StatementCursor, &Loop) -> bool,
) -> (ConstraintSystem<'f>, Vec<(Name, Expr)>) {
    let swept = cursor.loops().filter(|loop_node| is_swept(cursor, loop_node));
    let primed: Vec<(Name, Expr)> =
        swept.map(|loop_node| (loop_node.iname.clone(), Expr::iname(format!("{}'", loop_node.iname)))).collect();
    let mut problem = ConstraintSystem::new(facts);
    let bounds = cursor.ancestors.iter().flat_map(|node| node.constraints());
    bounds.for_each(|bound| problem.assume(&bound.substitute(&primed), 0));
    (problem, primed)
}

/// The condition on `element` and the fixed loops under which a use must access it. `None` if that is data-dependent.
pub(super) fn exactly(
    facts: &Facts,
    (cursor, subscripts): &Use,
    element: &[Expr],
    is_swept: &dyn Fn(&StatementCursor, &Loop) -> bool,
) -> Result<Option<Expr>> {
    let (mut problem, primed) = instances(facts, cursor, is_swept);
    subscripts
        .iter()
        .zip(element)
        .for_each(|(subscript, own)| problem.assume(&subscript.substitute(&primed).equals(own), 0));
    let may_end = cursor.loops().any(|loop_node| loop_node.while_flag.is_some());
    let touched =
        (problem.is_exact() && !may_end).then(|| problem.project(&|iname| !iname.ends_with('\''))).transpose()?;
    Ok(touched.filter(|touched| !super::nest::may_divide_by_zero(touched)))
}

/// A condition on `element` and the fixed loops that holds wherever some use may access that element.
pub(super) fn hull(
    facts: &Facts,
    uses: &[Use],
    element: &[Expr],
    is_swept: &dyn Fn(&StatementCursor, &Loop) -> bool,
) -> Result<Expr> {
    let (mut hulls, mut context): (Vec<Vec<Expr>>, _) = (vec![], ConstraintSystem::new(facts));
    for (cursor, subscripts) in uses {
        let (mut problem, primed) = instances(facts, cursor, is_swept);
        let is_fixed = |iname: &str| !iname.ends_with('\'');
        // Non-emptiness of the loops is a separate constraint, so that the hulls of a stencil's points share it.
        let runs = if uses.len() > 1 { problem.project_approximately(&is_fixed)? } else { vec![] };
        subscripts
            .iter()
            .zip(element)
            .for_each(|(subscript, own)| problem.assume(&subscript.substitute(&primed).equals(own), 0));
        let is_primed = |bound: &Expr| primed.iter().any(|(iname, _)| bound.uses_iname(iname));
        let fixed = cursor.loops().filter(|loop_node| !is_swept(cursor, loop_node)).flat_map(Loop::constraints);
        context = ConstraintSystem::new(facts);
        fixed.filter(|bound| !is_primed(bound) && facts.is_static(bound)).for_each(|bound| context.assume(&bound, 0));
        let mut hull = problem.project_approximately(&is_fixed)?;
        hull.extend(runs.into_iter().filter(|bound| !hull.contains(bound)).collect::<Vec<_>>());
        hull.retain(|bound| !super::nest::may_divide_by_zero(bound) && !context.implies(bound).unwrap_or(false));
        if !hulls.contains(&hull) {
            hulls.push(hull);
        }
    }
    let union = hulls.iter().map(|hull| Expr::all(hull.clone())).fold(Expr::bool(false), Expr::or);
    Ok(envelope(&context, &hulls, &union).unwrap_or(union))
}

/// The constraints that all `hulls` satisfy, if they describe the union exactly, as for the points of a full stencil.
fn envelope(context: &ConstraintSystem, hulls: &[Vec<Expr>], union: &Expr) -> Option<Expr> {
    const MAX_HULLS: usize = 9;
    let implies = |premises: &[Expr], conclusion: &Expr| {
        let mut problem = context.clone();
        premises.iter().for_each(|bound| problem.assume(bound, 0));
        problem.implies(conclusion).unwrap_or(false)
    };
    let mut common: Vec<Expr> = vec![];
    for bound in hulls.iter().flatten().filter(|_| (2..=MAX_HULLS).contains(&hulls.len())) {
        if !common.contains(bound) && hulls.iter().all(|hull| hull.contains(bound) || implies(hull, bound)) {
            common.push(bound.clone());
        }
    }
    (!common.is_empty() && implies(&common, union)).then(|| Expr::all(common))
}

/// The condition under which evaluating `expr` stays in bounds, and whether all the extents involved are declared.
pub(super) fn in_bounds(kernel: &Kernel, facts: &Facts, expr: &Expr) -> (Expr, bool) {
    let (mut loads, mut conditions, mut is_complete) = (vec![], vec![], true);
    collect_conditional_loads(&kernel.expand_rules(expr), &Expr::bool(true), &mut loads);
    for (array_ref, when) in loads {
        for (subscript, dim) in array_ref.subscripts.iter().zip(&kernel.variables[&array_ref.variable].shape) {
            let extent = dim.extent.as_ref().filter(|extent| facts.is_parameter(extent));
            is_complete &= extent.is_some();
            for inside in [subscript.clone().ge(0)].into_iter().chain(extent.map(|extent| subscript.clone().lt(extent)))
            {
                let condition = (!when.clone()).or(inside);
                if !conditions.contains(&condition) {
                    conditions.push(condition);
                }
            }
        }
    }
    (Expr::all(conditions), is_complete && !super::nest::may_divide_by_zero(&kernel.expand_rules(expr)))
}

/// Refuses a speculative access that no declared extent can keep in bounds.
pub(super) fn require_safe_speculation(facts: &Facts, uses: &[Use], depth: usize, what: &str) -> Result<()> {
    for (cursor, _) in uses {
        let mut problem = ConstraintSystem::new(facts);
        problem.constrain_to_domain(&cursor.ancestors[depth..], 0);
        if !problem.is_exact() {
            let message = format!(
                "`{what}` is used under a condition on data, and its array has no stated extent to keep an early access inside"
            );
            return Err(refusal(message).at(&cursor.statement.span));
        }
    }
    Ok(())
}
