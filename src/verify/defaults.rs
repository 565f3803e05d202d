//! The values that Fortran gives the arguments which a call omits.

use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{AllocationStatus, Entity, EntityShape, EntityType, Kernel, Name, Role, Value};
use crate::lower::{Argument, Plan};
use crate::runtime::{Arguments, HostArray};

/// Completes `arguments` for `plan`, which was lowered from `kernel`.
///
/// An omitted module variable, common member or saved variable has its initial value. An omitted allocatable array or
/// pointer is unallocated if the kernel asks, and the lower bounds of one default to 1.
pub fn add_default_arguments(kernel: &Kernel, plan: &Plan, arguments: Arguments) -> Result<Arguments> {
    let mut defaults = Defaults { plan, arguments };
    let calls = kernel.interface.iter().flat_map(|interface| interface.list_calls());
    for entity in calls.flat_map(|call| call.entities()).flat_map(Entity::list_parts) {
        defaults.add_allocation(entity)?;
        defaults.add_initial_value(entity)?;
    }
    Ok(defaults.arguments)
}

/// Returns `provided` with the initial value of each saved variable that it omits.
pub(super) fn add_saved_variables(kernel: &Kernel, plan: &Plan, provided: &Arguments) -> Result<Arguments> {
    let mut defaults = Defaults { plan, arguments: provided.clone() };
    for entity in kernel.interface.iter().flat_map(|interface| interface.list_saved_leaves()) {
        defaults.add_initial_value(entity)?;
    }
    Ok(defaults.arguments)
}

struct Defaults<'a> {
    plan: &'a Plan,
    arguments: Arguments,
}

impl<'a> Defaults<'a> {
    fn find_argument(&self, name: &Name) -> Option<&'a Argument> {
        self.plan.arguments.iter().find(|argument| argument.variable.name == *name)
    }

    /// The value of a scalar that is given, or that the kernel is specialized to.
    fn get_scalar(&self, name: &Name) -> Option<Value> {
        let provided = self.arguments.get(name).and_then(|data| data.as_host()?.values().next());
        provided.or(self.find_argument(name)?.fixed)
    }

    /// Sets the omitted argument `name` of constant shape to `values`, repeated as needed.
    fn set_default(&mut self, name: &Name, values: &[Value]) -> Result<()> {
        let is_omitted = |argument: &&Argument| argument.fixed.is_none() && self.arguments.get(name).is_none();
        let Some(Argument { variable, .. }) = self.find_argument(name).filter(is_omitted) else { return Ok(()) };
        let extents = variable.shape.iter().map(|dim| Some(dim.extent.as_ref()?.as_int()?.max(0) as usize));
        if let Some(shape) = extents.collect::<Option<Vec<_>>>() {
            let array = HostArray::from_fn(variable.ty, &shape, |index| values[index % values.len()])?;
            self.arguments.set(name.clone(), array);
        }
        Ok(())
    }

    fn add_initial_value(&mut self, entity: &Entity) -> Result<()> {
        let Some(name) = &entity.variable else { return Ok(()) };
        let is_scalar = self.find_argument(name).is_some_and(|argument| argument.variable.is_scalar());
        if !is_scalar || !matches!(entity.ty, EntityType::Character { .. }) {
            return entity.initial.as_ref().map_or(Ok(()), |values| self.set_default(name, values));
        }
        // A string that is given as one code has that one character.
        let codes = self.get_scalar(name).map(|code| vec![code]).or(entity.initial.as_deref().map(Vec::from));
        let text: Option<Vec<u8>> = codes.map(|codes| codes.iter().map(|code| code.as_int() as u8).collect());
        text.iter()
            .flat_map(|text| entity.encode_text(text))
            .try_for_each(|(name, value)| self.set_default(&name, &[value]))
    }

    fn add_allocation(&mut self, entity: &Entity) -> Result<()> {
        let EntityShape::Deferred { lower_bounds, status, .. } = &entity.shape else { return Ok(()) };
        lower_bounds.iter().try_for_each(|lower| self.set_default(lower, &[Value::Int(1)]))?;
        let arrays: Vec<&Name> = entity.leaves().into_iter().flat_map(|leaf| &leaf.variable).collect();
        let is_extent = |argument: &&Argument| matches!(&argument.variable.role, Role::Extent { array, .. } if arrays.contains(&array));
        let extents: Vec<&Name> =
            self.plan.arguments.iter().filter(is_extent).map(|argument| &argument.variable.name).collect();
        let is_provided = arrays.iter().chain(&extents).any(|name| self.arguments.get(name).is_some());
        let AllocationStatus::Argument(status) = status else { return Ok(()) };
        self.set_default(status, &[Value::Bool(is_provided)])?;
        if is_provided || self.get_scalar(status).is_some_and(Value::as_bool) {
            return Ok(());
        }
        for Argument { variable, .. } in
            arrays.into_iter().filter_map(|array| self.find_argument(array)).collect::<Vec<_>>()
        {
            let get_extent = |dim: &crate::ir::Dim| dim.extent.as_ref().and_then(|extent| extent.as_int()).unwrap_or(0);
            let shape: Vec<usize> = variable.shape.iter().map(|dim| get_extent(dim).max(0) as usize).collect();
            self.arguments.set(variable.name.clone(), HostArray::zeros(variable.ty, &shape)?);
        }
        Ok(())
    }
}

/// Fails if `provided` has a value other than the initial one for the saved variable `entity`.
pub(super) fn require_initial_value(entity: &Entity, provided: &Arguments) -> Result<()> {
    let Some((name, initial)) = entity.variable.as_ref().zip(entity.initial.as_ref()) else { return Ok(()) };
    let Some(array) = provided.get(name).and_then(|data| data.as_host()) else { return Ok(()) };
    if array.values().zip(initial.iter().cycle()).all(|(actual, expected)| actual == expected.convert(array.ty())) {
        return Ok(());
    }
    let message = format!("`{name}` is a saved variable, which gfortran starts from its initial value");
    Err(Error::new(ErrorKind::Input, message).note("give no value for it"))
}
