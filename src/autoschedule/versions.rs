//! Gives a contraction on the matrix unit a version for each class of sizes. The host chooses one at each call.

use super::contraction::{Contraction, find};
use super::session::Session;
use super::tiles::Tiling;
use crate::analysis::{ConstraintSystem, Facts};
use crate::diag::Result;
use crate::ir::{Expr, Name, Tag};
use crate::transform::{CollectCommonFactors, Handles, PartialSums, refusal};

/// The least traffic, for results that keep all multiprocessors busy with one such tile each.
const LARGE: Tiling = Tiling { block: [32, 64], warps: [4, 2], has_knobs: true };
/// In place of that, on a device whose lanes must wait for their copies.
const WITHOUT_OVERLAP: Tiling = Tiling { block: [32, 64], warps: [2, 2], has_knobs: true };
/// For large results whose last round of those would be half empty. Two share a multiprocessor, which evens that out.
const WIDE: Tiling = Tiling { block: [64, 32], warps: [2, 2], has_knobs: false };
const MEDIUM: Tiling = Tiling { block: [32, 32], warps: [2, 2], has_knobs: true };
/// For thin and for small results.
const SMALL: Tiling = Tiling { block: [16, 16], warps: [2, 2], has_knobs: false };
/// For small results of long sums, which are cut into parts.
const IN_PARTS: Tiling = Tiling { block: [16, 32], warps: [4, 1], has_knobs: false };

/// The groups with small tiles that one multiprocessor needs to be busy.
const RESIDENTS: i64 = 4;
/// Shorter sums do not repay the start and the end of a large tile, which nothing overlaps.
const LONG_SUM: i64 = 512;
/// A part is a multiple of this long.
const PART_UNIT: i64 = 32;

fn tiles(length: &Expr, side: i64) -> Expr {
    (length.clone() + (side - 1)).floor_div(side).to_index()
}

impl Contraction {
    /// The groups that a tiling needs at most.
    fn groups(&self, tiling: Tiling) -> Option<Expr> {
        let sizes = self.sizes.as_ref()?;
        Some(
            (tiles(&sizes.sides[0], tiling.side(0)) * tiles(&sizes.sides[1], tiling.side(1)) * &sizes.batch).to_index(),
        )
    }
}

impl Session<'_> {
    /// Whether it went through.
    pub fn map_on_matrix_unit(&mut self, contraction: &Contraction) -> bool {
        self.try_apply(|session| session.map_versions(contraction))
            || self.try_apply(|session| session.tile_for_matrix_unit(contraction, MEDIUM))
    }

    fn map_versions(&mut self, contraction: &Contraction) -> Result<()> {
        let large = if self.machine.copies_asynchronously { LARGE } else { WITHOUT_OVERLAP };
        let (Some(sizes), Some(small_groups), Some(large_groups)) =
            (&contraction.sizes, contraction.groups(SMALL), contraction.groups(large))
        else {
            return Err(refusal("the sizes are not known when the call starts"));
        };
        let (units, unit) = (self.machine.threads, SMALL.side(0));
        // The rounds of large tiles, one for each multiprocessor, are seven eighths full.
        let full = large.side(0) * large.side(1) / (unit * unit) * units * 7 / 8;
        let is_large =
            small_groups.clone().ge(tiles(&large_groups, units) * full).and(sizes.depth.clone().ge(LONG_SUM));
        let many = 6 * units * WIDE.side(0) * WIDE.side(1) / (unit * unit);
        let is_wide = small_groups
            .clone()
            .ge(many)
            .and(sizes.depth.clone().ge(LONG_SUM))
            .and(Expr::all(sizes.sides.iter().map(|side| side.clone().ge(2 * WIDE.side(0)))));
        let is_few = small_groups.lt(RESIDENTS * units);
        let is_medium = Expr::all(sizes.sides.iter().map(|side| side.clone().gt(unit))).and(!is_few.clone());
        let is_deep = is_few.and(sizes.depth.clone().ge(2 * LONG_SUM));
        let classes = [
            (Expr::bool(contraction.is_rectangular).and(is_large), Some(large)),
            (Expr::bool(contraction.is_rectangular && self.machine.copies_asynchronously).and(is_wide), Some(WIDE)),
            (is_medium, Some(MEDIUM)),
            (Expr::bool(contraction.batch.is_empty()).and(is_deep), None),
            (Expr::bool(true), Some(SMALL)),
        ];

        let facts = Facts::from_kernel(&self.kernel);
        let (mut known, mut rest, mut versions) = (ConstraintSystem::new(&facts), contraction.top.clone(), vec![]);
        for (condition, tiling) in classes {
            if known.implies(&condition)? {
                versions.push((rest, tiling));
                break;
            } else if !known.implies(&!condition.clone())? {
                let copy = self.specialise(&rest, &condition)?;
                versions.push((std::mem::replace(&mut rest, copy), tiling));
                known.assume(&!condition, 0);
            }
        }
        for (top, tiling) in versions {
            let version = self.contraction_at(&top)?;
            if tiling.is_some() || !self.try_apply(|session| session.sum_in_parts(&version)) {
                self.tile_for_matrix_unit(&version, tiling.unwrap_or(SMALL))?;
            }
        }
        Ok(())
    }

    fn contraction_at(&self, top: &Name) -> Result<Contraction> {
        self.analyze_nest(top, |nest| find(nest, &nest.free_axes()?))?
            .ok_or_else(|| refusal("the nest is no contraction"))
    }

    /// Cuts the sums into as many parts as fill the device. A second launch adds those, in a fixed order.
    fn sum_in_parts(&mut self, contraction: &Contraction) -> Result<()> {
        let (Some(sizes), Some(groups)) = (&contraction.sizes, contraction.groups(IN_PARTS)) else {
            return Err(refusal("the sizes are not known when the call starts"));
        };
        let work = groups * tiles(&sizes.depth, PART_UNIT);
        let length = tiles(&work, RESIDENTS * self.machine.threads).max(4) * PART_UNIT;
        let (depth, [rows, columns]) = (&contraction.depth, &contraction.sides);
        let (iname, outer_iname) = (depth.clone(), contraction.top.clone());
        let Handles { loops, variables: mut sums, .. } =
            self.apply_with_handles(PartialSums { iname, outer_iname, length: length.into() })?;
        sums.retain(|name| self.kernel.variables[name].is_scalar());
        self.tile_for_matrix_unit(&self.contraction_at(&loops[0])?, IN_PARTS)?;
        for variable in sums.into_iter().filter(|_| contraction.is_scaled) {
            self.try_apply(|session| session.apply(CollectCommonFactors { variable }));
        }

        self.prioritize([&columns.iname, &rows.iname, depth])?;
        self.tag(&columns.iname, Tag::Group(1))?;
        self.split(&rows.iname, 32, Tag::Group(0), Tag::WorkItem(0))?;
        let (rounds, lane) = self.split(depth, 4, Tag::For, Tag::WorkItem(1))?;
        let (outer, repeated) = self.split(&rounds, 8, Tag::For, Tag::Unroll)?;
        self.prioritize([&lane, &outer, &repeated])
    }
}
