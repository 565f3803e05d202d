//! Privatizes a scattered reduction into a small array. Each private copy is added to the array once.

use super::iteration::LoopBuilder;
use super::names::refusal;
use super::reroute::{counters, version_in};
use crate::analysis::{Access, ConstraintSystem, Facts, Reduction, collect_accesses};
use crate::diag::Result;
use crate::ir::{
    Action, BinaryOp, Expr, Intrinsic, Kernel, Loop, Name, Node, Ref, Statement, Tag, Type, edit_children,
    map_statements,
};

/// Whether `total` may change an element. A sum of +0 equals the identity, -0, but changes an element that is -0.
fn differs_from_identity(total: &Expr, kind: Reduction) -> Expr {
    let differs = total.clone().differs(kind.identity(total.ty()));
    let has_positive_sign = |part: Expr| {
        let ty = part.ty();
        Expr::call(Intrinsic::Sign, vec![Expr::index(1).cast(ty), part], ty).gt(0)
    };
    match (kind.0, total.ty()) {
        (BinaryOp::Add, Type::Real(_)) => differs.or(has_positive_sign(total.clone())),
        (BinaryOp::Add, Type::Complex(bytes)) => [Intrinsic::RealPart, Intrinsic::ImagPart]
            .into_iter()
            .map(|part| has_positive_sign(Expr::call(part, vec![total.clone()], Type::Real(bytes))))
            .fold(differs, Expr::or),
        _ => differs,
    }
}

declare_transform! {
    /// Privatizes the reduction into `variable`, an array of at most `length` elements, to each iteration of `iname`.
    fn gather_updates(variable: &str, iname: &str, length: i64);
    struct GatherUpdates {
        variable: Name,
        iname: Name,
        length: i64,
    }
    rewrite(step, kernel) => gather_updates(kernel, &step.variable, &step.iname, step.length);
}

