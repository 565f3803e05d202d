//! Interleaves asynchronous tile copies with the MMA instructions that follow them, with 16-byte copies where alignment
//! allows.
//!
//! Barrier insertion treats an asynchronous copy as unordered with every access up to the next barrier, even in its own
//! work-item. So any work-item may copy any element at any time before that barrier.

use super::allocated::AllocatedKernel;
use super::simplify::{is_collective, wrap_in_guard};
use super::{Native, Op, layout};
use crate::analysis::{ConstraintSystem, trip_count};
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Loop, Name, Node, Ref, StatementCursor, Tag, Type, statements};

/// The size of the widest copy instruction.
const MAX_COPY_BYTES: usize = 16;
/// Limits the unrolled copies of one tile.
const MAX_COPIES_PER_WORK_ITEM: i64 = 64;
/// The linear index of an element in its tile.
const ELEMENT_INAME: &str = "tile element";
/// The linear index of a work-item in its work-group.
const WORK_ITEM_INAME: &str = "lane number";

/// The copy of one tile, in terms of `ELEMENT_INAME`.
struct TileCopy {
    target: Ref,
    source: Ref,
    ty: Type,
    conditions: Vec<Expr>,
    /// Elements for each work-item.
    copy_count: i64,
    /// Under this condition on the sizes, runs of `MAX_COPY_BYTES` are aligned and are copied wholly or not at all.
    aligned_if: Option<Vec<Expr>>,
}

pub struct AsyncCopies<'a> {
    allocated: &'a AllocatedKernel,
    lanes: [usize; 3],
    tiles: Vec<TileCopy>,
}

impl<'a> AsyncCopies<'a> {
    /// `None` unless `nodes` contain only asynchronous copies that distribute consecutive elements cyclically over all
    /// work-items.
    pub fn of(
        allocated: &'a AllocatedKernel,
        lanes: [usize; 3],
        nodes: &[Node],
        divergent_guards: &[Expr],
    ) -> Result<Option<Self>> {
        let mut copies = Self { allocated, lanes, tiles: vec![] };
        for copy in statements(nodes) {
            let Some(tile) = copies.match_tile_copy(&copy, divergent_guards) else { return Ok(None) };
            copies.tiles.push(TileCopy { aligned_if: copies.derive_alignment_conditions(&tile)?, ..tile });
        }
        Ok(Some(copies))
    }

    fn get_group_size(&self) -> i64 {
        self.lanes.iter().product::<usize>() as i64
    }

    fn match_tile_copy(&self, copy: &StatementCursor, divergent_guards: &[Expr]) -> Option<TileCopy> {
        let AllocatedKernel { kernel, facts, .. } = self.allocated;
        let value = copy.statement.value().filter(|_| self.allocated.is_async_copy(copy.statement))?;
        let (target, source) = (copy.statement.target()?, value.as_load()?);
        let loops: Vec<&Loop> = copy.loops().collect();
        let along =
            |axis: u8| loops.iter().copied().find(|loop_node| kernel.tag(&loop_node.iname) == Tag::WorkItem(axis));
        let serial = loops.iter().copied().filter(|loop_node| !kernel.tag(&loop_node.iname).is_hardware());
        let index_loops: Vec<&Loop> = (0..3).filter_map(along).chain(serial).collect();
        let (mut linear_index, mut count) = (Expr::index(0), 1i64);
        for loop_node in &index_loops {
            linear_index = linear_index + Expr::iname(loop_node.iname.clone()) * count;
            count = count.checked_mul(trip_count(loop_node).filter(|_| loop_node.lower.as_int() == Some(0))?)?;
        }
        let covers_work_group =
            (0..3).all(|axis| along(axis).map_or(Some(1), trip_count) == Some(self.lanes[axis as usize] as i64));
        let copy_count = count / self.get_group_size();
        if !covers_work_group
            || index_loops.len() != loops.len()
            || !(1..=MAX_COPIES_PER_WORK_ITEM).contains(&copy_count)
        {
            return None;
        }
        // If the inames occur only through the linear index, setting the others to zero turns the first into that
        // index.
        let as_element: Vec<(Name, Expr)> = (0..)
            .zip(&index_loops)
            .map(|(position, loop_node)| {
                (loop_node.iname.clone(), if position == 0 { Expr::iname(ELEMENT_INAME) } else { 0.into() })
            })
            .collect();
        let generalize = |expr: &Expr| {
            let general = expr.substitute(&as_element);
            let round_trip = general.substitute(&[(ELEMENT_INAME.into(), linear_index.to_index())]);
            let is_same = if expr.ty().is_integer() {
                round_trip.equals(expr)
            } else {
                build_implication(&round_trip, expr).and(build_implication(expr, &round_trip))
            };
            (facts.is_static(expr) && ConstraintSystem::new(facts).implies(&is_same).unwrap_or(false))
                .then_some(general)
        };
        let generalize_ref = |reference: &Ref| {
            Some(Ref {
                subscripts: reference.subscripts.iter().map(generalize).collect::<Option<_>>()?,
                ..reference.clone()
            })
        };
        let guards = copy.ancestors.iter().filter(|node| node.as_loop().is_none()).flat_map(|node| node.constraints());
        let conditions =
            divergent_guards.iter().cloned().chain(guards).flat_map(|guard| guard.flatten_operands(BinaryOp::And));
        let mut conditions: Vec<Expr> = conditions.map(|condition| generalize(&condition)).collect::<Option<_>>()?;
        let mut in_tile = ConstraintSystem::new(facts);
        in_tile.assume(&Expr::iname(ELEMENT_INAME).ge(0).and(Expr::iname(ELEMENT_INAME).lt(count)), 0);
        conditions.retain(|condition| !in_tile.implies(condition).unwrap_or(false));
        Some(TileCopy {
            target: generalize_ref(target)?,
            source: generalize_ref(source)?,
            ty: value.ty(),
            conditions,
            copy_count,
            aligned_if: None,
        })
    }

