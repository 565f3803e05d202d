//! Removes guards from device code: redundant ones, those that fit into loop bounds, and those of full tiles.

use super::Op;
use super::allocated::AllocatedKernel;
use super::launches::Launch;
use super::traversal::OpTree;
use crate::analysis::{BoundKind, ConstraintSystem, Facts, Formula, as_bound, compute_bound};
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Linear, Loop, Ref, Tag, Type};
use crate::transform::nest::may_divide_by_zero;

/// `body` under `condition`. If `body` is a single guard, the two conditions are merged.
pub fn wrap_in_guard(condition: Expr, mut body: Vec<Op>) -> Vec<Op> {
    match (condition.as_bool(), &mut body[..]) {
        (Some(true), _) => body,
        (Some(false), _) | (_, []) => vec![],
        (_, [Op::If { condition: inner, otherwise, .. }]) if otherwise.is_empty() => {
            *inner =
                Expr::all([condition.flatten_operands(BinaryOp::And), inner.flatten_operands(BinaryOp::And)].concat());
            body
        }
        _ => vec![Op::If { condition, body, otherwise: vec![] }],
    }
}

/// Peels `first` leading and `last` trailing iterations off the loop `op`.
pub fn split_into_slabs(op: Op, (first, last): (i64, i64)) -> Vec<Op> {
    let Op::Loop { iname, lower, upper: Some(upper), condition: None, unroll, body } = &op else { return vec![op] };
    let create_slab = |lower: Expr, upper: Expr| {
        let (lower, upper) = (lower.to_index(), Some(upper.to_index()));
        Op::Loop { iname: iname.clone(), lower, upper, condition: None, unroll: *unroll, body: body.clone() }
    };
    let (bulk_start, bulk_end) = (lower.clone() + first, upper.clone() - last);
    let head = (first > 0).then(|| create_slab(lower.clone(), (bulk_start.clone() - 1).min(upper)));
    let tail = (last > 0).then(|| create_slab(bulk_start.clone().max(bulk_end.clone() + 1), upper.clone()));
    head.into_iter().chain([create_slab(bulk_start, bulk_end)]).chain(tail).collect()
}

/// Removes the guards that always hold, and turns others into loop bounds.
pub fn simplify_guards(allocated: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    let ops = std::mem::take(&mut launch.function.body);
    launch.function.body =
        Simplifier::new(allocated, launch).simplify_ops(ops, &build_entry_context(allocated, launch), false)?;
    Ok(())
}

/// Adds an unguarded version of each unrolled nest for full tiles, and simplifies index expressions.
pub fn version_full_tiles(allocated: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    let ops = std::mem::take(&mut launch.function.body);
    launch.function.body =
        Simplifier::new(allocated, launch).version_ops(ops, &build_entry_context(allocated, launch))?;
    Ok(())
}

/// The conditions of the host nodes around `launch`, without those that read memory which the launch may change.
fn build_entry_context<'a>(allocated: &'a AllocatedKernel, launch: &Launch) -> ConstraintSystem<'a> {
    let mut context = ConstraintSystem::new(&allocated.facts);
    let conditions = launch.host_nodes.iter().flat_map(|node| node.constraints());
    conditions
        .filter(|condition| allocated.facts.is_static(condition))
        .for_each(|condition| context.assume(&condition, 0));
    context
}

struct Simplifier<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    lanes: [usize; 3],
    groups: &'a [Expr; 3],
}

impl<'a> Simplifier<'a> {
    fn new(allocated: &'a AllocatedKernel, launch: &'a Launch) -> Self {
        Self {
            kernel: &allocated.kernel,
            facts: &allocated.facts,
            lanes: launch.function.work_group_size,
            groups: &launch.group_counts,
        }
    }

