//! Matrix Market files.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use num_complex::Complex64;

use super::error::create_input_error;
use super::host::{HostMatrix, check_shape};
use super::scalar::Scalar;
use crate::diag::{Error, Result};

/// The format itself limits lines to 1,024 characters.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// Above this extent, a file needs one entry per `MAX_ROWS_PER_ENTRY` rows or columns, which bounds memory use by file
/// size.
const MAX_UNCHECKED_EXTENT: usize = 1 << 24;
const MAX_ROWS_PER_ENTRY: usize = 16;

/// Maps an entry to its counterpart across the diagonal.
type Mirror = fn(Complex64) -> Complex64;

/// A Matrix Market file whose first line has been read.
///
/// Its format is coordinate or array, its field is real, integer, complex or pattern, and it is general, symmetric,
/// skew-symmetric or Hermitian.
pub struct MarketFile {
    lines: LineReader,
    /// The file lists all values in column-major order, without indices.
    is_array: bool,
    /// The number of components of a value: 0 for a pattern, 1 for real, 2 for complex.
    component_count: usize,
    mirror: Option<Mirror>,
    is_skew: bool,
}

struct LineReader {
    path: PathBuf,
    reader: BufReader<File>,
    bytes: Vec<u8>,
    number: usize,
}

impl LineReader {
    fn create_error(&self, cause: impl std::fmt::Display) -> Error {
        create_input_error(format!("{}:{}: {cause}", self.path.display(), self.number.max(1)))
    }

