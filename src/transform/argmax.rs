//! Rewrites argmin and argmax loops as ordinary reductions.
//!
//! Of all iterations that satisfy `if (x(i) > best)`, only the last has live effects. The loop itself reduces the
//! extreme value, a second loop finds that iteration, and the user's own test and assignments then run for it alone.
//! The second loop compares stored values, since arithmetic that is compiled twice may round in two ways. In one pass,
//! the reduction runs over pairs of a value and the number of its iteration instead, held as complex numbers.

use super::iteration::{BackwardSlice, LoopBuilder, find_unique_loop, is_private, reads};
use super::refusal;
use crate::analysis::{Facts, Reduction, collect_accesses};
use crate::diag::{Error, Result};
use crate::ir::{
    Action, BinaryOp, Expr, ExprKind, Intrinsic, Kernel, Loop, Name, Node, Ref, Statement, StatementCursor, Tag, Type,
    edit_children, map_statements, rewrite_nodes, statements,
};

impl Kernel {
    /// Whether [`Step::ReduceSearch`](super::Step::ReduceSearch) applies to a loop.
    pub fn is_search(&self, iname: &str) -> bool {
        self.record_reference_schedule().is_ok_and(|kernel| {
            find_unique_loop(&kernel, iname)
                .is_ok_and(|(loop_node, _)| ArgmaxReduction::first(&kernel, loop_node).is_some())
        })
    }
}

struct ArgmaxReduction<'a> {
    /// The statement that computes the test, if there is one, and then the assignments under the test.
    own: Vec<StatementCursor<'a>>,
    /// Among those, `best = candidate`.
    update: StatementCursor<'a>,
    /// The loop and those inside it that hold the test.
    loops: Vec<&'a Loop>,
    candidate: Expr,
    /// What else the test asks.
    counts: Expr,
    /// `Min` or `Max`.
    op: BinaryOp,
    /// Ties resolve to the first iteration.
    is_strict: bool,
    /// The backward slice of the winning iteration, unless the extremum is the only result.
    feed: Option<BackwardSlice>,
}

/// Matches a test of the form `candidate > best`, with any comparison.
fn comparison(test: &Expr, candidate: &Expr, best: &Expr) -> Option<(BinaryOp, bool)> {
    use BinaryOp::*;
    let ExprKind::Binary(op @ (Lt | Le | Gt | Ge), left, right) = test.kind() else { return None };
    let is_flipped = (left, right) == (best, candidate);
    let extreme = if matches!(op, Gt | Ge) != is_flipped { Max } else { Min };
    (is_flipped || (left, right) == (candidate, best)).then_some((extreme, matches!(op, Lt | Gt)))
}

impl<'a> ArgmaxReduction<'a> {
    fn first(kernel: &Kernel, loop_node: &'a Loop) -> Option<Self> {
        let all = statements(&loop_node.body);
        all.iter().find_map(|update| Self::of(kernel, loop_node, &all, update))
    }

