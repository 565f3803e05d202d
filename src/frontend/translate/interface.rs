//! The root procedure's interface, and the global variables that the kernel takes as arguments.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::Translator;
use super::operand::{Content, Operand, Storage};
use super::saved::SavedDeclaration;
use super::scope::Binding;
use super::storage::StorageContext;
use super::text::StringArgument;
use crate::diag::{Result, Span};
use crate::frontend::Program;
use crate::frontend::ast::{UnitId, UnitKind};
use crate::frontend::errors::{invalid, unsupported};
use crate::frontend::flow::{EmittedKernel, Step, VariableKind, collect_written_variables};
use crate::ir::{
    AllocationStatus, CommonBlock, Entity, EntityShape, EntityType, Expr, Intent, Interface, ModuleVariable, Name,
    Role, SavedVariable, TextUsage, Type,
};

/// The values that the caller supplies.
#[derive(Default)]
pub struct Globals {
    /// The dummies and the result of the root procedure.
    pub arguments: FxHashMap<Name, Operand>,
    /// The module, whether others can assign the variable, its name and its storage.
    pub module_variables: Vec<(Name, bool, Name, Operand)>,
    pub commons: IndexMap<Name, Vec<(Name, Operand)>>,
    /// The C name of each common block, and whether it is threadprivate.
    pub common_attributes: FxHashMap<Name, (Option<Name>, bool)>,
    pub saved_variables: Vec<SavedDeclaration>,
    /// Keyed by the variable that holds the first character.
    pub strings: IndexMap<Name, StringArgument>,
    open_parameters: Vec<(Expr, Span)>,
}

impl Translator<'_> {
    pub(super) fn translate_root(&mut self, id: UnitId) -> Result<()> {
        let unit = &self.program.units[id];
        self.source.span = unit.span.clone();
        self.enter_root_procedure(id);
        let mut order = vec![];
        for name in unit.dummies.iter().chain(&unit.result) {
            match self.resolve_data_object(name, &unit.span) {
                Ok(_) => order.extend(self.globals.arguments.get(name).into_iter().flat_map(Operand::list_leaves)),
                Err(error) => self.errors.push(error),
            }
        }
        // A dummy that sizes an earlier one was created first, so restore the declared order.
        let order: Vec<Name> =
            order.iter().filter_map(|leaf| Some(leaf.get_element()?.as_load()?.variable.clone())).collect();
        let rank: FxHashMap<&Name, usize> = order.iter().zip(0..).collect();
        self.variables.declarations.sort_by_cached_key(|name, _| rank.get(name).copied().unwrap_or(usize::MAX));
        self.translate_body(unit)?;
        self.steps.push(Step::Label(self.activation.kernel_exit));
        let written = collect_written_variables(&self.steps);
        for (parameter, span) in &self.globals.open_parameters {
            if parameter.as_load().is_some_and(|array_ref| written.contains(&array_ref.variable)) {
                let message = format!("`{}` is not declared", span.text().to_ascii_lowercase());
                self.errors.push(invalid(message, span));
            }
        }
        Ok(())
    }

    pub(super) fn declare_open_parameter(&mut self, name: &str, use_span: &Span) -> Operand {
        let kind = VariableKind::Global(Role::Argument(Intent::In));
        let parameter = Expr::scalar(self.variables.add(name, kind, Type::I32, 0, use_span), Type::I32);
        self.globals.open_parameters.push((parameter.clone(), use_span.clone()));
        Operand { storage: Storage::Variable, ..parameter.into() }
    }

    /// Members of a common block are associated by position, so every procedure must declare the same layout.
    pub(super) fn declare_common_member(&mut self, block: &Name, name: &Name, use_span: &Span) -> Result<Operand> {
        let names =
            self.frames[self.frame].scope.and_then(|scope| scope.commons.get(block)).map_or(&[][..], Vec::as_slice);
        let position = names.iter().position(|member| member == name).unwrap_or(0);
        let layout_error =
            || unsupported(format!("common block /{block}/, which its procedures lay out differently,"), use_span);
        if let Some(scope) = self.frames[self.frame].scope {
            // An empty `name=` leaves the block its Fortran symbol.
            let binding = scope.common_bindings.get(block).filter(|label| !label.is_empty()).cloned();
            let attributes = (binding, self.program.options.dialect.openmp && scope.is_threadprivate_block(block));
            if *self.globals.common_attributes.entry(block.clone()).or_insert(attributes.clone()) != attributes {
                let feature = format!(
                    "common block /{block}/, which is not `bind(c)` or threadprivate alike in every procedure,"
                );
                return Err(unsupported(feature, use_span));
            }
        }
        let mut matched = None;
        for (member_index, member) in names.iter().enumerate() {
            let existing = self
                .globals
                .commons
                .get(block)
                .and_then(|members| members.get(member_index))
                .map(|member| member.1.clone());
            let Some(symbol) = self.get_symbol(&(self.frame, member.clone())) else { continue };
            let ty = self.resolve_declared_type(member, Some(symbol), &symbol.span)?;
            let created = self.create_variable(
                &StorageContext::new(member, VariableKind::Global(Role::Argument(Intent::InOut))),
                &ty,
                symbol,
            )?;
            let layout = |operand: &Operand| -> Vec<_> {
                let extents = |leaf: &Operand| leaf.bounds.iter().map(|dim| dim.extent.clone()).collect::<Vec<_>>();
                operand.list_leaves().iter().map(|leaf| (leaf.ty(), extents(leaf))).collect()
            };
            let operand = match existing {
                Some(existing) if layout(&existing) == layout(&created) => {
                    Operand { bounds: created.bounds, ..existing }
                }
                Some(_) => return Err(layout_error()),
                None => {
                    self.globals.commons.entry(block.clone()).or_default().push((member.clone(), created.clone()));
                    created
                }
            };
            if member_index == position {
                matched = Some(operand);
            } else if symbol.unsupported_attribute.is_none() {
                let binding = Binding::Data(Box::new(operand));
                self.frames[self.frame].bindings.insert(member.clone(), binding);
            }
        }
        matched.ok_or_else(layout_error)
    }
}

