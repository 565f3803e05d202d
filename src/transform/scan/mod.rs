//! Prefix scans over work-groups and work-items.
//!
//! The iterations are split into blocks, one per work-group. A first launch computes the total of each block but the last,
//! and a third scans each block, a tile at a time, from the total of its predecessors. If the operators commute, the
//! second launch computes the total of each run of blocks, and a work-group combines its own prefix. Otherwise
//! one work-group scans the totals. The order of operations is fixed, so results are reproducible.

mod tiles;

use super::iteration::{LoopBuilder, find_unique_loop, outer_loops, reads};
use super::recurrence::Recurrence;
use super::refusal;
use crate::analysis::{BoundKind, Facts, compute_bound};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Loop, Name, Node, Ref, Statement, Tag};
use tiles::{EmitResult, Fetch, Start};

/// The number of blocks in a run.
pub(crate) const SCAN_RUN: i64 = 512;

impl Kernel {
    /// Whether a loop has accumulators that [`Step::ScanIname`](super::Step::ScanIname) can compute in parallel.
    /// Lowering still has to prove that the loop carries no other dependence.
    pub fn is_scan(&self, iname: &str) -> bool {
        !self.find_scan_updates(iname).is_empty()
    }

    /// The statements that update those accumulators. Empty unless the loop is a scan.
    pub(crate) fn find_scan_updates(&self, iname: &str) -> Vec<Statement> {
        let updates = self.record_reference_schedule().and_then(|kernel| {
            let recurrences = Recurrence::all(&kernel, find_unique_loop(&kernel, iname)?.0, None)?;
            Ok(recurrences.iter().map(|recurrence| recurrence.update.statement.clone()).collect())
        });
        updates.unwrap_or_default()
    }
}

declare_transform! {
    /// Computes a recurrence such as `y(i) = y(i-1) + x(i)` as a parallel prefix scan.
    fn scan_iname(iname: &str);
    struct ScanIname {
        iname: Name,
        /// The work-group size.
        #[script(print_positionally)]
        lanes: i64 = 256,
        /// The consecutive iterations per work-item. An odd number avoids bank conflicts in local memory.
        #[script(print_positionally)]
        items: i64 = 9,
        /// The tiles of `lanes * items` iterations per work-group. With 0, one work-group processes all tiles.
        #[script(print_positionally)]
        rounds: i64 = 4,
        /// Asserts that the update is an associative function of the accumulator and this scalar.
        associative_in: Option<Name> = None,
    }
    rewrite(step, kernel) => scan(kernel, step);
}

