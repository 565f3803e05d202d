//! `fortile build`: a program prints the same output with the library as with the original source.

use std::fs;

use crate::command::{CommandOutput, TestDirectory};
use crate::plans::test_devices;

const BUILD_ARGUMENTS: &str = "bindings.F90 legacy.f --kernel smooth_real,tally,drift,norm,hidden,addto,pick";

/// Returns a temporary directory with copies of the project's `directories`, at the same relative paths.
fn copy_project_directories(directories: &[&str]) -> TestDirectory {
    let directory = TestDirectory::with_files(&[]);
    let mut copy = directory.command("cp", "-r --parents");
    CommandOutput::from_command(copy.current_dir(env!("CARGO_MANIFEST_DIR")).args(directories).arg(directory.path("")))
        .assert_status(0);
    directory
}

pub fn targets() -> impl Iterator<Item = &'static str> {
    test_devices().into_iter().map(|device| device.target().name())
}

/// Returns the call count, host call count, bytes uploaded and bytes downloaded of `procedure` from the
/// `FORTILE_TIMING` report.
pub fn get_call_statistics(outcome: &CommandOutput, procedure: &str) -> [u64; 4] {
    let row = outcome.stderr.lines().find(|line| line.split(' ').next() == Some(procedure)).expect(&outcome.stderr);
    [1, 2, 6, 7].map(|column| row.split_whitespace().nth(column).unwrap().parse().unwrap())
}

#[test]
fn every_kind_of_argument_is_passed_correctly() {
    let directory = copy_project_directories(&["tests/it/linking"]);
    let run = |script: &str| directory.run_shell(&format!("cd tests/it/linking; {script}")).assert_status(0);
    let original =
        |main| run(&format!("gfortran -w no_device.f90 bindings.F90 legacy.f {main}.f90; ./a.out; rm *.mod")).stdout;
    let expected = ["caller", "kept"].map(|main| (main, original(main)));
    for target in targets() {
        let flags =
            run(&format!("FFLAGS='-O -fopenmp' fortile build {BUILD_ARGUMENTS} --auto --target {target} -o lib"))
                .stdout;
        for (main, expected) in &expected {
            run(&format!("gfortran -fopenmp {main}.f90 {flags}"));
            let timed_run = run("FORTILE_TIMING=1 ./a.out")
                .assert_output_contains("addto runs on the host: `b` is written, and overlaps `a`");
            assert_eq!(timed_run.stdout, *expected, "{main} on {target}");
            assert_eq!(get_call_statistics(&timed_run, "addto")[1], 1, "only overlapping blocks stay on the host");
            assert_eq!(get_call_statistics(&timed_run, "pick")[1], 0);
            assert_eq!(
                run("FORTILE_VERIFY=1 ./a.out").assert_output_contains("no difference").stdout,
                *expected,
                "{main} on {target}"
            );
        }
    }
    run("cat lib/fortile_bindings.d").assert_output_contains("legacy.h");
    // The output directory must build on its own at another path.
    run("mv lib ../moved; cd ..; rm -r linking moved/lib*.a moved/*.mod; make -j2 -C moved -f fortile_bindings.mk");
}

const ROWS: &str = "
subroutine fill(n, first, last, x, y, unused, skip)
  integer n, first, last
  real(8) x(n), y(n), unused(n)
  logical skip
  if (.not. skip) unused = 0
  y(first:last) = 0
  y(first:last) = y(first:last) + x(first:last)
end
subroutine mark(n, colour, colours, y)
  integer n, colour, colours(n)
  real(8) y(n)
  if (colour < 0) stop 7
  where (colours == colour) y = y + 1
end";

#[test]
fn call_transfers_only_its_footprint_and_threads_may_share_arrays() {
    let main = "
      real(8) :: x(1000) = 1, y(1000) = 5, z(100000) = 0, none(1)
      integer :: colours(100000)
      call fill(1000, 11, 30, x, y, none, .true.)
      colours = [(mod(i, 8), i = 1, 100000)]
      !$omp parallel do num_threads(4) schedule(static, 1)
      do k = 0, 79
        call mark(100000, mod(k, 4) + 4 * (k / 40), colours, z)
      end do
      print *, nint(sum(y)), nint(minval(z)), nint(maxval(z))
      call mark(100000, -1, colours, z)
      end";
    let directory = TestDirectory::with_files(&[("rows.f90", ROWS), ("main.f90", main)]);
    for target in targets() {
        let script = format!("gfortran -fopenmp main.f90 $(fortile build rows.f90 --auto --target {target} -o lib)");
        let outcome = directory.run_shell(&format!("{script}; FORTILE_TIMING=1 ./a.out")).assert_status(7);
        assert_eq!(outcome.stdout.split_whitespace().collect::<Vec<_>>(), ["4920", "10", "10"], "{target}");
        assert_eq!(get_call_statistics(&outcome, "fill"), if target == "c" { [1, 0, 0, 0] } else { [1, 0, 160, 160] });
    }
}

