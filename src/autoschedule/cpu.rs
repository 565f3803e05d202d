//! Maps a nest onto the threads and vector units of a CPU.
//!
//! Threads share an outer loop, and the loop that runs along memory goes innermost, where it becomes vector code.
//! Where that loop is a recurrence, several rows are interleaved instead, so that their latencies overlap.

use super::nest::{Axis, Nest, SHORT, most_contiguous};
use super::normalise::is_long_loop;
use super::session::Session;
use super::structure::Setting;
use crate::analysis::{Facts, trip_count};
use crate::diag::Result;
use crate::ir::{Name, Tag};
use crate::transform::{ChunkIname, TagInames};

/// The iterations of a lone loop that one thread takes at a time.
const BLOCK: i64 = 8192;
/// Bodies with more operations than this keep the processor busy without being interleaved.
const HEAVY_BODY: usize = 100;

/// The long loops of a nest that are not among its free axes.
struct Interior {
    /// In textual order.
    loops: Vec<Axis>,
    /// The nest sets a scalar, which needs a copy for each iteration that is moved inwards.
    sets_scalars: bool,
    /// It is a short chain of floating-point operations, so their latency sets its speed.
    is_light: bool,
}

impl Interior {
    fn of(nest: &Nest, free: &[Axis]) -> Result<Self> {
        let mut loops = vec![];
        for found in nest.loops().into_iter().filter(|found| free.iter().all(|axis| axis.iname != found.iname)) {
            if trip_count(found).is_none_or(|count| count > SHORT) {
                loops.push(nest.axis(found, nest.dependences.classify_loop(found, &|_| true)?)?);
            }
        }
        let mut targets = nest.statements.iter().filter_map(|cursor| cursor.statement.target());
        let sets_scalars =
            targets.any(|target| nest.kernel.variables[&target.variable].is_local() && target.subscripts.len() < 2);
        Ok(Self {
            loops,
            sets_scalars,
            is_light: nest.size() <= HEAVY_BODY
                && nest
                    .statements
                    .iter()
                    .any(|cursor| cursor.statement.value().is_some_and(|value| value.ty().is_floating())),
        })
    }
}

/// Atomic updates would cost more than the threads gain.
fn is_scatter(axis: &Axis) -> bool {
    !axis.scattered().is_empty()
}

