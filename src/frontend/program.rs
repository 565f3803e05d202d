//! The program units of a set of source files, and their translation to kernels.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ast::{Unit, UnitId, UnitKind};
use super::compiler::check_intrinsic_names;
use super::errors::invalid;
use super::limits::run_with_large_stack;
use super::source::{read_source, source_from_text};
use super::{form, parser, translate};
use crate::diag::{Error, ErrorKind, Result, SourceFile};
use crate::ir::{Kernel, Name, SourceOptions};

const INTRINSIC_MODULES: &str = include_str!("intrinsic_modules.f90");

/// The procedures and modules of a set of source files.
///
/// Only a procedure that becomes a kernel, and what it calls, has to be translatable.
///
/// ```
/// use fortile::frontend::{Program, SourceOptions};
///
/// let source = "
///     subroutine double(x, n)
///       real x(n)
///       x = 2*x
///     end";
/// let program = Program::parse(source, "double.f90", &SourceOptions::default())?;
/// assert_eq!(program.kernel("double")?.arguments().count(), 2);
/// # Ok::<(), fortile::Error>(())
/// ```
pub struct Program {
    pub(super) units: Vec<Unit>,
    /// Modules and external procedures.
    pub(super) globals: FxHashMap<Name, UnitId>,
    /// The names of all type-bound procedures.
    pub(super) bindings: FxHashSet<Name>,
    pub(super) options: SourceOptions,
    /// A transform script may name dead statements and variables, so they must be kept.
    pub(super) has_script: bool,
    sources: Vec<Arc<SourceFile>>,
    /// One for each file that `SourceOptions::recovers_from_syntax_errors` has skipped.
    pub(crate) file_errors: Vec<Error>,
}

impl Program {
    pub fn read(paths: &[impl AsRef<Path>], options: &SourceOptions) -> Result<Self> {
        Self::from_sources(paths.iter().map(read_source).collect::<Result<_>>()?, options)
    }

    /// Parses `text`. `filename` selects the source form and appears in diagnostics.
    pub fn parse(text: &str, filename: &str, options: &SourceOptions) -> Result<Self> {
        Self::from_sources(vec![source_from_text(text, filename)], options)
    }

    pub(crate) fn from_sources(sources: Vec<Arc<SourceFile>>, options: &SourceOptions) -> Result<Self> {
        run_with_large_stack(|| {
            let (mut units, mut has_script) = (vec![], options.open_parameters && !options.drops_unused);
            let (mut source_size, mut file_errors) = (form::SourceSize::default(), vec![]);
            for (file_index, file) in sources.iter().enumerate() {
                let statements = form::read_statements(file, options, &mut source_size)?;
                has_script |= statements.has_script;
                file_errors.extend(parser::parse(&statements.lines, file_index, options, &mut units)?);
            }
            let uses_intrinsic =
                |unit: &Unit| unit.scope.uses.iter().any(|use_statement| use_statement.module.starts_with("iso_"));
            if units.iter().any(uses_intrinsic) {
                let file = SourceFile::new("intrinsic_modules.f90", INTRINSIC_MODULES);
                parser::parse(
                    &form::read_statements(&file, &SourceOptions::default(), &mut source_size)?.lines,
                    sources.len(),
                    &Default::default(),
                    &mut units,
                )?;
            }
            let mut globals = FxHashMap::default();
            for (id, unit) in
                units.iter().enumerate().filter(|(_, unit)| unit.host.is_none() && unit.kind != UnitKind::Main)
            {
                let first = *globals.entry(unit.name.clone()).or_insert(id);
                if first != id && unit.file < sources.len() {
                    let error = invalid(format!("`{}` is defined twice", unit.name), &unit.span);
                    return Err(error.label(&units[first].span, "first here"));
                }
            }
            check_intrinsic_names(&units, &globals, &options.dialect)?;
            let types = units.iter().flat_map(|unit| unit.scope.types.values());
            let bindings = types.flat_map(|ty| &ty.bindings).map(|binding| binding.name.clone()).collect();
            Ok(Self { units, globals, bindings, options: options.clone(), has_script, sources, file_errors })
        })
    }

    /// The procedures that can become kernels. Those contained in a main program are candidates only if no others
    /// exist.
    fn list_kernel_candidates(&self) -> Vec<&Unit> {
        let contained_in = |kinds: &[Option<UnitKind>]| -> Vec<&Unit> {
            let host_kind = |unit: &Unit| unit.host.map(|host| self.units[host].kind);
            self.units.iter().filter(|unit| unit.is_procedure() && kinds.contains(&host_kind(unit))).collect()
        };
        let outer = contained_in(&[None, Some(UnitKind::Module)]);
        if outer.is_empty() { contained_in(&[Some(UnitKind::Main)]) } else { outer }
    }

    /// Like `read`, with the files reordered so that each follows those whose modules it uses.
    pub(crate) fn read_in_compile_order(paths: &[impl AsRef<Path>], options: &SourceOptions) -> Result<Self> {
        Self::from_sources(Self::read(paths, options)?.sources_in_compile_order(), options)
    }

    pub(crate) fn get_sources(&self) -> &[Arc<SourceFile>] {
        &self.sources
    }

    pub(crate) fn get_options(&self) -> &SourceOptions {
        &self.options
    }