#[test]
fn calls_that_print_fall_back_to_the_original() {
    let source = "
subroutine halve(n, x)
  real x(n)
  part(y) = y / 2
  do i = 1, n
    x(i) = part(x(i))
  end do
  if (minval(x) < 1) print *, 'small', x
end
subroutine banner(n)
  print *, n
end";
    let main = "use fortile\nreal :: x(3) = [4, 8, 6]\ndo k = 1, 6\n\
                if (k == 4) x = 8 * x\nif (k == 4) call fortile_keep(x)\ncall halve(3, x)\nend do\n\
                call fortile_release(x)\ncall banner(nint(4 * x(2)))\nend";
    let original_main: String = main.split_inclusive('\n').filter(|line| !line.contains("fortile")).collect();
    let directory =
        TestDirectory::with_files(&[("halve.f90", source), ("main.f90", main), ("plain.f90", &original_main)]);
    let expected = directory
        .run_shell("gfortran plain.f90 halve.f90; ./a.out")
        .assert_status(0)
        .assert_output_contains("small")
        .stdout;
    for target in targets() {
        let script =
            format!("gfortran main.f90 $(fortile build halve.f90 --kernel halve --auto --target {target} -o lib)");
        let outcome = directory
            .run_shell(&format!("{script}; FORTILE_TIMING=1 ./a.out"))
            .assert_output_contains("input/output at halve.f90:8");
        assert_eq!(
            (&outcome.stdout, &get_call_statistics(&outcome, "halve")[..2]),
            (&expected, &[6, 2][..]),
            "{target}"
        );
    }
}

#[test]
fn absent_arguments_and_extended_types_fall_back_to_the_original() {
    let source = "
module shapes
  type base
    real :: gain = 2
  contains
    procedure :: of
  end type
contains
  real function of(self, x)
    class(base), intent(in) :: self
    of = self%gain * x
  end function
  subroutine apply(object, n, x, shift)
    class(base), intent(in) :: object
    real x(*)
    real, optional :: shift(:)
    do i = 1, n
      x(i) = object%of(x(i))
      if (present(shift)) x(i) = x(i) + shift(i)
    end do
  end subroutine
end module";
    let main = "
module more
  use shapes
  type, extends(base) :: negative
  contains
    procedure :: of => negated
  end type
contains
  real function negated(self, x)
    class(negative), intent(in) :: self
    negated = -x
  end function
end module
use more
use fortile
real :: x(2) = [1, 2]
call fortile_keep(x)
call apply(base(), 2, x, [1.0, 1.0])
call apply(base(), 2, x)
call apply(negative(), 2, x, [1.0, 1.0])
call apply(base(), 2, x, [1.0, 1.0])
call fortile_release(x)
print '(2i4)', nint(x)
end";
    let directory = TestDirectory::with_files(&[("shapes.f90", source), ("main.f90", main)]);
    let script = "gfortran main.f90 $(fortile build shapes.f90 --kernel apply --auto -o lib); FORTILE_TIMING=1 ./a.out";
    let outcome = directory.run_shell(script).assert_status(0);
    assert_eq!((outcome.stdout.as_str(), get_call_statistics(&outcome, "apply")[0]), ("  -9 -17\n", 2));
}

#[test]
fn verification_reports_the_first_difference() {
    let main = "real(8) :: x(9) = 1, y(9) = 5\ncall fill(9, 3, 4, x, y, x, .true.)\nend";
    let directory = TestDirectory::with_files(&[("rows.f90", ROWS), ("main.f90", main)]);
    let break_device_code = "sed -i 's/ + x\\[/ - x[/' lib/fortile_rows_fill.c; make -sC lib -f fortile_rows.mk";
    let script = format!(
        "flags=$(fortile build rows.f90 --target opencl -o lib); {break_device_code}; gfortran main.f90 $flags"
    );
    directory
        .run_shell(&format!("{script}; FORTILE_VERIFY=1 ./a.out"))
        .assert_status(1)
        .assert_output_contains("call 1 of fill differs from the original: y(3) is -1.0, not 1.0")
        .assert_output_contains("FORTILE_TOLERANCE");
    directory.run_shell("FORTILE_DEVICE=99 ./a.out").assert_status(2).assert_output_contains("FORTILE_DEVICE is 99");
    directory.run_shell("OCL_ICD_VENDORS=$PWD ./a.out").assert_status(3).assert_output_contains("no opencl device");
}

