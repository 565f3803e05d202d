//! The host compiler's flags: a kernel means what gfortran compiles with them.

use fortile::frontend::{ArgumentRole, CompilerArguments, SourceForm};

use crate::command::{CommandOutput, TestDirectory};

/// Builds `library_file` and `main.f90` with gfortran alone and with a library, both under `flags`, and asserts that the
/// two programs print the same. Returns the outcome of `fortile build`.
pub fn assert_same_output(directory: &TestDirectory, library_file: &str, flags: &str) -> CommandOutput {
    let expected = directory
        .run_shell(&format!("gfortran -w {flags} {library_file} main.f90 -o original; rm -f *.mod; ./original"));
    let build = directory
        .run_shell(&format!("FFLAGS='{flags}' fortile build {library_file} --auto --target c -o lib"))
        .assert_status(0);
    let actual =
        directory.run_shell(&format!("gfortran -w {flags} main.f90 {} -o program; ./program", build.stdout.trim()));
    assert_eq!(actual.assert_status(0).stdout, expected.assert_status(0).stdout, "under {flags}");
    build
}

/// Compares a kernel with gfortran under `flags`.
pub fn assert_check_passes(directory: &TestDirectory, arguments: &str, flags: &str) {
    directory
        .run_shell(&format!("fortile check {arguments} --auto --target c --fflags '{flags}'"))
        .assert_status(0)
        .assert_output_contains("on the original source");
}

#[test]
fn a_command_line_is_classified_in_order() {
    use ArgumentRole::*;
    let directory = TestDirectory::with_files(&[("inner", "-D 'TITLE=a b' -UOLD")]);
    std::fs::write(directory.path("outer"), format!("-DOLD @{} -isystem sys", directory.path("inner").display()))
        .unwrap();
    let line =
        format!("gfortran @{} a.F90 -x f77 b.txt -Jmod -fopenmp -o out -lm -undef", directory.path("outer").display());
    let parsed = CompilerArguments::parse(line.split(' ')).unwrap();
    let roles: Vec<_> = parsed.arguments.iter().map(|argument| argument.role).collect();
    assert_eq!(
        roles,
        [Source, Source, Source, Source, Input, Source, Input, Output, Dialect, Output, Link, PassThrough]
    );
    let [first, second] = [4, 6].map(|index| parsed.create_options_for(index).unwrap());
    assert_eq!(first.defines, [("TITLE".to_owned(), "a b".to_owned())]);
    assert_eq!((first.form, first.preprocess), (None, None));
    assert_eq!((second.form, second.preprocess), (Some(SourceForm::Fixed), Some(false)));
    assert_eq!((first.include_dirs, first.system_include_dirs), (vec!["mod".into()], vec!["sys".into()]));
}

#[test]
fn unimplemented_and_malformed_flags_are_refused_by_name() {
    let source = format!("subroutine fill(x)\nreal x(9)\nx = 1d0{}+ 2\nend", " ".repeat(80));
    let directory = TestDirectory::with_files(&[("fill.f90", &source), ("loop", "@loop")]);
    for (flags, message) in [
        ("-O2 -fshort-enums", "`-fshort-enums`"),
        ("-m32", "`-m32`"),
        ("-r8", "`-r8`"),
        ("-finit-real=7", "`-finit-real=7`"),
        ("-ffixed-line-length-60", "`-ffixed-line-length-60`"),
        ("-freal-4-real-8 -freal-8-real-4", "`-freal-8-real-4`"),
        ("-ffree-line-length-80", "`-ffree-line-length-80` truncates"),
        ("-fdefault-real-8", "-fdefault-double-8"),
        ("-I", "`-I` needs a value"),
        ("@absent", "absent"),
        ("@loop", "`@loop`"),
        ("-DX=\"a", "unclosed"),
    ] {
        directory
            .run_shell(&format!("FFLAGS='{flags}' fortile gen fill.f90"))
            .assert_status(2)
            .assert_output_contains(message);
    }
    std::fs::write(directory.path("own.f90"), "function erf(x)\nerf = x\nend\nsubroutine f(x)\nx = erf(x)\nend")
        .unwrap();
    directory
        .run_fortile("gen own.f90 --fflags=-std=f95")
        .assert_status(2)
        .assert_output_contains("declare `erf` external");
    directory.run_shell("FC='gfortran -fshort-enums' FFLAGS=-fno-short-enums fortile gen fill.f90").assert_status(0);
}

const KINDS: &str = "module mixed
  integer(4), allocatable :: weights(:)