    /// Requires each size in an offset or a guard to be a multiple of the vector width, and proves that this implies
    /// alignment.
    fn derive_alignment_conditions(&self, tile: &TileCopy) -> Result<Option<Vec<Expr>>> {
        let AllocatedKernel { kernel, facts, .. } = self.allocated;
        let width = (MAX_COPY_BYTES / tile.ty.bytes()) as i64;
        if width < 2 || tile.copy_count % width != 0 {
            return Ok(None);
        }
        let at_offset = |expr: &Expr, offset: i64| {
            expr.substitute(&[(ELEMENT_INAME.into(), (Expr::iname(ELEMENT_INAME) * width + offset).to_index())])
        };
        let is_multiple = |expr: &Expr| expr.clone().floor_mod(width).to_index().equals(0);
        let (mut obligations, mut alignment_terms) = (vec![], vec![]);
        for reference in [&tile.target, &tile.source] {
            let variable = &kernel.variables[&reference.variable];
            let offset = |axis: Option<usize>| {
                let unit: Vec<Expr> = (0..reference.subscripts.len())
                    .map(|other_axis| i64::from(Some(other_axis) == axis).into())
                    .collect();
                layout::offset(variable, &unit)
            };
            alignment_terms.push(offset(None));
            for (axis, subscript) in reference.subscripts.iter().enumerate() {
                let stride = (offset(Some(axis)) - offset(None)).to_index();
                let is_fastest = axis == variable.fastest_axis();
                obligations.extend(is_fastest.then(|| stride.clone().equals(1)));
                alignment_terms.push(if is_fastest { at_offset(subscript, 0) } else { stride });
                obligations.extend((1..width).map(|step| {
                    at_offset(subscript, step).equals(at_offset(subscript, 0) + step * i64::from(is_fastest))
                }));
            }
        }
        if !alignment_terms.iter().all(|expr| facts.is_static(expr)) {
            return Ok(None);
        }
        obligations.extend(alignment_terms.iter().map(is_multiple));
        let mut problem = ConstraintSystem::new(facts);
        for condition in &tile.conditions {
            let (first, others) = (at_offset(condition, 0), (1..width).map(|step| at_offset(condition, step)));
            let is_all_or_none =
                Expr::all(others.map(|other| build_implication(&first, &other).and(build_implication(&other, &first))));
            if !problem.implies(&is_all_or_none)? {
                alignment_terms.extend(Linear::from_inequality(condition).map(|slack| slack.to_expr()));
                obligations.push(is_all_or_none);
            }
        }
        let terms = alignment_terms.iter().flat_map(|expr| Linear::from_expr(expr).terms);
        let sizes = terms.filter(|(atom, factor)| facts.is_parameter(atom) && factor % width != 0);
        let required: Vec<Expr> = sizes.map(|(atom, _)| is_multiple(&atom)).collect();
        required.iter().for_each(|condition| problem.assume(condition, 0));
        for obligation in &obligations {
            if !problem.implies(obligation)? {
                return Ok(None);
            }
        }
        Ok(Some(required))
    }

    /// `next` with the copies interleaved in its first operation. `synchronous` makes the same copies without
    /// interleaving.
    pub fn interleave(&self, synchronous: &[Op], next: Vec<Op>) -> Vec<Op> {
        self.interleave_within(synchronous, next, &[], true)
    }

