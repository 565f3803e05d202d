//! The procedure of the library's module through which Fortran calls a C function.

use super::dispatch::ALONE;
use super::procedure::Procedure;
use crate::codegen::names::Names;
use crate::diag::Result;
use crate::frontend::spelling::{declare_common_block, format_parenthesized, format_type};
use crate::ir::{Entity, EntityShape, EntityType};
use crate::lower::Argument;

/// Fortran's limit on the length of a name.
const MAX_NAME_LENGTH: usize = 63;

impl Procedure<'_> {
    /// The module procedure that calls the C function. One without an original takes no stage.
    pub(super) fn generate_glue(&self) -> Vec<String> {
        let mut names = Names::default();
        names.fresh(&self.glue);
        let mut get_dummy_name = |index: usize, argument: &Argument| {
            Some(names.of(&argument.variable.name))
                .filter(|name| name.len() <= MAX_NAME_LENGTH)
                .unwrap_or(format!("ft_argument{index}"))
        };
        let named_arguments: Vec<(String, &Argument)> = self
            .plan
            .arguments
            .iter()
            .enumerate()
            .map(|(n, argument)| (get_dummy_name(n, argument), argument))
            .collect();
        let dummies: Vec<_> =
            named_arguments.iter().filter(|(_, argument)| !self.is_in_common(&argument.variable.name)).collect();
        let declare = |ty: &str, (name, argument): &(String, &Argument)| {
            let (intent, shape) =
                (if argument.written { "inout" } else { "in" }, if argument.variable.is_scalar() { "" } else { "(*)" });
            format!("{ty}, intent({intent}) :: {name}{shape}")
        };
        let changes_common =
            named_arguments.iter().any(|(_, argument)| argument.written && self.is_in_common(&argument.variable.name));
        // gfortran allows no `threadprivate` directive in a pure procedure.
        let is_impure = changes_common
            || self.interface.iter().flat_map(|interface| &interface.common_blocks).any(|block| block.is_threadprivate);
        let stage = self.interface.map(|_| "ft_stage");
        let heading = format_parenthesized(stage.into_iter().chain(dummies.iter().map(|(name, _)| name.as_str())));
        let mut lines = vec![format!("{}subroutine {}{heading}", if is_impure { "" } else { "pure " }, self.glue)];
        lines.push(format!("integer(4){} :: ft_stage", stage.map_or("", |_| ", intent(inout)")));
        // `-finteger-4-integer-8` leaves no way to declare a 32-bit hidden argument. It also widens the stage, of which
        // the C function then accesses the low half, first in memory on the supported processors.
        let can_declare = |ty| self.interface.is_none_or(|interface| interface.options.dialect.kinds.can_declare(ty));
        let format_type = |ty| if can_declare(ty) { format_type(ty) } else { "type(*)".into() };
        lines.extend(dummies.iter().map(|dummy| declare(&format_type(dummy.1.variable.ty), dummy)));
        for (index, block) in self.interface.iter().flat_map(|interface| &interface.common_blocks).enumerate() {
            let mut members = vec![];
            for member in &block.members {
                let passed = named_arguments
                    .iter()
                    .find(|(_, argument)| member.variable.as_ref() == Some(&argument.variable.name));
                let name = passed.map_or(format!("ft_member{index}_{}", members.len()), |(name, _)| name.clone());
                let ty = match member.ty {
                    EntityType::Intrinsic(ty) => format_type(ty),
                    EntityType::Character { length } => format!("character({})", length.unwrap_or(1)),
                    EntityType::Derived { .. } => String::new(),
                };
                let extents = if let EntityShape::Fixed(extents) = &member.shape {
                    format_parenthesized(extents)
                } else {
                    String::new()
                };
                lines.push(format!("{ty} :: {name}{extents}"));
                members.push(name);
            }
            lines.extend(declare_common_block(block, &members));
        }
        let arguments =
            format_parenthesized(["ft_stage"].into_iter().chain(named_arguments.iter().map(|(name, _)| name.as_str())));
        lines.push("interface".into());
        lines.push(format!("pure subroutine ft_in_c{arguments} bind(c, name='{}_from_fortran')", self.symbol));
        lines.push("type(*), intent(inout) :: ft_stage".into());
        lines.extend(named_arguments.iter().map(|argument| declare("type(*)", argument)));
        lines.extend(["end subroutine", "end interface"].map(String::from));
        lines.extend(stage.is_none().then(|| format!("ft_stage = {ALONE}")));
        lines.extend([format!("call ft_in_c{arguments}"), "end subroutine".into()]);
        lines
    }

    /// Refuses common blocks that `generate_glue` cannot declare or pass.
    pub(super) fn check_common_blocks(&self) -> Result<()> {
        let mut members =
            self.interface.iter().flat_map(|interface| &interface.common_blocks).flat_map(|block| &block.members);
        let is_unsupported = |member: &&Entity| match member.ty {
            EntityType::Intrinsic(_) => false,
            EntityType::Character { .. } => member.variable.is_some(),
            EntityType::Derived { .. } => true,
        };
        members
            .find(is_unsupported)
            .map_or(Ok(()), |member| Err(self.create_error(format!("`{}` in common is not a number", member.name))))
    }
}
