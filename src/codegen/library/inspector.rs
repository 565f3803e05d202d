//! The inspector: a slice of a kernel that computes how far data-dependent subscripts reach into assumed-size arrays.
//!
//! A *probe* before each access raises the array's element count to include it. The slice keeps the probes and what they
//! depend on. It runs on the caller's memory before the call, so it exists only if that is nothing the call writes.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use crate::analysis::collect_conditional_loads;
use crate::diag::Span;
use crate::ir::{
    Action, BinaryOp, Dim, Expr, ExprKind, Intent, Kernel, Loop, Name, Node, Ref, Role, Statement, Type, Variable,
    map_statements, statements,
};
use crate::lower::{Plan, compute_offset, lower};

const COUNTS_NAME: &str = "element counts";
const COUNT_PREFIX: &str = "reach of ";

pub struct Inspector {
    /// Takes the kernel's arguments, and then an element count for each.
    pub plan: Plan,
    pub measured_arguments: Vec<usize>,
}

/// `None` if no array of `plan` needs an inspector and can have one. `kernel` is the sequential one.
pub fn generate_inspector(kernel: &Kernel, plan: &Plan) -> Option<Inspector> {
    let arguments = plan.arguments.iter().map(|argument| &argument.variable);
    let mut measured_arguments: Vec<usize> =
        (0..plan.arguments.len()).filter(|index| plan.arguments[*index].has_data_dependent_extent).collect();
    if measured_arguments.is_empty()
        || !arguments.clone().map(|variable| &variable.name).eq(kernel.arguments().map(|variable| &variable.name))
    {
        return None;
    }
    let (kernel, get_name) = (kernel.with_stable_control(), |index: &usize| &plan.arguments[*index].variable.name);
    measured_arguments.retain(|index| compute_slice(&kernel, &[get_name(index)]).is_some());
    let arrays: Vec<&Name> = measured_arguments.iter().map(get_name).collect();
    let slice = compute_slice(&kernel, &arrays).filter(|_| !arrays.is_empty())?;

    let mut body: Vec<Node> = arrays.iter().map(|array| create_assignment(get_count(array), Expr::index(0))).collect();
    body.extend(simplify_loops(&slice));
    for (index, array) in measured_arguments.iter().zip(&arrays) {
        let element = Ref::element(COUNTS_NAME, [Expr::index(*index as i64)]);
        body.push(create_assignment(element, get_count(array).load(Type::Index).cast(Type::I64)));
    }
    let mut statement_count = 0;
    let body = map_statements(&body, &mut |cursor| {
        statement_count += 1;
        vec![
            Statement::new(
                format!("insn{statement_count}"),
                cursor.statement.action.clone(),
                cursor.statement.span.clone(),
            )
            .into(),
        ]
    });
    let counts = Variable::new(
        COUNTS_NAME,
        Type::I64,
        vec![Dim::from_extent(plan.arguments.len() as i64)],
        Role::Argument(Intent::Out),
    );
    let locals = arrays.iter().map(|array| Variable::new(get_count(array).variable, Type::Index, vec![], Role::Local));
    let inspector = Kernel::new("inspector", kernel.variables.values().cloned().chain([counts]).chain(locals), body);
    // The procedure's own plan tests the bounds.
    Some(Inspector {
        plan: Plan { checks: vec![], bounds_check_conditions: vec![], ..lower(&inspector).ok()? },
        measured_arguments,
    })
}

fn get_count(array: &Name) -> Ref {
    Ref::scalar(format!("{COUNT_PREFIX}{array}"))
}

fn is_probe(statement: &Statement) -> bool {
    statement.target().is_some_and(|target| target.variable.starts_with(COUNT_PREFIX))
}

fn create_assignment(target: Ref, value: Expr) -> Node {
    Statement::assign("insn", target, value, Span::default()).into()
}

fn create_probes(kernel: &Kernel, statement: &Statement, arrays: &[&Name]) -> Vec<Node> {
    let mut accesses = vec![];
    statement.exprs().for_each(|expr| collect_conditional_loads(expr, &Expr::bool(true), &mut accesses));
    accesses.extend(statement.target().map(|target| (target.clone(), Expr::bool(true))));
    let accesses: IndexSet<(Ref, Expr)> =
        accesses.into_iter().filter(|(array_ref, _)| arrays.contains(&&array_ref.variable)).collect();
    let create_probe = |(array_ref, condition): (Ref, Expr)| {
        let (count, offset) = (
            get_count(&array_ref.variable),
            compute_offset(&kernel.variables[&array_ref.variable], &array_ref.subscripts),
        );
        Node::guarded(condition, vec![create_assignment(count.clone(), count.load(Type::Index).max(offset + 1))])
    };
    accesses.into_iter().flat_map(create_probe).collect()
}

