//! Storage for the saved variables that device code shares with the original code.
//!
//! A generated module has one pointer for each variable, and every built procedure passes its target. The target is
//! a copy of the initial value until the original code of the declaring procedure first runs. That code then takes
//! over the value, and the pointer refers to the variable itself.

use std::hash::BuildHasher;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::procedure::Procedure;
use super::splice::{self, Edit};
use crate::diag::Result;
use crate::frontend::SourceMap;
use crate::frontend::spelling::format_type;
use crate::ir::{Entity, EntityShape, EntityType, Name, SourceForm, Type, Value};

/// One saved variable of intrinsic type, or one such component of a saved record.
pub struct SavedStorage<'a> {
    /// The kernel argument that holds it.
    pub argument: &'a Name,
    /// The name of the pointer. Those of its two subroutines have a suffix.
    pub pointer: String,
    procedure_path: &'a [Name],
    designator: String,
    ty: Type,
    /// `None` for a scalar.
    element_count: Option<usize>,
    initial: &'a [Value],
}

pub fn get_module_name(library: &str) -> String {
    format!("{library}_saved")
}

impl<'a> Procedure<'a> {
    pub(super) fn list_saved_storage(&self) -> Result<Vec<SavedStorage<'a>>> {
        let mut storage = vec![];
        for variable in self.interface.iter().flat_map(|interface| &interface.saved_variables) {
            self.add_saved_storage(&variable.entity, &variable.entity.name, &variable.procedure_path, &mut storage)?;
        }
        Ok(storage)
    }

    fn add_saved_storage(
        &self,
        entity: &'a Entity,
        designator: &str,
        procedure_path: &'a [Name],
        storage: &mut Vec<SavedStorage<'a>>,
    ) -> Result<()> {
        let refuse = |cause: &str| Err(self.create_error(format!("the saved variable `{designator}` {cause}")));
        match (&entity.ty, &entity.variable) {
            _ if entity.leaves().iter().all(|leaf| leaf.variable.is_none()) => {}
            _ if procedure_path.is_empty() => return refuse("is declared in a `block` construct"),
            (EntityType::Derived { components, .. }, _) if entity.rank() == 0 => {
                for component in components {
                    self.add_saved_storage(
                        component,
                        &format!("{designator}%{}", component.name),
                        procedure_path,
                        storage,
                    )?;
                }
            }
            (EntityType::Intrinsic(ty), Some(argument)) => storage.push(SavedStorage {
                argument,
                pointer: format!("ft_saved_{:016x}", FxBuildHasher.hash_one((procedure_path, designator))),
                procedure_path,
                designator: designator.into(),
                ty: *ty,
                element_count: match &entity.shape {
                    EntityShape::Fixed(extents) => Some(extents.iter().product()),
                    _ => None,
                },
                initial: entity.initial.as_deref().unwrap_or_default(),
            }),
            _ => return refuse("has character type or is an array of a derived type"),
        }
        Ok(())
    }
}

/// A Fortran constant with exactly the bits of `value`.
fn format_constant(value: Value, ty: Type) -> String {
    let format_real = |part: f64, kind: u8| match kind {
        4 => format!("real(z'{:x}', 4)", (part as f32).to_bits()),
        _ => format!("real(z'{:x}', 8)", part.to_bits()),
    };
    match ty {
        Type::Logical(_) => format!(".{}.", value.as_bool()),
        Type::Real(kind) => format_real(value.as_real(), kind),
        Type::Complex(kind) => {
            let parts = value.as_complex();
            format!("cmplx({}, {}, {kind})", format_real(parts.re, kind), format_real(parts.im, kind))
        }
        _ => format!("int(z'{:x}', {})", value.as_int() as u64 & (u64::MAX >> (64 - 8 * ty.bytes())), ty.bytes()),
    }
}

impl SavedStorage<'_> {
    /// The subroutine that gives the pointer a target with the initial value, unless it has one.
    pub fn get_initializer_name(&self) -> String {
        format!("{}_initialize", self.pointer)
    }

    fn declare_pointer(&self) -> String {
        let (attribute, shape) = if self.element_count.is_some() { (", contiguous", "(:)") } else { ("", "") };
        format!("{}, pointer{attribute} :: {}{shape} => null()", format_type(self.ty), self.pointer)
    }

    fn define_subroutines(&self) -> Vec<String> {
        let (pointer, ty) = (&self.pointer, format_type(self.ty));
        let shape = self.element_count.map(|count| format!("({count})")).unwrap_or_default();
        let mut lines = vec![
            format!("subroutine {}", self.get_initializer_name()),
            format!("{ty}, target, save :: initial{shape}"),
            format!("if (associated({pointer})) return"),
        ];
        let mut first = 1;
        for run in self.initial.chunk_by(|left, right| left == right) {
            let is_whole = run.len() == self.initial.len();
            let section = if is_whole { String::new() } else { format!("({first}:{})", first + run.len() - 1) };
            lines.push(format!("initial{section} = {}", format_constant(run[0], self.ty)));
            first += run.len();
        }
        lines.extend([
            format!("{pointer} => initial"),
            "end subroutine".into(),
            format!("subroutine {pointer}_attach(variable)"),
            format!("{ty}, target :: variable{shape}"),
            format!("if (associated({pointer}, variable)) return"),
            format!("if (associated({pointer})) variable = {pointer}"),
            format!("{pointer} => variable"),
            "end subroutine".into(),
        ]);
        lines
    }
}

/// The saved variables of all procedures, each once, with a procedure that uses it.
fn collect_storage<'a>(
    procedures: &'a [Procedure<'a>],
) -> Result<IndexMap<String, (SavedStorage<'a>, &'a Procedure<'a>)>> {
    let mut distinct = IndexMap::new();
    for procedure in procedures {
        for storage in procedure.list_saved_storage()? {
            distinct.entry(storage.pointer.clone()).or_insert((storage, procedure));
        }
    }
    Ok(distinct)
}

/// The text of the module. Empty when no procedure has a saved variable as an argument.
pub fn generate_module(library: &str, procedures: &[Procedure]) -> Result<String> {
    let distinct = collect_storage(procedures)?;
    if distinct.is_empty() {
        return Ok(String::new());
    }
    let mut lines = vec![format!("module {}", get_module_name(library)), "implicit none".into()];
    lines.extend(distinct.values().map(|(storage, _)| storage.declare_pointer()));
    lines.push("contains".into());
    lines.extend(distinct.values().flat_map(|(storage, _)| storage.define_subroutines()));
    lines.push("end module".into());
    Ok(splice::layout(&lines, SourceForm::Free, 0))
}

/// For each file of `outline`, the calls that attach a pointer to its variable on entry to the declaring procedure.
pub fn create_edits(library: &str, procedures: &[Procedure], outline: &SourceMap) -> Result<Vec<Vec<Edit>>> {
    let mut edits = vec![vec![]; outline.files.len()];
    for (SavedStorage { pointer, procedure_path, designator, .. }, procedure) in collect_storage(procedures)?.values() {
        let missing = || procedure.create_error(format!("the procedure that saves `{designator}` is not in its files"));
        let body = outline.find_body(procedure_path).ok_or_else(missing)?;
        let lines = [
            "block".into(),
            format!("use {}, only: ft_attach => {pointer}_attach", get_module_name(library)),
            format!("call ft_attach({designator})"),
            "end block".into(),
        ];
        let file = &outline.files[body.file];
        for start in body.entry_points.iter().chain([&body.start]) {
            edits[body.file].push(splice::insert_statements(file.text.text(), file.form, *start, &lines));
        }
    }
    Ok(edits)
}
