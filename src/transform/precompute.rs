//! Computing a rule's values into a temporary ahead of their uses.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Match;
use super::footprint::{self, Side, Use};
use super::names::{is_loop_of, make_unique_name, refusal};
use super::nest::{hoist, shared_depth, wrap};
use super::reroute::{StatementRange, counters, inherit_metadata, version_in, version_stamp};
use super::rule_editor::RuleEditor;
use super::rules::inames_in;
use crate::analysis::{ExecutionOrder, Facts, check_order, collect_accesses, collect_control_reads};
use crate::diag::Result;
use crate::ir::{
    Dim, Expr, ExprKind, Kernel, Layout, Loop, Name, Node, Ref, Role, Space, Statement, StatementCursor, Tag, Variable,
    edit_children, map_statements,
};

declare_transform! {
    /// Stores the values that the rule `source` takes over `sweep_inames` in a temporary, which its uses then read.
    fn precompute(source: &str, sweep_inames: &str);
    fn precompute_with(
        within: &str, storage_axes: &str, temporary_name: &str, precompute_inames: &str, outer_inames: &str,
        default_tag: &str, temporary_address_space: &str, statement_id: &str
    );
    struct Precompute {
        /// The name of a rule, or one use of it such as `f(i, j)`.
        #[script(rename("subst_use"), accept_singleton_list)]
        source: Name,
        #[script(print_positionally)]
        sweep_inames: Vec<Name> = vec![],
        within: Match = Match::All,
        /// The rule's parameters, in the order in which they become storage axes.
        storage_axes: Vec<Name> = vec![],
        temporary_name: Option<Name> = None,
        /// The names of the new loops, one for each storage axis.
        precompute_inames: Vec<Name> = vec![],
        /// The loops around the computation. By default, those that its value depends on, except `sweep_inames`.
        #[script(rename("precompute_outer_inames"))]
        outer_inames: Option<Vec<Name>> = None,
        /// The tag of the new loops.
        default_tag: Tag = Tag::WorkItemAuto,
        temporary_address_space: Option<Space> = None,
        #[script(rename("compute_insn_id"), ignore_next(&["dtype", "fetch_bounding_box"]))]
        statement_id: Option<Name> = None,
    }
    rewrite(step, kernel) => precompute(kernel, step, vec![]);
}

pub(super) fn precompute(kernel: Kernel, options: &Precompute, whole_axes: Vec<Option<Expr>>) -> Result<Kernel> {
    Precomputation::new(&kernel, options, whole_axes)?.run(kernel)
}

struct Precomputation<'a> {
    options: &'a Precompute,
    rule: Name,
    sweep: Vec<Name>,
    outer: Vec<Name>,
    /// The extent of each axis that is fetched whole.
    whole_axes: Vec<Option<Expr>>,
    facts: Facts,
}

impl<'a> Precomputation<'a> {
    fn new(kernel: &Kernel, options: &'a Precompute, whole_axes: Vec<Option<Expr>>) -> Result<Self> {
        let rule = kernel.find_rule(options.source.split(['(', '$']).next().unwrap_or_default().trim())?;
        let (sweep, outer) = (
            kernel.find_inames(&options.sweep_inames)?,
            kernel.find_inames(options.outer_inames.as_deref().unwrap_or_default())?,
        );
        if let Some(both) = sweep.iter().find(|iname| outer.contains(iname)) {
            return Err(refusal(format!("`{both}` cannot be both swept and outside")));
        }
        Ok(Self { options, rule, sweep, outer, whole_axes, facts: Facts::from_kernel(kernel) })
    }

