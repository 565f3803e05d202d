//! Leaves a call to the original code when one of its assignments would reallocate an array.
//!
//! The kernel has a `stop` there, but by then it may have changed other arguments in place. So the condition is tested
//! before the first launch wherever it does not depend on data.

use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Node, Role, StatementCursor};
use crate::lower::{HostOp, Plan};

/// `plan`, starting with the tests for reallocation.
pub fn prepend_tests(kernel: &Kernel, mut plan: Plan) -> Plan {
    let original = kernel.untransformed();
    let statements = original.statements();
    let create_test = |stop: &StatementCursor| {
        let (message, span) = (Kernel::REALLOCATION.into(), stop.statement.span.clone());
        Some(HostOp::If { condition: compute_condition(stop, &plan)?, body: vec![HostOp::Stop { message, span }] })
    };
    let tests: Vec<HostOp> =
        statements.iter().filter(|cursor| cursor.statement.stops_at_reallocation()).filter_map(create_test).collect();
    plan.host.splice(..0, tests);
    plan
}

/// Whether data decides if an assignment reallocates, so that a call must be able to restart on the host.
pub fn depends_on_data(kernel: &Kernel, plan: &Plan) -> bool {
    let is_untested = |cursor: &StatementCursor| {
        cursor.statement.stops_at_reallocation() && compute_condition(cursor, plan).is_none()
    };
    kernel.untransformed().statements().iter().any(is_untested)
}

/// A condition on the scalar arguments that holds whenever `stop` is reached. `None` if its own guard reads data.
fn compute_condition(stop: &StatementCursor, plan: &Plan) -> Option<Expr> {
    let get_role = |expr: &Expr| {
        let name = &expr.as_load()?.variable;
        plan.arguments
            .iter()
            .find(|argument| argument.variable.name == *name && argument.length.is_none())
            .map(|argument| &argument.variable.role)
    };
    let is_available_on_host = |condition: &Expr| {
        !condition.any(&|part| match part.kind() {
            ExprKind::Load(_) => get_role(part).is_none(),
            kind => matches!(kind, ExprKind::Iname(_) | ExprKind::Rule(..)),
        })
    };
    let list_conditions = |node: &Node| match node {
        Node::Guard(guard) => guard.condition.flatten_operands(BinaryOp::And),
        Node::Loop(inner) => inner.upper.iter().map(|upper| inner.lower.clone().le(upper)).collect(),
        _ => vec![],
    };
    let (innermost, outer) = match stop.ancestors.split_last() {
        Some((innermost, outer)) => (Some(Expr::all(list_conditions(innermost))).filter(is_available_on_host)?, outer),
        None => (Expr::bool(true), &[][..]),
    };
    // The binding passes the extent -1 for an unallocated array, which must differ from that of an empty value.
    let mismatch = innermost.rewrite(&mut |part| match part.kind() {
        ExprKind::Binary(BinaryOp::Max, extent, zero)
            if zero.as_int() == Some(0) && matches!(get_role(extent), Some(Role::Extent { .. })) =>
        {
            Some(extent.clone())
        }
        _ => None,
    });
    Some(Expr::all(outer.iter().flat_map(|node| list_conditions(node)).filter(is_available_on_host)).and(mismatch))
}
