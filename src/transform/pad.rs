//! Executes a partial tile as a full one, if it accesses only temporaries and the extra results are dead.

use rustc_hash::FxHashSet;

use super::names::refusal;
use crate::analysis::{Access, Conflict, ConstraintSystem, Facts, collect_accesses, trip_count};
use crate::diag::{Error, Result};
use crate::ir::{Expr, Kernel, Name, Node, Statement, rewrite_nodes};

declare_transform! {
    /// Removes the bounds guards inside a loop that accesses only temporaries.
    fn pad_iname(iname: &str);
    struct PadIname {
        iname: Name,
    }
    rewrite(step, kernel) => pad_iname(kernel, &step.iname);
}

/// Removes the guards on sizes and loop indices inside the loop `iname`.
fn pad_iname(kernel: Kernel, iname: &str) -> Result<Kernel> {
    let kernel = super::rules::expand(kernel, &super::Match::default());
    let (facts, path) = (Facts::from_kernel(&kernel), kernel.find_unique_path(&kernel.find_iname(iname)?)?);
    let nest = kernel.node_at(&path);
    let is_mixed = |node: &Node| match node {
        Node::Loop(loop_node) => trip_count(loop_node).is_none() || loop_node.while_flag.is_some(),
        Node::Guard(guard) => !facts.is_static(&guard.condition),
        Node::Statement(statement) => statement.target().is_none(),
        Node::Barrier(_) => false,
    };
    if nest.any(&is_mixed) {
        return Err(refusal(format!(
            "loop `{iname}` must hold only assignments, loops of fixed length and tests on sizes"
        )));
    }
    let unguarded = rewrite_nodes::<Error>(std::slice::from_ref(nest), &mut |node| {
        Ok(match node {
            Node::Guard(guard) => Some(guard.body.clone()),
            // An independence assertion covers only the original iterations.
            Node::Statement(statement) => {
                Some(vec![Statement { independence_assertions: vec![], ..(**statement).clone() }.into()])
            }
            _ => None,
        })
    })?;
    let result = Kernel { body: kernel.body_with(&path, unguarded), ..kernel.clone() };
    let (before, after) = (kernel.statements(), result.statements());
    let real: Vec<Access> = before.iter().flat_map(|cursor| collect_accesses(&kernel, cursor)).collect();
    let mut concerned: FxHashSet<Name> = FxHashSet::default();
    for (old, new) in before.iter().zip(&after).filter(|(old, _)| old.path.starts_with(&path)) {
        let guards = old.ancestors[path.len()..].iter().filter(|node| node.as_loop().is_none());
        let was_run = Expr::all(guards.flat_map(|guard| guard.constraints()));
        for access in collect_accesses(&result, new).iter().filter(|access| access.control_depth.is_none()) {
            require_safe_padding(&kernel, &facts, access)?;
            concerned.extend(facts.is_written(&access.array_ref.variable).then(|| access.array_ref.variable.clone()));
            let others =
                real.iter().filter(|other| access.is_write && other.array_ref.variable == access.array_ref.variable);
            for mut conflict in others.filter_map(|other| Conflict::within_version(&facts, access, other)) {
                let is_further = conflict.system.translate_condition(&was_run, 0).negated();
                if let Some(point) = conflict.system.solve(&is_further)? {
                    return Err(conflict.build_error(&kernel, &point, "the first lies outside the loop's range"));
                }
            }
        }
    }
    kernel.require_tree_order(&concerned)?;
    Ok(result.record_textual_order(&concerned))
}

/// An access in the extra iterations must read a scalar argument, or stay within the bounds of a local.
fn require_safe_padding(kernel: &Kernel, facts: &Facts, access: &Access) -> Result<()> {
    let (variable, problem) =
        (&kernel.variables[&access.array_ref.variable], ConstraintSystem::from_domain(facts, access.ancestors()));
    let mut is_harmless = variable.is_local() || (variable.is_scalar() && !access.is_write);
    for (subscript, dim) in access.array_ref.subscripts.iter().zip(&variable.shape) {
        let extent = dim.extent.clone().filter(|extent| facts.is_parameter(extent)).unwrap_or(0.into());
        is_harmless &= facts.is_static(subscript)
            && problem.implies(&subscript.clone().ge(0).and(subscript.clone().lt(extent)))?;
    }
    let message =
        format!("further iterations may touch `{}` only if it is a temporary with room for them", variable.name);
    if is_harmless { Ok(()) } else { Err(refusal(message).at(&access.cursor.statement.span)) }
}
