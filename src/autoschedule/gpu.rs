//! Maps a nest onto the groups and lanes of a GPU, so that neighbouring lanes touch neighbouring memory.

use super::nest::Axis;
use super::session::Session;
use super::shape::Shape;
use super::structure::Setting;
use crate::analysis::trip_count;
use crate::diag::Result;
use crate::ir::{Expr, Name, Tag};
use crate::transform::Precompute;

/// Bodies with more operations than this keep a lane busy without being unrolled.
pub(super) const HEAVY_BODY: usize = 60;

fn lanes_for(length: Option<i64>, most: i64) -> i64 {
    length.map_or(most, |length| (length.max(1) as u64).next_power_of_two().min(most as u64) as i64)
}

impl Session<'_> {
    pub fn map_for_gpu(&mut self, iname: &Name, free: &[Axis], setting: Setting) -> Result<()> {
        if let Some(top) = free.first().filter(|top| top.iname == *iname && !top.scattered().is_empty())
            && !(setting.is_in_sweep || setting.is_ungathered)
        {
            if let Some(loops) = self.attempt(|session| session.separate_scatters(top)) {
                return loops.iter().try_for_each(|iname| self.place(iname, setting));
            }
            if let Some(copies) = self.attempt(|session| session.gather_small_arrays(top)) {
                return copies.iter().try_for_each(|copy| self.place(copy, Setting { is_ungathered: true, ..setting }));
            }
        }
        // Serial loops around the parallel ones move inside them, where each lane runs them by itself.
        let mut iname = iname;
        if let Some(first) = free.first().filter(|axis| axis.iname != *iname) {
            let parallel = free.iter().filter(|axis| axis.is_parallel()).map(|axis| &axis.iname);
            let serial = self.analyze_nest(iname, |nest| {
                Ok(nest.common_loops().iter().map(|found| found.iname.clone()).collect::<Vec<_>>())
            })?;
            let order: Vec<&Name> = parallel
                .clone()
                .chain(serial.iter().filter(|name| !parallel.clone().any(|known| known == *name)))
                .collect();
            if first.is_parallel() && self.try_apply(|session| session.prioritize(order)) {
                iname = &first.iname;
            }
        }
        let shape = self.analyze_nest(iname, |nest| Shape::of(nest, free))?;
        shape.outer.iter().try_for_each(|axis| self.protect(axis))?;
        if let ([only], [_]) = (&shape.outer[..], &shape.leaves[..])
            && shape.inner.is_empty()
            && !only.is_parallel()
            && !setting.is_in_sweep
        {
            if !setting.is_specialised {
                self.attempt(|session| session.branch_to_passes(only, setting));
            }
            if self.attempt(|session| session.share_neighbours(only)).is_some() {
                return Ok(());
            }
        }
        let wide = shape.outer.iter().filter(|axis| !axis.is_short()).count();
        let leads_inside = shape.inner.first().is_some_and(|best| {
            shape.inner.iter().map(|axis| axis.contiguity).sum::<f64>().max(best.contiguity) > shape.outer[0].contiguity
        });
        if leads_inside
            && shape.block.is_none()
            && let Some(condition) = &shape.needs_shared_rows
            && !setting.is_in_sweep
        {
            self.try_apply(|session| session.branch_to_lone_lanes(iname, condition, setting));
        }
        match &shape.block {
            Some(block) if leads_inside => self.map_blocks(&shape, block)?,
            _ if leads_inside && shape.inner.iter().any(|axis| axis.length.is_none_or(|length| length >= 16)) => {
                self.map_rows(&shape)?
            }
            _ if wide == 1
                && shape.inner.iter().any(|axis| axis.length.is_none_or(|length| length >= 256))
                && shape.outer[0].is_parallel() =>
            {
                self.map_columns(&shape, setting)?;
            }
            _ if wide <= 1 && setting.is_in_sweep && shape.leaves == [shape.outer[0].iname.clone()] => {
                self.map_one_group(&shape.outer[0])?
            }
            _ if !shape.transposed.is_empty() && shape.outer.iter().all(Axis::is_parallel) => {
                self.map_transposition(&shape)?
            }
            _ if shape.outer.iter().all(Axis::is_parallel)
                && self.attempt(|session| session.map_lines(iname, &shape, setting)).is_some() => {}
            _ => self.map_elements(&shape, setting)?,
        }
        shape.short_loops.iter().try_for_each(|iname| self.tag(iname, Tag::Unroll))
    }

    /// Gives the nest a copy for the sizes that fail a condition, in which each lane runs the inner loops by itself.
    fn branch_to_lone_lanes(&mut self, iname: &Name, condition: &Expr, setting: Setting) -> Result<()> {
        let copy = self.specialise(iname, condition)?;
        let shape = self.analyze_nest(&copy, |nest| Shape::of(nest, &nest.free_axes()?))?;
        self.map_elements(&shape, setting)?;
        shape.short_loops.iter().try_for_each(|iname| self.tag(iname, Tag::Unroll))
    }

    pub fn group_size(&self) -> i64 {
        self.machine.max_lanes.min(256)
    }

    /// Gives the loops the group axes from `first` on. Those for which none is left stay serial.
    pub fn spread_over_groups(&mut self, axes: &[Axis], first: u8) -> Result<()> {
        let mut axes: Vec<&Axis> = axes.iter().collect();
        axes.sort_by_key(|axis| axis.length.is_some_and(|length| length < 32));
        (first..3).zip(axes).try_for_each(|(position, axis)| self.tag(&axis.iname, Tag::Group(position)))
    }

    /// Unrolls the serial loops that a lane spends its time in, so that their loads overlap.
    fn unroll_leaves(&mut self, shape: &Shape) -> Result<()> {
        let inames = self.kernel.inames();
        let is_serial = |iname: &&Name| {
            inames.contains(*iname)
                && self.kernel.tag(iname) == Tag::For
                && shape.outer.iter().all(|axis| axis.iname != **iname)
        };
        for iname in shape.leaves.iter().filter(is_serial).cloned().collect::<Vec<_>>() {
            self.attempt(|session| session.jam_around(&iname));
            self.unroll(&iname)?;
        }
        Ok(())
    }

    /// One lane for each iteration, or for a few.
    fn map_elements(&mut self, shape: &Shape, setting: Setting) -> Result<()> {
        let (first, size) = (&shape.outer[0], self.group_size());
        let is_reduction = shape.outer.iter().any(|axis| !axis.is_parallel());
        let has_serial_loops = shape.leaves.iter().any(|leaf| shape.outer.iter().all(|axis| axis.iname != *leaf));
        let is_heavy = shape.size > HEAVY_BODY * if shape.is_stencil { 4 } else { 1 };
        let preferred = match (is_reduction, has_serial_loops || is_heavy || setting.is_in_wave) {
            (true, _) if is_heavy && shape.outer.len() > 2 => 32,
            (true, _) => 16,
            (false, true) => 1,
            (false, false) if shape.outer.len() > 2 && shape.is_narrow => 8,
            // The planes that a short stencil shares with the next groups must still be in the cache when those run.
            (false, false) if shape.outer.len() > 2 && shape.is_stencil && shape.size <= HEAVY_BODY => 2,
            (false, false) if shape.is_stencil => 8,
            (false, false) => 4,
        };
        let work = self.pick(&first.iname, "work", &[preferred, 1, 2, 4, 8, 16, 32]);
        let repeat = if is_heavy { Tag::For } else { Tag::Unroll };
        let Some(second) = shape.outer.get(1) else {
            let lanes = self.pick(
                &first.iname,
                "lanes",
                &[
                    lanes_for(first.length, if has_serial_loops || setting.is_in_wave { 64 } else { size }),
                    32,
                    128,
                    size,
                ],
            );
            let (_, tile) = self.split(
                &first.iname,
                lanes * work,
                Tag::Group(0),
                if work == 1 { Tag::WorkItem(0) } else { Tag::For },
            )?;
            if work > 1 {
                self.split(&tile, lanes, repeat, Tag::WorkItem(0))?;
            }
            return self.unroll_leaves(shape);
        };
        let across = match first.length {
            Some(length @ ..=64) => length.max(1),
            _ => self.pick(&first.iname, "lanes", &[if shape.is_stencil { 128 } else { 64 }, 64, 32, 128, size]),
        };
        let down = lanes_for(second.length, (size / across).max(1));
        self.split(&first.iname, across, Tag::Group(0), Tag::WorkItem(0))?;
        // The work of a lane lies along the outermost loop, where neighbours in a stencil can stay in registers.
        match shape.outer.get(2) {
            Some(third) if work > 1 => {
                self.split(&second.iname, down, Tag::Group(1), Tag::WorkItem(1))?;
                let (_, repeated) = self.split(&third.iname, lanes_for(third.length, work), Tag::Group(2), repeat)?;
                self.repeat_in_lanes(&repeated, is_reduction)?;
            }
            _ if work > 1 => {
                let (_, tile) = self.split(&second.iname, down * work, Tag::Group(1), Tag::For)?;
                let (_, repeated) = self.split(&tile, work, Tag::WorkItem(1), repeat)?;
                self.repeat_in_lanes(&repeated, is_reduction)?;
            }
            _ => {
                self.split(&second.iname, down, Tag::Group(1), Tag::WorkItem(1))?;
                self.spread_over_groups(&shape.outer[2..], 2)?;
            }
        }
        self.unroll_leaves(shape)
    }

    fn repeat_in_lanes(&mut self, repeated: &Name, is_reduction: bool) -> Result<()> {
        self.sink_below_hardware(repeated)?;
        if !is_reduction && self.kernel.tag(repeated) == Tag::Unroll {
            self.attempt(|session| session.store_last(repeated));
        }
        Ok(())
    }

    /// Moves the loops over groups and lanes out of a loop.
    pub fn sink_below_hardware(&mut self, repeated: &Name) -> Result<()> {
        let inside = self.analyze_nest(repeated, |nest| {
            Ok(nest.common_loops().iter().map(|found| found.iname.clone()).collect::<Vec<_>>())
        })?;
        let hardware: Vec<Name> =
            inside.into_iter().skip(1).filter(|iname| self.kernel.tag(iname).is_hardware()).collect();
        if hardware.is_empty() { Ok(()) } else { self.prioritize(hardware.iter().chain([repeated])) }
    }

    /// A square tile for each group, read along one side and written along the other.
    fn map_transposition(&mut self, shape: &Shape) -> Result<()> {
        const SIDE: i64 = 32;
        let mut rules = vec![];
        for (place, within) in &shape.transposed {
            rules.push(self.extract(&format!("{}_tile", place.variable), self.load(place), within)?);
        }
        let (_, across) = self.split(&shape.outer[0].iname, SIDE, Tag::Group(0), Tag::WorkItem(0))?;
        let (_, tile) = self.split(&shape.outer[1].iname, SIDE, Tag::Group(1), Tag::For)?;
        let (repeated, down) = self.split(&tile, self.group_size() / SIDE, Tag::Ilp, Tag::WorkItem(1))?;
        self.spread_over_groups(&shape.outer[2..], 2)?;
        for rule in rules {
            let sweep_inames = vec![across.clone(), repeated.clone(), down.clone()];
            self.apply(Precompute { source: rule.clone(), sweep_inames, ..Precompute::default() })?;
        }
        Ok(())
    }

    /// The whole loop in one group, which costs no launch of its own and needs no second one to finish a sum.
    fn map_one_group(&mut self, axis: &Axis) -> Result<()> {
        let most = self.machine.max_lanes;
        let lanes = self.pick("sweep", "lanes", &[most, most.min(512), most.min(256), most.min(128)]);
        self.share_among_lanes(axis, lanes, 0)
    }

    pub fn share_among_lanes(&mut self, axis: &Axis, lanes: i64, position: u8) -> Result<()> {
        self.protect(axis)?;
        let (rounds, lane) = self.split(&axis.iname, lanes, Tag::For, Tag::WorkItem(position))?;
        if axis.length.is_none_or(|length| length > 4 * lanes)
            && self.analyze_nest(&lane, |nest| Ok(nest.size() <= HEAVY_BODY && nest.loops().len() == 1))?
        {
            let batch = self.pick(&axis.iname, "unroll", &[4, 8, 2, 1]);
            let (outer, repeated) = self.split(&rounds, batch, Tag::For, Tag::Unroll)?;
            self.try_apply(|session| session.prioritize([&lane, &outer, &repeated]));
        } else {
            self.try_apply(|session| session.prioritize([&lane, &rounds]));
        }
        Ok(())
    }

    /// Memory runs along the inner loops: the lanes share those, and the groups the outer ones.
    fn map_rows(&mut self, shape: &Shape) -> Result<()> {
        let (size, first) = (self.group_size(), &shape.outer[0]);
        let longest = shape.inner.iter().map(|axis| axis.length).reduce(|a, b| Some(a?.max(b?))).flatten();
        if let ([rows], [entries]) = (&shape.outer[..], &shape.inner[..])
            && entries.is_ragged
        {
            self.try_apply(|session| session.branch_to_sorted_rows(rows, entries));
        }
        let preferred = if shape.inner.iter().any(|axis| axis.is_ragged) {
            8
        } else {
            lanes_for(longest.map(|length| (length + 3) / 4), 128)
        };
        let across = self.pick(&shape.inner[0].iname, "lanes", &[preferred, 4, 16, 32, 64, size]);
        match across.max(128) / across {
            1 => self.tag(&first.iname, Tag::Group(0))?,
            rows => drop(self.split(&first.iname, rows, Tag::Group(0), Tag::WorkItem(1))?),
        }
        self.spread_over_groups(&shape.outer[1..], 1)?;
        shape.inner.iter().try_for_each(|axis| self.share_among_lanes(axis, across, 0))
    }

    /// Memory runs along the only outer loop, which alone would leave the device idle, so the inner loops are shared too.
    fn map_columns(&mut self, shape: &Shape, setting: Setting) -> Result<()> {
        let first = &shape.outer[0];
        if shape.is_plain_reduction && !setting.is_in_sweep {
            let summed = &shape.inner[0];
            self.protect(summed)?;
            let lanes = self.pick(&first.iname, "lanes", &[lanes_for(first.length, 128), 64, self.group_size()]);
            let chunk = self.pick(&summed.iname, "chunk", &[128, 64, 256, 1024]);
            let (group, lane) = self.split(&first.iname, lanes, Tag::Group(0), Tag::WorkItem(0))?;
            let (chunks, within) = self.split(&summed.iname, chunk, Tag::Group(1), Tag::For)?;
            self.prioritize([&chunks, &group, &lane, &within])?;
            return self.split(&within, 8, Tag::For, Tag::Unroll).map(drop);
        }
        let across = self.pick(&first.iname, "lanes", &[16, 8, 32]);
        let down = self.pick(
            &shape.inner[0].iname,
            "lanes",
            &[self.machine.max_lanes.min(512) / across, self.group_size() / across],
        );
        let (group, lane) = self.split(&first.iname, across, Tag::Group(0), Tag::WorkItem(0))?;
        for axis in &shape.inner {
            self.try_apply(|session| session.prioritize([&group, &lane, &axis.iname]));
            self.share_among_lanes(axis, down, 1)?;
        }
        Ok(())
    }

    /// A small block of fixed shape for each group, such as a finite element.
    fn map_blocks(&mut self, shape: &Shape, block: &[(Axis, u8)]) -> Result<()> {
        let extent = |position| {
            block.iter().filter(|(_, taken)| *taken == position).filter_map(|(axis, _)| axis.length).max().unwrap_or(1)
        };
        let most = self.pick(&shape.outer[0].iname, "lanes", &[128, self.machine.max_lanes.min(512)]);
        let used = (1..=3).rev().find(|count| (0..*count).map(extent).product::<i64>() <= most).unwrap_or(1);
        self.spread_over_groups(&shape.outer, 0)?;
        block
            .iter()
            .filter(|(_, position)| *position < used)
            .try_for_each(|(axis, position)| self.tag(&axis.iname, Tag::WorkItem(*position)))?;
        let small = self.analyze_nest(&shape.outer[0].iname, |nest| {
            Ok(nest
                .loops()
                .into_iter()
                .filter(|found| trip_count(found).is_some_and(|count| count <= 16))
                .map(|found| found.iname.clone())
                .collect::<Vec<_>>())
        })?;
        let serial: Vec<Name> = small.into_iter().filter(|iname| self.kernel.tag(iname) == Tag::For).collect();
        serial.iter().try_for_each(|iname| self.tag(iname, Tag::Unroll))
    }
}
