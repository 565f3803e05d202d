//! Hidden scalar arguments whose values follow from the choice of another: those of strings and of unallocated arrays.

use indexmap::IndexSet;

use super::probe::Scalars;
use super::unknown::{FreeScalar, ScalarKind};
use crate::ir::{AllocationStatus, Entity, EntityShape, Kernel, Name, Role, Value};

/// A string of which the kernel uses more than the first character.
struct StringChoice<'a> {
    entity: &'a Entity,
    /// Empty if the user provides the string.
    candidates: Vec<Vec<u8>>,
}

pub struct HiddenArguments<'a> {
    strings: Vec<StringChoice<'a>>,
    /// Each allocation status with the extents of its array.
    statuses: Vec<(&'a Name, Vec<&'a Name>)>,
}

impl<'a> HiddenArguments<'a> {
    /// Removes the hidden arguments of strings from `unknowns`. The first character of each becomes an index into a
    /// list of whole strings.
    pub fn new(kernel: &'a Kernel, unknowns: &mut Vec<FreeScalar>) -> Self {
        let calls = kernel.interface.iter().flat_map(|interface| interface.list_calls());
        let (mut strings, mut statuses) = (vec![], vec![]);
        for entity in calls.flat_map(|call| call.entities()).flat_map(Entity::list_parts) {
            if let EntityShape::Deferred { status: AllocationStatus::Argument(status), .. } = &entity.shape {
                let arrays: Vec<&Name> = entity.leaves().into_iter().flat_map(|leaf| &leaf.variable).collect();
                let is_extent = |role: &Role| matches!(role, Role::Extent { array, .. } if arrays.contains(&array));
                statuses.push((
                    status,
                    kernel
                        .arguments()
                        .filter(|argument| is_extent(&argument.role))
                        .map(|argument| &argument.name)
                        .collect(),
                ));
            }
            let is_scalar = |name: &Name| kernel.variables.get(name).is_some_and(|variable| variable.is_scalar());
            let is_new =
                |name: &Name| strings.iter().all(|string: &StringChoice| string.entity.variable.as_ref() != Some(name));
            let properties = &entity.text_usage.properties;
            if !properties.is_empty() && entity.variable.as_ref().is_some_and(|name| is_scalar(name) && is_new(name)) {
                unknowns.retain(|unknown| properties.iter().all(|(name, _)| *name != unknown.name));
                let first_character =
                    unknowns.iter_mut().find(|unknown| Some(&unknown.name) == entity.variable.as_ref());
                let candidates = first_character.map_or(vec![], |unknown| list_candidates(entity, unknown));
                strings.push(StringChoice { entity, candidates });
            }
        }
        Self { strings, statuses }
    }

    /// Replaces the index of each string in `scalars` by its encoding.
    pub fn encode_strings(&self, scalars: &mut Scalars) {
        for StringChoice { entity, candidates } in &self.strings {
            let Some(value) = entity.variable.as_ref().and_then(|name| scalars.get(name)).map(|value| value.as_int())
            else {
                continue;
            };
            match candidates.get(value as usize) {
                Some(text) => scalars.extend(entity.encode_text(text)),
                None => entity.encode_text(&[value as u8]).into_iter().for_each(|(name, value)| {
                    scalars.entry(name).or_insert(value);
                }),
            }
        }
    }

    /// Sets the extents of each unallocated array to zero.
    pub fn clear_unallocated(&self, scalars: &mut Scalars) {
        for (status, extents) in &self.statuses {
            if scalars.get(*status).is_some_and(|status| !status.as_bool()) {
                scalars.extend(extents.iter().map(|extent| ((*extent).clone(), Value::Int(0))));
            }
        }
    }
}

/// The constants of the string's comparisons, a longer string for each, and the letters of `first_character`.
fn list_candidates(entity: &Entity, first_character: &mut FreeScalar) -> Vec<Vec<u8>> {
    let constants = entity.text_usage.constants.iter().flat_map(|text| [text.to_string(), format!("{text}_x")]);
    let letters = first_character.constants.iter().map(|code| vec![code.as_int() as u8]);
    let candidates: IndexSet<Vec<u8>> = constants.map(String::into_bytes).chain(letters).collect();
    first_character.kind = ScalarKind::Letter;
    first_character.constants = (0..candidates.len()).map(|index| Value::Int(index as i64)).collect();
    candidates.into_iter().collect()
}
