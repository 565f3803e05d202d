//! The transforms that put the Fortran loops on a device.

use crate::diag::Result;
use crate::ir::{Kernel, Tag, Value};
use crate::runtime::{DeviceInfo, DeviceKind};
use crate::transform::SplitIname;

/// Choices that change the speed and the rounding, and nothing else. What is `None` follows from the row lengths and
/// the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    /// The lanes of a group.
    pub lanes: Option<usize>,
    /// How many rows each lane takes.
    pub rounds: Option<usize>,
    /// How many entries of a row a lane loads at once, up to 16.
    pub batch: Option<usize>,
    /// The most entries of one piece of a row, up to 127. If no row has more, none is cut.
    pub piece_length: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub lanes: usize,
    rounds: usize,
}

impl Schedule {
    /// For loops over about this many rows.
    pub fn new(info: &DeviceInfo, rows: usize, tuning: &Tuning) -> Self {
        let is_gpu = info.kind == DeviceKind::Gpu;
        let lanes = tuning.lanes.unwrap_or(if is_gpu { 256 } else { 1 }).clamp(1, info.max_work_group_size.min(1024));
        // Few groups leave few partial sums to combine; many keep every unit busy to the end.
        let filling = rows / (lanes * info.compute_units.max(1) * 16);
        let rounds = if is_gpu { filling.clamp(1, 2) } else { 2048 };
        Self { lanes, rounds: tuning.rounds.unwrap_or(rounds).clamp(1, 1 << 16) }
    }

    /// Loops are known by their Fortran variables, which get a suffix where several loops share one.
    pub fn apply(self, kernel: &Kernel) -> Result<Kernel> {
        let bounds = kernel.arguments().filter_map(|argument| match &*argument.name {
            name if name.contains("_lower_") => Some((name, Value::Int(0))),
            name if name.ends_with("values_extent_0") || name.ends_with("columns_extent_0") => {
                Some((name, Value::Int(32)))
            }
            _ => None,
        });
        let mut kernel = kernel.fix_parameters(bounds)?;
        for iname in kernel.inames() {
            kernel = match iname.split('_').next() {
                Some("row") => self.spread(&kernel, &iname, self.rounds)?,
                Some("piece") => self.spread(&kernel, &iname, if self.lanes > 1 { 1 } else { self.rounds })?,
                Some("turn") if self.lanes > 1 => kernel.split_iname_with(&iname, 8, |split| split.inner_tag("unr"))?,
                Some("heavy") => kernel.tag_inames(&format!("{iname}:g.0"))?,
                Some("share") if self.lanes > 1 => kernel.tag_inames(&format!("{iname}:l.0"))?,
                Some("member") => kernel.tag_inames(&format!("{iname}:unr"))?,
                _ => kernel,
            };
        }
        Ok(kernel)
    }

    /// Gives each group consecutive iterations, and deals those out to its lanes.
    fn spread(self, kernel: &Kernel, iname: &str, rounds: usize) -> Result<Kernel> {
        let (size, outer_tag) = ((self.lanes * rounds) as i64, Some(Tag::Group(0)));
        let step = SplitIname { iname: iname.into(), size, outer_tag, ..SplitIname::default() };
        let (kernel, handles) = kernel.apply_with_handles(&step.into())?;
        let [_, inner] = handles.expect_loops()?;
        match (self.lanes, rounds) {
            (1, _) => Ok(kernel),
            (_, 1) => kernel.tag_inames(&format!("{inner}:l.0")),
            (lanes, _) => kernel.split_iname_with(&inner, lanes as i64, |split| split.inner_tag("l.0")),
        }
    }
}
