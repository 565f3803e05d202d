//! What the scheduler asks about a loop nest.

use rustc_hash::FxHashSet;

use crate::analysis::{ConstraintSystem, Dependences, Facts, Parallelism, trip_count};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Linear, Loop, Name, Node, Ref, StatementCursor};
use crate::transform::nest::shared_depth;

/// Loops of at most this many iterations are unrolled rather than shared out.
pub(super) const SHORT: i64 = 4;

/// The length that the model assumes for a loop whose length is known only at run time.
const TYPICAL_LENGTH: f64 = 1000.0;

/// One loop and everything in it.
pub(super) struct Nest<'a> {
    pub kernel: &'a Kernel,
    pub facts: &'a Facts,
    pub statements: &'a [StatementCursor<'a>],
    /// The position of the loop among the ancestors of its statements.
    pub depth: usize,
    pub dependences: Dependences<'a>,
}

/// A loop as the mappers see it.
#[derive(Clone)]
pub(super) struct Axis {
    pub iname: Name,
    /// The most iterations, when that is a constant.
    pub length: Option<i64>,
    /// Its length depends on data.
    pub is_ragged: bool,
    pub parallelism: Parallelism,
    /// How much memory traffic runs along it, element by element.
    pub contiguity: f64,
}

impl Axis {
    pub fn is_short(&self) -> bool {
        self.length.is_some_and(|length| length <= SHORT)
    }

    /// The ids of the updates whose element changes along it and may yet come again.
    pub fn scattered(&self) -> &[Name] {
        if let Parallelism::Reduction { scattered } = &self.parallelism { scattered } else { &[] }
    }

    pub fn is_parallel(&self) -> bool {
        self.parallelism.is_parallel()
    }
}

/// The axis with the most contiguous traffic. Among equals, the last.
pub(super) fn most_contiguous<'x>(axes: impl IntoIterator<Item = &'x Axis>) -> Option<&'x Axis> {
    axes.into_iter().max_by(|a, b| a.contiguity.total_cmp(&b.contiguity))
}