    /// Reads the next line. Returns `false` at the end of the file.
    fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        let length = (&mut self.reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.bytes);
        let length = length.map_err(|cause| self.create_error(cause))?;
        self.number += usize::from(length > 0);
        if length as u64 == MAX_LINE_BYTES {
            return Err(self.create_error(format!("the line exceeds the limit of {MAX_LINE_BYTES} bytes")));
        }
        Ok(length > 0)
    }

    /// Reads the next line that is neither a comment nor empty. Returns `false` at the end of the file.
    fn advance_to_data(&mut self) -> Result<bool> {
        while self.advance()? {
            if self.bytes.trim_ascii_start().first().is_some_and(|first| *first != b'%') {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Parses the line as `N` integers followed by a value of `component_count` components. A value without components
    /// is 1.
    fn parse_numbers<const N: usize>(&self, component_count: usize) -> Result<([usize; N], Complex64)> {
        let text = String::from_utf8_lossy(&self.bytes);
        let (mut words, count) = (text.split_ascii_whitespace(), text.split_ascii_whitespace().count());
        if count != N + component_count {
            return Err(self.create_error(format!("expected {} numbers, found {count}", N + component_count)));
        }
        let (mut integers, mut value) = ([0; N], [1.0, 0.0]);
        for (number, word) in integers.iter_mut().zip(&mut words) {
            *number = word.parse().map_err(|_| self.create_error(format!("{word:.40} is not a size or an index")))?;
        }
        for (part, word) in value.iter_mut().zip(words) {
            let parsed = word.parse().or_else(|_| word.replace(['d', 'D'], "e").parse());
            *part = parsed.map_err(|_| self.create_error(format!("{word:.40} is not a number")))?;
        }
        Ok((integers, Complex64::new(value[0], value[1])))
    }
}

impl MarketFile {
    /// Opens the file at `path` and parses its banner line.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let file = File::open(&path)
            .map_err(|cause| create_input_error(format!("cannot read {}: {cause}", path.display())))?;
        let mut lines = LineReader { path, reader: BufReader::new(file), bytes: vec![], number: 0 };
        lines.advance()?;
        let banner = String::from_utf8_lossy(&lines.bytes).to_lowercase();
        let words: Vec<&str> = banner.trim_start_matches('\u{feff}').split_whitespace().collect();
        let ["%%matrixmarket", "matrix", format @ ("coordinate" | "array"), field, symmetry] = words[..] else {
            return Err(
                lines.create_error("expected `%%MatrixMarket matrix`, `coordinate` or `array`, a field and a symmetry")
            );
        };
        let component_count = match field {
            "pattern" => 0,
            "real" | "double" | "integer" => 1,
            "complex" => 2,
            _ => {
                return Err(lines
                    .create_error(format!("the field is not real, integer, complex or pattern: found `{field:.40}`")));
            }
        };
        let mirror: Option<Mirror> = match symmetry {
            "general" => None,
            "symmetric" => Some(|value| value),
            "skew-symmetric" => Some(|value| -value),
            "hermitian" => Some(|value| value.conj()),
            _ => {
                return Err(lines.create_error(format!(
                    "the symmetry is not general, symmetric, skew-symmetric or hermitian: found `{symmetry:.40}`"
                )));
            }
        };
        let (is_array, is_skew) = (format == "array", symmetry == "skew-symmetric");
        if component_count == 0 && (is_array || is_skew) {
            return Err(lines.create_error("a pattern cannot be an array or skew-symmetric"));
        }
        Ok(Self { lines, is_array, component_count, mirror, is_skew })
    }

    /// Whether the field is `complex`.
    pub fn is_complex(&self) -> bool {
        self.component_count == 2
    }

    /// Returns the row count, the column count and the number of entry lines.
    fn read_sizes(&mut self) -> Result<[usize; 3]> {
        let lines = &mut self.lines;
        lines.advance_to_data()?;
        let [rows, columns, count] = match self.is_array {
            true => lines.parse_numbers(0).map(|([rows, columns], _)| [rows, columns, 0])?,
            false => lines.parse_numbers(0)?.0,
        };
        check_shape((rows, columns)).map_err(|error| lines.create_error(error.message()))?;
        if self.mirror.is_some() && rows != columns {
            return Err(lines.create_error(format!("a matrix of {rows} by {columns} cannot be symmetric")));
        }
        let count = match (self.is_array, self.mirror) {
            (false, _) => count,
            (true, None) => rows * columns,
            (true, Some(_)) => rows * (rows + 1) / 2 - if self.is_skew { rows } else { 0 },
        };
        if rows.max(columns) > count.saturating_mul(MAX_ROWS_PER_ENTRY).max(MAX_UNCHECKED_EXTENT) {
            let limit = format!(
                "above {MAX_UNCHECKED_EXTENT} rows or columns, the limit is {MAX_ROWS_PER_ENTRY} for each entry"
            );
            return Err(lines.create_error(format!("{count} entries are too few for {rows} by {columns}")).note(limit));
        }
        Ok([rows, columns, count])
    }

    /// Reads the matrix, filling in both triangles of a symmetric one. A real file may be read as complex.
    pub fn read<T: Scalar>(mut self) -> Result<HostMatrix<T>> {
        if self.is_complex() && !T::IS_COMPLEX {
            return Err(self.lines.create_error("the matrix is complex, but a real one is needed"));
        }
        let [rows, columns, count] = self.read_sizes()?;
        let Self { mut lines, is_array, component_count, mirror, is_skew } = self;
        let first_row = |column| if mirror.is_some() { column + usize::from(is_skew) } else { 1 };
        let mut positions = (1..=columns).flat_map(|column| (first_row(column)..=rows).map(move |row| [row, column]));
        let (mut triplets, mut has_triangle) = (vec![], [false; 2]);
        for entry_index in 0..count {
            if !lines.advance_to_data()? {
                return Err(lines.create_error(format!("the file ends after {entry_index} of {count} entries")));
            }
            let ([row, column], value) = match is_array {
                true => (positions.next().unwrap_or_default(), lines.parse_numbers::<0>(component_count)?.1),
                false => lines.parse_numbers(component_count)?,
            };
            if !(1..=rows).contains(&row) || !(1..=columns).contains(&column) {
                return Err(
                    lines.create_error(format!("entry ({row}, {column}) is outside a matrix of {rows} by {columns}"))
                );
            }
            if value.is_finite() && !T::narrowed(value).widened().is_finite() {
                return Err(
                    lines.create_error(format!("the value of entry ({row}, {column}) is too large for {}", T::TYPE))
                );
            }
            if is_array && value == Complex64::ZERO {
                continue;
            }
            triplets.push((row - 1, column - 1, T::narrowed(value)));
            match mirror {
                Some(mirror) if row != column => {
                    triplets.push((column - 1, row - 1, T::narrowed(mirror(value))));
                    has_triangle[usize::from(row < column)] = true;
                    if has_triangle == [true; 2] {
                        return Err(
                            lines.create_error("a symmetric file holds one triangle, but this has entries in both")
                        );
                    }
                }
                Some(mirror) if (mirror(value) - value).norm() > 16.0 * f64::EPSILON * value.norm() => {
                    return Err(
                        lines.create_error(format!("diagonal entry ({row}, {column}) violates the file's symmetry"))
                    );
                }
                _ => {}
            }
        }
        if lines.advance_to_data()? {
            return Err(lines.create_error(format!("there are more than the {count} entries that the file declares")));
        }
        HostMatrix::from_triplets((rows, columns), &triplets)
    }
}
