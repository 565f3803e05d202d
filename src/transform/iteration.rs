//! Slicing the body of a loop, and re-executing one iteration elsewhere.

use rustc_hash::{FxHashMap, FxHashSet};

use super::names::{is_loop_of, make_unique_name};
use super::reroute::version_stamp;
use crate::analysis::collect_accesses;
use crate::diag::Span;
use crate::ir::{
    Dim, Expr, Kernel, Loop, Name, Node, Ref, Role, Statement, StatementCursor, Tag, Timestamp, Type, Variable,
    map_statements, statements,
};

/// The variables that a statement and the conditions around it read.
pub(super) fn reads(kernel: &Kernel, cursor: &StatementCursor) -> Vec<Name> {
    collect_accesses(kernel, cursor)
        .into_iter()
        .filter(|access| !access.is_write)
        .map(|access| access.array_ref.variable)
        .collect()
}

/// Whether `variable`, as `statement` accesses it, is private to each iteration of `iname`.
pub(crate) fn is_private(statement: &Statement, variable: &str, iname: &str) -> bool {
    statement
        .get_timestamp(variable)
        .is_some_and(|timestamp| timestamp.version().iter().any(|subscript| subscript.uses_iname(iname)))
}

/// Refuses a loop with a private variable whose users no longer share the loops that it is private to. Its version then
/// selects a copy, as a subscript would.
pub(super) fn require_own_copies(all: &[StatementCursor], iname: &str) -> crate::diag::Result<()> {
    let mut depths: FxHashMap<(&Name, u32), (&StatementCursor, usize)> = FxHashMap::default();
    for cursor in all {
        for (name, timestamp) in &cursor.statement.timestamps {
            let (first, depth) = depths.entry((name, timestamp.live_range)).or_insert((cursor, usize::MAX));
            *depth = cursor.shared_depth(first).min(*depth);
        }
    }
    for cursor in all.iter().filter(|cursor| cursor.is_within(iname)) {
        for (name, timestamp) in &cursor.statement.timestamps {
            let shared = &cursor.ancestors[..depths[&(name, timestamp.live_range)].1];
            let is_shared = |iname: Name| shared.iter().any(|node| is_loop_of(node, &iname));
            if !timestamp.version().iter().flat_map(super::rules::inames_in).all(is_shared) {
                let message = format!("`{name}` has several copies in loop `{iname}`, which other loops use");
                return Err(
                    crate::diag::Error::new(crate::diag::ErrorKind::Illegal, message).at(&cursor.statement.span)
                );
            }
        }
    }
    Ok(())
}

/// The backward slice of some values: the statements of a loop body that assign the private variables that they read.
pub(super) struct BackwardSlice {
    pub nodes: Vec<Node>,
    /// Every other variable that the values depend on.
    pub inputs: FxHashSet<Name>,
}

impl BackwardSlice {
    /// The slice for `variables` at the statement at `path` in the body of `loop_node`.
    pub fn of(kernel: &Kernel, loop_node: &Loop, path: &[usize], variables: impl IntoIterator<Item = Name>) -> Self {
        let all = statements(&loop_node.body);
        let (mut open, mut seen, mut inputs) = (Vec::from_iter(variables), FxHashSet::default(), FxHashSet::default());
        let feeds = |cursor: &StatementCursor, name: &str| {
            cursor.path[..] < *path
                && cursor.statement.writes(name)
                && is_private(cursor.statement, name, &loop_node.iname)
        };
        while let Some(name) = open.pop() {
            if seen.insert(name.clone()) {
                let writers: Vec<&StatementCursor> = all.iter().filter(|cursor| feeds(cursor, &name)).collect();
                inputs.extend(writers.is_empty().then_some(name));
                open.extend(writers.into_iter().flat_map(|cursor| reads(kernel, cursor)));
            }
        }
        let nodes = map_statements(&loop_node.body, &mut |cursor| {
            let is_kept = cursor
                .statement
                .target()
                .is_some_and(|target| seen.contains(&target.variable) && feeds(cursor, &target.variable));
            Vec::from_iter(is_kept.then(|| cursor.statement.clone().into()))
        });
        Self { nodes, inputs }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn sets(&self, variable: &str) -> bool {
        statements(&self.nodes).iter().any(|cursor| cursor.statement.writes(variable))
    }

    pub fn holds(&self, cursor: &StatementCursor) -> bool {
        statements(&self.nodes).iter().any(|own| own.statement.id == cursor.statement.id)
    }
}

/// Generates the loops, temporaries and statements that replace one loop.
pub(super) struct LoopBuilder {
    pub kernel: Kernel,
    pub iname: Name,
    span: Span,
    /// The indices of the loops around the insertion point.
    pub counters: Vec<Expr>,
    /// Each temporary, with the number of `counters` that it is private to.
    temporaries: FxHashMap<Name, usize>,
    ids: FxHashSet<Name>,
    inames: FxHashSet<Name>,
    next_live_range: u32,
    /// The timestamps of the variables that enclosing loops and guards read, which every new statement inherits.
    control_stamps: Vec<(Name, Timestamp)>,
}

impl LoopBuilder {
    pub fn new(kernel: &Kernel, loop_node: &Loop) -> Self {
        let all = kernel.statements();

        Self {
            kernel: kernel.clone(),
            iname: loop_node.iname.clone(),
            span: loop_node.span.clone(),
            counters: super::reroute::counters(&outer_loops(&all, &loop_node.iname)),
            temporaries: FxHashMap::default(),
            control_stamps: control_stamps(&all, &loop_node.iname),
            ids: kernel.statement_ids(),
            inames: FxHashSet::default(),
            next_live_range: kernel.unused_live_range(),
        }
    }