impl<'a> Nest<'a> {
    pub fn top(&self) -> &'a Loop {
        self.statements[0].ancestors[self.depth].as_loop().expect("a nest starts at a loop")
    }

    pub fn outer_loops(&self) -> Vec<&'a Loop> {
        self.statements[0].ancestors[..self.depth].iter().filter_map(|node| node.as_loop()).collect()
    }

    /// The loops around all the statements, from the top one down.
    pub fn common_loops(&self) -> Vec<&'a Loop> {
        let shared = shared_depth(self.statements.iter());
        self.statements[0].ancestors[self.depth..shared].iter().filter_map(|node| node.as_loop()).collect()
    }

    /// All loops, in textual order.
    pub fn loops(&self) -> Vec<&'a Loop> {
        let mut loops = vec![];
        self.statements[0].ancestors[self.depth].walk(&mut |node| loops.extend(node.as_loop()));
        loops
    }

    pub fn inside(&self, found: &Loop) -> impl Iterator<Item = &'a StatementCursor<'a>> + use<'a> {
        let iname = found.iname.clone();
        self.statements.iter().filter(move |cursor| cursor.is_within(&iname))
    }

    /// The references of a statement to arrays. The target comes last.
    pub fn array_references(&self, cursor: &StatementCursor) -> Vec<Ref> {
        let loads = cursor
            .statement
            .exprs()
            .flat_map(|expr| self.kernel.expand_rules(expr).loads().into_iter().cloned().collect::<Vec<_>>());
        loads.chain(cursor.statement.target().cloned()).filter(|place| !place.subscripts.is_empty()).collect()
    }

    /// Those of all its statements.
    pub fn references(&self) -> impl Iterator<Item = Ref> {
        self.statements.iter().flat_map(|cursor| self.array_references(cursor))
    }

    pub fn writes(&self, variable: &str) -> bool {
        self.statements.iter().any(|cursor| cursor.statement.writes(variable))
    }

    /// Whether consecutive iterations touch neighbours in memory.
    pub fn runs_along(&self, place: &Ref, iname: &Name) -> bool {
        if place.subscripts.is_empty() {
            return false;
        }
        let fastest = self.kernel.variables[&place.variable].fastest_axis();
        let mut others = place.subscripts.iter().enumerate().filter(|(axis, _)| *axis != fastest);
        let step = Linear::from_expr(&place.subscripts[fastest]).coefficient(&Expr::iname(iname.clone()));
        let wraps = step == 0
            && place.subscripts[fastest].uses_iname(iname)
            && self.facts.is_static(&place.subscripts[fastest]);
        ((1..=2).contains(&step.abs()) || wraps) && !others.any(|(_, at)| at.uses_iname(iname))
    }

    pub fn length(&self, found: &Loop) -> Result<Option<i64>> {
        let (None, Some(upper), Some(cursor)) = (trip_count(found), &found.upper, self.inside(found).next()) else {
            return Ok(trip_count(found));
        };
        let around: Vec<&Node> = cursor
            .ancestors
            .iter()
            .copied()
            .take_while(|node| node.as_loop().is_none_or(|other| other.iname != found.iname))
            .collect();
        let mut problem = ConstraintSystem::from_domain(self.facts, &around);
        found.constraints().iter().for_each(|bound| problem.assume(bound, 0));
        problem.upper_bound(&(upper.clone() - &found.lower + 1))
    }

    /// An access counts once for each element that it touches in the nest.
    fn contiguity(&self, found: &Loop) -> f64 {
        let traffic = |cursor: &StatementCursor| {
            let own_loops = cursor.ancestors[self.depth..].iter().filter_map(|node| node.as_loop());
            let elements = |place: &Ref| {
                let moving = own_loops.clone().filter(|around| {
                    place.subscripts.iter().any(|at| at.uses_iname(&around.iname) || !self.facts.is_static(at))
                });
                moving
                    .map(|around| trip_count(around).map_or(TYPICAL_LENGTH, |count| count.max(1) as f64))
                    .product::<f64>()
            };
            let weight =
                |place: &Ref| elements(place) * if Some(place) == cursor.statement.target() { 1.5 } else { 1.0 };
            self.array_references(cursor)
                .iter()
                .filter(|place| self.runs_along(place, &found.iname))
                .map(weight)
                .sum::<f64>()
        };
        self.inside(found).map(traffic).sum()
    }

    pub fn axis(&self, found: &Loop, parallelism: Parallelism) -> Result<Axis> {
        let is_ragged = found.upper.iter().chain([&found.lower]).any(|bound| !self.facts.is_static(bound));
        Ok(Axis {
            iname: found.iname.clone(),
            length: self.length(found)?,
            is_ragged,
            parallelism,
            contiguity: self.contiguity(found),
        })
    }

    /// The common loops whose iterations can all run at once in one launch, and those that are reductions there.
    pub fn free_axes(&self) -> Result<Vec<Axis>> {
        let mut fixed: Vec<Name> = self.outer_loops().iter().map(|found| found.iname.clone()).collect();
        let mut axes = vec![];
        for found in self.common_loops().into_iter().filter(|found| found.while_flag.is_none()) {
            let parallelism =
                self.dependences.classify_loop_within(found, &|_| true, &|other| fixed.contains(&other.iname))?;
            let axis = self.axis(found, parallelism)?;
            if !axis.parallelism.is_serial() && (!axis.is_ragged || found.iname == self.top().iname) {
                if axis.is_parallel() {
                    fixed.push(found.iname.clone());
                }
                axes.push(axis);
            }
        }
        Ok(axes)
    }

    /// The loops, other than the given ones, whose iterations could run at once within one iteration of those around.
    pub fn inner_axes(&self, taken: &[Axis]) -> Result<Vec<Axis>> {
        let mut axes = vec![];
        for found in self
            .loops()
            .into_iter()
            .filter(|found| found.while_flag.is_none() && taken.iter().all(|axis| axis.iname != found.iname))
        {
            if trip_count(found).is_none_or(|count| count > SHORT) {
                axes.push(self.axis(found, self.dependences.classify_loop(found, &|_| true)?)?);
            }
        }
        axes.retain(|axis| !axis.parallelism.is_serial() && !axis.is_short());
        Ok(axes)
    }

    /// The length of the top loop, where the host knows it at run time and no sooner.
    pub fn run_time_length(&self) -> Result<Expr> {
        let length = self.top().upper.as_ref().map(|upper| (upper.clone() - &self.top().lower + 1).to_index());
        let length = length.filter(|length| length.as_int().is_none() && self.facts.is_parameter(length));
        length.ok_or_else(|| crate::transform::refusal("the length of the loop is no size"))
    }

    /// Whether the top loop's counter can be as high as `value`.
    pub fn may_reach(&self, value: &Expr) -> Result<bool> {
        let problem = ConstraintSystem::from_domain(self.facts, &self.statements[0].ancestors[..=self.depth]);
        Ok(!problem.implies(&Expr::iname(self.top().iname.clone()).lt(value))?)
    }

    /// Whether a loop is around the nest.
    pub fn is_outer(&self, found: &Loop) -> bool {
        self.outer_loops().iter().any(|outer| outer.iname == found.iname)
    }

    /// Whether two loops lie on one path through the nest.
    pub fn are_nested(&self, a: &Name, b: &Name) -> bool {
        self.statements.iter().any(|cursor| cursor.is_within(a) && cursor.is_within(b))
    }

    /// Whether the nest reads some array that it does not write at three or more places along a loop.
    pub fn is_stencil_along(&self, iname: &Name) -> bool {
        let references: Vec<Ref> = self.references().collect();
        let along = |place: &Ref| {
            place
                .subscripts
                .iter()
                .find(|at| Linear::from_expr(at).coefficient(&Expr::iname(iname.clone())) == 1)
                .cloned()
        };
        references.iter().any(|place| {
            let places = references.iter().filter(|other| other.variable == place.variable).filter_map(along);
            places.collect::<FxHashSet<Expr>>().len() >= 3 && !self.writes(&place.variable)
        })
    }

    /// A rough count of the operations in the nest's text. A part that stands twice in a statement counts once.
    pub fn size(&self) -> usize {
        let mut count = 0;
        for cursor in self.statements {
            let copies: i64 =
                cursor.loops().filter_map(trip_count).filter(|count| (1..=SHORT).contains(count)).product();
            let cost = |part: &Expr| match part.kind() {
                crate::ir::ExprKind::Binary(crate::ir::BinaryOp::Pow, _, exponent) if exponent.as_int().is_some() => 1,
                crate::ir::ExprKind::Binary(crate::ir::BinaryOp::Div, _, by)
                    if matches!(by.kind(), crate::ir::ExprKind::Const(_)) =>
                {
                    3
                }
                crate::ir::ExprKind::Call(..)
                | crate::ir::ExprKind::Binary(crate::ir::BinaryOp::Div | crate::ir::BinaryOp::Pow, ..) => 8,
                crate::ir::ExprKind::Unary(crate::ir::UnaryOp::Parentheses, _) => 0,
                _ => usize::from(part.ty() != crate::ir::Type::Index),
            };
            let mut parts = FxHashSet::default();
            cursor
                .statement
                .exprs()
                .for_each(|expr| self.kernel.expand_rules(expr).walk(&mut |part| _ = parts.insert(part.clone())));
            count += copies as usize * parts.iter().map(cost).sum::<usize>();
        }
        count
    }
}
