//! Loop bounds from an isl set.

use super::syntax::{Relation, Syntax, parse_error};
use super::tuple_names;
use super::typing::{Typing, truth};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Loop, Name, Node};
use crate::transform::names::refusal;

const MAX_CONSTRAINTS: usize = 2000;

pub struct Domain {
    pub inames: Vec<Name>,
    pub conditions: Vec<Syntax>,
}

impl Domain {
    pub fn read(text: &str) -> Result<Self> {
        let relation = Relation::parse(text)?;
        let mut conditions = Vec::from_iter(relation.condition);
        match &relation.tuples[..] {
            [] => Ok(Self { inames: vec![], conditions }),
            [tuple] => Ok(Self { inames: tuple_names(text, tuple, &mut conditions)?, conditions }),
            _ => Err(parse_error(text, "expected a set such as `{[i]: 0 <= i < n}`")),
        }
    }

    /// The loop over the values that `iname` takes in this set, inside the loops `outer`.
    pub fn make_loop(&self, typing: &Typing, iname: &Name, outer: &[Name], body: Vec<Node>) -> Result<Node> {
        let (mut constraints, mut guards) = (vec![], vec![]);
        for syntax in &self.conditions {
            for condition in truth(typing.expr(syntax)?).flatten_operands(BinaryOp::And) {
                match self.inequalities(&condition) {
                    Some(inequalities) => constraints.extend(inequalities),
                    None => guards.push(condition),
                }
            }
        }
        let others: Vec<&Name> = self.inames.iter().filter(|other| *other != iname && !outer.contains(other)).collect();
        for other in &others {
            constraints = eliminate(constraints, &Expr::iname((*other).clone()))?;
        }
        let is_own =
            |condition: &Expr| condition.uses_iname(iname) || !self.inames.iter().any(|any| condition.uses_iname(any));
        guards.retain(|guard| is_own(guard) && !others.iter().any(|other| guard.uses_iname(other)));
        let (atom, mut lowers, mut uppers) = (Expr::iname(iname.clone()), vec![], vec![]);
        for constraint in constraints {
            let factor = constraint.coefficient(&atom);
            let rest = (constraint.to_expr() - atom.clone() * factor).to_index();
            let (side, bound) = match factor {
                0 => continue,
                1.. => (&mut lowers, (Expr::index(factor - 1) - rest).floor_div(factor).to_index()),
                _ => (&mut uppers, rest.floor_div(factor.saturating_neg()).to_index()),
            };
            side.extend(Some(bound).filter(|bound| !side.contains(bound)));
        }
        let unbounded = || refusal(format!("the domain does not bound `{iname}` on both sides"));
        let lower = lowers.into_iter().reduce(|a, b| a.max(b).to_index()).ok_or_else(unbounded)?;
        let upper = uppers.into_iter().reduce(|a, b| a.min(b).to_index()).ok_or_else(unbounded)?;
        Ok(Loop::new(iname.clone(), lower, upper, Node::guarded(Expr::all(guards), body)).into())
    }

    /// A comparison that is linear in this set's inames, as expressions that are at least zero.
    fn inequalities(&self, condition: &Expr) -> Option<Vec<Linear>> {
        let ExprKind::Binary(op, left, right) = condition.kind() else { return None };
        let gap = left.ty().is_integer().then(|| left.to_index() - right.to_index())?;
        let sides = match op {
            BinaryOp::Ge => vec![gap],
            BinaryOp::Gt => vec![gap - 1],
            BinaryOp::Le => vec![-gap],
            BinaryOp::Lt => vec![-gap - 1],
            BinaryOp::Eq => vec![gap.clone(), -gap],
            _ => return None,
        };
        let sides: Vec<_> = sides.iter().map(Linear::from_expr).collect();
        let has_iname = |atom: &Expr| self.inames.iter().any(|iname| atom.uses_iname(iname));
        let mut atoms = sides[0].terms.iter().map(|(atom, _)| atom).filter(|atom| has_iname(atom)).peekable();
        (atoms.peek().is_some() && atoms.all(|atom| matches!(atom.kind(), ExprKind::Iname(_)))).then_some(sides)
    }
}

/// Fourier-Motzkin elimination.
fn eliminate(constraints: Vec<Linear>, atom: &Expr) -> Result<Vec<Linear>> {
    let (bounds, mut kept): (Vec<_>, Vec<_>) = constraints.into_iter().partition(|one| one.coefficient(atom) != 0);
    for lower in bounds.iter().filter(|one| one.coefficient(atom) > 0) {
        for upper in bounds.iter().filter(|one| one.coefficient(atom) < 0) {
            let scaled = Linear::default().add_scaled(lower, upper.coefficient(atom).saturating_neg());
            let sum = scaled.and_then(|scaled| scaled.add_scaled(upper, lower.coefficient(atom)));
            let too_hard = || Error::new(ErrorKind::Limit, "the domain has too many or too large constraints");
            kept.push(sum.filter(|_| kept.len() < MAX_CONSTRAINTS).ok_or_else(too_hard)?);
        }
    }
    Ok(kept)
}

/// A bound on the greatest or the least value that an index takes in some loops, listed outermost first.
pub fn extreme(index: &Expr, greatest: bool, loops: &[&Loop]) -> Option<Expr> {
    let Some((inner, outer)) = loops.split_last() else { return Some(index.to_index()) };
    extreme(&extreme_in(index, greatest, inner)?, greatest, outer)
}

fn extreme_in(index: &Expr, greatest: bool, around: &Loop) -> Option<Expr> {
    use BinaryOp::*;
    let Linear { terms, constant } = Linear::from_expr(index);
    terms.into_iter().try_fold(Expr::index(constant), |sum, (atom, factor)| {
        let up = greatest == (factor > 0);
        let within = |part| extreme_in(part, up, around);
        let bound = match atom.kind() {
            ExprKind::Binary(FloorMod, _, divisor) => {
                if up {
                    divisor.clone() - 1
                } else {
                    Expr::index(0)
                }
            }
            _ if !atom.uses_iname(&around.iname) => atom.clone(),
            ExprKind::Iname(_) => {
                if up {
                    around.upper.clone()?
                } else {
                    around.lower.clone()
                }
            }
            ExprKind::Binary(op @ (Min | Max), left, right) => Expr::binary(*op, within(left)?, within(right)?),
            // Sizes count as positive.
            ExprKind::Binary(op @ (Mul | FloorDiv), left, size) if !size.uses_iname(&around.iname) => {
                Expr::binary(*op, within(left)?, size.clone())
            }
            ExprKind::Binary(Mul, size, right) if !size.uses_iname(&around.iname) => size.clone() * within(right)?,
            _ => return None,
        };
        Some((sum + bound * factor).to_index())
    })
}
