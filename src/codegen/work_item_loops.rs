//! Serializes a work-group on one thread: each barrier-free region becomes a loop over the work-items.

use rustc_hash::{FxHashMap, FxHashSet};

use super::counter::LoopHeader;
use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Name, Ref, Space, Type};
use crate::lower::{Function, Op, OpTree, Storage, mutate_ops, walk_exprs};

/// The null character avoids collisions with the plan's names.
const WORK_ITEM_INAMES: [&str; 3] = ["\0lane0", "\0lane1", "\0lane2"];

const MAX_UNROLLED_STATEMENTS: i64 = 64;

/// The storage and the body of a function, without work-items and barriers.
pub fn serialize_work_items(function: &Function) -> (Vec<Storage>, Vec<Op>) {
    let count = function.work_group_size.iter().fold(1usize, |count, extent| count.saturating_mul(*extent));
    let expanded = if count > 1 { find_variables_live_across_barriers(function) } else { FxHashSet::default() };
    let storage = function.storage.iter().map(|declaration| match expanded.contains(&declaration.name) {
        true => Storage {
            space: Space::Local,
            length: Some(declaration.length.unwrap_or(1).saturating_mul(count)),
            ..declaration.clone()
        },
        false => declaration.clone(),
    });
    let (storage, max_statements) = (storage.collect(), if count > 1 { MAX_UNROLLED_STATEMENTS } else { i64::MAX });
    (
        storage,
        Serializer { function, expanded, count: count as i64, bindings: vec![] }
            .serialize_block(&lower_native_ops(function.body.clone(), max_statements)),
    )
}

/// The number of statements in `op` after unrolling.
fn count_unrolled_statements(op: &Op) -> i64 {
    let body_count =
        op.children().map(count_unrolled_statements).fold(i64::from(op.target().is_some()), i64::saturating_add);
    match op {
        Op::Loop { iname, lower, upper, unroll: true, .. } => body_count.saturating_mul(
            LoopHeader { iname, lower, upper: upper.as_ref(), condition: None }.trip_count().unwrap_or(1),
        ),
        _ => body_count,
    }
}

/// Replaces native instructions by their portable forms. Loops around and within them are not unrolled, nor are those
/// with more than `max_statements` statements: the thousands in a GPU tile would take a C compiler minutes.
fn lower_native_ops(ops: Vec<Op>, max_statements: i64) -> Vec<Op> {
    let convert = |mut op: Op| {
        if let Op::Native { portable: body, .. } = op {
            return lower_native_ops(body, 0);
        }
        let is_rolled = matches!(op, Op::Loop { unroll: true, .. })
            && (count_unrolled_statements(&op) > max_statements || op.any(&|inner| matches!(inner, Op::Native { .. })));
        if let Op::Loop { unroll, .. } = &mut op {
            *unroll &= !is_rolled;
        }
        vec![op.map_blocks(|block| lower_native_ops(block, max_statements))]
    };
    ops.into_iter().flat_map(convert).collect()
}

/// Whether `op` is a loop over work-items that carries no dependence.
pub fn is_independent_loop(op: &Op, memory: &FxHashMap<Name, (Type, Space)>) -> bool {
    let is_shared =
        |reference: &Ref| !reference.subscripts.is_empty() && memory[&reference.variable].1 == Space::Private;
    matches!(op, Op::Loop { iname, .. } if **iname == *WORK_ITEM_INAMES[0])
        && !op.any(&|op| matches!(op, Op::Atomic { .. }) || op.target().is_some_and(is_shared))
}

/// Splits `ops` into single operations that contain a barrier, and barrier-free regions.
fn split_at_barriers(ops: &[Op]) -> impl Iterator<Item = &[Op]> {
    ops.chunk_by(|a, b| !a.has_barrier() && !b.has_barrier())
}

