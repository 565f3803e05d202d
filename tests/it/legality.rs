//! Rejection of illegal scripts, and the barriers, launches and storage that lowering derives for legal ones.

use fortile::ir::Space;
use fortile::lower::{HostOp, Op, Plan, lower, walk_ops};
use fortile::runtime::Arguments;
use fortile::{Error, ErrorKind, Kernel, Result};

use crate::idioms::agrees_with_gfortran;

fn parse_kernel(body: &str) -> Result<Kernel> {
    Kernel::from_fortran(&format!(
        "subroutine work(x, y, g, at, n)
           integer n, at(n)
           real(8) x(n), y(n), g(n, n), s, row(8)
           {body}
         end"
    ))
}

fn map_to_work_items(kernel: &Kernel, iname: &str) -> Result<Kernel> {
    kernel.split_iname_with(iname, 8, |split| split.outer_tag("g.0").inner_tag("l.0"))
}

fn expect_error(kernel: Result<Kernel>) -> Error {
    kernel.and_then(|kernel| lower(&kernel)).expect_err("the script must be refused")
}

/// The plan of a kernel that agrees with gfortran.
fn lower_and_check(kernel: &Kernel) -> Result<Plan> {
    agrees_with_gfortran(kernel, [("n", 29)].into_iter().collect::<Arguments>());
    lower(kernel)
}

fn count_barriers(plan: &Plan) -> usize {
    let ops = plan.functions.iter().flat_map(|function| walk_ops(&function.body));
    ops.filter(|op| matches!(op, Op::Barrier { .. })).count()
}

#[test]
fn legality_error_names_element_lines_and_iterations() -> Result<()> {
    let error =
        expect_error(map_to_work_items(&parse_kernel("do i = 2, n\n y(i) = x(i-1)\n x(i) = 2 * y(i)\n end do")?, "i"));
    assert_eq!(error.kind(), ErrorKind::Illegal);
    assert_eq!(error.spans().filter_map(|span| span.line()).collect::<Vec<_>>(), [6, 5]);
    assert!(error.message().contains("`x(") && error.message().matches(" at i=").count() == 2, "{error}");
    Ok(())
}

#[test]
fn self_dependence_is_illegal_across_work_items() -> Result<()> {
    let shift = parse_kernel("do i = 1, n - 1\n x(i) = x(i+1)\n end do")?;
    assert_eq!(expect_error(shift.split_iname_with("i", 8, |split| split.inner_tag("l.0"))).kind(), ErrorKind::Illegal);
    Ok(())
}

#[test]
fn scatter_is_unproved_and_error_suggests_assertion() -> Result<()> {
    let error = expect_error(map_to_work_items(&parse_kernel("do i = 1, n\n x(at(i)) = y(i)\n end do")?, "i"));
    assert_eq!(error.kind(), ErrorKind::Unproved);
    assert!(error.to_string().contains("assume_independent"), "{error}");
    Ok(())
}

#[test]
fn skewing_makes_an_interchange_legal() -> Result<()> {
    let slide = parse_kernel("do j = 2, n\n do i = 1, n - 1\n g(i, j) = g(i, j) + g(i+1, j-1) / 2\n end do\n end do")?;
    assert_eq!(expect_error(slide.prioritize_loops("i, j")).kind(), ErrorKind::Illegal);
    lower_and_check(&slide.affine_map_inames("i", "d", &["d = i + j"])?.prioritize_loops("d, j")?).map(drop)
}

#[test]
fn prefetch_of_overwritten_elements_is_illegal() -> Result<()> {
    let chain = parse_kernel("do i = 2, n\n x(i) = y(i) - x(i-1)\n end do")?.split_iname("i", 4)?;
    assert_eq!(expect_error(chain.add_prefetch("x", "i_inner")).kind(), ErrorKind::Illegal);
    lower_and_check(&chain.buffer_array("x", "i_inner")?).map(drop)
}