impl EmittedKernel {
    /// Describes storage by the final names of its variables.
    pub(super) fn create_entity(&self, name: &Name, operand: &Operand, is_dummy: bool) -> Entity {
        let variable =
            operand.get_element().and_then(Expr::as_load).and_then(|array_ref| self.names.get(&array_ref.variable));
        let variable = variable.filter(|variable| self.kernel.variables[*variable].is_argument()).cloned();
        let initial = variable.as_ref().and_then(|variable| self.initial_values.get(variable)).cloned();
        let ty = match &operand.content {
            Content::Number(element) => EntityType::Intrinsic(element.ty()),
            Content::Character { length, .. } => EntityType::Character { length: *length },
            Content::Record(record, components) => {
                let usable = components
                    .iter()
                    .filter_map(|(name, component)| Some(self.create_entity(name, component.as_ref().ok()?, false)));
                EntityType::Derived {
                    name: record.name.clone(),
                    module: record.module.clone(),
                    components: usable.collect(),
                }
            }
        };
        let last_axis = variable.as_ref().and_then(|variable| self.kernel.variables[variable].shape.last());
        let constant_extents: Option<Vec<usize>> =
            operand.bounds.iter().map(|dim| Some(dim.extent.as_ref()?.as_int()?.max(0) as usize)).collect();
        let shape = match (&operand.declared, constant_extents) {
            (EntityShape::Explicit { .. }, Some(extents)) if !is_dummy => EntityShape::Fixed(extents),
            (&EntityShape::Explicit { rank }, _) if last_axis.is_some_and(|dim| dim.extent.is_none()) => {
                EntityShape::AssumedSize { rank }
            }
            (EntityShape::Deferred { pointer, lower_bounds, status }, _) => {
                let lower_bounds = lower_bounds.iter().filter_map(|lower| self.names.get(lower)).cloned().collect();
                let status = match status {
                    AllocationStatus::Argument(name) if self.required_statuses.contains(name) => {
                        AllocationStatus::Required
                    }
                    AllocationStatus::Argument(name) if let Some(name) = self.names.get(name) => {
                        AllocationStatus::Argument(name.clone())
                    }
                    _ => AllocationStatus::Unused,
                };
                EntityShape::Deferred { pointer: *pointer, lower_bounds, status }
            }
            (declared, _) => declared.clone(),
        };
        Entity {
            name: name.clone(),
            variable,
            ty,
            shape,
            initial,
            text_usage: TextUsage::default(),
            intent: Intent::InOut,
            by_value: false,
            optional: false,
        }
    }
}

