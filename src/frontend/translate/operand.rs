//! The values of expressions. An array is a shape and one element expression, with a placeholder for each subscript.

use std::sync::Arc;

use crate::diag::{Result, Span};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::{Step, get_base_name};
use crate::frontend::spelling::{format_parenthesized, format_type};
use crate::ir::{Dim, EntityShape, Expr, ExprKind, Name, Type, Value};

#[derive(Clone)]
pub struct Operand {
    /// Empty for a scalar. Lower bounds and extents have the index type.
    pub bounds: Vec<Dim>,
    pub content: Content,
    /// Steps that must run before each element is read. A scalar has none.
    pub prelude: Vec<Step>,
    pub storage: Storage,
    pub status: Status,
    /// The declared shape of a whole variable or component.
    pub declared: EntityShape,
}

#[derive(Clone)]
pub enum Content {
    /// Numeric or logical.
    Number(Expr),
    /// The code of the first character, the length, and the full text if it is a constant.
    Character { code: Expr, length: Option<usize>, text: Option<Name> },
    /// In a component, the placeholders of its own axes come first, then those of the record's.
    Record(Arc<RecordType>, Vec<(Name, Result<Operand>)>),
}

pub struct RecordType {
    pub name: Name,
    pub module: Option<Name>,
    /// The frame that defines it.
    pub frame: usize,
}

#[derive(Clone, PartialEq)]
pub enum Storage {
    /// The result of a computation.
    None,
    Constant,
    Variable,
    /// A whole allocatable array, or a pointer array of the caller, with its allocation status.
    Allocatable(Expr),
    /// An optional argument that the call omits.
    Absent,
}

/// The condition under which a variable exists.
#[derive(Clone, PartialEq)]
pub enum Status {
    Unconditional,
    /// A whole local pointer, with the logical that tells whether it has a target.
    Associated(Expr),
    /// An optional dummy whose actual argument may be unallocated or null.
    Present(Expr),
}

/// The placeholder for the zero-based position along an axis.
pub fn axis_placeholder(number: usize) -> Expr {
    Expr::iname(format!("#{number}"))
}

pub fn axis_placeholders(rank: usize) -> Vec<Expr> {
    (0..rank).map(axis_placeholder).collect()
}

pub fn as_axis(expr: &Expr) -> Option<usize> {
    if let ExprKind::Iname(name) = expr.kind() { name.strip_prefix('#')?.parse().ok() } else { None }
}

pub fn has_axis(expr: &Expr) -> bool {
    expr.any(&|part| as_axis(part).is_some())
}

/// Adds `offset` to the axis of each placeholder in `expr`, so that a component's axes can precede them.
pub fn shift_placeholders(expr: &Expr, offset: usize) -> Expr {
    if offset == 0 { expr.clone() } else { expr.rewrite(&mut |part| Some(axis_placeholder(as_axis(part)? + offset))) }
}

/// Bounds with the given `extents` and lower bounds of one.
pub fn create_one_based_bounds(extents: &[Expr]) -> Vec<Dim> {
    extents.iter().map(|extent| Dim { lower: Expr::index(1), ..Dim::from_extent(extent) }).collect()
}

impl From<Expr> for Operand {
    fn from(scalar: Expr) -> Self {
        Self::new(Content::Number(scalar), vec![])
    }
}

impl Operand {
    pub fn new(content: Content, bounds: Vec<Dim>) -> Self {
        Self {
            bounds,
            content,
            prelude: vec![],
            storage: Storage::None,
            status: Status::Unconditional,
            declared: EntityShape::Scalar,
        }
    }

    pub fn array(element: Expr, extents: &[Expr]) -> Self {
        Self::new(Content::Number(element), create_one_based_bounds(extents))
    }

    pub fn rank(&self) -> usize {
        self.bounds.len()
    }

    pub fn is_variable(&self) -> bool {
        matches!(self.storage, Storage::Variable | Storage::Allocatable(_) | Storage::Absent)
    }

    /// The element of a numeric or logical operand.
    pub fn get_numeric_element(&self, span: &Span) -> Result<Expr> {
        match &self.content {
            Content::Number(element) => Ok(element.clone()),
            _ => Err(unsupported(format!("this use of {} in {}", self.describe_type(), quote_source(span)), span)),
        }
    }

    /// The element expression, or the code of a character. `None` for a record.
    pub fn get_element(&self) -> Option<&Expr> {
        match &self.content {
            Content::Number(element) | Content::Character { code: element, .. } => Some(element),
            Content::Record(..) => None,
        }
    }

