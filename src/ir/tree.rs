//! Loops, guards and statements.

use std::sync::Arc;

use super::{Expr, Name, Ref};
use crate::diag::Span;

/// A node of the loop tree. Subtrees are shared between the versions of a kernel.
#[derive(Clone, Debug)]
pub enum Node {
    /// A counted loop or a while loop.
    Loop(Arc<Loop>),
    /// A conditional without an else branch.
    Guard(Arc<Guard>),
    /// An assignment or a `stop`.
    Statement(Arc<Statement>),
    /// An explicit barrier. Lowering inserts the barriers that dependences require.
    Barrier(BarrierScope),
}

/// The scope of a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BarrierScope {
    /// The work-items of one work-group.
    Local,
    /// All work-groups: a boundary between launches.
    Global,
}

/// Counts `iname` up by one from `lower` to `upper` inclusive. The bounds are evaluated once, on entry.
///
/// Loops that do not enclose each other may share an iname, and so a tag.
#[derive(Clone, Debug)]
pub struct Loop {
    /// The name of the loop counter.
    pub iname: Name,
    /// The first value of the counter.
    pub lower: Expr,
    /// The last value of the counter. `None` only together with `while_flag`.
    pub upper: Option<Expr>,
    /// A logical local scalar, tested before each iteration: the loop ends once it is false.
    pub while_flag: Option<Name>,
    /// The nodes that each iteration executes.
    pub body: Vec<Node>,
    /// The source location of the loop.
    pub span: Span,
}

/// Runs its body when the condition holds.
#[derive(Clone, Debug)]
pub struct Guard {
    /// A logical expression, evaluated once on entry.
    pub condition: Expr,
    /// The nodes that execute if `condition` is true.
    pub body: Vec<Node>,
}

/// A leaf of the loop tree, with the metadata that analyses and diagnostics need.
#[derive(Clone, Debug)]
pub struct Statement {
    /// The name by which scripts select the statement.
    pub id: Name,
    /// What the statement executes.
    pub action: Action,
    /// Labels by which scripts select groups of statements.
    pub tags: Vec<Name>,
    /// The source location of the statement.
    pub span: Span,
    /// The Fortran loop variables around the statement and their values, for messages.
    pub origin: Vec<(Name, Expr)>,
    /// For each written variable that the statement accesses, its timestamp in the reference schedule. Empty until the
    /// first transform or lowering.
    pub timestamps: Vec<(Name, Timestamp)>,
    /// The statement updates its target atomically.
    pub atomic: bool,
    /// The statement is an asynchronous prefetch of a tile, which need not complete before the next barrier.
    pub is_async_prefetch: bool,
    /// The `assume_independent` assertions of the enclosing loops.
    pub independence_assertions: Vec<IndependenceAssertion>,
    /// The assumptions on which the subscripts of the statement rely.
    pub column_bounds: Vec<ColumnBound>,
}

/// The assumption that an access through a dummy argument stays in the column of the actual array where the dummy
/// starts. The subscripts of the access rely on it, so each launch tests it even under a guard on data.
#[derive(Clone, Debug)]
pub struct ColumnBound {
    /// The element, as a load.
    pub access: Expr,
    /// No smaller than the zero-based row of the element, and less than `row_count`.
    pub row: Expr,
    /// The extent of the first axis of the actual array.
    pub row_count: Expr,
}

impl ColumnBound {
    /// Applies `change` to each expression.
    pub fn map_exprs(&mut self, change: &mut impl FnMut(&Expr) -> Expr) {
        [&mut self.access, &mut self.row, &mut self.row_count].into_iter().for_each(|expr| *expr = change(expr));
    }
}

/// The user's assertion that different iterations of a loop never access the same element, unless both only read it.
#[derive(Clone, Debug)]
pub struct IndependenceAssertion {
    /// Identifies the assertion. It is the same for all statements of the loop.
    pub id: usize,
    /// The counters of the enclosing loops, then that of the asserted loop.
    pub loops: Vec<Expr>,
}

/// The effect of a statement.
#[derive(Clone, Debug)]
pub enum Action {
    /// The value has the type of the target.
    Assign {
        /// The scalar or array element to write.
        target: Ref,
        /// The value to store.
        value: Expr,
    },
    /// Fails the whole call with a message, as `stop` and `xerbla` do.
    Stop {
        /// The error message.
        message: String,
    },
}

