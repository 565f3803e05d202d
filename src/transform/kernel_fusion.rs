//! Fusing kernels.

use std::sync::Arc;

use super::names::{make_unique_name, refusal};
use super::nest::fuse_adjacent_loops;
use crate::analysis::collect_accesses;
use crate::diag::Result;
use crate::ir::{
    Action, AppliedStep, Expr, ExprKind, Interface, Kernel, Name, Node, Ref, Timestamp, Variable, map_statements,
    rewrite_nodes,
};

/// One kernel that executes `kernels` in sequence, with adjacent loops of the same name fused.
/// `suffixes` is empty, or gives each kernel's suffix for its temporaries.
pub fn fuse_kernels(kernels: &[Kernel], suffixes: &[Name]) -> Result<Kernel> {
    if kernels.is_empty() || !(suffixes.is_empty() || suffixes.len() == kernels.len()) {
        return Err(refusal("fusion needs at least one kernel, and one suffix for each or none"));
    }
    let prepared = kernels.iter().map(Kernel::record_reference_schedule).collect::<Result<Vec<_>>>()?;
    let originals: Vec<Kernel> = kernels.iter().map(Kernel::untransformed).collect();
    let mut fused = concatenate(&prepared, suffixes)?;
    fused.original = Some(Arc::new(concatenate(&originals, suffixes)?));
    fused.body = fuse_adjacent_loops(&fused.body, &|_| true);
    fused.history.push(Arc::new(AppliedStep { span: Default::default(), moved_inames: vec![] }));
    Ok(fused)
}

fn concatenate(kernels: &[Kernel], suffixes: &[Name]) -> Result<Kernel> {
    let mut fused = Kernel {
        name: kernels.iter().map(|kernel| &*kernel.name).collect::<Vec<_>>().join("_and_").into(),
        span: kernels[0].span.clone(),
        has_timestamps: kernels[0].has_timestamps,
        strict_fp: kernels.iter().any(|kernel| kernel.strict_fp),
        no_fp_contract: kernels.iter().any(|kernel| kernel.no_fp_contract),
        interface: Interface::sequence(kernels),
        ..Kernel::default()
    };
    for argument in kernels.iter().flat_map(Kernel::arguments) {
        add_argument(&mut fused, argument)?;
    }
    let written: Vec<Name> = kernels
        .iter()
        .flat_map(Kernel::find_written_variables)
        .filter(|name| fused.variables.contains_key(name))
        .collect();
    for (number, kernel) in kernels.iter().enumerate() {
        if let Some(clash) = kernel.inames().iter().find(|iname| fused.variables.contains_key(*iname)) {
            return Err(refusal(format!("`{clash}` is a loop in one kernel and a variable in another")));
        }
        let kernel = with_free_names(kernel, &fused, suffixes.get(number).map_or("", |suffix| suffix));
        for (iname, tag) in kernel.tags.iter() {
            if Arc::make_mut(&mut fused.tags).insert(iname.clone(), *tag).is_some_and(|other| other != *tag) {
                return Err(refusal(format!("loop `{iname}` has different tags in the kernels")));
            }
        }
        kernel
            .variables
            .values()
            .filter(|variable| !variable.is_argument())
            .for_each(|local| fused.add_variable(local.clone()));
        kernel.rules.iter().for_each(|(name, rule)| fused.add_rule(name, rule.clone()));
        fused.body.extend(as_part(&kernel, &fused, number, &written));
        fused.assumptions.extend(kernel.assumptions);
        fused.history.extend(kernel.history);
        fused.aliases.extend(kernel.aliases);
        fused.slabs.extend(kernel.slabs);
    }
    Ok(fused)
}

fn add_argument(fused: &mut Kernel, argument: &Variable) -> Result<()> {
    let Some(existing) = Arc::make_mut(&mut fused.variables).get_mut(&argument.name) else {
        fused.add_variable(argument.clone());
        return Ok(());
    };
    let extents = |variable: &Variable| variable.shape.iter().map(|dim| dim.extent.clone()).collect::<Vec<_>>();
    if (existing.ty, extents(existing), &existing.layout) != (argument.ty, extents(argument), &argument.layout) {
        let message = format!("the kernels declare `{}` with different types or shapes", argument.name);
        return Err(refusal(message).at(&existing.span).at(&argument.span));
    }
    if existing.role != argument.role {
        existing.role = crate::ir::Role::Argument(crate::ir::Intent::InOut);
    }
    Ok(())
}

