//! The steps of the sequential representation, and their traversal.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::diag::{Error, Span};
use crate::ir::{ColumnBound, Dim, Expr, Name, Ref};

#[derive(Clone)]
pub enum Step {
    Assign(Ref, Expr, StepSource),
    Stop(String, StepSource),
    /// A `write` to standard error. It becomes a `stop` if it is conditional and outside all loops, and is otherwise
    /// rejected.
    ErrorOutput(String, StepSource),
    If {
        condition: Expr,
        then_body: Vec<Step>,
        else_body: Vec<Step>,
        source: StepSource,
    },
    Loop(Loop),
    Label(Label),
    Jump(Label, StepSource),
    /// Sets the bounds of an array.
    Allocate(Name, Vec<Dim>),
    /// Nothing reads this scalar before it is assigned again.
    Undefine(Name),
    /// Two extents that are equal in any conforming program.
    AssumeEqualExtents([Expr; 2]),
    /// Rejects the kernel, unless this step is proved unreachable.
    Reject(Error),
    /// Steps that only other calls of the procedure can execute. Only the saved-variable analysis visits them.
    Elided(Vec<Step>),
}

pub type Label = usize;

/// The stem of the logical temporaries that hold conditions. It is no valid Fortran name; a number replaces the `*`.
pub const CONDITION_STEM: &str = "loopy_cond*";

/// A loop whose `iname` counts up from zero.
#[derive(Clone)]
pub struct Loop {
    pub iname: Name,
    /// The trip count. `None` for a loop that only a jump terminates.
    pub count: Option<Expr>,
    /// The loop ends once this logical is false.
    pub flag: Option<Name>,
    /// The Fortran loop variable and its value.
    pub counter: Option<(Name, Expr)>,
    pub body: Vec<Step>,
    pub source: StepSource,
}

/// The Fortran statement that a step comes from.
#[derive(Clone, Default)]
pub struct StepSource {
    pub span: Span,
    /// Set only on the statement's main step, not on the auxiliary ones.
    pub number: Option<u32>,
    pub tags: Arc<[Name]>,
    /// Set by propagation.
    pub column_bounds: Vec<ColumnBound>,
}

impl StepSource {
    pub fn without_number(&self) -> Self {
        Self { number: None, ..self.clone() }
    }
}

impl Loop {
    pub fn new(iname: Name, count: Option<Expr>, body: Vec<Step>, source: &StepSource) -> Self {
        Self { iname, count, flag: None, counter: None, body, source: source.without_number() }
    }
}

impl Step {
    /// Visits this step and its descendants in preorder.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Step)) {
        visit(self);
        match self {
            Step::If { then_body, else_body, .. } => {
                then_body.iter().chain(else_body).for_each(|step| step.walk(visit))
            }
            Step::Loop(inner) => inner.body.iter().for_each(|step| step.walk(visit)),
            _ => {}
        }
    }

    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Step)) {
        visit(self);
        match self {
            Step::If { then_body, else_body, .. } => {
                then_body.iter_mut().chain(else_body).for_each(|step| step.walk_mut(visit))
            }
            Step::Loop(inner) => inner.body.iter_mut().for_each(|step| step.walk_mut(visit)),
            _ => {}
        }
    }

    /// The expressions of this step, excluding those of nested steps.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Step::Assign(target, value, _) => target.subscripts.iter().chain([value]).collect(),
            Step::If { condition, .. } => vec![condition],
            Step::Loop(inner) => inner.count.iter().collect(),
            _ => vec![],
        }
    }

    /// Applies `transform` to every expression in this step and its descendants.
    pub fn map_exprs(&mut self, transform: &impl Fn(&Expr) -> Expr) {
        self.walk_mut(&mut |step| {
            let exprs: Vec<&mut Expr> = match step {
                Step::Assign(target, value, _) => target.subscripts.iter_mut().chain([value]).collect(),
                Step::If { condition, .. } => vec![condition],
                Step::Loop(inner) => {
                    inner.count.iter_mut().chain(inner.counter.iter_mut().map(|counter| &mut counter.1)).collect()
                }
                Step::AssumeEqualExtents(extents) => extents.iter_mut().collect(),
                Step::Allocate(_, dims) => {
                    dims.iter_mut().flat_map(|dim| dim.extent.iter_mut().chain([&mut dim.lower])).collect()
                }
                _ => vec![],
            };
            exprs.into_iter().for_each(|expr| *expr = transform(expr));
        });
    }
}

/// Visits `steps` and their descendants in preorder.
pub fn walk_steps<'a>(steps: &'a [Step], visit: &mut impl FnMut(&'a Step)) {
    steps.iter().for_each(|step| step.walk(visit));
}

/// The variables that `steps` assign.
pub fn collect_written_variables(steps: &[Step]) -> FxHashSet<Name> {
    let mut names = FxHashSet::default();
    walk_steps(steps, &mut |step| {
        if let Step::Assign(target, ..) = step {
            names.insert(target.variable.clone());
        }
    });
    names
}
