//! How Fortran calls the procedure that a kernel was made from.

use std::sync::Arc;

use super::text::BLANK;
use super::{Expr, Intent, Name, SourceOptions, TextProperty, TextUsage, Type, Value};
use crate::diag::{SourceFile, Span};

/// All that a Fortran driver needs to compile and call the original procedure. Names are lower-case.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// The name of the procedure.
    pub procedure: Name,
    /// The module that contains the procedure.
    pub module: Option<Name>,
    /// The main program or procedure that contains an internal procedure.
    pub host: Option<Name>,
    /// False for an internal procedure and for one that its module keeps private.
    pub callable: bool,
    /// The C name of a `bind(c)` procedure.
    pub binding: Option<String>,
    /// The result of a function. Its kernel argument is named after the function.
    pub result: Option<Entity>,
    /// In the order of the call.
    pub dummies: Vec<Entity>,
    /// The variables of modules, and of a main program around the procedure, that the kernel takes as arguments.
    pub module_variables: Vec<ModuleVariable>,
    /// The common blocks of which the kernel takes some member as an argument.
    pub common_blocks: Vec<CommonBlock>,
    /// The saved variables whose values persist across calls. The kernel takes them as arguments.
    pub saved_variables: Vec<SavedVariable>,
    /// The files as the user wrote them, in an order in which they compile. A file need not exist on disk.
    pub sources: Vec<Arc<SourceFile>>,
    /// The options with which `sources` are read.
    pub options: SourceOptions,
    /// Undeclared names that became arguments for a script to fix. One that is still an argument is an error.
    pub open_parameters: Vec<(Name, Span)>,
    /// Hidden extents, each with a value that an array statement requires it to have.
    pub conforming_extents: Vec<(Name, Expr)>,
    /// The kernel is equivalent to the procedure only outside an active OpenMP `parallel` region.
    pub requires_serial_caller: bool,
    /// Set when the kernel is part of the procedure. `dummies` then lists the variables that it shares with the rest.
    pub region: Option<super::Region>,
    /// How a fused or batched kernel consists of several calls. The other fields are then empty.
    pub composition: Option<Composition>,
}

/// How a fused or batched kernel is composed of Fortran calls.
#[derive(Clone, Debug)]
pub enum Composition {
    /// The parts are called in order. Arguments with the same name are shared.
    Sequence(Vec<Interface>),
    /// `count` calls. The `varying` arguments have a new first axis, which each call indexes with its number.
    Batch {
        /// The interface of a single call.
        call: Box<Interface>,
        /// The argument that holds the number of calls.
        count: Name,
        /// The arguments that have a batch axis.
        varying: Vec<Name>,
    },
}

/// A dummy argument, a function result, a module variable, a common member or a component of one of them.
#[derive(Clone, Debug)]
pub struct Entity {
    /// The name in the Fortran source.
    pub name: Name,
    /// The kernel argument that holds it. `None` for a derived type, whose components have their own, and for an entity
    /// that the kernel cannot access.
    pub variable: Option<Name>,
    /// The declared type.
    pub ty: EntityType,
    /// The kind of array specification.
    pub shape: EntityShape,
    /// The initial value in column-major order, repeated if it is shorter. For a string, the code of each character.
    pub initial: Option<Arc<[Value]>>,
    /// The properties of a string that the kernel uses.
    pub text_usage: TextUsage,
    /// The declared intent.
    pub intent: Intent,
    /// Has the `value` attribute.
    pub by_value: bool,
    /// Has the `optional` attribute. The kernel is made for calls in which it is present.
    pub optional: bool,
}

/// The Fortran type of an entity.
#[derive(Clone, Debug)]
pub enum EntityType {
    /// A numeric or logical type.
    Intrinsic(Type),
    /// A character option. The kernel argument is a default integer holding the code of the first character.
    /// `Entity::text_usage` has the arguments for the others.
    Character {
        /// `None` for `character(*)`.
        length: Option<usize>,
    },
    /// The variable of a component has the component's axes first, then those of the entity.
    Derived {
        /// The name of the type.
        name: Name,
        /// The module that defines the type.
        module: Option<Name>,
        /// The components, in declaration order.
        components: Vec<Entity>,
    },
}

