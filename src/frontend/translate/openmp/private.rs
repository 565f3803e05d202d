//! The data-sharing attributes of OpenMP constructs.

use std::sync::LazyLock;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::thread_dependence::Sharing;
use super::unsupported_directive_error;
use crate::diag::{Result, Span};
use crate::frontend::ast::{Directive, LoopKind, Scope, Statement, StatementKind};
use crate::frontend::flow::{Step, VariableKind};
use crate::frontend::translate::Translator;
use crate::frontend::translate::operand::{Content, Operand, Storage};
use crate::frontend::translate::scope::{Binding, FrameId};
use crate::frontend::translate::storage::StorageContext;
use crate::ir::Name;

/// The scope of a frame of private variables. A frame without a scope is that of an `associate`.
static EMPTY_SCOPE: LazyLock<Scope> = LazyLock::new(Scope::default);

/// The loop variables within a construct, and the variables that a directive in it copies out.
#[derive(Default)]
struct LoopVariables {
    private: Vec<Name>,
    last_private: FxHashSet<Name>,
}

impl LoopVariables {
    /// Visits the loops that are nested at most `depth` deep.
    fn collect(&mut self, statements: &[Statement], depth: usize) {
        for statement in statements.iter().filter(|_| depth > 0) {
            self.last_private
                .extend(statement.directives.iter().flat_map(|directive| directive.list_names("lastprivate")).cloned());
            match &statement.kind {
                StatementKind::Do(repeat, body) => {
                    // The variable of a `simd` loop keeps its final value.
                    let is_simd = statement.directives.iter().any(|directive| directive.has_construct("simd"));
                    if let (LoopKind::Counted(counter), false) = (repeat, is_simd) {
                        self.private.push(counter.variable.clone());
                    }
                    self.collect(body, depth - 1);
                }
                StatementKind::Block(scope, body) => {
                    let outer = std::mem::take(&mut self.private);
                    self.collect(body, depth);
                    self.private.retain(|name| !scope.declares(name));
                    self.private.extend(outer);
                }
                _ => statement.list_blocks().into_iter().for_each(|block| self.collect(block, depth)),
            }
        }
    }
}

