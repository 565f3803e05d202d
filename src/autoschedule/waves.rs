//! Runs a recurrence over a plane as diagonals of tiles, and each tile as diagonals in local memory.

use indexmap::IndexSet;

use super::nest::Nest;
use super::session::{Session, ids_of};
use crate::diag::Result;
use crate::ir::{Expr, Name, Ref, Space, Tag};
use crate::transform::{
    AddPrefetch, AffineMapInames, BufferArray, DuplicateInames, Handles, Match, PadIname, Precompute,
};

/// What a tile keeps in local memory.
struct Contents {
    /// The arrays that it writes.
    arrays: IndexSet<Name>,
    /// The largest values that read arrays but wait for no other cell, so that all lanes can prepare them.
    terms: IndexSet<Expr>,
    /// For each cell.
    bytes: i64,
    /// The statements of the recurrence.
    within: Match,
}

impl Contents {
    fn of(nest: &Nest) -> Result<Self> {
        let (loops, mut terms) = (nest.common_loops(), IndexSet::new());
        let is_plane = |expr: &Expr| loops.iter().all(|found| expr.uses_iname(&found.iname));
        let is_set = |place: &&Ref| nest.writes(&place.variable);
        let mut open: Vec<&Expr> = nest.statements.iter().filter_map(|cursor| cursor.statement.value()).collect();
        while let Some(part) = open.pop() {
            let loads = part.loads();
            if loads.iter().any(is_set) || nest.loops()[2..].iter().any(|found| part.uses_iname(&found.iname)) {
                // An operand that is not always evaluated is not prepared.
                open.extend(
                    part.operands().into_iter().filter(|_| !part.is_short_circuit() && part.as_load().is_none()),
                );
            } else if loads.iter().any(|place| !place.subscripts.is_empty()) {
                terms.insert(part.clone());
            }
        }
        let targets = nest.statements.iter().filter_map(|cursor| cursor.statement.target());
        let variables = &nest.kernel.variables;
        let arrays: IndexSet<Name> = targets
            .filter(|target| is_plane(&(*target).clone().load(variables[&target.variable].ty)))
            .map(|target| target.variable.clone())
            .collect();
        let types = arrays
            .iter()
            .map(|name| variables[name].ty)
            .chain(terms.iter().filter(|term| is_plane(term)).map(Expr::ty));
        Ok(Self { bytes: types.map(|ty| ty.bytes() as i64).sum(), arrays, terms, within: ids_of(nest.statements) })
    }
}

