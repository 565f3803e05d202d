//! Normalizes tagged loops for the later passes.

use crate::analysis::{ConstraintSystem, Facts, trip_count};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Loop, Node, Tag, rewrite_nodes, statements};
use crate::transform::nest::{body_at, exchange, require_counted, wrap};
use crate::transform::refusal;

/// An `l.auto` loop with at most this many iterations for each work-item is unrolled.
const MAX_UNROLLED_CHUNKS: i64 = 32;

/// Afterwards `ilp` and `vec` loops are innermost, no loop is `l.auto`, and each loop over work-groups or work-items
/// starts at zero, so that its iname is the work-group or work-item index.
pub fn bind_loops(kernel: &Kernel) -> Result<Kernel> {
    if kernel.tags.is_empty() {
        return Ok(kernel.clone());
    }
    let mut result = kernel.clone();
    let body = rewrite_nodes::<crate::diag::Error>(&kernel.body, &mut |node| {
        let Some(loop_node) = node.as_loop() else { return Ok(None) };
        let tag = kernel.tag(&loop_node.iname);
        if !tag.is_concurrent() {
            return Ok(None);
        }
        let upper = require_counted(loop_node)?;
        Ok(match tag {
            Tag::Ilp | Tag::Vector => Some(sink_loop(kernel, node)),
            _ if loop_node.lower.as_int() == Some(0) => None,
            _ => {
                let body = body_at(loop_node, Expr::iname(loop_node.iname.clone()) + &loop_node.lower);
                let upper = Some((upper.clone() - &loop_node.lower).to_index());
                Some(vec![Loop { lower: 0.into(), upper, body, ..loop_node.clone() }.into()])
            }
        })
    })?;
    let mut distributor = CyclicDistributor { facts: Facts::from_kernel(kernel), kernel: &mut result };
    result.body = distributor.distribute_nodes(&body, &mut vec![], [1; 3])?;
    for cursor in result.statements() {
        let axes: Vec<(&Loop, Tag)> = cursor
            .loops()
            .map(|loop_node| (loop_node, result.tag(&loop_node.iname)))
            .filter(|(_, tag)| tag.is_hardware())
            .collect();
        for (depth, (inner, tag)) in axes.iter().enumerate() {
            if let Some((outer, _)) = axes[..depth].iter().find(|(_, other)| other == tag) {
                let message = format!("loops `{}` and `{}` are nested and both tagged {tag}", outer.iname, inner.iname);
                return Err(refusal(message).at(&inner.span));
            }
        }
    }
    Ok(result)
}

/// Moves a loop inwards until each copy holds one statement, or a node that it cannot pass.
fn sink_loop(kernel: &Kernel, sinking_loop: &Node) -> Vec<Node> {
    let is_innermost = |child: &Node| match child {
        Node::Loop(loop_node) => matches!(kernel.tag(&loop_node.iname), Tag::Ilp | Tag::Vector),
        _ => false,
    };
    if sinking_loop.any(&|node| node.as_loop().is_some_and(|loop_node| loop_node.while_flag.is_some())) {
        return vec![sinking_loop.clone()];
    }
    let mut nodes = vec![];
    for child in sinking_loop.body() {
        match child {
            Node::Barrier(_) => nodes.push(child.clone()),
            Node::Guard(guard) if guard.body.len() > 1 || guard.body.iter().any(|inner| !inner.body().is_empty()) => {
                let parts = guard.body.iter().flat_map(|inner| match exchange(child, inner) {
                    Ok(interchanged) if inner.as_loop().is_some() && !is_innermost(inner) => {
                        sink_loop(kernel, &sinking_loop.with_body(vec![interchanged]))
                    }
                    _ if let Node::Guard(inner) = inner => sink_loop(
                        kernel,
                        &sinking_loop.with_body(Node::guarded(
                            guard.condition.clone().and(&inner.condition),
                            inner.body.clone(),
                        )),
                    ),
                    _ => sinking_loop.wrap_body(child.wrap_body(vec![inner.clone()])),
                });
                nodes.extend(parts);
            }
            Node::Loop(_)
                if !is_innermost(child)
                    && let Ok(interchanged) = exchange(sinking_loop, child) =>
            {
                nodes.push(
                    interchanged
                        .with_body(interchanged.body().iter().flat_map(|inner| sink_loop(kernel, inner)).collect()),
                );
            }
            _ => nodes.extend(sinking_loop.wrap_body(vec![child.clone()])),
        }
    }
    nodes
}

/// The shape of a work-group that holds all loops over work-items in `body`.
pub fn compute_group_shape(kernel: &Kernel, facts: &Facts, ancestors: &[&Node], body: &[Node]) -> Result<[usize; 3]> {
    let mut shape = [1; 3];
    for node in body.iter().filter(|node| !node.body().is_empty()) {
        let inside = [ancestors, &[node]].concat();
        if let Some(loop_node) = node.as_loop()
            && let Tag::WorkItem(axis) = kernel.tag(&loop_node.iname)
        {
            let problem = ConstraintSystem::from_domain(facts, &inside);
            let last = match trip_count(loop_node) {
                Some(count) => Some(count - 1),
                None if !problem.is_feasible_with(&crate::analysis::Formula::TRUE)? => Some(0),
                None => problem.upper_bound(&Expr::iname(loop_node.iname.clone()))?,
            };
            let last = last.ok_or_else(|| {
                refusal(format!("loop `{}` is tagged l.{axis} but its length has no constant bound", loop_node.iname))
                    .at(&loop_node.span)
                    .note("split it first, or bound it with assume or fix_parameters")
            })?;
            shape[axis as usize] = shape[axis as usize].max(last.max(0) as usize + 1);
        }
        let inner = compute_group_shape(kernel, facts, &inside, node.body())?;
        shape = std::array::from_fn(|axis| shape[axis].max(inner[axis]));
    }
    Ok(shape)
}