    /// With `is_final`, also simplifies the expressions, after which no bound can be read from them.
    fn simplify_ops(&self, ops: Vec<Op>, context: &ConstraintSystem, is_final: bool) -> Result<Vec<Op>> {
        let mut result = vec![];
        for op in ops {
            result.extend(self.simplify_op(op, context, is_final)?);
        }
        Ok(result)
    }

    fn simplify_op(&self, op: Op, context: &ConstraintSystem, is_final: bool) -> Result<Vec<Op>> {
        let simplify = |expr: &Expr| if is_final { simplify_expr(expr, context) } else { Ok(expr.clone()) };
        let simplify_ref = |reference: Ref| -> Result<Ref> {
            Ok(Ref { subscripts: reference.subscripts.iter().map(simplify).collect::<Result<_>>()?, ..reference })
        };
        let inner = self.extend_context(&op, context);
        Ok(match op {
            Op::Barrier { .. } => vec![op],
            Op::Native { mut instruction, portable } => {
                if let super::Native::IfAligned { body, .. } = &mut *instruction {
                    *body = self.simplify_ops(std::mem::take(body), context, is_final)?;
                }
                vec![Op::Native { instruction, portable: self.simplify_ops(portable, context, is_final)? }]
            }
            Op::Store { target, value } => vec![Op::Store { target: simplify_ref(target)?, value: simplify(&value)? }],
            Op::Atomic { target, op, value } => {
                vec![Op::Atomic { target: simplify_ref(target)?, op, value: simplify(&value)? }]
            }
            Op::Let { iname, value, body } => {
                let body = self.simplify_ops(body, &inner, is_final)?;
                (!body.is_empty()).then_some(Op::Let { iname, value, body }).into_iter().collect()
            }
            Op::If { condition, body, otherwise } if otherwise.is_empty() => {
                let (mut remaining, mut accumulated) = (vec![], context.clone());
                for conjunct in condition.flatten_operands(BinaryOp::And) {
                    if !accumulated.implies(&conjunct)? {
                        remaining.push(if is_final {
                            simplify_expr(&conjunct, &accumulated)?
                        } else {
                            conjunct.clone()
                        });
                        accumulated.assume(&conjunct, 0);
                    }
                }
                match remaining.is_empty() || inner.is_feasible_with(&Formula::TRUE)? {
                    true => wrap_in_guard(Expr::all(remaining), self.simplify_ops(body, &inner, is_final)?),
                    false => vec![],
                }
            }
            Op::If { .. } => vec![op],
            Op::Loop { iname, lower, upper, condition, unroll, body } => {
                let body = self.simplify_ops(body, &inner, is_final)?;
                if body.is_empty() {
                    return Ok(vec![]);
                }
                let (lower, upper) = (simplify(&lower)?, upper.as_ref().map(simplify).transpose()?);
                let op = Op::Loop { iname, lower, upper, condition, unroll, body };
                if is_final { vec![op] } else { self.absorb_guard(op) }
            }
        })
    }

