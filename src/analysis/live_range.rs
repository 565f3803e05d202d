//! Privatization analysis: finds the loops in which no value of a local variable is live across or after an iteration.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::{Access, ConstraintSystem, Facts, group_accesses_by_variable};
use crate::diag::Result;
use crate::ir::{Expr, Kernel, Name, Node, Ref, StatementCursor, Timestamp, map_statements};

/// The timestamp of the instances of a statement when the tree executes sequentially.
pub fn compute_sequential_time(cursor: &StatementCursor) -> Vec<Expr> {
    let mut time = vec![];
    for (depth, index) in cursor.path.iter().enumerate() {
        time.push(Expr::index(*index as i64));
        time.extend(
            cursor
                .ancestors
                .get(depth)
                .and_then(|node| node.as_loop())
                .map(|loop_node| Expr::iname(loop_node.iname.clone())),
        );
    }
    time
}

/// Records the current sequential order of `kernel` as its reference schedule, unless it already has one.
pub fn assign_timestamps(kernel: &Kernel) -> Result<Kernel> {
    if kernel.has_timestamps {
        return Ok(kernel.clone());
    }
    let (facts, statements) = (Facts::from_kernel(kernel), kernel.statements());
    let times: FxHashMap<&[usize], Arc<[Expr]>> =
        statements.iter().map(|cursor| (&cursor.path[..], compute_sequential_time(cursor).into())).collect();
    let mut timestamps: FxHashMap<&[usize], Vec<(Name, Timestamp)>> = FxHashMap::default();
    let by_variable = group_accesses_by_variable(kernel, &facts, &statements);
    for (variable, accesses) in &by_variable {
        let depths = match kernel.variables[variable].is_local() {
            true => Coverage { kernel, facts: &facts, by_variable: &by_variable, accesses }.compute_private_depths()?,
            false => vec![0; accesses.len()],
        };
        let mut ranges: FxHashMap<&[usize], u32> = FxHashMap::default();
        for (access, depth) in accesses.iter().zip(depths) {
            let (cursor, next) = (access.cursor, ranges.len() as u32);
            let live_range = *ranges.entry(&cursor.path[..depth]).or_insert(next);
            let private_depth =
                depth + cursor.ancestors[..depth].iter().filter(|node| node.as_loop().is_some()).count();
            let list = timestamps.entry(&cursor.path).or_default();
            if list.last().is_none_or(|(last, _)| last != variable) {
                list.push((
                    variable.clone(),
                    Timestamp { time: times[&cursor.path[..]].clone(), live_range, private_depth },
                ));
            }
        }
    }
    let body = map_statements(&kernel.body, &mut |cursor| {
        let mut statement = cursor.statement.clone();
        statement.timestamps = timestamps.remove(&cursor.path[..]).unwrap_or_default();
        vec![statement.into()]
    });
    Ok(Kernel { body, has_timestamps: true, ..kernel.clone() })
}

/// Finds a read selected by `is_selected`, in the loop at `path`, that may have a loop-carried flow dependence.
pub fn find_carried_read<'a>(
    kernel: &Kernel,
    facts: &Facts,
    statements: &'a [StatementCursor<'a>],
    path: &[usize],
    is_selected: &dyn Fn(&Access) -> bool,
) -> Result<Option<(Name, &'a StatementCursor<'a>)>> {
    let by_variable = group_accesses_by_variable(kernel, facts, statements);
    let is_inside = |access: &Access| access.cursor.path.starts_with(path);
    for (variable, accesses) in
        by_variable.iter().filter(|(_, accesses)| accesses.iter().any(|access| access.is_write && is_inside(access)))
    {
        let coverage = Coverage { kernel, facts, by_variable: &by_variable, accesses };
        for (index, read) in accesses
            .iter()
            .enumerate()
            .filter(|(_, access)| !access.is_write && is_inside(access) && is_selected(access))
        {
            if coverage.find_cover(index)?.is_none_or(|cover| cover.depth < path.len()) {
                return Ok(statements
                    .iter()
                    .find(|cursor| cursor.path == read.cursor.path)
                    .map(|cursor| (variable.clone(), cursor)));
            }
        }
    }
    Ok(None)
}

/// The reads outside the node at `path` that may observe its writes to one live range of a variable.
pub fn find_live_out_reads<'a>(
    kernel: &Kernel,
    facts: &Facts,
    statements: &'a [StatementCursor<'a>],
    path: &[usize],
    (variable, live_range): (&Name, u32),
) -> Result<Vec<Access<'a>>> {
    let by_variable = group_accesses_by_variable(kernel, facts, statements);
    let mut accesses = by_variable.get(variable).cloned().unwrap_or_default();
    accesses.retain(|access| access.live_range() == live_range);
    let (coverage, mut readers) = (Coverage { kernel, facts, by_variable: &by_variable, accesses: &accesses }, vec![]);
    for (index, read) in accesses.iter().enumerate() {
        if !read.is_write
            && !read.cursor.path.starts_with(path)
            && !allows_privatization(read, coverage.find_cover(index)?, path)
        {
            readers.push(read.clone());
        }
    }
    Ok(readers)
}

