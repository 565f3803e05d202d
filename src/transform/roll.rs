//! Rerolls consecutive statements that write adjacent elements into a loop, which can then be mapped to work-items.

use super::Match;
use super::names::refusal;
use crate::diag::Result;
use crate::ir::{Action, Expr, ExprKind, Kernel, Loop, Name, Ref, Statement, Timestamp, Type, edit_children};

const MAX_STATEMENTS: usize = 32;

declare_transform! {
    /// Rerolls consecutive statements that assign one variable into the loop `new_iname`.
    fn roll_statements(within: &str, new_iname: &str);
    struct RollStatements {
        within: Match,
        new_iname: Name,
    }
    rewrite(step, kernel) => roll_statements(kernel, &step.within, &step.new_iname);
}

/// Each iteration of the new loop is one of the statements, and keeps that statement's timestamps.
fn roll_statements(mut kernel: Kernel, within: &Match, iname: &Name) -> Result<Kernel> {
    let (iname, chosen) = (kernel.new_name(Some(iname), iname)?, kernel.require_matches(within)?);
    let (first, depth) = (&chosen[0], chosen[0].ancestors.len());
    let cannot =
        |cause: &str| refusal(format!("these statements cannot become a loop: {cause}")).at(&first.statement.span);
    let is_in_a_row = (0..).zip(&chosen).all(|(index, cursor)| {
        cursor.path.len() == first.path.len()
            && cursor.path[..depth] == first.path[..depth]
            && cursor.path[depth] == first.path[depth] + index
    });
    if !is_in_a_row || !(2..=MAX_STATEMENTS).contains(&chosen.len()) {
        return Err(cannot(&format!("they must be 2 to {MAX_STATEMENTS} consecutive statements of one body")));
    }
    let all: Vec<&Statement> = chosen.iter().map(|cursor| cursor.statement).collect();
    let kind = |statement: &Statement| {
        Some((statement.target()?.variable.clone(), statement.atomic, statement.is_async_prefetch))
    };
    let (Some(target), true) = (all[0].target(), all.iter().all(|other| kind(other) == kind(all[0]))) else {
        return Err(cannot("they must assign one variable, in the same way"));
    };
    let counter = Expr::iname(iname.clone());
    let ty = kernel.variables[&target.variable].ty;
    let targets: Vec<Expr> = all.iter().filter_map(|statement| Some(statement.target()?.clone().load(ty))).collect();
    let values: Vec<Expr> = all.iter().filter_map(|statement| Some(kernel.expand_rules(statement.value()?))).collect();
    let target: Ref = merged(&targets, &counter).as_load().unwrap_or(target).clone();
    let action = Action::Assign { target, value: merged(&values, &counter) };
    let mut rolled = Statement { action, timestamps: vec![], independence_assertions: vec![], ..all[0].clone() };
    for (name, timestamp) in all.iter().flat_map(|statement| &statement.timestamps) {
        // A statement that does not access the variable uses the timestamp of one that does.
        let timestamps: Vec<&Timestamp> =
            all.iter().map(|statement| statement.get_timestamp(name).unwrap_or(timestamp)).collect();
        let is_alike = |other: &&Timestamp| {
            (other.live_range, other.version(), other.time.len())
                == (timestamp.live_range, timestamp.version(), timestamp.time.len())
        };
        if !timestamps.iter().all(is_alike) {
            return Err(cannot(&format!("they use unrelated values of `{name}`")));
        }
        let entry = |index: usize| {
            merged(&timestamps.iter().map(|timestamp| timestamp.time[index].clone()).collect::<Vec<_>>(), &counter)
        };
        rolled.set_timestamp(
            name,
            Timestamp { time: (0..timestamp.time.len()).map(entry).collect(), ..timestamp.clone() },
        );
    }
    let loop_node =
        Loop { span: rolled.span.clone(), ..Loop::new(iname, 0, all.len() as i64 - 1, vec![rolled.into()]) };
    let replaced = first.path[depth]..first.path[depth] + all.len();
    kernel.body =
        edit_children(&kernel.body, &first.path[..depth], |nodes| drop(nodes.splice(replaced, [loop_node.into()])));
    Ok(kernel)
}

/// An expression that equals `exprs[counter]`, with their common structure factored out.
fn merged(exprs: &[Expr], counter: &Expr) -> Expr {
    let first = &exprs[0];
    if exprs.iter().all(|other| other == first) {
        return first.clone();
    }
    let chosen = |choices: &[Expr]| {
        let numbered = (0..).zip(choices).collect::<Vec<(i64, _)>>().into_iter().rev();
        numbered.skip(1).fold(choices[choices.len() - 1].clone(), |rest, (index, choice)| {
            Expr::select(counter.clone().equals(index), choice.clone(), rest)
        })
    };
    if first.ty() == Type::Index {
        let gaps: Option<Vec<i64>> = exprs.iter().map(|other| (other.clone() - first).to_index().as_int()).collect();
        return match gaps {
            Some(gaps) if (0..).zip(&gaps).all(|(index, gap)| gaps[1].checked_mul(index) == Some(*gap)) => {
                (first.clone() + counter.clone() * gaps[1]).to_index()
            }
            Some(gaps) => (first.clone() + chosen(&gaps.into_iter().map(Expr::index).collect::<Vec<_>>())).to_index(),
            None => chosen(exprs),
        };
    }
    let has_same_head = |other: &Expr| {
        let types = |expr: &Expr| expr.operands().iter().map(|part| part.ty()).collect::<Vec<_>>();
        types(other) == types(first)
            && match (first.kind(), other.kind()) {
                (ExprKind::Load(a), ExprKind::Load(b)) => a.variable == b.variable,
                (ExprKind::Binary(a, ..), ExprKind::Binary(b, ..)) => a == b && *a != crate::ir::BinaryOp::Pow,
                _ => false,
            }
    };
    if !exprs.iter().all(has_same_head) {
        return chosen(exprs);
    }
    let operand =
        |index: usize| merged(&exprs.iter().map(|expr| expr.operands()[index].clone()).collect::<Vec<_>>(), counter);
    first.with_operands((0..first.operands().len()).map(operand).collect())
}
