//! Name lookup, and generation of fresh names.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Kernel, Name, Node, Tag, parse_identifier};

/// The error for a transform that does not apply.
pub(crate) fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Transform, message)
}

/// The candidate that equals `name`, or else one that differs only in case.
pub(crate) fn resolve<'a>(what: &str, name: &str, candidates: impl Iterator<Item = &'a Name> + Clone) -> Result<Name> {
    const MAX_LISTED_NAMES: usize = 40;
    let exact = candidates.clone().find(|candidate| ***candidate == *name);
    exact.or_else(|| candidates.clone().find(|candidate| candidate.eq_ignore_ascii_case(name))).cloned().ok_or_else(
        || {
            let listed: Vec<&str> = candidates.take(MAX_LISTED_NAMES).map(|candidate| &**candidate).collect();
            let listed = if listed.is_empty() { "none".into() } else { listed.join(", ") };
            refusal(format!("there is no {what} named `{name}`")).note(format!("the kernel has: {listed}"))
        },
    )
}

impl Kernel {
    pub(crate) fn find_iname(&self, name: &str) -> Result<Name> {
        match self.body.iter().any(|node| node.any(&|node| is_loop_of(node, name))) {
            true => Ok(name.into()),
            false => resolve("loop", name, self.inames().iter()),
        }
    }

    /// The path of the one loop that has this name.
    pub(crate) fn find_unique_path(&self, iname: &str) -> Result<Vec<usize>> {
        fn collect(body: &[Node], iname: &str, path: &mut Vec<usize>, paths: &mut Vec<Vec<usize>>) {
            for (position, node) in body.iter().enumerate() {
                path.push(position);
                paths.extend(is_loop_of(node, iname).then(|| path.clone()));
                collect(node.body(), iname, path, paths);
                path.pop();
            }
        }
        let mut paths = vec![];
        collect(&self.body, iname, &mut vec![], &mut paths);
        let only = paths.pop().filter(|_| paths.is_empty());
        only.ok_or_else(|| refusal(format!("this step needs exactly one loop named `{iname}`")))
    }

    pub(crate) fn node_at(&self, path: &[usize]) -> &Node {
        path[1..].iter().fold(&self.body[path[0]], |node, position| &node.body()[*position])
    }

    /// The tree with the node at `path` replaced by `nodes`.
    pub(crate) fn body_with(&self, path: &[usize], nodes: Vec<Node>) -> Vec<Node> {
        let (parent, position) = (&path[..path.len() - 1], path[path.len() - 1]);
        crate::ir::edit_children(&self.body, parent, |children| drop(children.splice(position..=position, nodes)))
    }

    /// A live range id above all that are in use.
    pub(super) fn unused_live_range(&self) -> u32 {
        let all = self.statements();
        all.iter()
            .flat_map(|cursor| &cursor.statement.timestamps)
            .map(|(_, timestamp)| timestamp.live_range + 1)
            .max()
            .unwrap_or(0)
    }

    /// An independence assertion id above all that are in use.
    pub(super) fn unused_assertion_id(&self) -> usize {
        let all = self.statements();
        all.iter()
            .flat_map(|cursor| &cursor.statement.independence_assertions)
            .map(|assertion| assertion.id + 1)
            .max()
            .unwrap_or(0)
    }

    pub(crate) fn find_inames(&self, names: &[Name]) -> Result<Vec<Name>> {
        names.iter().map(|name| self.find_iname(name)).collect()
    }

    pub(crate) fn find_variable(&self, name: &str) -> Result<Name> {
        resolve("variable", name, self.variables.keys())
    }

    pub(crate) fn find_rule(&self, name: &str) -> Result<Name> {
        resolve("rule", name, self.rules.keys())
    }

    /// Whether a loop, a variable or a rule has this name.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.variables.contains_key(name)
            || self.rules.contains_key(name)
            || self.body.iter().any(|node| node.any(&|node| is_loop_of(node, name)))
    }

    /// An unused name for a loop, a variable or a rule.
    pub(crate) fn fresh_name(&self, base: &str) -> Name {
        make_unique_name(base, |name| self.has_name(name))
    }

    /// Reserves an unused name with `tag`, for a loop that is created later.
    pub(crate) fn new_tagged_iname(&mut self, base: &str, tag: Tag) -> Name {
        let iname = make_unique_name(base, |name| self.has_name(name) || self.tags.contains_key(name));
        Arc::make_mut(&mut self.tags).insert(iname.clone(), tag);
        iname
    }

    /// The name that the user chose, which must be unused, or else a fresh one.
    pub(crate) fn new_name(&self, chosen: Option<&Name>, base: &str) -> Result<Name> {
        match chosen {
            Some(name) if self.has_name(name) => Err(refusal(format!("the name `{name}` is already in use"))),
            Some(name) => parse_identifier(name),
            None => Ok(self.fresh_name(base)),
        }
    }

    pub(crate) fn statement_ids(&self) -> FxHashSet<Name> {
        let mut ids = FxHashSet::default();
        self.walk(&mut |node| ids.extend(node.as_statement().map(|statement| statement.id.clone())));
        ids
    }

    /// An unused statement id.
    pub(crate) fn fresh_id(&self, base: &str) -> Name {
        let ids = self.statement_ids();
        make_unique_name(base, |id| ids.contains(id))
    }
}

pub(crate) fn is_loop_of(node: &Node, iname: &str) -> bool {
    node.as_loop().is_some_and(|loop_node| *loop_node.iname == *iname)
}

/// The first of `base`, `base_0`, `base_1`, ... that is not taken.
pub(crate) fn make_unique_name(base: &str, taken: impl Fn(&str) -> bool) -> Name {
    let mut name = base.to_string();
    for number in 0.. {
        if !taken(&name) {
            break;
        }
        name = format!("{base}_{number}");
    }
    name.into()
}