/// The reaching definitions of a read: they lie in the children `first..` of its ancestor at `depth`, within the
/// current iteration of that ancestor.
#[derive(Clone, Copy)]
struct Cover {
    depth: usize,
    first: usize,
}

/// Whether `read` allows privatization in the loop at `path`. A read inside the loop must be covered there, and a read
/// outside must not observe the loop's writes.
fn allows_privatization(read: &Access, cover: Option<Cover>, path: &[usize]) -> bool {
    let read_path = &read.cursor.path[..];
    match cover {
        Some(Cover { depth, .. }) if read_path.starts_with(path) => depth >= path.len(),
        Some(Cover { depth, first }) => {
            !(path.len() > depth
                && path[..depth] == read_path[..depth]
                && (first..=read_path[depth]).contains(&path[depth]))
        }
        None => {
            let shared = path.iter().zip(read_path).take_while(|(a, b)| a == b).count();
            path > read_path && read.cursor.ancestors[..shared].iter().all(|node| node.as_loop().is_none())
        }
    }
}

/// Whether every execution of `body` assigns `array_ref`, directly or in both branches of a conditional.
fn always_assigns(body: &[Node], array_ref: &Ref) -> bool {
    let are_branches = |pair: &[Node]| match pair {
        [Node::Guard(then_branch), Node::Guard(else_branch)] => {
            else_branch.condition == !then_branch.condition.clone()
                && always_assigns(&then_branch.body, array_ref)
                && always_assigns(&else_branch.body, array_ref)
        }
        _ => false,
    };
    body.iter().any(|node| node.as_statement().is_some_and(|statement| statement.target() == Some(array_ref)))
        || body.windows(2).any(are_branches)
}

struct Coverage<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    by_variable: &'a IndexMap<Name, Vec<Access<'a>>>,
    /// The accesses to the variable under analysis.
    accesses: &'a [Access<'a>],
}

