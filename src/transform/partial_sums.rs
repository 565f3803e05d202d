//! Splits a long reduction into chunks that a separate nest reduces first.

use rustc_hash::FxHashSet;

use super::Expression;
use super::iteration::find_unique_loop;
use super::names::{is_loop_of, make_unique_name, refusal};
use super::nest::{may_divide_by_zero, require_counted, wrap};
use super::reroute::{counters, version_in, version_stamp};
use crate::analysis::{BoundKind, ConstraintSystem, Facts, Reduction, compute_bound};
use crate::diag::Result;
use crate::ir::{
    Action, Dim, Expr, Kernel, Loop, Name, Node, Ref, Role, Statement, StatementCursor, Variable, edit_children,
    statements,
};

declare_transform! {
    /// Reduces chunks of `length` iterations in a new nest before `outer_iname`. The loop `iname` combines the results.
    #[doc = example!(
        r#"let knl = knl.assignment_to_subst("t")?;"#
        r#"assert!(knl.partial_sums("k", "j", "256")?.inames().contains("k_part"));"#
    )]
    fn partial_sums(iname: &str, outer_iname: &str, length: &str);
    struct PartialSums {
        iname: Name,
        outer_iname: Name,
        length: Expression,
    }
    rewrite(step, kernel) => partial_sums(kernel, &step.iname, &step.outer_iname, &step.length);
}

