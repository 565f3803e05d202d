//! The Fortran main program that calls the original procedure.
//!
//! It reads the bounds of every variable from `in.bin`, then their elements, makes the call, and writes the
//! elements to `out.bin`. So one executable serves all sizes.

use crate::frontend::spelling::{declare_common_block, format_parenthesized, format_type};
use crate::ir::{AllocationStatus, Entity, EntityShape, EntityType, Interface, Name};

pub struct Driver {
    pub text: String,
    /// The kernel arguments in the order of both files.
    pub variables: Vec<Name>,
    /// The strings whose lengths and characters follow the variables in `in.bin`.
    pub strings: Vec<Entity>,
}

/// Stubs for the two external routines that BLAS and LAPACK sources call. The user's definitions take precedence.
pub const BLAS_STUBS: &str = "\
logical function lsame(a, b)
  character :: a, b
  lsame = ior(iachar(a), 32) == ior(iachar(b), 32)
end function
subroutine xerbla(name, position)
  character(*) :: name
  integer :: position
  write (0, '(a, i0, 2a)') 'argument ', position, ' is refused by ', name
  stop
end subroutine
";

const MAX_RANK: usize = 15;

#[derive(Default)]
struct Writer {
    uses: Vec<String>,
    types: Vec<String>,
    declarations: Vec<String>,
    reads: Vec<String>,
    writes: Vec<String>,
    variables: Vec<Name>,
    strings: Vec<Entity>,
    string_reads: Vec<String>,
    name_count: usize,
}

/// Generates the driver for `interface`. The error says why Fortran cannot make this call.
pub fn generate_driver(interface: &Interface) -> Result<Driver, String> {
    if !interface.callable {
        return Err(format!("`{}` is internal or private, so no other program can call it", interface.procedure));
    }
    let mut writer = Writer::default();
    for variable in &interface.module_variables {
        if !variable.assignable {
            return Err(format!("the module variable `{}` is private or protected", variable.entity.name));
        }
        let name = writer.import(&variable.module, &variable.entity.name);
        writer.transfer(&variable.entity, &name, &[], matches!(variable.entity.shape, EntityShape::Deferred { .. }))?;
    }
    for block in &interface.common_blocks {
        let mut members = vec![];
        for member in &block.members {
            let (name, ty) = (writer.create_name(), writer.format_type(member));
            writer.declarations.push(format!("{ty} :: {name}{}", format_fixed_extents(member)));
            writer.transfer(member, &name, &[], false)?;
            members.push(name);
        }
        writer.declarations.extend(declare_common_block(block, &members));
    }
    let call = writer.declare_call(interface)?;
    let Writer { uses, types, declarations, reads, writes, variables, strings, string_reads, .. } = writer;
    let count = variables.len();
    let counters: Vec<_> = (0..MAX_RANK).map(|axis| format!("ft_i{axis}")).collect();
    let text = [
        "program ft_driver".into(),
        uses.join("\n"),
        "use, intrinsic :: ieee_exceptions, only: ft_get_flag => ieee_get_flag, ft_invalid => ieee_invalid".into(),
        "implicit none".into(),
        types.join("\n"),
        format!("integer(8), save :: ft_bounds(2, {MAX_RANK}, {count}), {}", counters.join(", ")),
        "integer(4) :: ft_code\nlogical(4) :: ft_met_nan, ft_status".into(),
        declarations.join("\n"),
        "open (71, file='in.bin', access='stream', status='old')\nread (71) ft_bounds".into(),
        reads.join("\n"),
        string_reads.join("\n"),
        "close (71)\ncall system_clock(ft_i0)".into(),
        call,
        "call system_clock(ft_i1, ft_i2)\nopen (71, file='out.bin', access='stream')".into(),
        "call ft_get_flag(ft_invalid, ft_met_nan)\nwrite (71) real(ft_i1 - ft_i0, 8) / ft_i2, ft_met_nan".into(),
        writes.join("\n"),
        "close (71)\nend program\n".into(),
    ];
    Ok(Driver { text: text.join("\n"), variables, strings })
}

/// The header of `in.bin` for one variable: the lower bound and extent of each axis.
pub fn encode_bounds(axes: impl Iterator<Item = (i64, usize)>) -> impl Iterator<Item = u8> {
    let bounds = axes.map(|(lower, extent)| [lower, lower + extent as i64 - 1]).chain(std::iter::repeat([1, 1]));
    bounds.take(MAX_RANK).flatten().flat_map(i64::to_ne_bytes)
}

