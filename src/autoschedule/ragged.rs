//! Maps rows whose lengths are data, as in a sparse matrix: a few lanes for a short row, a small group for a longer
//! one, and several groups for the longest.

use super::nest::Axis;
use super::session::{Session, outer_loops};
use crate::diag::Result;
use crate::ir::{Expr, Name, Tag};
use crate::transform::{ScanIname, SplitByLength, SplitIndexSet};

/// With fewer rows, the launches that sort them would take longer than the rows.
const FEWEST_ROWS: i64 = 1 << 14;
/// This many of the longest rows get several groups each. Any further ones fill the device with one.
const MAX_SHARED_ROWS: i64 = 1024;

impl Session<'_> {
    /// Gives the nest a copy for many rows, which sorts them by length, and maps that.
    pub fn branch_to_sorted_rows(&mut self, rows: &Axis, entries: &Axis) -> Result<()> {
        let short = self.pick(&entries.iname, "short", &[32, 16, 64, 128]);
        let limits = vec![short, self.pick(&entries.iname, "long", &[8192, 4096, 2048, 32768])];
        let count = self.analyze_nest(&rows.iname, |nest| nest.run_time_length())?;
        let rows = self.specialise(&rows.iname, &count.lt(FEWEST_ROWS))?;
        let inner = self.ragged_loop_in(&rows)?;
        let new = self.new_loops(SplitByLength { iname: rows.clone(), inner: inner.iname.clone(), limits })?;
        let is_outermost = |iname: &&Name| {
            self.analyze_nest(iname, |nest| Ok(nest.outer_loops().iter().all(|found| !new.contains(&found.iname))))
        };
        let tops: Vec<Name> = new.iter().filter(|iname| is_outermost(iname).unwrap_or(false)).cloned().collect();
        let [listing, long, medium] = &tops[..] else {
            return Err(crate::transform::refusal(format!(
                "expected 3 outer loops from split_by_length on `{rows}`, found {}",
                tops.len()
            )));
        };
        // The tiles of both counts must fit in the smallest local memory.
        self.apply(ScanIname { iname: listing.clone(), items: 3, rounds: 12, ..self.machine.scan() })?;

        let (at, new_iname) = (Expr::index(MAX_SHARED_ROWS).into(), None);
        let further = self.new_loops(SplitIndexSet { iname: long.clone(), at, new_iname })?;
        self.map_shared_rows(long)?;
        self.map_listed_rows(&further[0], &[self.machine.max_lanes.min(256)], 1 << 10)?;
        self.map_listed_rows(medium, &[64, 32, 16], 1 << 16)?;
        let lanes = self.pick(&inner.iname, "lanes", &[4, 2, 8, 16]);
        self.split(&rows, 128 / lanes, Tag::Group(0), Tag::WorkItem(1))?;
        self.share_among_lanes(&inner, lanes, 0)
    }

    fn ragged_loop_in(&self, rows: &Name) -> Result<Axis> {
        self.analyze_nest(rows, |nest| {
            let direct = outer_loops(&nest.top().body);
            let found = nest.inner_axes(&[])?.into_iter().find(|axis| axis.is_ragged && direct.contains(&axis.iname));
            found.ok_or_else(|| crate::transform::refusal("the rows have no loop to share"))
        })
    }

    /// A fixed number of groups takes the rows in turn, so that the host need not wait to learn how many there are.
    fn map_listed_rows(&mut self, rows: &Name, lanes: &[i64], groups: i64) -> Result<()> {
        let entries = self.ragged_loop_in(rows)?;
        let lanes = self.pick(&entries.iname, "lanes", lanes);
        let (rounds, group) = self.split(rows, groups, Tag::For, Tag::Group(0))?;
        self.prioritize([&group, &rounds])?;
        self.share_among_lanes(&entries, lanes, 0)
    }

    /// The groups of a row take its stretches in turn.
    fn map_shared_rows(&mut self, rows: &Name) -> Result<()> {
        let entries = self.ragged_loop_in(rows)?;
        self.protect(&entries)?;
        let (lanes, groups) = (self.machine.max_lanes.min(256), self.pick(&entries.iname, "groups", &[64, 16, 32, 8]));
        self.tag(rows, Tag::Group(1))?;
        let (stretches, stretch) = self.split(&entries.iname, 4 * lanes, Tag::For, Tag::For)?;
        let (rounds, group) = self.split(&stretches, groups, Tag::For, Tag::Group(0))?;
        let (repeated, lane) = self.split(&stretch, lanes, Tag::Unroll, Tag::WorkItem(0))?;
        self.prioritize([&group, &lane, &rounds, &repeated])
    }
}
