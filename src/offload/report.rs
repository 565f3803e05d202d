//! The offloading outcome of each procedure, as text and as JSON.

use std::fmt;

use serde_json::{Value, json};

use super::call_graph::CallGraph;
use super::selector::Decisions;
use super::summary::KernelSummary;
use crate::diag::{Error, ErrorKind, Span};
use crate::ir::Name;

/// The text lists this many of the loops of one procedure that stay on the host. JSON lists all.
const MAX_LISTED_HOST_LOOPS: usize = 3;

pub enum Outcome {
    /// Whole, or in regions if there is an `error`. `loop_errors` explain the loops that remain on the host.
    Offloaded {
        kernels: Vec<KernelSummary>,
        error: Option<Error>,
        loop_errors: Vec<Error>,
    },
    Host(Error),
    NoLoop,
    /// Not built by itself, but part of the kernels that call it.
    Inlined,
}

pub struct ProcedureReport {
    pub name: Name,
    pub span: Span,
    pub outcome: Outcome,
}

pub struct Report {
    pub procedures: Vec<ProcedureReport>,
}

fn get_location(error: &Error) -> String {
    error.spans().next().map(Span::to_string).unwrap_or_default()
}

fn convert_error_to_json(error: &Error) -> Value {
    json!({ "location": get_location(error), "message": error.message() })
}

impl Report {
    pub(super) fn from_decisions(call_graph: &CallGraph, decisions: &Decisions) -> Self {
        let kernel_callees = decisions.iter().flat_map(|(unit, decision)| {
            decision.kernels.iter().flat_map(move |kernel| call_graph.bodies[unit].list_callees(kernel.region))
        });
        let inlined = call_graph.list_reachable(kernel_callees);
        let mut procedures = vec![];
        for (unit, body) in &call_graph.bodies {
            let outcome = match decisions.get(unit) {
                Some(decision) if decision.kernels.is_empty() => {
                    let error = decision.loop_errors.first().or(decision.error.as_ref());
                    error.cloned().map_or(Outcome::NoLoop, Outcome::Host)
                }
                Some(decision) => Outcome::Offloaded {
                    kernels: decision.kernels.iter().map(|kernel| kernel.summary.clone()).collect(),
                    error: decision.error.clone(),
                    loop_errors: decision.loop_errors.clone(),
                },
                None if inlined.contains(unit) => Outcome::Inlined,
                None => continue,
            };
            procedures.push(ProcedureReport { name: body.get_name().clone(), span: body.get_span().clone(), outcome });
        }
        Self { procedures }
    }

    /// Reports a file that does not parse under its file name, since its procedures are unknown.
    pub(super) fn add_unparsed_file(&mut self, error: &Error) {
        let span = error.spans().next().cloned().unwrap_or_default();
        let name = span.file().map_or("", |file| file.name()).into();
        self.procedures.push(ProcedureReport { name, span, outcome: Outcome::Host(error.clone()) });
    }

    fn list_names(&self, predicate: impl Fn(&Outcome) -> bool) -> Vec<&str> {
        self.procedures
            .iter()
            .filter(|procedure| predicate(&procedure.outcome))
            .map(|procedure| &*procedure.name)
            .collect()
    }

    pub fn list_offloaded_names(&self) -> Vec<&str> {
        self.list_names(|outcome| matches!(outcome, Outcome::Offloaded { .. }))
    }

    pub fn has_parallel_kernel(&self) -> bool {
        self.procedures.iter().any(|procedure| {
            matches!(&procedure.outcome, Outcome::Offloaded { kernels, .. } if kernels.iter().any(|kernel| kernel.is_parallel))
        })
    }

    /// The syntax errors of all procedures. The host compiler may still accept them.
    pub fn list_syntax_errors(&self) -> impl Iterator<Item = &Error> {
        let errors = self.procedures.iter().filter_map(|procedure| match &procedure.outcome {
            Outcome::Host(error) | Outcome::Offloaded { error: Some(error), .. } => Some(error),
            _ => None,
        });
        errors.filter(|error| error.kind() == ErrorKind::Syntax)
    }

    pub fn to_json(&self) -> Value {
        let convert = |ProcedureReport { name, span, outcome }: &ProcedureReport| {
            let (status, kernels, error, loop_errors): (_, &[KernelSummary], _, &[Error]) = match outcome {
                Outcome::Offloaded { kernels, error: None, .. } => ("offloaded", kernels, None, &[]),
                Outcome::Offloaded { kernels, error, loop_errors } => ("partial", kernels, error.as_ref(), loop_errors),
                Outcome::Host(error) => ("host", &[], Some(error), &[]),
                Outcome::NoLoop => ("no_loop", &[], None, &[]),
                Outcome::Inlined => ("inlined", &[], None, &[]),
            };
            json!({
                "name": &**name,
                "location": span.to_string(),
                "status": status,
                "cause": error.map(convert_error_to_json),
                "kernels": kernels.iter().map(KernelSummary::to_json).collect::<Value>(),
                "host_loops": loop_errors.iter().map(convert_error_to_json).collect::<Value>(),
            })
        };
        self.procedures.iter().map(convert).collect()
    }
}

/// One line for each procedure and each region. Those without a loop share a line, as do the inlined ones.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ProcedureReport { name, outcome, .. } in &self.procedures {
            match outcome {
                Outcome::Offloaded { kernels, error: None, .. } => {
                    kernels.iter().try_for_each(|kernel| writeln!(f, "offloaded: {name}: {kernel}"))?;
                }
                Outcome::Offloaded { kernels, error: Some(error), loop_errors } => {
                    writeln!(f, "offloaded in part: {name} ({}: {})", get_location(error), error.message())?;
                    for kernel in kernels {
                        writeln!(f, "  {}: {kernel}", kernel.format_lines().unwrap_or_default())?;
                    }
                    for error in loop_errors.iter().take(MAX_LISTED_HOST_LOOPS) {
                        writeln!(f, "  {}: a loop stays on the host, since {}", get_location(error), error.message())?;
                    }
                    if let Some(count @ 1..) = loop_errors.len().checked_sub(MAX_LISTED_HOST_LOOPS) {
                        writeln!(f, "  {count} more stay on the host, which --json lists")?;
                    }
                }
                _ => {}
            }
        }
        for ProcedureReport { name, outcome, .. } in &self.procedures {
            if let Outcome::Host(error) = outcome {
                writeln!(f, "left on the host: {name} at {}, since {}", get_location(error), error.message())?;
            }
        }
        let without_loop = self.list_names(|outcome| matches!(outcome, Outcome::NoLoop));
        if !without_loop.is_empty() {
            writeln!(f, "left on the host: {} (no loop)", without_loop.join(", "))?;
        }
        let inlined = self.list_names(|outcome| matches!(outcome, Outcome::Inlined));
        if !inlined.is_empty() {
            writeln!(f, "inlined into their callers: {}", inlined.join(", "))?;
        }
        Ok(())
    }
}
