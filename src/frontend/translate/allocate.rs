//! Allocatable arrays. A local one gets storage for the largest of its allocations; its bounds are variables.

use super::Translator;
use super::operand::{Operand, Storage, create_integer};
use crate::diag::Result;
use crate::frontend::ast::{Argument, ExprKind};
use crate::frontend::errors::{invalid, unsupported};
use crate::frontend::flow::symbolic::{compute_constant_difference, remove_zero_clamp};
use crate::ir::{Dim, Expr, Kernel};

impl Translator<'_> {
    fn is_callers_status(&self, flag: &Expr) -> bool {
        flag.as_load().is_none_or(|load| self.variables.statuses.contains(&load.variable))
    }

    /// The flag of a local allocatable array.
    fn get_allocation_flag(&self, array: &Operand) -> Result<Expr> {
        match &array.storage {
            Storage::Allocatable(flag) if !self.is_callers_status(flag) => Ok(flag.clone()),
            Storage::Allocatable(_) => Err(unsupported(
                format!("a change to the allocation of the caller's array {}", array.describe_variable()),
                &self.source.span,
            )),
            _ => Err(invalid(format!("{} is not an allocatable array", array.describe_variable()), &self.source.span)),
        }
    }

    /// Sets the variables that hold the bounds of a local allocatable array or pointer.
    pub(super) fn assign_bounds(&mut self, array: &Operand, bounds: &[Dim]) -> Result<()> {
        let count = bounds.iter().filter(|dim| dim.extent.is_some()).count();
        if bounds.len() != array.rank() || count != array.rank() {
            return Err(invalid(
                format!(
                    "{} has rank {}, and needs that many explicit bounds, not {count}",
                    array.describe_variable(),
                    array.rank()
                ),
                &self.source.span,
            ));
        }
        for (variables, dim) in array.bounds.iter().zip(bounds) {
            self.emit_assignment(&variables.lower, dim.lower.clone());
            for (extent, value) in variables.extent.iter().zip(&dim.extent) {
                let is_limited =
                    extent.loads().iter().any(|load| self.variables.extent_limits.contains_key(&load.variable));
                self.emit_assignment(extent, if is_limited { value.clone().max(0) } else { value.clone() });
            }
        }
        Ok(())
    }

    pub(super) fn set_bounds(&mut self, array: &Operand, bounds: &[Dim]) -> Result<()> {
        let flag = self.get_allocation_flag(array)?;
        self.reserve_storage(array, bounds)?;
        self.assign_bounds(array, bounds)?;
        self.emit_assignment(&flag, Expr::bool(true));
        Ok(())
    }

    /// Both statements succeed, so `stat=` becomes zero.
    fn clear_status(&mut self, arguments: &[Argument]) -> Result<()> {
        for argument in arguments.iter().filter(|argument| argument.keyword.as_deref() == Some("stat")) {
            let status = self.translate_target(&argument.value)?;
            self.store(&status, &create_integer(0).into())?;
        }
        Ok(())
    }

    pub(super) fn translate_allocate(&mut self, arguments: &[Argument]) -> Result<()> {
        let option = |word| arguments.iter().find(|argument| argument.keyword.as_deref() == Some(word));
        let model = option("source").or(option("mold")).map(|model| self.translate_expr(&model.value)).transpose()?;
        for Argument { value: object, .. } in arguments.iter().filter(|argument| argument.keyword.is_none()) {
            let (array, bounds) = match &object.kind {
                ExprKind::Apply(array, bounds) => {
                    let dimensions: Vec<_> = bounds.iter().map(|bound| bound.value.clone()).collect();
                    (self.translate_expr(array)?, self.translate_declared_bounds("allocated", &dimensions)?)
                }
                _ => (self.translate_expr(object)?, model.as_ref().map_or(vec![], |model| model.bounds.clone())),
            };
            if let Some(pointer) = self.find_modified_pointer(&array)? {
                self.allocate_pointer(&pointer, &array, &bounds)?;
            } else {
                self.set_bounds(&array, &bounds)?;
                let flag = self.get_allocation_flag(&array)?;
                self.explicitly_allocated.extend(flag.as_load().map(|array_ref| array_ref.variable.clone()));
            }
            match model.as_ref().filter(|_| option("source").is_some()) {
                Some(source) => self.check_shapes(&array, source).and_then(|()| self.store(&array, source))?,
                None => self.initialize_components(&array)?,
            }
        }
        self.clear_status(arguments)
    }

    pub(super) fn translate_deallocate(&mut self, arguments: &[Argument]) -> Result<()> {
        for object in arguments.iter().filter(|argument| argument.keyword.is_none()) {
            let array = self.translate_expr(&object.value)?;
            match self.find_modified_pointer(&array)? {
                Some(_) => self.set_association_status(&array, Expr::bool(false)),
                None => self.mark_deallocated(&array)?,
            }
        }
        self.clear_status(arguments)
    }

    pub(super) fn mark_deallocated(&mut self, array: &Operand) -> Result<()> {
        let flag = self.get_allocation_flag(array)?;
        self.emit_assignment(&flag, Expr::bool(false));
        self.explicitly_allocated.retain(|name| !flag.reads(name));
        Ok(())
    }

    /// Assignment gives a whole allocatable array the shape of the value.
    ///
    /// An array that the caller or an `allocate` statement has sized keeps its bounds, and another shape stops the call.
    pub(super) fn assign_allocatable(&mut self, array: &Operand, allocated: &Expr, value: &Operand) -> Result<()> {
        let source = self.source.clone();
        self.assume_conformance(&[array, value]);
        let (old, new) = (array.extents(&source.span)?, value.extents(&source.span)?);
        let same = Expr::all(
            old.iter()
                .zip(&new)
                .filter(|(old, new)| old != new)
                .map(|(old, new)| old.clone().max(0).equals(new.clone().max(0))),
        );
        // A library tells the caller's unallocated array from an empty one by its extents.
        let is_callers = self.is_callers_status(allocated);
        let has_same_shape = if is_callers { same } else { allocated.clone().and(same) };
        let is_explicit = allocated.as_load().is_some_and(|flag| self.explicitly_allocated.contains(&flag.variable));
        // As in `a = a(2:)` and `a = [a, b]`.
        let is_resized = old.iter().zip(&new).any(|(old, new)| {
            old.loads().first().is_some_and(|extent| new.reads(&extent.variable))
                && compute_constant_difference(old, &remove_zero_clamp(new)) != Some(0)
        });
        if is_callers || (is_explicit && !is_resized) {
            self.emit_if(!has_same_shape, |this| {
                this.emit_stop(Kernel::REALLOCATION.to_owned());
                Ok(())
            })?;
            return self.store_with_source(array, value, None, &source);
        }
        let array_ref = self.get_array_ref(array)?;
        let reads_itself =
            !value.prelude.is_empty() || value.get_element().is_none_or(|element| element.reads(&array_ref.variable));
        let copy = if reads_itself { self.create_copy("value", value)? } else { value.clone() };
        let bounds = array.bounds.iter().zip(&value.bounds).zip(new).map(|((old, dim), extent)| Dim {
            lower: self
                .create_snapshot("lower", Expr::select(has_same_shape.clone(), old.lower.clone(), dim.lower.clone())),
            extent: Some(self.create_snapshot("extent", extent)),
        });
        let bounds: Vec<Dim> = bounds.collect();
        self.set_bounds(array, &bounds)?;
        self.store_with_source(array, &copy, None, &source)
    }
}
