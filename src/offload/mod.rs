//! Chooses what runs on the device: whole procedures, or regions between their host statements.
//!
//! Selection starts at the procedures that no other calls, and descends into the callees of all code that stays on
//! the host. Each procedure is decided once. No failure of one procedure affects another.
//!
//! | file | responsibility |
//! | --- | --- |
//! | `call_graph` | the procedures and their calls |
//! | `candidate` | one procedure or region, from its statements to a component of the library |
//! | `selector` | the decision for each procedure |
//! | `regions` | the split of a procedure into regions and host statements |
//! | `coherence` | the host procedures that have to synchronize kept arrays |
//! | `script` | the kernels of a script, which does its own selection |
//! | `summary`, `report` | the outcome for each procedure, as text and JSON |

mod call_graph;
mod candidate;
mod coherence;
mod regions;
mod report;
mod script;
mod selector;
mod summary;

pub(crate) use report::Report;
pub(crate) use script::build_scripted_library;

use self::call_graph::CallGraph;
use self::candidate::{Compiler, Scheduler};
use self::selector::Selector;
use crate::codegen::{Library, LibraryBuilder, Target};
use crate::diag::{Error, Result};
use crate::frontend::{Program, UnitId};

pub(crate) struct Request<'a> {
    pub library_name: &'a str,
    pub target: Target,
    /// The procedures that the user named, each of which must be offloaded. `None` lets the call graph decide.
    pub procedure_names: Option<Vec<&'a str>>,
    /// Leaves regions and callees on the host if `scheduler` finds no parallel loop in them.
    pub requires_parallelism: bool,
    pub scheduler: Scheduler<'a>,
    /// The errors of earlier attempts to compile the library. Their procedures are left as they are.
    pub compiler_errors: Vec<(UnitId, String)>,
}

/// The files of `program` must be in an order in which they compile.
pub(crate) fn build_library(program: &Program, request: &Request) -> Result<(Library, Report)> {
    let call_graph = CallGraph::new(program, &request.compiler_errors);
    let builder = LibraryBuilder::new(request.library_name, program, request.target)?;
    let requires_parallelism = request.requires_parallelism && request.procedure_names.is_none();
    let compiler =
        Compiler { call_graph: &call_graph, builder: &builder, scheduler: request.scheduler, requires_parallelism };
    let mut selector = Selector::new(compiler);
    let decisions = match &request.procedure_names {
        Some(names) => {
            let units = names.iter().map(|name| program.find_procedure(name)).collect::<Result<Vec<_>>>();
            // A file that does not parse may define the missing procedure.
            selector
                .select_named(&units.map_err(|error| program.file_errors.iter().cloned().fold(error, Error::and))?)?
        }
        None => selector.select_from_roots()?,
    };
    let mut report = Report::from_decisions(&call_graph, &decisions);
    program.file_errors.iter().for_each(|error| report.add_unparsed_file(error));
    let synchronizations = coherence::plan_synchronizations(&call_graph, &decisions, request.procedure_names.is_none());
    let components: Vec<_> =
        decisions.into_values().flat_map(|decision| decision.kernels).map(|kernel| kernel.component).collect();
    Ok((builder.finish(&components, &synchronizations)?, report))
}
