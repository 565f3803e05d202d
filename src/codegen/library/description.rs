//! The description of a procedure that a library stores for the runtime.

use fortile_runtime::linked::description::{self, ProcedureDescription, StoredProgram};

use super::inspector::Inspector;
use super::procedure::Procedure;
use crate::codegen::host_plan::ExprConverter;
use crate::codegen::{IndexWidth, Target, generate_device_code, generate_host_plan};
use crate::diag::Result;
use crate::lower::Plan;

fn generate_program(plan: &Plan, target: Target) -> Result<StoredProgram> {
    let host_plan = generate_host_plan(plan, target);
    let widths = host_plan.fits_narrow_index.map(|_| IndexWidth::Narrow).into_iter().chain([IndexWidth::Wide]);
    let code = widths.map(|width| Ok((width, generate_device_code(plan, target, width, "static ")?)));
    Ok(StoredProgram { code: code.collect::<Result<_>>()?, plan: host_plan })
}

pub fn describe_procedure(procedure: &Procedure, target: Target) -> Result<ProcedureDescription> {
    let (plan, summary, mut converter) = (procedure.plan, procedure.summary, ExprConverter::new(procedure.plan));
    let describe_inspector = |Inspector { plan, measured_arguments }: &Inspector| {
        let read_arguments = (0..procedure.plan.arguments.len()).filter(|index| plan.arguments[*index].read).collect();
        generate_program(plan, Target::C).map(|program| description::Inspector {
            program,
            measured_arguments: measured_arguments.clone(),
            read_arguments,
        })
    };
    Ok(ProcedureDescription {
        name: procedure.title.clone(),
        target,
        program: generate_program(plan, target)?,
        guarded_program: (!plan.bounds_check_conditions.is_empty())
            .then(|| generate_program(&plan.with_bounds_checks(), target))
            .transpose()?,
        inspector: summary.inspector.as_ref().map(describe_inspector).transpose()?,
        may_restart: procedure.restarts,
        arrays: plan
            .arguments
            .iter()
            .enumerate()
            .filter_map(|(index, argument)| summary.describe_array(index, argument, &mut converter))
            .collect(),
        assumptions: summary.assumptions.iter().map(|condition| converter.convert(condition)).collect(),
        expressions: converter.expressions,
    })
}