    /// Declares a local that is private to each iteration of the currently open loops.
    pub fn temporary(&mut self, base: &str, ty: Type, shape: impl IntoIterator<Item = Expr>) -> Name {
        let name = make_unique_name(base, |name| self.kernel.has_name(name) || self.inames.contains(name));
        self.kernel.add_variable(Variable::new(
            name.clone(),
            ty,
            shape.into_iter().map(Dim::from_extent).collect(),
            Role::Local,
        ));
        self.temporaries.insert(name.clone(), self.counters.len());
        name
    }

    /// A name for new loops, after the old loop and their role.
    pub fn new_iname(&mut self, role: &str, tag: Tag) -> Name {
        self.named_after(&self.iname.clone(), role, tag)
    }

    pub fn named_after(&mut self, iname: &str, role: &str, tag: Tag) -> Name {
        let base = format!("{iname}_{role}");
        let iname = make_unique_name(&base, |name| self.kernel.has_name(name) || self.inames.contains(name));
        self.inames.insert(iname.clone());
        self.kernel.set_tag(&iname, tag);
        iname
    }

    pub fn for_each(
        &mut self,
        iname: &Name,
        lower: impl Into<Expr>,
        upper: impl Into<Expr>,
        body: impl FnOnce(&mut Self, Expr) -> Vec<Node>,
    ) -> Node {
        self.counters.push(Expr::iname(iname.clone()));
        let body = body(self, Expr::iname(iname.clone()));
        self.counters.pop();
        Loop { span: self.span.clone(), ..Loop::new(iname.clone(), lower, upper, body) }.into()
    }

    pub fn new_id(&mut self, base: &str) -> Name {
        let id = make_unique_name(base, |id| self.ids.contains(id));
        self.ids.insert(id.clone());
        id
    }

    /// Gives `statement` the versions of the temporaries. `finish` removes those that it does not access.
    pub fn with_versions(&self, mut statement: Statement) -> Statement {
        for (name, timestamp) in &self.control_stamps {
            if statement.get_timestamp(name).is_none() {
                statement.set_timestamp(name, timestamp.clone());
            }
        }
        for (name, depth) in self.temporaries.iter().filter(|(_, depth)| **depth <= self.counters.len()) {
            if statement.get_timestamp(name).is_none() {
                statement.set_timestamp(name, version_stamp(0, self.counters[..*depth].to_vec()));
            }
        }
        statement
    }

    /// An assignment that accesses only temporaries and variables that never change.
    pub fn assign(&mut self, target: Ref, value: Expr) -> Node {
        let id = self.new_id(&format!("set_{}", target.variable));
        self.with_versions(Statement::assign(id, target, value, self.span.clone())).into()
    }

