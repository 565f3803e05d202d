//! A library stays within its caller's array bounds, and its verification distinguishes rounding from errors.

use crate::command::TestDirectory;
use crate::linking::{get_call_statistics, targets};

const SHIFT: &str = "
subroutine shift(n, mask, y)
  integer mask(n)
  real(8) y(LENGTH)
  do i = 1, n
    if (mask(i) /= 0) y(i + 1) = i
  end do
end";

/// Calls `shift` on an array that ends at a guard page. The first argument makes the mask select an out-of-bounds
/// element; the second makes the array device-resident.
const GUARD_PAGE_CALLER: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include "fortile.h"
void shift_(int *, int *, double *);
int main(int count, char **words) {
    int n = 4, mask[] = {1, 0, 1, atoi(words[1])}, page = getpagesize();
    char *pages = mmap(0, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + page, page, PROT_NONE);
    double *y = (double *)(pages + page) - n;
    if (atoi(words[2])) fortile_keep(y, n * sizeof *y);
    shift_(&n, mask, y);
    if (atoi(words[2])) fortile_release(y);
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
}"#;

#[test]
fn data_dependent_guarded_subscripts_stay_in_bounds() {
    let directory = TestDirectory::with_files(&[("shift.F90", SHIFT), ("main.c", GUARD_PAGE_CALLER)]);
    for (target, length) in targets().flat_map(|target| [(target, "n"), (target, "*")]) {
        let build = format!("fortile build shift.F90 '-DLENGTH={length}' --auto --target {target} -o lib");
        directory.run_shell(&format!("gfortran main.c $({build})")).assert_status(0);
        for is_kept in [0, 1] {
            let outcome = directory.run_shell(&format!("FORTILE_TIMING=1 ./a.out 0 {is_kept}")).assert_status(0);
            assert_eq!(outcome.stdout, "0 1 0 3\n", "y({length}) on {target}");
            if length == "n" || is_kept == 1 || target != "c" {
                assert_eq!(get_call_statistics(&outcome, "shift(guarded)")[..2], [1, 0]);
            } else {
                assert_eq!(get_call_statistics(&outcome, "shift")[1], 0);
            }
        }
        directory.run_shell("FORTILE_VERIFY=1 ./a.out 0 1").assert_status(0).assert_output_contains("no difference");
        directory
            .run_shell("./a.out 1 1")
            .assert_status(2)
            .assert_output_contains("a subscript of `y` leaves the array");
    }
}

#[test]
fn last_column_of_assumed_size_array_may_be_partial() {
    let source = "subroutine shift(n, mask, y)\ninteger mask(n)\nreal(8) y(3, *)\n\
                  do j = 1, n - 2\ndo i = 1, n - 1 - j\ny(i, j) = y(i, j) + mask(i + j)\nend do\nend do\nend";
    let directory = TestDirectory::with_files(&[("shift.f90", source), ("main.c", GUARD_PAGE_CALLER)]);
    let script =
        "gfortran main.c $(fortile build shift.f90 --auto --target opencl -o lib); FORTILE_TIMING=1 ./a.out 0 0";
    let outcome = directory.run_shell(script).assert_status(0);
    assert_eq!((outcome.stdout.as_str(), get_call_statistics(&outcome, "shift")[1]), ("0 1 0 1\n", 0));
}

const BALANCE: &str = "
subroutine balance(n, x, y, z)
  real(8) x(n), y(n), z(n)
  y = (x * x + 1d9 * x) - 1d9 * x
  z = 1 - exp(-1d-7 * x)
end";

#[test]
fn verification_tolerates_cancellation_but_not_errors() {
    let main = "real(8) x(500), y(500), z(500)\ncall random_number(x)\nx = x + 1\ncall balance(500, x, y, z)\nend";
    let directory = TestDirectory::with_files(&[("balance.f90", BALANCE), ("main.f90", main)]);
    for target in targets() {
        directory.run_fortile(&format!("build balance.f90 --auto --target {target} -o lib")).assert_status(0);
        let with_original = |edit: &str| {
            directory.run_shell(&format!(
                "rm -rf changed; cp -r lib changed; sed -i '{edit}' changed/*-1-balance.f90
                 make -sj2 -C changed -f fortile_balance.mk; gfortran main.f90 changed/lib*.a -lgomp; FORTILE_VERIFY=1 ./a.out"
            ))
        };
        // Edit the original: first to round differently, then to compute a different value.
        let exact = "s/y = .*/y = x * x/; s/z = 1.*/z = 1d-7 * x * (1 - 5d-8 * x)/";
        with_original(exact)
            .assert_status(0)
            .assert_output_contains("no difference")
            .assert_output_contains("in 1 of them, terms cancel");
        with_original("s/y = .*/y = x * x + 1d-4/")
            .assert_status(1)
            .assert_output_contains("differs from the original: y(1)");
    }
}
