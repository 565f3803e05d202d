//! The element types of sparse matrices.

use std::fmt::Debug;

use num_complex::{Complex, Complex64};
use num_traits::NumAssign;

use crate::runtime::Element;

/// `f32`, `f64`, `Complex32` or `Complex64`.
pub trait Scalar: Element + bytemuck::Pod + NumAssign + Debug + Send + Sync {
    /// The Fortran kind: the size in bytes of one real component.
    const KIND: u8;
    /// Whether the type is complex.
    const IS_COMPLEX: bool;

    /// Converts to `Complex64` without loss.
    fn widened(self) -> Complex64;

    /// Rounds `value` to this type. A real type discards the imaginary part.
    fn narrowed(value: Complex64) -> Self;
}

macro_rules! scalars {
    ($($real:ty),*) => {$(
        impl Scalar for $real {
            const KIND: u8 = size_of::<$real>() as u8;
            const IS_COMPLEX: bool = false;

            fn widened(self) -> Complex64 {
                f64::from(self).into()
            }

            fn narrowed(value: Complex64) -> Self {
                value.re as $real
            }
        }

        impl Scalar for Complex<$real> {
            const KIND: u8 = size_of::<$real>() as u8;
            const IS_COMPLEX: bool = true;

            fn widened(self) -> Complex64 {
                Complex64::new(self.re.into(), self.im.into())
            }

            fn narrowed(value: Complex64) -> Self {
                Self::new(value.re as $real, value.im as $real)
            }
        }
    )*};
}

scalars!(f32, f64);
