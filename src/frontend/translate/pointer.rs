//! Local pointers.
//!
//! A pointer is translated as an array whose bounds are variables, with a selector that records which of its pointer
//! assignments ran last. Once all assignments are known, each access becomes a dispatch over their targets. A scalar
//! pointer is an array of one element, since array assignments are assumed not to change scalars. A pointer to a record
//! is one pointer for each component, with a shared selector. A pointer component has the axes of its records after its
//! own, and a selector in each record.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::Translator;
use super::operand::{
    Content, Operand, Status, Storage, as_axis, axis_placeholder, create_integer, has_axis, shift_placeholders,
};
use super::scope::FrameId;
use super::storage::{DataType, StorageContext};
use crate::diag::{Error, Result, Span};
use crate::frontend::ast::{self, Symbol};
use crate::frontend::errors::{invalid, quote_source, unsupported};
use crate::frontend::flow::{Step, VariableKind, collect_written_variables, get_base_name};
use crate::frontend::limits::EXPRESSION_HEIGHT;
use crate::ir::{AllocationStatus, Dim, EntityShape, Expr, Name, Ref, Type, Value};

#[derive(Default)]
pub struct Pointers {
    locals: IndexMap<Name, Pointer>,
    /// The variables to which a pointer may point.
    targets: FxHashSet<Name>,
}

#[derive(Clone)]
struct Pointer {
    name: Name,
    /// The call that declares it.
    owner: Option<FrameId>,
    /// An index into `associations`.
    selector: Expr,
    associations: Vec<Association>,
    /// For a component, the number of its own axes.
    component_rank: Option<usize>,
    /// A valid program may use it without a target, as an absent argument or in `associated`.
    may_be_null: bool,
    span: Span,
}

#[derive(Clone)]
struct Association {
    /// The target's element, with placeholders for the pointer's axes.
    element: Expr,
    /// The temporaries that hold the target's subscripts at the time of association.
    snapshots: FxHashSet<Name>,
}

/// Pairs each variable of `pointer` with the corresponding element of `target`. `None` if their types differ.
fn pair_components(pointer: &Operand, target: &Operand, span: &Span) -> Option<Vec<(Name, Expr)>> {
    match (&pointer.content, &target.content) {
        (Content::Record(ty, components), Content::Record(other, _)) if ty.name == other.name => {
            let usable = components.iter().filter_map(|(name, _)| Some((name, pointer.component(name, span).ok()?)));
            let pairs = usable.map(|(name, part)| pair_components(&part, &target.component(name, span).ok()?, span));
            Some(pairs.collect::<Option<Vec<_>>>()?.concat())
        }
        _ if pointer.ty() != target.ty() => None,
        _ => Some(vec![(pointer.get_element()?.as_load()?.variable.clone(), target.get_element()?.clone())]),
    }
}

impl Pointers {
    pub fn add_target(&mut self, operand: &Operand) {
        self.targets.extend(operand.get_variable_names());
    }

    /// Adds the pointer component `name`. `selector` has a placeholder for each axis of the records.
    pub fn add_component(
        &mut self,
        name: &Name,
        array: &Operand,
        selector: &Expr,
        owner: Option<FrameId>,
        span: &Span,
    ) {
        let pointer = Pointer {
            name: name.clone(),
            owner,
            selector: shift_placeholders(selector, array.rank()),
            associations: vec![],
            component_rank: Some(array.rank()),
            may_be_null: true,
            span: span.clone(),
        };
        self.locals.extend(array.get_variable_names().into_iter().map(|variable| (variable, pointer.clone())));
    }

    /// Whether two elements are reached through one pointer component of records that may differ.
    pub fn are_different_components(&self, first: &Ref, second: &Ref) -> bool {
        let rank = self.locals.get(&first.variable).and_then(|pointer| pointer.component_rank);
        first.variable == second.variable
            && rank.is_some_and(|rank| first.subscripts[rank..] != second.subscripts[rank..])
    }

    /// The pointer through which `operand` is reached, with its variable. A record only contains its components.
    fn find_pointer(&self, operand: &Operand) -> Option<(&Name, &Pointer)> {
        let entry = self.locals.get_key_value(operand.get_variable_names().first()?)?;
        (entry.1.component_rank.is_none() || operand.get_element().is_some()).then_some(entry)
    }

    /// Whether two different variables may share elements.
    pub fn may_alias(&self, first: &Name, second: &Name) -> bool {
        let reaches = |from, to| self.locals.contains_key(from) && self.targets.contains(to);
        let are_pointers = [first, second].iter().all(|name| self.locals.contains_key(*name));
        first != second && (are_pointers || reaches(first, second) || reaches(second, first))
    }

