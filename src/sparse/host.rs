//! A validated sparse matrix in host memory.

use std::fmt::Display;

use num_traits::ToPrimitive;
use sprs::{CsMatViewI, SpIndex};

use super::error::{check_length, create_input_error};
use super::scalar::Scalar;
use crate::diag::{Error, ErrorKind, Result};

/// The maximum number of rows, and of columns.
const MAX_EXTENT: usize = 1 << 30;

/// The kind of symmetry of a matrix. The two are equivalent for real matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symmetry {
    /// The matrix equals its transpose. Inner products are not conjugated.
    Symmetric,
    /// The matrix equals its conjugate transpose.
    Hermitian,
}

/// A matrix in CSR format, with each row sorted by column and free of duplicates.
///
/// All constructors accept entries in any order and sum duplicates. Indices are zero-based.
#[derive(Clone, Debug, PartialEq)]
pub struct HostMatrix<T> {
    shape: (usize, usize),
    offsets: Vec<usize>,
    entries: Vec<(u32, T)>,
}

pub(super) fn check_shape((rows, columns): (usize, usize)) -> Result<()> {
    if rows.max(columns) <= MAX_EXTENT {
        return Ok(());
    }
    let message = format!("a matrix of {rows} by {columns} exceeds the limit of {MAX_EXTENT} rows or columns");
    Err(Error::new(ErrorKind::Limit, message))
}

impl<T: Scalar> HostMatrix<T> {
    /// Creates a matrix from CSR arrays: row `i` has the entries `offsets[i]..offsets[i + 1]`. Indices may have any
    /// integer type.
    pub fn from_csr(
        shape: (usize, usize),
        offsets: &[impl ToPrimitive + Display],
        columns: &[impl ToPrimitive + Display],
        values: &[T],
    ) -> Result<Self> {
        Self::from_compressed(shape, offsets, columns, values, ["row", "column"])
    }

    /// Creates a matrix from CSC arrays: column `j` has the entries `offsets[j]..offsets[j + 1]`.
    pub fn from_csc(
        (row_count, column_count): (usize, usize),
        offsets: &[impl ToPrimitive + Display],
        rows: &[impl ToPrimitive + Display],
        values: &[T],
    ) -> Result<Self> {
        Ok(Self::from_compressed((column_count, row_count), offsets, rows, values, ["column", "row"])?.transposed())
    }

    /// Copies a view of an sprs matrix in CSR or CSC format.
    pub fn from_sprs<I: SpIndex + Display, P: SpIndex + Display>(matrix: CsMatViewI<T, I, P>) -> Result<Self> {
        let (shape, offsets) = (matrix.shape(), matrix.proper_indptr());
        match matrix.is_csr() {
            true => Self::from_csr(shape, &offsets, matrix.indices(), matrix.data()),
            false => Self::from_csc(shape, &offsets, matrix.indices(), matrix.data()),
        }
    }

    /// Creates a matrix from `(row, column, value)` triplets.
    pub fn from_triplets(shape: (usize, usize), triplets: &[(usize, usize, T)]) -> Result<Self> {
        check_shape(shape)?;
        if let Some((row, column, _)) = triplets.iter().find(|(row, column, _)| *row >= shape.0 || *column >= shape.1) {
            return Err(create_input_error(format!(
                "entry ({row}, {column}) is outside a matrix of {} by {}",
                shape.0, shape.1
            )));
        }
        Ok(Self::collect(shape, || triplets.iter().copied()))
    }

    fn from_compressed(
        shape: (usize, usize),
        offsets: &[impl ToPrimitive + Display],
        indices: &[impl ToPrimitive + Display],
        values: &[T],
        [outer, inner]: [&str; 2],
    ) -> Result<Self> {
        check_shape(shape)?;
        check_length(&format!("the list of {outer} offsets"), offsets.len(), shape.0 + 1)?;
        check_length(&format!("the list of {inner} indices"), indices.len(), values.len())?;
        let mut starts = Vec::with_capacity(offsets.len());
        for (position, offset) in offsets.iter().enumerate() {
            let start = offset.to_usize().filter(|start| starts.last().is_none_or(|last| last <= start));
            starts.push(
                start.ok_or_else(|| create_input_error(format!("{outer} offset {position} decreases, to {offset}")))?,
            );
        }
        if (starts[0], starts[shape.0]) != (0, values.len()) {
            let (first, last, count) = (starts[0], starts[shape.0], values.len());
            return Err(create_input_error(format!(
                "the {outer} offsets run from {first} to {last}, not from 0 to {count}"
            )));
        }
        let mut entries = Vec::with_capacity(values.len());
        for (position, (index, value)) in indices.iter().zip(values).enumerate() {
            let range_error = || {
                create_input_error(format!(
                    "entry {position} is in {inner} {index}, but there are {} {inner}s",
                    shape.1
                ))
            };
            entries.push((index.to_u32().filter(|index| (*index as usize) < shape.1).ok_or_else(range_error)?, *value));
        }
        Ok(Self { shape, offsets: starts, entries }.canonicalize())
    }

