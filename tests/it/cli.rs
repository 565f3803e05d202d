//! The commands, as a user runs them.

use std::process::Stdio;

use crate::command::{CommandOutput, FORTILE, TestDirectory};

const SHIFT: &str = "
subroutine shift(m, n, a, b, by, total, positive)
  integer m, n
  real(8) a(m, n), b(m, n), by, total
  logical positive(m)
  do j = 1, n
    do i = 1, m
      b(i, j) = a(i, j) + by
    end do
  end do
  total = sum(a + by)
  positive = a(:, 1) > 0
end
";

const SHIFT_RESULTS: &str = "
a = np.arange(-3.0, 3.0).reshape(2, 3)
out = np.load('out.npz')
assert sorted(out) == ['b', 'positive', 'total'], list(out)
assert (out['b'] == a + 3.5).all() and out['b'].dtype == np.float64
assert out['total'].shape == () and out['total'] == 18
assert out['positive'].dtype == bool and not out['positive'].any()
";

fn shift() -> TestDirectory {
    let directory = TestDirectory::with_files(&[("shift.f90", SHIFT)]);
    directory.run_numpy("np.savez('in.npz', a=np.arange(-3.0, 3.0).reshape(2, 3), by=3.5)");
    directory
}

#[test]
fn run_takes_arrays_in_any_order_and_infers_sizes() {
    let directory = TestDirectory::with_files(&[("shift.f90", SHIFT)]);
    directory.run_numpy(
        "a = np.arange(-3.0, 3.0).reshape(2, 3)
np.savez('c.npz', a=a, m=2, n=np.int32(3))
np.savez_compressed('f.npz', A=np.asfortranarray(a))
np.savez('big.npz', a=a.astype('>f4'))",
    );
    for (inputs, target) in [("c", "opencl"), ("f", "c"), ("big", "c")] {
        let line = format!("run shift.f90 -p by=3.5d0 --target {target} --inputs {inputs}.npz --outputs out.npz");
        assert_eq!(directory.run_fortile(&line).assert_status(0).stdout, "");
        directory.run_numpy(SHIFT_RESULTS);
        std::fs::remove_file(directory.path("out.npz")).unwrap();
    }
}

#[test]
fn a_refused_run_leaves_the_old_output() {
    let directory = shift();
    std::fs::write(directory.path("out.npz"), "old").unwrap();
    directory.run_numpy(
        "import io, zipfile
np.savez('text.npz', a=np.array(['x', 'y']))
header = io.BytesIO()
np.lib.format.write_array_header_1_0(header, dict(descr='<f8', fortran_order=True, shape=(2, 3)))
zipfile.ZipFile('short.npz', 'w').writestr('a.npy', header.getvalue())
header = io.BytesIO()
np.lib.format.write_array_header_1_0(header, dict(descr='<f8', fortran_order=True, shape=(2**40, 2**10)))
zipfile.ZipFile('huge.npz', 'w').writestr('a.npy', header.getvalue())",
    );
    for (flags, cause) in [
        ("--inputs in.npz -p m=5", "shape"),
        ("--inputs in.npz -p by=1", "given twice"),
        ("--inputs in.npz -p bye=1", "no argument `bye`"),
        ("--inputs in.npz -p m=two", "not a value of `m`"),
        ("--inputs shift.f90", "as an .npz file"),
        ("--inputs text.npz", "no Fortran counterpart"),
        ("--inputs short.npz", "does not have shape"),
        ("--inputs huge.npz", "allocation limit"),
        ("-p m=1 -p n=1 -p by=1", "no value was given"),
    ] {
        directory
            .run_fortile(&format!("run shift.f90 --target c --outputs out.npz {flags}"))
            .assert_status(2)
            .assert_output_contains(cause);
        assert_eq!(std::fs::read(directory.path("out.npz")).unwrap(), b"old");
    }
    directory
        .run_fortile("run shift.f90 --target c --inputs in.npz --outputs absent/out.npz")
        .assert_status(3)
        .assert_output_contains("cannot write");
}

