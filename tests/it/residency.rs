//! Kept arrays and transfers: no call uses stale data, and each moves only the sections that it needs.

use crate::command::{CommandOutput, TestDirectory};
use crate::linking::targets;

const NO_DEVICE: &str = include_str!("linking/no_device.f90");

/// Builds a library and a program that runs the scenario that its argument names. For each target, calls `check`
/// with a function that runs a command.
fn run_on_each_target(kernels: &str, main: &str, check: impl Fn(&str, &dyn Fn(&str) -> CommandOutput)) {
    let directory =
        TestDirectory::with_files(&[("kernels.f90", kernels), ("main.f90", main), ("no_device.f90", NO_DEVICE)]);
    directory.run_shell("gfortran -O2 no_device.f90 kernels.f90 main.f90 -o reference; rm *.mod").assert_status(0);
    for target in targets() {
        let build = format!("fortile build kernels.f90 --auto --schedule-for gpu --target {target} -o lib");
        directory.run_shell(&format!("gfortran -O2 main.f90 $({build}) -o program")).assert_status(0);
        check(target, &|command| directory.run_shell(command));
    }
}

/// The row of a procedure in the report of a scenario that prints what the reference does.
fn run_scenario(run: &dyn Fn(&str) -> CommandOutput, scenario: &str, procedure: &str) -> serde_json::Value {
    let expected = run(&format!("./reference {scenario}")).assert_status(0).stdout;
    assert_eq!(
        run(&format!("FORTILE_REPORT=report.json ./program {scenario}")).assert_status(0).stdout,
        expected,
        "{scenario}"
    );
    assert_eq!(
        run(&format!("FORTILE_VERIFY=1 ./program {scenario}"))
            .assert_status(0)
            .assert_output_contains("no difference")
            .stdout,
        expected,
        "{scenario}"
    );
    let report = run("cat report.json").parse_json();
    let rows = report["regions"].as_array().unwrap();
    rows.iter()
        .find(|row| row["name"].as_str().unwrap().starts_with(procedure))
        .unwrap_or_else(|| panic!("{report}"))
        .clone()
}

#[test]
fn kept_arrays_never_yield_stale_data() {
    run_on_each_target(
        include_str!("residency/kept_kernels.f90"),
        include_str!("residency/kept_main.f90"),
        |target, run| {
            let lifetime_scenarios = ["deallocated", "reallocated", "stack", "again"];
            for scenario in
                lifetime_scenarios.into_iter().chain(["partial", "release", "scalar", "one_element", "fallback"])
            {
                assert_eq!(run_scenario(run, scenario, "increment")["host_calls"], 0, "{scenario} on {target}");
            }
            run("FORTILE_VERIFY=1 ./program stale")
                .assert_status(1)
                .assert_output_contains("stale read: the host has changed u(7) of a kept array");
            run("FORTILE_VERIFY=1 ./program lost")
                .assert_status(1)
                .assert_output_contains("lost write: the host has changed element 7");
            run("FORTILE_VERIFY=1 ./program ambiguous").assert_status(2).assert_output_contains("already kept");
        },
    );
}

#[test]
fn a_halo_update_moves_only_the_selected_halos() {
    run_on_each_target(
        include_str!("residency/section_kernels.f90"),
        include_str!("residency/section_main.f90"),
        |target, run| {
            let row = run_scenario(run, "halo", "update_halos");
            // Two rows and two columns of one 300 x 200 field, each way, and the flags.
            let halo_bytes = if target == "c" { 0 } else { 2 * (300 + 202) * 8 };
            assert_eq!(row["bytes_to_host"].as_u64().unwrap() / 16, halo_bytes / 16, "{row} on {target}");
            assert!(row["bytes_to_device"].as_u64().unwrap() <= 2 * halo_bytes, "{row} on {target}");

            let row = run_scenario(run, "indirect", "multiply_sparse");
            assert_eq!(row["host_calls"], 0, "{row} on {target}");
            assert!(target == "c" || (4000..6000).contains(&row["bytes_to_device"].as_u64().unwrap()), "{row}");
            assert_eq!(run_scenario(run, "guarded", "update_rank_one")["host_calls"], 0, "{target}");

            for (scenario, procedure, host_call_count) in [
                ("strided", "accumulate", 1),
                ("scalar", "subtract", 1),
                ("records", "shift_records", 1),
                ("record", "scale_by_record", 1),
            ] {
                let row = run_scenario(run, scenario, procedure);
                assert_eq!(
                    (&row["calls"], &row["host_calls"]),
                    (&2.into(), &host_call_count.into()),
                    "{scenario} on {target}"
                );
            }
        },
    );
}

#[test]
fn verification_holds_no_lock_while_the_original_runs() {
    let kernels = "subroutine inner(n, u)\nreal(8) u(n)\nu = u + 1\nend\n\
                   subroutine orphaned(n, u)\nreal(8) u(n)\n!$omp do\ndo i = 1, n\nu(i) = 2 * u(i)\nend do\nend\n\
                   subroutine outer(n, u)\nreal(8) u(n, 4)\n!$omp parallel do num_threads(4)\ndo j = 1, 4\ncall inner(n, u(1, j))\nend do\nend";
    let main = "use fortile\nreal(8), save :: u(50, 4) = 1\ncall fortile_keep(u)\ncall outer(50, u)\n\
                !$omp parallel num_threads(4)\ncall orphaned(200, u)\n!$omp end parallel\n\
                call outer(50, u)\ncall fortile_release(u)\nprint '(i0)', nint(sum(u))\nend";
    let directory = TestDirectory::with_files(&[("kernels.f90", kernels), ("main.f90", main)]);
    for target in targets() {
        let build = format!(
            "FFLAGS=-fopenmp fortile build kernels.f90 --kernel inner,orphaned,outer --auto --target {target} -o lib"
        );
        let script = format!("gfortran -fopenmp main.f90 $({build}); ./a.out; FORTILE_VERIFY=1 timeout 100 ./a.out");
        assert_eq!(
            directory.run_shell(&script).assert_status(0).assert_output_contains("no difference").stdout,
            "1000\n1000\n",
            "{target}"
        );
    }
}
