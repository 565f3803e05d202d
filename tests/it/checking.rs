//! `check` must reject incorrect kernels, and generate valid arguments for correct ones.

use fortile::frontend::Program;
use fortile::lower::lower;
use fortile::runtime::{Arguments, Device, Target};
use fortile::verify::{Checker, Report, auto_test_vs_ref, generate_sample};
use fortile::{ErrorKind, Kernel, Result};
use ndarray::array;

use crate::command::{CommandOutput, TestDirectory};

fn parse_kernel(source: &str) -> Kernel {
    Program::parse(source, "case.f90", &Default::default()).unwrap().kernel("f").unwrap()
}

fn check_against_reference(original: &str, tested: &str, arguments: &Arguments) -> Result<Report> {
    let tested = parse_kernel(tested);
    let program = Device::select(Some(Target::C), None)?.compile(&lower(&tested)?)?;
    let report = Checker::new(&parse_kernel(original))?.check(&tested, &program, arguments)?;
    assert!(report.reference.starts_with("gfortran"), "{report}");
    Ok(report)
}

fn assert_check_passes(source: &str) -> Report {
    check_against_reference(source, source, &Arguments::new()).and_then(Report::into_result).unwrap()
}

/// The values of the scalar `name` in all conclusive trials.
fn list_trial_values(report: &Report, name: &str) -> Vec<String> {
    let trials = report.trials.iter().filter(|trial| trial.agreeing > 0);
    trials.map(|trial| trial.scalars[name].clone()).collect()
}

const SMOOTH: &str = "
subroutine f(n, x, y)
  real(8) x(0:n), y(0:n)
  do i = 1, n - 1
    y(i) = 0.25d0 * (x(i - 1) + x(i + 1))
  end do
end";

#[test]
fn mutated_kernels_fail() {
    for (original, mutated, expected_text) in [
        ("x(i + 1)", "x(i)", "first: y(1) is"),
        ("0.25d0", "0.250000000001d0", "elements differ"),
        ("1, n - 1", "1, n - 2", "1 never written"),
        ("end do", "end do\ny(0) = 0", "1 overwritten"),
        ("end do", "end do\nx(n) = 0", "x: 1 of"),
        ("1, n - 1", "1, min(n - 1, 64)", "first: y(65)"),
        ("y(i) = 0.25d0", "y(i) = sqrt(-1 - abs(x(i)))", "is NaN"),
    ] {
        let report = check_against_reference(SMOOTH, &SMOOTH.replace(original, mutated), &Arguments::new()).unwrap();
        assert!(!report.passed && report.to_string().contains(expected_text), "{mutated}: {report}");
    }
    let error =
        auto_test_vs_ref(&parse_kernel(SMOOTH), &parse_kernel(&SMOOTH.replace(" + ", " - ")), &Arguments::new());
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Mismatch);
}

#[test]
fn reordered_sum_passes_and_truncated_sum_fails() {
    let sum = "subroutine f(n, x, s)\nreal x(n), s\ns = 0\ndo i = 1, n\ns = s + x(i)\nend do\nend";
    let arguments = Arguments::new().with("n", 20_000);
    assert!(check_against_reference(sum, &sum.replace("1, n", "n, 1, -1"), &arguments).unwrap().passed);
    assert!(!check_against_reference(sum, &sum.replace("1, n", "11, n"), &arguments).unwrap().passed);
}

#[test]
fn all_nan_reference_is_inconclusive() {
    let source = "subroutine f(n, x)\nreal x(n)\nx = sqrt(-1 - x * x)\nend";
    let error = check_against_reference(source, source, &Arguments::new()).unwrap_err();
    assert!(error.exit_code() == 2 && error.message().contains("only NaN"), "{error}");
}

#[test]
fn cholesky_gets_diagonally_dominant_data() {
    let report = assert_check_passes(
        "subroutine f(n, a)
           real(8) a(n, n)
           do j = 1, n
             a(j, j) = sqrt(a(j, j) - sum(a(j, :j - 1)**2))
             do i = j + 1, n
               a(i, j) = (a(i, j) - sum(a(i, :j - 1) * a(j, :j - 1))) / a(j, j)
             end do
           end do
         end",
    );
    assert!(report.trials[0].data == "diagonally dominant" && report.trials[0].unjudged == 0, "{report}");
}

