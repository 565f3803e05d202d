//! The meaning of arguments and saved variables, in `check`, in `run` and in linked libraries.

use fortile::frontend::{Program, SourceOptions};
use fortile::lower::lower;
use fortile::runtime::{Arguments, Device, Target};
use ndarray::Array2;

use super::{compare_with_arguments, compare_with_gfortran};
use crate::command::{CommandOutput, TestDirectory};
use crate::linking::{get_call_statistics, targets};

/// Compares the procedures `names` of `source` with gfortran.
fn check_procedures(source: &str, names: &[&str]) {
    let program = Program::parse(source, "case.f90", &SourceOptions::default()).unwrap();
    assert!(!names.is_empty());
    for name in names {
        let outcome = program.kernel(name).and_then(|kernel| compare_with_gfortran(&kernel));
        outcome.unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

/// Compares each procedure of `source` that no other calls with gfortran.
fn check_root_procedures(source: &str) {
    let names = Program::parse(source, "case.f90", &SourceOptions::default()).unwrap().root_names();
    check_procedures(source, &names.iter().map(|name| &**name).collect::<Vec<_>>());
}

/// Asserts that `main` prints the same with the library of `source` as with `source` itself, on each target.
/// Returns the outcomes, which have the report of `FORTILE_TIMING`.
fn compare_linked_program(source: &str, main: &str) -> Vec<CommandOutput> {
    let directory = TestDirectory::with_files(&[("source.f90", source), ("main.f90", main)]);
    let expected = directory.run_shell("gfortran -w source.f90 main.f90; rm -f *.mod; ./a.out").assert_status(0).stdout;
    assert!(!expected.is_empty());
    let run_on = |target| {
        let build = format!("fortile build source.f90 --auto --target {target} -o {target} > flags");
        directory.run_shell(&format!("{build}; gfortran -w main.f90 $(cat flags)")).assert_status(0);
        let outcome = directory.run_shell("FORTILE_TIMING=1 ./a.out").assert_status(0);
        assert_eq!(outcome.stdout, expected, "on {target}");
        assert_eq!(
            directory.run_shell("FORTILE_VERIFY=1 ./a.out").assert_status(0).stdout,
            expected,
            "verified on {target}"
        );
        outcome
    };
    targets().map(run_on).collect()
}

/// The number of calls of `procedure`, and of those that the runtime left to the original code.
fn count_calls(outcome: &CommandOutput, procedure: &str) -> (u64, u64) {
    let [calls, host_calls, ..] = get_call_statistics(outcome, procedure);
    (calls, host_calls)
}

#[test]
fn saved_variables_start_from_their_initial_values() {
    let source = include_str!("arguments/saved.f90");
    check_root_procedures(source);
    let command = "check saved.f90 --kernel add_two_tickets --target c -p add_ticket_ticket=9";
    TestDirectory::with_files(&[("saved.f90", source)])
        .run_fortile(command)
        .assert_status(2)
        .assert_output_contains("`add_ticket_ticket` is a saved variable");
}

#[test]
fn saved_variables_are_shared_by_kernels_and_the_original_code() {
    let (source, main) = (include_str!("arguments/saved.f90"), include_str!("arguments/saved_main.f90"));
    for outcome in compare_linked_program(source, main) {
        assert_eq!(count_calls(&outcome, "halve_and_add_ticket"), (6, 3));
        for procedure in ["add_two_tickets", "add_offset", "set_offset", "add_history", "accumulate_implicitly"] {
            assert_eq!(count_calls(&outcome, procedure), (3, 0), "{procedure}");
        }
    }
}

#[test]
fn run_uses_the_initial_value_of_an_omitted_variable() {
    let source = "
module settings
  type limits
    real :: upper(2) = [8, 9]
  end type
  real :: largest = 7, offsets(3) = 0.5, table(2)
  data table /10, 20/
  type(limits) bounds(2)
end module
block data
  common /counters/ unused, total
  data total /100/
end
subroutine update(x)
  use settings
  real x(3)
  integer :: call_count = 4
  common /counters/ unused, total
  if (x(1) > 50) largest = x(1)
  call_count = call_count + 1
  x = x + offsets + table(2) + total + bounds(2)%upper(2)
end";
    let directory = TestDirectory::with_files(&[("update.f90", source)]);
    directory.run_numpy("np.savez('in.npz', x=np.float32([1, 2, 3]))");
    directory.run_fortile("run update.f90 --target c --inputs in.npz --outputs first.npz").assert_status(0);
    directory
        .run_fortile("run update.f90 --target c --inputs first.npz --outputs second.npz -p total=0")
        .assert_status(0);
    directory.run_numpy(
        "first, second = np.load('first.npz'), np.load('second.npz')
assert (first['largest'], first['update_call_count'], list(first['x'])) == (7, 5, [130.5, 131.5, 132.5])
assert (second['largest'], second['update_call_count'], second['x'][0]) == (130.5, 6, 160)",
    );
}

#[test]
fn allocation_status_agrees_with_gfortran() {
    check_procedures(
        include_str!("arguments/allocation.f90"),
        &["apply_forcing", "scale_optionally", "scale_by_locals", "reverse", "increment_and_copy", "resize_local"],
    );
}

#[test]
fn library_receives_caller_allocation_status() {
    let (source, main) = (include_str!("arguments/allocation.f90"), include_str!("arguments/allocation_main.f90"));
    for outcome in compare_linked_program(source, main) {
        for procedure in ["apply_forcing", "scale_optionally", "scale_by_locals"] {
            assert_eq!(count_calls(&outcome, procedure), (3, 0), "{procedure}");
        }
        assert_eq!(count_calls(&outcome, "reverse"), (2, 0), "the first call allocates");
        assert_eq!(count_calls(&outcome, "increment_and_copy"), (4, 2));
        assert_eq!(count_calls(&outcome, "increment_and_copy_prefix"), (2, 1));
    }
}

#[test]
fn run_takes_an_omitted_array_as_unallocated() {
    let directory = TestDirectory::with_files(&[("fields.f90", include_str!("arguments/allocation.f90"))]);
    directory.run_numpy("np.savez('in.npz', x=[1., 2.], terms_source=[10., 20.])");
    directory
        .run_fortile("run fields.f90 --kernel apply_forcing --target c --inputs in.npz --outputs out.npz")
        .assert_status(0);
    directory.run_numpy("assert list(np.load('out.npz')['x']) == [-11, -22]");
}

#[test]
fn strings_compare_with_all_their_characters() {
    let (source, main) = (include_str!("arguments/strings.f90"), include_str!("arguments/strings_main.f90"));
    check_root_procedures(source);
    for outcome in compare_linked_program(source, main) {
        assert_eq!((count_calls(&outcome, "apply_boundary"), count_calls(&outcome, "apply_scheme")), ((18, 0), (9, 0)));
    }
}

#[test]
fn run_takes_whole_strings() {
    let directory = TestDirectory::with_files(&[("options.f90", include_str!("arguments/strings.f90"))]);
    directory.run_numpy("x = np.float32([1]); np.savez('x.npz', x=x); np.savez('left.npz', x=x, side='left')");
    for (arguments, expected) in [
        ("apply_boundary --inputs left.npz", 53),
        ("apply_boundary --inputs x.npz -p side=left", 53),
        ("apply_boundary --inputs x.npz -p side=l", 15),
        ("apply_scheme --inputs x.npz -p fallback=upwind", -9),
    ] {
        directory
            .run_fortile(&format!("run options.f90 --target c --outputs out.npz --kernel {arguments}"))
            .assert_status(0);
        directory.run_numpy(&format!("assert np.load('out.npz')['x'][0] == {expected}"));
    }
}

#[test]
fn each_record_has_its_own_allocation_or_target() {
    check_root_procedures(include_str!("arguments/records.f90"));
}

#[test]
fn sections_with_bounds_from_data_and_boz_constants_agree_with_gfortran() {
    check_root_procedures(include_str!("arguments/sections.f90"));
}

#[test]
fn a_dummy_that_may_leave_its_column_carries_a_dependence() {
    let program = Program::parse(include_str!("arguments/columns.f90"), "case.f90", &SourceOptions::default()).unwrap();
    let split_columns = |name| program.kernel(name)?.split_iname_with("j", 4, |split| split.outer_tag("g.0"));
    let lower_in_parallel = |name| lower(&split_columns(name)?);
    for name in ["overrun_columns", "overrun_submatrices"] {
        assert!(lower_in_parallel(name).is_err_and(|error| error.to_string().contains("`a`")), "{name}");
        let arguments = Arguments::new().with("m", 3).with("indices", vec![3; 9]);
        compare_with_arguments(&program.kernel(name).unwrap(), &arguments).unwrap();
    }
    compare_with_gfortran(&split_columns("stay_in_planes").unwrap()).unwrap();
    for name in ["stay_in_columns", "guard_columns"] {
        let compiled =
            Device::select(Some(Target::C), None).unwrap().compile(&lower_in_parallel(name).unwrap()).unwrap();
        let mut arguments = Arguments::new().with("a", Array2::<f64>::ones((3, 9)));
        if name == "stay_in_columns" {
            arguments.set("indices", vec![3; 9]);
        }
        compiled.run(&arguments.clone().with("length", 3)).unwrap();
        let error = compiled.run(&arguments.with("length", 4)).unwrap_err();
        assert!(error.message().contains("past the end of a column of `a`"), "{error}");
        compare_with_gfortran(&program.kernel(name).unwrap()).unwrap();
    }
}