    /// Replaces every access through a pointer.
    pub fn resolve(&self, steps: &mut Vec<Step>) {
        if !self.locals.is_empty() {
            steps.iter_mut().for_each(|step| step.map_exprs(&|expr| expr.rewrite(&mut |part| self.resolve_load(part))));
            self.resolve_stores(steps);
        }
    }

    /// A target may itself be reached through a pointer of a calling procedure.
    fn resolve_load(&self, part: &Expr) -> Option<Expr> {
        let array_ref = part.as_load()?;
        self.locals.get(&array_ref.variable)?.dispatch_on_selector(
            array_ref,
            |element| self.resolve_load(&element).unwrap_or(element),
            Expr::select,
        )
    }

    fn resolve_stores(&self, steps: &mut Vec<Step>) {
        for mut step in std::mem::take(steps) {
            match &mut step {
                Step::If { then_body, else_body, .. } => {
                    [then_body, else_body].into_iter().for_each(|body| self.resolve_stores(body))
                }
                Step::Loop(inner) => self.resolve_stores(&mut inner.body),
                Step::Assign(target, value, source) if let Some(pointer) = self.locals.get(&target.variable) => {
                    let assign = |array_ref: &Ref| Step::Assign(array_ref.clone(), value.clone(), source.clone());
                    let store = |element: Expr| element.as_load().map(assign).into_iter().collect();
                    let branch = |condition, then_body, else_body| {
                        vec![Step::If { condition, then_body, else_body, source: source.without_number() }]
                    };
                    let mut stores = pointer.dispatch_on_selector(target, store, branch).unwrap_or_default();
                    self.resolve_stores(&mut stores);
                    steps.extend(stores);
                    continue;
                }
                Step::Assign(target, value, _) if let Some(pointer) = self.find_by_selector(target) => {
                    let others = (0..).zip(&pointer.associations).filter(|(index, _)| Some(*index) != value.as_int());
                    steps.extend(others.flat_map(|(_, other)| other.snapshots.iter().cloned().map(Step::Undefine)));
                }
                _ => {}
            }
            steps.push(step);
        }
    }

    fn find_by_selector(&self, selector: &Ref) -> Option<&Pointer> {
        self.locals.values().find(|pointer| pointer.selector.as_load() == Some(selector))
    }

    /// An error for each pointer that is used and never given a target.
    pub fn list_unassociated_errors(&self) -> impl Iterator<Item = Error> {
        let unassociated =
            self.locals.values().filter(|pointer| pointer.associations.is_empty() && !pointer.may_be_null);
        let distinct: IndexMap<&Expr, &Pointer> = unassociated.map(|pointer| (&pointer.selector, pointer)).collect();
        distinct.into_values().map(|pointer| {
            unsupported(format!("the pointer `{}`, which gets no target here,", pointer.name), &pointer.span)
        })
    }
}

/// Replaces the placeholders in `expr` by the subscripts of `element`.
fn instantiate(expr: &Expr, element: &Ref) -> Expr {
    expr.rewrite(&mut |part| element.subscripts.get(as_axis(part)?).cloned())
}

impl Pointer {
    /// Applies `access` to the element in each possible target, and joins the results with `branch` on the selector.
    fn dispatch_on_selector<T>(
        &self,
        array_ref: &Ref,
        access: impl Fn(Expr) -> T,
        branch: impl Fn(Expr, T, T) -> T,
    ) -> Option<T> {
        let selector = instantiate(&self.selector, array_ref);
        let mut choices = self
            .associations
            .iter()
            .map(|association| access(instantiate(&association.element, array_ref)))
            .enumerate()
            .rev();
        let (_, last) = choices.next()?;
        Some(choices.fold(last, |else_body, (index, then_body)| {
            branch(selector.clone().equals(create_integer(index as i64)), then_body, else_body)
        }))
    }
}

