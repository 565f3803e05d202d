//! Scripts in and beside Fortran files, through the command line.

use fortile::script::replay;
use fortile::{ErrorKind, Kernel};

use crate::command::TestDirectory;

const SCALE: &str = "\
subroutine Scale(Field, factor, n)
  implicit none
  integer n, i
  real*8 Field(n), factor
  do i = 1, n
    Field(i) = factor*Field(i)
  end do
end
";

fn with_script(source: &str, lines: &[&str]) -> String {
    format!(
        "{source}!$loopy begin\n{}!$loopy end\n",
        lines.iter().map(|line| format!("! {line}\n")).collect::<String>()
    )
}

const SPLIT: &str = "RESULT = lp.split_iname(lp.parse_fortran(SOURCE), 'i', 24, outer_tag='g.0', inner_tag='l.0')";

#[test]
fn files_as_people_save_them_give_the_same_code() {
    let clean = with_script(SCALE, &["if True:", &format!("    {SPLIT}")]);
    let saved =
        clean.replace("!$loopy begin\n", "  !$LOOPY  Begin \n!\n\n!# größer\n").replace("     RESULT", " \tRESULT");
    let saved = format!("\u{feff}{}", saved.replace('\n', "\r\n"));
    let code = |text: &str| {
        TestDirectory::with_files(&[("a.f90", text)])
            .run_fortile("gen a.f90")
            .assert_status(0)
            .assert_output_contains("24")
            .stdout
    };
    assert_eq!(code(&clean), code(&saved));
}

#[test]
fn fixed_form_comments_hold_a_script() {
    let source = format!(
        "      subroutine zero(a, n)\n      real a(n)\n      do 10 i = 1, n\n   10 a(i) = 0\n      end\n\
         c$loopy begin\nc {SPLIT}\n*$loopy end\n"
    );
    TestDirectory::with_files(&[("zero.f", &source)])
        .run_fortile("gen zero.f")
        .assert_status(0)
        .assert_output_contains("get_group_id");
}

#[test]
fn an_outside_script_sees_parameters_and_helper_modules() {
    let script = "import loopy as lp\nfrom shapes import spread\nprint('lanes:', n // 2)\nRESULT = spread(lp.parse_fortran(SOURCE), n // 2)";
    let helper = "import loopy\ndef spread(knl, width):\n    return loopy.split_iname(knl, 'i', width, outer_tag='g.0', inner_tag='l.0')";
    let directory = TestDirectory::with_files(&[("a.f90", SCALE), ("tile.py", script), ("shapes.py", helper)]);
    let outcome = directory.run_fortile("gen a.f90 --script tile.py -p n=74").assert_status(0);
    assert!(outcome.stdout.contains("37") && !outcome.stdout.contains("lanes:") && outcome.stderr == "lanes: 37\n");
    directory
        .run_fortile("gen a.f90 --script tile.py -p n=1")
        .assert_status(2)
        .assert_output_contains("shapes.py:3")
        .assert_output_contains("tile.py:4");
}

#[test]
fn errors_point_at_the_line_of_the_fortran_file() {
    for (line, cause) in [
        ("RESULT = lp.split_iname(knl, 'j', 4)", "no loop named `j`"),
        ("RESULT = lp.split_iname(knl, 'i', 4", "not valid Python"),
        ("RESULT = lp.split_iname(knl, 'i', 4, inner_iname='a b')", "`a b` is not a name"),
        ("while knl: knl = lp.tag_inames(knl, 'i:unr')", "limit"),
        ("result = knl", "does not set RESULT"),
        ("import socket", "no module `socket`"),
    ] {
        let source = with_script(SCALE, &["knl = lp.parse_fortran(SOURCE)", line]);
        TestDirectory::with_files(&[("a.f90", &source)])
            .run_fortile("gen a.f90")
            .assert_status(2)
            .assert_output_contains("a.f90:11")
            .assert_output_contains(cause);
    }
    let open = format!("{SCALE}!$loopy begin\n! RESULT = 1\n");
    TestDirectory::with_files(&[("a.f90", &open)])
        .run_fortile("gen a.f90")
        .assert_status(2)
        .assert_output_contains("a.f90:9")
        .assert_output_contains("no `!$loopy end`");
}

