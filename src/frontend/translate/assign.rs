//! Assignment of scalars, arrays and records. The whole right side is read before any element is stored.

use std::sync::Arc;

use super::Translator;
use super::expression::is_logical;
use super::operand::{
    Content, Operand, Storage, axis_placeholder, compute_common_extents, create_elemental_result,
    create_one_based_bounds, get_described_component, prefer_constants,
};
use super::scope::Binding;
use super::storage::StorageContext;
use super::text::get_single_character;
use crate::diag::Result;
use crate::frontend::ast::{self, ExprKind};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::symbolic::{compute_constant_difference, has_iname};
use crate::frontend::flow::{
    ArrayAxis, Step, StepSource, VariableKind, collect_written_variables, get_base_name, walk_steps,
};
use crate::ir::{Expr, Intrinsic, Linear, Ref, Type};

impl<'p> Translator<'p> {
    /// Whether storing to `target` element by element may change a value that `steps` or `exprs` read later.
    pub(super) fn may_overlap(&self, target: &Ref, steps: &[Step], exprs: &[&Expr]) -> bool {
        let modified = collect_written_variables(steps);
        let varies = |subscript: &Expr| {
            has_iname(subscript) || subscript.loads().iter().any(|array_ref| modified.contains(&array_ref.variable))
        };
        // Within one statement, the bounds of sections are equal if their expressions are.
        let expand = |subscript: &Expr| {
            subscript.rewrite(&mut |part| {
                let (name, value) = self.section_bounds.get_key_value(&part.as_load()?.variable)?;
                let (assigned, current) = (&self.variables.declarations[name].span, &self.source.span);
                let is_same_file = assigned.file().map(Arc::as_ptr) == current.file().map(Arc::as_ptr);
                (is_same_file && assigned.range() == current.range()).then(|| value.clone())
            })
        };
        let compute_difference = |left: &Expr, right: &Expr| compute_constant_difference(&expand(left), &expand(right));
        let interferes = |read: &&Ref| {
            let pairs = || target.subscripts.iter().zip(&read.subscripts);
            let is_same_or_invariant =
                pairs().all(|(a, b)| compute_difference(a, b) == Some(0) || !(varies(a) || varies(b)));
            let is_disjoint = pairs().any(|(a, b)| {
                !varies(a) && compute_difference(a, b).is_some_and(|compute_difference| compute_difference != 0)
            });
            let is_alias = self.pointers.may_alias(&read.variable, &target.variable)
                || self.pointers.are_different_components(read, target);
            is_alias || (read.variable == target.variable && !is_same_or_invariant && !is_disjoint)
        };
        let mut read = exprs.to_vec();
        walk_steps(steps, &mut |step| read.extend(step.exprs()));
        read.iter().any(|expr| expr.loads().iter().any(interferes))
    }

    pub(super) fn translate_assignment(&mut self, target: &'p ast::Expr, value: &'p ast::Expr) -> Result<()> {
        if self.define_statement_function(target, value) {
            return Ok(());
        }
        self.activation.has_started = true;
        if let ExprKind::Component(whole, part) = &target.kind
            && matches!(&**part, "re" | "im")
            && let Ok((steps, whole)) = self.capture_steps(|this| this.translate_target(whole))
            && let Some(Type::Complex(_)) = whole.ty()
        {
            self.steps.extend(steps);
            return self.assign_complex_part(&whole, **part == *"re", value);
        }
        let (variable, value) = match (self.translate_target(target), self.translate_expr(value)) {
            (Ok(variable), Ok(_)) if let Some(bits) = self.convert_boz(value, variable.ty()) => (variable, bits),
            (Ok(variable), Ok(value)) => (variable, value),
            (Err(first), Err(second)) => {
                self.errors.push(second);
                return Err(first);
            }
            (Err(error), _) | (_, Err(error)) => return Err(error),
        };
        if (variable.ty().is_none() || value.ty().is_none()) && self.try_defined_assignment(&variable, &value)? {
            return Ok(());
        }
        if let Storage::Allocatable(allocated) = &variable.storage
            && value.rank() == variable.rank()
            && !self.program.options.dialect.omits_reallocation
        {
            return self.assign_allocatable(&variable, allocated, &value);
        }
        self.check_shapes(&variable, &value)?;
        self.store_with_source(&variable, &value, None, &self.source.clone())
    }