    /// `context` with the constraints that hold in the body of `op`.
    fn extend_context<'p>(&self, op: &Op, context: &ConstraintSystem<'p>) -> ConstraintSystem<'p> {
        let mut inner = context.clone();
        let conditions = match op {
            Op::If { condition, .. } => vec![condition.clone()],
            Op::Loop { .. } => to_loop_header(op).map_or(vec![], |header| header.constraints()),
            Op::Let { iname, value, .. } => {
                let count = match value.kind() {
                    ExprKind::LocalId(axis) => Some((self.lanes[*axis as usize] as i64).into()),
                    ExprKind::GroupId(axis) => {
                        Some(self.groups[*axis as usize].clone()).filter(|count| self.facts.is_static(count))
                    }
                    _ => None,
                };
                let iname = Expr::iname(iname.clone());
                [iname.clone().ge(0)].into_iter().chain(count.map(|count: Expr| iname.lt(count))).collect()
            }
            _ => vec![],
        };
        conditions.iter().for_each(|condition| inner.assume(condition, 0));
        inner
    }

    /// If the body of the loop `op` is a single guard, hoists its conjuncts or turns them into loop bounds.
    fn absorb_guard(&self, mut op: Op) -> Vec<Op> {
        let has_barrier = is_collective(&op);
        let Op::Loop { iname, lower, upper: Some(upper), condition: None, unroll, body } = &mut op else {
            return vec![op];
        };
        let [Op::If { condition, body: inner, otherwise }] = &mut body[..] else { return vec![op] };
        if has_barrier || !otherwise.is_empty() {
            return vec![op];
        }
        let (counter, mut hoisted_conditions, mut inner_conditions) = (Expr::iname(iname.clone()), vec![], vec![]);
        for conjunct in condition.flatten_operands(BinaryOp::And) {
            let is_movable = !may_divide_by_zero(&conjunct)
                && conjunct.loads().iter().all(|reference| reference.subscripts.is_empty());
            let is_narrow = !conjunct.any(&|operand| operand.ty() == Type::I64 && operand.as_load().is_none());
            match as_bound(&conjunct, &counter).filter(|_| is_movable && is_narrow && !*unroll) {
                Some((BoundKind::Lower, bound)) => *lower = lower.clone().max(bound).to_index(),
                Some((BoundKind::Upper, bound)) => *upper = upper.clone().min(bound).to_index(),
                // A local may have no value yet when the loop has no iteration.
                None if is_movable && !conjunct.uses_iname(iname) && self.facts.is_static(&conjunct) => {
                    hoisted_conditions.push(conjunct)
                }
                None => inner_conditions.push(conjunct),
            }
        }
        *body = wrap_in_guard(Expr::all(inner_conditions), std::mem::take(inner));
        wrap_in_guard(Expr::all(hoisted_conditions), vec![op])
    }

    /// Adds an unguarded version of each unrolled nest that has guards, for full tiles.
    fn version_ops(&self, ops: Vec<Op>, context: &ConstraintSystem) -> Result<Vec<Op>> {
        let mut result = vec![];
        for mut op in ops {
            let inner = self.extend_context(&op, context);
            let is_unrolled = matches!(op, Op::Loop { unroll: true, .. }) && !is_collective(&op);
            let mut conditions = vec![];
            if is_unrolled {
                self.collect_full_tile_conditions(&op, &mut vec![], &mut conditions);
                let mut full_tile_context = context.clone();
                conditions.retain(|condition| {
                    let mut trial = full_tile_context.clone();
                    trial.assume(condition, 0);
                    let is_useful = !full_tile_context.implies(condition).unwrap_or(false)
                        && trial.is_feasible_with(&Formula::TRUE).unwrap_or(false);
                    full_tile_context = if is_useful { trial } else { full_tile_context.clone() };
                    is_useful
                });
                let otherwise = self.simplify_op(op.clone(), context, true)?;
                let condition = simplify_expr(&Expr::all(conditions), context)?;
                match condition.as_bool() {
                    Some(_) => result.extend(otherwise),
                    None => result.push(Op::If {
                        condition,
                        body: self.simplify_op(op, &full_tile_context, true)?,
                        otherwise,
                    }),
                }
                continue;
            }
            match &mut op {
                Op::Let { body, .. } => *body = self.version_ops(std::mem::take(body), &inner)?,
                Op::If { condition, body, otherwise } => {
                    *otherwise = self.simplify_ops(std::mem::take(otherwise), context, true)?;
                    *condition = simplify_expr(condition, context)?;
                    *body = self.version_ops(std::mem::take(body), &inner)?;
                }
                Op::Loop { lower, upper, body, .. } => {
                    *lower = simplify_expr(lower, context)?;
                    *upper = upper.as_ref().map(|upper| simplify_expr(upper, context)).transpose()?;
                    *body = self.version_ops(std::mem::take(body), &inner)?;
                }
                _ => {
                    result.extend(self.simplify_op(op, context, true)?);
                    continue;
                }
            }
            result.push(hoist_branch(unswitch(op), context)?);
        }
        self.merge_branches(result, context)
    }

    /// Merges adjacent branches on equivalent conditions. PoCL's compile time doubles with each branch between two
    /// barriers.
    fn merge_branches(&self, ops: Vec<Op>, context: &ConstraintSystem) -> Result<Vec<Op>> {
        let mut result: Vec<Op> = vec![];
        for op in ops {
            match (result.last_mut(), op) {
                (
                    Some(Op::If { condition: first, body: then_ops, otherwise: else_ops }),
                    Op::If { condition, body, otherwise },
                ) if self.facts.is_static(&condition)
                    && (*first == condition
                        || (!else_ops.is_empty()
                            && self.facts.is_static(first)
                            && entails(context, first, &condition)?
                            && entails(context, &condition, first)?)) =>
                {
                    then_ops.extend(body);
                    else_ops.extend(otherwise);
                }
                (_, op) => result.push(op),
            }
        }
        Ok(result)
    }

    /// Conditions outside `op` under which the affine guards inside it hold in every iteration.
    fn collect_full_tile_conditions(&self, op: &Op, loops: &mut Vec<Loop>, conditions: &mut Vec<Expr>) {
        if let Op::If { condition, .. } = op {
            let enclosing: Vec<&Loop> = loops.iter().collect();
            let slacks = condition
                .flatten_operands(BinaryOp::And)
                .into_iter()
                .filter(|part| !may_divide_by_zero(part))
                .filter_map(|part| Linear::from_inequality(&part));
            let lower_bound = slacks.filter_map(|slack| compute_bound(&slack.to_expr(), BoundKind::Lower, &enclosing));
            let is_static_bound = |lower_bound: &Expr| {
                self.facts.is_static(lower_bound)
                    && !lower_bound.any(&|part| part.ty() == Type::I64 && part.as_load().is_none())
            };
            // A condition on work-item indices alone would make every work-group diverge.
            let varies_between_tiles = |lower_bound: &Expr| {
                lower_bound.any(&|part| match part.kind() {
                    ExprKind::Iname(name) => !matches!(self.kernel.tag(name), Tag::WorkItem(_)),
                    kind => matches!(kind, ExprKind::Load(_)),
                })
            };
            conditions.extend(
                lower_bound
                    .filter(|lower_bound| is_static_bound(lower_bound) && varies_between_tiles(lower_bound))
                    .map(|lower_bound| Linear::from_expr(&lower_bound).compare_with_zero(BinaryOp::Ge)),
            );
        }
        if !matches!(op, Op::Let { .. }) {
            let depth = loops.len();
            loops.extend(to_loop_header(op));
            op.children().for_each(|child| self.collect_full_tile_conditions(child, loops, conditions));
            loops.truncate(depth);
        }
    }
}