fn format_deferred_shape(entity: &Entity) -> String {
    format_parenthesized(vec![":"; entity.rank()])
}

fn format_fixed_extents(entity: &Entity) -> String {
    if let EntityShape::Fixed(extents) = &entity.shape { format_parenthesized(extents) } else { String::new() }
}

/// Whether `entity` is a `character(*)` dummy of which the kernel uses more than the first character.
fn is_assumed_length_string(entity: &Entity) -> bool {
    matches!(entity.ty, EntityType::Character { length: None }) && !entity.text_usage.properties.is_empty()
}

/// How many axes the components add to the first variable within an entity. `None` when it holds no variable.
fn count_component_axes(entity: &Entity) -> Option<usize> {
    match &entity.ty {
        EntityType::Derived { components, .. } => {
            components.iter().find_map(|component| Some(count_component_axes(component)? + component.rank()))
        }
        _ => entity.variable.as_ref().map(|_| 0),
    }
}

impl Writer {
    fn create_name(&mut self) -> String {
        self.name_count += 1;
        format!("ft_{}", self.name_count)
    }

    fn import(&mut self, module: &str, name: &str) -> String {
        let local = self.create_name();
        self.uses.push(format!("use {module}, only: {local} => {name}"));
        local
    }

    fn format_type(&mut self, entity: &Entity) -> String {
        match &entity.ty {
            EntityType::Intrinsic(ty) => format_type(*ty),
            EntityType::Character { length: None } if is_assumed_length_string(entity) => "character(:)".into(),
            EntityType::Character { length } => format!("character({})", length.unwrap_or(1)),
            EntityType::Derived { name, module: Some(module), .. } => format!("type({})", self.import(module, name)),
            EntityType::Derived { components, .. } => {
                let declare = |component| {
                    format!(
                        "{} :: {}{}\n",
                        self.format_type(component),
                        component.name,
                        format_fixed_extents(component)
                    )
                };
                let (body, name) = (components.iter().map(declare).collect::<String>(), self.create_name());
                self.types.push(format!("type {name}\nsequence\n{body}end type"));
                format!("type({name})")
            }
        }
    }

    /// The lower and upper bound of each axis of an entity whose variables are transferred next.
    fn format_bounds(&self, entity: &Entity) -> Vec<[String; 2]> {
        let bound = |axis, end| match count_component_axes(entity) {
            Some(inner) => format!("ft_bounds({end}, {}, {})", inner + axis + 1, self.variables.len() + 1),
            None => "1".into(),
        };
        (0..entity.rank()).map(|axis| [bound(axis, 1), bound(axis, 2)]).collect()
    }

    /// Emits the allocation, input and output of each variable within `entity`, inside `loops` over the enclosing
    /// arrays.
    fn transfer(&mut self, entity: &Entity, designator: &str, loops: &[String], allocate: bool) -> Result<(), String> {
        let first_write = self.writes.len();
        self.transfer_elements(entity, designator, loops, allocate && !is_assumed_length_string(entity))?;
        if let EntityShape::Deferred { pointer, status: AllocationStatus::Argument(status), .. } = &entity.shape {
            let test = format!("{}({designator})", if *pointer { "associated" } else { "allocated" });
            self.reads.push(format!("read (71) ft_status\nif (.not. ft_status) deallocate ({designator})"));
            self.writes.insert(first_write, format!("if ({test}) then"));
            self.writes.push(format!("end if\nwrite (71) logical({test}, 4)"));
            self.variables.push(status.clone());
        }
        Ok(())
    }

