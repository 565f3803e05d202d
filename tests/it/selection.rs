//! What `fortile build` offloads, what it leaves on the host, and how it reports both.

use serde_json::Value;

use crate::command::{CommandOutput, TestDirectory};
use crate::linking::{get_call_statistics, targets};

fn find_procedure<'a>(report: &'a Value, name: &str) -> &'a Value {
    let procedures = report["selection"].as_array().unwrap();
    procedures.iter().find(|procedure| procedure["name"] == name).unwrap_or_else(|| panic!("no {name} in {report}"))
}

#[track_caller]
fn assert_statuses(report: &Value, expected: &[(&str, &str)]) {
    for (name, status) in expected {
        assert_eq!(find_procedure(report, name)["status"], *status, "{}", find_procedure(report, name));
    }
}

/// Builds `library.f90`, and asserts that `main.f90` prints the same with it as with the original. Returns the JSON
/// report of the build, and the run with its timing table.
fn build_and_compare(library: &str, main: &str, compiler_flags: &str) -> (Value, CommandOutput) {
    let directory = TestDirectory::with_files(&[("library.f90", library), ("main.f90", main)]);
    let expected =
        directory.run_shell(&format!("gfortran {compiler_flags} library.f90 main.f90; ./a.out; rm -f *.mod"));
    let build = format!("FFLAGS='{compiler_flags}' fortile build library.f90 --auto --target c -o lib --json");
    let report = directory.run_shell(&build).assert_status(0).parse_json();
    let link = format!("gfortran {compiler_flags} main.f90 @lib/fortile_library.flags; FORTILE_TIMING=1 ./a.out");
    let actual = directory.run_shell(&link).assert_status(0);
    assert_eq!(actual.stdout, expected.assert_status(0).stdout);
    (report, actual)
}

#[test]
fn regions_between_host_statements_match_the_original() {
    let directory = TestDirectory::with_files(&[
        ("regions.f90", include_str!("selection/regions.f90")),
        ("jumps.f", include_str!("selection/jumps.f")),
        ("main.F90", include_str!("selection/main.F90")),
    ]);
    let expected =
        directory.run_shell("gfortran -w regions.f90 jumps.f main.F90; ./a.out; rm *.mod").assert_status(0).stdout;
    for target in targets() {
        let build = directory.run_fortile(&format!("build regions.f90 jumps.f --auto --target {target} -o lib --json"));
        let build = build
            .assert_status(0)
            .assert_output_contains("offloaded in part: relax")
            .assert_output_contains("left on the host: clear at jumps.f:23");
        let build = build
            .assert_output_contains("on the host if ubound(u, 1) /= cell_count")
            .assert_output_contains("not present(offset)");
        let report = build.parse_json();
        let statuses =
            [("advance", "host"), ("scale_values", "offloaded"), ("smooth", "partial"), ("sweep", "partial")];
        assert_statuses(&report, &statuses);
        assert_eq!(find_procedure(&report, "sweep")["kernels"][1]["lines"], "jumps.f:12-14");
        for keep_flag in ["", "-DKEEP"] {
            directory.run_shell(&format!("gfortran {keep_flag} main.F90 @lib/fortile_regions.flags")).assert_status(0);
            let actual = directory.run_shell("FORTILE_TIMING=1 ./a.out").assert_status(0);
            assert_eq!(actual.stdout, expected, "{target} {keep_flag}");
            for (region, call_count) in [("relax_24", 4), ("shrink_62", 1), ("smooth_116", 3), ("sweep_6", 3)] {
                assert_eq!(get_call_statistics(&actual, region)[..2], [call_count, 0], "{region} on {target}");
            }
            assert_eq!(
                directory
                    .run_shell("FORTILE_VERIFY=1 ./a.out")
                    .assert_status(0)
                    .assert_output_contains("no difference")
                    .stdout,
                expected
            );
        }
    }
}

