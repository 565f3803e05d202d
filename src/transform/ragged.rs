//! Bins the iterations of a loop by the trip count of an inner loop, so that each bin can be mapped separately.

use rustc_hash::FxHashSet;

use super::iteration::{LoopBuilder, find_unique_loop, require_own_copies};
use super::names::{is_loop_of, refusal};
use super::nest::require_counted;
use super::reroute::inherit_metadata;
use crate::analysis::{Dependences, Facts};
use crate::diag::Result;
use crate::ir::{Expr, IndependenceAssertion, Kernel, Loop, Name, Node, Ref, Statement, Tag, Type, map_statements};

const MAX_LIMITS: usize = 8;

declare_transform! {
    /// Bins the iterations of a parallel loop by the trip count of `inner`, with one new loop for each of `limits`.
    fn split_by_length(iname: &str, inner: &str, limits: &[i64]);
    struct SplitByLength {
        iname: Name,
        inner: Name,
        limits: Vec<i64>,
    }
    rewrite(step, kernel) => split_by_length(kernel, &step.iname, &step.inner, &step.limits);
}

/// A first loop lists the iterations whose inner loop is longer than each limit. Each list then gets a copy of the
/// loop, the longest first, and the loop itself keeps the rest.
fn split_by_length(kernel: Kernel, iname: &str, inner: &str, limits: &[i64]) -> Result<Kernel> {
    let ((loop_node, upper), inner) = (find_unique_loop(&kernel, iname)?, kernel.find_iname(inner)?);
    if !(1..=MAX_LIMITS).contains(&limits.len())
        || !limits.is_sorted_by(|a, b| a < b)
        || !limits.iter().all(|limit| (0..1 << 30).contains(limit))
    {
        return Err(refusal(format!(
            "`limits` must be 1 to {MAX_LIMITS} increasing trip counts below 2^30, not {limits:?}"
        )));
    }
    let (facts, mut inside) = (Facts::from_kernel(&kernel), kernel.statements());
    require_own_copies(&inside, &loop_node.iname)?;
    inside.retain(|cursor| cursor.is_within(&loop_node.iname));
    let length = length_of(&kernel, loop_node, &inner).ok_or_else(|| {
        refusal(format!(
            "loop `{inner}` must stand directly in loop `{}`, with a length that is plain to see",
            loop_node.iname
        ))
        .at(&loop_node.span)
    })?;
    // Represents the statements that read the trip count.
    let mut user = inside[0].statement.clone();
    let timestamps = inside.iter().flat_map(|cursor| &cursor.statement.timestamps);
    user.timestamps = timestamps.filter(|(name, _)| length.reads(name)).cloned().collect();
    let is_set_inside = |array_ref: &&Ref| inside.iter().any(|cursor| cursor.statement.writes(&array_ref.variable));
    if !facts.is_parameter(upper) || !facts.is_parameter(&loop_node.lower) || length.loads().iter().any(is_set_inside) {
        let message =
            format!("the lengths of `{}` and `{inner}` must be known before the loop starts", loop_node.iname);
        return Err(refusal(message).at(&loop_node.span));
    }
    let touched = inside.iter().flat_map(|cursor| &cursor.statement.timestamps);
    let concerned: FxHashSet<Name> = touched.map(|(name, _)| name.clone()).collect();
    kernel.require_tree_order(&concerned)?;
    if !Dependences::new(&kernel, &facts, &inside).classify_loop(loop_node, &|_| true)?.is_parallel() {
        return Err(refusal(format!("the iterations of loop `{}` may depend on each other", loop_node.iname))
            .at(&loop_node.span));
    }

    let mut builder = LoopBuilder::new(&kernel, loop_node);
    let (around, mut promise_id): (Vec<&Loop>, _) =
        (inside[0].loops().take_while(|outer| outer.iname != loop_node.iname).collect(), kernel.unused_assertion_id());
    // Each list is written in order, and holds different iterations of a loop that was just proved parallel.
    let mut promised = |builder: &LoopBuilder, nodes: &[Node]| {
        let assertion = IndependenceAssertion { id: promise_id, loops: builder.counters.clone() };
        promise_id += 1;
        map_statements(nodes, &mut |cursor| {
            let promises = vec![assertion.clone()];
            vec![
                builder
                    .with_versions(Statement { independence_assertions: promises, ..cursor.statement.clone() })
                    .into(),
            ]
        })
    };
    let listing = builder.new_iname("listed", Tag::For);
    let (mut nodes, mut entries, mut copies) = (vec![], vec![], vec![]);
    for (rank, limit) in limits.iter().enumerate().rev() {
        let role = format!("over{limit}");
        let most = (upper.clone() - &loop_node.lower + 1).to_index();
        let list = builder.temporary(&format!("{}_{role}_list", loop_node.iname), Type::Index, [most]);
        let count = Ref::scalar(builder.temporary(&format!("{}_{role}_count", loop_node.iname), Type::Index, []));
        let counted = count.clone().load(Type::Index);
        nodes.push(builder.assign(count.clone(), 0.into()));

        let own_length = length.substitute(&[(loop_node.iname.clone(), Expr::iname(listing.clone()))]);
        let below_next = limits.get(rank + 1).map(|next| own_length.clone().le(*next));
        builder.counters.push(Expr::iname(listing.clone()));
        let [entry, step] = [
            (Ref::element(list.clone(), [counted.clone()]), Expr::iname(listing.clone())),
            (count, (counted.clone() + 1).to_index()),
        ]
        .map(|(target, value)| {
            let id = builder.new_id(&format!("set_{}", target.variable));
            let statement =
                inherit_metadata(&user, Statement::assign(id, target, value, loop_node.span.clone()), &around);
            Node::from(builder.with_versions(statement))
        });
        let both = [promised(&builder, &[entry]), vec![step]].concat();
        entries.extend(Node::guarded(own_length.gt(*limit).and(Expr::all(below_next)), both));
        builder.counters.pop();

        let position = builder.new_iname(&role, Tag::For);
        let listed = [(position.clone(), Ref::element(list, [Expr::iname(position.clone())]).load(Type::Index))];
        let copy = builder.copy_of(loop_node, &position, &copies)?;
        let copy: Vec<Node> = copy.iter().map(|node| at_iteration(node, &listed)).collect();
        copies.push(builder.for_each(&position, 0, counted - 1, |builder, _| promised(builder, &copy)));
    }
    nodes.push(builder.for_each(&listing, &loop_node.lower, upper, |_, _| entries));
    nodes.extend(copies);
    // Every statement now reads the bounds, through the guard.
    let rest = map_statements(&loop_node.body, &mut |cursor| {
        let mut statement = cursor.statement.clone();
        for (name, timestamp) in &user.timestamps {
            statement.set_timestamp(name, timestamp.clone());
        }
        vec![statement.into()]
    });
    nodes.push(Loop { body: Node::guarded(length.le(limits[0]), rest), ..loop_node.clone() }.into());
    Ok(builder.finish(nodes)?.record_textual_order(&concerned))
}

