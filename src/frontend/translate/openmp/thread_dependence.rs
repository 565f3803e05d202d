//! Finds the variables through which the result of a `parallel` region depends on the number of threads.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::diag::{Error, Result, Span};
use crate::frontend::errors::unsupported;
use crate::frontend::flow::{Label, Step, Variables, collect_written_variables, get_base_name};
use crate::ir::Name;

/// What translation records of one `parallel` region.
#[derive(Default)]
pub struct Region {
    /// The constructs in which one thread executes each statement instance, by the label before their steps.
    pub markers: FxHashMap<Label, Marker>,
    /// The variables that the `parallel` directive itself reduces.
    pub reduction_variables: Vec<Name>,
}

pub struct Marker {
    /// The label after the construct's steps.
    pub end: Label,
    /// False for `single` and `master`.
    pub is_worksharing: bool,
    pub reduction_variables: Vec<Name>,
    /// The variables of `copyprivate`.
    pub broadcast_variables: Vec<Name>,
}

/// The local variables that are not private. Arguments, global and saved variables never are.
#[derive(Default)]
pub struct Sharing {
    pub shared: FxHashSet<Name>,
    pub threadprivate: FxHashSet<Name>,
}

/// What a private variable holds. Where paths join, the later variant wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    #[default]
    Undefined,
    /// A value that does not depend on the distribution of iterations.
    Defined,
    /// The value of the thread's last iteration, or none if it had no iteration. A later worksharing construct of a
    /// valid program assigns it before reading it.
    Stale,
    /// A valid value that depends on the distribution of iterations.
    Divergent,
}

#[derive(Clone, Copy, PartialEq)]
enum Context<'a> {
    EveryThread,
    SingleThread,
    /// With the variables that the construct reduces.
    Worksharing(&'a [Name]),
}

type States = FxHashMap<Name, State>;

struct Analysis<'a> {
    region: &'a Region,
    sharing: &'a Sharing,
    variables: &'a Variables,
}

pub fn check_region(steps: &[Step], region: &Region, sharing: &Sharing, variables: &Variables) -> Result<()> {
    Analysis { region, sharing, variables }.visit_steps(steps, Context::EveryThread, &mut States::default())
}

fn join_states(states: &mut States, other: States) {
    for (name, state) in other {
        states.entry(name).and_modify(|joined| *joined = state.max(*joined)).or_insert(state);
    }
}

impl Analysis<'_> {
    fn is_private(&self, name: &Name) -> bool {
        let declaration = &self.variables.declarations[name];
        declaration.role().is_none() && !declaration.saved && !self.sharing.shared.contains(name)
    }

    fn visit_steps(&self, mut steps: &[Step], context: Context, states: &mut States) -> Result<()> {
        while let Some(step) = steps.split_off_first() {
            match step {
                Step::Label(label) if let Some(marker) = self.region.markers.get(label) => {
                    let length = steps.iter().position(|step| matches!(step, Step::Label(end) if *end == marker.end));
                    let construct;
                    (construct, steps) = steps.split_at(length.unwrap_or(steps.len()));
                    self.visit_construct(construct, marker, states)?;
                }
                Step::Assign(target, _, source) => {
                    self.check_reads(step, context, states, &source.span)?;
                    self.visit_store(&target.variable, target.subscripts.is_empty(), context, states, &source.span)?;
                }
                Step::If { then_body, else_body, source, .. } => {
                    self.check_reads(step, context, states, &source.span)?;
                    let mut else_states = states.clone();
                    self.visit_steps(then_body, context, states)?;
                    self.visit_steps(else_body, context, &mut else_states)?;
                    join_states(states, else_states);
                }
                Step::Loop(inner) => {
                    self.check_reads(step, context, states, &inner.source.span)?;
                    // Only a construct within the loop can make a later iteration's states worse than the first one's.
                    loop {
                        let entry_states = states.clone();
                        self.visit_steps(&inner.body, context, states)?;
                        if context != Context::EveryThread {
                            break;
                        }
                        join_states(states, entry_states.clone());
                        if *states == entry_states {
                            break;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn visit_construct(&self, steps: &[Step], marker: &Marker, states: &mut States) -> Result<()> {
        let mut exit_states = states.clone();
        for name in collect_written_variables(steps).into_iter().filter(|name| self.is_private(name)) {
            let has_value = matches!(states.get(&name), Some(State::Defined | State::Divergent));
            if has_value && marker.is_worksharing {
                states.insert(name.clone(), State::Divergent);
            }
            exit_states.insert(name, if has_value { State::Divergent } else { State::Stale });
        }
        let context = if marker.is_worksharing {
            Context::Worksharing(&marker.reduction_variables)
        } else {
            Context::SingleThread
        };
        self.visit_steps(steps, context, states)?;
        exit_states.extend(marker.broadcast_variables.iter().map(|name| (name.clone(), State::Defined)));
        *states = exit_states;
        Ok(())
    }

    fn check_reads(&self, step: &Step, context: Context, states: &States, span: &Span) -> Result<()> {
        let target = if let Step::Assign(target, ..) = step { Some(&target.variable) } else { None };
        let is_reduced = |name: &Name| {
            self.region.reduction_variables.contains(name)
                || matches!(context, Context::Worksharing(names) if names.contains(name))
        };
        for name in step.exprs().into_iter().flat_map(|expr| expr.loads()).map(|load| &load.variable) {
            self.check_not_threadprivate(name, span)?;
            let state = states.get(name).copied().unwrap_or_default();
            if state == State::Divergent || (state == State::Stale && !matches!(context, Context::Worksharing(_))) {
                let feature =
                    format!("a use of the private `{}` that reads a value from other iterations", get_base_name(name));
                return Err(thread_dependence_error(feature, span));
            }
            if is_reduced(name) && target.is_some_and(|target| !is_reduced(target) && !self.is_private(target)) {
                return Err(thread_dependence_error(
                    format!("a use of a partial result of `{}`", get_base_name(name)),
                    span,
                ));
            }
        }
        Ok(())
    }

    fn visit_store(
        &self,
        name: &Name,
        is_scalar: bool,
        context: Context,
        states: &mut States,
        span: &Span,
    ) -> Result<()> {
        self.check_not_threadprivate(name, span)?;
        if context == Context::EveryThread && self.region.reduction_variables.contains(name) {
            let feature =
                format!("an update of the reduction variable `{}` that every thread executes", get_base_name(name));
            return Err(thread_dependence_error(feature, span));
        }
        // The other elements of an array keep their values.
        if self.is_private(name) && (is_scalar || states.get(name) != Some(&State::Divergent)) {
            states.insert(name.clone(), State::Defined);
        }
        Ok(())
    }

    fn check_not_threadprivate(&self, name: &Name, span: &Span) -> Result<()> {
        match self.sharing.threadprivate.contains(name) {
            true => Err(thread_dependence_error(
                format!("a use of the threadprivate `{}` in a `parallel` region", get_base_name(name)),
                span,
            )),
            false => Ok(()),
        }
    }
}

pub fn thread_dependence_error(feature: impl std::fmt::Display, span: &Span) -> Error {
    unsupported(format!("{feature}, which makes the result depend on the number of OpenMP threads,"), span)
}
