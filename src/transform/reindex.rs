//! Changes of a nest's loop indices: collapsing and affine maps.

use super::loops::{Reordered, interchange_loops};
use super::names::{is_loop_of, refusal};
use super::nest::{hoist, replace_loops, require_counted, wrap};
use super::notation::parse_map;
use super::{Expression, Match};
use crate::analysis::{BoundKind, ConstraintSystem, Facts, Formula, as_bound};
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Linear, Loop, Name, Node, Tag};

/// Makes a perfect nest of the loops `inames`, in that order.
fn make_perfect_nest(body: &[Node], inames: &[Name]) -> Result<Vec<Node>> {
    let mut body = interchange_loops(body, inames)?;
    for pair in inames.windows(2) {
        let is_below =
            |ancestors: &[&Node]| ancestors[..ancestors.len() - 1].iter().any(|node| is_loop_of(node, &pair[0]));
        body = hoist(&body, &pair[1], &is_below)?;
    }
    for pair in inames.windows(2).rev() {
        body = replace_loops(&body, &pair[0], &mut |loop_node| {
            let runs = loop_node.body.chunk_by(|a, b| !is_loop_of(a, &pair[1]) && !is_loop_of(b, &pair[1]));
            Ok(runs.map(|run| Loop { body: run.to_vec(), ..loop_node.clone() }.into()).collect())
        })?;
    }
    Ok(body)
}

/// The loops of a perfect nest of exactly these inames.
pub(super) fn nest_of<'a>(outermost: &'a Loop, inames: &[Name]) -> Option<Vec<&'a Loop>> {
    let mut nest = vec![outermost];
    for iname in &inames[1..] {
        let [only] = &nest[nest.len() - 1].body[..] else { return None };
        nest.push(only.as_loop().filter(|inner| inner.iname == *iname)?);
    }
    Some(nest)
}

declare_transform! {
    /// Collapses the loops `inames`, of which the last varies fastest, into one.
    fn join_inames(inames: &str, new_iname: &str);
    struct JoinInames {
        inames: Vec<Name>,
        new_iname: Option<Name> = None,
        tag: Option<Tag> = None,
        within: Match = Match::All,
    }
    rewrite(step, kernel) => join(kernel, &step.inames, step.new_iname.as_ref(), step.tag, &step.within);
}

fn join(
    mut kernel: Kernel,
    inames: &[Name],
    name: Option<&Name>,
    tag: Option<Tag>,
    within: &Match,
) -> Result<Reordered> {
    let inames = kernel.find_inames(inames)?;
    let Some(outermost) = inames.first() else { return Err(refusal("there are no loops to join")) };
    let (joined, facts) = (kernel.new_name(name, &inames.join("_and_"))?, Facts::from_kernel(&kernel));
    kernel.body = make_perfect_nest(&kernel.body, &inames)?;
    kernel.body = kernel.replace_loops_within(outermost, within, &mut |loop_node| {
        let Some(nest) = nest_of(loop_node, &inames) else { return Ok(vec![loop_node.clone().into()]) };
        let (mut values, mut rest, mut total, mut has_work) =
            (vec![], Expr::iname(joined.clone()), Expr::index(1), vec![]);
        for (depth, part) in nest.iter().enumerate().rev() {
            let length = (require_counted(part)?.clone() - &part.lower + 1).to_index();
            if depth > 0 && !(facts.is_invariant(&length) && inames.iter().all(|iname| !part.lower.uses_iname(iname))) {
                return Err(
                    refusal(format!("loop `{}` cannot be joined, since its bounds change", part.iname)).at(&part.span)
                );
            }
            let position = if depth == 0 { rest.clone() } else { rest.clone().floor_mod(&length) };
            values.push((part.iname.clone(), (position + &part.lower).to_index()));
            rest = rest.floor_div(&length).to_index();
            total = total * &length;
            has_work.push(length.gt(0));
        }
        // The original bounds stay as a guard, because the analysis cannot use a nonlinear product of sizes.
        let is_linear = Linear::from_expr(&total)
            .terms
            .iter()
            .all(|(atom, _)| !matches!(atom.kind(), ExprKind::Binary(BinaryOp::Mul, ..)));
        let bounds = loop_node.constraints().into_iter().filter(|_| !is_linear).map(|bound| bound.substitute(&values));
        let body = nest[nest.len() - 1].body.iter().map(|node| node.substitute(&values)).collect();
        let flat = Loop {
            span: loop_node.span.clone(),
            ..Loop::new(joined.clone(), 0, total - 1, Node::guarded(Expr::all(bounds), body))
        };
        has_work.pop();
        Ok(Node::guarded(Expr::all(has_work), vec![flat.into()]))
    })?;
    kernel.find_iname(&joined).map_err(|_| refusal(format!("the loops {} are not nested", inames.join(", "))))?;
    kernel.set_tag(&joined, tag.unwrap_or_default());
    Ok((kernel, vec![joined]))
}

