//! A kernel being scheduled, and shorthands for the steps.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use indexmap::IndexSet;

use super::nest::Nest;
use super::{Choices, Knob, Machine, RejectionReason, Remark, Schedule};
use crate::analysis::{Dependences, ExecutionOrder, Facts, check_order};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Expr, Kernel, Name, Node, Ref, StatementCursor, Tag, statements};
use crate::lower::{Plan, lower};
use crate::transform::{
    DuplicateInames, ExtractSubst, Handles, Match, PrioritizeLoops, Specialise, SplitIname, Step, TagInames,
    is_loop_of, refusal,
};

#[derive(Clone)]
pub(super) struct Session<'a> {
    /// Every loop has a name of its own, at least until its nest is mapped.
    pub kernel: Kernel,
    pub machine: &'a Machine,
    choices: &'a Choices,
    steps: Vec<Step>,
    knobs: Vec<Knob>,
    /// Proves each attempt at once, and takes it back if that fails.
    validate_each_step: bool,
    /// Shared among clones, so that it survives a rollback.
    log: Rc<RefCell<FailureLog>>,
}

#[derive(Default)]
struct FailureLog {
    remarks: IndexSet<Remark>,
    /// The first error that was not the rejection of a rewrite.
    internal_error: Option<Error>,
}

/// Chooses statements by their ids.
pub(super) fn ids_of<'p>(chosen: impl IntoIterator<Item = &'p StatementCursor<'p>>) -> Match {
    any_id(chosen.into_iter().map(|cursor| &cursor.statement.id))
}

pub(super) fn any_id<'n>(ids: impl IntoIterator<Item = &'n Name>) -> Match {
    let mut choices: Vec<Match> = ids.into_iter().map(|id| Match::Id(id.to_string())).collect();
    if choices.len() == 1 { choices.remove(0) } else { Match::Or(choices) }
}

/// The outermost loops among some nodes, looking through guards.
pub(super) fn outer_loops(nodes: &[Node]) -> Vec<Name> {
    nodes
        .iter()
        .flat_map(|node| node.as_loop().map_or_else(|| outer_loops(node.body()), |found| vec![found.iname.clone()]))
        .collect()
}

impl<'a> Session<'a> {
    pub fn new(kernel: &Kernel, machine: &'a Machine, choices: &'a Choices, validate_each_step: bool) -> Result<Self> {
        Ok(Self {
            kernel: kernel.record_reference_schedule()?,
            machine,
            choices,
            steps: vec![],
            knobs: vec![],
            validate_each_step,
            log: Rc::default(),
        })
    }

    pub fn finish(self) -> Result<Schedule> {
        let FailureLog { remarks, internal_error } = self.log.take();
        internal_error.map_or(Ok(()), Err)?;
        let plan = lower(&self.kernel)?;
        self.require_fit(&plan)?;
        Ok(Schedule {
            plan,
            steps: self.steps,
            kernel: self.kernel,
            knobs: self.knobs,
            remarks: remarks.into_iter().collect(),
        })
    }

    /// Lowers the nests that have gained loops since `before`, to see at once whether that works. The others are left
    /// out, or the time would grow with the square of the kernel. `finish` lowers the whole.
    pub fn require_lowerable(&self, before: &Kernel) -> Result<()> {
        fn pruned(nodes: &[Node], is_new: &impl Fn(&Node) -> bool) -> Vec<Node> {
            let kept = |node: &Node| match node {
                Node::Guard(guard) => node.wrap_body(pruned(&guard.body, is_new)),
                Node::Loop(_) if !node.any(is_new) => vec![],
                _ => vec![node.clone()],
            };
            nodes.iter().flat_map(kept).collect()
        }
        let old = before.inames();
        let body = pruned(&self.kernel.body, &|node| node.as_loop().is_some_and(|found| !old.contains(&found.iname)));
        let part = Kernel { body, ..self.kernel.clone() };
        self.require_fit(&lower(&part)?)
    }

