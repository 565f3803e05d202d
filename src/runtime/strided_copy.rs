//! Cache-blocked copies between strided views.

use bytemuck::NoUninit;
use ndarray::{ArrayView, Dimension};
use smallvec::SmallVec;

/// The source and destination of a block of this many elements fit in the L1 cache.
const BLOCK_ELEMENTS: usize = 1024;

/// One axis of a strided copy: its extent, its destination stride `to` and its source stride `from`.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub count: usize,
    pub to: usize,
    pub from: isize,
}

/// Copies a view of any strides in column-major order.
pub(super) fn pack<T: NoUninit, D: Dimension>(to: &mut [u8], view: &ArrayView<T, D>) {
    if let Some(elements) = view.t().to_slice() {
        return to.copy_from_slice(bytemuck::cast_slice(elements));
    }
    let (shape, strides) = (view.shape(), view.strides());
    let axis = |index: usize| Axis { count: shape[index], to: shape[..index].iter().product(), from: strides[index] };
    // SAFETY: the axes address exactly the view, whose elements have no uninitialized bytes.
    unsafe { gather(to, view.as_ptr().cast(), size_of::<T>(), (0..shape.len()).map(axis).collect()) }
}

type Axes = SmallVec<Axis, 8>;

/// Every element that `axes` addresses from the pointer `from` must be readable.
pub(super) unsafe fn gather(to: &mut [u8], from: *const u8, element_bytes: usize, axes: Axes) {
    unsafe {
        match element_bytes {
            _ if axes.iter().any(|axis| axis.count == 0) => {}
            1 => copy_in_blocks(to, from, axes),
            2 => copy_in_blocks::<[u8; 2]>(to.as_chunks_mut().0, from.cast(), axes),
            4 => copy_in_blocks::<[u8; 4]>(to.as_chunks_mut().0, from.cast(), axes),
            8 => copy_in_blocks::<[u8; 8]>(to.as_chunks_mut().0, from.cast(), axes),
            16 => copy_in_blocks::<[u8; 16]>(to.as_chunks_mut().0, from.cast(), axes),
            _ => unreachable!("no element has {element_bytes} bytes"),
        }
    }
}

/// Recursively halves the longest axis until the block has at most `BLOCK_ELEMENTS` elements.
unsafe fn copy_in_blocks<T: Copy>(to: &mut [T], from: *const T, mut axes: Axes) {
    axes.sort_unstable_by_key(|axis| axis.count);
    if axes.iter().map(|axis| axis.count).product::<usize>() <= BLOCK_ELEMENTS {
        return unsafe { copy_block(to, from, &axes) };
    }
    let (last, mut second) = (axes.len() - 1, axes.clone());
    let half = Axis { count: axes[last].count / 2, ..axes[last] };
    axes[last] = half;
    second[last].count -= half.count;
    unsafe {
        copy_in_blocks(to, from, axes);
        copy_in_blocks(&mut to[half.count * half.to..], from.offset(half.count as isize * half.from), second);
    }
}

unsafe fn copy_block<T: Copy>(to: &mut [T], from: *const T, axes: &[Axis]) {
    let source_pointer = |axis: &Axis, index: usize| unsafe { from.offset(index as isize * axis.from) };
    unsafe {
        match axes {
            [] => to[0] = *from,
            [axis] => (0..axis.count).for_each(|index| to[index * axis.to] = *source_pointer(axis, index)),
            [outer, inner @ ..] => {
                (0..outer.count)
                    .for_each(|index| copy_block(&mut to[index * outer.to..], source_pointer(outer, index), inner));
            }
        }
    }
}