fn scan(kernel: Kernel, options: &ScanIname) -> Result<Kernel> {
    let ScanIname { lanes, items, rounds, .. } = *options;
    if !(1..=1024).contains(&lanes) || !(1..=64).contains(&items) || !(0..=1 << 14).contains(&rounds) {
        return Err(refusal(format!(
            "a scan needs `lanes` in 1..=1024, `items` in 1..=64 and `rounds` in 0..=16384, not {lanes}, {items} and {rounds}"
        )));
    }
    let (loop_node, upper) = find_unique_loop(&kernel, &options.iname)?;
    let asserted = options.associative_in.as_ref().map(|name| kernel.find_variable(name)).transpose()?;
    let recurrences = Recurrence::all(&kernel, loop_node, asserted.as_ref())?;
    let (facts, all) = (Facts::from_kernel(&kernel), kernel.statements());
    let last = (upper.clone() - &loop_node.lower).to_index();
    let last_block = if rounds == 0 { 0.into() } else { last.clone().floor_div(lanes * items * rounds).to_index() };
    let most_totals = compute_bound(&last_block, BoundKind::Upper, &outer_loops(&all, &loop_node.iname))
        .filter(|most| facts.is_parameter(most) && facts.is_static(upper) && facts.is_static(&loop_node.lower))
        .ok_or_else(|| {
            refusal(format!("the length of loop `{}` depends on data", loop_node.iname)).at(&loop_node.span)
        })?;

    let mut builder = LoopBuilder::new(&kernel, loop_node);
    let (mut nodes, mut parts) = (vec![], vec![]);
    let commutes = recurrences.iter().all(|recurrence| recurrence.kind.is_some());
    for recurrence in recurrences {
        let name = &recurrence.target.variable;
        let totals = builder.temporary(&format!("{name}_totals"), recurrence.ty, Some(most_totals.clone().max(1)));
        let most_runs = most_totals.clone().floor_div(SCAN_RUN).max(1).to_index();
        let runs = builder.temporary(&format!("{name}_runs"), recurrence.ty, Some(most_runs));
        let is_read_outside =
            all.iter().any(|cursor| !cursor.is_within(&loop_node.iname) && reads(&kernel, cursor).contains(name));
        let is_renewed = all.iter().any(|cursor| {
            cursor.is_within(&loop_node.iname)
                && cursor.statement.get_timestamp(name).is_some_and(|timestamp| {
                    builder.counters.iter().all(|counter| timestamp.version().contains(counter))
                })
        });
        let is_kept =
            recurrence.is_in_place() && (!kernel.variables[name].is_local() || is_read_outside || !is_renewed);
        let mut part = Part { start: recurrence.initial.clone(), totals, runs, is_kept, recurrence };
        if is_kept {
            // The last work-group sets the variable while others may still need its first value.
            let copy = Ref::scalar(builder.temporary(&format!("{}_start", part.name()), part.recurrence.ty, None));
            nodes.extend(Node::guarded(
                last.clone().ge(0),
                vec![part.set_from_start(&builder, loop_node, copy.clone(), |start| start)],
            ));
            part.start = copy.load(part.recurrence.ty);
        }
        parts.push(part);
    }
    let scanner = Scanner { loop_node, parts, last, last_block, lanes, items, rounds, commutes };
    if rounds == 0 {
        nodes.extend(Node::guarded(scanner.last.clone().ge(0), scanner.scan_block(&mut builder, 0.into())));
    } else {
        nodes.push(scanner.block_totals(&mut builder));
        nodes.push(if commutes { scanner.run_totals(&mut builder) } else { scanner.scan_of_totals(&mut builder) });
        let group = builder.new_iname("block", Tag::Group(0));
        nodes.push(
            builder.for_each(&group, 0, &scanner.last_block, |builder, group| scanner.scan_block(builder, group)),
        );
    }
    builder.finish(nodes)
}

/// One recurrence of the loop.
struct Part<'a> {
    recurrence: Recurrence<'a>,
    /// The value before the first iteration.
    start: Expr,
    totals: Name,
    runs: Name,
    /// Its last value may be read after the loop.
    is_kept: bool,
}

impl Part<'_> {
    fn name(&self) -> &Name {
        &self.recurrence.target.variable
    }

    fn element(&self, array: &Name, index: impl Into<Expr>) -> Expr {
        Ref::element(array.clone(), [index.into()]).load(self.recurrence.ty)
    }

    /// A statement that reads the first value, at the time of the first iteration.
    fn set_from_start(
        &self,
        builder: &LoopBuilder,
        loop_node: &Loop,
        target: Ref,
        value: impl FnOnce(Expr) -> Expr,
    ) -> Node {
        let mut statement = self.recurrence.restated(target.clone(), value(self.start.clone()));
        statement.id = format!("start_{}", target.variable).into();
        statement.independence_assertions.clear();
        Node::from(builder.with_versions(statement)).substitute(&[(loop_node.iname.clone(), loop_node.lower.clone())])
    }
}

/// Chooses the totals of blocks or of runs.
type Totals = for<'p> fn(&'p Part) -> &'p Name;

struct Scanner<'a> {
    loop_node: &'a Loop,
    parts: Vec<Part<'a>>,
    /// Positions count iterations from zero.
    last: Expr,
    last_block: Expr,
    lanes: i64,
    items: i64,
    rounds: i64,
    commutes: bool,
}

