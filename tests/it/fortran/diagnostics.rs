//! Diagnostics for invalid and unsupported source: each names its line and cause.

use fortile::ErrorKind;
use fortile::frontend::SourceOptions;

use super::{translate_default, translate_root};
use crate::command::TestDirectory;

fn wrap_in_subroutine(body: &str) -> String {
    format!("subroutine f(x, n)\nreal x(n)\n{body}\nend\n")
}

#[test]
fn unsupported_constructs_report_line_and_cause() {
    let cases = [
        ("read *, x", "input/output (`read`)"),
        ("write (0, *) n", "input/output (`write`)"),
        ("if (n > 9) write (6, *) n", "input/output (`write`)"),
        ("do i = 1, n; if (x(i) < 0) write (0, *) i; end do", "input/output (`write`)"),
        ("call elsewhere(x)", "`elsewhere`"),
        ("x(1) = unknown(2)", "`unknown`"),
        ("call random_number(x)", "the intrinsic `random_number`"),
        ("call f(x, n - 1)", "recursive call of `f`"),
        ("real(16) q; q = 1", "kind 16"),
        ("equivalence (a, b); a = 1", "equivalenced variable `a`"),
        ("real, pointer :: p; x = p", "pointer `p`"),
        ("real, target :: t(2); real, pointer :: p; p => t; x = p", "bounds"),
        ("real, pointer :: p(:); x = p", "pointer `p`"),
        ("real, pointer :: p(:), q(:); allocate(q(n)); p => q; x = p", "another pointer"),
        ("real, pointer :: p(:); p => x; p = 0", "`target` attribute"),
        ("real, pointer :: p(:); allocate(p(n)); associate (q => p); allocate(p(2)); end associate", "`associate`"),
        ("real, pointer, save :: p(:); if (n > 1) allocate(p(2)); x(1) = p(1)", "saved pointer `p`"),
        ("type t; type(t) inner(2); end type; type(t) a, b; a = b", "is recursive"),
        ("x = _SIZE", "give it with -D"),
        ("real, allocatable :: w(:); allocate(w(int(x(1)))); w = 1; x(1) = sum(w)", "`w`, whose size"),
        ("goto 1; do i = 1, n; 1 x(i) = 0; end do", "`goto` into a loop"),
        ("goto 9", "no label 9"),
        ("do; x(1) = 0; end do", "a loop without an exit"),
        ("do i = 1, n; i = 2; end do", "active `do` loop"),
        ("x(1, 2) = 0", "`x` has rank 1, but `x(1, 2)` has 2 subscripts"),
        ("x(1) = x", "an array of rank 1 cannot be assigned to the scalar `x`"),
        ("real y(2), z(3); y = z", "the shapes (2) and (3) in `y = z` differ"),
        ("if (x(1) + .true. > 0) n = 1", "`+` in `x(1) + .true.` does not take real(4) and logical(4)"),
        ("if (n) x = 0", "the condition `n` must be logical, not integer(4)"),
        ("character(3) word; word = 'abc'", "`word = 'abc'`, which stores or selects a string of length 3"),
        ("type t; real, pointer :: p(:); end type; type(t) a, b; a = b", "pointer component `p`"),
        ("x(1) = (1 + 2", "expected `)`"),
        ("x(1) = 1 2", "expected the end"),
        ("if (n > 0) then; x = 0", "never closed by `end if`"),
        ("block; use absent; x = y; end block", "module `absent`"),
        ("x = 3000000000", "too large"),
    ];
    for (body, cause) in cases {
        let error = translate_default(&wrap_in_subroutine(body)).expect_err(body);
        let text = error.to_string();
        assert!(error.exit_code() == 2 && text.contains(cause) && text.contains("case.f90:3"), "{body}\n{text}");
    }
}

#[test]
fn misspelled_header_is_a_syntax_error() {
    let text = translate_default("subrotine f(x)\nx = 0\nend").unwrap_err().to_string();
    assert!(text.contains("syntax error") && text.contains("case.f90:1"), "{text}");
}

