//! Takes one procedure or region through translation, scheduling, lowering and binding.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::call_graph::CallGraph;
use super::summary::KernelSummary;
use crate::codegen::{Component, LibraryBuilder};
use crate::diag::{Error, ErrorKind, Result, Span};
use crate::frontend::ProcedureBody;
use crate::ir::{Expr, Kernel, Linear, Loop, SourceOptions, StatementCursor, StatementRange};
use crate::lower::Plan;

/// Inlining can grow exponentially with the depth of the call graph. Past these limits the callees are built instead.
const MAX_INLINED_CALLS: usize = 1_000;
const MAX_LOOPS_AFTER_INLINING: usize = 300;

/// A loop nest with fewer iterations, known at compile time, takes less time on the host than a launch does.
const MIN_ITERATION_COUNT: i64 = 256;

/// Returns the scheduled kernel and its plan.
pub type Scheduler<'a> = &'a dyn Fn(Kernel) -> Result<(Kernel, Plan)>;

/// A kernel that is ready to be added to the library.
pub struct Candidate {
    pub component: Component,
    pub summary: KernelSummary,
    /// `None` for a whole procedure.
    pub region: Option<StatementRange>,
}

#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    pub call_graph: &'a CallGraph<'a>,
    pub builder: &'a LibraryBuilder<'a>,
    pub scheduler: Scheduler<'a>,
    pub requires_parallelism: bool,
}

impl Compiler<'_> {
    /// Translates `region`, or else the whole procedure, unless inlining makes it too large.
    pub fn translate(&self, body: &ProcedureBody, region: Option<StatementRange>) -> Result<Kernel> {
        let span = region.map_or(body.get_span(), |region| body.get_lines(region)[0]);
        let check_limit = |count: usize, limit: usize, description: &str| match count <= limit {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorKind::Limit, format!("inlining its callees gives more than {limit} {description}"))
                    .at(span))
            }
        };
        let call_count = self.call_graph.count_inlined_calls(body.list_callees(region));
        check_limit(call_count, MAX_INLINED_CALLS, "calls")?;
        let kernel = catch_panic(span, || {
            region.map_or_else(|| body.translate_procedure(), |range| body.translate_region(range))
        })?;
        check_limit(if call_count == 0 { 0 } else { kernel.inames().len() }, MAX_LOOPS_AFTER_INLINING, "loops")?;
        Ok(kernel)
    }

    /// Whether `kernel` has a loop nest that may be large enough to pay for a launch.
    pub fn has_large_loop(&self, kernel: &Kernel) -> bool {
        let get_trip_count = |nest_loop: &Loop| {
            Linear::from_expr(&(nest_loop.upper.clone()? - &nest_loop.lower + 1).to_index()).as_constant()
        };
        kernel.statements().iter().filter(|cursor| cursor.loops().next().is_some()).any(|cursor| {
            let count = cursor.loops().try_fold(1i64, |count, loop_node| count.checked_mul(get_trip_count(loop_node)?));
            !self.requires_parallelism || count.is_none_or(|count| count >= MIN_ITERATION_COUNT)
        })
    }

    pub fn compile(&self, body: &ProcedureBody, original: &Kernel) -> Result<Candidate> {
        let region = original.interface.as_ref().and_then(|interface| Some(interface.region.as_ref()?.statements));
        catch_panic(&original.span, || {
            let (kernel, plan) = (self.scheduler)(original.clone())?;
            let component = self.builder.prepare_component(kernel, plan, Some(original))?;
            let mut summary = KernelSummary::new(&component);
            summary.lines = region.map(|region| body.get_lines(region).map(Span::clone));
            Ok(Candidate { component, summary, region })
        })
    }
}

/// A bug that one procedure provokes must not fail the build of the others. Gives an error without a span `span`.
fn catch_panic<T>(span: &Span, action: impl FnOnce() -> Result<T>) -> Result<T> {
    let internal_error = |_| Err(Error::new(ErrorKind::Unsupported, "fortile has an internal error on this code"));
    let result = catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(internal_error);
    result.map_err(|error| if error.spans().next().is_some() { error } else { error.at(span) })
}

pub fn make_small_loop_error(span: &Span) -> Error {
    Error::new(ErrorKind::Unsupported, format!("no loop nest has {MIN_ITERATION_COUNT} iterations")).at(span)
}

pub fn make_serial_error(span: &Span) -> Error {
    Error::new(ErrorKind::Unsupported, "no loop runs in parallel; `fortile explain --auto` says why").at(span)
}

fn find_io(kernel: &Kernel, predicate: impl Fn(&StatementCursor) -> bool) -> Option<Error> {
    let io = kernel.statements().into_iter().find(|cursor| cursor.statement.stops_at_io() && predicate(cursor))?;
    Some(Error::new(ErrorKind::Unsupported, SourceOptions::INPUT_OUTPUT).at(&io.statement.span))
}

/// Input/output that no condition guards, so that the device could never finish a call.
pub fn find_unconditional_io(kernel: &Kernel) -> Option<Error> {
    find_io(kernel, |io| io.ancestors.iter().all(|node| node.as_loop().is_some()))
}

/// Input/output that should be a host statement between regions.
///
/// The exception is conditional input/output in a loop over array elements, which usually reports an error. The loop
/// stays in its kernel, and a call that reaches the statement runs again on the host.
pub fn find_host_io(kernel: &Kernel) -> Option<Error> {
    let statements = kernel.statements();
    let is_in_element_loop = |io: &StatementCursor| {
        let Some(innermost) = io.loops().next_back() else { return false };
        let is_nested =
            |other: &&StatementCursor| other.loops().rev().skip(1).any(|outer| std::ptr::eq(outer, innermost));
        let has_counter_in_subscript = |other: &StatementCursor| {
            let accesses = other.statement.exprs().flat_map(Expr::loads).chain(other.statement.target());
            accesses.flat_map(|access| &access.subscripts).any(|subscript| subscript.uses_iname(&innermost.iname))
        };
        let mut nested = statements.iter().filter(is_nested).peekable();
        let is_conditional = io.ancestors.last().is_some_and(|node| node.as_loop().is_none());
        is_conditional && (nested.peek().is_none() || nested.any(has_counter_in_subscript))
    };
    find_io(kernel, |io| !is_in_element_loop(io))
}