/// How an entity is dimensioned. The bounds are in the shape of its kernel variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntityShape {
    /// Not an array.
    Scalar,
    /// `a(n, m)`.
    Explicit {
        /// The number of axes.
        rank: usize,
    },
    /// `a(n, *)`, or `a(n, 1)` used in that sense.
    AssumedSize {
        /// The number of axes.
        rank: usize,
    },
    /// `a(:, :)`. The extents are hidden kernel arguments.
    AssumedShape {
        /// The number of axes.
        rank: usize,
    },
    /// An `allocatable` array, or a `pointer`, that the caller allocates. The extents are hidden kernel arguments.
    /// So are the lower bounds, as ordinary integer arguments with these names, one for each axis.
    Deferred {
        /// True for a `pointer`, false for an `allocatable`.
        pointer: bool,
        /// The hidden argument for the lower bound of each axis.
        lower_bounds: Vec<Name>,
        /// How the kernel depends on the allocation status.
        status: AllocationStatus,
    },
    /// The constant extents of a component, or of a common member.
    Fixed(Vec<usize>),
}

/// How a kernel depends on whether an array of its caller is allocated, or a pointer associated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllocationStatus {
    /// It does not query the status.
    Unused,
    /// It takes the status as this logical argument.
    Argument(Name),
    /// It is made for calls in which the status is true.
    Required,
}

/// A module variable that the kernel takes as an argument.
#[derive(Clone, Debug)]
pub struct ModuleVariable {
    /// The module that declares it.
    pub module: Name,
    /// False when a driver cannot assign it, because it is `private` or `protected`.
    pub assignable: bool,
    /// Its name, type and shape.
    pub entity: Entity,
}

/// A variable with the `save` attribute that the kernel takes as an argument.
#[derive(Clone, Debug)]
pub struct SavedVariable {
    /// The name of the procedure that declares it, after those of its hosts. Empty for a variable of a `block`.
    pub procedure_path: Vec<Name>,
    /// Its name, type and shape.
    pub entity: Entity,
}

/// A common block with a member that the kernel takes as an argument.
#[derive(Clone, Debug)]
pub struct CommonBlock {
    /// Empty for blank common.
    pub name: Name,
    /// The C name of a `bind(c)` block.
    pub binding: Option<Name>,
    /// Each OpenMP thread has its own copy.
    pub is_threadprivate: bool,
    /// Every member, in storage order.
    pub members: Vec<Entity>,
}

impl Entity {
    /// The number of axes.
    pub fn rank(&self) -> usize {
        match &self.shape {
            EntityShape::Scalar => 0,
            EntityShape::Explicit { rank } | EntityShape::AssumedSize { rank } | EntityShape::AssumedShape { rank } => {
                *rank
            }
            EntityShape::Deferred { lower_bounds, .. } => lower_bounds.len(),
            EntityShape::Fixed(extents) => extents.len(),
        }
    }

    /// The hidden arguments that hold the lower bounds of an array that the caller allocates.
    pub fn lower_bounds(&self) -> &[Name] {
        if let EntityShape::Deferred { lower_bounds, .. } = &self.shape { lower_bounds } else { &[] }
    }

    /// This entity and all components within it.
    pub fn list_parts(&self) -> Vec<&Entity> {
        let components = if let EntityType::Derived { components, .. } = &self.ty { &components[..] } else { &[] };
        std::iter::once(self).chain(components.iter().flat_map(Entity::list_parts)).collect()
    }

    /// Whether the kernel uses some variable within this entity, or requires one to be allocated.
    pub fn is_used(&self) -> bool {
        self.list_parts().iter().any(|part| {
            part.variable.is_some()
                || matches!(part.shape, EntityShape::Deferred { status: AllocationStatus::Required, .. })
        })
    }

    /// This entity if it is of intrinsic or character type, else all such components within it.
    pub fn leaves(&self) -> Vec<&Entity> {
        match &self.ty {
            EntityType::Derived { components, .. } => components.iter().flat_map(Entity::leaves).collect(),
            _ => vec![self],
        }
    }

