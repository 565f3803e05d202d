//! Arguments, local variables and constant tables.

use std::sync::Arc;

use super::{Expr, Name, Type, Value};
use crate::diag::Span;

/// A scalar or an array. No two variables of a kernel share memory.
#[derive(Clone, Debug)]
pub struct Variable {
    /// The name, which is unique in the kernel.
    pub name: Name,
    /// The element type.
    pub ty: Type,
    /// Empty for a scalar.
    pub shape: Vec<Dim>,
    /// Empty, or a name for each axis. Loops that a transform makes over an axis are named after it.
    pub axis_names: Vec<Name>,
    /// The mapping from subscripts to memory.
    pub layout: Layout,
    /// For a Fortran argument with a split axis: the condition that the split factor divides the extent.
    pub split_evenly: Option<Expr>,
    /// Whether it is an argument, a local or a constant.
    pub role: Role,
    /// The address space of a local. Lowering chooses one if this is `None`.
    pub space: Option<Space>,
    /// The source location of the declaration.
    pub span: Span,
}

/// One axis of an array. Its expressions read only the values that scalar arguments have on entry.
#[derive(Clone, Debug)]
pub struct Dim {
    /// `None` for the last axis of an assumed-size array. A negative extent counts as zero.
    pub extent: Option<Expr>,
    /// The declared lower bound, for messages. Subscripts are zero-based whatever it is.
    pub lower: Expr,
}

/// How subscripts map to memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Layout {
    /// Dense, with the first axis fastest.
    #[default]
    ColumnMajor,
    /// Dense, with the axes listed from fastest to slowest.
    Permuted(Vec<usize>),
    /// Dense like `Permuted`, in memory of these larger extents. Only for arguments, which the runtime pads.
    Padded {
        /// The axes from fastest to slowest.
        order: Vec<usize>,
        /// The allocated extent of each axis.
        extents: Vec<Expr>,
    },
    /// A strided view. The creator of a written view must ensure that its elements do not alias.
    Strided {
        /// The offset of the first element, in elements.
        offset: Expr,
        /// The stride of each axis, in elements.
        strides: Vec<Expr>,
    },
}

/// The origin and lifetime of a variable.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A dummy argument, or a `common` or module variable that the caller passes like one.
    Argument(Intent),
    /// A hidden scalar argument: the extent of one axis of an assumed-shape array.
    Extent {
        /// The assumed-shape array.
        array: Name,
        /// The zero-based axis.
        axis: usize,
    },
    /// Undefined on entry and dead on return.
    Local,
    /// A read-only table, in column-major order.
    Constant(Arc<[Value]>),
}

/// The declared intent. The actual reads and writes are derived from the statements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
    /// `intent(in)`.
    In,
    /// `intent(out)`.
    Out,
    /// `intent(inout)`, or no declared intent.
    #[default]
    InOut,
}

/// An address space of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Space {
    /// One copy per work-item.
    Private,
    /// One copy per work-group.
    Local,
    /// One copy for all work-groups.
    Global,
}

impl Layout {
    /// The dense layout with the axes listed from fastest to slowest.
    pub fn from_order(order: Vec<usize>) -> Self {
        if order.is_sorted() { Layout::ColumnMajor } else { Layout::Permuted(order) }
    }
}

impl Dim {
    /// An axis with `extent` elements and lower bound zero.
    pub fn from_extent(extent: impl Into<Expr>) -> Self {
        Self { extent: Some(extent.into().to_index()), lower: Expr::index(0) }
    }
}

impl Variable {
    /// Creates a column-major variable without a fixed address space.
    pub fn new(name: impl Into<Name>, ty: Type, shape: Vec<Dim>, role: Role) -> Self {
        Self {
            name: name.into(),
            ty,
            shape,
            axis_names: vec![],
            split_evenly: None,
            layout: Layout::ColumnMajor,
            role,
            space: None,
            span: Span::default(),
        }
    }

    /// The name of an axis, or else its number.
    pub fn axis_name(&self, axis: usize) -> String {
        self.axis_names.get(axis).map_or_else(|| axis.to_string(), |name| name.to_string())
    }

    /// The axes from fastest to slowest, unless the array is padded or a view.
    pub fn dense_order(&self) -> Option<Vec<usize>> {
        match &self.layout {
            Layout::ColumnMajor => Some((0..self.shape.len()).collect()),
            Layout::Permuted(order) => Some(order.clone()),
            _ => None,
        }
    }

    /// Whether the rank is zero.
    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }

    /// The axis along which elements are contiguous in memory.
    pub fn fastest_axis(&self) -> usize {
        match &self.layout {
            Layout::ColumnMajor => 0,
            Layout::Permuted(order) | Layout::Padded { order, .. } => order.first().copied().unwrap_or(0),
            Layout::Strided { strides, .. } => {
                strides.iter().position(|stride| stride.as_int() == Some(1)).unwrap_or(0)
            }
        }
    }

    /// Whether the role is [`Role::Local`].
    pub fn is_local(&self) -> bool {
        self.role == Role::Local
    }

    /// Whether the caller supplies the variable. This includes hidden extents.
    pub fn is_argument(&self) -> bool {
        matches!(self.role, Role::Argument(_) | Role::Extent { .. })
    }

    /// Applies `change` to every expression of the shape and the layout.
    pub fn map_exprs(&mut self, change: &mut impl FnMut(&Expr) -> Expr) {
        for dim in &mut self.shape {
            dim.extent = dim.extent.as_ref().map(&mut *change);
            dim.lower = change(&dim.lower);
        }
        self.split_evenly = self.split_evenly.as_ref().map(&mut *change);
        if let Layout::Padded { extents, .. } = &mut self.layout {
            extents.iter_mut().for_each(|expr| *expr = change(expr));
        }
        if let Layout::Strided { offset, strides } = &mut self.layout {
            std::iter::once(offset).chain(strides).for_each(|expr| *expr = change(expr));
        }
    }
}
