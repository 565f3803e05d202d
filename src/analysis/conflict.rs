//! Pairs of statement instances that access the same element.

use super::{Access, ConstraintSystem, Facts, Formula};
use crate::diag::{Error, ErrorKind};
use crate::ir::{Expr, Kernel, Linear, Loop, StatementCursor};

/// The instances of `first`, on side 0, and of `second`, on side 1, that access the same element.
#[derive(Clone)]
pub struct Conflict<'a> {
    /// The constraints on the two instances.
    pub system: ConstraintSystem<'a>,
    /// The access on side 0.
    pub first: &'a Access<'a>,
    /// The access on side 1.
    pub second: &'a Access<'a>,
}

impl<'a> Conflict<'a> {
    /// The conflicts within one version of a variable: its flow, anti and output dependences. `None` if there are
    /// trivially none.
    pub fn within_version(facts: &'a Facts, first: &'a Access<'a>, second: &'a Access<'a>) -> Option<Self> {
        if first.live_range() != second.live_range() {
            return None;
        }
        let mut conflict =
            Self::from_accesses(facts, (first, &first.cursor.ancestors), (second, &second.cursor.ancestors))?;
        let versions = conflict.system.translate_pairs((first.version(), 0), (second.version(), 1));
        conflict.system.require(Formula::all_equal(&versions));
        Some(conflict)
    }

    /// The conflicts between memory locations, after storage is assigned to every version. `None` if there are
    /// trivially none.
    pub fn in_memory(facts: &'a Facts, first: &'a Access<'a>, second: &'a Access<'a>) -> Option<Self> {
        Self::from_accesses(facts, (first, first.ancestors()), (second, second.ancestors()))
    }

    fn from_accesses(
        facts: &'a Facts,
        (first, first_ancestors): (&'a Access<'a>, &[&crate::ir::Node]),
        (second, second_ancestors): (&'a Access<'a>, &[&crate::ir::Node]),
    ) -> Option<Self> {
        let (a, b) = (&first.array_ref.subscripts, &second.array_ref.subscripts);
        let differ = |(a, b): (&Expr, &Expr)| a.as_int().zip(b.as_int()).is_some_and(|(a, b)| a != b);
        if !(first.is_write || second.is_write) || a.iter().zip(b).any(differ) {
            return None;
        }
        let mut system = ConstraintSystem::from_domain(facts, first_ancestors);
        system.constrain_to_domain(second_ancestors, 1);
        let elements = system.translate_pairs((a, 0), (b, 1));
        system.require(Formula::all_equal(&elements));
        let is_applicable = |assertion: &&crate::ir::IndependenceAssertion| {
            !facts.ignored_assertions.contains(&(first.array_ref.variable.clone(), assertion.id))
        };
        for assertion in first.cursor.statement.independence_assertions.iter().filter(is_applicable) {
            if let Some(other) =
                second.cursor.statement.independence_assertions.iter().find(|other| other.id == assertion.id)
            {
                let mut loops = system.translate_pairs((&assertion.loops, 0), (&other.loops, 1));
                let innermost = loops.pop().map_or(Formula::TRUE, |(a, b)| Formula::equal(a, b));
                system.require(Formula::any([Formula::all_equal(&loops).negated(), innermost]));
            }
        }
        Some(Self { system, first, second })
    }

    /// The formula that `first` precedes `second` in the reference schedule.
    pub fn build_reference_order(&mut self) -> Formula {
        let time = |access: &'a Access| access.get_timestamp().map_or(&[][..], |timestamp| &timestamp.time[..]);
        Formula::precedes(&self.system.translate_pairs((time(self.first), 0), (time(self.second), 1)), false)
    }

    /// The counter of each of `loops` on both sides.
    pub fn get_counter_pairs(&mut self, loops: &[&Loop]) -> Vec<(crate::poly::Affine, crate::poly::Affine)> {
        let inames: Vec<Expr> = loops.iter().map(|loop_node| Expr::iname(loop_node.iname.clone())).collect();
        self.system.translate_pairs((&inames, 0), (&inames, 1))
    }

    /// The formula that `first` executes before `second`, if only the loops selected by `is_sequential` order their
    /// iterations.
    pub fn build_execution_order(&mut self, is_sequential: &dyn Fn(&Loop) -> bool) -> Formula {
        let (first, second) = (self.first.cursor, self.second.cursor);
        let sequential_loops: Vec<&Loop> =
            find_common_loops(first, second).into_iter().filter(|loop_node| is_sequential(loop_node)).collect();
        Formula::precedes(&self.get_counter_pairs(&sequential_loops), first.path < second.path)
    }