    /// `z%re = ...` or `z%im = ...`.
    fn assign_complex_part(&mut self, whole: &Operand, is_real_part: bool, value: &ast::Expr) -> Result<()> {
        let (source, value) = (self.source.clone(), self.translate_expr(value)?);
        let z = whole.get_numeric_element(&source.span)?;
        let real = Type::Real(z.ty().bytes() as u8 / 2);
        let mut parts = [Intrinsic::RealPart, Intrinsic::ImagPart].map(|part| Expr::call(part, vec![z.clone()], real));
        parts[usize::from(!is_real_part)] = value.get_numeric_element(&source.span)?.cast(real);
        self.check_shapes(whole, &value)?;
        let changed = create_elemental_result(
            &[whole, &value],
            Expr::call(Intrinsic::MakeComplex, parts.into(), z.ty()),
            &source.span,
        )?;
        self.store_with_source(whole, &changed, None, &source)
    }

    /// Calls the defined assignment for these operands. Returns false if there is none.
    fn try_defined_assignment(&mut self, target: &Operand, value: &Operand) -> Result<bool> {
        let (span, value) = (self.span(), value.clone().into_value());
        Ok(self.call_defined("assignment(=)", &[target, &value], &span)?.is_some())
    }

    pub(super) fn translate_target(&mut self, expr: &ast::Expr) -> Result<Operand> {
        if let ExprKind::Apply(base, _) = &expr.kind
            && let Some(name) = base.as_name()
            && !self.is_array(name)
        {
            self.resolve_data_object(name, &base.span)?.get_numeric_element(&expr.span)?;
            return Err(invalid(format!("`{name}` is not an array"), &base.span));
        }
        let target = self.translate_expr(expr)?;
        if !target.is_variable() {
            return Err(unsupported(
                format!(
                    "an assignment to {}, which is not a variable, an element or a section,",
                    quote_source(&expr.span)
                ),
                &expr.span,
            ));
        }
        match self.activation.counters.iter().any(|counter| Some(counter) == target.get_element()) {
            true => Err(invalid(
                format!("{} is the variable of an active `do` loop, and cannot be assigned", quote_source(&expr.span)),
                &expr.span,
            )),
            false => Ok(target),
        }
    }

    pub(super) fn check_shapes(&mut self, target: &Operand, value: &Operand) -> Result<()> {
        if target.rank() == 0 && value.rank() > 0 {
            return Err(invalid(
                format!(
                    "an array of rank {} cannot be assigned to the scalar {}",
                    value.rank(),
                    target.describe_variable()
                ),
                &self.source.span,
            ));
        }
        self.assume_conformance(&[target, value]);
        compute_common_extents(&[target, value], &self.source.span).map(drop)
    }

    /// Records that the arrays among `operands` have the same shape.
    pub(super) fn assume_conformance(&mut self, operands: &[&Operand]) {
        let mut arrays = operands.iter().filter(|operand| operand.rank() > 0);
        let Some(first) = arrays.next() else { return };
        let axes = arrays.flat_map(|right| first.bounds.iter().zip(&right.bounds));
        let extents = axes.filter_map(|(left, right)| Some([left.extent.clone()?, right.extent.clone()?]));
        self.steps.extend(extents.filter(|[left, right]| left != right).map(Step::AssumeEqualExtents));
    }

    /// Before the first executable statement, `f(x) = ...` defines a function unless `f` is an array.
    fn define_statement_function(&mut self, target: &'p ast::Expr, body: &'p ast::Expr) -> bool {
        let ExprKind::Apply(base, arguments) = &target.kind else { return false };
        let dummies: Option<Vec<_>> = arguments.iter().map(|argument| argument.value.as_name().cloned()).collect();
        let (Some(name), Some(dummies)) = (base.as_name(), dummies) else { return false };
        if self.activation.has_started || self.is_array(name) || self.frames[self.frame].bindings.contains_key(name) {
            return false;
        }
        self.frames[self.frame].bindings.insert(name.clone(), Binding::StatementFunction(dummies, body));
        true
    }

