//! Tests of remarks, of error propagation, and of the scripts that the scheduler prints.

use super::{Choices, Machine, RejectionReason, Schedule, Session, schedule};
use crate::codegen::Target;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::Kernel;
use crate::script::{replay, steps};

const COPY: &str = "subroutine k(n, x, y)\n real x(n), y(n)\n do i = 1, n\n x(i) = y(i)\n end do\n end";

/// Schedules `source` for a GPU, and asserts that the printed script gives the same kernel.
fn schedule_and_replay(source: &str) -> Result<Schedule> {
    let kernel = Kernel::from_fortran(source)?;
    let schedule = schedule(&kernel, Machine::typical(Target::OpenCl), &Choices::new())?;
    assert_eq!(replay(&kernel, &schedule.script())?.to_string(), schedule.kernel.to_string());
    Ok(schedule)
}

#[test]
fn names_that_are_keywords_do_not_prevent_tiling() -> Result<()> {
    for (iname, array) in [("not", "p"), ("l", "not"), ("or", "true")] {
        let schedule = schedule_and_replay(&format!(
            "subroutine k(n, r, {array}, q)\n integer {iname}\n real r(n, n), {array}(n, n), q(n, n)\n\
             do j = 1, n\n do i = 1, n\n do {iname} = 1, n\n r(i, j) = r(i, j) + {array}(i, {iname})*q({iname}, j)\n\
             end do\n end do\n end do\n end"
        ))?;
        assert!(schedule.script().contains("lp.precompute"), "{}", schedule.script());
    }
    Ok(())
}

#[test]
fn template_with_integer_arithmetic_replays() -> Result<()> {
    let schedule = schedule_and_replay(
        "subroutine k(n, m)\n integer m(n, n)\n do j = 1, n\n do i = 1, n\n m(i, j) = ieor(m(i, j), 5)/3 + 1\n\
         end do\n end do\n end",
    )?;
    assert!(schedule.script().contains("div(ieor("), "{}", schedule.script());
    Ok(())
}

#[test]
fn script_lines_round_trip() -> Result<()> {
    let script = r#"knl = lp.fix_parameters(knl, n=64)
knl = lp.split_iname(knl, "i", 8, outer_tag="g.0", slabs=(0, 1))
knl = lp.add_prefetch(knl, "y", "i_inner", default_tag="for", temporary_address_space="private")
knl = lp.replace_instruction_ids(knl, {"insn0": ["copy"]})
knl = lp.split_array_axis(knl, "x", 0, 4, order="F")
knl = lp.fold_constants(knl)
"#;
    let steps = steps(&Kernel::from_fortran(COPY)?, script)?;
    assert_eq!(steps.iter().map(|step| format!("{step}\n")).collect::<String>(), script);
    Ok(())
}

#[test]
fn rejected_rewrite_becomes_a_remark() -> Result<()> {
    let remarks = schedule_and_replay(COPY)?.remarks;
    let rejections: Vec<_> = remarks.iter().map(|remark| (remark.transform, remark.reason)).collect();
    assert_eq!(rejections, [(Some("drop_repeats"), RejectionReason::Illegal)]);
    assert_eq!(remarks[0].location.as_deref(), Some("<source>:4"));
    Ok(())
}

#[test]
fn internal_error_in_an_attempt_fails_the_schedule() -> Result<()> {
    let (machine, choices) = (Machine::typical(Target::OpenCl), Choices::new());
    let mut session = Session::new(&Kernel::from_fortran(COPY)?, &machine, &choices, false)?;
    assert!(!session.try_apply(|_| Err(Error::new(ErrorKind::Internal, "injected fault"))));
    assert_eq!(session.finish().err().as_ref().map(Error::message), Some("injected fault"));
    Ok(())
}
