//! Fault injection: killed processes, full disks, corrupt and shared caches, special characters in paths, and long
//! runs.

use std::fs;

use crate::command::{FORTILE, TestDirectory};

const SCALE: &str = "subroutine scale(n, x)\nreal(8) x(n)\ndo i = 1, n\nx(i) = FACTOR * x(i)\nend do\nend\n";
const MAIN: &str = "real(8) :: x(3) = 1\ncall scale(3, x)\nprint '(i0)', nint(sum(x))\nend\n";
const RUN: &str = "fortile run scale.F90 --target c --inputs in.npz";
const BUILD: &str = "fortile build scale.F90 --auto --target c -o lib";

fn create_test_directory() -> TestDirectory {
    let directory = TestDirectory::with_files(&[("scale.F90", SCALE), ("main.f90", MAIN)]);
    directory.run_numpy("np.savez('in.npz', x=np.ones(100000))");
    directory
}

fn count_hidden_files(directory: &TestDirectory, name: &str) -> usize {
    let names = fs::read_dir(directory.path(name)).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.as_encoded_bytes().starts_with(b".")).count()
}

#[test]
fn shared_or_corrupt_cache_returns_the_correct_code() {
    let directory = create_test_directory();
    let runs = format!("for k in 2 3 2 3; do {RUN} -DFACTOR=$k --outputs $k.npz & all+=($!); done");
    let runs = format!("{runs}; for each in ${{all[@]}}; do wait $each; done");
    let entries = "set -- cache/programs/*; test $# = 2";
    for corruption in [":", "mv $1 swap; mv $2 $1; mv swap $2", "truncate -s 999 $1; : > $2", "rm -r cache; : > cache"]
    {
        directory.run_shell(&runs).assert_status(0);
        directory.run_shell(&format!("{entries}; {corruption}; rm 2.npz 3.npz; {runs}")).assert_status(0);
        directory.run_numpy("assert all((np.load(f'{k}.npz')['x'] == k).all() for k in (2, 3))");
    }
}

#[test]
fn killed_compiler_does_not_cache_fallback_code() {
    let directory = create_test_directory();
    let compiler =
        r#"case "$*" in *-march*device.c*) grep -q scale "$TMPDIR/device.c" && kill -9 $$;; esac; exec cc "$@""#;
    fs::write(directory.path("cc.sh"), compiler).unwrap();
    directory
        .run_shell(&format!("CC='sh cc.sh' {RUN} -DFACTOR=2 --outputs out.npz"))
        .assert_status(3)
        .assert_output_contains("could not compile");
    assert!(!directory.path("cache/programs").exists());
}

#[test]
fn full_disk_preserves_existing_files() {
    let directory = create_test_directory();
    directory.run_shell(&format!("{RUN} -DFACTOR=2 --outputs out.npz; {BUILD} -DFACTOR=2")).assert_status(0);
    let outcome = directory.run_shell(&format!("ulimit -f 100; {RUN} -DFACTOR=3 --outputs out.npz")).assert_status(3);
    assert!(outcome.stderr.starts_with("error: cannot write out.npz"), "{outcome:?}");
    directory.run_numpy("assert (np.load('out.npz')['x'] == 2).all()");
    for kibibytes in [1, 20] {
        directory.run_shell(&format!("ulimit -f {kibibytes}; {BUILD} -DFACTOR=3")).assert_status(3);
    }
    assert_eq!(
        directory.run_shell("gfortran main.f90 @lib/fortile_scale.flags; ./a.out").assert_status(0).stdout,
        "6\n"
    );
    assert_eq!(count_hidden_files(&directory, "") + count_hidden_files(&directory, "lib"), 0);
    directory
        .run_shell(&format!("{RUN} -DFACTOR=2 --outputs scale.F90"))
        .assert_status(2)
        .assert_output_contains("would replace scale.F90");
}

#[test]
fn killed_build_preserves_the_library_and_next_build_cleans_up() {
    let directory = create_test_directory();
    fs::create_dir(directory.path("tmp")).unwrap();
    let link_and_run =
        || directory.run_shell("gfortran main.f90 @lib/fortile_scale.flags; ./a.out").assert_status(0).stdout;
    let count_scratch_directories = || fs::read_dir(directory.path("tmp")).unwrap().count();
    directory.run_shell(&format!("{BUILD} -DFACTOR=2")).assert_status(0);
    let killed =
        format!("echo \"kill -9 $$; exit 1\" > fc.sh; TMPDIR=tmp FC=\"sh $PWD/fc.sh\" exec {BUILD} -DFACTOR=3");
    directory.run_shell(&killed).assert_status(-1);
    assert_eq!(
        (link_and_run(), count_hidden_files(&directory, "lib"), count_scratch_directories()),
        ("6\n".into(), 0, 1)
    );
    directory
        .run_shell(&format!("export TMPDIR=$PWD/tmp; {BUILD} -DFACTOR=4 & {BUILD} -DFACTOR=4; wait $!"))
        .assert_status(0);
    assert_eq!(
        (link_and_run(), count_hidden_files(&directory, "lib"), count_scratch_directories()),
        ("12\n".into(), 0, 0)
    );
}