/// Distributes the iterations of `l.auto` nests cyclically over the work-items.
struct CyclicDistributor<'k> {
    kernel: &'k mut Kernel,
    facts: Facts,
}

impl CyclicDistributor<'_> {
    fn is_auto(&self, node: &Node) -> bool {
        node.as_loop().is_some_and(|loop_node| self.kernel.tag(&loop_node.iname) == Tag::WorkItemAuto)
    }

    /// A nest uses the work-group shape of the outermost enclosing loop that has one, or else that of its nearest
    /// sibling.
    fn distribute_nodes<'n>(
        &mut self,
        body: &'n [Node],
        ancestors: &mut Vec<&'n Node>,
        inherited: [usize; 3],
    ) -> Result<Vec<Node>> {
        let mut result = vec![];
        for (position, node) in body.iter().enumerate() {
            if !node.any(&|inner| self.is_auto(inner)) {
                result.push(node.clone());
                continue;
            }
            let mut shape = inherited;
            let siblings = body[position..].iter().chain(body[..position].iter().rev());
            let is_unit = self.is_auto(node)
                || node.as_loop().is_some_and(|loop_node| self.kernel.tag(&loop_node.iname).is_hardware());
            for sibling in siblings.filter(|_| is_unit) {
                if shape != [1; 3] {
                    break;
                }
                shape = compute_group_shape(self.kernel, &self.facts, ancestors, std::slice::from_ref(sibling))?;
            }
            if self.is_auto(node) {
                result.extend(self.distribute_nest(node, ancestors, shape)?);
            } else {
                ancestors.push(node);
                result.push(node.with_body(self.distribute_nodes(node.body(), ancestors, shape)?));
                ancestors.pop();
            }
        }
        Ok(result)
    }

    /// Linearizes the nest at `outermost`, innermost loop fastest, and maps consecutive iterations to consecutive
    /// work-items.
    fn distribute_nest(&mut self, outermost: &Node, ancestors: &[&Node], mut shape: [usize; 3]) -> Result<Vec<Node>> {
        let mut nest: Vec<&Loop> = outermost.as_loop().into_iter().collect();
        while let [only] = &nest[nest.len() - 1].body[..]
            && let Some(inner) = only.as_loop().filter(|inner| self.is_auto(only) && trip_count(inner) > Some(0))
        {
            nest.push(inner);
        }
        let (first, last) = (nest[0], nest[nest.len() - 1]);
        let inside = statements(&last.body);
        for loop_node in
            ancestors.iter().filter_map(|node| node.as_loop()).chain(inside.iter().flat_map(|cursor| cursor.loops()))
        {
            if let Tag::WorkItem(axis) = self.kernel.tag(&loop_node.iname) {
                shape[axis as usize] = 1;
            }
        }
        let mut new_loop = |suffix: &str, tag: Tag, upper: Expr| -> (Expr, Node) {
            let iname = self.kernel.new_tagged_iname(&format!("{}_{suffix}", last.iname), tag);
            (Expr::iname(iname.clone()), Loop { span: first.span.clone(), ..Loop::new(iname, 0, upper, vec![]) }.into())
        };
        let (mut wrappers, mut linear_index, mut work_item_count) = (vec![], Expr::index(0), 1);
        for (axis, extent) in (0..).zip(shape).filter(|(_, extent)| *extent > 1) {
            let (work_item, header) = new_loop(&format!("lane{axis}"), Tag::WorkItem(axis), (extent as i64 - 1).into());
            wrappers.insert(0, header);
            linear_index = linear_index + work_item * work_item_count;
            work_item_count *= extent as i64;
        }
        let inner_count: i64 = nest[1..].iter().filter_map(|inner| trip_count(inner)).fold(1, i64::saturating_mul);
        let total = ((require_counted(first)?.clone() + 1) * inner_count).to_index();
        let last_chunk = (total.clone() - 1).floor_div(work_item_count).to_index();
        if last_chunk.as_int() != Some(0) {
            let is_short = last_chunk.as_int().is_some_and(|last| last < MAX_UNROLLED_CHUNKS);
            let (chunk, header) = new_loop("round", if is_short { Tag::Unroll } else { Tag::For }, last_chunk);
            wrappers.push(header);
            linear_index = linear_index + chunk * work_item_count;
        }
        let (mut values, mut quotient) = (vec![], linear_index.to_index());
        for inner in nest[1..].iter().rev() {
            let count = trip_count(inner).unwrap_or(1);
            values.push((inner.iname.clone(), quotient.clone().floor_mod(count).to_index()));
            quotient = quotient.floor_div(count).to_index();
        }
        values.push((first.iname.clone(), quotient));
        let body: Vec<Node> = last.body.iter().map(|node| node.substitute(&values)).collect();
        let distributed = wrap(&wrappers, Node::guarded(linear_index.to_index().lt(total), body));
        self.distribute_nodes(&distributed, &mut ancestors.to_vec(), shape)
    }
}
