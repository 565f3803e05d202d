//! Element types, and the traits that classify their operations.

use bytemuck::NoUninit;
use num_complex::{Complex32, Complex64};

use crate::ir::Value;
use crate::runtime::Element;

/// The element type of an array: a scalar, or a short vector such as `[f32; 4]`.
pub trait Item: NoUninit + Send + Sync {
    /// The component type of a short vector, or the type itself for a scalar.
    type Part: Scalar;
    /// The component count of a short vector. The components occupy a hidden last axis.
    const WIDTH: Option<usize>;

    #[doc(hidden)]
    fn parts(&self) -> &[Self::Part];
    #[doc(hidden)]
    fn decode(bytes: &[u8]) -> Self;
}

/// An integer, real, complex or Boolean type.
pub trait Scalar: Item<Part = Self> + Element {
    #[doc(hidden)]
    fn value(self) -> Value;
}

/// A type with arithmetic. Integers wrap around, and integer division truncates.
pub trait Number: Item {}
/// An integer or a real number.
pub trait Ordered: Number + Scalar {}
/// A type with `&`, `|`, `^` and `!`: an integer or `bool`.
pub trait Bits: Scalar {}
/// A signed or unsigned integer of 8 to 64 bits.
pub trait Integer: Ordered + Bits {}
/// A real or complex number.
pub trait Floating: Number + Scalar {}
/// `f32` or `f64`.
pub trait Real: Floating + Ordered {}
/// A number with an absolute value.
pub trait Magnitude: Number + Scalar {
    /// The component type of a complex number, otherwise the type itself.
    type Abs: Ordered;
}

macro_rules! scalars {
    ($($($rust:ty),*: $classes:tt = $value:expr;)*) => {$($(
        impl Item for $rust {
            type Part = Self;
            const WIDTH: Option<usize> = None;

            fn parts(&self) -> &[Self] {
                std::slice::from_ref(self)
            }

            fn decode(bytes: &[u8]) -> Self {
                Self::from_bytes(bytes)
            }
        }

        impl Scalar for $rust {
            fn value(self) -> Value {
                let value: fn(Self) -> Value = $value;
                value(self)
            }
        }

        scalars!(@classes $rust $classes);
    )*)*};
    (@classes $rust:ty [$($class:ident)*]) => { $(impl $class for $rust {})* };
}

scalars! {
    bool: [Bits] = Value::Bool;
    i8, i16, i32, u8, u16, u32: [Number Ordered Bits Integer] = |value| Value::Int(value.into());
    i64: [Number Ordered Bits Integer] = Value::Int;
    u64: [Number Ordered Bits Integer] = |value| Value::Int(value as i64);
    f32: [Number Ordered Floating Real] = |value| Value::Real(value.into());
    f64: [Number Ordered Floating Real] = Value::Real;
    Complex32: [Number Floating] = |value| Value::Complex(Complex64::new(value.re.into(), value.im.into()));
    Complex64: [Number Floating] = Value::Complex;
}

impl<T: Ordered> Magnitude for T {
    type Abs = T;
}

impl Magnitude for Complex32 {
    type Abs = f32;
}

impl Magnitude for Complex64 {
    type Abs = f64;
}

macro_rules! vectors {
    ($($width:literal)*) => {$(
        impl<T: Ordered + bytemuck::Pod> Item for [T; $width] {
            type Part = T;
            const WIDTH: Option<usize> = Some($width);

            fn parts(&self) -> &[T] {
                self
            }

            fn decode(bytes: &[u8]) -> Self {
                bytemuck::pod_read_unaligned(bytes)
            }
        }

        impl<T: Ordered + bytemuck::Pod> Number for [T; $width] {}
    )*};
}

vectors!(2 3 4 8 16);

/// Returns `axes` without the hidden component axis of a short vector.
pub(super) fn get_visible_axes<T: Item, A>(axes: &[A]) -> &[A] {
    &axes[..axes.len() - usize::from(T::WIDTH.is_some())]
}

/// Converts an integer of any type to `i128` without loss.
pub(super) fn to_i128<T: Scalar>(integer: T) -> i128 {
    match integer.value().as_int() {
        bits if T::TYPE == u64::TYPE => (bits as u64).into(),
        value => value.into(),
    }
}
