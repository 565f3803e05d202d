//! Which side holds valid data for each byte of a kept array.
//!
//! A strided section has many runs, so a call only appends to a log, where it replaces the entry of the previous time
//! step. The log is applied to an interval map when a transfer needs the exact ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::section::{Section, intersect_ranges};

const MAX_LOG_LENGTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validity {
    Both,
    /// The original code has written the host's copy.
    Host,
    /// A kernel has written the device's copy.
    Device,
    /// A kernel may have written some elements of the device's copy.
    PartlyDevice,
}

#[derive(Clone, Default)]
pub struct ValidityMap {
    /// Disjoint intervals by their start, each with its end. Absent bytes are `Both`.
    intervals: BTreeMap<usize, (usize, Validity)>,
    /// Later changes, oldest first.
    log: Vec<(Section, Validity)>,
    /// By `Validity`, whether some interval may have it.
    may_be_in_intervals: [bool; 4],
}

impl ValidityMap {
    /// `PartlyDevice` does not replace `Device`.
    pub fn set(&mut self, section: Section, validity: Validity) {
        let is_superseded = |(earlier, earlier_validity): &(Section, Validity)| {
            section.contains(earlier) && (validity != Validity::PartlyDevice || *earlier_validity == validity)
        };
        self.log.retain(|entry| !is_superseded(entry));
        if validity != Validity::PartlyDevice
            && self.get_interval_span().is_some_and(|span| section.contains(&span.into()))
        {
            (self.intervals, self.may_be_in_intervals) = Default::default();
        }
        if validity != Validity::Both || !self.log.is_empty() || !self.intervals.is_empty() {
            self.log.push((section, validity));
        }
        if self.log.len() > MAX_LOG_LENGTH {
            self.apply_log();
        }
    }

    /// The parts of a section that have this validity.
    pub fn find_sections(&mut self, section: &Section, validity: Validity) -> Vec<Section> {
        let is_logged = self
            .log
            .iter()
            .any(|(logged, logged_validity)| *logged_validity == validity && logged.may_overlap(section));
        if !is_logged && !self.may_be_in_intervals[validity as usize] {
            return vec![];
        }
        if let Some((last, last_validity)) = self.log.last()
            && *last_validity == validity
            && validity != Validity::PartlyDevice
            && last.contains(section)
        {
            return vec![section.clone()];
        }
        self.apply_log();
        let parts =
            section.iter_runs().flat_map(|run| self.iter_intervals(run).filter(|(_, actual)| *actual == validity));
        Section::from_runs(parts.map(|(range, _)| range))
    }

    /// Records that no byte has this validity, which saves later searches for it.
    pub fn mark_absent(&mut self, validity: Validity) {
        self.apply_log();
        self.may_be_in_intervals[validity as usize] = false;
    }

    pub fn may_have(&self, validity: Validity) -> bool {
        self.may_be_in_intervals[validity as usize] || self.log.iter().any(|(_, logged)| *logged == validity)
    }

    fn get_interval_span(&self) -> Option<Range<usize>> {
        Some(*self.intervals.first_key_value()?.0..self.intervals.last_key_value()?.1.0)
    }

    /// The parts of the intervals that lie within `range`, in ascending order.
    fn iter_intervals(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, Validity)> {
        let earlier = self.intervals.range(..range.start).next_back();
        let candidates = earlier.into_iter().chain(self.intervals.range(range.clone()));
        candidates
            .filter_map(move |(start, (end, validity))| Some((intersect_ranges(&(*start..*end), &range)?, *validity)))
    }

    fn apply_log(&mut self) {
        for (section, validity) in std::mem::take(&mut self.log) {
            self.may_be_in_intervals[validity as usize] = true;
            for run in section.iter_runs() {
                let is_retained = |(_, old): &(Range<usize>, Validity)| {
                    (validity, *old) == (Validity::PartlyDevice, Validity::Device)
                };
                let retained: Vec<_> = self.iter_intervals(run.clone()).filter(is_retained).collect();
                [(run, validity)]
                    .into_iter()
                    .chain(retained)
                    .for_each(|(range, validity)| self.assign_interval(range, validity));
            }
        }
        if self.intervals.is_empty() {
            self.may_be_in_intervals = Default::default();
        }
    }

    fn assign_interval(&mut self, range: Range<usize>, validity: Validity) {
        // Neighbors of the same validity are absorbed, and others are trimmed.
        let (mut merged, mut remainders) = (range.clone(), vec![]);
        while let Some((&start, &(end, old))) =
            self.intervals.range(..=range.end).next_back().filter(|(_, (end, _))| *end >= range.start)
        {
            self.intervals.remove(&start);
            if old == validity {
                merged = merged.start.min(start)..merged.end.max(end);
            } else {
                remainders.extend(
                    [start..range.start, range.end..end]
                        .into_iter()
                        .filter(|part| !part.is_empty())
                        .map(|part| (part, old)),
                );
            }
        }
        let parts = remainders.into_iter().chain((validity != Validity::Both).then_some((merged, validity)));
        self.intervals.extend(parts.map(|(part, validity)| (part.start, (part.end, validity))));
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::Validity::*;
    use super::*;
    use crate::section::tests::draw_section;

    #[test]
    fn the_map_agrees_with_an_array_of_states() {
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        for query_probability in [0.01, 0.3] {
            let (mut map, mut states) = (ValidityMap::default(), [Both; 400]);
            for _ in 0..4000 {
                let section = if rng.random_bool(0.01) { (100..340).into() } else { draw_section(&mut rng) };
                let validity = [Both, Host, Device, PartlyDevice][rng.random_range(0..4)];
                let bytes = section.iter_runs().flatten();
                if validity != Both && rng.random_bool(query_probability) {
                    let actual = map.find_sections(&section, validity);
                    let actual: Vec<usize> = actual.iter().flat_map(Section::iter_runs).flatten().collect();
                    assert_eq!(actual, bytes.filter(|byte| states[*byte] == validity).collect::<Vec<_>>());
                } else {
                    for byte in
                        bytes.filter(|byte| (validity, states[*byte]) != (PartlyDevice, Device)).collect::<Vec<_>>()
                    {
                        states[byte] = validity;
                    }
                    map.set(section.clone(), validity);
                }
            }
        }
    }
}
