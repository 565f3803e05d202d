//! Permuted and resized copies of host arrays.

use super::host_array::HostArray;
use super::strided_copy::{Axis, gather};
use crate::diag::Result;

impl HostArray {
    /// The array whose axis `k` is axis `axes[k]` of this one.
    pub(super) fn permuted(&self, axes: &[usize]) -> Result<Self> {
        let shape: Vec<usize> = axes.iter().map(|axis| self.shape()[*axis]).collect();
        if axes.iter().filter(|axis| self.shape()[**axis] != 1).is_sorted() {
            return self.clone().reshaped(&shape);
        }
        self.rearranged(&shape, axes)
    }

    /// Returns a copy that is truncated or zero-padded to `shape` along each axis.
    pub(super) fn resized(&self, shape: &[usize]) -> Result<Self> {
        self.rearranged(shape, &(0..shape.len()).collect::<Vec<_>>())
    }

    fn rearranged(&self, shape: &[usize], sources: &[usize]) -> Result<Self> {
        let mut result = Self::zeros(self.ty(), shape)?;
        let axis = |(position, &source): (usize, &usize)| Axis {
            count: shape[position].min(self.shape()[source]),
            to: shape[..position].iter().product(),
            from: self.shape()[..source].iter().product::<usize>() as isize,
        };
        let axes = sources.iter().enumerate().map(axis).collect();
        // SAFETY: `axes` addresses only elements of this array.
        unsafe { gather(result.bytes_mut(), self.bytes().as_ptr(), self.ty().bytes(), axes) };
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array3, s};

    use super::*;

    #[test]
    fn copies_agree_with_ndarray() {
        for shape in [(70, 3, 41), (1, 5000, 2), (4, 0, 3), (1, 9, 1)] {
            let array = Array3::from_shape_fn(shape, |(i, j, k)| (i + 100 * j + 7919 * k) as i16);
            for axes in [[2, 1, 0], [1, 2, 0], [0, 1, 2]] {
                assert_eq!(HostArray::from(&array).permuted(&axes).unwrap(), array.view().permuted_axes(axes).into());
            }
            for view in [array.view(), array.slice(s![..;-2, .., ..;3]), array.slice(s![..1, ..;-1, ..])] {
                assert_eq!(HostArray::from(view).to_ndarray::<i16>().unwrap(), view.into_dyn());
            }
            let mut padded = Array3::zeros((shape.0 + 2, shape.1 + 1, shape.2));
            padded.slice_mut(s![..shape.0, ..shape.1, ..]).assign(&array);
            assert_eq!(HostArray::from(&array).resized(padded.shape()).unwrap(), (&padded).into());
            assert_eq!(HostArray::from(&padded).resized(array.shape()).unwrap(), array.into());
        }
    }
}
