//! Boolean combinations of affine constraints, and the search for their solutions.

use crate::diag::{Error, ErrorKind, Result};
use crate::poly::{Affine, Polyhedron};

/// The maximum number of polyhedra that one query may examine.
const MAX_BRANCH_COUNT: usize = 20_000;

/// A quantifier-free formula over affine constraints, in negation normal form.
#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    /// The expression equals zero.
    Zero(Affine),
    /// The expression is at least zero.
    NotNegative(Affine),
    /// A conjunction.
    All(Vec<Formula>),
    /// A disjunction.
    Any(Vec<Formula>),
}

impl Formula {
    /// The empty conjunction.
    pub const TRUE: Formula = Formula::All(Vec::new());
    /// The empty disjunction.
    pub const FALSE: Formula = Formula::Any(Vec::new());

    /// `TRUE` or `FALSE`, according to `value`.
    pub fn constant(value: bool) -> Self {
        if value { Self::TRUE } else { Self::FALSE }
    }

    /// `a == b`.
    pub fn equal(a: impl Into<Affine>, b: impl Into<Affine>) -> Self {
        let difference = a.into() - b;
        difference.as_constant().map_or(Formula::Zero(difference), |difference| Self::constant(difference == 0))
    }

    /// `a <= b`.
    pub fn at_most(a: impl Into<Affine>, b: impl Into<Affine>) -> Self {
        let difference = b.into() - a;
        difference.as_constant().map_or(Formula::NotNegative(difference), |difference| Self::constant(difference >= 0))
    }

    /// `a < b`.
    pub fn less(a: impl Into<Affine>, b: impl Into<Affine>) -> Self {
        Self::at_most(a.into() + 1, b)
    }

    /// The flattened conjunction of `parts`.
    pub fn all(parts: impl IntoIterator<Item = Formula>) -> Self {
        let mut operands = vec![];
        for part in parts {
            match part {
                Formula::All(inner) => operands.extend(inner),
                _ if part == Self::FALSE => return part,
                _ => operands.push(part),
            }
        }
        if operands.len() == 1 { operands.remove(0) } else { Formula::All(operands) }
    }

    /// The flattened disjunction of `parts`.
    pub fn any(parts: impl IntoIterator<Item = Formula>) -> Self {
        let mut operands = vec![];
        for part in parts {
            match part {
                Formula::Any(inner) => operands.extend(inner),
                _ if part == Self::TRUE => return part,
                _ => operands.push(part),
            }
        }
        if operands.len() == 1 { operands.remove(0) } else { Formula::Any(operands) }
    }

    /// The two values of every pair are equal.
    pub fn all_equal(pairs: &[(Affine, Affine)]) -> Self {
        Self::all(pairs.iter().map(|(a, b)| Self::equal(a, b)))
    }

    /// The first values of `pairs` are lexicographically less than the second values, or equal to them if
    /// `allows_equal`.
    pub fn precedes(pairs: &[(Affine, Affine)], allows_equal: bool) -> Self {
        pairs.iter().rev().fold(Self::constant(allows_equal), |rest, (a, b)| match rest {
            _ if rest == Self::TRUE => Self::at_most(a, b),
            _ => Self::any([Self::less(a, b), Self::all([Self::equal(a, b), rest])]),
        })
    }

    /// The negation, in negation normal form.
    pub fn negated(self) -> Self {
        match self {
            Formula::Zero(value) => Self::any([Self::less(&value, 0), Self::less(0, value)]),
            Formula::NotNegative(value) => Self::less(value, 0),
            Formula::All(parts) => Self::any(parts.into_iter().map(Self::negated)),
            Formula::Any(parts) => Self::all(parts.into_iter().map(Self::negated)),
        }
    }

    fn holds_at(&self, point: &[i128]) -> bool {
        match self {
            Formula::Zero(value) => value.at(point) == 0,
            Formula::NotNegative(value) => value.at(point) >= 0,
            Formula::All(parts) => parts.iter().all(|part| part.holds_at(point)),
            Formula::Any(parts) => parts.iter().any(|part| part.holds_at(point)),
        }
    }
}

/// A conjunction of affine constraints and of disjunctions that have not been split yet.
#[derive(Clone, Default)]
pub(super) struct Branch<'a> {
    pub polyhedron: Polyhedron,
    disjunctions: Vec<&'a [Formula]>,
}

impl<'a> Branch<'a> {
    pub fn from_formulas(formulas: impl IntoIterator<Item = &'a Formula>) -> Self {
        let mut branch = Self::default();
        formulas.into_iter().for_each(|formula| branch.add(formula));
        branch
    }

    fn add(&mut self, formula: &'a Formula) {
        let push_new = |rows: &mut Vec<Affine>, row: &Affine| {
            if !rows.contains(row) {
                rows.push(row.clone());
            }
        };
        match formula {
            Formula::Zero(value) => push_new(&mut self.polyhedron.equalities, value),
            Formula::NotNegative(value) => push_new(&mut self.polyhedron.inequalities, value),
            Formula::All(parts) => parts.iter().for_each(|part| self.add(part)),
            Formula::Any(parts) if parts.is_empty() => self.polyhedron.equalities.push(1.into()),
            Formula::Any(parts) => self.disjunctions.push(parts),
        }
    }

    /// Searches depth first. `select_disjunction` receives each non-empty branch with one of its points, and returns
    /// the index of the disjunction to split. If it returns `None`, the branch goes to `visit_leaf`, which returns true
    /// to stop.
    fn search(
        self,
        select_disjunction: impl Fn(&Branch, &[i128]) -> Option<usize>,
        mut visit_leaf: impl FnMut(Polyhedron, Vec<i128>) -> bool,
    ) -> Result<()> {
        let mut worklist = vec![self];
        for _ in 0..MAX_BRANCH_COUNT {
            let Some(mut branch) = worklist.pop() else { return Ok(()) };
            let Some(point) = branch.polyhedron.sample()? else { continue };
            match select_disjunction(&branch, &point) {
                Some(index) => worklist.extend(branch.disjunctions.remove(index).iter().rev().map(|alternative| {
                    let mut child = branch.clone();
                    child.add(alternative);
                    child
                })),
                None if visit_leaf(branch.polyhedron, point) => return Ok(()),
                None => {}
            }
        }
        let message =
            format!("the conditions around a statement have too many cases to analyse (more than {MAX_BRANCH_COUNT})");
        Err(Error::new(ErrorKind::Limit, message))
    }

    /// Finds a solution. Only the disjunctions that a candidate point violates are split.
    pub fn solve(self) -> Result<Option<Vec<i128>>> {
        let mut solution = None;
        let find_violated = |branch: &Branch, point: &[i128]| {
            branch.disjunctions.iter().rposition(|disjunction| !disjunction.iter().any(|part| part.holds_at(point)))
        };
        self.search(find_violated, |_, point| {
            solution = Some(point);
            true
        })?;
        Ok(solution)
    }

    /// Non-empty polyhedra whose union is the set of solutions.
    pub fn enumerate_polyhedra(self) -> Result<Vec<Polyhedron>> {
        let mut cases = vec![];
        self.search(
            |branch, _| branch.disjunctions.len().checked_sub(1),
            |case, _| {
                cases.push(case);
                false
            },
        )?;
        Ok(cases)
    }
}
