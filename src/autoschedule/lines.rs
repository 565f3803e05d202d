//! Maps nests in which each lane walks along a line of memory of its own. Stretches of the lines pass through local
//! memory, so that neighbouring lanes move neighbouring elements.

use indexmap::IndexMap;

use super::gpu::HEAVY_BODY;
use super::nest::Nest;
use super::session::{Session, ids_of};
use super::shape::Shape;
use super::structure::Setting;
use crate::analysis::{BoundKind, compute_bound};
use crate::diag::Result;
use crate::ir::{Expr, Loop, Name, Ref, Space, Tag};
use crate::transform::{AddPrefetch, BufferArray, Match, Step};

const FEWEST_LINES: i64 = 1 << 13;

/// A serial loop along the lines.
struct Walk {
    iname: Name,
    /// Each array that it walks through, and whether it writes that.
    arrays: IndexMap<Name, bool>,
    size: usize,
    within: Match,
}

impl Walk {
    fn of(nest: &Nest, shape: &Shape) -> Result<Option<Self>> {
        let (top, lines) = (nest.top(), &shape.outer[0].iname);
        let is_steady =
            top.upper.iter().chain([&top.lower]).all(|at| nest.facts.is_static(at) && !at.uses_iname(lines));
        let is_direct =
            nest.outer_loops().last().is_some_and(|found| shape.outer.iter().any(|axis| axis.iname == found.iname));
        let references: Vec<_> = nest.references().collect();
        let is_line = |place: &Ref| {
            nest.runs_along(place, &top.iname)
                && place.subscripts.iter().any(|at| at.uses_iname(lines))
                && !nest.runs_along(place, lines)
                && place.subscripts.iter().all(|at| nest.facts.is_static(at))
        };
        let is_walked = |name: &&Name| references.iter().filter(|place| place.variable == **name).all(is_line);

        let arrays: IndexMap<Name, bool> = references
            .iter()
            .map(|place| &place.variable)
            .filter(is_walked)
            .map(|name| (name.clone(), nest.writes(name)))
            .collect();
        let is_long = nest.length(top)?.is_none_or(|length| length >= 16);
        Ok((is_steady && is_direct && is_long && !arrays.is_empty()).then(|| Self {
            iname: top.iname.clone(),
            arrays,
            size: nest.size(),
            within: ids_of(nest.statements),
        }))
    }
}

/// A bound on the number of lines that the host knows.
fn most_lines(nest: &Nest, shape: &Shape) -> Option<Expr> {
    let around: Vec<&Loop> = nest.statements[0].loops().collect();
    let mut outer = around.iter().filter(|found| shape.outer.iter().any(|axis| axis.iname == found.iname));
    outer.try_fold(Expr::index(1), |count, found| {
        let length = compute_bound(&(found.upper.clone()? - &found.lower + 1).to_index(), BoundKind::Upper, &around)?;
        nest.facts.is_parameter(&length).then(|| (count * length).to_index())
    })
}

impl Session<'_> {
    /// `None` unless some serial loop walks along lines.
    pub fn map_lines(&mut self, iname: &Name, shape: &Shape, setting: Setting) -> Result<Option<()>> {
        let (lines, mut walks) = (&shape.outer[0], vec![]);
        for leaf in shape.leaves.iter().filter(|leaf| shape.outer.iter().all(|axis| axis.iname != **leaf)) {
            walks.extend(self.analyze_nest(leaf, |nest| Walk::of(nest, shape))?);
        }
        if walks.is_empty()
            || setting.is_specialised
            || lines.length.is_some_and(|length| length < 32)
            || self.pick(&lines.iname, "staged", &[1, 0]) == 0
        {
            return Ok(None);
        }
        let arrays = walks.iter().flat_map(|walk| walk.arrays.keys());
        let bytes: i64 = arrays.map(|name| self.kernel.variables[name].ty.bytes() as i64).sum();
        let lanes = self.pick(&lines.iname, "lanes", &[32, 64, 128]);
        let fits = |length: &i64| (length + 3) * bytes * lanes <= self.machine.local_memory.min(40 << 10);
        let lengths: Vec<i64> = [16, 32, 8, 4].into_iter().filter(fits).collect();
        if lengths.is_empty() {
            return Ok(None);
        }
        let length = self.pick(&lines.iname, "stretch", &lengths);
        // A few lines leave nothing to run while a stretch is under way, and do better in registers.
        let Some(count) = self.analyze_nest(iname, |nest| Ok(most_lines(nest, shape)))? else { return Ok(None) };
        let is_many = count.ge(FEWEST_LINES);
        match is_many.as_bool() {
            Some(true) => {}
            Some(false) => return Ok(None),
            None => {
                let few = self.specialise(iname, &is_many)?;
                self.place(&few, Setting { is_specialised: true, ..setting })?;
            }
        }
        let before = self.kernel.clone();
        let (_, lane) = self.split(&lines.iname, lanes, Tag::Group(0), Tag::WorkItem(0))?;
        self.spread_over_groups(&shape.outer[1..], 1)?;
        self.sink_below_hardware(&lane)?;
        for Walk { iname, mut arrays, size, within } in walks {
            // A buffer waits for its last stores, so it goes first, and all the loads then start together.
            arrays.sort_by_cached_key(|_, is_written| !*is_written);
            let repeat = if size <= 2 * HEAVY_BODY { Tag::Unroll } else { Tag::For };
            let (stretches, step) = self.split(&iname, length, Tag::For, repeat)?;
            self.prioritize([&stretches, &lane])?;
            let (swept, space) = (vec![lane.clone(), step], Some(Space::Local));
            for (variable, is_written) in arrays {
                let (swept, within) = (swept.clone(), within.clone());
                self.apply(match is_written {
                    true => Step::from(BufferArray {
                        variable,
                        buffer_inames: swept,
                        temporary_address_space: space,
                        within,
                        ..BufferArray::default()
                    }),
                    false => Step::from(AddPrefetch {
                        source: variable.clone(),
                        sweep_inames: swept,
                        temporary_address_space: space,
                        within,
                        ..AddPrefetch::default()
                    }),
                })?;
            }
        }
        self.require_lowerable(&before).map(Some)
    }
}
