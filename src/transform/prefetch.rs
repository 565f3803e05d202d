//! Prefetching: precomputation of a rule that reads one array.

use super::Match;
use super::names::refusal;
use super::notation::parse_slice;
use super::precompute::{Precompute, precompute};
use super::rule_editor::RuleEditor;
use crate::diag::Result;
use crate::ir::{Dim, Expr, ExprKind, Kernel, Name, Ref, Rule, Space, StatementCursor, Tag};

declare_transform! {
    /// Copies the elements of the array `source` that are read over `sweep_inames` into `{source}_fetch`.
    #[doc = example!(
        r#"let knl = knl.split_iname_with("i", 16, |split| split.outer_tag("g.0").inner_tag("l.0"))?;"#
        r#"let knl = knl.split_iname("k", 16)?.add_prefetch("b", "k_inner")?;"#
        r#"assert!(knl.variables.contains_key("b_fetch"));"#
    )]
    fn add_prefetch(source: &str, sweep_inames: &str);
    fn add_prefetch_with(
        dim_arg_names: &str, default_tag: &str, rule_name: &str, temporary_name: &str, temporary_address_space: &str,
        outer_inames: &str, statement_id: &str, within: &str, precompute_inames: &str, storage_axes: &str
    );
    struct AddPrefetch {
        /// An array, or a slice of one such as `d[:, :]`.
        #[script(rename("var_name"))]
        source: Name,
        #[script(print_positionally)]
        sweep_inames: Vec<Name> = vec![],
        /// The parameter names of the rule that is extracted for the array.
        dim_arg_names: Vec<Name> = vec![],
        /// The tag of the new loops.
        default_tag: Tag = Tag::WorkItemAuto,
        rule_name: Option<Name> = None,
        temporary_name: Option<Name> = None,
        temporary_address_space: Option<Space> = None,
        /// The subscripts of a slice, as an alternative to writing them in `source`.
        #[script(accept_singleton_list, ignore_next(&["fetch_bounding_box"]))]
        footprint_subscripts: Option<String> = None,
        /// The loops around the copy. By default, those that its subscripts depend on, except `sweep_inames`.
        #[script(rename("fetch_outer_inames"))]
        outer_inames: Option<Vec<Name>> = None,
        #[script(rename("prefetch_insn_id"))]
        statement_id: Option<Name> = None,
        within: Match = Match::All,
        /// The names of the new loops, one for each storage axis.
        precompute_inames: Vec<Name> = vec![],
        /// The rule's parameters, in the order in which they become storage axes.
        storage_axes: Vec<Name> = vec![],
    }
    rewrite(step, kernel) => prefetch(kernel, step);
}

fn prefetch(kernel: Kernel, options: &AddPrefetch) -> Result<Kernel> {
    let (name, slice) = match &options.footprint_subscripts {
        Some(subscripts) => parse_slice(&format!("{}[{subscripts}]", options.source))?,
        None if options.source.contains('[') => parse_slice(&options.source)?,
        None => (options.source.trim().into(), vec![]),
    };
    let array = kernel.variables[&kernel.find_variable(&name)?].clone();
    let name = &array.name;
    if !slice.is_empty() && slice.len() != array.shape.len() {
        return Err(refusal(format!("`{name}` takes {} subscripts, not {}", array.shape.len(), slice.len())));
    }
    let parameter = |axis: usize| {
        options
            .dim_arg_names
            .get(axis)
            .cloned()
            .unwrap_or_else(|| format!("{name}_dim_{}", array.axis_name(axis)).into())
    };
    let parameters: Vec<Name> = (0..array.shape.len()).map(parameter).collect();
    let rule = kernel.new_name(options.rule_name.as_ref(), &format!("{name}_fetch_rule"))?;
    let temporary = kernel.new_name(options.temporary_name.as_ref(), &format!("{name}_fetch"))?;
    let element = Ref::element(name.clone(), parameters.iter().cloned().map(Expr::iname)).load(array.ty);
    if !kernel.statements().iter().any(|cursor| options.within.matches(&kernel, cursor) && reads(&kernel, cursor, name))
    {
        return Err(refusal(format!("no statement reads `{name}`")));
    }
    let as_use = |part: &Expr| {
        let array_ref = part.as_load().filter(|array_ref| array_ref.variable == *name)?;
        Some(Expr::new(ExprKind::Rule(rule.clone(), array_ref.subscripts.clone()), part.ty()))
    };
    let mut editor = RuleEditor::new(&kernel);
    let body = kernel.map_exprs_within(&options.within, &mut |expr| editor.rewrite(expr, &as_use));
    let mut kernel = editor.finish(body);
    kernel.add_rule(&rule, Rule { parameters, body: element });
    let whole = |(is_whole, dim): (&bool, &Dim)| dim.extent.clone().filter(|_| *is_whole);
    let whole_axes: Vec<Option<Expr>> = slice.iter().zip(&array.shape).map(whole).collect();
    let options = options.clone();
    let step = Precompute {
        source: rule.clone(),
        sweep_inames: options.sweep_inames,
        within: options.within,
        storage_axes: options.storage_axes,
        temporary_name: Some(temporary),
        precompute_inames: options.precompute_inames,
        outer_inames: options.outer_inames,
        default_tag: options.default_tag,
        temporary_address_space: options.temporary_address_space,
        statement_id: options.statement_id,
    };
    let mut kernel = precompute(kernel, &step, whole_axes)?;
    kernel.drop_rule_if_unused(&rule);
    Ok(kernel)
}

fn reads(kernel: &Kernel, cursor: &StatementCursor, array: &str) -> bool {
    cursor.statement.exprs().any(|expr| kernel.expand_rules(expr).reads(array))
}

impl Kernel {
    fn drop_rule_if_unused(&mut self, rule: &Name) {
        let uses = |expr: &Expr| expr.any(&|part| matches!(part.kind(), ExprKind::Rule(name, _) if name == rule));
        let is_used = self.statements().iter().any(|cursor| cursor.statement.exprs().any(uses));
        if !is_used && !self.rules.values().any(|other| uses(&other.body)) {
            std::sync::Arc::make_mut(&mut self.rules).shift_remove(rule);
        }
    }
}
