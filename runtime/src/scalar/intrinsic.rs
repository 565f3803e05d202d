//! The built-in functions of expressions.

macro_rules! intrinsics {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// A pure function. Unless said otherwise, its arguments and its result have one type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Intrinsic {
            $($(#[$doc])* $variant,)*
        }

        impl Intrinsic {
            pub const ALL: &[Intrinsic] = &[$(Intrinsic::$variant,)*];

            /// The name under which the function prints.
            pub fn name(self) -> &'static str {
                match self {
                    $(Intrinsic::$variant => $name,)*
                }
            }
        }
    };
}

intrinsics! {
    /// Real for a complex argument.
    Abs "abs",
    Sqrt "sqrt",
    Cbrt "cbrt",
    Exp "exp",
    Expm1 "expm1",
    Log "log",
    Log2 "log2",
    Log10 "log10",
    Log1p "log1p",
    Sin "sin",
    Cos "cos",
    Tan "tan",
    Asin "asin",
    Acos "acos",
    Atan "atan",
    Atan2 "atan2",
    Sinh "sinh",
    Cosh "cosh",
    Tanh "tanh",
    Asinh "asinh",
    Acosh "acosh",
    Atanh "atanh",
    Hypot "hypot",
    Erf "erf",
    Erfc "erfc",
    Gamma "gamma",
    LogGamma "log_gamma",
    /// Real to real, as are the next three.
    Floor "floor",
    Ceil "ceil",
    Trunc "trunc",
    /// Halves round away from zero.
    Round "round",
    /// The magnitude of the first argument with the sign of the second.
    Sign "sign",
    /// A real times two to an integer power.
    Scale "scale",
    /// Fortran's `exponent`: a default integer.
    Exponent "exponent",
    /// Logical.
    IsNan "isnan",
    /// A complex number from two real parts.
    MakeComplex "cmplx",
    RealPart "real",
    ImagPart "imag",
    Conjugate "conj",
    /// A default integer, as are the next two.
    PopCount "popcnt",
    LeadingZeros "leadz",
    TrailingZeros "trailz",
}
