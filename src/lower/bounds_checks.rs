//! The conditions on sizes under which every subscript stays inside its array.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::checked_accesses::get_actual_length_name;
use super::{Check, layout};
use crate::analysis::{
    BoundKind, ConstraintSystem, Facts, as_bound, as_inequalities, collect_conditional_loads, compute_bound,
};
use crate::diag::Result;
use crate::ir::{BinaryOp, ColumnBound, Expr, ExprKind, Kernel, Loop, Name, Ref, StatementCursor, Type, Variable};

#[derive(Default)]
pub struct BoundsChecks {
    pub checks: Vec<Check>,
    /// For each assumed-size array, the numbers of elements that its accesses need.
    pub lengths: FxHashMap<Name, Vec<Expr>>,
    /// Assumed-size arrays with accesses whose extent depends on data.
    pub unbounded: FxHashSet<Name>,
    /// See `Plan::bounds_check_conditions`.
    pub bounds_check_conditions: Vec<(Name, Expr)>,
}

impl std::fmt::Display for BoundsChecks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.checks.iter().try_for_each(|check| writeln!(f, "require {}", check.condition))?;
        self.bounds_check_conditions
            .iter()
            .try_for_each(|(array, condition)| writeln!(f, "check accesses to {array} unless {condition}"))
    }
}

impl BoundsChecks {
    /// Only unconditional accesses give a condition, besides those with a `ColumnBound`.
    pub fn of(kernel: &Kernel) -> Result<Self> {
        let facts = Facts::from_kernel(kernel);
        let (mut result, mut seen) = (Self::default(), FxHashSet::default());
        let statements = kernel.statements();
        for cursor in &statements {
            let mut accesses: Vec<(Ref, Expr)> =
                cursor.statement.target().map(|target| (target.clone(), Expr::bool(true))).into_iter().collect();
            cursor.statement.exprs().for_each(|expr| {
                collect_conditional_loads(&kernel.expand_rules(expr), &Expr::bool(true), &mut accesses)
            });
            accesses.retain(|(reference, condition)| {
                !reference.subscripts.is_empty()
                    && (seen.insert((&cursor.path[..cursor.ancestors.len()], reference.clone(), condition.clone()))
                        || !cursor.statement.column_bounds.is_empty())
            });
            for (reference, condition) in accesses {
                // Conditions on the sizes alone are not decomposed, which would multiply the cases.
                let conditions = cursor
                    .ancestors
                    .iter()
                    .flat_map(|node| node.constraints())
                    .chain(condition.flatten_operands(BinaryOp::And));
                let (size_conditions, loop_conditions): (Vec<Expr>, Vec<Expr>) =
                    conditions.partition(|part| facts.is_parameter(part));
                let mut problem = ConstraintSystem::new(&facts);
                loop_conditions.iter().for_each(|part| problem.assume(part, 0));
                let (variable, size_condition) = (&kernel.variables[&reference.variable], Expr::all(size_conditions));
                result.add_access(variable, &reference, cursor, (&problem, &size_condition), &facts)?;
                if !problem.is_exact() && variable.is_argument() {
                    result.add_fallback_conditions(
                        variable,
                        &reference,
                        cursor,
                        (&loop_conditions, &size_condition),
                        &facts,
                    )?;
                }
                for bound in
                    cursor.statement.column_bounds.iter().filter(|bound| bound.access.as_load() == Some(&reference))
                {
                    let constraints = assume_affine(ConstraintSystem::new(&facts), &loop_conditions);
                    result.add_column_check(variable, bound, cursor, (constraints, &size_condition))?;
                }
            }
        }
        Ok(result)
    }

    fn add_column_check(
        &mut self,
        variable: &Variable,
        bound: &ColumnBound,
        cursor: &StatementCursor,
        (mut constraints, size_condition): (ConstraintSystem, &Expr),
    ) -> Result<()> {
        constraints.assume(&bound.row.clone().ge(&bound.row_count), 0);
        let condition = !size_condition.clone().and(constraints.project(&|_| false)?);
        if condition.as_bool() != Some(true) && !self.checks.iter().any(|check| check.condition == condition) {
            let message =
                format!("with these sizes, a dummy argument runs past the end of a column of `{}`", variable.name);
            self.checks.push(Check { condition, message, span: cursor.statement.span.clone() });
        }
        Ok(())
    }

