//! Elementwise operators and functions.

use std::ops;

use num_complex::{Complex, Complex32, Complex64};

use super::element::{Bits, Floating, Integer, Item, Magnitude, Number, Ordered, Real, Scalar};
use super::expr::Expr;
use super::graph::{Node, Op, check_broadcast};
use super::stored::{Array, shared_methods};
use super::view::{Axes, check_axis};
use crate::ir::{BinaryOp, Intrinsic, UnaryOp};
use crate::runtime::Element;

/// Maps a bitwise operator to its logical counterpart if `T` is `bool`.
fn to_logical_operator<T: Item>(op: BinaryOp) -> BinaryOp {
    match op {
        _ if T::Part::TYPE != bool::TYPE => op,
        BinaryOp::BitAnd => BinaryOp::And,
        BinaryOp::BitOr => BinaryOp::Or,
        _ => BinaryOp::Ne,
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident for $class:ident: $scalars:tt;)*) => {$(
        operators!(@each $operator $method $op $class: Expr<T>, &Expr<T>, Array<T>, &Array<T>);
        operators!(@scalars $operator $method $scalars);
    )*};
    (@each $operator:ident $method:ident $op:ident $class:ident: $($left:ty),*) => {$(
        impl<T: $class, R: Into<Expr<T>>> ops::$operator<R> for $left {
            type Output = Expr<T>;

            fn $method(self, other: R) -> Expr<T> {
                Expr::<T>::from(self).binary(Op::Binary(to_logical_operator::<T>(BinaryOp::$op)), other.into())
            }
        }
    )*};
    (@scalars $operator:ident $method:ident [$($scalar:ty),*]) => {$(
        operators!(@left $operator $method $scalar: Expr<$scalar>, &Expr<$scalar>, Array<$scalar>, &Array<$scalar>);
    )*};
    (@left $operator:ident $method:ident $scalar:ty: $($right:ty),*) => {$(
        impl ops::$operator<$right> for $scalar {
            type Output = Expr<$scalar>;

            fn $method(self, other: $right) -> Expr<$scalar> {
                ops::$operator::$method(Expr::<$scalar>::from(self), other)
            }
        }
    )*};
}

macro_rules! all_operators {
    ($($integer:ty),*) => {
        operators! {
            Add add Add for Number: [$($integer,)* f32, f64, Complex32, Complex64];
            Sub sub Sub for Number: [$($integer,)* f32, f64, Complex32, Complex64];
            Mul mul Mul for Number: [$($integer,)* f32, f64, Complex32, Complex64];
            Div div Div for Number: [$($integer,)* f32, f64, Complex32, Complex64];
            Rem rem Rem for Ordered: [$($integer,)* f32, f64];
            BitAnd bitand BitAnd for Bits: [$($integer,)* bool];
            BitOr bitor BitOr for Bits: [$($integer,)* bool];
            BitXor bitxor BitXor for Bits: [$($integer,)* bool];
        }
    };
}

all_operators!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! unary_operators {
    ($($operand:ty),*) => {$(
        impl<T: Number> ops::Neg for $operand {
            type Output = Expr<T>;

            fn neg(self) -> Expr<T> {
                Expr::<T>::from(self).unary(Op::Unary(UnaryOp::Neg))
            }
        }

        impl<T: Bits> ops::Not for $operand {
            type Output = Expr<T>;

            fn not(self) -> Expr<T> {
                Expr::<T>::from(self).unary(Op::Unary(if T::TYPE == bool::TYPE { UnaryOp::Not } else { UnaryOp::BitNot }))
            }
        }

        impl<T: Integer> ops::Shl<u32> for $operand {
            type Output = Expr<T>;

            fn shl(self, count: u32) -> Expr<T> {
                Expr::<T>::from(self).binary(Op::Binary(BinaryOp::ShiftLeft), Expr::<u32>::from(count.min(64)))
            }
        }

        impl<T: Integer> ops::Shr<u32> for $operand {
            type Output = Expr<T>;

            fn shr(self, count: u32) -> Expr<T> {
                let is_signed = matches!(T::TYPE, crate::ir::Type::Int(_));
                let op = if is_signed { BinaryOp::ShiftRightSigned } else { BinaryOp::ShiftRight };
                Expr::<T>::from(self).binary(Op::Binary(op), Expr::<u32>::from(count.min(64)))
            }
        }
    )*};
}

unary_operators!(Expr<T>, &Expr<T>, Array<T>, &Array<T>);