/// The private variables that may carry a value past a barrier.
fn find_variables_live_across_barriers(function: &Function) -> FxHashSet<Name> {
    /// For each variable: how many region executions access it, and whether a read is upward exposed.
    type Uses<'a> = FxHashMap<&'a Name, (usize, bool)>;

    fn visit<'a>(ops: &'a [Op], execution_count: usize, uses: &mut Uses<'a>) {
        for region in split_at_barriers(ops) {
            if region[0].has_barrier() {
                uses.extend(
                    region[0]
                        .exprs()
                        .into_iter()
                        .flat_map(Expr::loads)
                        .map(|reference| (&reference.variable, (2, true))),
                );
                let execution_count = if matches!(region[0], Op::Loop { .. }) { 2 } else { execution_count };
                region[0].blocks().into_iter().for_each(|block| visit(block, execution_count, uses));
                continue;
            }
            let mut accessed = FxHashMap::default();
            record_accesses(region, &mut vec![], &mut accessed);
            for (name, is_upward_exposed) in accessed {
                let entry = uses.entry(name).or_default();
                *entry = (entry.0 + execution_count, entry.1 || is_upward_exposed);
            }
        }
    }

    fn record_accesses<'a>(ops: &'a [Op], assigned: &mut Vec<&'a Name>, accessed: &mut FxHashMap<&'a Name, bool>) {
        let assigned_count = assigned.len();
        for op in ops {
            let updated = op.target().filter(|_| matches!(op, Op::Atomic { .. }));
            for reference in op.exprs().into_iter().flat_map(Expr::loads).chain(updated) {
                *accessed.entry(&reference.variable).or_default() |= !assigned.contains(&&reference.variable);
            }
            if let Some(target) = op.target() {
                accessed.entry(&target.variable).or_default();
                assigned.extend(target.subscripts.is_empty().then_some(&target.variable));
            }
            op.blocks().into_iter().for_each(|block| record_accesses(block, assigned, accessed));
        }
        assigned.truncate(assigned_count);
    }

    let mut uses = Uses::default();
    visit(&function.body, 1, &mut uses);
    let is_live_across_barrier = |declaration: &&Storage| {
        declaration.space == Space::Private && matches!(uses.get(&declaration.name), Some((2.., true)))
    };
    function.storage.iter().filter(is_live_across_barrier).map(|declaration| declaration.name.clone()).collect()
}

struct Serializer<'a> {
    function: &'a Function,
    /// Private variables with a copy for each work-item. The work-item is their fastest axis.
    expanded: FxHashSet<Name>,
    count: i64,
    /// The enclosing inames that differ between work-items, outermost first. Each region recomputes them.
    bindings: Vec<(Name, Expr)>,
}

