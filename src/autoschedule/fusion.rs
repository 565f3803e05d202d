//! Saves passes over memory: recomputes local arrays, removes copies, and fuses nests that touch the same data.

use super::estimate;
use super::gpu::HEAVY_BODY;
use super::nest::{Axis, Nest};
use super::normalise::is_long_loop;
use super::session::{Session, any_id, ids_of, outer_loops};
use crate::analysis::{Parallelism, Reduction};
use crate::diag::Result;
use crate::ir::{Expr, Linear, Loop, Name, Node, Ref, StatementCursor};
use crate::transform::{
    AssignmentToSubst, ExpandSubst, FuseLoops, Match, MoveStatements, RemoveCopyBack, SplitIndexSet, Step,
};

/// Each attempt looks at the whole kernel, so only this many arrays get one.
const MOST_RECOMPUTED: usize = 64;
/// The parts of the largest expression that recomputing may build.
const LARGEST_VALUE: usize = 20_000;

impl Session<'_> {
    /// Replaces the reads of a variable by the values that were assigned.
    pub fn recompute(&mut self, variable: Name, within: Match, force_retain_argument: bool) -> Result<()> {
        self.apply(AssignmentToSubst { variable, extra_arguments: vec![], within, force_retain_argument })?;
        self.apply(ExpandSubst { within: Match::default() })
    }

    /// Drops the local arrays whose values cost less to compute again than to store and load.
    pub fn recompute_arrays(&mut self) {
        let all = self.kernel.statements();
        let is_candidate = |name: &&Name| {
            let array = &self.kernel.variables[*name];
            let is_large =
                array.shape.iter().any(|dim| dim.extent.as_ref().and_then(Expr::as_int).is_none_or(|n| n > 64));
            let mut writers = all.iter().filter(|cursor| cursor.statement.writes(name));
            array.is_local() && is_large && writers.all(|cursor| !cursor.statement.exprs().any(|expr| expr.reads(name)))
        };
        let arrays: Vec<Name> = self.kernel.find_written_variables().iter().filter(is_candidate).cloned().collect();
        let mut arrays = arrays[..arrays.len().min(MOST_RECOMPUTED)].to_vec();
        // An array may pay only once its readers have joined others.
        for _ in 0..2 {
            let count = arrays.len();
            arrays.retain(|array| self.attempt(|session| session.recompute_array(array)).is_none());
            if arrays.len() == count {
                break;
            }
        }
    }

    fn recompute_array(&mut self, array: &Name) -> Result<Option<()>> {
        let (before, readers) = (self.clone(), self.readers_of(array));
        while let Some((scalar, user)) = self.scalar_behind(array) {
            self.recompute(scalar, any_id([&user]), false)?;
        }
        self.recompute(array.clone(), Match::default(), false)?;
        let [old, new] = [&before.kernel, &self.kernel].map(|kernel| estimate::time(kernel, self.machine));
        Ok((self.is_compact() && new < 0.999 * old && self.freedom(&readers)? >= before.freedom(&readers)?)
            .then_some(()))
    }

    /// The loops around the statements that read an array.
    fn readers_of(&self, array: &Name) -> Vec<Name> {
        let all = self.kernel.statements();
        let readers = all.iter().filter(|cursor| cursor.statement.exprs().any(|expr| expr.reads(array)));
        let loops = readers.flat_map(|cursor| cursor.loops()).map(|found| found.iname.clone());
        loops.collect::<indexmap::IndexSet<Name>>().into_iter().collect()
    }

    /// How many of the loops are not serial.
    fn freedom(&self, inames: &[Name]) -> Result<usize> {
        let is_free = |iname: &Name| {
            self.analyze_nest(iname, |nest| Ok(!nest.dependences.classify_loop(nest.top(), &|_| true)?.is_serial()))
        };
        inames.iter().map(|iname| is_free(iname).map(usize::from)).sum()
    }

    /// A scalar of one iteration that an assignment to the array reads, and that assignment.
    fn scalar_behind(&self, array: &Name) -> Option<(Name, Name)> {
        let all = self.kernel.statements();
        all.iter().filter(|cursor| cursor.statement.writes(array) && self.is_compact()).find_map(|cursor| {
            let depth = |name: &Name| cursor.statement.get_timestamp(name).map(|timestamp| timestamp.private_depth);
            let mut loads = cursor.statement.exprs().flat_map(Expr::loads);
            let scalar = loads.find(|place| place.subscripts.is_empty() && depth(&place.variable) > depth(array))?;
            Some((scalar.variable.clone(), cursor.statement.id.clone()))
        })
    }

    fn is_compact(&self) -> bool {
        self.kernel.statements().iter().flat_map(|cursor| cursor.statement.exprs()).all(|expr| {
            let parts = std::cell::Cell::new(0);
            !expr.any(&|_| parts.replace(parts.get() + 1) > LARGEST_VALUE)
        })
    }

    /// Lets arrays take turns in the loops, at any depth, whose iterations end by copying one to the other.
    pub fn remove_copies_back(&mut self, inames: &[Name]) {
        for iname in inames {
            let Ok((inner, has_copy)) = self.analyze_nest(iname, |nest| {
                let copies = |cursor: &StatementCursor| {
                    cursor.statement.value().and_then(Expr::as_load).is_some_and(|place| !place.subscripts.is_empty())
                        && cursor.ancestors[nest.depth + 1..].iter().any(|node| is_long_loop(node))
                };
                Ok((outer_loops(&nest.top().body), nest.statements.iter().any(copies)))
            }) else {
                continue;
            };
            let copies = if has_copy { self.kernel.copies_back(iname) } else { continue };
            let step = Step::from(RemoveCopyBack { iname: iname.clone(), within: any_id(&copies) });
            if copies.is_empty() || !self.try_apply(|session| session.apply(step)) {
                self.remove_copies_back(&inner);
            }
        }
    }

    /// Fuses what it can of some consecutive nests, and returns the loops that are left.
    pub fn fuse_neighbours(&mut self, inames: Vec<Name>) -> Vec<Name> {
        let mut left: Vec<Name> = vec![];
        for iname in inames {
            if left.last().is_none_or(|last| self.attempt(|session| session.fuse(last, &iname)).is_none()) {
                left.push(iname);
            }
        }
        left
    }

    fn fuse(&mut self, first: &Name, second: &Name) -> Result<Option<()>> {
        let (Some(own), Some(other)) = (self.analyze_nest(first, Pass::of)?, self.analyze_nest(second, Pass::of)?)
        else {
            return Ok(None);
        };
        let Some(shifts) = own.alignment(&other).filter(|_| own.size + other.size <= 2 * HEAVY_BODY) else {
            return Ok(None);
        };
        if !self.analyze_nest(first, is_uniform)? || !self.analyze_nest(second, is_uniform)? {
            return Ok(None);
        }
        self.fuse_passes(&own, &other, shifts)?;
        Ok(self.analyze_nest(first, is_uniform)?.then_some(()))
    }

    /// Brings the reduction that follows a nest into it, if both run over the same elements. Returns its statements.
    pub fn absorb_reduction(&mut self, iname: &Name) -> Result<Option<Match>> {
        let mut path = self.kernel.find_unique_path(iname)?;
        let next = path.pop().map_or(0, |position| position + 1);
        let siblings = if path.is_empty() { &self.kernel.body[..] } else { self.kernel.node_at(&path).body() };
        let Some(second) = siblings.get(next).and_then(Node::as_loop).map(|found| found.iname.clone()) else {
            return Ok(None);
        };
        let (Some(own), Some(other)) = (self.analyze_nest(iname, Pass::of)?, self.analyze_nest(&second, Pass::of)?)
        else {
            return Ok(None);
        };
        let within = self.analyze_nest(&second, |nest| {
            let is_total = |cursor: &StatementCursor| {
                cursor.statement.target().is_some_and(|target| target.subscripts.is_empty())
                    && Reduction::from_statement(nest.kernel, cursor.statement).is_some()
            };
            Ok((nest.statements.iter().all(is_total) && is_uniform(nest)?).then(|| ids_of(nest.statements)))
        })?;
        let is_same = |(a, b): (&Loop, &Loop)| (&a.lower, &a.upper) == (&b.lower, &b.upper);
        let shifts = own.alignment(&other).filter(|shifts| shifts.iter().all(|shift| *shift == 0));
        let Some((within, shifts)) = within.zip(shifts).filter(|_| own.loops.iter().zip(&other.loops).all(is_same))
        else {
            return Ok(None);
        };
        self.fuse_passes(&own, &other, shifts).map(|()| Some(within))
    }

    fn fuse_passes(&mut self, first: &Pass, second: &Pass, shifts: Vec<i64>) -> Result<()> {
        let start = self.top_of(&first.loops[0].iname)?;
        let inames = |pass: &Pass| pass.loops.iter().map(|found| found.iname.clone()).collect();
        self.apply(FuseLoops { first: inames(first), second: inames(second), shifts })?;
        self.require_order(start..self.top_of(&first.loops[0].iname)? + 1)
    }

    /// Where a loop is serial only because one statement rescales an element that another accumulates into, as in a
    /// product with a symmetric matrix, the terms before and after the rescaling get nests of their own.
    pub fn separate_terms(&mut self, iname: &Name) -> Result<Option<()>> {
        let Some((update, inner, meeting)) = self.analyze_nest(iname, |nest| Ok(rescaled_sum(nest)))? else {
            return Ok(None);
        };
        let start = self.top_of(iname)?;
        let later = match self.analyze_nest(&inner, |nest| Ok(nest.statements.len()))? {
            1 => inner,
            _ => self.duplicate(&inner, any_id([&update]))?,
        };
        let mut parts = vec![(later.clone(), false)];
        if self.analyze_nest(&later, |nest| nest.may_reach(&meeting))? {
            let (earlier, at) = (self.kernel.fresh_name(&format!("{later}_early")), meeting.into());
            self.apply(SplitIndexSet { iname: later, at, new_iname: Some(earlier.clone()) })?;
            parts.push((earlier, true));
        }
        for (part, goes_first) in parts {
            let (within, around) = self.analyze_nest(&part, |nest| {
                let around = nest.outer_loops().into_iter().map(|found| found.iname.clone());
                Ok((ids_of(nest.statements), around.skip_while(|outer| outer != iname).collect::<Vec<_>>()))
            })?;
            self.apply(MoveStatements { iname: iname.clone(), within: within.clone(), goes_first })?;
            around.iter().try_for_each(|outer| self.duplicate(outer, within.clone()).map(drop))?;
        }
        self.require_order(start..self.kernel.body.len().min(start + 3))?;
        Ok((self.freedom(std::slice::from_ref(iname))? == 1).then_some(()))
    }
}

