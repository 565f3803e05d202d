//! Structural operations on loops and guards, from which the transforms are built. None checks legality.

use super::names::{is_loop_of, refusal};
use crate::analysis::{BoundKind, collect_control_reads, compute_bound};
use crate::diag::Result;
use crate::ir::{Action, BinaryOp, Expr, ExprKind, Loop, Name, Node, Ref, StatementCursor, rewrite_nodes, statements};

/// `body` inside copies of the given loops and guards, outermost first.
pub(crate) fn wrap<'a>(
    wrappers: impl IntoIterator<Item = &'a Node, IntoIter: DoubleEndedIterator>,
    body: Vec<Node>,
) -> Vec<Node> {
    wrappers.into_iter().rev().fold(body, |body, wrapper| wrapper.wrap_body(body))
}

/// The upper bound of `loop_node`. Fails for a loop with an early exit.
pub(crate) fn require_counted(loop_node: &Loop) -> Result<&Expr> {
    loop_node.upper.as_ref().filter(|_| loop_node.while_flag.is_none()).ok_or_else(|| {
        refusal(format!("loop `{}` can end early, so its iterations must stay as they are", loop_node.iname))
            .at(&loop_node.span)
    })
}

/// Whether speculative evaluation of `expr` can trap.
pub(crate) fn may_divide_by_zero(expr: &Expr) -> bool {
    use BinaryOp::*;
    expr.any(&|part| {
        matches!(part.kind(), ExprKind::Binary(Div | Rem | FloorDiv | FloorMod, _, divisor)
            if divisor.ty().is_integer() && divisor.as_int().is_none())
    })
}

/// Whether the bounds of `inner` hold values that are only computed inside `outer`.
fn has_dependent_bounds(outer: &Node, inner: &Node) -> bool {
    let Some(first) = statements(inner.body()).into_iter().next().map(|cursor| cursor.statement) else { return false };
    collect_control_reads(inner).iter().any(|read| match (first.get_timestamp(&read.variable), outer.as_loop()) {
        (Some(timestamp), Some(outer)) => {
            timestamp.version().iter().any(|subscript| subscript.uses_iname(&outer.iname))
        }
        (timestamp, _) => timestamp.is_some() || !read.subscripts.is_empty(),
    })
}

/// Turns `outer { inner { body } }` into `inner { outer { body } }`. Only the header of `outer` is used.
pub(crate) fn exchange(outer: &Node, inner: &Node) -> Result<Node> {
    let Some(moved) = inner.as_loop() else { return Ok(inner.with_body(outer.wrap_body(inner.body().to_vec()))) };
    let upper = require_counted(moved)?;
    let around = outer.as_loop();
    around.map(require_counted).transpose()?;
    let stuck = || {
        let enclosing =
            around.map_or("the condition around it".into(), |loop_node| format!("loop `{}`", loop_node.iname));
        refusal(format!("loop `{}` cannot move out of {enclosing}, on which its bounds depend", moved.iname))
            .at(&moved.span)
    };
    let is_protected = around.is_none() && inner.control_exprs().into_iter().any(may_divide_by_zero);
    if has_dependent_bounds(outer, inner) || is_protected {
        return Err(stuck());
    }
    let widen = |bound, end| compute_bound(bound, end, around.as_slice()).ok_or_else(stuck);
    let lost = moved
        .constraints()
        .into_iter()
        .filter(|bound| around.is_some_and(|loop_node| bound.uses_iname(&loop_node.iname)));
    let body = outer.wrap_body(Node::guarded(Expr::all(lost), moved.body.clone()));
    Ok(Loop {
        lower: widen(&moved.lower, BoundKind::Lower)?,
        upper: Some(widen(upper, BoundKind::Upper)?),
        body,
        ..moved.clone()
    }
    .into())
}

/// Interchanges each loop of `iname` with its parent while `passes` holds for the remaining ancestors.
/// Those ancestors are distributed over their other children.
pub(crate) fn hoist(body: &[Node], iname: &str, passes: &dyn Fn(&[&Node]) -> bool) -> Result<Vec<Node>> {
    fn visit<'a>(
        body: &'a [Node],
        iname: &str,
        ancestors: &mut Vec<&'a Node>,
        passes: &dyn Fn(&[&Node]) -> bool,
    ) -> Result<Vec<Node>> {
        let mut result = vec![];
        for node in body {
            if is_loop_of(node, iname) || !node.any(&|inner| is_loop_of(inner, iname)) {
                result.push(node.clone());
                continue;
            }
            ancestors.push(node);
            let children = visit(node.body(), iname, ancestors, passes)?;
            let is_passed = passes(ancestors);
            ancestors.pop();
            for run in children.chunk_by(|a, b| !is_passed || !(is_loop_of(a, iname) || is_loop_of(b, iname))) {
                match is_passed && is_loop_of(&run[0], iname) {
                    true => result.push(exchange(node, &run[0])?),
                    false => result.extend(distributed(node, run.to_vec(), children.len())?),
                }
            }
        }
        Ok(result)
    }
    visit(body, iname, &mut vec![], passes)
}

