//! A kernel after storage assignment, and the addresses of its variables.

use rustc_hash::{FxHashMap, FxHashSet};

use super::layout;
use crate::analysis::Facts;
use crate::ir::{Expr, Kernel, Name, Ref, Space};

/// A kernel in which every local variable is one allocation with a `space`, or a host scalar.
#[derive(Default)]
pub struct AllocatedKernel {
    pub kernel: Kernel,
    pub facts: Facts,
    pub host_scalars: FxHashSet<Name>,
    /// For each local variable, the serial loops across whose iterations it is not live.
    pub private_to_loops: FxHashMap<Name, Vec<Name>>,
    /// See `Plan::large_tiles`.
    pub large_tiles: Vec<(Name, i64)>,
}

impl AllocatedKernel {
    /// The address space of the variable `name`. `None` for a scalar that is passed by value.
    pub fn space(&self, name: &str) -> Option<Space> {
        let variable = &self.kernel.variables[name];
        let is_held = self.host_scalars.contains(name)
            || (variable.is_scalar() && variable.is_argument() && !self.facts.is_written(name));
        (!is_held).then(|| variable.space.filter(|_| variable.is_local()).unwrap_or(Space::Global))
    }

    /// `reference` with its subscripts replaced by one element offset, unless it is a scalar held by value.
    pub fn linearize_ref(&self, reference: &Ref) -> Ref {
        let variable = &self.kernel.variables[&reference.variable];
        if variable.is_scalar() && self.space(&reference.variable) <= Some(Space::Private) {
            return reference.clone();
        }
        let mut variable = variable.clone();
        variable.map_exprs(&mut |expr| {
            let is_changed = |reference: &&Ref| self.facts.is_written(&reference.variable);
            expr.rewrite(&mut |node| {
                node.as_load()
                    .filter(is_changed)
                    .map(|reference| Expr::scalar(get_entry_value_name(&reference.variable), node.ty()))
            })
        });
        Ref { variable: reference.variable.clone(), subscripts: vec![layout::offset(&variable, &reference.subscripts)] }
    }

    pub fn linearize_expr(&self, expr: &Expr) -> Expr {
        expr.rewrite(&mut |node| node.as_load().map(|reference| self.linearize_ref(reference).load(node.ty())))
    }
}

/// The host scalar that holds the entry value of `argument`, which sizes an array and is later assigned.
pub fn get_entry_value_name(argument: &str) -> Name {
    format!("{argument} on entry").into()
}