/// A sum into an element that an inner loop selects, while another statement sets the element that the top loop
/// selects. Returns the sum's id, the inner loop, and its first iteration that comes before that other statement.
fn rescaled_sum(nest: &Nest) -> Option<(Name, Name, Expr)> {
    let counter = Expr::iname(nest.top().iname.clone());
    nest.statements.iter().find_map(|sum| {
        let (target, inner) = (sum.statement.target()?, sum.loops().next_back()?);
        Reduction::from_statement(nest.kernel, sum.statement).filter(|(_, term)| !term.reads(&target.variable))?;
        let mut others = nest.statements.iter().filter(|other| other.path != sum.path);
        let other = others.find(|other| other.statement.writes(&target.variable) && !other.is_within(&inner.iname))?;
        let pairs = target.subscripts.iter().zip(&other.statement.target()?.subscripts);
        let gaps: Vec<Expr> = pairs.filter(|(a, b)| a != b).map(|(a, b)| (b.clone() - a).to_index()).collect();
        let [gap] = &gaps[..] else { return None };
        let meeting = (gap.clone() + Expr::iname(inner.iname.clone()) + i64::from(sum.path > other.path)).to_index();
        let is_diagonal = (meeting.clone() - &counter).to_index().as_int().is_some();
        is_diagonal.then(|| (sum.statement.id.clone(), inner.iname.clone(), meeting))
    })
}

