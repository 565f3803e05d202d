//! Sparse matrices and solvers, on the preferred device.

mod input;
mod reference;
mod solvers;

use fortile::runtime::Device;
use fortile::sparse::{HostMatrix, Matrix, Scalar, Tuning};
use num_complex::{Complex32, Complex64};
use reference::{assert_close, product, random_triplets, random_vector, widen};

/// A GPU-style schedule, usable on any device.
const GPU_TUNING: Tuning = Tuning { lanes: Some(32), rounds: Some(2), batch: Some(3), piece_length: None };

fn device() -> Device {
    Device::best().unwrap()
}

/// Returns row lengths with empty rows, short rows, and a few rows that contain most entries.
fn get_skewed_row_length(row: usize) -> usize {
    if row % 97 == 5 { 1500 } else { row * row % 11 * (row % 7) }
}

fn check_product<T: Scalar>(shape: (usize, usize), triplets: &[(usize, usize, T)], tuning: Tuning) -> Matrix<T> {
    let matrix = Matrix::tuned(&device(), HostMatrix::from_triplets(shape, triplets).unwrap(), tuning).unwrap();
    let (x, tolerance) = (random_vector::<T>(shape.1, 2), if T::KIND == 4 { 1e-5 } else { 1e-14 });
    assert_close(&matrix.multiply(&x).unwrap(), &product(shape.0, triplets.iter().copied(), &widen(&x)), tolerance);
    matrix
}

#[test]
fn products_are_correct_for_every_column_index_width() {
    for bandwidth in [127, 128, 32767, 32768] {
        let n = bandwidth + 2;
        let triplets = [(0, bandwidth, 2.0), (bandwidth, 0, 3.0), (n - 1, 1, 5.0), (1, 1, 7.0)];
        check_product::<f64>((n, n), &triplets, Tuning::default());
    }
}

#[test]
fn products_are_correct_for_uniform_and_skewed_rows() {
    let shape = (301, 2000);
    for tuning in [Tuning::default(), GPU_TUNING] {
        check_product::<f64>(shape, &random_triplets(shape, |row| 3 + row % 5), tuning);
        check_product::<Complex64>(shape, &random_triplets(shape, get_skewed_row_length), tuning);
    }
    check_product::<f32>(shape, &random_triplets(shape, get_skewed_row_length), Tuning::default());
    check_product::<Complex32>(shape, &random_triplets(shape, |_| 9), Tuning::default());
}

#[test]
fn products_are_correct_for_repeated_row_patterns() {
    let offsets = |row: usize| [0, 1, 40_000, 3 + row % 5].into_iter().take(row % 7);
    let entries =
        (0..2000).flat_map(|row| offsets(row).map(move |offset| (row, row + offset, (row + 2 * offset) as f64)));
    let triplets: Vec<_> = entries.collect();
    for tuning in [Tuning::default(), GPU_TUNING] {
        check_product((2001, 42_000), &triplets, tuning);
    }
}

#[test]
fn matrices_without_entries_rows_or_columns_multiply() {
    for shape in [(3, 4), (0, 4), (3, 0), (0, 0)] {
        check_product::<f64>(shape, &[], Tuning::default());
    }
}

#[test]
fn infinite_entry_affects_only_rows_that_read_it() {
    let host = HostMatrix::from_triplets((3, 3), &[(0, 0, 1.0), (0, 1, 1.0), (1, 2, 2.0)]).unwrap();
    let matrix = Matrix::tuned(&device(), host, GPU_TUNING).unwrap();
    assert_eq!(matrix.multiply(&[f64::INFINITY, f64::INFINITY, 1.0]).unwrap(), [f64::INFINITY, 2.0, 0.0]);
}

#[test]
fn the_transpose_and_several_vectors_multiply() {
    let (m, n) = (301, 2000);
    let triplets = random_triplets::<f64>((m, n), get_skewed_row_length);
    let matrix = check_product((m, n), &triplets, GPU_TUNING);
    let transposed_triplets = triplets.iter().map(|(row, column, value)| (*column, *row, *value)).collect();
    for (matrix, triplets) in [(&matrix, triplets), (matrix.transposed().unwrap(), transposed_triplets)] {
        let (m, n) = matrix.shape();
        let x = random_vector::<f64>(3 * n, 3);
        let y = matrix.multiply_on_device(&device().upload_slice(&x).unwrap().reshaped(&[n, 3]).unwrap()).unwrap();
        assert_eq!(y.shape(), [m, 3]);
        let expected: Vec<_> = x.chunks(n).flat_map(|x| product(m, triplets.iter().copied(), &widen(x))).collect();
        assert_close(&y.to_vec::<f64>().unwrap(), &expected, 1e-14);
    }
}