    /// `divergent_inames` may differ between work-items. Wide copies distribute the elements differently, so they
    /// require `is_convergent`.
    fn interleave_within(
        &self,
        synchronous: &[Op],
        mut next: Vec<Op>,
        divergent_inames: &[&Name],
        is_convergent: bool,
    ) -> Vec<Op> {
        let first = match next.first() {
            Some(Op::Let { iname, value, body }) => {
                let body = self.interleave_within(
                    synchronous,
                    body.clone(),
                    &[divergent_inames, &[iname]].concat(),
                    is_convergent,
                );
                Op::Let { iname: iname.clone(), value: value.clone(), body }
            }
            Some(op @ Op::If { condition, body, otherwise })
                if !op.has_barrier() && self.allocated.facts.is_static(condition) =>
            {
                let otherwise = [wrap_in_guard(!condition.clone(), synchronous.to_vec()), otherwise.clone()].concat();
                let is_uniform = !divergent_inames.iter().any(|iname| condition.uses_iname(iname));
                let body =
                    self.interleave_within(synchronous, body.clone(), divergent_inames, is_convergent && is_uniform);
                Op::If { condition: condition.clone(), body, otherwise }
            }
            Some(op) if let Some(interleaved) = self.interleave_with_loop(op, is_convergent) => interleaved,
            _ => return [synchronous, &next].concat(),
        };
        next[0] = first;
        next
    }

    /// An unrolled loop of MMA instructions, with a chunk of the copies after each of its first iterations.
    fn interleave_with_loop(&self, op: &Op, may_widen: bool) -> Option<Op> {
        let Op::Loop { iname, lower, upper: Some(upper), condition: None, unroll: true, body } = op else {
            return None;
        };
        let steps = upper.as_int().filter(|_| lower.as_int() == Some(0) && is_collective(op) && !op.has_barrier())? + 1;
        // The last copies need time to arrive before the barrier.
        let chunks = (steps / 2).max(1);
        let with_copies = |is_wide: bool| {
            let chunks =
                self.tiles.iter().flat_map(|tile| self.emit_chunk(tile, is_wide, &Expr::iname(iname.clone()), chunks));
            let (iname, body) = (iname.clone(), body.iter().cloned().chain(chunks).collect());
            vec![Op::Loop {
                iname,
                lower: lower.clone(),
                upper: Some(upper.clone()),
                condition: None,
                unroll: true,
                body,
            }]
        };
        let wide: Vec<&TileCopy> = self.tiles.iter().filter(|tile| may_widen && tile.aligned_if.is_some()).collect();
        let sizes: indexmap::IndexSet<Expr> =
            wide.iter().flat_map(|tile| tile.aligned_if.iter().flatten()).cloned().collect();
        let arrays: indexmap::IndexSet<Name> = wide.iter().map(|tile| tile.source.variable.clone()).collect();
        let mut body = with_copies(false);
        if !wide.is_empty() {
            let aligned = Native::IfAligned {
                arrays: arrays.into_iter().collect(),
                sizes: Expr::all(sizes),
                body: with_copies(true),
            };
            body = vec![Op::Native { instruction: Box::new(aligned), portable: body }];
        }
        let work_item = (0..3).rev().fold(Expr::index(0), |linear_index, axis: u8| {
            linear_index * self.lanes[axis as usize] as i64 + Expr::new(ExprKind::LocalId(axis), Type::Index)
        });
        Some(Op::Let { iname: WORK_ITEM_INAME.into(), value: work_item.to_index(), body })
    }

    /// The copies of `tile` that follow iteration `step`, if that is among the first `chunks` iterations.
    fn emit_chunk(&self, tile: &TileCopy, is_wide: bool, step: &Expr, chunks: i64) -> Vec<Op> {
        let width = if is_wide && tile.aligned_if.is_some() { (MAX_COPY_BYTES / tile.ty.bytes()) as i64 } else { 1 };
        let copy_count = tile.copy_count / width;
        let chunk_size = (copy_count + chunks - 1) / chunks;
        let copy = |position: i64| {
            let copy_index = (step.clone() * chunk_size + position).to_index();
            let first = (Expr::iname(WORK_ITEM_INAME) + copy_index.clone() * self.get_group_size()) * width;
            let at_offset = |offset: i64| [(ELEMENT_INAME.into(), (first.clone() + offset).to_index())];
            let linearize_at = |reference: &Ref, offset: i64| {
                let subscripts = reference.subscripts.iter().map(|subscript| subscript.substitute(&at_offset(offset)));
                self.allocated.linearize_ref(&Ref::element(reference.variable.clone(), subscripts))
            };
            let stores = (0..width).map(|offset| Op::Store {
                target: linearize_at(&tile.target, offset),
                value: linearize_at(&tile.source, offset).load(tile.ty),
            });
            let portable =
                wrap_in_guard(Expr::all(tile.conditions.clone()).substitute(&at_offset(0)), stores.collect());
            wrap_in_guard(
                copy_index.lt(copy_count),
                vec![Op::Native { instruction: Box::new(Native::AsyncCopy), portable }],
            )
        };
        (0..chunk_size).flat_map(copy).collect()
    }
}

fn build_implication(premise: &Expr, conclusion: &Expr) -> Expr {
    (!premise.clone()).or(conclusion)
}
