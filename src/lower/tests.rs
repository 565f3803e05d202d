//! Each test lowers a minimal kernel, and compares the whole dump after one pass.

use insta::assert_snapshot;

use super::lower_with_observer;
use crate::ir::Kernel;
use crate::{Result, make_kernel};

fn dump_after(pass: &str, kernel: &Kernel) -> Result<String> {
    let mut dump = None;
    lower_with_observer(kernel, &mut |name, _, output| {
        if name == pass {
            dump = Some(output.to_string());
        }
    })?;
    Ok(dump.expect("the pass is in the pipeline"))
}

fn build_copy_kernel(domain: &str) -> Result<Kernel> {
    make_kernel(domain, "y[i] = x[i]")
}

#[test]
fn hardware_loops_start_at_zero() -> Result<()> {
    let kernel = build_copy_kernel("{[i]: 2 <= i < 10}")?.tag_inames("i:l.0")?;
    assert_snapshot!(dump_after("bind-hardware-loops", &kernel)?, @"
    kernel loopy_kernel
      argument x: float64[10]
      argument y: float64[10]
      for i from 0 to 7  [l.0]
        y[i + 2] = x[i + 2]  {id=insn}
    ");
    Ok(())
}

#[test]
fn canonicalization_expands_rules_and_removes_dead_stores() -> Result<()> {
    let kernel = make_kernel("{[i]: 0 <= i < 8}", "f(k) := 2*x[k]\n<> unused = x[i] + 1\ny[i] = f(i)")?;
    assert_snapshot!(dump_after("canonicalize", &kernel)?, @"
    kernel loopy_kernel
      argument x: float64[8]
      argument y: float64[8]
      for i from 0 to 7
        y[i] = 2.0*x[i]  {id=insn_0}
    ");
    Ok(())
}

fn build_reversal_kernel(tag: &str) -> Result<Kernel> {
    make_kernel("{[i, j]: 0 <= i < 8 and 0 <= j < 8}", "<> t[i] = 2*x[i]\ny[j] = t[7 - j]")?
        .tag_inames(format!("i:{tag}, j:{tag}").as_str())
}

#[test]
fn a_temporary_shared_by_work_items_is_in_local_memory() -> Result<()> {
    assert_snapshot!(dump_after("assign-storage", &build_reversal_kernel("l.0")?)?, @"
    kernel loopy_kernel
      argument x: float64[8]
      argument y: float64[8]
      temporary t: float64[8] in local memory
      for i from 0 to 7  [l.0]
        t[i] = 2.0*x[i]  {id=insn}
      for j from 0 to 7  [l.0]
        y[j] = t[7 - j]  {id=insn_0}
    ");
    Ok(())
}

#[test]
fn a_dependence_between_work_items_gets_a_barrier() -> Result<()> {
    assert_snapshot!(dump_after("insert-barriers", &build_reversal_kernel("l.0")?)?, @"
    launch loopy_kernel_0, work-groups [1, 1, 1], work-group size [8, 1, 1]
      for i from 0 to 7  [l.0]
        t[i] = 2.0*x[i]  {id=insn}
      local barrier
      for j from 0 to 7  [l.0]
        y[j] = t[7 - j]  {id=insn_0}
    ");
    Ok(())
}

#[test]
fn a_dependence_between_work_groups_splits_the_launch() -> Result<()> {
    assert_snapshot!(dump_after("split-launches", &build_reversal_kernel("g.0")?)?, @"
    launch loopy_kernel_0, work-groups [8, 1, 1], work-group size [1, 1, 1]
      for i from 0 to 7  [g.0]
        t[i] = 2.0*x[i]  {id=insn}
    launch loopy_kernel_1, work-groups [8, 1, 1], work-group size [1, 1, 1]
      for j from 0 to 7  [g.0]
        y[j] = t[7 - j]  {id=insn_0}
    ");
    Ok(())
}

#[test]
fn only_guards_that_can_fail_remain() -> Result<()> {
    let kernel = build_copy_kernel("{[i]: 0 <= i < 8}")?.tag_inames("i:l.0")?;
    assert_snapshot!(dump_after("emit-device-code", &kernel)?, @"
    function loopy_kernel_0, work-group size [8, 1, 1]
      let i = lane(0)
        if i >= 0 and i <= 7
          y[i] = x[i]
    ");
    assert_snapshot!(dump_after("simplify-guards", &kernel)?, @"
    function loopy_kernel_0, work-group size [8, 1, 1]
      let i = lane(0)
        y[i] = x[i]
    ");
    Ok(())
}

#[test]
fn loads_move_above_a_division() -> Result<()> {
    let kernel = make_kernel("{[i]: 0 <= i < 8}", "y[i] = 1/a[i]\nz[i] = b[i]")?.tag_inames("i:l.0")?;
    assert_snapshot!(dump_after("hoist-loads", &kernel)?, @"
    function loopy_kernel_0, work-group size [8, 1, 1]
      buffer a: float64
      buffer b: float64
      buffer y: float64, written
      buffer z: float64, written
      private a loaded 0: float64
      private b loaded 1: float64
      let i = lane(0)
        a loaded 0 = a[i]
        b loaded 1 = b[i]
        native compiler fence
        y[i] = 1.0 / a loaded 0
        z[i] = b loaded 1
    ");
    Ok(())
}

#[test]
fn the_host_launches_one_work_group_for_each_iteration() -> Result<()> {
    let kernel = build_copy_kernel("{[i]: 0 <= i < n}")?.tag_inames("i:g.0")?;
    assert_snapshot!(dump_after("emit-host-code", &kernel)?, @"
    plan loopy_kernel
      argument n: int32
      argument x: float64[n]
      argument y: float64[n]
      launch loopy_kernel, work-groups [n, 1, 1]
    function loopy_kernel, work-group size [1, 1, 1]
      buffer x: float64
      buffer y: float64, written
      let i = group(0)
        y[i] = x[i]
    ");
    Ok(())
}
