//! Extraction and expansion of substitution rules.
//!
//! A rule's body uses no iname but its parameters, so loop transforms never need to access it.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::matches_pattern;
use super::names::refusal;
use super::notation::format_expr;
use super::reroute::version_in;
use super::{Expression, Match};
use crate::analysis::{
    Access, ConstraintSystem, Facts, Formula, collect_accesses, find_common_loops, group_accesses_by_variable,
};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Expr, ExprKind, Kernel, Linear, Loop, Name, Rule, Statement, StatementCursor, Type, map_statements};

/// The inames in an expression, in order of appearance.
pub(super) fn inames_in(expr: &Expr) -> Vec<Name> {
    let mut inames = vec![];
    expr.walk(&mut |part| match part.kind() {
        ExprKind::Iname(name) if !inames.contains(name) => inames.push(name.clone()),
        _ => {}
    });
    inames
}

impl Kernel {
    /// Applies `change` to the expressions of the matching statements.
    pub(super) fn map_exprs_within(
        &self,
        within: &Match,
        change: &mut dyn FnMut(&Expr) -> Expr,
    ) -> Vec<crate::ir::Node> {
        map_statements(&self.body, &mut |cursor| {
            let mut statement = cursor.statement.clone();
            if within.matches(self, cursor) {
                statement.map_exprs(&mut |expr| change(expr));
            }
            vec![statement.into()]
        })
    }

    /// Expands only the rules that contain a subexpression for which `is_target` holds.
    pub(super) fn expose(&self, expr: &Expr, is_target: &dyn Fn(&Expr) -> bool) -> Expr {
        fn hides(kernel: &Kernel, body: &Expr, is_target: &dyn Fn(&Expr) -> bool) -> bool {
            body.any(&|part| is_target(part) || matches!(part.kind(), ExprKind::Rule(name, _) if hides(kernel, &kernel.rules[name].body, is_target)))
        }
        expr.rewrite(&mut |part| match part.kind() {
            ExprKind::Rule(name, arguments) if !is_target(part) && hides(self, &self.rules[name].body, is_target) => {
                Some(self.expose(&self.rules[name].instantiate(arguments), is_target))
            }
            _ => None,
        })
    }

    /// The rules whose names match `pattern`, which may contain the wildcards `*` and `?`.
    pub fn find_rules_matching(&self, pattern: &str) -> Vec<Name> {
        self.rules.keys().filter(|name| matches_pattern(pattern, name)).cloned().collect()
    }

    /// The only rule whose name matches `pattern`.
    pub fn find_one_rule_matching(&self, pattern: &str) -> Result<Name> {
        match &self.find_rules_matching(pattern)[..] {
            [name] => Ok(name.clone()),
            [] => Err(refusal(format!("no rule matches `{pattern}`"))),
            names => Err(refusal(format!("several rules match `{pattern}`: {}", names.join(", ")))),
        }
    }

    pub(super) fn add_rule(&mut self, name: &Name, rule: Rule) {
        Arc::make_mut(&mut self.rules).insert(name.clone(), rule);
    }
}

declare_transform! {
    /// Replaces the uses of rules by their bodies.
    fn expand_subst();
    struct ExpandSubst {
        within: Match = Match::All,
    }
    rewrite(step, kernel) => Ok(expand(kernel, &step.within));
}

pub(super) fn expand(mut kernel: Kernel, within: &Match) -> Kernel {
    kernel.body = kernel.map_exprs_within(within, &mut |expr| kernel.expand_rules(expr));
    if *within == Match::default() {
        kernel.rules = Arc::default();
    }
    kernel
}

declare_transform! {
    /// Replaces each expression that matches `template` by a use of the new rule `name`.
    #[doc = example!(
        r#"let knl = knl.split_iname("k", 8)?.extract_subst("a_at", "a[p, q]", "p, q")?;"#
        r#"let knl = knl.precompute_with("a_at", "k_inner", |tile| tile.temporary_name("row").default_tag("unr"))?;"#
        r#"assert_eq!(knl.find_instructions("reads:row")?.len(), 1);"#
    )]
    fn extract_subst(name: &str, template: &str, parameters: &str);
    struct ExtractSubst {
        #[script(rename("subst_name"))]
        name: Name,
        template: Expression,
        parameters: Vec<Name> = vec![],
        within: Match = Match::All,
    }
    rewrite(step, kernel) => extract(kernel, &step.name, &step.template, &step.parameters, &step.within);
}

