//! Products on the matrix unit: each version for a class of sizes, and the copies between its instructions.

use fortile::autoschedule::{Choices, Machine, schedule};
use fortile::codegen::{Target, generate};
use fortile::lower::{Native, Op, Plan};
use fortile::runtime::{Arguments, Program};
use fortile::{Kernel, Result};
use ndarray::{Array2, ShapeBuilder, s};

use crate::idioms::agrees_with_gfortran;
use crate::plans::test_devices;

fn product(declarations: &str, rows: &str, update: &str) -> Result<Kernel> {
    Kernel::from_fortran(&format!(
        "subroutine multiply(m, n, l, lda, s, a, b, c)\n real(8) s, {declarations}
         do j = 1, n\n do i = {rows}\n do k = 1, l\n {update}\n end do\n end do\n end do\n end"
    ))
}

/// With one multiprocessor, small sizes reach every version.
fn planned(kernel: &Kernel) -> Result<Plan> {
    Ok(schedule(kernel, Machine { threads: 1, ..Machine::with_matrix_unit() }, &Choices::new())?.plan)
}

/// Makes every device take the steps for aligned arrays when the sizes allow that.
fn take_wide_copies(ops: &mut [Op]) {
    for op in ops {
        match op {
            Op::Native { instruction, portable } if let Native::IfAligned { sizes, body, .. } = &**instruction => {
                *op = Op::If { condition: sizes.clone(), body: body.clone(), otherwise: portable.clone() };
            }
            Op::Let { body, .. } | Op::Loop { body, .. } | Op::If { body, .. } => take_wide_copies(body),
            _ => {}
        }
    }
}

fn with_wide_copies(mut plan: Plan) -> Result<Program> {
    plan.functions.iter_mut().for_each(|function| take_wide_copies(&mut function.body));
    test_devices().into_iter().find(|device| device.info().target == Target::C).expect("a C compiler").compile(&plan)
}

fn matrix(rows: usize, columns: usize, seed: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns).f(), |(row, column)| {
        ((seed * row + 5 * column + row * column) % 13) as f64 - 6.0
    })
}

#[test]
fn every_version_computes_the_product() -> Result<()> {
    let kernel = product("a(lda, l), b(l, n), c(lda, n)", "1, m", "c(i, j) = c(i, j) - s * a(i, k) * b(k, j)")?;
    let plan = planned(&kernel)?;
    assert_eq!(plan.functions.len(), 6, "four tilings, and two launches for sums in parts");
    let program = with_wide_copies(plan)?;
    let even = [(126, 124, 514), (258, 258, 512), (70, 66, 98), (130, 6, 70), (34, 10, 1030)];
    let odd = even.map(|(m, n, l)| (m + 1, n + 1, l + 1));
    for (m, n, l) in even.into_iter().chain(odd).chain([(3, 2, 0), (0, 2, 1024)]) {
        let (a, b, c) = (matrix(m + 2, l, 3), matrix(l, n, 7), matrix(m + 2, n, 2));
        let arguments = Arguments::new().with("m", m as i32).with("s", 0.5).with("a", &a).with("b", &b).with("c", &c);
        let mut want = c.clone();
        want.slice_mut(s![..m, ..]).scaled_add(-0.5, &a.slice(s![..m, ..]).dot(&b));
        assert_eq!(program.run(&arguments)?["c"].to_ndarray::<f64>()?, want.into_dyn(), "{m} by {n} by {l}");
    }
    Ok(())
}

