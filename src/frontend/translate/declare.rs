//! Creates the variables of declarations.

use std::sync::Arc;

use super::Translator;
use super::descriptor::needs_descriptor;
use super::operand::{Content, Operand, RecordType, Storage, axis_placeholders};
use super::scope::FrameId;
use super::storage::{DataType, MAX_RANK, StorageContext};
use super::text::StringArgument;
use crate::diag::{Result, Span};
use crate::frontend::ast::{self, Symbol, TypeSpec, UnitKind};
use crate::frontend::errors::{combine_errors, invalid, quote_source, unsupported};
use crate::frontend::flow::{Step, VariableKind};
use crate::frontend::limits::TYPE_DEPTH;
use crate::ir::{AllocationStatus, Dim, EntityShape, Expr, Intent, Name, Ref, Role, Type};

impl<'p> Translator<'p> {
    pub(super) fn resolve_type(&mut self, spec: &TypeSpec, span: &Span) -> Result<DataType<'p>> {
        let (default, kind) = match spec {
            TypeSpec::Integer(kind) => (self.default_integer(), kind),
            TypeSpec::Logical(kind) => (self.default_logical(), kind),
            TypeSpec::Real(kind) => (Type::Real(self.default_real()), kind),
            TypeSpec::Complex(kind) => (Type::Complex(self.default_real()), kind),
            TypeSpec::Double => (Type::Real(self.double_precision()), &None),
            TypeSpec::DoubleComplex => (Type::Complex(self.double_precision()), &None),
            TypeSpec::Character(None) => return Ok(DataType::Character(Some(1))),
            TypeSpec::Character(Some(length)) if length.is_star() => return Ok(DataType::Character(None)),
            TypeSpec::Character(Some(length)) => {
                return Ok(DataType::Character(Some(self.evaluate_integer_constant(length)?.max(0) as usize)));
            }
            TypeSpec::Derived(name) => {
                let record_type = self.lookup_name(name).and_then(|(frame, name)| self.find_record_type(frame, &name));
                return record_type
                    .ok_or_else(|| unsupported(format!("the type `{name}`, which these files do not define,"), span));
            }
        };
        let Some(kind) = kind else { return self.check_kind(default, span).map(DataType::Number) };
        let number = self.evaluate_integer_constant(kind)?;
        self.with_remapped_kind(default, number, &kind.span).map(DataType::Number)
    }

    pub(super) fn find_record_type(&self, frame: FrameId, name: &Name) -> Option<DataType<'p>> {
        let definition = self.frames[frame].scope?.types.get(name)?;
        Some(DataType::Record(
            Arc::new(RecordType { name: name.clone(), module: self.get_module_name(frame), frame }),
            definition,
        ))
    }

    fn get_module_name(&self, frame: FrameId) -> Option<Name> {
        let unit = &self.program.units[self.frames[frame].unit?];
        (unit.kind == UnitKind::Module).then(|| unit.name.clone())
    }

    /// The declared or implicit type of a name of the current frame.
    pub(super) fn resolve_declared_type(
        &mut self,
        name: &str,
        symbol: Option<&Symbol>,
        span: &Span,
    ) -> Result<DataType<'p>> {
        let spec = symbol.and_then(|symbol| symbol.ty.clone()).or_else(|| self.get_implicit_type(name));
        let spec = spec.ok_or_else(|| {
            let error = invalid(format!("`{name}` is not declared"), span);
            let may_be_macro = span.file().is_some_and(|file| self.program.options.needs_preprocessing(file))
                && span.text() == name.to_ascii_uppercase();
            if may_be_macro { error.note("if it is a macro, give it with -D") } else { error }
        })?;
        self.resolve_type(&spec, symbol.map_or(span, |symbol| &symbol.span))
    }

    /// Creates the variable or constant `name` of the current frame. `use_span` is its first reference.
    pub(super) fn declare_variable(&mut self, name: &Name, use_span: &Span) -> Result<Operand> {
        let declared = self.get_symbol(&(self.frame, name.clone()));
        let undeclared = Symbol { span: use_span.clone(), ..Symbol::default() };
        let symbol = declared.unwrap_or(&undeclared);
        let (frame, span) = (&self.frames[self.frame], &symbol.span);
        let (scope, unit) = (frame.scope, frame.unit.map(|unit| &self.program.units[unit]));
        let (is_root, is_static_frame) = (
            self.calls[0].1 == self.frame,
            frame.unit.is_some_and(|unit| self.static_frames.get(&unit) == Some(&self.frame)),
        );
        if let Some(unsupported_attribute) = symbol.unsupported_attribute {
            return Err(unsupported(format!("the {unsupported_attribute} variable `{name}`"), use_span)
                .label(span, "declared here"));
        }
        if declared.is_none() && self.program.options.open_parameters && self.get_implicit_type(name).is_none() {
            return Ok(self.declare_open_parameter(name, use_span));
        }
        let ty = self.resolve_declared_type(name, declared, span)?;
        let (is_dummy, is_result) =
            unit.map_or((false, false), |unit| (unit.dummies.contains(name), unit.result.as_ref() == Some(name)));
        if is_dummy && !is_root && !is_static_frame {
            return self.bind_dummy(name, symbol, &ty);
        }
        if let Some(block) = &symbol.common {
            return self.declare_common_member(block, name, use_span);
        }
        if let Some(argument) = self.declare_region_argument(name, &ty, symbol, use_span)? {
            return Ok(argument);
        }
        if is_static_frame && !symbol.parameter {
            let Some(module) = unit.filter(|unit| !unit.is_procedure()) else {
                let error = unsupported(format!("`{name}`, a variable of the host procedure,"), use_span);
                return Err(error.note("pass it as an argument, or name the host with --kernel"));
            };
            let operand = self.create_variable(
                &StorageContext::new(name, VariableKind::Global(Role::Argument(Intent::InOut))),
                &ty,
                symbol,
            )?;
            let assignable = !symbol.protected && scope.is_some_and(|scope| scope.exports(name));
            self.globals.module_variables.push((module.name.clone(), assignable, name.clone(), operand.clone()));
            return Ok(operand);
        }
        if is_root && (is_dummy || is_result) {
            let (stem, intent) =
                unit.filter(|_| is_result).map_or((name, symbol.intent), |unit| (&unit.name, Intent::Out));
            let operand = self.create_variable(
                &StorageContext::new(stem, VariableKind::Argument(Role::Argument(intent))),
                &ty,
                symbol,
            )?;
            self.globals.arguments.insert(name.clone(), operand.clone());
            return if symbol.by_value { self.create_copy(name, &operand) } else { Ok(operand) };
        }
        if symbol.pointer && !symbol.external && !is_result {
            return self.declare_local_pointer(name, &ty, symbol);
        }
        let context = StorageContext {
            owner: self.find_procedure_frame(),
            ..StorageContext::new(name, if is_root { VariableKind::RootLocal } else { VariableKind::Local })
        };
        let is_saved = symbol.is_saved() || (scope.is_some_and(|scope| scope.saves_all) && !is_result);
        if !is_saved {
            let operand = self.create_variable(&context, &ty, symbol)?;
            self.store_initial_values(&operand)?;
            // An unallocated array has no elements, and its extents are undefined.
            if !symbol.allocatable {
                self.initialize_components(&operand)?;
            }
            return Ok(operand);
        }
        self.declare_saved(name, context, &ty, symbol)
    }

    /// The bounds of an explicit-shape or assumed-size array. Of an assumed-shape one, only the lower bounds.
    pub(super) fn translate_declared_bounds(&mut self, stem: &str, dimensions: &[ast::Expr]) -> Result<Vec<Dim>> {
        if dimensions.len() > MAX_RANK {
            return Err(invalid(
                format!("`{stem}` has {} dimensions, but at most {MAX_RANK} are allowed", dimensions.len()),
                &dimensions[0].span,
            ));
        }
        let mut bounds = vec![];
        for dimension in dimensions {
            let [lower, upper] = dimension.split_bounds();
            let lower = lower.map_or(Ok(Expr::index(1)), |lower| self.translate_index(lower))?;
            let lower = self.create_snapshot(&format!("{stem}_lower"), lower);
            let upper = upper.map(|upper| self.translate_index(upper)).transpose()?;
            let extent =
                upper.map(|upper| self.create_snapshot(&format!("{stem}_extent"), (upper - &lower + 1).to_index()));
            bounds.push(Dim { extent, lower });
        }
        Ok(bounds)
    }

    /// Creates a variable, or one for each component of a record.
    pub(super) fn create_variable(
        &mut self,
        context: &StorageContext,
        ty: &DataType<'p>,
        symbol: &Symbol,
    ) -> Result<Operand> {
        let (stem, span, rank) = (&context.stem, &symbol.span, symbol.dimensions.len());
        let is_passed = matches!(context.kind, VariableKind::Argument(_) | VariableKind::Global(_));
        let is_deferred = rank > 0 && (symbol.allocatable || symbol.pointer);
        if (symbol.pointer && !(is_passed && is_deferred)) || symbol.external {
            return Err(unsupported(format!("the pointer `{stem}`"), span));
        }
        if (symbol.allocatable && rank == 0) || (is_deferred && !context.outer_bounds.is_empty()) {
            return Err(unsupported(format!("`{stem}`, an allocatable scalar or component of an array,"), span));
        }
        if is_deferred && context.saved {
            return Err(unsupported(format!("`{stem}`, which is saved and allocatable,"), span));
        }
        let mut bounds = self.translate_declared_bounds(stem, &symbol.dimensions)?;
        let open_axis = bounds.iter().position(|dim| dim.extent.is_none());
        let mut declared = match open_axis {
            _ if rank == 0 => EntityShape::Scalar,
            None => EntityShape::Explicit { rank },
            Some(_) if symbol.has_assumed_shape() && (is_passed || is_deferred) => EntityShape::AssumedShape { rank },
            Some(axis) if is_passed && axis + 1 == rank => EntityShape::AssumedSize { rank },
            Some(_) => return Err(invalid(format!("the array `{stem}` needs explicit bounds"), span)),
        };
        let (mut storage, mut extent_names) = (Storage::Variable, vec![]);
        if let EntityShape::AssumedShape { .. } = declared {
            let hidden = |role| match context.kind {
                VariableKind::Argument(_) => VariableKind::Argument(role),
                VariableKind::Global(_) => VariableKind::Global(role),
                _ => VariableKind::Local,
            };
            let mut lower_bounds = vec![];
            for (axis, dim) in bounds.iter_mut().enumerate() {
                let role = Role::Extent { array: Name::default(), axis };
                let extent = self.variables.add(&format!("{stem}_extent_{axis}"), hidden(role), Type::Index, 0, span);
                dim.extent = Some(Expr::scalar(extent.clone(), Type::Index));
                extent_names.push(extent);
                if is_deferred {
                    let kind = hidden(Role::Argument(Intent::In));
                    let lower = self.variables.add(&format!("{stem}_lower_{axis}"), kind, Type::I32, 0, span);
                    dim.lower = Expr::scalar(lower.clone(), Type::I32).to_index();
                    lower_bounds.push(lower);
                }
            }
            if is_deferred {
                let flag = format!("{stem}_{}", if symbol.pointer { "associated" } else { "allocated" });
                let (flag, status) = if is_passed {
                    let name = self.variables.add(
                        &flag,
                        VariableKind::Global(Role::Argument(Intent::In)),
                        Type::BOOL,
                        0,
                        span,
                    );
                    self.variables.statuses.insert(name.clone());
                    (Expr::scalar(name.clone(), Type::BOOL), AllocationStatus::Argument(name))
                } else {
                    (self.create_scalar(&flag, VariableKind::Local, Expr::bool(false)), AllocationStatus::Unused)
                };
                declared = EntityShape::Deferred { pointer: symbol.pointer, lower_bounds, status };
                storage = Storage::Allocatable(flag);
            }
        }
        let content = self.create_content(context, ty, &bounds, span)?;
        let operand = Operand { storage, declared, ..Operand::new(content, bounds) };
        self.attach_extents(&operand, &extent_names, span)?;
        let first_variable = || operand.get_variable_names().into_iter().next();
        match (&operand.declared, &operand.content) {
            (EntityShape::Deferred { status: AllocationStatus::Argument(status), .. }, _) => {
                self.variables.described_arguments.extend(first_variable().map(|array| (status.clone(), array)));
            }
            (EntityShape::Scalar, Content::Character { length, .. })
                if is_passed && context.outer_bounds.is_empty() =>
            {
                let argument = StringArgument { length: *length, ..StringArgument::default() };
                self.globals.strings.extend(first_variable().map(|string| (string, argument)));
            }
            _ => {}
        }
        if symbol.pointer {
            self.pointers.add_target(&operand);
        }
        Ok(operand)
    }

    /// Links each hidden extent argument in `extents` to its array.
    fn attach_extents(&mut self, operand: &Operand, extents: &[Name], span: &Span) -> Result<()> {
        let first = operand.list_leaves().into_iter().find_map(|leaf| leaf.get_element()?.as_load().cloned());
        for name in extents {
            if let VariableKind::Argument(Role::Extent { array, axis })
            | VariableKind::Global(Role::Extent { array, axis }) = &mut self.variables.declarations[name].kind
            {
                let first = first.as_ref().ok_or_else(|| {
                    unsupported(format!("the array {}, which has no numeric components,", quote_source(span)), span)
                })?;
                (*array, *axis) = (first.variable.clone(), *axis + first.subscripts.len() - extents.len());
            }
        }
        Ok(())
    }

    pub(super) fn create_content(
        &mut self,
        context: &StorageContext,
        ty: &DataType<'p>,
        bounds: &[Dim],
        span: &Span,
    ) -> Result<Content> {
        self.count_operations(16)?;
        let shape = [bounds, context.outer_bounds].concat();
        let mut element = |ty| {
            let name = self.variables.add(&context.stem, context.kind.clone(), ty, shape.len(), span);
            let is_fixed = |expr: &Expr| {
                expr.loads().iter().all(|array_ref| self.variables.declarations[&array_ref.variable].role().is_some())
            };
            let mut exprs = shape.iter().flat_map(|dim| dim.extent.iter().chain([&dim.lower]));
            let is_temporary = |expr: &Expr| {
                expr.loads().iter().any(|load| self.variables.declarations[&load.variable].kind == VariableKind::Local)
            };
            if exprs.clone().all(is_fixed) {
                self.variables.declarations[&name].shape = shape.clone();
            } else if !exprs.any(is_temporary) {
                self.steps.push(Step::Allocate(name.clone(), shape.clone()));
            }
            self.variables.declarations[&name].saved = context.saved;
            Ref::element(name, axis_placeholders(shape.len())).load(ty)
        };
        Ok(match ty {
            DataType::Number(ty) => Content::Number(element(*ty)),
            DataType::Character(length) => Content::Character { code: element(Type::I32), length: *length, text: None },
            DataType::Record(_, definition)
                if definition.has_finalizer
                    && matches!(context.kind, VariableKind::RootLocal | VariableKind::Local) =>
            {
                return Err(unsupported(format!("`{}`, a local variable with a finalizer,", context.stem), span));
            }
            DataType::Record(record, definition) => {
                if context.enclosing_types.iter().any(|outer| std::ptr::eq(*outer, *definition)) {
                    return Err(unsupported(format!("the type `{}`, which is recursive,", record.name), span));
                }
                let (around, mut components) = ([context.enclosing_types, &[definition]].concat(), vec![]);
                TYPE_DEPTH.check(around.len(), span)?;
                for (frame, name, symbol) in self.list_components(ty, span)? {
                    let inner = StorageContext {
                        stem: format!("{}_{name}", context.stem),
                        outer_bounds: &shape,
                        enclosing_types: &around,
                        ..context.clone()
                    };
                    let mut descriptor = vec![];
                    let create = |this: &mut Self| {
                        let ty = this.resolve_declared_type(name, Some(symbol), span)?;
                        if matches!(ty, DataType::Character(length) if length != Some(1)) {
                            return Err(unsupported(format!("the string `{name}`"), &symbol.span));
                        }
                        match needs_descriptor(&inner, symbol, &ty) {
                            true => this.create_with_descriptor((name, symbol), &inner, &ty, &mut descriptor),
                            false => this.create_variable(&inner, &ty, symbol),
                        }
                    };
                    components
                        .push((name.clone(), self.with_definition_depth(span, |this| this.with_frame(frame, create))));
                    components.extend(descriptor);
                    self.count_operations(1)?;
                }
                Content::Record(record.clone(), components)
            }
        })
    }

    /// The components of a type, inherited ones first, each with the frame that declares it.
    pub(super) fn list_components(
        &mut self,
        ty: &DataType<'p>,
        span: &Span,
    ) -> Result<Vec<(FrameId, &'p Name, &'p Symbol)>> {
        let DataType::Record(record, definition) = ty else { return Ok(vec![]) };
        combine_errors(definition.components.errors.iter().cloned())?;
        let mut components = match &definition.parent {
            Some(parent) => self.with_definition_depth(span, |this| {
                let parent =
                    this.with_frame(record.frame, |this| this.resolve_type(&TypeSpec::Derived(parent.clone()), span))?;
                this.list_components(&parent, span)
            })?,
            None => vec![],
        };
        components.extend(definition.components.symbols.iter().map(|(name, symbol)| (record.frame, name, symbol)));
        Ok(components)
    }

    /// Gives the components of a record their default values.
    pub(super) fn initialize_components(&mut self, operand: &Operand) -> Result<()> {
        let span = self.span();
        let Content::Record(record, _) = &operand.content else { return Ok(()) };
        let Some(ty) = self.find_record_type(record.frame, &record.name) else { return Ok(()) };
        for (frame, name, symbol) in self.list_components(&ty, &span)? {
            let Ok(component) = operand.component(name, &span) else { continue };
            match &symbol.initial {
                _ if self.reset_descriptor(operand, name)? => {}
                None if symbol.pointer => {}
                _ if matches!(component.storage, Storage::Allocatable(_)) => self.mark_deallocated(&component)?,
                Some(_) if symbol.pointer => {}
                Some(initial) => {
                    let value = self.with_frame(frame, |this| this.translate_expr(initial))?;
                    self.store(&component, &value)?;
                }
                None => self.initialize_components(&component)?,
            }
        }
        Ok(())
    }
}
