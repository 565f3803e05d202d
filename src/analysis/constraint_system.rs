//! Integer constraint systems over statement instances.
//!
//! Each non-affine subexpression becomes an unconstrained unknown, so a system over-approximates the program.
//! Infeasibility is therefore a proof.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Facts;
use super::formula::{Branch, Formula};
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Node, Type, UnaryOp, Value, evaluate};
use crate::poly::{Affine, Piece, Polyhedron};

/// Identifies one of the statement instances of a system. Each side has its own inames and loaded values.
pub type Side = u8;

/// The side of the unknowns that are common to all instances.
const SHARED: Side = Side::MAX;

/// A conjunction of formulas over the inames, parameters and opaque values of statement instances.
#[derive(Clone)]
pub struct ConstraintSystem<'a> {
    facts: &'a Facts,
    /// Maps each unknown, by index, to whether the constraints define it exactly.
    unknowns: IndexMap<(Expr, Side), bool, FxBuildHasher>,
    constraints: Vec<Formula>,
}

impl<'a> ConstraintSystem<'a> {
    /// Creates a system that contains only the assumptions of `facts`.
    pub fn new(facts: &'a Facts) -> Self {
        let mut system = Self { facts, unknowns: IndexMap::default(), constraints: vec![] };
        facts.assumptions.iter().for_each(|assumption| system.assume(assumption, 0));
        system
    }

    /// The iteration domain inside the loops and guards `ancestors`, on side 0.
    pub fn from_domain(facts: &'a Facts, ancestors: &[&Node]) -> Self {
        let mut system = Self::new(facts);
        system.constrain_to_domain(ancestors, 0);
        system
    }

    /// Constrains `side` to the iteration domain inside the loops and guards `ancestors`.
    pub fn constrain_to_domain(&mut self, ancestors: &[&Node], side: Side) {
        ancestors.iter().flat_map(|node| node.constraints()).for_each(|condition| self.assume(&condition, side));
    }

    /// Adds the constraint that `condition` is true on `side`.
    pub fn assume(&mut self, condition: &Expr, side: Side) {
        let formula = self.translate_condition(condition, side);
        self.require(formula);
    }

    /// Adds `formula` as a constraint.
    pub fn require(&mut self, formula: Formula) {
        self.constraints.push(formula);
    }

