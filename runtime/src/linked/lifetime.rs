//! Noticing that the memory of a kept array is no longer that array's.
//!
//! A library's link flags wrap `free` and `realloc`, which cover allocatable and automatic arrays. An array on the stack
//! lives as long as the return address of its frame is in place.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock};

use crate::drivers::is_forked;
use crate::section::intersect_ranges;

/// A copy of the kept ranges for the allocator's wrappers, which may run while any other lock is held.
static KEPT_RANGES: RwLock<Vec<Range<usize>>> = RwLock::new(Vec::new());
/// The length of the shortest of them.
static MIN_KEPT_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

pub fn publish_kept_ranges(ranges: Vec<Range<usize>>) {
    MIN_KEPT_BYTES.store(ranges.iter().map(Range::len).min().unwrap_or(usize::MAX), Ordering::Relaxed);
    *KEPT_RANGES.write().unwrap_or_else(PoisonError::into_inner) = ranges;
}

pub fn has_kept_arrays() -> bool {
    MIN_KEPT_BYTES.load(Ordering::Relaxed) != usize::MAX
}

/// The allocator of the static archive. The wrappers ignore its blocks, since it runs while the runtime holds its locks.
pub struct RuntimeAllocator;

thread_local! {
    static IS_IN_RUNTIME_ALLOCATOR: Cell<bool> = const { Cell::new(false) };
}

fn run_unwatched<T>(call_allocator: impl FnOnce() -> T) -> T {
    // The compiler assumes that `free` reads no variable of the program.
    IS_IN_RUNTIME_ALLOCATOR.with(|flag| unsafe { flag.as_ptr().write_volatile(true) });
    let result = call_allocator();
    IS_IN_RUNTIME_ALLOCATOR.with(|flag| unsafe { flag.as_ptr().write_volatile(false) });
    result
}

// SAFETY: every method forwards to `System`.
unsafe impl GlobalAlloc for RuntimeAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        run_unwatched(|| unsafe { System.dealloc(block, layout) });
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        run_unwatched(|| unsafe { System.realloc(block, layout, bytes) })
    }
}

/// The range of a live heap block of the program, if it holds a kept array.
pub unsafe fn find_kept_block(block: *mut c_void) -> Option<Range<usize>> {
    let bytes =
        (has_kept_arrays() && !IS_IN_RUNTIME_ALLOCATOR.get()).then(|| unsafe { libc::malloc_usable_size(block) })?;
    let range = (bytes >= MIN_KEPT_BYTES.load(Ordering::Relaxed)).then(|| block as usize..block as usize + bytes)?;
    // In a child of `fork`, the thread that held the lock does not exist.
    let kept_ranges = if is_forked() { KEPT_RANGES.try_read().ok()? } else { KEPT_RANGES.read().ok()? };
    let index = kept_ranges.partition_point(|kept| kept.end <= range.start);
    intersect_ranges(kept_ranges.get(index)?, &range).map(|_| range)
}

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

/// The saved return address of a stack frame.
#[derive(Clone, Copy)]
pub struct ReturnSlot {
    slot_address: usize,
    return_address: usize,
}

struct FrameSearch {
    target: usize,
    /// The stack pointer of the frame that was visited last.
    frame_start: usize,
    result: Option<ReturnSlot>,
}

impl ReturnSlot {
    /// Of the frame of this thread that holds `address`, if there is one.
    pub fn find(address: usize) -> Option<Self> {
        const CONTINUE: c_int = 0;
        const STOP: c_int = 5;
        extern "C" fn visit_frame(context: *mut c_void, state: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes a live context, and the state that it was given.
            let (search, stack_pointer, return_address) =
                unsafe { (&mut *state.cast::<FrameSearch>(), _Unwind_GetCFA(context), _Unwind_GetIP(context)) };
            let callee_frame = std::mem::replace(&mut search.frame_start, stack_pointer)..stack_pointer;
            if stack_pointer <= search.target {
                return CONTINUE;
            }
            if callee_frame.contains(&search.target) {
                let slots = callee_frame
                    .step_by(size_of::<usize>())
                    .map(|slot_address| ReturnSlot { slot_address, return_address });
                // SAFETY: the slots lie in a live frame.
                let mut matches = slots.rev().filter(|slot| unsafe { slot.is_intact() });
                // On x86-64 it is the frame's last word. Elsewhere, a second match could be the true one.
                let is_last_word = |slot: &ReturnSlot| slot.slot_address + size_of::<usize>() == stack_pointer;
                search.result = matches.next().filter(|slot| is_last_word(slot) || matches.next().is_none());
            }
            STOP
        }
        let mut search = FrameSearch { target: address, frame_start: usize::MAX, result: None };
        // SAFETY: `search` outlives the walk.
        unsafe { _Unwind_Backtrace(visit_frame, (&raw mut search).cast()) };
        search.result
    }

    /// False once another call has reused the slot. The stack has to be mapped.
    pub unsafe fn is_intact(&self) -> bool {
        unsafe { (self.slot_address as *const usize).read_volatile() == self.return_address }
    }
}
