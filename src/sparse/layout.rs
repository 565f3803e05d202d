//! The device storage format: sliced ELLPACK with a slice height of 32.
//!
//! One work-item multiplies one *segment* of a row. 32 segments form a slice, which is stored column-major, so that the
//! loads of adjacent work-items coalesce.
//!
//! If rows are short and of similar length, each row is one segment, and columns are stored relative to the diagonal in
//! the narrowest sufficient integer type. If those offsets form few distinct *patterns*, as in a stencil, each row
//! stores only the index of its pattern.
//!
//! Otherwise rows are *split*: the entries of a row are distributed cyclically over its segments, segments of equal
//! length are stored together, and a second launch sums the segments of each row. A *heavy* row has so many segments
//! that a whole work-group sums them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::host::HostMatrix;
use super::scalar::Scalar;
use super::schedule::Tuning;
use crate::diag::{Error, ErrorKind, Result};
use crate::runtime::{Device, DeviceArray, DeviceInfo, DeviceKind, Element};

const SLICE_HEIGHT: usize = 32;
/// Lengths and counts are stored in one signed byte.
const MAX_SEGMENT_LENGTH: usize = i8::MAX as usize;
/// A row with more segments than this is heavy.
const MAX_LIGHT_ROW_SEGMENTS: usize = 32;
/// Split rows are sorted by length in windows of this many rows, which tend to read the same part of the vector.
const SORT_WINDOW_ROWS: usize = 1 << 14;
/// The maximum total length of all patterns, chosen to fit the L1 cache.
const MAX_PATTERN_OFFSETS: usize = 1 << 13;
/// The default and maximum number of entries whose loads are issued together.
const DEFAULT_BATCH: usize = 4;
const MAX_BATCH: usize = 16;

/// The properties of a layout that the generated code depends on.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub is_split: bool,
    pub has_patterns: bool,
    pub column_bytes: usize,
    pub batch: usize,
}

#[derive(Debug)]
pub struct Layout {
    pub form: Form,
    pub segments: usize,
    pub heavy_rows: usize,
    /// The arrays, by their names in matrix.F90.
    pub arrays: Vec<(&'static str, DeviceArray)>,
}

/// Every `stride`th entry of a row, from `first` on.
#[derive(Clone, Copy)]
struct Segment {
    row: u32,
    first: u32,
    stride: u32,
}

impl Segment {
    fn entries<T: Scalar>(self, matrix: &HostMatrix<T>) -> impl ExactSizeIterator<Item = &(u32, T)> {
        matrix.row(self.row as usize)[self.first as usize..].iter().step_by(self.stride as usize)
    }
}

impl Layout {
    pub fn new<T: Scalar>(device: &Device, matrix: &HostMatrix<T>, tuning: &Tuning) -> Result<Self> {
        let rows = matrix.shape().0;
        let (mut arrays, mut heavy_rows) = (vec![], 0);
        let max_length = (0..rows).map(|row| matrix.row(row).len()).max().unwrap_or(0);
        let split_length = match tuning.piece_length {
            Some(length) => (max_length > length.min(MAX_SEGMENT_LENGTH)).then_some(length),
            None => choose_split_length(matrix, device.info()),
        };
        let segments: Vec<Segment> = match split_length {
            None => (0..rows as u32).map(|row| Segment { row, first: 0, stride: 1 }).collect(),
            Some(length) => {
                let split = SplitRows::of(matrix, length.clamp(1, MAX_SEGMENT_LENGTH));
                heavy_rows = split.heavy_firsts.len();
                arrays.push(("counts", device.upload_slice(&split.counts)?));
                arrays.push(("firsts", device.upload_slice(&split.firsts)?));
                arrays.push(("heavy_counts", device.upload_slice(&split.heavy_counts)?));
                arrays.push(("heavy_firsts", device.upload_slice(&split.heavy_firsts)?));
                split.segments
            }
        };
        let lengths: Vec<i8> = segments.iter().map(|segment| segment.entries(matrix).len() as i8).collect();
        let (mut starts, mut depth) = (vec![], 0);
        for slice in lengths.chunks(SLICE_HEIGHT) {
            starts.push(depth as i32);
            depth += slice.iter().max().map_or(0, |max_length| *max_length as usize);
        }
        if depth.max(segments.len()) > 1 << 30 {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("a matrix of {} entries exceeds the limit of 2^30 segments or slice columns", matrix.nnz()),
            ));
        }
        let slices = Slices { device, matrix, segments: &segments, starts: &starts, depth };
        let patterns = split_length.is_none().then(|| find_patterns(matrix)).flatten();
        let mut column_bytes = 4;
        if let Some((patterns, offsets)) = &patterns {
            arrays.extend([("patterns", device.upload_slice(patterns)?), ("offsets", device.upload_slice(offsets)?)]);
        } else {
            let columns = slices.columns(split_length.is_some())?;
            column_bytes = columns.ty().bytes();
            arrays.extend([("columns", columns), ("lengths", device.upload_slice(&lengths)?)]);
        }
        // In short rows, batching costs more in registers than it hides in latency. In split rows, it repeats too many
        // loads.
        let is_long = device.info().kind == DeviceKind::Gpu && split_length.is_none() && max_length > 2 * DEFAULT_BATCH;
        let batch = if is_long { DEFAULT_BATCH } else { 1 };
        let batch = tuning.batch.unwrap_or(batch).clamp(1, MAX_BATCH);
        let form = Form { is_split: split_length.is_some(), has_patterns: patterns.is_some(), column_bytes, batch };
        arrays.push(("values", slices.upload(|_, _, value| value)?));
        arrays.push(("starts", device.upload_slice(&starts)?));
        Ok(Self { form, segments: segments.len(), heavy_rows, arrays })
    }
}

