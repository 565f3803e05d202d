//! Replaces the array copy at the end of each step of a time loop by ping-pong buffering.
//!
//! The destination array gets a second buffer. At the start of an iteration one buffer holds all its values, and
//! writes to the scratch array go to the other. From the position of the removed copy on, that other buffer is current.

use rustc_hash::FxHashSet;

use super::Match;
use super::iteration::{LoopBuilder, require_own_copies};
use super::names::refusal;
use super::nest::{may_divide_by_zero, with_references, wrap};
use super::reroute::{inherit_metadata, version_in};
use crate::analysis::{Access, BoundKind, ConstraintSystem, Facts, collect_accesses, compute_bound, find_carried_read};
use crate::diag::Result;
use crate::ir::{
    BinaryOp, Expr, Kernel, Layout, Linear, Loop, Name, Node, Ref, Statement, StatementCursor, Tag, Type,
    map_statements,
};

impl Kernel {
    /// The ids of the statements that [`Step::RemoveCopyBack`](super::Step::RemoveCopyBack) can take out of a loop.
    pub(crate) fn copies_back(&self, iname: &str) -> Vec<Name> {
        let (facts, all) = (Facts::from_kernel(self), self.statements());
        let Ok(path) = self.find_unique_path(iname) else { return vec![] };
        let copies = all.iter().filter_map(|cursor| CopyBack::of(self, &facts, &all, &path, cursor).ok());
        copies.map(|copy| copy.cursor.statement.id.clone()).collect()
    }
}

/// `array(box) = scratch(box - shift)`.
struct CopyBack<'a> {
    cursor: &'a StatementCursor<'a>,
    array: &'a Name,
    scratch: &'a Name,
    extents: Vec<Expr>,
    /// The first and last subscript of the array along each axis.
    ranges: Vec<[Expr; 2]>,
    /// The subscript range of all accesses in the loop, which may exceed the array's bounds.
    reach: Vec<[Expr; 2]>,
    shifts: Vec<Expr>,
    /// The loop may write the array outside the box.
    has_changing_border: bool,
    /// The scratch array may be live after the loop.
    is_kept: bool,
}

