//! Hoists the loads of straight-line code above its first basic-block boundary.
//!
//! A division, a root, a library function or a data-dependent branch ends a basic block on a GPU, and its compiler
//! moves no load across that. The latencies of later loads would not overlap.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::allocated::AllocatedKernel;
use super::launches::Launch;
use super::traversal::{OpTree, walk_ops};
use super::{Function, Native, Op, Storage};
use crate::analysis::collect_conditional_loads;
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Intrinsic, Name, Ref, Space, Type};

/// More registers would reduce occupancy too much.
const MAX_HOISTED_REGISTERS: i64 = 48;

pub fn hoist_loads(_: &AllocatedKernel, launch: &mut Launch) -> Result<()> {
    if !launch.has_multiple_work_items() {
        return Ok(());
    }
    let body = std::mem::take(&mut launch.function.body);
    launch.function.body = hoist_in_block(&mut launch.function, body);
    Ok(())
}

fn hoist_in_block(function: &mut Function, ops: Vec<Op>) -> Vec<Op> {
    let is_straight_line = |op: &Op| {
        !op.any(&|inner| {
            !matches!(inner, Op::Store { .. } | Op::Atomic { .. } | Op::If { .. }) && as_short_loop(inner).is_none()
        })
    };
    let mut result = vec![];
    for run in ops.chunk_by(|a, b| is_straight_line(a) && is_straight_line(b)) {
        let run = if is_straight_line(&run[0]) {
            insert_compiler_fence(hoist_in_run(function, run), function)
        } else {
            run.to_vec()
        };
        for mut op in run {
            if !matches!(op, Op::Native { .. }) {
                op = op.map_blocks(|block| hoist_in_block(function, block));
            }
            result.push(op);
        }
    }
    result
}

/// The counter and the length of an unrolled loop from zero.
fn as_short_loop(op: &Op) -> Option<(&Name, i64)> {
    let Op::Loop { iname, lower, upper: Some(upper), condition: None, unroll: true, .. } = op else { return None };
    Some((
        iname,
        upper.as_int().filter(|last| lower.as_int() == Some(0) && (0..MAX_HOISTED_REGISTERS / 2).contains(last))? + 1,
    ))
}

fn ends_basic_block(part: &Expr) -> bool {
    match part.kind() {
        ExprKind::Binary(BinaryOp::Div, ..) => part.ty().is_floating(),
        ExprKind::Binary(BinaryOp::Pow, _, exponent) => exponent.as_int().is_none(),
        ExprKind::Call(function, _) => part.ty().is_floating() && !matches!(function, Intrinsic::Abs | Intrinsic::Sign),
        _ => false,
    }
}

fn has_block_boundary(op: &Op) -> bool {
    op.any(&|inner| {
        matches!(inner, Op::If { condition, .. } if condition.as_load().is_some())
            || inner.exprs().iter().any(|expr| expr.any(&ends_basic_block))
    })
}

/// Prevents the device compiler from sinking the loads at the start of a run back to their uses.
fn insert_compiler_fence(mut run: Vec<Op>, function: &Function) -> Vec<Op> {
    fn only_loads(op: &Op, function: &Function) -> bool {
        let is_buffer = |reference: &Ref| function.buffers.iter().any(|buffer| buffer.name == reference.variable);
        match op {
            Op::Store { target, value } => !is_buffer(target) && value.as_load().is_some_and(is_buffer),
            _ => as_short_loop(op).is_some() && op.children().all(|inner_op| only_loads(inner_op, function)),
        }
    }
    let count = run.iter().take_while(|op| only_loads(op, function)).count();
    if count > 0 && run[count..].iter().any(has_block_boundary) {
        run.insert(count, Op::Native { instruction: Box::new(Native::CompilerFence), portable: vec![] });
    }
    run
}

/// A load, with the short loop whose iname its subscripts use, if any.
type Load<'a> = (Ref, Option<(&'a Name, i64)>);

