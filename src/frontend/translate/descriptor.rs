//! Allocatable components in local arrays of records, and pointer components of local records.
//!
//! Each record has its own bounds and status. These fields are hidden components beside the one that they describe.
//! The elements of all records share one array, whose leading extents are those of the largest allocation.

use rustc_hash::FxHashMap;

use super::Translator;
use super::operand::{Components, Content, Operand, Storage, create_one_based_bounds, get_field_name};
use super::storage::{DataType, StorageContext};
use crate::diag::Result;
use crate::frontend::ast::Symbol;
use crate::frontend::flow::{ArrayAxis, Step, VariableKind, walk_steps};
use crate::ir::{AllocationStatus, Dim, EntityShape, Expr, Name, Type};

/// Whether the component `symbol`, to be created in `context`, needs a descriptor in each record.
pub fn needs_descriptor(context: &StorageContext, symbol: &Symbol, ty: &DataType) -> bool {
    let is_supported = match symbol.pointer {
        true => matches!(ty, DataType::Number(_)) && !symbol.external,
        false => symbol.allocatable && !context.outer_bounds.is_empty(),
    };
    is_supported && context.owner.is_some() && !context.saved && !symbol.dimensions.is_empty()
}

impl<'p> Translator<'p> {
    /// Creates the component `name`, and adds the fields of its descriptor to `fields`.
    pub(super) fn create_with_descriptor(
        &mut self,
        (name, symbol): (&Name, &Symbol),
        context: &StorageContext,
        ty: &DataType<'p>,
        fields: &mut Components,
    ) -> Result<Operand> {
        let (span, bounds) = (&symbol.span, create_one_based_bounds(&vec![Expr::index(0); symbol.dimensions.len()]));
        let content = self.create_content(context, ty, &bounds, span)?;
        let declared =
            EntityShape::Deferred { pointer: symbol.pointer, lower_bounds: vec![], status: AllocationStatus::Unused };
        let component = Operand { storage: Storage::Variable, declared, ..Operand::new(content, bounds) };
        let variables = component.get_variable_names();
        // Later allocations add their leading extents to those of the records.
        let allocate = |name: &Name| Step::Allocate(name.clone(), self.variables.declarations[name].shape.clone());
        self.steps.extend(variables.iter().map(allocate));
        let mut create_field = |this: &mut Self, field: &str, ty| -> Result<Operand> {
            let context = StorageContext {
                stem: format!("{}_{field}", context.stem),
                kind: VariableKind::Local,
                ..context.clone()
            };
            let content = this.create_content(&context, &DataType::Number(ty), &[], span)?;
            let operand = Operand { storage: Storage::Variable, ..Operand::new(content, vec![]) };
            fields.push((get_field_name(name, field), Ok(operand.clone())));
            Ok(operand)
        };
        create_field(self, "status", Type::BOOL)?;
        for axis in 0..component.rank() {
            let extents = create_field(self, &format!("extent_{axis}"), Type::I64)?.get_variable_names();
            if let Some((array, leaf)) = variables.first().zip(component.list_leaves().first()) {
                let limit = ArrayAxis { array: array.clone(), axis: leaf.rank() - component.rank() + axis };
                self.variables.extent_limits.extend(extents.into_iter().map(|extent| (extent, limit.clone())));
            }
            let lower_bounds = create_field(self, &format!("lower_{axis}"), Type::I32)?;
            self.descriptor_lower_bounds.extend(lower_bounds.get_variable_names());
        }
        if symbol.pointer {
            let selector = create_field(self, "target", Type::I32)?.get_numeric_element(span)?;
            self.pointers.add_component(name, &component, &selector, context.owner, span);
        }
        Ok(component)
    }

    /// Marks the component `name` as unallocated or null in each of `records`. False if it has no descriptor.
    pub(super) fn reset_descriptor(&mut self, records: &Operand, name: &str) -> Result<bool> {
        let Content::Record(_, components) = &records.content else { return Ok(false) };
        let status_name = get_field_name(name, "status");
        if components.iter().all(|(name, _)| *name != status_name) {
            return Ok(false);
        }
        let status = records.component(&status_name, &self.source.span)?;
        self.store(&status, &Expr::bool(false).into()).map(|()| true)
    }

    /// Replaces the lower bounds that are the same constant in all records, so that subscripts stay affine.
    pub(super) fn fold_descriptor_lower_bounds(&mut self) {
        let mut constants: FxHashMap<Name, Option<Expr>> = FxHashMap::default();
        walk_steps(&self.steps, &mut |step| match step {
            Step::Assign(target, value, _) if self.descriptor_lower_bounds.contains(&target.variable) => {
                let constant = value.as_int().map(|_| value.clone());
                let common_value = constants.entry(target.variable.clone()).or_insert(constant.clone());
                common_value.take_if(|common_value| Some(&*common_value) != constant.as_ref());
            }
            _ => {}
        });
        if constants.values().any(Option::is_some) {
            let fold = |expr: &Expr| expr.rewrite(&mut |part| constants.get(&part.as_load()?.variable)?.clone());
            self.steps.iter_mut().for_each(|step| step.map_exprs(&fold));
        }
    }

    /// Makes the storage of `array` large enough for `bounds`. The axes of any records around it keep their extents.
    pub(super) fn reserve_storage(&mut self, array: &Operand, bounds: &[Dim]) -> Result<()> {
        for mut leaf in (Operand { bounds: bounds.to_vec(), ..array.clone() }).list_leaves() {
            let element = self.get_array_ref(&leaf)?;
            leaf.bounds.resize(element.subscripts.len(), Dim::from_extent(0));
            self.steps.push(Step::Allocate(element.variable, leaf.bounds));
        }
        Ok(())
    }
}
