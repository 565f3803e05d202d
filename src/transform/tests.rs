//! Each test applies one transform to a minimal kernel, and compares the entire result.

use super::{Expression, PartialSums, SplitIname, SplitIndexSet, Step};
use crate::diag::{ErrorKind, Result};
use crate::ir::{BinaryOp, Expr, Kernel, Name};

const SUM: &str =
    "subroutine k(n, x, y)\n real x(n), y(n)\n do j = 1, n\n do i = 1, n\n x(j) = x(j) + y(i)\n end do\n end do\n end";

/// `expected` is indented by 8 columns.
#[track_caller]
fn assert_kernel(actual: &Kernel, expected: &str) {
    let lines = expected.lines().filter_map(|line| line.get(8..));
    assert_eq!(actual.to_string(), lines.map(|line| format!("{line}\n")).collect::<String>());
}

#[test]
fn handles_name_new_loops_despite_a_name_collision() -> Result<()> {
    let kernel = Kernel::from_fortran(SUM)?.rename_iname("j", "i_outer", false)?;
    let step = SplitIname { iname: "i".into(), size: 4, ..SplitIname::default() };
    let (_, handles) = kernel.apply_with_handles(&step.into())?;
    assert_eq!(handles.clone().expect_loops()?, ["i_outer_0", "i_inner"].map(Name::from));
    assert_eq!(handles.expect_variables::<1>().map_err(|error| error.kind()), Err(ErrorKind::Internal));
    Ok(())
}

#[test]
fn handles_list_new_loops_and_variables_in_order() -> Result<()> {
    let step = PartialSums { iname: "i".into(), outer_iname: "j".into(), length: Expr::index(8).into() };
    let (_, handles) = Kernel::from_fortran(SUM)?.apply_with_handles(&step.into())?;
    assert_eq!(handles.loops, ["i_part", "j_0", "i_0"].map(Name::from));
    assert_eq!(handles.variables, ["x_part", "x_parts"].map(Name::from));
    Ok(())
}

#[test]
fn script_line_quotes_keywords_and_preserves_integer_division() -> Result<()> {
    let kernel = Kernel::from_fortran(SUM)?.rename_iname("j", "not", false)?;
    let half = Expr::binary(BinaryOp::Div, Expr::iname("not"), Expr::index(2));
    let step = Step::from(SplitIndexSet { iname: "i".into(), at: half.clone().into(), new_iname: None });
    assert_eq!(step.to_string(), r#"knl = lp.split_index_set(knl, "i", "div(`not`, 2)")"#);
    assert_eq!(Expression::from("div(`not`, 2)").resolve(&kernel, &[])?, half);
    Ok(())
}

#[test]
fn rejection_has_a_typed_kind() -> Result<()> {
    let kernel = Kernel::from_fortran(SUM)?;
    assert_eq!(kernel.split_iname("absent", 4).map_err(|error| error.kind()).err(), Some(ErrorKind::Transform));
    assert_eq!(kernel.drop_repeats("j").map_err(|error| error.kind()).err(), Some(ErrorKind::Illegal));
    Ok(())
}

#[test]
fn split_iname_guards_the_partial_tile() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(i) = y(i)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          for i_outer from 0 to (n + 3) // 4 - 1
            for i_inner from 0 to 3
              if 4*i_outer + i_inner <= n - 1
                x[4*i_outer + i_inner] = y[4*i_outer + i_inner]  {id=insn0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.split_iname("i", 4)?, expected);
    Ok(())
}

#[test]
fn chunk_iname_derives_the_chunk_length() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(i) = y(i)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          for i_outer from 0 to 1
            for i_inner from 0 to (n + 1) // 2 - 1
              if (n + 1) // 2*i_outer + i_inner <= n - 1
                x[(n + 1) // 2*i_outer + i_inner] = y[(n + 1) // 2*i_outer + i_inner]  {id=insn0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.chunk_iname("i", 2)?, expected);
    Ok(())
}

#[test]
fn prioritize_loops_interchanges_a_nest() -> Result<()> {
    let source = "
        subroutine k(n, y, a)
        real y(n), a(n, n)
        do j = 1, n
        do i = 1, n
        a(i, j) = y(i)
        end do
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument y: float32[n]
          argument a: float32[n, n]
          for i from 0 to n - 1
            for j from 0 to n - 1
              a[i, j] = y[i]  {id=insn0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.prioritize_loops("i, j")?, expected);
    Ok(())
}