impl<'p> Translator<'p> {
    pub(super) fn declare_local_pointer(&mut self, name: &Name, ty: &DataType<'p>, symbol: &Symbol) -> Result<Operand> {
        let span = &symbol.span;
        let array = if symbol.dimensions.is_empty() {
            let first = vec![Dim::from_extent(1)];
            let content = self.create_content(&StorageContext::new(name, VariableKind::Local), ty, &first, span)?;
            let declared =
                EntityShape::Deferred { pointer: true, lower_bounds: vec![], status: AllocationStatus::Unused };
            Operand { declared, ..Operand::new(content, first).reindex(&[Expr::index(0)], vec![]) }
        } else {
            let like_allocatable = Symbol { pointer: false, allocatable: true, ..symbol.clone() };
            self.create_variable(&StorageContext::new(name, VariableKind::Local), ty, &like_allocatable)?
        };
        if matches!(ty, DataType::Character(_)) || array.get_variable_names().is_empty() {
            return Err(unsupported(
                format!("the pointer `{name}`, which points to no numbers of a fixed size,"),
                span,
            ));
        }
        let selector = self.variables.add(&format!("{name}_target"), VariableKind::Local, Type::I32, 0, span);
        if let Some(initial) = &symbol.initial
            && !matches!(&initial.kind, ast::ExprKind::Apply(function, _) if self.is_intrinsic_name(function, "null"))
        {
            return Err(unsupported(format!("the pointer `{name}`, which has an initial target,"), span));
        }
        let status = self.variables.add(&format!("{name}_associated"), VariableKind::Local, Type::BOOL, 0, span);
        if symbol.is_saved() {
            self.variables.declarations[&status].initial = vec![Value::Bool(false)];
            let bounds = array.bounds.iter().flat_map(|dim| dim.extent.iter().chain([&dim.lower]));
            for name in bounds.flat_map(Expr::loads).map(|array_ref| &array_ref.variable).chain([&selector, &status]) {
                self.variables.declarations[name].saved = true;
            }
        }
        let owner = self.find_procedure_frame();
        let may_be_null = symbol.initial.is_some();
        let selector = Expr::scalar(selector, Type::I32);
        let pointer = Pointer {
            name: name.clone(),
            owner,
            selector,
            associations: vec![],
            component_rank: None,
            may_be_null,
            span: span.clone(),
        };
        self.pointers.locals.extend(array.get_variable_names().into_iter().map(|variable| (variable, pointer.clone())));
        Ok(Operand {
            storage: Storage::Variable,
            status: Status::Associated(Expr::scalar(status, Type::BOOL)),
            ..array
        })
    }

    pub(super) fn set_association_status(&mut self, pointer: &Operand, is_associated: Expr) {
        if let Status::Associated(status) = &pointer.status {
            self.emit_assignment(status, is_associated);
        }
    }

    /// The variable of a local pointer, if this is one. A statement may change only its own procedure's.
    pub(super) fn find_modified_pointer(&self, operand: &Operand) -> Result<Option<Name>> {
        let is_whole = matches!(operand.declared, EntityShape::Deferred { .. });
        let Some((name, pointer)) = self.pointers.find_pointer(operand) else { return Ok(None) };
        // An associate name would follow the pointer to its new target.
        let mut enclosing_frames = self
            .list_host_frames(self.frame)
            .filter(|frame| self.frames[*frame].scope.is_none() || self.frames[*frame].unit.is_some());
        if !is_whole || enclosing_frames.next() != pointer.owner {
            let feature = format!(
                "a change to the pointer `{}` within `associate`, with bounds, or by another procedure than its own",
                pointer.name
            );
            return Err(unsupported(feature, &self.source.span));
        }
        Ok(Some(name.clone()))
    }

    pub(super) fn translate_pointer_assignment(
        &mut self,
        pointer: &ast::Expr,
        target: Option<&ast::Expr>,
    ) -> Result<()> {
        let (span, array) = (self.span(), self.translate_expr(pointer)?);
        let name = self.find_modified_pointer(&array)?;
        let name = name.ok_or_else(|| {
            unsupported(
                format!("a change to the pointer {}, which is no local variable,", quote_source(&pointer.span)),
                &span,
            )
        })?;
        let Some(target) = target else {
            array.get_variable_names().iter().for_each(|variable| self.pointers.locals[variable].may_be_null = true);
            self.set_association_status(&array, Expr::bool(false));
            return Ok(());
        };
        let target = self.translate_expr(target)?;
        let variable = target.get_variable_names().into_iter().next();
        let variable = variable.as_ref();
        // Only a caller's pointer is guaranteed to keep its target for the lifetime of this one.
        let target_pointer = self.pointers.find_pointer(&target).map(|(_, pointer)| pointer);
        if target_pointer.is_some_and(|other| other.owner == self.pointers.locals[&name].owner) {
            return Err(unsupported(
                format!(
                    "pointing {} to {}, another pointer of its procedure,",
                    quote_source(&pointer.span),
                    target.describe_variable()
                ),
                &span,
            ));
        }
        let is_target =
            target_pointer.is_some() || variable.is_some_and(|variable| self.pointers.targets.contains(variable));
        if !is_target || !target.is_variable() || pair_components(&array, &target, &span).is_none() {
            return Err(invalid(
                format!(
                    "the target of {} must be a variable of type {}, with the `target` attribute",
                    quote_source(&pointer.span),
                    array.describe_type()
                ),
                &span,
            ));
        }
        self.associate_pointer(&name, &array, &target)
    }

