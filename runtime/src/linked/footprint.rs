//! The sections of its arguments that one call accesses.

use std::ops::Range;

use smallvec::SmallVec;

use super::description::{Access, AccessKind, ArrayDescription};
use crate::plan::ExprId;
use crate::section::{Axis, Section};

/// More elements than any array has.
pub const UNBOUNDED_LENGTH: i64 = 1 << 56;
/// Boxes that need not be exact are merged if that adds at most this many elements, or an eighth.
const MERGE_SLACK: i128 = 64;

/// Offsets are in bytes from the array's first element.
pub struct ArrayFootprint {
    pub argument: usize,
    pub element_bytes: usize,
    /// Elements. A lower bound unless `is_length_known`.
    pub length: usize,
    pub is_length_known: bool,
    /// What has to be valid before the call.
    pub inputs: Vec<Section>,
    pub outputs: Vec<Output>,
    /// From the first accessed byte to the last. Empty if there is none.
    pub span: Range<usize>,
}

pub struct Output {
    pub section: Section,
    /// Every element is written. Otherwise the section is also among the inputs.
    pub is_exact: bool,
}

impl ArrayFootprint {
    pub fn get_bytes(&self) -> usize {
        self.length * self.element_bytes
    }

    pub fn iter_accessed(&self) -> impl Iterator<Item = &Section> + Clone {
        self.inputs.iter().chain(self.outputs.iter().map(|output| &output.section))
    }

    pub fn has_inexact_output(&self) -> bool {
        self.outputs.iter().any(|output| !output.is_exact)
    }

    /// `evaluate` gives `None` for a value that the host does not know. `measure` is asked for the length of an
    /// assumed-size array that data may make longer than its description says. `None` if the sizes overflow.
    pub fn compute(
        array: &ArrayDescription,
        element_bytes: usize,
        evaluate: &dyn Fn(ExprId) -> Option<i64>,
        measure: &mut dyn FnMut() -> Option<i64>,
    ) -> Option<Self> {
        let extents = array.leading_extents.iter().map(|extent| Some(evaluate(*extent)?.max(0)));
        let mut extents: SmallVec<i64, 4> = extents.collect::<Option<_>>()?;
        let slab_length = extents.iter().try_fold(1i64, |product, extent| product.checked_mul(*extent))?.max(1);
        extents.push(UNBOUNDED_LENGTH / slab_length);
        let mut boxes: Vec<_> =
            array.accesses.iter().filter_map(|access| evaluate_access(access, &extents, evaluate)).collect();

        let declared_length = evaluate(array.length)?.max(0);
        let exceeds_length = |(_, part): &(AccessKind, IndexBox)| part.get_offset(1, &extents) >= declared_length;
        let length =
            if array.may_reach_further && boxes.iter().any(exceeds_length) { measure() } else { Some(declared_length) };
        let (is_length_known, length) = (length.is_some(), length.unwrap_or(declared_length.max(1)));
        let bytes = (length < UNBOUNDED_LENGTH).then(|| length as usize * element_bytes)?;
        boxes.retain_mut(|(_, part)| part.limit_last_axis((length + slab_length - 1) / slab_length));

        let select = |kinds: &'static [AccessKind]| {
            boxes.iter().filter(|(kind, _)| kinds.contains(kind)).map(|(_, part)| part.clone())
        };
        let exact = merge_boxes(select(&[AccessKind::MustWrite, AccessKind::Initialize]), true);
        let inexact = merge_boxes(
            select(&[AccessKind::MayWrite]).filter(|part| !exact.iter().any(|outer| outer.contains(part))),
            false,
        );
        let exposed_reads = select(&[AccessKind::Read])
            .filter(|part| !select(&[AccessKind::Initialize]).any(|outer| outer.contains(part)));
        let inputs = merge_boxes(exposed_reads.chain(inexact.iter().cloned()), false);