    /// Copies `nodes` for the loop indices `iteration`. The copy gets its own private variables, and accesses the
    /// others at the timestamp of the indices `when`, so lowering refuses a copy that would read another value.
    pub fn replay(&mut self, nodes: &[Node], iteration: &[(Name, Expr)], when: &[(Name, Expr)]) -> Vec<Node> {
        let mut ranges: FxHashMap<(Name, u32), u32> = FxHashMap::default();
        let is_replaced = |expr: &Expr| iteration.iter().any(|(iname, _)| expr.uses_iname(iname));
        let copies = map_statements(nodes, &mut |cursor| {
            let original = cursor.statement;
            let mut copy =
                Statement { id: self.new_id(&original.id), independence_assertions: vec![], ..original.clone() };
            copy.origin.retain(|(_, value)| !is_replaced(value));
            for (name, timestamp) in &mut copy.timestamps {
                let time = timestamp.time.iter().map(|entry| entry.substitute(when));
                *timestamp = if is_private(original, name, &self.iname) {
                    let next = self.next_live_range + ranges.len() as u32;
                    let live_range = *ranges.entry((name.clone(), timestamp.live_range)).or_insert(next);
                    // Variables stay private to the loops inside the iteration.
                    let own = timestamp.time.iter().rposition(is_replaced).map_or(0, |iteration| iteration + 1);
                    let time = self.counters.iter().cloned().chain(time.skip(own)).collect();
                    Timestamp {
                        time,
                        live_range,
                        private_depth: self.counters.len() + timestamp.private_depth.saturating_sub(own),
                    }
                } else {
                    Timestamp { time: time.collect(), ..timestamp.clone() }
                };
            }
            vec![self.with_versions(copy).into()]
        });
        self.next_live_range += ranges.len() as u32;
        copies.iter().map(|node| node.substitute(iteration)).collect()
    }

    /// The body of `loop_node` under the index `iname`, with loops, ids and private variables that differ from those of the
    /// kernel and of the nodes generated so far.
    pub fn copy_of(&mut self, loop_node: &Loop, iname: &Name, made: &[Node]) -> crate::diag::Result<Vec<Node>> {
        let scope = Kernel { body: [&self.kernel.body, made].concat(), ..self.kernel.clone() };
        let mut copier = super::loops::Copier::new(&scope, &loop_node.iname, iname.clone());
        let copy = copier.copy(loop_node)?;
        copier.tag_copies(&mut self.kernel);
        self.inames.extend(Kernel { body: copy.clone(), ..Kernel::default() }.inames());
        self.ids.extend(statements(&copy).iter().map(|cursor| cursor.statement.id.clone()));
        Ok(copy.iter().flat_map(|node| node.body().to_vec()).collect())
    }

    /// The kernel with the loop replaced by `nodes`.
    pub fn finish(mut self, nodes: Vec<Node>) -> crate::diag::Result<Kernel> {
        self.kernel.body = super::nest::replace_loops(&self.kernel.body, &self.iname, &mut |_| Ok(nodes.clone()))?;
        Ok(self.kernel.record_textual_order(&self.temporaries.into_keys().collect()))
    }
}

/// The timestamps, at the first instance of `iname`, of the variables that its enclosing loops and guards read.
fn control_stamps(all: &[StatementCursor], iname: &str) -> Vec<(Name, Timestamp)> {
    let Some(first) = all.iter().find(|cursor| cursor.is_within(iname)) else { return vec![] };
    let depth = first.ancestors.iter().take_while(|node| !is_loop_of(node, iname)).count();
    let at_start = |entry: &Expr| {
        let inner = first.ancestors[depth..].iter().rev().filter_map(|node| node.as_loop());
        inner.fold(entry.clone(), |entry, loop_node| {
            entry.substitute(&[(loop_node.iname.clone(), loop_node.lower.clone())])
        })
    };
    let read = first.ancestors[..depth].iter().flat_map(|node| crate::analysis::collect_control_reads(node));
    let timestamps =
        read.filter_map(|array_ref| Some((first.statement.get_timestamp(&array_ref.variable)?, array_ref.variable)));
    timestamps
        .map(|(timestamp, name)| {
            (name, Timestamp { time: timestamp.time.iter().map(at_start).collect(), ..timestamp.clone() })
        })
        .collect()
}

/// The loops around the loop of `iname`.
pub(super) fn outer_loops<'a>(all: &[StatementCursor<'a>], iname: &str) -> Vec<&'a Loop> {
    let inside = all.iter().find(|cursor| cursor.is_within(iname));
    inside.iter().flat_map(|cursor| cursor.loops()).take_while(|loop_node| *loop_node.iname != *iname).collect()
}

/// The unique sequential, counted loop named `iname`, and its upper bound.
pub(super) fn find_unique_loop<'a>(kernel: &'a Kernel, iname: &str) -> crate::diag::Result<(&'a Loop, &'a Expr)> {
    let (iname, mut loops) = (kernel.find_iname(iname)?, vec![]);
    kernel.walk(&mut |node| loops.extend(node.as_loop().filter(|_| is_loop_of(node, &iname))));
    match loops[..] {
        [loop_node] if kernel.tag(&iname) == Tag::For => Ok((loop_node, super::nest::require_counted(loop_node)?)),
        _ => Err(super::refusal(format!("`{iname}` must name one loop, without a tag"))),
    }
}
