//! Builds the kernels that a script has chosen and transformed.

use super::Request;
use super::candidate::find_unconditional_io;
use super::report::{Outcome, ProcedureReport, Report};
use super::summary::KernelSummary;
use crate::codegen::{Library, LibraryBuilder};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Kernel, Name};

/// A script may return all the procedures of its files. So unless `request` names the kernels, those without a loop or
/// with unsupported statements stay on the host. Any other failure is an error.
pub fn build_scripted_library(kernels: Vec<(Name, Result<Kernel>)>, request: &Request) -> Result<(Library, Report)> {
    let is_named = request.procedure_names.is_some();
    let (mut procedures, mut scheduled) = (vec![], vec![]);
    for (name, kernel) in kernels {
        match kernel.and_then(|kernel| find_unconditional_io(&kernel).map_or(Ok(kernel), Err)) {
            Ok(kernel) if !is_named && kernel.inames().is_empty() => {
                procedures.push(ProcedureReport { name, span: kernel.span, outcome: Outcome::NoLoop });
            }
            Ok(kernel) => scheduled.push((request.scheduler)(kernel)?),
            Err(error) if !is_named && error.kind() == ErrorKind::Unsupported => {
                let span = error.spans().next().cloned().unwrap_or_default();
                procedures.push(ProcedureReport { name, span, outcome: Outcome::Host(error) });
            }
            Err(error) => return Err(error),
        }
    }
    if scheduled.is_empty() {
        let first_error = procedures.into_iter().find_map(|procedure| match procedure.outcome {
            Outcome::Host(error) => Some(error),
            _ => None,
        });
        let error = first_error.unwrap_or_else(|| Error::new(ErrorKind::Input, "no kernel of the script has a loop"));
        return Err(error.note("--kernel A,B chooses the procedures to build"));
    }
    let program = LibraryBuilder::parse_sources(scheduled.iter().map(|(kernel, _)| kernel))?;
    let builder = LibraryBuilder::new(request.library_name, &program, request.target)?;
    let mut components = vec![];
    for (kernel, plan) in scheduled {
        let (name, span) = (kernel.name.clone(), kernel.span.clone());
        let component = builder.prepare_component(kernel, plan, None)?;
        let outcome =
            Outcome::Offloaded { kernels: vec![KernelSummary::new(&component)], error: None, loop_errors: vec![] };
        procedures.push(ProcedureReport { name, span, outcome });
        components.push(component);
    }
    Ok((builder.finish(&components, &[])?, Report { procedures }))
}
