//! Tiles a contraction for a GPU: a tile of the result for each group, a smaller one in the registers of each lane,
//! and the operands in local memory.

use super::contraction::Contraction;
use super::session::Session;
use crate::diag::Result;
use crate::ir::{Name, Space, Tag};
use crate::transform::{CollectCommonFactors, DoubleBuffer, JoinInames, Match, Precompute, TightenIname};

/// A group's tile on the matrix unit. Along each side: the elements of a warp's block, and the warps.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub block: [i64; 2],
    pub warps: [i64; 2],
    /// A tuner may change it.
    pub has_knobs: bool,
}

impl Tiling {
    pub fn side(&self, axis: usize) -> i64 {
        self.block[axis] * self.warps[axis]
    }
}

/// How the operands pass through local memory.
struct Stream {
    /// For each side, the loop over groups, the loops within a group's tile, and its length.
    groups: Vec<Name>,
    sweeps: Vec<Vec<Name>>,
    sides: Vec<i64>,
    /// The lengths of a tile along the depth loop, the best first.
    depths: [i64; 4],
    /// The groups that should fit on one multiprocessor, to hide each other's waits.
    residents: i64,
    tag: Tag,
    has_knobs: bool,
}

impl Session<'_> {
    pub fn tile_for_gpu(&mut self, contraction: &Contraction) -> Result<()> {
        let is_wanted = self.machine.has_matrix_unit
            && contraction.suits_matrix_unit
            && self.pick(&contraction.depth, "mma", &[1, 0]) == 1;
        match is_wanted && self.map_on_matrix_unit(contraction) {
            true => Ok(()),
            false => self.tile_in_registers(contraction),
        }
    }

    /// Makes each operand a rule of its own, so that two references to one array get separate tiles.
    fn name_operands(&mut self, contraction: &Contraction) -> Result<Vec<(Name, usize)>> {
        let parallel = contraction.batch.iter().chain(contraction.sides.iter().rev()).map(|axis| &axis.iname);
        self.prioritize(parallel.chain([&contraction.depth]))?;
        if let Some(batch) = contraction.widest_batch() {
            self.tag(&batch.iname, Tag::Group(2))?;
        }
        let mut rules = vec![];
        for (place, side) in &contraction.operands {
            rules.push((
                self.extract(&format!("{}_operand", place.variable), self.load(place), &contraction.within)?,
                *side,
            ));
        }
        Ok(rules)
    }

    /// Copies what a rule covers while the loops run into a tile. Returns the tile's name.
    pub fn copy_tile(&mut self, rule: &Name, sweep_inames: Vec<Name>, default_tag: Tag) -> Result<Name> {
        let tile = self.kernel.fresh_name(&rule.replace("_operand", "_tile"));
        self.apply(Precompute {
            source: rule.clone(),
            sweep_inames,
            default_tag,
            temporary_name: Some(tile.clone()),
            temporary_address_space: (default_tag == Tag::WorkItemAuto).then_some(Space::Local),
            ..Precompute::default()
        })?;
        Ok(tile)
    }

    fn pick_if(&mut self, has_knobs: bool, iname: &str, what: &str, options: &[i64]) -> i64 {
        if has_knobs { self.pick(iname, what, options) } else { options[0] }
    }

    /// Each warp takes a block of the group's tile, as sums of 16 by 8 elements spread over its lanes.
    pub fn tile_for_matrix_unit(&mut self, contraction: &Contraction, tiling: Tiling) -> Result<()> {
        let (rules, has_knobs) = (self.name_operands(contraction)?, tiling.has_knobs);
        let (mut groups, mut sweeps, mut sides, mut warps, mut all_warps) = (vec![], vec![], vec![], vec![], 1);
        for (axis, side) in (0..).zip(&contraction.sides) {
            let block = self.pick_if(has_knobs, &side.iname, "block", &[tiling.block[axis as usize], 32, 64]);
            let blocks = self.pick_if(has_knobs, &side.iname, "warps", &[tiling.warps[axis as usize], 2, 4, 1]);
            let (group, tile) = self.split(&side.iname, block * blocks, Tag::Group(axis), Tag::For)?;
            groups.push(group);
            let (warp, mut within) = self.split(&tile, block, Tag::For, Tag::For)?;
            let mut sweep = vec![];
            if block > 8 << axis {
                let (instruction, rest) = self.split(&within, 8 << axis, Tag::Ilp, Tag::For)?;
                sweep.push(instruction);
                within = rest;
            }
            sweep.extend(<[Name; 2]>::from(match axis {
                0 => self.split(&within, 2, Tag::WorkItem(0), Tag::Ilp)?,
                _ => self.split(&within, 8, Tag::Ilp, Tag::WorkItem(1))?,
            }));
            sweeps.push(sweep);
            sides.push(block * blocks);
            warps.insert(0, warp);
            all_warps *= blocks;
        }
        let warp = self.kernel.fresh_name("warp");
        self.apply(JoinInames {
            inames: warps,
            new_iname: Some(warp.clone()),
            tag: Some(Tag::WorkItem(2)),
            within: Match::default(),
        })?;
        sweeps.iter_mut().for_each(|sweep| sweep.push(warp.clone()));
        let depths = if self.machine.copies_asynchronously { [32, 16, 8, 4] } else { [16, 32, 8, 4] };
        let residents = if all_warps >= 8 { 1 } else { 2 };
        self.stream_operands(
            contraction,
            &rules,
            Stream { groups, sweeps, sides, depths, residents, tag: Tag::Mma, has_knobs },
        )
    }

    fn tile_in_registers(&mut self, contraction: &Contraction) -> Result<()> {
        let bytes = contraction.ty.bytes() as i64;
        let rules = self.name_operands(contraction)?;
        let (mut groups, mut sweeps, mut sides) = (vec![], vec![], vec![]);
        for (axis, side) in (0..).zip(&contraction.sides) {
            let lanes = self.pick(&side.iname, "lanes", if axis == 0 { &[16, 8, 32] } else { &[8, 16, 4] });
            let most = if bytes > 8 || contraction.results.len() > 1 { 4 } else { 8 };
            let preferred = if axis == 0 && bytes == 8 { 4 } else { most };
            let fitting = side.length.map_or(preferred, |length| {
                preferred.min((length as u64).div_ceil(lanes as u64).next_power_of_two() as i64)
            });
            let registers = self.pick(&side.iname, "registers", &[fitting, 8, 4, 2]);
            let vector = (16 / bytes).clamp(1, registers);
            let (group, mut rest) = self.split(&side.iname, lanes * registers, Tag::Group(axis), Tag::For)?;
            groups.push(group);
            let mut sweep = vec![];
            if vector > 1 {
                let (vectors, within_vector) = self.split(&rest, vector, Tag::For, Tag::Ilp)?;
                sweep.push(within_vector);
                rest = vectors;
            }
            sweep.extend(<[Name; 2]>::from(self.split(&rest, lanes, Tag::Ilp, Tag::WorkItem(axis))?));
            sweeps.push(sweep);
            sides.push(lanes * registers);
        }
        let stream =
            Stream { groups, sweeps, sides, depths: [16, 32, 8, 4], residents: 2, tag: Tag::Unroll, has_knobs: true };
        self.stream_operands(contraction, &rules, stream)
    }

    /// Cuts the depth loop into tiles, and brings each tile of the operands into local memory.
    fn stream_operands(&mut self, contraction: &Contraction, rules: &[(Name, usize)], stream: Stream) -> Result<()> {
        let options = if self.machine.copies_asynchronously { [2, 1] } else { [1, 2] };
        let copies = self.pick_if(stream.has_knobs, &contraction.depth, "buffers", &options);
        let bytes = |depth: &i64| {
            let padded = rules
                .iter()
                .map(|(_, side)| (stream.sides[*side] * (depth + 4)).max((stream.sides[*side] + 4) * depth));
            padded.sum::<i64>() * copies * contraction.ty.bytes() as i64
        };
        let fitting = |share: i64| stream.depths.into_iter().filter(move |depth| bytes(depth) <= share);
        let share = (self.machine.local_memory / stream.residents).max(32 << 10);
        let depths: Vec<i64> = fitting(share).chain(fitting(self.machine.local_memory)).chain([4]).collect();
        let depth = self.pick_if(stream.has_knobs, &contraction.depth, "tile", &depths);
        let (tiles, step) = self.split(&contraction.depth, depth, Tag::For, stream.tag)?;
        if !contraction.is_rectangular {
            // No group copies a tile that none of its sums needs.
            for inner in &stream.sweeps[1] {
                self.prioritize([&stream.groups[0], &tiles, inner])?;
            }
            for iname in [&stream.groups[0], &tiles] {
                self.apply(TightenIname { iname: iname.clone() })?;
            }
        }
        for (rule, side) in rules {
            self.copy_tile(rule, stream.sweeps[*side].iter().chain([&step]).cloned().collect(), Tag::WorkItemAuto)?;
        }
        match stream.tag {
            Tag::Mma => self.hold_for_matrix_unit(contraction)?,
            _ => self.hold_in_registers(contraction, contraction.results.clone(), None)?,
        }
        if copies == 2 {
            self.try_apply(|session| session.apply(DoubleBuffer { iname: tiles }));
        }
        Ok(())
    }

    /// A multiplication among the matrix instructions would cost them a seventh of their speed, so a scalar factor is
    /// applied to the finished sum. Other results are loaded first, when all of a lane's can be under way at once.
    fn hold_for_matrix_unit(&mut self, contraction: &Contraction) -> Result<()> {
        for (name, _) in &contraction.results {
            let scaled_last = |session: &mut Self| {
                let [variable] = session.buffer_result(contraction, name.clone(), true, None)?.expect_variables()?;
                session.apply(CollectCommonFactors { variable })
            };
            if !(contraction.is_scaled && self.try_apply(scaled_last)) {
                self.hold_in_registers(contraction, vec![(name.clone(), false)], None)?;
            }
        }
        Ok(())
    }
}
