//! Canonicalizations that other steps and lowering rely on.

use std::convert::Infallible;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{collect_accesses, collect_control_reads};
use crate::ir::{Expr, Kernel, Name, Node, Ref, Role, Statement, Variable, map_statements, rewrite_nodes};

impl Kernel {
    /// Moves into a fresh scalar each condition and bound that reads an array, or that its own body changes.
    /// Afterwards a condition or bound has one value for as long as its body runs.
    pub(crate) fn with_stable_control(&self) -> Kernel {
        let mut kernel = self.clone();
        let Ok(body) = rewrite_nodes::<Infallible>(&self.body, &mut |node| {
            let is_written =
                |name: &str| node.any(&|inner| inner.as_statement().is_some_and(|loop_node| loop_node.writes(name)));
            let is_unstable = |expr: &Expr| {
                self.expand_rules(expr)
                    .loads()
                    .iter()
                    .any(|array_ref| !array_ref.subscripts.is_empty() || is_written(&array_ref.variable))
            };
            if !node.control_exprs().into_iter().any(is_unstable) {
                return Ok(None);
            }
            let mut nodes = vec![];
            let stable = node.map_own_exprs(node.body().to_vec(), &mut |expr| {
                if !is_unstable(expr) {
                    return expr.clone();
                }
                let name = kernel.fresh_name(if node.as_loop().is_some() { "bound" } else { "condition" });
                kernel.add_variable(Variable::new(name.clone(), expr.ty(), vec![], Role::Local));
                nodes.push(
                    Statement::assign(name.clone(), Ref::scalar(name.clone()), expr.clone(), self.span.clone()).into(),
                );
                Expr::scalar(name, expr.ty())
            });
            nodes.push(stable);
            Ok(Some(nodes))
        });
        Kernel { body, ..kernel }
    }

    /// Rewrites `old = r[i]; r[i] = old + x` as `r[i] = r[i] + x`, so that it is seen to be a reduction.
    pub(crate) fn with_copies_absorbed(&self) -> Kernel {
        let statements = self.statements();
        let mut users: FxHashMap<(&Name, u32), usize> = FxHashMap::default();
        for (name, timestamp) in statements.iter().flat_map(|cursor| &cursor.statement.timestamps) {
            *users.entry((name, timestamp.live_range)).or_default() += 1;
        }
        let mut replaced: FxHashMap<&[usize], Option<Statement>> = FxHashMap::default();
        for pair in statements
            .windows(2)
            .filter(|pair| pair[0].shared_depth(&pair[1]) + 1 == pair[0].path.len().max(pair[1].path.len()))
        {
            let (copy, update) = (pair[0].statement, pair[1].statement);
            let (Some(old), Some(loaded), Some(target)) = (copy.target(), copy.value(), update.target()) else {
                continue;
            };
            let is_only_use = |timestamp: &crate::ir::Timestamp| users[&(&old.variable, timestamp.live_range)] == 2;
            if loaded.as_load() == Some(target)
                && old.subscripts.is_empty()
                && self.variables[&old.variable].is_local()
                && !loaded.reads(&old.variable)
                && copy.get_timestamp(&old.variable).is_some_and(is_only_use)
                && pair[0].ancestors.iter().all(|node| !collect_control_reads(node).contains(old))
                && copy.timestamps.iter().all(|(name, _)| follow_directly(copy, update, name))
            {
                let mut merged = update.clone();
                merged.map_exprs(&mut |expr| {
                    self.expand_rules(expr).rewrite(&mut |part| (part.as_load() == Some(old)).then(|| loaded.clone()))
                });
                merged.timestamps.retain(|(name, _)| *name != old.variable);
                replaced.extend([(&pair[0].path[..], None), (&pair[1].path[..], Some(merged))]);
            }
        }
        if replaced.is_empty() {
            return self.clone();
        }
        let body = map_statements(&self.body, &mut |cursor| {
            replaced
                .remove(&cursor.path[..])
                .unwrap_or_else(|| Some(cursor.statement.clone()))
                .into_iter()
                .map(Node::from)
                .collect()
        });
        Kernel { body, ..self.clone() }
    }

    /// Removes dead assignments to locals, and unreferenced locals.
    pub(crate) fn without_dead_locals(&self) -> Kernel {
        let statements = self.statements();
        let mut needs: FxHashMap<Option<&Name>, Vec<Name>> = FxHashMap::default();
        for cursor in &statements {
            let local = cursor
                .statement
                .target()
                .map(|target| &target.variable)
                .filter(|name| self.variables[*name].is_local());
            needs
                .entry(local)
                .or_default()
                .extend(collect_accesses(self, cursor).into_iter().map(|access| access.array_ref.variable));
        }
        let (mut live, mut open) = (FxHashSet::default(), needs.remove(&None).unwrap_or_default());
        while let Some(name) = open.pop() {
            open.extend(
                self.variables.get_key_value(&name).and_then(|(key, _)| needs.remove(&Some(key))).unwrap_or_default(),
            );
            live.insert(name);
        }
        let mut kernel = self.clone();
        let Ok(body) = rewrite_nodes::<Infallible>(&self.body, &mut |node| {
            let is_dead = match node {
                Node::Statement(statement) => statement.target().is_some_and(|target| !live.contains(&target.variable)),
                Node::Barrier(_) => false,
                _ => node.body().is_empty(),
            };
            Ok(is_dead.then(Vec::new))
        });
        kernel.body = body;
        Arc::make_mut(&mut kernel.variables).retain(|name, variable| variable.is_argument() || live.contains(name));
        kernel
    }
}

/// Nothing accesses the variable between the two statements in the sequential program.
fn follow_directly(first: &Statement, second: &Statement, variable: &str) -> bool {
    let Some((first, second)) = first.get_timestamp(variable).zip(second.get_timestamp(variable)) else { return false };
    let (Some((a, before_a)), Some((b, before_b))) = (first.time.split_last(), second.time.split_last()) else {
        return false;
    };
    first.live_range == second.live_range
        && before_a == before_b
        && a.as_int().is_some_and(|a| b.as_int() == Some(a + 1))
}