/// The position of a statement instance in the reference schedule, which defines the semantics of one variable.
///
/// Loop transforms move statements but preserve timestamps, so the final kernel can be validated against them.
#[derive(Clone, Debug, PartialEq)]
pub struct Timestamp {
    /// Accesses happen in the lexicographic order of their times.
    pub time: Arc<[Expr]>,
    /// Accesses in different live ranges never exchange a value.
    pub live_range: u32,
    /// The number of leading entries of `time` that form the version. Different versions never exchange a value.
    pub private_depth: usize,
}

impl Timestamp {
    /// Accesses exchange values only where these entries of their times agree.
    pub fn version(&self) -> &[Expr] {
        &self.time[..self.private_depth]
    }
}

impl Statement {
    /// Creates a statement without tags or metadata.
    pub fn new(id: impl Into<Name>, action: Action, span: Span) -> Self {
        Self {
            id: id.into(),
            action,
            tags: vec![],
            span,
            origin: vec![],
            timestamps: vec![],
            atomic: false,
            is_async_prefetch: false,
            independence_assertions: vec![],
            column_bounds: vec![],
        }
    }

    /// Creates the statement `target = value`.
    pub fn assign(id: impl Into<Name>, target: Ref, value: Expr, span: Span) -> Self {
        Self::new(id, Action::Assign { target, value }, span)
    }

    /// The left-hand side of an assignment.
    pub fn target(&self) -> Option<&Ref> {
        if let Action::Assign { target, .. } = &self.action { Some(target) } else { None }
    }

    /// The right-hand side of an assignment.
    pub fn value(&self) -> Option<&Expr> {
        if let Action::Assign { value, .. } = &self.action { Some(value) } else { None }
    }

    /// Whether the statement assigns to `variable`.
    pub fn writes(&self, variable: &str) -> bool {
        self.target().is_some_and(|target| *target.variable == *variable)
    }

    /// The expressions that the statement evaluates: its value and the subscripts of its target.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.value().into_iter().chain(self.target().into_iter().flat_map(|target| &target.subscripts))
    }

    /// The timestamp of the statement's accesses to `variable`.
    pub fn get_timestamp(&self, variable: &str) -> Option<&Timestamp> {
        self.timestamps.iter().find(|(name, _)| **name == *variable).map(|(_, timestamp)| timestamp)
    }

    /// Sets the timestamp of the statement's accesses to `variable`.
    pub fn set_timestamp(&mut self, variable: &Name, timestamp: Timestamp) {
        self.timestamps.retain(|(name, _)| name != variable);
        self.timestamps.push((variable.clone(), timestamp));
    }

    /// Applies `change` to the expressions that the statement evaluates.
    pub fn map_exprs(&mut self, change: &mut impl FnMut(&Expr) -> Expr) {
        if let Action::Assign { target, value } = &mut self.action {
            target.subscripts.iter_mut().chain([value]).for_each(|expr| *expr = change(expr));
        }
    }

    /// Applies `change` to every expression, including those of the origin, the timestamps and the assertions.
    pub fn map_all_exprs(&mut self, change: &mut impl FnMut(&Expr) -> Expr) {
        self.map_exprs(change);
        self.origin.iter_mut().for_each(|(_, value)| *value = change(value));
        self.independence_assertions
            .iter_mut()
            .flat_map(|assertion| &mut assertion.loops)
            .for_each(|value| *value = change(value));
        self.column_bounds.iter_mut().for_each(|bound| bound.map_exprs(change));
        let mut last: Option<[Arc<[Expr]>; 2]> = None;
        for (_, timestamp) in &mut self.timestamps {
            let cached = last.take().filter(|[old, _]| Arc::ptr_eq(old, &timestamp.time));
            let pair =
                cached.unwrap_or_else(|| [timestamp.time.clone(), timestamp.time.iter().map(&mut *change).collect()]);
            timestamp.time = pair[1].clone();
            last = Some(pair);
        }
    }
}

impl Loop {
    /// Creates a counted loop from `lower` to `upper` inclusive.
    pub fn new(iname: impl Into<Name>, lower: impl Into<Expr>, upper: impl Into<Expr>, body: Vec<Node>) -> Self {
        let (lower, upper) = (lower.into().to_index(), Some(upper.into().to_index()));
        Self { iname: iname.into(), lower, upper, while_flag: None, body, span: Span::default() }
    }