fn extract(kernel: Kernel, name: &Name, template: &Expression, parameters: &[Name], within: &Match) -> Result<Kernel> {
    let bound: Vec<_> = parameters.iter().map(|name| (name.clone(), Expr::iname(name.clone()))).collect();
    let extract_body = |body| {
        extract_rule(kernel.clone(), name, body, parameters, within)?
            .ok_or_else(|| refusal(format!("nothing in the kernel matches `{template}`")))
    };
    template.resolve(&kernel, &bound).and_then(extract_body).or_else(|error| match template {
        // Text omits integer kinds, so a printed template may not parse to the expression that it was printed from.
        Expression::Source(text) if let Some(body) = find_by_text(&kernel, text, within) => extract_body(body),
        _ => Err(error),
    })
}

/// The first subexpression that prints as `text`, in the statements that match `within`.
fn find_by_text(kernel: &Kernel, text: &str, within: &Match) -> Option<Expr> {
    let mut first_match = None;
    for expr in kernel.matching(within).iter().flat_map(|cursor| cursor.statement.exprs()) {
        expr.walk(&mut |part| {
            if first_match.is_none() && format_expr(part) == text {
                first_match = Some(part.strip_parentheses().clone());
            }
        });
    }
    first_match
}

/// Replaces what matches `body` by uses of a new rule. `None` when nothing does.
pub(super) fn extract_rule(
    mut kernel: Kernel,
    name: &Name,
    body: Expr,
    parameters: &[Name],
    within: &Match,
) -> Result<Option<Kernel>> {
    kernel.new_name(Some(name), name)?;
    if let Some(unused) = parameters.iter().find(|parameter| !body.uses_iname(parameter)) {
        return Err(refusal(format!("the template of `{name}` does not use its parameter `{unused}`")));
    }
    let own_inames = inames_in(&body).into_iter().filter(|iname| !parameters.contains(iname));
    let all_parameters: Vec<Name> = parameters.iter().cloned().chain(own_inames).collect();
    let mut is_used = false;
    let mut rule_body = body.clone();
    let mut replace = |expr: &Expr| {
        expr.rewrite(&mut |part| {
            let mut values = FxHashMap::default();
            unify(&body, part, parameters, &mut values).then(|| {
                is_used = true;
                rule_body = copy_parentheses(&rule_body, part);
                let argument = |name: &Name| values.get(name).cloned().unwrap_or(Expr::iname(name.clone()));
                Expr::new(ExprKind::Rule(name.clone(), all_parameters.iter().map(argument).collect()), part.ty())
            })
        })
    };
    kernel.body = kernel.map_exprs_within(within, &mut replace);
    if *within == Match::default() {
        Arc::make_mut(&mut kernel.rules).values_mut().for_each(|rule| rule.body = replace(&rule.body));
    }
    kernel.add_rule(name, Rule { parameters: all_parameters, body: rule_body });
    Ok(is_used.then_some(kernel))
}

/// `pattern` with the parentheses of `instance`, which matches it, added to its own. A template cannot state them.
fn copy_parentheses(pattern: &Expr, instance: &Expr) -> Expr {
    let (bare_pattern, bare_instance) = (pattern.strip_parentheses(), instance.strip_parentheses());
    let copy = if bare_pattern.ty() == Type::Index || bare_pattern == bare_instance {
        bare_pattern.clone()
    } else {
        let pairs = bare_pattern.operands().into_iter().zip(bare_instance.operands());
        bare_pattern.with_operands(pairs.map(|(pattern, instance)| copy_parentheses(pattern, instance)).collect())
    };
    if bare_pattern == pattern && bare_instance == instance { copy } else { copy.parenthesized() }
}