/// Whether all work-items must execute `op` together.
pub fn is_collective(op: &Op) -> bool {
    match op {
        Op::Native { instruction, .. } => !matches!(**instruction, super::Native::AsyncCopy),
        _ => matches!(op, Op::Barrier { .. }) || op.children().any(is_collective),
    }
}

fn to_loop_header(op: &Op) -> Option<Loop> {
    let Op::Loop { iname, lower, upper, .. } = op else { return None };
    Some(Loop { upper: upper.clone(), ..Loop::new(iname.clone(), lower, 0, vec![]) })
}

fn entails(context: &ConstraintSystem, first: &Expr, second: &Expr) -> Result<bool> {
    let mut assumed = context.clone();
    assumed.assume(first, 0);
    assumed.implies(second)
}

/// Hoists a two-way branch out of a guard that its condition implies.
fn hoist_branch(op: Op, context: &ConstraintSystem) -> Result<Op> {
    let Op::If { condition: guard, body, otherwise } = &op else { return Ok(op) };
    let [Op::If { condition, body: then_ops, otherwise: else_ops }] = &body[..] else { return Ok(op) };
    let is_safe = condition.loads().iter().all(|reference| reference.subscripts.is_empty());
    Ok(match otherwise.is_empty() && !else_ops.is_empty() && is_safe && entails(context, condition, guard)? {
        true => Op::If {
            condition: condition.clone(),
            body: then_ops.clone(),
            otherwise: wrap_in_guard(guard.clone(), else_ops.clone()),
        },
        false => op,
    })
}

