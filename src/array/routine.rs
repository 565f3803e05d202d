//! Calls a Fortran kernel on arrays and views without copying them.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::compiled::with_settings;
use super::element::Item;
use super::error::create_input_error;
use super::form::Stride;
use super::storage::Storage;
use super::stored::Array;
use super::view::{Axes, Order, View};
use crate::autoschedule::schedule;
use crate::diag::Result;
use crate::frontend::{self, SourceOptions};
use crate::ir::{Expr, Intent, Kernel, Layout, Name, Role, Type, Variable};
use crate::lower::{Plan, lower};
use crate::runtime::{Arguments, Data, Device, HostArray, Program, Sizes, lock};
use crate::tune::Profile;

/// The arguments that are not contiguous in Fortran order at offset 0, with their stride classes.
type Views = Vec<(Name, Axes<Stride>)>;

/// A kernel that takes [`Array`] arguments. It is scheduled as by `--auto`, unless its loops are already mapped to
/// work-groups or work-items, and is compiled once per combination of stride classes.
///
/// ```
/// use fortile::array::{Array, Routine};
/// use fortile::runtime::Device;
///
/// let source = "
///     subroutine scale(a, x, y)
///       real :: a, x(:), y(:)
///       y = a*x + SHIFT
///     end";
/// let scale = Routine::from_fortran(source, &[("SHIFT", "1")])?;
/// let x = Array::from_slice(&Device::best()?, &[1.0f32, 2.0, 3.0])?;
/// let y = x.empty_like()?;
/// scale.call().scalar("a", 2.0).array("x", &x.reversed(0)?).array("y", &y).run()?;
/// assert_eq!(y.to_vec()?, [7.0, 5.0, 3.0]);
/// # Ok::<(), fortile::Error>(())
/// ```
pub struct Routine {
    kernel: Kernel,
    /// The plan of the unmodified kernel, used to check argument shapes and infer sizes.
    plan: Plan,
    programs: Mutex<FxHashMap<(String, Views), Program>>,
}

/// A builder for the arguments of one call. Sizes that can be inferred from array shapes may be omitted.
#[must_use = "a call does nothing until it is run"]
pub struct RoutineCall<'a> {
    routine: &'a Routine,
    scalars: Arguments,
    arrays: Vec<(Name, Arc<Storage>, View)>,
}

/// Returns the name of the hidden argument for one `property` (extent, stride or offset) of a view.
fn format_hidden_name(array: &str, property: &str, axis: usize) -> Name {
    format!("{array}__{property}{axis}").into()
}

impl Routine {
    /// Wraps `kernel`, which may already be scheduled.
    pub fn new(kernel: &Kernel) -> Result<Self> {
        Ok(Self { kernel: kernel.clone(), plan: lower(kernel)?, programs: Mutex::default() })
    }

    /// Translates the only root procedure of the free-form `source`, with the preprocessor macros `defines`.
    pub fn from_fortran(source: &str, defines: &[(&str, &str)]) -> Result<Self> {
        let defines = defines.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let program =
            frontend::Program::parse(source, "routine.F90", &SourceOptions { defines, ..SourceOptions::default() })?;
        match &program.root_names()[..] {
            [root_name] => Self::new(&program.kernel(root_name)?),
            names => Err(create_input_error(format!(
                "the source must have one procedure that no other calls, found {}",
                names.len()
            ))),
        }
    }

    /// Starts building a call.
    pub fn call(&self) -> RoutineCall<'_> {
        RoutineCall { routine: self, scalars: Arguments::new(), arrays: vec![] }
    }

    fn get_or_compile(&self, device: &Device, views: Views, declared_arguments: &Arguments) -> Result<Program> {
        let key = (device.info().id(), views);
        if let Some(program) = lock(&self.programs).get(&key) {
            return Ok(program.clone());
        }
        let kernel = self.kernel.change_with_original(|kernel| Ok(with_views(kernel, &key.1)))?;
        let tuned_choices = Profile::locate_user_profile()
            .map_or(Ok(None), |profile| profile.find_choices(&self.kernel, device.info(), declared_arguments))?;
        let machine = with_settings(device, |settings| settings.machine.clone());
        let program = device.compile(&schedule(&kernel, machine, &tuned_choices.unwrap_or_default())?.plan)?;
        Ok(lock(&self.programs).entry(key).or_insert(program).clone())
    }
}

fn with_views(kernel: &Kernel, views: &Views) -> Kernel {
    let mut kernel = kernel.clone();
    for (name, strides) in views {
        let mut variable = kernel.variables[name].clone();
        let mut argument = |property: &str, axis: usize| {
            kernel.add_variable(Variable::new(
                format_hidden_name(name, property, axis),
                Type::I64,
                vec![],
                Role::Argument(Intent::In),
            ));
            Expr::scalar(format_hidden_name(name, property, axis), Type::I64).to_index()
        };
        for (axis, dim) in variable.shape.iter_mut().enumerate() {
            dim.extent.get_or_insert_with(|| argument("extent", axis));
        }
        let strides = (0..)
            .zip(strides)
            .map(|(axis, stride)| stride.constant().map_or_else(|| argument("stride", axis), Expr::index))
            .collect();
        variable.layout = Layout::Strided { strides, offset: argument("offset", 0) };
        kernel.add_variable(variable);
        // A view is passed as its whole allocation, whose shape does not determine the view's extents.
        for extent in Arc::make_mut(&mut kernel.variables).values_mut() {
            if matches!(&extent.role, Role::Extent { array, .. } if array == name) {
                extent.role = Role::Argument(Intent::In);
            }
        }
    }
    kernel
}

