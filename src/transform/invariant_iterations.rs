//! Dead-iteration elimination and loop-invariant code motion.

use super::iteration::require_own_copies;
use super::names::refusal;
use super::nest::require_counted;
use crate::analysis::{Access, Facts, collect_accesses, find_carried_read};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Expr, Kernel, Loop, Name, Node, StatementCursor};

/// The path of the one loop of an iname, and the loop.
fn locate_loop<'a>(kernel: &'a Kernel, iname: &Name) -> Result<(Vec<usize>, &'a Loop)> {
    let path = kernel.find_unique_path(iname)?;
    let loop_node = kernel.node_at(&path).as_loop().ok_or_else(|| refusal(format!("`{iname}` is not a loop")))?;
    Ok((path, loop_node))
}

declare_transform! {
    /// Eliminates dead iterations: runs only the last one, if each overwrites the results of its predecessor.
    fn drop_repeats(iname: &str);
    struct DropRepeats {
        iname: Name,
    }
    rewrite(step, kernel) => drop_repeats(kernel, &step.iname);
}

/// Runs only the last iteration of a loop in which each iteration overwrites all that the one before wrote, unread.
fn drop_repeats(kernel: Kernel, iname: &str) -> Result<Kernel> {
    let (iname, facts, all) = (kernel.find_iname(iname)?, Facts::from_kernel(&kernel), kernel.statements());
    let (path, own) = locate_loop(&kernel, &iname)?;
    let upper = require_counted(own)?;
    let differs = |cause: String, cursor: &StatementCursor| {
        Error::new(ErrorKind::Illegal, format!("the iterations of `{iname}` may differ: {cause}"))
            .at(&cursor.statement.span)
    };
    let inside = || all.iter().filter(|cursor| cursor.path.starts_with(&path));
    // The expressions that determine which element a statement writes, and whether it executes.
    let reach = |cursor: &StatementCursor| {
        let control = cursor.ancestors[path.len()..].iter().flat_map(|node| node.control_exprs());
        control
            .chain(cursor.statement.target().into_iter().flat_map(|target| &target.subscripts))
            .cloned()
            .collect::<Vec<_>>()
    };
    let values_differ = inside().any(|cursor| cursor.statement.exprs().any(|expr| expr.uses_iname(&iname)));
    let moves = |expr: &Expr| expr.uses_iname(&iname) || (values_differ && !facts.is_static(expr));
    if let Some(cursor) = inside().find(|cursor| reach(cursor).iter().any(moves)) {
        return Err(differs("this statement may write other elements in each".into(), cursor));
    }
    require_own_copies(&all, &iname)?;
    if let Some((variable, cursor)) = find_carried_read(&kernel, &facts, &all, &path, &|_| true)? {
        return Err(differs(format!("this statement may read `{variable}` from the iteration before"), cursor));
    }
    kernel.require_tree_order(
        &inside().filter_map(|cursor| Some(cursor.statement.target()?.variable.clone())).collect(),
    )?;
    let last = Loop { lower: own.lower.clone().max(upper).to_index(), ..own.clone() };
    Ok(Kernel { body: kernel.body_with(&path, vec![last.into()]), ..kernel.clone() })
}

declare_transform! {
    /// Hoists the loop-invariant prefix of a loop body out of the loop.
    fn hoist_repeats(iname: &str);
    struct HoistRepeats {
        iname: Name,
    }
    rewrite(step, kernel) => hoist_repeats(kernel, &step.iname);
}

/// Hoists the longest loop-invariant prefix of the body of `iname` out of the loop.
fn hoist_repeats(kernel: Kernel, iname: &str) -> Result<Kernel> {
    let (iname, facts, all) = (kernel.find_iname(iname)?, Facts::from_kernel(&kernel), kernel.statements());
    let (path, own) = locate_loop(&kernel, &iname)?;
    let upper = require_counted(own)?;
    let inside: Vec<&StatementCursor> = all.iter().filter(|cursor| cursor.path.starts_with(&path)).collect();
    let accesses: Vec<Access> = inside.iter().flat_map(|cursor| collect_accesses(&kernel, cursor)).collect();
    let child = |access: &Access| access.cursor.path[path.len()];
    let varies = |node: &Node| {
        let own_exprs = node.as_statement().into_iter().flat_map(|statement| statement.exprs());
        own_exprs.chain(node.control_exprs()).any(|expr| expr.uses_iname(&iname))
            || node.as_statement().is_some_and(|statement| statement.target().is_none())
    };
    // The suffix neither writes what the prefix accesses, nor reads a value of it that is private to an iteration.
    let is_closed = |count: &usize| {
        let (start, rest): (Vec<&Access>, Vec<&Access>) = accesses.iter().partition(|access| child(access) < *count);
        let binds =
            |later: &&&Access| later.is_write || later.version().iter().any(|subscript| subscript.uses_iname(&iname));
        rest.iter().filter(binds).all(|later| {
            !start
                .iter()
                .any(|own| own.array_ref.variable == later.array_ref.variable && own.live_range() == later.live_range())
        })
    };
    let steady = own.body.iter().take_while(|node| !node.any(&varies)).count();
    for count in (1..=steady).rev().filter(is_closed) {
        if find_carried_read(&kernel, &facts, &all, &path, &|read| child(read) < count)?.is_none() {
            require_own_copies(&all, &iname)?;
            let start = accesses.iter().filter(|access| child(access) < count && access.get_timestamp().is_some());
            kernel.require_tree_order(&start.map(|access| access.array_ref.variable.clone()).collect())?;
            let first = [(iname.clone(), own.lower.clone())];
            let hoisted = own.body[..count].iter().map(|node| node.substitute(&first)).collect();
            let rest = kernel.node_at(&path).wrap_body(own.body[count..].to_vec());
            let nodes = [Node::guarded(own.lower.clone().le(upper), hoisted), rest].concat();
            return Ok(Kernel { body: kernel.body_with(&path, nodes), ..kernel.clone() });
        }
    }
    Err(refusal(format!("loop `{iname}` starts with nothing that is the same in every iteration")).at(&own.span))
}
