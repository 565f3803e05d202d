//! Compares lazy arrays with ndarray, on the preferred device.

mod elementwise;
mod indexing;
mod random_expressions;
mod reductions;
mod routines;

use std::sync::OnceLock;

use fortile::array::{Array, Expr, Item, Profiles};
use fortile::autoschedule::Machine;
use fortile::runtime::{Device, Target};
use ndarray::{ArrayBase, ArrayD, Data, Dimension, IxDyn};
use rand::{RngExt, SeedableRng};

/// `FORTILE_TEST_DEVICE` selects another device, as `--device` does. `FORTILE_TEST_AS_GPU` forces GPU schedules.
fn device() -> Device {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    let open = || {
        let device = Device::select(None, std::env::var("FORTILE_TEST_DEVICE").ok().as_deref()).unwrap();
        if std::env::var_os("FORTILE_TEST_AS_GPU").is_some() {
            Profiles::of(&device).set_machine(Machine::typical(Target::Cuda));
        }
        device
    };
    DEVICE.get_or_init(open).clone()
}

fn upload<T: Item, D: Dimension>(host: &ArrayBase<impl Data<Elem = T>, D>) -> Array<T> {
    Array::from_ndarray(&device(), host).unwrap()
}

/// Multiples of 1/64 between -2 and 2, so that sums and products are exact in any order.
fn create_sample(shape: &[usize], seed: u64) -> (ArrayD<f64>, Array<f64>) {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let host = ArrayD::from_shape_simple_fn(IxDyn(shape), || f64::from(random.random_range(-128..128)) / 64.0);
    let array = upload(&host);
    (host, array)
}

#[track_caller]
fn assert_equal<T: Item + PartialEq + std::fmt::Debug, D: Dimension>(
    actual: impl Into<Expr<T>>,
    expected: ArrayBase<impl Data<Elem = T>, D>,
) {
    assert_eq!(actual.into().to_ndarray().unwrap(), expected.into_dyn());
}

#[track_caller]
fn assert_close(actual: &Array<f64>, expected: &ArrayD<f64>) {
    let actual = actual.to_ndarray().unwrap();
    assert_eq!(actual.shape(), expected.shape());
    for (actual, expected) in actual.iter().zip(expected) {
        let agrees = actual == expected || (actual - expected).abs() <= 1e-12 * expected.abs().max(1.0);
        assert!(agrees || (actual.is_nan() && expected.is_nan()), "expected {expected}, found {actual}");
    }
}

#[track_caller]
fn assert_error<T>(result: fortile::Result<T>, cause: &str) {
    let error = result.err().expect("an error");
    assert!(error.message().contains(cause), "{error}");
}
