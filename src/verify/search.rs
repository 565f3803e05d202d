//! A coverage-guided search for the scalar arguments of trials.
//!
//! Candidates are mutated one value at a time. Those that satisfy the launch preconditions and reach no `stop` are
//! ranked by coverage: statements, guard outcomes, option letters, and value classes such as a negative stride.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashSet;

use super::data::Generator;
use super::flow::{Dataflow, find_output_scalars, list_exprs};
use super::hidden::HiddenArguments;
use super::probe::{Choice, DryRun, Scalars, evaluate_on_scalars};
use super::unknown::{FreeScalar, MAX_MAGNITUDE, ScalarKind, list_option_letters};
use crate::diag::{Error, ErrorKind, Result, Span};
use crate::ir::{BinaryOp, Entity, Expr, ExprKind, Kernel, Name, Ref, Role, Type, Value};
use crate::lower::{HostOp, Plan};

/// The maximum number of tree nodes that the dry runs of one search visit: with a valid candidate, and without one.
const MAX_STEPS: usize = 300_000;
const MAX_STEPS_WITHOUT_CANDIDATE: usize = 3_000_000;
const MAX_CANDIDATES: usize = 1200;
/// The fixed cost of a candidate, in addition to its dry run.
const STEPS_PER_CANDIDATE: usize = 50;

/// The maximum number of dry runs that grow array bounds. Each ends at its first fault, so several may be needed.
const MAX_WIDENINGS: usize = 64;
/// The maximum constant subscript that is attributed to a stencil.
const MAX_STENCIL_WIDTH: i64 = 8;
/// The input value of an output-only scalar.
const OUTPUT_SENTINEL: Value = Value::Int(-77);

/// The parameters and budgets of one search.
#[derive(Clone, Copy)]
pub struct SearchOptions {
    /// Sizes lie between `scale` and 1.5 times `scale`, as far as `max_work` and `max_elements` allow.
    pub scale: i64,
    pub max_work: f64,
    /// The limit on the total element count of all variables.
    pub max_elements: f64,
    pub max_choices: usize,
    /// Also covers each value class and each path, in addition to each statement.
    pub is_exhaustive: bool,
    /// Uses the smaller step budget even if no candidate is valid.
    pub is_optional: bool,
}

/// A value for each unknown, and whether it is a default value for its kind.
type Candidate = Vec<(Value, bool)>;

#[derive(PartialEq, Eq, Hash, Clone, Copy)]
enum Feature {
    Reaches(usize),
    ValueClass { unknown: usize, class: i64 },
}

struct ValidCandidate {
    candidate: Candidate,
    choice: Choice,
}

pub struct Search<'a> {
    kernel: &'a Kernel,
    plan: &'a Plan,
    generator: &'a Generator<'a>,
    provided: Scalars,
    unknowns: Vec<FreeScalar>,
    hidden: HiddenArguments<'a>,
    /// Hidden extents that follow from other scalars. An earlier one may depend on a later.
    conforming: Vec<&'a (Name, Expr)>,
}

