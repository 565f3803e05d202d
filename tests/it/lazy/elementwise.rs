//! Arithmetic, functions, element types, lazy evaluation and the program cache.

use fortile::array::{Array, Batch, Evaluate, Expr, Order, Random, counts};
use fortile::runtime::{Device, Target};
use ndarray::{Array1, ArrayD, Zip, arr0, array, s};
use num_complex::Complex64;

use super::{assert_close, assert_equal, assert_error, create_sample, device, upload};

type Case = (Expr<f64>, fn(f64, f64) -> f64);

/// Evaluates all cases in one batch, so that they share a kernel.
fn check_all(cases: Vec<Case>, a: &ArrayD<f64>, b: &ArrayD<f64>) {
    let results: Vec<Array<f64>> = cases.iter().map(|(expr, _)| expr.empty_like().unwrap()).collect();
    results.iter().zip(&cases).fold(Batch::new(), |batch, (result, case)| batch.assign(result, &case.0)).run().unwrap();
    for (result, (_, function)) in results.iter().zip(cases) {
        assert_close(result, &Zip::from(a).and(b).map_collect(|a, b| function(*a, *b)));
    }
}

#[test]
fn arithmetic_accepts_scalars_on_either_side_and_propagates_nan() {
    let ((mut a, _), (mut b, _)) = (create_sample(&[5000], 1), create_sample(&[5000], 2));
    a.slice_mut(s![..;10]).fill(f64::NAN);
    b.slice_mut(s![..;7]).fill(f64::NAN);
    let (x, y) = (&upload(&a), &upload(&b));
    let cases: Vec<Case> = vec![
        (x + y, |a, b| a + b),
        (x - y, |a, b| a - b),
        (x * y, |a, b| a * b),
        (x / y, |a, b| a / b),
        (x % y, |a, b| a % b),
        (7.0 + x, |a, _| 7.0 + a),
        (x - 7.0, |a, _| a - 7.0),
        (7.0 - x, |a, _| 7.0 - a),
        (2.0 * -x, |a, _| 2.0 * -a),
        (x / 2.0, |a, _| a / 2.0),
        (2.0 / x, |a, _| 2.0 / a),
        (x.abs().pow(y), |a, b| a.abs().powf(b)),
        (x.pow(2.0) + y.pow(3.0), |a, b| a.powi(2) + b.powi(3)),
        (x.powi(5), |a, _| a.powi(5)),
        (x.minimum(y), |a, b| if (a + b).is_nan() { f64::NAN } else { a.min(b) }),
        (x.maximum(y), |a, b| if (a + b).is_nan() { f64::NAN } else { a.max(b) }),
        (x.if_positive(y, 3.0), |a, b| if a > 0.0 { b } else { 3.0 }),
        (x.lt(y).astype(), |a, b| (a < b).into()),
        (x.le(y).astype(), |a, b| (a <= b).into()),
        (x.gt(0.5).astype(), |a, _| (a > 0.5).into()),
        (x.ge(y).astype(), |a, b| (a >= b).into()),
        ((x.equals(y) | y.is_nan()).astype(), |a, b| (a == b || b.is_nan()).into()),
        ((x.differs(y) & !x.is_nan() ^ y.gt(0.0)).astype(), |a, b| ((a != b && !a.is_nan()) ^ (b > 0.0)).into()),
    ];
    check_all(cases, &a, &b);
}

#[test]
fn math_functions_match_the_host() {
    let ((a, x), (b, y)) = (create_sample(&[300], 3), create_sample(&[300], 4));
    macro_rules! cases {
        ($($function:ident)*) => { vec![$((x.$function(), |a, _| a.$function())),*] };
    }
    let mut cases: Vec<Case> = cases!(abs acos asin atan ceil cos cosh exp floor ln log10 sin sinh sqrt tan tanh cbrt exp_m1 ln_1p log2 asinh acosh atanh trunc round);
    cases.extend::<[Case; 4]>([
        (x.atan2(&y), f64::atan2),
        (x.hypot(&y), f64::hypot),
        (x.copysign(&y), f64::copysign),
        (x.erf(), |a, _| libm::erf(a)),
    ]);
    check_all(cases, &a, &b);
}

