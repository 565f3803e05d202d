//! Goto elimination: replaces jumps by structured control flow.
//!
//! A backward jump becomes a loop. A forward jump clears a flag that guards every step up to its label.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::step::{Label, Loop, Step, StepSource, walk_steps};
use super::variables::{VariableKind, Variables};
use crate::diag::{Result, Span};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::limits::CONSTRUCT_DEPTH;
use crate::ir::{Expr, Name, Ref, Type};

/// Beyond this nesting depth, the steps after a conditional jump are guarded by its flag instead of moving into the
/// other branch.
const MAX_BRANCH_DEPTH: usize = 24;

pub fn eliminate_jumps(steps: Vec<Step>, variables: &mut Variables) -> Result<Vec<Step>> {
    let mut jump_targets = FxHashSet::default();
    steps.iter().for_each(|step| jump_targets.extend(collect_jump_targets(step)));
    require_single_labels(&steps)?;
    let (steps, pending) =
        JumpEliminator { variables, jump_targets, flags: FxHashMap::default() }.lower_block(steps, 0)?;
    match pending.values().next() {
        Some(span) => Err(unsupported(format!("{}, a `goto` into a loop or a branch,", quote_source(span)), span)),
        None => Ok(steps),
    }
}

fn require_single_labels(steps: &[Step]) -> Result<()> {
    let (mut definition_counts, mut jumps) = (FxHashMap::<Label, usize>::default(), vec![]);
    walk_steps(steps, &mut |step| match step {
        Step::Label(label) => *definition_counts.entry(*label).or_default() += 1,
        Step::Jump(label, source) => jumps.push((*label, source.span.clone())),
        _ => {}
    });
    let ambiguous = jumps.iter().find(|(label, _)| definition_counts.get(label).is_some_and(|count| *count > 1));
    ambiguous
        .map_or(Ok(()), |(_, span)| Err(invalid(format!("the label of {} is defined twice", quote_source(span)), span)))
}

/// The jumps that may have been taken and whose label has not been reached yet.
type PendingJumps = IndexMap<Label, Span>;

struct JumpEliminator<'a> {
    variables: &'a mut Variables,
    jump_targets: FxHashSet<Label>,
    flags: FxHashMap<Label, Name>,
}

fn collect_jump_targets(step: &Step) -> Vec<Label> {
    let mut labels = vec![];
    step.walk(&mut |step| {
        if let Step::Jump(label, _) = step {
            labels.push(*label);
        }
    });
    labels
}

fn always_jumps(steps: &[Step]) -> bool {
    match steps.last() {
        Some(Step::Jump(..)) => true,
        Some(Step::If { then_body, else_body, .. }) => always_jumps(then_body) && always_jumps(else_body),
        _ => false,
    }
}

