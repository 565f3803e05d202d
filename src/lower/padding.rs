//! Runs the vector code of a register tile for the whole tile, even where only part of it is in bounds.
//!
//! The additional accumulators are never read. Their operands are padded with zeros, so that they raise no
//! floating-point exception.

use super::allocated::AllocatedKernel;
use super::launches::Launch;
use crate::analysis::{ConstraintSystem, collect_control_reads, relax_over_loops};
use crate::diag::Result;
use crate::ir::{
    Action, BinaryOp, Expr, ExprKind, Loop, Name, Node, Ref, Space, Statement, StatementCursor, Tag, UnaryOp, Value,
    edit_children, statements,
};

impl AllocatedKernel {
    /// Whether the private `accumulator` is read only where `condition` holds, apart from its own updates.
    pub fn is_unused_outside(&self, accumulator: &Ref, condition: &Expr) -> bool {
        let is_free = |part: &Expr| match part.kind() {
            ExprKind::Iname(name) => {
                !self.is_private_to_loop(&accumulator.variable, name) && !accumulator.subscripts.contains(part)
            }
            _ => false,
        };
        let is_guarded = |cursor: &StatementCursor| {
            let reads: Vec<&Ref> = cursor
                .statement
                .exprs()
                .flat_map(Expr::loads)
                .filter(|reference| reference.variable == accumulator.variable)
                .collect();
            let is_implied =
                || ConstraintSystem::from_domain(&self.facts, &cursor.ancestors).implies(condition).unwrap_or(false);
            cursor
                .ancestors
                .iter()
                .flat_map(|node| collect_control_reads(node))
                .all(|reference| reference.variable != accumulator.variable)
                && reads.iter().all(|reference| *reference == accumulator)
                && (reads.is_empty() || cursor.statement.target() == Some(accumulator) || is_implied())
        };
        !condition.any(&is_free) && self.kernel.statements().iter().all(is_guarded)
    }

    /// Whether no value of a private variable passes from one iteration of a loop to another.
    fn is_private_to_loop(&self, variable: &Name, iname: &Name) -> bool {
        self.kernel.tag(iname).is_hardware()
            || self.private_to_loops.get(variable).is_some_and(|loops| loops.contains(iname))
    }
}

/// Replaces the guards on single elements of register tiles by guards on whole tiles.
pub fn pad_register_tiles(allocated: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    let body = &launch.body;
    if !allocated.kernel.tags.values().any(|tag| *tag == Tag::Vector) {
        return Ok(());
    }
    let cursors = statements(body);
    let (mut result, mut fills) = (body.to_vec(), std::collections::BTreeMap::new());
    for update in &cursors {
        let Some(operands) = pad_operands(allocated, update, &cursors) else { continue };
        let guards = widen_guards(allocated, update);
        fills.extend(operands.into_iter().filter(|_| !guards.is_empty()));
        for (depth, condition) in guards {
            result = edit_children(&result, &update.path[..depth], |nodes| {
                if let Node::Guard(guard) = &mut nodes[update.path[depth]] {
                    std::sync::Arc::make_mut(guard).condition = condition;
                }
            });
        }
    }
    launch.body = fills.into_iter().rev().fold(result, |result, (path, padded): (&[usize], Vec<Node>)| {
        let index = path[path.len() - 1];
        edit_children(&result, &path[..path.len() - 1], |nodes| drop(nodes.splice(index..=index, padded)))
    });
    Ok(())
}

/// The unrolled loops around a statement that select its element.
fn list_tile_loops<'a>(allocated: &AllocatedKernel, statement: &StatementCursor<'a>) -> Vec<&'a Loop> {
    let subscripts = statement.statement.target().map_or(&[][..], |target| &target.subscripts);
    let indexes_target = |loop_node: &&Loop| {
        matches!(allocated.kernel.tag(&loop_node.iname), Tag::Ilp | Tag::Vector | Tag::Unroll)
            && subscripts.contains(&Expr::iname(loop_node.iname.clone()))
    };
    statement.loops().filter(indexes_target).collect()
}

/// New conditions for the guards that hold only this statement, by their depths.
fn widen_guards(allocated: &AllocatedKernel, update: &StatementCursor) -> Vec<(usize, Expr)> {
    let (loops, Some(accumulator)) = (list_tile_loops(allocated, update), update.statement.target()) else {
        return vec![];
    };
    let widened = |part: Expr| {
        let is_boundary_check =
            loops.iter().any(|loop_node| part.uses_iname(&loop_node.iname)) && allocated.facts.is_static(&part);
        let wider = relax_over_loops(&part, &loops)
            .filter(|_| is_boundary_check && allocated.is_unused_outside(accumulator, &part));
        wider.unwrap_or(part)
    };
    let guard_at = |(depth, node): (usize, &&Node)| {
        let Node::Guard(guard) = node else { return None };
        let wider = Expr::all(guard.condition.flatten_operands(BinaryOp::And).into_iter().map(widened));
        (statements(&guard.body).len() == 1 && wider != guard.condition).then_some((depth, wider))
    };
    update.ancestors.iter().enumerate().filter_map(guard_at).collect()
}

