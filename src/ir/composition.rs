//! Interfaces of kernels that correspond to several Fortran calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{AllocationStatus, Composition, Entity, EntityShape, EntityType, Interface, Kernel, Name};

impl Interface {
    /// The interface of a fusion of `kernels`. `None` unless all of them have one.
    pub fn sequence(kernels: &[Kernel]) -> Option<Arc<Interface>> {
        let parts = kernels.iter().map(|kernel| kernel.interface.as_deref().cloned()).collect::<Option<_>>()?;
        Some(Arc::new(Self { composition: Some(Composition::Sequence(parts)), ..Self::default() }))
    }

    /// The interface after `to_batched`.
    pub fn batched(&self, count: &Name, varying: &[Name]) -> Arc<Interface> {
        let batch = Composition::Batch { call: self.clone().into(), count: count.clone(), varying: varying.to_vec() };
        Arc::new(Self { composition: Some(batch), ..Self::default() })
    }

    /// The interface after a kernel argument is renamed.
    pub fn renamed(&self, old: &Name, new: &Name) -> Arc<Interface> {
        let mut renamed = self.clone();
        renamed.rename(&|name| {
            if name == old {
                *name = new.clone();
            }
        });
        Arc::new(renamed)
    }

    /// The interface after `variable` gains an axis without changing its storage order. `None` if Fortran cannot pass
    /// it that way.
    pub fn with_added_axis(&self, variable: &Name) -> Option<Arc<Interface>> {
        let mut changed = self.clone();
        match &mut changed.composition {
            Some(Composition::Batch { .. }) => return None,
            Some(Composition::Sequence(parts)) => {
                for part in parts {
                    *part = Arc::unwrap_or_clone(part.with_added_axis(variable)?);
                }
            }
            None if self.entities().flat_map(Entity::leaves).any(|leaf| leaf.variable.as_ref() == Some(variable)) => {
                let dummy = changed.dummies.iter_mut().find(|dummy| dummy.variable.as_ref() == Some(variable))?;
                let (EntityShape::Explicit { rank } | EntityShape::AssumedSize { rank }) = &mut dummy.shape else {
                    return None;
                };
                *rank += 1;
            }
            None => {}
        }
        Some(Arc::new(changed))
    }

    /// The interface after the open parameter `name` is set to `literal`, which the Fortran compiler receives as a
    /// macro for each spelling of `name` in the sources.
    pub fn with_macro(&self, name: &Name, literal: &str) -> Interface {
        let mut changed = self.clone();
        match &mut changed.composition {
            Some(Composition::Sequence(parts)) => {
                parts.iter_mut().for_each(|part| *part = part.with_macro(name, literal))
            }
            Some(Composition::Batch { call, .. }) => **call = call.with_macro(name, literal),
            None => {}
        }
        changed.open_parameters.retain(|(open, _)| open != name);
        let texts = self.sources.iter().map(|source| source.text());
        let words =
            texts.flat_map(|text| text.split(|character: char| !character.is_alphanumeric() && character != '_'));
        let spellings: BTreeSet<&str> = words.filter(|word| word.eq_ignore_ascii_case(name)).collect();
        if changed.open_parameters.len() < self.open_parameters.len() {
            changed.options.defines.extend(spellings.into_iter().map(|word| (word.into(), literal.into())));
            changed.options.preprocess = Some(true);
        }
        changed
    }

    fn rename(&mut self, change: &impl Fn(&mut Name)) {
        match &mut self.composition {
            Some(Composition::Sequence(parts)) => parts.iter_mut().for_each(|part| part.rename(change)),
            Some(Composition::Batch { call, count, varying }) => {
                call.rename(change);
                varying.iter_mut().chain([count]).for_each(change);
            }
            None => {}
        }
        self.list_entities_mut().for_each(|entity| entity.rename(change));
    }

    /// The mutable counterpart of `entities`.
    pub(crate) fn list_entities_mut(&mut self) -> impl Iterator<Item = &mut Entity> {
        let module_variables = self.module_variables.iter_mut().map(|variable| &mut variable.entity);
        let members = self.common_blocks.iter_mut().flat_map(|block| &mut block.members);
        let saved_variables = self.saved_variables.iter_mut().map(|variable| &mut variable.entity);
        self.result.iter_mut().chain(&mut self.dummies).chain(module_variables).chain(members).chain(saved_variables)
    }
}

impl Entity {
    fn rename(&mut self, change: &impl Fn(&mut Name)) {
        self.variable.iter_mut().for_each(change);
        if let EntityShape::Deferred { lower_bounds, status, .. } = &mut self.shape {
            lower_bounds.iter_mut().for_each(change);
            if let AllocationStatus::Argument(name) = status {
                change(name);
            }
        }
        self.text_usage.properties.iter_mut().for_each(|(name, _)| change(name));
        if let EntityType::Derived { components, .. } = &mut self.ty {
            components.iter_mut().for_each(|component| component.rename(change));
        }
    }
}
