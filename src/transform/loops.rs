//! Loop interchange, distribution, duplication, renaming and index set splitting.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::names::{is_loop_of, make_unique_name, refusal};
use super::nest::{fuse_adjacent_loops, hoist, renamed, replace_loops, require_counted, separate};
use super::{Expression, Match};
use crate::analysis::Facts;
use crate::diag::Result;
use crate::ir::{Expr, ExprKind, Kernel, Loop, Name, Node, Statement, Tag, map_statements, rewrite_nodes};

pub(super) type Reordered = (Kernel, Vec<Name>);

impl Kernel {
    pub(super) fn set_tag(&mut self, iname: &Name, tag: Tag) {
        match tag {
            Tag::For if !self.tags.contains_key(iname) => {}
            Tag::For => drop(Arc::make_mut(&mut self.tags).shift_remove(iname)),
            _ => drop(Arc::make_mut(&mut self.tags).insert(iname.clone(), tag)),
        }
    }

    /// Replaces the loops of `iname` around the statements that match `within`. Other statements keep copies of the old loops.
    pub(super) fn replace_loops_within(
        &self,
        iname: &str,
        within: &Match,
        replace: &mut dyn FnMut(&Loop) -> Result<Vec<Node>>,
    ) -> Result<Vec<Node>> {
        if *within == Match::default() {
            return replace_loops(&self.body, iname, replace);
        }
        let chosen: FxHashSet<*const Statement> =
            self.require_matches(within)?.iter().map(|cursor| &raw const *cursor.statement).collect();
        let is_chosen =
            |node: &Node| node.as_statement().is_some_and(|statement| chosen.contains(&&raw const *statement));
        replace_loops(&self.body, iname, &mut |loop_node| {
            let mut nodes = vec![];
            for (is_replaced, copy) in separate(&loop_node.clone().into(), &is_chosen)? {
                match copy.as_loop().filter(|_| is_replaced) {
                    Some(copy) => nodes.extend(replace(copy)?),
                    None => nodes.push(copy),
                }
            }
            Ok(nodes)
        })
    }
}

declare_transform! {
    /// Interchanges loops so that they nest in the order of `inames`, outermost first.
    #[doc = example!(r#"assert!(knl.prioritize_loops("j, k, i")?.inames().iter().map(|name| &**name).eq(["j", "k", "i"]));"#)]
    fn prioritize_loops(inames: &str);
    struct PrioritizeLoops {
        #[script(rename("loop_priority"))]
        inames: Vec<Name>,
    }
    rewrite(step, kernel) => prioritize(kernel, &step.inames);
}

fn prioritize(mut kernel: Kernel, inames: &[Name]) -> Result<Reordered> {
    let inames = kernel.find_inames(inames)?;
    kernel.body = interchange_loops(&kernel.body, &inames)?;
    Ok((kernel, inames))
}

/// Moves each of the loops out of those listed after it.
pub(super) fn interchange_loops(body: &[Node], inames: &[Name]) -> Result<Vec<Node>> {
    inames.iter().enumerate().try_fold(body.to_vec(), |body, (rank, iname)| {
        let is_later = |node: &&Node| inames[rank + 1..].iter().any(|later| is_loop_of(node, later));
        hoist(&body, iname, &|ancestors| ancestors.iter().any(is_later))
    })
}

declare_transform! {
    /// Distributes a loop: each run of statements that match `within`, and each run of the others, gets a copy of it.
    fn distribute_loop(iname: &str, within: &str);
    struct DistributeLoop {
        iname: Name,
        within: Match,
    }
    rewrite(step, kernel) => distribute(kernel, &step.iname, &step.within);
}

fn distribute(mut kernel: Kernel, iname: &str, within: &Match) -> Result<Reordered> {
    let iname = kernel.find_iname(iname)?;
    kernel.body = kernel.replace_loops_within(&iname, within, &mut |loop_node| Ok(vec![loop_node.clone().into()]))?;
    Ok((kernel, vec![iname]))
}

declare_transform! {
    /// Moves the statements that match `within` into copies of the loops `inames`.
    fn duplicate_inames(inames: &str, within: &str, new_inames: &str);
    struct DuplicateInames {
        inames: Vec<Name>,
        within: Match = Match::All,
        /// Empty, or one entry for each of `inames`.
        new_inames: Vec<Option<Name>> = vec![],
        suffix: Option<String> = None,
    }
    rewrite(step, kernel) => duplicate(kernel, &step.inames, &step.within, &step.new_inames, step.suffix.as_deref());
}