#[test]
fn no_procedure_fails_the_build_of_another() {
    let library = "
subroutine mark(n, letters)
  character letters(n)
  letters = 'x'
end
subroutine describe(n, u)
  use, intrinsic :: ieee_arithmetic
  real u(n)
  where (u > 2) u = ieee_value(1.0, ieee_positive_inf)
end
subroutine count_axes(u, axis_count)
  real u(..)
  axis_count = rank(u)
end
byte function get_code(n)
  get_code = n
end
subroutine halve(n, u)
  real u(n)
  u = u / 2
end";
    let main = "real :: u(3) = [2, 4, 6]\ncharacter :: letters(2)\nbyte get_code
        call halve(3, u); call describe(3, u); call mark(2, letters)\nprint *, u, letters, get_code(7)\nend";
    let (report, outcome) = build_and_compare(library, main, "");
    assert_eq!((&report["procedures"], get_call_statistics(&outcome, "halve")[0]), (&serde_json::json!(["halve"]), 1));
    for (name, line) in [("mark", 2), ("describe", 9), ("count_axes", 12), ("get_code", 15)] {
        let procedure = find_procedure(&report, name);
        assert_eq!(procedure["status"], "host");
        assert_eq!(procedure["cause"]["location"], format!("library.f90:{line}"), "{procedure}");
    }
    let directory = TestDirectory::with_files(&[("library.f90", library)]);
    directory
        .run_fortile("build library.f90 --kernel halve,mark --target c -o lib")
        .assert_status(2)
        .assert_output_contains("`letters`");
}

#[test]
fn a_file_that_only_the_host_compiler_parses_is_compiled_as_it_is() {
    let matrices = "module matrices\ntype matrix(order)\ninteger, kind :: order = 4\ninteger :: size\ncontains
        procedure, nopass :: get_answer\nend type\ncontains\nfunction get_answer()\nget_answer = 42\nend\nend";
    let kernels = "subroutine fill(n, u)\nuse matrices\nreal u(n)\nu = get_answer()\nend
        subroutine halve(n, u)\nreal u(n)\nu = u / 2\nend";
    let main = "real u(2)\ncall fill(2, u)\ncall halve(2, u)\nprint '(2f5.1)', u\nend";
    let directory =
        TestDirectory::with_files(&[("kernels.f90", kernels), ("matrices.f90", matrices), ("main.f90", main)]);
    let script = "gfortran main.f90 $(fortile build kernels.f90 matrices.f90 --auto --target c -o lib); ./a.out";
    let outcome = directory
        .run_shell(script)
        .assert_status(0)
        .assert_output_contains("left on the host: matrices.f90")
        .assert_output_contains("built for c: halve");
    assert_eq!(outcome.stdout, " 21.0 21.0\n");
}

#[test]
fn invalid_fortran_fails_the_build() {
    let source = "subroutine broken(n, u)\nreal u(n)\nu = (u +\nend\nsubroutine halve(n, u)\nreal u(n)\nu = u / 2\nend";
    let directory = TestDirectory::with_files(&[("library.f90", source)]);
    directory
        .run_fortile("build library.f90 --auto --target c -o lib")
        .assert_status(2)
        .assert_output_contains("syntax error")
        .assert_output_contains("library.f90:3");
}

#[test]
fn callees_are_built_once_when_inlining_would_be_exponential() {
    let mut library = "subroutine level0(n, u)\nreal u(n)\nu = u + 1\nend\n".to_owned();
    for level in 1..=40 {
        let call = format!("call level{}(n, u)", level - 1);
        library += &format!("subroutine level{level}(n, u)\nreal u(n)\n{call}\nif (n < 0) print *, n\n{call}\nend\n");
    }
    let main = "real :: u(5) = 0\ncall level3(5, u)\nprint *, u\nend";
    let (report, outcome) = build_and_compare(&library, main, "");
    assert_eq!(
        (&report["procedures"], get_call_statistics(&outcome, "level0")[0]),
        (&serde_json::json!(["level0"]), 8)
    );
}