    fn list_text_arguments(&self) -> impl Iterator<Item = (&Name, TextProperty)> {
        let hidden = self.text_usage.properties.iter().map(|(name, property)| (name, *property));
        self.variable.iter().map(|name| (name, TextProperty::Code(1))).chain(hidden)
    }

    /// The kernel arguments of this string when it is assigned `text`.
    pub fn encode_text(&self, text: &[u8]) -> Vec<(Name, Value)> {
        let length = if let EntityType::Character { length: Some(length) } = self.ty { length } else { text.len() };
        let text = &text[..length.min(text.len())];
        let encode =
            |(name, property): (&Name, TextProperty)| (name.clone(), Value::Int(property.evaluate(text) as i64));
        self.list_text_arguments().map(encode).collect()
    }

    /// A string whose encoding has the values that `get_value` returns. A character that they leave open is a `?`.
    pub fn decode_text(&self, get_value: impl Fn(&Name) -> Option<Value>) -> Vec<u8> {
        let mut properties: Vec<(TextProperty, usize)> = (self.list_text_arguments())
            .filter_map(|(name, property)| {
                Some((property, get_value(name)?.as_int().clamp(0, u16::MAX.into()) as usize))
            })
            .collect();
        // Each kind of property overrides the earlier ones.
        properties.sort_by_key(|(property, _)| match property {
            TextProperty::TrimmedLength => 0,
            TextProperty::NextNonBlank(_) => 1,
            TextProperty::Code(_) => 2,
            TextProperty::Length => 3,
        });
        let mut text = vec![];
        for (property, value) in properties {
            let index = match property {
                TextProperty::Code(position) => position - 1,
                TextProperty::NextNonBlank(position) => position,
                TextProperty::TrimmedLength | TextProperty::Length => {
                    text.resize(value, if property == TextProperty::Length { BLANK } else { b'?' });
                    continue;
                }
            };
            if index < text.len() || value != usize::from(BLANK) {
                text.resize(text.len().max(index + 1), BLANK);
                text[index] = value as u8;
            }
        }
        if text.is_empty() && self.text_usage.properties.is_empty() { vec![BLANK] } else { text }
    }
}

impl Interface {
    /// The interfaces of the individual calls, with compositions flattened.
    pub fn list_calls(&self) -> Vec<&Interface> {
        match &self.composition {
            None => vec![self],
            Some(Composition::Sequence(parts)) => parts.iter().flat_map(Interface::list_calls).collect(),
            Some(Composition::Batch { call, .. }) => call.list_calls(),
        }
    }

    /// The name of the module or the host that contains the procedure.
    pub fn container(&self) -> Option<&str> {
        self.module.as_deref().or(self.host.as_deref())
    }

    /// The result, the dummies, the module variables, the common members and the saved variables.
    pub fn entities(&self) -> impl Iterator<Item = &Entity> {
        let module_variables = self.module_variables.iter().map(|variable| &variable.entity);
        let members = self.common_blocks.iter().flat_map(|block| &block.members);
        let saved_variables = self.saved_variables.iter().map(|variable| &variable.entity);
        self.result.iter().chain(&self.dummies).chain(module_variables).chain(members).chain(saved_variables)
    }

    /// The entities of intrinsic or character type within the saved variables of all calls.
    pub fn list_saved_leaves(&self) -> Vec<&Entity> {
        let variables = self.list_calls().into_iter().flat_map(|call| &call.saved_variables);
        variables.flat_map(|variable| variable.entity.leaves()).filter(|leaf| leaf.variable.is_some()).collect()
    }

    /// True when a kernel argument holds the code of a character.
    pub fn is_character(&self, variable: &str) -> bool {
        self.find_character(variable).is_some()
    }

    /// The string whose first character is in the kernel argument `variable`.
    pub fn find_character(&self, variable: &str) -> Option<&Entity> {
        let mut leaves = self.list_calls().into_iter().flat_map(Interface::entities).flat_map(Entity::leaves);
        leaves
            .find(|leaf| matches!(leaf.ty, EntityType::Character { .. }) && leaf.variable.as_deref() == Some(variable))
    }
}
