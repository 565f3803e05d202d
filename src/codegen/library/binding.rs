//! The statements that pass the variables of a Fortran procedure to its device code.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::procedure::Procedure;
use super::saved;
use super::splice::wrap_in_conditions;
use crate::diag::Result;
use crate::frontend::spelling::{format_parenthesized, format_type};
use crate::frontend::{Body, SourceMap};
use crate::ir::{AllocationStatus, Entity, EntityShape, EntityType, Interface, Name, Role, TextProperty};
use crate::lower::Argument;

/// Statements that pass a procedure's variables to the device code.
#[derive(Default)]
pub struct Binding {
    pub declarations: Vec<String>,
    /// To run before the conditions are tested.
    pub preparation: Vec<String>,
    pub before: Vec<String>,
    /// The arguments after the stage.
    pub arguments: Vec<String>,
    /// To run after the device has produced the results.
    pub after: Vec<String>,
    /// The preconditions of the kernel. Each is tested only if those before it hold.
    pub conditions: Vec<String>,
    /// To run before and after the original when a condition fails.
    pub fallback_transfers: [Vec<String>; 2],
    /// The compiler saves every variable that is not declared `automatic`.
    pub saves_locals: bool,
}

struct Binder<'a> {
    procedure: &'a Procedure<'a>,
    binding: Binding,
    /// The Fortran expression for each kernel argument.
    actuals: FxHashMap<Name, String>,
    /// For each kernel array, its extents as Fortran expressions of kind 8.
    extents: FxHashMap<Name, Vec<String>>,
    imports: Vec<String>,
    counter_count: usize,
    /// The outermost arrays of records whose components are gathered.
    record_arrays: IndexSet<String>,
    /// The module variables, under the names that they have here.
    globals: Vec<(String, Entity)>,
}

/// An array of derived type around a component: its designator and its rank.
type EnclosingArrays<'a> = &'a [(String, usize)];

impl Procedure<'_> {
    pub(super) fn create_binding(
        &self,
        interface: &Interface,
        outline: &SourceMap,
        body: &Body,
        module: &str,
    ) -> Result<Binding> {
        let imports = vec![format!("use {module}, only: ft_call => {}", self.glue)];
        let mut binder = Binder {
            procedure: self,
            binding: Binding { saves_locals: interface.options.dialect.saves_locals, ..Binding::default() },
            actuals: FxHashMap::default(),
            extents: FxHashMap::default(),
            imports,
            counter_count: 0,
            record_arrays: IndexSet::new(),
            globals: vec![],
        };
        if let Some((entity, name)) = interface.result.as_ref().zip(body.result) {
            binder.bind_entity(entity, name, &[])?;
        }
        for entity in &interface.dummies {
            binder.bind_entity(entity, &entity.name, &[])?;
        }
        for (index, variable) in interface.module_variables.iter().enumerate() {
            let (defining_module, name) = (&variable.module, &variable.entity.name);
            let is_same_module = interface.container() == Some(defining_module);
            if if is_same_module { body.shadows_name(name) } else { outline.is_private(defining_module, name) } {
                return Err(self.create_error(format!(
                    "the variable `{name}` of the module `{defining_module}` is not visible in it"
                )));
            }
            let local = if is_same_module { name.to_string() } else { format!("ft_global{index}") };
            binder.imports.extend((!is_same_module).then(|| format!("use {defining_module}, only: {local} => {name}")));
            binder.bind_entity(&variable.entity, &local, &[])?;
            binder.globals.push((local, variable.entity.clone()));
        }
        for storage in self.list_saved_storage()? {
            let (pointer, initializer) = (&storage.pointer, storage.get_initializer_name());
            binder.imports.push(format!("use {}, only: {pointer}, {initializer}", saved::get_module_name(module)));
            binder.binding.preparation.push(format!("call {initializer}"));
            binder.actuals.insert(storage.argument.clone(), storage.pointer);
        }
        binder.add_preconditions(interface, outline);
        binder.finish()
    }
}