    /// Adds the conditions under which `reference` is in bounds even if every non-affine guard is true.
    fn add_fallback_conditions(
        &mut self,
        variable: &Variable,
        reference: &Ref,
        cursor: &StatementCursor,
        (loop_conditions, size_condition): (&[Expr], &Expr),
        facts: &Facts,
    ) -> Result<()> {
        let mut unguarded = cursor.clone();
        unguarded.ancestors.retain(|node| node.as_loop().is_some());
        let context = assume_affine(ConstraintSystem::from_domain(facts, &unguarded.ancestors), loop_conditions);
        let mut requirements = Self::default();
        requirements.add_access(variable, reference, &unguarded, (&context, size_condition), facts)?;
        let actual_length = Expr::scalar(get_actual_length_name(&variable.name), Type::I64).to_index();
        let fits = requirements.lengths.into_values().flatten().map(|length| length.le(&actual_length));
        for condition in requirements.checks.into_iter().map(|check| check.condition).chain(fits) {
            let entry = (variable.name.clone(), condition);
            self.bounds_check_conditions.extend((!self.bounds_check_conditions.contains(&entry)).then_some(entry));
        }
        Ok(())
    }

    fn add_access(
        &mut self,
        variable: &Variable,
        reference: &Ref,
        cursor: &StatementCursor,
        (context, size_condition): (&ConstraintSystem, &Expr),
        facts: &Facts,
    ) -> Result<()> {
        let is_unconditional = context.is_exact() && cursor.loops().all(|loop_node| loop_node.while_flag.is_none());
        for (axis, (subscript, dim)) in
            reference.subscripts.iter().zip(&variable.shape).enumerate().filter(|_| is_unconditional)
        {
            let past_end = dim
                .extent
                .iter()
                .filter(|extent| facts.is_parameter(extent))
                .map(|extent| (subscript.clone().ge(extent), BoundKind::Upper));
            for (out_of_bounds, end) in past_end.chain([(subscript.clone().lt(0), BoundKind::Lower)]) {
                let mut problem = context.clone();
                problem.assume(&out_of_bounds, 0);
                let violation = match problem.is_exact() {
                    true => problem.project(&|_| false)?,
                    false => compute_interval_extreme(subscript, end, cursor, context, facts)?.map_or(
                        Expr::bool(false),
                        |(is_executed, extreme)| {
                            is_executed
                                .and(out_of_bounds.with_operands(vec![extreme, out_of_bounds.operands()[1].clone()]))
                        },
                    ),
                };
                let condition = !size_condition.clone().and(violation);
                if condition.as_bool() != Some(true) && !self.checks.iter().any(|check| check.condition == condition) {
                    let side = if end == BoundKind::Upper { "past the end" } else { "before the start" };
                    let message = format!(
                        "with these sizes, subscript {} of `{}` runs {side} of the array",
                        axis + 1,
                        variable.name
                    );
                    self.checks.push(Check { condition, message, span: cursor.statement.span.clone() });
                }
            }
        }
        if layout::length(variable).is_none() {
            let highest = compute_last_element(reference, cursor, context, facts)?;
            match highest.filter(|_| is_unconditional) {
                Some((is_executed, subscripts)) => {
                    let length = Expr::select(
                        size_condition.clone().and(is_executed),
                        layout::offset(variable, &subscripts) + 1,
                        0.into(),
                    );
                    let required_lengths = self.lengths.entry(variable.name.clone()).or_default();
                    required_lengths.extend((!required_lengths.contains(&length)).then_some(length));
                }
                None => drop(self.unbounded.insert(variable.name.clone())),
            }
        }
        Ok(())
    }
}

/// `problem` with those of `conditions` that keep it exact.
fn assume_affine<'a>(mut problem: ConstraintSystem<'a>, conditions: &[Expr]) -> ConstraintSystem<'a> {
    for condition in conditions {
        let mut extended = problem.clone();
        extended.assume(condition, 0);
        if extended.is_exact() {
            problem = extended;
        }
    }
    problem
}

