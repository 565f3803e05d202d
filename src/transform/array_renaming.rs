//! Array renaming: the values of an array between two nests go to a local array, so that neither nest updates in place.

use super::iteration::{LoopBuilder, find_unique_loop, require_own_copies};
use super::names::refusal;
use super::nest::with_references;
use super::reroute::StatementRange;
use crate::analysis::{Access, Facts, collect_accesses, find_carried_read};
use crate::diag::Result;
use crate::ir::{Action, Expr, Kernel, Name, Node, Ref, Statement, StatementCursor, map_statements, statements};

declare_transform! {
    /// Renames `variable` to a new local array from the nest `first` until the nest `last` overwrites it.
    fn detour_array(variable: &str, first: &str, last: &str);
    struct DetourArray {
        variable: Name,
        first: Name,
        last: Name,
    }
    rewrite(step, kernel) => detour_array(kernel, &step.variable, &step.first, &step.last);
}

/// The first nest writes a new local, and what follows reads that, up to the last nest, which writes the array again.
/// Statements between them write both.
fn detour_array(kernel: Kernel, variable: &str, first: &str, last: &str) -> Result<Kernel> {
    let kernel = super::rules::expand(kernel, &super::Match::default());
    let (name, (top, _)) = (kernel.find_variable(variable)?, find_unique_loop(&kernel, first)?);
    let (start, end) = (kernel.find_unique_path(&top.iname)?, kernel.find_unique_path(&kernel.find_iname(last)?)?);
    let depth = start.len() - 1;
    if end.len() != start.len() || start[..depth] != end[..depth] || start >= end {
        return Err(refusal(format!("loop `{last}` does not follow loop `{first}` in one body")));
    }
    let (facts, all, array) = (Facts::from_kernel(&kernel), kernel.statements(), &kernel.variables[&name]);
    let statement_range = StatementRange { parent: &start[..depth], children: start[depth]..=end[depth] };
    let inside =
        all.iter().filter(|cursor| statement_range.holds(cursor)).flat_map(|cursor| collect_accesses(&kernel, cursor));
    let accesses: Vec<Access> = inside.filter(|access| access.array_ref.variable == name).collect();

    let is_plain = |access: &Access| {
        let is_static = |subscript: &Expr| facts.is_static(subscript);
        let controls = access.cursor.ancestors[depth..].iter().flat_map(|node| node.control_exprs());
        let is_sure = access.array_ref.subscripts.iter().chain(controls).all(is_static);
        (access.live_range(), access.version()) == (accesses[0].live_range(), accesses[0].version())
            && access.control_depth.is_none()
            && (is_sure || !access.is_write)
    };
    let is_written = accesses.iter().any(|access| access.is_write && access.cursor.path.starts_with(&start));
    let extents = facts
        .get_extents(array)
        .filter(|extents| !extents.is_empty() && is_written && accesses.iter().all(is_plain))
        .ok_or_else(|| {
            refusal(format!("`{name}` must be an array of stated extents that loop `{first}` sets whatever the data"))
        })?;
    [&top.iname, &kernel.find_iname(last)?].into_iter().try_for_each(|iname| require_own_copies(&all, iname))?;
    let concerned = [name.clone()].into_iter().collect();
    kernel.require_tree_order(&concerned)?;
    for child in [start[depth], end[depth]] {
        let nest = StatementRange { parent: statement_range.parent, children: child..=child };
        for write in accesses.iter().filter(|access| access.is_write) {
            for read in accesses.iter().filter(|access| !access.is_write) {
                let fault = "they would go to different arrays";
                nest.forbid(
                    (&kernel, &facts),
                    (write, read),
                    |conflict| conflict.build_execution_order(&|_| true),
                    fault,
                )?;
            }
        }
    }
    require_overwritten(&kernel, &facts, &name, [&start, &end])?;

    let mut builder = LoopBuilder::new(&kernel, top);
    let local = builder.temporary(&format!("{name}_detour"), array.ty, extents);
    let detoured =
        |array_ref: &Ref| (array_ref.variable == name).then(|| Ref { variable: local.clone(), ..array_ref.clone() });
    builder.kernel.body = map_statements(&kernel.body, &mut |cursor| {
        if !statement_range.holds(cursor) {
            return vec![cursor.statement.clone().into()];
        }
        let before = builder.with_versions(cursor.statement.clone());
        let after = with_references(&before.clone().into(), &detoured);
        let (Some(target), Some(changed)) = (before.target(), after.as_statement().and_then(Statement::target)) else {
            return vec![after];
        };
        let assign = |id: Name, target: &Ref, value: Option<&Expr>| {
            let action = value.map(|value| Action::Assign { target: target.clone(), value: value.clone() });
            Node::from(Statement {
                id,
                action: action.unwrap_or(before.action.clone()),
                atomic: false,
                ..before.clone()
            })
        };
        match cursor.path[depth] {
            child if child == start[depth] && target.variable == name => {
                vec![assign(before.id.clone(), changed, before.value())]
            }
            child if child == start[depth] => vec![before.into()],
            _ if target.variable != name => vec![after],
            child if child == end[depth] => {
                vec![assign(before.id.clone(), target, after.as_statement().and_then(Statement::value))]
            }
            _ => {
                let copy = assign(builder.new_id(&before.id), target, Some(&changed.clone().load(array.ty)));
                vec![after, copy]
            }
        }
    });
    let result = builder.kernel.record_textual_order(&[name.clone(), local.clone()].into_iter().collect());
    let is_local = |read: &Access| read.array_ref.variable == local;
    match find_carried_read(
        &result,
        &Facts::from_kernel(&result),
        &result.statements(),
        statement_range.parent,
        &is_local,
    )? {
        Some((_, cursor)) => Err(refusal(format!("this may read an element of `{name}` from before loop `{first}`"))
            .at(&cursor.statement.span)),
        None => Ok(result),
    }
}

/// Requires that the last nest overwrites every element that the first writes, by testing that it covers a read of each.
fn require_overwritten(kernel: &Kernel, facts: &Facts, name: &Name, [start, end]: [&[usize]; 2]) -> Result<()> {
    let writes = |path: &[usize], value: &dyn Fn(&Ref) -> Action| {
        map_statements(std::slice::from_ref(kernel.node_at(path)), &mut |cursor: &StatementCursor| {
            let target = cursor.statement.target().filter(|target| target.variable == *name);
            Vec::from_iter(target.map(|target| Statement { action: value(target), ..cursor.statement.clone() }.into()))
        })
    };
    let setting = |target: &Ref| Action::Assign { target: target.clone(), value: 0.into() };
    let reading = |target: &Ref| Action::Assign {
        target: Ref::scalar("probe of the array"),
        value: target.clone().load(kernel.variables[name].ty),
    };
    let trial = [writes(end, &setting), writes(start, &reading)].concat();
    let all = statements(&trial);
    let is_set = all.iter().any(|cursor| cursor.statement.writes(name));
    let missed = find_carried_read(kernel, facts, &all, &[], &|read| read.array_ref.variable == *name)?;
    match missed.map(|(_, cursor)| cursor).or(all.first().filter(|_| !is_set)) {
        Some(cursor) => Err(refusal(format!("the last nest does not overwrite all that this sets of `{name}`"))
            .at(&cursor.statement.span)),
        None => Ok(()),
    }
}