impl RoutineCall<'_> {
    /// Sets the scalar argument `name` to a host value. An output scalar must be passed as an array of rank 0 instead.
    pub fn scalar(mut self, name: &str, value: impl Into<HostArray>) -> Self {
        self.scalars.set(name, value.into());
        self
    }

    /// Sets the array argument `name`. `array[[i, j]]` is Fortran's `a(i + 1, j + 1)`, in any memory order. The
    /// components of short vectors form the first axis.
    pub fn array<T: Item>(mut self, name: &str, array: &Array<T>) -> Self {
        let axes: Axes<usize> = (array.ndim()..array.view.shape.len()).chain(0..array.ndim()).collect();
        self.arrays.push((name.into(), array.storage.clone(), array.view.permuted(&axes)));
        self
    }

    /// Enqueues the kernel. A read-only argument that aliases a written one is copied first.
    pub fn run(self) -> Result<()> {
        let Self { routine, scalars, arrays } = self;
        let device = arrays
            .first()
            .ok_or_else(|| {
                create_input_error("a call requires at least one array argument, which determines the device")
            })?
            .1
            .memory
            .device();
        let find_argument =
            |name: &str| routine.plan.arguments.iter().find(|argument| *argument.variable.name == *name);
        let is_written = |name: &str| find_argument(name).is_some_and(|argument| argument.written);
        if let Some(missing_output) = routine
            .plan
            .arguments
            .iter()
            .find(|argument| argument.written && arrays.iter().all(|(name, ..)| *name != argument.variable.name))
        {
            return Err(create_input_error(format!(
                "`{}` is written, so it must be passed as an array",
                missing_output.variable.name
            ))
            .at(&missing_output.variable.span));
        }
        let mut declared_arguments = scalars;
        for (name, storage, view) in &arrays {
            declared_arguments.set(name.clone(), storage.memory.alias_prefix(&view.shape)?);
        }
        let (sizes, mut arguments, mut views) =
            (Sizes::infer(&routine.plan, &declared_arguments)?, declared_arguments.clone(), Views::new());
        for (name, storage, view) in &arrays {
            let Some(argument) = find_argument(name) else { continue };
            let is_overwritten =
                arrays.iter().any(|(other, other_storage, _)| is_written(other) && Arc::ptr_eq(other_storage, storage));
            let memory = if is_overwritten && !argument.written {
                storage.memory.duplicate()?
            } else {
                (*storage.memory).clone()
            };
            if argument.variable.is_scalar() && !argument.written && view.shape.iter().all(|extent| *extent == 1) {
                arguments.set(name.clone(), HostArray::scalar(memory.ty(), memory.get(view.offset as usize)?));
                continue;
            }
            if view.shape.contains(&0) || (view.offset == 0 && view.is_dense(view.shape.len(), Order::Fortran)) {
                arguments.set(name.clone(), memory.alias_prefix(&view.shape)?);
                continue;
            }
            let variable = &argument.variable;
            if variable.shape.len() != view.shape.len()
                || variable.is_scalar()
                || variable.layout != Layout::ColumnMajor
            {
                let message = format!(
                    "`{name}` is declared with another rank or layout, so it must be a whole array in Fortran order"
                );
                return Err(create_input_error(message).at(&variable.span));
            }
            sizes.check_shape(argument, &view.shape)?;
            for (axis, (extent, stride)) in view.shape.iter().zip(&view.strides).enumerate() {
                if variable.shape[axis].extent.is_none() {
                    arguments.set(format_hidden_name(name, "extent", axis), *extent as i64);
                }
                if Stride::of(*stride) == Stride::Any {
                    arguments.set(format_hidden_name(name, "stride", axis), *stride as i64);
                }
            }
            arguments.set(format_hidden_name(name, "offset", 0), view.offset as i64);
            arguments.set(name.clone(), memory);
            views.push((name.clone(), view.strides.iter().copied().map(Stride::of).collect()));
        }
        for Variable { name, ty, .. } in routine.kernel.arguments() {
            if let (None, Some(value)) = (arguments.get(name), sizes.get(name)) {
                arguments.set(name.clone(), Data::Host(HostArray::scalar(*ty, value)));
            }
        }
        let mut call = routine.get_or_compile(device, views, &declared_arguments)?.bind(&arguments)?;
        arrays.iter().filter(|(name, ..)| is_written(name)).try_for_each(|(_, storage, _)| storage.prepare_write())?;
        call.run()
    }
}