#[test]
fn regions_contain_whole_openmp_constructs() {
    let library = "
subroutine update(n, u, total)
  real(8) u(n), total
  print *, 'start'
  !$omp parallel private(i)
  !$omp do
  do i = 1, n
    u(i) = u(i) + i
  end do
  !$omp end do
  !$omp do reduction(+: total)
  do i = 1, n
    total = total + u(i)
  end do
  !$omp end do
  !$omp end parallel
  !$omp parallel
  !$omp do
  do i = 1, n
    u(i) = 2 * u(i)
  end do
  !$omp single
  print *, u(n)
  !$omp end single
  !$omp end parallel
end";
    let main = "real(8) :: u(999) = 1, total = 0\ncall update(999, u, total)\nprint *, total, sum(u)\nend";
    let (report, outcome) = build_and_compare(library, main, "-fopenmp");
    let procedure = find_procedure(&report, "update");
    assert_eq!(procedure["kernels"].as_array().unwrap().len(), 1, "{procedure}");
    assert_eq!(procedure["host_loops"].as_array().unwrap().len(), 1, "{procedure}");
    assert_eq!(get_call_statistics(&outcome, procedure["kernels"][0]["name"].as_str().unwrap())[..2], [1, 0]);
}

#[test]
fn the_report_gives_launches_width_and_fallback_conditions() {
    let library = "
subroutine diffuse(m, n, step_count, u, v)
  integer step_count, step
  real u(m, n), v(m, n)
  if (m < 0) stop
  do step = 1, step_count
    v(:, 2:n-1) = u(:, 1:n-2) + u(:, 3:n)
    u(:, 2:n-1) = v(:, 1:n-2) + v(:, 3:n)
  end do
end
subroutine gather(n, indices, x, y)
  real x(*), y(n)
  integer indices(n)
  y = x(indices)
end
subroutine follow(n, indices, x, y)
  real x(*), y(n)
  integer indices(n)
  indices = indices + 1
  y = x(indices)
end";
    let directory = TestDirectory::with_files(&[("library.f90", library)]);
    let outcome =
        directory.run_fortile("build library.f90 --auto --target opencl --schedule-for gpu -o lib").assert_status(0);
    let outcome = outcome
        .assert_output_contains("offloaded: diffuse: at most 2*step_count launches, width m*n")
        .assert_output_contains("a stop at library.f90:5");
    let outcome =
        outcome.assert_output_contains("gather: 1 launch, width n/4; on the host if another array overlaps y\n");
    outcome.assert_output_contains("another array overlaps indices, y, or data decides the reach of x");
}

#[test]
fn callees_of_a_host_procedure_are_built_unless_they_are_small() {
    let library = "
module particles
  type particle
    real :: mass, speed
  end type
  type(particle), allocatable :: swarm(:)
contains
  subroutine accelerate()
    swarm%speed = swarm%speed + 1
  end subroutine
  subroutine rotate(vector)
    real vector(3)
    vector = cshift(vector, 1)
  end subroutine
  subroutine simulate(vector)
    real vector(3)
    call accelerate()
    print *, vector
    call rotate(vector)
  end subroutine
end module";
    let main = "use particles\nreal :: vector(3) = [1, 2, 3]\nallocate (swarm(9), source=particle(1, 2))
        call simulate(vector)\nprint *, vector, swarm\nend";
    let (report, outcome) = build_and_compare(library, main, "");
    assert_statuses(&report, &[("simulate", "host"), ("accelerate", "offloaded"), ("rotate", "host")]);
    assert_eq!(get_call_statistics(&outcome, "accelerate")[..2], [1, 0]);
}

#[test]
fn a_caller_that_cannot_pass_the_arguments_of_a_kernel_stays_on_the_host() {
    let library = "
module vectors
  type vector
    private
    real :: values(1000) = 1
  end type
contains
  subroutine double(self)
    type(vector) self
    self%values = 2 * self%values
  end subroutine
end module
subroutine quadruple(object)
  use vectors
  type(vector) object
  call double(object)
  call double(object)
end
! The generated block hides this dummy argument, so the host compiler rejects the call of the device.
subroutine increment(n, ft_stage)
  real ft_stage(n)
  ft_stage = ft_stage + 1
end";
    let main = "use vectors\ntype(vector) object\nreal :: u(2) = 0
        call quadruple(object)\ncall increment(2, u)\nprint *, transfer(object, 1.0), u\nend";
    let (report, outcome) = build_and_compare(library, main, "");
    assert_statuses(&report, &[("quadruple", "host"), ("double", "offloaded"), ("increment", "host")]);
    assert_eq!(get_call_statistics(&outcome, "double")[..2], [2, 0]);
}
