//! Decides, from the outside in, which loops the host runs and which nests become launches.

use super::nest::{Axis, Nest};
use super::session::{Session, any_id, outer_loops};

use crate::diag::Result;
use crate::ir::Name;
use crate::transform::MakeAtomic;

/// What stands around a nest.
#[derive(Clone, Copy, Default)]
pub(super) struct Setting {
    /// A serial loop walks along a matrix, so the nest runs often and each of its loops is as short as a side.
    pub is_in_sweep: bool,
    /// The nest is one diagonal of a recurrence: short, scattered in memory and waited for.
    pub is_in_wave: bool,
    /// The nest is a copy for some sizes already.
    pub is_specialised: bool,
    /// The arrays that the nest scatters into are too large to be gathered.
    pub is_ungathered: bool,
}

impl Session<'_> {
    pub fn schedule_all(&mut self) -> Result<()> {
        self.normalise()?;
        // A nest that cannot be studied stays serial.
        let mut pieces = vec![];
        for iname in outer_loops(&self.kernel.body) {
            pieces.extend(self.attempt(|session| session.cut_apart(&iname).map(Some)).into_iter().flatten());
        }
        for iname in self.bring_together(pieces) {
            self.try_apply(|session| session.place(&iname, Setting::default()));
        }
        if !self.machine.is_gpu {
            self.try_apply(Self::vectorise_leaves);
        }
        Ok(())
    }

    /// Saves passes over memory among consecutive nests. Returns the loops that are still to be placed.
    fn bring_together(&mut self, inames: Vec<Name>) -> Vec<Name> {
        let left = self.fuse_neighbours(inames);
        if !self.machine.is_gpu {
            return left;
        }
        let left = self.tile_with_producers(left);
        self.share_passes(left)
    }

    /// Schedules the nest of a loop. The loops around it are serial.
    pub fn place(&mut self, iname: &Name, setting: Setting) -> Result<()> {
        let free = self.analyze_nest(iname, |nest| nest.free_axes())?;
        let is_top_free = free.first().is_some_and(|axis| axis.iname == *iname);
        let is_wide = |axis: &Axis| !axis.is_short() && (axis.is_parallel() || is_top_free);
        let iterations = free.iter().try_fold(1, |all: i64, axis| all.checked_mul(axis.length?));
        let is_trifle = self
            .analyze_nest(iname, |nest| Ok(!nest.outer_loops().is_empty() && nest.loops().len() == free.len()))?
            && iterations.is_some_and(|count| count < 32);
        if !is_trifle && free.iter().any(is_wide) && self.try_apply(|session| session.map(iname, &free, setting)) {
            return Ok(());
        }
        let (inner, is_sweep) =
            self.analyze_nest(iname, |nest| Ok((nest.inner_axes(&[])?, walks_along_an_array(nest))))?;
        let has_inner_work = inner.iter().any(|axis| axis.iname != *iname);
        if !has_inner_work
            && !is_top_free
            && (self.scan(iname, setting) || (self.machine.is_gpu && self.tile_plane(iname)))
        {
            return Ok(());
        }
        if !has_inner_work
            && !is_top_free
            && let Some(wave) = self.attempt(|session| session.skew_into_waves(iname))
        {
            let setting = Setting { is_in_wave: true, is_in_sweep: false, ..setting };
            return if self.machine.is_gpu { self.place_children(&wave, setting) } else { Ok(()) };
        }
        if is_sweep && !self.machine.is_gpu && self.attempt(|session| session.block_elimination(iname)).is_some() {
            return Ok(());
        }
        self.place_children(iname, Setting { is_in_sweep: setting.is_in_sweep || is_sweep, ..setting })
    }

    fn place_children(&mut self, iname: &Name, setting: Setting) -> Result<()> {
        let children = self.analyze_nest(iname, |nest| Ok(outer_loops(&nest.top().body)))?;
        if children.is_empty() && self.machine.is_gpu {
            self.try_apply(|session| session.unroll(iname));
        }
        let children = if setting.is_in_sweep || setting.is_in_wave { children } else { self.bring_together(children) };
        children.iter().try_for_each(|child| self.place(child, setting))
    }

    fn map(&mut self, iname: &Name, free: &[Axis], setting: Setting) -> Result<()> {
        if let Some(contraction) = self.analyze_nest(iname, |nest| super::contraction::find(nest, free))? {
            let tiled = |session: &mut Self| match session.machine.is_gpu {
                true => session.tile_for_gpu(&contraction),
                false => session.tile_for_cpu(&contraction),
            };
            if self.try_apply(tiled) {
                return Ok(());
            }
        }
        if self.machine.is_gpu {
            self.map_for_gpu(iname, free, setting)
        } else {
            self.map_for_cpu(iname, free, setting)
        }
    }

    /// Makes the scattered updates of a loop atomic, before it is shared out.
    pub fn protect(&mut self, axis: &Axis) -> Result<()> {
        let scattered = axis.scattered();
        let statements = self.kernel.statements();
        let plain = statements
            .iter()
            .map(|cursor| cursor.statement)
            .filter(|statement| !statement.atomic && scattered.contains(&statement.id));
        let ids: Vec<Name> = plain.map(|statement| statement.id.clone()).collect();
        if ids.is_empty() { Ok(()) } else { self.apply(MakeAtomic { within: any_id(&ids) }) }
    }
}

/// Whether the top loop selects rows or columns of a written array, or bounds the loops inside, unlike a time loop.
fn walks_along_an_array(nest: &Nest) -> bool {
    let top = nest.top();
    let bounds_inner_loops = nest
        .loops()
        .iter()
        .flat_map(|found| found.upper.iter().chain([&found.lower]))
        .any(|bound| bound.uses_iname(&top.iname));
    let targets = nest
        .statements
        .iter()
        .filter_map(|cursor| cursor.statement.target())
        .filter(|target| target.subscripts.len() > 1);
    let is_long = nest.length(top).is_ok_and(|length| length.is_none_or(|length| length > 16));
    is_long && (bounds_inner_loops || targets.flat_map(|target| &target.subscripts).any(|at| at.uses_iname(&top.iname)))
}
