//! Maps a loop of atomic updates, whose speed is that at which the cache serves them.

use indexmap::IndexMap;

use super::nest::{Axis, Nest, SHORT};
use super::normalise::is_long_loop;
use super::session::{Session, any_id, ids_of};
use super::structure::Setting;
use super::unroll::streams;
use crate::analysis::trip_count;
use crate::diag::Result;
use crate::ir::{Expr, Name, Ref, StatementCursor, Tag, Type};
use crate::transform::{ForkLoop, GatherUpdates, Precompute, RollStatements, is_private};

/// Arrays that are larger together than this do not stay in a large GPU's cache.
const CACHED_BYTES: i64 = 32 << 20;
const MOST_NEIGHBOURS: usize = 8;
const MOST_STREAMS: usize = 6;
/// The local memory in which a group gathers its updates.
const GATHERED_BYTES: i64 = 16 << 10;

impl Session<'_> {
    /// Gives the loop a copy for large arrays, in which the last of them is updated in a pass of its own.
    pub fn branch_to_passes(&mut self, axis: &Axis, setting: Setting) -> Result<Option<()>> {
        let Some((bytes, _)) = self.analyze_nest(&axis.iname, |nest| Ok(last_array(nest, axis)))? else {
            return Ok(None);
        };
        let copy = self.specialise(&axis.iname, &bytes.le(CACHED_BYTES))?;
        let found =
            self.analyze_nest(&copy, |nest| Ok(nest.free_axes()?.first().and_then(|axis| last_array(nest, axis))))?;
        let (Some((_, updates)), start) = (found, self.top_of(&copy)?) else { return Ok(None) };
        let second = self.kernel.fresh_name(&copy);
        self.apply(ForkLoop { iname: copy.clone(), within: any_id(&updates), new_iname: Some(second.clone()) })?;
        self.require_order(start..self.top_of(&second)? + 1)?;
        [copy, second].iter().try_for_each(|pass| self.place(pass, Setting { is_specialised: true, ..setting }))?;
        Ok(Some(()))
    }

    /// Gives the updates that end a long body a loop for each array, whose lanes can then follow that array.
    /// Returns the loops that stand in the place of this one.
    pub fn separate_scatters(&mut self, axis: &Axis) -> Result<Option<Vec<Name>>> {
        let updates = self.analyze_nest(&axis.iname, |nest| {
            let updates = scattered_by_array(nest, axis);
            let is_update = |cursor: &StatementCursor| updates.values().flatten().any(|id| *id == cursor.statement.id);
            let (head, tail) = nest.statements.split_at(nest.statements.iter().position(is_update).unwrap_or(0));
            let is_long =
                |cursor: &StatementCursor| cursor.ancestors[nest.depth + 1..].iter().any(|node| is_long_loop(node));
            let is_own_array =
                |cursor: &StatementCursor, place: &Ref| is_private(cursor.statement, &place.variable, &axis.iname);
            let stands_alone = |cursor: &StatementCursor| {
                is_update(cursor) && !nest.array_references(cursor).iter().any(|place| is_own_array(cursor, place))
            };
            Ok((head.iter().any(is_long) && tail.iter().all(stands_alone)).then(|| updates.clone()))
        })?;
        let (Some(updates), start) = (updates, self.top_of(&axis.iname)?) else { return Ok(None) };
        let mut loops = vec![axis.iname.clone()];
        for ids in updates.values().rev() {
            loops.insert(1, self.duplicate(&axis.iname, any_id(ids))?);
        }
        self.require_order(start..self.top_of(&loops[loops.len() - 1])? + 1)?;
        Ok(Some(loops))
    }

    /// Where the arrays that a loop scatters into are small, each group gathers its updates in local memory.
    /// Returns the loop's copy for larger arrays, if there can be any.
    pub fn gather_small_arrays(&mut self, axis: &Axis) -> Result<Option<Vec<Name>>> {
        let (arrays, inner, is_flat) = self.analyze_nest(&axis.iname, |nest| {
            let inner = nest.inner_axes(std::slice::from_ref(axis))?;
            let long = nest.loops().into_iter().filter(|found| trip_count(found).is_none_or(|count| count > SHORT));
            let is_flat = nest.outer_loops().iter().all(|found| !nest.kernel.tag(&found.iname).is_hardware())
                && long.count() == 1 + inner.len();
            Ok((scattered_by_array(nest, axis), inner, is_flat))
        })?;
        let is_few = axis.length.is_some_and(|length| length < 1 << 12);
        if !is_flat || is_few || inner.len() > 1 || inner.iter().any(|axis| axis.is_ragged || !axis.is_parallel()) {
            return Ok(None);
        }
        let (mut lengths, mut is_small) = (vec![], Expr::bool(true));
        for array in arrays.keys().map(|name| &self.kernel.variables[name]) {
            let room = GATHERED_BYTES / (arrays.len() * array.ty.bytes()) as i64;
            let total = array
                .shape
                .iter()
                .try_fold(Expr::index(1), |total, dim| Some((total * dim.extent.clone()?).to_index()));
            let Some(total) = total else { return Ok(None) };
            lengths.push(total.as_int().unwrap_or(room));
            is_small = is_small.and(total.le(room));
        }
        if is_small.as_bool() == Some(false) || self.pick(&axis.iname, "gathered", &[1, 0]) == 0 {
            return Ok(None);
        }
        let copy = is_small.as_bool().is_none().then(|| self.specialise(&axis.iname, &is_small)).transpose()?;
        self.protect(axis)?;
        let before = self.kernel.clone();
        let across = if inner.is_empty() { 1 } else { self.pick(&inner[0].iname, "lanes", &[16, 32, 8, 4]) };
        let (lanes, usual) = (self.group_size() / across, 4 * self.machine.threads);
        let groups = self.pick(&axis.iname, "groups", &[usual, 2 * usual, usual / 2]);
        let (stretches, stretch) = self.split(&axis.iname, 4 * lanes, Tag::For, Tag::For)?;
        let (rounds, group) = self.split(&stretches, groups, Tag::For, Tag::Group(0))?;
        let (repeated, lane) = self.split(&stretch, lanes, Tag::Unroll, Tag::WorkItem(inner.len() as u8))?;
        self.prioritize([&group, &lane, &rounds, &repeated])?;
        for axis in &inner {
            let (rounds, lane) = self.split(&axis.iname, across, Tag::For, Tag::WorkItem(0))?;
            self.try_apply(|session| session.prioritize([&lane, &rounds, &repeated]));
        }
        for (variable, length) in arrays.into_keys().zip(lengths) {
            self.apply(GatherUpdates { variable, iname: group.clone(), length })?;
        }
        self.require_lowerable(&before)?;
        Ok(Some(Vec::from_iter(copy)))
    }

    /// Gives neighbouring lanes the updates of neighbouring elements, which the cache then serves at once.
    pub fn share_neighbours(&mut self, axis: &Axis) -> Result<Option<()>> {
        let updates = self.analyze_nest(&axis.iname, |nest| Ok(neighbours(nest)))?;
        if updates.is_empty() || self.pick(&axis.iname, "neighbours", &[1, 0]) == 0 {
            return Ok(None);
        }
        let corner = self.kernel.fresh_name(&format!("{}_corner", axis.iname));
        self.apply(RollStatements { within: any_id(&updates), new_iname: corner.clone() })?;
        self.tag(&corner, Tag::WorkItem(0))?;
        let lanes = self.machine.max_lanes.min(256) / updates.len().next_power_of_two() as i64;
        let work = self.pick(&axis.iname, "work", &[8, 16, 4, 1]);
        let (streams, within) = self.analyze_nest(&axis.iname, |nest| Ok((streams(nest), ids_of(nest.statements))))?;
        let mut rules = vec![];
        for place in streams.iter().take(MOST_STREAMS) {
            rules.push(self.extract(&format!("{}_operand", place.variable), self.load(place), &within)?);
        }
        let (_, tile) = self.split(&axis.iname, lanes * work, Tag::Group(0), Tag::For)?;
        let (rounds, lane) = self.split(&tile, lanes, Tag::For, Tag::WorkItem(1))?;
        // Neighbours repeat each other's loads, so few would be under way unless the group made them all first.
        for rule in rules {
            let (source, sweep_inames) = (rule.clone(), vec![rounds.clone(), lane.clone()]);
            self.try_apply(|session| session.apply(Precompute { source, sweep_inames, ..Precompute::default() }));
        }
        Ok(Some(()))
    }
}

