//! Double buffering.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::names::{make_unique_name, refusal};
use super::nest::require_counted;
use super::reroute::{counters, version_stamp};
use crate::analysis::{collect_accesses, collect_control_reads};
use crate::diag::Result;
use crate::ir::{
    Action, Dim, Expr, Kernel, Layout, Loop, Name, Node, Ref, StatementCursor, map_statements, statements,
};

declare_transform! {
    /// Fills the tiles at the start of a loop body one iteration ahead, into second buffers.
    fn double_buffer(iname: &str);
    struct DoubleBuffer {
        iname: Name,
    }
    rewrite(step, kernel) => double_buffer(kernel, &step.iname);
}

/// Computes the temporaries at the head of a loop one iteration ahead, into a second copy of each.
fn double_buffer(kernel: Kernel, iname: &str) -> Result<Kernel> {
    let (iname, all) = (kernel.find_iname(iname)?, kernel.statements());
    let path = kernel.find_unique_path(&iname)?;
    let loops: Vec<&Loop> = (1..=path.len()).filter_map(|depth| kernel.node_at(&path[..depth]).as_loop()).collect();
    let (own, version) = (loops[loops.len() - 1], counters(&loops));
    let upper = require_counted(own)?;
    let inside: Vec<&StatementCursor> = all.iter().filter(|cursor| cursor.path.starts_with(&path)).collect();
    let is_written_inside = |name: &str| inside.iter().any(|cursor| cursor.statement.writes(name));
    let fills_a_tile = |cursor: &&StatementCursor| {
        let Some(tile) = cursor.statement.target().filter(|target| kernel.variables[&target.variable].is_local())
        else {
            return false;
        };
        let mut users = all.iter().filter_map(|other| Some((other, other.statement.get_timestamp(&tile.variable)?)));
        let is_renewed = |timestamp: &crate::ir::Timestamp| {
            timestamp.version().iter().filter(|index| index.as_int().is_none()).eq(&version)
        };
        let steers = |user: &StatementCursor| {
            user.ancestors
                .iter()
                .flat_map(|node| collect_control_reads(node))
                .any(|array_ref| array_ref.variable == tile.variable)
        };
        users.all(|(user, timestamp)| {
            !steers(user)
                && user.path.starts_with(&path)
                && is_renewed(timestamp)
                && (user.path == cursor.path || !user.statement.writes(&tile.variable))
        }) && collect_accesses(&kernel, cursor)
            .iter()
            .all(|access| access.is_write || !is_written_inside(&access.array_ref.variable))
    };
    let leading = inside.iter().find(|cursor| !fills_a_tile(cursor)).map_or(0, |cursor| cursor.path[path.len()]);
    let tiles: FxHashSet<Name> = statements(&own.body[..leading])
        .iter()
        .filter_map(|cursor| Some(cursor.statement.target()?.variable.clone()))
        .collect();
    if tiles.is_empty() || kernel.tag(&iname).is_concurrent() {
        return Err(refusal(format!(
            "loop `{iname}` is not a serial loop that starts by prefetching something that it does not change"
        ))
        .at(&own.span));
    }
    kernel.require_tree_order(&tiles)?;

    let counter = Expr::iname(iname.clone());
    let in_turn = |array_ref: &Ref| {
        let subscripts = array_ref.subscripts.iter().cloned().chain([counter.clone().floor_mod(2)]);
        tiles.contains(&array_ref.variable).then(|| Ref::element(array_ref.variable.clone(), subscripts))
    };
    let body = map_statements(&own.body, &mut |cursor| {
        let mut statement = cursor.statement.clone();
        statement.map_exprs(&mut |expr| {
            kernel.expand_rules(expr).rewrite(&mut |part| Some(in_turn(part.as_load()?)?.load(part.ty())))
        });
        if let Action::Assign { target, .. } = &mut statement.action
            && let Some(moved) = in_turn(target)
        {
            (*target, statement.is_async_prefetch) = (moved, true);
        }
        tiles
            .iter()
            .for_each(|tile| statement.set_timestamp(tile, version_stamp(0, version[..version.len() - 1].to_vec())));
        vec![statement.into()]
    });
    let filling = |index: Expr| {
        let nodes = body[..leading].iter().map(|node| node.substitute(&[(iname.clone(), index.to_index())]));
        Node::guarded(index.clone().le(upper), nodes.collect())
    };
    let ids = kernel.statement_ids();
    let first = map_statements(&filling(own.lower.clone()), &mut |cursor| {
        let id = make_unique_name(&format!("{}_first", cursor.statement.id), |id| ids.contains(id));
        vec![crate::ir::Statement { id, ..cursor.statement.clone() }.into()]
    });
    let overlapped = Loop { body: [filling(counter.clone() + 1), body[leading..].to_vec()].concat(), ..own.clone() };
    let mut result = kernel.clone();
    result.body = kernel.body_with(&path, [first, vec![overlapped.into()]].concat());
    for tile in &tiles {
        let variable = &mut Arc::make_mut(&mut result.variables)[tile];
        if let Layout::Permuted(order) = &mut variable.layout {
            order.push(variable.shape.len());
        }
        variable.shape.push(Dim::from_extent(2));
    }
    Ok(result.record_textual_order(&tiles))
}
