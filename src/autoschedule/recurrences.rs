//! Loops that look serial but are not: searches for an extreme value, and running sums.

use super::cancellation::observes_rounding;
use super::session::Session;
use super::structure::Setting;
use crate::ir::Name;
use crate::transform::{ReduceSearch, ScanIname};

impl Session<'_> {
    /// Turns each search into reductions, at the outermost loop that allows it.
    pub fn reduce_searches(&mut self) {
        // A CPU gains more from vector code than from one pass, and a device may lack double precision.
        let has_doubles = self.kernel.arguments().any(|variable| variable.ty == crate::ir::Type::F64);
        let passes: &[bool] = if self.machine.is_gpu && has_doubles { &[true, false] } else { &[false] };
        for iname in self.kernel.inames() {
            while self.kernel.is_search(&iname)
                && !self.has_enough_lanes_outside(&iname)
                && passes.iter().any(|one_pass| {
                    self.try_apply(|session| session.apply(ReduceSearch { iname: iname.clone(), one_pass: *one_pass }))
                })
            {}
        }
    }

    /// Whether a loop has long loops inside, and a long loop around it that lanes can share.
    fn has_enough_lanes_outside(&self, iname: &Name) -> bool {
        let around = self.analyze_nest(iname, |nest| {
            let has_work = nest.top().body.iter().any(|node| node.any(&super::normalise::is_long_loop));
            Ok(nest.outer_loops().last().filter(|_| has_work).map(|found| found.iname.clone()))
        });
        let Ok(Some(outer)) = around else { return false };
        let is_wide = |axis: &super::nest::Axis| axis.iname == outer && axis.length.is_none();
        self.analyze_nest(&outer, |nest| Ok(nest.free_axes()?.iter().any(is_wide))).unwrap_or(false)
    }

    /// Whether the loop was a running sum, and is now a parallel scan.
    pub fn scan(&mut self, iname: &Name, setting: Setting) -> bool {
        let updates = self.kernel.find_scan_updates(iname);
        if updates.is_empty()
            || updates.iter().any(|update| observes_rounding(&self.kernel, iname, update))
            || (setting.is_in_sweep && !self.machine.is_gpu)
        {
            return false;
        }
        let before = self.kernel.clone();
        let with_at_most = |session: &mut Self, most_items: i64| {
            let mut scan = ScanIname { iname: iname.clone(), ..session.machine.scan() };
            if setting.is_in_sweep {
                scan.rounds = 0;
            } else if session.machine.is_gpu {
                scan.items = session.pick(iname, "items", &[scan.items, 5, 7, 11, 15]);
                scan.rounds = session.pick(iname, "rounds", &[scan.rounds, 1, 2, 8, 16]);
            }
            session.apply(ScanIname { items: scan.items.min(most_items), ..scan })?;
            // The step leaves the loop's other dependences for lowering to prove.
            session.require_lowerable(&before)
        };
        // Several running values, or wide ones, need smaller tiles to fit in local memory.
        [i64::MAX, 3].into_iter().any(|most_items| self.try_apply(|session| with_at_most(session, most_items)))
    }
}

impl super::Machine {
    /// The sizes of a scan that suit the device.
    pub fn scan(&self) -> ScanIname {
        match self.is_gpu {
            true => ScanIname { lanes: self.max_lanes.min(256), ..ScanIname::default() },
            false => ScanIname { lanes: 1, items: 8, rounds: 4096, ..ScanIname::default() },
        }
    }
}