    pub fn ty(&self) -> Option<Type> {
        if let Content::Number(element) = &self.content { Some(element.ty()) } else { None }
    }

    /// The name of the variable in backticks, for a message. That of a component follows its record's and `_`.
    pub fn describe_variable(&self) -> String {
        self.get_variable_names().first().map_or("the value".into(), |name| format!("`{}`", get_base_name(name)))
    }

    /// The type and the rank, for a message.
    pub fn describe_type(&self) -> String {
        let ty = match &self.content {
            Content::Number(element) => format_type(element.ty()),
            Content::Character { .. } => "character".into(),
            Content::Record(record, _) => format!("type({})", record.name),
        };
        if self.rank() == 0 { ty } else { format!("{ty} of rank {}", self.rank()) }
    }

    pub fn extents(&self, span: &Span) -> Result<Vec<Expr>> {
        let extents: Option<_> = self.bounds.iter().map(|dim| dim.extent.clone()).collect();
        extents.ok_or_else(|| {
            invalid(
                format!(
                    "the assumed-size array {} needs an upper bound in its last subscript",
                    self.describe_variable()
                ),
                span,
            )
        })
    }

    /// The same values as the result of a computation, with bounds that start at one.
    pub fn into_value(mut self) -> Self {
        self.bounds.iter_mut().for_each(|dim| dim.lower = Expr::index(1));
        Self { storage: Storage::None, status: Status::Unconditional, ..self }
    }

    /// Applies `transform` to each element expression, with the number of component axes before this operand's own.
    pub fn try_map(&self, transform: &mut impl FnMut(&Expr, usize) -> Result<Expr>) -> Result<Self> {
        self.try_map_nested(0, transform)
    }

    fn try_map_nested(
        &self,
        component_rank: usize,
        transform: &mut impl FnMut(&Expr, usize) -> Result<Expr>,
    ) -> Result<Self> {
        let mut mapped = self.clone();
        match &mut mapped.content {
            Content::Number(element) | Content::Character { code: element, .. } => {
                *element = transform(element, component_rank)?
            }
            Content::Record(_, components) => {
                for component in components.iter_mut().filter_map(|(_, component)| component.as_mut().ok()) {
                    *component = component.try_map_nested(component_rank + component.rank(), transform)?;
                }
            }
        }
        Ok(mapped)
    }

    pub fn map(&self, mut transform: impl FnMut(&Expr, usize) -> Expr) -> Self {
        self.try_map(&mut |element, component_rank| Ok(transform(element, component_rank)))
            .unwrap_or_else(|_| self.clone())
    }

    /// This operand with new `bounds`, whose element is the old one at `position`. `position` may contain placeholders
    /// of the new axes.
    pub fn reindex(&self, position: &[Expr], bounds: Vec<Dim>) -> Self {
        let position = &position[..position.len().min(self.rank())];
        let replace = |element: &Expr, component_rank: usize| {
            element.rewrite(&mut |part| {
                let subscript = position.get(as_axis(part)?.checked_sub(component_rank)?)?;
                Some(shift_placeholders(&subscript.to_index(), component_rank))
            })
        };
        let mut result = if position.is_empty() { self.clone() } else { self.map(replace) };
        result.prelude.iter_mut().for_each(|step| step.map_exprs(&|expr| replace(expr, 0)));
        result.bounds = bounds;
        if let Storage::Allocatable(_) = result.storage {
            result.storage = Storage::Variable;
        }
        result
    }

    /// A component of a record: its own axes, then those of the record.
    pub fn component(&self, name: &str, span: &Span) -> Result<Operand> {
        let Content::Record(ty, components) = &self.content else {
            return Err(invalid(
                format!(
                    "{} selects `{name}` from {}, which is no derived type",
                    quote_source(span),
                    self.describe_type()
                ),
                span,
            ));
        };
        let entry = components.iter().find(|(component_name, _)| **component_name == *name);
        let missing = || invalid(format!("type `{}` has no component `{name}`", ty.name), span);
        let mut component = entry.ok_or_else(missing)?.1.clone().map_err(|error| error.label(span, "used here"))?;
        if self.rank() == 0 {
            apply_descriptor(&mut component, name, components);
        }
        let (component_rank, mut prelude) = (component.rank(), self.prelude.clone());
        prelude.iter_mut().for_each(|step| step.map_exprs(&|expr| shift_placeholders(expr, component_rank)));
        component.prelude.extend(prelude);
        component.bounds.extend(self.bounds.iter().map(|dim| Dim { lower: Expr::index(1), ..dim.clone() }));
        if self.storage != Storage::Variable {
            component.storage = if self.is_variable() { Storage::Variable } else { self.storage.clone() };
        }
        Ok(component)
    }