    fn of(
        kernel: &Kernel,
        loop_node: &'a Loop,
        all: &[StatementCursor<'a>],
        update: &StatementCursor<'a>,
    ) -> Option<Self> {
        let (target, candidate) = (update.statement.target()?, kernel.expand_rules(update.statement.value()?));
        let Node::Guard(guard) = update.ancestors.last()? else { return None };
        let inside = &update.path[..update.ancestors.len()];
        // A test that reads an array stands in a scalar, set just before it is used.
        let is_tester = |cursor: &&StatementCursor| {
            let is_just_before = |(own, parent): (&usize, &[usize])| inside == [parent, &[own + 1]].concat();
            cursor.statement.target().is_some_and(|flag| guard.condition.as_load() == Some(flag))
                && cursor.path.split_last().is_some_and(is_just_before)
        };
        let tester = all.iter().find(is_tester);
        let test = tester.map_or(Some(&guard.condition), |tester| tester.statement.value())?;
        let (mut tests, best) =
            (kernel.expand_rules(test).flatten_operands(BinaryOp::And), target.clone().load(candidate.ty()));
        let (index, (op, is_strict)) =
            tests.iter().enumerate().find_map(|(index, test)| Some((index, comparison(test, &candidate, &best)?)))?;
        tests.remove(index);
        let own =
            tester.into_iter().chain(all.iter().filter(|cursor| cursor.path.starts_with(inside))).cloned().collect();
        let loops = [loop_node].into_iter().chain(update.loops()).collect();
        let mut search =
            Self { own, update: update.clone(), loops, candidate, counts: Expr::all(tests), op, is_strict, feed: None };
        if guard.body.iter().any(|node| node.as_statement().is_none())
            || !search.has_no_intermediate_effects(kernel, all)
        {
            return None;
        }
        if guard.body.len() > 1 {
            search.feed = Some(search.slice_winner(kernel, all)?);
        }
        Some(search)
    }

    fn is_own(&self, cursor: &StatementCursor) -> bool {
        self.own.iter().any(|own| own.path == cursor.path)
    }

    fn guard_path(&self) -> &[usize] {
        &self.update.path[..self.update.ancestors.len()]
    }

    /// Each update overwrites all results of earlier ones, and only the test reads those results in the loop.
    fn has_no_intermediate_effects(&self, kernel: &Kernel, all: &[StatementCursor]) -> bool {
        let (facts, iname) = (Facts::from_kernel(kernel), &self.loops[0].iname);
        let is_fixed = |index: &Expr| {
            facts.is_static(index) && self.loops.iter().all(|loop_node| !index.uses_iname(&loop_node.iname))
        };
        let around = self.update.ancestors.iter().rev().skip(1).flat_map(|node| node.control_exprs());
        let winners = || self.own.iter().filter(|cursor| cursor.path.starts_with(self.guard_path()));
        let inputs: Vec<Expr> = around
            .chain(winners().flat_map(|cursor| cursor.statement.value()))
            .chain([&self.counts])
            .map(|expr| kernel.expand_rules(expr))
            .collect();
        self.own.iter().all(|cursor| {
            let Some(Ref { variable, subscripts }) = cursor.statement.target() else { return false };
            let is_winner = cursor.path.starts_with(self.guard_path());
            let touches =
                |other: &StatementCursor| other.statement.writes(variable) || reads(kernel, other).contains(variable);
            let sets_best = self.update.statement.writes(variable) && cursor.path != self.update.path;
            // An earlier step may have moved a reader of the test into another loop.
            let live_range =
                |statement: &Statement| statement.get_timestamp(variable).map(|timestamp| timestamp.live_range);
            let is_far_reader = |other: &StatementCursor| {
                !other.is_within(iname) && touches(other) && live_range(other.statement) == live_range(cursor.statement)
            };
            subscripts.iter().all(is_fixed)
                && (is_winner || !kernel.statements().iter().any(is_far_reader))
                && !sets_best
                && is_winner != is_private(cursor.statement, variable, iname)
                && !inputs.iter().any(|input| input.reads(variable))
                && !all.iter().any(|other| !self.is_own(other) && touches(other))
        })
    }

    /// Whether the candidates can be compared again without being stored.
    fn is_reread(&self) -> bool {
        let is_arithmetic = |part: &Expr| part.ty().is_floating() && matches!(part.kind(), ExprKind::Binary(..));
        let is_alone = self.feed.as_ref().is_some_and(BackwardSlice::is_empty) && self.update.ancestors.len() == 1;
        is_alone && !self.candidate.any(&is_arithmetic) && !self.counts.any(&is_arithmetic)
    }

    /// `None` unless one iteration can be numbered, and run again after the loop.
    fn slice_winner(&mut self, kernel: &Kernel, all: &[StatementCursor]) -> Option<BackwardSlice> {
        let (facts, loop_node) = (Facts::from_kernel(kernel), self.loops[0]);
        let is_result = |name: &Name| self.own.iter().any(|cursor| cursor.statement.writes(name));
        let slice_inputs = self.own.iter().flat_map(|cursor| reads(kernel, cursor)).filter(|name| !is_result(name));
        let feed = BackwardSlice::of(kernel, loop_node, &self.own[0].path, slice_inputs);
        let is_carried = |cursor: &StatementCursor| {
            let name = cursor.statement.target().map(|target| &target.variable);
            let mut around = self.loops.iter().filter(|loop_node| cursor.is_within(&loop_node.iname));
            name.is_some_and(|name| {
                feed.inputs.contains(name)
                    || (feed.sets(name)
                        && around.any(|loop_node| !is_private(cursor.statement, name, &loop_node.iname)))
            })
        };
        let is_rectangular = |loop_node: &&Loop| {
            find_unique_loop(kernel, &loop_node.iname)
                .is_ok_and(|(_, upper)| facts.is_parameter(upper) && facts.is_parameter(&loop_node.lower))
        };
        let has_own_bounds =
            facts.is_static(&loop_node.lower) && loop_node.upper.iter().all(|upper| facts.is_static(upper));
        let is_numbered = self.update.ancestors[..self.loops.len() - 1].iter().all(|node| node.as_loop().is_some());
        if all.iter().any(is_carried) || !has_own_bounds || !is_numbered {
            return None;
        }
        self.feed = Some(feed);
        // The stored candidates need no more elements than an array that the loop already accesses.
        let spans_loops = |array_ref: &Ref| {
            self.loops
                .iter()
                .all(|loop_node| array_ref.subscripts.iter().any(|index| index.uses_iname(&loop_node.iname)))
        };
        let has_room = all
            .iter()
            .any(|cursor| collect_accesses(kernel, cursor).iter().any(|access| spans_loops(&access.array_ref)));
        // A stored integer has no sentinel for an excluded iteration, so such an iteration must never tie.
        let always_counts = self.counts.as_bool() == Some(true) && self.update.ancestors.len() == self.loops.len();
        let is_storable = has_room
            && self.loops.iter().all(is_rectangular)
            && (self.is_strict || always_counts || self.candidate.ty().is_floating());
        (self.is_reread() || is_storable).then(|| self.feed.take())?
    }

    /// An assignment with the timestamps of the test and its assignments.
    fn statement(&self, id: &str, target: Ref, value: Expr) -> Statement {
        let mut statement =
            Statement { id: id.into(), action: Action::Assign { target, value }, ..self.update.statement.clone() };
        self.own[0]
            .statement
            .timestamps
            .iter()
            .for_each(|(name, timestamp)| statement.set_timestamp(name, timestamp.clone()));
        statement
    }

    /// The loop, with `updates` in place of the test and `first` at the start of each innermost iteration.
    fn loop_with(&self, first: Vec<Node>, updates: Vec<Node>) -> Node {
        let (start, parent) = self.own[0].path[..self.guard_path().len()].split_last().unwrap_or((&0, &[]));
        let end = self.guard_path()[parent.len()];
        let body = edit_children(&self.loops[0].body, parent, |children| drop(children.splice(*start..=end, updates)));
        let body = edit_children(&body, &self.update.path[..self.loops.len() - 1], |children| {
            drop(children.splice(..0, first))
        });
        Loop { body, ..self.loops[0].clone() }.into()
    }
}

fn length(loop_node: &Loop) -> Expr {
    (loop_node.upper.clone().unwrap_or(0.into()) - &loop_node.lower + 1).to_index()
}

/// The number of the current iteration of some nested loops, and how many they have.
fn numbering(loops: &[&Loop]) -> (Expr, Expr) {
    loops.iter().fold((Expr::index(0), Expr::index(1)), |(number, count), loop_node| {
        (
            (number * length(loop_node) + Expr::iname(loop_node.iname.clone()) - &loop_node.lower).to_index(),
            (count * length(loop_node)).to_index(),
        )
    })
}

declare_transform! {
    /// Rewrites an argmax or argmin loop as a reduction of the values, and a second one, in the loop `{iname}_place`,
    /// of the indices. Ties resolve as in the sequential loop.
    fn reduce_search(iname: &str);
    struct ReduceSearch {
        iname: Name,
        /// Uses a single reduction over value-index pairs, packed in double precision.
        one_pass: bool = false,
    }
    rewrite(step, kernel) => reduce_search(kernel, &step.iname, step.one_pass);
}

fn reduce_search(kernel: Kernel, iname: &str, one_pass: bool) -> Result<Kernel> {
    let (loop_node, _) = find_unique_loop(&kernel, iname)?;
    let search = ArgmaxReduction::first(&kernel, loop_node).ok_or_else(|| {
        refusal(format!("loop `{}` has no argmin or argmax reduction", loop_node.iname)).at(&loop_node.span).note(
            "the pattern is `if (x(i) > best) then; best = x(i); at = i; end if`, with results that the loop does not use",
        )
    })?;
    let touched = search.own.iter().flat_map(|cursor| &cursor.statement.timestamps);
    kernel.require_tree_order(&touched.map(|(name, _)| name.clone()).collect())?;

    if let Some(feed) = search.feed.as_ref().filter(|_| one_pass) {
        return in_one_pass(&search, feed, LoopBuilder::new(&kernel, loop_node));
    }
    let ArgmaxReduction { loops, candidate, counts, op, .. } = &search;
    let (mut builder, ty) = (LoopBuilder::new(&kernel, loop_node), candidate.ty());
    let extreme = Ref::scalar(builder.temporary(&format!("{}_extreme", loop_node.iname), ty, []));
    let (identity, extreme_value) = (Reduction(*op).identity(ty), extreme.clone().load(ty));
    let mut nodes = vec![builder.assign(extreme.clone(), identity.clone())];
    let (mut term, mut first, mut updates) =
        (Expr::select(counts.clone(), candidate.clone(), identity.clone()), vec![], vec![]);
    let mut is_extreme = counts.clone().and(candidate.clone().equals(&extreme_value));
    let update = |builder: &mut LoopBuilder, target: &Ref, value| {
        let id = builder.new_id(&format!("set_{}", target.variable));
        Node::from(builder.with_versions(search.statement(&id, target.clone(), value)))
    };
    if search.feed.is_some() && !search.is_reread() {
        let stored = builder.temporary(
            &format!("{}_candidates", loop_node.iname),
            ty,
            loops.iter().rev().map(|loop_node| length(loop_node)),
        );
        let own = Ref::element(
            stored,
            loops.iter().rev().map(|loop_node| Expr::iname(loop_node.iname.clone()) - &loop_node.lower),
        );
        first.extend((search.update.ancestors.len() > loops.len()).then(|| update(&mut builder, &own, identity)));
        // The reduction reads a private copy, so that it stays with the statements that compute it.
        builder.counters.extend(super::reroute::counters(loops));
        let copy = Ref::scalar(builder.temporary(&format!("{}_candidate", loop_node.iname), ty, []));
        updates.extend([update(&mut builder, &copy, term), update(&mut builder, &own, copy.clone().load(ty))]);
        (term, is_extreme) = (copy.load(ty), own.load(ty).equals(&extreme_value));
    }
    updates.push(update(&mut builder, &extreme, Expr::binary(*op, extreme_value.clone(), term)));
    builder.counters.retain(|counter| loops.iter().all(|loop_node| !counter.uses_iname(&loop_node.iname)));
    nodes.push(search.loop_with(first, updates));

    match &search.feed {
        Some(feed) => nodes.extend(run_winner(&search, feed, &mut builder, is_extreme)?),
        None => {
            let best = search.update.statement.target().map_or(extreme.clone(), Ref::clone);
            let beats = Expr::binary(
                if *op == BinaryOp::Max { BinaryOp::Gt } else { BinaryOp::Lt },
                extreme_value.clone(),
                best.clone().load(ty),
            );
            let keep = update(&mut builder, &best, Expr::select(beats, extreme_value, best.clone().load(ty)));
            nodes.push(
                keep.substitute(&loops.iter().map(|loop_node| (loop_node.iname.clone(), 0.into())).collect::<Vec<_>>()),
            );
        }
    }
    builder.finish(nodes)
}

fn in_one_pass(search: &ArgmaxReduction, feed: &BackwardSlice, mut builder: LoopBuilder) -> Result<Kernel> {
    const PAIR: Type = Type::Complex(8);
    let ArgmaxReduction { loops, candidate, counts, op, .. } = search;
    if candidate.ty().is_integer() && candidate.ty().bytes() > 4 {
        return Err(refusal("`one_pass` cannot represent 64-bit integers").at(&search.update.statement.span));
    }
    let extreme = Ref::scalar(builder.temporary(&format!("{}_extreme", builder.iname), PAIR, []));
    let winner = Ref::scalar(builder.temporary(&format!("{}_winner", builder.iname), Type::Index, []));
    // Among equal values, the pair of the iteration that wins must be the extreme one.
    let signed = |number: Expr| if search.is_strict == (*op == BinaryOp::Min) { number } else { -number };
    let parts = [candidate, &signed(numbering(loops).0)].map(|part| part.cast(Type::F64));
    let (identity, so_far) = (Reduction(*op).identity(PAIR), extreme.clone().load(PAIR));
    let term = Expr::select(counts.clone(), Expr::call(Intrinsic::MakeComplex, parts.into(), PAIR), identity.clone());
    let id = builder.new_id(&format!("set_{}", extreme.variable));
    let update = builder.with_versions(search.statement(&id, extreme.clone(), Expr::binary(*op, so_far.clone(), term)));
    let [value, number] =
        [Intrinsic::RealPart, Intrinsic::ImagPart].map(|part| Expr::call(part, vec![so_far.clone()], Type::F64));
    let winner_index = Expr::select(value.clone().equals(value), signed(number).cast(Type::Index), (-1).into());
    let nodes = vec![
        builder.assign(extreme, identity),
        search.loop_with(vec![], vec![update.into()]),
        builder.assign(winner.clone(), winner_index),
    ];
    let replayed = replay_winner(search, feed, &mut builder, winner.load(Type::Index), (-1).into())?;
    builder.finish([nodes, replayed].concat())
}

/// Finds the first or last iteration with the extremum, and re-executes the guarded assignments for it.
fn run_winner(
    search: &ArgmaxReduction,
    feed: &BackwardSlice,
    builder: &mut LoopBuilder,
    is_extreme: Expr,
) -> Result<Vec<Node>> {
    let loops = &search.loops;
    let winner = Ref::scalar(builder.temporary(&format!("{}_winner", builder.iname), Type::Index, []));
    let (number, count) = numbering(loops);
    let (pick, sentinel) =
        if search.is_strict { (BinaryOp::Min, count.to_index()) } else { (BinaryOp::Max, (-1).into()) };
    let found_number = winner.clone().load(Type::Index);
    let value = Expr::binary(pick, found_number.clone(), Expr::select(is_extreme, number.to_index(), sentinel.clone()));
    let id = builder.new_id(&format!("set_{}", winner.variable));
    let mut index_updates = vec![Node::from(builder.with_versions(search.statement(&id, winner.clone(), value)))];
    for loop_node in loops.iter().rev() {
        let iname = builder.named_after(&loop_node.iname, "place", Tag::For);
        index_updates =
            vec![super::nest::renamed(&Loop { body: index_updates, ..(*loop_node).clone() }, &iname).into()];
    }
    let start = builder.assign(winner, sentinel.clone());
    Ok([vec![start], index_updates, replay_winner(search, feed, builder, found_number, sentinel)?].concat())
}

/// The guarded assignments for the iteration `number`, unless it equals the sentinel `nobody`.
fn replay_winner(
    search: &ArgmaxReduction,
    feed: &BackwardSlice,
    builder: &mut LoopBuilder,
    number: Expr,
    sentinel: Expr,
) -> Result<Vec<Node>> {
    let loops = &search.loops;
    let (mut index, mut rest) = (vec![], number.clone());
    for loop_node in loops[1..].iter().rev() {
        index.push((loop_node.iname.clone(), rest.clone().floor_mod(length(loop_node)) + &loop_node.lower));
        rest = rest.floor_div(length(loop_node));
    }
    index.push((loops[0].iname.clone(), rest + &loops[0].lower));
    let is_kept = |cursor: &StatementCursor| search.is_own(cursor) || feed.holds(cursor);
    let kept = map_statements(&loops[0].body, &mut |cursor| {
        Vec::from_iter(is_kept(cursor).then(|| cursor.statement.clone().into()))
    });
    let one_iteration = rewrite_nodes::<Error>(&kept, &mut |node| {
        Ok(node
            .as_loop()
            .filter(|inner| loops.iter().any(|loop_node| loop_node.iname == inner.iname))
            .map(|inner| inner.body.clone()))
    })?;
    let when: Vec<_> = loops.iter().map(|loop_node| (loop_node.iname.clone(), loop_node.lower.clone())).collect();
    let replayed = builder.replay(&one_iteration, &index, &when);
    Ok(Node::guarded(number.differs(sentinel), replayed))
}
