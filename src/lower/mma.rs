//! Maps a loop tagged `mma` onto instructions that multiply a 16 by 4 matrix with a 4 by 8 one.
//!
//! The 32 lanes of a warp, 4 along `l.0` and 8 along `l.1`, hold four accumulators each. The loop must already have the
//! instruction's structure: the row factor depends on `l.1` and an `ilp` loop of two, the column factor depends on
//! `l.0` and another. So legality is that of the scalar loop. Only the assignment of loads to work-items changes.

use super::allocated::AllocatedKernel;
use super::simplify::wrap_in_guard;
use super::{Native, Op};
use crate::analysis::{BoundKind, ConstraintSystem, Facts, Reduction, compute_bound, relax_over_loops, trip_count};
use crate::diag::{Error, Result};
use crate::ir::{
    BinaryOp, Expr, ExprKind, Linear, Loop, Name, Ref, Space, StatementCursor, Tag, Type, UnaryOp, Value, statements,
};
use crate::transform::nest::may_divide_by_zero;
use crate::transform::refusal;

/// The K dimension of one instruction.
const MMA_K: i64 = 4;

pub struct MmaLoop<'a> {
    pub allocated: &'a AllocatedKernel,
    pub k_loop: &'a Loop,
    /// The loops along `l.0` and `l.1`.
    pub lanes: [&'a Loop; 2],
    /// The loops along all work-item axes.
    pub work_item_loops: Vec<&'a Loop>,
}

pub fn create_mma_error(loop_node: &Loop, cause: &str) -> Error {
    refusal(format!("loop `{}` is tagged mma, but {cause}", loop_node.iname)).at(&loop_node.span)
}

/// One statement, as `sum += row * column` under conditions.
struct Update<'a> {
    accumulator: &'a Ref,
    /// The updated sum in scalar arithmetic.
    value: Expr,
    /// The column factor, then the row factor.
    factors: [Expr; 2],
    /// The `ilp` loop of two on which each factor depends.
    pair_loops: [&'a Loop; 2],
    other_loops: Vec<&'a Loop>,
    conditions: Vec<Expr>,
    /// Further conditions that the instruction can ignore, since no accumulator is used where they are false.
    boundary_conditions: Vec<Expr>,
    /// The reduction length differs between the accumulators. Padding with zeros would then turn an infinite factor
    /// into NaN.
    is_ragged: bool,
}

impl<'a> MmaLoop<'a> {
    /// `divergent_guards` holds the conditions around the loop that differ between lanes.
    pub fn emit_ops(&self, divergent_guards: &[Expr]) -> Result<Vec<Op>> {
        let length =
            trip_count(self.k_loop).filter(|length| length % MMA_K == 0 && self.k_loop.lower.as_int() == Some(0));
        let length =
            length.ok_or_else(|| create_mma_error(self.k_loop, "its trip count is not a constant multiple of 4"))?;
        let cursors = statements(&self.k_loop.body);
        let updates =
            cursors.iter().map(|cursor| self.match_update(cursor, divergent_guards)).collect::<Result<Vec<_>>>()?;
        let is_ragged = updates.iter().any(|update| update.is_ragged);
        let (mut full_tile_conditions, mut is_nonempty): (Vec<Expr>, _) = (vec![], Expr::bool(!is_ragged));
        for update in &updates {
            let loops: Vec<&Loop> = self
                .lanes
                .into_iter()
                .chain([self.k_loop])
                .chain(update.pair_loops)
                .chain(update.other_loops.iter().copied())
                .collect();
            is_nonempty = is_nonempty
                .or(Expr::all(update.conditions.iter().filter_map(|condition| relax_over_loops(condition, &loops))));
            // A condition that is uniform in the work-group allows asynchronous copies to be redistributed.
            let others = self
                .work_item_loops
                .iter()
                .filter(|loop_node| is_ragged && loops.iter().all(|own| own.iname != loop_node.iname));
            let loops: Vec<&Loop> = others.copied().chain(loops.iter().copied()).collect();
            for condition in &update.conditions {
                let universal = compute_universal_condition(condition, &loops);
                full_tile_conditions.extend((!full_tile_conditions.contains(&universal)).then_some(universal));
            }
        }
        let nest = |is_full: bool| {
            let body = updates.iter().flat_map(|update| {
                update.other_loops.iter().rev().fold(self.emit_instruction(update, is_full), |body, loop_node| {
                    create_unrolled_loop(loop_node, body)
                })
            });
            let steps = Loop::new(self.get_step_iname(), 0, length / MMA_K - 1, vec![]);
            vec![Op::Loop {
                iname: steps.iname,
                lower: steps.lower,
                upper: steps.upper,
                condition: None,
                unroll: is_full,
                body: body.collect(),
            }]
        };
        let condition = Expr::all(full_tile_conditions);
        Ok(condition.as_bool().map_or_else(
            || vec![Op::If { condition, body: nest(true), otherwise: wrap_in_guard(is_nonempty, nest(false)) }],
            nest,
        ))
    }

    fn get_step_iname(&self) -> Name {
        format!("{} step", self.k_loop.iname).into()
    }

