//! Random expressions of random views, assigned to views that they may overlap.

use fortile::array::{Array, Expr};
use ndarray::{ArrayD, ArrayViewMutD, Axis, IxDyn, Slice, Zip};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::upload;

const EXTENT: usize = 14;

/// A cube on the host and on the device. Its integers wrap around, so every order of evaluation agrees.
struct Cube {
    host: ArrayD<u32>,
    array: Array<u32>,
}

impl Cube {
    /// A view of the given shape, with its axes in any order, direction and step.
    fn view(&mut self, shape: &[usize], random: &mut ChaCha8Rng) -> (ArrayViewMutD<'_, u32>, Array<u32>) {
        let mut axes = vec![0, 1, 2];
        axes.shuffle(random);
        let (mut host, mut array) =
            (self.host.view_mut().permuted_axes(axes.clone()), self.array.permuted(&axes).unwrap());
        let mut parts = vec![];
        for extent in shape {
            let step = if *extent <= EXTENT / 2 { [1, 1, -1, 2, -2][random.random_range(0..5)] } else { 1isize };
            let length = extent * step.unsigned_abs();
            let start = random.random_range(0..=EXTENT - length) as isize;
            parts.push(Slice::new(start, Some(start + length as isize), step).into());
        }
        parts.resize_with(3, || ndarray::SliceInfoElem::from(random.random_range(0..EXTENT)));
        (host, array) = (host.slice_move(&parts[..]), array.slice(&parts).unwrap());
        (host, array)
    }

    fn expression(&mut self, shape: &[usize], depth: usize, random: &mut ChaCha8Rng) -> (ArrayD<u32>, Expr<u32>) {
        match if depth == 0 { 0 } else { random.random_range(0..9u32) } {
            1 | 2 if shape.len() < 3 => {
                let (axis, mut wider) = (random.random_range(0..=shape.len()), shape.to_vec());
                wider.insert(axis, pick_extent(random));
                let (host, expr) = self.expression(&wider, depth - 1, random);
                match random.random() {
                    true => (host.fold_axis(Axis(axis), 0, |a, b| b.wrapping_add(*a)), expr.sum_axis(axis)),
                    false => (host.fold_axis(Axis(axis), 0, |a, b| *a.max(b)), expr.max_axis(axis)),
                }
            }
            3 => {
                let reversed: Vec<usize> = shape.iter().rev().copied().collect();
                let (host, expr) = self.expression(&reversed, depth - 1, random);
                (host.reversed_axes(), expr.t())
            }
            4 if !shape.is_empty() => {
                let (axis, (mut host, expr)) =
                    (random.random_range(0..shape.len()), self.expression(shape, depth - 1, random));
                host.accumulate_axis_inplace(Axis(axis), |previous, element| {
                    *element = element.wrapping_add(*previous)
                });
                (host, expr.cumsum(axis))
            }
            1.. => {
                let (a, x) = self.expression(shape, depth - 1, random);
                let smaller: Vec<usize> = shape
                    .iter()
                    .skip(random.random_range(0..2))
                    .map(|n| if random.random_bool(0.3) { 1 } else { *n })
                    .collect();
                let (b, y) = self.expression(&smaller, depth - 1, random);
                let (function, expr): (fn(u32, u32) -> u32, _) = match random.random_range(0..4) {
                    0 => (u32::wrapping_sub, x - y),
                    1 => (|a, b| a.wrapping_mul(b).wrapping_add(7), x * y + 7),
                    2 => (u32::min, x.minimum(y)),
                    _ => (|a, b| if a < b { a } else { !b }, x.lt(&y).select(x, !y)),
                };
                (Zip::from(&a).and_broadcast(&b).map_collect(|a, b| function(*a, *b)), expr)
            }
            0 => {
                let (host, array) = self.view(shape, random);
                (host.to_owned(), array.lazy())
            }
        }
    }
}

fn pick_extent(random: &mut ChaCha8Rng) -> usize {
    [1, 2, 5, 7, EXTENT, EXTENT][random.random_range(0..6)]
}

/// `FORTILE_ARRAY_TRIALS` sets the number of trials.
#[test]
fn random_assignments_match_ndarray() {
    let trials = std::env::var("FORTILE_ARRAY_TRIALS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..trials {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let host = ArrayD::from_shape_simple_fn(IxDyn(&[EXTENT; 3]), || random.random());
        let mut cube = Cube { array: upload(&host), host };
        let shape: Vec<usize> = (0..random.random_range(0usize..4)).map(|_| pick_extent(random)).collect();
        let (expected, expr) = cube.expression(&shape, 3, random);
        let (mut host, target) = cube.view(&shape, random);
        host.assign(&expected);
        target.assign(expr).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(cube.array.to_ndarray().unwrap() == cube.host, "seed {seed}");
    }
}