impl Session<'_> {
    pub fn map_for_cpu(&mut self, iname: &Name, free: &[Axis], setting: Setting) -> Result<()> {
        let mut interior = self.analyze_nest(iname, |nest| Interior::of(nest, free))?;
        if let [only] = &interior.loops[..]
            && only.parallelism.is_serial()
            && self.attempt(|session| session.split_at_pivot(&only.iname)).is_some()
        {
            interior = self.analyze_nest(iname, |nest| Interior::of(nest, free))?;
        }
        let long: Vec<&Axis> = free.iter().filter(|axis| !axis.is_short()).collect();
        let Some(along) = most_contiguous(long.iter().copied()) else { return Ok(()) };
        let inner = most_contiguous(&interior.loops);
        let can_sink = along.is_parallel() && !interior.loops.iter().any(|axis| axis.is_ragged);
        let others: Vec<&Axis> = long.iter().copied().filter(|axis| axis.iname != along.iname).collect();
        match inner {
            None if others.is_empty() => match setting.is_in_sweep || is_scatter(along) {
                true => Ok(()),
                false => {
                    let block = self.pick(&along.iname, "strip", &[BLOCK, BLOCK / 8, BLOCK * 8]);
                    self.split(&along.iname, block, Tag::Group(0), Tag::For).map(drop)
                }
            },
            Some(inner) if !can_sink || inner.contiguity >= along.contiguity => {
                self.map_rows_for_cpu(&long, inner, &interior)
            }
            _ => self.map_strips(along, &others, &interior),
        }
    }

    /// Gives the threads the outermost axis that they can share, and the next too if that has few iterations.
    fn share_among_threads(&mut self, axes: &[&Axis]) -> Result<()> {
        let mut parallel = axes.iter().filter(|axis| axis.is_parallel());
        let Some(first) = parallel.next().or(axes.first().filter(|axis| !is_scatter(axis))) else { return Ok(()) };
        match parallel.next().filter(|_| first.length.is_some_and(|length| length < 4 * self.machine.threads)) {
            Some(second) => self.tag(&first.iname, Tag::Group(1)).and_then(|()| self.tag(&second.iname, Tag::Group(0))),
            None => self.tag(&first.iname, Tag::Group(0)),
        }
    }

    /// Memory runs along a free axis, which goes inside everything else.
    fn map_strips(&mut self, along: &Axis, others: &[&Axis], interior: &Interior) -> Result<()> {
        let is_shared = along.is_parallel() && !others.iter().any(|axis| axis.is_parallel());
        let tag = if is_shared { Tag::Group(0) } else { Tag::For };
        let (mut order, mut innermost) = (vec![], along.iname.clone());
        order.extend(others.iter().filter(|axis| axis.is_parallel()).map(|axis| axis.iname.clone()));
        if is_shared || (interior.sets_scalars && !interior.loops.is_empty()) {
            let (strips, strip) = if interior.sets_scalars || along.is_ragged {
                let length = self.pick(&along.iname, "strip", &[256, 64, 512]);
                self.split(&along.iname, length, tag, Tag::For)?
            } else {
                self.chunk(&along.iname, self.machine.threads)?
            };
            order.push(strips);
            innermost = strip;
        }
        order.extend(others.iter().filter(|axis| !axis.is_parallel()).map(|axis| axis.iname.clone()));
        self.try_apply(|session| session.prioritize(order.iter().chain([&innermost])));
        for axis in &interior.loops {
            self.try_apply(|session| session.prioritize([&axis.iname, &innermost]));
        }
        if is_shared { Ok(()) } else { self.share_among_threads(others) }
    }

    /// Memory runs along the inner loops, so each thread takes whole rows.
    fn map_rows_for_cpu(&mut self, outer: &[&Axis], inner: &Axis, interior: &Interior) -> Result<()> {
        let last = outer[outer.len() - 1];
        let is_recurrence = inner.parallelism.is_serial() && !inner.is_ragged && interior.loops.len() == 1;
        if is_recurrence && interior.is_light && last.is_parallel() {
            let rows = self.pick(&last.iname, "rows", &[4, 8, 2, 1]);
            let (blocks, _) = self.split(&last.iname, rows, Tag::For, Tag::Ilp)?;
            let blocks = Axis { iname: blocks, length: last.length.map(|length| length / rows), ..last.clone() };
            return self.share_among_threads(&[&outer[..outer.len() - 1], &[&blocks]].concat());
        }
        self.share_among_threads(outer)
    }

    /// Cuts a loop into one run of iterations for each thread.
    fn chunk(&mut self, iname: &Name, count: i64) -> Result<(Name, Name)> {
        let handles = self.apply_with_handles(ChunkIname {
            iname: iname.clone(),
            chunk_count: count,
            outer_tag: Some(Tag::Group(0)),
            ..ChunkIname::default()
        })?;
        handles.expect_loops().map(Into::into)
    }

    /// Runs a few rows of a wavefront side by side, each some columns behind the one before.
    pub fn interleave_rows(&mut self, rows: &Name, wave: &Name) -> Result<()> {
        let count = self.pick(rows, "rows", &[8, 4, 2]);
        let (blocks, row) = self.split(rows, count, Tag::For, Tag::Unroll)?;
        self.prioritize([&blocks, wave, &row])
    }

    /// Asks for vector code in every innermost loop. Lowering grants it where it can prove that right.
    pub fn vectorise_leaves(&mut self) -> Result<()> {
        let (facts, mut leaves, mut others) = (Facts::from_kernel(&self.kernel), indexmap::IndexSet::new(), vec![]);
        self.kernel.walk(&mut |node| {
            let Some(found) = node.as_loop().filter(|found| self.kernel.tag(&found.iname) == Tag::For) else { return };
            let has_work_inside = |inner: &crate::ir::Node| {
                is_long_loop(inner) || inner.as_loop().is_some_and(|inner| self.kernel.tag(&inner.iname) != Tag::For)
            };
            // A loop whose length is data, as over a sparse row, is usually too short to gain.
            let is_counted =
                found.while_flag.is_none() && node.control_exprs().iter().all(|bound| facts.is_static(bound));
            match is_long_loop(node) && is_counted && !found.body.iter().any(|child| child.any(&has_work_inside)) {
                true => drop(leaves.insert(found.iname.clone())),
                false => others.push(found.iname.clone()),
            }
        });
        let tags: Vec<(Name, Tag)> =
            leaves.into_iter().filter(|iname| !others.contains(iname)).map(|iname| (iname, Tag::Simd)).collect();
        if tags.is_empty() { Ok(()) } else { self.apply(TagInames { tags, ignore_nonexistent: false }) }
    }
}