/// Whether `expr` is `pattern` for some values of the parameters, apart from parentheses around operands.
fn unify(pattern: &Expr, expr: &Expr, parameters: &[Name], values: &mut FxHashMap<Name, Expr>) -> bool {
    if pattern.ty() != expr.ty() {
        return false;
    }
    if pattern.ty() == Type::Index {
        let bindings: Vec<_> = values.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        let open: Vec<Name> = inames_in(pattern)
            .into_iter()
            .filter(|name| parameters.contains(name) && !values.contains_key(name))
            .collect();
        match &open[..] {
            [] => return (pattern.substitute(&bindings) - expr).to_index().as_int() == Some(0),
            [only] if Linear::from_expr(pattern).coefficient(&Expr::iname(only.clone())) == 1 => {
                let rest = (pattern.clone() - Expr::iname(only.clone())).to_index();
                if !rest.uses_iname(only) {
                    return values
                        .insert(only.clone(), (expr.clone() - rest.substitute(&bindings)).to_index())
                        .is_none();
                }
            }
            _ => {}
        }
    }
    let same_head = match (pattern.kind(), expr.kind()) {
        (ExprKind::Load(a), ExprKind::Load(b)) => a.variable == b.variable,
        (ExprKind::Rule(a, _), ExprKind::Rule(b, _)) => a == b,
        (ExprKind::Call(a, _), ExprKind::Call(b, _)) => a == b,
        (ExprKind::Unary(a, _), ExprKind::Unary(b, _)) => a == b,
        (ExprKind::Binary(a, ..), ExprKind::Binary(b, ..)) => a == b,
        (ExprKind::Cast(_), ExprKind::Cast(_)) | (ExprKind::Select(..), ExprKind::Select(..)) => true,
        _ => pattern == expr,
    };
    same_head
        && pattern
            .operands()
            .into_iter()
            .zip(expr.operands())
            .all(|(pattern, expr)| unify(pattern.strip_parentheses(), expr.strip_parentheses(), parameters, values))
}

/// The reaching definition of a read: the assignment's inames in terms of the reader's.
struct Source<'a> {
    definition: &'a Access<'a>,
    instance: Vec<(Name, Expr)>,
}

declare_transform! {
    /// Replaces a temporary by the rule `{variable}_subst`.
    #[doc = example!(r#"assert_eq!(&*knl.assignment_to_subst("t")?.find_one_rule_matching("t_*")?, "t_subst");"#)]
    fn assignment_to_subst(variable: &str);
    struct AssignmentToSubst {
        #[script(rename("lhs_name"))]
        variable: Name,
        extra_arguments: Vec<Name> = vec![],
        within: Match = Match::All,
        force_retain_argument: bool = false,
    }
    rewrite(step, kernel) =>
        from_assignment(kernel, &step.variable, &step.extra_arguments, &step.within, step.force_retain_argument);
}