    /// The values of expressions on two sides, pair by pair.
    pub fn translate_pairs<'e>(
        &mut self,
        (first, first_side): (impl IntoIterator<Item = &'e Expr>, Side),
        (second, second_side): (impl IntoIterator<Item = &'e Expr>, Side),
    ) -> Vec<(Affine, Affine)> {
        first
            .into_iter()
            .zip(second)
            .map(|(a, b)| (self.translate_value(a, first_side), self.translate_value(b, second_side)))
            .collect()
    }

    /// The affine form of `expr` on `side`. Adds unknowns for its atoms as needed.
    pub fn translate_value(&mut self, expr: &Expr, side: Side) -> Affine {
        self.translate_linear(&Linear::from_expr(expr), side)
    }

    fn translate_linear(&mut self, linear: &Linear, side: Side) -> Affine {
        let constant = Affine::from(i128::from(linear.constant));
        linear
            .terms
            .iter()
            .fold(constant, |sum, (atom, factor)| sum + self.translate_atom(atom, side) * i128::from(*factor))
    }

    fn translate_atom(&mut self, atom: &Expr, side: Side) -> Affine {
        match atom.kind() {
            ExprKind::Binary(op @ (BinaryOp::FloorMod | BinaryOp::Rem), dividend, divisor)
                if let Some(constant @ 1..) = divisor.as_int() =>
            {
                let division = if *op == BinaryOp::Rem { BinaryOp::Div } else { BinaryOp::FloorDiv };
                let quotient = Expr::binary(division, dividend.clone(), divisor.clone());
                return self.translate_value(dividend, side)
                    - self.translate_value(&quotient, side) * i128::from(constant);
            }
            _ => {}
        }
        let key = (atom.clone(), if self.facts.is_invariant(atom) { SHARED } else { side });
        if let Some(index) = self.unknowns.get_index_of(&key) {
            return Affine::variable(index);
        }
        let exact = key.1 == SHARED && self.facts.is_static(atom) || matches!(atom.kind(), ExprKind::Iname(_));
        let index = self.unknowns.insert_full(key, exact).0;
        let unknown = Affine::variable(index);
        match self.build_definition(atom, &unknown, side) {
            Some(definition) => {
                self.unknowns[index] = true;
                self.require(definition);
            }
            None => self.relate_nonlinear(atom, &unknown, side),
        }
        unknown
    }

    /// The constraints that define a piecewise affine atom.
    fn build_definition(&mut self, atom: &Expr, unknown: &Affine, side: Side) -> Option<Formula> {
        let either = |test: Formula, if_true: Formula, if_false: Formula| {
            Formula::any([Formula::all([test.clone(), if_true]), Formula::all([test.negated(), if_false])])
        };
        let floor = |quotient: Affine, dividend: Affine, divisor: i64| {
            let product = quotient * divisor.into();
            Formula::all([
                Formula::at_most(&product, &dividend),
                Formula::less(dividend, product + i128::from(divisor)),
            ])
        };
        match atom.kind() {
            ExprKind::Binary(BinaryOp::FloorDiv, dividend, divisor) if let Some(divisor @ 1..) = divisor.as_int() => {
                Some(floor(unknown.clone(), self.translate_value(dividend, side), divisor))
            }
            ExprKind::Binary(BinaryOp::Div, dividend, divisor) if let Some(divisor @ 1..) = divisor.as_int() => {
                let dividend = self.translate_value(dividend, side);
                let downwards = floor(unknown.clone(), dividend.clone(), divisor);
                Some(either(Formula::at_most(0, &dividend), downwards, floor(-unknown.clone(), -dividend, divisor)))
            }
            ExprKind::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) => {
                let sign = if *op == BinaryOp::Min { 1 } else { -1 };
                let differences = [a, b].map(|operand| (self.translate_value(operand, side) - unknown) * sign);
                let reached = Formula::any(differences.iter().map(|difference| Formula::equal(difference, 0)));
                Some(Formula::all(
                    differences.map(|difference| Formula::at_most(0, difference)).into_iter().chain([reached]),
                ))
            }
            ExprKind::Cast(inner)
                if let Some(array_ref) = inner.as_load()
                    && let Some(table) = self.facts.get_table(&array_ref.variable) =>
            {
                let subscript = self.translate_value(&array_ref.subscripts[0], side);
                let entry = |(index, value): (i128, &Value)| {
                    Formula::all([
                        Formula::equal(&subscript, index),
                        Formula::equal(unknown, i128::from(value.as_int())),
                    ])
                };
                // A load under a condition may have a subscript outside the table, where it is not evaluated.
                let outside = [Formula::less(&subscript, 0), Formula::at_most(table.len() as i128, &subscript)];
                Some(Formula::any((0..).zip(table).map(entry).chain(outside)))
            }
            ExprKind::Select(test, if_true, if_false) if atom.ty().is_integer() => {
                let [if_true, if_false] =
                    [if_true, if_false].map(|choice| Formula::equal(unknown, self.translate_value(choice, side)));
                Some(either(self.translate_condition(test, side), if_true, if_false))
            }
            ExprKind::Cast(inner) if matches!(inner.kind(), ExprKind::Select(..)) && inner.ty() == Type::I32 => {
                self.build_definition(inner, unknown, side)
            }
            _ => None,
        }
    }