/// The condition that the access executes, and the subscripts of its last element in memory. Under a band or a
/// triangle, that is not the end of a column, and the caller's array may end there.
fn compute_last_element(
    reference: &Ref,
    cursor: &StatementCursor,
    context: &ConstraintSystem,
    facts: &Facts,
) -> Result<Option<(Expr, Vec<Expr>)>> {
    let maximize_all = |subscripts: &[Expr], problem: &ConstraintSystem| -> Result<Option<(Vec<Expr>, Vec<Expr>)>> {
        let maxima = subscripts
            .iter()
            .map(|subscript| compute_maximum(subscript, cursor, problem, facts))
            .collect::<Result<Option<Vec<_>>>>()?;
        Ok(maxima.map(|maxima| maxima.into_iter().unzip()))
    };
    let Some((is_executed, mut subscripts)) = maximize_all(&reference.subscripts, context)? else { return Ok(None) };
    let is_box = cursor.ancestors.iter().flat_map(|node| node.control_exprs()).all(|expr| facts.is_parameter(expr))
        && cursor.loops().all(|loop_node| {
            reference.subscripts.iter().filter(|subscript| subscript.uses_iname(&loop_node.iname)).count() <= 1
        });
    if let (false, [leading @ .., last]) = (is_box, &reference.subscripts[..])
        && !leading.is_empty()
    {
        let highest = subscripts[leading.len()].clone();
        let columns: IndexSet<Expr> =
            list_upper_bounds(last, context)?.into_iter().flatten().map(|(_, high)| high).collect();
        for column in columns {
            let mut within = context.clone();
            within.assume(&last.clone().equals(&column), 0);
            let Some((is_executed, highs)) = maximize_all(leading, &within)?.filter(|_| within.is_exact()) else {
                continue;
            };
            let applies = column.equals(&highest).and(&is_executed[0]);
            for (subscript, high) in subscripts.iter_mut().zip(highs) {
                *subscript = Expr::select(applies.clone(), high, subscript.clone());
            }
        }
    }
    Ok(Some((is_executed[0].clone(), subscripts)))
}

/// The condition that the access executes, and the highest value of a subscript then.
fn compute_maximum(
    subscript: &Expr,
    cursor: &StatementCursor,
    context: &ConstraintSystem,
    facts: &Facts,
) -> Result<Option<(Expr, Expr)>> {
    let Some(cases) = list_upper_bounds(subscript, context)? else {
        return compute_interval_extreme(subscript, BoundKind::Upper, cursor, context, facts);
    };
    let highs = cases.into_iter().map(|(applies, high)| Expr::select(applies, high, (-1).into()));
    Ok(Some((context.project(&|_| false)?, highs.fold(Expr::index(-1), Expr::max))))
}

/// The upper bounds of an affine subscript, each with the sizes for which it applies.
fn list_upper_bounds(subscript: &Expr, context: &ConstraintSystem) -> Result<Option<Vec<(Expr, Expr)>>> {
    let value = Expr::iname("subscript'");
    let (mut problem, mut cases) = (context.clone(), vec![]);
    problem.assume(&value.clone().equals(subscript), 0);
    if !problem.is_exact() {
        return Ok(None);
    }
    for case in problem
        .project(&|iname| iname == "subscript'")?
        .flatten_operands(BinaryOp::Or)
        .iter()
        .filter(|case| case.as_bool().is_none())
    {
        let inequalities = case.flatten_operands(BinaryOp::And).into_iter().flat_map(|part| as_inequalities(&part));
        let (value_bounds, size_conditions): (Vec<Expr>, Vec<Expr>) =
            inequalities.partition(|part| part.uses_iname("subscript'"));
        let ends = |end| {
            value_bounds
                .iter()
                .filter_map(|part| as_bound(part, &value))
                .filter(move |(bound_end, _)| *bound_end == end)
                .map(|(_, bound)| bound)
        };
        let Some(high) = ends(BoundKind::Upper).reduce(Expr::min) else { return Ok(None) };
        let applies = Expr::all(size_conditions.into_iter().chain(ends(BoundKind::Lower).map(|low| low.le(&high))));
        cases.push((applies, high));
    }
    Ok(Some(cases))
}

/// For a subscript such as `i*incx` in a rectangular nest: when the nest runs, and the extreme that it reaches.
fn compute_interval_extreme(
    subscript: &Expr,
    end: BoundKind,
    cursor: &StatementCursor,
    context: &ConstraintSystem,
    facts: &Facts,
) -> Result<Option<(Expr, Expr)>> {
    let loops: Vec<&Loop> = cursor.loops().collect();
    let is_rectangular =
        cursor.ancestors.iter().flat_map(|node| node.control_exprs()).all(|expr| facts.is_parameter(expr));
    let uses = |iname: &str| {
        let mut count = 0;
        subscript
            .walk(&mut |part| count += usize::from(matches!(part.kind(), ExprKind::Iname(name) if **name == *iname)));
        count
    };
    let wraps = subscript.any(&|part| matches!(part.kind(), ExprKind::Binary(BinaryOp::Rem | BinaryOp::FloorMod, ..)));
    let is_reached =
        is_rectangular && context.is_exact() && !wraps && loops.iter().all(|loop_node| uses(&loop_node.iname) <= 1);
    match compute_bound(subscript, end, &loops).filter(|extreme| is_reached && facts.is_parameter(extreme)) {
        Some(extreme) => Ok(Some((context.project(&|_| false)?, extreme))),
        None => Ok(None),
    }
}