fn from_assignment(mut kernel: Kernel, variable: &str, extra: &[Name], within: &Match, retain: bool) -> Result<Kernel> {
    let variable = kernel.find_variable(variable)?;
    let extra = kernel.find_inames(extra)?;
    kernel.body = kernel.map_exprs_within(within, &mut |expr| {
        kernel.expose(expr, &|part| part.as_load().is_some_and(|array_ref| array_ref.variable == variable))
    });
    let (facts, statements) = (Facts::from_kernel(&kernel), kernel.statements());
    let by_variable = group_accesses_by_variable(&kernel, &facts, &statements);
    let accesses = by_variable.get(&variable).ok_or_else(|| refusal(format!("no statement assigns `{variable}`")))?;
    let inputs = |value| kernel.expand_rules(value).loads().into_iter().cloned().collect::<Vec<_>>();
    let mut concerned: FxHashSet<Name> = accesses
        .iter()
        .filter(|access| access.is_write)
        .filter_map(|write| write.cursor.statement.value())
        .flat_map(inputs)
        .map(|array_ref| array_ref.variable)
        .filter(|name| facts.is_written(name))
        .collect();
    concerned.insert(variable.clone());
    kernel.require_tree_order(&concerned)?;

    let mut result = kernel.clone();
    let mut rules: FxHashMap<&[usize], Name> = FxHashMap::default();
    let mut readers: FxHashMap<&[usize], Statement> = FxHashMap::default();
    let mut still_read: Vec<u32> = vec![];
    for read in accesses.iter().filter(|access| !access.is_write) {
        if read.control_depth.is_some() || !within.matches(&kernel, read.cursor) {
            still_read.push(read.live_range());
            continue;
        }
        let source = source_of(&facts, read, accesses)?;
        let definition = source.definition.cursor;
        let Some(value) = definition.statement.value() else { continue };
        if kernel.expand_rules(value).reads(&variable) {
            return Err(refusal(format!("`{variable}` is assigned from itself, so it cannot become a rule"))
                .at(&definition.statement.span));
        }
        let reader = readers.entry(&read.cursor.path).or_insert_with(|| read.cursor.statement.clone());
        let computed_from = collect_accesses(&kernel, definition);
        for input in computed_from.iter().filter(|input| {
            input.control_depth.is_none() && (input.is_write || facts.is_written(&input.array_ref.variable))
        }) {
            let name = &input.array_ref.variable;
            let is_needed = input.is_write || kernel.expand_rules(value).reads(name);
            for write in by_variable[name].iter().filter(|write| write.is_write && is_needed) {
                forbid_between(&facts, write, input, &source, read)?;
            }
            if is_needed && !input.is_write {
                let version = version_in(definition.statement, name, &source.instance);
                if reader.get_timestamp(name).is_some() && version_in(reader, name, &[]) != version {
                    return Err(refusal(format!(
                        "`{variable}` is computed from `{name}` of another iteration; make `{name}` a rule first"
                    ))
                    .at(&reader.span));
                }
                reader.set_timestamp(name, version);
            }
        }
        let rule = rules.entry(&definition.path).or_insert_with(|| {
            let name = result.fresh_name(&format!("{variable}_subst"));
            result.add_rule(
                &name,
                Rule { parameters: parameters_of(source.definition, value, &extra), body: value.clone() },
            );
            name
        });
        let arguments =
            result.rules[&*rule].parameters.iter().map(|iname| Expr::iname(iname.clone()).substitute(&source.instance));
        let rule_use = Expr::new(ExprKind::Rule(rule.clone(), arguments.collect()), value.ty());
        reader.map_exprs(&mut |expr| {
            expr.rewrite(&mut |part| (part.as_load() == Some(&read.array_ref)).then(|| rule_use.clone()))
        });
    }
    let may_drop = !retain && kernel.variables[&variable].is_local();
    let is_dropped = may_drop && still_read.is_empty();
    let is_dead = |statement: &Statement| {
        statement.writes(&variable) && !still_read.contains(&version_in(statement, &variable, &[]).live_range)
    };
    result.body = map_statements(&kernel.body, &mut |cursor| match may_drop && is_dead(cursor.statement) {
        true => vec![],
        false => vec![readers.remove(&cursor.path[..]).unwrap_or_else(|| cursor.statement.clone()).into()],
    });
    if is_dropped
        && accesses.iter().all(|access| !access.array_ref.subscripts.iter().any(|subscript| subscript.reads(&variable)))
    {
        let reads_it = |rule: &Rule| rule.body.reads(&variable);
        let stale: Vec<Name> = result
            .rules
            .iter()
            .filter(|(_, rule)| reads_it(&Rule { body: result.expand_rules(&rule.body), parameters: vec![] }))
            .map(|(name, _)| name.clone())
            .collect();
        Arc::make_mut(&mut result.rules).retain(|name, _| !stale.contains(name));
        Arc::make_mut(&mut result.variables).shift_remove(&variable);
    }
    Ok(result.record_textual_order(&concerned))
}

/// The inames of the target's subscripts, then the extra ones, then the others that the value uses.
fn parameters_of(definition: &Access, value: &Expr, extra: &[Name]) -> Vec<Name> {
    let extra = extra.iter().filter(|iname| definition.cursor.is_within(iname)).cloned();
    let all = definition.array_ref.subscripts.iter().flat_map(inames_in).chain(extra).chain(inames_in(value));
    all.collect::<indexmap::IndexSet<Name>>().into_iter().collect()
}

