//! Gives variables, loops and statements their final names, and builds the kernel.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::step::{CONDITION_STEM, Step, StepSource, collect_written_variables, walk_steps};
use super::variables::{VariableInfo, VariableKind, Variables, get_base_name};
use crate::diag::{Error, Result};
use crate::frontend::errors::{combine_errors, invalid, quote_source, unsupported};
use crate::ir::{Action, ColumnBound, Expr, ExprKind, Kernel, Loop, Name, Node, Ref, Role, Statement, Value, Variable};

/// Generates unique names.
#[derive(Default)]
struct NameGenerator {
    taken: FxHashSet<Name>,
    next_suffix: FxHashMap<(String, usize), usize>,
}

impl NameGenerator {
    /// Returns `stem` if it is unused, else `stem` with a numeric suffix that starts at `first_suffix`.
    fn generate(&mut self, stem: &str, first_suffix: usize) -> Name {
        let is_condition = stem == CONDITION_STEM;
        if !is_condition && self.taken.insert(stem.into()) {
            return stem.into();
        }
        let suffix = self.next_suffix.entry((stem.to_owned(), first_suffix)).or_insert(first_suffix);
        loop {
            let name: Name =
                if is_condition { stem.replace('*', &suffix.to_string()) } else { format!("{stem}_{suffix}") }.into();
            *suffix += 1;
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

/// The variables and inames that the steps reference.
#[derive(Default)]
struct Usage<'a> {
    variables: FxHashSet<&'a Name>,
    /// Arrays whose last subscript is not always zero.
    indexed_past_first: FxHashSet<&'a Name>,
    inames: Vec<&'a Name>,
}

impl<'a> Usage<'a> {
    fn collect(steps: &'a [Step], variables: &'a Variables) -> Self {
        let mut usage = Self::default();
        walk_steps(steps, &mut |step| {
            step.exprs().into_iter().flat_map(Expr::loads).for_each(|array_ref| usage.add(array_ref));
            match step {
                Step::Assign(target, _, source) => {
                    usage.add(target);
                    let exprs = source.column_bounds.iter().flat_map(|bound| [&bound.row, &bound.row_count]);
                    exprs.flat_map(Expr::loads).for_each(|load| usage.add(load));
                }
                Step::Loop(inner) => {
                    usage.inames.push(&inner.iname);
                    usage.variables.extend(&inner.flag);
                    inner
                        .counter
                        .iter()
                        .flat_map(|(_, value)| value.loads())
                        .for_each(|array_ref| usage.add(array_ref));
                }
                _ => {}
            }
        });
        let arguments = variables
            .declarations
            .iter()
            .filter(|(_, declaration)| matches!(declaration.kind, VariableKind::Argument(_)));
        usage.variables.extend(arguments.map(|(name, _)| name));
        // An array and its bound variables reference each other, so iterate to a fixed point.
        let mut variable_count = 0;
        while variable_count < usage.variables.len() {
            variable_count = usage.variables.len();
            for (name, declaration) in
                usage.variables.clone().into_iter().map(|name| (name, &variables.declarations[name]))
            {
                usage.variables.extend(variables.described_arguments.get(name));
                if let Some(Role::Extent { array, .. }) = declaration.role() {
                    usage.variables.insert(array);
                }
                let bounds = declaration.shape.iter().flat_map(|dim| dim.extent.iter().chain([&dim.lower]));
                bounds.flat_map(Expr::loads).for_each(|load| usage.add(load));
            }
        }
        usage
    }

    fn add(&mut self, array_ref: &'a Ref) {
        self.variables.insert(&array_ref.variable);
        if array_ref.subscripts.last().is_some_and(|subscript| subscript.as_int() != Some(0)) {
            self.indexed_past_first.insert(&array_ref.variable);
        }
    }
}

/// Reports arrays in scalar contexts, which leave an axis placeholder that no loop has replaced.
fn find_unresolved_axes(steps: &[Step]) -> Vec<Error> {
    let is_axis = |part: &Expr| matches!(part.kind(), ExprKind::Iname(name) if get_base_name(name).is_empty());
    let mut errors = vec![];
    walk_steps(steps, &mut |step| {
        if let Step::Assign(.., source) | Step::If { source, .. } | Step::Loop(super::step::Loop { source, .. }) = step
            && step.exprs().iter().any(|expr| expr.any(&is_axis))
        {
            errors
                .push(invalid(format!("an array in {} has the wrong rank", quote_source(&source.span)), &source.span));
        }
    });
    errors
}

pub fn emit_kernel(steps: &[Step], variables: &Variables) -> Result<EmittedKernel> {
    combine_errors(find_unresolved_axes(steps))?;
    let (usage, written) = (Usage::collect(steps, variables), collect_written_variables(steps));
    let loop_stems: FxHashSet<&str> = usage.inames.iter().map(|iname| get_base_name(iname)).collect();
    let mut referenced: Vec<(&Name, &VariableInfo)> =
        variables.declarations.iter().filter(|entry| usage.variables.contains(entry.0)).collect();
    const AFTER_LOOPS: u8 = 4;
    let naming_priority = |name: &Name, declaration: &VariableInfo| match declaration.kind {
        VariableKind::Argument(Role::Argument(_)) => 0,
        VariableKind::Argument(_) => 1,
        VariableKind::Global(_) => 2,
        VariableKind::RootLocal if !loop_stems.contains(get_base_name(name)) => 3,
        _ => AFTER_LOOPS,
    };
    referenced.sort_by_key(|(name, declaration)| naming_priority(name, declaration));
    let (before_loops, after_loops) = referenced
        .split_at(referenced.partition_point(|(name, declaration)| naming_priority(name, declaration) < AFTER_LOOPS));
    let (mut names, mut final_names) = (NameGenerator::default(), FxHashMap::default());
    for (name, declaration) in before_loops {
        let saved_usage = variables.saved_usages.get(*name).filter(|_| declaration.role().is_some());
        final_names.insert(
            (*name).clone(),
            names.generate(saved_usage.map_or(get_base_name(name), |usage| &usage.argument_name), 0),
        );
    }
    let inames: Vec<Name> = usage.inames.iter().map(|iname| names.generate(get_base_name(iname), 1)).collect();
    final_names.extend(after_loops.iter().map(|(name, _)| ((*name).clone(), names.generate(get_base_name(name), 0))));

    let mut emitter =
        Emitter { final_names, inames: inames.into_iter(), ids: NameGenerator::default(), origin: vec![] };
    let body = emitter.emit_block(steps);
    let mut errors = vec![];
    let declared = referenced.iter().map(|(name, declaration)| {
        let role = match declaration.role() {
            Some(Role::Extent { array, axis }) => {
                Role::Extent { array: emitter.final_names[array].clone(), axis: *axis }
            }
            Some(role) => role.clone(),
            None if !declaration.initial.is_empty() && !written.contains(*name) => {
                Role::Constant(declaration.initial[..].into())
            }
            None => Role::Local,
        };
        let mut variable =
            Variable::new(emitter.final_names[*name].clone(), declaration.ty, declaration.shape.clone(), role);
        variable.span = declaration.span.clone();
        variable.map_exprs(&mut |expr| emitter.rename_expr(expr));
        let is_dummy = matches!(declaration.kind, VariableKind::Argument(_));
        let explicit_dims = &declaration.shape[..declaration.shape.len().saturating_sub(is_dummy.into())];
        if explicit_dims.iter().any(|dim| dim.extent.is_none()) {
            let feature = format!("`{}`, whose size does not follow from the scalar arguments,", get_base_name(name));
            errors.push(unsupported(feature, &declaration.span));
        }
        // Legacy code declares `a(1)` for an assumed-size `a(*)`.
        if let Some(last) = variable.shape.last_mut().filter(|_| is_dummy && usage.indexed_past_first.contains(name)) {
            last.extent.take_if(|extent| extent.as_int() == Some(1));
        }
        variable
    });
    let kernel = Kernel::new("", declared, body);
    combine_errors(errors)?;
    let is_kept = |name: &Name| emitter.final_names.contains_key(name);
    let extent_equations = (variables.extent_equations.iter())
        .filter(|(extent, value)| is_kept(extent) && value.loads().iter().all(|array_ref| is_kept(&array_ref.variable)))
        .map(|(extent, value)| (emitter.final_names[extent].clone(), emitter.rename_expr(value)))
        .collect();
    let initial_values = (referenced.iter())
        .filter(|(_, declaration)| declaration.role().is_some() && !declaration.initial.is_empty())
        .map(|(name, declaration)| (emitter.final_names[*name].clone(), declaration.initial[..].into()))
        .collect();
    let required_statuses = variables.required_statuses.clone();
    Ok(EmittedKernel { kernel, names: emitter.final_names, extent_equations, initial_values, required_statuses })
}

struct Emitter {
    final_names: FxHashMap<Name, Name>,
    /// The final names of the loops not yet emitted, in preorder.
    inames: std::vec::IntoIter<Name>,
    ids: NameGenerator,
    origin: Vec<(Name, Expr)>,
}

impl Emitter {
    fn rename_expr(&self, expr: &Expr) -> Expr {
        let kind = match expr.kind() {
            ExprKind::Iname(name) => ExprKind::Iname(self.final_names[name].clone()),
            ExprKind::Load(array_ref) => ExprKind::Load(self.rename_ref(array_ref)),
            ExprKind::Const(_) => return expr.clone(),
            _ => {
                return expr
                    .with_operands(expr.operands().into_iter().map(|operand| self.rename_expr(operand)).collect());
            }
        };
        Expr::new(kind, expr.ty())
    }

    fn has_final_name(&self, part: &Expr) -> bool {
        part.as_load().is_none_or(|load| self.final_names.contains_key(&load.variable))
    }

    fn rename_ref(&self, array_ref: &Ref) -> Ref {
        Ref::element(
            self.final_names[&array_ref.variable].clone(),
            array_ref.subscripts.iter().map(|subscript| self.rename_expr(subscript)),
        )
    }

    /// The id of an unnumbered statement is derived from its action.
    fn emit_statement(&mut self, action: Action, source: &StepSource) -> Node {
        let id = match (source.number, &action) {
            (Some(number), _) => format!("insn{number}"),
            (None, Action::Assign { target, .. }) => format!("set_{}", target.variable),
            (None, Action::Stop { .. }) => "stop".to_owned(),
        };
        let statement = Statement::new(self.ids.generate(&id, 0), action, source.span.clone());
        let mut column_bounds: Vec<ColumnBound> = source.column_bounds.clone();
        // Constant folding may have removed an access.
        column_bounds.retain(|bound| !bound.access.any(&|part| !self.has_final_name(part)));
        column_bounds.iter_mut().for_each(|bound| bound.map_exprs(&mut |expr| self.rename_expr(expr)));
        Statement { tags: source.tags.to_vec(), origin: self.origin.clone(), column_bounds, ..statement }.into()
    }

    fn emit_block(&mut self, steps: &[Step]) -> Vec<Node> {
        let mut nodes = vec![];
        for step in steps {
            match step {
                Step::Assign(target, value, source) => {
                    let action = Action::Assign { target: self.rename_ref(target), value: self.rename_expr(value) };
                    nodes.push(self.emit_statement(action, source));
                }
                Step::Stop(message, source) => {
                    nodes.push(self.emit_statement(Action::Stop { message: message.clone() }, source))
                }
                Step::If { condition, then_body, else_body, .. } => {
                    let condition = self.rename_expr(condition);
                    nodes.extend(Node::guarded(condition.clone(), self.emit_block(then_body)));
                    nodes.extend(Node::guarded(!condition, self.emit_block(else_body)));
                }
                Step::Loop(inner) => {
                    let iname = self.inames.next().unwrap_or_default();
                    self.final_names.insert(inner.iname.clone(), iname.clone());
                    let outer = self.origin.len();
                    let counter = inner.counter.as_ref().map(|(name, value)| (name.clone(), self.rename_expr(value)));
                    self.origin.extend(counter);
                    let body = self.emit_block(&inner.body);
                    self.origin.truncate(outer);
                    let upper = inner.count.as_ref().map(|count| (self.rename_expr(count) - 1).to_index());
                    let while_flag = inner.flag.as_ref().map(|flag| self.final_names[flag].clone());
                    let span = inner.source.span.clone();
                    nodes.push(Loop { iname, lower: Expr::index(0), upper, while_flag, body, span }.into());
                }
                _ => {}
            }
        }
        nodes
    }
}

/// A kernel with the data needed to build its interface.
pub struct EmittedKernel {
    pub kernel: Kernel,
    /// The final name of each variable.
    pub names: FxHashMap<Name, Name>,
    /// As in [`Variables`], with the final names.
    pub extent_equations: Vec<(Name, Expr)>,
    /// The initial values of arguments, by their final names.
    pub initial_values: FxHashMap<Name, Arc<[Value]>>,
    /// As in [`Variables`].
    pub required_statuses: FxHashSet<Name>,
}
