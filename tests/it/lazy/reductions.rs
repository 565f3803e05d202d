//! Reductions, products and scans.

use fortile::array::{Array, Batch, Evaluate, Expr, counts};
use ndarray::{Array1, ArrayView1, Axis, Ix1, Ix2, array, s};

use super::{assert_close, assert_equal, create_sample, device, upload};

fn find_first_extremum<'a>(values: impl IntoIterator<Item = &'a f64>, sign: f64) -> i64 {
    let better = |best: (i64, &'a f64), next: (i64, &'a f64)| if sign * next.1 > sign * best.1 { next } else { best };
    (0..).zip(values).reduce(better).unwrap().0
}

#[test]
fn full_reductions_share_one_kernel() {
    let ((a, x), (b, y)) = (create_sample(&[200_000], 1), create_sample(&[200_000], 2));
    let before = counts().run;
    let (sum, dot, minimum, maximum, any, all) =
        (x.sum(), x.dot(&y), x.min(), (&x + &y).max(), x.gt(1.9).any(), x.gt(-1.9).all()).eval().unwrap();
    assert_eq!(counts().run - before, 1);
    assert_eq!(
        [sum, dot, minimum, maximum].map(|actual| actual.item().unwrap()),
        [a.sum(), (&a * &b).sum(), -2.0, (a + b).fold(-9.0, |a, b| b.max(a))]
    );
    assert_eq!((any.item().unwrap(), all.item().unwrap()), (true, false));
    let (single, integers) = (x.astype::<f32>(), (&x * 64.0).astype::<i32>());
    let actual = (single.min(), single.max(), integers.min(), integers.max()).eval().unwrap();
    assert_eq!((actual.0.item().unwrap(), actual.1.item().unwrap()), (-2.0, 127.0 / 64.0));
    assert_eq!((actual.2.item().unwrap(), actual.3.item().unwrap()), (-128, 127));
}

#[test]
fn a_long_sum_of_single_precision_numbers_stays_accurate() {
    let sum = Expr::positions(&device(), &[40_000_000]).ge(0).astype::<f32>().sum().item().unwrap();
    assert!((sum / 4e7 - 1.0).abs() < 1e-4, "{sum}");
}

#[test]
fn reductions_along_each_axis() {
    let (a, x) = create_sample(&[301, 533], 3);
    for axis in 0..2 {
        let (sum, minimum, mean) = (x.sum_axis(axis), x.min_axis(axis), x.mean_axis(axis)).eval().unwrap();
        assert_close(&sum, &a.sum_axis(Axis(axis)));
        assert_close(&minimum, &a.fold_axis(Axis(axis), 9.0, |a, b| a.min(*b)));
        assert_close(&mean, &a.mean_axis(Axis(axis)).unwrap());
        assert_equal(x.argmax_axis(axis), a.map_axis(Axis(axis), |row| find_first_extremum(row, 1.0)));
    }
    assert_eq!(x.t().argmin().item().unwrap(), find_first_extremum(a.t(), -1.0));
}

#[test]
fn extrema_handle_nan_and_infinities() {
    let check = |values: Array1<f64>, maximum: f64, index: i64| {
        let x = upload(&values);
        let actual = (x.max(), x.argmax()).eval().unwrap();
        assert_eq!(format!("{} {}", actual.0, actual.1), format!("{maximum} {index}"));
    };
    check(array![1.0, f64::NAN, 3.0, f64::NAN], f64::NAN, 1);
    check(array![f64::NEG_INFINITY, f64::NEG_INFINITY], f64::NEG_INFINITY, 0);
    check(array![1.0, 3.0, 3.0], 3.0, 1);
}

#[test]
fn softmax_of_rows() {
    for shape in [[700, 300], [3, 5000]] {
        let (a, x) = create_sample(&shape, 4);
        let exponentials = (&x - x.max_axis(1).insert_axis(1)).exp();
        x.assign(&exponentials / exponentials.sum_axis(1).insert_axis(1)).unwrap();
        assert_close(&x, &(a.exp() / a.exp().sum_axis(Axis(1)).insert_axis(Axis(1))));
    }
}

#[test]
fn update_and_norm_share_a_kernel() {
    let ((a, x), (b, y)) = (create_sample(&[9000], 5), create_sample(&[9000], 6));
    let (alpha, norm) = (Array::scalar(&device(), 0.5).unwrap(), Array::scalar(&device(), 0.0).unwrap());
    let (before, next) = (counts().run, &x - &alpha * &y);
    Batch::new().assign(&norm, next.dot(&next)).assign(&x, next).run().unwrap();
    assert_eq!(counts().run - before, 1);
    let expected = a - 0.5 * b;
    assert_eq!((norm.item().unwrap(), x.to_ndarray().unwrap()), ((&expected * &expected).sum(), expected));
}

#[test]
fn matrix_products_fuse_their_operands_and_epilogues() {
    let matrix = |shape: [usize; 2], transposed: bool, seed| {
        let (host, array) = create_sample(&if transposed { [shape[1], shape[0]] } else { shape }, seed);
        let host = host.into_dimensionality::<Ix2>().unwrap();
        if transposed { (host.reversed_axes(), array.t()) } else { (host, array) }
    };
    let (v, vector) = create_sample(&[45], 7);
    for (left, right) in [(false, false), (false, true), (true, false), (true, true)] {
        let ((a, x), (b, y), (c, z)) =
            (matrix([70, 45], left, 1), matrix([45, 133], right, 2), matrix([70, 133], false, 3));
        let before = counts().run;
        z.assign(2.0 * x.abs().dot(&y) + 0.5 * &z).unwrap();
        assert_eq!(counts().run - before, 1);
        assert_eq!(z.to_ndarray().unwrap(), (2.0 * a.abs().dot(&b) + 0.5 * c).into_dyn());
        let v: ArrayView1<f64> = v.view().into_dimensionality::<Ix1>().unwrap();
        assert_equal(x.dot(&vector + 1.0).maximum(0.0), a.dot(&(&v + 1.0)).mapv(|value| value.max(0.0)));
    }
}