/// Hoists an invariant two-way branch out of a loop or a `Let`.
fn unswitch(op: Op) -> Op {
    let (Op::Loop { iname, condition: None, body, .. } | Op::Let { iname, body, .. }) = &op else { return op };
    let [Op::If { condition, body: then_ops, otherwise: else_ops }] = &body[..] else { return op };
    if else_ops.is_empty() || condition.uses_iname(iname) {
        return op;
    }
    let wrap_branch = |inner: &[Op]| {
        let mut copy = op.clone();
        if let Op::Loop { body, .. } | Op::Let { body, .. } = &mut copy {
            *body = inner.to_vec();
        }
        vec![copy]
    };
    Op::If { condition: condition.clone(), body: wrap_branch(then_ops), otherwise: wrap_branch(else_ops) }
}

/// A remainder without a division, where the dividend is at most two periods out of range, as on a periodic grid.
fn strength_reduce_modulo(
    op: BinaryOp,
    dividend: &Expr,
    modulus: &Expr,
    is_implied: &mut impl FnMut(Expr) -> bool,
) -> Option<Expr> {
    let times = |count: i64| (modulus.clone() * count).to_index();
    let below =
        (0..if op == BinaryOp::Rem { 1 } else { 3 }).find(|count| is_implied(dividend.clone().ge(times(-count))))?;
    let above = (1..=3).find(|count| is_implied(dividend.clone().lt(times(*count))))?;
    let step = |is_out: Expr| Expr::select(is_out, modulus.clone(), 0.into());
    let lowered = (1..above).fold(dividend.clone(), |value, count| value - step(dividend.clone().ge(times(count))));
    Some((0..below).fold(lowered, |value, count| value + step(dividend.clone().lt(times(-count)))).to_index())
}

/// Uses the ranges in `context` to remove a `min`, a `max` or a division, or to replace a floored division by a
/// truncating one.
fn simplify_expr(expr: &Expr, context: &ConstraintSystem) -> Result<Expr> {
    use BinaryOp::*;
    let mut failure = None;
    let mut is_implied =
        |condition: Expr| context.implies(&condition).map_err(|error| failure = Some(error)).unwrap_or(false);
    let result = expr.rewrite(&mut |part| {
        let ExprKind::Binary(op @ (Min | Max | FloorDiv | FloorMod | Rem), a, b) = part.kind() else { return None };
        match op {
            _ if part.ty() != Type::Index => None,
            Min | Max if is_implied(a.clone().le(b)) => Some(if *op == Min { a } else { b }.clone()),
            Min | Max if is_implied(a.clone().ge(b)) => Some(if *op == Min { b } else { a }.clone()),
            Min | Max => None,
            FloorMod | Rem
                if b.as_int().is_none()
                    && let Some(reduced) = strength_reduce_modulo(*op, a, b, &mut is_implied) =>
            {
                Some(reduced)
            }
            Rem => None,
            _ if !is_implied(a.clone().ge(0).and(b.clone().gt(0))) => None,
            _ if is_implied(a.clone().lt(b)) => Some(if *op == FloorDiv { 0.into() } else { a.clone() }),
            _ => Some(Expr::binary(if *op == FloorDiv { Div } else { Rem }, a.clone(), b.clone())),
        }
    });
    failure.map_or(Ok(result), Err)
}
