//! A region of a procedure as a kernel. The variables of the procedure that it shares become its arguments.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::Translator;
use super::operand::Operand;
use super::storage::{DataType, StorageContext};
use crate::diag::{Result, Span};
use crate::frontend::Program;
use crate::frontend::ast::{self, ExprKind, StatementKind, Symbol, UnitId, UnitKind};
use crate::frontend::errors::unsupported;
use crate::frontend::flow::{EmittedKernel, Step, VariableKind, collect_written_variables, get_base_name};
use crate::frontend::regions::{RegionScope, print_expression};
use crate::ir::{DeclaredBound, Entity, Intent, Interface, Name, Region, Role};

pub struct RegionState<'p> {
    scope: &'p RegionScope<'p>,
    /// The variables of the procedure and of its host procedure that are arguments, by their Fortran names.
    arguments: IndexMap<Name, (Operand, Symbol)>,
    declared_bounds: Vec<DeclaredBound>,
    /// The kernel variables that `translate_declared_bounds` read.
    bound_variables: FxHashSet<Name>,
}

impl<'p> RegionState<'p> {
    pub fn new(scope: &'p RegionScope<'p>) -> Self {
        Self { scope, arguments: IndexMap::new(), declared_bounds: vec![], bound_variables: FxHashSet::default() }
    }

    /// Replaces the dummies of the whole procedure in `interface` by the arguments of the region.
    pub fn complete_interface(
        self,
        interface: &mut Interface,
        program: &Program,
        unit: UnitId,
        emitted: &EmittedKernel,
    ) {
        let describe_argument = |(name, (operand, symbol)): (&Name, &(Operand, Symbol))| Entity {
            intent: get_intent(symbol),
            optional: symbol.optional,
            ..emitted.create_entity(name, operand, true)
        };
        (interface.result, interface.callable) = (None, false);
        interface.dummies = self.arguments.iter().map(describe_argument).collect();
        let mut hosts = program.list_hosts(unit).map(|host| &program.units[host]);
        if let Some(module) = hosts.find(|host| host.kind == UnitKind::Module) {
            interface.module = Some(module.name.clone());
        }
        interface.region = Some(Region { unit, statements: self.scope.range, declared_bounds: self.declared_bounds });
    }
}

/// Host statements may have assigned an `intent(out)` dummy before the region.
fn get_intent(symbol: &Symbol) -> Intent {
    if symbol.intent == Intent::In { Intent::In } else { Intent::InOut }
}

/// Whether `predicate` holds for any name in a bound. True for an expression of an unexpected form.
fn contains_name(bound: &ast::Expr, predicate: &impl Fn(&Name) -> bool) -> bool {
    match &bound.kind {
        ExprKind::Number(_) => false,
        ExprKind::Name(name) => predicate(name),
        ExprKind::Parenthesized(_)
        | ExprKind::Negate(_)
        | ExprKind::Component(..)
        | ExprKind::Binary(..)
        | ExprKind::Apply(..) => bound.kind.list_operands().any(|operand| contains_name(operand, predicate)),
        _ => true,
    }
}

impl<'p> Translator<'p> {
    pub(super) fn translate_region_body(&mut self, id: UnitId, scope: &'p RegionScope<'p>) -> Result<()> {
        let unit = &self.program.units[id];
        self.source.span = scope.first_line.clone();
        self.enter_root_procedure(id);
        for definition in self.program.get_statement_functions(id) {
            if let StatementKind::Assign(function, body) = &definition.kind {
                self.translate_assignment(function, body)?;
            }
        }
        self.activation.has_started = true;
        let (steps, ()) = self.capture_steps(|this| this.translate_with_directives(scope.statements, 0))?;
        let host_procedure = self.frames[self.frame]
            .host
            .filter(|_| unit.host.is_some_and(|host| self.program.units[host].is_procedure()));
        for frame in host_procedure.into_iter().chain([self.frame]) {
            self.steps.append(&mut self.frames[frame].entry);
        }
        self.steps.extend(steps);
        self.steps.push(Step::Label(self.activation.kernel_exit));
        let written_variables = collect_written_variables(&self.steps);
        let mut bound_variables = self.region.iter().flat_map(|region| &region.bound_variables);
        match bound_variables.find(|name| written_variables.contains(*name)) {
            Some(name) => {
                let feature =
                    format!("an assignment to `{}`, on which the bounds of an array depend,", get_base_name(name));
                Err(unsupported(feature, &self.source.span))
            }
            None => Ok(()),
        }
    }

