//! The commands in the README and the manual. The tutorial, the transforms and the Rust examples have their own tests.

use crate::command::TestDirectory;

const FORTRAN: &str = include_str!("../../docs/fortran.md");
const FLAGS: &str = include_str!("../../docs/flags.md");
const CHECKING: &str = include_str!("../../docs/checking.md");
const SCRIPTS: &str = include_str!("../../docs/scripts.md");
const LOOPY: &str = include_str!("../../docs/loopy.md");
const README: &str = include_str!("../../README.md");
const COMMANDS: &str = include_str!("../../docs/commands.md");
const TUNING: &str = include_str!("../../docs/tuning.md");
const LINKING: &str = include_str!("../../docs/linking.md");

/// The fenced examples of a page in one language.
pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Small files under the names that the commands use.
const FILES: [(&str, &str); 6] = [
    (
        "dgemm.f",
        "      SUBROUTINE DGEMM(T, N, C)\n      CHARACTER T\n      LOGICAL LSAME\n      REAL C(N)
      IF (N.LT.0) CALL XERBLA('DGEMM', 2)\n      IF (LSAME(T, 'N')) C = 2*C\n      END",
    ),
    ("lsame.f", "      LOGICAL FUNCTION LSAME(A, B)\n      CHARACTER A, B\n      LSAME = A.EQ.B\n      END"),
    ("physics.F90", "subroutine radiate(t)\nuse kinds\nreal(wp) t(LEVELS)\nt = t**4\nend"),
    ("kinds.f90", "module kinds\ninteger, parameter :: wp = 8\nend"),
    ("heat.f90", "subroutine heat(n, u)\nreal u(n)\nu(2:) = u(2:) + u(:n - 1)\nend"),
    ("spmv.f90", "subroutine spmv(n, at, x, y)\ninteger at(n)\nreal x(n), y(n)\ny = x(at)\nend"),
];

#[test]
fn every_command_succeeds() {
    let smooth = ("smooth.f90", blocks(LOOPY, "fortran").next().unwrap());
    let directory = TestDirectory::with_files(&[&FILES[..], &[smooth]].concat());
    std::fs::create_dir(directory.path("include")).unwrap();
    directory.run_numpy("np.savez('matrix.npz', at=np.array([2, 3, 1], 'i4'))");
    for page in [FORTRAN, FLAGS, CHECKING, LOOPY] {
        directory.run_shell(&commands(page)).assert_status(0);
    }
}

#[test]
fn the_examples_of_the_page_on_scripts_work() {
    let directory = TestDirectory::with_files(&[("scale.f90", blocks(SCRIPTS, "fortran").next().unwrap())]);
    directory.run_fortile("check scale.f90").assert_status(0);
}

/// The lines of a page's shell blocks that call `fortile`, with smaller numbers.
fn commands(page: &str) -> String {
    let lines: Vec<_> = blocks(page, "sh").flat_map(str::lines).filter(|line| line.starts_with("fortile ")).collect();
    assert!(!lines.is_empty());
    lines.join("\n").replace("n=100000000", "n=1000").replace("--budget 120", "--budget 1")
}

#[test]
fn the_readme_and_its_archives_work() {
    let directory = TestDirectory::with_files(&[("axpy.f90", blocks(README, "fortran").next().unwrap())]);
    let (save, load) = blocks(COMMANDS, "python").next().unwrap().split_once('\n').unwrap();
    directory.run_numpy(&format!("x, y = np.arange(3.0), np.ones(3)\n{save}"));
    directory.run_shell(&commands(README)).assert_status(0).assert_output_contains("passed");
    directory.run_numpy(&format!("{load}assert list(y) == [1, 3.5, 6]"));
}

#[test]
fn the_page_on_tuning_works() {
    let directory = TestDirectory::with_files(&[(
        "heat.f90",
        "subroutine heat(n, u, v)\nreal u(n), v(n)\nv(2:) = u(2:) + u(:n - 1)\nend",
    )]);
    std::fs::write(directory.path("profile.json"), blocks(TUNING, "json").next().unwrap()).unwrap();
    directory.run_shell(&commands(TUNING)).assert_status(0);
    directory.run_fortile("check heat.f90 --script heat.py").assert_status(0);
    assert_eq!(directory.run_shell("cat profile.json").parse_json()["entries"].as_array().unwrap().len(), 2);
}

#[test]
fn the_time_loop_of_the_page_on_linking_works() {
    let (uses, steps) = blocks(LINKING, "fortran").next().unwrap().split_once('\n').unwrap();
    let main = format!(
        "{uses}\ninteger, parameter :: n = 3, steps = 2\ninteger step\nreal :: u(n, n) = 0\n{steps}print '(3i3)', nint(u(:, 2))\n\
         contains\nelemental real function boundary(x)\nreal, intent(in) :: x\nboundary = 10*x\nend\nend"
    );
    let directory = TestDirectory::with_files(&[
        ("k.f90", "subroutine advance(n, u)\nreal u(n, n)\nu = u + 1\nend"),
        ("main.f90", &main),
    ]);
    let outcome =
        directory.run_shell("gfortran main.f90 $(fortile build k.f90 --auto -o lib); ./a.out").assert_status(0);
    assert_eq!(outcome.stdout, "110  2  2\n");
}

#[test]
fn completions_offer_commands_and_values() {
    let script = "source <(fortile completions bash)
        offer() { COMP_WORDS=(fortile \"$@\"); COMP_CWORD=$#; _fortile fortile \"${@: -1}\" \"${COMP_WORDS[-2]}\"; echo ${COMPREPLY[@]}; }
        offer ch; offer gen --target cu";
    assert_eq!(TestDirectory::with_files(&[]).run_shell(script).assert_status(0).stdout, "check\ncuda\n");
}
