//! Name resolution on the syntax tree: local, use and host association, and implicit typing. Region analysis calls it
//! directly, and translation maps its results to frames.

use rustc_hash::FxHashSet;

use super::Program;
use super::ast::{DerivedType, ExprKind, Scope, Statement, StatementKind, Symbol, TypeSpec, UnitId, UnitKind};
use super::errors::{missing_module_error, unsupported};
use super::limits::TYPE_DEPTH;
use crate::diag::{Result, Span};
use crate::ir::Name;

/// The unit that declares a name, and the name's spelling in that unit.
type Declaration = (UnitId, Name);

impl Program {
    /// `unit` and the units that contain it, innermost first.
    pub(super) fn list_hosts(&self, unit: UnitId) -> impl Iterator<Item = UnitId> {
        std::iter::successors(Some(unit), |unit| self.units[*unit].host)
    }

    fn find_module(&self, name: &str) -> Option<UnitId> {
        self.globals.get(name).copied().filter(|id| self.units[*id].kind == UnitKind::Module)
    }

    pub(super) fn find_external_procedure(&self, name: &str) -> Option<UnitId> {
        self.globals.get(name).copied().filter(|id| self.units[*id].is_procedure())
    }

    /// The modules from which `scope` may import `name`, directly or indirectly, in depth-first order. Each has the
    /// spelling of `name` in that module. Skips the entries of `visited`, and adds the others to it.
    pub(super) fn list_use_associations<'a>(
        &'a self,
        scope: &'a Scope,
        name: &'a Name,
        visited: &'a mut FxHashSet<Declaration>,
    ) -> impl Iterator<Item = Declaration> {
        let (mut stack, mut importer) = (vec![], Some((scope, name)));
        std::iter::from_fn(move || {
            let (scope, name) = importer.take()?;
            let first_index = stack.len();
            stack.extend(scope.list_imports(name).filter_map(|(module_name, remote_name)| {
                let module = self.find_module(module_name)?;
                self.units[module].scope.exports(remote_name).then_some((module, remote_name))
            }));
            stack[first_index..].reverse();
            loop {
                let (module, remote_name) = stack.pop()?;
                if visited.insert((module, remote_name.clone())) {
                    importer = Some((&self.units[module].scope, remote_name));
                    return Some((module, remote_name.clone()));
                }
            }
        })
    }

    /// Every declaration of `name` that local, use or host association makes visible in `unit`, nearest first.
    fn list_declarations(&self, unit: UnitId, name: &Name) -> Vec<Declaration> {
        let (mut candidates, mut visited) = (vec![], FxHashSet::default());
        for host in self.list_hosts(unit) {
            if visited.insert((host, name.clone())) {
                candidates.push((host, name.clone()));
                candidates.extend(self.list_use_associations(&self.units[host].scope, name, &mut visited));
            }
        }
        candidates.retain(|(owner, name)| {
            let scope = &self.units[*owner].scope;
            scope.declares(name) || scope.namelists.contains_key(name)
        });
        candidates
    }

    pub(super) fn resolve_name(&self, unit: UnitId, name: &Name) -> Option<Declaration> {
        self.list_declarations(unit, name).into_iter().next()
    }

    /// The symbol of a variable, constant or external procedure, with the unit that declares it.
    pub(super) fn resolve_symbol(&self, unit: UnitId, name: &Name) -> Option<(UnitId, &Symbol)> {
        let (owner, name) = self.resolve_name(unit, name)?;
        Some((owner, self.units[owner].scope.symbols.get(&name)?))
    }

    fn resolve_type(&self, unit: UnitId, name: &Name) -> Option<(UnitId, &DerivedType)> {
        let mut declarations = self.list_declarations(unit, name).into_iter();
        declarations.find_map(|(owner, name)| Some((owner, self.units[owner].scope.types.get(&name)?)))
    }

    /// The type `name` and those that it extends, each with the unit that defines it.
    pub(super) fn list_type_and_parents(&self, unit: UnitId, name: &Name) -> Vec<(UnitId, &DerivedType)> {
        let types = std::iter::successors(self.resolve_type(unit, name), |(owner, definition)| {
            self.resolve_type(*owner, definition.parent.as_ref()?)
        });
        types.take(TYPE_DEPTH.max).collect()
    }

    /// The module to which `component` is private, if it is. `type_name` is a type of `module`.
    pub(crate) fn find_private_owner(&self, module: &Name, type_name: &Name, component: &Name) -> Option<&Name> {
        let mut types = self.list_type_and_parents(*self.globals.get(module)?, type_name).into_iter();
        let (owner, definition) =
            types.find(|(_, definition)| definition.components.symbols.contains_key(component))?;
        (!definition.components.exports(component)).then_some(&self.units[owner].name)
    }

    pub(super) fn resolve_namelist(&self, unit: UnitId, name: &Name) -> Option<&[Name]> {
        let (owner, name) = self.resolve_name(unit, name)?;
        self.units[owner].scope.namelists.get(&name).map(Vec::as_slice)
    }

    pub(super) fn is_array(&self, unit: UnitId, name: &Name) -> bool {
        self.resolve_symbol(unit, name).is_some_and(|(_, symbol)| !symbol.dimensions.is_empty())
    }

    /// The procedures of this program that a call of `name` may reach: several if `name` is generic.
    pub(super) fn resolve_procedures(&self, unit: UnitId, name: &Name) -> Vec<UnitId> {
        let mut procedures = Vec::from_iter(self.resolve_specific(unit, name));
        for (owner, generic) in self.list_declarations(unit, name) {
            let specifics = self.units[owner].scope.generics.get(&generic).into_iter().flatten();
            procedures.extend(specifics.filter_map(|specific| self.resolve_specific(owner, specific)));
        }
        procedures
    }

    fn resolve_specific(&self, unit: UnitId, name: &Name) -> Option<UnitId> {
        let Some((owner, name)) = self.resolve_name(unit, name) else { return self.find_external_procedure(name) };
        let owner = &self.units[owner];
        let is_external = !owner.dummies.contains(&name) && owner.scope.symbols.contains_key(&name);
        owner
            .scope
            .procedures
            .get(&name)
            .copied()
            .or_else(|| self.find_external_procedure(&name).filter(|_| is_external))
    }

    /// The procedures that any derived type binds to `name`.
    pub(super) fn resolve_bindings(&self, name: &Name) -> Vec<UnitId> {
        let (mut procedures, mut pending, mut visited) = (vec![], vec![name], FxHashSet::default());
        while let Some(name) = pending.pop() {
            if !visited.insert(name) {
                continue;
            }
            for (id, unit) in self.units.iter().enumerate() {
                let bindings = unit.scope.types.values().flat_map(|definition| &definition.bindings);
                for binding in bindings.filter(|binding| binding.name == *name) {
                    match binding.is_generic {
                        true => pending.push(&binding.target),
                        false => procedures.extend(self.resolve_specific(id, &binding.target)),
                    }
                }
            }
        }
        procedures.sort_unstable();
        procedures
    }

    /// The statement functions of `unit`: its leading statements of the form `f(x) = ...`, where `f` is no array.
    pub(super) fn get_statement_functions(&self, unit: UnitId) -> &[Statement] {
        let is_definition = |statement: &&Statement| {
            let StatementKind::Assign(target, _) = &statement.kind else { return false };
            let ExprKind::Apply(function, dummies) = &target.kind else { return false };
            let is_imported = |name: &Name| {
                let mut uses = self.list_hosts(unit).flat_map(|host| &self.units[host].scope.uses);
                self.resolve_name(unit, name).is_none()
                    && uses.any(|use_statement| use_statement.names.iter().any(|(local_name, _)| local_name == name))
            };
            function.as_name().is_some_and(|name| !self.is_array(unit, name) && !is_imported(name))
                && dummies.iter().all(|dummy| dummy.value.as_name().is_some())
        };
        let body = &self.units[unit].body;
        // A `format` statement, which is parsed as `continue`, may appear among the definitions.
        let is_format = |statement: &Statement| statement.span.text().to_ascii_lowercase().starts_with("format");
        let prefix = body.iter().take_while(|statement| is_definition(statement) || is_format(statement));
        let last = prefix.enumerate().filter(|(_, statement)| is_definition(statement)).last();
        &body[..last.map_or(0, |(index, _)| index + 1)]
    }

    /// Fails if one of `scopes` may import `name` from a module whose source is not among the input files.
    pub(super) fn check_missing_modules<'a>(
        &'a self,
        mut scopes: Vec<&'a Scope>,
        name: &str,
        span: &Span,
    ) -> Result<()> {
        let mut seen = FxHashSet::default();
        while let Some(scope) = scopes.pop() {
            for use_statement in scope.uses.iter().filter(|use_statement| {
                !use_statement.only || use_statement.names.iter().any(|(local, _)| **local == *name)
            }) {
                let Some(module) = self.find_module(&use_statement.module) else {
                    // The MPI standard reserves these prefixes for its names, and Open MPI adds the last.
                    let is_mpi_name = ["mpi", "pmpi", "ompi"].iter().any(|prefix| name.starts_with(prefix));
                    if matches!(&*use_statement.module, "mpi" | "mpi_f08")
                        && use_statement.names.is_empty()
                        && !is_mpi_name
                    {
                        continue;
                    }
                    // The names in the compiler's OpenMP modules have known prefixes.
                    if matches!(&*use_statement.module, "omp_lib" | "omp_lib_kinds") {
                        if name.starts_with("omp_") || name.starts_with("openmp_") {
                            return Err(unsupported(
                                format!("`{name}` of the module `{}`", use_statement.module),
                                span,
                            ));
                        }
                        continue;
                    }
                    return Err(missing_module_error(use_statement).label(span, format!("`{name}` may come from it")));
                };
                scopes.extend(seen.insert(module).then_some(&self.units[module].scope));
            }
        }
        Ok(())
    }

    /// The implicit type of `name` by its first letter. `scopes` are the enclosing scopes, innermost first.
    pub(super) fn get_implicit_type<'a>(
        &self,
        scopes: impl Iterator<Item = &'a Scope>,
        name: &str,
    ) -> Option<TypeSpec> {
        let letter = *name.as_bytes().first()?;
        for scope in scopes {
            let rule = scope.implicit.iter().find(|(letters, _)| letters.contains(&letter));
            if rule.is_some() || scope.implicit_none {
                return rule.map(|(_, ty)| ty.clone());
            }
        }
        if self.options.dialect.implicit_none {
            return None;
        }
        Some(if (b'i'..=b'n').contains(&letter) { TypeSpec::Integer(None) } else { TypeSpec::Real(None) })
    }
}