#[test]
fn work_items_exchange_local_array_across_barrier() -> Result<()> {
    let mirror = parse_kernel(
        "do j = 1, n\n do i = 1, 8\n row(i) = i * x(j)\n end do\n do i = 1, 8\n g(i, j) = row(9-i)\n end do\n end do",
    )?;
    let plan = lower_and_check(&mirror.tag_inames("j:g.0, i:l.0, i_1:l.0")?)?;
    assert_eq!((count_barriers(&plan), plan.functions[0].storage[0].space), (1, Space::Local));
    Ok(())
}

#[test]
fn work_groups_exchange_data_across_launches() -> Result<()> {
    let smooth = parse_kernel(
        "do it = 1, 3\n do i = 2, n - 1\n y(i) = x(i-1) + x(i+1)\n end do\n do j = 2, n - 1\n x(j) = y(j) / 2\n end do\n end do",
    )?;
    let plan = lower_and_check(&map_to_work_items(&map_to_work_items(&smooth, "i")?, "j")?)?;
    assert!(matches!(&plan.host[..], [HostOp::Loop { body, .. }] if body.len() == 2), "{:?}", plan.host);
    Ok(())
}

#[test]
fn a_sum_over_groups_is_combined_unless_reassociation_is_forbidden() -> Result<()> {
    let mut norm = map_to_work_items(&parse_kernel("s = 1\n do i = 1, n\n s = s + x(i)**2\n end do\n y(1) = s")?, "i")?;
    lower_and_check(&norm)?;
    norm.strict_fp = true;
    assert_eq!(expect_error(Ok(norm)).kind(), ErrorKind::Illegal);
    Ok(())
}

#[test]
fn only_iterations_that_overwrite_each_other_are_dropped() -> Result<()> {
    let repeated = |update: &str| {
        parse_kernel(&format!("do it = 1, 5\n do i = 1, n\n y(i) = {update}\n end do\n end do"))?.drop_repeats("it")
    };
    assert_eq!(expect_error(repeated("y(i) + x(i)")).kind(), ErrorKind::Illegal);
    lower_and_check(&repeated("it * x(i)")?).map(drop)
}

#[test]
fn iterations_that_set_different_copies_of_a_private_scalar_are_kept() -> Result<()> {
    let halves =
        parse_kernel("do i = 1, n\n s = 0.5\n y(i) = s * x(i)\n end do")?.duplicate_inames("i", "writes:s", "clear")?;
    assert_eq!(expect_error(halves.drop_repeats("clear")).kind(), ErrorKind::Illegal);
    Ok(())
}

#[test]
fn single_conflict_among_equivalent_statements_is_detected() -> Result<()> {
    let many =
        |statement: &str| (0..150).map(|k| statement.replace('K', &(k % 29 + 1).to_string())).collect::<String>();
    let (updates, columns) = (many("x(i) = x(i) / 2 + K\n"), many("g(i, K) = g(i, K) / 2 + x(i)\n"));
    let build_loop_around = |conflicting: &str| {
        parse_kernel(&format!("do i = 2, n\n{updates}{columns}{conflicting}\n{updates}{columns}end do"))
    };
    assert_eq!(count_barriers(&lower_and_check(&map_to_work_items(&build_loop_around("")?, "i")?)?), 0);
    for conflicting in ["y(i) = x(i - 1)", "y(i) = g(i - 1, 17)", "y(i) = g(i - 1, n)"] {
        assert_eq!(
            expect_error(map_to_work_items(&build_loop_around(conflicting)?, "i")).kind(),
            ErrorKind::Illegal,
            "{conflicting}"
        );
        assert!(fortile::analysis::classify_loops(&build_loop_around(conflicting)?)?[0].1.is_serial(), "{conflicting}");
    }
    // The same read is legal after the last write, with a barrier between them.
    let last = parse_kernel(&format!("do i = 2, 29\n{updates}y(i) = x(i - 1)\nend do"))?;
    assert_eq!(count_barriers(&lower_and_check(&last.tag_inames("i:l.0")?)?), 1);
    Ok(())
}
