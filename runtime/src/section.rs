//! Array sections as strided sets of bytes.

use std::ops::Range;

use smallvec::SmallVec;

/// Runs of `run_bytes` contiguous bytes, one at each point of a grid that begins at `start`.
///
/// A section is never empty. Its axes go from the smallest stride to the largest, and its runs are disjoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    start: usize,
    run_bytes: usize,
    axes: SmallVec<Axis, 2>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub count: usize,
    /// In bytes.
    pub stride: usize,
}

/// `row_count` runs of `width` bytes, whose starts are `pitch` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rectangle {
    pub start: usize,
    pub width: usize,
    pub row_count: usize,
    pub pitch: usize,
}

impl Rectangle {
    /// The bytes from the start of the first row to the end of the last.
    pub fn get_span_bytes(&self) -> usize {
        (self.row_count - 1) * self.pitch + self.width
    }
}

pub(crate) fn intersect_ranges(first: &Range<usize>, second: &Range<usize>) -> Option<Range<usize>> {
    Some(first.start.max(second.start)..first.end.min(second.end)).filter(|common| !common.is_empty())
}

fn compute_gcd(first: usize, second: usize) -> usize {
    if second == 0 { first } else { compute_gcd(second, first % second) }
}

impl From<Range<usize>> for Section {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, run_bytes: range.len(), axes: SmallVec::new() }
    }
}

impl Section {
    /// Merges the axes that continue each other. They come in ascending order of stride, with positive counts.
    pub fn new(start: usize, element_bytes: usize, axes: impl IntoIterator<Item = Axis>) -> Self {
        let mut section = Self::from(start..start + element_bytes);
        for axis in axes.into_iter().filter(|axis| axis.count > 1) {
            match section.axes.last_mut() {
                None if axis.stride == section.run_bytes => section.run_bytes *= axis.count,
                Some(last) if axis.stride == last.count * last.stride => last.count *= axis.count,
                _ => section.axes.push(axis),
            }
        }
        section
    }

    /// Covers ascending, disjoint ranges. Those of one length at a constant distance share a section.
    pub(crate) fn from_runs(runs: impl IntoIterator<Item = Range<usize>>) -> Vec<Self> {
        let mut sections: Vec<Self> = vec![];
        for run in runs {
            match sections.last_mut().filter(|last| last.run_bytes == run.len()) {
                Some(last) if last.axes.is_empty() => last.axes.push(Axis { count: 2, stride: run.start - last.start }),
                Some(last) if run.start == last.start + last.axes[0].count * last.axes[0].stride => {
                    last.axes[0].count += 1
                }
                _ => sections.push(run.into()),
            }
        }
        sections
    }

    pub fn is_contiguous(&self) -> bool {
        self.axes.is_empty()
    }

    /// From the first byte to the last.
    pub fn get_span(&self) -> Range<usize> {
        let last_run = self.axes.iter().map(|axis| (axis.count - 1) * axis.stride).sum::<usize>();
        self.start..self.start + last_run + self.run_bytes
    }

    pub(crate) fn count_bytes(&self) -> usize {
        self.axes.iter().fold(self.run_bytes, |bytes, axis| bytes * axis.count)
    }

    /// The same shape, with the address `from` moved to `to`.
    pub(crate) fn rebase(&self, from: usize, to: usize) -> Self {
        Self { start: self.start.wrapping_sub(from).wrapping_add(to), ..self.clone() }
    }