impl<'a> CopyBack<'a> {
    /// Matches a statement as such a copy in the loop at `path`, and proves that ping-pong buffering can replace it.
    fn of(
        kernel: &Kernel,
        facts: &Facts,
        all: &'a [StatementCursor<'a>],
        path: &[usize],
        cursor: &'a StatementCursor<'a>,
    ) -> Result<Self> {
        let refuse = |cause: &str| refusal(format!("this copy cannot be removed: {cause}")).at(&cursor.statement.span);
        let mut copy = Self::shaped(kernel, facts, path, cursor)
            .ok_or_else(|| refuse("it must copy one box of fixed size, in a nest directly inside the loop"))?;
        let inside = all.iter().filter(|other| other.path.starts_with(path) && other.path != cursor.path);
        let accesses: Vec<Access> = inside.flat_map(|other| collect_accesses(kernel, other)).collect();
        let (own, mut is_overwritten) = (cursor.path[path.len()], false);
        let both = [copy.array, copy.scratch];
        for access in accesses.iter().filter(|access| both.contains(&&access.array_ref.variable)) {
            let (name, child) = (&access.array_ref.variable, access.cursor.path[path.len()]);
            let is_same = version_in(access.cursor.statement, name, &[]) == version_in(cursor.statement, name, &[]);
            if !is_same || child == own || access.ancestors().len() < path.len() {
                return Err(refuse(&format!("its own nest or loop uses `{name}` in another way")));
            }
            let problem = ConstraintSystem::from_domain(facts, access.ancestors());
            let element = copy.element(&access.array_ref);
            let is_static = element.iter().all(|subscript| facts.is_static(subscript));
            if name == copy.scratch {
                if child > own || !is_static || !problem.implies(&copy.holds(&element))? {
                    return Err(refuse(&format!("`{name}` is used after it, or outside its box")));
                }
                continue;
            }
            copy.widen(facts, access);
            if access.is_write {
                copy.has_changing_border |= !(is_static && problem.implies(&copy.holds(&element))?);
                is_overwritten |= child > own && !(is_static && problem.implies(&!copy.holds(&element))?);
            }
        }
        let is_scratch = |read: &Access| read.array_ref.variable == *copy.scratch;
        if !accesses.iter().any(|access| access.is_write && is_scratch(access))
            || find_carried_read(kernel, facts, all, path, &is_scratch)?.is_some()
        {
            return Err(refuse(&format!("each iteration must fill `{}` anew", copy.scratch)));
        }
        if copy.is_kept && is_overwritten {
            return Err(refuse(&format!("the last values of `{}` would be lost", copy.scratch)));
        }
        Ok(copy)
    }

    fn shaped(kernel: &Kernel, facts: &Facts, path: &[usize], cursor: &'a StatementCursor<'a>) -> Option<Self> {
        let (target, source) = (cursor.statement.target()?, cursor.statement.value()?.as_load()?);
        let around = cursor.ancestors.get(path.len() - 1..).filter(|_| cursor.path.starts_with(path))?;
        let loops: Vec<&Loop> = around.iter().map(|node| node.as_loop()).collect::<Option<_>>()?;
        let (time, mut nest) = (&loops[0].iname, loops[1..].to_vec());
        let is_private = |name: &Name| super::iteration::is_private(cursor.statement, name, time);
        let invariant = |expr: Expr| Some(expr.to_index()).filter(|expr| facts.is_parameter(expr));
        let (mut ranges, mut shifts) = (vec![], vec![]);
        for (to, from) in target.subscripts.iter().zip(&source.subscripts) {
            let moves =
                |loop_node: &&Loop| Linear::from_expr(to).coefficient(&Expr::iname(loop_node.iname.clone())) == 1;
            let loop_node = nest.remove(nest.iter().position(moves)?);
            let evaluate_at = |bound: &Expr| invariant(to.substitute(&[(loop_node.iname.clone(), bound.clone())]));
            ranges.push([evaluate_at(&loop_node.lower)?, evaluate_at(super::nest::require_counted(loop_node).ok()?)?]);
            shifts.push(invariant(to.clone() - from)?);
        }
        let array = &kernel.variables[&target.variable];
        let extents = array.shape.iter().map(|dim| invariant(dim.extent.clone()?)).collect::<Option<Vec<_>>>()?;
        let is_plain = nest.is_empty() && !ranges.is_empty() && target.subscripts.len() == source.subscripts.len();
        let is_dense = array.layout == Layout::ColumnMajor && array.space.is_none();
        (is_plain && is_dense && target.variable != source.variable && !is_private(&target.variable)).then(|| Self {
            cursor,
            array: &target.variable,
            scratch: &source.variable,
            extents,
            reach: ranges.clone(),
            ranges,
            shifts,
            has_changing_border: false,
            is_kept: !is_private(&source.variable),
        })
    }

    fn widen(&mut self, facts: &Facts, access: &Access) {
        let loops: Vec<&Loop> = access.cursor.loops().collect();
        for ((subscript, reach), extent) in access.array_ref.subscripts.iter().zip(&mut self.reach).zip(&self.extents) {
            let ends =
                [(BoundKind::Lower, BinaryOp::Min, 0.into()), (BoundKind::Upper, BinaryOp::Max, extent.clone() - 1)];
            for (invariant, (end, op, furthest)) in reach.iter_mut().zip(ends) {
                let is_safe = |bound: &Expr| facts.is_parameter(bound) && !may_divide_by_zero(bound);
                let bound = compute_bound(subscript, end, &loops).filter(is_safe).unwrap_or(furthest).to_index();
                let mut bounds = invariant.flatten_operands(op);
                // Bounds that differ by a constant become one.
                match bounds.iter_mut().find(|other| ((*other).clone() - &bound).to_index().as_int().is_some()) {
                    Some(other) => *other = Expr::binary(op, other.clone(), bound).to_index(),
                    None => bounds.push(bound),
                }
                *invariant =
                    bounds.into_iter().reduce(|a, b| Expr::binary(op, a, b)).unwrap_or(invariant.clone()).to_index();
            }
        }
    }

    /// The subscripts of a reference to either array, relative to the destination array.
    fn element(&self, array_ref: &Ref) -> Vec<Expr> {
        let shifted = |(subscript, shift): (&Expr, &Expr)| (subscript.clone() + shift).to_index();
        match array_ref.variable == *self.scratch {
            true => array_ref.subscripts.iter().zip(&self.shifts).map(shifted).collect(),
            false => array_ref.subscripts.clone(),
        }
    }

    fn holds(&self, element: &[Expr]) -> Expr {
        Expr::all(
            element
                .iter()
                .zip(&self.ranges)
                .map(|(subscript, [low, high])| subscript.clone().ge(low).and(subscript.clone().le(high))),
        )
    }

    /// A nest that copies the box, the accessed range or their difference between two of the buffers and the scratch array.
    fn transfer(&self, builder: &mut LoopBuilder, part: Part, to: &Name, from: &Name) -> Vec<Node> {
        let (mut headers, mut element) = (vec![], vec![]);
        for (axis, ([low, high], extent)) in self.reach.iter().zip(&self.extents).enumerate() {
            let whole = [low.clone().max(0), high.clone().min(extent.clone() - 1)];
            let ([first, last], [lowest, highest]) = (self.ranges[axis].clone(), whole.clone());
            let [low, high] = match part {
                Part::Box => [first, last],
                Part::Face { across, is_low: true } if across == axis => [lowest, highest.min(first - 1)],
                Part::Face { across, .. } if across == axis => [lowest.max(first.max(last + 1)), highest],
                Part::Face { across, .. } if across < axis => [lowest.max(first), highest.min(last)],
                _ => whole,
            };
            let iname = builder.named_after(to, &format!("copy{axis}"), Tag::For);
            element.push(Expr::iname(iname.clone()));
            headers.insert(
                0,
                Loop { span: self.cursor.statement.span.clone(), ..Loop::new(iname, low, high, vec![]) }.into(),
            );
        }
        let shifted = element.iter().zip(&self.shifts).map(|(subscript, shift)| subscript.clone() - shift);
        let target = Ref::element(to.clone(), if to == self.scratch { shifted.collect() } else { element.clone() });
        let value = Ref::element(from.clone(), element.clone()).load(builder.kernel.variables[self.array].ty);
        let statement = self.statement(builder, target, value);
        let guard = if part == Part::Border { !self.holds(&element) } else { Expr::bool(true) };
        wrap(&headers, Node::guarded(guard, vec![statement]))
    }

    fn statement(&self, builder: &mut LoopBuilder, target: Ref, value: Expr) -> Node {
        let (user, id) = (self.cursor.statement, builder.new_id(&format!("set_{}", target.variable)));
        let outer: Vec<&Loop> = self.cursor.loops().take_while(|loop_node| loop_node.iname != builder.iname).collect();
        builder
            .with_versions(inherit_metadata(user, Statement::assign(id, target, value, user.span.clone()), &outer))
            .into()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Box,
    Border,
    /// The part of the border on one side of the box, excluding the faces of later axes.
    Face {
        across: usize,
        is_low: bool,
    },
    Whole,
}