/// Before the nest of `outer_iname`, reduces each chunk of `length` iterations of `iname` to one element of a new array.
/// The loop `iname` then combines those.
fn partial_sums(kernel: Kernel, iname: &str, outer_iname: &str, length: &Expression) -> Result<Kernel> {
    let (facts, all) = (Facts::from_kernel(&kernel), kernel.statements());
    let ((summed, last), (top, _)) = (find_unique_loop(&kernel, iname)?, find_unique_loop(&kernel, outer_iname)?);
    let unfit = |cause: &str| refusal(format!("loop `{iname}` cannot have partial sums: {cause}")).at(&summed.span);
    let length = length.resolve(&kernel, &[])?;
    let is_size = |expr: &Expr| expr.ty().is_integer() && facts.is_parameter(expr) && !may_divide_by_zero(expr);
    if !is_size(&length) || !ConstraintSystem::new(&facts).implies(&length.clone().ge(1))? {
        return Err(unfit("their length must be made of sizes and surely positive, as in `max(n // 8, 1)`"));
    }
    let updates: Vec<&StatementCursor> = all.iter().filter(|cursor| cursor.is_within(&summed.iname)).collect();
    let position =
        |loop_node: &Loop| updates.first()?.ancestors.iter().position(|node| is_loop_of(node, &loop_node.iname));
    let Some((start, end)) = position(top).zip(position(summed)).filter(|(start, end)| start < end) else {
        return Err(unfit(&format!("it is not inside loop `{outer_iname}`")));
    };
    let (path, ancestors) = (&updates[0].path, &updates[0].ancestors);
    let (around, headers) = (&ancestors[..start], &ancestors[start..end]);
    let is_static = |node: &&Node| node.control_exprs().into_iter().all(|expr| facts.is_static(expr));
    if !is_size(&summed.lower) || !is_size(last) || !headers.iter().all(is_static) {
        return Err(unfit("its bounds must be sizes, and the loops and conditions around it must not depend on data"));
    }
    let written: FxHashSet<&Name> = all
        .iter()
        .filter(|cursor| cursor.is_within(&top.iname))
        .filter_map(|cursor| Some(&cursor.statement.target()?.variable))
        .collect();
    let mut terms = vec![];
    for node in &summed.body {
        let update = node
            .as_statement()
            .and_then(|update| Some((update, update.target()?, Reduction::from_statement(&kernel, update)?)));
        let Some((update, target, (kind, term))) = update else {
            return Err(unfit("it holds something other than sums that may be reordered"));
        };
        let version = update.get_timestamp(&target.variable).into_iter().flat_map(|timestamp| timestamp.version());
        if target
            .subscripts
            .iter()
            .chain(version)
            .any(|subscript| subscript.uses_iname(&summed.iname) || !facts.is_static(subscript))
            || term.loads().iter().any(|array_ref| written.contains(&array_ref.variable))
        {
            return Err(unfit("each sum must go to one element, and its terms must not change within the nest"));
        }
        terms.push((update, target, kind, term));
    }
    let inputs = terms.iter().flat_map(|(_, _, _, term)| term.loads()).map(|array_ref| &array_ref.variable);
    let targets = terms.iter().map(|(_, target, ..)| &target.variable);
    let mut concerned: FxHashSet<Name> = inputs.chain(targets).filter(|name| facts.is_written(name)).cloned().collect();
    let steering =
        around.iter().flat_map(|node| crate::analysis::collect_control_reads(node)).map(|array_ref| array_ref.variable);
    concerned.extend(steering.filter(|name| facts.is_written(name)));
    kernel.require_tree_order(&concerned)?;

    let mut names: Vec<Name> = vec![];
    let mut new_name = |stem: String| {
        names.push(make_unique_name(&stem, |name| {
            kernel.has_name(name) || names.iter().any(|existing| **existing == *name)
        }));
        names[names.len() - 1].clone()
    };
    let (length, total) = (length.to_index(), (last.clone() - &summed.lower + 1).to_index());
    let last_part = (total.clone() - 1).floor_div(&length).to_index();
    let parts = Loop {
        span: summed.span.clone(),
        ..Loop::new(new_name(format!("{}_part", summed.iname)), 0, &last_part, vec![])
    };
    let (part, within) = (Expr::iname(parts.iname.clone()), new_name(summed.iname.to_string()));
    let first = scaled(&part, &length);
    let mut values =
        vec![(summed.iname.clone(), (summed.lower.clone() + &first + Expr::iname(within.clone())).to_index())];
    let mut copies: Vec<Node> = vec![parts.into()];
    for header in headers {
        let mut copy = header.with_body(vec![]).substitute(&values);
        if let Some(loop_node) = copy.as_loop() {
            require_counted(loop_node)?;
            let name = new_name(loop_node.iname.to_string());
            values.push((loop_node.iname.clone(), Expr::iname(name.clone())));
            copy = Loop { iname: name, ..loop_node.clone() }.into();
        }
        copies.push(copy);
    }

    let (offsets, mut shape) = axes(&facts, &ancestors[..end], start)
        .ok_or_else(|| unfit("the loops around it have no bounds made of sizes"))?;
    // A call that skips the nest needs no memory for it.
    let guards = around.iter().filter(|node| node.as_loop().is_none()).flat_map(|node| node.constraints());
    let runs = Expr::all(guards.filter(|guard| facts.is_parameter(guard) && !may_divide_by_zero(guard)));
    shape.push(Dim::from_extent(Expr::select(runs, (last_part.clone() + 1).to_index(), 0.into())));
    let loops_of = |nodes: &[&Node]| counters(&nodes.iter().filter_map(|node| node.as_loop()).collect::<Vec<_>>());
    let shared_version = loops_of(around);
    let own_version = [shared_version.clone(), loops_of(&copies.iter().collect::<Vec<_>>())].concat();

    let (mut result, mut ids) = (kernel.clone(), kernel.statement_ids());
    let [mut starts, mut sums, mut stores, mut combinations] = [const { Vec::<Node>::new() }; 4];
    for (update, target, kind, term) in terms {
        let ty = term.ty();
        let [own, array] = ["part", "parts"].map(|role| new_name(format!("{}_{role}", target.variable)));
        result.add_variable(Variable::new(own.clone(), ty, vec![], Role::Local));
        result.add_variable(Variable::new(array.clone(), ty, shape.clone(), Role::Local));
        let mut assign = |role: &str, target: Ref, value: Expr| {
            let id = make_unique_name(&format!("{role}_{own}"), |id| ids.contains(id));
            ids.insert(id.clone());
            let mut statement = Statement::assign(id, target, value, update.span.clone());
            update
                .timestamps
                .iter()
                .for_each(|(name, _)| statement.set_timestamp(name, version_in(update, name, &values)));
            statement.set_timestamp(&own, version_stamp(0, own_version.clone()));
            statement.set_timestamp(&array, version_stamp(0, shared_version.clone()));
            Node::from(statement)
        };
        let (mine, held) = (Ref::scalar(own.clone()), Expr::scalar(own.clone(), ty));
        let slot = offsets.iter().map(|subscript| subscript.substitute(&values)).chain([part.clone()]);
        starts.push(assign("start", mine.clone(), kind.identity(ty)));
        sums.push(assign("sum", mine, Expr::binary(kind.0, held.clone(), term.substitute(&values))));
        stores.push(assign("store", Ref::element(array.clone(), slot), held));
        let slot = Ref::element(array.clone(), offsets.iter().cloned().chain([Expr::iname(summed.iname.clone())]));
        let value = Expr::binary(kind.0, target.clone().load(ty), slot.load(ty));
        let mut combination = Statement { action: Action::Assign { target: target.clone(), value }, ..update.clone() };
        combination.set_timestamp(&array, version_stamp(0, shared_version.clone()));
        combinations.push(combination.into());
        concerned.extend([own, array]);
    }
    let last_within = (length.min(total - first) - 1).to_index();
    let summing = Loop { span: summed.span.clone(), ..Loop::new(within, 0, last_within, sums) };
    let nest = wrap(&copies, [starts, vec![summing.into()], stores].concat());
    let combining = Loop { lower: 0.into(), upper: Some(last_part), body: combinations, ..summed.clone() };
    result.body = edit_children(&kernel.body, &path[..end], |nodes| nodes[path[end]] = combining.into());
    result.body =
        edit_children(&result.body, &path[..start], |nodes| drop(nodes.splice(path[start]..path[start], nest)));
    Ok(result.record_textual_order(&concerned))
}