fn duplicate(
    mut kernel: Kernel,
    inames: &[Name],
    within: &Match,
    names: &[Option<Name>],
    suffix: Option<&str>,
) -> Result<Reordered> {
    if !names.is_empty() && names.len() != inames.len() {
        return Err(refusal(format!("{} new names were given for {} loops", names.len(), inames.len())));
    }
    // `within` may name the loops, so it is resolved to statement ids before they are renamed.
    let within = Match::Or(
        kernel.require_matches(within)?.iter().map(|cursor| Match::Id(cursor.statement.id.to_string())).collect(),
    );
    let mut moved = vec![];
    for (position, iname) in kernel.find_inames(inames)?.into_iter().enumerate() {
        let copy = kernel
            .new_name(names.get(position).and_then(Option::as_ref), &format!("{iname}{}", suffix.unwrap_or("")))?;
        kernel.body = kernel
            .replace_loops_within(&iname, &within, &mut |loop_node| Ok(vec![renamed(loop_node, &copy).into()]))?;
        kernel.set_tag(&copy, Tag::For);
        moved.extend([iname, copy]);
    }
    Ok((kernel, moved))
}

declare_transform! {
    /// Renames a loop. With `existing_ok`, it is fused with a loop that already has the name `new_iname`.
    fn rename_iname(old_iname: &str, new_iname: &str, existing_ok: bool);
    struct RenameIname {
        old_iname: Name,
        new_iname: Name,
        existing_ok: bool = false,
        within: Match = Match::All,
    }
    rewrite(step, kernel) => rename(kernel, &step.old_iname, &step.new_iname, step.existing_ok, &step.within);
}

fn rename(mut kernel: Kernel, old: &str, new: &Name, existing_ok: bool, within: &Match) -> Result<Reordered> {
    let old = kernel.find_iname(old)?;
    let existing = kernel.find_iname(new).ok().filter(|_| existing_ok);
    let new = existing.clone().map_or_else(|| kernel.new_name(Some(new), new), Ok)?;
    if old == new {
        return Ok((kernel, vec![]));
    }
    kernel.body =
        kernel.replace_loops_within(&old, within, &mut |loop_node| Ok(vec![renamed(loop_node, &new).into()]))?;
    let is_nested = |node: &Node| {
        is_loop_of(node, &new) && node.body().iter().any(|child| child.any(&|inner| is_loop_of(inner, &new)))
    };
    if kernel.body.iter().any(|node| node.any(&is_nested)) {
        return Err(refusal(format!("loops `{old}` and `{new}` are nested, so they cannot share a name")));
    }
    match existing {
        Some(_) => kernel.body = merge_named(&kernel.body, &new),
        None => kernel.set_tag(&new, kernel.tag(&old)),
    }
    Ok((kernel, vec![new]))
}

/// Fuses adjacent loops of `iname`, and then the inner loops that this makes adjacent.
fn merge_named(body: &[Node], iname: &str) -> Vec<Node> {
    let merged = fuse_adjacent_loops(body, &|loop_node| *loop_node.iname == *iname);
    let inside = |node: &Node| match node.body() {
        [] => node.clone(),
        body if is_loop_of(node, iname) => node.with_body(fuse_adjacent_loops(body, &|_| true)),
        body => node.with_body(merge_named(body, iname)),
    };
    merged.iter().map(inside).collect()
}

declare_transform! {
    /// Moves the iterations from `at` on into a second loop, whose inner loops and statements get new names.
    #[doc = example!(r#"assert!(knl.split_index_set("k", "n - 1", "k_last")?.inames().contains("k_last"));"#)]
    fn split_index_set(iname: &str, at: &str, new_iname: &str);
    struct SplitIndexSet {
        iname: Name,
        at: Expression,
        new_iname: Option<Name> = None,
    }
    rewrite(step, kernel) => split_index_set(kernel, &step.iname, &step.at, step.new_iname.as_ref());
}

