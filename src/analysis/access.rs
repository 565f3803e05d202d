//! The reads and writes of a kernel.

use indexmap::IndexMap;

use super::{Facts, Reduction};
use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Name, Node, Ref, StatementCursor, Timestamp};

/// One reference to a variable by one statement. The reads of a loop bound or a guard are attributed to each statement
/// in its body.
#[derive(Clone)]
pub struct Access<'a> {
    /// The statement that contains the reference.
    pub cursor: &'a StatementCursor<'a>,
    /// The scalar or array element that is accessed.
    pub array_ref: Ref,
    /// True for a write, false for a read.
    pub is_write: bool,
    /// Set for the read and the write of a reduction update, which commutes with updates of the same operator.
    pub reduction: Option<Reduction>,
    /// The depth of the ancestor whose bounds or condition perform the read. `None` if the statement itself does.
    pub control_depth: Option<usize>,
}

impl<'a> Access<'a> {
    /// The timestamp of the access in the reference schedule.
    pub fn get_timestamp(&self) -> Option<&'a Timestamp> {
        self.cursor.statement.get_timestamp(&self.array_ref.variable)
    }

    /// The prefix of the timestamp that identifies a private copy of the variable.
    pub fn version(&self) -> &'a [Expr] {
        self.get_timestamp().map_or(&[], |timestamp| timestamp.version())
    }

    /// The live range of the variable that the access belongs to.
    pub fn live_range(&self) -> u32 {
        self.get_timestamp().map_or(0, |timestamp| timestamp.live_range)
    }

    /// The loops and guards that enclose the node which performs the access.
    pub fn ancestors(&self) -> &'a [&'a Node] {
        &self.cursor.ancestors[..self.control_depth.unwrap_or(self.cursor.ancestors.len())]
    }

    /// The path of the node that performs the access.
    pub fn path(&self) -> &'a [usize] {
        &self.cursor.path[..=self.ancestors().len()]
    }

    /// Whether both accesses are reduction updates with the same operator.
    pub fn commutes_with(&self, other: &Access) -> bool {
        self.reduction.is_some() && self.reduction == other.reduction
    }
}

/// The references that a loop or guard reads.
pub fn collect_control_reads(node: &Node) -> Vec<Ref> {
    let flag = node.as_loop().and_then(|loop_node| loop_node.while_flag.clone()).map(Ref::scalar);
    node.control_exprs().into_iter().flat_map(Expr::loads).cloned().chain(flag).collect()
}

/// The distinct accesses of a statement, reads first.
pub fn collect_accesses<'a>(kernel: &Kernel, cursor: &'a StatementCursor<'a>) -> Vec<Access<'a>> {
    let statement = cursor.statement;
    let reduction = Reduction::from_statement(kernel, statement).map(|(kind, _)| kind);
    let mut accesses: Vec<Access> = vec![];
    let mut add = |array_ref: Ref, is_write, control: Option<usize>| {
        let reduction = reduction.filter(|_| control.is_none() && Some(&array_ref) == statement.target());
        if is_write || !accesses.iter().any(|access| access.array_ref == array_ref && access.control_depth == control) {
            accesses.push(Access { cursor, array_ref, is_write, reduction, control_depth: control });
        }
    };
    for (depth, node) in cursor.ancestors.iter().enumerate() {
        collect_control_reads(node).into_iter().for_each(|array_ref| add(array_ref, false, Some(depth)));
    }
    for expr in statement.exprs() {
        kernel.expand_rules(expr).loads().into_iter().for_each(|array_ref| add(array_ref.clone(), false, None));
    }
    statement.target().into_iter().for_each(|array_ref| add(array_ref.clone(), true, None));
    accesses
}

/// The accesses to each written variable, in textual order.
pub fn group_accesses_by_variable<'a>(
    kernel: &Kernel,
    facts: &Facts,
    statements: &'a [StatementCursor<'a>],
) -> IndexMap<Name, Vec<Access<'a>>> {
    let mut by_variable: IndexMap<Name, Vec<Access>> = IndexMap::new();
    for access in statements.iter().flat_map(|cursor| collect_accesses(kernel, cursor)) {
        if facts.is_written(&access.array_ref.variable) {
            by_variable.entry(access.array_ref.variable.clone()).or_default().push(access);
        }
    }
    by_variable
}

/// Appends to `loads` each reference in `expr`, with the condition under which it is evaluated. `expr` itself is
/// evaluated under `condition`.
pub fn collect_conditional_loads(expr: &Expr, condition: &Expr, loads: &mut Vec<(Ref, Expr)>) {
    let operands = expr.operands();
    for (index, operand) in operands.iter().enumerate() {
        let operand_condition = match (expr.kind(), index) {
            (ExprKind::Select(..) | ExprKind::Binary(BinaryOp::And, ..), 1) => condition.clone().and(operands[0]),
            (ExprKind::Select(..), 2) | (ExprKind::Binary(BinaryOp::Or, ..), 1) => {
                condition.clone().and(!operands[0].clone())
            }
            _ => condition.clone(),
        };
        collect_conditional_loads(operand, &operand_condition, loads);
    }
    loads.extend(expr.as_load().map(|array_ref| (array_ref.clone(), condition.clone())));
}