impl JumpEliminator<'_> {
    fn get_flag(&mut self, label: Label) -> Name {
        let new = || self.variables.add("running", VariableKind::Local, Type::BOOL, 0, &Span::default());
        self.flags.entry(label).or_insert_with(new).clone()
    }

    fn create_fallthrough_condition(&mut self, pending: &PendingJumps) -> Expr {
        Expr::all(pending.keys().map(|label| Expr::scalar(self.get_flag(*label), Type::BOOL)))
    }

    fn create_label(&mut self) -> Label {
        let label = self.variables.allocate_id();
        self.jump_targets.insert(label);
        label
    }

    /// Wraps each label and the last backward jump to it in a loop. Nested ones are converted when the loop body is
    /// lowered.
    fn convert_backward_jumps(&mut self, steps: Vec<Step>) -> Vec<Step> {
        let (mut seen, mut last_jump) = (FxHashSet::default(), FxHashMap::default());
        for (position, step) in steps.iter().enumerate() {
            match step {
                Step::Label(label) => drop(seen.insert(*label)),
                _ if seen.is_empty() => {}
                _ => last_jump.extend(
                    collect_jump_targets(step)
                        .into_iter()
                        .filter(|label| seen.contains(label))
                        .map(|label| (label, position)),
                ),
            }
        }
        let find_last_jump =
            |step: &Step| if let Step::Label(label) = step { last_jump.get(label).copied() } else { None };
        let (mut result, mut steps) = (vec![], steps.into_iter().enumerate().peekable());
        while let Some((_, step)) = steps.next() {
            let (Step::Label(header), Some(mut last)) = (&step, find_last_jump(&step)) else {
                result.push(step);
                continue;
            };
            let (continue_label, exit_label, mut body, mut source) =
                (self.create_label(), self.create_label(), vec![], StepSource::default());
            while let Some((_, mut inner)) = steps.next_if(|(position, _)| *position <= last) {
                last = last.max(find_last_jump(&inner).unwrap_or(0));
                inner.walk_mut(&mut |step| match step {
                    Step::Jump(label, origin) if label == header => (*label, source) = (continue_label, origin.clone()),
                    _ => {}
                });
                body.push(inner);
            }
            body.extend([Step::Jump(exit_label, source.clone()), Step::Label(continue_label)]);
            self.redirect_entries_to_header(*header, &mut result, &mut body);
            let new_loop = Loop::new(self.variables.create_unique_name("trip"), None, body, &source);
            result.extend([step, Step::Loop(new_loop), Step::Label(exit_label)]);
        }
        result
    }

    /// Redirects each jump into the middle of a loop to its `header`, with a flag that dispatches to the original
    /// label.
    fn redirect_entries_to_header(&mut self, header: Label, before: &mut Vec<Step>, body: &mut Vec<Step>) {
        let inner_labels: FxHashSet<Label> =
            body.iter().filter_map(|step| if let Step::Label(label) = step { Some(*label) } else { None }).collect();
        let mut entries: IndexMap<Label, (Name, StepSource)> = IndexMap::new();
        let assign_flag = |(flag, source): &(Name, StepSource), value| {
            Step::Assign(Ref::scalar(flag.clone()), Expr::bool(value), source.without_number())
        };
        let mut redirect = |step: &mut Step| {
            if let Step::Jump(label, source) = step
                && inner_labels.contains(label)
            {
                let new = || {
                    (self.variables.add("entering", VariableKind::Local, Type::BOOL, 0, &source.span), source.clone())
                };
                let then_body = vec![
                    assign_flag(entries.entry(*label).or_insert_with(new), true),
                    Step::Jump(header, source.clone()),
                ];
                *step = Step::If {
                    condition: Expr::bool(true),
                    then_body,
                    else_body: vec![],
                    source: source.without_number(),
                };
            }
        };
        if inner_labels.len() > 1 {
            before.iter_mut().for_each(|step| step.walk_mut(&mut redirect));
        }
        for (label, entry @ (flag, source)) in &entries {
            let then_body = vec![assign_flag(entry, false), Step::Jump(*label, source.clone())];
            let condition = Expr::scalar(flag.clone(), Type::BOOL);
            body.insert(0, Step::If { condition, then_body, else_body: vec![], source: source.without_number() });
            before.insert(0, assign_flag(entry, false));
        }
    }

    fn lower_block(&mut self, mut steps: Vec<Step>, depth: usize) -> Result<(Vec<Step>, PendingJumps)> {
        steps.retain(|step| !matches!(step, Step::Label(label) if !self.jump_targets.contains(label)));
        let mut steps = self.convert_backward_jumps(steps).into_iter().peekable();
        let (mut result, mut pending, mut guarded) = (vec![], PendingJumps::new(), vec![]);
        let mut flag_initializations = vec![];
        while let Some(mut step) = steps.next() {
            if let Step::If { then_body, else_body, .. } = &mut step
                && depth < MAX_BRANCH_DEPTH
                && always_jumps(then_body) != always_jumps(else_body)
            {
                let other = if always_jumps(then_body) { else_body } else { then_body };
                other.extend(std::iter::from_fn(|| steps.next_if(|next| !matches!(next, Step::Label(_)))));
            }
            let reached = if let Step::Label(label) = step { Some(label) } else { None };
            let taken = self.lower_step(step, &mut guarded, depth)?;
            if reached.is_some() || !taken.is_empty() || steps.peek().is_none() {
                let (condition, then_body) =
                    (self.create_fallthrough_condition(&pending), std::mem::take(&mut guarded));
                match pending.values().next().cloned() {
                    Some(span) => {
                        CONSTRUCT_DEPTH.check(pending.len(), &span)?;
                        result.push(Step::If {
                            condition,
                            then_body,
                            else_body: vec![],
                            source: StepSource { span, ..StepSource::default() },
                        })
                    }
                    None => result.extend(then_body),
                }
                pending.extend(taken);
            }
            if let Some((label, span)) = reached.and_then(|label| pending.shift_remove_entry(&label)) {
                let source = StepSource { span, ..StepSource::default() };
                flag_initializations.push(Step::Assign(Ref::scalar(self.get_flag(label)), Expr::bool(true), source));
            }
        }
        flag_initializations.extend(result);
        Ok((flag_initializations, pending))
    }

    fn lower_step(&mut self, step: Step, output: &mut Vec<Step>, depth: usize) -> Result<PendingJumps> {
        let mut pending = PendingJumps::new();
        match step {
            Step::Label(_) => {}
            Step::Jump(label, source) => {
                pending.insert(label, source.span.clone());
                output.push(Step::Assign(
                    Ref::scalar(self.get_flag(label)),
                    Expr::bool(false),
                    source.without_number(),
                ));
            }
            Step::If { condition, then_body, else_body, source } => {
                let ((then_body, from_yes), (else_body, from_no)) =
                    (self.lower_block(then_body, depth + 1)?, self.lower_block(else_body, depth + 1)?);
                pending.extend(from_yes.into_iter().chain(from_no));
                output.push(Step::If { condition, then_body, else_body, source });
            }
            Step::Loop(mut inner) => {
                CONSTRUCT_DEPTH.check(depth / 2, &inner.source.span)?;
                (inner.body, pending) = self.lower_block(inner.body, depth + 1)?;
                inner.flag = match pending.keys().collect::<Vec<_>>()[..] {
                    [] if inner.count.is_some() => None,
                    [] => return Err(unsupported("a loop without an exit", &inner.source.span)),
                    [only] => Some(self.get_flag(*only)),
                    _ => {
                        let flag =
                            self.variables.add("running", VariableKind::Local, Type::BOOL, 0, &inner.source.span);
                        let set = |value| Step::Assign(Ref::scalar(flag.clone()), value, inner.source.clone());
                        output.push(set(Expr::bool(true)));
                        inner.body.push(set(self.create_fallthrough_condition(&pending)));
                        Some(flag)
                    }
                };
                output.push(Step::Loop(inner));
            }
            other => output.push(other),
        }
        Ok(pending)
    }
}