declare_transform! {
    /// Replaces the loops `old_inames` by `new_inames`, related by `equations` such as `wave = i + j`.
    #[doc = example!(r#"assert!(knl.affine_map_inames("i", "wave", &["wave = i + j"])?.inames().contains("wave"));"#)]
    fn affine_map_inames(old_inames: &str, new_inames: &str, equations: &[&str]);
    struct AffineMapInames {
        old_inames: Vec<Name>,
        new_inames: Vec<Name>,
        equations: Vec<Expression>,
    }
    rewrite(step, kernel) => affine_map(kernel, &step.old_inames, &step.new_inames, &step.equations);
}

fn affine_map(kernel: Kernel, old: &[Name], new: &[Name], equations: &[Expression]) -> Result<Reordered> {
    let bound: Vec<_> = new.iter().map(|iname| (iname.clone(), Expr::iname(iname.clone()))).collect();
    let equations = equations.iter().map(|equation| equation.resolve(&kernel, &bound)).collect::<Result<Vec<_>>>()?;
    remap(kernel, old, new, &Expr::all(equations))
}

declare_transform! {
    /// Replaces loops according to an isl map, such as `{[j, i] -> [d, c]: d = i + j and c = j}`.
    fn map_domain(map: &str);
    struct MapDomain {
        #[script(rename("transform_map"))]
        map: String,
    }
    rewrite(step, kernel) => map_domain(kernel, &step.map);
}

fn map_domain(kernel: Kernel, map: &str) -> Result<Reordered> {
    let map = parse_map(&kernel, map)?;
    remap(kernel, &map.old_inames, &map.new_inames, &map.condition)
}

/// Replaces the old loops by new ones, outermost first, that `relation` pairs one to one with them.
fn remap(mut kernel: Kernel, old: &[Name], new: &[Name], relation: &Expr) -> Result<Reordered> {
    let mut old = kernel.find_inames(old)?;
    let order = kernel.inames();
    old.sort_by_key(|iname| order.get_index_of(iname));
    for (position, iname) in new.iter().enumerate() {
        kernel.new_name(Some(iname), iname)?;
        if new[..position].contains(iname) {
            return Err(refusal(format!("the new loop `{iname}` is named twice")));
        }
    }
    let facts = Facts::from_kernel(&kernel);
    if old.is_empty() || !matches!(relation.ty(), crate::ir::Type::Logical(_)) || !facts.is_static(relation) {
        return Err(refusal("a map must relate old loops to new ones by conditions on loops and sizes"));
    }
    // Loops that the relation merely mentions must enclose the new ones.
    let context: Vec<Name> =
        order.iter().filter(|iname| relation.uses_iname(iname) && !old.contains(iname)).cloned().collect();
    for iname in &context {
        kernel.body = hoist(&kernel.body, iname, &|ancestors| {
            ancestors.iter().any(|node| old.iter().any(|old| is_loop_of(node, old)))
        })?;
    }
    kernel.body = make_perfect_nest(&kernel.body, &old)?;
    if let Some(outside) = kernel
        .statements()
        .iter()
        .find(|cursor| cursor.is_within(&old[0]) && !context.iter().all(|iname| cursor.is_within(iname)))
    {
        return Err(refusal("the map names a loop that is not around this statement").at(&outside.statement.span));
    }
    let values = solve_for(&old, relation)?;
    kernel.body = replace_loops(&kernel.body, &old[0], &mut |loop_node| {
        let Some(nest) = nest_of(loop_node, &old) else { return Ok(vec![loop_node.clone().into()]) };
        nest.iter().try_for_each(|part| require_counted(part).map(drop))?;
        let domain = Expr::all(nest.iter().flat_map(|part| part.constraints()));
        if !facts.is_static(&domain) {
            return Err(refusal(format!("the bounds of `{}` depend on data, so it cannot be mapped", loop_node.iname))
                .at(&loop_node.span));
        }
        require_one_to_one(&facts, &domain, relation, new)?;
        let image = domain.and(relation).substitute(&values);
        let mut problem = ConstraintSystem::new(&facts);
        problem.assume(&image, 0);
        let headers = (0..new.len())
            .map(|depth| header(&problem, &new[depth], &new[depth + 1..], loop_node))
            .collect::<Result<Vec<_>>>()?;
        let body = nest[nest.len() - 1].body.iter().map(|node| node.substitute(&values)).collect();
        let inequalities = image
            .flatten_operands(BinaryOp::And)
            .into_iter()
            .filter(|part| !ConstraintSystem::new(&facts).implies(part).unwrap_or(false));
        Ok(wrap(&headers, Node::guarded(Expr::all(inequalities), body)))
    })?;
    new.iter().for_each(|iname| kernel.set_tag(iname, Tag::For));
    Ok((kernel, new.to_vec()))
}

