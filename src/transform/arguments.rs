//! Transforms of the kernel's signature: argument names, their order, and a batch axis.

use std::sync::Arc;

use indexmap::IndexMap;

use super::names::refusal;
use crate::diag::Result;
use crate::ir::{
    Action, Dim, Expr, Intent, Kernel, Layout, Loop, Name, Node, Ref, Role, Statement, Type, Variable, map_statements,
    parse_identifier,
};

impl Kernel {
    /// Applies `change` to every statement.
    pub(super) fn with_statements(&self, mut change: impl FnMut(&mut Statement)) -> Kernel {
        let body = map_statements(&self.body, &mut |cursor| {
            let mut statement = cursor.statement.clone();
            change(&mut statement);
            vec![statement.into()]
        });
        Kernel { body, ..self.clone() }
    }

    /// Applies `change` to every expression in the body, rules, shapes and assumptions.
    pub(super) fn with_exprs(&self, change: &mut impl FnMut(&Expr) -> Expr) -> Kernel {
        let mut kernel = Kernel { body: self.body.iter().map(|node| node.map_exprs(change)).collect(), ..self.clone() };
        Arc::make_mut(&mut kernel.rules).values_mut().for_each(|rule| rule.body = change(&rule.body));
        Arc::make_mut(&mut kernel.variables).values_mut().for_each(|variable| variable.map_exprs(change));
        kernel.assumptions.iter_mut().for_each(|assumption| assumption.condition = change(&assumption.condition));
        kernel
    }

    /// Replaces each reference, read or written, for which `change` returns one.
    pub(super) fn with_refs(&self, change: impl Fn(&Ref) -> Option<Ref>) -> Kernel {
        let read = |expr: &Expr| expr.rewrite(&mut |part| Some(change(part.as_load()?)?.load(part.ty())));
        self.with_exprs(&mut { read }).with_statements(|statement| {
            if let Action::Assign { target, .. } = &mut statement.action
                && let Some(new) = change(target)
            {
                *target = new;
            }
        })
    }

    fn find_argument(&self, name: &str) -> Result<&Variable> {
        let variable = &self.variables[&self.find_variable(name)?];
        if variable.is_argument() { Ok(variable) } else { Err(refusal(format!("`{name}` is not an argument"))) }
    }
}

declare_transform! {
    /// Renames an argument.
    fn rename_argument(old_name: &str, new_name: &str);
    struct RenameArgument {
        old_name: Name,
        #[script(ignore_next(&["existing_ok"]))]
        new_name: Name,
    }
    rewrite(step, kernel) => kernel.change_with_original(|kernel| rename(kernel, &step.old_name, &step.new_name));
}

fn rename(kernel: &Kernel, old: &str, new: &Name) -> Result<Kernel> {
    let (old, new) = (kernel.find_argument(old)?.name.clone(), kernel.new_name(Some(new), new)?);
    let mut renamed = kernel.with_names(&|name| if *name == old { &new } else { name }.clone());
    for variable in Arc::make_mut(&mut renamed.variables).values_mut() {
        match &mut variable.role {
            Role::Extent { array, .. } if *array == old => *array = new.clone(),
            _ => {}
        }
    }
    Ok(Kernel { interface: kernel.interface.as_ref().map(|interface| interface.renamed(&old, &new)), ..renamed })
}

declare_transform! {
    /// Moves the arguments `names` to the front of the argument list.
    #[doc = example!(
        r#"let knl = knl.rename_argument("c", "product")?.set_argument_order("n, product")?;"#
        r#"assert!(knl.arguments().map(|argument| &*argument.name).eq(["n", "product", "a", "b"]));"#
    )]
    fn set_argument_order(names: &str);
    struct SetArgumentOrder {
        #[script(rename("arg_names"))]
        names: Vec<Name>,
    }
    rewrite(step, kernel) => kernel.change_with_original(|kernel| reorder(kernel, &step.names));
}

/// The named arguments come first, and the others keep their order.
fn reorder(kernel: &Kernel, names: &[Name]) -> Result<Kernel> {
    let first = names.iter().map(|name| kernel.find_argument(name)).collect::<Result<Vec<_>>>()?;
    let all = first.into_iter().chain(kernel.variables.values());
    let variables: IndexMap<_, _> = all.map(|variable| (variable.name.clone(), variable.clone())).collect();
    Ok(Kernel { variables: Arc::new(variables), ..kernel.clone() })
}

declare_transform! {
    /// Repeats the kernel in a loop `ibatch`, over a new first axis of the `varying` arguments.
    #[doc = example!(r#"assert_eq!(knl.to_batched("count", "b, c")?.variables["c"].shape.len(), 3);"#)]
    fn to_batched(count: &str, varying: &str);
    struct ToBatched {
        /// An integer literal or the name of an argument, which is added if it is new.
        #[script(rename("nbatches"))]
        count: String,
        #[script(rename("batch_varying_args"))]
        varying: Vec<Name>,
        #[script(rename("batch_iname_prefix"), ignore_next(&["sequential"]))]
        iname: Option<Name> = None,
    }
    rewrite(step, kernel) => kernel.change_with_original(|kernel| {
        to_batched(kernel, &step.count, &step.varying, step.iname.as_deref().unwrap_or("ibatch"))
    });
}