    fn transfer_elements(
        &mut self,
        entity: &Entity,
        designator: &str,
        loops: &[String],
        allocate: bool,
    ) -> Result<(), String> {
        let depth = loops.len();
        let wrap_in_loops = |line: String| format!("{}{line}{}", loops.concat(), "\nend do".repeat(loops.len()));
        if allocate {
            let bounds = format_parenthesized(self.format_bounds(entity).iter().map(|pair| pair.join(":")));
            self.reads.push(wrap_in_loops(format!("allocate ({designator}{bounds})")));
        }
        match (&entity.ty, &entity.variable) {
            (EntityType::Derived { components, .. }, _) => {
                let axes = 0..entity.rank();
                let element = format!(
                    "{designator}{}",
                    format_parenthesized(axes.clone().map(|axis| format!("ft_i{}", depth + axis)))
                );
                let format_loop = |axis| {
                    format!(
                        "do ft_i{} = lbound({designator}, {1}), ubound({designator}, {1})\n",
                        depth + axis,
                        axis + 1
                    )
                };
                let loops: Vec<String> = loops.iter().cloned().chain(axes.rev().map(format_loop)).collect();
                for component in components {
                    let allocate = matches!(component.shape, EntityShape::Deferred { .. });
                    self.transfer(component, &format!("{element}%{}", component.name), &loops, allocate)?;
                }
                return Ok(());
            }
            (_, None) => return Ok(()),
            (EntityType::Character { .. }, _) if entity.rank() > 0 => {
                return Err(format!("`{}` is an array of characters", entity.name));
            }
            (EntityType::Character { length }, _) if !entity.text_usage.properties.is_empty() => {
                let allocation = format!("allocate (character(ft_code) :: {designator})");
                self.reads.push("read (71) ft_code".into());
                self.string_reads.extend([
                    "read (71) ft_code".into(),
                    if length.is_none() { allocation } else { format!("{designator} = ''") },
                    format!("read (71) {designator}(:ft_code)"),
                ]);
                self.writes.push(format!("write (71) iachar(transfer({designator} // ' ', ' '), 4)"));
                self.strings.push(entity.clone());
            }
            (EntityType::Character { .. }, _) => {
                self.reads.push(wrap_in_loops(format!("read (71) ft_code\n{designator} = achar(ft_code)")));
                self.writes.push(wrap_in_loops(format!("write (71) iachar({designator}(1:1), 4)")));
            }
            (EntityType::Intrinsic(_), _) => {
                self.reads.push(wrap_in_loops(format!("read (71) {designator}")));
                self.writes.push(wrap_in_loops(format!("write (71) {designator}")));
            }
        }
        self.variables.extend(entity.variable.clone());
        Ok(())
    }

    /// Declares the driver's own variable for a dummy or a result. Returns its name and type.
    fn declare_actual_argument(&mut self, entity: &Entity) -> Result<(String, String), String> {
        let (name, ty) = (self.create_name(), self.format_type(entity));
        let is_pointer = matches!(entity.shape, EntityShape::Deferred { pointer: true, .. });
        let storage = if is_pointer { "pointer" } else { "allocatable, target" };
        self.declarations.push(format!("{ty}, {storage} :: {name}{}", format_deferred_shape(entity)));
        self.transfer(entity, &name, &[], true)?;
        Ok((name, ty))
    }

    /// Declares the procedure and its arguments. Returns the statement that calls it.
    fn declare_call(&mut self, interface: &Interface) -> Result<String, String> {
        let (mut names, mut dummies) = (vec![], vec![]);
        for dummy in &interface.dummies {
            let (name, ty) = self.declare_actual_argument(dummy)?;
            let (attribute, shape) = match dummy.shape {
                EntityShape::Deferred { pointer, .. } => {
                    (if pointer { ", pointer" } else { ", allocatable" }, format_deferred_shape(dummy))
                }
                EntityShape::AssumedShape { .. } => ("", format_deferred_shape(dummy)),
                EntityShape::Scalar => (if dummy.by_value { ", value" } else { "" }, String::new()),
                _ => ("", "(*)".into()),
            };
            dummies.push(format!("{}{attribute} :: {name}{shape}", ty.replace("(:)", "(*)")));
            names.push(name);
        }
        let arguments = format!("({})", names.join(", "));
        let mut procedure = interface.procedure.to_string();
        let (mut kind, mut statement) = ("subroutine", "call".to_string());
        if let Some(result) = &interface.result {
            let bounds = format_parenthesized(self.format_bounds(result).iter().map(|pair| pair.join(":")));
            let (name, ty) = self.declare_actual_argument(result)?;
            dummies.push(format!("{ty} :: {procedure}{bounds}"));
            (kind, statement) = ("function", format!("{name} ="));
        }
        if let Some(module) = &interface.module {
            procedure = self.import(module, &procedure);
        } else {
            let binding =
                interface.binding.as_ref().map(|name| format!(" bind(c, name='{}')", name.replace('\'', "''")));
            let heading = format!("{kind} {procedure}{arguments}{}", binding.unwrap_or_default());
            let dummies = dummies.join("\n");
            self.declarations.push(format!("interface\n{heading}\nimport\n{dummies}\nend {kind}\nend interface"));
        }
        Ok(format!("{statement} {procedure}{arguments}"))
    }
}