declare_transform! {
    /// Replaces the array copies that match `within` by ping-pong buffering over the iterations of `iname`.
    fn remove_copy_back(iname: &str, within: &str);
    struct RemoveCopyBack {
        iname: Name,
        within: Match,
    }
    rewrite(step, kernel) => remove_copy_back(kernel, &step.iname, &step.within);
}

fn remove_copy_back(kernel: Kernel, iname: &str, within: &Match) -> Result<Kernel> {
    let kernel = super::rules::expand(kernel, &Match::default());
    let (iname, facts, all) = (kernel.find_iname(iname)?, Facts::from_kernel(&kernel), kernel.statements());
    let path = kernel.find_unique_path(&iname)?;
    let loop_node = kernel.node_at(&path).as_loop().filter(|_| kernel.tag(&iname) == Tag::For);
    let loop_node = loop_node.ok_or_else(|| refusal(format!("loop `{iname}` must have no tag")))?;
    require_own_copies(&all, &iname)?;
    let inside = || all.iter().filter(|cursor| cursor.path.starts_with(&path));
    let concerned: FxHashSet<Name> =
        inside().flat_map(|cursor| &cursor.statement.timestamps).map(|(name, _)| name.clone()).collect();
    kernel.require_tree_order(&concerned)?;
    let chosen = inside().filter(|cursor| within.matches(&kernel, cursor));
    let copies = chosen.map(|cursor| CopyBack::of(&kernel, &facts, &all, &path, cursor)).collect::<Result<Vec<_>>>()?;
    let names: FxHashSet<&Name> = copies.iter().flat_map(|copy| [copy.array, copy.scratch]).collect();
    if copies.is_empty() || names.len() != 2 * copies.len() || !facts.is_static(&loop_node.lower) {
        return Err(refusal(format!("choose copies in loop `{iname}` that each have two arrays to themselves")));
    }

    let mut builder = LoopBuilder::new(&kernel, loop_node);
    let second_buffer = |copy: &CopyBack| {
        builder.temporary(&format!("{}_twin", copy.array), kernel.variables[copy.array].ty, copy.extents.clone())
    };
    let twins: Vec<Name> = copies.iter().map(second_buffer).collect();
    // 0 before the first iteration, 1 while the ping-pong buffers hold the values, and otherwise 2.
    let turn = Ref::scalar(builder.temporary(&format!("{iname}_turn"), Type::I32, []));
    let set_turn = |builder: &mut LoopBuilder, value: i64| {
        copies[0].statement(builder, turn.clone(), Expr::index(value).cast(Type::I32))
    };
    let pairs = || copies.iter().zip(&twins);
    let mut nodes = vec![set_turn(&mut builder, 0)];
    let runs = loop_node.upper.iter().fold(Expr::bool(true), |_, upper| loop_node.lower.clone().le(upper));
    for (copy, second_buffer) in pairs().filter(|(copy, _)| !copy.has_changing_border) {
        let faces =
            (0..copy.extents.len()).flat_map(|across| [true, false].map(|is_low| Part::Face { across, is_low }));
        let copies = faces.flat_map(|face| copy.transfer(&mut builder, face, second_buffer, copy.array)).collect();
        nodes.extend(Node::guarded(runs.clone(), copies));
    }
    let (counter, mut turns) = (Expr::iname(iname.clone()), vec![]);
    for parity in 0..2 {
        let mut body = vec![];
        for (position, child) in loop_node.body.iter().enumerate() {
            let holders = |(copy, second_buffer): (&CopyBack, &Name)| {
                let pair = [copy.array.clone(), second_buffer.clone()];
                [pair[parity].clone(), pair[1 - parity].clone()]
            };
            for (pair, [now, next]) in pairs().map(|pair| (pair, holders(pair))) {
                if pair.0.has_changing_border && pair.0.cursor.path[path.len()] == position {
                    body.extend(pair.0.transfer(&mut builder, Part::Border, &next, &now));
                }
            }
            let rerouted = |array_ref: &Ref| {
                let pair = pairs().find(|(copy, _)| [copy.array, copy.scratch].contains(&&array_ref.variable))?;
                let is_next = array_ref.variable == *pair.0.scratch || position > pair.0.cursor.path[path.len()];
                Some(Ref::element(holders(pair)[usize::from(is_next)].clone(), pair.0.element(array_ref)))
            };
            let kept = map_statements(std::slice::from_ref(child), &mut |cursor| {
                let mut statement = builder.with_versions(cursor.statement.clone());
                if copies.iter().any(|copy| std::ptr::eq(copy.cursor.statement, cursor.statement)) {
                    return vec![];
                }
                for copy in &copies {
                    statement.set_timestamp(copy.array, version_in(copy.cursor.statement, copy.array, &[]));
                }
                vec![statement.into()]
            });
            body.extend(kept.iter().map(|node| with_references(node, &rerouted)));
        }
        if parity == 1 {
            // The body for the first parity replaces the old loop, so that its copy gets new names and private variables.
            builder.kernel.body =
                kernel.body_with(&path, vec![Loop { body: [&turns[..], &body].concat(), ..loop_node.clone() }.into()]);
            let other = builder.new_iname("back", Tag::For);
            let copy = builder.copy_of(&Loop { body, ..loop_node.clone() }, &other, &[])?;
            body = copy.iter().map(|node| node.substitute(&[(other.clone(), counter.clone())])).collect();
        }
        body.push(set_turn(&mut builder, parity as i64 + 1));
        turns.extend(Node::guarded(
            (counter.clone() - &loop_node.lower).floor_mod(2).to_index().equals(parity as i64),
            body,
        ));
    }
    nodes.push(Loop { body: turns, ..loop_node.clone() }.into());
    let turn = turn.clone().load(Type::I32);
    for (copy, second_buffer) in pairs() {
        let part = if copy.has_changing_border { Part::Whole } else { Part::Box };
        nodes.extend(Node::guarded(
            turn.clone().equals(1),
            copy.transfer(&mut builder, part, copy.array, second_buffer),
        ));
        if copy.is_kept {
            let last_values = copy.transfer(&mut builder, Part::Box, copy.scratch, copy.array);
            nodes.extend(Node::guarded(turn.clone().gt(0), last_values));
        }
    }
    Ok(builder.finish(nodes)?.record_textual_order(&concerned))
}
