//! Decides which variables of a procedure a region takes as arguments, and translates the region.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::body::ProcedureBody;
use super::liveness::Liveness;
use super::references::{Access, Reference};
use crate::diag::{Result, Span};
use crate::frontend::ast::{Statement, StatementKind, Symbol, TypeSpec};
use crate::frontend::limits::run_with_large_stack;
use crate::frontend::translate;
use crate::ir::{Kernel, Name, StatementRange};

/// What translation needs to know of a region. A variable of the procedure that neither `private_variables` nor
/// `value_arguments` names is an argument that the kernel may read and write.
pub struct RegionScope<'p> {
    pub range: StatementRange,
    pub statements: &'p [Statement],
    /// The first statement, or the directive that encloses it.
    pub first_line: &'p Span,
    /// Locals that are neither live-in nor live-out. They become temporaries of the kernel.
    pub private_variables: FxHashSet<Name>,
    /// Local scalars that are live-in and assigned, but not live-out. The kernel works on a copy.
    pub value_arguments: FxHashSet<Name>,
    /// Variables that the procedure assigns, so that array bounds which depend on them cannot be evaluated again.
    pub assigned_variables: FxHashSet<Name>,
    /// Dummy arguments that no statement of the procedure can change.
    pub constant_dummies: FxHashSet<Name>,
}

impl<'p> ProcedureBody<'p> {
    /// Translates the statements of `range`, which must have a single entry and a single exit.
    pub fn translate_region(&self, range: StatementRange) -> Result<Kernel> {
        let (scope, program, unit) = (self.compute_region_scope(range), self.program, self.unit);
        run_with_large_stack(|| translate::translate_region(program, unit, &scope))
    }

    /// Translates the whole procedure.
    pub fn translate_procedure(&self) -> Result<Kernel> {
        let (program, unit) = (self.program, self.unit);
        run_with_large_stack(|| translate::translate_procedure(program, unit))
    }

