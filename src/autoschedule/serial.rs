//! Finds parallelism in loops that have none as they stand.

use super::nest::Nest;
use super::session::Session;
use crate::analysis::Formula;
use crate::diag::Result;
use crate::ir::{Expr, Linear, Loop, Name};
use crate::transform::{AffineMapInames, SplitIndexSet};

impl Session<'_> {
    /// When only one iteration of a loop exchanges data with the others, as at a pivot row, gives it and the
    /// iterations on either side loops of their own.
    pub fn split_at_pivot(&mut self, iname: &Name) -> Result<Option<Vec<Name>>> {
        let Some(pivot) = self.analyze_nest(iname, find_pivot)? else { return Ok(None) };
        let mut pieces = vec![iname.clone()];
        for (at, role) in [(pivot.clone(), "pivot"), ((pivot + 1).to_index(), "after")] {
            let rest = self.kernel.fresh_name(&format!("{iname}_{role}"));
            self.apply(SplitIndexSet {
                iname: pieces[pieces.len() - 1].clone(),
                at: at.into(),
                new_iname: Some(rest.clone()),
            })?;
            pieces.push(rest);
        }
        Ok(Some(pieces))
    }

    /// Whether the nest is a recurrence over a plane, and now runs in diagonals of tiles.
    pub fn tile_plane(&mut self, iname: &Name) -> bool {
        let is_plane = |nest: &Nest| {
            nest.common_loops().len() == 2
                && nest.loops()[2..].iter().all(|found| crate::analysis::trip_count(found).is_some())
        };
        let wave = self.analyze_nest(iname, |nest| if is_plane(nest) { find_wave(nest) } else { Ok(None) });
        let Ok(Some((loops, factors))) = wave else { return false };
        factors == [1, 1] && self.pick(iname, "tiled", &[1, 0]) == 1 && self.tile_waves(&loops[0], &loops[1])
    }

    /// Puts a loop over diagonals around a nest whose iterations on one diagonal are independent.
    pub fn skew_into_waves(&mut self, iname: &Name) -> Result<Option<Name>> {
        let Some((mut loops, mut factors)) = self.analyze_nest(iname, find_wave)? else { return Ok(None) };
        if !self.machine.is_gpu && self.analyze_nest(iname, |nest| Ok(nest.loops().len()))? > loops.len() {
            return Ok(None);
        }
        // A CPU has work enough in a few rows of the innermost plane.
        let kept = if self.machine.is_gpu { 0 } else { loops.len() - 2 };
        let (loops, factors) = (loops.split_off(kept), factors.split_off(kept));
        let (wave, innermost) = (self.kernel.fresh_name("wave"), loops[loops.len() - 1].clone());
        let sum = loops
            .iter()
            .zip(factors)
            .fold(Expr::index(0), |sum, (iname, factor)| sum + Expr::iname(iname.clone()) * factor);
        let equations = vec![Expr::iname(wave.clone()).equals(sum.to_index()).into()];
        self.apply(AffineMapInames { old_inames: vec![innermost], new_inames: vec![wave.clone()], equations })?;
        match self.machine.is_gpu {
            true => self.prioritize([&wave].into_iter().chain(&loops[..loops.len() - 1]))?,
            false => self.interleave_rows(&loops[0], &wave)?,
        }
        Ok(Some(wave))
    }
}

fn find_pivot(nest: &Nest) -> Result<Option<Expr>> {
    let top = nest.top();
    let counter = Expr::iname(top.iname.clone());
    let references: Vec<_> = nest.references().collect();
    let mut candidates: Vec<Expr> = vec![];
    let mut seen = rustc_hash::FxHashSet::default();
    for target in nest.statements.iter().filter_map(|cursor| cursor.statement.target()) {
        for other in references.iter().filter(|other| other.variable == target.variable) {
            let pairs = target.subscripts.iter().zip(&other.subscripts).flat_map(|(a, b)| [(a, b), (b, a)]);
            let pairs = pairs.filter(|pair| pair.0.as_int().is_none() && seen.insert(*pair));
            for (moving, fixed) in pairs.filter(|(moving, _)| Linear::from_expr(moving).coefficient(&counter) == 1) {
                let meeting = (fixed.clone() - moving + &counter).to_index();
                let is_known = nest.facts.is_static(&meeting)
                    && nest.loops().iter().all(|found| !meeting.uses_iname(&found.iname));
                candidates.extend((is_known && !candidates.contains(&meeting)).then_some(meeting));
            }
        }
    }
    let is_long = || nest.length(top).is_ok_and(|length| length.is_none_or(|length| length > 16));
    if candidates.is_empty()
        || top.while_flag.is_some()
        || !is_long()
        || !nest.dependences.classify_loop(top, &|_| true)?.is_serial()
    {
        return Ok(None);
    }
    for pivot in candidates {
        let elsewhere = nest.dependences.find(&|_, _| true, &|found| nest.is_outer(found), |conflict| {
            let earlier = Formula::precedes(&conflict.get_counter_pairs(&[top]), false);
            let off_pivot =
                [0, 1].map(|side| conflict.system.translate_condition(&counter.clone().differs(&pivot), side));
            let matters = !conflict.first.commutes_with(conflict.second);
            Ok((matters && conflict.system.is_feasible_with(&Formula::all(off_pivot.into_iter().chain([earlier])))?)
                .then_some(()))
        })?;
        if elsewhere.is_none() {
            return Ok(Some(pivot));
        }
    }
    Ok(None)
}

/// The smallest factors for the common loops such that every dependence leads to a later diagonal.
fn find_wave(nest: &Nest) -> Result<Option<(Vec<Name>, Vec<i64>)>> {
    const LARGEST_FACTOR: i64 = 8;
    let loops = nest.common_loops();
    let is_plain =
        |found: &&Loop| found.while_flag.is_none() && found.upper.iter().all(|upper| nest.facts.is_static(upper));
    let long =
        loops.iter().filter(|found| nest.length(found).is_ok_and(|length| length.is_none_or(|length| length >= 64)));
    if long.count() < 2 || loops.len() > 4 || !loops.iter().all(is_plain) {
        return Ok(None);
    }
    // A dependence that a loop carries is unaffected by the factors of the loops outside it.
    let mut factors = vec![1; loops.len()];
    for level in (0..loops.len() - 1).rev() {
        let is_fixed =
            |found: &Loop| nest.is_outer(found) || loops[..level].iter().any(|outer| outer.iname == found.iname);
        loop {
            let too_soon = nest.dependences.find(&|_, _| true, &is_fixed, |conflict| {
                let iterations = conflict.get_counter_pairs(&loops[level..]);
                let advance = iterations
                    .iter()
                    .zip(&factors[level..])
                    .fold(crate::poly::Affine::default(), |sum, ((a, b), factor)| {
                        sum + (b.clone() - a) * i128::from(*factor)
                    });
                let broken = Formula::all([Formula::precedes(&iterations[..1], false), Formula::at_most(advance, 0)]);
                Ok((!conflict.first.commutes_with(conflict.second) && conflict.system.is_feasible_with(&broken)?)
                    .then_some(()))
            })?;
            match too_soon {
                None => break,
                Some(()) if factors[level] == LARGEST_FACTOR => return Ok(None),
                Some(()) => factors[level] += 1,
            }
        }
    }
    Ok(Some((loops.iter().map(|found| found.iname.clone()).collect(), factors)))
}