#[test]
fn endless_loops_that_grow_a_kernel_are_stopped() {
    for growth in [
        "knl, name = lp.split_iname(knl, name, 2), name + '_outer'",
        "knl = lp.assume(knl, 'n > 0')",
        "knl = lp.fuse_kernels([knl, knl])",
    ] {
        let script = format!("name = 'i'\nwhile True: {growth}");
        assert_eq!(replay(&Kernel::from_fortran(SCALE).unwrap(), &script).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn strict_floating_point_holds_for_the_script_too() {
    let source = SCALE.replace("Field(i) = factor*Field(i)", "factor = factor + Field(i)");
    let script = "RESULT = lp.buffer_array(lp.parse_fortran(SOURCE), 'factor', [], '0', 'base + buffer')";
    let directory = TestDirectory::with_files(&[("a.f90", &with_script(&source, &[script]))]);
    directory.run_fortile("gen a.f90").assert_status(0);
    directory.run_fortile("gen a.f90 --strict-fp").assert_status(2).assert_output_contains("a.f90:10");
}

#[test]
fn a_script_inspects_its_kernel_in_any_case() {
    let script = "
insn, = lp.find_instructions(knl, 'writes:FIELD and iname:i')
assert insn.assignee_var_names() == ('Field',) and insn.id == 'insn0' and insn.within_inames == {'i'}
assert 'field' in insn.read_dependency_names() and knl.get_written_variables() == {'Field'}
assert [arg.name for arg in knl.args] == ['Field', 'factor', 'n'] and knl.arg_dict['field'].dtype == np.float64
assert knl['SCALE'].name == knl.default_entrypoint.name == 'scale' and not knl.temporary_variables
knl = lp.add_dtypes(lp.tag_inames(knl, dict(I='g.0')), {'factor,Field': np.float64})
assert knl.iname_tags('i') == {'g.0'} and lp.find_unused_axis_tag(knl, 'g') == 'g.1'
try:
    knl = lp.split_iname(knl, 'absent', 2)
except lp.LoopyError:
    knl = knl.copy(name='scaled')
";
    assert_eq!(&*replay(&Kernel::from_fortran(SCALE).unwrap(), script).unwrap().name, "scaled");
}

#[test]
fn a_long_script_can_go_back_to_any_version() {
    let script = "
versions = [knl]
for n in range(300):
    versions.append(lp.tag_instructions(versions[-1], f't{n}'))
assert [len(versions[n].instructions[0].tags) for n in (250, 99, 100, 300)] == [250, 99, 100, 300]
knl = versions[150]
";
    let kernel = replay(&Kernel::from_fortran(SCALE).unwrap(), script).unwrap();
    assert_eq!(kernel.statements()[0].statement.tags.len(), 150);
}

#[test]
fn the_kernel_flag_chooses_among_procedures() {
    let two = format!("{SCALE}{}", SCALE.replace("Scale", "rescale"));
    let directory = TestDirectory::with_files(&[("plain.f90", &two), ("a.f90", &with_script(&two, &[SPLIT]))]);
    for file in ["plain.f90", "a.f90"] {
        directory
            .run_fortile(&format!("gen {file}"))
            .assert_status(2)
            .assert_output_contains("scale, rescale")
            .assert_output_contains("--kernel");
        directory
            .run_fortile(&format!("gen {file} --kernel absent"))
            .assert_status(2)
            .assert_output_contains("no procedure named `absent`");
    }
    directory
        .run_fortile("gen a.f90 --kernel RESCALE")
        .assert_status(0)
        .assert_output_contains("rescale")
        .assert_output_contains("get_group_id");
}

#[test]
fn a_change_to_an_inlined_procedure_is_not_lost_in_silence() {
    let source = format!("{SCALE}subroutine halve(a, n)\n real*8 a(n)\n call scale(a, 0.5d0, n)\nend\n");
    let script =
        ["unit = lp.parse_fortran(SOURCE)", "RESULT = unit.with_kernel(lp.split_iname(unit['scale'], 'i', 4))"];
    TestDirectory::with_files(&[("a.f90", &with_script(&source, &script))])
        .run_fortile("gen a.f90")
        .assert_status(2)
        .assert_output_contains("inlined into its callers");
}

#[test]
fn an_undeclared_name_must_be_fixed_by_the_script() {
    let source = SCALE.replace("factor*Field(i)", "Order*Field(i)");
    let fixed = with_script(&source, &["RESULT = lp.fix_parameters(lp.parse_fortran(SOURCE), Order=3)"]);
    let directory = TestDirectory::with_files(&[("open.f90", &with_script(&source, &[SPLIT])), ("fixed.f90", &fixed)]);
    directory
        .run_fortile("gen open.f90")
        .assert_status(2)
        .assert_output_contains("open.f90:6")
        .assert_output_contains("not declared");
    directory.run_fortile("check fixed.f90").assert_status(0).assert_output_contains("on the original source");
}
