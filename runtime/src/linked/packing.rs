//! Arguments that Fortran copies into contiguous memory before the runtime sees them.

use std::cell::RefCell;
use std::ops::Range;

use crate::section::Section;

/// The caller's own memory behind an argument that Fortran passes as a contiguous copy.
pub struct PackedArgument {
    pub argument: usize,
    /// The components of one array of records share this, and are disjoint although their storage interleaves.
    pub origin: Option<usize>,
    pub storage: Section,
}

thread_local! {
    /// Those of this thread's next call.
    static PACKED_ARGUMENTS: RefCell<Vec<PackedArgument>> = const { RefCell::new(Vec::new()) };
}

fn compute_hull(first: Range<usize>, second: Range<usize>) -> Range<usize> {
    first.start.min(second.start)..first.end.max(second.end)
}

/// A second declaration for one argument extends its storage to the hull of both.
pub fn declare_packed_argument(packed: PackedArgument) {
    PACKED_ARGUMENTS.with_borrow_mut(|all| match all.iter_mut().find(|other| other.argument == packed.argument) {
        Some(earlier) => earlier.storage = compute_hull(earlier.storage.get_span(), packed.storage.get_span()).into(),
        None => all.push(packed),
    });
}

pub fn has_packed_arguments() -> bool {
    PACKED_ARGUMENTS.with_borrow(|all| !all.is_empty())
}

pub fn take_packed_arguments() -> Vec<PackedArgument> {
    PACKED_ARGUMENTS.take()
}
