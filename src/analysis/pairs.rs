//! Reduces the number of dependence queries: most pairs of accesses are trivially disjoint or equivalent to another
//! pair.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Access, Reduction};
use crate::ir::{Expr, Ref};

/// The properties of an access that determine its conflicts, except its timestamp and its index among sibling
/// statements.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct AccessClassKey<'a> {
    parent: &'a [usize],
    array_ref: &'a Ref,
    is_write: bool,
    control_depth: Option<usize>,
    reduction: Option<Reduction>,
    assertions: Vec<(usize, &'a [Expr])>,
    live_range: u32,
    version: &'a [Expr],
}

impl Access<'_> {
    pub(crate) fn get_class_key(&self) -> AccessClassKey<'_> {
        AccessClassKey {
            parent: &self.cursor.path[..self.cursor.ancestors.len()],
            array_ref: &self.array_ref,
            is_write: self.is_write,
            control_depth: self.control_depth,
            reduction: self.reduction,
            assertions: self
                .cursor
                .statement
                .independence_assertions
                .iter()
                .map(|assertion| (assertion.id, &assertion.loops[..]))
                .collect(),
            live_range: self.live_range(),
            version: self.version(),
        }
    }
}

/// Groups the indices of `keys` by key, in order of first occurrence.
pub fn group_indices_by_key<K: Eq + std::hash::Hash>(
    keys: impl Iterator<Item = K>,
) -> IndexMap<K, Vec<usize>, FxBuildHasher> {
    let mut classes: IndexMap<K, Vec<usize>, _> = IndexMap::default();
    keys.enumerate().for_each(|(index, key)| classes.entry(key).or_default().push(index));
    classes
}

/// The sorted index pairs of `accesses`, all to one variable, that include a write. Omits pairs with different constant
/// subscripts along the axis that has the most distinct constants.
pub fn list_candidate_pairs<'a>(accesses: &'a [&Access]) -> impl Iterator<Item = (usize, usize)> + 'a {
    let constant = |access: &Access, axis: usize| access.array_ref.subscripts.get(axis)?.as_int();
    let count_constants =
        |axis: &usize| accesses.iter().map(|access| constant(access, *axis)).collect::<FxHashSet<_>>().len();
    let rank = accesses.first().map_or(0, |access| access.array_ref.subscripts.len());
    let axis = (0..rank).max_by_key(count_constants).unwrap_or(0);
    let by_constant = group_indices_by_key(accesses.iter().map(|access| constant(access, axis)));
    accesses.iter().enumerate().flat_map(move |(first, access)| {
        let mut second_indices: Vec<usize> = match constant(access, axis) {
            None => (0..accesses.len()).collect(),
            key => [key, None].iter().filter_map(|key| by_constant.get(key)).flatten().copied().collect(),
        };
        second_indices.retain(|second| access.is_write || accesses[*second].is_write);
        second_indices.sort();
        second_indices.into_iter().map(move |second| (first, second))
    })
}