impl<'a> Search<'a> {
    /// `kernel` is the sequential program, and `plan` says which calls a launch accepts.
    pub fn new(kernel: &'a Kernel, plan: &'a Plan, generator: &'a Generator) -> Result<Self> {
        let mut provided = generator.get_provided_scalars()?;
        for argument in &plan.arguments {
            if let Some(value) = argument.fixed {
                provided.entry(argument.variable.name.clone()).or_insert(value);
            }
        }
        let flow = Dataflow::from_kernel(kernel);
        let sizes = flow.find_size_variables(kernel);
        for name in find_output_scalars(kernel) {
            provided.entry(name.clone()).or_insert(OUTPUT_SENTINEL.convert(kernel.variables[name].ty));
        }
        let compared = flow.find_compared_constants(
            list_exprs(kernel).into_iter().chain(list_preconditions(kernel, plan).map(|pair| pair.0)),
        );
        let variables = kernel.arguments().chain(plan.arguments.iter().map(|argument| &argument.variable));
        let scalars: IndexMap<_, _> =
            variables.filter(|variable| variable.is_scalar()).map(|variable| (&variable.name, variable.ty)).collect();
        let leaves = kernel.interface.iter().flat_map(|interface| interface.entities()).flat_map(Entity::leaves);
        let lower_bounds: Vec<&Name> = leaves.flat_map(Entity::lower_bounds).collect();
        let describe = |(name, ty): (&Name, Type)| {
            let kind = match ty {
                _ if kernel.interface.as_ref().is_some_and(|interface| interface.is_character(name)) => {
                    ScalarKind::Letter
                }
                Type::Logical(_) => ScalarKind::Logical,
                _ if ty.is_floating() => ScalarKind::Floating,
                _ if lower_bounds.contains(&name) => ScalarKind::LowerBound,
                _ if is_extent(kernel, name) => ScalarKind::Extent,
                _ if sizes.contains(name) => ScalarKind::Size,
                _ => ScalarKind::Small,
            };
            let constants = compared.get(name).into_iter().flatten().map(|value| value.convert(ty));
            let constants =
                if kind == ScalarKind::Letter { list_option_letters(constants) } else { constants.collect() };
            FreeScalar { name: name.clone(), ty, kind, constants }
        };
        let is_scalar_argument = |array_ref: &&Ref| scalars.contains_key(&array_ref.variable);
        let conforming: Vec<_> = (kernel.interface.iter().flat_map(|interface| &interface.conforming_extents))
            .filter(|(name, value)| !provided.contains_key(name) && value.loads().iter().all(is_scalar_argument))
            .collect();
        let is_free = |name: &Name| !provided.contains_key(name) && conforming.iter().all(|(other, _)| other != name);
        let mut unknowns =
            scalars.iter().filter(|(name, _)| is_free(name)).map(|(name, ty)| describe((name, *ty))).collect();
        let hidden = HiddenArguments::new(kernel, &mut unknowns);
        Ok(Self { kernel, plan, generator, provided, unknowns, hidden, conforming })
    }

    pub fn chooses_sizes(&self) -> bool {
        self.unknowns.iter().any(FreeScalar::is_size)
    }

    /// The choices with the highest coverage, best first.
    pub fn run(&self, mut goal: SearchOptions, rng: &mut ChaCha8Rng) -> Result<Vec<Choice>> {
        let mut closest = self.create_initial_candidate(&mut goal, rng);
        let mut accepted: IndexMap<(BTreeSet<usize>, Vec<Feature>), ValidCandidate> = IndexMap::new();
        let (mut progress, mut last_error) = (0, None);
        let (mut candidate, mut steps, mut best) = (closest.clone(), 0, 0);
        for attempt in 0.. {
            let (choice, step_count) = self.fit_bounds(&mut candidate);
            steps += step_count;
            match self.validate_choice(&choice, &goal) {
                Ok(()) => {
                    let entry = ValidCandidate { candidate, choice };
                    let key = (entry.choice.dry_run.path.clone(), self.classify_values(&entry.candidate));
                    let score = |entry: &ValidCandidate| {
                        (
                            entry.count_defaults(),
                            if goal.max_work.is_infinite() {
                                -self.generator.count_elements(&entry.choice)
                            } else {
                                0.0
                            },
                        )
                    };
                    if accepted.get(&key).is_none_or(|existing| score(existing) < score(&entry)) {
                        let (index, _) = accepted.insert_full(key, entry);
                        best = if accepted[index].rank() > accepted[best].rank() { index } else { best };
                    }
                }
                Err((reached, error)) if reached >= progress => {
                    (progress, last_error, closest) = (reached, Some(error), candidate)
                }
                Err(_) => {}
            }
            let is_done = match accepted.get_index(best) {
                Some((_, entry)) if entry.choice.dry_run.output_count > 0 => {
                    steps > MAX_STEPS || attempt > MAX_CANDIDATES
                }
                _ => steps > if goal.is_optional { MAX_STEPS } else { MAX_STEPS_WITHOUT_CANDIDATE },
            };
            if is_done || self.unknowns.is_empty() {
                break;
            }
            let parent = match accepted.len() {
                0 => &closest,
                count => &accepted[if rng.random_bool(0.5) { best } else { rng.random_range(0..count) }].candidate,
            };
            candidate = self.mutate_candidate(parent, goal.scale, rng);
        }
        match last_error {
            Some(error) if accepted.is_empty() && self.unknowns.is_empty() => Err(error),
            Some(error) if accepted.is_empty() => {
                Err(error.note("no values that were tried avoid this: give some with -p"))
            }
            _ => Ok(self.select(accepted.into_values().collect(), &goal)),
        }
    }

