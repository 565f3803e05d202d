//! Integer points of polyhedra. The only user of isl.
//!
//! Queries and results are plain Rust data, so no isl object outlives a call.

mod affine;
mod isl;

use std::cell::RefCell;

use rustc_hash::FxHashMap;

pub use affine::Affine;

use crate::diag::Result;

/// The integer points at which every equality is zero and no inequality is negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Polyhedron {
    pub equalities: Vec<Affine>,
    pub inequalities: Vec<Affine>,
}

/// Part of a projection. Its variables are the kept ones, in the order given, then one for each quotient.
#[derive(Clone, Debug)]
pub struct Piece {
    /// Each is the floor of a numerator, over earlier variables, and a denominator.
    pub quotients: Vec<(Affine, i128)>,
    pub constraints: Polyhedron,
}

/// The cache is cleared at this size, which bounds the memory of a long-lived thread.
const MAX_CACHED_SAMPLES: usize = 20_000;

thread_local! {
    static SAMPLE_CACHE: RefCell<FxHashMap<Polyhedron, Option<Vec<i128>>>> = RefCell::default();
}

/// Empties the cache of this thread, so that a timing includes the cost of its queries.
pub(crate) fn clear_sample_cache() {
    SAMPLE_CACHE.take();
}

impl Polyhedron {
    fn width(&self) -> usize {
        self.equalities.iter().chain(&self.inequalities).map(Affine::width).max().unwrap_or(0)
    }

    /// Some point, or `None` when there is none. Coordinates past the end are zero.
    pub fn sample(&self) -> Result<Option<Vec<i128>>> {
        let constants = |rows: &'_ [Affine]| rows.iter().filter_map(Affine::as_constant).collect::<Vec<_>>();
        if constants(&self.equalities).iter().any(|value| *value != 0)
            || constants(&self.inequalities).iter().any(|value| *value < 0)
        {
            return Ok(None);
        }
        if let Some(cached) = SAMPLE_CACHE.with_borrow(|samples| samples.get(self).cloned()) {
            return Ok(cached);
        }
        let point = isl::sample(self, self.width())?;
        SAMPLE_CACHE.with_borrow_mut(|samples| {
            if samples.len() >= MAX_CACHED_SAMPLES {
                samples.clear();
            }
            samples.insert(self.clone(), point.clone());
        });
        Ok(point)
    }

    /// The greatest value of `objective`, or `None` when there is no point or no bound.
    pub fn maximum(&self, objective: &Affine) -> Result<Option<i128>> {
        let result = self.width().max(objective.width());
        let mut extended = self.clone();
        extended.equalities.push(objective.clone() - Affine::variable(result));
        isl::maximum(&extended, result)
    }

    /// The values of the kept variables for which the others have a solution.
    pub fn project(&self, kept: &[usize]) -> Result<Vec<Piece>> {
        let (moved, width) = self.move_variables_first(kept);
        isl::project(&moved, width, kept.len(), true)
    }

    /// A polyhedron that contains the projection, or `None` when that is empty.
    pub fn shadow(&self, kept: &[usize]) -> Result<Option<Polyhedron>> {
        let (moved, width) = self.move_variables_first(kept);
        Ok(isl::project(&moved, width, kept.len(), false)?.pop().map(|piece| piece.constraints))
    }

    fn move_variables_first(&self, first: &[usize]) -> (Polyhedron, usize) {
        let order: Vec<usize> =
            first.iter().copied().chain((0..self.width()).filter(|index| !first.contains(index))).collect();
        let reorder = |rows: &[Affine]| {
            let reordered =
                |row: &Affine| Affine::new(row.constant(), order.iter().map(|index| row.coefficient(*index)).collect());
            rows.iter().map(reordered).collect()
        };
        (Polyhedron { equalities: reorder(&self.equalities), inequalities: reorder(&self.inequalities) }, order.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// x = 2y and 1 <= x <= 7
    fn build_even_numbers() -> Polyhedron {
        let inequalities = vec![Affine::new(-1, vec![1]), Affine::new(7, vec![-1])];
        Polyhedron { equalities: vec![Affine::new(0, vec![1, -2])], inequalities }
    }

    #[test]
    fn queries_consider_only_integer_points() {
        let mut set = build_even_numbers();
        assert_eq!(set.maximum(&Affine::variable(0)).unwrap(), Some(6));
        assert_eq!(set.sample().unwrap().unwrap()[0] % 2, 0);
        set.inequalities.push(Affine::new(-7, vec![1]));
        assert_eq!(set.sample().unwrap(), None);
    }

    #[test]
    fn a_failed_query_is_an_error_and_does_not_affect_later_queries() {
        // x = 2^62 y and y = 8 has a solution, which does not fit 64 bits.
        let equalities = vec![Affine::new(0, vec![1, -(1 << 62)]), Affine::new(-8, vec![0, 1])];
        let overflowing = Polyhedron { equalities, inequalities: vec![] };
        assert!(overflowing.sample().is_err());
        assert_eq!(overflowing.maximum(&Affine::variable(0)).unwrap(), None);
        // A knapsack, on which the numbers grow so that an unscaled budget would take many minutes.
        let weights: Vec<i128> = (0..40).map(|index| 1_000_003 + index * index * 7919 % 1009).collect();
        let bounds =
            (0..40).flat_map(|index| [Affine::variable(index), Affine::new(1, vec![]) - Affine::variable(index)]);
        let knapsack =
            Polyhedron { equalities: vec![Affine::new(-20_010_061, weights)], inequalities: bounds.collect() };
        assert!(knapsack.project(&[0, 1, 2]).is_err());
        assert_eq!(build_even_numbers().maximum(&Affine::variable(0)).unwrap(), Some(6));
    }

    #[test]
    fn projection_keeps_the_stride() {
        let pieces = build_even_numbers().project(&[0]).unwrap();
        assert_eq!(pieces[0].quotients[0].1, 2);
        assert!(build_even_numbers().shadow(&[0]).unwrap().unwrap().equalities.is_empty());
    }
}
