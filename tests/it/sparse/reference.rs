//! Test matrices, and sequential reference solvers.

use fortile::sparse::{HostMatrix, Scalar};
use num_complex::Complex64 as C;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub fn random_vector<T: Scalar>(length: usize, seed: u64) -> Vec<T> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..length).map(|_| T::narrowed(C::new(rng.random_range(-1.0..1.0), rng.random_range(-1.0..1.0)))).collect()
}

/// Returns unsorted entries, including duplicates.
pub fn random_triplets<T: Scalar>(
    (rows, columns): (usize, usize),
    length: impl Fn(usize) -> usize,
) -> Vec<(usize, usize, T)> {
    let mut rng = ChaCha8Rng::seed_from_u64((rows + columns) as u64);
    let row_indices: Vec<usize> = (0..rows).rev().flat_map(|row| std::iter::repeat_n(row, length(row))).collect();
    let values = random_vector(row_indices.len(), 1);
    row_indices.into_iter().zip(values).map(|(row, value)| (row, rng.random_range(0..columns), value)).collect()
}

/// The 7-point stencil on a cube, with `forward` above the diagonal and its conjugate below.
pub fn stencil<T: Scalar>(side: usize, diagonal: impl Fn(usize) -> C, forward: C) -> HostMatrix<T> {
    let (n, mut triplets) = (side.pow(3), vec![]);
    for point in 0..n {
        triplets.push((point, point, T::narrowed(diagonal(point))));
        for step in [1, side, side * side].into_iter().filter(|step| point / step % side + 1 < side) {
            triplets.push((point, point + step, T::narrowed(forward)));
            triplets.push((point + step, point, T::narrowed(forward.conj())));
        }
    }
    HostMatrix::from_triplets((n, n), &triplets).unwrap()
}

pub fn laplacian<T: Scalar>(side: usize) -> HostMatrix<T> {
    stencil(side, |_| 6.0.into(), (-1.0).into())
}

pub fn widen<T: Scalar>(vector: &[T]) -> Vec<C> {
    vector.iter().map(|entry| entry.widened()).collect()
}

pub fn product<T: Scalar>(rows: usize, triplets: impl IntoIterator<Item = (usize, usize, T)>, x: &[C]) -> Vec<C> {
    let mut y = vec![C::ZERO; rows];
    triplets.into_iter().for_each(|(row, column, value)| y[row] += value.widened() * x[column]);
    y
}

pub fn length(vector: &[C]) -> f64 {
    vector.iter().map(C::norm_sqr).sum::<f64>().sqrt()
}

#[track_caller]
pub fn assert_close<T: Scalar>(actual: &[T], expected: &[C], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    let error: Vec<C> = actual.iter().zip(expected).map(|(actual, expected)| actual.widened() - expected).collect();
    assert!(
        length(&error) <= tolerance * length(expected),
        "error norm {:e}, expected norm {:e}",
        length(&error),
        length(expected)
    );
}

/// Gaussian elimination with partial pivoting.
pub fn solve_directly<T: Scalar>(triplets: impl IntoIterator<Item = (usize, usize, T)>, b: &[T]) -> Vec<C> {
    let n = b.len();
    let mut rows: Vec<Vec<C>> = b.iter().map(|entry| [vec![C::ZERO; n], vec![entry.widened()]].concat()).collect();
    triplets.into_iter().for_each(|(row, column, value)| rows[row][column] += value.widened());
    for k in 0..n {
        let best = (k..n).max_by(|a, b| rows[*a][k].l1_norm().total_cmp(&rows[*b][k].l1_norm())).unwrap();
        rows.swap(k, best);
        let (pivot, below) = rows[k..].split_first_mut().unwrap();
        for row in below.iter_mut().filter(|row| row[k] != C::ZERO) {
            let factor = row[k] / pivot[k];
            (k..=n).for_each(|column| row[column] -= factor * pivot[column]);
        }
    }
    let mut x = vec![C::ZERO; n];
    for k in (0..n).rev() {
        x[k] = (rows[k][n] - (k + 1..n).map(|column| rows[k][column] * x[column]).sum::<C>()) / rows[k][k];
    }
    x
}

/// Textbook conjugate gradients from zero, preconditioned with `diagonal`.
pub struct ReferenceCg<'a> {
    pub apply: &'a dyn Fn(&[C]) -> Vec<C>,
    pub diagonal: Vec<C>,
    pub conjugate: bool,
    pub measure: &'a dyn Fn(&[C]) -> f64,
}

impl ReferenceCg<'_> {
    /// Returns the last iterate and the norm of each residual.
    pub fn solve(&self, b: &[C], tolerance: f64) -> (Vec<C>, Vec<f64>) {
        let left = |value: &C| if self.conjugate { value.conj() } else { *value };
        let dot = |u: &[C], v: &[C]| u.iter().zip(v).map(|(u, v)| left(u) * v).sum::<C>();
        let plus = |u: &[C], factor: C, v: &[C]| u.iter().zip(v).map(|(u, v)| u + factor * v).collect::<Vec<_>>();
        let precondition = |r: &[C]| r.iter().zip(&self.diagonal).map(|(r, d)| r / d).collect::<Vec<_>>();
        let (mut x, mut r, mut p) = (vec![C::ZERO; b.len()], b.to_vec(), precondition(b));
        let (mut rho, mut history) = (dot(&r, &p), vec![(self.measure)(&r)]);
        while history[history.len() - 1] >= tolerance {
            let q = (self.apply)(&p);
            let alpha = rho / dot(&p, &q);
            (x, r) = (plus(&x, alpha, &p), plus(&r, -alpha, &q));
            let z = precondition(&r);
            (p, rho) = (plus(&z, dot(&r, &z) / rho, &p), dot(&r, &z));
            history.push((self.measure)(&r));
        }
        (x, history)
    }
}
