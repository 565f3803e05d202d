//! Computes local arrays in the tiles of the stencil that reads them, so that they never reach global memory.

use indexmap::IndexSet;

use super::gpu::HEAVY_BODY;
use super::nest::{Axis, Nest};
use super::session::Session;
use super::shape::Shape;
use crate::diag::Result;
use crate::ir::{Expr, Name, Ref, Tag};
use crate::transform::{ComputeAt, DetourArray, Step, is_private, refusal};

/// The side of a first tile, from which the width of the halo is read.
const TRIAL_SIDE: i64 = 32;
/// Tiles take no more local memory than this, so that several groups share a multiprocessor.
const MOST_BYTES: i64 = 32 << 10;
/// The least share of a tile's work that is not repeated in other tiles.
const LEAST_USEFUL: f64 = 0.6;

/// A nest whose iterations are all independent and short.
struct Sweep {
    top: Name,
    /// Its long loops, the most contiguous first.
    axes: Vec<Axis>,
    common: Vec<Name>,
    short_loops: Vec<Name>,
    size: usize,
}

impl Sweep {
    fn of(nest: &Nest) -> Result<Self> {
        let free = nest.free_axes()?;
        let shape = free.first().map(|_| Shape::of(nest, &free)).transpose()?;
        let is_whole = |shape: &Shape| shape.outer.len() + shape.short_loops.len() == nest.loops().len();
        let shape = shape.filter(|shape| is_whole(shape) && shape.outer.len() <= 3 && shape.transposed.is_empty());
        let shape = shape.filter(|_| free.iter().all(Axis::is_parallel)).ok_or_else(|| refusal("no sweep"))?;
        let common = nest.common_loops().iter().map(|found| found.iname.clone()).collect();
        let top = nest.top().iname.clone();
        Ok(Self { top, axes: shape.outer, common, short_loops: shape.short_loops, size: shape.size })
    }
}

/// The arrays that a nest writes and reads, other than those private to it.
struct Traffic {
    written: IndexSet<Name>,
    read: IndexSet<Ref>,
}

impl Traffic {
    fn of(nest: &Nest) -> Result<Self> {
        let (mut written, mut read) = (IndexSet::new(), IndexSet::new());
        for cursor in nest.statements {
            let is_shared = |place: &&Ref| {
                !place.subscripts.is_empty() && !is_private(cursor.statement, &place.variable, &nest.top().iname)
            };
            written.extend(cursor.statement.target().filter(is_shared).map(|place| place.variable.clone()));
            read.extend(cursor.statement.exprs().flat_map(Expr::loads).filter(is_shared).cloned());
        }
        Ok(Self { written, read })
    }

    fn reads(&self, array: &Name) -> bool {
        self.read.iter().any(|place| place.variable == *array)
    }
}

/// A reader's tile with its producers in it.
struct Tiled {
    /// The reader's loops within a tile, the most contiguous first.
    inner: Vec<Name>,
    producers: Vec<Sweep>,
    /// The nests that are left to be placed.
    others: Vec<Name>,
}

