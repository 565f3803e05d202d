//! Cuts loops apart where their pieces are better scheduled separately.

use std::ops::Range;

use super::nest::Nest;
use super::normalise::is_long_loop;
use super::session::{Session, ids_of, outer_loops};
use crate::analysis::{Formula, Parallelism, Reduction};
use crate::diag::Result;
use crate::ir::{Name, StatementCursor};
use crate::transform::{DropRepeats, Match};

impl Session<'_> {
    /// Cuts a loop and the loops inside it. Returns the loops that stand in its place.
    pub fn cut_apart(&mut self, iname: &Name) -> Result<Vec<Name>> {
        for inner in self.analyze_nest(iname, |nest| Ok(outer_loops(&nest.top().body)))? {
            self.cut_apart(&inner)?;
        }
        let pieces = self.analyze_nest(iname, |nest| Cutter::new(nest, self.machine.is_gpu).pieces())?;
        let copies = self.attempt(|session| {
            let copies = pieces.into_iter().skip(1).rev().map(|piece| session.duplicate(iname, piece));
            copies.collect::<Result<Vec<_>>>().map(Some)
        });
        let loops: Vec<Name> = [iname.clone()].into_iter().chain(copies.into_iter().flatten().rev()).collect();
        for iname in loops.iter().filter(|_| loops.len() > 1) {
            if self.analyze_nest(iname, |nest| Ok(nest.length(nest.top())? != Some(1)))? {
                self.try_apply(|session| session.apply(DropRepeats { iname: iname.clone() }));
            }
        }
        Ok(loops)
    }
}

struct Cutter<'n, 'a> {
    nest: &'n Nest<'a>,
    /// The depth of the children between which cuts fall: below any guards that hold the whole body.
    level: usize,
    is_for_gpu: bool,
}

impl<'n, 'a> Cutter<'n, 'a> {
    fn new(nest: &'n Nest<'a>, is_for_gpu: bool) -> Self {
        let shared = crate::transform::nest::shared_depth(nest.statements.iter());
        let guards =
            nest.statements[0].ancestors[nest.depth + 1..shared].iter().take_while(|node| node.as_loop().is_none());
        Self { nest, level: nest.depth + 1 + guards.count(), is_for_gpu }
    }

    fn child(&self, cursor: &StatementCursor) -> usize {
        cursor.path[self.level]
    }

    fn statements(&self, children: &Range<usize>) -> impl Iterator<Item = &'a StatementCursor<'a>> {
        self.nest.statements.iter().filter(move |cursor| children.contains(&self.child(cursor)))
    }

    fn pieces(&self) -> Result<Vec<Match>> {
        let count = self.child(&self.nest.statements[self.nest.statements.len() - 1]) + 1;
        if count == 1 || self.nest.top().while_flag.is_some() {
            return Ok(vec![]);
        }
        let is_whole_serial = self.parallelism(&(0..count))?.is_serial();
        let has_long_loops = self.nest.top().body.iter().any(|node| node.any(&is_long_loop));
        if !is_whole_serial && !has_long_loops && !self.reduces_along_different_loops(&(0..count)) {
            return Ok(vec![]);
        }
        if !self.is_for_gpu && self.streams_through_planes() && self.parallelism(&(0..count))?.is_parallel() {
            return Ok(vec![]);
        }
        let is_joined = self.joints(count)?;
        let mut pieces: Vec<Range<usize>> = vec![];
        let mut start = 0;
        for end in (1..=count).filter(|end| *end == count || !is_joined[*end]) {
            match pieces.last_mut() {
                Some(last) if !self.is_worth_cutting(last, &(start..end), is_whole_serial)? => last.end = end,
                _ => pieces.push(start..end),
            }
            start = end;
        }
        Ok(pieces
            .iter()
            .filter(|piece| self.statements(piece).next().is_some())
            .map(|piece| ids_of(self.statements(piece)))
            .collect())
    }

