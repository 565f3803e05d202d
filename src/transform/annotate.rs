//! Annotations: assumptions, independence assertions, atomics, address spaces and barriers.

use std::sync::Arc;

use super::names::{is_loop_of, refusal};
use super::{Expression, Match, open_parameter};
use crate::analysis::{ConstraintSystem, Facts, Formula, Reduction};
use crate::diag::{Error, ErrorKind, Result, Span};
use crate::ir::{
    Assumption, BarrierScope, Expr, IndependenceAssertion, Kernel, Name, Node, Space, Type, Value, edit_children,
    map_statements,
};

fn with_assumption(kernel: &Kernel, assumption: &Assumption) -> Result<Kernel> {
    let mut kernel = kernel.clone();
    kernel.assumptions.push(assumption.clone());
    if !ConstraintSystem::new(&Facts::from_kernel(&kernel)).is_feasible_with(&Formula::TRUE)? {
        return Err(refusal(format!("`{}` contradicts the other assumptions, or itself", assumption.condition)));
    }
    Ok(kernel)
}

declare_transform! {
    /// States a condition on the scalar arguments, which every launch tests.
    #[doc = example!(r#"assert!(!knl.assume("n >= 16 and n mod 16 = 0")?.assumptions.is_empty());"#)]
    fn assume(condition: &str);
    struct Assume {
        #[script(rename("assumptions"))]
        condition: Expression,
    }
    rewrite(step, kernel, span) => assume(&kernel, &step.condition, span)?.recompute_privatization();
}

fn assume(kernel: &Kernel, expression: &Expression, span: &Span) -> Result<Kernel> {
    let condition = expression.resolve(kernel, &[])?;
    let is_on_arguments = condition.loads().iter().all(|array_ref| kernel.variables[&array_ref.variable].is_argument());
    if !matches!(condition.ty(), Type::Logical(_))
        || !is_on_arguments
        || !Facts::from_kernel(kernel).is_parameter(&condition)
    {
        return Err(refusal(format!(
            "`{expression}` must be a condition on scalar arguments that the kernel does not change"
        )));
    }
    let assumption =
        Assumption { condition, reason: "an assumption".into(), is_substituted: false, span: span.clone() };
    kernel.change_with_original(|kernel| with_assumption(kernel, &assumption))
}

declare_transform! {
    /// Gives scalar arguments constant values.
    #[doc = example!(r#"assert!(knl.fix_parameters([("n", 4)])?.to_string().contains("for k from 0 to 3"));"#)]
    fn fix_parameters<'a>(values: impl IntoIterator<Item = (&'a str, impl Into<Value>)>);
    struct FixParameters {
        /// In a script, all keyword arguments.
        values: Vec<(Name, Value)>,
    }
    rewrite(step, kernel, span) => fix_parameters(&kernel, &step.values, span)?.recompute_privatization();
}

fn fix_parameters(kernel: &Kernel, values: &[(Name, Value)], span: &Span) -> Result<Kernel> {
    values.iter().try_fold(kernel.clone(), |kernel, (name, value)| {
        let name = kernel.find_variable(name)?;
        kernel.change_with_original(|kernel| fix_parameter(kernel, &name, *value, span))
    })
}

/// A dummy argument is kept, and every launch tests that it equals `value`. An undeclared name is removed.
fn fix_parameter(kernel: &Kernel, name: &Name, value: Value, span: &Span) -> Result<Kernel> {
    let Some(variable) = kernel.variables.get(name) else { return Ok(kernel.clone()) };
    if !variable.is_scalar() || !variable.is_argument() || kernel.find_written_variables().contains(name) {
        return Err(refusal(format!("`{name}` is not a scalar argument that the kernel only reads")));
    }
    if open_parameter::is_open(kernel, name) {
        return open_parameter::fix(kernel, name, value);
    }
    let constant = Expr::constant(value, variable.ty);
    if variable.ty.is_integer() && value.convert(variable.ty).as_complex() != value.as_complex() {
        return Err(refusal(format!("`{name}` is of type {}, which cannot hold {value}", variable.ty)));
    }
    let fix = |part: &Expr| part.as_load().filter(|array_ref| array_ref.variable == *name).map(|_| constant.clone());
    let fixed =
        Kernel { assumptions: kernel.assumptions.clone(), ..kernel.with_exprs(&mut |expr| expr.rewrite(&mut { fix })) };
    let condition = Expr::scalar(name.clone(), variable.ty).equals(constant);
    with_assumption(
        &fixed,
        &Assumption { condition, reason: "a fixed parameter".into(), is_substituted: true, span: span.clone() },
    )
}