    pub(super) fn store(&mut self, target: &Operand, value: &Operand) -> Result<()> {
        self.store_with_source(target, value, None, &self.source.without_number())
    }

    /// The axes of the value are the leading axes of the target.
    pub(super) fn store_with_source(
        &mut self,
        target: &Operand,
        value: &Operand,
        mask: Option<&Operand>,
        source: &StepSource,
    ) -> Result<()> {
        let span = self.span();
        if let Content::Record(ty, components) = &target.content {
            if !matches!(&value.content, Content::Record(other, _) if other.name == ty.name) {
                return Err(invalid(
                    format!(
                        "{} cannot be assigned to type({}) in {}",
                        value.describe_type(),
                        ty.name,
                        quote_source(&span)
                    ),
                    &span,
                ));
            }
            if let Some(name) = components.iter().find_map(|(name, _)| get_described_component(name)) {
                return Err(unsupported(format!("a copy of the allocatable or pointer component `{name}`"), &span));
            }
            // One component of the value may read another of the target.
            let value = if value.is_variable() { value.clone() } else { self.create_copy("record", value)? };
            for (name, _) in components {
                let (target, value) = (target.component(name, &span)?, value.component(name, &span)?);
                match (&target.storage, mask) {
                    (Storage::Allocatable(_), _) => {
                        return Err(unsupported(format!("a copy of the allocatable component `{name}`"), &span));
                    }
                    (_, Some(_)) => {
                        return Err(unsupported(format!("the derived type `{}` in `where`", ty.name), &span));
                    }
                    _ if self
                        .list_type_hierarchy(&target)
                        .iter()
                        .flat_map(|ty| ty.2)
                        .any(|binding| *binding.name == *"assignment(=)") =>
                    {
                        return Err(unsupported(
                            format!("a copy of the component `{name}`, which defines its own assignment,"),
                            &span,
                        ));
                    }
                    _ => self.store_with_source(&target, &value, None, source)?,
                }
            }
            return Ok(());
        }
        let (array_ref, mut value) = (self.get_array_ref(target)?, self.convert_for_assignment(value, target)?);
        if target.rank() > 0 {
            // A single element of the target, as in `a = a/a(1)`, is read once beforehand.
            let modified = collect_written_variables(&value.prelude);
            let is_invariant =
                |part: &Expr| !has_iname(part) && part.loads().iter().all(|load| !modified.contains(&load.variable));
            value = value.map(|element, _| {
                element.rewrite(&mut |part| {
                    let is_target = part.as_load().is_some_and(|read| read.variable == array_ref.variable);
                    (is_target && is_invariant(part))
                        .then(|| self.create_snapshot(get_base_name(&array_ref.variable), part.clone()))
                })
            });
            if self.may_overlap(&array_ref, &value.prelude, &[&value.get_numeric_element(&span)?]) {
                let extents = self.limit_extents(&array_ref, target.extents(&span)?);
                let copy = self.create_array(
                    &format!("{}_new", get_base_name(&array_ref.variable)),
                    value.get_numeric_element(&span)?.ty(),
                    &extents,
                );
                self.store_elements(&copy, &value, mask, &source.without_number())?;
                value = copy;
            }
        }
        self.store_elements(target, &value, mask, source)
    }

    /// The `extents` of a section, each limited by that of the axis along which it runs in the array of `element`.
    fn limit_extents(&mut self, element: &Ref, extents: Vec<Expr>) -> Vec<Expr> {
        let limit = |(section_axis, extent): (usize, Expr)| {
            let is_range =
                |subscript: &Expr| Linear::from_expr(subscript).coefficient(&axis_placeholder(section_axis)) != 0;
            let array_axis = element.subscripts.iter().position(is_range).filter(|_| extent.as_int().is_none());
            let Some(axis) = array_axis else { return extent };
            let limited = self.create_scalar("extent", VariableKind::Snapshot, extent);
            let limit = ArrayAxis { array: element.variable.clone(), axis };
            self.variables.extent_limits.extend(limited.as_load().map(|load| (load.variable.clone(), limit)));
            limited
        };
        extents.into_iter().enumerate().map(limit).collect()
    }