impl Session<'_> {
    /// For two loops in which every dependence leads forwards along both.
    pub fn tile_waves(&mut self, outer: &Name, inner: &Name) -> bool {
        let before = self.kernel.clone();
        let with_reduction = |session: &mut Self| {
            let contents = session.analyze_nest(outer, Contents::of)?;
            let Some(reduction) = session.absorb_reduction(outer)? else { return Ok(None) };
            session.tile_with(outer, inner, contents, Some(reduction))?;
            session.require_lowerable(&before).map(Some)
        };
        self.attempt(with_reduction).is_some()
            || self
                .try_apply(|session| session.tile_with(outer, inner, session.analyze_nest(outer, Contents::of)?, None))
    }

    /// A reduction over the plane takes each tile while that is in local memory.
    fn tile_with(&mut self, outer: &Name, inner: &Name, contents: Contents, reduction: Option<Match>) -> Result<()> {
        let (Contents { arrays, terms, bytes, within }, all) =
            (contents, self.analyze_nest(outer, |nest| Ok(ids_of(nest.statements)))?);
        let (start, mut rules) = (self.top_of(outer)?, vec![]);
        for term in terms {
            rules.push(self.extract("term", term, &within)?);
        }
        // Neighbouring lanes of a diagonal fall in different banks if each moves one vector, or an odd number of elements.
        let is_narrow = arrays.iter().all(|name| self.kernel.variables[name].ty.bytes() == 4);
        let across = self.pick(outer, "cells", &[4, 2, 8]);
        let along = self.pick(inner, "cells", &[if is_narrow { 4 } else { 5 }, 5, 8, 3, 7]);
        let alignment = (along % 4 == 0).then_some(4);
        let fits =
            |rows: i64, columns: i64| (rows + 2) * (columns + 4) * bytes + (8 << 10) <= self.machine.local_memory;
        let sides: Vec<i64> = [128, 64, 32, 16].into_iter().filter(|side| fits(*side, *side)).chain([16]).collect();
        let widths: Vec<i64> = [6, 4, 3, 2]
            .map(|quarters| sides[0] * quarters / 4)
            .into_iter()
            .filter(|width| fits(sides[0], *width))
            .chain([16])
            .collect();
        let (side, width) = (self.pick(outer, "tile", &sides), self.pick(inner, "tile", &widths));
        let (tile_row, row) = self.split(outer, side, Tag::For, Tag::For)?;
        let (tile_column, column) = self.split(inner, (width - 2) / along * along, Tag::For, Tag::For)?;
        let tiles = self.diagonals(&tile_row, &tile_column)?;
        self.prioritize([&tiles, &tile_row, &row, &column])?;
        self.require_order(start..start + 1)?;
        self.tag(&tile_row, Tag::Group(0))?;

        let (swept, default_tag, space) = (vec![row.clone(), column.clone()], Tag::For, Some(Space::Local));
        let (mut transfers, mut written, mut read): (Vec<_>, Vec<Name>, Vec<Name>) = (vec![], vec![], vec![]);
        for variable in arrays {
            let (buffer_inames, within) = (swept.clone(), all.clone());
            let buffer = BufferArray {
                variable,
                buffer_inames,
                default_tag,
                temporary_address_space: space,
                alignment,
                within,
                ..BufferArray::default()
            };
            let Handles { loops: mut loading, variables, .. } = self.apply_with_handles(buffer)?;
            written.extend(variables);
            let storing = loading.split_off(loading.len() / 2);
            transfers.extend([(loading, self.machine.copies_asynchronously), (storing, false)]);
        }
        for rule in rules {
            let (source, sweep_inames) = (rule.clone(), swept.clone());
            let temporary_name = Some(self.kernel.fresh_name(&format!("{rule}_tile")));
            read.extend(temporary_name.clone());
            let tile = Precompute {
                source,
                sweep_inames,
                default_tag,
                temporary_address_space: space,
                temporary_name,
                ..Precompute::default()
            };
            transfers.push((self.new_loops(tile)?, false));
        }
        if let Some(within) = reduction {
            let (inames, new_inames) = (swept.clone(), vec![]);
            transfers.push((self.new_loops(DuplicateInames { inames, within, new_inames, suffix: None })?, false));
        }
        transfers.iter().try_for_each(|(loops, is_async)| self.share_transfer(loops, width, *is_async))?;
        // The slowest tile of a diagonal sets its time, so those at the edge must not take a slower path.
        self.try_apply(|session| session.apply(PadIname { iname: row.clone() }));
        let (lane, own_row) = self.split(&row, across, Tag::For, Tag::Unroll)?;
        let (block, own_column) = self.split(&column, along, Tag::For, Tag::Unroll)?;
        let steps = self.diagonals(&lane, &block)?;
        self.prioritize([&steps, &lane, &own_row, &own_column])?;
        // Only the first row of the lanes that move the tile computes in it.
        self.split(&lane, width.max(side / across), Tag::WorkItem(1), Tag::WorkItem(0))?;

        // A lane's block of cells is in registers, so that no cell waits for local memory.
        let (swept, default_tag) = (vec![own_row, own_column], Tag::Unroll);
        for tile in read {
            let (source, sweep_inames, within) = (tile.clone(), swept.clone(), within.clone());
            let block = AddPrefetch { source, sweep_inames, default_tag, within, ..AddPrefetch::default() };
            self.try_apply(|session| session.apply(block));
        }
        for variable in written {
            let (buffer_inames, within, space) = (swept.clone(), within.clone(), Some(Space::Private));
            let block = BufferArray {
                variable,
                buffer_inames,
                default_tag,
                temporary_address_space: space,
                within,
                ..BufferArray::default()
            };
            self.try_apply(|session| session.apply(block));
        }
        Ok(())
    }

    /// Replaces the inner of two loops by their sum, and returns its name.
    fn diagonals(&mut self, outer: &Name, inner: &Name) -> Result<Name> {
        let wave = self.kernel.fresh_name("wave");
        let sum = (Expr::iname(outer.clone()) + Expr::iname(inner.clone())).to_index();
        let (old_inames, equations) = (vec![inner.clone()], vec![Expr::iname(wave.clone()).equals(sum).into()]);
        self.apply(AffineMapInames { old_inames, new_inames: vec![wave.clone()], equations })?;
        Ok(wave)
    }

    /// Many more lanes move a tile than compute in it.
    fn share_transfer(&mut self, loops: &[Name], width: i64, is_async: bool) -> Result<()> {
        let most = (self.machine.max_lanes / width).max(1);
        let down = self.pick("transfer", "lanes", &[4, 8, 2].map(|rows| most.min(rows)));
        let Some((fastest, slower)) = loops.split_last() else { return Ok(()) };
        let mut order = self.deal_out(fastest, width, 0, Tag::For)?;
        let Some(rows) = slower.last() else { return Ok(()) };
        let (rounds, row) = self.split(rows, down, Tag::For, Tag::WorkItem(1))?;
        order.insert(0, row);
        self.prioritize(order.iter().chain([&rounds]))?;
        if !is_async {
            let batch = self.pick("transfer", "unroll", &[16, 8, 4, 1]);
            self.split(&rounds, batch, Tag::For, Tag::Unroll)?;
        }
        Ok(())
    }
}