impl Binder<'_> {
    /// Calls an intrinsic, or a procedure of the support code, under a name that no variable shadows.
    fn format_call(&mut self, function: &str, arguments: impl std::fmt::Display) -> String {
        let import = format!("use fortile_internal, only: ft_{function} => {function}");
        if !self.imports.contains(&import) {
            self.imports.push(import);
        }
        format!("ft_{function}({arguments})")
    }

    /// The test of whether an allocatable array is allocated, or a pointer associated.
    fn format_status(&mut self, entity: &Entity, designator: &str) -> Option<String> {
        let EntityShape::Deferred { pointer, .. } = entity.shape else { return None };
        Some(self.format_call(if pointer { "associated" } else { "allocated" }, designator))
    }

    /// `value`, or -1 for an array that is not allocated.
    fn format_if_allocated(&mut self, entity: &Entity, designator: &str, value: String) -> String {
        let Some(test) = self.format_status(entity, designator) else { return value };
        self.format_call("merge", format!("{value}, -1_8, {test}"))
    }

    /// Passes the hidden arguments of a string.
    fn bind_text_properties(&mut self, entity: &Entity, designator: &str) {
        for (name, property) in &entity.text_usage.properties {
            let value = match property {
                TextProperty::Code(position) => {
                    self.format_call("find_code", format!("{designator}, {position}_8, {position}_8"))
                }
                TextProperty::NextNonBlank(position) => {
                    let length = self.format_call("len", format!("{designator}, 8"));
                    self.format_call("find_code", format!("{designator}, {}_8, {length}", position + 1))
                }
                TextProperty::Length => self.format_call("len", designator),
                TextProperty::TrimmedLength => self.format_call("len_trim", designator),
            };
            self.bind_integer(name, value);
        }
    }

    fn bind_entity(&mut self, entity: &Entity, designator: &str, enclosing: EnclosingArrays) -> Result<()> {
        let (rank, is_assumed) = (entity.rank(), matches!(entity.shape, EntityShape::AssumedSize { .. }));
        if !entity.is_used() {
            return Ok(());
        }
        if let EntityShape::Deferred { lower_bounds, status, .. } = &entity.shape {
            if !enclosing.is_empty() {
                return Err(self
                    .procedure
                    .create_error(format!("`{}` is allocated in each element of an array", entity.name)));
            }
            if *status != AllocationStatus::Unused
                && let Some(test) = self.format_status(entity, designator)
            {
                match status {
                    AllocationStatus::Argument(name) => {
                        let actual = self.format_call("logical", format!("{test}, 4"));
                        self.actuals.insert(name.clone(), actual);
                    }
                    _ => self.binding.conditions.push(test),
                }
            }
            for (axis, name) in (1..).zip(lower_bounds) {
                let bound = self.format_call("lbound", format!("{designator}, {axis}, 8"));
                let bound = self.format_if_allocated(entity, designator, bound);
                self.bind_integer(name, bound);
            }
        }
        let EntityType::Derived { components, .. } = &entity.ty else {
            return self.bind_leaf(entity, designator, enclosing);
        };
        if is_assumed {
            return Err(self
                .procedure
                .create_error(format!("`{}` is an assumed-size array of a derived type", entity.name)));
        }
        let first: usize = enclosing.iter().map(|(_, rank)| rank).sum();
        let element =
            format!("{designator}{}", format_parenthesized((first..first + rank).map(|axis| format!("ft_i{axis}"))));
        let mut enclosing = enclosing.to_vec();
        enclosing.extend((rank > 0).then(|| (designator.to_owned(), rank)));
        self.counter_count = self.counter_count.max(first + rank);
        components
            .iter()
            .try_for_each(|component| self.bind_entity(component, &format!("{element}%{}", component.name), &enclosing))
    }

    /// The kernel requires that every optional argument is present, and that each object has its declared type.
    fn add_preconditions(&mut self, interface: &Interface, outline: &SourceMap) {
        if interface.requires_serial_caller {
            self.imports.push("use omp_lib, only: ft_in_parallel => omp_in_parallel".into());
            self.binding.conditions.push(".not. ft_in_parallel()".into());
        }
        for dummy in interface.dummies.iter().filter(|dummy| dummy.optional).rev() {
            let test = self.format_call("present", &dummy.name);
            self.binding.conditions.insert(0, test);
        }
        for (index, dummy) in interface.dummies.iter().enumerate() {
            let EntityType::Derived { name, module: Some(module), .. } = &dummy.ty else { continue };
            if outline.has_bindings(name) {
                let is_same_module = interface.module.as_ref() == Some(module);
                let local = if is_same_module { name.to_string() } else { format!("ft_type{index}") };
                self.imports.extend((!is_same_module).then(|| format!("use {module}, only: {local} => {name}")));
                self.binding.declarations.push(format!("class({local}), pointer :: ft_mold{index}"));
                self.binding.preparation.push(format!("nullify (ft_mold{index})"));
                let test = self.format_call("same_type_as", format!("{}, ft_mold{index}", dummy.name));
                self.binding.conditions.push(test);
            }
        }
        for bound in interface.region.iter().flat_map(|region| &region.declared_bounds) {
            let intrinsic = if bound.is_upper { "ubound" } else { "lbound" };
            let actual_bound = self.format_call(intrinsic, format!("{}, {}", bound.array, bound.axis));
            self.binding.conditions.push(format!("{actual_bound} == {}", bound.expression));
        }
        if !self.binding.conditions.is_empty() {
            let dummies = interface.dummies.iter().map(|dummy| (dummy.name.to_string(), dummy.clone()));
            dummies
                .chain(std::mem::take(&mut self.globals))
                .for_each(|(name, entity)| self.add_fallback_transfers(&entity, &name, &[]));
        }
    }

    /// The original code may use any array, so each resident one is copied to the host and back.
    fn add_fallback_transfers(&mut self, entity: &Entity, designator: &str, tests: &[String]) {
        let mut tests = tests.to_vec();
        tests.extend(entity.optional.then(|| self.format_call("present", designator)));
        tests.extend(self.format_status(entity, designator));
        match (&entity.ty, entity.rank()) {
            (EntityType::Derived { components, .. }, 0) => {
                components.iter().for_each(|component| {
                    self.add_fallback_transfers(component, &format!("{designator}%{}", component.name), &tests)
                });
            }
            (EntityType::Intrinsic(_), 1..) => {
                for (stage, function) in ["lend", "reclaim"].into_iter().enumerate() {
                    let call = format!("call {}", self.format_call(function, designator));
                    self.binding.fallback_transfers[stage].extend(wrap_in_conditions(&tests, vec![call]));
                }
            }
            _ => {}
        }
    }

    /// Passes an integer of kind 8 as a hidden argument.
    fn bind_integer(&mut self, name: &Name, value: String) {
        if let Some(argument) = self.procedure.argument(name) {
            let converted = self.format_call("int", format!("{value}, {}", argument.variable.ty.bytes()));
            self.actuals.insert(name.clone(), converted);
        }
    }

    fn bind_leaf(&mut self, entity: &Entity, designator: &str, enclosing: EnclosingArrays) -> Result<()> {
        let procedure = self.procedure;
        let Some(argument) = entity.variable.as_ref().and_then(|name| procedure.argument(name)) else { return Ok(()) };
        let (name, rank) = (&argument.variable.name, entity.rank());
        let mut extents = vec![];
        if procedure
            .plan
            .arguments
            .iter()
            .any(|argument_entry| matches!(&argument_entry.variable.role, Role::Extent { array, .. } if array == name))
        {
            for axis in 1..=rank {
                let size = self.format_call("size", format!("{designator}, {axis}, 8"));
                extents.push(self.format_if_allocated(entity, designator, size));
            }
            for (array, axis) in
                enclosing.iter().rev().flat_map(|(array, rank)| (1..=*rank).map(move |axis| (array, axis)))
            {
                extents.push(self.format_call("size", format!("{array}, {axis}, 8")));
            }
        }
        self.extents.insert(name.clone(), extents);
        let actual = if matches!(entity.ty, EntityType::Character { .. }) {
            if argument.length.is_some() || !enclosing.is_empty() {
                return Err(
                    procedure.create_error(format!("`{}` is text that it changes, or an array of text", entity.name))
                );
            }
            self.bind_text_properties(entity, designator);
            self.format_call("find_code", format!("{designator}, 1_8, 1_8"))
        } else if enclosing.is_empty() {
            if matches!(entity.shape, EntityShape::AssumedShape { .. } | EntityShape::Deferred { pointer: true, .. }) {
                let pull = self.format_pull(argument, designator, None);
                let push = format!("call {}", self.format_call("push", designator));
                let condition =
                    self.format_status(entity, designator).map(|test| format!("if ({test}) ")).unwrap_or_default();
                self.binding.before.push(format!("{condition}{pull}"));
                self.binding.after.extend(argument.written.then(|| format!("{condition}{push}")));
            }
            self.format_packable(entity, designator)
        } else {
            self.gather_component(argument, designator, rank, enclosing)
        };
        self.actuals.insert(name.clone(), actual);
        Ok(())
    }

    /// The call that tells the runtime where the caller stores an argument that Fortran may pack.
    fn format_pull(&mut self, argument: &Argument, designator: &str, origin: Option<usize>) -> String {
        let arguments = &self.procedure.plan.arguments;
        let index = arguments.iter().take_while(|other| other.variable.name != argument.variable.name).count();
        format!(
            "call {}",
            self.format_call(
                "pull",
                format!("{designator}, {index}_8, {}_8", origin.map_or(-1, |origin_index| origin_index as i64))
            )
        )
    }

    /// `designator`, or for a pointer component a section that is empty when it is null. gfortran packs such a
    /// component without testing it.
    fn format_packable(&mut self, entity: &Entity, designator: &str) -> String {
        if !matches!(entity.shape, EntityShape::Deferred { pointer: true, .. }) || !designator.contains('%') {
            return designator.into();
        }
        let [lower, upper] =
            ["lbound", "ubound"].map(|bound| self.format_call(bound, format!("{designator}, {}, 8", entity.rank())));
        let is_associated = self.format_call("associated", designator);
        let last = self.format_call("merge", format!("{upper}, {lower} - 1, {is_associated}"));
        format!("{designator}({}:{last})", ":, ".repeat(entity.rank() - 1))
    }

    /// Collects one component of all elements of an array into an array of its own, and writes it back afterwards.
    fn gather_component(
        &mut self,
        argument: &Argument,
        component: &str,
        rank: usize,
        enclosing: EnclosingArrays,
    ) -> String {
        let copy = format!("ft_copy{}", self.binding.declarations.len());
        let (mut loops, mut count, mut first) = (vec![], vec![], 0);
        for (array, rank) in enclosing {
            count.push(self.format_call("size", format!("{array}, kind=8")));
            for axis in (1..=*rank).rev() {
                let [lower, upper] =
                    ["lbound", "ubound"].map(|bound| self.format_call(bound, format!("{array}, {axis}, 8")));
                loops.push(format!("do ft_i{} = {lower}, {upper}", first + axis - 1));
            }
            first += rank;
        }
        let extents: Vec<String> =
            (1..=rank).map(|axis| self.format_call("size", format!("{component}, {axis}, 8"))).collect();
        let slice = format!("{copy}{}", format_parenthesized(vec![":"; rank].into_iter().chain(["ft_at"])));
        let loop_over_records = |statement: String| {
            let ends = vec!["end do".to_owned(); loops.len()];
            [vec!["ft_at = 0".into()], loops.clone(), vec!["ft_at = ft_at + 1".into(), statement], ends].concat()
        };
        let ty = format_type(argument.variable.ty);
        self.binding
            .declarations
            .push(format!("{ty}, allocatable :: {copy}{}", format_parenthesized(vec![":"; rank + 1])));
        if self.binding.saves_locals {
            let is_allocated = self.format_call("allocated", &copy);
            self.binding.before.push(format!("if ({is_allocated}) deallocate ({copy})"));
        }
        self.binding
            .before
            .push(format!("allocate ({copy}{})", format_parenthesized(extents.into_iter().chain([count.join(" * ")]))));
        self.binding.before.extend(loop_over_records(format!("{slice} = {component}")));
        // The first and the last record bound the storage that the overlap test compares.
        let origin = self.record_arrays.insert_full(enclosing[0].0.clone()).0;
        let (pull, copy_count) = (
            self.format_pull(argument, component, Some(origin)),
            self.format_call("size", format!("{copy}, {}, 8", rank + 1)),
        );
        self.binding.before.extend(loop_over_records(format!("if (ft_at == 1 .or. ft_at == {copy_count}) {pull}")));
        if argument.written {
            self.binding.after.extend(loop_over_records(format!("{component} = {slice}")));
        }
        copy
    }

    fn finish(mut self) -> Result<Binding> {
        let procedure = self.procedure;
        for Argument { variable, .. } in procedure
            .plan
            .arguments
            .iter()
            .filter(|argument_entry| !procedure.is_in_common(&argument_entry.variable.name))
        {
            if let Role::Extent { array, axis } = &variable.role {
                let extent = self.extents.get(array).and_then(|extents| extents.get(*axis).cloned());
                extent.into_iter().for_each(|extent| self.bind_integer(&variable.name, extent));
            }
            let missing =
                || procedure.create_error(format!("no Fortran variable holds its argument `{}`", variable.name));
            self.binding.arguments.push(self.actuals.remove(&variable.name).ok_or_else(missing)?);
        }
        let counter_list = (0..self.counter_count).map(|axis| format!(", ft_i{axis}")).collect::<String>();
        self.binding
            .declarations
            .extend((self.counter_count > 0).then(|| format!("integer(8) :: ft_at{counter_list}")));
        self.binding.declarations.splice(..0, self.imports);
        Ok(self.binding)
    }
}
