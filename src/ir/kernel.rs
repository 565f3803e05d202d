//! A whole kernel: variables, loop tree, rules and tags.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::{Action, Expr, ExprKind, Interface, Name, Node, SourceOptions, Statement, StatementCursor, Variable};
use crate::diag::{Error, ErrorKind, Span};

/// One procedure with all its callees inlined. Transforms return a new kernel and do not modify this one.
///
/// The semantics of an untransformed kernel is the sequential execution of its tree.
#[derive(Clone, Default)]
pub struct Kernel {
    /// The name of the procedure.
    pub name: Name,
    /// The source location of the procedure.
    pub span: Span,
    /// Arguments, locals and constant tables. Arguments are in call order.
    pub variables: Arc<IndexMap<Name, Variable>>,
    /// The top-level nodes of the loop tree.
    pub body: Vec<Node>,
    /// The substitution rules, by name.
    pub rules: Arc<IndexMap<Name, Rule>>,
    /// The tag of each iname. An iname without an entry runs sequentially.
    pub tags: Arc<IndexMap<Name, Tag>>,
    /// Conditions on scalar arguments. Proofs rely on them, and every launch tests them.
    pub assumptions: Vec<Assumption>,
    /// Forbids reassociating floating-point reductions, and implies `no_fp_contract`.
    pub strict_fp: bool,
    /// Forbids contracting a multiplication and an addition into one rounding, as `-ffp-contract=off` does.
    pub no_fp_contract: bool,
    /// Who may reassociate floating-point products, unless `strict_fp` is set.
    pub(crate) product_order: ProductOrder,
    /// How Fortran calls the original procedure. `None` for a kernel that was built in another way.
    pub interface: Option<Arc<Interface>>,
    /// Whether the statements carry their timestamps in the reference schedule.
    pub(crate) has_timestamps: bool,
    /// The steps taken so far.
    pub(crate) history: Vec<Arc<AppliedStep>>,
    /// The kernel before those steps, or after the last one that changed its arguments.
    pub(crate) original: Option<Arc<Kernel>>,
    /// Locals that share their memory.
    pub(crate) aliases: Vec<Vec<Name>>,
    /// For some inames, the numbers of first and last iterations to peel.
    pub(crate) slabs: Vec<(Name, (i64, i64))>,
}

/// A partial product can overflow or underflow where the sequential product does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ProductOrder {
    /// The user's steps may reassociate a product. The scheduler and the vectorizer may not.
    #[default]
    ReorderOnRequest,
    /// The kernel defines no order, as for the product of a device array.
    Unspecified,
    /// No step may reassociate a product.
    Sequential,
}

/// The record of a step that lets a legality error identify it as the cause.
pub struct AppliedStep {
    /// The source location of the step.
    pub span: Span,
    /// The loops whose iterations it moved.
    pub moved_inames: Vec<Name>,
}

/// A precondition on the scalar arguments.
#[derive(Clone, Debug)]
pub struct Assumption {
    /// A logical expression.
    pub condition: Expr,
    /// Where the condition comes from, as a message names it.
    pub reason: String,
    /// It gives the value of a parameter that the kernel no longer mentions.
    pub is_substituted: bool,
    /// The source location of the condition.
    pub span: Span,
}

/// A named expression. Its parameters appear in the body as inames.
#[derive(Clone, Debug)]
pub struct Rule {
    /// The names of the formal parameters.
    pub parameters: Vec<Name>,
    /// The expression that a use of the rule expands to.
    pub body: Expr,
}

/// How the iterations of a loop run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Tag {
    /// Sequential.
    #[default]
    For,
    /// One work-group per iteration, along an axis: `g.0`.
    Group(u8),
    /// One work-item per iteration, along an axis: `l.0`.
    WorkItem(u8),
    /// Distributed cyclically over all work-items of the work-group: `l.auto`.
    WorkItemAuto,
    /// Sequential and unrolled: `unr`.
    Unroll,
    /// Interleaved within one work-item, and unrolled: `ilp`.
    Ilp,
    /// Like `ilp`, with prefetched tiles laid out along it: `vec`.
    Vector,
    /// Sequential, or vectorized on a CPU where that is proved equivalent: `simd`.
    Simd,
    /// Sequential, four iterations at a time on tensor cores: `mma`.
    Mma,
}

impl Tag {
    /// Whether different iterations run on different work-items or work-groups.
    pub fn is_hardware(self) -> bool {
        matches!(self, Tag::Group(_) | Tag::WorkItem(_) | Tag::WorkItemAuto)
    }

    /// True when the iterations have no order.
    pub fn is_concurrent(self) -> bool {
        !matches!(self, Tag::For | Tag::Unroll | Tag::Simd | Tag::Mma)
    }
}

