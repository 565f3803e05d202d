//! Checks each kernel by itself, and then assembles the accepted ones into a library.

use std::sync::Arc;

use super::artifact::Library;
use super::procedure::{Procedure, banner};
use super::splice::{self, Edit};
use super::summary::CallSummary;
use super::{c_source, dispatch, fallback, fortran_flags, memory_order, reallocation, saved, synchronize};
use crate::codegen::Target;
use crate::codegen::names::Names;
use crate::diag::{Error, ErrorKind, Result, SourceFile};
use crate::frontend::{Program, SourceMap, Synchronization, UnitId};
use crate::ir::{Entity, EntityType, Interface, Kernel, Name, SourceForm};
use crate::lower::Plan;

/// Global names of the support code that a library's name could spell.
const RESERVED_NAMES: [&str; 4] =
    ["fortile_internal", "fortile_update_host", "fortile_update_device", "fortile_device_pointer"];
/// Leaves space for the prefix in the name of a Fortran module.
const MAX_NAME_LENGTH: usize = 48;

/// Letters, digits and underscores, for a part of a file's or a symbol's name.
fn sanitize_name(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .take(MAX_NAME_LENGTH)
        .collect()
}

impl Library {
    /// `built` holds each kernel with its plan. The sources that the kernels came from go into the library whole.
    pub fn new(name: &str, built: &[(Kernel, Plan)], target: Target) -> Result<Self> {
        let program = LibraryBuilder::parse_sources(built.iter().map(|(kernel, _)| kernel))?;
        let builder = LibraryBuilder::new(name, &program, target)?;
        let components =
            built.iter().map(|(kernel, plan)| builder.prepare_component(kernel.clone(), plan.clone(), None));
        builder.finish(&components.collect::<Result<Vec<_>>>()?, &[])
    }
}

/// Labels of generated statements count down from here, so that none collides with one of `dispatch::create_procedure_edits`.
const MAX_LABEL: u32 = 99_999;

pub struct LibraryBuilder<'a> {
    /// `fortile_NAME`.
    name: String,
    program: &'a Program,
    outline: SourceMap,
    target: Target,
}

/// A kernel that the library can hold.
pub struct Component {
    pub kernel: Kernel,
    pub plan: Plan,
    /// When a call runs the original statements instead.
    pub fallback_conditions: Vec<String>,
    summary: CallSummary,
}

/// The edits of one file.
type FileEdits = (usize, Vec<Edit>);

impl<'a> LibraryBuilder<'a> {
    /// The files of `program` go into the library whole. They must be in an order in which they compile.
    pub fn new(name: &str, program: &'a Program, target: Target) -> Result<Self> {
        let name = format!("fortile_{}", sanitize_name(name));
        check_global_name(&name)?;
        Ok(Self {
            name,
            program,
            outline: SourceMap::from_sources(program.get_sources(), program.get_options())?,
            target,
        })
    }