    /// Builds the rows by a counting sort, which iterates over `triplets` twice. They must lie within `shape`.
    pub(super) fn collect<I: Iterator<Item = (usize, usize, T)>>(
        shape: (usize, usize),
        triplets: impl Fn() -> I,
    ) -> Self {
        let mut offsets = vec![0; shape.0 + 2];
        triplets().for_each(|(row, ..)| offsets[row + 2] += 1);
        (2..offsets.len()).for_each(|position| offsets[position] += offsets[position - 1]);
        let mut entries = vec![(0, T::zero()); offsets.pop().unwrap_or(0)];
        triplets().for_each(|(row, column, value)| {
            entries[offsets[row + 1]] = (column as u32, value);
            offsets[row + 1] += 1;
        });
        Self { shape, offsets, entries }.canonicalize()
    }

    fn canonicalize(mut self) -> Self {
        let (mut start, mut output_length) = (0, 0);
        for row in 0..self.shape.0 {
            let end = self.offsets[row + 1];
            self.entries[start..end].sort_by_key(|(column, _)| *column);
            for position in start..end {
                let (column, value) = self.entries[position];
                if output_length > self.offsets[row] && self.entries[output_length - 1].0 == column {
                    self.entries[output_length - 1].1 += value;
                } else {
                    self.entries[output_length] = (column, value);
                    output_length += 1;
                }
            }
            (start, self.offsets[row + 1]) = (end, output_length);
        }
        self.entries.truncate(output_length);
        self
    }

    /// Returns the row count and the column count.
    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The number of stored entries.
    pub fn nnz(&self) -> usize {
        self.entries.len()
    }

    /// The columns and values of a row.
    pub(super) fn row(&self, row: usize) -> &[(u32, T)] {
        &self.entries[self.offsets[row]..self.offsets[row + 1]]
    }

    /// The stored entries, row by row.
    pub fn triplets(&self) -> impl Iterator<Item = (usize, usize, T)> + '_ {
        (0..self.shape.0)
            .flat_map(|row| self.row(row).iter().map(move |(column, value)| (row, *column as usize, *value)))
    }

    /// The transpose, not conjugated.
    pub fn transposed(&self) -> Self {
        Self::collect((self.shape.1, self.shape.0), || self.triplets().map(|(row, column, value)| (column, row, value)))
    }

    /// Detects the symmetry, with a rounding tolerance relative to the largest entry. A complex matrix that has both
    /// symmetries is reported as Hermitian, which converges faster.
    pub fn symmetry(&self) -> Option<Symmetry> {
        let largest = self.entries.iter().map(|(_, value)| value.widened().l1_norm()).fold(0.0, f64::max);
        let tolerance = 16.0 * largest * if T::KIND == 4 { f32::EPSILON.into() } else { f64::EPSILON };
        let has_symmetry = |symmetry: &Symmetry| {
            !self.triplets().any(|(row, column, value)| {
                let transposed_value = self.get(column, row).widened();
                let transposed_value =
                    if *symmetry == Symmetry::Hermitian { transposed_value.conj() } else { transposed_value };
                (value.widened() - transposed_value).l1_norm() > tolerance
            })
        };
        let candidates = T::IS_COMPLEX.then_some(Symmetry::Hermitian).into_iter().chain([Symmetry::Symmetric]);
        candidates.filter(|_| self.shape.0 == self.shape.1).find(has_symmetry)
    }

    fn get(&self, row: usize, column: usize) -> T {
        let entries = self.row(row);
        entries
            .binary_search_by_key(&column, |(entry_column, _)| *entry_column as usize)
            .map_or(T::zero(), |position| entries[position].1)
    }

    /// Returns the diagonal, with zeros where no entry is stored.
    pub fn diagonal(&self) -> Vec<T> {
        (0..self.shape.0).map(|row| self.get(row, row)).collect()
    }
}
