//! Unrolls the serial loop of a lane, so that its loads overlap.

use indexmap::IndexSet;

use super::gpu::HEAVY_BODY;
use super::nest::Nest;
use super::session::{Session, ids_of};
use crate::analysis::trip_count;
use crate::diag::Result;
use crate::ir::{Expr, Name, Ref, Tag};
use crate::transform::{BufferArray, ExtractSubst};

/// A stretch of a recurrence loads at most this many streams ahead.
const MOST_STREAMS: usize = 3;

impl Session<'_> {
    /// Interleaves iterations of the serial loop around a lane's inner one, where they would each load the same stream.
    pub fn jam_around(&mut self, leaf: &Name) -> Result<Option<()>> {
        let around = self.analyze_nest(leaf, |nest| {
            let Some(&outer) = nest.outer_loops().last() else { return Ok(None) };
            let is_shared = |place: &Ref| place.subscripts.iter().all(|at| !at.uses_iname(&outer.iname));
            let is_fixed = nest.top().upper.iter().chain([&nest.top().lower]).all(|at| nest.facts.is_parameter(at));
            let is_serial = nest.kernel.tag(&outer.iname) == Tag::For && trip_count(outer).is_none();
            Ok((is_serial && is_fixed && nest.size() <= HEAVY_BODY / 2 && streams(nest).iter().any(is_shared))
                .then(|| outer.iname.clone()))
        })?;
        let Some(outer) = around else { return Ok(None) };
        let factor = self.pick(&outer, "jam", &[16, 8, 4, 1]);
        let before = self.kernel.clone();
        let (_, jammed) = self.split(&outer, factor, Tag::For, Tag::Unroll)?;
        self.prioritize([leaf, &jammed])?;
        self.require_lowerable(&before).map(Some)
    }

    /// Computes the values of a lane's independent iterations before it stores any, where they update an array in place.
    /// The device's compiler cannot tell that rows are apart, and would make each load wait for the store before it.
    pub fn store_last(&mut self, repeated: &Name) -> Result<Option<()>> {
        let update = self.analyze_nest(repeated, |nest| {
            let [only] = nest.statements else { return Ok(None) };
            let (target, value) = (only.statement.target(), only.statement.value());
            let is_in_place =
                |(target, value): &(&Ref, &Expr)| target.subscripts.len() > 1 && value.reads(&target.variable);
            let update =
                target.zip(value).filter(is_in_place).filter(|_| nest.loops().len() == 1 && !only.statement.atomic);
            Ok(update.map(|(target, value)| (target.variable.clone(), value.clone(), ids_of([only]))))
        })?;
        let Some((array, value, within)) = update else { return Ok(None) };
        if self.pick(repeated, "stores_last", &[1, 0]) == 0 {
            return Ok(None);
        }
        let (name, parameters) = (self.kernel.fresh_name(&format!("{array}_new")), vec![repeated.clone()]);
        self.apply(ExtractSubst { name: name.clone(), template: value.into(), parameters, within })?;
        self.copy_tile(&name, vec![repeated.clone()], Tag::Unroll).map(|_| Some(()))
    }

    pub fn unroll(&mut self, iname: &Name) -> Result<()> {
        let (length, size, is_counted) = self
            .analyze_nest(iname, |nest| Ok((trip_count(nest.top()), nest.size(), nest.top().while_flag.is_none())))?;
        if length.is_some_and(|length| (length as usize).saturating_mul(size) <= 20 * HEAVY_BODY) {
            return self.tag(iname, Tag::Unroll);
        }
        if size > HEAVY_BODY || !is_counted {
            return Ok(());
        }
        let (recurrences, streams, within) =
            self.analyze_nest(iname, |nest| Ok((recurrences(nest), streams(nest), ids_of(nest.statements))))?;
        let factor = self.pick(iname, "unroll", &[if recurrences.is_empty() { 8 } else { 16 }, 8, 4, 16, 1]);
        let mut rules = vec![];
        for place in streams.iter().take(if recurrences.is_empty() { 0 } else { MOST_STREAMS }) {
            rules.push(self.extract(&format!("{}_operand", place.variable), self.load(place), &within)?);
        }
        let (_, stretch) = self.split(iname, factor, Tag::For, Tag::Unroll)?;
        // A recurrence runs in registers, so that none of its steps waits for memory.
        for rule in rules {
            self.try_apply(|session| session.copy_tile(&rule, vec![stretch.clone()], Tag::Unroll).map(drop));
        }
        for variable in recurrences {
            let buffer = BufferArray {
                variable,
                buffer_inames: vec![stretch.clone()],
                default_tag: Tag::Unroll,
                within: within.clone(),
                ..BufferArray::default()
            };
            self.try_apply(|session| session.apply(buffer));
        }
        Ok(())
    }
}

/// The references that step through an array which the loop only reads.
pub(super) fn streams(nest: &Nest) -> IndexSet<Ref> {
    let is_stream = |place: &Ref| {
        let moving = place.subscripts.iter().filter(|at| at.uses_iname(&nest.top().iname)).count();
        let is_read_only = !nest.writes(&place.variable);
        moving == 1 && is_read_only && place.subscripts.iter().all(|at| nest.facts.is_static(at))
    };
    nest.references().filter(is_stream).collect()
}

/// The arrays that a loop writes and reads again a few elements further on, and touches nowhere else.
fn recurrences(nest: &Nest) -> Vec<Name> {
    let references: Vec<Ref> = nest.references().collect();
    let is_recurrence = |target: &&Ref| {
        let is_near = |other: &Ref| {
            target
                .subscripts
                .iter()
                .zip(&other.subscripts)
                .all(|(a, b)| (a.clone() - b).to_index().as_int().is_some_and(|gap| gap.abs() <= 2))
        };
        let mut others = references.iter().filter(|other| other.variable == target.variable);
        let moving = target.subscripts.iter().filter(|at| at.uses_iname(&nest.top().iname)).count();
        moving == 1
            && target.subscripts.iter().all(|at| nest.facts.is_static(at))
            && others.clone().all(is_near)
            && others.any(|other| other != *target)
    };
    let targets = nest.statements.iter().filter_map(|cursor| cursor.statement.target()).filter(is_recurrence);
    targets.map(|target| target.variable.clone()).collect::<indexmap::IndexSet<_>>().into_iter().collect()
}