#[test]
fn integers_of_every_width_wrap_around() {
    macro_rules! check {
        ($($ty:ty)*) => {
            let mut batch = Batch::new();
            let mut checks: Vec<Box<dyn Fn()>> = vec![];
            $(
                let host: Array1<$ty> = array![0, 1, 7, 100, <$ty>::MAX, <$ty>::MIN + 1];
                let x = upload(&host);
                batch = batch.assign(&x, ((&x * 3 + &x * &x) / 5) ^ (&x >> 2) ^ (!&x << 1) ^ x.maximum(9));
                let expected = host.mapv(|a| (a.wrapping_mul(3).wrapping_add(a.wrapping_mul(a)) / 5) ^ (a >> 2) ^ (!a << 1) ^ a.max(9));
                checks.push(Box::new(move || assert_eq!(x.to_vec().unwrap(), expected.to_vec())));
            )*
            batch.run().unwrap();
            checks.iter().for_each(|check| check());
        };
    }
    check!(i8 i16 i32 i64 u8 u16 u32 u64);
}

#[test]
fn casts_between_real_complex_integer_and_boolean() {
    let host = array![0.1f64, -2.7, 3e9, 0.0];
    let x = upload(&host);
    let z = x.with_im(1.0) * Complex64::new(0.0, 2.0);
    let (narrow, integers, booleans, z, parts) =
        (x.astype::<f32>().astype::<f64>(), x.astype::<i64>(), x.astype::<bool>(), z.conj(), z.re() + z.im())
            .eval()
            .unwrap();
    assert_eq!(narrow.to_vec().unwrap(), host.mapv(|a| f64::from(a as f32)).to_vec());
    assert_eq!(integers.to_vec().unwrap(), [0, -2, 3_000_000_000, 0]);
    assert_eq!(booleans.to_vec().unwrap(), [true, true, true, false]);
    assert_eq!(z.to_vec().unwrap(), host.mapv(|a| Complex64::new(-2.0, -2.0 * a)).to_vec());
    assert_close(&parts, &host.mapv(|a| 2.0 * a - 2.0).into_dyn());
    assert_close(
        &booleans.select(z.abs(), -1.0).eval().unwrap(),
        &host.mapv(|a| if a == 0.0 { -1.0 } else { 2.0 * a.hypot(1.0) }).into_dyn(),
    );
}

#[test]
fn short_vectors_operate_componentwise() {
    let vectors = Array::full(&device(), &[100], [0.0f32, 0.0, 1.0, 0.0]).unwrap();
    assert_eq!((vectors.shape(), vectors.to_vec().unwrap()), (&[100][..], vec![[0.0, 0.0, 1.0, 0.0]; 100]));
    assert_eq!(Array::<[f32; 4]>::zeros(&device(), &[3]).unwrap().to_vec().unwrap(), [[0.0; 4]; 3]);
    let pairs =
        upload(&array![[[1, 2], [3, 4]], [[5, 6], [7, 8]]].map_axis(ndarray::Axis(2), |pair| [pair[0], pair[1]]));
    assert_equal(
        (pairs.t() * [10, 1]).sum_axis(1),
        array![[60, 8], [100, 12]].map_axis(ndarray::Axis(1), |pair| [pair[0], pair[1]]),
    );
}

#[test]
fn ranges_and_fills() {
    let device = device();
    assert_equal(Array::arange(&device, 0f32, 5000.0, 1.0).unwrap(), Array1::range(0f32, 5000.0, 1.0));
    assert_eq!(Array::arange(&device, 10, -3, -4).unwrap().to_vec().unwrap(), [10, 6, 2, -2]);
    assert_eq!(Array::arange(&device, 10, 3, 4).unwrap().len(), 0);
    assert_error(Array::arange(&device, 0, 3, 0), "a nonzero `step`");
    let zeros = Array::<f64>::zeros(&device, &[2, 5]).unwrap();
    assert_eq!((zeros.len(), zeros.ndim(), zeros.to_ndarray().unwrap()), (10, 2, ArrayD::zeros(vec![2, 5])));
    assert_eq!(Array::scalar(&device, 3u8).unwrap().to_ndarray().unwrap(), arr0(3).into_dyn());
}

#[test]
fn results_preserve_memory_order_and_broadcast() {
    let ((a, x), (b, row)) = (create_sample(&[30, 17], 5), create_sample(&[17], 6));
    let fortran = upload(&a.t());
    assert!(fortran.is_dense(Order::Fortran) && fortran.to_ndarray().unwrap().t().is_standard_layout());
    assert!((&fortran * 2.0).eval().unwrap().is_dense(Order::Fortran));
    assert!((&x + &row).eval().unwrap().is_dense(Order::C));
    assert_equal((&x + &row).t() - &fortran, (&a + &b - &a).t());
    assert_equal(row.outer(&row), &b.view().insert_axis(ndarray::Axis(1)) * &b);
    assert_equal(row.broadcast(&[2, 17]), b.broadcast(vec![2, 17]).unwrap());
    assert_eq!(x.reshaped(&[17, 30], Order::C).unwrap().to_vec().unwrap(), a.iter().copied().collect::<Vec<_>>());
    assert_error(x.t().reshaped(&[510], Order::C), "not contiguous");
}