impl Session<'_> {
    /// Maps each of some consecutive nests that can hold its producers, and returns the loops that are left.
    pub fn tile_with_producers(&mut self, mut inames: Vec<Name>) -> Vec<Name> {
        let mut later = vec![];
        while let Some(reader) = inames.pop() {
            let producers = self.producers_of(&reader, &inames).unwrap_or_default();
            let tiled = |session: &mut Self| session.map_with_producers(&reader, &producers, &inames);
            match (!producers.is_empty()).then(|| self.attempt(tiled)).flatten() {
                Some(others) => inames = others,
                None => later.insert(0, reader),
            }
        }
        later
    }

    /// The earlier nests that fill only local arrays for the reader or for each other, the latest first.
    fn producers_of(&self, reader: &Name, earlier: &[Name]) -> Result<Vec<Name>> {
        /// Nests further back than this are not looked at.
        const REACH: usize = 8;
        let is_local = |name: &Name| self.kernel.variables[name].is_local();
        let (mut wanted, mut found) = (self.analyze_nest(reader, Traffic::of)?, vec![]);
        wanted.read.retain(|place| is_local(&place.variable));
        if wanted.read.is_empty() {
            return Ok(found);
        }
        let rank = self.analyze_nest(reader, Sweep::of)?.axes.len();
        for iname in earlier.iter().rev().take(REACH) {
            let own = self.analyze_nest(iname, Traffic::of)?;
            if own.written.iter().all(is_local)
                && own.written.iter().any(|array| wanted.reads(array))
                && self.analyze_nest(iname, Sweep::of).is_ok_and(|sweep| sweep.axes.len() == rank)
            {
                wanted.read.retain(|place| !own.written.contains(&place.variable));
                wanted.read.extend(own.read);
                found.push(iname.clone());
            }
        }
        Ok(found)
    }

    fn map_with_producers(&mut self, reader: &Name, producers: &[Name], earlier: &[Name]) -> Result<Option<Vec<Name>>> {
        let (sweep, written) = (self.analyze_nest(reader, Sweep::of)?, self.analyze_nest(reader, Traffic::of)?.written);
        let inputs = producers.iter().map(|iname| self.analyze_nest(iname, Traffic::of)).collect::<Result<Vec<_>>>()?;
        for variable in written.into_iter().filter(|array| inputs.iter().any(|traffic| traffic.reads(array))) {
            let mut writers = earlier.iter().rev().filter(|iname| !producers.contains(iname));
            let detours = |first: &Name| {
                let step =
                    Step::from(DetourArray { variable: variable.clone(), first: first.clone(), last: reader.clone() });
                self.analyze_nest(first, Traffic::of).is_ok_and(|traffic| traffic.written.contains(&variable))
                    && self.try_apply(|session| session.apply(step))
            };
            if !writers.any(detours) {
                return Ok(None);
            }
        }
        let mut trial = self.clone();
        let first = trial.tile(&sweep, &vec![TRIAL_SIDE; sweep.axes.len()], producers, earlier)?;
        let needed = |axis: usize| {
            let lengths = first.producers.iter().map(|producer| producer.axes.get(axis)?.length);
            lengths.collect::<Option<Vec<i64>>>()?.into_iter().max()
        };
        let Some(needed) = (0..sweep.axes.len()).map(needed).collect::<Option<Vec<i64>>>() else { return Ok(None) };
        let tiles = trial.kernel.variables.values().filter(|array| !self.kernel.variables.contains_key(&array.name));
        let bytes = tiles.map(|array| {
            let extents = array.shape.iter().map(|dim| dim.extent.as_ref().and_then(Expr::as_int).unwrap_or(1 << 20));
            extents.fold(array.ty.bytes() as f64, |bytes, extent| bytes * extent as f64)
        });
        let bytes_per_point = bytes.sum::<f64>() / needed.iter().product::<i64>() as f64;
        let most = (MOST_BYTES.min(self.machine.local_memory) as f64 / bytes_per_point) as i64;
        let across = self.pick(reader, "lanes", &[if sweep.axes.len() > 1 { 32 } else { 256 }, 64, 128]);
        let points = self.pick(reader, "points", &[1, 2, 4].map(|part| (1 << most.clamp(1, 8192).ilog2()) / part));
        let (mut sides, mut useful) = (vec![], 1.0);
        for (room, needed) in room_along(&needed, across, points).into_iter().zip(needed) {
            let stride = (needed / TRIAL_SIDE).max(1);
            let side = TRIAL_SIDE - (needed - room + stride - 1).div_euclid(stride);
            useful *= (stride * side.max(0)) as f64 / room as f64;
            sides.push(side);
        }
        if useful < LEAST_USEFUL {
            return Ok(None);
        }
        let Tiled { inner, producers, others } = self.tile(&sweep, &sides, producers, earlier)?;
        for producer in &producers {
            let loops: Vec<Name> = producer.axes.iter().map(|axis| axis.iname.clone()).collect();
            self.share_tile(producer, &loops, across)?;
        }
        self.share_tile(&sweep, &inner, across)?;
        Ok(Some(others))
    }

    /// Gives groups the tiles of a reader, and moves as many producers into them as will go.
    fn tile(&mut self, reader: &Sweep, sides: &[i64], producers: &[Name], earlier: &[Name]) -> Result<Tiled> {
        let (mut groups, mut inner) = (vec![], vec![]);
        for ((position, axis), side) in (0..).zip(&reader.axes).zip(sides) {
            let (group, within) = self.split(&axis.iname, *side, Tag::Group(position), Tag::For)?;
            groups.insert(0, group);
            inner.push(within);
        }
        let short = reader.short_loops.iter().filter(|iname| reader.common.contains(iname));
        self.prioritize(groups.iter().chain(inner.iter().rev()).chain(short))?;
        let at_iname = &groups[groups.len() - 1];
        let mut tiled = Tiled { inner, producers: vec![], others: earlier.to_vec() };
        for iname in producers {
            let step = Step::from(ComputeAt { iname: iname.clone(), at_iname: at_iname.clone() });
            let Some(new) = self.attempt(|session| session.new_loops(step).map(Some)) else { continue };
            let mut slices = vec![];
            for top in &new {
                let around: Vec<Name> = self.analyze_nest(top, |nest| {
                    Ok(nest.outer_loops().iter().map(|found| found.iname.clone()).collect())
                })?;
                match around.last() {
                    Some(parent) if parent == at_iname => tiled.producers.push(self.analyze_nest(top, Sweep::of)?),
                    Some(parent) if new.contains(parent) => {}
                    _ => slices.push(top.clone()),
                }
            }
            let at = tiled.others.iter().position(|other| other == iname).unwrap_or(0);
            tiled.others.splice(at..=at, slices);
        }
        if tiled.producers.is_empty() { Err(refusal("no producer can move")) } else { Ok(tiled) }
    }

    /// Deals the loops of a sweep over one tile out to the lanes.
    fn share_tile(&mut self, sweep: &Sweep, loops: &[Name], across: i64) -> Result<()> {
        let usual = i64::from(sweep.size <= HEAVY_BODY);
        let repeat = if self.pick(&sweep.top, "unrolled", &[usual, 1 - usual]) == 1 { Tag::Unroll } else { Tag::For };
        let (mut lanes, mut rounds) = (vec![], vec![]);
        for ((position, iname), count) in (0..).zip(loops).zip([across, (self.group_size() / across).max(1)]) {
            let mut parts = self.deal_out(iname, count, position, if loops.len() > 2 { Tag::For } else { repeat })?;
            rounds.extend(parts.drain(1..));
            lanes.splice(..0, parts);
        }
        self.prioritize(lanes.iter().chain(&rounds).chain(loops.iter().skip(2)))?;
        if let Some(depth) = loops.get(2).filter(|_| repeat == Tag::Unroll) {
            // A batch is short enough for all its loads to be under way together.
            let length = self.analyze_nest(depth, |nest| nest.length(nest.top()))?.unwrap_or(1);
            let usual = [4, 3].into_iter().find(|batch| length % batch == 0).unwrap_or(2);
            let batch = self.pick(&sweep.top, "unroll", &[usual, 2, 3, 4, 5]);
            self.split(depth, batch, Tag::For, Tag::Unroll)?;
        }
        sweep.short_loops.iter().try_for_each(|iname| self.tag(iname, Tag::Unroll))
    }
}

/// The sides of a box of so many points, as many along the first axis as there are lanes, and the rest near a square.
fn room_along(axes: &[i64], across: i64, points: i64) -> Vec<i64> {
    let rest = (points / across).max(1);
    let depth = 1 << (rest.ilog2() / 2);
    match axes.len() {
        1 => vec![points.min(4 * across)],
        2 => vec![across, rest.min(16)],
        _ => vec![across, rest / depth, depth],
    }
}