/// The trip count of the loop `inner`, in terms of values available at the start of an iteration of `loop_node`.
fn length_of(kernel: &Kernel, loop_node: &Loop, inner: &str) -> Option<Expr> {
    let position = loop_node.body.iter().position(|node| is_loop_of(node, inner))?;
    let row = loop_node.body[position].as_loop()?;
    let mut length = (require_counted(row).ok()?.clone() - &row.lower + 1).to_index();
    for node in loop_node.body[..position].iter().rev() {
        let sets_it = |node: &Node| {
            node.as_statement().and_then(Statement::target).is_some_and(|subscript| length.reads(&subscript.variable))
        };
        if node.any(&sets_it) {
            let statement = node.as_statement()?;
            let target = statement.target().filter(|target| target.subscripts.is_empty())?;
            let value = kernel.expand_rules(statement.value()?);
            length = length.rewrite(&mut |part| (part.as_load() == Some(target)).then(|| value.clone()));
        }
    }
    Some(length)
}

/// Replaces a loop index except in timestamps, where it still distinguishes versions.
fn at_iteration(node: &Node, value: &[(Name, Expr)]) -> Node {
    let body = node.body().iter().map(|child| at_iteration(child, value)).collect();
    match (node.map_own_exprs(body, &mut |expr| expr.substitute(value)), node) {
        (Node::Statement(moved), Node::Statement(old)) => {
            Statement { timestamps: old.timestamps.clone(), ..(*moved).clone() }.into()
        }
        (moved, _) => moved,
    }
}
