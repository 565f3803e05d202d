//! Batches: simultaneous assignments, fused into as few kernels as their shapes allow.

use super::assignment::Assignment;
use super::element::Item;
use super::execute::{execute_assignments, plan_nests};
use super::expr::Expr;
use super::nest::Nest;
use super::stored::Array;
use crate::autoschedule::Choices;
use crate::diag::{Error, Result};

/// Simultaneous assignments: each expression reads the values that its arrays had when it was constructed. Assignments
/// of the same shape are fused with each other and with reductions over that shape.
#[derive(Default)]
#[must_use = "a batch does nothing until it is run"]
pub struct Batch {
    assignments: Vec<Assignment>,
    first_error: Option<Error>,
}

impl Batch {
    /// Creates an empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the assignment of `value` to `target`. The value is broadcast to the shape of `target`.
    pub fn assign<T: Item>(self, target: &Array<T>, value: impl Into<Expr<T>>) -> Self {
        self.push(value.into().node.and_then(|value| Assignment::new(&target.storage, target.view.clone(), value)))
    }

    pub(super) fn push(mut self, assignment: Result<Assignment>) -> Self {
        match assignment {
            Ok(assignment) => self.assignments.push(assignment),
            Err(error) => drop(self.first_error.get_or_insert(error)),
        }
        self
    }

    /// Enqueues the kernels. Where targets overlap, the later assignment takes effect.
    pub fn run(self) -> Result<()> {
        self.run_with(None)
    }

    pub(super) fn run_with(self, choices: Option<Choices>) -> Result<()> {
        self.first_error.map_or_else(|| execute_assignments(self.assignments, &choices), Err)
    }

    pub(super) fn into_nests(self) -> Result<Vec<Nest>> {
        self.first_error.map_or_else(|| plan_nests(&self.assignments, &None, &mut vec![]), Err)
    }
}

/// A tuple of expressions that are evaluated together.
pub trait Evaluate {
    /// The tuple of result arrays.
    type Arrays;

    /// Evaluates the expressions into new arrays.
    fn eval(self) -> Result<Self::Arrays>;
}

macro_rules! tuples {
    ($(($($ty:ident $index:tt),*))*) => {$(
        impl<$($ty: Item),*> Evaluate for ($(Expr<$ty>,)*) {
            type Arrays = ($(Array<$ty>,)*);

            fn eval(self) -> Result<Self::Arrays> {
                let arrays = ($(self.$index.empty_like()?,)*);
                Batch::new()$(.assign(&arrays.$index, self.$index))*.run()?;
                Ok(arrays)
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));