/// Each iteration of `iname` accumulates into a private copy of `variable`, which must have at most `length` elements.
fn gather_updates(kernel: Kernel, variable: &str, iname: &str, length: i64) -> Result<Kernel> {
    let kernel = super::rules::expand(kernel, &super::Match::default()).with_copies_absorbed();
    let (name, iname) = (kernel.find_variable(variable)?, kernel.find_iname(iname)?);
    let (facts, all, path) = (Facts::from_kernel(&kernel), kernel.statements(), kernel.find_unique_path(&iname)?);
    let inside = all.iter().filter(|cursor| cursor.path.starts_with(&path));
    let mut accesses: Vec<Access> = inside.flat_map(|cursor| collect_accesses(&kernel, cursor)).collect();
    accesses.retain(|access| access.array_ref.variable == name);
    let array = &kernel.variables[&name];

    let extents = facts.get_extents(array).filter(|extents| !extents.is_empty());
    let (Some(extents), 1..=0x10_0000) = (extents, length) else {
        return Err(refusal(format!(
            "privatizing `{name}` needs declared extents, and a `length` from 1 to 2^20, not {length}"
        )));
    };
    let (Some(first), Some(kind @ Reduction(op))) =
        (accesses.first(), accesses.first().and_then(|index| index.reduction))
    else {
        return Err(refusal(format!("loop `{iname}` does not accumulate into `{name}`")));
    };
    let around: Vec<&Loop> = first.cursor.ancestors[..path.len()].iter().filter_map(|node| node.as_loop()).collect();
    let is_inner = |loop_node: &Loop| around.iter().all(|outer| outer.iname != loop_node.iname);
    let is_alike = |access: &&Access| {
        let mut inner = access.cursor.loops().filter(|loop_node| is_inner(loop_node));
        access.commutes_with(first)
            && (access.live_range(), access.version()) == (first.live_range(), first.version())
            && !inner.any(|loop_node| access.version().iter().any(|index| index.uses_iname(&loop_node.iname)))
    };
    if let Some(other) = accesses.iter().find(|access| !is_alike(access)) {
        return Err(refusal(format!("this does more than accumulate into `{name}`")).at(&other.cursor.statement.span));
    }
    let controls =
        first.cursor.ancestors[..path.len()].iter().flat_map(|node| crate::analysis::collect_control_reads(node));
    let mut concerned: rustc_hash::FxHashSet<_> = controls
        .map(|array_ref| array_ref.variable)
        .filter(|read| facts.is_written(read))
        .chain([name.clone()])
        .collect();
    kernel.require_tree_order(&concerned)?;

    let (user, ty) = (first.cursor.statement, array.ty);
    let mut builder = LoopBuilder::new(&kernel, around[around.len() - 1]);
    builder.counters = counters(&around);
    let buffer = builder.temporary(&format!("{name}_gathered"), ty, [length.into()]);
    let total = extents.iter().fold(Expr::index(1), |total, extent| (total * extent).to_index());
    if !ConstraintSystem::from_domain(&facts, &first.cursor.ancestors[..path.len()])
        .implies(&total.clone().le(length))?
    {
        return Err(refusal(format!("`{name}` may have more than {length} elements"))
            .note(format!("specialise the nest to `{total} <= {length}` first")));
    }
    let update =
        |target: Ref, term: Expr| Action::Assign { value: Expr::binary(op, target.clone().load(ty), term), target };
    let updates = map_statements(kernel.node_at(&path).body(), &mut |cursor| {
        let statement = builder.with_versions(cursor.statement.clone());
        let target = statement.target().filter(|target| target.variable == name);
        let Some((target, (_, term))) = target.zip(Reduction::from_statement(&kernel, &statement)) else {
            return vec![statement.into()];
        };
        let pairs = target.subscripts.iter().zip(&extents).rev();
        let offset = pairs.fold(Expr::index(0), |offset, (index, extent)| (offset * extent + index).to_index());
        vec![Statement { action: update(Ref::element(buffer.clone(), [offset]), term), ..statement.clone() }.into()]
    });
    let is_inside =
        |index: &Expr| Expr::all(extents.iter().map(|extent| extent.clone().gt(0))).and(index.clone().lt(&total));
    let [clear, add] = ["clear", "add"].map(|role| builder.named_after(&name, role, Tag::WorkItemAuto));
    let clearing = builder.for_each(&clear, 0, length - 1, |builder, index| {
        Node::guarded(is_inside(&index), vec![builder.assign(Ref::element(buffer.clone(), [index]), kind.identity(ty))])
    });
    let adding = builder.for_each(&add, 0, length - 1, |builder, index| {
        let (mut rest, mut subscripts) = (index.clone(), vec![]);
        for extent in &extents[..extents.len() - 1] {
            subscripts.push(rest.clone().floor_mod(extent));
            rest = rest.floor_div(extent);
        }
        let array_ref = Ref::scalar(builder.temporary(&format!("{name}_held"), ty, []));
        let held = array_ref.clone().load(ty);
        let action = update(Ref::element(name.clone(), subscripts.into_iter().chain([rest])), held.clone());
        let mut statement = Statement::new(builder.new_id(&format!("add_{name}")), action, user.span.clone());
        statement.atomic = user.atomic;
        statement.set_timestamp(&name, version_in(user, &name, &[]));
        let taking = builder.assign(array_ref, Ref::element(buffer.clone(), [index.clone()]).load(ty));
        let changing = Node::guarded(differs_from_identity(&held, kind), vec![builder.with_versions(statement).into()]);
        Node::guarded(is_inside(&index), [vec![taking], changing].concat())
    });
    builder.kernel.body =
        edit_children(&kernel.body, &path, |nodes| *nodes = [vec![clearing], updates, vec![adding]].concat());
    concerned.extend(builder.kernel.variables.keys().filter(|name| !kernel.variables.contains_key(*name)).cloned());
    Ok(builder.kernel.record_textual_order(&concerned))
}
