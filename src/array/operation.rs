//! Classifies forms by their loop structure.

use super::form::{Action, Form, Stride};
use crate::ir::Type;

/// A class of expressions whose kernels have the same loop structure. As in BLAS, `N` denotes a matrix in Fortran order
/// and `T` its transpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// Elementwise, in one loop.
    Axpy,
    /// Elementwise, in several loops.
    Ger,
    /// Reductions to scalars.
    Dot,
    /// Reductions along a strided axis, with results along the contiguous axis.
    GemvN,
    /// Reductions along the contiguous axis.
    GemvT,
    /// The matrix product `A B`.
    GemmNN,
    /// The matrix product `A B^T`.
    GemmNT,
    /// The matrix product `A^T B`.
    GemmTN,
    /// The matrix product `A^T B^T`.
    GemmTT,
    /// Prefix scans.
    Scan,
}

impl Operation {
    pub(super) fn of(form: &Form) -> Self {
        let outer_count = form.loops.iter().filter(|level| **level == 0).count();
        let varies = |strides: &[Stride], loop_index: usize| strides[loop_index] != Stride::Zero;
        // Whether the first operand that varies with the innermost loop and `outer_loop`, but not with `other`, is
        // contiguous in the innermost loop.
        let is_inner_contiguous = |outer_loop: usize, other: Option<usize>| {
            let mut operand_strides = form.operands.iter().map(|operand| &operand.strides);
            let last = form.loops.len() - 1;
            let matching_strides = operand_strides.find(|strides| {
                varies(strides, last)
                    && varies(strides, outer_loop)
                    && other.is_none_or(|other| !varies(strides, other))
            });
            matching_strides.map(|strides| strides[last] != Stride::Any)
        };
        match (outer_count, form.loops.len() - outer_count) {
            _ if form.values.iter().any(|value| value.action == Action::Carry) => Self::Scan,
            (0 | 1, 0) => Self::Axpy,
            (_, 0) => Self::Ger,
            (0, _) => Self::Dot,
            (2.., 1)
                if let Some(contiguity) = is_inner_contiguous(outer_count - 1, Some(outer_count - 2))
                    .zip(is_inner_contiguous(outer_count - 2, Some(outer_count - 1))) =>
            {
                match contiguity {
                    (false, true) => Self::GemmNN,
                    (false, false) => Self::GemmNT,
                    (true, true) => Self::GemmTN,
                    (true, false) => Self::GemmTT,
                }
            }
            _ if is_inner_contiguous(outer_count - 1, None) == Some(false) => Self::GemvN,
            _ => Self::GemvT,
        }
    }

    /// Returns the kernel name of this operation, which also identifies it in the tuning profile.
    pub(super) fn kernel_name(self, ty: Type) -> String {
        format!("array_{self:?}_{ty}").to_lowercase()
    }
}
