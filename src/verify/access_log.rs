//! Validates independence assertions against the accesses of an execution.

use rustc_hash::FxHashMap;

use crate::ir::Name;

/// One element in one execution of one asserted loop.
#[derive(PartialEq, Eq, Hash)]
pub struct ElementKey {
    pub assertion_id: usize,
    pub variable: Name,
    pub offset: usize,
    /// The counters of the enclosing loops, and the version and live range of the variable.
    pub context: Vec<i64>,
}

/// The first iteration that accesses an element, a second one if there is any, and whether any of them writes it.
struct ElementAccesses {
    first: i64,
    other: Option<i64>,
    written: bool,
}

#[derive(Default)]
pub struct AccessLog(FxHashMap<ElementKey, ElementAccesses>);

impl AccessLog {
    /// Records an access to `element` in `iteration`. Returns two iterations that violate the assertion, once they
    /// exist.
    pub fn record(&mut self, element: ElementKey, iteration: i64, writes: bool) -> Option<[i64; 2]> {
        let accesses =
            self.0.entry(element).or_insert(ElementAccesses { first: iteration, other: None, written: false });
        accesses.other = accesses.other.or(Some(iteration).filter(|iteration| *iteration != accesses.first));
        accesses.written |= writes;
        accesses.other.filter(|_| accesses.written).map(|other| [accesses.first, other])
    }
}
