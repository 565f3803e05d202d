//! The runtime follows the drivers' documentation. Mock drivers stand in for hardware.

use crate::command::{CommandOutput, TestDirectory};
use crate::linking::targets;

const KERNELS: &str = "
subroutine scale(n, x)
  real(8) x(n)
  x = 2 * x
end
subroutine sweep(n, x, y)
  real(8) x(n), y(n)
  do k = 1, 4
    y(2:n - 1) = x(:n - 2) + x(3:)
    x(2:n - 1) = y(:n - 2) - y(3:)
  end do
end
subroutine total(n, x, s)
  real(8) x(n), s
  s = sum(x)
end";

const SCALE_MAIN: &str = "real(8) :: x(9) = 1\ncall scale(9, x)\nend";

/// A directory with the mock CUDA driver, NVRTC 12 and 13, and a program that links a CUDA library of `kernel`.
fn build_cuda_program(kernel: &str, (main_name, main): (&str, &str)) -> TestDirectory {
    let (driver, nvrtc) = (include_str!("linking/mock_cuda.c"), include_str!("linking/mock_nvrtc.c"));
    let directory =
        TestDirectory::with_files(&[("k.f90", KERNELS), (main_name, main), ("cuda.c", driver), ("nvrtc.c", nvrtc)]);
    let script = format!(
        "cc -shared -fPIC cuda.c -o libcuda.so.1
         for major in 12 13; do cc -shared -fPIC -DMAJOR=$major nvrtc.c -o libnvrtc.so.$major; done
         gfortran {main_name} $(fortile build k.f90 --kernel {kernel} --auto --target cuda -o lib) -L. -l:libcuda.so.1"
    );
    directory.run_shell(&script).assert_status(0);
    directory
}

fn run_with_mock(directory: &TestDirectory, command: &str) -> CommandOutput {
    directory.run_shell(&format!("export LD_LIBRARY_PATH=$PWD; {command}"))
}

#[test]
fn nvrtc_is_chosen_by_the_driver_and_the_gpu() {
    let directory = build_cuda_program("scale", ("main.f90", SCALE_MAIN));
    for (settings, expected_image) in [
        ("", "NVRTC 13 sm_90"),
        ("MOCK_CAPABILITY=70", "NVRTC 12 sm_70"),
        ("MOCK_DRIVER_VERSION=12040", "NVRTC 12 sm_90"),
        ("MOCK_CAPABILITY=150", "NVRTC 13 compute_90"),
    ] {
        for command in ["./a.out", "fortile bench k.f90 --kernel scale --auto -p n=9 --repetitions 1"] {
            run_with_mock(&directory, &format!("{settings} {command}"))
                .assert_status(0)
                .assert_output_contains(&format!("load {expected_image}\n"));
        }
    }
    run_with_mock(&directory, "MOCK_CAPABILITY=60 ./a.out")
        .assert_status(3)
        .assert_output_contains("no NVRTC for sm_60 and a CUDA 13.0 driver");
    run_with_mock(&directory, "MOCK_DRIVER_VERSION=11080 ./a.out")
        .assert_status(3)
        .assert_output_contains("a CUDA 11.8 driver");
}

#[test]
fn a_cuda_library_compiles_again_only_when_its_cache_is_damaged() {
    let directory = build_cuda_program("scale", ("main.f90", SCALE_MAIN));
    let commands = [
        ("./a.out", true),
        ("./a.out", false),
        ("sed -i s/NVRTC/XVRTC/ cache/programs/*; ./a.out", true),
        ("./a.out", false),
        ("truncate -s 5 cache/programs/*; ./a.out", true),
        ("FORTILE_CACHE_DIR=cuda.c ./a.out", true),
    ];
    for (command, compiles) in commands {
        assert_eq!(
            run_with_mock(&directory, command).assert_status(0).stdout.contains("compile"),
            compiles,
            "{command}"
        );
    }
}

#[test]
fn a_cuda_library_is_tested_against_the_device_limits() {
    let directory = build_cuda_program("total", ("main.f90", "real(8) :: x(9) = 1, s\ncall total(9, x, s)\nend"));
    run_with_mock(&directory, "./a.out").assert_status(0).assert_output_contains("launch");
    run_with_mock(&directory, "MOCK_SHARED_BYTES=64 ./a.out")
        .assert_status(2)
        .assert_output_contains("bytes of local memory, but Mock 0 has 64");
}

#[test]
fn the_local_rank_selects_the_device() {
    let directory = build_cuda_program("scale", ("main.f90", SCALE_MAIN));
    for (setting, device) in [
        ("OMPI_COMM_WORLD_LOCAL_RANK=1", 1),
        ("MVP_COMM_WORLD_LOCAL_RANK=2", 2),
        ("FLUX_TASK_LOCAL_ID=7", 3),
        ("SLURM_LOCALID=1 FORTILE_DEVICE=2", 2),
    ] {
        run_with_mock(&directory, &format!("{setting} FORTILE_TIMING=1 ./a.out"))
            .assert_status(0)
            .assert_output_contains(&format!("on Mock {device} "));
    }
}