    /// Parses the files that `kernels` were translated from.
    pub fn parse_sources<'k>(kernels: impl Iterator<Item = &'k Kernel>) -> Result<Program> {
        let calls: Vec<&Interface> =
            kernels.flat_map(|kernel| &kernel.interface).flat_map(|interface| interface.list_calls()).collect();
        let options = calls.first().map(|call| call.options.clone()).unwrap_or_default();
        let mut sources: Vec<Arc<SourceFile>> = vec![];
        for source in calls.iter().flat_map(|call| &call.sources) {
            if !sources.iter().any(|existing| Arc::ptr_eq(existing, source) || existing.text() == source.text()) {
                sources.push(source.clone());
            }
        }
        Program::from_sources(sources, &options)
    }

    /// Fails if any part of the library cannot be generated for `kernel`. `original` is the kernel before any
    /// transform. Without it, the procedure is translated again.
    pub fn prepare_component(&self, kernel: Kernel, plan: Plan, original: Option<&Kernel>) -> Result<Component> {
        memory_order::require_fortran_layout(&kernel)?;
        let plan = reallocation::prepend_tests(&kernel, plan);
        let mut component = Component { kernel, plan, fallback_conditions: vec![], summary: CallSummary::default() };
        if let Some(interface) =
            component.kernel.interface.as_deref().filter(|interface| interface.composition.is_none())
        {
            let qualified_name = format!("{}::{}", interface.container().unwrap_or(""), interface.procedure);
            let original =
                original.map_or_else(|| self.program.kernel(&qualified_name), |original| Ok(original.clone()))?;
            component.summary = CallSummary::compute(&original, &component.kernel, &component.plan);
        }
        let procedure = self.describe_procedure(&component, &mut Names::default());
        check_global_name(&procedure.symbol)?;
        procedure.check_common_blocks()?;
        c_source::generate_files(&procedure, self.target)?;
        if let Some(interface) = procedure.interface {
            let (_, conditions) = self.splice_procedure(&procedure, interface, MAX_LABEL)?;
            component.fallback_conditions =
                fallback::describe_conditions(&procedure, &component.kernel, conditions, self.target);
        }
        Ok(component)
    }

    /// Each of `synchronizations` applies to the procedure whose index it is paired with.
    pub fn finish(&self, components: &[Component], synchronizations: &[(UnitId, Synchronization)]) -> Result<Library> {
        let mut library = Library {
            name: self.name.clone(),
            files: vec![],
            procedure_locations: vec![],
            included: self.outline.included.clone(),
            environment: fortran_flags::list_environment(self.program.get_options()),
        };
        let mut names = Names::default();
        let procedures: Vec<Procedure> =
            components.iter().map(|component| self.describe_procedure(component, &mut names)).collect();
        library.add_device_code(&procedures, self.target)?;
        library.add_interfaces(&procedures)?;
        let edits = self.collect_edits(&procedures, synchronizations)?;
        for (index, (file, edits)) in self.outline.files.iter().zip(edits).enumerate() {
            let extension = if file.form == SourceForm::Fixed { "f" } else { "f90" };
            let file_name = format!("{}-{}-{}.{extension}", self.name, index + 1, sanitize_name(&file.stem));
            for (unit, span) in self.outline.list_procedure_headers(index) {
                let earlier_edits = edits.iter().filter(|(range, _)| range.start < span.range().start);
                let inserted_line_count: usize = earlier_edits.map(|(_, text)| text.matches('\n').count()).sum();
                // The banner is one more line.
                let first_line = span.line().unwrap_or_default() + inserted_line_count + 1;
                library.procedure_locations.push((file_name.clone(), first_line, unit));
            }
            library.files.push((file_name, format!("! {}\n{}", banner(), splice::apply(file.text.text(), edits))));
        }
        library.add_makefile(self.target, self.program.get_options());
        Ok(library)
    }

    fn describe_procedure<'c>(&self, component: &'c Component, names: &mut Names) -> Procedure<'c> {
        let Component { kernel, plan, summary, .. } = component;
        let interface = kernel.interface.as_deref().filter(|interface| interface.composition.is_none());
        let is_region = interface.is_some_and(|interface| interface.region.is_some());
        let title = interface.filter(|_| !is_region).map_or(&plan.name, |interface| &interface.procedure).to_string();
        let glue = names.fresh(&sanitize_name(&title));
        let symbol = format!("{}_{glue}", self.name);
        let statements = kernel.statements();
        // The original statements of a region execute a `stop` that follows a write, as they do input/output.
        let mut after_first_write = statements.iter().skip_while(|cursor| {
            cursor.loops().next().is_none()
                && cursor.statement.target().is_none_or(|target| !kernel.variables[&target.variable].is_argument())
        });
        let restarts = statements.iter().any(|cursor| cursor.statement.stops_at_io())
            || reallocation::depends_on_data(kernel, plan)
            || (is_region && after_first_write.any(|cursor| cursor.statement.target().is_none()));
        Procedure { plan, interface, span: kernel.span.clone(), title, symbol, glue, summary, restarts }
    }

    /// The edits that call the device, and the conditions of the binding. A region jumps to a label up to `label`.
    fn splice_procedure(
        &self,
        procedure: &Procedure,
        interface: &Interface,
        label: u32,
    ) -> Result<(FileEdits, Vec<String>)> {
        let body = match &interface.region {
            Some(region) => Some(self.outline.get_body(region.unit)),
            None => self.outline.find_top_level_body(interface.container(), &interface.procedure),
        };
        let body = body.ok_or_else(|| procedure.create_error("it is internal to another procedure"))?;
        let mut modules = interface.module_variables.iter().map(|variable| &variable.module);
        if let Some(module) = modules.find(|module| self.outline.is_defined_after(module, &body)) {
            return Err(
                procedure.create_error(format!("a callee uses the module `{module}`, which is compiled after it"))
            );
        }
        for entity in interface.entities() {
            if let Some(component) = self.find_private_component(entity, interface.module.as_deref()) {
                return Err(
                    procedure.create_error(format!("the component `{component}` of `{}` is private", entity.name))
                );
            }
        }
        let binding = procedure.create_binding(interface, &self.outline, &body, &self.name)?;
        let file = &self.outline.files[body.file];
        let edits = match &interface.region {
            Some(region) => {
                let location = self.outline.locate_statements(region.unit, region.statements);
                dispatch::create_region_edits(file, &location, &binding, label)
            }
            None => dispatch::create_procedure_edits(file.text.text(), file.form, &body, &binding)
                .ok_or_else(|| procedure.create_error("it splits a `return`, or uses every label below 100"))?,
        };
        Ok(((body.file, edits), fallback::list_binding_conditions(&binding)))
    }

    /// A component of `entity` that the kernel takes, and that a procedure of `own_module` cannot name.
    fn find_private_component<'e>(&self, entity: &'e Entity, own_module: Option<&str>) -> Option<&'e Name> {
        let EntityType::Derived { name, module, components } = &entity.ty else { return None };
        let mut passed =
            components.iter().filter(|component| component.leaves().iter().any(|leaf| leaf.variable.is_some()));
        passed.find_map(|component| {
            let owner =
                module.as_ref().and_then(|module| self.program.find_private_owner(module, name, &component.name));
            match owner.is_some_and(|owner| Some(&**owner) != own_module) {
                true => Some(&component.name),
                false => self.find_private_component(component, own_module),
            }
        })
    }

    /// The edits of each file. Those at one offset stand in the order in which they have to run.
    fn collect_edits(
        &self,
        procedures: &[Procedure],
        synchronizations: &[(UnitId, Synchronization)],
    ) -> Result<Vec<Vec<Edit>>> {
        let mut edits = saved::create_edits(&self.name, procedures, &self.outline)?;
        let is_in_source =
            |label: &u32| self.outline.files.iter().any(|file| file.text.text().contains(&label.to_string()));
        let mut labels = (1..=MAX_LABEL).rev().filter(|label| !is_in_source(label));
        let mut whole_procedures = vec![];
        for (procedure, interface) in procedures.iter().filter_map(|procedure| Some((procedure, procedure.interface?)))
        {
            if interface.region.is_none() {
                let key = (interface.container(), &interface.procedure);
                if whole_procedures.contains(&key) {
                    return Err(Error::new(ErrorKind::Input, format!("`{}` is to be built twice", procedure.title)));
                }
                whole_procedures.push(key);
            }
            let label = labels.next().ok_or_else(|| procedure.create_error("its files use every statement label"))?;
            let ((file, file_edits), _) = self.splice_procedure(procedure, interface, label)?;
            edits[file].extend(file_edits);
        }
        for (unit, synchronization) in synchronizations {
            let location = self.outline.locate_statements(*unit, synchronization.statements);
            let file = &self.outline.files[location.file];
            edits[location.file].extend(synchronize::create_edits(file, &location, synchronization));
        }
        Ok(edits)
    }
}

fn check_global_name(name: &str) -> Result<()> {
    if RESERVED_NAMES.contains(&name) {
        let error = Error::new(ErrorKind::Unsupported, format!("the support code has the name `{name}`"));
        return Err(error.note("choose another with --name"));
    }
    Ok(())
}