    /// Adds the linear constraints that relate a product with a parameter, or a division by one, to its counterparts on
    /// other sides.
    fn relate_nonlinear(&mut self, atom: &Expr, unknown: &Affine, side: Side) {
        let ExprKind::Binary(op, left, right) = atom.kind() else { return };
        let swapped = *op == BinaryOp::Mul && self.facts.is_invariant(left);
        let (operand, size) = if swapped { (right, left) } else { (left, right) };
        let relevant =
            matches!(op, BinaryOp::Mul | BinaryOp::FloorDiv | BinaryOp::FloorMod) && atom.ty() == Type::Index;
        if !relevant || !self.facts.is_invariant(size) || self.facts.is_invariant(operand) {
            return;
        }
        let is_peer = |other: &Expr| matches!(other.kind(), ExprKind::Binary(other_op, a, b) if other_op == op && (b == size || *op == BinaryOp::Mul && a == size));
        let peers: Vec<_> = self
            .unknowns
            .keys()
            .enumerate()
            .filter(|(_, (other, other_side))| {
                *other_side != SHARED && is_peer(other) && (other, *other_side) != (atom, side)
            })
            .map(|(index, key)| (Affine::variable(index), key.clone()))
            .collect();
        let (x, d) = (self.translate_value(operand, side), self.translate_value(size, side));
        let quotient = |dividend: &Expr| dividend.clone().floor_div(size);
        let mut axioms = vec![];
        if *op == BinaryOp::FloorMod {
            self.translate_value(&quotient(operand), side);
            axioms.push(Formula::all([Formula::at_most(0, unknown), Formula::less(unknown, &d)]));
        }
        for (peer, (other, other_side)) in peers {
            let other_operand = other.operands().into_iter().find(|subexpr| *subexpr != size).unwrap_or(size).clone();
            let (dx, dy) = (x.clone() - self.translate_value(&other_operand, other_side), unknown.clone() - peer);
            let same = |a: &Affine, b: Affine| Formula::all([Formula::equal(a, 0), Formula::equal(b, 0)]);
            match op {
                BinaryOp::Mul => {
                    let sign_cases = [(1, 1), (1, -1), (-1, 1), (-1, -1)].map(|(along, sign)| {
                        let (dx, d, dy) = (dx.clone() * along, d.clone() * sign, dy.clone() * (along * sign));
                        Formula::all([Formula::less(0, dx), Formula::less(0, &d), Formula::at_most(d, dy)])
                    });
                    self.require(Formula::any([same(&dx, dy.clone()), same(&d, dy)].into_iter().chain(sign_cases)));
                }
                BinaryOp::FloorMod => {
                    let dq = self.translate_value(&quotient(operand), side)
                        - self.translate_value(&quotient(&other_operand), other_side);
                    axioms.push(Formula::any([Formula::equal(dq, 0).negated(), Formula::equal(dx, dy)]));
                }
                _ => axioms.extend([1, -1].map(|sign| {
                    Formula::any([Formula::at_most(dy.clone() * sign, 0), Formula::less(0, dx.clone() * sign)])
                })),
            }
        }
        self.require(Formula::any([Formula::at_most(d, 0), Formula::all(axioms)]));
    }

    /// The formula for `condition` on `side`. Adds unknowns for its atoms as needed.
    pub fn translate_condition(&mut self, condition: &Expr, side: Side) -> Formula {
        use BinaryOp::*;
        match condition.kind() {
            ExprKind::Const(value) => Formula::constant(value.as_bool()),
            ExprKind::Unary(UnaryOp::Not, inner) => self.translate_condition(inner, side).negated(),
            ExprKind::Cast(inner) if matches!(inner.ty(), Type::Logical(_)) => self.translate_condition(inner, side),
            ExprKind::Binary(And, a, b) => Formula::all([a, b].map(|subexpr| self.translate_condition(subexpr, side))),
            ExprKind::Binary(Or, a, b) => Formula::any([a, b].map(|subexpr| self.translate_condition(subexpr, side))),
            ExprKind::Binary(op, a, b)
                if op.is_comparison()
                    && matches!(a.ty(), Type::Index | Type::Int(_))
                    && let Some(difference) = Linear::from_expr(a).add_scaled(&Linear::from_expr(b), -1) =>
            {
                match op {
                    Eq => Formula::equal(self.translate_linear(&difference, side), 0),
                    Ne => Formula::equal(self.translate_linear(&difference, side), 0).negated(),
                    Ge => self.at_least(&difference, 0, side),
                    Gt => self.at_least(&difference, 1, side),
                    Lt => self.at_least(&difference, 0, side).negated(),
                    _ => self.at_least(&difference, 1, side).negated(),
                }
            }
            _ => Formula::less(0, self.translate_atom(condition, side)),
        }
    }