    fn list_references(&self) -> impl Iterator<Item = (usize, &Reference)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(index, node)| node.references.variables.iter().map(move |reference| (index, reference)))
    }

    fn compute_region_scope(&self, range: StatementRange) -> RegionScope<'p> {
        let (indices, may_repeat) = (self.get_indices(range), self.may_repeat(range));
        let liveness =
            self.liveness.get_or_init(|| Liveness::new(&self.nodes, &self.top_level, self.list_tracked_scalars()));
        let (inside, outside): (Vec<_>, Vec<_>) =
            self.list_references().partition(|(index, _)| indices.contains(index));
        let used_outside: FxHashSet<&Name> = outside.into_iter().map(|(_, reference)| &reference.name).collect();
        let shared_variables = self.list_shared_variables();
        let (mut private_variables, mut value_arguments) = (FxHashSet::default(), FxHashSet::default());
        for (_, Reference { name, access, .. }) in inside {
            if !liveness.is_tracked(name) {
                let is_unshared = self.is_automatic(name) && !shared_variables.contains(name);
                private_variables
                    .extend((is_unshared && !may_repeat && !used_outside.contains(name)).then(|| name.clone()));
            } else if liveness.is_live_out(name, range) {
                continue;
            } else if !liveness.is_live_in(name, range) {
                private_variables.insert(name.clone());
            } else if *access >= Access::Write {
                value_arguments.insert(name.clone());
            }
        }
        let definitions = self.list_references().filter(|(_, reference)| reference.access == Access::Define);
        let assigned_variables = definitions.map(|(_, reference)| reference.name.clone()).collect();
        let (first, last) = (&self.nodes[range.first], &self.nodes[range.last]);
        let statements = &first.siblings[first.positions.start..last.positions.end];
        let is_modified = |name: &Name| {
            shared_variables.contains(name)
                || self
                    .list_references()
                    .any(|(_, reference)| reference.name == *name && reference.access >= Access::Write)
        };
        let is_constant = |name: &&Name| {
            let symbol = self.get_unit().scope.symbols.get(*name);
            symbol.is_some_and(|symbol| !symbol.target && !symbol.pointer) && !is_modified(name)
        };
        let constant_dummies = self.get_unit().dummies.iter().filter(is_constant).cloned().collect();
        RegionScope {
            range,
            statements,
            first_line: first.first_line,
            private_variables,
            value_arguments,
            assigned_variables,
            constant_dummies,
        }
    }

    /// Whether `name` is a local variable whose value ends with the call, and that no pointer can reach.
    fn is_automatic(&self, name: &Name) -> bool {
        let unit = self.get_unit();
        let is_local = match self.program.resolve_symbol(self.unit, name) {
            Some((owner, Symbol { saved, initial, target, common, unsupported_attribute, .. })) => {
                owner == self.unit
                    && !saved
                    && !target
                    && initial.is_none()
                    && common.is_none()
                    && unsupported_attribute.is_none()
            }
            // An undeclared name in an internal procedure may be a variable of its host.
            None => !self.is_internal(),
        };
        is_local && !unit.scope.saves_all && !unit.dummies.contains(name) && unit.result.as_ref() != Some(name)
    }

    /// The variables that code other than the procedure's executable statements may access at any time.
    fn list_shared_variables(&self) -> FxHashSet<Name> {
        let loop_variables = self.list_references().filter_map(|(index, reference)| {
            let is_do_loop = matches!(self.nodes[index].kind, StatementKind::Do(..));
            (is_do_loop && reference.access == Access::Define).then_some(&reference.name)
        });
        let loop_variables: FxHashSet<&Name> = loop_variables.collect();
        let escaped = self.nodes.iter().flat_map(|node| &node.references.escaped_variables);
        let mut shared: FxHashSet<Name> = escaped.filter(|name| !loop_variables.contains(name)).cloned().collect();
        let scope = &self.get_unit().scope;
        for internal in scope.procedures.values().map(|id| &self.program.units[*id]) {
            let names = internal.referenced_names.keys().filter(|name| !internal.scope.declares(name));
            shared.extend(names.cloned());
        }
        for id in scope.procedures.values() {
            let internal = ProcedureBody::new(self.program, *id);
            let names = internal.list_references().map(|(_, reference)| &reference.name);
            shared.extend(names.filter(|name| !internal.get_unit().scope.declares(name)).cloned());
            // It may also use the statement functions and the namelist groups of its host.
            let definition_count = self.program.get_statement_functions(self.unit).len();
            let definitions = self.list_references().filter(|(index, _)| *index < definition_count);
            shared.extend(definitions.map(|(_, reference)| reference.name.clone()));
            shared.extend(scope.namelists.values().flatten().cloned());
        }
        shared
    }

    /// The automatic scalars of intrinsic type: those for which an assignment ends the lifetime of the old value.
    fn list_tracked_scalars(&self) -> IndexSet<Name> {
        let shared_variables = self.list_shared_variables();
        let is_intrinsic_scalar = |symbol: &Symbol| {
            let is_aggregate = matches!(symbol.ty, Some(TypeSpec::Derived(_) | TypeSpec::Character(_)));
            symbol.dimensions.is_empty() && !is_aggregate && !symbol.pointer && !symbol.allocatable
        };
        let names: IndexSet<&Name> = self.list_references().map(|(_, reference)| &reference.name).collect();
        let is_tracked = |name: &&Name| {
            self.is_automatic(name)
                && !shared_variables.contains(*name)
                && self.get_unit().scope.symbols.get(*name).is_none_or(is_intrinsic_scalar)
        };
        names.into_iter().filter(is_tracked).cloned().collect()
    }

    /// Whether the statement `index`, or one nested in it, accesses the elements of an array variable.
    pub fn accesses_array(&self, index: usize) -> bool {
        let references = self.nodes[index..self.nodes[index].end].iter().flat_map(|node| &node.references.variables);
        let mut accesses = references.filter(|reference| reference.access >= Access::Read);
        accesses.any(|reference| !self.list_host_arrays(reference).is_empty())
    }
}
