//! The size-independent description of a kernel: its operations and stride classes, without extents or scalar values.

use smallvec::SmallVec;

use super::graph::{Fold, Op};
use super::view::Axes;
use crate::autoschedule::Choices;
use crate::ir::{BinaryOp, Type};

/// Level 0 is the body of the outer loops. Each higher level is an inner loop nest in that body.
pub(super) type Level = usize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Form {
    /// The level of each loop. Within a level, outer loops come first.
    pub loops: Axes<Level>,
    pub extent_classes: Axes<ExtentClass>,
    /// The nest is large, but its outer loops have too few iterations to occupy the device.
    pub has_few_results: bool,
    /// The nest is large and traverses long rows several times.
    pub has_long_rows: bool,
    /// Single-precision sums accumulate in double precision, because one CPU thread sums a long range.
    pub has_wide_sums: bool,
    /// Overrides the choices of the tuning profile.
    pub choices: Option<Choices>,
    pub operands: Vec<Operand>,
    pub values: Vec<Instruction>,
    pub stores: Vec<Store>,
}

impl Form {
    /// The type of the first result.
    pub fn ty(&self) -> Type {
        self.values[self.stores[0].value].ty
    }
}

/// The class of a loop extent. Short loops are specialized only in nests large enough to amortize a compilation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ExtentClass {
    Exactly(u8),
    AtMost(u16),
    Any,
}

impl ExtentClass {
    pub fn of(extent: usize) -> Self {
        match extent {
            0..=4 => Self::Exactly(extent as u8),
            5..=32 => Self::AtMost(32),
            33..=128 => Self::AtMost(128),
            _ => Self::Any,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stride {
    Zero,
    One,
    MinusOne,
    /// Passed as a kernel argument.
    Any,
}

impl Stride {
    pub fn of(stride: isize) -> Self {
        match stride {
            0 => Self::Zero,
            1 => Self::One,
            -1 => Self::MinusOne,
            _ => Self::Any,
        }
    }

    pub fn constant(self) -> Option<i64> {
        match self {
            Self::Zero => Some(0),
            Self::One => Some(1),
            Self::MinusOne => Some(-1),
            Self::Any => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Operand {
    /// The element type, or `None` for a linear index, which has no storage.
    pub ty: Option<Type>,
    /// The stride class along each loop.
    pub strides: Axes<Stride>,
    /// The stride class of the indirectly indexed axis.
    pub indirect: Option<Stride>,
    pub has_offset: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Action {
    /// Loads from an operand. The only input, if present, is the indirect subscript.
    Load(usize),
    Scalar(usize),
    Map(Op),
    /// Reduces over the loops of a level.
    Reduce(Fold, Level),
    /// The inputs are the initial value, the term and the operator's result.
    Scan {
        exclusive: bool,
    },
    /// The accumulator of the scan.
    Carry,
    /// The current term of the scan, as an operand of its operator.
    Term,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instruction {
    pub action: Action,
    pub ty: Type,
    /// Indices of earlier instructions in `Form::values`.
    pub inputs: SmallVec<usize, 3>,
    /// The level along whose loops the value varies.
    pub level: Level,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Store {
    pub operand: usize,
    pub value: usize,
    pub level: Level,
    pub subscript: Option<usize>,
    pub guard: Option<usize>,
    /// Makes the store a read-modify-write with this operator.
    pub update: Option<BinaryOp>,
}