#[test]
fn several_errors_are_reported_at_once() {
    let source = "subroutine f(x)\nimplicit none\nreal x\nx = first\nx = x +\nwrite (*, *) x\nx = second\nend";
    let text = translate_default(source).unwrap_err().to_string();
    for cause in ["`first`", "syntax error", "`write`", "`second`"] {
        assert!(text.contains(cause), "{text}");
    }
}

#[test]
fn oversized_inputs_report_limit_errors() {
    let directory =
        TestDirectory::with_files(&[("itself.h", "#include \"itself.h\"\n"), ("itself.inc", "include 'itself.inc'\n")]);
    let doubling: String = (0..40).map(|level| format!("#define M{level} M{0} M{0}\n", level + 1)).collect();
    let chain = |level| format!("subroutine g{level}(x)\nx = 1\ncall g{0}(x)\nend\n", level + 1);
    let sources = [
        wrap_in_subroutine(&format!("x = {}1{}", "(".repeat(5000), ")".repeat(5000))),
        wrap_in_subroutine(&format!("x = {}1", "-".repeat(5000))),
        wrap_in_subroutine(&format!("x = {}1", "x + ".repeat(5000))),
        wrap_in_subroutine(&"if (n > 0) then\n".repeat(5000)),
        wrap_in_subroutine("x = [(i, i, i = 1, 2000000000)]"),
        wrap_in_subroutine("call g0(y)") + &(0..500).map(chain).collect::<String>(),
        wrap_in_subroutine(&"x=1;".repeat(1_000_001)),
        wrap_in_subroutine("character(2000000000), parameter :: s = 'a'\nx = len(s)"),
        wrap_in_subroutine(&format!(
            "real a(n, n)\na = {}a{}",
            "reshape(transpose(".repeat(40),
            "), [n, n])".repeat(40)
        )),
        format!("{doubling}M0"),
        "#define F(x) F(x) + 1\nF(1)".to_owned(),
        format!("#if {}1", "(".repeat(5000)),
        "#include \"itself.h\"".to_owned(),
        "include 'itself.inc'".to_owned(),
    ];
    let options = SourceOptions { include_dirs: vec![directory.path("")], ..SourceOptions::default() };
    for source in sources {
        let error = translate_root(&source, "case.f90", &options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit, "{}", error.message());
    }
}

#[test]
fn a_missing_module_is_reported_once_with_its_file() {
    let user = "subroutine f(x, y)\nuse kinds\nreal(wp) x\nreal(wp) y\nx = y\nend";
    let directory = TestDirectory::with_files(&[("f.f90", user), ("precision.F90", "MODULE Kinds ! of reals\nend")]);
    let outcome = directory.run_fortile("gen f.f90").assert_status(2).assert_output_contains("name precision.F90 too");
    assert_eq!(outcome.stderr.matches("error:").count(), 1, "{}", outcome.stderr);
}

#[test]
fn build_keeps_unsupported_procedures_on_host() {
    let source = "module m\nreal, allocatable :: u(:)\ncontains\nsubroutine make(n)\nallocate (u(n))\nend
        subroutine double\nu = 2*u\nend\nend";
    let directory = TestDirectory::with_files(&[("m.f90", source)]);
    directory
        .run_fortile("build m.f90 --target c -o lib")
        .assert_status(0)
        .assert_output_contains("left on the host: make at m.f90:5")
        .assert_output_contains(": double");
    directory.run_fortile("build m.f90 --target c -o lib --kernel make").assert_status(2);
}

#[test]
fn duplicate_label_is_rejected() {
    let body = "goto 20\n10 x(1) = 1\n10 x(2) = 2\n20 n = n - 1\nif (n > 9) goto 10";
    let error = fortile::Kernel::from_fortran(&wrap_in_subroutine(body)).err().unwrap();
    assert!(error.message().contains("defined twice"), "{error}");
}