fn element(array: &Name, index: impl Into<Expr>) -> Ref {
    Ref::element(array.clone(), [index.into()])
}

impl Scanner<'_> {
    fn block(&self) -> i64 {
        self.lanes * self.items * self.rounds
    }

    /// Sets `target` from the term of an iteration.
    fn with_term(
        &self,
        builder: &mut LoopBuilder,
        part: &Part,
        position: Expr,
        target: Ref,
        value: impl FnOnce(Expr) -> Expr,
    ) -> Vec<Node> {
        let (recurrence, index) =
            (&part.recurrence, [(self.loop_node.iname.clone(), (position + &self.loop_node.lower).to_index())]);
        let last = recurrence.restated(target, value(recurrence.term.clone())).into();
        builder.replay(&[&recurrence.feed.nodes[..], &[last]].concat(), &index, &index)
    }

    fn block_totals(&self, builder: &mut LoopBuilder) -> Node {
        let group = builder.new_iname("total", Tag::Group(0));
        builder.for_each(&group, 0, self.last_block.clone() - 1, |builder, group| {
            let first = group.clone() * self.block();
            if self.commutes {
                return self.unordered_totals(builder, &group, &first);
            }
            // Without an identity, the first term is the initial value.
            let fetch: Fetch =
                &|builder, part, position, array_ref| self.with_term(builder, part, position, array_ref, |term| term);
            let last = first.clone() + (self.block() - 1);
            let deliver: EmitResult = &|builder, position, values| {
                let stores = self
                    .parts
                    .iter()
                    .zip(values)
                    .map(|(part, [before, _])| builder.assign(element(&part.totals, &group), before.clone()));
                Node::guarded(position.gt(&last), stores.collect())
            };
            self.tiles(
                builder,
                [first.clone() + 1, last.clone() + 1],
                self.rounds - 1,
                &|builder, targets| {
                    self.parts
                        .iter()
                        .zip(targets)
                        .flat_map(|(part, array_ref)| fetch(builder, part, first.clone(), array_ref))
                        .collect()
                },
                fetch,
                deliver,
            )
        })
    }

    /// A scalar for each part, and the statements that set it to the identity.
    fn new_sums(&self, builder: &mut LoopBuilder) -> (Vec<Node>, Vec<Ref>) {
        let (mut nodes, mut sums) = (vec![], vec![]);
        for Part { recurrence, .. } in &self.parts {
            let sum =
                Ref::scalar(builder.temporary(&format!("{}_total", recurrence.target.variable), recurrence.ty, None));
            nodes.extend(recurrence.kind.map(|kind| builder.assign(sum.clone(), kind.identity(recurrence.ty))));
            sums.push(sum);
        }
        (nodes, sums)
    }

    /// The work-items of a work-group combine ranges of totals, each given by its array, its first index and its length.
    fn combined_totals(&self, builder: &mut LoopBuilder, stretches: &[(Totals, Expr, Expr)]) -> (Vec<Node>, Vec<Ref>) {
        let ((mut nodes, sums), lane) = (self.new_sums(builder), builder.new_iname("lane", Tag::WorkItem(0)));
        nodes.push(builder.for_each(&lane, 0, self.lanes - 1, |builder, lane| {
            let statement_range = |(array, first, length): &(Totals, Expr, Expr)| {
                let round = builder.new_iname("round", Tag::For);
                builder.for_each(&round, 0, (length.clone() - 1).floor_div(self.lanes), |builder, round| {
                    let index = (round * self.lanes + &lane).to_index();
                    let add = |(part, sum): (&Part, &Ref)| {
                        let total = part.element(array(part), (index.clone() + first).to_index());
                        builder
                            .assign(sum.clone(), part.recurrence.combine(sum.clone().load(part.recurrence.ty), total))
                    };
                    let updates = self.parts.iter().zip(&sums).map(add).collect();
                    Node::guarded(index.lt(length), updates)
                })
            };
            stretches.iter().map(statement_range).collect()
        }));
        (nodes, sums)
    }

    fn run_totals(&self, builder: &mut LoopBuilder) -> Node {
        let group = builder.new_iname("between", Tag::Group(0));
        builder.for_each(&group, 0, self.last_block.clone().floor_div(SCAN_RUN) - 1, |builder, run| {
            let (mut nodes, sums) =
                self.combined_totals(builder, &[(|part| &part.totals, run.clone() * SCAN_RUN, SCAN_RUN.into())]);
            for (part, sum) in self.parts.iter().zip(sums) {
                nodes.push(builder.assign(element(&part.runs, &run), sum.load(part.recurrence.ty)));
            }
            nodes
        })
    }

    /// Ordinary reductions, for operators that commute.
    fn unordered_totals(&self, builder: &mut LoopBuilder, group: &Expr, first: &Expr) -> Vec<Node> {
        let [lane, round, item] = [("lane", Tag::WorkItem(0)), ("round", Tag::For), ("item", Tag::Unroll)]
            .map(|(role, tag)| builder.new_iname(role, tag));
        let (mut nodes, sums) = self.new_sums(builder);
        nodes.push(builder.for_each(&lane, 0, self.lanes - 1, |builder, lane| {
            vec![builder.for_each(&round, 0, self.rounds - 1, |builder, round| {
                vec![builder.for_each(&item, 0, self.items - 1, |builder, item| {
                    let position = (round * self.items + item) * self.lanes + lane + first;
                    let add = |(part, sum): (&Part, &Ref)| {
                        let value = |term| part.recurrence.combine(sum.clone().load(part.recurrence.ty), term);
                        self.with_term(builder, part, position.clone(), sum.clone(), value)
                    };
                    self.parts.iter().zip(&sums).flat_map(add).collect()
                })]
            })]
        }));
        for (part, sum) in self.parts.iter().zip(sums) {
            nodes.push(builder.assign(element(&part.totals, group), sum.load(part.recurrence.ty)));
        }
        nodes
    }

    fn scan_of_totals(&self, builder: &mut LoopBuilder) -> Node {
        let last = self.last_block.clone() - 1;
        let group = builder.new_iname("between", Tag::Group(0));
        // With one block there is no work-group, and so no launch.
        builder.for_each(&group, 0, last.clone().min(0), |builder, _| {
            self.tiles(
                builder,
                [0.into(), last.clone()],
                last.clone().floor_div(self.lanes * self.items),
                &|builder, targets| {
                    self.parts
                        .iter()
                        .zip(targets)
                        .map(|(part, array_ref)| part.set_from_start(builder, self.loop_node, array_ref, |start| start))
                        .collect()
                },
                &|builder, part, block, array_ref| vec![builder.assign(array_ref, part.element(&part.totals, block))],
                &|builder, block, values| {
                    let store = |(part, [_, after]): (&Part, &[Expr; 2])| {
                        builder.assign(element(&part.totals, &block), after.clone())
                    };
                    self.parts.iter().zip(values).map(store).collect()
                },
            )
        })
    }

    fn scan_block(&self, builder: &mut LoopBuilder, group: Expr) -> Vec<Node> {
        let first = (group.clone() * self.block()).to_index();
        let last_round = (self.last.clone() - &first).floor_div(self.lanes * self.items);
        let last_round = match self.rounds {
            0 => last_round,
            1 => 0.into(),
            rounds => last_round.min(rounds - 1),
        };
        let runs = group.clone().floor_div(SCAN_RUN).to_index();
        let run_start = (runs.clone() * SCAN_RUN).to_index();
        let stretches: [(Totals, _, _); 2] = [
            (|part| &part.runs, 0.into(), runs),
            (|part| &part.totals, run_start.clone(), (group.clone() - run_start).to_index()),
        ];
        let start: Start = &|builder, targets| {
            let is_by_runs = self.commutes && self.rounds > 0;
            let (mut nodes, sums) =
                if is_by_runs { self.combined_totals(builder, &stretches) } else { Default::default() };
            for (index, (part, array_ref)) in self.parts.iter().zip(targets).enumerate() {
                let value = |start: Expr| {
                    let later = sums.get(index).map_or(part.element(&part.totals, group.clone() - 1), |sum| {
                        part.recurrence.combine(start.clone(), sum.clone().load(part.recurrence.ty))
                    });
                    Expr::select(group.clone().gt(0), later, start)
                };
                nodes.push(part.set_from_start(builder, self.loop_node, array_ref, value));
            }
            nodes
        };
        let fetch: Fetch =
            &|builder, part, position, array_ref| self.with_term(builder, part, position, array_ref, |term| term);
        let deliver: EmitResult = &|builder, position, values| self.iteration(builder, position, values);
        self.tiles(builder, [first, self.last.clone()], last_round, start, fetch, deliver)
    }

    /// The loop's own body, with the accumulators given.
    fn iteration(&self, builder: &mut LoopBuilder, position: Expr, values: &[[Expr; 2]]) -> Vec<Node> {
        let (mut nodes, mut prefixes) = (vec![], vec![]);
        for (part, values) in self.parts.iter().zip(values) {
            prefixes.push([0, 1].map(|side| {
                let name = builder.temporary(
                    &format!("{}_{}", part.name(), ["before", "after"][side]),
                    part.recurrence.ty,
                    None,
                );
                nodes.push(builder.assign(Ref::scalar(name.clone()), values[side].clone()));
                Expr::scalar(name, part.recurrence.ty)
            }));
        }
        let mut body = self.with_values(builder, &self.loop_node.body, &mut vec![], &prefixes);
        for (part, [_, after]) in self.parts.iter().zip(&prefixes).filter(|(part, _)| part.is_kept) {
            let keep = builder.with_versions(part.recurrence.restated(part.recurrence.target.clone(), after.clone()));
            body.extend(Node::guarded(position.clone().ge(&self.last), vec![keep.into()]));
        }
        let index = [(self.loop_node.iname.clone(), (position + &self.loop_node.lower).to_index())];
        nodes.extend(body.iter().map(|node| node.substitute(&index)));
        nodes
    }

    fn with_values(
        &self,
        builder: &LoopBuilder,
        body: &[Node],
        path: &mut Vec<usize>,
        prefixes: &[[Expr; 2]],
    ) -> Vec<Node> {
        let mut nodes = vec![];
        for (position, node) in body.iter().enumerate() {
            path.push(position);
            let (inner, parts) =
                (self.with_values(builder, node.body(), path, prefixes), || self.parts.iter().zip(prefixes));
            let mut read = |expr: &Expr| {
                let mut value_of = |load: &Expr| {
                    let (part, values) =
                        parts().find(|(part, _)| part.recurrence.is_in_place() && *load == part.recurrence.initial)?;
                    Some(values[usize::from(*path > part.recurrence.update.path)].clone())
                };
                builder.kernel.expand_rules(expr).rewrite(&mut value_of)
            };
            match (parts().find(|(part, _)| part.recurrence.update.path == *path), node) {
                (Some((part, _)), _) if part.recurrence.is_in_place() => {}
                (Some((Part { recurrence, .. }, [_, after])), _) => {
                    nodes.push(
                        builder.with_versions(recurrence.restated(recurrence.target.clone(), after.clone())).into(),
                    );
                }
                (None, Node::Statement(statement)) => {
                    let mut statement = builder.with_versions((**statement).clone());
                    statement.map_exprs(&mut read);
                    nodes.push(statement.into());
                }
                _ if inner.is_empty() => {}
                _ => nodes.push(node.map_own_exprs(inner, &mut read)),
            }
            path.pop();
        }
        nodes
    }
}