#[test]
fn aliased_assignments_match_eager_evaluation() {
    let (a, x) = create_sample(&[3000], 7);
    let pending = &x * 2.0;
    x.assign(x.reversed(0).unwrap() + &x).unwrap();
    let a2 = &a.slice(s![..;-1]) + &a;
    assert_equal(pending, &a * 2.0);
    assert_eq!(x.to_ndarray().unwrap(), a2);

    let (head, tail) = (x.slice(s![..-1]).unwrap(), x.slice(s![1..]).unwrap());
    tail.assign(&head).unwrap();
    assert_eq!(tail.to_ndarray().unwrap(), a2.slice(s![..-1]).into_dyn());

    let ((b, y), (c, z)) = (create_sample(&[40, 40], 8), create_sample(&[40, 40], 9));
    Batch::new().assign(&y, &z).assign(&z, &y).run().unwrap();
    y.assign(y.t()).unwrap();
    assert_eq!((y.to_ndarray().unwrap().t(), z.to_ndarray().unwrap()), (c.view(), b));
}

#[test]
fn new_sizes_and_scalars_do_not_recompile() {
    let run = |n: usize, scale: f64| {
        let ((a, x), (b, y)) = (create_sample(&[n], 1), create_sample(&[n], 2));
        let before = counts();
        let (sum, total) = (scale * &x + &y, (&x * &y * scale).sum()).eval().unwrap();
        assert_eq!((sum.to_ndarray().unwrap(), total.item().unwrap()), (scale * &a + &b, (a * b * scale).sum()));
        (counts().compiled - before.compiled, counts().run - before.run)
    };
    assert_eq!([run(100, 2.0), run(70_001, -3.0), run(2, 1.0)], [(1, 1), (0, 1), (0, 1)]);
}

#[test]
fn long_expression_is_split_into_kernels() {
    let x = upload(&array![1i64, 2]);
    let chain = (0..20_000).fold(x.lazy(), |sum, _| sum + &x);
    assert_eq!(chain.to_vec().unwrap(), [20_001, 40_002]);
}

#[test]
fn invalid_operands_return_errors() {
    let (x, y) = (create_sample(&[3], 1).1, create_sample(&[4], 1).1);
    assert_error((&x + &y).sum().item(), "do not match");
    assert_error(x.assign(&y), "cannot be broadcast");
    assert_error(x.dot(&y).eval(), "inner dimensions");
    assert_error(x.sum_axis(1).eval(), "no axis 1");
    assert_error(x.slice(s![1..5]), "outside axis 0");
    assert_error(x.permuted(&[1]), "not a permutation");
    assert_error(x.item(), "not a single element");
    assert_error(Array::<f64>::empty(&device(), &[1 << 45]), "no memory");
    assert_error(Array::<f64>::empty(&device(), &[1 << 40, 1 << 40]), "too large");
    let other = if device().target() == Target::C { Target::OpenCl } else { Target::C };
    let other_device_array = Array::from_slice(&Device::select(Some(other), None).unwrap(), &[1.0; 3]).unwrap();
    assert_error((&x + &other_device_array).eval(), "on different devices");
    assert_error(x.assign(&other_device_array), "on different devices");
}

#[test]
fn random_numbers_are_reproducible_and_have_expected_moments() {
    // The expected bits are the same on every device.
    assert_eq!(Random::new(&device(), 0).bits(&[1000]).to_vec().unwrap()[999], 13910955047844525641);
    let draw = |seed| {
        let mut random = Random::new(&device(), seed);
        let shape = [100, 1000];
        let all = (random.uniform::<f32>(&shape), random.uniform::<f64>(&shape), random.normal::<f64>(&shape))
            .eval()
            .unwrap();
        [all.0.to_ndarray().unwrap().mapv(f64::from), all.1.to_ndarray().unwrap(), all.2.to_ndarray().unwrap()]
    };
    let [single, double, normal] = &draw(1);
    for uniform in [single, double] {
        assert!(uniform.iter().all(|value| (0.0..1.0).contains(value)));
        assert!((uniform.mean().unwrap() - 0.5).abs() < 0.005 && (uniform.var(0.0) - 1.0 / 12.0).abs() < 0.002);
    }
    assert!(((single - 0.5) * (double - 0.5)).mean().unwrap().abs() < 0.002);
    assert!(normal.mean().unwrap().abs() < 0.02 && (normal.var(0.0) - 1.0).abs() < 0.02);
    assert!(draw(1)[1] == double && draw(2)[1] != double);
}