#[test]
fn paths_may_contain_spaces_quotes_and_accents() {
    let directory = create_test_directory();
    let script = r#"
        odd=$'l\'été "à" $HOME'; mkdir "$odd" "$odd/$odd"; mv in.npz "$odd/$odd.npz"; cp main.f90 "$odd"
        echo '#define FACTOR 2' > "$odd/$odd/factor.h"; (echo '#include "factor.h"'; cat scale.F90) > "$odd/$odd.F90"
        echo 'RESULT = lp.assume(lp.parse_fortran(SOURCE), "n > 0")' > "$odd/$odd.py"
        cd "$odd"; export TMPDIR=$PWD/$odd FORTILE_CACHE_DIR=$PWD/$odd FORTILE_PROFILE=$PWD/$odd.json
        with() { fortile "$@" "$odd.F90" -I "$odd" --script "$odd.py" --target c; }
        with gen; with check; with run --inputs "$odd.npz" --outputs "$odd out.npz"
        with bench -p n=9 --repetitions 1; with explain --no-run --html "$odd.html"; with tune -p n=9 --budget 0
        gfortran main.f90 $(with build -o lib --name scale); test $(./a.out) = 6
        eval "gfortran main.f90 $(with build -o "$odd/lib" --name scale)"; test $(./a.out) = 6
        gfortran main.f90 "@$odd/lib/fortile_scale.flags"; test $(./a.out) = 6
        rm "$odd"/lib/lib*.a; make -j2 -C "$odd/lib" -f fortile_scale.mk
        stale() { make -q -f lib/fortile_scale.d -f <(echo '%.a:;false') lib/libfortile_scale.a || echo stale; }
        test -z "$(stale)"; touch -d tomorrow "$odd/factor.h"; test "$(stale)" = stale
        with build -o $'\xe9' --json"#;
    directory.run_shell(script).assert_status(0).assert_output_contains("the flags are quoted");
}

/// Prints the growth of its peak resident memory over many calls, in KiB.
const LONG_RUN: &str = "
use fortile
real(8) :: x(4000) = 1, y(8) = 1
call fortile_keep(x)
call steps(3000)
before = peak()
call steps(60000)
call fortile_release(x)
print *, nint(peak() - before)
contains
subroutine steps(number)
  do k = 1, number
    call scale(4000, x)
  end do
  do k = 1, number / 20
    call scale(1 + mod(k, 8), y)
  end do
end subroutine
real function peak()
  character(80) line
  open (9, file='/proc/self/status', action='read')
  do while (line(1:6) /= 'VmHWM:')
    read (9, '(a)') line
  end do
  read (line(8:), *) peak
  line = ''
  close (9)
end function
end";

#[test]
fn memory_of_asynchronous_calls_is_bounded() {
    let directory = TestDirectory::with_files(&[("scale.F90", SCALE), ("main.f90", LONG_RUN)]);
    let script = "gfortran main.f90 $(fortile build scale.F90 -DFACTOR=-1 --auto --target opencl -o lib); ./a.out";
    let growth: u32 = directory.run_shell(script).assert_status(0).stdout.trim().parse().unwrap();
    assert!(growth < 4096, "{growth} KiB");
}

#[test]
fn launch_queue_memory_is_bounded() {
    let source = "subroutine f(steps, n, x)\ninteger steps\nreal x(n)\ndo k = 1, steps\ndo i = 1, n\nx(i) = sin(x(i))\nend do\n\
                  x(1) = x(n)\nend do\nend";
    let script = "RESULT = lp.split_iname(lp.parse_fortran(SOURCE), 'i', 64, outer_tag='g.0', inner_tag='l.0')";
    TestDirectory::with_files(&[("f.f90", source), ("s.py", script)]).run_numpy(&format!(
        "import os
np.savez('in.npz', x=np.ones(8192))
def peak(steps):
    words = f'fortile run f.f90 --script s.py --target opencl -p steps={{steps}} --inputs in.npz --outputs out.npz'.split()
    _, status, usage = os.wait4(os.posix_spawn({FORTILE:?}, words, os.environ), 0)
    assert status == 0
    return usage.ru_maxrss
cold, short, long = peak(2000), peak(2000), peak(30000)
assert long < short + 8192, (short, long)"
    ));
}

/// Loops forever on positive data, which `check` tries first.
const INFINITE_LOOP: &str =
    "subroutine f(n, x)\nreal(8) x(n)\ndo while (minval(x) > 0)\nx = x(n:1:-1)\nend do\nx = 2 * x\nend";

#[test]
fn hanging_reference_exits_after_check_is_killed() {
    let script = r#"runs() { readlink /proc/[0-9]*/exe | grep -q "^$PWD/.*/reference"; }
        TMPDIR=$PWD fortile check f.f90 --target c -p n=40 & until runs; do kill -0 $!; sleep 0.1; done
        sleep 0.5; kill -9 $!; runs
        for _ in $(seq 200); do runs || exit 0; sleep 0.5; done; exit 1"#;
    TestDirectory::with_files(&[("f.f90", INFINITE_LOOP)]).run_shell(script).assert_status(0);
}

#[test]
fn check_times_out_on_a_hanging_reference_and_tries_other_data() {
    let directory = TestDirectory::with_files(&[("f.f90", INFINITE_LOOP)]);
    let report = directory
        .run_shell("TMPDIR=$PWD timeout 120 fortile check f.f90 --target c -p n=40 --json")
        .assert_status(0)
        .parse_json();
    assert_eq!(report["trials"][0]["data"], "signed");
    assert_eq!(directory.run_shell("ls").stdout, "cache\nf.f90\n");
}