#[test]
fn out_of_bounds_random_subscripts_require_inputs() {
    let source =
        "subroutine f(n, at, x, y)\ninteger at(n)\nreal x(n), y(n)\ndo i = 1, n\ny(i) = x(at(i) + n)\nend do\nend";
    let error = check_against_reference(source, source, &Arguments::new()).unwrap_err().to_string();
    assert!(error.contains("`at` with --inputs") && error.contains("case.f90:5"), "{error}");
    assert!(check_against_reference(source, source, &Arguments::new().with("at", array![0, -2, -1])).unwrap().passed);
    let error = check_against_reference(source, source, &Arguments::new().with("at", array![0, -3, -1])).unwrap_err();
    assert_eq!(error.message(), "subscript 1 of `x` is 0, outside 1:3");
}

#[test]
fn options_strides_and_leading_dimensions_are_covered() {
    let report = assert_check_passes(
        "subroutine f(trans, m, n, alpha, a, lda, x, incx)
           character trans
           real(8) alpha, a(lda, *), x(*)
           logical lsame
           info = 0
           if (.not. lsame(trans, 'N') .and. .not. lsame(trans, 'T')) then
             info = 1
           else if (lda < max(1, m) + 7) then
             info = 6
           else if (incx == 0) then
             info = 8
           end if
           if (info /= 0) then
             call xerbla('F', info)
             return
           end if
           if (alpha == 0) return
           do j = 1, n
             ix = 1
             if (incx < 0) ix = 1 - (max(m, n) - 1) * incx
             do i = 1, m
               if (lsame(trans, 'N')) a(i, j) = alpha * x(ix)
               if (lsame(trans, 'T')) a(i, j) = x(ix) / alpha
               ix = ix + incx
             end do
           end do
         end",
    );
    assert!(
        ["N", "T"].iter().all(|letter| list_trial_values(&report, "trans").contains(&letter.to_string())),
        "{report}"
    );
    assert!(list_trial_values(&report, "incx").iter().any(|stride| stride.starts_with('-')), "{report}");
    assert!(report.trials.iter().all(|trial| trial.skipped.is_none()), "{report}");
}

#[test]
fn driver_passes_module_variables_commons_and_derived_types() {
    assert_check_passes(
        "module state
           type particle
             real(8) :: position(3)
             integer :: charge
           end type
           real(8) :: step
           real(8), allocatable :: field(:)
         contains
           real(8) function f(particles, weights, on)
             type(particle) :: particles(:)
             real :: weights(0:, :)
             logical, value :: on
             common /tuning/ gain, spare(4), calls
             f = 0
             do i = 1, size(particles)
               if (on) particles(i)%position = particles(i)%position + step * particles(i)%charge
               f = f + gain * sum(field) + sum(weights)
             end do
             calls = calls + 1
           end function
         end module
         program main
           call somewhere_else()
         end program",
    );
    assert_check_passes("complex function f(z, k)\ncomplex z(:, :)\ninteger(2), value :: k\nf = sum(z) * k\nend");
}

#[test]
fn fused_and_batched_kernels_match_their_calls() {
    let parts = "
subroutine scale(x, a, n)
  real(8) x(n), a
  do i = 1, n
    x(i) = a * x(i)
  end do
end
subroutine add(y, x, n)
  real(8) x(n), y(n)
  do i = 1, n
    y(i) = y(i) + x(i)
  end do
end";
    let fuse =
        "a, b = lp.parse_fortran(SOURCE)\nRESULT = lp.assume(lp.fuse_kernels((a, b)), 'n mod 8 = 0 and n >= 200')";
    let batch = format!("{fuse}\nRESULT = lp.to_batched(RESULT, 'count', ['x', 'y', 'a'])");
    let directory = TestDirectory::with_files(&[("parts.f90", parts), ("fuse.py", fuse), ("batch.py", &batch)]);
    for script in ["fuse.py", "batch.py -p count=3"] {
        directory
            .run_fortile(&format!("check parts.f90 --script {script} --target c"))
            .assert_status(0)
            .assert_output_contains("reference: gfortran");
    }
}

#[test]
fn independence_assertion_is_validated_on_inputs() {
    let source = "subroutine f(n, at, x, y)\ninteger at(n)\nreal x(n), y(n)\ndo i = 1, n\nt = x(i)\ny(at(i)) = t * t\nend do\nend";
    let script = "knl = lp.assume_independent(lp.parse_fortran(SOURCE), 'i')
RESULT = lp.split_iname(knl, 'i', 4, outer_tag='g.0', inner_tag='l.0')";
    let directory = TestDirectory::with_files(&[("f.f90", source), ("s.py", script)]);
    directory.run_numpy("np.savez('good.npz', at=[2, 6, 1, 3, 5, 4]); np.savez('bad.npz', at=[2, 6, 1, 3, 5, 6])");
    directory.run_fortile("check f.f90 --script s.py --target c --inputs good.npz").assert_status(0);
    directory
        .run_fortile("check f.f90 --script s.py --target c --inputs bad.npz")
        .assert_status(1)
        .assert_output_contains("iterations 1 and 5")
        .assert_output_contains("f.f90:6");
}