    /// Creates the argument for a variable of the region's procedure or of its host procedure. `None` for a variable
    /// of another scope, and for one that is private to the region.
    pub(super) fn declare_region_argument(
        &mut self,
        name: &Name,
        ty: &DataType<'p>,
        symbol: &Symbol,
        use_span: &Span,
    ) -> Result<Option<Operand>> {
        let (root, root_frame) = self.calls[0];
        let (Some(region), Some(owner)) = (&self.region, self.frames[self.frame].unit) else { return Ok(None) };
        let (scope, is_root) = (region.scope, self.frame == root_frame);
        let is_host = self.frames[root_frame].host == Some(self.frame) && self.program.units[owner].is_procedure();
        if symbol.parameter || !(is_root || is_host) {
            return Ok(None);
        }
        if is_host && self.program.resolve_name(root, name) != self.program.resolve_name(owner, name) {
            return Err(unsupported(format!("`{name}`, a hidden variable of the host procedure,"), use_span));
        }
        let mut symbol = symbol.clone();
        let is_assigned = |bound: &ast::Expr| contains_name(bound, &|name| scope.assigned_variables.contains(name));
        let upper_bounds: Vec<_> = symbol.dimensions.iter().map(|dimension| dimension.split_bounds()[1]).collect();
        let takes_runtime_shape =
            upper_bounds.iter().all(Option::is_some) && upper_bounds.into_iter().flatten().any(is_assigned);
        if takes_runtime_shape {
            for dimension in &mut symbol.dimensions {
                let lower = dimension.split_bounds()[0].cloned();
                *dimension = ast::Expr::new(ExprKind::Range([lower, None, None]), dimension.span.clone());
            }
        }
        self.record_declared_bounds(name, &symbol, owner)?;
        if is_root && scope.private_variables.contains(name) && !takes_runtime_shape {
            return Ok(None);
        }
        let operand = self.create_variable(
            &StorageContext::new(name, VariableKind::Argument(Role::Argument(get_intent(&symbol)))),
            ty,
            &symbol,
        )?;
        if let Some(region) = &mut self.region {
            region.arguments.insert(name.clone(), (operand.clone(), symbol));
        }
        match is_root && scope.value_arguments.contains(name) {
            true => self.create_copy(name, &operand).map(Some),
            false => Ok(Some(operand)),
        }
    }

    /// The bounds of an array are fixed on entry to its procedure, but the kernel evaluates them on entry to the
    /// region. Records those whose value may have changed in between, so that each call tests them.
    fn record_declared_bounds(&mut self, array: &Name, symbol: &Symbol, owner: UnitId) -> Result<()> {
        let (program, is_root) = (self.program, owner == self.calls[0].0);
        let constant_dummies = self.region.as_ref().filter(|_| is_root).map(|region| &region.scope.constant_dummies);
        let may_change = |name: &Name| {
            if constant_dummies.is_some_and(|dummies| dummies.contains(name)) {
                return false;
            }
            let declaration = program.resolve_symbol(owner, name).map(|(_, symbol)| symbol);
            let is_constant = |symbol: &Symbol| symbol.parameter || (symbol.intent == Intent::In && !symbol.pointer);
            !declaration.map_or(matches!(&**name, "size" | "lbound" | "ubound" | "max" | "min"), is_constant)
        };
        for (axis, dimension) in (1..).zip(&symbol.dimensions) {
            for (is_upper, bound) in [false, true].into_iter().zip(dimension.split_bounds()) {
                let Some(bound) = bound.filter(|bound| contains_name(bound, &may_change)) else { continue };
                let (steps, value) = self.capture_steps(|this| this.translate_index(bound))?;
                if steps.is_empty() && value.as_int().is_some() {
                    continue;
                }
                let expression = print_expression(bound).filter(|_| steps.is_empty());
                let expression =
                    expression.ok_or_else(|| unsupported(format!("this bound of `{array}`"), &bound.span))?;
                if let Some(region) = &mut self.region {
                    region.bound_variables.extend(value.loads().into_iter().map(|load| load.variable.clone()));
                    region.declared_bounds.push(DeclaredBound { array: array.clone(), axis, is_upper, expression });
                }
            }
        }
        Ok(())
    }
}
