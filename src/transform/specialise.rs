//! Loop versioning and forking, which create copies of a nest that can be transformed independently.

use super::iteration::{find_unique_loop, is_private, require_own_copies};
use super::loops::{Copier, Reordered};
use super::names::refusal;
use super::nest::replace_loops;
use super::{Expression, Match};
use crate::analysis::Facts;
use crate::diag::Result;
use crate::ir::{Kernel, Loop, Name, Node, StatementCursor, Type, map_statements, statements};

declare_transform! {
    /// Versions a loop: it runs where `condition` holds, and a copy with new names runs otherwise.
    #[doc = example!(r#"assert!(knl.specialise("k", "n >= 64", "k_short")?.inames().contains("k_short"));"#)]
    fn specialise(iname: &str, condition: &str, new_iname: &str);
    struct Specialise {
        iname: Name,
        condition: Expression,
        new_iname: Option<Name> = None,
    }
    rewrite(step, kernel) => specialise(kernel, &step.iname, &step.condition, step.new_iname.as_ref());
}

/// The loop where the condition holds, and a copy with new names where it does not.
fn specialise(mut kernel: Kernel, iname: &str, condition: &Expression, new_iname: Option<&Name>) -> Result<Kernel> {
    let iname = kernel.find_iname(iname)?;
    let holds = condition.resolve(&kernel, &[])?;
    if !matches!(holds.ty(), Type::Logical(_)) || !Facts::from_kernel(&kernel).is_parameter(&holds) {
        return Err(refusal(format!("`{condition}` must be a condition on scalar arguments that never change")));
    }
    let original = kernel.clone();
    let mut copier = Copier::new(&original, &iname, kernel.new_name(new_iname, &iname)?);
    kernel.body = replace_loops(&kernel.body, &iname, &mut |loop_node| {
        let special = Node::guarded(holds.clone(), vec![loop_node.clone().into()]);
        Ok([special, Node::guarded(!holds.clone(), copier.copy(loop_node)?)].concat())
    })?;
    copier.tag_copies(&mut kernel);
    Ok(kernel)
}

declare_transform! {
    /// Moves the statements that match `within` to a later copy of the loop, which recomputes the private values.
    fn fork_loop(iname: &str, within: &str, new_iname: &str);
    struct ForkLoop {
        iname: Name,
        within: Match,
        new_iname: Option<Name> = None,
    }
    rewrite(step, kernel) => fork_loop(kernel, &step.iname, &step.within, step.new_iname.as_ref());
}

/// Moves the statements that match `within` to a later copy of the loop, which recomputes the private values.
/// Each read keeps its timestamp, so lowering refuses a copy that would see other values.
fn fork_loop(mut kernel: Kernel, iname: &str, within: &Match, new_iname: Option<&Name>) -> Result<Reordered> {
    let original = kernel.clone();
    let (loop_node, _) = find_unique_loop(&original, iname)?;
    let (path, copy_name) =
        (original.find_unique_path(&loop_node.iname)?, original.new_name(new_iname, &loop_node.iname)?);
    require_own_copies(&original.statements(), &loop_node.iname)?;
    let sets_own = |cursor: &StatementCursor, iname: &Name| {
        cursor.statement.target().is_some_and(|target| is_private(cursor.statement, &target.variable, iname))
    };
    let chosen = original.require_matches(within)?;
    let chosen: Vec<&[usize]> = chosen.iter().filter_map(|cursor| cursor.path.strip_prefix(&path[..])).collect();
    let is_chosen =
        |cursor: &StatementCursor| chosen.contains(&&cursor.path[..]) && cursor.statement.target().is_some();
    let is_moved = |cursor: &StatementCursor| is_chosen(cursor) && !sets_own(cursor, &loop_node.iname);
    if !statements(&loop_node.body).iter().any(is_moved)
        || loop_node.body.iter().any(|node| node.any(&|inner| matches!(inner, Node::Barrier(_))))
    {
        return Err(refusal(format!(
            "choose statements that set more than private values, in a loop `{iname}` without barriers"
        )));
    }
    let part = |is_kept: &dyn Fn(&StatementCursor) -> bool| {
        let body = map_statements(&loop_node.body, &mut |cursor| {
            Vec::from_iter(is_kept(cursor).then(|| cursor.statement.clone().into()))
        });
        Loop { body, ..loop_node.clone() }
    };
    let mut copier = Copier::new(&original, &loop_node.iname, copy_name.clone());
    let copy = copier.copy(&part(&|cursor| is_moved(cursor) || sets_own(cursor, &loop_node.iname)))?;
    let rest = Node::from(loop_node.clone()).wrap_body(part(&|cursor| !is_moved(cursor)).body);
    kernel.body = original.body_with(&path, [rest, copy].concat());
    copier.tag_copies(&mut kernel);
    Ok((kernel, vec![loop_node.iname.clone(), copy_name]))
}