impl Globals {
    /// Adds the hidden arguments of each string to its entity in `interface`.
    pub fn describe_strings(&self, interface: &mut Interface, names: &FxHashMap<Name, Name>) {
        for (variable, string) in self.strings.iter().filter_map(|(name, string)| Some((names.get(name)?, string))) {
            let properties =
                string.properties.iter().filter_map(|(property, name)| Some((names.get(name)?.clone(), *property)));
            let usage =
                TextUsage { properties: properties.collect(), constants: string.constants.iter().cloned().collect() };
            for entity in interface.list_entities_mut().filter(|entity| entity.variable.as_ref() == Some(variable)) {
                entity.text_usage = usage.clone();
            }
        }
    }

    pub fn build_interface(&self, program: &Program, root: UnitId, emitted: &EmittedKernel) -> Interface {
        let (unit, names) = (&program.units[root], &emitted.names);
        let host = unit.host.map(|host| &program.units[host]);
        let module = host.filter(|host| host.kind == UnitKind::Module);
        let argument = |name: &Name| {
            let (symbol, entity) =
                (unit.scope.symbols.get(name)?, emitted.create_entity(name, self.arguments.get(name)?, true));
            Some(Entity { intent: symbol.intent, by_value: symbol.by_value, optional: symbol.optional, ..entity })
        };
        let module_variables = self.module_variables.iter().map(|(module, assignable, name, operand)| ModuleVariable {
            module: module.clone(),
            assignable: *assignable,
            entity: emitted.create_entity(name, operand, false),
        });
        let common_blocks = self.commons.iter().map(|(name, members)| CommonBlock {
            name: name.clone(),
            binding: self.common_attributes.get(name).and_then(|(binding, _)| binding.clone()),
            is_threadprivate: self.common_attributes.get(name).is_some_and(|(_, is_threadprivate)| *is_threadprivate),
            members: members.iter().map(|(name, operand)| emitted.create_entity(name, operand, false)).collect(),
        });
        let saved_variables = self.saved_variables.iter().map(|declaration| SavedVariable {
            procedure_path: declaration.procedure_path.clone(),
            entity: emitted.create_entity(&declaration.name, &declaration.operand, false),
        });
        let describe_open_parameter =
            |(parameter, span): &(Expr, Span)| Some((names.get(&parameter.as_load()?.variable)?.clone(), span.clone()));
        Interface {
            procedure: unit.name.clone(),
            host: host.filter(|_| module.is_none()).map(|host| host.name.clone()),
            module: module.map(|module| module.name.clone()),
            callable: host.is_none() || module.is_some_and(|module| module.scope.exports(&unit.name)),
            binding: unit.binding.clone(),
            result: unit.result.as_ref().and_then(argument).map(|entity| Entity {
                name: unit.name.clone(),
                intent: Intent::Out,
                ..entity
            }),
            dummies: unit.dummies.iter().filter_map(argument).collect(),
            module_variables: module_variables.filter(|variable| variable.entity.is_used()).collect(),
            common_blocks: common_blocks.filter(|block| block.members.iter().any(Entity::is_used)).collect(),
            saved_variables: saved_variables.filter(|variable| variable.entity.is_used()).collect(),
            conforming_extents: emitted.extent_equations.clone(),
            sources: program.sources_in_compile_order(),
            options: program.options.clone(),
            open_parameters: self.open_parameters.iter().filter_map(describe_open_parameter).collect(),
            ..Interface::default()
        }
    }
}
