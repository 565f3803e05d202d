//! OpenMP directives, when a compiler flag enables them.
//!
//! A kernel is the execution with one thread in every team. That is the program's result unless the result depends on
//! the team, which can happen in two ways:
//!
//! - The caller is in a team. The interface then tells a library to run the original code.
//! - A `parallel` region of the kernel computes something that depends on its thread count. It is rejected.

mod private;
mod thread_dependence;

use self::thread_dependence::{Marker, Region, thread_dependence_error};
use super::Translator;
use super::operand::Operand;
use crate::diag::{Error, Result, Span};
use crate::frontend::ast::{Directive, Scope, Statement};
use crate::frontend::errors::unsupported;
use crate::frontend::flow::Step;
use crate::frontend::sentinels::Sentinel;
use crate::ir::{Expr, Type, Value};

/// Constructs that distribute their statements among the threads of a team.
const WORKSHARING: [&str; 4] = ["do", "loop", "sections", "workshare"];
/// Constructs that one thread of a team executes.
const SINGLE_THREAD: [&str; 3] = ["single", "master", "masked"];
/// Constructs that exclude every thread of the program, also those of the caller's team.
const MUTUAL_EXCLUSION: [&str; 2] = ["critical", "atomic"];
/// Constructs that order the threads of the innermost team.
const SYNCHRONIZATION: [&str; 4] = ["barrier", "flush", "ordered", "section"];
/// Constructs that involve no other thread.
const THREAD_LOCAL: [&str; 5] = ["simd", "scan", "tile", "unroll", "nothing"];
/// The clauses that are implemented, or that do not affect the execution with one thread.
const SUPPORTED_CLAUSES: &str = "private firstprivate lastprivate shared default reduction copyprivate collapse \
    schedule order ordered nowait if num_threads proc_bind bind allocate safelen simdlen aligned nontemporal inclusive \
    exclusive critical hint flush depend doacross threads simd read write update capture compare weak fail seq_cst \
    acq_rel acquire release relaxed sizes full partial";
const INTRINSIC_REDUCTIONS: &str = "+ - * .and. .or. .eqv. .neqv. max min iand ior ieor";

/// Which threads execute the statement being translated.
#[derive(Clone, Copy, Default, PartialEq)]
enum Executor {
    /// The caller's, outside any `parallel` region of the kernel.
    #[default]
    Caller,
    /// Every thread of a region of the kernel.
    EveryThread,
    /// One thread of such a region.
    OneThread,
}

#[derive(Default)]
pub struct OpenMpState {
    executor: Executor,
    /// The innermost `parallel` region of the kernel.
    region: Region,
    /// The kernel is valid only for a call outside any active `parallel` region.
    pub requires_serial_caller: bool,
}

fn unsupported_directive_error(feature: impl AsRef<str>, span: &Span) -> Error {
    unsupported(feature, span).note("without -fopenmp, -fopenmp-simd and -fopenacc, directives are comments")
}

fn has_any(directive: &Directive, constructs: &[&str]) -> bool {
    constructs.iter().any(|construct| directive.has_construct(construct))
}

impl<'p> Translator<'p> {
    /// Rejects the declarative directives that change the target of a call, or that do not parse.
    pub(super) fn check_declarative_directives(&self, scope: &Scope) -> Result<()> {
        for directive in scope.directives.iter().filter(|directive| directive.is_enabled(&self.program.options.dialect))
        {
            if directive.has_construct("declare variant")
                || (directive.has_construct("threadprivate") && directive.error.is_some())
            {
                return Err(unsupported_directive_error(
                    format!("this `{}` directive", directive.format_name()),
                    &directive.span,
                ));
            }
        }
        Ok(())
    }

    /// Translates statements with their directives, except the first `applied_count` of the first statement.
    pub(super) fn translate_with_directives(&mut self, body: &'p [Statement], mut applied_count: usize) -> Result<()> {
        let (mut translated_count, mut index) = (0, 0);
        while let Some(statement) = body.get(index) {
            let mut directives = statement.directives.iter().zip(1..).skip(applied_count);
            let Some((directive, directive_count)) =
                directives.find(|(directive, _)| directive.is_enabled(&self.program.options.dialect))
            else {
                (index, applied_count) = (index + 1, 0);
                continue;
            };
            self.translate_sequence(&body[translated_count..index])?;
            let enclosed = &body[index..body.len().min(index + directive.statement_count.unwrap_or(0))];
            self.with_statement(statement, |this| {
                let result = this.translate_directive(directive, enclosed, directive_count);
                result.inspect_err(|_| enclosed.iter().for_each(|statement| this.record_untranslated(statement)))
            })?;
            index += enclosed.len();
            (translated_count, applied_count) = (index, if enclosed.is_empty() { directive_count } else { 0 });
        }
        self.translate_sequence(&body[translated_count..])
    }