    fn arguments<'e>(&self, part: &'e Expr) -> Option<&'e [Expr]> {
        match part.kind() {
            ExprKind::Rule(name, arguments) if *name == self.rule => Some(arguments),
            _ => None,
        }
    }

    fn uses<'p>(&self, kernel: &Kernel, statements: &'p [StatementCursor<'p>]) -> Vec<Use<'p>> {
        let mut uses = vec![];
        for cursor in statements.iter().filter(|cursor| self.options.within.matches(kernel, cursor)) {
            for expr in cursor.statement.exprs() {
                let exposed = kernel.expose(expr, &|part| self.arguments(part).is_some());
                exposed
                    .walk(&mut |part| uses.extend(self.arguments(part).map(|arguments| (cursor, arguments.to_vec()))));
            }
        }
        uses
    }

    /// The written variables that a use reads.
    fn inputs(&self, kernel: &Kernel, arguments: &[Expr]) -> Vec<Ref> {
        let value = kernel.expand_rules(&kernel.rules[&self.rule].instantiate(arguments));
        value.loads().into_iter().filter(|array_ref| self.facts.is_written(&array_ref.variable)).cloned().collect()
    }

    /// The loops around a statement that the computation must stay inside. One copy serves all its uses.
    fn required(&self, kernel: &Kernel, cursor: &StatementCursor) -> Vec<Name> {
        let mut needed = self.outer.clone();
        let is_whole = |axis: usize| self.whole_axes.get(axis).is_some_and(Option::is_some);
        for (_, arguments) in self.uses(kernel, std::slice::from_ref(cursor)) {
            let partial = arguments.iter().enumerate().filter(|(axis, _)| !is_whole(*axis));
            needed.extend(partial.flat_map(|(_, argument)| inames_in(argument)));
            let timestamps = self
                .inputs(kernel, &arguments)
                .into_iter()
                .filter_map(|input| cursor.statement.get_timestamp(&input.variable));
            needed.extend(timestamps.flat_map(|timestamp| timestamp.version()).flat_map(inames_in));
        }
        let is_required = |iname: &&Name| {
            (needed.contains(iname) || matches!(kernel.tag(iname), Tag::Group(_))) && !self.sweep.contains(iname)
        };
        cursor.loops().map(|loop_node| &loop_node.iname).filter(is_required).cloned().collect()
    }

    /// Interchanges the required loops with the swept ones, and with those whose iterations can share the values.
    fn arranged(&self, kernel: &Kernel, past_serial_loops: bool) -> Result<(Kernel, bool)> {
        let statements = kernel.statements();
        let (mut result, passed_serial) = (kernel.clone(), std::cell::Cell::new(false));
        let uses = self.uses(kernel, &statements);
        let required: indexmap::IndexSet<Name> =
            uses.iter().flat_map(|rule_use| self.required(kernel, rule_use.0)).collect();
        let passes = |ancestors: &[&Node]| {
            let loops = ancestors.iter().filter_map(|node| node.as_loop());
            let mut others = loops.clone().filter(|rule_use| !required.contains(&rule_use.iname));
            if others
                .any(|rule_use| self.sweep.contains(&rule_use.iname) || kernel.tag(&rule_use.iname).is_concurrent())
            {
                return true;
            }
            let is_sandwiched = past_serial_loops
                && loops
                    .skip_while(|rule_use| !required.contains(&rule_use.iname))
                    .any(|rule_use| !required.contains(&rule_use.iname));
            passed_serial.set(passed_serial.get() || is_sandwiched);
            is_sandwiched
        };
        let mut tops: Vec<usize> = uses
            .iter()
            .map(|(cursor, _)| cursor.path[0])
            .filter(|_| !self.sweep.is_empty() || !self.whole_axes.is_empty())
            .collect();
        tops.dedup();
        for top in tops.into_iter().rev() {
            let nest =
                required.iter().try_fold(vec![kernel.body[top].clone()], |nest, iname| hoist(&nest, iname, &passes))?;
            result.body.splice(top..=top, nest);
        }
        Ok((result, passed_serial.get()))
    }

    /// How many ancestors of a use are also around the computation.
    fn depth(&self, kernel: &Kernel, rule_use: &Use) -> usize {
        let (ancestors, required) = (&rule_use.0.ancestors, self.required(kernel, rule_use.0));
        let innermost = ancestors
            .iter()
            .rposition(|node| required.iter().any(|iname| is_loop_of(node, iname)))
            .map_or(0, |index| index + 1);
        let swept = ancestors.iter().position(|node| self.sweep.iter().any(|iname| is_loop_of(node, iname)));
        // Values that can change are computed as late as possible.
        let uses = self.uses(kernel, std::slice::from_ref(rule_use.0));
        let inputs: Vec<Ref> = uses.iter().flat_map(|(_, arguments)| self.inputs(kernel, arguments)).collect();
        match !ancestors.get(innermost).is_some_and(|node| writes_any(node, &inputs))
            || self.options.outer_inames.is_some()
        {
            true => innermost,
            false => swept.unwrap_or(innermost).max(innermost),
        }
    }

    fn run(self, kernel: Kernel) -> Result<Kernel> {
        let kernel = match self.arranged(&kernel, true) {
            Ok((moved, passed_serial))
                if !passed_serial || check_order(&moved, ExecutionOrder::Parallel, &|_| true).is_ok() =>
            {
                moved
            }
            _ => self.arranged(&kernel, false)?.0,
        };
        let statements = kernel.statements();
        let uses = self.uses(&kernel, &statements);
        if uses.is_empty() {
            return Err(refusal(format!("no statement uses the rule `{}`", self.rule)));
        }
        let get_site_path = |rule_use: &Use| rule_use.0.path[..self.depth(&kernel, rule_use)].to_vec();
        let sites = uses
            .chunk_by(|a, b| get_site_path(a) == get_site_path(b))
            .map(|uses| self.site(&kernel, uses))
            .collect::<Result<Vec<_>>>()?;
        let storage = self.storage(&kernel, &sites)?;

        let mut concerned: FxHashSet<Name> = FxHashSet::default();
        for site in &sites {
            concerned.extend(
                site.uses.iter().flat_map(|(_, arguments)| self.inputs(&kernel, arguments)).map(|input| input.variable),
            );
            let around = site.uses[0].0.ancestors[..site.depth].iter().flat_map(|node| collect_control_reads(node));
            concerned
                .extend(around.map(|get_site_path| get_site_path.variable).filter(|name| self.facts.is_written(name)));
        }
        kernel.require_tree_order(&concerned)?;
        sites.iter().try_for_each(|site| self.require_fresh(&kernel, &statements, site))?;

        let mut result = self.reading_temporary(&kernel, &sites, &storage);
        result.add_variable(storage.variable.clone());
        for iname in storage.inames.iter().flatten().filter(|iname| !kernel.inames().contains(*iname)) {
            result.set_tag(iname, self.options.default_tag);
        }
        let mut order: Vec<_> = sites.iter().enumerate().collect();
        order.sort_by_key(|(_, site)| std::cmp::Reverse(&site.uses[0].0.path[..=site.depth]));
        for (number, site) in order {
            let (nest, path) = (self.computation(&result, site, number as u32, &storage)?, &site.uses[0].0.path);
            result.body = edit_children(&result.body, &path[..site.depth], |children| {
                drop(children.splice(path[site.depth]..path[site.depth], nest))
            });
        }
        concerned.insert(storage.variable.name.clone());
        Ok(result.record_textual_order(&concerned))
    }

    fn site<'p>(&self, kernel: &Kernel, uses: &'p [Use<'p>]) -> Result<Site<'p>> {
        let (first, mut depth) = (uses[0].0, self.depth(kernel, &uses[0]));
        while depth < shared_depth(uses.iter().map(|(cursor, _)| *cursor)) && first.ancestors[depth].as_loop().is_none()
        {
            depth += 1;
        }
        let mut site = Site { uses, depth, sides: vec![] };
        for (cursor, arguments) in uses {
            for input in self.inputs(kernel, arguments) {
                let timestamp = cursor.statement.get_timestamp(&input.variable);
                let version = timestamp.iter().flat_map(|timestamp| timestamp.version()).flat_map(inames_in);
                let is_shared = version_in(first.statement, &input.variable, &[])
                    == version_in(cursor.statement, &input.variable, &[]);
                if !is_shared
                    || version
                        .into_iter()
                        .any(|iname| site.outer_loops().iter().all(|loop_node| loop_node.iname != iname))
                {
                    let message =
                        format!("`{}` reads `{}`, which is set anew inside the swept loops", self.rule, input.variable);
                    return Err(refusal(message)
                        .at(&cursor.statement.span)
                        .note("assignment_to_subst can make it part of the rule"));
                }
            }
        }
        for axis in 0..uses[0].1.len() {
            site.sides.push(match self.whole_axes.get(axis).cloned().flatten() {
                Some(length) => Side { start: 0.into(), length },
                None => {
                    footprint::side(&self.facts, uses, axis, &|cursor, loop_node| site.is_inner(cursor, loop_node))?
                }
            });
        }
        Ok(site)
    }

    /// Requires that no input is written between the computation and a use.
    fn require_fresh(&self, kernel: &Kernel, statements: &[StatementCursor], site: &Site) -> Result<()> {
        let statement_range = StatementRange::spanning(site.uses[0].0, site.uses[site.uses.len() - 1].0, site.depth);
        for (cursor, arguments) in site.uses {
            let inputs = self.inputs(kernel, arguments);
            let reads = collect_accesses(kernel, cursor);
            for read in reads.iter().filter(|read| !read.is_write && inputs.contains(&read.array_ref)) {
                for writer in statements.iter().filter(|writer| writer.statement.writes(&read.array_ref.variable)) {
                    let Some(write) = collect_accesses(kernel, writer).pop() else { continue };
                    let fault = "the read would see a copy made before the write";
                    statement_range.forbid(
                        (kernel, &self.facts),
                        (&write, read),
                        |conflict| conflict.build_execution_order(&|_| true),
                        fault,
                    )?;
                }
            }
        }
        Ok(())
    }

    fn storage(&self, kernel: &Kernel, sites: &[Site]) -> Result<Storage> {
        let (rule, options) = (&kernel.rules[&self.rule], self.options);
        let mut axes = vec![];
        for name in &options.storage_axes {
            let parameter = super::names::resolve("parameter", name, rule.parameters.iter())?;
            axes.extend(
                rule.parameters.iter().position(|existing| *existing == parameter).filter(|axis| !axes.contains(axis)),
            );
        }
        axes.extend((0..rule.parameters.len()).filter(|axis| !axes.contains(axis)).collect::<Vec<_>>());
        let all_axes = axes.clone();
        axes.retain(|axis| sites.iter().any(|site| !site.sides[*axis].is_single()));

        let named = if options.precompute_inames.len() == all_axes.len() { &all_axes } else { &axes };
        let mut inames: Vec<Option<Name>> = vec![None; rule.parameters.len()];
        for &axis in &axes {
            let chosen = named
                .iter()
                .position(|existing| *existing == axis)
                .and_then(|index| options.precompute_inames.get(index));
            let is_taken = |name: &str| inames.iter().flatten().any(|existing| **existing == *name);
            let iname = match chosen {
                Some(name) => kernel.find_iname(name).or_else(|_| kernel.new_name(Some(name), name))?,
                None => make_unique_name(&rule.parameters[axis], |name| kernel.has_name(name) || is_taken(name)),
            };
            if is_taken(&iname)
                || sites.iter().any(|site| site.outer_loops().iter().any(|loop_node| loop_node.iname == iname))
            {
                return Err(refusal(format!(
                    "the computation cannot have a loop `{iname}` inside another of that name"
                )));
            }
            inames[axis] = Some(iname);
        }

        // The new loops walk the source along its fastest axis, and the work-items later read along the temporary's.
        let source = kernel.expand_rules(&rule.body);
        let leading = source.loads().into_iter().find_map(|array_ref| {
            array_ref.subscripts.get(kernel.variables[&array_ref.variable].fastest_axis()).cloned()
        });
        let mut loop_order = axes.clone();
        loop_order.sort_by_key(|axis| !leading.as_ref().is_some_and(|index| index.uses_iname(&rule.parameters[*axis])));
        let varies_with = |axis: usize, tags: &[Tag]| {
            inames_in(&sites[0].uses[0].1[axis]).iter().any(|iname| tags.contains(&kernel.tag(iname)))
        };
        let mut memory_order = loop_order.clone();
        memory_order.sort_by_key(|axis| {
            (
                !varies_with(*axis, &[Tag::Vector]),
                !varies_with(*axis, &[Tag::WorkItem(0)]),
                !varies_with(*axis, &[Tag::Ilp]),
            )
        });
        // Tensor cores read four rows at a time along either axis, so the source's layout is kept.
        let feeds_matrix_unit = axes.iter().any(|axis| varies_with(*axis, &[Tag::Mma]));
        if feeds_matrix_unit {
            memory_order.clone_from(&loop_order);
        }
        let ty = rule.body.ty();
        let extent = |axis: &usize| {
            let length = sites
                .iter()
                .map(|site| site.sides[*axis].length.clone())
                .reduce(Expr::max)
                .unwrap_or(1.into())
                .to_index();
            if let Some(length) = length.as_int().filter(|_| feeds_matrix_unit && Some(axis) == memory_order.first()) {
                return Dim::from_extent(length + (4 - length).rem_euclid(8));
            }
            let has_banks = options.temporary_address_space != Some(crate::ir::Space::Private);
            let is_transposed = has_banks && Some(axis) == memory_order.first() && Some(axis) != loop_order.first();
            Dim::from_extent(length.as_int().filter(|_| is_transposed).map_or(length, |length| {
                padded(length, ty.bytes() as i64, varies_with(*axis, &[Tag::Ilp, Tag::Vector])).into()
            }))
        };
        let name = kernel.new_name(options.temporary_name.as_ref(), &self.rule)?;
        let variable = Variable {
            layout: Layout::Permuted(
                memory_order.iter().filter_map(|axis| axes.iter().position(|existing| existing == axis)).collect(),
            ),
            space: options.temporary_address_space,
            ..Variable::new(name, ty, axes.iter().map(extent).collect(), Role::Local)
        };
        Ok(Storage { variable, axes, inames, loop_order })
    }

    fn reading_temporary(&self, kernel: &Kernel, sites: &[Site], storage: &Storage) -> Kernel {
        let numbered_sites = (0..).zip(sites);
        let site_of: FxHashMap<&[usize], (u32, &Site)> = numbered_sites
            .flat_map(|entry| entry.1.uses.iter().map(move |(cursor, _)| (&cursor.path[..], entry)))
            .collect();
        let mut editor = RuleEditor::new(kernel);
        let body = map_statements(&kernel.body, &mut |cursor| {
            let mut statement = cursor.statement.clone();
            if let Some((number, site)) = site_of.get(&cursor.path[..]) {
                statement.map_exprs(&mut |expr| {
                    editor.rewrite(expr, &|part| {
                        let arguments = self.arguments(part)?;
                        let offsets =
                            storage.axes.iter().map(|axis| arguments[*axis].clone() - &site.sides[*axis].start);
                        Some(Ref::element(storage.variable.name.clone(), offsets).load(part.ty()))
                    })
                });
                statement.set_timestamp(&storage.variable.name, version_stamp(*number, counters(&site.outer_loops())));
            }
            vec![statement.into()]
        });
        editor.finish(body)
    }

    fn computation(&self, kernel: &Kernel, site: &Site, number: u32, storage: &Storage) -> Result<Vec<Node>> {
        let (user, name) = (site.uses[0].0.statement, &storage.variable.name);
        let offset = |axis: usize| storage.inames[axis].clone().map_or(0.into(), Expr::iname);
        let arguments: Vec<Expr> =
            site.sides.iter().enumerate().map(|(axis, side)| (side.start.clone() + offset(axis)).to_index()).collect();
        if let Some((cursor, _)) = site
            .uses
            .iter()
            .find(|(_, arguments)| arguments.iter().any(|index| index.any(&|part| self.arguments(part).is_some())))
        {
            return Err(refusal(format!("`{}` is used inside its own arguments", self.rule)).at(&cursor.statement.span));
        }
        let value = kernel.rules[&self.rule].instantiate(&arguments);
        let (mut guard, is_safe) = footprint::in_bounds(kernel, &self.facts, &value);
        let is_eager = |cursor: &StatementCursor| {
            !cursor.statement.exprs().any(|expr| kernel.expand_rules(expr).any(&Expr::is_short_circuit))
        };
        let is_sure = |cursor: &StatementCursor| cursor.ancestors.len() == site.depth && is_eager(cursor);
        let is_inner = |cursor: &StatementCursor, loop_node: &Loop| site.is_inner(cursor, loop_node);
        let is_as_used = storage.axes.is_empty() && site.uses.iter().any(|(cursor, _)| is_sure(cursor));
        if is_as_used {
            guard = Expr::bool(true);
        } else if let [only] = site.uses
            && !self.facts.is_static(&guard)
            && is_eager(only.0)
            && let Some(used) = footprint::exactly(&self.facts, only, &arguments, &is_inner)?
        {
            // An unconditionally used value needs no bounds check of its data-dependent subscripts.
            guard = used;
        } else if !is_safe
            || site.uses[0].0.ancestors.first().is_some_and(|top| writes_any(top, &self.inputs(kernel, &arguments)))
        {
            guard = footprint::hull(&self.facts, site.uses, &arguments, &is_inner)?.and(guard);
        }
        if !is_safe && !is_as_used {
            footprint::require_safe_speculation(&self.facts, site.uses, site.depth, &self.rule)?;
        }
        let id = kernel.fresh_id(self.options.statement_id.as_deref().unwrap_or(&self.rule));
        let target = Ref::element(name.clone(), storage.axes.iter().map(|axis| offset(*axis)));
        let mut statement =
            inherit_metadata(user, Statement::assign(id, target, value, user.span.clone()), &site.outer_loops());
        statement.set_timestamp(name, version_stamp(number, counters(&site.outer_loops())));
        let header = |axis: &usize| {
            Some(
                Loop {
                    span: user.span.clone(),
                    ..Loop::new(storage.inames[*axis].clone()?, 0, site.sides[*axis].length.clone() - 1, vec![])
                }
                .into(),
            )
        };
        let headers: Vec<Node> = storage.loop_order.iter().rev().filter_map(header).collect();
        Ok(wrap(&headers, Node::guarded(guard, vec![statement.into()])))
    }
}

fn writes_any(node: &Node, places: &[Ref]) -> bool {
    node.any(&|inner| {
        inner
            .as_statement()
            .is_some_and(|statement| places.iter().any(|array_ref| statement.writes(&array_ref.variable)))
    })
}

/// A padded row length that avoids local-memory bank conflicts in a transposed tile.
/// Rows that a work-item reads in vectors stay aligned to 16 bytes.
fn padded(length: i64, element_bytes: i64, is_read_in_vectors: bool) -> i64 {
    let unit = if is_read_in_vectors { (16 / element_bytes).max(1) } else { 1 };
    if length % (2 * unit) == 0 { length + unit } else { length }
}

/// One insertion point of the rule's computation, and the uses that read it.
struct Site<'p> {
    uses: &'p [Use<'p>],
    /// How many ancestors it shares with them.
    depth: usize,
    sides: Vec<Side>,
}

impl Site<'_> {
    fn outer_loops(&self) -> Vec<&Loop> {
        self.uses[0].0.ancestors[..self.depth].iter().filter_map(|node| node.as_loop()).collect()
    }

    fn is_inner(&self, cursor: &StatementCursor, loop_node: &Loop) -> bool {
        cursor.ancestors[self.depth..].iter().any(|node| is_loop_of(node, &loop_node.iname))
    }
}

/// The temporary. Axes are numbered as the rule's parameters.
struct Storage {
    variable: Variable,
    /// The parameters that are axes of the temporary, in its order.
    axes: Vec<usize>,
    inames: Vec<Option<Name>>,
    /// Innermost first.
    loop_order: Vec<usize>,
}