declare_transform! {
    /// Asserts that no iteration of a loop accesses an element that another iteration writes.
    fn assume_independent(iname: &str);
    struct AssumeIndependent {
        iname: Name,
    }
    rewrite(step, kernel) => assume_independent(kernel, &step.iname);
}

fn assume_independent(mut kernel: Kernel, iname: &str) -> Result<Kernel> {
    let iname = kernel.find_iname(iname)?;
    let mut ids: Vec<Vec<usize>> = vec![];
    let first_id = kernel.unused_assertion_id();
    kernel.body = map_statements(&kernel.body, &mut |cursor| {
        let mut statement = cursor.statement.clone();
        if let Some(depth) = cursor.ancestors.iter().position(|node| is_loop_of(node, &iname)) {
            if ids.last().is_none_or(|last| *last != cursor.path[..=depth]) {
                ids.push(cursor.path[..=depth].to_vec());
            }
            let loops = cursor.ancestors[..=depth].iter().filter_map(|node| node.as_loop());
            statement.independence_assertions.push(IndependenceAssertion {
                id: first_id + ids.len() - 1,
                loops: loops.map(|loop_node| Expr::iname(loop_node.iname.clone())).collect(),
            });
        }
        vec![statement.into()]
    });
    Ok(kernel)
}

declare_transform! {
    /// Makes the updates that match `within`, such as `a[b[i]] = a[b[i]] + x`, atomic.
    fn make_atomic(within: &str);
    struct MakeAtomic {
        within: Match = Match::All,
    }
    rewrite(step, kernel) => make_atomic(kernel, &step.within);
}

fn make_atomic(kernel: Kernel, within: &Match) -> Result<Kernel> {
    let mut kernel = kernel.with_copies_absorbed();
    let mut changed = false;
    kernel.body = map_statements(&kernel.body, &mut |cursor| {
        let is_chosen =
            within.matches(&kernel, cursor) && Reduction::from_statement(&kernel, cursor.statement).is_some();
        changed |= is_chosen;
        vec![crate::ir::Statement { atomic: cursor.statement.atomic || is_chosen, ..cursor.statement.clone() }.into()]
    });
    match changed {
        true => Ok(kernel),
        false => Err(refusal(format!(
            "no statement matching `{within}` is an update that may be reordered, such as x = x + y"
        ))),
    }
}

fn find_temporaries(kernel: &Kernel, names: &[Name]) -> Result<Vec<Name>> {
    let find = |name: &Name| match kernel.find_variable(name)? {
        name if kernel.variables[&name].is_local() => Ok(name),
        name => Err(refusal(format!("`{name}` is not a temporary"))),
    };
    names.iter().map(find).collect()
}

declare_transform! {
    /// Privatizes temporaries to the iterations of `inames`.
    fn privatize_temporaries_with_inames(inames: &str, variables: &str);
    struct PrivatizeTemporaries {
        #[script(rename("privatizing_inames"))]
        inames: Vec<Name>,
        /// If empty, all temporaries that are written inside those loops.
        #[script(rename("only_var_names"))]
        variables: Vec<Name> = vec![],
    }
    rewrite(step, kernel) => privatize(kernel, &step.inames, &step.variables);
}

/// Proves that `variables` are privatizable in `inames`. Lowering allocates the copies.
fn privatize(kernel: Kernel, inames: &[Name], variables: &[Name]) -> Result<Kernel> {
    let (inames, variables) = (kernel.find_inames(inames)?, find_temporaries(&kernel, variables)?);
    for cursor in kernel.statements() {
        let Some(name) =
            cursor.statement.target().map(|target| &target.variable).filter(|name| variables.contains(name))
        else {
            continue;
        };
        let version = cursor.statement.get_timestamp(name).map_or(&[][..], |timestamp| timestamp.version());
        if let Some(iname) = inames
            .iter()
            .find(|iname| cursor.is_within(iname) && !version.iter().any(|subscript| subscript.uses_iname(iname)))
        {
            let message =
                format!("`{name}` cannot be private to `{iname}`: its value passes into or out of an iteration");
            return Err(Error::new(ErrorKind::Illegal, message).at(&cursor.statement.span));
        }
    }
    Ok(kernel)
}