    /// `allocate` gives a pointer a new array as its target.
    pub(super) fn allocate_pointer(&mut self, name: &Name, array: &Operand, bounds: &[Dim]) -> Result<()> {
        let (span, shape) = (self.span(), Operand { bounds: bounds.to_vec(), ..array.clone() });
        let (mut extents, model) = (shape.extents(&span)?, self.find_varying_selector(name, array));
        extents.extend(model.iter().flat_map(|selector| &selector.subscripts).map(|_| Expr::index(0)));
        let storage = self.create_array(get_base_name(name), array.get_numeric_element(&span)?.ty(), &extents);
        if let Some(selector) = model {
            self.variables.per_record_arrays.push((self.get_array_ref(&storage)?.variable, selector.variable));
        }
        self.associate_pointer(name, array, &Operand { bounds: shape.bounds, ..storage })
    }

    /// The selector of the pointer `array`, if that is a component of a record whose subscripts are not constant.
    /// One statement may then associate the pointers of several records.
    fn find_varying_selector(&self, name: &Name, array: &Operand) -> Option<Ref> {
        let selector = instantiate(&self.pointers.locals[name].selector, array.get_element()?.as_load()?);
        selector.as_load().filter(|load| load.subscripts.iter().any(|subscript| subscript.as_int().is_none())).cloned()
    }

    /// Stores the variable parts of `subscript` in the record of `selector`. The result reads them there, with
    /// placeholders for the axes of the records that start at `first_axis`.
    fn store_in_record(&mut self, subscript: &Expr, selector: &Ref, first_axis: usize) -> Expr {
        if has_axis(subscript) {
            let operands =
                subscript.operands().into_iter().map(|operand| self.store_in_record(operand, selector, first_axis));
            return subscript.with_operands(operands.collect());
        } else if subscript.as_int().is_some() || !subscript.ty().is_integer() {
            return subscript.clone();
        }
        let rank = selector.subscripts.len();
        let array = self.variables.add("target_subscript", VariableKind::Local, Type::I64, rank, &self.source.span);
        self.variables.per_record_arrays.push((array.clone(), selector.variable.clone()));
        self.emit_assignment(
            &Ref::element(array.clone(), selector.subscripts.clone()).load(Type::I64),
            subscript.clone(),
        );
        Ref::element(array, (first_axis..first_axis + rank).map(axis_placeholder)).load(Type::I64).cast(subscript.ty())
    }

    fn associate_pointer(&mut self, name: &Name, array: &Operand, target: &Operand) -> Result<()> {
        let (steps, target) = self.capture_steps(|this| {
            let target = this.snapshot_designator(target);
            let Some(selector) = this.find_varying_selector(name, array) else { return Ok(target) };
            Ok(target.map(|element, _| {
                let subscripts = element
                    .operands()
                    .into_iter()
                    .map(|operand| this.store_in_record(operand, &selector, array.rank()));
                element.with_operands(subscripts.collect())
            }))
        })?;
        let (pointer, snapshots) = (&self.pointers.locals[name], collect_written_variables(&steps));
        let element = array.get_element().and_then(Expr::as_load);
        let selector = element.map_or(pointer.selector.clone(), |element| instantiate(&pointer.selector, element));
        let number = pointer.associations.len();
        for (variable, element) in pair_components(array, &target, &self.source.span).unwrap_or_default() {
            self.pointers.locals[&variable].associations.push(Association { element, snapshots: snapshots.clone() });
        }
        self.steps.extend(steps);
        self.assign_bounds(array, &target.bounds)?;
        // The pointer has no storage, but its largest extents limit those of temporaries.
        self.reserve_storage(array, &target.bounds)?;
        self.set_association_status(array, target.get_allocation_status().cloned().unwrap_or(Expr::bool(true)));
        EXPRESSION_HEIGHT.check(number, &self.source.span)?;
        self.emit_assignment(&selector, create_integer(number as i64));
        Ok(())
    }
}