    fn match_update(&self, cursor: &StatementCursor<'a>, divergent_guards: &[Expr]) -> Result<Update<'a>> {
        let (kernel, statement) = (&self.allocated.kernel, cursor.statement);
        let fail = |cause: &str| create_mma_error(self.k_loop, cause).at(&statement.span);
        let (Some(accumulator), Some(value), Some((Reduction(BinaryOp::Add), term))) =
            (statement.target(), statement.value(), Reduction::from_statement(kernel, statement))
        else {
            return Err(fail("this statement is not a sum that may be reordered"));
        };
        let is_shared_input = |reference: &&Ref| {
            self.allocated.space(&reference.variable) != Some(Space::Private)
                && !statements(&self.k_loop.body).iter().any(|other| other.statement.writes(&reference.variable))
        };
        let depends_on = |expr: &Expr, loop_node: &Loop| expr.uses_iname(&loop_node.iname);
        if term.ty() != Type::F64
            || self.allocated.space(&accumulator.variable) != Some(Space::Private)
            || accumulator.subscripts.iter().any(|subscript| depends_on(subscript, self.k_loop))
            || !term.loads().iter().all(is_shared_input)
        {
            return Err(fail(
                "this statement does not add double precision values from shared memory to a private sum",
            ));
        }
        // The instruction adds a term unrounded, even in parentheses. That changes only the rounding of the sum.
        let (sign, product) = match term.strip_parentheses().kind() {
            ExprKind::Unary(UnaryOp::Neg, inner) => (Some(Expr::constant(Value::Real(-1.0), Type::F64)), inner),
            _ => (None, &term),
        };
        let (rows, columns): (Vec<Expr>, Vec<Expr>) = product
            .strip_parentheses()
            .flatten_operands(BinaryOp::Mul)
            .into_iter()
            .chain(sign)
            .partition(|factor| depends_on(factor, self.lanes[1]));
        let [Some(column), Some(row)] = [columns, rows].map(|factors| factors.into_iter().reduce(|a, b| a * b)) else {
            return Err(fail("this statement adds no product of a factor along l.0 and one along l.1"));
        };
        let loops: Vec<&Loop> = cursor.loops().collect();
        let is_own_loop = |loop_node: &&Loop| {
            matches!(kernel.tag(&loop_node.iname), Tag::Ilp)
                && trip_count(loop_node).is_some()
                && accumulator.subscripts.iter().any(|subscript| depends_on(subscript, loop_node))
        };
        let pair = |own: &Expr, other: &Expr| {
            loops.iter().rev().copied().find(|loop_node| {
                trip_count(loop_node) == Some(2)
                    && loop_node.lower.as_int() == Some(0)
                    && depends_on(own, loop_node)
                    && !depends_on(other, loop_node)
            })
        };
        let (Some(column_pair), Some(row_pair), true) = (
            pair(&column, &row),
            pair(&row, &column),
            loops.iter().all(is_own_loop) && !depends_on(&row, self.lanes[0]),
        ) else {
            return Err(fail(
                "each factor needs an ilp loop of two of its own, and the loop may contain only ilp loops",
            ));
        };
        let guards =
            cursor.ancestors.iter().filter(|node| node.as_loop().is_none()).flat_map(|node| node.constraints());
        let mut conditions: Vec<Expr> = divergent_guards.iter().cloned().chain(guards).collect();
        let enclosing_loops: Vec<&Loop> =
            self.work_item_loops.iter().copied().chain([self.k_loop]).chain(loops.iter().copied()).collect();
        let is_lane_bound = |condition: &Expr| {
            self.work_item_loops.iter().any(|loop_node| {
                loop_node.iname != self.lanes[0].iname
                    && loop_node.iname != self.lanes[1].iname
                    && loop_node.constraints().contains(condition)
            })
        };
        conditions.retain(|condition| {
            is_lane_bound(condition) || compute_universal_condition(condition, &enclosing_loops).as_bool() != Some(true)
        });
        let is_separable = |condition: &Expr| {
            !depends_on(condition, self.k_loop)
                || !self.lanes.iter().chain(&[column_pair, row_pair]).any(|loop_node| depends_on(condition, loop_node))
        };
        if !conditions.iter().all(|condition| self.allocated.facts.is_static(condition)) {
            return Err(fail("a condition around this statement depends on data"));
        }
        let is_ragged = !conditions.iter().all(is_separable);
        let is_in_tile = |reference: &Ref| {
            let mut dimensions = reference.subscripts.iter().zip(&kernel.variables[&reference.variable].shape);
            let is_inside = |subscript: &Expr, extent: &Expr| {
                [subscript.clone().ge(0), subscript.clone().lt(extent)]
                    .iter()
                    .all(|bound| holds_for_any_outer(bound, &enclosing_loops))
            };
            self.allocated.space(&reference.variable).is_none()
                || (self.allocated.space(&reference.variable) == Some(Space::Local)
                    && dimensions
                        .all(|(subscript, dim)| dim.extent.as_ref().is_some_and(|extent| is_inside(subscript, extent))))
        };
        let can_overrun = term.loads().into_iter().all(is_in_tile) && !may_divide_by_zero(&term);
        let (boundary_conditions, conditions) = conditions
            .into_iter()
            .partition(|condition| can_overrun && self.allocated.is_unused_outside(accumulator, condition));
        let other_loops = loops
            .into_iter()
            .filter(|loop_node| loop_node.iname != column_pair.iname && loop_node.iname != row_pair.iname)
            .collect();
        Ok(Update {
            accumulator,
            value: value
                .with_operands(value.operands().into_iter().map(|term| term.strip_parentheses().clone()).collect()),
            factors: [column, row],
            pair_loops: [column_pair, row_pair],
            other_loops,
            conditions,
            boundary_conditions,
            is_ragged,
        })
    }

    /// In a partial tile, out-of-bounds factors are zero and out-of-bounds accumulators keep their values. Ragged
    /// reductions use scalar arithmetic there.
    fn emit_instruction(&self, update: &Update, is_full: bool) -> Vec<Op> {
        let conditions = if is_full { &[][..] } else { &update.conditions[..] };
        let [lane_x, lane_y] = self.lanes.map(|loop_node| Expr::iname(loop_node.iname.clone()));
        let substitute_k = |offset: &Expr| {
            (self.k_loop.iname.clone(), (Expr::iname(self.get_step_iname()) * MMA_K + offset).to_index())
        };
        let factor = |operand_index: usize, values: &[(Name, Expr)]| {
            let applies_to_operand = |condition: &&Expr| {
                !condition.uses_iname(&self.lanes[1 - operand_index].iname)
                    && !condition.uses_iname(&update.pair_loops[1 - operand_index].iname)
            };
            let zero = Expr::constant(Value::Int(0), Type::F64);
            self.allocated.linearize_expr(
                &Expr::select(
                    Expr::all(conditions.iter().filter(applies_to_operand).cloned()),
                    update.factors[operand_index].clone(),
                    zero,
                )
                .substitute(values),
            )
        };
        let [column_pair, row_pair] = update.pair_loops.map(|loop_node| loop_node.iname.clone());
        let rows = [0, 1].map(|half| factor(1, &[substitute_k(&lane_x), (row_pair.clone(), half.into())]));
        let column = factor(
            0,
            &[
                substitute_k(&lane_x),
                (self.lanes[0].iname.clone(), lane_y.clone() / 2),
                (column_pair.clone(), lane_y % 2),
            ],
        );
        let sums = [0, 1, 2, 3].map(|position: i64| {
            let values = [(row_pair.clone(), (position / 2).into()), (column_pair.clone(), (position % 2).into())];
            let is_stored = Expr::all(
                conditions
                    .iter()
                    .filter(|condition| !condition.uses_iname(&self.k_loop.iname))
                    .map(|condition| condition.substitute(&values)),
            );
            (
                self.allocated.linearize_ref(&Ref::element(
                    update.accumulator.variable.clone(),
                    update.accumulator.subscripts.iter().map(|subscript| subscript.substitute(&values)),
                )),
                is_stored,
            )
        });

        let offset = Loop::new(format!("{} offset", self.k_loop.iname), 0, MMA_K - 1, vec![]);
        let at_offset = |expr: &Expr| {
            self.allocated.linearize_expr(&expr.substitute(&[substitute_k(&Expr::iname(offset.iname.clone()))]))
        };
        let store =
            Op::Store { target: self.allocated.linearize_ref(update.accumulator), value: at_offset(&update.value) };
        let guarded = wrap_in_guard(
            at_offset(&Expr::all(conditions.iter().chain(&update.boundary_conditions).cloned())),
            vec![store],
        );
        let portable = create_unrolled_loop(
            &offset,
            create_unrolled_loop(update.pair_loops[1], create_unrolled_loop(update.pair_loops[0], guarded)),
        );
        let instruction = Box::new(Native::MatrixUpdate { sums: Box::new(sums), rows, column });
        let is_portable = (update.is_ragged && !is_full) || !self.allocated.kernel.allows_contraction();
        if is_portable { portable } else { vec![Op::Native { instruction, portable }] }
    }
}

/// A condition outside the loops under which `condition` holds in all their iterations.
fn compute_universal_condition(condition: &Expr, loops: &[&Loop]) -> Expr {
    let lower_bound =
        Linear::from_inequality(condition).and_then(|slack| compute_bound(&slack.to_expr(), BoundKind::Lower, loops));
    lower_bound.map_or(Expr::bool(false), |lower_bound| Linear::from_expr(&lower_bound).compare_with_zero(BinaryOp::Ge))
}

/// Whether `condition` holds in all iterations of the loops, for all values of the outer inames.
fn holds_for_any_outer(condition: &Expr, loops: &[&Loop]) -> bool {
    ConstraintSystem::new(&Facts::default()).implies(&compute_universal_condition(condition, loops)).unwrap_or(false)
}

fn create_unrolled_loop(header: &Loop, body: Vec<Op>) -> Vec<Op> {
    vec![Op::Loop {
        iname: header.iname.clone(),
        lower: header.lower.clone(),
        upper: header.upper.clone(),
        condition: None,
        unroll: true,
        body,
    }]
}
