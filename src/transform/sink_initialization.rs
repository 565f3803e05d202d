//! Sinks the initialization of a reduction to just before its first use.
//!
//! A reduction over work-groups is then initialized in the launch that combines the partial results, and needs no
//! launch of its own. A work-group also stores its partial result without loading it first.

use std::ops::Range;

use crate::analysis::collect_control_reads;
use crate::ir::{BarrierScope, Kernel, Name, Node, Tag};

/// The variables of reductions over work-groups.
#[derive(Default)]
pub(super) struct Accumulators {
    pub totals: Vec<Name>,
    /// Arrays of which each work-group accesses its own element.
    pub parts: Vec<Name>,
}

/// Sinks each constant assignment to one of the variables to the next node that accesses it, unless
/// it would need a launch of its own there. The kernel has no rules.
pub(super) fn with_late_starts(kernel: &Kernel, body: &[Node], variables: &Accumulators) -> Vec<Node> {
    let is_over_groups =
        |node: &Node| node.as_loop().is_some_and(|loop_node| matches!(kernel.tag(&loop_node.iname), Tag::Group(_)));
    let mut nodes = body.to_vec();
    for index in (0..nodes.len()).rev() {
        let Some(name) = started(&nodes[index], variables) else { continue };
        let Some(next) = (index + 1..nodes.len()).find(|later| touches(&nodes[*later], name)) else { continue };
        if have_one_range(&nodes[index], &nodes[next]) {
            nodes[next] = nodes[next].with_body([nodes[index].body(), nodes[next].body()].concat());
            nodes.remove(index);
        } else if ![index, next].iter().any(|index| nodes[*index].any(&is_over_groups)) {
            nodes[index..next].rotate_left(1);
            // Otherwise the total would stay on chip, and every work-group that reads it would combine all partial results.
            let over_groups = |range: Range<usize>| range.into_iter().find(|index| nodes[*index].any(&is_over_groups));
            if let Some(later) = over_groups(index..next).and(over_groups(next..nodes.len())) {
                nodes.insert(later, Node::Barrier(BarrierScope::Global));
            }
        }
    }
    let inside = |node: Node| {
        if node.body().is_empty() { node } else { node.with_body(with_late_starts(kernel, node.body(), variables)) }
    };
    nodes.into_iter().map(inside).collect()
}

/// The variable that a statement assigns a constant, or the array of partial results that a loop initializes.
fn started<'a>(node: &'a Node, variables: &Accumulators) -> Option<&'a Name> {
    let (statement, names) = match (node, node.body()) {
        (Node::Loop(_), [only]) => (only.as_statement()?, &variables.parts),
        _ => (node.as_statement()?, &variables.totals),
    };
    let name = &statement.target()?.variable;
    let is_named = names.contains(name) || variables.parts.contains(name);
    (is_named && statement.exprs().all(|expr| expr.loads().is_empty())).then_some(name)
}

fn have_one_range(first: &Node, second: &Node) -> bool {
    let ranges = [first, second]
        .map(|node| node.as_loop().map(|loop_node| (&loop_node.iname, &loop_node.lower, &loop_node.upper)));
    ranges[0].is_some() && ranges[0] == ranges[1]
}

/// A `stop` counts as accessing everything.
fn touches(node: &Node, name: &Name) -> bool {
    node.any(&|inner| match inner.as_statement() {
        Some(statement) => {
            statement.target().is_none_or(|target| target.variable == *name)
                || statement.exprs().any(|expr| expr.reads(name))
        }
        None => collect_control_reads(inner).iter().any(|array_ref| array_ref.variable == *name),
    })
}
