//! What the sequential kernel tells the runtime about a call.

use fortile_runtime::linked::description::{self, AccessKind, ArrayDescription};

use super::footprint::{Access, compute_accesses};
use super::inspector::{Inspector, generate_inspector};
use crate::codegen::host_plan::ExprConverter;
use crate::ir::{Expr, Kernel, Layout, Name};
use crate::lower::{Argument, Plan};

#[derive(Default)]
pub struct CallSummary {
    /// `None` when any element of any argument may be accessed.
    accesses: Option<Vec<Access>>,
    pub inspector: Option<Inspector>,
    /// The conditions that a script has added.
    pub assumptions: Vec<Expr>,
}

impl CallSummary {
    /// `original` is `kernel` before any transform.
    pub fn compute(original: &Kernel, kernel: &Kernel, plan: &Plan) -> Self {
        let list_variables = |kernel: &Kernel| -> Vec<Option<Name>> {
            let entities = kernel.interface.iter().flat_map(|interface| interface.entities());
            entities.flat_map(|entity| entity.leaves()).map(|leaf| leaf.variable.clone()).collect()
        };
        let keeps_rank = |Argument { variable, .. }: &Argument| {
            original.variables.get(&variable.name).is_some_and(|old| old.shape.len() == variable.shape.len())
        };
        // A script that renames or reshapes arguments leaves the original's subscripts without meaning.
        let keeps_arguments =
            list_variables(original) == list_variables(kernel) && plan.arguments.iter().all(keeps_rank);
        let conditions = kernel.assumptions.iter().map(|assumption| assumption.condition.clone());
        Self {
            accesses: keeps_arguments.then(|| compute_accesses(original, plan)),
            inspector: keeps_arguments.then(|| generate_inspector(original, plan)).flatten(),
            assumptions: conditions
                .filter(|condition| original.assumptions.iter().all(|old| old.condition != *condition))
                .collect(),
        }
    }

    pub fn describe_array(
        &self,
        index: usize,
        argument: &Argument,
        converter: &mut ExprConverter,
    ) -> Option<ArrayDescription> {
        let (variable, length) = (&argument.variable, argument.length.as_ref()?);
        // In another layout, subscripts do not tell where an element lies in the caller's memory.
        let is_flat = variable.layout != Layout::ColumnMajor;
        let accesses: Vec<Access> = match self.accesses.as_ref().filter(|_| !is_flat) {
            Some(accesses) => accesses.iter().filter(|access| access.variable == variable.name).cloned().collect(),
            None => {
                let kind = if argument.written { AccessKind::MayWrite } else { AccessKind::Read };
                let ranges = vec![None; if is_flat { 1 } else { variable.shape.len() }];
                Vec::from_iter((argument.read || argument.written).then(|| Access {
                    variable: variable.name.clone(),
                    kind,
                    conditions: vec![],
                    ranges,
                }))
            }
        };
        let accesses = accesses.iter().map(|access| description::Access {
            kind: access.kind,
            conditions: access.conditions.iter().map(|condition| converter.convert(condition)).collect(),
            ranges: access
                .ranges
                .iter()
                .map(|range| Some(range.as_ref()?.each_ref().map(|end| converter.convert(end))))
                .collect(),
        });
        let (accesses, dims) = (accesses.collect(), if is_flat { &[][..] } else { &variable.shape });
        let leading_dims = &dims[..dims.len().saturating_sub(1)];
        Some(ArrayDescription {
            argument: index,
            length: converter.convert(length),
            may_reach_further: argument.has_data_dependent_extent,
            lower_bounds: dims.iter().map(|dim| converter.convert(&dim.lower)).collect(),
            leading_extents: leading_dims
                .iter()
                .flat_map(|dim| &dim.extent)
                .map(|extent| converter.convert(extent))
                .collect(),
            accesses,
        })
    }
}