impl Serializer<'_> {
    fn serialize_block(&mut self, ops: &[Op]) -> Vec<Op> {
        let mut result = vec![];
        for region in split_at_barriers(ops) {
            result.extend(if region[0].has_barrier() {
                self.serialize_barrier_op(&region[0])
            } else {
                self.wrap_in_work_item_loops(region)
            });
        }
        result
    }

    fn serialize_barrier_op(&mut self, op: &Op) -> Vec<Op> {
        let varies = |value: &Expr| {
            WORK_ITEM_INAMES.iter().any(|work_item| value.uses_iname(work_item))
                || self.bindings.iter().any(|(iname, _)| value.uses_iname(iname))
        };
        match op {
            Op::Barrier { .. } => vec![],
            Op::Let { iname, value, body } if varies(&self.rewrite_expr(value)) => {
                self.bindings.push((iname.clone(), self.rewrite_expr(value)));
                let body = self.serialize_block(body);
                self.bindings.pop();
                body
            }
            _ => {
                let mut op = op.clone().map_blocks(|block| self.serialize_block(&block));
                let first_work_item = WORK_ITEM_INAMES.map(|work_item| (Name::from(work_item), Expr::index(0)));
                op.rewrite_own_exprs(|expr| {
                    inline_bindings(&self.bindings, &self.rewrite_expr(expr)).substitute(&first_work_item)
                });
                vec![op]
            }
        }
    }

    fn wrap_in_work_item_loops(&self, region: &[Op]) -> Vec<Op> {
        let mut body = self.rewrite_region(region);
        for (iname, value) in self.bindings.iter().rev() {
            let mut is_used = false;
            walk_exprs(&body, &mut |part| is_used |= matches!(part.kind(), ExprKind::Iname(name) if name == iname));
            if is_used {
                body = vec![Op::Let { iname: iname.clone(), value: value.clone(), body }];
            }
        }
        let mut bounds = self.function.work_group_size.map(|extent| (Expr::index(0), Expr::index(extent as i64 - 1)));
        body = self.move_guards_to_bounds(body, &mut vec![], &mut bounds);
        for (axis, (lower, upper)) in
            bounds.into_iter().enumerate().filter(|(axis, _)| self.function.work_group_size[*axis] > 1)
        {
            body = vec![Op::Loop {
                iname: WORK_ITEM_INAMES[axis].into(),
                lower,
                upper: Some(upper),
                condition: None,
                unroll: false,
                body,
            }];
        }
        body
    }

    /// Moves the conditions around a whole region into the bounds of its work-item loops, so that the loops vectorize.
    fn move_guards_to_bounds(
        &self,
        mut ops: Vec<Op>,
        bindings: &mut Vec<(Name, Expr)>,
        bounds: &mut [(Expr, Expr); 3],
    ) -> Vec<Op> {
        match ops.as_mut_slice() {
            [Op::Let { iname, value, body }] => {
                bindings.push((iname.clone(), value.clone()));
                *body = self.move_guards_to_bounds(std::mem::take(body), bindings, bounds);
                ops
            }
            [Op::If { condition, body, otherwise }] if otherwise.is_empty() => {
                let terms = condition.flatten_operands(BinaryOp::And).into_iter();
                let condition = Expr::all(
                    terms.filter(|term| self.tighten_bounds(&inline_bindings(bindings, term), bounds).is_none()),
                );
                let body = self.move_guards_to_bounds(std::mem::take(body), bindings, bounds);
                if condition.as_bool() == Some(true) {
                    body
                } else {
                    vec![Op::If { condition, body, otherwise: vec![] }]
                }
            }
            _ => ops,
        }
    }

    /// Turns `condition` into a bound of the innermost work-item loop that it depends on. `None` if it has another
    /// form.
    fn tighten_bounds(&self, condition: &Expr, bounds: &mut [(Expr, Expr); 3]) -> Option<()> {
        use BinaryOp::*;
        let ExprKind::Binary(op @ (Lt | Le | Gt | Ge | Eq), left, right) = condition.kind() else { return None };
        let in_memory = |part: &Expr| part.as_load().is_some() && !self.function.scalars.contains(part);
        if left.ty() != Type::Index || condition.any(&in_memory) {
            return None;
        }
        let axis = WORK_ITEM_INAMES.iter().position(|work_item| condition.uses_iname(work_item))?;
        let (work_item, (lesser, greater)) =
            (Expr::iname(WORK_ITEM_INAMES[axis]), if matches!(op, Gt | Ge) { (right, left) } else { (left, right) });
        // The condition is `factor * work-item + rest >= 0`, or `== 0`.
        let slack = Linear::from_expr(&(greater.clone() - lesser - i64::from(matches!(op, Lt | Gt))));
        let factor = slack.coefficient(&work_item);
        let rest = slack.add_scaled(&Linear::from_expr(&work_item), factor.checked_neg()?)?.to_expr();
        if factor == 0 || rest.uses_iname(WORK_ITEM_INAMES[axis]) {
            return None;
        }
        let (lower, upper) = &mut bounds[axis];
        let rest = if factor > 0 { -rest } else { rest };
        if factor > 0 || *op == Eq {
            *lower = lower.clone().max((rest.clone() + (factor.abs() - 1)).floor_div(factor.abs())).to_index();
        }
        if factor < 0 || *op == Eq {
            *upper = upper.clone().min(rest.floor_div(factor.abs())).to_index();
        }
        Some(())
    }

    fn rewrite_region(&self, ops: &[Op]) -> Vec<Op> {
        let mut ops = ops.to_vec();
        mutate_ops(&mut ops, &mut |op| {
            op.rewrite_own_exprs(|expr| self.rewrite_expr(expr));
            op.rewrite_target(|target| self.get_expanded_ref(target));
        });
        ops
    }

    fn rewrite_expr(&self, expr: &Expr) -> Expr {
        expr.rewrite(&mut |part| match part.kind() {
            ExprKind::LocalId(axis) => Some(self.get_work_item_index(usize::from(*axis))),
            ExprKind::Load(reference) => Some(self.get_expanded_ref(reference)?.load(part.ty())),
            _ => None,
        })
    }

    fn get_work_item_index(&self, axis: usize) -> Expr {
        if self.function.work_group_size[axis] > 1 { Expr::iname(WORK_ITEM_INAMES[axis]) } else { Expr::index(0) }
    }

    fn get_expanded_ref(&self, reference: &Ref) -> Option<Ref> {
        self.expanded.contains(&reference.variable).then(|| {
            let [x, y, _] = self.function.work_group_size.map(|extent| extent as i64);
            let element = reference.subscripts.first().cloned().unwrap_or_else(|| Expr::index(0));
            Ref::element(
                reference.variable.clone(),
                [self.get_work_item_index(0)
                    + self.get_work_item_index(1) * x
                    + self.get_work_item_index(2) * (x * y)
                    + element * self.count],
            )
        })
    }
}

/// Replaces inames by their values, each of which may use earlier ones.
fn inline_bindings(bindings: &[(Name, Expr)], expr: &Expr) -> Expr {
    bindings.iter().rev().fold(expr.clone(), |expr, value| expr.substitute(std::slice::from_ref(value)))
}
