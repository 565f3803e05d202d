//! Reads a matrix once for two nests that cannot be fused element by element, since each wants its lanes another way.

use super::gpu::HEAVY_BODY;
use super::nest::{Axis, Nest};
use super::session::{Session, ids_of};

use crate::diag::Result;
use crate::ir::{Expr, Name, Ref, Tag};
use crate::transform::{FuseLoops, Match, Precompute};

const SIDE: i64 = 32;

/// A nest of two loops that visits each element of a matrix once.
struct Visit {
    element: Ref,
    /// The loops down a column and along a row.
    axes: [Axis; 2],
    lengths: [Expr; 2],
    /// Its results lie along the rows, so its lanes do too, and it reads the matrix through local memory.
    is_transposed: bool,
    within: Match,
}

impl Visit {
    fn of(nest: &Nest) -> Result<Option<Self>> {
        let loops = nest.common_loops();
        if loops.len() != 2 || nest.loops().len() != 2 || nest.size() > HEAVY_BODY {
            return Ok(None);
        }
        let references: Vec<Ref> = nest.references().collect();
        let sides = |place: &Ref| {
            let is_read_only = !nest.writes(&place.variable);
            let down = loops.iter().position(|found| nest.runs_along(place, &found.iname))?;
            let is_plain = place.subscripts.iter().all(|at| nest.facts.is_static(at));
            let is_matrix = place.subscripts.iter().any(|at| at.uses_iname(&loops[1 - down].iname));
            (is_read_only && is_plain && is_matrix).then(|| (place.clone(), [loops[down], loops[1 - down]]))
        };
        let Some((element, loops)) = references.iter().find_map(sides) else { return Ok(None) };
        let length = |at: usize| {
            let length = (loops[at].upper.clone()? - &loops[at].lower + 1).to_index();
            (length.as_int().is_none() && nest.facts.is_parameter(&length)).then_some(length)
        };
        let free = nest.free_axes()?;
        let axis =
            |at: usize| free.iter().find(|axis| axis.iname == loops[at].iname && axis.scattered().is_empty()).cloned();
        let mut targets = nest.statements.iter().filter_map(|cursor| cursor.statement.target());
        let is_transposed = targets.any(|target| nest.runs_along(target, &loops[1].iname));
        // Sums along the columns would make the lanes meet for every tile.
        if is_transposed && !free.iter().all(Axis::is_parallel) {
            return Ok(None);
        }
        let visit = || {
            let (axes, lengths) = ([axis(0)?, axis(1)?], [length(0)?, length(1)?]);
            Some(Self { element, axes, lengths, is_transposed, within: ids_of(nest.statements) })
        };
        Ok(visit())
    }
}

impl Session<'_> {
    /// Maps the neighbours among some nests that can share a pass, and returns the loops that are left.
    pub fn share_passes(&mut self, inames: Vec<Name>) -> Vec<Name> {
        let mut left: Vec<Name> = vec![];
        for iname in inames {
            match left.last().and_then(|last| self.attempt(|session| session.share_pass(last, &iname))) {
                Some(()) => drop(left.pop()),
                None => left.push(iname),
            }
        }
        left
    }

    /// A group takes a row of square tiles, and runs both nests for each while it is in the cache.
    fn share_pass(&mut self, first: &Name, second: &Name) -> Result<Option<()>> {
        let Some(own) = self.analyze_nest(first, Visit::of)? else { return Ok(None) };
        let Some(other) = self.analyze_nest(second, Visit::of)? else { return Ok(None) };
        if (&own.element.variable, &own.lengths) != (&other.element.variable, &other.lengths) {
            return Ok(None);
        }
        let tiles = self.pick(first, "tiles", &[16, 8, 4, 0]);
        if tiles == 0 {
            return Ok(None);
        }
        let before = self.kernel.clone();
        let (start, mut nests, mut parts) = (self.top_of(first)?, vec![], vec![]);
        for visit in [&own, &other] {
            let base = format!("{}_tile", visit.element.variable);
            let rule = visit
                .is_transposed
                .then(|| self.extract(&base, self.load(&visit.element), &visit.within))
                .transpose()?;
            let (strip, row) = self.split(&visit.axes[0].iname, SIDE, Tag::For, Tag::For)?;
            let (tile, column) = self.split(&visit.axes[1].iname, SIDE, Tag::For, Tag::For)?;
            let (stretch, round) = self.split(&tile, tiles, Tag::For, Tag::For)?;
            let (across, down) = if visit.is_transposed { (column, row) } else { (row, column) };
            self.prioritize([&stretch, &strip, &round, &across, &down])?;
            nests.push(vec![stretch, strip, round]);
            parts.push((rule, across, down));
        }
        let [first, second] = [nests[0].clone(), nests[1].clone()];
        self.apply(FuseLoops { first, second, shifts: vec![] })?;
        self.require_order(start..self.top_of(&nests[0][0])? + 1)?;
        self.tag(&nests[0][0], Tag::Group(1))?;
        self.tag(&nests[0][1], Tag::Group(0))?;
        for (rule, across, down) in parts {
            self.tag(&across, Tag::WorkItem(0))?;
            let (repeated, lane) = self.split(&down, self.group_size() / SIDE, Tag::Unroll, Tag::WorkItem(1))?;
            // With its lanes outermost, a sum stays in registers from tile to tile.
            self.prioritize([&lane, &across, &repeated])?;
            if let Some(rule) = rule {
                let (source, sweep_inames) = (rule.clone(), vec![across, repeated, lane]);
                self.apply(Precompute { source, sweep_inames, ..Precompute::default() })?;
            }
        }
        // A sum along both sides of the tiles may be more than lowering can share out.
        self.require_lowerable(&before).map(Some)
    }
}