    /// The conditions that the bounds put on the iname.
    pub fn constraints(&self) -> Vec<Expr> {
        let iname = Expr::iname(self.iname.clone());
        let lower = self.lower.flatten_operands(super::BinaryOp::Max).into_iter().map(|bound| iname.clone().ge(bound));
        let uppers = self.upper.iter().flat_map(|upper| upper.flatten_operands(super::BinaryOp::Min));
        lower.chain(uppers.map(|bound| iname.clone().le(bound))).collect()
    }
}

impl From<Loop> for Node {
    fn from(value: Loop) -> Self {
        Node::Loop(Arc::new(value))
    }
}

impl From<Statement> for Node {
    fn from(value: Statement) -> Self {
        Node::Statement(Arc::new(value))
    }
}

impl Node {
    /// `body` under a condition. A constant condition or an empty body leaves no guard.
    pub fn guarded(condition: Expr, body: Vec<Node>) -> Vec<Node> {
        match condition.as_bool() {
            Some(true) => body,
            None if !body.is_empty() => vec![Node::Guard(Arc::new(Guard { condition, body }))],
            _ => vec![],
        }
    }

    /// The children of a loop or guard. Empty for other nodes.
    pub fn body(&self) -> &[Node] {
        match self {
            Node::Loop(node) => &node.body,
            Node::Guard(node) => &node.body,
            _ => &[],
        }
    }

    /// The same loop or guard around another body.
    pub fn with_body(&self, body: Vec<Node>) -> Node {
        let mut node = self.clone();
        match &mut node {
            Node::Loop(node) => Arc::make_mut(node).body = body,
            Node::Guard(node) => Arc::make_mut(node).body = body,
            _ => {}
        }
        node
    }

    /// The loop, if this node is one.
    pub fn as_loop(&self) -> Option<&Loop> {
        if let Node::Loop(node) = self { Some(node) } else { None }
    }

    /// The statement, if this node is one.
    pub fn as_statement(&self) -> Option<&Statement> {
        if let Node::Statement(node) = self { Some(node) } else { None }
    }

    /// The conditions that hold inside a loop or guard.
    pub fn constraints(&self) -> Vec<Expr> {
        match self {
            Node::Loop(node) => node.constraints(),
            Node::Guard(node) => node.condition.flatten_operands(super::BinaryOp::And),
            _ => vec![],
        }
    }

    /// Like `with_body`, but removes the node if `body` is empty, and folds a constant guard.
    pub fn wrap_body(&self, body: Vec<Node>) -> Vec<Node> {
        match self {
            _ if body.is_empty() => body,
            Node::Guard(guard) => Node::guarded(guard.condition.clone(), body),
            _ => vec![self.with_body(body)],
        }
    }

    /// The bounds of a loop or the condition of a guard.
    pub fn control_exprs(&self) -> Vec<&Expr> {
        match self {
            Node::Loop(node) => std::iter::once(&node.lower).chain(&node.upper).collect(),
            Node::Guard(node) => vec![&node.condition],
            _ => vec![],
        }
    }

    /// Visits this node and its descendants in preorder.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        self.body().iter().for_each(|child| child.walk(visit));
    }

    /// Whether this node or any descendant satisfies `predicate`.
    pub fn any(&self, predicate: &impl Fn(&Node) -> bool) -> bool {
        predicate(self) || self.body().iter().any(|child| child.any(predicate))
    }

    /// Applies `change` to every expression in the subtree.
    pub fn map_exprs(&self, change: &mut impl FnMut(&Expr) -> Expr) -> Node {
        let body = self.body().iter().map(|child| child.map_exprs(change)).collect();
        self.map_own_exprs(body, change)
    }

    /// Applies `change` to the expressions of this node alone, and gives it another body.
    pub fn map_own_exprs(&self, body: Vec<Node>, change: &mut impl FnMut(&Expr) -> Expr) -> Node {
        let mut node = self.with_body(body);
        match &mut node {
            Node::Loop(node) => {
                let node = Arc::make_mut(node);
                node.lower = change(&node.lower);
                node.upper = node.upper.as_ref().map(change);
            }
            Node::Guard(node) => Arc::make_mut(node).condition = change(&node.condition),
            Node::Statement(node) => Arc::make_mut(node).map_all_exprs(change),
            Node::Barrier(_) => {}
        }
        node
    }

    /// Replaces inames throughout the subtree.
    pub fn substitute(&self, values: &[(Name, Expr)]) -> Node {
        self.map_exprs(&mut |expr| expr.substitute(values))
    }
}

