//! Checks data-dependent subscripts, which a launch cannot validate, before any compiled code runs.
//!
//! The same run checks `assume_independent`. Only the backward slice of those subscripts is interpreted, which is empty
//! for most kernels.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::flow::{compute_closure, list_read_variables};
use super::interpret::{Fault, Inputs, Interpreter, get_short_circuit_condition};
use crate::analysis::{BoundKind, compute_bound};
use crate::diag::Span;
use crate::ir::{Expr, Kernel, Loop, Name, Node, Ref, StatementCursor};

/// The number of statements after which the test passes, if no array determines a subscript.
const MAX_STEPS_WITHOUT_DATA: usize = 10_000_000;

pub struct SubscriptTest {
    /// The backward slice of the checked subscripts.
    kernel: Kernel,
    /// The variables whose values determine which elements are accessed.
    pub address_variables: IndexSet<Name>,
}

impl SubscriptTest {
    pub fn from_kernel(kernel: &Kernel) -> Self {
        Self::with_checked_arrays(kernel, &FxHashSet::default())
    }

    /// Also checks every access to `arrays`.
    pub fn with_checked_arrays(kernel: &Kernel, arrays: &FxHashSet<Name>) -> Self {
        let mut kernel = kernel.clone();
        kernel.body = kernel.body.iter().map(|node| node.map_exprs(&mut |expr| kernel.expand_rules(expr))).collect();
        let written = kernel.find_written_variables();
        let is_data = |array_ref: &Ref| !array_ref.subscripts.is_empty() || written.contains(&array_ref.variable);
        let reads_data = |expr: &Expr| expr.loads().into_iter().any(is_data);
        let statements = kernel.statements();
        let needs_check = |cursor: &StatementCursor| {
            let mut bounds = cursor.loops().flat_map(|loop_node| loop_node.upper.iter().chain([&loop_node.lower]));
            let mut subscripts = list_subscripts(cursor).into_iter().peekable();
            !cursor.statement.independence_assertions.is_empty()
                || list_references(cursor).any(|array_ref| arrays.contains(&array_ref.variable))
                || bound_last_subscripts(&kernel, cursor).iter().any(|(_, bound)| bound.is_none())
                || subscripts.peek().is_some() && (subscripts.any(reads_data) || bounds.any(reads_data))
        };
        let mut writers: FxHashMap<&Name, Vec<&StatementCursor>> = FxHashMap::default();
        for cursor in &statements {
            cursor
                .statement
                .target()
                .into_iter()
                .for_each(|target| writers.entry(&target.variable).or_default().push(cursor));
        }
        let checked_statements: Vec<_> = statements.iter().filter(|cursor| needs_check(cursor)).collect();
        let deciding =
            compute_closure(checked_statements.iter().flat_map(|cursor| list_address_variables(cursor)), |variable| {
                let list_inputs = |cursor: &&StatementCursor| {
                    [list_address_variables(cursor), cursor.statement.exprs().flat_map(list_read_variables).collect()]
                        .concat()
                };
                writers.get(variable).into_iter().flatten().flat_map(list_inputs).collect()
            });
        let defining_statements = deciding.iter().flat_map(|variable| writers.get(variable).into_iter().flatten());
        let slice_ids =
            checked_statements.iter().chain(defining_statements).map(|cursor| cursor.statement.id.clone()).collect();
        kernel.body = slice_nodes(&kernel.body, &slice_ids);
        Self { kernel, address_variables: deciding }
    }

    pub fn is_empty(&self) -> bool {
        self.kernel.body.is_empty()
    }

    /// Runs the slice on `inputs`. A slice that depends on array arguments fails after `max_steps` statements.
    pub fn run(&self, inputs: &dyn Inputs, max_steps: usize) -> Result<(), (Fault, Span)> {
        let is_array_argument = |name| {
            self.kernel.variables.get(name).is_some_and(|variable| variable.is_argument() && !variable.is_scalar())
        };
        let reads_arrays = self.address_variables.iter().any(is_array_argument);
        let steps = if reads_arrays { max_steps } else { MAX_STEPS_WITHOUT_DATA };
        let mut interpreter = Interpreter::new(&self.kernel, inputs).restrict_to(&self.address_variables, steps);
        match interpreter.run(&self.kernel.body) {
            Ok(()) => Ok(()),
            Err(Fault::StepLimit) if !reads_arrays => Ok(()),
            Err(fault) => Err((fault, interpreter.span().clone())),
        }
    }
}

/// For each reference of a statement to an assumed-size array, an upper bound on its last subscript in terms of scalar
/// arguments, if one exists.
pub fn bound_last_subscripts(kernel: &Kernel, cursor: &StatementCursor) -> Vec<(Name, Option<Expr>)> {
    let loops: Vec<&Loop> = cursor.loops().collect();
    let is_size =
        |array_ref: &&Ref| kernel.variables[&array_ref.variable].is_argument() && array_ref.subscripts.is_empty();
    let bounds = list_references(cursor).filter_map(|array_ref| {
        let axis = kernel.variables[&array_ref.variable].shape.iter().position(|dim| dim.extent.is_none())?;
        let bound = compute_bound(&array_ref.subscripts[axis], BoundKind::Upper, &loops);
        Some((array_ref.variable.clone(), bound.filter(|bound| bound.loads().iter().all(is_size))))
    });
    bounds.collect()
}

/// The expressions of a statement and of the loops and guards around it.
fn list_evaluated_exprs<'a>(cursor: &StatementCursor<'a>) -> impl Iterator<Item = &'a Expr> {
    cursor.statement.exprs().chain(cursor.ancestors.iter().flat_map(|node| node.control_exprs()))
}

fn list_references<'a>(cursor: &StatementCursor<'a>) -> impl Iterator<Item = &'a Ref> {
    list_evaluated_exprs(cursor).flat_map(Expr::loads).chain(cursor.statement.target())
}

fn list_subscripts<'a>(cursor: &StatementCursor<'a>) -> Vec<&'a Expr> {
    list_references(cursor).flat_map(|array_ref| &array_ref.subscripts).collect()
}

/// The variables that determine whether a statement executes and which elements it accesses.
fn list_address_variables(cursor: &StatementCursor) -> Vec<Name> {
    let mut deciding = list_subscripts(cursor);
    deciding.extend(cursor.ancestors.iter().flat_map(|node| node.control_exprs()));
    cursor
        .statement
        .exprs()
        .for_each(|expr| expr.walk(&mut |subexpr| deciding.extend(get_short_circuit_condition(subexpr))));
    let flags = cursor.loops().filter_map(|loop_node| loop_node.while_flag.clone());
    deciding.into_iter().flat_map(list_read_variables).chain(flags).collect()
}

fn slice_nodes(body: &[Node], slice_ids: &IndexSet<Name>) -> Vec<Node> {
    let prune = |node: &Node| match node {
        Node::Statement(statement) => slice_ids.contains(&statement.id).then(|| node.clone()),
        _ => Some(slice_nodes(node.body(), slice_ids)).filter(|body| !body.is_empty()).map(|body| node.with_body(body)),
    };
    body.iter().filter_map(prune).collect()
}
