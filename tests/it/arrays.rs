//! Steps that change arguments, layouts and arithmetic.

use fortile::lower::lower;
use fortile::runtime::{Arguments, Device};
use fortile::script::replay;
use fortile::{Kernel, Result};
use ndarray::array;

use crate::idioms::agrees_with_gfortran;

fn weighted_sums(term: &str) -> Result<Kernel> {
    Kernel::from_fortran(&format!(
        "subroutine sums(y, a, w, m, n)
           integer m, n, i, j
           real*8 y(m), a(m, n), w(m), s
           do i = 1, m
             s = 0
             do j = 1, n
               s = s + {term}
               a(i, j) = a(i, j) + j
             end do
             y(i) = s
           end do
         end"
    ))
}

#[test]
fn layout_changes_device_memory_but_not_the_call() -> Result<()> {
    let kernel = weighted_sums("a(i, j)")?;
    let (rows, padded) = (kernel.tag_array_axes("a", "c,c")?, kernel.add_padding("a", 1, 32)?);
    let arguments = Arguments::new().with("a", array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    for (kernel, memory) in [(&rows, [3, 2]), (&padded, [4, 3]), (&rows.add_padding("a", 0, 64)?, [8, 2])] {
        assert_eq!(Device::best()?.compile(&lower(kernel)?)?.bind(&arguments)?.array("a").unwrap().shape(), memory);
        agrees_with_gfortran(kernel, Arguments::new());
    }
    Ok(())
}

#[test]
fn a_split_axis_changes_the_shape() -> Result<()> {
    let kernel = weighted_sums("a(i, j)")?;
    agrees_with_gfortran(&kernel.split_array_axis("a", 1, 4)?, Arguments::new());
    let split = replay(&kernel, "knl = lp.split_array_dim(knl, ('a', 0), 2)")?;
    assert!(split.inames().contains("i_inner"));
    let arguments = Arguments::new().with("a", array![[[1.0], [2.0]], [[3.0], [0.0]]]).with("m", 3);
    let mut call = Device::best()?.compile(&lower(&split)?)?.bind(&arguments)?;
    call.run()?;
    assert_eq!(call.download("y")?.to_ndarray::<f64>()?, array![1.0, 2.0, 3.0].into_dyn());
    Ok(())
}

#[test]
fn batches_follow_earlier_steps_and_run_in_parallel() -> Result<()> {
    let kernel = weighted_sums("w(i)*a(i, j)")?.split_iname("i", 4)?.rename_argument("y", "sums")?;
    let batched = kernel.to_batched("count", "sums, a")?.tag_inames("ibatch:g.0, i_inner:l.0")?;
    agrees_with_gfortran(&batched, Arguments::new());
    Ok(())
}

#[test]
fn only_loop_invariant_factors_are_hoisted_from_a_sum() -> Result<()> {
    let kernel =
        weighted_sums("w(i)*j*a(i, j) - 2*w(i)")?.split_iname("i", 4)?.collect_common_factors_on_increment("s")?;
    assert_eq!(kernel.find_instructions("reads:w")?.len(), 1);
    assert_eq!(kernel.find_instructions("reads:w and writes:y")?.len(), 1);
    agrees_with_gfortran(&kernel, Arguments::new());
    let empty_sums = Arguments::new().with("n", 0).with("w", array![f64::INFINITY, 1.0]);
    agrees_with_gfortran(&kernel, empty_sums);
    for term in ["w(j)*a(i, j)", "a(i, 1)*w(j)", "w(i)*a(i, j) + 1", "s*w(i)"] {
        assert!(weighted_sums(term)?.collect_common_factors_on_increment("s").is_err(), "{term}");
    }
    Ok(())
}

#[test]
fn inapplicable_steps_report_the_cause() -> Result<()> {
    let kernel = weighted_sums("a(i, j)")?;
    for (call, cause) in [
        ("to_batched(knl, 'count', 'y')", "every batch would write the same `a`"),
        ("to_batched(knl, 'count', 'y,a,m')", "`m` cannot vary"),
        ("rename_argument(knl, 'a', 'w', existing_ok=True)", "already in use"),
        ("rename_argument(knl, 's', 't')", "not an argument"),
        ("tag_array_axes(knl, 'a', 'N0,N0')", "two axes"),
        ("tag_array_axes(knl, 'a', 'c')", "has 2 axes"),
        ("split_array_axis(knl, 'a', 2, 4)", "no axis 2"),
        ("add_padding(knl, 'a', 0, 64)", "nothing to pad"),
        ("add_nosync(knl, 'any', 'writes:a', 'writes:b')", "no statement matches `writes:b`"),
        ("add_dependency(knl, 'writes:y', 'insn9')", "no statement matches `id:insn9`"),
        ("add_dtypes(knl, {'a': np.float32})", "another type"),
        ("inline_callable_kernel(knl, 'absent')", "no procedure named `absent`"),
    ] {
        let error = replay(&kernel, &format!("lp.{call}")).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    Ok(())
}
