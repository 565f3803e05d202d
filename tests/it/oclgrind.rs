//! Transformed kernels on a simulated device that reports races, bad accesses and divergent barriers.

use crate::command::{CommandOutput, FORTILE, TestDirectory};

/// oclgrind exits with 0 whatever it finds, so its log is the verdict.
fn findings(source: &str, line: &str) -> (CommandOutput, String) {
    let directory = TestDirectory::with_files(&[("case.f90", source)]);
    let mut command = directory.command("oclgrind", "--data-races --check-api --log findings.txt");
    command.env("OPENCL_DYLIB_PATH", "/usr/lib/oclgrind/liboclgrind-rt.so");
    command.arg(FORTILE).args(line.split_whitespace()).args(["case.f90", "--target", "opencl", "--json"]);
    let outcome = CommandOutput::from_command(&mut command).assert_output_contains("Oclgrind");
    (outcome, std::fs::read_to_string(directory.path("findings.txt")).unwrap())
}

#[track_caller]
fn is_clean(source: &str, script: &[&str], flags: &str) {
    let lines = ["knl = lp.parse_fortran(SOURCE)"].iter().chain(script).chain(&["RESULT = knl"]);
    let block: String = lines.map(|line| format!("! {line}\n")).collect();
    let (outcome, log) = findings(&format!("{source}\n!$loopy begin\n{block}!$loopy end\n"), &format!("check {flags}"));
    outcome.assert_status(0);
    assert_eq!(log, "");
}

const SPLIT: &str = "knl = lp.split_iname(knl, 'i', 8, outer_tag='g.0', inner_tag='l.0')";

#[test]
fn a_race_does_reach_the_log() {
    let lie = format!("! knl = lp.assume_independent(lp.parse_fortran(SOURCE), 'i')\n! {SPLIT}\n! RESULT = knl");
    let source = "subroutine f(n, y)\nreal y(n)\ndo i = 1, n\ny(mod(i * i, n) + 1) = i\nend do\nend";
    let (outcome, log) =
        findings(&format!("{source}\n!$loopy begin\n{lie}\n!$loopy end\n"), "run -p n=20 --outputs y.npz");
    outcome.assert_status(0);
    assert!(log.contains("data race"), "{log}");
}

#[test]
fn the_gpu_schedule_of_a_reduction_and_a_transposition() {
    let source = "subroutine f(n, a, b, s)\nreal a(n, n), b(n, n)\nb = transpose(a)\ns = sum(a)\nend";
    let (outcome, log) = findings(source, "check --auto --schedule-for gpu -p n=37");
    outcome.assert_status(0);
    assert_eq!(log, "");
}

#[test]
fn tiles_in_local_memory() {
    let (outcome, log) = findings(include_str!("../../benches/kernels/tiles.f90"), "check -p m=19 -p n=17 -p l=21");
    outcome.assert_status(0);
    assert_eq!(log, "");
}

#[test]
fn a_prefetched_halo() {
    let source = "subroutine f(n, x, y)\nreal x(0:n + 1), y(n)\ndo i = 1, n\ny(i) = x(i - 1) - x(i + 1)\nend do\nend";
    is_clean(source, &[SPLIT, "knl = lp.add_prefetch(knl, 'x', 'i_inner')"], "-p n=29");
}

#[test]
fn a_time_loop_around_launches() {
    let source = "
subroutine f(n, steps, x, y)
  integer steps
  real x(n), y(n)
  do k = 1, steps
    do i = 2, n - 1
      y(i) = x(i - 1) + x(i + 1)
    end do
    do j = 2, n - 1
      x(j) = y(j) / 2
    end do
  end do
end";
    is_clean(source, &[SPLIT, &SPLIT.replace("'i'", "'j'")], "-p n=21 -p steps=3");
}

#[test]
fn rows_that_wait_for_each_other_within_a_group() {
    let source = "subroutine f(n, a)\nreal a(0:13, n)\ndo j = 2, n\ndo i = 1, 12\na(i, j) = a(i - 1, j - 1) + a(i + 1, j - 1)\nend do\nend do\nend";
    is_clean(source, &["knl = lp.tag_inames(knl, 'i:l.0')"], "-p n=6");
}

#[test]
fn a_buffered_accumulator_with_a_private_scalar() {
    let source = "subroutine f(m, n, a, y)\nreal a(m, n), y(m)\ndo i = 1, m\ndo j = 1, n\nt = a(i, j)\ny(i) = y(i) + t * t\nend do\nend do\nend";
    is_clean(source, &[SPLIT, "knl = lp.buffer_array(knl, 'y', [])"], "-p m=13 -p n=5");
}