#[test]
fn a_call_restores_the_context_and_has_copied_its_source_on_return() {
    let main = r#"
        #include <assert.h>
        #include <stdlib.h>
        #include "fortile_k.h"
        int cuCtxSetCurrent(void *), cuCtxGetCurrent(void **);
        int main(void) {
            enum { N = 3 << 20 };
            double *x = malloc(N * sizeof *x);
            void *contexts[] = {0, &x}, *current;
            for (int k = 0; k < 2; ++k) {
                cuCtxSetCurrent(contexts[k]);
                for (int i = 0; i < N; ++i) x[i] = i + k;
                fortile_keep(x, N * sizeof *x);
                for (int i = 0; i < N; ++i) x[i] = -1;
                fortile_k_scale(N, x);
                fortile_release(x);
                for (int i = 0; i < N; ++i) assert(x[i] == i + k);
                cuCtxGetCurrent(&current);
                assert(current == contexts[k]);
            }
        }"#;
    run_with_mock(&build_cuda_program("scale", ("main.c", main)), "./a.out")
        .assert_status(0)
        .assert_output_contains("launch");
}

#[test]
fn repeated_calls_replay_a_graph_for_each_binding() {
    let main = "use fortile\nreal(8) :: x(100000), y(100000)\ncall fortile_keep(x)\ncall fortile_keep(y)\n\
                do k = 1, 10\ncall sweep(100000, x, y)\ncall sweep(100000, y, x)\nend do\nend";
    let directory = build_cuda_program("sweep", ("main.f90", main));
    let output = run_with_mock(&directory, "FORTILE_REPORT=report.json ./a.out").assert_status(0).stdout;
    let count_lines = |text: &str| output.lines().filter(|line| *line == text).count() as u64;
    // The first call is interpreted, and the next two introduce the two bindings.
    assert_eq!(count_lines("graph"), 17);
    assert_eq!(directory.run_shell("cat report.json").parse_json()["launches"], count_lines("launch") / 3 * 20);
}

#[test]
fn a_library_prefers_a_discrete_opencl_gpu() {
    let directory = TestDirectory::with_files(&[
        ("k.f90", KERNELS),
        ("main.f90", SCALE_MAIN),
        ("mock.c", include_str!("linking/mock_opencl.c")),
    ]);
    let script = "cc -shared -fPIC mock.c -o libOpenCL.so.1
        gfortran main.f90 $(fortile build k.f90 --kernel scale --auto --target opencl -o lib)
        export OPENCL_DYLIB_PATH=$PWD/libOpenCL.so.1 MOCK_EXTENSIONS=cl_khr_fp64 MOCK_INTEGRATED_GPU=1 FORTILE_TIMING=1";
    directory.run_shell(&format!("{script}; ./a.out")).assert_status(0).assert_output_contains("profile on Small");
    directory
        .run_shell(&format!("{script}; FORTILE_DEVICE=0 ./a.out"))
        .assert_status(0)
        .assert_output_contains("profile on Intel");
}

#[test]
fn an_unwritable_home_is_not_reported_as_a_missing_driver() {
    let outcome = TestDirectory::with_files(&[])
        .run_shell("env -u XDG_CACHE_HOME -u POCL_CACHE_DIR HOME=/proc/none fortile devices");
    assert!(
        !outcome.assert_status(0).assert_output_contains("POCL_CACHE_DIR").stdout.contains("no driver is registered")
    );
}

#[test]
fn a_child_of_fork_runs_on_the_host_or_fails() {
    let main = r#"
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "fortile.h"
        void scale_(int *, double *);
        static double x[1 << 20] = {1};
        int main(int count, char **arguments) {
            int n = 1 << 20, status;
            if (count > 1) fortile_keep(x, sizeof x);
            scale_(&n, x);
            if (!fork()) {
                alarm(60);
                scale_(&n, x);
                return printf("child %g\n", x[0]) < 0;
            }
            wait(&status);
            return WIFEXITED(status) ? WEXITSTATUS(status) : 99;
        }"#;
    let directory = TestDirectory::with_files(&[("k.f90", KERNELS), ("main.c", main)]);
    for target in targets() {
        let build = format!("gfortran main.c $(fortile build k.f90 --kernel scale --auto --target {target} -o lib)");
        directory
            .run_shell(&format!("{build}; ./a.out"))
            .assert_status(0)
            .assert_output_contains("child 4")
            .assert_output_contains("scale runs on the host");
        match target {
            "c" => directory.run_shell("./a.out kept").assert_status(0).assert_output_contains("child 4"),
            _ => directory
                .run_shell("./a.out kept")
                .assert_status(3)
                .assert_output_contains("a child of fork cannot use the device"),
        };
    }
}