/// If the statement is vector code that only adds and multiplies private values, and its loops alone keep it inside
/// their arrays: for each operand, the path of the guard that fills it and nodes that also pad it.
fn pad_operands<'a>(
    allocated: &AllocatedKernel,
    update: &StatementCursor,
    cursors: &'a [StatementCursor],
) -> Option<Vec<(&'a [usize], Vec<Node>)>> {
    let (accumulator, value) = (update.statement.target()?, update.statement.value()?);
    let cannot_trap = |part: &Expr| match part.kind() {
        ExprKind::Binary(op, ..) => matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul),
        kind => matches!(
            kind,
            ExprKind::Unary(UnaryOp::Neg | UnaryOp::Parentheses, _)
                | ExprKind::Const(_)
                | ExprKind::Load(_)
                | ExprKind::Iname(_)
        ),
    };
    let is_vector = list_tile_loops(allocated, update)
        .iter()
        .any(|loop_node| allocated.kernel.tag(&loop_node.iname) == Tag::Vector);
    if !is_vector || !value.ty().is_floating() || value.any(&|part| !cannot_trap(part)) {
        return None;
    }
    let loops: Vec<&Node> = update.ancestors.iter().copied().filter(|node| node.as_loop().is_some()).collect();
    let unguarded = ConstraintSystem::from_domain(&allocated.facts, &loops);
    let is_inside = |reference: &Ref| {
        let mut dimensions = reference.subscripts.iter().zip(&allocated.kernel.variables[&reference.variable].shape);
        let is_within = |subscript: &Expr, extent| {
            unguarded.implies(&subscript.clone().ge(0).and(subscript.clone().lt(extent))).unwrap_or(false)
        };
        allocated.space(&reference.variable) == Some(Space::Private)
            && dimensions.all(|(subscript, dim)| dim.extent.as_ref().is_some_and(|extent| is_within(subscript, extent)))
    };
    let is_static = |node: &&Node| node.control_exprs().into_iter().all(|expr| allocated.facts.is_static(expr));
    let operands = value
        .loads()
        .into_iter()
        .filter(|reference| *reference != accumulator && allocated.space(&reference.variable).is_some());
    (is_inside(accumulator) && loops.iter().all(is_static)).then_some(())?;
    operands
        .map(|reference| pad_tile(allocated, &reference.variable, cursors).filter(|_| is_inside(reference)))
        .collect()
}

/// For a tile that one guarded statement fills: the path of the guard, and replacement nodes that also zero what it
/// leaves out.
fn pad_tile<'a>(
    allocated: &AllocatedKernel,
    tile: &Name,
    cursors: &'a [StatementCursor],
) -> Option<(&'a [usize], Vec<Node>)> {
    let mut writers = cursors.iter().filter(|candidate| candidate.statement.writes(tile));
    let (Some(fill), None) = (writers.next(), writers.next()) else { return None };
    let (target, Node::Guard(guard)) = (fill.statement.target()?, fill.ancestors.last()?) else { return None };
    let has_own_element = |candidate: &Loop| {
        allocated.is_private_to_loop(tile, &candidate.iname)
            || target.subscripts.contains(&Expr::iname(candidate.iname.clone()))
    };
    if !fill.loops().all(has_own_element) || !allocated.facts.is_static(&guard.condition) {
        return None;
    }
    let (loops, parts) = (list_tile_loops(allocated, fill), guard.condition.flatten_operands(BinaryOp::And));
    let is_in_partial_tile =
        Expr::all(parts.iter().map(|part| relax_over_loops(part, &loops)).collect::<Option<Vec<_>>>()?);
    let value = Expr::constant(Value::Int(0), allocated.kernel.variables[tile].ty);
    let zero = Statement { action: Action::Assign { target: target.clone(), value }, ..fill.statement.clone() };
    let fill_and_zero =
        [vec![Node::Guard(guard.clone())], Node::guarded(!guard.condition.clone(), vec![zero.into()])].concat();
    Some((&fill.path[..fill.path.len() - 1], Node::guarded(is_in_partial_tile, fill_and_zero)))
}
