//! Large host allocations. They use huge pages, because page faults cost several times as much as a copy.

use rustix::mm::{Advice, madvise};

use super::error::create_environment_error;
use crate::diag::{Error, Result};

/// The size and alignment of a huge page on common processors.
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Allocates `count` zero bytes, whose pages are mapped on first write.
pub(super) fn allocate_zeroed(count: usize) -> Result<Vec<u8>> {
    bytemuck::allocation::try_zeroed_vec(count).map(with_huge_pages).map_err(|()| create_allocation_error(count))
}

/// Returns an empty vector with capacity for `count` elements.
pub fn allocate_with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(count).map_err(|_| create_allocation_error(count.saturating_mul(size_of::<T>())))?;
    Ok(with_huge_pages(elements))
}

fn create_allocation_error(bytes: usize) -> Error {
    create_environment_error(format!("cannot allocate {bytes} bytes of host memory"))
}

pub(super) fn with_huge_pages<T>(mut elements: Vec<T>) -> Vec<T> {
    let start = elements.as_mut_ptr().cast::<u8>();
    let alignment_offset = start.align_offset(HUGE_PAGE_BYTES);
    let bytes =
        (elements.capacity() * size_of::<T>()).saturating_sub(alignment_offset) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if bytes > HUGE_PAGE_BYTES {
        // SAFETY: the range lies within the vector's memory, and the advice changes no contents.
        unsafe { madvise(start.add(alignment_offset).cast(), bytes, Advice::LinuxHugepage) }.ok();
    }
    elements
}
