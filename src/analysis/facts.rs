//! Invariants of a kernel call.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::ir::{Expr, ExprKind, Kernel, Name, Role, Value, Variable};

const MAX_TABLE_LENGTH: usize = 8;

/// Which variables change during a call, and what is assumed about the others.
#[derive(Clone, Default)]
pub struct Facts {
    written: FxHashSet<Name>,
    /// The assumptions of the kernel that are invariant during a call.
    pub assumptions: Vec<Expr>,
    /// Each aliased temporary that the iterations of a loop share, with the id of the independence assertion that is
    /// therefore ignored for it.
    pub ignored_assertions: FxHashSet<(Name, usize)>,
    /// Short constant lists of integers, such as permutations.
    tables: Vec<(Name, Arc<[Value]>)>,
}

impl Facts {
    /// Collects the written variables, assumptions and constant tables of `kernel`.
    pub fn from_kernel(kernel: &Kernel) -> Self {
        let mut facts = Self { written: kernel.find_written_variables().into_iter().collect(), ..Self::default() };
        for variable in
            kernel.variables.values().filter(|variable| variable.ty.is_integer() && variable.shape.len() == 1)
        {
            match &variable.role {
                Role::Constant(values) if values.len() <= MAX_TABLE_LENGTH => {
                    facts.tables.push((variable.name.clone(), values.clone()))
                }
                _ => {}
            }
        }
        // A parameter that was replaced by its value would only enlarge every constraint system.
        let conditions = kernel
            .assumptions
            .iter()
            .filter(|assumption| !assumption.is_substituted)
            .map(|assumption| assumption.condition.clone());
        facts.assumptions = conditions.filter(|condition| facts.is_invariant(condition)).collect();
        facts
    }

    /// The values of `variable`, if it is a constant table of at most `MAX_TABLE_LENGTH` integers.
    pub fn get_table(&self, variable: &str) -> Option<&[Value]> {
        self.tables.iter().find(|(name, _)| **name == *variable).map(|(_, values)| &values[..])
    }

    /// Whether some statement assigns to `variable`.
    pub fn is_written(&self, variable: &str) -> bool {
        self.written.contains(variable)
    }

    /// Whether `expr` has the same value throughout a call.
    pub fn is_invariant(&self, expr: &Expr) -> bool {
        !expr.any(&|subexpr| match subexpr.kind() {
            ExprKind::Load(array_ref) => self.is_written(&array_ref.variable),
            ExprKind::Iname(_) | ExprKind::Rule(..) | ExprKind::GroupId(_) | ExprKind::LocalId(_) => true,
            _ => false,
        })
    }

    /// Whether `expr` depends only on inames and unmodified scalar arguments.
    pub fn is_static(&self, expr: &Expr) -> bool {
        !expr.any(&|subexpr| match subexpr.kind() {
            ExprKind::Load(array_ref) => !array_ref.subscripts.is_empty() || self.is_written(&array_ref.variable),
            ExprKind::Rule(..) => true,
            _ => false,
        })
    }

    /// The extents of `array`, if the host can evaluate all of them before the call.
    pub fn get_extents(&self, array: &Variable) -> Option<Vec<Expr>> {
        array.shape.iter().map(|dim| dim.extent.clone().filter(|extent| self.is_parameter(extent))).collect()
    }

    /// Whether the host can evaluate `expr` before the call.
    pub fn is_parameter(&self, expr: &Expr) -> bool {
        self.is_static(expr) && self.is_invariant(expr)
    }
}