#[test]
fn scans_in_place_at_many_sizes() {
    let all = Array1::from_shape_fn((1 << 22) + 5, |i| (i * i % 10) as i32);
    let mut sums = all.clone();
    sums.accumulate_axis_inplace(Axis(0), |before, element| *element += before);
    for n in [1, 10, 1019, 1024, 1029, (1 << 20) - (1 << 18) + 5, 1 << 20, (1 << 22) + 5] {
        let (x, y) = (upload(&all.slice(s![..n])), upload(&all.slice(s![..n])));
        x.assign(x.cumsum(0)).unwrap();
        y.assign(y.exclusive_scan(0, 0, |a, b| a + b)).unwrap();
        assert!(x.to_vec().unwrap() == sums.as_slice().unwrap()[..n], "{n}");
        assert!(y.to_vec().unwrap() == (&sums.slice(s![..n]) - &all.slice(s![..n])).to_vec(), "{n}");
    }
}

#[test]
fn scans_support_noncommutative_operators() {
    for (shape, axis) in [(&[100_003][..], 0), (&[3, 70_000], 1), (&[50, 600], 0), (&[900, 7], 1)] {
        let (a, x) = create_sample(shape, 8);
        let latest_large =
            (&x * 2.0).inclusive_scan(axis, -7.0, |before, element| element.gt(3.9).select(&element, before));
        let mut expected = a * 2.0;
        for mut row in expected.lanes_mut(Axis(axis)) {
            let mut latest = -7.0;
            row.map_inplace(|element| {
                latest = if *element > 3.9 { *element } else { latest };
                *element = latest;
            });
        }
        assert_equal(latest_large, expected);
    }
}

#[test]
fn reductions_of_tall_and_wide_matrices() {
    for shape in [[3, 400_003], [400_003, 3], [20_001, 70]] {
        let (a, x) = create_sample(&shape, 9);
        (0..2).for_each(|axis| assert_equal(x.sum_axis(axis), a.sum_axis(Axis(axis))));
    }
}

#[test]
fn long_scans_propagate_carries_across_blocks() {
    let (a, x) = create_sample(&[5_000_003], 11);
    let mut expected = a.clone();
    expected.accumulate_axis_inplace(Axis(0), |earlier, element| *element += earlier);
    assert_equal(x.cumsum(0), expected.view());
    assert_equal((&x * 64.0).astype::<i16>().astype::<u8>().cumsum(0), expected.mapv(|sum| (sum * 64.0) as i64 as u8));
    let pairs = x.with_im(-&x).cumsum(0).eval().unwrap();
    assert_equal(pairs.re() - pairs.im(), &expected * 2.0);
    x.assign(x.exclusive_scan(0, x.sum(), |total, term| total + term)).unwrap();
    assert_equal(x, &expected - &a + a.sum());
}

#[test]
fn long_rows_are_reduced_and_broadcast() {
    let (a, x) = create_sample(&[300, 5003], 12);
    let maximum = a.map_axis(Axis(1), |row| row.fold(f64::MIN, |maximum, value| maximum.max(*value)));
    assert_equal(&x - x.max_axis(1).insert_axis(1), &a - &maximum.insert_axis(Axis(1)));
    assert_equal(x.argmin_axis(1), a.map_axis(Axis(1), |row| find_first_extremum(row, -1.0)));
}

/// Requires slightly more than 2 GiB of device memory.
#[test]
fn more_than_two_billion_elements() {
    let n = (1 << 31) + 1000;
    let device = match device() {
        device if device.info().max_allocation > n => device,
        _ => fortile::runtime::Device::select(Some(fortile::runtime::Target::C), None).unwrap(),
    };
    let x = Expr::positions(&device, &[n]).ge(1 << 31).astype::<u8>().eval().unwrap();
    assert_eq!(x.astype::<i32>().sum().item().unwrap(), 1000);
    assert_eq!(x.argmax().item().unwrap(), 1 << 31);
    assert_eq!(x.slice(s![n - 1002..n - 998]).unwrap().to_vec().unwrap(), [0, 0, 1, 1]);
    x.assign(x.cumsum(0)).unwrap();
    assert_eq!(x.slice(s![n - 1]).unwrap().item().unwrap(), 232);
}

#[test]
fn argmax_of_large_array_is_found_in_any_block() {
    let n = (1 << 23) + 100;
    let x = Array::<f64>::zeros(&device(), &[n + 1]).unwrap().slice(s![1..]).unwrap();
    assert_eq!(x.argmax().item().unwrap(), 0);
    for (index, value) in [(n - 1, 1.0), (n - 200, 1.0), (70_000, 1.0), (n - 3, f64::NAN)] {
        x.slice(s![index]).unwrap().fill(value).unwrap();
        assert_eq!(x.argmax().item().unwrap(), index as i64);
    }
    let tail = x.slice(s![..n - 3]).unwrap();
    tail.slice(s![n - 4]).unwrap().fill(-1.0).unwrap();
    assert_eq!(tail.argmin().item().unwrap(), n as i64 - 4);
}
