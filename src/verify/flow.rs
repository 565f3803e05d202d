//! Flow-insensitive dataflow analysis that determines how the variables of a kernel are used.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Linear, Name, Node, Ref, Statement, Type, Value};

pub fn list_read_variables(expr: &Expr) -> impl Iterator<Item = Name> {
    expr.loads().into_iter().map(|array_ref| array_ref.variable.clone())
}

fn list_node_exprs(node: &Node) -> impl Iterator<Item = &Expr> {
    node.control_exprs().into_iter().chain(node.as_statement().into_iter().flat_map(Statement::exprs))
}

/// Every expression that the kernel evaluates.
pub fn list_exprs(kernel: &Kernel) -> Vec<&Expr> {
    let mut all = vec![];
    kernel.walk(&mut |node| all.extend(list_node_exprs(node)));
    all
}

/// Whether `kernel` computes a floating-point `min` or `max`.
pub fn has_floating_min_max(kernel: &Kernel) -> bool {
    let is_min_or_max = |subexpr: &Expr| {
        subexpr.ty().is_floating() && matches!(subexpr.kind(), ExprKind::Binary(BinaryOp::Min | BinaryOp::Max, ..))
    };
    list_exprs(kernel).into_iter().any(|expr| expr.any(&is_min_or_max))
}

/// The scalar arguments that `kernel` assigns unconditionally before any read.
pub fn find_output_scalars(kernel: &Kernel) -> IndexSet<&Name> {
    let bounds = kernel.variables.values().flat_map(|variable| &variable.shape);
    let mut read: IndexSet<Name> =
        bounds.flat_map(|dim| dim.extent.iter().chain([&dim.lower])).flat_map(list_read_variables).collect();
    let mut results = IndexSet::new();
    for node in &kernel.body {
        node.walk(&mut |descendant| read.extend(list_node_exprs(descendant).flat_map(list_read_variables)));
        let target = node.as_statement().and_then(Statement::target).map(|target| &target.variable);
        results.extend(target.filter(|name| !read.contains(*name)));
    }
    results.retain(|name| kernel.variables[*name].is_argument() && kernel.variables[*name].is_scalar());
    results
}

/// The values assigned to each variable.
pub struct Dataflow<'a>(FxHashMap<Name, Vec<&'a Expr>>);

impl<'a> Dataflow<'a> {
    pub fn from_kernel(kernel: &'a Kernel) -> Self {
        let mut assigned: FxHashMap<Name, Vec<&Expr>> = FxHashMap::default();
        kernel.walk(&mut |node| {
            if let Some((target, value)) =
                node.as_statement().and_then(|statement| statement.target().zip(statement.value()))
            {
                assigned.entry(target.variable.clone()).or_default().push(value);
            }
        });
        Self(assigned)
    }

    fn get_assigned_values(&self, variable: &Name) -> impl Iterator<Item = &'a Expr> + use<'a, '_> {
        self.0.get(variable).into_iter().flatten().copied()
    }

    /// `variables`, and all variables that they transitively depend on.
    pub fn find_sources(&self, variables: impl IntoIterator<Item = Name>) -> IndexSet<Name> {
        compute_closure(variables, |variable| {
            self.get_assigned_values(variable).flat_map(list_read_variables).collect()
        })
    }

    /// The machine epsilon of the least precise floating-point operation that the value of `variable` depends on.
    pub fn compute_epsilon(&self, variable: &Name, ty: Type) -> f64 {
        let is_single = |ty| matches!(ty, Type::Real(4) | Type::Complex(4));
        let rounds = |subexpr: &Expr| {
            is_single(subexpr.ty()) && !matches!(subexpr.kind(), ExprKind::Load(_) | ExprKind::Const(_))
        };
        let sources = self.find_sources([variable.clone()]);
        let is_single_precision = is_single(ty)
            || sources.iter().flat_map(|name| self.get_assigned_values(name)).any(|value| value.any(&rounds));
        if is_single_precision { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// The variables with which a trip count or an array extent increases.
    pub fn find_size_variables(&self, kernel: &Kernel) -> IndexSet<Name> {
        let list_positive_terms = |expr: &Expr| -> Vec<Name> {
            let terms = if expr.ty().is_integer() { Linear::from_expr(expr).terms } else { vec![] };
            terms.iter().filter(|(_, factor)| *factor > 0).flat_map(|(atom, _)| list_read_variables(atom)).collect()
        };
        let dims = kernel.variables.values().flat_map(|variable| &variable.shape);
        let mut sizes: Vec<Name> = dims.flat_map(|dim| &dim.extent).flat_map(list_positive_terms).collect();
        kernel.walk(&mut |node| {
            if let Node::Loop(loop_node) = node {
                sizes.extend(
                    loop_node.upper.iter().flat_map(|upper| list_positive_terms(&(upper.clone() - &loop_node.lower))),
                );
            }
        });
        compute_closure(sizes, |variable| self.get_assigned_values(variable).flat_map(list_positive_terms).collect())
    }

    /// The arrays of which two elements bound one loop, as the row starts of a sparse matrix do.
    pub fn find_offset_arrays(&self, kernel: &Kernel) -> IndexSet<Name> {
        let mut offset_arrays = IndexSet::new();
        kernel.walk(&mut |node| {
            let Some(upper) = node.as_loop().and_then(|loop_node| loop_node.upper.as_ref()) else { return };
            let values = self
                .find_sources(list_read_variables(upper))
                .into_iter()
                .flat_map(|name| self.get_assigned_values(&name));
            let mut first: FxHashMap<&Name, &Ref> = FxHashMap::default();
            for array_ref in values.chain([upper]).flat_map(Expr::loads) {
                if *first.entry(&array_ref.variable).or_insert(array_ref) != array_ref {
                    offset_arrays.insert(array_ref.variable.clone());
                }
            }
        });
        offset_arrays
    }

    /// For each variable, the constants with which its value is compared.
    pub fn find_compared_constants(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> FxHashMap<Name, IndexSet<Value>> {
        let mut direct: FxHashMap<Name, IndexSet<Value>> = FxHashMap::default();
        for expr in exprs {
            expr.walk(&mut |subexpr| {
                if matches!(subexpr.kind(), ExprKind::Binary(op, ..) if op.is_comparison()) {
                    let constants = list_constants(subexpr);
                    list_read_variables(subexpr)
                        .for_each(|variable| direct.entry(variable).or_default().extend(&constants));
                }
            });
        }
        let mut all: FxHashMap<Name, IndexSet<Value>> = FxHashMap::default();
        for (variable, constants) in direct {
            for source in self.find_sources([variable]) {
                all.entry(source).or_default().extend(&constants);
            }
        }
        all
    }
}

/// The constants of an expression, outside subscripts.
fn list_constants(expr: &Expr) -> Vec<Value> {
    match expr.kind() {
        ExprKind::Const(value) => vec![*value],
        ExprKind::Load(_) => vec![],
        _ => expr.operands().into_iter().flat_map(list_constants).collect(),
    }
}

/// The names that are reachable from `start` through `next`.
pub fn compute_closure(start: impl IntoIterator<Item = Name>, next: impl Fn(&Name) -> Vec<Name>) -> IndexSet<Name> {
    let mut reachable: IndexSet<Name> = start.into_iter().collect();
    let mut visited_count = 0;
    while let Some(name) = reachable.get_index(visited_count) {
        reachable.extend(next(name));
        visited_count += 1;
    }
    reachable
}