fn hoist_in_run(function: &mut Function, run: &[Op]) -> Vec<Op> {
    let mut loads: IndexMap<Load, Type> = IndexMap::new();
    let mut loads_by_op: Vec<Vec<usize>> = vec![];
    let (mut written, mut is_past_boundary, mut is_profitable) = (FxHashSet::default(), false, false);
    for op in run {
        let short_loop = as_short_loop(op);
        let own_writes: Vec<&Name> =
            walk_ops(std::slice::from_ref(op)).filter_map(|inner| Some(&inner.target()?.variable)).collect();
        let inner_ops: Vec<&Op> = if short_loop.is_some() { op.children().collect() } else { vec![op] };
        // In a loop, one iteration's stores and block boundaries come before the next one's loads.
        if short_loop.is_some() {
            written.extend(own_writes.iter().copied());
            is_past_boundary |= has_block_boundary(op);
        }
        let (mut candidates, mut used_loads) = (vec![], vec![]);
        inner_ops
            .iter()
            .flat_map(|inner_op| inner_op.exprs())
            .for_each(|expr| collect_conditional_loads(expr, &Expr::bool(true), &mut candidates));
        for (reference, _) in candidates.into_iter().filter(|(_, condition)| condition.as_bool() == Some(true)) {
            let Some(buffer) = function.buffers.iter().find(|buffer| buffer.name == reference.variable) else {
                continue;
            };
            if reference.clone().load(buffer.ty).loads().iter().all(|input| !written.contains(&input.variable)) {
                let indexing_loop = short_loop
                    .filter(|(iname, _)| reference.subscripts.iter().any(|subscript| subscript.uses_iname(iname)));
                let (load_index, previous) = loads.insert_full((reference, indexing_loop), buffer.ty);
                is_profitable |= is_past_boundary && previous.is_none();
                used_loads.push(load_index);
            }
        }
        loads_by_op.push(used_loads);
        written.extend(own_writes);
        is_past_boundary |= has_block_boundary(op);
    }
    let length = |(_, indexing_loop): &Load| indexing_loop.map(|(_, length)| length);
    let registers = loads.iter().map(|(load, ty)| length(load).unwrap_or(1) * ty.bytes().div_ceil(4) as i64);
    if !is_profitable || registers.sum::<i64>() > MAX_HOISTED_REGISTERS {
        return run.to_vec();
    }

    let (mut result, mut copies) = (vec![], vec![]);
    for (load @ (reference, indexing_loop), ty) in &loads {
        let name: Name = format!("{} loaded {}", reference.variable, function.storage.len()).into();
        let length = length(load).map(|length| length as usize);
        function.storage.push(Storage { name: name.clone(), ty: *ty, space: Space::Private, length });
        let copy = Ref::element(name, indexing_loop.map(|(iname, _)| Expr::iname(iname.clone())));
        let store = Op::Store { target: copy.clone(), value: reference.clone().load(*ty) };
        result.push(match indexing_loop {
            Some((iname, length)) => {
                let (iname, upper) = ((*iname).clone(), Some(Expr::index(length - 1)));
                Op::Loop { iname, lower: 0.into(), upper, condition: None, unroll: true, body: vec![store] }
            }
            None => store,
        });
        copies.push((reference, copy));
    }
    for (op, used_loads) in run.iter().zip(loads_by_op) {
        let copy_of = |reference: &Ref| {
            Some(&copies[*used_loads.iter().find(|load_index| copies[**load_index].0 == reference)?].1)
        };
        result.push(replace_loads(op, &copy_of));
    }
    result
}

/// Replaces loads in the operation's own expressions, and in those of the operations of a short loop.
fn replace_loads<'c>(op: &Op, copy_of: &dyn Fn(&Ref) -> Option<&'c Ref>) -> Op {
    fn replace_in_expr<'c>(expr: &Expr, copy_of: &dyn Fn(&Ref) -> Option<&'c Ref>) -> Expr {
        match expr.as_load().and_then(copy_of) {
            Some(copy) => copy.clone().load(expr.ty()),
            None if expr.loads().into_iter().all(|reference| copy_of(reference).is_none()) => expr.clone(),
            None => {
                expr.with_operands(expr.operands().into_iter().map(|part| replace_in_expr(part, copy_of)).collect())
            }
        }
    }
    let mut op = op.clone();
    op.rewrite_own_exprs(|expr| replace_in_expr(expr, copy_of));
    if let Op::Loop { body, .. } = &mut op {
        body.iter_mut().for_each(|inner_op| *inner_op = replace_loads(inner_op, copy_of));
    }
    op
}