/// Runs a nest that sets `c(i, j)` to the sum of the products for which `counts(i, j, k)` holds, counting from one.
fn sums_some_terms(sum: &str, counts: fn(usize, usize, usize) -> bool) -> Result<String> {
    let source = format!(
        "subroutine some(n, a, b, c)\n real(8) s, a(n, n), b(n, n), c(n, n)
         do j = 1, n\n do i = 1, n\n s = 0\n {sum}\n c(i, j) = s\n end do\n end do\n end"
    );
    let plan = planned(&Kernel::from_fortran(&source)?.assume("n >= 64 and n < 500")?)?;
    let (code, program) = (generate(&plan, Target::Cuda)?, with_wide_copies(plan)?);
    for n in [150, 151] {
        let (a, b) = (matrix(n, n, 3), matrix(n, n, 7));
        let term = |i, j, k| if counts(i + 1, j + 1, k + 1) { a[(i, k)] * b[(k, j)] } else { 0.0 };
        let want = Array2::from_shape_fn((n, n), |(i, j)| (0..n).map(|k| term(i, j, k)).sum::<f64>());
        let got = program.run(&Arguments::new().with("a", &a).with("b", &b))?["c"].to_ndarray::<f64>()?;
        assert!(got == want.into_dyn(), "{n}");
    }
    Ok(code)
}

#[test]
fn warps_that_part_ways_still_copy_whole_tiles() -> Result<()> {
    let sum = "if (i <= 40) then\n do k = 1, n\n s = s + a(i, k) * b(k, j)\n end do\n end if";
    assert!(sums_some_terms(sum, |i, _, _| i <= 40)?.contains("mma.sync"));
    Ok(())
}

#[test]
fn sums_of_different_lengths_use_the_matrix_unit_and_skip_empty_tiles() -> Result<()> {
    let sum = "do k = 1, n\n if (k >= i - 3 .and. k < j) s = s + a(i, k) * b(k, j)\n end do";
    let code = sums_some_terms(sum, |i, j, k| k + 3 >= i && k < j)?;
    assert!(code.contains("mma.sync") && code.contains("cp.async.cg") && !code.contains("k_outer = 0;"));
    Ok(())
}

#[test]
fn edges_and_scalar_factors_stay_out_of_the_inner_loop() -> Result<()> {
    let triangle = product("a(lda, n), b(m), c(lda, n)", "j, n", "c(i, j) = c(i, j) + s * a(k, i) * a(k, j)")?;
    let code = generate(&planned(&triangle)?, Target::Cuda)?;
    assert!(code.contains("if (l >= 32 * k_outer + 32) {") && code.contains("cp.async.cg"));
    assert!(code.lines().filter(|line| line.contains("ft_factors[3]")).all(|line| !line.contains("s * ")));
    Ok(())
}

#[test]
fn copies_that_start_between_aligned_elements_stay_narrow() -> Result<()> {
    let shifted = product("a(lda, l), b(l + 1, n), c(m, n)", "1, m", "c(i, j) = c(i, j) + a(i + 1, k) * b(k + 1, j)")?;
    let code = generate(&planned(&shifted.assume("n <= 32 and l < 100")?)?, Target::Cuda)?;
    assert!(code.contains("cp.async.ca") && !code.contains("cp.async.cg"), "{code}");
    Ok(())
}

#[test]
fn printed_text() -> Result<()> {
    let source = "subroutine small(l, a, b, c)\n real(8) a(32, l), b(l, 32), c(32, 32)\n c = c + matmul(a, b)\n end";
    let kernel = Kernel::from_fortran(source)?.assume("l < 1000")?;
    insta::assert_snapshot!("matrix_unit_cuda", generate(&planned(&kernel)?, Target::Cuda)?);
    Ok(())
}

#[test]
fn partial_sums_keep_the_result_or_are_refused() -> Result<()> {
    let declarations = "a(m, l), b(l, n), c(m, n)";
    let triangle = product(declarations, "j, m", "c(i, j) = max(c(i, j), a(i, k) + b(k, j))")?;
    let parts = triangle.partial_sums("k", "j", "max(l // 3, 1)")?.tag_inames("k_part:g.0")?;
    for l in [0, 2, 17] {
        agrees_with_gfortran(&parts, [("m", 7), ("n", 5), ("l", l)].into_iter().collect());
    }
    let refusal = |kernel: &Kernel, length| kernel.partial_sums("k", "j", length).unwrap_err().to_string();
    assert!(refusal(&triangle, "l // 3").contains("surely positive"));
    let feeds_itself = product(declarations, "1, m", "c(i, j) = c(i, j) + a(i, k) * c(1, 1 + j / 2)")?;
    assert!(refusal(&feeds_itself, "4").contains("must not change"));
    Ok(())
}