/// A copy of `wrapper` around part of its `total` children.
fn distributed(wrapper: &Node, part: Vec<Node>, total: usize) -> Result<Vec<Node>> {
    wrapper.as_loop().filter(|_| part.len() < total).map(require_counted).transpose()?;
    Ok(wrapper.wrap_body(part))
}

/// Distributes a node into consecutive copies, each of which holds only chosen or only other statements.
pub(crate) fn separate(node: &Node, is_chosen: &dyn Fn(&Node) -> bool) -> Result<Vec<(bool, Node)>> {
    if node.body().is_empty() {
        return Ok(vec![(is_chosen(node), node.clone())]);
    }
    let parts = node.body().iter().map(|child| separate(child, is_chosen)).collect::<Result<Vec<_>>>()?.concat();
    let mut copies = vec![];
    for run in parts.chunk_by(|a, b| a.0 == b.0) {
        let children = run.iter().map(|(_, child)| child.clone()).collect();
        copies.extend(distributed(node, children, parts.len())?.into_iter().map(|copy| (run[0].0, copy)));
    }
    Ok(copies)
}

/// Replaces each loop of `iname`.
pub(crate) fn replace_loops(
    body: &[Node],
    iname: &str,
    replace: &mut dyn FnMut(&Loop) -> Result<Vec<Node>>,
) -> Result<Vec<Node>> {
    rewrite_nodes(body, &mut |node| {
        node.as_loop().filter(|loop_node| *loop_node.iname == *iname).map(&mut *replace).transpose()
    })
}

/// The body of a loop with its iname replaced.
pub(crate) fn body_at(of: &Loop, value: Expr) -> Vec<Node> {
    let values = [(of.iname.clone(), value.to_index())];
    of.body.iter().map(|node| node.substitute(&values)).collect()
}

/// The same loop under another name.
pub(crate) fn renamed(loop_node: &Loop, iname: &Name) -> Loop {
    Loop { iname: iname.clone(), body: body_at(loop_node, Expr::iname(iname.clone())), ..loop_node.clone() }
}

/// Fuses adjacent loops that have the same name and for which `is_merged` holds, at every depth.
pub(crate) fn fuse_adjacent_loops(body: &[Node], is_merged: &dyn Fn(&Loop) -> bool) -> Vec<Node> {
    let mut merged: Vec<Node> = vec![];
    for node in body {
        let both = merged.last().and_then(Node::as_loop).zip(node.as_loop());
        match both.filter(|(_, next)| is_merged(next)).and_then(|(last, next)| merge(last, next)) {
            Some(fused) => *merged.last_mut().expect("a loop was just seen") = fused.into(),
            None => merged.push(node.clone()),
        }
    }
    let deeper = |node: Node| {
        if node.body().is_empty() { node } else { node.with_body(fuse_adjacent_loops(node.body(), is_merged)) }
    };
    merged.into_iter().map(deeper).collect()
}

fn merge(first: &Loop, second: &Loop) -> Option<Loop> {
    let (first_upper, second_upper) = (require_counted(first).ok()?, require_counted(second).ok()?);
    let writes = |of: &Loop, name: &str| statements(&of.body).iter().any(|cursor| cursor.statement.writes(name));
    let bounds = [&first.lower, first_upper, &second.lower, second_upper];
    let mut read = bounds.into_iter().flat_map(Expr::loads);
    if first.iname != second.iname
        || read.any(|array_ref| writes(first, &array_ref.variable) || writes(second, &array_ref.variable))
    {
        return None;
    }
    let lower = first.lower.clone().min(&second.lower).to_index();
    let upper = Some(first_upper.clone().max(second_upper).to_index());
    let union = Loop { lower, upper, body: vec![], ..first.clone() };
    let own_part = |of: &Loop| {
        let narrower = of.constraints().into_iter().filter(|bound| !union.constraints().contains(bound));
        Node::guarded(Expr::all(narrower), of.body.clone())
    };
    Some(Loop { body: [own_part(first), own_part(second)].concat(), ..union })
}

/// The number of ancestors that all the statements share.
pub(crate) fn shared_depth<'a>(mut cursor: impl Iterator<Item = &'a StatementCursor<'a>>) -> usize {
    cursor
        .next()
        .map_or(0, |first| cursor.map(|other| first.shared_depth(other)).fold(first.ancestors.len(), usize::min))
}

/// Replaces the references, read or written, for which `replace` has another.
pub(super) fn with_references(node: &Node, replace: &dyn Fn(&Ref) -> Option<Ref>) -> Node {
    let body = node.body().iter().map(|child| with_references(child, replace)).collect();
    let mut node =
        node.map_own_exprs(body, &mut |expr| expr.rewrite(&mut |part| Some(replace(part.as_load()?)?.load(part.ty()))));
    if let Node::Statement(statement) = &mut node
        && let Action::Assign { target, .. } = &mut std::sync::Arc::make_mut(statement).action
    {
        *target = replace(target).unwrap_or(target.clone());
    }
    node
}