/// A statement together with its position in the tree.
#[derive(Clone, Debug)]
pub struct StatementCursor<'a> {
    /// The statement at this position.
    pub statement: &'a Statement,
    /// The enclosing loops and guards, outermost first.
    pub ancestors: Vec<&'a Node>,
    /// The index of each ancestor among its siblings, then that of the statement.
    pub path: Vec<usize>,
}

impl<'a> StatementCursor<'a> {
    /// The enclosing loops, outermost first.
    pub fn loops(&self) -> impl DoubleEndedIterator<Item = &'a Loop> + '_ {
        self.ancestors.iter().filter_map(|node| node.as_loop())
    }

    /// Whether a loop named `iname` encloses the statement.
    pub fn is_within(&self, iname: &str) -> bool {
        self.loops().any(|loop_node| *loop_node.iname == *iname)
    }

    /// How many ancestors the two statements share.
    pub fn shared_depth(&self, other: &StatementCursor) -> usize {
        let shared = self.path.iter().zip(&other.path).take_while(|(a, b)| a == b).count();
        shared.min(self.ancestors.len())
    }
}

/// The statements of a tree, in textual order.
pub fn statements(body: &[Node]) -> Vec<StatementCursor<'_>> {
    fn collect<'a>(
        body: &'a [Node],
        ancestors: &mut Vec<&'a Node>,
        path: &mut Vec<usize>,
        cursors: &mut Vec<StatementCursor<'a>>,
    ) {
        for (index, node) in body.iter().enumerate() {
            path.push(index);
            if let Node::Statement(statement) = node {
                cursors.push(StatementCursor { statement, ancestors: ancestors.clone(), path: path.clone() });
            }
            ancestors.push(node);
            collect(node.body(), ancestors, path, cursors);
            ancestors.pop();
            path.pop();
        }
    }
    let mut cursors = vec![];
    collect(body, &mut vec![], &mut vec![], &mut cursors);
    cursors
}

/// Replaces each statement by any number of nodes. Loops and guards that become empty are removed.
pub fn map_statements(body: &[Node], replace: &mut dyn FnMut(&StatementCursor) -> Vec<Node>) -> Vec<Node> {
    fn rebuild(body: &[Node], replacements: &mut dyn Iterator<Item = Vec<Node>>) -> Vec<Node> {
        let rebuilt = |node: &Node| match node {
            Node::Statement(_) => replacements.next().unwrap_or_default(),
            Node::Barrier(_) => vec![node.clone()],
            _ => node.wrap_body(rebuild(node.body(), replacements)),
        };
        body.iter().flat_map(rebuilt).collect()
    }
    rebuild(body, &mut statements(body).iter().map(replace))
}

type Replacer<'a, E> = dyn FnMut(&Node) -> Result<Option<Vec<Node>>, E> + 'a;

/// Replaces nodes bottom-up. `replace` receives each node with its new body, and returns `None` to keep it. Unmodified
/// subtrees stay shared.
pub fn rewrite_nodes<E>(body: &[Node], replace: &mut Replacer<E>) -> Result<Vec<Node>, E> {
    fn rewrite_if_changed<E>(body: &[Node], replace: &mut Replacer<E>) -> Result<Option<Vec<Node>>, E> {
        let mut result: Option<Vec<Node>> = None;
        for (index, node) in body.iter().enumerate() {
            let rebuilt = rewrite_if_changed(node.body(), replace)?.map(|inner| node.with_body(inner));
            match replace(rebuilt.as_ref().unwrap_or(node))?.or(rebuilt.map(|node| vec![node])) {
                Some(new) => result.get_or_insert_with(|| body[..index].to_vec()).extend(new),
                None => result.iter_mut().for_each(|nodes| nodes.push(node.clone())),
            }
        }
        Ok(result)
    }
    Ok(rewrite_if_changed(body, replace)?.unwrap_or_else(|| body.to_vec()))
}

/// Edits the list of children of the node at `path`; an empty path means `body` itself.
pub fn edit_children(body: &[Node], path: &[usize], edit: impl FnOnce(&mut Vec<Node>)) -> Vec<Node> {
    let mut body = body.to_vec();
    match path.split_first() {
        Some((&first, rest)) => body[first] = body[first].with_body(edit_children(body[first].body(), rest, edit)),
        None => edit(&mut body),
    }
    body
}