    fn require_fit(&self, plan: &Plan) -> Result<()> {
        for function in &plan.functions {
            let local = function.storage.iter().filter(|storage| storage.space == crate::ir::Space::Local);
            let byte_count: usize = local.map(|storage| storage.length.unwrap_or(1) * storage.ty.bytes()).sum();
            for (resource, unit, amount, limit) in [
                ("local memory", "bytes", byte_count, self.machine.local_memory),
                ("a work-group", "work-items", function.work_group_size.iter().product(), self.machine.max_lanes),
            ] {
                if amount as i64 > limit {
                    let message = format!("{resource} of {amount} {unit} exceeds the device limit of {limit}");
                    return Err(Error::new(ErrorKind::Limit, message));
                }
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, step: impl Into<Step>) -> Result<()> {
        self.apply_with_handles(step).map(drop)
    }

    /// Applies `step`, and returns the loops and variables that it created.
    pub fn apply_with_handles(&mut self, step: impl Into<Step>) -> Result<Handles> {
        let step = step.into();
        let result = self.kernel.apply_with_handles(&step);
        let (kernel, handles) = result.inspect_err(|error| self.record_failure(Some(step.get_name()), error))?;
        self.kernel = kernel;
        self.steps.push(step);
        Ok(handles)
    }

    /// Logs a rejection as a remark. Any other error is stored, and fails the schedule in `finish`.
    fn record_failure(&self, transform: Option<&'static str>, error: &Error) {
        let mut log = self.log.borrow_mut();
        match RejectionReason::classify(error) {
            // A failed step is logged when it is applied, and again by the enclosing attempt.
            Some(_) if transform.is_none() && log.remarks.iter().any(|remark| remark.message == error.message()) => {}
            Some(reason) => {
                let location = error.spans().next().map(ToString::to_string);
                log.remarks.insert(Remark { transform, reason, message: error.message().into(), location });
            }
            None => _ = log.internal_error.get_or_insert_with(|| error.clone()),
        }
    }

    /// The expression that reads `array_ref`.
    pub fn load(&self, array_ref: &Ref) -> Expr {
        array_ref.clone().load(self.kernel.variables[&array_ref.variable].ty)
    }

    /// Makes a rule of an expression in the chosen statements, and returns its name.
    pub fn extract(&mut self, base: &str, template: Expr, within: &Match) -> Result<Name> {
        let (name, template) = (self.kernel.fresh_name(base), template.into());
        self.apply(ExtractSubst { name: name.clone(), template, parameters: vec![], within: within.clone() })?;
        Ok(name)
    }

    /// Keeps a loop for the calls in which a condition holds, and returns the name of its copy for the others.
    pub fn specialise(&mut self, iname: &Name, condition: &Expr) -> Result<Name> {
        let copy = self.kernel.fresh_name(iname);
        self.apply(Specialise {
            iname: iname.clone(),
            condition: condition.clone().into(),
            new_iname: Some(copy.clone()),
        })?;
        Ok(copy)
    }

    /// Applies a step, and returns the loops that it adds, in textual order.
    pub fn new_loops(&mut self, step: impl Into<Step>) -> Result<Vec<Name>> {
        Ok(self.apply_with_handles(step)?.loops)
    }

    /// Runs `change`, and rolls it back if it returns `None` or fails. A failure goes to `record_failure`.
    pub fn attempt<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<Option<T>>) -> Option<T> {
        if self.log.borrow().internal_error.is_some() {
            return None;
        }
        let checkpoint = self.clone();
        let result = change(self).and_then(|value| {
            if self.validate_each_step && value.is_some() && self.steps.len() != checkpoint.steps.len() {
                self.require_fit(&lower(&self.kernel)?)?;
            }
            Ok(value)
        });
        let value = result.inspect_err(|error| self.record_failure(None, error)).ok().flatten();
        if value.is_none() {
            *self = checkpoint;
        }
        value
    }

    /// Whether `change` went through.
    pub fn try_apply(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        self.attempt(|session| change(session).map(Some)).is_some()
    }

    /// The value of a knob: the tuner's, or else the first option.
    pub fn pick(&mut self, iname: &str, what: &str, options: &[i64]) -> i64 {
        let knob = Knob::picked(format!("{iname}.{what}"), options, self.choices);
        self.knobs.push(knob.clone());
        knob.chosen
    }

    /// The position of the outermost node that holds a loop.
    pub fn top_of(&self, iname: &str) -> Result<usize> {
        let top = self.kernel.body.iter().position(|node| node.any(&|inner| is_loop_of(inner, iname)));
        top.ok_or_else(|| refusal(format!("loop `{iname}` is gone")))
    }

    /// Proves that some outermost nodes, among which statements have moved, still keep the order of their accesses.
    pub fn require_order(&self, tops: Range<usize>) -> Result<()> {
        let part = Kernel { body: self.kernel.body[tops].to_vec(), ..self.kernel.clone() };
        check_order(&part.with_copies_absorbed(), ExecutionOrder::Sequential, &|_| true)
    }

    /// Answers a question about the nest of a loop.
    pub fn analyze_nest<T>(&self, iname: &str, question: impl FnOnce(&Nest) -> Result<T>) -> Result<T> {
        // Callers treat a failed analysis as a negative answer.
        self.query_nest(iname, question).inspect_err(|error| self.record_failure(None, error))
    }

    fn query_nest<T>(&self, iname: &str, question: impl FnOnce(&Nest) -> Result<T>) -> Result<T> {
        let (top, is_it) = (self.top_of(iname)?, |node: &Node| is_loop_of(node, iname));
        let mut inside = statements(&self.kernel.body[top..=top]);
        inside.retain(|cursor| cursor.is_within(iname));
        let facts = Facts::from_kernel(&self.kernel);
        let depth = inside.first().and_then(|cursor| cursor.ancestors.iter().position(|node| is_it(node)));
        let depth = depth.ok_or_else(|| refusal(format!("loop `{iname}` is empty")))?;
        if crate::transform::nest::shared_depth(inside.iter()) <= depth {
            return Err(refusal(format!("several loops are named `{iname}`")));
        }
        let dependences = Dependences::new(&self.kernel, &facts, &inside);
        question(&Nest { kernel: &self.kernel, facts: &facts, statements: &inside, depth, dependences })
    }

    /// Splits a loop and returns the names of the outer and the inner part.
    pub fn split(&mut self, iname: &Name, size: i64, outer_tag: Tag, inner_tag: Tag) -> Result<(Name, Name)> {
        let stated = |tag| (tag != Tag::For).then_some(tag);
        let handles = self.apply_with_handles(SplitIname {
            iname: iname.clone(),
            size,
            outer_tag: stated(outer_tag),
            inner_tag: stated(inner_tag),
            ..SplitIname::default()
        })?;
        handles.expect_loops().map(Into::into)
    }

    /// Gives a loop to so many lanes. Returns the loop over them, and the one over the rounds if it takes several.
    pub fn deal_out(&mut self, iname: &Name, lanes: i64, axis: u8, repeat: Tag) -> Result<Vec<Name>> {
        if self.analyze_nest(iname, |nest| nest.length(nest.top()))?.is_some_and(|length| length <= lanes) {
            return self.tag(iname, Tag::WorkItem(axis)).map(|()| vec![iname.clone()]);
        }
        let (rounds, lane) = self.split(iname, lanes, repeat, Tag::WorkItem(axis))?;
        Ok(vec![lane, rounds])
    }

    pub fn tag(&mut self, iname: &Name, tag: Tag) -> Result<()> {
        match self.kernel.tag(iname) == tag {
            true => Ok(()),
            false => self.apply(TagInames { tags: vec![(iname.clone(), tag)], ignore_nonexistent: false }),
        }
    }

    pub fn prioritize<'n>(&mut self, inames: impl IntoIterator<Item = &'n Name>) -> Result<()> {
        self.apply(PrioritizeLoops { inames: inames.into_iter().cloned().collect() })
    }

    /// Gives the chosen statements a copy of a loop, and returns its name.
    pub fn duplicate(&mut self, iname: &Name, within: Match) -> Result<Name> {
        let copy = self.kernel.fresh_name(iname);
        self.apply(DuplicateInames {
            inames: vec![iname.clone()],
            within,
            new_inames: vec![Some(copy.clone())],
            suffix: None,
        })?;
        Ok(copy)
    }
}