#[test]
fn gen_prints_only_code() {
    let source = "subroutine fill(a)\nreal a(LENGTH)\ndo i = 1, LENGTH\na(i) = 1\nend do\nend\n";
    let script = "print('hello')\nRESULT = lp.split_iname(lp.parse_fortran(SOURCE), 'i', tile, outer_tag='g.0', inner_tag='l.0')";
    let directory = TestDirectory::with_files(&[("fill.F90", source), ("tiles.py", script)]);
    let outcome = directory.run_fortile("gen fill.F90 -D LENGTH=100 --script tiles.py -p tile=32").assert_status(0);
    assert!(outcome.stdout.contains("get_group_id") && !outcome.stdout.contains("hello"), "{outcome:?}");
    assert_eq!(outcome.stderr, "hello\n");
    assert!(
        directory.run_fortile("gen fill.F90 -DLENGTH=9 --default-real-8").assert_status(0).stdout.contains("double")
    );
    directory.run_fortile("gen fill.F90 -DLENGTH=9 --form fixed").assert_status(2).assert_output_contains("fill.F90:1");
    directory.run_fortile("gen absent.f90").assert_status(2).assert_output_contains("absent.f90");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let directory = TestDirectory::with_files(&[("shift.f90", SHIFT)]);
    for line in ["gen shift.f90", "completions bash", "devices"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = CommandOutput::from_command(directory.command(FORTILE, line).stdout(writer).stdin(Stdio::null()))
            .assert_status(0);
        assert_eq!(outcome.stderr, "");
    }
}

#[test]
fn bench_and_devices_report_json() {
    let directory = shift();
    let report = directory
        .run_fortile("bench shift.f90 -p m=30 -p n=20 --target c --repetitions 5 --json")
        .assert_status(0)
        .parse_json();
    assert!(report["min_ms"].as_f64() > Some(0.0) && report["min_ms"].as_f64() <= report["median_ms"].as_f64());
    assert!(report["launches"].as_u64() >= Some(1) && report["repetitions"] == 5 && report["target"] == "c");
    let devices = directory.run_fortile("devices --json").assert_status(0).parse_json();
    assert!(devices["devices"].as_array().unwrap().iter().any(|device| device["name"] == report["device"]));
}

