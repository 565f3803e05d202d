//! User-defined kernels, and the scheduler's choices for expressions.

use std::time::Duration;

use fortile::array::{Array, Batch, Expr, Operation, Order, Profiles, Routine, counts};
use fortile::autoschedule::Choices;
use fortile::tune::Profile;
use ndarray::{Axis, s};

use super::{assert_equal, assert_error, create_sample, device};

#[test]
fn an_elementwise_kernel_takes_defines_and_may_overwrite_its_input() {
    let source = "
        subroutine combine(n, a, x, b, y, z)
          real(8) a, b, x(n), y(*), z(n)
          z = a*x + b*y(:n)
#ifdef ADD_ONE
          z = z + 1
#endif
        end";
    for (defines, added) in [(&[][..], 0.0), (&[("ADD_ONE", "1")], 1.0)] {
        let (routine, (a, x), (b, y)) =
            (Routine::from_fortran(source, defines).unwrap(), create_sample(&[50], 1), create_sample(&[100], 2));
        let (pending, y) = (&x + 1.0, y.slice(s![..;-2]).unwrap());
        let call = || routine.call().scalar("a", 5.0).scalar("b", 6.0).array("y", &y).array("x", &x);
        assert_error(call().run(), "must be passed as an array");
        assert_error(call().array("z", &x.slice(s![1..]).unwrap()).run(), "was given shape");
        call().array("z", &x).run().unwrap();
        assert_eq!(x.to_ndarray().unwrap(), 5.0 * &a + 6.0 * &b.slice(s![..;-2]) + added);
        assert_equal(pending, a + 1.0);
    }
}

#[test]
fn a_kernel_reduces_and_scans_views_in_c_order() {
    let source = "
        subroutine survey(a, running, total, most)
          real(8) a(:, :), running(:), total, most
          total = sum(a**2)
          most = maxval(abs(a))
          running(1) = a(1, 2)
          do i = 2, size(a, 1)
            running(i) = running(i - 1) + a(i, 2)
          end do
        end";
    let (a, x) = create_sample(&[40_000, 5], 3);
    let [running, total, most] = [&[39_999][..], &[], &[]].map(|shape| Array::<f64>::empty(&device(), shape).unwrap());
    let routine = Routine::from_fortran(source, &[]).unwrap();
    let call = routine.call().array("a", &x.slice(s![1.., 1..]).unwrap()).array("running", &running);
    call.array("total", &total).array("most", &most).run().unwrap();
    let mut expected = a.slice(s![1.., 2]).to_owned();
    expected.accumulate_axis_inplace(Axis(0), |before, element| *element += before);
    assert_eq!(running.to_vec().unwrap(), expected.to_vec());
    assert_eq!((total.item().unwrap(), most.item().unwrap()), (a.slice(s![1.., 1..]).pow2().sum(), 2.0));
}

#[test]
fn expressions_are_classified_by_operation() {
    use Operation::*;
    let (a, x) = (create_sample(&[40, 40], 1).1.t(), create_sample(&[40], 2).1);
    let cases: [(Expr<f64>, _); 9] = [
        (2.0 * &a + &a, Axpy),
        (x.outer(&x) + &a, Ger),
        (x.dot(&x), Dot),
        (a.dot(&x), GemvN),
        (a.t().dot(&x), GemvT),
        (a.dot(&a), GemmNN),
        (a.dot(a.t()), GemmNT),
        (a.t().dot(&a), GemmTN),
        (a.t().dot(a.t()), GemmTT),
    ];
    for (expr, operation) in cases {
        let result = Array::empty_in(&device(), expr.shape().unwrap(), Order::Fortran).unwrap();
        assert_eq!(Profiles::of(&device()).explain(Batch::new().assign(&result, expr)).unwrap()[0].0, operation);
    }
}

#[test]
fn a_sum_takes_two_launches_and_is_combined_once() {
    let (x, profiles) = (create_sample(&[100], 1).1, Profiles::of(&device()));
    let launches = |batch| profiles.explain(batch).unwrap()[0].1.plan.functions.len();
    assert_eq!(launches(Batch::new().assign(&x.sum().empty_like().unwrap(), x.sum())), 2);
    assert_eq!(launches(Batch::new().assign(&x.argmax().empty_like().unwrap(), x.argmax())), 4);
}

#[test]
fn choices_are_read_set_executed_and_tuned() {
    let (profiles, x) = (Profiles::of(&device()), Array::<i16>::full(&device(), &[10_000], 1).unwrap());
    let batch = || Batch::new().assign(&x, &x * 2);
    let explained = || profiles.explain(batch()).unwrap().remove(0).1;
    let (default_script, knob) = (explained().script(), explained().knobs.remove(0));
    let other = Choices::from([(knob.name, knob.options[1])]);
    let before = counts().compiled;
    profiles.execute(batch(), other.clone()).unwrap();
    assert_eq!((counts().compiled - before, explained().script()), (1, default_script.clone()));
    profiles.set::<i16>(Operation::Axpy, other.clone());
    assert_eq!(profiles.get::<i16>(Operation::Axpy).unwrap(), other);
    assert_ne!(explained().script(), default_script);

    let directory = tempfile::tempdir().unwrap();
    let profile = Profile::at(directory.path().join("profile.json"));
    let entry = profiles.tune(batch(), &profile, Duration::from_millis(200)).unwrap();
    assert_eq!(profile.read_entries().unwrap()[0].key.kernel, "array_axpy_int16");
    assert_eq!(profiles.get::<i16>(Operation::Axpy).unwrap(), entry.choices);
    batch().run().unwrap();
    assert_eq!(x.to_vec().unwrap(), [4; 10_000]);
}