/// The kernel with its temporaries and rules renamed so that `fused` has none of them.
fn with_free_names(kernel: &Kernel, fused: &Kernel, suffix: &str) -> Kernel {
    let locals = kernel.variables.values().filter(|variable| !variable.is_argument()).map(|variable| &variable.name);
    let mut names: Vec<(Name, Name)> = vec![];
    for old in locals.chain(kernel.rules.keys()) {
        let is_taken = |name: &str| {
            fused.has_name(name)
                || (**old != *name && kernel.has_name(name))
                || names.iter().any(|(_, new)| **new == *name)
        };
        names.push((old.clone(), make_unique_name(&format!("{old}{suffix}"), is_taken)));
    }
    kernel.with_names(&|name| names.iter().find(|(old, _)| old == name).map_or(name.clone(), |(_, new)| new.clone()))
}

impl Kernel {
    /// Renames variables and rules throughout.
    pub(crate) fn with_names(&self, new_name: &dyn Fn(&Name) -> Name) -> Kernel {
        let mut rename = |expr: &Expr| {
            expr.rewrite(&mut |part| match part.kind() {
                ExprKind::Load(array_ref) => {
                    Some(Ref { variable: new_name(&array_ref.variable), ..array_ref.clone() }.load(part.ty()))
                }
                ExprKind::Rule(name, arguments) => {
                    Some(Expr::new(ExprKind::Rule(new_name(name), arguments.clone()), part.ty()))
                }
                _ => None,
            })
        };
        let Ok(body) = rewrite_nodes::<std::convert::Infallible>(&self.body, &mut |node| {
            let mut node = node.map_own_exprs(node.body().to_vec(), &mut rename);
            match &mut node {
                Node::Loop(loop_node) => {
                    Arc::make_mut(loop_node).while_flag = loop_node.while_flag.as_ref().map(new_name)
                }
                Node::Statement(statement) => {
                    let statement = Arc::make_mut(statement);
                    statement.timestamps.iter_mut().for_each(|(name, _)| *name = new_name(name));
                    if let Action::Assign { target, .. } = &mut statement.action {
                        target.variable = new_name(&target.variable);
                    }
                }
                _ => {}
            }
            Ok(Some(vec![node]))
        });
        let mut kernel = Kernel { body, variables: Arc::default(), rules: Arc::default(), ..self.clone() };
        for variable in self.variables.values() {
            let mut variable = Variable { name: new_name(&variable.name), ..variable.clone() };
            variable.map_exprs(&mut rename);
            kernel.add_variable(variable);
        }
        for (name, rule) in self.rules.iter() {
            kernel.add_rule(&new_name(name), crate::ir::Rule { body: rename(&rule.body), ..rule.clone() });
        }
        kernel.assumptions.iter_mut().for_each(|assumption| assumption.condition = rename(&assumption.condition));
        kernel.aliases.iter_mut().flatten().for_each(|name| *name = new_name(name));
        kernel
    }
}

/// The kernel's tree, with unused statement ids and with timestamps after those of the earlier kernels.
fn as_part(kernel: &Kernel, fused: &Kernel, number: usize, written_arguments: &[Name]) -> Vec<Node> {
    let mut ids = fused.statement_ids();
    let first_promise = fused
        .statements()
        .iter()
        .flat_map(|cursor| &cursor.statement.independence_assertions)
        .map(|assertion| assertion.id + 1)
        .max()
        .unwrap_or(0);
    map_statements(&kernel.body, &mut |cursor| {
        let mut statement = cursor.statement.clone();
        statement.id = make_unique_name(&statement.id, |id| ids.contains(id));
        ids.insert(statement.id.clone());
        statement.independence_assertions.iter_mut().for_each(|assertion| assertion.id += first_promise);
        let touched = collect_accesses(kernel, cursor).into_iter().map(|access| access.array_ref.variable);
        for name in touched.filter(|name| kernel.has_timestamps && written_arguments.contains(name)) {
            let within = cursor.statement.get_timestamp(&name).map_or(&[][..], |timestamp| &timestamp.time[..]);
            let time = [Expr::index(number as i64)].iter().chain(within).cloned().collect();
            statement.set_timestamp(&name, Timestamp { time, live_range: 0, private_depth: 0 });
        }
        vec![statement.into()]
    })
}