    /// A candidate of default values, at the largest scale that the budget allows.
    fn create_initial_candidate(&self, goal: &mut SearchOptions, rng: &mut ChaCha8Rng) -> Candidate {
        let fallback_scale = goal.scale.min(16);
        loop {
            let mut candidate = Candidate::new();
            for unknown in &self.unknowns {
                // Equal sizes would hide a swap of two of them.
                let drawn = [(); 4].map(|()| (unknown.sample_default(goal.scale, rng), true));
                candidate.push(
                    *drawn.iter().find(|value| !unknown.is_size() || !candidate.contains(value)).unwrap_or(&drawn[0]),
                );
            }
            if !goal.is_exhaustive {
                self.shrink_indexed(&mut candidate);
            }
            let (choice, _) = self.fit_bounds(&mut candidate);
            if self.is_within_budget(&choice, goal) {
                return candidate;
            } else if goal.scale <= 2 || !self.chooses_sizes() {
                // The provided sizes alone exceed the budget.
                (goal.scale, goal.max_work) = (fallback_scale, f64::INFINITY);
            } else {
                goal.scale = goal.scale * 4 / 5;
            }
        }
    }

    /// Shrinks each hidden extent to the range that loops over other sizes access.
    fn shrink_indexed(&self, candidate: &mut Candidate) {
        for index in (0..candidate.len()).filter(|index| self.unknowns[*index].kind == ScalarKind::Extent) {
            let mut shrunk = candidate.clone();
            shrunk[index].0 = Value::Int(1);
            self.fit_bounds(&mut shrunk);
            if shrunk[index].0.as_int() > MAX_STENCIL_WIDTH {
                *candidate = shrunk;
            }
        }
    }