    /// Every procedure of the files, internal ones too.
    pub(crate) fn list_procedure_units(&self) -> impl Iterator<Item = UnitId> {
        (0..self.units.len()).filter(|id| self.units[*id].is_procedure() && self.units[*id].file < self.sources.len())
    }

    /// The procedures of `procedure_names`.
    pub(crate) fn list_outer_procedures(&self) -> Vec<UnitId> {
        self.list_kernel_candidates().into_iter().filter_map(|unit| self.units.element_offset(unit)).collect()
    }

    /// The external and module procedures, in textual order.
    pub fn procedure_names(&self) -> Vec<Name> {
        self.list_kernel_candidates().iter().map(|unit| unit.name.clone()).collect()
    }

    /// The roots of the call graph. Calls from a main program are ignored.
    pub fn root_names(&self) -> Vec<Name> {
        let mut called: FxHashSet<&Name> = FxHashSet::default();
        let in_main = |unit: &Unit| unit.host.is_some_and(|host| self.units[host].kind == UnitKind::Main);
        let procedures = self.list_kernel_candidates();
        let includes_main_procedures = procedures.first().is_some_and(|unit| in_main(unit));
        for unit in self.units.iter().filter(|unit| unit.is_procedure() && (includes_main_procedures || !in_main(unit)))
        {
            let is_call = |name: &Name, is_applied: bool| match unit.scope.symbols.get(name) {
                Some(symbol) => symbol.external || (is_applied && symbol.dimensions.is_empty()),
                None => is_applied,
            };
            let callees =
                unit.referenced_names.iter().filter(|(name, applied)| **name != unit.name && is_call(name, **applied));
            called.extend(callees.map(|(name, _)| name));
        }
        for (local, remote) in
            self.units.iter().flat_map(|unit| &unit.scope.uses).flat_map(|use_statement| &use_statement.names)
        {
            called.extend(called.contains(local).then_some(remote));
        }
        let types = self.units.iter().flat_map(|unit| unit.scope.types.values());
        called.extend(types.flat_map(|ty| &ty.bindings).map(|binding| &binding.target));
        for (generic, specifics) in self.units.iter().flat_map(|unit| &unit.scope.generics) {
            let is_operator = generic.contains('(');
            called.extend((is_operator || called.contains(generic)).then_some(specifics).into_iter().flatten());
        }
        procedures.iter().filter(|unit| !called.contains(&unit.name)).map(|unit| unit.name.clone()).collect()
    }

    /// Translates procedure `name` with all calls inlined. `module::name` disambiguates procedures of the same name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let id = self.find_procedure(name)?;
        run_with_large_stack(|| translate::translate_procedure(self, id))
    }

    pub(crate) fn find_procedure(&self, name: &str) -> Result<UnitId> {
        let lowercase_name = name.to_ascii_lowercase();
        let qualify_name =
            |unit: &Unit| format!("{}::{}", unit.host.map_or("", |host| &self.units[host].name), unit.name);
        let matches_name =
            |unit: &Unit| unit.is_procedure() && (*unit.name == lowercase_name || qualify_name(unit) == lowercase_name);
        let is_internal =
            |id: &UnitId| self.units[*id].host.is_some_and(|host| self.units[host].kind != UnitKind::Module);
        let mut candidates: Vec<UnitId> = (0..self.units.len()).filter(|id| matches_name(&self.units[*id])).collect();
        if !candidates.iter().all(is_internal) {
            candidates.retain(|id| !is_internal(id));
        }
        match candidates[..] {
            [id] => Ok(id),
            [] => Err(Error::new(ErrorKind::Input, format!("there is no procedure named `{name}`"))
                .note(format!("the procedures are: {}", self.procedure_names().join(", ")))),
            _ => {
                let names: Vec<String> = candidates.iter().map(|id| qualify_name(&self.units[*id])).collect();
                let message = format!("several procedures are named `{name}`");
                Err(Error::new(ErrorKind::Input, message).note(format!("choose one of: {}", names.join(", "))))
            }
        }
    }

    /// The source files in topological order of their module dependencies.
    pub(super) fn sources_in_compile_order(&self) -> Vec<Arc<SourceFile>> {
        fn visit(
            file: usize,
            dependencies: &[Vec<usize>],
            visited: &mut FxHashSet<usize>,
            order: &mut IndexSet<usize>,
        ) {
            if file < dependencies.len() && visited.insert(file) {
                dependencies[file].iter().for_each(|dependency| visit(*dependency, dependencies, visited, order));
                order.insert(file);
            }
        }
        let mut dependencies = vec![vec![]; self.sources.len()];
        for unit in self.units.iter().filter(|unit| unit.file < self.sources.len()) {
            let modules = unit.scope.uses.iter().filter_map(|use_statement| self.globals.get(&use_statement.module));
            dependencies[unit.file].extend(modules.map(|module| self.units[*module].file));
        }
        let (mut visited, mut order) = (FxHashSet::default(), IndexSet::new());
        // A kernel imports the module variables of its callees, so files with modules come first.
        let module_files = self.units.iter().filter(|unit| unit.kind == UnitKind::Module).map(|unit| unit.file);
        module_files.chain(0..dependencies.len()).for_each(|file| visit(file, &dependencies, &mut visited, &mut order));
        order.into_iter().map(|file| self.sources[file].clone()).collect()
    }
}