    /// Whether this section is known to hold every byte of `other`.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        self == other
            || self.is_contiguous() && self.start <= other.start && other.get_span().end <= self.start + self.run_bytes
    }

    /// False only if the sections are disjoint.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        if intersect_ranges(&self.get_span(), &other.get_span()).is_none() {
            return false;
        }
        // Modulo a period that divides all outer strides, each section lies within the span of its inner axes.
        let split = |section: &Self, inner_rank: usize| {
            let (inner, outer) = section.axes.split_at(inner_rank);
            let width = section.run_bytes + inner.iter().map(|axis| (axis.count - 1) * axis.stride).sum::<usize>();
            (width, outer.iter().fold(0, |period, axis| compute_gcd(period, axis.stride)))
        };
        let are_separated = |(width, period), (other_width, other_period)| {
            let period = compute_gcd(period, other_period);
            let shift = (period > 0).then(|| (other.start % period + period - self.start % period) % period);
            shift.is_some_and(|shift| width <= shift && shift + other_width <= period)
        };
        !(0..=self.axes.len()).any(|rank| {
            (0..=other.axes.len()).any(|other_rank| are_separated(split(self, rank), split(other, other_rank)))
        })
    }

    /// The parts that lie within `range`.
    pub(crate) fn clip(&self, range: &Range<usize>) -> SmallVec<Self, 1> {
        let span = self.get_span();
        let Some(common) = intersect_ranges(&span, range) else { return SmallVec::new() };
        let Some((outer, inner)) = self.axes.split_last().filter(|_| common != span) else {
            return [if common == span { self.clone() } else { common.into() }].into();
        };
        // Along the outermost axis, only the first and the last slab that the range touches can be partial.
        let select = |slabs: Range<usize>| {
            let axes = inner.iter().copied().chain([Axis { count: slabs.len(), stride: outer.stride }]);
            Self::new(self.start + slabs.start * outer.stride, self.run_bytes, axes)
        };
        let [first, last] = [common.start, common.end - 1].map(|address| (address - self.start) / outer.stride);
        let mut parts = select(first..first + 1).clip(range);
        parts.extend((first + 1 < last).then(|| select(first + 1..last)));
        if first < last {
            parts.extend(select(last..last + 1).clip(range));
        }
        parts
    }

    /// A superset in which runs are joined wherever transferring the gaps is cheaper than skipping them.
    pub(crate) fn fill_small_gaps(&self) -> Self {
        let mut filled = self.clone();
        while let Some(axis) = filled.axes.first().filter(|axis| is_gap_small(filled.run_bytes, axis.stride)) {
            filled.run_bytes += (axis.count - 1) * axis.stride;
            filled.axes.remove(0);
        }
        filled
    }

    /// Disjoint rectangles that cover the section, in ascending order.
    pub(crate) fn iter_rectangles(&self) -> impl Iterator<Item = Rectangle> + '_ {
        let single_row = Axis { count: 1, stride: self.run_bytes };
        let (rows, outer) = self.axes.split_first().map_or((single_row, &[][..]), |(rows, outer)| (*rows, outer));
        (0..outer.iter().map(|axis| axis.count).product()).map(move |mut index: usize| {
            let mut start = self.start;
            for axis in outer {
                start += index % axis.count * axis.stride;
                index /= axis.count;
            }
            Rectangle { start, width: self.run_bytes, row_count: rows.count, pitch: rows.stride }
        })
    }

    pub(crate) fn iter_runs(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        self.iter_rectangles().flat_map(|Rectangle { start, width, row_count, pitch }| {
            (0..row_count).map(move |row| start + row * pitch..start + row * pitch + width)
        })
    }
}

/// Whether one contiguous copy of rows and their gaps is faster than a strided copy of the rows.
pub(crate) fn is_gap_small(width: usize, pitch: usize) -> bool {
    pitch - width <= (width / 4).max(64)
}

#[cfg(test)]
pub(crate) mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// A section of a 6 x 5 x 4 array of 2-byte elements at address 100.
    pub fn draw_section(rng: &mut ChaCha8Rng) -> Section {
        let mut start = 100;
        let axes = [(6usize, 2), (5, 12), (4, 60)].map(|(extent, stride)| {
            let (first, step) = (rng.random_range(0..extent), rng.random_range(1..3));
            start += first * stride;
            Axis { count: rng.random_range(1..=(extent - first).div_ceil(step)), stride: step * stride }
        });
        Section::new(start, 2, axes)
    }

    fn collect_bytes<'a>(sections: impl IntoIterator<Item = &'a Section>) -> BTreeSet<usize> {
        sections.into_iter().flat_map(Section::iter_runs).flatten().collect()
    }

    #[test]
    fn operations_agree_with_sets_of_bytes() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..3000 {
            let (first, second) = (draw_section(&mut rng), draw_section(&mut rng));
            let (first_bytes, second_bytes) = (collect_bytes([&first]), collect_bytes([&second]));
            assert_eq!(first.count_bytes(), first_bytes.len());
            assert!(first.may_overlap(&second) || first_bytes.is_disjoint(&second_bytes));
            assert!(!first.contains(&second) || first_bytes.is_superset(&second_bytes));
            assert!(collect_bytes([&first.fill_small_gaps()]).is_superset(&first_bytes));
            assert_eq!(collect_bytes(&Section::from_runs(first.iter_runs())), first_bytes);
            let range = second.get_span();
            assert_eq!(collect_bytes(&first.clip(&range)), first_bytes.range(range).copied().collect());
        }
    }

    #[test]
    fn interleaved_sections_do_not_overlap() {
        let block = |row: usize, column: usize| {
            let axes = [Axis { count: 2, stride: 8 }, Axis { count: 2, stride: 80 }, Axis { count: 9, stride: 800 }];
            Section::new(8 * row + 80 * column, 8, axes)
        };
        assert!(!block(0, 0).may_overlap(&block(2, 0)));
        assert!(!block(0, 0).may_overlap(&block(0, 2)));
        assert!(block(0, 0).may_overlap(&block(1, 1)));
    }
}