    /// The formula `value >= bound`. A `min` or `max` in `value` is split into cases, which saves an unknown.
    fn at_least(&mut self, value: &Linear, bound: i128, side: Side) -> Formula {
        for (position, (atom, factor)) in value.terms.iter().enumerate() {
            let ExprKind::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) = atom.kind() else { continue };
            let mut rest = value.clone();
            rest.terms.remove(position);
            let [Some(a), Some(b)] =
                [a, b].map(|operand| rest.clone().add_scaled(&Linear::from_expr(operand), *factor))
            else {
                continue;
            };
            if value.terms.len() <= 4 {
                let both = [a, b].map(|case| self.at_least(&case, bound, side));
                return if (*op == BinaryOp::Min) == (*factor > 0) { Formula::all(both) } else { Formula::any(both) };
            }
        }
        Formula::at_most(bound, self.translate_linear(value, side))
    }

    /// A solution that also satisfies `extra`.
    pub fn solve(&self, extra: &Formula) -> Result<Option<Vec<i128>>> {
        if *extra == Formula::FALSE {
            return Ok(None);
        }
        Branch::from_formulas(self.constraints.iter().chain([extra])).solve()
    }

    /// Whether some solution also satisfies `extra`.
    pub fn is_feasible_with(&self, extra: &Formula) -> Result<bool> {
        Ok(self.solve(extra)?.is_some())
    }

    /// Whether a condition holds in every solution, on side 0.
    pub fn implies(&self, condition: &Expr) -> Result<bool> {
        let mut extended = self.clone();
        let negation = extended.translate_condition(condition, 0).negated();
        Ok(!extended.is_feasible_with(&negation)?)
    }

    /// A constant that an expression on side 0 never exceeds.
    pub fn upper_bound(&self, expr: &Expr) -> Result<Option<i64>> {
        if let Some(constant) = expr.as_int() {
            return Ok(Some(constant));
        }
        let mut extended = self.clone();
        let objective = extended.translate_value(expr, 0);
        let bound = Branch::from_formulas(&extended.constraints).polyhedron.maximum(&objective)?;
        Ok(bound.and_then(|bound| bound.try_into().ok()))
    }

    /// Whether every solution corresponds to an execution: no unknown represents data or a non-affine value.
    pub fn is_exact(&self) -> bool {
        self.unknowns.values().all(|exact| *exact)
    }

    /// The value of an expression in a solution.
    pub fn evaluate_at(&self, expr: &Expr, side: Side, point: &[i128]) -> Option<i64> {
        let leaf = |subexpr: &Expr| {
            let keys = [side, SHARED].map(|side| (subexpr.cast(Type::Index), side));
            let index = keys.iter().find_map(|key| self.unknowns.get_index_of(key))?;
            Some(Value::Int(point.get(index).map_or(Ok(0), |value| i64::try_from(*value)).ok()?))
        };
        evaluate(expr, &leaf).map(Value::as_int)
    }

    /// The values of the size parameters at the solution `point`.
    pub fn get_parameter_values(&self, point: &[i128]) -> Vec<(Expr, i128)> {
        let is_size = |(atom, side): &(Expr, Side)| *side == SHARED && atom.ty() == Type::Index && is_leaf(atom);
        let values = self.unknowns.keys().zip(point.iter().copied().chain(std::iter::repeat(0)));
        values.filter(|(key, _)| is_size(key)).map(|((atom, _), value)| (atom.clone(), value)).collect()
    }

    /// The indices and atoms of the unknowns that a projection retains: the parameters, the inames of side 0 selected
    /// by `keep`, and functions of those alone.
    fn select_retained_unknowns(&self, keep: &dyn Fn(&str) -> bool) -> (Vec<usize>, Vec<Expr>) {
        let is_dropped = |subexpr: &Expr| match subexpr.kind() {
            ExprKind::Iname(name) => !keep(name),
            kind => matches!(kind, ExprKind::GroupId(_) | ExprKind::LocalId(_)),
        };
        let is_kept = |(atom, side): &(Expr, Side)| match atom.kind() {
            ExprKind::Iname(name) => *side == 0 && keep(name),
            _ => [0, SHARED].contains(side) && self.facts.is_static(atom) && !atom.any(&is_dropped),
        };
        self.unknowns
            .keys()
            .enumerate()
            .filter(|(_, key)| is_kept(key))
            .map(|(index, (atom, _))| (index, atom.clone()))
            .unzip()
    }

    /// The condition on the parameters and on the inames of side 0 selected by `keep` under which a solution exists.
    pub fn project(&self, keep: &dyn Fn(&str) -> bool) -> Result<Expr> {
        let (indices, atoms) = self.select_retained_unknowns(keep);
        let mut cases: Vec<Expr> = vec![];
        for case in Branch::from_formulas(&self.constraints).enumerate_polyhedra()? {
            for Piece { quotients, constraints } in case.project(&indices)? {
                let mut atoms = atoms.clone();
                for (numerator, denominator) in quotients {
                    atoms.push(to_linear(&numerator, &atoms).to_expr().floor_div(denominator as i64));
                }
                let case = Expr::all(to_conditions(&constraints, &atoms));
                if !cases.contains(&case) {
                    cases.push(case);
                }
            }
        }
        // Builds a balanced tree, since a long chain of cases would overflow the stack in recursive traversals.
        while cases.len() > 1 {
            cases = cases.chunks(2).flat_map(|pair| pair.iter().cloned().reduce(Expr::or)).collect();
        }
        Ok(cases.pop().unwrap_or(Expr::bool(false)))
    }

    /// An over-approximation of `project` as a conjunction of affine conditions.
    pub fn project_approximately(&self, keep: &dyn Fn(&str) -> bool) -> Result<Vec<Expr>> {
        let (indices, atoms) = self.select_retained_unknowns(keep);
        let shadow = Branch::from_formulas(&self.constraints).polyhedron.shadow(&indices)?;
        Ok(shadow.map_or(vec![Expr::bool(false)], |shadow| to_conditions(&shadow, &atoms)))
    }
}

fn is_leaf(atom: &Expr) -> bool {
    match atom.kind() {
        ExprKind::Cast(inner) => is_leaf(inner),
        kind => matches!(kind, ExprKind::Load(_)),
    }
}

fn to_linear(row: &Affine, atoms: &[Expr]) -> Linear {
    let to_integer = |atom: &Expr| {
        if atom.ty().is_integer() { atom.clone() } else { Expr::select(atom.clone(), 1.into(), 0.into()) }
    };
    let terms = atoms.iter().enumerate().map(|(index, atom)| (to_integer(atom), row.coefficient(index) as i64));
    Linear { terms: terms.filter(|(_, factor)| *factor != 0).collect(), constant: row.constant() as i64 }
}

fn to_conditions(polyhedron: &Polyhedron, atoms: &[Expr]) -> Vec<Expr> {
    let compare = |op, row: &Affine| to_linear(row, atoms).compare_with_zero(op);
    let equalities = polyhedron.equalities.iter().map(|row| compare(BinaryOp::Eq, row));
    equalities.chain(polyhedron.inequalities.iter().map(|row| compare(BinaryOp::Ge, row))).collect()
}