/// Each old iname in terms of the new ones, by elimination with unit coefficients.
fn solve_for(old: &[Name], relation: &Expr) -> Result<Vec<(Name, Expr)>> {
    let as_gap = |part: Expr| match part.kind() {
        ExprKind::Binary(BinaryOp::Eq, a, b) if a.ty().is_integer() => Some((a.to_index() - b.to_index()).to_index()),
        _ => None,
    };
    let mut gaps: Vec<Expr> = relation.flatten_operands(BinaryOp::And).into_iter().filter_map(as_gap).collect();
    let mut values: Vec<(Name, Expr)> = vec![];
    while let Some(unsolved) = old.iter().find(|iname| values.iter().all(|(solved, _)| solved != *iname)) {
        let pivots = old.iter().flat_map(|iname| gaps.iter().map(move |gap| (iname, gap)));
        let solution = pivots.into_iter().find_map(|(iname, gap)| {
            let factor = Linear::from_expr(gap).coefficient(&Expr::iname(iname.clone()));
            let value = (Expr::iname(iname.clone()) - gap.clone() * factor).to_index();
            (factor.abs() == 1 && !value.uses_iname(iname)).then(|| (iname.clone(), value))
        });
        let solution =
            [solution
                .ok_or_else(|| refusal(format!("the map does not give `{unsolved}` in terms of the new loops")))?];
        gaps.iter_mut()
            .chain(values.iter_mut().map(|(_, value)| value))
            .for_each(|expr| *expr = expr.substitute(&solution));
        values.extend(solution);
    }
    Ok(values)
}

/// Every old iteration must have exactly one new one.
fn require_one_to_one(facts: &Facts, domain: &Expr, relation: &Expr, new: &[Name]) -> Result<()> {
    let others: Vec<_> = new.iter().map(|iname| (iname.clone(), Expr::iname(format!("{iname}'")))).collect();
    let (mut related, mut old) = (ConstraintSystem::new(facts), ConstraintSystem::new(facts));
    related.assume(relation, 0);
    old.assume(domain, 0);
    if !related.is_exact() || !old.implies(&related.project(&|iname| new.iter().all(|new| **new != *iname))?)? {
        return Err(refusal("the map leaves some iterations out"));
    }
    old.assume(&relation.clone().and(relation.substitute(&others)), 0);
    let same = old.translate_condition(
        &Expr::all(others.iter().map(|(iname, other)| Expr::iname(iname.clone()).equals(other))),
        0,
    );
    match old.is_feasible_with(&Formula::negated(same))? {
        true => Err(refusal("the map would run some iterations twice")),
        false => Ok(()),
    }
}

/// A loop that covers the values of `iname` for any values of the loops inside it.
fn header(image: &ConstraintSystem, iname: &Name, inner: &[Name], old: &Loop) -> Result<Node> {
    let shadow = image.project_approximately(&|name| inner.iter().all(|inner| **inner != *name))?;
    let counter = Expr::iname(iname.clone());
    let inequalities = shadow.iter().flat_map(crate::analysis::as_inequalities);
    let bounds: Vec<(BoundKind, Expr)> = inequalities.filter_map(|part| as_bound(&part, &counter)).collect();
    let ends = |end| bounds.iter().filter(move |(side, _)| *side == end).map(|(_, bound)| bound.clone());
    let range = match shadow.first().and_then(Expr::as_bool) {
        Some(false) => Some((0.into(), (-1).into())),
        _ => ends(BoundKind::Lower).reduce(Expr::max).zip(ends(BoundKind::Upper).reduce(Expr::min)),
    };
    let (lower, upper) = range.ok_or_else(|| refusal(format!("the map puts no bounds on `{iname}`")))?;
    Ok(Loop { span: old.span.clone(), ..Loop::new(iname.clone(), lower, upper, vec![]) }.into())
}
