//! A rough roofline time of a kernel at typical sizes, for comparing two forms of it.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::Machine;
use super::normalise::is_long_loop;
use crate::ir::{
    BinaryOp, Expr, ExprKind, Kernel, Linear, Loop, Name, Ref, StatementCursor, Type, UnaryOp, Value, evaluate,
};

const TYPICAL_SIZE: i64 = 1000;

/// In the time that one byte of traffic takes.
pub(super) fn time(kernel: &Kernel, machine: &Machine) -> f64 {
    let operations_per_byte = if machine.is_gpu { 8.0 } else { 3.0 };
    let all = kernel.statements();
    let mut bodies: IndexMap<&[usize], Vec<&StatementCursor>> = IndexMap::new();
    for cursor in &all {
        let depth = cursor.ancestors.iter().rposition(|node| is_long_loop(node)).map_or(0, |at| at + 1);
        bodies.entry(&cursor.path[..depth]).or_default().push(cursor);
    }
    let time = |body: &Vec<&StatementCursor>| {
        let (bytes, work) = (traffic(kernel, body), operations(body) / operations_per_byte);
        bytes.max(work) + bytes.min(work) / 4.0
    };
    bodies.values().map(time).sum()
}

fn typical(expr: &Expr) -> f64 {
    let leaf = |part: &Expr| Some(Value::Int(if part.as_load().is_some() { TYPICAL_SIZE } else { TYPICAL_SIZE / 2 }));
    evaluate(expr, &leaf).map_or(TYPICAL_SIZE, Value::as_int).max(1) as f64
}

fn length(found: &Loop) -> f64 {
    found.upper.as_ref().map_or(TYPICAL_SIZE as f64, |upper| typical(&(upper.clone() - &found.lower + 1)))
}

/// A value that stands twice in one body is computed once.
fn operations(body: &[&StatementCursor]) -> f64 {
    let (mut seen, mut total) = (FxHashSet::default(), 0.0);
    for cursor in body {
        let runs: f64 = cursor.loops().map(length).product();
        let mut count = |part| {
            let weight = match Expr::kind(part) {
                _ if part.ty() == Type::Index => 0.0,
                ExprKind::Const(_) | ExprKind::Unary(UnaryOp::Parentheses, _) => 0.0,
                ExprKind::Load(place) => f64::from(4 * u8::from(!place.subscripts.is_empty())),
                ExprKind::Binary(BinaryOp::Div | BinaryOp::Pow, _, by) if matches!(by.kind(), ExprKind::Const(_)) => {
                    2.0
                }
                ExprKind::Binary(BinaryOp::Div, ..) => 10.0,
                ExprKind::Binary(BinaryOp::Pow, ..) | ExprKind::Call(..) => 20.0,
                _ => 1.0,
            };
            if weight > 0.0 && seen.insert(part) {
                total += runs * weight * (part.ty().bytes() as f64 / 4.0).max(1.0);
            }
        };
        cursor.statement.exprs().for_each(|expr| expr.walk(&mut count));
    }
    total
}

/// Each array that a body reads, and each that it writes, moves once in every step of the loops around its nest.
fn traffic(kernel: &Kernel, body: &[&StatementCursor]) -> f64 {
    let mut moved: IndexMap<(&Name, bool), f64> = IndexMap::new();
    for cursor in body {
        let reads = cursor.statement.exprs().flat_map(Expr::loads).map(|place| (place, false));
        let references: Vec<(&Ref, bool)> = reads.chain(cursor.statement.target().map(|place| (place, true))).collect();
        let step = |place: &Ref, found: &Loop| {
            let moving = place.subscripts.iter().find(|at| at.uses_iname(&found.iname))?;
            Some(Linear::from_expr(moving).coefficient(&Expr::iname(found.iname.clone())).abs().clamp(1, 2) as f64)
        };
        let is_time = |found: &&Loop| references.iter().all(|(place, _)| step(place, found).is_none());
        let repeats: f64 = cursor.loops().take_while(is_time).map(length).product();
        for (place, is_write) in references.iter().filter(|(place, _)| !place.subscripts.is_empty()) {
            let array = &kernel.variables[&place.variable];
            let touched: f64 = cursor.loops().filter_map(|found| Some(step(place, found)? * length(found))).product();
            let size: f64 = array.shape.iter().map(|dim| dim.extent.as_ref().map_or(f64::INFINITY, typical)).product();
            let bytes = moved.entry((&place.variable, *is_write)).or_default();
            *bytes = bytes.max(touched.min(size) * repeats * array.ty.bytes() as f64);
        }
    }
    moved.values().sum()
}
