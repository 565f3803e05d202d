//! Removes the parentheses that block neither a contraction nor a reassociation, so that they cost nothing and hide no
//! pattern from the scheduler. Adds them to the sums whose purpose is a rounding.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use crate::ir::{Action, BinaryOp, Expr, ExprKind, Intrinsic, Kernel, Name, Node, Ref, Statement, UnaryOp, Value};

/// How the operation around an expression uses its value.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    /// It is added, so a product could be contracted and a sum reassociated.
    Summand,
    /// It is multiplied in a statement that updates a variable, whose factors a step could reassociate.
    UpdateFactor,
    Other,
}

struct Pruner {
    written_variables: IndexSet<Name>,
    /// The variables whose value some sum uses, directly or through copies.
    summed_variables: IndexSet<Name>,
}

pub fn prune_parentheses(kernel: &mut Kernel) {
    let mut pruner = Pruner { written_variables: kernel.find_written_variables(), summed_variables: IndexSet::new() };
    kernel.body = loop {
        let known_count = pruner.summed_variables.len();
        let body = pruner.prune_nodes(&kernel.body);
        if pruner.summed_variables.len() == known_count {
            break body;
        }
    };
    let mut prune = |expr: &Expr| pruner.prune_expr(expr, Usage::Other, None);
    Arc::make_mut(&mut kernel.variables).values_mut().for_each(|variable| variable.map_exprs(&mut prune));
    kernel.assumptions.iter_mut().for_each(|assumption| assumption.condition = prune(&assumption.condition));
}

fn is_sum(expr: &Expr) -> bool {
    matches!(expr.kind(), ExprKind::Binary(BinaryOp::Add | BinaryOp::Sub, ..))
}

fn is_unit(expr: &Expr) -> bool {
    matches!(expr.kind(), ExprKind::Const(Value::Real(value)) if value.abs() == 1.0)
}

impl Pruner {
    fn prune_nodes(&mut self, nodes: &[Node]) -> Vec<Node> {
        let prune_node = |node: &Node| match node.as_statement() {
            Some(statement) => self.prune_statement(statement).into(),
            None => {
                let body = self.prune_nodes(node.body());
                node.map_own_exprs(body, &mut |expr| self.prune_expr(expr, Usage::Other, None))
            }
        };
        let pruned: Vec<Node> = nodes.iter().map(prune_node).collect();
        self.protect_rounding_sums(pruned)
    }

    /// Neighboring updates that add a term and subtract it again, as in `s = s + shift; s = s - shift`, round `s` on
    /// purpose. Parentheses around `s` keep them from being reductions.
    fn protect_rounding_sums(&self, nodes: Vec<Node>) -> Vec<Node> {
        let mut updates: FxHashSet<(&Ref, bool, Expr)> = FxHashSet::default();
        for statement in nodes.iter().filter_map(Node::as_statement) {
            let Action::Assign { target, value } = &statement.action else { continue };
            if value.ty().is_floating() && value.loads().contains(&target) {
                let is_written = |reference: &Ref| self.written_variables.contains(&reference.variable);
                let terms = value.split_terms(false).into_iter();
                let fixed_terms = terms.filter(|(_, term)| !term.loads().into_iter().any(is_written));
                updates.extend(fixed_terms.map(|(is_subtracted, term)| (target, is_subtracted, term)));
            }
        }
        let rounded_targets: Vec<&Ref> = (updates.iter())
            .filter(|(target, is_subtracted, term)| updates.contains(&(target, !is_subtracted, term.clone())))
            .map(|(target, ..)| *target)
            .collect();
        let protect = |node: &Node| match node.as_statement().and_then(Statement::target) {
            Some(target) if rounded_targets.contains(&target) => node.map_exprs(&mut |expr| {
                expr.rewrite(&mut |part| (part.as_load() == Some(target)).then(|| part.parenthesized()))
            }),
            _ => node.clone(),
        };
        nodes.iter().map(protect).collect()
    }

    fn prune_statement(&mut self, statement: &Statement) -> Statement {
        let mut pruned = statement.clone();
        pruned.map_all_exprs(&mut |expr| self.prune_expr(expr, Usage::Other, None));
        if let (Action::Assign { target, value }, Some(original)) = (&mut pruned.action, statement.value()) {
            let is_summed = self.summed_variables.contains(&target.variable) && !is_sum(original.strip_parentheses());
            let updated_variable = original.reads(&target.variable).then_some(&target.variable);
            *value = self.prune_expr(original, if is_summed { Usage::Summand } else { Usage::Other }, updated_variable);
        }
        pruned
    }

    /// `updated_variable` is the statement's target, if its value reads it and `expr` is one of its terms or factors.
    fn prune_expr(&mut self, expr: &Expr, usage: Usage, updated_variable: Option<&Name>) -> Expr {
        use BinaryOp::{Add, Div, Mul, Sub};
        use Intrinsic::{Conjugate, ImagPart, MakeComplex, RealPart};
        let (operand_usage, updated_variable) = match expr.kind() {
            _ if !expr.ty().is_floating() => (Usage::Other, None),
            ExprKind::Unary(UnaryOp::Parentheses, inner) if self.is_barrier(inner, usage, updated_variable) => {
                return self.prune_expr(inner, Usage::Other, updated_variable).parenthesized();
            }
            ExprKind::Unary(UnaryOp::Parentheses, inner) => return self.prune_expr(inner, usage, updated_variable),
            ExprKind::Load(reference) => {
                self.summed_variables.extend((usage == Usage::Summand).then(|| reference.variable.clone()));
                (Usage::Other, None)
            }
            ExprKind::Binary(Add | Sub, ..) => (Usage::Summand, updated_variable),
            ExprKind::Binary(Mul | Div, left, right) if is_unit(left) || is_unit(right) => (usage, updated_variable),
            ExprKind::Binary(Mul, ..) if updated_variable.is_some() => (Usage::UpdateFactor, updated_variable),
            ExprKind::Unary(..)
            | ExprKind::Cast(_)
            | ExprKind::Select(..)
            | ExprKind::Call(MakeComplex | RealPart | ImagPart | Conjugate, _) => (usage, updated_variable),
            _ => (Usage::Other, None),
        };
        let operands = expr.operands();
        let pruned: Vec<Expr> =
            operands.iter().map(|operand| self.prune_expr(operand, operand_usage, updated_variable)).collect();
        if pruned.iter().eq(operands) { expr.clone() } else { expr.with_operands(pruned) }
    }

    /// Whether parentheses around `inner` forbid something.
    fn is_barrier(&self, inner: &Expr, usage: Usage, updated_variable: Option<&Name>) -> bool {
        match (usage, inner.kind()) {
            // A compiler may forward the product that an earlier statement stored.
            (Usage::Summand, ExprKind::Load(reference)) => {
                self.written_variables.contains(&reference.variable) && updated_variable != Some(&reference.variable)
            }
            (Usage::Summand, _) | (Usage::UpdateFactor, ExprKind::Binary(BinaryOp::Mul, ..)) => true,
            _ => false,
        }
    }
}