/// Runs the whole kernel `count` times, each time on its own part of the `varying` arguments.
fn to_batched(kernel: &Kernel, count: &str, varying: &[Name], prefix: &str) -> Result<Kernel> {
    let mut varying =
        varying.iter().map(|name| Ok(kernel.find_argument(name)?.name.clone())).collect::<Result<Vec<_>>>()?;
    varying.sort();
    varying.dedup();
    let written = kernel.find_written_variables();
    if let Some(shared) =
        kernel.arguments().find(|argument| written.contains(&argument.name) && !varying.contains(&argument.name))
    {
        return Err(refusal(format!("every batch would write the same `{}`", shared.name))
            .note("list it among the arguments that vary"));
    }
    let sizes = kernel
        .variables
        .values()
        .flat_map(|variable| &variable.shape)
        .flat_map(|dim| dim.extent.iter().chain([&dim.lower]));
    let mut sizes =
        sizes.chain(kernel.assumptions.iter().map(|assumption| &assumption.condition)).flat_map(Expr::loads);
    if let Some(size) = sizes.find(|size| varying.contains(&size.variable)) {
        return Err(refusal(format!(
            "`{}` cannot vary, because a shape or an assumption depends on it",
            size.variable
        )));
    }

    let mut batched = kernel.clone();
    if kernel.rules.values().any(|rule| varying.iter().any(|name| rule.body.reads(name))) {
        batched = Kernel { rules: Arc::default(), ..kernel.with_exprs(&mut |expr| kernel.expand_rules(expr)) };
    }
    let (length, count) = batch_count(&mut batched, count, &varying)?;
    let iname = batched.fresh_name(&parse_identifier(prefix)?);
    let batch = Expr::iname(iname.clone());
    let prefixed = |list: &[Expr]| std::iter::once(&batch).chain(list).cloned().collect::<Vec<_>>();
    batched = batched
        .with_refs(|array_ref| {
            varying
                .contains(&array_ref.variable)
                .then(|| Ref { subscripts: prefixed(&array_ref.subscripts), ..array_ref.clone() })
        })
        .with_statements(|statement| {
            statement.origin.insert(0, (iname.clone(), batch.clone()));
            statement
                .independence_assertions
                .iter_mut()
                .for_each(|assertion| assertion.loops = prefixed(&assertion.loops));
            for (name, timestamp) in &mut statement.timestamps {
                timestamp.time = prefixed(&timestamp.time).into();
                let is_local = kernel.variables.get(name).is_some_and(Variable::is_local);
                timestamp.private_depth += usize::from(is_local || timestamp.private_depth > 0);
            }
        });
    for variable in Arc::make_mut(&mut batched.variables).values_mut() {
        match &mut variable.role {
            Role::Extent { array, axis } if varying.contains(array) => *axis += 1,
            _ if varying.contains(&variable.name) => add_batch_axis(variable, &length, &iname)?,
            _ => {}
        }
    }
    batched.body = vec![Node::from(Loop::new(iname, 0, length - 1, batched.body))];
    batched.interface =
        kernel.interface.as_ref().zip(count).map(|(interface, count)| interface.batched(&count, &varying));
    Ok(batched)
}

/// The number of batches, and the argument that holds it unless it is a literal. A new name becomes an argument.
fn batch_count(kernel: &mut Kernel, count: &str, varying: &[Name]) -> Result<(Expr, Option<Name>)> {
    if let Ok(literal) = count.parse::<u32>() {
        return Ok((Expr::index(literal.into()), None));
    }
    if kernel.find_variable(count).is_err() {
        let name = kernel.new_name(Some(&count.into()), count)?;
        kernel.add_variable(Variable::new(name, Type::I32, vec![], Role::Argument(Intent::In)));
    }
    match kernel.find_argument(count)? {
        Variable { name, ty, shape, .. } if shape.is_empty() && ty.is_integer() && !varying.contains(name) => {
            Ok((Expr::scalar(name.clone(), *ty).to_index(), Some(name.clone())))
        }
        _ => Err(refusal(format!("`{count}` is not an integer that is the same for all batches"))),
    }
}

/// A new first axis, the slowest in memory.
fn add_batch_axis(variable: &mut Variable, length: &Expr, iname: &Name) -> Result<()> {
    if variable.shape.iter().any(|dim| dim.extent.is_none()) {
        return Err(
            refusal(format!("`{}` cannot vary, because its size is not declared", variable.name)).at(&variable.span)
        );
    }
    let order = super::layout::fastest_first(variable)?.into_iter().map(|axis| axis + 1).chain([0]).collect();
    variable.layout = Layout::from_order(order);
    variable.shape.insert(0, Dim::from_extent(length));
    if !variable.axis_names.is_empty() {
        variable.axis_names.insert(0, iname.clone());
    }
    Ok(())
}