impl<'a> Coverage<'a> {
    /// For each access, the depth of the innermost enclosing loop in which the variable is private.
    fn compute_private_depths(&self) -> Result<Vec<usize>> {
        let reads = self.accesses.iter().enumerate().filter(|(_, access)| !access.is_write);
        let covers: Vec<_> = reads.map(|(index, read)| Ok((read, self.find_cover(index)?))).collect::<Result<_>>()?;
        let mut is_private_cache: FxHashMap<&[usize], bool> = FxHashMap::default();
        let depth_of = |access: &Access<'a>| {
            let StatementCursor { path, ancestors, .. } = access.cursor;
            let mut is_private = |path: &'a [usize]| {
                *is_private_cache
                    .entry(path)
                    .or_insert_with(|| covers.iter().all(|(read, cover)| allows_privatization(read, *cover, path)))
            };
            (1..path.len()).rev().find(|depth| ancestors[depth - 1].as_loop().is_some() && is_private(&path[..*depth]))
        };
        Ok(self.accesses.iter().map(depth_of).map(Option::unwrap_or_default).collect())
    }

    /// Searches outwards from the read at `index` until the writes found must have defined its element.
    fn find_cover(&self, index: usize) -> Result<Option<Cover>> {
        let read = &self.accesses[index];
        let read_path = &read.cursor.path;
        let is_implied = |covered: &Expr| match covered.as_bool() {
            Some(value) => Ok(value),
            None => {
                // An element that is read is within the array bounds.
                let mut system = ConstraintSystem::from_domain(self.facts, read.ancestors());
                for (subscript, dim) in
                    read.array_ref.subscripts.iter().zip(&self.kernel.variables[&read.array_ref.variable].shape)
                {
                    let extent = dim.extent.iter().filter(|extent| self.facts.is_parameter(extent));
                    system.assume(
                        &Expr::all(extent.map(|extent| subscript.clone().lt(extent))).and(subscript.clone().ge(0)),
                        0,
                    );
                }
                system.implies(covered)
            }
        };
        let earlier = self.accesses[..index].iter().rev();
        let mut earlier =
            earlier.filter(|write| write.is_write && !write.cursor.path.starts_with(read.path())).peekable();
        let mut covered = Expr::bool(false);
        for depth in (0..=read.ancestors().len()).rev() {
            if let Some(carrier) = read.ancestors().get(depth).and_then(|node| node.as_loop())
                && !read.array_ref.subscripts.is_empty()
            {
                let inside = |write: &&Access| write.is_write && write.cursor.path.starts_with(&read_path[..=depth]);
                for write in self.accesses.iter().filter(inside) {
                    covered = covered.or(self.build_must_write_condition(write, read, depth, Some(&carrier.iname))?);
                }
                if is_implied(&covered)? {
                    return Ok(Some(Cover { depth, first: read_path[depth] }));
                }
            }
            while let Some(write) = earlier.next_if(|write| write.cursor.path.starts_with(&read_path[..depth])) {
                covered = covered.or(self.build_must_write_condition(write, read, depth, None)?);
                let child = &write.cursor.path[..=depth];
                if earlier.peek().is_none_or(|next| !next.cursor.path.starts_with(child)) && is_implied(&covered)? {
                    return Ok(Some(Cover { depth, first: child[depth] }));
                }
            }
        }
        Ok(None)
    }

    /// A condition at `read` under which `write` must have defined its element, in the current iteration of their first
    /// `depth` ancestors. With a `carrier`, only earlier iterations of that loop count.
    fn build_must_write_condition(
        &self,
        write: &Access,
        read: &Access,
        depth: usize,
        carrier: Option<&Name>,
    ) -> Result<Expr> {
        let mut inner_ancestors = &write.cursor.ancestors[depth..];
        // A conditional is irrelevant if all its branches assign the element.
        let is_fixed = write.array_ref.subscripts.iter().all(|subscript| self.facts.is_static(subscript));
        let guards = inner_ancestors.iter().rev().take_while(|node| node.as_loop().is_none()).count();
        if let Some(last) = (inner_ancestors.len() - guards..inner_ancestors.len())
            .find(|level| *level > 0 && is_fixed && always_assigns(inner_ancestors[level - 1].body(), &write.array_ref))
        {
            inner_ancestors = &inner_ancestors[..last];
        }
        let outer_guards = inner_ancestors.iter().take_while(|node| node.as_loop().is_none()).count();
        let mut conditions = vec![];
        for (guard_depth, guard) in (depth..).zip(&inner_ancestors[..outer_guards]) {
            let condition = guard.control_exprs()[0];
            if !self.is_unchanged(condition, &write.cursor.path[..=guard_depth], &read.cursor.path[..=depth]) {
                return Ok(Expr::bool(false));
            }
            conditions.push(condition.clone());
        }
        let nest = &inner_ancestors[outer_guards..];
        let subscripts = write.array_ref.subscripts.iter().zip(&read.array_ref.subscripts);
        if nest.is_empty() {
            let is_stable =
                |subscript: &Expr| self.is_unchanged(subscript, &write.cursor.path, &read.cursor.path[..=depth]);
            let same = subscripts.map(|(a, b)| if is_stable(a) { a.clone().equals(b) } else { Expr::bool(false) });
            return Ok(Expr::all(conditions.into_iter().chain(same)));
        }
        let loops = nest.iter().filter_map(|node| node.as_loop());
        let primed: Vec<_> =
            loops.map(|loop_node| (loop_node.iname.clone(), Expr::iname(format!("{}'", loop_node.iname)))).collect();
        // A non-affine subscript of the read is an unconstrained variable until after the projection.
        let mut opaque = vec![];
        let mut abstract_subscript = |subscript: &Expr| {
            let mut subscript_system = ConstraintSystem::new(self.facts);
            subscript_system.translate_value(subscript, 0);
            if self.facts.is_static(subscript) && subscript_system.is_exact() {
                return subscript.clone();
            }
            opaque.push((Name::from(format!("subscript {}", opaque.len())), subscript.clone()));
            Expr::iname(opaque[opaque.len() - 1].0.clone())
        };
        let mut required: Vec<Expr> =
            subscripts.map(|(a, b)| a.substitute(&primed).equals(abstract_subscript(b))).collect();
        required.extend(carrier.map(|iname| primed[0].1.clone().lt(Expr::iname(iname.clone()))));
        required.extend(nest.iter().flat_map(|node| node.constraints()).map(|bound| bound.substitute(&primed)));
        let mut system = ConstraintSystem::new(self.facts);
        required.iter().for_each(|condition| system.assume(condition, 0));
        if !system.is_exact()
            || nest.iter().any(|node| node.as_loop().is_some_and(|loop_node| loop_node.while_flag.is_some()))
        {
            return Ok(Expr::bool(false));
        }
        Ok(Expr::all(conditions).and(system.project(&|iname| !iname.ends_with('\''))?.substitute(&opaque)))
    }

    /// Whether no variable that `expr` reads is written from the node at `from` to the end of the node at `through`.
    fn is_unchanged(&self, expr: &Expr, from: &[usize], through: &[usize]) -> bool {
        let is_between = |path: &[usize]| path >= from && (path < through || path.starts_with(through));
        let accesses =
            expr.loads().into_iter().filter_map(|array_ref| self.by_variable.get(&array_ref.variable)).flatten();
        !accesses.into_iter().any(|access| access.is_write && is_between(&access.cursor.path))
    }
}
