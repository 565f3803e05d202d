//! Identifies the statements of a procedure that a kernel replaces, when it does not replace them all.

use super::Name;

/// Consecutive statements of one block, as preorder indices into the statements of their procedure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatementRange {
    /// The index of the first statement.
    pub first: usize,
    /// The index of the last statement, inclusive.
    pub last: usize,
}

impl StatementRange {
    /// The range that contains only the statement at `index`.
    pub fn from_index(index: usize) -> Self {
        Self { first: index, last: index }
    }
}

/// The part of a procedure that a kernel replaces.
#[derive(Clone, Debug)]
pub struct Region {
    /// The index of the procedure among the program units of `Interface::sources`.
    pub unit: usize,
    /// The replaced statements.
    pub statements: StatementRange,
    /// The array bounds that must be validated before each launch.
    pub declared_bounds: Vec<DeclaredBound>,
}

/// A bound of an array that the kernel computes from `expression`, whose variables may have changed since the
/// procedure fixed that bound. The kernel is valid only while the two are equal.
#[derive(Clone, Debug)]
pub struct DeclaredBound {
    /// The name of the array.
    pub array: Name,
    /// One-based.
    pub axis: usize,
    /// True for the upper bound, false for the lower.
    pub is_upper: bool,
    /// Fortran source text.
    pub expression: String,
}