fn split_index_set(mut kernel: Kernel, iname: &str, at: &Expression, new_iname: Option<&Name>) -> Result<Kernel> {
    let iname = kernel.find_iname(iname)?;
    let (point, rest) = (at.resolve(&kernel, &[])?, kernel.new_name(new_iname, &iname)?);
    let is_known = |cursor: &crate::ir::StatementCursor| {
        let outer: Vec<&Loop> = cursor.loops().take_while(|loop_node| loop_node.iname != iname).collect();
        !point
            .any(&|part| matches!(part.kind(), ExprKind::Iname(name) if outer.iter().all(|loop_node| loop_node.iname != *name)))
    };
    let (facts, statements) = (Facts::from_kernel(&kernel), kernel.statements());
    if !point.ty().is_integer()
        || !facts.is_static(&point)
        || !statements.iter().filter(|cursor| cursor.is_within(&iname)).all(is_known)
    {
        return Err(refusal(format!("`{at}` must be an integer made of sizes and the loops around `{iname}`")));
    }
    let original = kernel.clone();
    let mut copier = Copier::new(&original, &iname, rest);
    kernel.body = replace_loops(&kernel.body, &iname, &mut |loop_node| {
        let upper = Some(require_counted(loop_node)?.clone().min(point.clone() - 1).to_index());
        let second = Loop { lower: loop_node.lower.clone().max(&point).to_index(), ..loop_node.clone() };
        // A short first part keeps a constant trip count, so that the host can launch it without waiting for data.
        let is_short = (point.clone() - &loop_node.lower).to_index().as_int().is_some_and(|length| length <= 1 << 12);
        let first = match loop_node.upper.as_ref().filter(|upper| is_short && !facts.is_static(upper)) {
            Some(last) => {
                let body = Node::guarded(Expr::iname(iname.clone()).le(last), loop_node.body.clone());
                Loop { upper: Some((point.clone() - 1).to_index()), body, ..loop_node.clone() }
            }
            None => Loop { upper, ..loop_node.clone() },
        };
        Ok([vec![first.into()], copier.copy(&second)?].concat())
    })?;
    copier.tag_copies(&mut kernel);
    Ok(kernel)
}

/// Copies the loops of one iname, with new names for all their loops and statements.
pub(super) struct Copier<'a> {
    kernel: &'a Kernel,
    /// Each old iname with its new one, the copied loop's first.
    inames: Vec<(Name, Name)>,
    ids: FxHashSet<Name>,
    /// Added to the live range of each iteration-private variable, which thus gets a new live range in the copy.
    range_offset: u32,
    /// The live ranges that other loops use too, which the copy keeps.
    shared: FxHashSet<(Name, u32)>,
}

impl<'a> Copier<'a> {
    pub fn new(kernel: &'a Kernel, iname: &Name, new_iname: Name) -> Self {
        let (range_offset, shared) = (kernel.unused_live_range(), shared_ranges(kernel, iname));
        Self { kernel, inames: vec![(iname.clone(), new_iname)], ids: kernel.statement_ids(), range_offset, shared }
    }

    pub fn copy(&mut self, loop_node: &Loop) -> Result<Vec<Node>> {
        let top = self.inames[0].1.clone();
        let copy = map_statements(&[renamed(loop_node, &top).into()], &mut |cursor| {
            let mut statement = cursor.statement.clone();
            statement.id = make_unique_name(&statement.id, |id| self.ids.contains(id));
            self.ids.insert(statement.id.clone());
            for (name, timestamp) in &mut statement.timestamps {
                let is_renewed = timestamp.version().contains(&Expr::iname(top.clone()))
                    && !self.shared.contains(&(name.clone(), timestamp.live_range));
                timestamp.live_range += if is_renewed { self.range_offset } else { 0 };
            }
            vec![statement.into()]
        });
        rewrite_nodes(&copy, &mut |node| {
            let Some(inner) = node.as_loop().filter(|inner| inner.iname != top) else { return Ok(None) };
            let is_taken = |name: &str| {
                self.kernel.has_name(name) || self.inames.iter().any(|(old, new)| **new == *name && *old != inner.iname)
            };
            let name = make_unique_name(&inner.iname, is_taken);
            self.inames.push((inner.iname.clone(), name.clone()));
            Ok(Some(vec![renamed(inner, &name).into()]))
        })
    }

    /// Gives the new loops the tags of the old ones.
    pub fn tag_copies(&self, result: &mut Kernel) {
        self.inames.iter().for_each(|(old, new)| result.set_tag(new, self.kernel.tag(old)));
    }
}

/// The private live ranges that do not lie wholly in the one loop of this name.
fn shared_ranges(kernel: &Kernel, iname: &Name) -> FxHashSet<(Name, u32)> {
    let is_alone = kernel.find_unique_path(iname).is_ok();
    let all = kernel.statements();
    let others = all.iter().filter(|cursor| !is_alone || !cursor.is_within(iname));
    others.flat_map(private_ranges).map(|(name, range)| (name.clone(), range)).collect()
}

fn private_ranges<'a>(cursor: &crate::ir::StatementCursor<'a>) -> impl Iterator<Item = (&'a Name, u32)> + use<'a> {
    cursor
        .statement
        .timestamps
        .iter()
        .filter(|(_, timestamp)| timestamp.private_depth > 0)
        .map(|(name, timestamp)| (name, timestamp.live_range))
}