/// The last assignment before the read that must have written its element.
fn source_of<'a>(facts: &Facts, read: &'a Access<'a>, accesses: &'a [Access<'a>]) -> Result<Source<'a>> {
    let earlier = accesses.iter().rev().filter(|write| write.is_write && write.cursor.path < read.cursor.path);
    for definition in earlier.filter(|write| write.live_range() == read.live_range()) {
        let depth = definition.cursor.shared_depth(read.cursor);
        let own_loops: Vec<&Loop> =
            definition.cursor.ancestors[depth..].iter().filter_map(|node| node.as_loop()).collect();
        let written = definition.array_ref.subscripts.iter().chain(definition.version());
        let pairs: Vec<(&Expr, &Expr)> = written.zip(read.array_ref.subscripts.iter().chain(read.version())).collect();
        let solve = |loop_node: &&Loop| {
            let counter = Expr::iname(loop_node.iname.clone());
            let solved = pairs.iter().find_map(|(written, read_subscript)| {
                let rest = ((*written).clone() - &counter).to_index();
                own_loops
                    .iter()
                    .all(|other| !rest.uses_iname(&other.iname))
                    .then(|| ((*read_subscript).clone() - rest).to_index())
            });
            Some((
                loop_node.iname.clone(),
                solved.or_else(|| read.cursor.is_within(&loop_node.iname).then_some(counter))?,
            ))
        };
        let Some(instance) = own_loops.iter().map(solve).collect::<Option<Vec<_>>>() else { continue };
        let runs = definition.cursor.ancestors[depth..]
            .iter()
            .flat_map(|node| node.constraints())
            .map(|bound| bound.substitute(&instance));
        let required = Expr::all(runs.chain(
            pairs.iter().map(|(written, read_subscript)| written.substitute(&instance).equals(*read_subscript)),
        ));
        let is_counted = own_loops.iter().all(|loop_node| loop_node.while_flag.is_none());
        if is_counted
            && facts.is_static(&required)
            && ConstraintSystem::from_domain(facts, &read.cursor.ancestors).implies(&required)?
        {
            return Ok(Source { definition, instance });
        }
    }
    let message = format!("no single assignment is sure to give `{}` its value here", read.array_ref.variable);
    Err(Error::new(ErrorKind::Unproved, message).at(&read.cursor.statement.span))
}

/// Refuses a write between the assignment and the read that may alias the element of `input`.
fn forbid_between(facts: &Facts, write: &Access, input: &Access, source: &Source, read: &Access) -> Result<()> {
    const READ: u8 = 0;
    const WRITE: u8 = 1;
    if write.live_range() != input.live_range() {
        return Ok(());
    }
    let definition = source.definition.cursor;
    let mut problem = ConstraintSystem::from_domain(facts, &read.cursor.ancestors);
    problem.constrain_to_domain(&write.cursor.ancestors, WRITE);
    let element =
        |access: &Access| access.array_ref.subscripts.iter().chain(access.version()).cloned().collect::<Vec<_>>();
    // A subscript that reads data was evaluated at the assignment, so it may be anything.
    let needed = element(input)
        .into_iter()
        .map(|subscript| facts.is_static(&subscript).then(|| subscript.substitute(&source.instance)));
    let (needed, hit): (Vec<Expr>, Vec<Expr>) =
        needed.zip(element(write)).filter_map(|(needed, hit)| Some((needed?, hit))).unzip();
    let same_element = Formula::all_equal(&problem.translate_pairs((&needed, READ), (&hit, WRITE)));
    let mut order = |other: &StatementCursor, instance: &[(Name, Expr)]| {
        let own = super::reroute::counters(&find_common_loops(other, write.cursor));
        let others: Vec<Expr> = own.iter().map(|counter| counter.substitute(instance)).collect();
        problem.translate_pairs((&others, READ), (&own, WRITE))
    };
    let after = Formula::precedes(&order(definition, &source.instance), definition.path < write.cursor.path);
    let before = Formula::precedes(&order(read.cursor, &[]), read.cursor.path <= write.cursor.path).negated();
    let Some(point) = problem.solve(&Formula::all([same_element, after, before]))? else { return Ok(()) };
    let describe =
        |cursor: &StatementCursor, side| crate::analysis::describe_instance(&problem, cursor.statement, side, &point);
    let (changed, variable) = (&write.array_ref.variable, &read.array_ref.variable);
    let message = format!(
        "`{variable}` cannot be recomputed where it is read{}: `{changed}` is written{} after the assignment ({})",
        describe(read.cursor, READ),
        describe(write.cursor, WRITE),
        definition.statement.span
    );
    let kind = if problem.is_exact() { ErrorKind::Illegal } else { ErrorKind::Unproved };
    Err(Error::new(kind, message)
        .label(&write.cursor.statement.span, "written here")
        .label(&read.cursor.statement.span, "read here"))
}