#[test]
fn without_opencl_and_gfortran_check_uses_c_and_says_so() {
    let directory = shift();
    std::fs::create_dir(directory.path("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/false", directory.path("bin/gfortran")).unwrap();
    let path = format!("{}:{}", directory.path("bin").display(), std::env::var("PATH").unwrap());
    let mut command = directory.command(FORTILE, "check shift.f90 --inputs in.npz --json");
    command.env("PATH", path).env("OCL_ICD_VENDORS", directory.path("bin")).env("CUDA_VISIBLE_DEVICES", "");
    let report = CommandOutput::from_command(&mut command).assert_status(0).parse_json();
    assert_eq!(report["reference"], "the untransformed kernel as sequential C, because gfortran is not installed");
    assert!(report["passed"] == true && report["target"] == "c");
}

#[test]
fn check_exits_with_one_on_a_difference() {
    // The wrapper defines `EXTRA` when it compiles, and not when fortile asks for its predefined macros.
    let wrapper = "#!/bin/sh\ncase \" $* \" in *' -E '*) exec gfortran \"$@\" ;; esac\nexec gfortran -DEXTRA \"$@\"\n";
    let source = "subroutine f(a)\nreal a(4)\na = 1\n#ifdef EXTRA\na(3) = 2\n#endif\nend\n";
    let directory = TestDirectory::with_files(&[("f.F90", source), ("gfortran-wrapper", wrapper)]);
    directory
        .run_shell("chmod +x gfortran-wrapper; FC=$PWD/gfortran-wrapper fortile check f.F90 --target c")
        .assert_status(1)
        .assert_output_contains("first: a(3) is 1.0, the reference gives 2.0");
}

#[test]
fn the_example_passes_its_check() {
    let directory = TestDirectory::with_files(&[("matmul.f90", include_str!("../../examples/matmul.f90"))]);
    directory
        .run_fortile("check matmul.f90")
        .assert_status(0)
        .assert_output_contains("reference: gfortran")
        .assert_output_contains("passed");
}

#[test]
fn a_tile_that_is_too_large_for_local_memory_draws_a_warning() {
    let source = "subroutine f(n, u, v)\nreal(8) u(n + 1), v(n)\ndo i = 1, n\nv(i) = u(i) + u(i + 1)\nend do\nend";
    let script = "knl = lp.split_iname(lp.parse_fortran(SOURCE), 'i', width, outer_tag='g.0')
knl = lp.split_iname(knl, 'i_inner', 64, inner_tag='l.0')
knl = lp.add_prefetch(knl, 'u', 'i_inner_outer,i_inner_inner', default_tag='l.auto')
RESULT = lp.set_temporary_address_space(knl, 'u_fetch', 'local') if insist else knl";
    let directory = TestDirectory::with_files(&[("f.f90", source), ("s.py", script)]);
    let generate = |flags: &str| directory.run_fortile(&format!("gen f.f90 --script s.py {flags}")).assert_status(0);
    let moved =
        generate("-p width=8192 -p insist=0").assert_output_contains("`u_fetch` takes 65544 bytes for each work-group");
    assert!(!moved.stdout.contains("__local"));
    for flags in ["-p width=8192 -p insist=1", "-p width=4096 -p insist=0"] {
        assert_eq!(generate(flags).assert_output_contains("__local").stderr, "");
    }
}

#[test]
fn of_a_long_program_only_what_a_call_can_launch_is_compiled() {
    let case = |k| {
        format!(
            "if (k == {k}) then\ndo i = 1, n\n{}end do\nend if\n",
            format!("x(i) = x(i) + {k} * abs(y(i))\n").repeat(200)
        )
    };
    let source = format!("subroutine f(k, n, x, y)\ninteger x(n), y(n)\n{}end", (1..=6).map(case).collect::<String>());
    let script = "RESULT = lp.parse_fortran(SOURCE)
for i in sorted(RESULT['f'].all_inames()): RESULT = lp.split_iname(RESULT, i, 64, outer_tag='g.0')";
    let compiler = r#"test -e "$TMPDIR/device.c" && grep -c ' = x\[' "$TMPDIR/device.c" >> "$LOG"; exec cc "$@" -O0"#;
    let directory = TestDirectory::with_files(&[("f.f90", &source), ("s.py", script), ("cc.sh", compiler)]);
    directory
        .run_shell("LOG=$PWD/log CC='sh cc.sh' fortile check f.f90 --script s.py --target c -p n=70")
        .assert_status(0);
    let log = std::fs::read_to_string(directory.path("log")).unwrap();
    let compiled: Vec<usize> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert!(compiled.len() == 5 && compiled[..4].iter().all(|count| 6 * count <= compiled[4]), "{compiled:?}");
}

#[test]
fn a_parameter_is_meant_for_the_script_only_if_the_script_names_it() {
    let script = "!$loopy begin\n! RESULT = lp.split_iname(lp.parse_fortran(SOURCE), 'i', width)\n!$loopy end\n";
    let source = format!("{script}subroutine f(x)\nreal x(9)\ndo i = 1, 9\nlength = i\nx(i) = length\nend do\nend");
    let directory = TestDirectory::with_files(&[("f.f90", &source)]);
    directory.run_fortile("gen f.f90 -p width=4").assert_status(0);
    directory
        .run_fortile("gen f.f90 -p width=4 -p length=4")
        .assert_status(2)
        .assert_output_contains("no argument `length`");
}

#[test]
fn pass_reports_cover_only_the_final_lowering_and_go_to_standard_error() {
    let directory = TestDirectory::with_files(&[("shift.f90", SHIFT)]);
    let expected = directory.run_fortile("gen shift.f90 --auto");
    let actual = directory.run_fortile("gen shift.f90 --auto --dump-after split-launches,emit-host-code --time-passes");
    assert_eq!((actual.status, &actual.stdout), (0, &expected.stdout));
    let headers: Vec<&str> = actual.stderr.lines().filter(|line| line.starts_with("***")).collect();
    assert_eq!(
        headers,
        [
            "*** `shift` after split-launches ***",
            "*** `shift` after emit-host-code ***",
            "*** pass times of `shift` ***"
        ]
    );
    let manual = include_str!("../../docs/commands.md");
    let timed_passes: Vec<&str> = actual.stderr.lines().filter_map(|line| Some(line.split_once(" ms  ")?.1)).collect();
    let (_, section) = manual.split_once("## Lowering passes").unwrap();
    let rows = section.lines().take_while(|line| !line.starts_with("## ")).filter(|line| line.starts_with("| `"));
    assert_eq!(timed_passes, rows.filter_map(|row| row.split('`').nth(1)).chain(["total"]).collect::<Vec<_>>());
    let unknown = directory.run_fortile("gen shift.f90 --dump-after barriers");
    assert!(unknown.status == 2 && unknown.stderr.contains("insert-barriers"), "{unknown:?}");
}