/// `counter * length`, with constant factors outside, where proofs about alignment see them.
fn scaled(counter: &Expr, length: &Expr) -> Expr {
    let linear = crate::ir::Linear::from_expr(length);
    let terms = linear.terms.iter().map(|(atom, factor)| (counter.clone() * atom) * *factor);
    terms.fold(counter.clone() * linear.constant, |sum, term| sum + term).to_index()
}

/// The subscript and the extent for each loop among the ancestors from `start` on. One that runs along the memory that
/// the nest writes comes first.
fn axes(facts: &Facts, ancestors: &[&Node], start: usize) -> Option<(Vec<Expr>, Vec<Dim>)> {
    let all_loops: Vec<&Loop> = ancestors.iter().filter_map(|node| node.as_loop()).collect();
    let mut loops: Vec<&Loop> = ancestors[start..].iter().rev().filter_map(|node| node.as_loop()).collect();
    let inside = statements(ancestors[start].body());
    let mut leading = inside.iter().filter_map(|cursor| cursor.statement.target()?.subscripts.first());
    let leading = leading.next();
    loops.sort_by_key(|loop_node| !leading.is_some_and(|subscript| subscript.uses_iname(&loop_node.iname)));
    let axis = |counter: Expr| {
        let bound = |end| {
            compute_bound(&counter, end, &all_loops)
                .filter(|subscript| facts.is_parameter(subscript) && !may_divide_by_zero(subscript))
        };
        let (low, high) = (bound(BoundKind::Lower)?, bound(BoundKind::Upper)?);
        Some(((counter - &low).to_index(), Dim::from_extent((high - low + 1).to_index())))
    };
    counters(&loops).into_iter().map(axis).collect()
}