declare_transform! {
    /// Allocates temporaries in `private`, `local` or `global` memory.
    fn set_temporary_address_space(variables: &str, space: &str);
    struct SetTemporaryAddressSpace {
        #[script(rename("temp_var_names"))]
        variables: Vec<Name>,
        #[script(rename("address_space"), require)]
        space: Space = Space::Private,
    }
    rewrite(step, kernel) => set_space(kernel, &step.variables, step.space);
}

fn set_space(mut kernel: Kernel, variables: &[Name], space: Space) -> Result<Kernel> {
    for name in find_temporaries(&kernel, variables)? {
        Arc::make_mut(&mut kernel.variables)[&name].space = Some(space);
    }
    Ok(kernel)
}

declare_transform! {
    /// Makes temporaries with disjoint live ranges share their memory.
    fn alias_temporaries(variables: &str);
    struct AliasTemporaries {
        #[script(rename("names"), ignore_next(&["base_name_prefix", "synchronize_for_exclusive_use"]))]
        variables: Vec<Name>,
    }
    rewrite(step, kernel) => alias(kernel, &step.variables);
}

fn alias(mut kernel: Kernel, variables: &[Name]) -> Result<Kernel> {
    let group = find_temporaries(&kernel, variables)?;
    if let Some(name) = group.iter().find(|name| kernel.aliases.iter().flatten().any(|member| member == *name)) {
        return Err(refusal(format!("`{name}` already shares its memory")));
    }
    kernel.aliases.push(group);
    Ok(kernel)
}

declare_transform! {
    /// Inserts a barrier between the statements that match `before` and those that match `after`.
    fn add_barrier(before: &str, after: &str, sync: BarrierScope);
    struct AddBarrier {
        #[script(rename("insn_before"), print_positionally)]
        before: Option<Match> = None,
        #[script(rename("insn_after"), print_positionally, ignore_next(&["id_based_on", "tags"]))]
        after: Option<Match> = None,
        #[script(rename("synchronization_kind"), ignore_next(&["mem_kind"]))]
        sync: BarrierScope = BarrierScope::Global,
        within_inames: Option<Vec<Name>> = None,
    }
    rewrite(step, kernel) =>
        add_barrier(kernel, step.before.as_ref(), step.after.as_ref(), step.sync, step.within_inames.as_deref());
}

fn add_barrier(
    mut kernel: Kernel,
    before: Option<&Match>,
    after: Option<&Match>,
    reach: BarrierScope,
    within: Option<&[Name]>,
) -> Result<Kernel> {
    let within = within.map(|inames| kernel.find_inames(inames)).transpose()?;
    let before = before.map(|choice| kernel.require_matches(choice)).transpose()?.and_then(|mut item| item.pop());
    let after = after.map(|choice| kernel.require_matches(choice)).transpose()?.unwrap_or_default();
    let after = after.into_iter().find(|cursor| before.as_ref().is_none_or(|before| cursor.path > before.path));
    let anchor =
        before.as_ref().or(after.as_ref()).ok_or_else(|| refusal("a barrier needs a statement before or after it"))?;
    let is_inside =
        |node: &&&Node| node.as_loop().zip(within.as_ref()).is_some_and(|(item, within)| within.contains(&item.iname));
    let depth = match before.as_ref().zip(after.as_ref()) {
        Some((before, after)) => before.shared_depth(after),
        None => anchor.ancestors.iter().rposition(|node| is_inside(&node)).map_or(0, |depth| depth + 1),
    };
    let position = anchor.path[depth] + usize::from(before.is_some());
    kernel.body =
        edit_children(&kernel.body, &anchor.path[..depth], |children| children.insert(position, Node::Barrier(reach)));
    Ok(kernel)
}