#[test]
fn assumed_size_extent_covers_guarded_accesses() {
    let source = "
subroutine f(n, a, x)
  real(8) a(n, *), x(n)
  do j = 1, n
    do i = j + 1, n
      if (x(j) /= 0) a(i, 3 * j) = x(i)
    end do
  end do
end";
    let report = check_against_reference(source, source, &Arguments::new().with("n", 40)).unwrap();
    assert!(report.passed && report.trials[0].agreeing == 40 * 39 / 2, "{report}");
}

#[test]
fn subscript_under_data_dependent_guard_is_checked() {
    let source = "subroutine f(n, on, a)\ninteger on(2)\nreal a(n)\na(1) = 1\nif (on(1) == 1) a(n + 5) = 0\nend";
    let arguments = |flag| Arguments::new().with("n", 9).with("on", array![flag, 0]);
    assert!(check_against_reference(source, source, &arguments(0)).unwrap().passed);
    assert_eq!(
        check_against_reference(source, source, &arguments(1)).unwrap_err().message(),
        "subscript 1 of `a` is 14, outside 1:9"
    );
}

#[test]
fn error_output_fails_only_calls_that_execute_it() {
    let source = "
subroutine f(n, x, least, step)
  use iso_fortran_env
  real(8) x(n), least, step
  step = minval(x)**2 / 100
  if (step < least) write (unit=error_unit, fmt=*) 'step too short', step
end";
    assert!(list_trial_values(&assert_check_passes(source), "least").iter().all(|minimum| minimum == "0.0"));
    let directory = TestDirectory::with_files(&[("f.f90", source)]);
    directory.run_numpy("np.savez('in.npz', x=np.ones(3), step=0.0)");
    let run = |minimum| {
        directory.run_fortile(&format!("run f.f90 --target c --inputs in.npz --outputs out.npz -p least={minimum}"))
    };
    run(1)
        .assert_status(2)
        .assert_output_contains("reports an error: step too short")
        .assert_output_contains("f.f90:6");
    assert!(!directory.path("out.npz").exists());
    run(0).assert_status(0);
    directory
        .run_fortile("check f.f90 --target c -p least=1")
        .assert_status(2)
        .assert_output_contains("step too short");
}

#[test]
fn unaccessed_arrays_count_towards_element_limit() {
    let source = "
subroutine f(m, n, a, lda, y, scaled)
  real(8) a(lda, *), y(*)
  logical scaled
  y(1:n) = 0
  if (scaled) y(1:n) = sum(a(1:m, 1:n), 1)
end";
    let tested = parse_kernel(source).split_iname_with("y_i0", 4096, |split| split.outer_tag("g.0")).unwrap();
    let program = Device::select(Some(Target::C), None).unwrap().compile(&lower(&tested).unwrap()).unwrap();
    let arguments = Arguments::new().with("scaled", false);
    let report = Checker::new(&tested).unwrap().check(&tested, &program, &arguments).unwrap();
    let [rows, columns] =
        ["lda", "n"].map(|name| list_trial_values(&report, name).into_iter().map(|text| text.parse::<i64>().unwrap()));
    assert!(rows.zip(columns).all(|(rows, columns)| rows * columns <= 2_000_000), "{report}");
}

#[test]
fn hidden_bounds_conform_and_cover_all_accesses() {
    let source = "
module grid
  real(8), allocatable :: a(:, :), b(:, :), c(:), d(:), e(:)
end module
subroutine f(n)
  use grid
  real(8) w(3)
  do i = -2, n + 30
    w = a(:, i) - b(:, i)
    c(i) = sum(w) + d(2*i) + e(i - 9)
  end do
end";
    let report = assert_check_passes(source);
    assert!(list_trial_values(&report, "size(b,1)").iter().all(|rows| rows == "3"), "{report}");
    assert!(list_trial_values(&report, "n").iter().any(|n| n.parse::<i32>().unwrap() >= 100), "{report}");
    assert!(report.unreached.is_empty());
}

