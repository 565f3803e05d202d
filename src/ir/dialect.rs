//! The parts of the Fortran language that the host compiler's flags change.

use super::Type;

/// What the flags change in the meaning of a source. The default is gfortran's without flags.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// The flags that set the other fields or that change the ABI, in their order. Every compilation of the source needs them.
    pub(crate) flags: Vec<String>,
    pub(crate) kinds: Kinds,
    pub(crate) initial_values: InitialValues,
    /// `-ffixed-line-length-N`. `None` is 72 columns.
    pub(crate) fixed_line_length: Option<usize>,
    /// `-ffree-line-length-N`. `None` is no limit.
    pub(crate) free_line_length: Option<usize>,
    /// `-fno-pad-source`.
    pub(crate) omits_line_padding: bool,
    /// What a fixed-form line with `D` in column 1 is. `None` makes it an error.
    pub(crate) debug_lines: Option<DebugLines>,
    /// `-fbackslash`.
    pub(crate) has_backslash_escapes: bool,
    /// `-fimplicit-none`.
    pub(crate) implicit_none: bool,
    /// `-fmodule-private`.
    pub(crate) modules_are_private: bool,
    /// `-fno-automatic` or `-fmax-stack-var-size=0`.
    pub(crate) saves_locals: bool,
    /// `-fno-realloc-lhs`.
    pub(crate) omits_reallocation: bool,
    /// `-fno-sign-zero`.
    pub(crate) ignores_sign_of_zero: bool,
    /// `-fwrapv`.
    pub(crate) wraps_integers: bool,
    /// `-ffp-contract=off`.
    pub(crate) forbids_contraction: bool,
    /// The value of a `-std` flag that excludes GNU's intrinsics, unless `-fall-intrinsics` restores them.
    pub(crate) strict_standard: Option<String>,
    pub(crate) openmp: bool,
    pub(crate) openmp_simd: bool,
    pub(crate) openacc: bool,
}

/// How fixed-form lines with `D` in column 1 are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebugLines {
    Code,
    Comments,
}

/// The default kinds, and the kinds that replace those written in declarations and literals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds {
    /// Also the default kind of logicals.
    pub default_integer: u8,
    pub default_real: u8,
    pub double_precision: u8,
    pub integer_4: u8,
    pub real_4: u8,
    pub real_8: u8,
}

impl Default for Kinds {
    fn default() -> Self {
        Self { default_integer: 4, default_real: 4, double_precision: 8, integer_4: 4, real_4: 4, real_8: 8 }
    }
}

impl Kinds {
    /// The kind that `kind` means in a declaration or a literal of the same class as `class`. The `kind` argument of an
    /// intrinsic is not remapped.
    pub fn remap_kind(&self, class: Type, kind: i64) -> i64 {
        match (class, kind) {
            (Type::Int(_), 4) => self.integer_4.into(),
            (Type::Real(_) | Type::Complex(_), 4) => self.real_4.into(),
            (Type::Real(_) | Type::Complex(_), 8) => self.real_8.into(),
            _ => kind,
        }
    }

    /// False for a type whose declaration the flags turn into another, as `integer(4)` under `-finteger-4-integer-8`.
    pub fn can_declare(&self, ty: Type) -> bool {
        match ty {
            Type::Int(kind) | Type::Real(kind) | Type::Complex(kind) => {
                self.remap_kind(ty, kind.into()) == i64::from(kind)
            }
            _ => true,
        }
    }
}

/// The values that `-finit-*` gives to local variables.
#[derive(Clone, Copy, Debug, Default)]
pub struct InitialValues {
    pub integer: Option<i64>,
    pub real: Option<f64>,
    pub logical: Option<bool>,
    pub character: Option<u8>,
    /// `-finit-derived`.
    pub includes_components: bool,
}