/// The ids of the scattered updates of each array.
fn scattered_by_array(nest: &Nest, axis: &Axis) -> IndexMap<Name, Vec<Name>> {
    let mut arrays: IndexMap<Name, Vec<Name>> = IndexMap::new();
    for statement in nest.statements.iter().map(|cursor| cursor.statement) {
        if let Some(target) = statement.target().filter(|_| axis.scattered().contains(&statement.id)) {
            arrays.entry(target.variable.clone()).or_default().push(statement.id.clone());
        }
    }
    arrays
}

/// When a loop scatters into several arrays, their size in bytes and the updates of the last one.
fn last_array(nest: &Nest, axis: &Axis) -> Option<(Expr, Vec<Name>)> {
    let mut arrays = scattered_by_array(nest, axis);
    let bytes = |name: &Name| {
        let array = &nest.kernel.variables[name];
        let element = Expr::index(array.ty.bytes() as i64).cast(Type::F64);
        array.shape.iter().try_fold(element, |bytes, dim| Some(bytes * dim.extent.clone()?.cast(Type::F64)))
    };
    let total = arrays.keys().map(bytes).reduce(|a, b| Some(a? + b?))??;
    let (_, last) = arrays.pop()?;
    (!arrays.is_empty() && nest.facts.is_parameter(&total) && !total.loads().is_empty()).then_some((total, last))
}

/// The first run of atomic updates whose elements lie at fixed distances, one of them beside the first.
fn neighbours(nest: &Nest) -> Vec<Name> {
    let gaps = |a: &StatementCursor, b: &StatementCursor| {
        let (from, to) = (a.statement.target()?, b.statement.target()?);
        let is_alike = a.statement.atomic && b.statement.atomic && from.variable == to.variable;
        let pairs = from.subscripts.iter().zip(&to.subscripts);
        let gaps: Option<Vec<i64>> = pairs.map(|(from, to)| (to.clone() - from).to_index().as_int()).collect();
        gaps.filter(|_| is_alike && a.shared_depth(b) == a.ancestors.len().max(b.ancestors.len()))
    };
    let is_near = |run: &&[StatementCursor]| {
        let is_side_by_side = |other: &StatementCursor| {
            gaps(&run[0], other).is_some_and(|gaps| gaps[0].abs() == 1 && gaps[1..].iter().all(|gap| *gap == 0))
        };
        run.len() <= MOST_NEIGHBOURS
            && run[0].loops().next_back().is_some_and(|found| found.iname == nest.top().iname)
            && run.iter().any(is_side_by_side)
    };
    let run = nest.statements.chunk_by(|a, b| gaps(a, b).is_some()).find(is_near);
    run.into_iter().flatten().map(|cursor| cursor.statement.id.clone()).collect()
}