impl Translator<'_> {
    /// The names in the clauses called `clause_name`, with each common block replaced by its members.
    fn expand_clause_names(&self, directive: &Directive, clause_name: &str) -> Vec<Name> {
        let expand = |name: &Name| {
            let block = name.strip_circumfix('/', '/');
            let mut scopes = self.list_enclosing_scopes();
            scopes.find_map(|scope| scope.commons.get(block?).cloned()).unwrap_or_else(|| vec![name.clone()])
        };
        directive.list_names(clause_name).flat_map(expand).collect()
    }

    /// The kernel variables that the clauses called `clause_name` list.
    pub(super) fn resolve_clause_variables(&mut self, directive: &Directive, clause_name: &str) -> Result<Vec<Name>> {
        let names = self.expand_clause_names(directive, clause_name);
        let operands =
            names.iter().map(|name| self.resolve_data_object(name, &directive.span)).collect::<Result<Vec<_>>>()?;
        Ok(operands.iter().flat_map(Operand::get_variable_names).collect())
    }

    /// Emits the private copies of a construct, and returns the frame that binds them. A `lastprivate` or `reduction`
    /// variable needs no copy: with one thread, the original ends with the same value.
    pub(super) fn create_private_frame(&mut self, directive: &Directive, body: &[Statement]) -> Result<FrameId> {
        let span = &directive.span;
        let [private, first_private, last_private, shared, reduced] =
            ["private", "firstprivate", "lastprivate", "shared", "reduction"]
                .map(|clause_name| self.expand_clause_names(directive, clause_name));
        if let Some(name) = first_private.iter().find(|name| last_private.contains(name)) {
            return Err(unsupported_directive_error(
                format!("`{name}`, which is both firstprivate and lastprivate,"),
                span,
            ));
        }
        let (mut loop_variables, has_threads) = (LoopVariables::default(), self.program.options.dialect.openmp);
        loop_variables.collect(body, self.get_private_loop_depth(directive)?);
        let is_unlisted = |name: &Name| {
            [&private, &first_private, &last_private, &shared, &reduced].iter().all(|names| !names.contains(name))
        };
        let mut copies = IndexMap::new();
        let counters = loop_variables
            .private
            .iter()
            .filter(|name| is_unlisted(name) && !loop_variables.last_private.contains(*name));
        // `firstprivate` is no clause of `simd`.
        for name in private.iter().chain(first_private.iter().filter(|_| has_threads)).chain(counters) {
            if !copies.contains_key(name) {
                copies.insert(name.clone(), self.create_private_copy(name, first_private.contains(name), span)?);
            }
        }
        match directive.list_names("default").next().filter(|_| has_threads).map(|name| &**name) {
            Some("private") => {
                for name in self.list_mentioned_variables().into_iter().filter(is_unlisted) {
                    // An assumed-size array is shared, and the use of any other variable without a copy is rejected.
                    if !copies.contains_key(&name) && self.has_known_size(&name, span) {
                        copies.insert(name.clone(), self.create_private_copy(&name, false, span)?);
                    }
                }
            }
            Some("firstprivate") => {
                return Err(unsupported_directive_error("the clause `default(firstprivate)`", span));
            }
            _ => {}
        }
        let frame = self.create_frame(Some(&EMPTY_SCOPE), None, Some(self.frame));
        self.frames[frame]
            .bindings
            .extend(copies.into_iter().map(|(name, copy)| (name, Binding::Data(Box::new(copy)))));
        Ok(frame)
    }

    /// How deeply nested the loops are whose variables the construct makes private.
    fn get_private_loop_depth(&mut self, directive: &Directive) -> Result<usize> {
        let collapse = directive.clauses.iter().find(|clause| *clause.name == *"collapse");
        Ok(match collapse.and_then(|clause| clause.arguments.first()) {
            _ if !self.program.options.dialect.openmp => 0,
            _ if directive.has_construct("parallel") => usize::MAX,
            _ if !directive.has_construct("do") && !directive.has_construct("loop") => 0,
            Some(loop_count) => self.evaluate_integer_constant(loop_count)?.max(1) as usize,
            None => 1,
        })
    }

    /// The variables that the current procedure mentions, in alphabetical order, except threadprivate ones.
    fn list_mentioned_variables(&mut self) -> Vec<Name> {
        let (program, unit) =
            (self.program, self.list_host_frames(self.frame).find_map(|frame| self.frames[frame].unit));
        let mut names = vec![];
        for (name, is_applied) in unit.iter().flat_map(|unit| &program.units[*unit].referenced_names) {
            let is_variable = match self.lookup_name(name) {
                Some(declared) if let Some(symbol) = self.get_symbol(&declared) => {
                    let is_threadprivate =
                        self.frames[declared.0].scope.is_some_and(|scope| scope.is_threadprivate(&declared.1));
                    !symbol.parameter && !is_threadprivate && (!is_applied || !symbol.dimensions.is_empty())
                }
                // An associate name is no variable of its own.
                Some((frame, name)) => {
                    self.frames[frame].scope.is_some() && self.frames[frame].bindings.contains_key(&name)
                }
                None => !is_applied && self.get_implicit_type(name).is_some(),
            };
            names.extend(is_variable.then(|| name.clone()));
        }
        names.sort();
        names
    }

    fn has_known_size(&mut self, name: &Name, span: &Span) -> bool {
        self.resolve_data_object(name, span).is_ok_and(|operand| operand.extents(span).is_ok())
    }

    fn create_private_copy(&mut self, name: &Name, copies_value: bool, span: &Span) -> Result<Operand> {
        let declaration = self.lookup_name(name).and_then(|declared| Some((self.get_symbol(&declared)?, declared)));
        let copy = match &declaration {
            Some((symbol, _)) if symbol.pointer && copies_value => {
                return Err(unsupported_directive_error(format!("the firstprivate pointer `{name}`"), span));
            }
            Some((symbol, (frame, declared_name))) if symbol.pointer || symbol.allocatable => {
                let ty =
                    self.with_frame(*frame, |this| this.resolve_declared_type(declared_name, Some(symbol), span))?;
                if symbol.pointer {
                    return self.declare_local_pointer(name, &ty, symbol);
                }
                let (original, copy) = (
                    self.resolve_data_object(name, span)?,
                    self.create_variable(&StorageContext::new(name, VariableKind::Local), &ty, symbol)?,
                );
                let Storage::Allocatable(is_allocated) = &original.storage else {
                    return Err(unsupported_directive_error(
                        format!("a private copy of the allocatable `{name}`"),
                        span,
                    ));
                };
                self.emit_if(is_allocated.clone(), |this| {
                    this.set_bounds(&copy, &original.bounds)?;
                    if copies_value { this.store(&copy, &original) } else { this.initialize_components(&copy) }
                })?;
                copy
            }
            _ => {
                let original = self.resolve_data_object(name, span)?;
                let (steps, copy) = self.capture_steps(|this| this.create_copy(name, &original))?;
                self.steps.extend(steps.into_iter().filter(|step| copies_value || matches!(step, Step::Allocate(..))));
                let copy = Operand { bounds: original.bounds, ..copy };
                if !copies_value && matches!(copy.content, Content::Record(..)) {
                    self.initialize_components(&copy)?;
                }
                copy
            }
        };
        if declaration.is_some_and(|(symbol, _)| symbol.target) {
            self.pointers.add_target(&copy);
        }
        Ok(copy)
    }

    /// The attributes of variables in a `parallel` region before which `outer_frame_count` frames existed.
    pub(super) fn classify_variables(&self, outer_frame_count: usize) -> Sharing {
        let mut sharing = Sharing::default();
        for (index, frame) in self.frames.iter().enumerate() {
            for (name, binding) in &frame.bindings {
                let Binding::Data(operand) = binding else { continue };
                if frame.scope.is_some_and(|scope| scope.is_threadprivate(name)) {
                    sharing.threadprivate.extend(operand.get_variable_names());
                } else if index < outer_frame_count {
                    sharing.shared.extend(operand.get_variable_names());
                }
            }
        }
        sharing
    }
}
