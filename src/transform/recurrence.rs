//! Recognizes the recurrences of a loop that are prefix sums, products, minima or maxima.

use super::iteration::{BackwardSlice, is_private, reads};
use super::refusal;
use crate::analysis::{Facts, Reduction};
use crate::diag::Result;
use crate::ir::{Action, Expr, Kernel, Loop, Name, Ref, Statement, StatementCursor, Type, statements};

/// `s = s op term` with `s` read elsewhere in the loop, or `y[i] = y[i-1] op term`.
pub(super) struct Recurrence<'a> {
    pub update: StatementCursor<'a>,
    pub target: &'a Ref,
    pub ty: Type,
    /// The value before the first iteration.
    pub initial: Expr,
    pub term: Expr,
    pub feed: BackwardSlice,
    /// Set for a built-in operator, which also commutes.
    pub kind: Option<Reduction>,
    /// In terms of the two `operands`.
    operator: Expr,
}

fn operands(ty: Type) -> [Expr; 2] {
    ["running value", "next term"].map(|name| Expr::scalar(name, ty))
}

fn replaced(expr: &Expr, old: &Expr, new: &Expr) -> Expr {
    expr.rewrite(&mut |part| (part == old).then(|| new.clone()))
}

impl<'a> Recurrence<'a> {
    /// All recurrences of a loop. `asserted` names a scalar such that the user asserts that the update is an associative
    /// function of it and the accumulator.
    pub fn all(kernel: &Kernel, loop_node: &'a Loop, asserted: Option<&Name>) -> Result<Vec<Self>> {
        let all = statements(&loop_node.body);
        let each = all.iter().map(|cursor| Self::of(kernel, loop_node, &all, cursor, asserted));
        let recurrences: Vec<Self> = each.filter_map(Result::transpose).collect::<Result<_>>()?;
        for recurrence in &recurrences {
            let is_needed =
                |other: &&Self| other.is_in_place() && recurrence.feed.inputs.contains(&other.target.variable);
            if let Some(other) = recurrences.iter().find(is_needed) {
                let message = format!(
                    "the terms of `{}` depend on the running value `{}`",
                    recurrence.target.variable, other.target.variable
                );
                return Err(refusal(message).at(&recurrence.update.statement.span));
            }
        }
        if recurrences.is_empty() {
            return Err(refusal(format!("loop `{}` has no running value", loop_node.iname))
                .at(&loop_node.span)
                .note("a scan is `y(i) = y(i-1) + x(i)`, or `s = s + x(i)` with `s` used in the loop"));
        }
        Ok(recurrences)
    }

    fn of(
        kernel: &Kernel,
        loop_node: &Loop,
        all: &[StatementCursor<'a>],
        update: &StatementCursor<'a>,
        asserted: Option<&Name>,
    ) -> Result<Option<Self>> {
        let Action::Assign { target, value } = &update.statement.action else { return Ok(None) };
        let (name, ty, facts) = (&target.variable, value.ty(), Facts::from_kernel(kernel));
        let element_at =
            |iteration: Expr| target.clone().load(ty).substitute(&[(loop_node.iname.clone(), iteration.to_index())]);
        let (previous, value) = (element_at(Expr::iname(loop_node.iname.clone()) - 1), kernel.expand_rules(value));
        let others = || all.iter().filter(|other| other.path != update.path);
        let is_in_place = previous.as_load() == Some(target);
        if !value.any(&|part| *part == previous)
            || is_private(update.statement, name, &loop_node.iname)
            || (is_in_place && !others().any(|other| reads(kernel, other).contains(name)))
        {
            return Ok(None);
        }
        let refuse =
            |cause: &str| Err(refusal(format!("`{name}` cannot be scanned: {cause}")).at(&update.statement.span));
        let is_elsewhere = |other: &StatementCursor| {
            let exprs = other.statement.exprs().chain(other.ancestors.iter().flat_map(|node| node.control_exprs()));
            exprs
                .map(|expr| kernel.expand_rules(expr))
                .any(|expr| expr.loads().iter().any(|array_ref| array_ref.variable == *name && *array_ref != target))
        };
        if others().any(|other| other.statement.writes(name) || (is_in_place && is_elsewhere(other))) {
            return refuse("another statement of the loop sets it, or reads another of its elements");
        }
        if update.loops().next().is_some() || !target.subscripts.iter().all(|subscript| facts.is_static(subscript)) {
            return refuse("it is updated in an inner loop, or at a place that depends on data");
        }
        let [running, next] = operands(ty);
        let value = replaced(&value, &previous, &running);
        let plain = Statement::assign("", Ref::scalar("running value"), value.clone(), loop_node.span.clone());
        let condition = Expr::all(update.ancestors.iter().map(|guard| kernel.expand_rules(guard.control_exprs()[0])));
        let is_sure = update.ancestors.is_empty();
        let (kind, term, operator) = match (Reduction::from_statement(kernel, &plain), asserted) {
            (Some((kind, term)), _) if is_sure || is_in_place => {
                (Some(kind), Expr::select(condition, term, kind.identity(ty)), Expr::binary(kind.0, running, next))
            }
            (_, Some(term)) if is_sure && !(kernel.strict_fp && ty.is_floating()) => {
                let term = Expr::scalar(term.clone(), ty);
                let operator = replaced(&value, &term, &next);
                if !operator.any(&|part| *part == next) || !facts.is_invariant(&operator) {
                    return refuse(&format!(
                        "its update must depend on `{term}`, of its own type, and on nothing else that changes"
                    ));
                }
                (None, term, operator)
            }
            _ if !is_sure => return refuse("it is updated under a condition"),
            _ => return refuse("its update is not known to be associative"),
        };
        let feed = BackwardSlice::of(
            kernel,
            loop_node,
            &update.path,
            term.loads().into_iter().map(|array_ref| array_ref.variable.clone()),
        );
        Ok(Some(Self {
            update: update.clone(),
            target,
            ty,
            initial: element_at(loop_node.lower.clone() - 1),
            term,
            feed,
            kind,
            operator,
        }))
    }

    /// Every iteration updates the same element.
    pub fn is_in_place(&self) -> bool {
        self.initial.as_load() == Some(self.target)
    }

    pub fn combine(&self, earlier: Expr, later: Expr) -> Expr {
        let [running, next] = operands(self.ty);
        self.operator.rewrite(&mut |part| {
            (*part == running).then(|| earlier.clone()).or_else(|| (*part == next).then(|| later.clone()))
        })
    }

    /// The update with another target and value, and the same timestamps.
    pub fn restated(&self, target: Ref, value: Expr) -> Statement {
        Statement { action: Action::Assign { target, value }, atomic: false, ..self.update.statement.clone() }
    }
}