#[test]
fn join_inames_linearizes_a_nest() -> Result<()> {
    let source = "
        subroutine k(n, a)
        real a(n, n)
        do j = 1, 3
        do i = 1, 4
        a(i, j) = 0
        end do
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument a: float32[n, n]
          for ji from 0 to 11
            a[ji % 4, ji // 4] = 0.0f  {id=insn0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.join_inames("j, i", "ji")?, expected);
    Ok(())
}

#[test]
fn affine_map_inames_skews_the_inner_loop() -> Result<()> {
    let source = "
        subroutine k(n, y, a)
        real y(n), a(n, n)
        do j = 1, n
        do i = 1, n
        a(i, j) = y(i)
        end do
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument y: float32[n]
          argument a: float32[n, n]
          for j from 0 to n - 1
            for w from j to j + n - 1
              if w - j >= 0 and w - j <= n - 1
                a[w - j, j] = y[w - j]  {id=insn0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.affine_map_inames("i", "w", &["w = i + j"])?, expected);
    Ok(())
}

#[test]
fn distribute_loop_separates_matching_statements() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(i) = 0
        y(i) = 1
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          for i from 0 to n - 1
            x[i] = 0.0f  {id=insn0}
          for i from 0 to n - 1
            y[i] = 1.0f  {id=insn1}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.distribute_loop("i", "writes:y")?, expected);
    Ok(())
}

#[test]
fn fuse_loops_shifts_the_second_nest() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(i) = 0
        end do
        do j = 1, n
        y(j) = 1
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          for i from 0 to n
            if i <= n - 1
              x[i] = 0.0f  {id=insn0}
            if i >= 1
              y[i - 1] = 1.0f  {id=insn1}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.fuse_loops("i", "j", &[1])?, expected);
    Ok(())
}

#[test]
fn split_index_set_partitions_the_iteration_range() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(i) = y(i)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          for i from 0 to min(n - 1, 1)
            x[i] = y[i]  {id=insn0}
          for tail from 2 to n - 1
            x[tail] = y[tail]  {id=insn0_0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.split_index_set("i", "2", "tail")?, expected);
    Ok(())
}

#[test]
fn specialise_guards_both_versions() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(i) = y(i)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          if n >= 8
            for i from 0 to n - 1
              x[i] = y[i]  {id=insn0}
          if not n >= 8
            for short from 0 to n - 1
              x[short] = y[short]  {id=insn0_0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.specialise("i", "n >= 8", "short")?, expected);
    Ok(())
}

#[test]
fn tighten_iname_turns_a_guard_into_a_bound() -> Result<()> {
    let source = "
        subroutine k(n, x)
        real x(n)
        do i = 1, n
        if (i > 3) x(i) = 0
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          for i from 3 to n - 1
            if i + 1 > 3
              x[i] = 0.0f  {id=insn1}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.tighten_iname("i")?, expected);
    Ok(())
}

#[test]
fn drop_repeats_keeps_the_last_iteration() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(1) = y(i)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          for i from max(0, n - 1) to n - 1
            x[0] = y[i]  {id=insn0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.drop_repeats("i")?, expected);
    Ok(())
}

#[test]
fn hoist_repeats_moves_the_invariant_prefix() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        y(1) = 2
        x(i) = y(1)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          if 0 <= n - 1
            y[0] = 2.0f  {id=insn0}
          for i from 0 to n - 1
            x[i] = y[0]  {id=insn1}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.hoist_repeats("i")?, expected);
    Ok(())
}

#[test]
fn extract_subst_replaces_each_instance() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(i) = y(i)*y(1)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          rule element(p) := y[p]
          for i from 0 to n - 1
            x[i] = element(i)*element(0)  {id=insn0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.extract_subst("element", "y[p]", "p")?, expected);
    Ok(())
}

#[test]
fn add_prefetch_copies_the_footprint() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, 4
        x(i) = y(i + 1)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          temporary y_fetch: float32[4]
          for y_dim_0 from 0 to 3  [l.auto]
            if y_dim_0 + 1 >= 0 and y_dim_0 + 1 < n
              y_fetch[y_dim_0] = y[y_dim_0 + 1]  {id=y_fetch_rule}
          for i from 0 to 3
            x[i] = y_fetch[i]  {id=insn0}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.add_prefetch("y", "i")?, expected);
    Ok(())
}

#[test]
fn buffer_array_keeps_an_element_in_a_scalar() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(1) = x(1) + y(i)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          temporary x_buf: float32
          if n >= 1 and 0 < n
            x_buf = x[0]  {id=init_x}
          for i from 0 to n - 1
            x_buf = x_buf + y[i]  {id=insn0}
          if n >= 1 and 0 < n
            x[0] = x_buf  {id=store_x}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.buffer_array("x", "")?, expected);
    Ok(())
}

#[test]
fn make_atomic_marks_the_update() -> Result<()> {
    let source = "
        subroutine k(n, x, y)
        real x(n), y(n)
        do i = 1, n
        x(1) = x(1) + y(i)
        end do
        end
    ";
    let expected = "
        kernel k
          argument n: int32
          argument x: float32[n]
          argument y: float32[n]
          for i from 0 to n - 1
            x[0] = x[0] + y[i]  {id=insn0, atomic}
    ";
    assert_kernel(&Kernel::from_fortran(source)?.make_atomic("writes:x")?, expected);
    Ok(())
}
