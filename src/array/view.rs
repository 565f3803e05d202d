//! Strided views: the mapping from subscripts to memory offsets.

use ndarray::SliceInfoElem;
use smallvec::SmallVec;

use super::error::create_input_error;
use crate::diag::Result;

/// One entry for each axis.
pub(super) type Axes<T> = SmallVec<T, 4>;

/// The memory order of a contiguous array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Row-major: the last axis has stride 1.
    #[default]
    C,
    /// Column-major: the first axis has stride 1.
    Fortran,
}

/// The strides and the offset are in elements.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct View {
    pub shape: Axes<usize>,
    pub strides: Axes<isize>,
    pub offset: isize,
}

/// Returns the element count of `shape`, or an error if it exceeds 2^60.
pub(super) fn count_elements(shape: &[usize]) -> Result<usize> {
    let product = shape.iter().try_fold(1usize, |product, extent| product.checked_mul(*extent.max(&1)));
    match product.filter(|product| *product <= 1 << 60) {
        Some(_) => Ok(shape.iter().product()),
        None => Err(create_input_error(format!("an array of shape {shape:?} is too large to address"))),
    }
}

pub(super) fn check_axis(axis: usize, rank: usize) -> Result<()> {
    if axis < rank { Ok(()) } else { Err(create_input_error(format!("an array of rank {rank} has no axis {axis}"))) }
}

pub(super) fn check_permutation(axes: &[usize], rank: usize) -> Result<()> {
    if axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)) {
        return Ok(());
    }
    Err(create_input_error(format!("{axes:?} is not a permutation of {rank} axes")))
}

impl View {
    /// Creates a view that is contiguous in its first `rank` axes. A further axis holds the components of a short
    /// vector, with stride 1.
    pub fn dense(shape: &[usize], rank: usize, order: Order) -> Self {
        let mut strides: Axes<isize> = shape.iter().map(|_| 1).collect();
        let mut stride = shape[rank..].iter().product::<usize>() as isize;
        for position in 0..rank {
            let axis = if order == Order::C { rank - 1 - position } else { position };
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1) as isize);
        }
        Self { shape: shape.into(), strides, offset: 0 }
    }

    pub fn is_dense(&self, rank: usize, order: Order) -> bool {
        let dense = Self::dense(&self.shape, rank, order);
        self.shape.contains(&0)
            || (0..self.shape.len()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == dense.strides[axis])
    }

    /// Returns the memory order that the strides of the first `rank` axes approximate, if at least two extents exceed
    /// 1.
    pub fn infer_order(&self, rank: usize) -> Option<Order> {
        let mut strides = (0..rank).filter(|axis| self.shape[*axis] > 1).map(|axis| self.strides[axis].abs());
        Some(if strides.next()? < strides.next_back()? { Order::Fortran } else { Order::C })
    }

    /// Axis `k` of the result is axis `axes[k]` of this view. Later axes are unchanged.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        let order = || axes.iter().copied().chain(axes.len()..self.shape.len());
        Self {
            shape: order().map(|axis| self.shape[axis]).collect(),
            strides: order().map(|axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// Slices the first `rank` axes as ndarray does.
    pub fn sliced(&self, slices: &[SliceInfoElem], rank: usize) -> Result<Self> {
        let slice_rank = slices.iter().filter(|slice| !slice.is_new_axis()).count();
        if slice_rank != rank {
            return Err(create_input_error(format!(
                "a slice of {slice_rank} axes does not match an array of rank {rank}"
            )));
        }
        let mut view = Self { shape: Axes::new(), strides: Axes::new(), offset: self.offset };
        let mut axis = 0;
        for slice in slices {
            if slice.is_new_axis() {
                view.shape.push(1);
                view.strides.push(0);
                continue;
            }
            let (extent, stride) = (self.shape[axis] as isize, self.strides[axis]);
            let normalize_index = |index: isize| if index < 0 { index + extent } else { index };
            let check_index = |index: isize, last: isize| match normalize_index(index) {
                index if (0..=last).contains(&index) => Ok(index),
                _ => Err(create_input_error(format!("`{slice}` is outside axis {axis}, which has {extent} elements"))),
            };
            match *slice {
                SliceInfoElem::Slice { step: 0, .. } => {
                    return Err(create_input_error("a slice cannot have a step of zero"));
                }
                SliceInfoElem::Slice { start, end, step } => {
                    let (start, end) = (check_index(start, extent)?, check_index(end.unwrap_or(extent), extent)?);
                    let length = ((end - start).max(0) as usize).div_ceil(step.unsigned_abs());
                    view.offset += if length == 0 { 0 } else { stride * if step < 0 { end - 1 } else { start } };
                    view.shape.push(length);
                    view.strides.push(if length > 1 { stride * step } else { stride });
                }
                SliceInfoElem::Index(index) => view.offset += stride * check_index(index, extent - 1)?,
                SliceInfoElem::NewAxis => {}
            }
            axis += 1;
        }
        view.shape.extend(&self.shape[rank..]);
        view.strides.extend(&self.strides[rank..]);
        Ok(view)
    }
}
