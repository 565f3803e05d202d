//! Finds the running sums whose rounding errors the kernel observes.
//!
//! In a scan, a running value is not the rounded sum of its predecessor and a term. A kernel that subtracts or compares
//! two running values, as compensated summation does, would get differences that have no relation to its terms.

use rustc_hash::FxHashSet;

use crate::analysis::Reduction;
use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Name, Ref, Statement, StatementCursor};

/// The values that derive from the running values of one update.
struct DerivedValues<'a> {
    iname: &'a Name,
    running: &'a Ref,
    /// The substitution that gives the last iteration of the loop.
    last_iteration: [(Name, Expr); 1],
    /// The other variables that hold such values.
    variables: FxHashSet<&'a Name>,
}

impl DerivedValues<'_> {
    /// Whether `expr` reads such a value where `statement` stands.
    fn is_read_by(&self, expr: &Expr, statement: &StatementCursor) -> bool {
        expr.loads().into_iter().any(|reference| match reference.variable == self.running.variable {
            true => statement.is_within(self.iname) || !self.is_final_total(reference),
            false => self.variables.contains(&reference.variable),
        })
    }

    /// Whether a reference outside the loop reads only the result of the whole sum, as that of any reduction.
    fn is_final_total(&self, reference: &Ref) -> bool {
        let mut pairs = self.running.subscripts.iter().zip(&reference.subscripts);
        pairs
            .all(|(written, read)| !written.uses_iname(self.iname) || written.substitute(&self.last_iteration) == *read)
    }

    /// Whether `expr` adds, subtracts or compares two such values.
    fn cancel_in(&self, expr: &Expr, statement: &StatementCursor) -> bool {
        expr.any(&|part| match part.kind() {
            ExprKind::Binary(op, left, right) if matches!(op, BinaryOp::Add | BinaryOp::Sub) || op.is_comparison() => {
                self.is_read_by(left, statement) && self.is_read_by(right, statement)
            }
            _ => false,
        })
    }
}

/// Whether the kernel adds, subtracts or compares two values that derive from the running values which `update` computes
/// in the loop `iname`.
pub(super) fn observes_rounding(kernel: &Kernel, iname: &Name, update: &Statement) -> bool {
    let is_rounded = |value: &Expr| {
        let is_extreme =
            matches!(value.strip_parentheses().kind(), ExprKind::Binary(BinaryOp::Min | BinaryOp::Max, ..));
        value.ty().is_floating() && !is_extreme
    };
    let statements = kernel.statements();
    let upper = statements
        .iter()
        .flat_map(StatementCursor::loops)
        .find(|it| it.iname == *iname)
        .and_then(|it| it.upper.clone());
    let (Some(running), Some(upper), true) = (update.target(), upper, update.value().is_some_and(is_rounded)) else {
        return false;
    };
    let assignments: Vec<(&StatementCursor, &Name, Expr)> =
        (statements.iter().filter(|it| it.statement.id != update.id))
            .filter_map(|it| Some((it, &it.statement.target()?.variable, kernel.expand_rules(it.statement.value()?))))
            .collect();

    let last_iteration = [(iname.clone(), upper)];
    let mut derived = DerivedValues { iname, running, last_iteration, variables: FxHashSet::default() };
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for (statement, target, value) in &assignments {
            has_grown |= derived.is_read_by(value, statement) && derived.variables.insert(target);
        }
    }

    let count_derived_assignments = |variable: &Name| {
        let own = assignments.iter().filter(|(_, target, _)| *target == variable);
        own.filter(|(statement, _, value)| derived.is_read_by(value, statement)).count()
    };
    let cancels_in_value = assignments.iter().any(|(statement, target, value)| {
        match Reduction::from_statement(kernel, statement.statement) {
            // A total of running values gets one in each iteration, so no two of one iteration meet in it.
            Some((_, term)) if **target != running.variable && count_derived_assignments(target) == 1 => {
                derived.cancel_in(&term, statement)
            }
            _ => derived.cancel_in(value, statement),
        }
    });
    let cancels_in_condition = |statement: &StatementCursor| {
        let mut conditions = statement.ancestors.iter().flat_map(|node| node.control_exprs());
        conditions.any(|condition| derived.cancel_in(&kernel.expand_rules(condition), statement))
    };
    cancels_in_value || statements.iter().any(cancels_in_condition)
}