        let convert = |part: &IndexBox| part.to_section(&extents, element_bytes).clip(&(0..bytes));
        let convert_outputs = |parts: &[IndexBox], is_exact| -> Vec<Output> {
            parts.iter().flat_map(convert).map(|section| Output { section, is_exact }).collect()
        };
        let (inputs, mut outputs) = (inputs.iter().flat_map(convert).collect(), convert_outputs(&inexact, false));
        outputs.extend(convert_outputs(&exact, true));
        let mut footprint = Self {
            argument: array.argument,
            element_bytes,
            length: length as usize,
            is_length_known,
            inputs,
            outputs,
            span: 0..0,
        };
        let spans = footprint.iter_accessed().map(Section::get_span);
        footprint.span = spans.reduce(|hull, span| hull.start.min(span.start)..hull.end.max(span.end)).unwrap_or(0..0);
        Some(footprint)
    }
}

/// The first and last subscript along each axis. It is never empty.
#[derive(Clone)]
struct IndexBox(SmallVec<[i64; 2], 4>);

/// `None` if the access does not happen. An unknown value widens the box, and makes a write inexact.
fn evaluate_access(
    access: &Access,
    extents: &[i64],
    evaluate: &dyn Fn(ExprId) -> Option<i64>,
) -> Option<(AccessKind, IndexBox)> {
    let mut is_exact = true;
    for condition in &access.conditions {
        match evaluate(*condition) {
            Some(0) => return None,
            value => is_exact &= value.is_some(),
        }
    }
    let ranges = access.ranges.iter().zip(extents).map(|(range, extent)| {
        let range = range.and_then(|[first, last]| Some([evaluate(first)?, evaluate(last)?]));
        is_exact &= range.is_some();
        let [first, last] = range.map_or([0, extent - 1], |[first, last]| [first.max(0), last.min(extent - 1)]);
        (first <= last).then_some([first, last])
    });
    let part = IndexBox(ranges.collect::<Option<_>>()?);
    Some((if is_exact || access.kind == AccessKind::Read { access.kind } else { AccessKind::MayWrite }, part))
}

impl IndexBox {
    /// The offset of the first element for `end` 0, and of the last for 1.
    fn get_offset(&self, end: usize, extents: &[i64]) -> i64 {
        self.0.iter().zip(extents).rev().fold(0, |offset, (range, extent)| offset * extent + range[end])
    }

    /// False if nothing remains.
    fn limit_last_axis(&mut self, extent: i64) -> bool {
        self.0.last_mut().is_none_or(|[first, last]| {
            *last = (extent - 1).min(*last);
            first <= last
        })
    }

    fn combine(&self, other: &Self, combine_ranges: fn(&[i64; 2], &[i64; 2]) -> [i64; 2]) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(first, second)| combine_ranges(first, second)).collect())
    }

    fn compute_hull(&self, other: &Self) -> Self {
        self.combine(other, |first, second| [first[0].min(second[0]), first[1].max(second[1])])
    }

    fn count_elements(&self) -> i128 {
        self.0.iter().map(|[first, last]| i128::from(last - first + 1).max(0)).product()
    }

    fn count_common_elements(&self, other: &Self) -> i128 {
        self.combine(other, |first, second| [first[0].max(second[0]), first[1].min(second[1])]).count_elements()
    }

    fn contains(&self, other: &Self) -> bool {
        self.count_common_elements(other) == other.count_elements()
    }

    fn to_section(&self, extents: &[i64], element_bytes: usize) -> Section {
        let axes = self.0.iter().zip(extents).scan(element_bytes, |stride, ([first, last], extent)| {
            let axis = Axis { count: (last - first + 1) as usize, stride: *stride };
            *stride = stride.saturating_mul(*extent as usize);
            Some(axis)
        });
        Section::new(self.get_offset(0, extents) as usize * element_bytes, element_bytes, axes)
    }
}

/// Replaces boxes by their hull where that is their union or, unless `is_exact`, little more.
fn merge_boxes(boxes: impl Iterator<Item = IndexBox>, is_exact: bool) -> Vec<IndexBox> {
    let can_merge = |first: &IndexBox, second: &IndexBox| {
        let union = first.count_elements() + second.count_elements() - first.count_common_elements(second);
        first.compute_hull(second).count_elements() <= union + if is_exact { 0 } else { (union / 8).max(MERGE_SLACK) }
    };
    let mut merged: Vec<IndexBox> = vec![];
    for mut part in boxes {
        while let Some(index) = merged.iter().position(|other| can_merge(&part, other)) {
            part = part.compute_hull(&merged.swap_remove(index));
        }
        merged.push(part);
    }
    merged
}