    /// Describes the element and the two instances at the solution `point`, with source-level subscripts and loop
    /// variables.
    pub fn describe(&self, kernel: &Kernel, point: &[i128]) -> [String; 3] {
        let instance = |access: &Access, side| {
            let location = describe_instance(&self.system, access.cursor.statement, side, point);
            format!("the {}{location}", if access.is_write { "write" } else { "read" })
        };
        let array_ref = &self.first.array_ref;
        let shape = kernel.variables.get(&array_ref.variable).map_or(&[][..], |variable| &variable.shape[..]);
        let subscript = |(index, dim): (&Expr, &crate::ir::Dim)| {
            self.system
                .evaluate_at(&Linear::from_expr(&(index.clone() + &dim.lower)).to_expr(), 0, point)
                .map(|value| value.to_string())
        };
        let element = match array_ref.subscripts.iter().zip(shape).map(subscript).collect::<Option<Vec<_>>>() {
            Some(subscripts) if !subscripts.is_empty() => format!("`{}({})`", array_ref.variable, subscripts.join(",")),
            _ => format!("`{}`", array_ref.variable),
        };
        [element, instance(self.first, 0), instance(self.second, 1)]
    }

    /// The legality error for the solution `point`. `violation` completes a sentence about the two instances.
    pub fn build_error(&self, kernel: &Kernel, point: &[i128], violation: &str) -> Error {
        let [element, first, second] = self.describe(kernel, point);
        let variable = &self.first.array_ref.variable;
        let (kind, summary) = match self.system.is_exact() {
            true => (ErrorKind::Illegal, format!("the transforms would change `{variable}`")),
            false => (ErrorKind::Unproved, format!("cannot prove that the transforms keep `{variable}`")),
        };
        let verb = if self.system.is_exact() { "touch" } else { "may touch" };
        let mut error =
            Error::new(kind, format!("{summary}: {first} and then {second} {verb} {element}, but {violation}"))
                .label(&self.first.cursor.statement.span, "first access")
                .label(&self.second.cursor.statement.span, "second access");
        let differs = |loop_node: &&Loop| {
            let iname = Expr::iname(loop_node.iname.clone());
            self.system.evaluate_at(&iname, 0, point) != self.system.evaluate_at(&iname, 1, point)
        };
        let carrying_loops: Vec<&Loop> =
            self.first.cursor.loops().chain(self.second.cursor.loops()).filter(differs).collect();
        let causing_step = kernel
            .history
            .iter()
            .rev()
            .find(|step| carrying_loops.iter().any(|loop_node| step.moved_inames.contains(&loop_node.iname)));
        if let Some(step) = causing_step {
            error = error.label(&step.span, "this step orders them so");
        }
        let sizes: Vec<String> =
            self.system.get_parameter_values(point).iter().map(|(name, value)| format!("{name}={value}")).collect();
        if !sizes.is_empty() {
            error = error.note(format!("for example with {}", sizes.join(", ")));
        }
        match (kind, carrying_loops.last()) {
            (ErrorKind::Unproved, Some(loop_node)) => error.note(format!(
                "if different iterations never touch one element, say so with lp.assume_independent(knl, \"{}\")",
                loop_node.iname
            )),
            _ => error,
        }
    }
}

/// The loops that enclose both statements, outermost first.
pub fn find_common_loops<'a>(first: &StatementCursor<'a>, second: &StatementCursor) -> Vec<&'a Loop> {
    first.ancestors[..first.shared_depth(second)].iter().filter_map(|node| node.as_loop()).collect()
}

/// The source iteration and line of a statement in a solution, such as ` at i=2 (a.f90:7)`.
pub fn describe_instance(
    system: &ConstraintSystem,
    statement: &crate::ir::Statement,
    side: u8,
    point: &[i128],
) -> String {
    let format_counter =
        |(name, value): &(_, Expr)| Some(format!("{name}={}", system.evaluate_at(value, side, point)?));
    let iteration: Vec<String> = statement.origin.iter().filter_map(format_counter).collect();
    let location = if iteration.is_empty() { String::new() } else { format!(" at {}", iteration.join(", ")) };
    format!("{location} ({})", statement.span)
}