#[test]
fn unreached_assignment_is_reported() {
    let source = "subroutine f(x, k)\nreal x(9)\nx = 1\nif (k > 0) x = 2\nend";
    let report = check_against_reference(source, source, &Arguments::new().with("k", 0)).unwrap();
    assert!(report.to_string().contains("no trial reaches case.f90:4"), "{report}");
}

#[test]
fn internal_procedure_is_checked_and_linked() {
    let source = "
program plate
  real(8), allocatable :: u(:)
  n = 50
  allocate (u(0:n))
  u = 1
  call warm(0.5d0)
  print '(f6.1)', sum(u)
contains
  subroutine warm(by)
    real(8) by
    u(1:n) = u(1:n) + by
  end subroutine
end program";
    let directory = TestDirectory::with_files(&[("plate.f90", source)]);
    directory.run_fortile("check plate.f90 --auto --target c").assert_status(0);
    let flags = directory.run_fortile("build plate.f90 --auto --target c -o lib").assert_status(0).stdout;
    CommandOutput::from_command(&mut directory.command("gfortran", &format!("{flags} -o plate"))).assert_status(0);
    CommandOutput::from_command(directory.command("./plate", "").env("FORTILE_TIMING", "1"))
        .assert_status(0)
        .assert_output_contains("76.0")
        .assert_output_contains("warm");
}

#[test]
fn sample_with_random_loop_bounds_terminates() {
    let rows = parse_kernel(
        "subroutine f(n, first, x, y)\ninteger first(n + 1)\nreal x(n), y(n)\ndo i = 1, n\ny(i) = sum(x(first(i):first(i + 1)))\nend do\nend",
    );
    generate_sample(&rows, &lower(&rows).unwrap(), &Arguments::new().with("n", 20_000), 0).unwrap();
}

#[test]
fn cancellation_error_of_reference_is_tolerated() {
    let source = "subroutine f(x, y, n)\nreal(8) x(n), y(n)\ny = (1 - (1 + 1d-5*x)*(1 - 3d-5*x))/(1d-5*x)\nend";
    let fused = source.replace("(1 - (1 + 1d-5*x)*(1 - 3d-5*x))/(1d-5*x)", "2 + 3d-5*x");
    assert!(check_against_reference(source, &fused, &Arguments::new()).unwrap().passed);
    assert!(!check_against_reference(source, &fused.replace("3d-5", "3.01d-5"), &Arguments::new()).unwrap().passed);
}

#[test]
fn sample_extent_matches_accessed_range() {
    let indexed = parse_kernel("subroutine f(n, x)\nreal x(:)\ndo i = 1, n\nx(i + 2) = i\nend do\nend");
    let generated = generate_sample(&indexed, &lower(&indexed).unwrap(), &Arguments::new().with("n", 500), 0).unwrap();
    assert_eq!(generated.scalars["size(x,1)"], "502");
}

#[test]
fn stop_only_in_kernel_is_a_mismatch() {
    let stopping = SMOOTH.replace("end do", "end do\nif (y(1) < 9) stop 'early'");
    let error = check_against_reference(SMOOTH, &stopping, &Arguments::new()).unwrap_err();
    assert!(error.kind() == ErrorKind::Mismatch && error.message().contains("early"), "{error}");
}

#[test]
fn stop_in_private_procedure_skips_one_trial() {
    let source = "module m\nprivate\ncontains\nsubroutine f(x, n)\nreal x(n)\nif (sum(abs(x)) >= 0 .and. n < 50) stop\nx = 1\nend\nend";
    let report = auto_test_vs_ref(&parse_kernel(source), &parse_kernel(source), &Arguments::new()).unwrap();
    assert!(report.to_string().contains("the reference stops at case.f90:6"), "{report}");
}

#[test]
fn sample_interprets_only_a_prefix_of_a_long_call() {
    let source =
        "subroutine f(n, steps, at, x)\ninteger steps, at(n)\nreal x(n)\ndo k = 1, steps\nx(at(1)) = k\nend do\nend";
    let (long, arguments) = (parse_kernel(source), Arguments::new().with("n", 9).with("steps", i32::MAX));
    generate_sample(&long, &lower(&long).unwrap(), &arguments, 0).unwrap();
}

#[test]
fn nan_operand_of_max_is_not_a_mismatch() {
    // gfortran propagates the NaN from only one of the two operands.
    let source = "subroutine f(n, x, y, z)\nreal(8) x(n), y(n), z(n)\nz = max(sqrt(x), sqrt(y))\nend";
    let directory = crate::command::TestDirectory::with_files(&[("f.f90", source)]);
    directory.run_fortile("check f.f90 --auto").assert_status(0).assert_output_contains("positive data");
}
