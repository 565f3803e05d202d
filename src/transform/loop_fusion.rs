//! Loop fusion and statement motion. Their legality is checked by lowering.

use rustc_hash::FxHashSet;

use super::Match;
use super::loops::Reordered;
use super::names::refusal;
use super::nest::{require_counted, wrap};
use crate::analysis::Facts;
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Loop, Name, Node, edit_children, map_statements, statements};

declare_transform! {
    /// Fuses two perfect nests, each given by its loops, as in `"j, i"`.
    fn fuse_loops(first: &str, second: &str, shifts: &[i64]);
    struct FuseLoops {
        /// The loops of the earlier nest, outermost first. They keep their names.
        first: Vec<Name>,
        second: Vec<Name>,
        /// Empty, or for each loop the number of iterations by which the second nest is delayed.
        #[script(print_positionally)]
        shifts: Vec<i64> = vec![],
    }
    rewrite(step, kernel) => fuse_loops(kernel, step);
}

/// Replaces two sibling nests by their fusion, at the position of the second.
fn fuse_loops(mut kernel: Kernel, fusion: &FuseLoops) -> Result<Reordered> {
    let (kept, merged) = (kernel.find_inames(&fusion.first)?, kernel.find_inames(&fusion.second)?);
    let shifts = if fusion.shifts.is_empty() { vec![0; kept.len()] } else { fusion.shifts.clone() };
    let is_small = |shift: &i64| i32::try_from(*shift).is_ok();
    if kept.is_empty() || kept.len() != merged.len() || kept.len() != shifts.len() || !shifts.iter().all(is_small) {
        return Err(refusal(format!(
            "fusion needs equally many loops in `first` ({}) and `second` ({}), and a 32-bit shift for each, not {shifts:?}",
            kept.len(),
            merged.len()
        )));
    }
    let (earlier, later) = (kernel.find_unique_path(&kept[0])?, kernel.find_unique_path(&merged[0])?);
    let depth = earlier.len() - 1;
    if later.len() != earlier.len() || earlier[..depth] != later[..depth] || earlier >= later {
        return Err(refusal(format!("loop `{}` does not follow loop `{}` in one body", merged[0], kept[0])));
    }
    let (first, second) = (perfect_nest(&kernel, &earlier, &kept)?, perfect_nest(&kernel, &later, &merged)?);
    if let Some(inner) = statements(&second[second.len() - 1].body)
        .iter()
        .find_map(|cursor| kept.iter().find(|iname| cursor.is_within(iname)))
    {
        return Err(refusal(format!("the second nest has a loop `{inner}` of its own")));
    }
    let values: Vec<(Name, Expr)> = (0..kept.len())
        .map(|depth_index| {
            (merged[depth_index].clone(), (Expr::iname(kept[depth_index].clone()) - shifts[depth_index]).to_index())
        })
        .collect();
    let (facts, mut headers, mut guards) = (Facts::from_kernel(&kernel), vec![], [vec![], vec![]]);
    for ((own, other), shift) in first.iter().zip(&second).zip(shifts) {
        let moved = |bound: &Expr| (bound.substitute(&values) + shift).to_index();
        let other = Loop::new(own.iname.clone(), moved(&other.lower), moved(require_counted(other)?), vec![]);
        let (lower, upper) = (own.lower.clone().min(&other.lower), require_counted(own)?.clone());
        let union = Loop::new(own.iname.clone(), lower, upper.max(require_counted(&other)?), vec![]);
        if !union.constraints().iter().all(|bound| facts.is_static(bound) && !super::nest::may_divide_by_zero(bound)) {
            return Err(refusal(format!("the bounds of loop `{}` depend on data", own.iname)).at(&own.span));
        }
        for (guard, part) in guards.iter_mut().zip([*own, &other]) {
            guard.extend(part.constraints().into_iter().filter(|bound| !union.constraints().contains(bound)));
        }
        headers.push(Node::from(Loop { span: own.span.clone(), ..union }));
    }
    let bodies = [
        first[first.len() - 1].body.clone(),
        second[second.len() - 1].body.iter().map(|node| node.substitute(&values)).collect(),
    ];
    let parts = guards.into_iter().zip(bodies).flat_map(|(guard, body)| Node::guarded(Expr::all(guard), body));
    let fused = wrap(&headers, parts.collect());
    kernel.body = edit_children(&kernel.body, &earlier[..depth], |nodes| {
        nodes.splice(later[depth]..=later[depth], fused);
        nodes.remove(earlier[depth]);
    });
    Ok((kernel, kept))
}

/// The perfect nest of `inames` whose outermost loop is at `path`.
fn perfect_nest<'a>(kernel: &'a Kernel, path: &[usize], inames: &[Name]) -> Result<Vec<&'a Loop>> {
    let nest = kernel.node_at(path).as_loop().and_then(|outermost| super::reindex::nest_of(outermost, inames));
    nest.ok_or_else(|| refusal(format!("the loops {} are not each alone in the one before", inames.join(", "))))
}

declare_transform! {
    /// Moves the statements that match `within` into a copy of the loop, before it if `goes_first` and else after it.
    fn move_statements(iname: &str, within: &str, goes_first: bool);
    struct MoveStatements {
        iname: Name,
        within: Match,
        goes_first: bool,
    }
    rewrite(step, kernel) => move_statements(kernel, &step.iname, &step.within, step.goes_first);
}

/// Gives the matching statements a copy of a loop, before or after the whole of the rest.
fn move_statements(mut kernel: Kernel, iname: &str, within: &Match, goes_first: bool) -> Result<Reordered> {
    let iname = kernel.find_iname(iname)?;
    let path = kernel.find_unique_path(&iname)?;
    let chosen: FxHashSet<Vec<usize>> = (kernel.require_matches(within)?.iter())
        .filter(|cursor| cursor.path.starts_with(&path))
        .map(|cursor| cursor.path[path.len()..].to_vec())
        .collect();
    let node = kernel.node_at(&path);
    for cursor in statements(node.body()).iter().filter(|cursor| chosen.contains(&cursor.path)) {
        node.as_loop()
            .into_iter()
            .chain(cursor.loops())
            .try_for_each(|loop_node| require_counted(loop_node).map(drop))?;
    }
    if node.any(&|inner| matches!(inner, Node::Barrier(_))) {
        return Err(refusal(format!("loop `{iname}` has a barrier, which would be left behind")));
    }
    let part = |is_chosen: bool| {
        node.wrap_body(map_statements(node.body(), &mut |cursor| {
            Vec::from_iter((chosen.contains(&cursor.path) == is_chosen).then(|| cursor.statement.clone().into()))
        }))
    };
    kernel.body = kernel.body_with(&path, [part(goes_first), part(!goes_first)].concat());
    Ok((kernel, vec![iname]))
}