contains
  subroutine blend(n, a, b, c, k, mask, option)
    integer :: n, i, k(n)
    real :: a(n)
    real(4) :: b(n)
    double precision :: c(n)
    logical :: mask(n)
    character :: option
    do i = 1, n
      a(i) = 0.1 * i + real(i, 4) / 3
      b(i) = 0.7_4 / i + kind(1) + 10 * kind(1.0) + 100 * kind(dble(i)) + 1000 * kind(popcnt(i))
      c(i) = 1d0 / (i + weights(i - 2))
      k(i) = huge(k) / (i + size(k))
      mask(i) = merge(i > 2, .false., option == 'y')
    end do
  end subroutine
end module";

#[test]
fn default_and_remapped_kinds_apply_to_kernel_and_glue() {
    let main = "use mixed\nreal a(5)\nreal(4) b(5)\ndouble precision c(5)\ninteger k(5)\nlogical mask(5)
        allocate (weights(-1:3), source=7_4)\ncall blend(5, a, b, c, k, mask, 'y')\nprint *, a, b, c, k, mask\nend";
    let directory = TestDirectory::with_files(&[("mixed.f90", KINDS), ("main.f90", main)]);
    for flags in [
        "-fdefault-real-8 -fdefault-double-8 -fdefault-integer-8",
        "-finteger-4-integer-8 -freal-4-real-8",
        "-freal-8-real-4 -fdefault-integer-8 -fno-default-integer-8",
    ] {
        assert_same_output(&directory, "mixed.f90", &format!("{flags} -ffp-contract=off"))
            .assert_output_contains("blend");
    }
    let source = "subroutine scramble(n, k, x)\ninteger(4) k(n)\nreal(4) x(n)\nk = k * 3000000000 + 1\nx = x / 3\nend";
    assert_check_passes(
        &TestDirectory::with_files(&[("k.f90", source)]),
        "k.f90",
        "-finteger-4-integer-8 -freal-4-real-8",
    );
}

#[test]
fn fixed_form_flags_select_the_text() {
    let source = format!(
        "      subroutine shift(n, x)\n      real x(n)\n      do i = 1, n\n{:72}+ 2\nD       x(i) = 3*x(i)
        x(i) = x(i) + len('a\n     &b')\n      end do\n      end\n",
        "        x(i) = x(i) + 1"
    );
    let directory = TestDirectory::with_files(&[
        ("shift.f", &source),
        ("main.f90", "real :: x(3) = 1\ncall shift(3, x)\nprint *, x\nend"),
    ]);
    assert_same_output(&directory, "shift.f", "-ffixed-line-length-132 -fd-lines-as-code");
    assert_check_passes(&directory, "shift.f", "-fd-lines-as-comments");
    assert_check_passes(&directory, "shift.f", "-fdec -ffixed-line-length-none");
}

#[test]
fn flags_that_change_statements_are_implemented() {
    let source = r"module settings
  real, parameter :: unset = 5
end module
subroutine apply(n, x, k)
  use settings
  real :: x(n), table(3), zero
  integer :: k(n), offset
  logical :: flag
  zero = -0.0
  table(1) = 1
  do i = 1, n
    x(i) = sign(2.0, zero) + table(mod(i, 3) + 1) + unset
    k(i) = offset + merge(100, 200, flag) + ichar('\t') + len('a\\b\x41')
  end do
end subroutine";
    let flags = "-finit-local-zero -finit-integer=-7 -finit-logical=true -fbackslash -fno-sign-zero -fmodule-private";
    let main = "real x(4)\ninteger k(4)\ncall apply(4, x, k)\nprint *, x, k\nend";
    assert_same_output(&TestDirectory::with_files(&[("apply.f90", source), ("main.f90", main)]), "apply.f90", flags);
}

#[test]
fn wrapping_arithmetic_reaches_conditions() {
    let source = "subroutine mark(n, m, y)\ninteger y(n)\ndo i = 1, n\nk = i * 1000000\ny(i) = k / 2
        if (k < 0) y(i) = 1\nif (m + i < m) y(i) = y(i) + 2\nend do\nend";
    let main = "integer y(5000)\ncall mark(5000, huge(1) - 10, y)\nprint *, y(::250)\nend";
    assert_same_output(&TestDirectory::with_files(&[("mark.f90", source), ("main.f90", main)]), "mark.f90", "-fwrapv");
}

#[test]
fn locals_are_saved_without_automatic_storage() {
    let source = "module cells\ntype cell\nreal mass, charge\nend type\ncontains
        subroutine grow(n, c, is_first)\ntype(cell) c(n)\nlogical is_first\nreal work(n)
        if (is_first) total = 0\ntotal = total + 1\nwork = total\nc%mass = c%mass + work\nend subroutine
        pure subroutine charge_all(q)\nreal, intent(inout) :: q(:)\nq = q + 1\nend subroutine\nend module";
    let main = "use cells\ntype(cell) :: c(3) = cell(1, 2)\ndo i = 1, 3\ncall grow(i, c, i == 1)\ncall charge_all(c%charge)\nend do\nprint *, c\nend";
    let directory = TestDirectory::with_files(&[("cells.f90", source), ("main.f90", main)]);
    assert_same_output(&directory, "cells.f90", "-fno-automatic").assert_output_contains("grow");
}

