//! Removes the constructs that later passes do not handle.

use crate::diag::Result;
use crate::ir::{Expr, Kernel, Value};

/// Expands rules, propagates scalar copies and removes dead stores. A local variable that is never assigned reads as
/// zero.
pub fn canonicalize_kernel(kernel: &Kernel) -> Result<Kernel> {
    let written = kernel.find_written_variables();
    let is_unset = |name: &str| kernel.variables[name].is_local() && !written.contains(name);
    let mut expand = |expr: &Expr| {
        kernel.expand_rules(expr).rewrite(&mut |part| {
            part.as_load()
                .filter(|reference| is_unset(&reference.variable))
                .map(|_| Expr::constant(Value::Int(0), part.ty()))
        })
    };
    let body = kernel.body.iter().map(|node| node.map_exprs(&mut expand)).collect();
    Ok(Kernel { body, rules: Default::default(), ..kernel.clone() }.with_copies_absorbed().without_dead_locals())
}
