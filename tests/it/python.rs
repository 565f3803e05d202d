//! The Python interpreter and its resource limits.

use fortile::script::replay;
use fortile::{Error, ErrorKind, Kernel};

use crate::command::TestDirectory;

fn run_failing_script(script: &str) -> Error {
    replay(&Kernel::default(), script).expect_err(script)
}

#[test]
fn the_language_behaves_as_in_cpython() {
    replay(&Kernel::default(), include_str!("python/language.py")).unwrap();
}

#[test]
fn nonterminating_scripts_hit_a_limit() {
    for script in [
        "while True: pass",
        "while True:\n try:\n  while True: pass\n except Exception: pass\n finally: continue",
        "sum(range(10**15))",
        "a = [1]\nfor x in a: a.append(x)",
        "def f(): return f()\nf()",
        "a = []\na.append(a)\nstr(a)",
        "a = b = ()\nfor i in range(60): a, b = (a, a), (b, b)\na == b",
    ] {
        assert_eq!(run_failing_script(script).kind(), ErrorKind::Limit, "{script}");
    }
}

#[test]
fn memory_is_bounded() {
    for script in [
        "'a' * 10**12",
        "[0] * 10**12",
        "s = 'a'\nwhile True: s += s",
        "lp.parse_fortran('x = 1\\n' * 2000000)",
        "f'{1:>99999999999}'",
        "s = 'a' * 10**6\ns.replace('a', s)",
        "s = 'a' * 10**6\ns.join([s] * 10**4)",
    ] {
        assert!(run_failing_script(script).message().contains("MiB of memory"), "{script}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    for count in [10_000, 500_000] {
        for script in ["[".repeat(count) + &"]".repeat(count), "-".repeat(count) + "1", "1+".repeat(count) + "1"] {
            assert_eq!(run_failing_script(&script).kind(), ErrorKind::Limit);
        }
    }
}

#[test]
fn sandbox_rejects_system_access() {
    for script in
        ["import os", "from subprocess import run", "open('x')", "eval('1')", "__import__('os')", "().__class__"]
    {
        assert_eq!(run_failing_script(script).kind(), ErrorKind::Script, "{script}");
    }
}

#[test]
fn errors_name_the_cause_and_the_lines() {
    for (script, cause, lines) in [
        ("x = 1\ny = (x +\n  z)", "`z` is not defined", vec![3]),
        ("def f(n):\n  return 1 // n\n\nf(0)", "division by zero", vec![2, 4]),
        ("x = 1\nif x\n  pass", "not valid Python", vec![2]),
        ("assert 1 > 2, 'order'", "AssertionError: order", vec![1]),
        ("2**64", "64 bits", vec![1]),
        ("class A: pass", "cannot use classes", vec![1]),
        ("\nlp.split_inames(knl, 'i', 4)", "did you mean `split_iname`", vec![2]),
        ("lp.split_iname(knl, 'i', 4, outertag='g.0')", "unexpected argument `outertag`", vec![1]),
        ("lp.split_iname(knl, 'i', 8 / 2)", "`inner_length` of split_iname() must be an integer, not float", vec![1]),
        ("lp.remove_instructions(knl, {'insn0'})", "changes what the program computes", vec![1]),
        ("lp.get_op_map(knl)", "`get_op_map` is not available", vec![1]),
        ("lp.split_iname(knl, 'i', 4, within='id:a > f')", "stack match", vec![1]),
        ("lp.set_options(knl, write_code=True, fast=True)", "no option `fast`", vec![1]),
        ("knl = None\n\n", "must be a kernel", vec![1]),
    ] {
        let error = run_failing_script(script);
        assert!(error.message().contains(cause), "{error}");
        assert_eq!(error.spans().filter_map(|span| span.line()).collect::<Vec<_>>(), lines, "{error}");
    }
}

#[test]
fn ignored_build_options_produce_a_warning() {
    let script = "RESULT = lp.set_options(lp.parse_fortran(SOURCE), build_options=['-cl-fast-relaxed-math'])";
    let directory = TestDirectory::with_files(&[("f.f90", "subroutine f(x)\nx = 1\nend"), ("s.py", script)]);
    directory
        .run_fortile("gen f.f90 --script s.py")
        .assert_status(0)
        .assert_output_contains("warning: s.py:1: `build_options`");
}