/// Whether all the loops of a nest are parallel, or all are plain reductions.
fn is_uniform(nest: &Nest) -> Result<bool> {
    let free = nest.free_axes()?;
    let is_sum =
        |axis: &Axis| matches!(&axis.parallelism, Parallelism::Reduction { scattered } if scattered.is_empty());
    Ok(free.len() == nest.common_loops().len() && (free.iter().all(Axis::is_parallel) || free.iter().all(is_sum)))
}

/// A perfect nest over a box, with no long loop inside.
struct Pass {
    loops: Vec<Loop>,
    /// Those that it writes come first.
    references: Vec<Ref>,
    size: usize,
}

impl Pass {
    fn of(nest: &Nest) -> Result<Option<Self>> {
        let loops = nest.common_loops();
        let is_box = |found: &&Loop| found.upper.iter().chain([&found.lower]).all(|at| nest.facts.is_parameter(at));
        if loops[loops.len() - 1].body.iter().any(|node| node.any(&is_long_loop)) || !loops.iter().all(is_box) {
            return Ok(None);
        }
        let mut references: Vec<Ref> = nest.references().collect();
        references
            .retain(|place| loops.iter().all(|found| place.subscripts.iter().any(|at| at.uses_iname(&found.iname))));
        references.sort_by_key(|place| !nest.statements.iter().any(|cursor| cursor.statement.target() == Some(place)));
        Ok(Some(Self { loops: loops.into_iter().cloned().collect(), references, size: nest.size() }))
    }

    /// The shifts that bring two passes of nearly the same shape to the same elements of an array that both use.
    fn alignment(&self, other: &Pass) -> Option<Vec<i64>> {
        const NEAR: i64 = 8;
        let length = |found: &Loop| Some(found.upper.clone()? - &found.lower);
        let is_alike = |(a, b): (&Loop, &Loop)| Some((length(a)? - length(b)?).to_index().as_int()?.abs() <= NEAR);
        if self.loops.len() != other.loops.len()
            || self.loops.iter().zip(&other.loops).any(|pair| is_alike(pair) != Some(true))
        {
            return None;
        }
        let pairs = self.references.iter().flat_map(|a| other.references.iter().map(move |b| (a, b)));
        pairs.filter(|(a, b)| a.variable == b.variable).find_map(|(a, b)| {
            let shift = |(own, theirs): (&Loop, &Loop)| {
                let (own, theirs) = (Expr::iname(own.iname.clone()), Expr::iname(theirs.iname.clone()));
                let axis = a.subscripts.iter().position(|at| Linear::from_expr(at).coefficient(&own) == 1)?;
                let shift = (b.subscripts[axis].clone() - theirs - &a.subscripts[axis] + own).to_index().as_int();
                shift.filter(|shift| shift.abs() <= NEAR)
            };
            self.loops.iter().zip(&other.loops).map(shift).collect()
        })
    }
}
