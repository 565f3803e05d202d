//! Finds loops with barriers in which only the first warp of a work-group has work, so that the other warps can skip
//! them.

use super::allocated::AllocatedKernel;
use super::launches::Launch;
use super::traversal::OpTree;
use super::{Native, Op};
use crate::analysis::ConstraintSystem;
use crate::diag::Result;
use crate::ir::{Expr, ExprKind, Type};

const WARP_SIZE: i64 = 32;

pub fn mark_single_warp_loops(allocated: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    let (facts, function) = (&allocated.facts, &mut launch.function);
    if function.work_group_size.iter().product::<usize>() as i64 <= WARP_SIZE {
        return Ok(());
    }
    let (mut context, mut linear_index) = (ConstraintSystem::new(facts), Expr::index(0));
    for (axis, count) in (0..3).zip(function.work_group_size).rev() {
        let index = Expr::new(ExprKind::LocalId(axis), Type::Index);
        context.assume(&index.clone().ge(0).and(index.clone().lt(count as i64)), 0);
        linear_index = if count > 1 { (linear_index * count as i64 + index).to_index() } else { linear_index };
    }
    mark_loops(&mut function.body, &context, &linear_index.lt(WARP_SIZE));
    Ok(())
}

fn mark_loops(ops: &mut [Op], context: &ConstraintSystem, is_first: &Expr) {
    for op in ops.iter_mut().filter(|op| op.has_barrier()) {
        if matches!(op, Op::Loop { condition: None, .. }) && is_single_warp(op, context, is_first) {
            let instruction = Box::new(Native::InOneWarp { is_first: is_first.clone() });
            *op = Op::Native { instruction, portable: vec![op.clone()] };
        } else {
            let inner = extend_context(op, context);
            op.blocks_mut().into_iter().for_each(|body| mark_loops(body, &inner, is_first));
        }
    }
}

fn extend_context<'p>(op: &Op, context: &ConstraintSystem<'p>) -> ConstraintSystem<'p> {
    let mut inner = context.clone();
    match op {
        Op::Let { iname, value, .. } => inner.assume(&Expr::iname(iname.clone()).equals(value), 0),
        Op::If { condition, otherwise, .. } if otherwise.is_empty() => inner.assume(condition, 0),
        _ => {}
    }
    inner
}

fn is_single_warp(op: &Op, context: &ConstraintSystem, is_first: &Expr) -> bool {
    let inner = extend_context(op, context);
    match op {
        Op::Barrier { .. } => true,
        Op::Native { .. } => false,
        Op::Store { .. } | Op::Atomic { .. } => context.implies(is_first).unwrap_or(false),
        _ => op.children().all(|child| is_single_warp(child, &inner, is_first)),
    }
}