    pub(super) fn get_array_ref(&self, target: &Operand) -> Result<Ref> {
        let array_ref = target.get_element().and_then(Expr::as_load).cloned();
        array_ref.ok_or_else(|| {
            unsupported(
                format!("{}, which assigns a constant or an expression,", quote_source(&self.source.span)),
                &self.source.span,
            )
        })
    }

    /// Converts `value` to a number of the type of `target`.
    pub(super) fn convert_for_assignment(&self, value: &Operand, target: &Operand) -> Result<Operand> {
        let span = &self.source.span;
        let element = match (&target.content, &value.content) {
            (Content::Character { length: Some(1), .. }, Content::Character { code, .. }) => code.clone(),
            (Content::Character { .. }, _) => {
                get_single_character(target, span).and(get_single_character(value, span))?
            }
            _ => {
                let (ty, element) = (target.get_numeric_element(span)?.ty(), value.get_numeric_element(span)?);
                // gfortran converts between integers and logicals, as an extension.
                if is_logical(ty) != is_logical(element.ty()) && (ty.is_floating() || element.ty().is_floating()) {
                    return Err(invalid(
                        format!(
                            "{} cannot be assigned to {}, which is {}",
                            value.describe_type(),
                            target.describe_variable(),
                            target.describe_type()
                        ),
                        span,
                    ));
                }
                element.cast(ty)
            }
        };
        Ok(Operand { content: Content::Number(element), ..value.clone() })
    }

    /// Stores element by element, without checking for overlap.
    pub(super) fn store_elements(
        &mut self,
        target: &Operand,
        value: &Operand,
        mask: Option<&Operand>,
        source: &StepSource,
    ) -> Result<()> {
        let name = self.get_array_ref(target)?.variable;
        let mut extents = target.extents(&source.span)?;
        prefer_constants(&mut extents, value.bounds.iter().filter_map(|dim| dim.extent.clone()));
        self.for_each_element(get_base_name(&name), &extents, |this, position| {
            let assign = |this: &mut Self| {
                let value = this.emit_element(value, position)?;
                let array_ref = this.get_array_ref(&target.reindex(position, vec![]))?;
                this.steps.push(Step::Assign(array_ref, value, source.clone()));
                Ok(())
            };
            match mask {
                Some(mask) => {
                    this.emit_element(mask, position).and_then(|mask_element| this.emit_if(mask_element, assign))
                }
                None => assign(this),
            }
        })
    }

    /// Copies the current value of `value` into a new variable.
    pub(super) fn create_copy(&mut self, stem: &str, value: &Operand) -> Result<Operand> {
        let span = self.span();
        let extents = value.extents(&span)?;
        let mut copy = match &value.content {
            Content::Record(record, _) => {
                let ty = self
                    .find_record_type(record.frame, &record.name)
                    .ok_or_else(|| unsupported(format!("the type `{}`", record.name), &span))?;
                let bounds = create_one_based_bounds(&extents);
                let content =
                    self.create_content(&StorageContext::new(stem, VariableKind::Local), &ty, &bounds, &span)?;
                let copy = Operand { storage: Storage::Variable, ..Operand::new(content, bounds) };
                self.store(&copy, &Operand { storage: Storage::Variable, ..value.clone() })?;
                copy
            }
            Content::Number(element) | Content::Character { code: element, .. } => {
                let copy = self.create_array(stem, element.ty(), &extents);
                let number = Operand { content: Content::Number(element.clone()), ..value.clone() };
                self.store_elements(&copy, &number, None, &self.source.without_number())?;
                copy
            }
        };
        if let Content::Character { length, .. } = value.content {
            copy.content = Content::Character { code: copy.get_numeric_element(&span)?, length, text: None };
        }
        Ok(copy)
    }
}