    fn check_supported(&self, directive: &Directive) -> Result<()> {
        let (name, span) = (directive.format_name(), &directive.span);
        if let Some(error) = &directive.error {
            return Err(unsupported_directive_error(format!("this `{name}` directive ({})", error.message()), span));
        }
        let supported =
            [&["parallel"][..], &WORKSHARING, &SINGLE_THREAD, &MUTUAL_EXCLUSION, &SYNCHRONIZATION, &THREAD_LOCAL];
        let is_supported = |construct| supported.iter().any(|group| group.contains(construct));
        // Under `-fopenmp-simd` alone, the other constructs of a combined directive are ignored.
        if directive.sentinel == Sentinel::OpenAcc
            || (self.program.options.dialect.openmp && !directive.constructs.iter().all(is_supported))
        {
            return Err(unsupported_directive_error(format!("the directive `{name}`"), span));
        }
        if directive.statement_count.is_none() {
            return Err(unsupported_directive_error(format!("a `{name}` construct without its `end` directive"), span));
        }
        for clause in &directive.clauses {
            let operator = clause.modifier.as_deref().and_then(|modifier| modifier.rsplit(',').next());
            let is_user_reduction = *clause.name == *"reduction"
                && !INTRINSIC_REDUCTIONS.split(' ').any(|supported_name| Some(supported_name) == operator);
            if is_user_reduction || !SUPPORTED_CLAUSES.split(' ').any(|supported_name| *supported_name == *clause.name)
            {
                return Err(unsupported_directive_error(
                    format!("the clause `{}` of `{name}`", clause.span.text()),
                    &clause.span,
                ));
            }
        }
        Ok(())
    }

    fn translate_directive(
        &mut self,
        directive: &'p Directive,
        body: &'p [Statement],
        applied_count: usize,
    ) -> Result<()> {
        self.check_supported(directive)?;
        let translate_body = |this: &mut Self| this.translate_with_directives(body, applied_count);
        if !self.program.options.dialect.openmp {
            let frame = self.create_private_frame(directive, body)?;
            return self.with_frame(frame, translate_body);
        }
        let (is_parallel, is_exclusive) = (directive.has_construct("parallel"), has_any(directive, &MUTUAL_EXCLUSION));
        if self.openmp.executor == Executor::EveryThread && (is_parallel || is_exclusive) {
            let feature = format!("a `{}` construct that every thread executes", directive.format_name());
            return Err(thread_dependence_error(feature, &directive.span));
        }
        let involves_team = !directive.constructs.iter().all(|construct| THREAD_LOCAL.contains(construct));
        let is_orphaned = self.openmp.executor == Executor::Caller && involves_team && !is_parallel;
        self.openmp.requires_serial_caller |= is_exclusive || is_orphaned;
        match is_parallel {
            true => self.translate_parallel_region(directive, body, translate_body),
            false => self.translate_construct(directive, body, translate_body),
        }
    }

    fn translate_parallel_region(
        &mut self,
        directive: &Directive,
        body: &[Statement],
        translate_body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let outer_executor = std::mem::replace(&mut self.openmp.executor, Executor::EveryThread);
        let (outer_region, outer_frame_count) = (std::mem::take(&mut self.openmp.region), self.frames.len());
        let captured = self.capture_steps(|this| this.translate_construct(directive, body, translate_body));
        self.openmp.executor = outer_executor;
        let region = std::mem::replace(&mut self.openmp.region, outer_region);
        let (steps, ()) = captured?;
        let sharing = self.classify_variables(outer_frame_count);
        thread_dependence::check_region(&steps, &region, &sharing, &self.variables)?;
        self.steps.extend(steps);
        Ok(())
    }

    /// Translates the body with the construct's private variables, and marks it for the check of its region.
    fn translate_construct(
        &mut self,
        directive: &Directive,
        body: &[Statement],
        translate_body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let reduction_variables = self.resolve_clause_variables(directive, "reduction")?;
        let broadcast_variables = self.resolve_clause_variables(directive, "copyprivate")?;
        let frame = self.create_private_frame(directive, body)?;
        let is_worksharing = has_any(directive, &WORKSHARING);
        let executor = self.openmp.executor;
        if directive.has_construct("parallel") {
            self.openmp.region.reduction_variables.extend(reduction_variables.iter().cloned());
        }
        if executor != Executor::EveryThread || !(is_worksharing || has_any(directive, &SINGLE_THREAD)) {
            return self.with_frame(frame, translate_body);
        }
        let (start, end) = (self.variables.allocate_id(), self.variables.allocate_id());
        self.openmp
            .region
            .markers
            .insert(start, Marker { end, is_worksharing, reduction_variables, broadcast_variables });
        self.steps.push(Step::Label(start));
        self.openmp.executor = Executor::OneThread;
        let result = self.with_frame(frame, translate_body);
        self.openmp.executor = executor;
        self.steps.push(Step::Label(end));
        result
    }

    /// The value of a function of the OpenMP library that describes the team. `None` for any other function.
    pub(super) fn translate_team_inquiry(&mut self, name: &str, span: &Span) -> Result<Option<Operand>> {
        let serial_value = match name {
            _ if !self.program.options.dialect.openmp => return Ok(None),
            "omp_get_thread_num" | "omp_get_active_level" => Expr::constant(Value::Int(0), Type::I32),
            "omp_get_num_threads" => Expr::constant(Value::Int(1), Type::I32),
            "omp_in_parallel" => Expr::bool(false),
            _ => return Ok(None),
        };
        if self.openmp.executor != Executor::Caller {
            return Err(thread_dependence_error(format!("a call of `{name}` in a `parallel` region"), span));
        }
        self.openmp.requires_serial_caller = true;
        Ok(Some(serial_value.into()))
    }
}
