//! Elements, sections and components.

use super::Translator;
use super::operand::{
    Content, Operand, Status, Storage, axis_placeholder, create_elemental_result, create_one_based_bounds, has_axis,
};
use super::wrapping::remove_wrapping;
use crate::diag::{Result, Span};
use crate::frontend::ast::{self, Argument, ExprKind};
use crate::frontend::errors::{invalid, quote_source};
use crate::ir::{Dim, Expr, Intrinsic, Name, Ref, Type};

/// The number of values from `first` to `last` by `stride`. Zero or negative for an empty range.
pub fn compute_trip_count(first: &Expr, last: &Expr, stride: &Expr) -> Expr {
    let distance = last.to_index() - first.to_index();
    let count = match stride.as_int() {
        Some(stride @ ..0) => (-distance).floor_div(stride.saturating_neg()),
        _ => distance.floor_div(stride.to_index()),
    };
    (count + 1).to_index()
}

/// The meaning of `base(...)`: the data object that it subscripts, or the result of the call.
pub enum ApplyResult {
    Data(Box<Operand>),
    Call(Box<Operand>),
}

impl Translator<'_> {
    pub(super) fn translate_apply(&mut self, base: &ast::Expr, arguments: &[Argument], span: &Span) -> Result<Operand> {
        match self.translate_data_or_call(base, arguments, span)? {
            ApplyResult::Call(result) => Ok(*result),
            ApplyResult::Data(parent) => Ok(self.select_subobject(&parent, arguments, span)?.0),
        }
    }

    pub(super) fn translate_data_or_call(
        &mut self,
        base: &ast::Expr,
        arguments: &[Argument],
        span: &Span,
    ) -> Result<ApplyResult> {
        let has_range = arguments.iter().any(|argument| matches!(argument.value.kind, ExprKind::Range(_)));
        let result = match &base.kind {
            ExprKind::Name(name) if !has_range && !self.is_array(name) => {
                self.translate_function_call(name, arguments, span)?
            }
            ExprKind::Component(object, name)
                if let Some(result) = self.call_binding(object, name, arguments, span)? =>
            {
                result.ok_or_else(|| invalid(format!("`{name}` is not a function"), span))?
            }
            _ => return Ok(ApplyResult::Data(Box::new(self.translate_expr(base)?))),
        };
        Ok(ApplyResult::Call(Box::new(result)))
    }

    pub(super) fn is_array(&mut self, name: &Name) -> bool {
        self.lookup_name(name).is_some_and(|declared| match self.frames[declared.0].bindings.get(&declared.1) {
            Some(super::scope::Binding::Data(operand)) => operand.rank() > 0,
            _ => self.get_symbol(&declared).is_some_and(|symbol| !symbol.dimensions.is_empty()),
        })
    }

    pub(super) fn select_component(&mut self, base: &ast::Expr, name: &str, span: &Span) -> Result<Operand> {
        let parent = self.translate_expr(base)?;
        match (parent.ty(), name) {
            (Some(Type::Complex(kind)), "re" | "im") => {
                let part = if name == "re" { Intrinsic::RealPart } else { Intrinsic::ImagPart };
                create_elemental_result(
                    &[&parent],
                    Expr::call(part, vec![parent.get_numeric_element(span)?], Type::Real(kind)),
                    span,
                )
            }
            _ => parent.component(name, span),
        }
    }

    /// An element, section or substring of `parent`, with its position in `parent`.
    pub(super) fn select_subobject(
        &mut self,
        parent: &Operand,
        arguments: &[Argument],
        span: &Span,
    ) -> Result<(Operand, Vec<Expr>)> {
        if let (Content::Character { .. }, 0, [only]) = (&parent.content, parent.rank(), arguments) {
            return Ok((self.select_substring(parent, &only.value, span)?, vec![]));
        }
        // In `points(:)%x(1)` the axes of the records follow those that the subscripts address.
        let own_rank = match parent.declared {
            crate::ir::EntityShape::Explicit { rank } if rank < parent.rank() => rank,
            _ => parent.rank(),
        };
        if let Some(keyword) = arguments.iter().find_map(|argument| argument.keyword.as_ref()) {
            return Err(invalid(
                format!("a subscript of {} has the keyword `{keyword}`", parent.describe_variable()),
                span,
            ));
        } else if arguments.len() != own_rank {
            return Err(invalid(
                format!(
                    "{} has rank {own_rank}, but {} has {} subscripts",
                    parent.describe_variable(),
                    quote_source(span),
                    arguments.len()
                ),
                span,
            ));
        }
        let (mut position, mut extents) = (vec![], vec![]);
        for (Argument { value, .. }, dim) in arguments.iter().zip(&parent.bounds) {
            let (subscript, extent) = self.translate_subscript(value, dim, parent, extents.len())?;
            position.push((subscript - &dim.lower).to_index());
            extents.extend(extent);
        }
        for extent in &parent.bounds[own_rank..] {
            position.push(axis_placeholder(extents.len()));
            extents.extend(extent.extent.clone());
        }
        let mut part = parent.reindex(&position, create_one_based_bounds(&extents));
        (part.declared, part.status) = (crate::ir::EntityShape::Scalar, Status::Unconditional);
        if part.rank() == 0 {
            self.steps.append(&mut part.prelude);
        }
        Ok((
            if part.storage == Storage::Constant {
                part.map(|element, _| self.fold_constants(element.clone()))
            } else {
                part
            },
            position,
        ))
    }

    /// The Fortran subscript along one axis. A range or vector subscript contains the placeholder of `next_axis`, and
    /// has an extent.
    fn translate_subscript(
        &mut self,
        expr: &ast::Expr,
        dim: &Dim,
        parent: &Operand,
        next_axis: usize,
    ) -> Result<(Expr, Option<Expr>)> {
        let span = &expr.span;
        if let ExprKind::Range([first, last, stride]) = &expr.kind {
            let mut translate_bound = |bound: &Option<ast::Expr>, stem, default: Option<Expr>| match bound {
                // An array assignment changes no scalar, so scalar bounds need no snapshot, and equal ones stay
                // syntactically equal.
                Some(bound) => self.translate_index(bound).map(|value| {
                    match value.loads().iter().all(|load| load.subscripts.is_empty()) {
                        true => value,
                        false => {
                            let frozen = self.create_snapshot(stem, value.clone());
                            self.section_bounds.extend(frozen.as_load().map(|load| (load.variable.clone(), value)));
                            frozen
                        }
                    }
                }),
                None => default.ok_or_else(|| {
                    invalid(
                        format!(
                            "a section of the assumed-size array {} needs an upper bound",
                            parent.describe_variable()
                        ),
                        span,
                    )
                }),
            };
            let first = translate_bound(first, "first", Some(dim.lower.clone()))?;
            let last = translate_bound(last, "last", dim.extent.as_ref().map(|extent| dim.lower.clone() + extent - 1))?;
            let stride = translate_bound(stride, "stride", Some(Expr::index(1)))?;
            if stride.as_int() == Some(0) {
                return Err(invalid(
                    format!("the stride in a section of {} is zero", parent.describe_variable()),
                    span,
                ));
            }
            return Ok((
                first.clone() + axis_placeholder(next_axis) * &stride,
                Some(compute_trip_count(&first, &last, &stride)),
            ));
        }
        let mut value = self.translate_expr(expr)?;
        let element = value.get_numeric_element(span)?;
        match (element.ty(), value.rank()) {
            // A real subscript is an extension that gfortran accepts.
            (Type::Real(_), 0) => Ok((element.cast(Type::I32).to_index(), None)),
            (ty, 0) if ty.is_integer() => Ok((remove_wrapping(&element).to_index(), None)),
            (ty, 1) if ty.is_integer() => {
                let reads = |array: &Name| {
                    element.reads(array)
                        || element.loads().iter().any(|load| self.pointers.may_alias(&load.variable, array))
                };
                let reads_parent =
                    parent.get_element().and_then(Expr::as_load).is_some_and(|load| reads(&load.variable));
                if reads_parent || !value.prelude.is_empty() {
                    value = self.create_copy("subscripts", &value)?;
                }
                Ok((self.emit_element(&value, &[axis_placeholder(next_axis)])?.to_index(), value.extents(span)?.pop()))
            }
            _ => Err(invalid(
                format!(
                    "the subscript {} is {}, not an integer, a range or a vector of integers",
                    quote_source(span),
                    value.describe_type()
                ),
                span,
            )),
        }
    }

    /// Snapshots the subscripts and extents of `operand`, so that it designates the same elements after later
    /// assignments.
    pub(super) fn snapshot_designator(&mut self, operand: &Operand) -> Operand {
        let mut operand = operand.clone();
        if !matches!(operand.storage, Storage::Allocatable(_)) {
            operand
                .bounds
                .iter_mut()
                .for_each(|dim| dim.extent = dim.extent.take().map(|extent| self.create_snapshot("extent", extent)));
        }
        // The bounds and the status of a component may be elements of a descriptor.
        let bounds = operand.bounds.iter_mut().flat_map(|dim| dim.extent.iter_mut().chain([&mut dim.lower]));
        let status = match (&mut operand.storage, &mut operand.status) {
            (Storage::Allocatable(status), _) | (_, Status::Associated(status)) => Some(status),
            _ => None,
        };
        for field in bounds.chain(status) {
            *field = field.rewrite(&mut |part| part.as_load().map(|_| self.snapshot_element(part)));
        }
        operand.map(|element, _| self.snapshot_element(element))
    }

    fn snapshot_element(&mut self, element: &Expr) -> Expr {
        let Some(load) = element.as_load() else { return element.clone() };
        let subscripts: Vec<Expr> =
            load.subscripts.iter().map(|subscript| self.snapshot_subscript(subscript)).collect();
        Ref::element(load.variable.clone(), subscripts).load(element.ty())
    }

    fn snapshot_subscript(&mut self, subscript: &Expr) -> Expr {
        if !has_axis(subscript) {
            return self.create_snapshot("at", subscript.clone());
        }
        subscript
            .with_operands(subscript.operands().into_iter().map(|operand| self.snapshot_subscript(operand)).collect())
    }
}