macro_rules! functions {
    ($($(#[$doc:meta])* $method:ident $function:ident),*) => {$(
        #[doc = concat!("Applies `", stringify!($method), "` to each element.")]
        $(#[$doc])*
        pub fn $method(&self) -> Expr<T> {
            self.lazy().unary(Op::Call(Intrinsic::$function))
        }
    )*};
}

macro_rules! binary_functions {
    ($result:ty: $($(#[$doc:meta])* $method:ident $op:expr),*) => {$(
        #[doc = concat!("Applies `", stringify!($method), "` to each pair of elements, with broadcasting.")]
        $(#[$doc])*
        pub fn $method(&self, other: impl Into<Expr<T>>) -> Expr<$result> {
            self.lazy().binary($op, other.into())
        }
    )*};
}

shared_methods! {
    impl[T: Scalar] T {
        binary_functions!(bool: equals Op::Binary(BinaryOp::Eq), differs Op::Binary(BinaryOp::Ne));
    }

    impl[T: Magnitude] T {
        binary_functions!(T: pow Op::Binary(BinaryOp::Pow));

        /// Raises to an integer power by repeated multiplication. Each `exponent` compiles a separate kernel.
        pub fn powi(&self, exponent: i32) -> Expr<T> {
            self.lazy().unary(Op::Power(exponent))
        }

        /// The absolute value of each element.
        pub fn abs(&self) -> Expr<T::Abs> {
            self.lazy().unary(Op::Call(Intrinsic::Abs))
        }
    }

    impl[T: Ordered] T {
        binary_functions!(bool: lt Op::Binary(BinaryOp::Lt), le Op::Binary(BinaryOp::Le), gt Op::Binary(BinaryOp::Gt), ge Op::Binary(BinaryOp::Ge));
        binary_functions!(T:
            /// Propagates NaN.
            minimum Op::Extreme(BinaryOp::Min),
            /// Propagates NaN.
            maximum Op::Extreme(BinaryOp::Max)
        );

        /// Selects `if_true` where the element is positive, and `if_false` elsewhere.
        pub fn if_positive<U: Item>(&self, if_true: impl Into<Expr<U>>, if_false: impl Into<Expr<U>>) -> Expr<U> {
            self.gt(T::decode(&[0; 8][..size_of::<T>()])).select(if_true, if_false)
        }
    }

    impl[T: Floating] T {
        functions!(sqrt Sqrt, exp Exp, ln Log, sin Sin, cos Cos, tan Tan, sinh Sinh, cosh Cosh, tanh Tanh, conj Conjugate);

        /// Whether each element is NaN.
        pub fn is_nan(&self) -> Expr<bool> {
            self.lazy().unary(Op::Call(Intrinsic::IsNan))
        }
    }

    impl[T: Floating + Magnitude] T {
        /// The real part of each element.
        pub fn re(&self) -> Expr<T::Abs> {
            self.astype()
        }

        /// The imaginary part of each element.
        pub fn im(&self) -> Expr<T::Abs> {
            self.lazy().unary(Op::Call(Intrinsic::ImagPart))
        }
    }

    impl[T: Real] T {
        functions!(
            cbrt Cbrt, exp_m1 Expm1, ln_1p Log1p, log2 Log2, log10 Log10, asin Asin, acos Acos, atan Atan, asinh Asinh,
            acosh Acosh, atanh Atanh, erf Erf, erfc Erfc, gamma Gamma, ln_gamma LogGamma, floor Floor, ceil Ceil,
            trunc Trunc,
            /// Ties round away from zero.
            round Round
        );
        binary_functions!(T: atan2 Op::Call(Intrinsic::Atan2), hypot Op::Call(Intrinsic::Hypot), copysign Op::Call(Intrinsic::Sign));

        /// Combines these real parts with the imaginary parts `im`.
        pub fn with_im(&self, im: impl Into<Expr<T>>) -> Expr<Complex<T>>
        where
            Complex<T>: Item,
        {
            self.lazy().binary(Op::Call(Intrinsic::MakeComplex), im.into())
        }
    }

    impl[] bool {
        /// Selects `if_true` where the element is true, and `if_false` elsewhere.
        pub fn select<U: Item>(&self, if_true: impl Into<Expr<U>>, if_false: impl Into<Expr<U>>) -> Expr<U> {
            self.lazy().and_then(|node, rank| {
                let condition = if U::WIDTH.is_some() { node.with_new_axes(rank, 1)? } else { node };
                Node::map(Op::Select, U::Part::TYPE, &[&condition, &if_true.into().node?, &if_false.into().node?])
            })
        }
    }
}

shared_methods! {
    impl[T: Item] T {
        /// Inserts an axis of extent 1 before `axis`, for broadcasting.
        pub fn insert_axis(&self, axis: usize) -> Expr<T> {
            self.lazy().and_then(|node, rank| check_axis(axis, rank + 1).and_then(|()| node.with_new_axes(axis, 1)))
        }

        /// Broadcasts to `shape` by numpy's rule.
        pub fn broadcast(&self, shape: &[usize]) -> Expr<T> {
            self.lazy().and_then(|node, rank| {
                check_broadcast(&node.shape[..rank], shape)?;
                let full_shape: Axes<usize> = shape.iter().copied().chain(T::WIDTH).collect();
                node.rearranged((full_shape.len() - node.shape.len()..full_shape.len()).collect(), &full_shape)
            })
        }
    }

    impl[T: Scalar] T {
        /// Converts each element. Reals are truncated towards zero, and complex numbers lose their imaginary part.
        pub fn astype<U: Scalar>(&self) -> Expr<U> {
            if T::TYPE == U::TYPE { Expr::new(self.lazy().node) } else { self.lazy().unary(Op::Cast) }
        }
    }
}