    /// Grows the hidden array bounds until they contain all accesses. Also returns the cost in steps.
    fn fit_bounds(&self, candidate: &mut Candidate) -> (Choice, usize) {
        let (mut step_count, mut attempts) = (0, 0..MAX_WIDENINGS);
        loop {
            let scalars = self.build_scalars(candidate);
            let (probe, before) = (DryRun::execute(self.kernel, &scalars), candidate.clone());
            step_count += probe.steps + STEPS_PER_CANDIDATE;
            let is_last = attempts.next().is_none();
            for (unknown, (value, _)) in self.unknowns.iter().zip(candidate.iter_mut()) {
                let adjustment = probe.bound_adjustments.get(&unknown.name).copied().filter(|_| !is_last).unwrap_or(0);
                if adjustment != 0
                    && unknown.kind == if adjustment < 0 { ScalarKind::LowerBound } else { ScalarKind::Extent }
                {
                    *value = Value::Int(value.as_int().saturating_add(adjustment).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE));
                }
            }
            if *candidate == before {
                return (Choice { scalars, dry_run: probe }, step_count);
            }
        }
    }

    fn build_scalars(&self, candidate: &Candidate) -> Scalars {
        let chosen = self.unknowns.iter().zip(candidate).map(|(unknown, (value, _))| (unknown.name.clone(), *value));
        let mut scalars: Scalars = self.provided.clone().into_iter().chain(chosen).collect();
        self.hidden.encode_strings(&mut scalars);
        for (name, value) in self.conforming.iter().rev() {
            let extent = evaluate_on_scalars(value, &scalars).map_or(0, Value::as_int);
            scalars.insert(name.clone(), Value::Int(extent));
        }
        self.hidden.clear_unallocated(&mut scalars);
        for (name, value) in &mut scalars {
            if is_extent(self.kernel, name) {
                *value = Value::Int(value.as_int().max(0));
            }
        }
        scalars
    }

    fn is_within_budget(&self, choice: &Choice, goal: &SearchOptions) -> bool {
        goal.max_work.is_infinite()
            || choice.dry_run.work <= goal.max_work && self.generator.count_elements(choice) <= goal.max_elements
    }

    /// Validates `choice`. The error has a progress score, which is higher for a nearly valid choice, and the cause.
    fn validate_choice(&self, choice: &Choice, goal: &SearchOptions) -> Result<(), (usize, Error)> {
        let holds = |condition: &Expr| evaluate_on_scalars(condition, &choice.scalars).is_some_and(Value::as_bool);
        let (satisfied, violated): (Vec<_>, Vec<_>) =
            list_preconditions(self.kernel, self.plan).partition(|pair| holds(pair.0));
        let error = match (violated.first(), &choice.dry_run.fault) {
            (Some((_, message, span)), _) => Error::new(ErrorKind::Input, *message).at(span),
            (_, Some(fault)) => Error::new(ErrorKind::Input, format!("the call fails: {fault}")),
            _ if !self.is_within_budget(choice, goal) => Error::new(
                ErrorKind::Input,
                format!(
                    "the call is too large to check: the limits are {} statement instances and {} elements",
                    goal.max_work, goal.max_elements
                ),
            ),
            _ => return Ok(()),
        };
        Err((satisfied.len() * MAX_STEPS + choice.dry_run.steps, error))
    }

    fn mutate_candidate(&self, parent: &Candidate, scale: i64, rng: &mut ChaCha8Rng) -> Candidate {
        let mut child = parent.clone();
        for _ in 0..rng.random_range(1..=3) {
            let index = rng.random_range(0..child.len());
            let unknown = &self.unknowns[index];
            let integers = self
                .build_scalars(&child)
                .into_values()
                .filter(|value| matches!(value, Value::Int(_)))
                .map(Value::as_int);
            child[index] = match rng.random_bool(0.3) {
                true => (unknown.sample_default(scale, rng), true),
                false => unknown.sample_boundary(scale, &integers.collect::<Vec<_>>(), rng),
            };
        }
        child
    }

    fn classify_values(&self, candidate: &Candidate) -> Vec<Feature> {
        let class = |(index, (unknown, (value, _))): (usize, (&FreeScalar, &(Value, bool)))| {
            let class = match unknown.kind {
                ScalarKind::Letter | ScalarKind::Logical => value.as_int(),
                ScalarKind::Size | ScalarKind::Extent | ScalarKind::Small | ScalarKind::LowerBound => {
                    value.as_int().clamp(-1, 2)
                }
                ScalarKind::Floating => 0,
            };
            Feature::ValueClass { unknown: index, class }
        };
        self.unknowns.iter().zip(candidate).enumerate().map(class).collect()
    }

    /// Greedy set cover: selects the candidate that adds the most coverage, until none adds any.
    fn select(&self, mut accepted: Vec<ValidCandidate>, goal: &SearchOptions) -> Vec<Choice> {
        if accepted.iter().any(|entry| entry.choice.dry_run.output_count > 0 && !entry.choice.dry_run.reads_undefined) {
            accepted.retain(|entry| !entry.choice.dry_run.reads_undefined);
        }
        let (mut covered, mut paths, mut chosen) = (FxHashSet::default(), FxHashSet::default(), vec![]);
        while chosen.len() < goal.max_choices {
            let gain = |entry: &ValidCandidate| {
                let path = &entry.choice.dry_run.path;
                let reached = path.iter().filter(|branch| !covered.contains(&Feature::Reaches(**branch))).count();
                let is_useful = goal.is_exhaustive && entry.choice.dry_run.output_count > 0;
                let has_new_class =
                    is_useful && self.classify_values(&entry.candidate).iter().any(|class| !covered.contains(class));
                let has_new_path = is_useful && !paths.contains(path);
                let DryRun { output_count: outputs, maybe_out_of_bounds: at_risk, .. } = &entry.choice.dry_run;
                (
                    reached > 0,
                    (*outputs > 0, at_risk.is_empty()),
                    has_new_path,
                    has_new_class,
                    entry.count_defaults(),
                    reached,
                )
            };
            let ranked = accepted.iter().map(gain).enumerate().rev();
            let improving = ranked.filter(|(_, gain)| chosen.is_empty() || gain.0 || gain.2 || gain.3);
            let Some((index, _)) = improving.max_by_key(|(_, gain)| *gain) else { break };
            let entry = accepted.swap_remove(index);
            covered.extend(entry.choice.dry_run.path.iter().map(|branch| Feature::Reaches(*branch)));
            covered.extend(self.classify_values(&entry.candidate));
            paths.insert(entry.choice.dry_run.path.clone());
            chosen.push(entry.choice);
        }
        chosen
    }
}