#[test]
fn macros_and_includes_are_the_host_compilers() {
    let source = "subroutine fill(n, x)\ninclude 'omp_lib.h'\ninclude 'nested/outer.inc'\nreal x(n)\n#include <size.h>
        x = __GNUC__ + 100 * inner + 1000 * SIZE\n#if defined(_OPENMP) && !defined(__SIZEOF_INT__)\nx = x + 0.5\n#endif\nend";
    let directory = TestDirectory::with_files(&[
        ("fill.F90", source),
        ("inner.inc", "parameter (inner = 1)"),
        ("size.h", "#define SIZE 1"),
    ]);
    let nested = "mkdir nested; cd nested; echo \"include 'inner.inc'\" > outer.inc
        echo 'parameter (inner = 2)' > inner.inc; echo '#define SIZE 2' > size.h";
    directory.run_shell(nested).assert_status(0);
    assert_check_passes(&directory, "fill.F90", "-fopenmp -U__SIZEOF_INT__ -isystem nested");
    directory
        .run_shell("FC=absent fortile gen fill.F90 --loops --fflags '-fopenmp -Inested'")
        .assert_status(0)
        .assert_output_contains("2112");
}

#[test]
fn a_definition_alone_does_not_preprocess() {
    let source = "subroutine fill(x)\nreal x(9)\nLEVEL = 3\n! C:\\\nx = LEVEL\nend";
    let directory = TestDirectory::with_files(&[
        ("fill.f90", source),
        ("width.f90", "subroutine fill(x)\nreal x(WIDTH)\nx = 1\nend"),
    ]);
    directory
        .run_fortile("check fill.f90 -D LEVEL=4 --target c")
        .assert_status(0)
        .assert_output_contains("add --fflags=-cpp");
    directory
        .run_fortile("gen width.f90 -D WIDTH=17 --fflags=-cpp --loops")
        .assert_status(0)
        .assert_output_contains("17");
}

#[test]
fn the_makefile_pins_the_flags_that_change_meaning() {
    let main = "real :: x(2) = 1\ncall third(2, x)\nprint *, x\nend";
    let directory = TestDirectory::with_files(&[
        ("third.f90", "subroutine third(n, x)\nreal x(n)\nx = x / 3\nend"),
        ("main.f90", main),
    ]);
    let build = assert_same_output(&directory, "third.f90", "-fdefault-real-8 -std=f2008 -J. -Wall -Werror");
    let rebuild = "rm lib/*.a; make -s -C lib -f fortile_third.mk FFLAGS=";
    directory
        .run_shell(&format!("{rebuild}-fdefault-integer-8"))
        .assert_status(2)
        .assert_output_contains("generated without -fdefault-integer-8");
    let link = format!("gfortran -fdefault-real-8 main.f90 {} -o program; ./program", build.stdout.trim());
    directory
        .run_shell(&format!("touch lib/stale.a; {rebuild}-O1; {link}"))
        .assert_status(0)
        .assert_output_contains("0.33333333333333");
}

#[test]
fn cmake_passes_its_flags_and_definitions() {
    let project = format!(
        "cmake_minimum_required(VERSION 3.20)\nproject(scale Fortran C)\ninclude({}/cmake/Fortile.cmake)
        add_compile_definitions(\"FACTOR=(1 + 2)\")\nfind_package(OpenMP)\nlink_libraries(OpenMP::OpenMP_Fortran)
        add_compile_options($<$<COMPILE_LANGUAGE:Fortran>:-fdefault-integer-8> $<$<COMPILE_LANGUAGE:C>:-fshort-enums>)
        fortile_add_library(scale SOURCES scale.F90 OPTIONS --auto --target c)
        set(CMAKE_Fortran_FLAGS_RELEASE -fdefault-real-8)\nadd_executable(main main.f90)\ntarget_link_libraries(main scale)",
        env!("CARGO_MANIFEST_DIR")
    );
    let source = "subroutine divide(n, x)\nreal x(n)\nx = x / FACTOR + kind(n)\n!$ x = x + 10\nend";
    let main = "real :: x(1) = 1\ncall divide(1, x)\nprint *, x\nend";
    let directory =
        TestDirectory::with_files(&[("CMakeLists.txt", &project), ("scale.F90", source), ("main.f90", main)]);
    directory
        .run_shell("cmake -B out -DCMAKE_BUILD_TYPE=Release; cmake --build out; out/main")
        .assert_status(0)
        .assert_output_contains("18.33333333333");
}