#[test]
fn scripts_assumptions_and_fused_kernels_reach_c_and_fortran() {
    let source = "
subroutine scale(n, z, a)
  complex(8) z(n), a
  do i = 1, n
    z(i) = a*z(i)
  end do
end
subroutine shift(n, z)
  complex(8) z(n)
  do i = 1, n
    z(i) = z(i) + 1
  end do
end
!$loopy begin
! scale, shift = lp.parse_fortran(SOURCE)
! both = lp.fuse_kernels((scale, shift))
! scale = lp.split_iname(lp.assume(scale, 'n mod 2 = 0'), 'i', 2, outer_tag='g.0', inner_tag='l.0')
! RESULT = [scale, both]
!$loopy end";
    let c = "#include <complex.h>\n#include <stdio.h>\n#include \"fortile_z.h\"\nint main(void) {
        double complex z[] = {1, 2, 3};
        fortile_keep(z, sizeof z); fortile_z_scale(2, z, 2 * I); fortile_release(z);
        printf(\"%g %g\\n\", cimag(z[1]), creal(z[2])); fortile_z_scale(3, z, 1); }";
    let fortran = "use fortile_z, only: scale_and_shift\ncomplex(8) :: z(3) = 2\n\
                   call scale_and_shift(3, z, (3d0, 0d0))\ncall shift(3, z)\nprint *, nint(real(z(3)))\nend";
    let directory = TestDirectory::with_files(&[("z.f90", source), ("main.c", c), ("main.f90", fortran)]);
    let flags = directory.run_fortile("build z.f90 -o lib").assert_status(0).stdout;
    assert_eq!(
        directory
            .run_shell(&format!("cc main.c {flags}./a.out"))
            .assert_status(2)
            .assert_output_contains("z.f90:17")
            .stdout,
        "4 3\n"
    );
    assert_eq!(directory.run_shell(&format!("gfortran main.f90 {flags}./a.out")).assert_status(0).stdout.trim(), "8");
}

#[test]
fn failed_build_writes_no_files() {
    let printing = "subroutine show(n, x)\nreal x(n)\ndo i = 1, n\nprint *, x(i)\nend do\nend";
    let directory = TestDirectory::with_files(&[("rows.f90", ROWS), ("show.f90", printing)]);
    directory
        .run_fortile("build rows.f90 show.f90 --kernel fill,show -o lib")
        .assert_status(2)
        .assert_output_contains("show.f90:4");
    directory
        .run_shell("FC=false fortile build rows.f90 -o lib")
        .assert_status(3)
        .assert_output_contains("does not compile");
    assert_eq!(fs::read_dir(directory.path("lib")).unwrap().count(), 0);
}

/// Every shell block of the tutorial, in order. Each program in it prints the same line.
#[test]
fn the_tutorial_runs() {
    let page = include_str!("../../docs/tutorial.md");
    let script: String = page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let outcome = copy_project_directories(&["examples/heat"])
        .run_shell(&script)
        .assert_status(0)
        .assert_output_contains("no difference from the original");
    let results: Vec<&str> = outcome.stdout.lines().filter(|line| line.starts_with("total heat")).collect();
    assert!(
        results.len() >= 4 && results.iter().all(|line| *line == results[0]) && page.contains(results[0]),
        "{results:?}"
    );
}

#[test]
fn mpi_ranks_compute_one_field() {
    let directory = copy_project_directories(&["examples/heat"]);
    let mpirun =
        "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun --oversubscribe --mca btl self,vader";
    let script = format!(
        "cd examples/heat; make -s ranks >&2; gfortran heat.f90 main.f90; ./a.out 37 40
         for n in 1 2 4; do {mpirun} -n $n ./ranks 37 40; mv field.bin $n.bin; cmp 1.bin $n.bin; done"
    );
    let printed = directory.run_shell(&script).assert_status(0).stdout;
    assert_eq!(printed, printed.split_inclusive('\n').next().unwrap().repeat(4));
}

#[test]
fn cmake_and_cargo_build_the_example() {
    let directory = copy_project_directories(&["examples/heat", "cmake"]);
    directory
        .run_shell("cmake -S examples/heat -B out; cmake --build out; FORTILE_TIMING=1 out/main 9 2")
        .assert_status(0)
        .assert_output_contains("diffuse");
    directory
        .run_shell("cd examples/heat/cargo; cargo run -q --offline --target-dir target")
        .assert_status(0)
        .assert_output_contains("warmed to 20");
}

#[test]
fn regression_script_detects_a_slowdown() {
    let directory = copy_project_directories(&["examples/heat", "examples/ci"]);
    let line = "examples/heat/heat.f90 --kernel diffuse --target c -p nx=9 -p ny=9";
    fs::write(directory.path("kernels"), format!("# comment\n{line}\n")).unwrap();
    let regress = |flags: &str| directory.run_shell(&format!("examples/ci/regress.py kernels times.json {flags}"));
    assert_eq!(regress("--update").assert_status(0).parse_json()[0]["verdict"], "ok");
    assert_eq!(regress("--tolerance=-1").assert_status(1).parse_json()[0]["verdict"], "slow");
}

#[test]
fn rearranged_argument_is_correct_or_rejected() {
    let source = "subroutine twice(m, n, a)\nreal a(m, n)\na = 2 * a\nend\nsubroutine again(m, n, a)\nreal a(m, n)\na = a + 1\nend";
    let main = "real :: a(3, 8) = 1\ncall twice(3, 4, a)\nprint '(i0)', nint(sum(a))\nend";
    let directory = TestDirectory::with_files(&[("twice.f90", source), ("main.f90", main)]);
    let build = |result: &str| {
        fs::write(directory.path("s.py"), format!("k, again = lp.parse_fortran(SOURCE)\nRESULT = {result}")).unwrap();
        directory.run_fortile("build twice.f90 --script s.py --target opencl -o lib")
    };
    for (result, cause) in [
        ("lp.split_array_axis(k, 'a', 0, 2, order='F')", "changes the order of `a`"),
        ("lp.split_array_axis(k, 'a', 1, 4)", "changes the order of `a`"),
        ("lp.split_array_axis(k, 'a', 1, 4, order='F')", "may reach past the end"),
        ("lp.tag_array_axes(k, 'a', 'c,c')", "changes the order of `a`"),
        ("lp.tag_array_axes(lp.fuse_kernels((k, again)), 'a', 'c,c')", "changes the order of `a`"),
        ("lp.add_padding(lp.fuse_kernels((k, again)), 'a', 1, 64)", "changes the order of `a`"),
    ] {
        build(result).assert_status(2).assert_output_contains(cause).assert_output_contains("twice.f90:");
    }
    let flags = build("lp.assume(lp.split_array_axis(k, 'a', 1, 4, order='F'), 'n mod 4 = 0')").assert_status(0).stdout;
    assert_eq!(directory.run_shell(&format!("gfortran main.f90 {flags}./a.out")).assert_status(0).stdout, "36\n");
    build("lp.to_batched(k, 'count', 'a')").assert_status(0);
    directory
        .run_shell("cat lib/fortile_twice.h")
        .assert_output_contains("The axes of a, from fastest to slowest: 2, 3, 1.");
    directory.run_fortile("build twice.f90 --name internal -o lib").assert_status(2).assert_output_contains("--name");
}

#[test]
fn library_exceeding_device_limits_is_rejected() {
    let source = "subroutine wide(n, x)\nreal x(n)\ndo i = 1, n\nx(i) = i\nend do\nend";
    let script = "RESULT = lp.split_iname(lp.parse_fortran(SOURCE), 'i', 512, outer_tag='g.0', inner_tag='l.0')";
    let directory = TestDirectory::with_files(&[
        ("wide.f90", source),
        ("s.py", script),
        ("main.f90", "real x(3)\ncall wide(3, x)\nend"),
    ]);
    let build = "export POCL_MAX_WORK_GROUP_SIZE=256; fortile build wide.f90 --script s.py --target opencl -o lib";
    directory
        .run_shell(&format!("{build} --device cpu"))
        .assert_status(2)
        .assert_output_contains("work-groups of [512, 1, 1] work-items");
    directory
        .run_shell(&format!("{build}; gfortran main.f90 @lib/fortile_wide.flags; ./a.out"))
        .assert_status(2)
        .assert_output_contains("work-groups of [512, 1, 1] work-items");
}

#[test]
fn the_example_links_and_runs_with_flang() {
    let directory = copy_project_directories(&["examples/heat"]);
    let expected = directory
        .run_shell("cd examples/heat; gfortran heat.f90 main.f90; rm *.mod; ./a.out 37 40")
        .assert_status(0)
        .stdout;
    for target in targets() {
        let make = format!("make -sB main resident FC=flang-22 FORTILE_FLAGS='--auto --target {target}' >&2");
        let script = format!("cd examples/heat; {make}; ./main 37 40; FORTILE_VERIFY=1 ./resident 37 40");
        assert_eq!(
            directory.run_shell(&script).assert_status(0).assert_output_contains("no difference").stdout,
            expected.repeat(2),
            "{target}"
        );
    }
}