impl ValidCandidate {
    fn count_defaults(&self) -> usize {
        self.candidate.iter().filter(|(_, is_default)| *is_default).count()
    }

    fn rank(&self) -> (bool, bool, usize, usize) {
        (
            self.choice.dry_run.output_count > 0,
            !self.choice.dry_run.reads_undefined && self.choice.dry_run.maybe_out_of_bounds.is_empty(),
            self.count_defaults(),
            self.choice.dry_run.path.len(),
        )
    }
}

fn is_extent(kernel: &Kernel, name: &Name) -> bool {
    kernel.variables.get(name).is_some_and(|variable| matches!(variable.role, Role::Extent { .. }))
}

/// The preconditions of a launch on the scalars, each with its message and source location.
fn list_preconditions<'a>(kernel: &'a Kernel, plan: &'a Plan) -> impl Iterator<Item = (&'a Expr, &'a str, &'a Span)> {
    let checks = plan.checks.iter().map(|check| (&check.condition, check.message.as_str(), &check.span));
    checks.chain(
        kernel
            .assumptions
            .iter()
            .map(|assumption| (&assumption.condition, assumption.reason.as_str(), &assumption.span)),
    )
}

/// The largest tile size of `plan`: the largest work-group extent, or constant divisor of a work-group count.
pub fn find_max_tile_size(plan: &Plan) -> i64 {
    fn visit_ops(host: &[HostOp], max_tile_size: &mut i64) {
        for op in host {
            match op {
                HostOp::Loop { body, .. } | HostOp::If { body, .. } => visit_ops(body, max_tile_size),
                HostOp::Launch { groups, .. } => groups.iter().for_each(|count| {
                    count.walk(&mut |subexpr| {
                        if let ExprKind::Binary(BinaryOp::Div | BinaryOp::FloorDiv, _, divisor) = subexpr.kind() {
                            *max_tile_size = divisor.as_int().unwrap_or(1).max(*max_tile_size);
                        }
                    })
                }),
                _ => {}
            }
        }
    }
    let mut max_tile_size =
        plan.functions.iter().flat_map(|function| function.work_group_size).max().unwrap_or(1) as i64;
    visit_ops(&plan.host, &mut max_tile_size);
    max_tile_size
}