    /// The variables that hold this operand, or its components.
    pub fn get_variable_names(&self) -> Vec<Name> {
        self.list_leaves().iter().filter_map(|leaf| Some(leaf.get_element()?.as_load()?.variable.clone())).collect()
    }

    /// The non-record components of this operand, recursively, except unsupported ones. For a non-record, the operand
    /// itself.
    pub fn list_leaves(&self) -> Vec<Operand> {
        let Content::Record(_, components) = &self.content else { return vec![self.clone()] };
        let usable = components.iter().filter_map(|(name, _)| self.component(name, &Span::default()).ok());
        usable.flat_map(|component| component.list_leaves()).collect()
    }
}

/// The extents that the operands of an elemental operation share.
pub fn compute_common_extents(operands: &[&Operand], span: &Span) -> Result<Vec<Expr>> {
    let mut shared: Vec<Expr> = vec![];
    for operand in operands.iter().filter(|operand| operand.rank() > 0) {
        let extents = operand.extents(span)?;
        let differ = |(a, b): (&Expr, &Expr)| a.as_int().zip(b.as_int()).is_some_and(|(a, b)| a.max(0) != b.max(0));
        if shared.is_empty() {
            shared = extents;
        } else if shared.len() != extents.len() || shared.iter().zip(&extents).any(differ) {
            let [expected, actual] = [&shared, &extents].map(|shape| {
                format_parenthesized(
                    shape.iter().map(|extent| extent.as_int().map_or(":".into(), |value| value.max(0).to_string())),
                )
            });
            return Err(invalid(format!("the shapes {expected} and {actual} in {} differ", quote_source(span)), span));
        } else {
            prefer_constants(&mut shared, extents);
        }
    }
    Ok(shared)
}

/// Replaces each of `extents` by its equal in `others` if that is constant, which gives constant loop bounds.
pub fn prefer_constants(extents: &mut [Expr], others: impl IntoIterator<Item = Expr>) {
    for (extent, other) in extents.iter_mut().zip(others).filter(|(_, other)| other.as_int().is_some()) {
        *extent = other;
    }
}

/// The result of an elemental operation, given its element.
pub fn create_elemental_result(operands: &[&Operand], element: Expr, span: &Span) -> Result<Operand> {
    let prelude = operands.iter().flat_map(|operand| operand.prelude.iter().cloned()).collect();
    Ok(Operand { prelude, ..Operand::array(element, &compute_common_extents(operands, span)?) })
}

pub fn create_integer(value: i64) -> Expr {
    Expr::constant(Value::Int(value), Type::I32)
}

pub fn create_character(text: &str) -> Operand {
    let code = create_integer(text.bytes().next().unwrap_or(b' ').into());
    Operand::new(Content::Character { code, length: Some(text.len()), text: Some(text.into()) }, vec![])
}

pub type Components = Vec<(Name, Result<Operand>)>;

/// Separates a component's name from that of a field of its descriptor. No Fortran name contains it.
const FIELD_SEPARATOR: char = '#';

pub fn get_field_name(component: &str, field: &str) -> Name {
    format!("{component}{FIELD_SEPARATOR}{field}").into()
}

/// The component that the hidden component `name` describes. `None` for an ordinary component.
pub fn get_described_component(name: &str) -> Option<&str> {
    name.split_once(FIELD_SEPARATOR).map(|(component, _)| component)
}

/// Gives `component`, the one called `name` in a scalar record, the bounds and the status from its descriptor.
pub fn apply_descriptor(component: &mut Operand, name: &str, components: &Components) {
    let get_field = |field: &str| {
        let field_name = get_field_name(name, field);
        components.iter().find(|(name, _)| *name == field_name)?.1.as_ref().ok()?.get_element().cloned()
    };
    let EntityShape::Deferred { pointer, .. } = component.declared else { return };
    let Some(status) = get_field("status") else { return };
    for (axis, dim) in component.bounds.iter_mut().enumerate() {
        dim.extent = get_field(&format!("extent_{axis}")).map(|extent| extent.to_index());
        dim.lower = get_field(&format!("lower_{axis}")).map_or(1.into(), |lower| lower.to_index());
    }
    match pointer {
        true => component.status = Status::Associated(status),
        false => component.storage = Storage::Allocatable(status),
    }
}