/// The backward slice of the probes of `arrays`. `None` if it reads an argument that the kernel writes.
fn compute_slice(kernel: &Kernel, arrays: &[&Name]) -> Option<Vec<Node>> {
    let mut body = map_statements(&kernel.body, &mut |cursor| {
        create_probes(kernel, cursor.statement, arrays).into_iter().chain([cursor.statement.clone().into()]).collect()
    });
    body.truncate(body.iter().rposition(|node| node.any(&|inner| inner.as_statement().is_some_and(is_probe)))? + 1);
    // A stop stays, since the accesses after it need not be valid.
    let is_needed = |statement: &Statement, variables: &FxHashSet<Name>| {
        is_probe(statement) || statement.target().is_none_or(|target| variables.contains(&target.variable))
    };
    let (cursors, mut variables) = (statements(&body), FxHashSet::default());
    loop {
        let previous_count = variables.len();
        for cursor in cursors.iter().rev() {
            if is_needed(cursor.statement, &variables) {
                let exprs =
                    cursor.ancestors.iter().flat_map(|node| node.control_exprs()).chain(cursor.statement.exprs());
                variables.extend(exprs.flat_map(Expr::loads).map(|array_ref| array_ref.variable.clone()));
                variables.extend(cursor.loops().filter_map(|loop_node| loop_node.while_flag.clone()));
            }
        }
        if variables.len() == previous_count {
            break;
        }
    }
    let reads_output = kernel
        .find_written_variables()
        .iter()
        .any(|name| variables.contains(name) && kernel.variables[name].is_argument());
    let keep_needed = &mut |cursor: &crate::ir::StatementCursor| {
        Vec::from_iter(is_needed(cursor.statement, &variables).then(|| cursor.statement.clone().into()))
    };
    (!reads_output).then(|| map_statements(&body, keep_needed))
}

/// Replaces loops by closed forms where it can, so that inspecting a call costs less than running it.
fn simplify_loops(body: &[Node]) -> Vec<Node> {
    let simplify_node = |node: &Node| {
        let inner = simplify_loops(node.body());
        match node {
            Node::Loop(loop_node) if let (Some(upper), None) = (&loop_node.upper, &loop_node.while_flag) => {
                let assignments = statements(&inner)
                    .into_iter()
                    .map(|cursor| cursor.statement)
                    .filter(|statement| !is_probe(statement));
                let written: FxHashSet<Name> =
                    assignments.filter_map(|statement| Some(statement.target()?.variable.clone())).collect();
                let has_iterations = loop_node.lower.clone().le(upper);
                if is_each_iteration_equal(&inner, loop_node, &mut written.clone()) {
                    return Node::guarded(has_iterations, inner);
                }
                let may_stop = statements(&inner).iter().any(|cursor| cursor.statement.target().is_none());
                let (mut hoisted, mut remaining) = (vec![], vec![]);
                for child in inner {
                    match hoist_probes(&child, loop_node, upper, &written).filter(|_| !may_stop) {
                        Some(probes) => hoisted.push(probes),
                        None => remaining.push(child),
                    }
                }
                [Node::guarded(has_iterations, hoisted), node.wrap_body(remaining)].concat()
            }
            Node::Loop(_) | Node::Guard(_) => node.wrap_body(inner),
            _ => vec![node.clone()],
        }
    };
    body.iter().flat_map(simplify_node).collect()
}

/// Whether `body` uses neither the loop's counter nor one of `pending`, the variables that hold a value of the previous
/// iteration.
fn is_each_iteration_equal(body: &[Node], loop_node: &Loop, pending: &mut FxHashSet<Name>) -> bool {
    body.iter().all(|node| {
        let mut exprs =
            node.control_exprs().into_iter().chain(node.as_statement().into_iter().flat_map(Statement::exprs));
        let reads_flag =
            node.as_loop().and_then(|inner| inner.while_flag.as_ref()).is_some_and(|flag| pending.contains(flag));
        if reads_flag || !exprs.all(|expr| !expr.uses_iname(&loop_node.iname) && !reads_any(expr, pending)) {
            return false;
        }
        if let Some(scalar) =
            node.as_statement().and_then(Statement::target).filter(|target| target.subscripts.is_empty())
        {
            pending.remove(&scalar.variable);
        }
        is_each_iteration_equal(node.body(), loop_node, &mut pending.clone())
    })
}

fn reads_any(expr: &Expr, variables: &FxHashSet<Name>) -> bool {
    expr.loads().iter().any(|array_ref| variables.contains(&array_ref.variable))
}

/// Probes with the effect of all iterations of `node`, if it consists of probes that are largest at an end of the loop.
fn hoist_probes(node: &Node, loop_node: &Loop, upper: &Expr, written: &FxHashSet<Name>) -> Option<Node> {
    match node {
        Node::Guard(guard)
            if !guard.condition.uses_iname(&loop_node.iname) && !reads_any(&guard.condition, written) =>
        {
            Some(node.with_body(
                guard.body.iter().map(|child| hoist_probes(child, loop_node, upper, written)).collect::<Option<_>>()?,
            ))
        }
        Node::Statement(statement) if let Action::Assign { target, value } = &statement.action => {
            let is_convex =
                value.flatten_operands(BinaryOp::Max).iter().all(|term| compute_degree(term, &loop_node.iname) <= 1);
            let [first, last] =
                [&loop_node.lower, upper].map(|end| value.substitute(&[(loop_node.iname.clone(), end.clone())]));
            (is_probe(statement) && is_convex && !reads_any(value, written))
                .then(|| create_assignment(target.clone(), first.max(last)))
        }
        _ => None,
    }
}

/// The degree of a polynomial in `iname`. Any other function of it counts as quadratic.
fn compute_degree(expr: &Expr, iname: &str) -> usize {
    match expr.kind() {
        _ if !expr.uses_iname(iname) => 0,
        ExprKind::Iname(_) => 1,
        ExprKind::Binary(BinaryOp::Add | BinaryOp::Sub, left, right) => {
            compute_degree(left, iname).max(compute_degree(right, iname))
        }
        ExprKind::Binary(BinaryOp::Mul, left, right) => compute_degree(left, iname) + compute_degree(right, iname),
        ExprKind::Unary(crate::ir::UnaryOp::Neg, operand) => compute_degree(operand, iname),
        _ => 2,
    }
}