/// Returns the segment length at which rows should be split, or `None` if they should stay whole.
fn choose_split_length<T: Scalar>(matrix: &HostMatrix<T>, info: &DeviceInfo) -> Option<usize> {
    let lengths: Vec<usize> = (0..matrix.shape().0).map(|row| matrix.row(row).len()).collect();
    let widths = || lengths.chunks(SLICE_HEIGHT).filter_map(|slice| slice.iter().max().copied());
    let work_item_count = info.compute_units * if info.kind == DeviceKind::Gpu { 1024 } else { 1 };
    // The entries per work-item at full occupancy.
    let entries_per_work_item = matrix.nnz() / work_item_count.max(1);
    let is_short = widths().all(|width| width <= (2 * entries_per_work_item).clamp(32, MAX_SEGMENT_LENGTH));
    // Splitting costs about three entries per row. A padding slot costs slightly less than an entry.
    let is_even = 4 * SLICE_HEIGHT * widths().sum::<usize>()
        <= 5 * (matrix.nnz() + 3 * lengths.len() + SLICE_HEIGHT * SLICE_HEIGHT);
    (!is_short || !is_even).then(|| (entries_per_work_item / 2).clamp(8, 32))
}

/// Returns the start of each row's pattern, and the concatenated patterns, each as its length followed by its offsets
/// from the diagonal. Returns `None` if there are too many distinct patterns.
fn find_patterns<T: Scalar>(matrix: &HostMatrix<T>) -> Option<(Vec<i16>, Vec<i32>)> {
    let (mut pattern_starts, mut patterns, mut offsets, mut row_pattern) =
        (FxHashMap::default(), vec![], vec![], vec![]);
    for row in 0..matrix.shape().0 {
        row_pattern.clear();
        row_pattern.push(matrix.row(row).len() as i32);
        row_pattern.extend(matrix.row(row).iter().map(|(column, _)| *column as i32 - row as i32));
        if !pattern_starts.contains_key(&row_pattern) {
            pattern_starts.insert(row_pattern.clone(), offsets.len() as i16);
            offsets.extend(&row_pattern);
        }
        if offsets.len() > MAX_PATTERN_OFFSETS.min(matrix.nnz() / 4) {
            return None;
        }
        patterns.push(pattern_starts[&row_pattern]);
    }
    Some((patterns, offsets))
}

/// The segments of split rows, with the segment count and first segment of each row.
#[derive(Default)]
struct SplitRows {
    segments: Vec<Segment>,
    /// A heavy row has the count -1, and its entry of `firsts` is its index among the heavy rows.
    counts: Vec<i8>,
    firsts: Vec<i32>,
    heavy_counts: Vec<i32>,
    heavy_firsts: Vec<i32>,
}

impl SplitRows {
    fn of<T: Scalar>(matrix: &HostMatrix<T>, length: usize) -> Self {
        let rows = matrix.shape().0;
        let mut split = Self { counts: vec![0; rows], firsts: vec![0; rows], ..Self::default() };
        let count = |row: usize| matrix.row(row).len().div_ceil(length);
        let mut order: Vec<usize> = (0..rows).filter(|row| count(*row) > 0).collect();
        for window in order.chunks_mut(SORT_WINDOW_ROWS) {
            window.sort_by_cached_key(|row| Reverse(matrix.row(*row).len().div_ceil(count(*row))));
        }
        for row in order {
            let (first, stride) = (split.segments.len() as i32, count(row) as u32);
            split.segments.extend((0..stride).map(|first| Segment { row: row as u32, first, stride }));
            (split.counts[row], split.firsts[row]) = (stride as i8, first);
            if count(row) > MAX_LIGHT_ROW_SEGMENTS {
                (split.counts[row], split.firsts[row]) = (-1, split.heavy_firsts.len() as i32);
                split.heavy_counts.push(stride as i32);
                split.heavy_firsts.push(first);
            }
        }
        split
    }
}

struct Slices<'a, T> {
    device: &'a Device,
    matrix: &'a HostMatrix<T>,
    segments: &'a [Segment],
    starts: &'a [i32],
    depth: usize,
}

impl<T: Scalar> Slices<'_, T> {
    fn columns(&self, is_split: bool) -> Result<DeviceArray> {
        let bandwidth = || self.matrix.triplets().map(|(row, column, _)| row.abs_diff(column)).max().unwrap_or(0);
        let from_diagonal = |row: u32, column: u32| column as i32 - row as i32;
        match (!is_split).then(bandwidth) {
            None => self.upload(|_, column, _| column as i32),
            Some(..=127) => self.upload(|row, column, _| from_diagonal(row, column) as i8),
            Some(..=32767) => self.upload(|row, column, _| from_diagonal(row, column) as i16),
            Some(_) => self.upload(|row, column, _| from_diagonal(row, column)),
        }
    }

    /// Uploads one element per entry, computed by `element` from its row, column and value. The padding is never read.
    fn upload<E: Element + bytemuck::Pod>(&self, element: impl Fn(u32, u32, T) -> E) -> Result<DeviceArray> {
        let mut elements = vec![E::zeroed(); SLICE_HEIGHT * self.depth];
        for (index, segment) in self.segments.iter().enumerate() {
            let first = SLICE_HEIGHT * self.starts[index / SLICE_HEIGHT] as usize + index % SLICE_HEIGHT;
            for (step, (column, value)) in segment.entries(self.matrix).enumerate() {
                elements[first + SLICE_HEIGHT * step] = element(segment.row, *column, *value);
            }
        }
        self.device.upload_slice(&elements)?.reshaped(&[SLICE_HEIGHT, self.depth])
    }
}