impl FromStr for Tag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let axis = |digit: &str| digit.parse().ok().filter(|axis| *axis < 3);
        match (text, text.split_once('.')) {
            ("for" | "ord" | "None", _) => Ok(Tag::For),
            ("unr" | "unr_hint", _) => Ok(Tag::Unroll),
            ("ilp" | "ilp.unr" | "ilp.seq", _) => Ok(Tag::Ilp),
            ("vec", _) => Ok(Tag::Vector),
            ("simd", _) => Ok(Tag::Simd),
            ("mma", _) => Ok(Tag::Mma),
            ("l.auto", _) => Ok(Tag::WorkItemAuto),
            (_, Some(("g", digit))) if let Some(axis) = axis(digit) => Ok(Tag::Group(axis)),
            (_, Some(("l", digit))) if let Some(axis) = axis(digit) => Ok(Tag::WorkItem(axis)),
            _ => Err(Error::new(ErrorKind::Transform, format!("`{text}` is not a loop tag"))
                .note("the tags are g.0 to g.2, l.0 to l.2, l.auto, unr, ilp, vec, mma, simd and for")),
        }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Tag::For => f.write_str("for"),
            Tag::Group(axis) => write!(f, "g.{axis}"),
            Tag::WorkItem(axis) => write!(f, "l.{axis}"),
            Tag::WorkItemAuto => f.write_str("l.auto"),
            Tag::Unroll => f.write_str("unr"),
            Tag::Ilp => f.write_str("ilp"),
            Tag::Vector => f.write_str("vec"),
            Tag::Simd => f.write_str("simd"),
            Tag::Mma => f.write_str("mma"),
        }
    }
}

impl Kernel {
    /// The message of the `stop` that replaces an assignment which changes the shape of an allocated array.
    pub const REALLOCATION: &str = "an assignment would reallocate an array";

    /// Creates an untransformed kernel without tags, rules or assumptions.
    pub fn new(name: impl Into<Name>, variables: impl IntoIterator<Item = Variable>, body: Vec<Node>) -> Self {
        let variables = variables.into_iter().map(|variable| (variable.name.clone(), variable)).collect();
        Self { name: name.into(), variables: Arc::new(variables), body, ..Self::default() }
    }

    /// Whether a multiplication and an addition may share one rounding where no parentheses separate them.
    pub fn allows_contraction(&self) -> bool {
        !self.strict_fp && !self.no_fp_contract
    }

    /// The kernel without the effects of its steps, except for those on its arguments and assumptions.
    pub fn untransformed(&self) -> Kernel {
        let original = self.original.as_deref().unwrap_or(self).clone();
        Kernel { strict_fp: self.strict_fp, no_fp_contract: self.no_fp_contract, ..original }
    }

    /// The variables that the caller supplies, in call order.
    pub fn arguments(&self) -> impl Iterator<Item = &Variable> {
        self.variables.values().filter(|variable| variable.is_argument())
    }

    /// Declares `variable`, replacing any variable of the same name.
    pub fn add_variable(&mut self, variable: Variable) {
        Arc::make_mut(&mut self.variables).insert(variable.name.clone(), variable);
    }

    /// A cursor for each statement, in textual order.
    pub fn statements(&self) -> Vec<StatementCursor<'_>> {
        super::statements(&self.body)
    }

    /// The tag of `iname`, which defaults to [`Tag::For`].
    pub fn tag(&self, iname: &str) -> Tag {
        self.tags.get(iname).copied().unwrap_or_default()
    }

    /// Whether no loop is mapped to work-groups or work-items.
    pub fn is_serial(&self) -> bool {
        !self.inames().iter().any(|iname| self.tag(iname).is_hardware())
    }

    /// Visits every node in preorder.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        self.body.iter().for_each(|node| node.walk(visit));
    }

    /// The names of all loops, in textual order.
    pub fn inames(&self) -> IndexSet<Name> {
        let mut inames = IndexSet::new();
        self.walk(&mut |node| inames.extend(node.as_loop().map(|loop_node| loop_node.iname.clone())));
        inames
    }

    /// The variables that some statement assigns.
    pub fn find_written_variables(&self) -> IndexSet<Name> {
        let mut written = IndexSet::new();
        self.walk(&mut |node| {
            written.extend(
                node.as_statement()
                    .and_then(|statement| statement.target())
                    .map(|array_ref| array_ref.variable.clone()),
            );
        });
        written
    }

    /// The expression with every use of a rule replaced by the rule's body.
    pub fn expand_rules(&self, expr: &Expr) -> Expr {
        if self.rules.is_empty() {
            return expr.clone();
        }
        expr.rewrite(&mut |subexpr| match subexpr.kind() {
            ExprKind::Rule(name, arguments) => Some(self.expand_rules(&self.rules.get(name)?.instantiate(arguments))),
            _ => None,
        })
    }
}

impl Statement {
    /// Whether this is the `stop` that replaces input/output under `SourceOptions::stops_at_io`.
    pub fn stops_at_io(&self) -> bool {
        matches!(&self.action, Action::Stop { message } if message == SourceOptions::INPUT_OUTPUT)
    }

    /// Whether this is the `stop` that replaces a reallocating assignment.
    pub fn stops_at_reallocation(&self) -> bool {
        matches!(&self.action, Action::Stop { message } if message == Kernel::REALLOCATION)
    }
}

impl Rule {
    /// The body with `arguments` substituted for the parameters.
    pub fn instantiate(&self, arguments: &[Expr]) -> Expr {
        let values: Vec<_> = self.parameters.iter().cloned().zip(arguments.iter().cloned()).collect();
        self.body.substitute(&values)
    }
}