    /// For each child, whether it must stay with the one before: a dependence leads back across the gap, or a
    /// private value leads forward across it.
    fn joints(&self, count: usize) -> Result<Vec<bool>> {
        let is_joined = std::cell::RefCell::new(vec![false; count]);
        let top = self.nest.top();
        let is_open = |a: &StatementCursor, b: &StatementCursor| {
            self.child(a) > self.child(b) && is_joined.borrow()[self.child(b) + 1..=self.child(a)].contains(&false)
        };
        self.nest.dependences.find(&is_open, &|found| self.nest.is_outer(found), |conflict| {
            let (later, earlier) = (conflict.first, conflict.second);
            let is_private = later.version().iter().any(|at| at.uses_iname(&top.iname));
            let leads_back = Formula::precedes(&conflict.get_counter_pairs(&[top]), false);
            if is_private || (!later.commutes_with(earlier) && conflict.system.is_feasible_with(&leads_back)?) {
                is_joined.borrow_mut()[self.child(earlier.cursor) + 1..=self.child(later.cursor)].fill(true);
            }
            Ok(None::<()>)
        })?;
        Ok(is_joined.into_inner())
    }

    fn parallelism(&self, children: &Range<usize>) -> Result<Parallelism> {
        self.nest.dependences.classify_loop(self.nest.top(), &|cursor| children.contains(&self.child(cursor)))
    }

    fn is_worth_cutting(&self, first: &Range<usize>, second: &Range<usize>, is_whole_serial: bool) -> Result<bool> {
        let both = first.start..second.end;
        if self.has_inner_parallelism(&both)? || self.reduces_along_different_loops(&both) {
            return Ok(true);
        }
        // Beside a serial nest, a CPU gains nothing from a parallel piece with fewer loops, and loses its locality.
        let is_deep = |piece| {
            self.statements(piece).any(|cursor| cursor.ancestors[self.level..].iter().any(|node| is_long_loop(node)))
        };
        let is_serial_nest =
            |piece| Ok::<_, crate::diag::Error>(is_deep(piece) && self.parallelism(piece)?.is_serial());
        if !self.is_for_gpu
            && ((is_serial_nest(first)? && !is_deep(second)) || (is_serial_nest(second)? && !is_deep(first)))
        {
            return Ok(false);
        }
        Ok(is_whole_serial
            && self.parallelism(&both)?.is_serial()
            && !(self.parallelism(first)?.is_serial() && self.parallelism(second)?.is_serial()))
    }

    /// Whether the loop counts planes whose elements are already visited in the order of memory, without reductions.
    /// A CPU then does best to finish each plane while it is in the cache.
    fn streams_through_planes(&self) -> bool {
        let nest = self.nest;
        let depth =
            |cursor: &StatementCursor| cursor.ancestors[self.level..].iter().filter(|node| is_long_loop(node)).count();
        let is_in_order = |cursor: &StatementCursor| {
            let (target, innermost) = (cursor.statement.target(), cursor.loops().last());
            target
                .zip(innermost)
                .is_some_and(|(target, found)| target.subscripts.len() < 3 || nest.runs_along(target, &found.iname))
        };
        nest.statements.iter().any(|cursor| {
            depth(cursor) > 1 && cursor.statement.target().is_some_and(|target| target.subscripts.len() > 2)
        }) && nest.statements.iter().filter(|cursor| depth(cursor) > 1).all(is_in_order)
            && nest.statements.iter().all(|cursor| Reduction::from_statement(nest.kernel, cursor.statement).is_none())
    }

    fn has_inner_parallelism(&self, children: &Range<usize>) -> Result<bool> {
        let mut seen: Vec<&Name> = vec![];
        for node in self
            .statements(children)
            .flat_map(|cursor| &cursor.ancestors[self.level..])
            .filter(|node| is_long_loop(node))
        {
            let Some(found) = node.as_loop().filter(|found| !seen.contains(&&found.iname)) else { continue };
            seen.push(&found.iname);
            if !self.nest.dependences.classify_loop(found, &|_| true)?.is_serial() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// As in `s(j) = s(j) + a(j,i)` beside `q(i) = q(i) + a(j,i)`.
    fn reduces_along_different_loops(&self, children: &Range<usize>) -> bool {
        let iname = &self.nest.top().iname;
        let updates = self
            .statements(children)
            .filter(|cursor| Reduction::from_statement(self.nest.kernel, cursor.statement).is_some());
        let targets: Vec<_> = updates.filter_map(|cursor| cursor.statement.target()).collect();
        let uses = |target: &crate::ir::Ref, iname: &Name| target.subscripts.iter().any(|at| at.uses_iname(iname));
        let crosses = |outer: &Name| {
            targets.iter().any(|a| uses(a, iname) && !uses(a, outer))
                && targets.iter().any(|b| uses(b, outer) && !uses(b, iname))
        };
        self.nest.outer_loops().iter().any(|found| crosses(&found.iname))
    }
}
