//! The reference implementation that a kernel is compared with.

use std::time::{Duration, Instant};

use super::data::{Values, compute_axes};
use super::defaults::require_initial_value;
use super::gfortran::{self, CompiledSource, RunStatistics};
use super::probe::Scalars;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Kernel, Name, Variable};
use crate::lower::lower;
use crate::runtime::{Arguments, Device, Program, Target};

/// The sequential program, ready to run.
pub struct Reference {
    pub kernel: Kernel,
    /// Which reference this is, and why if it is not gfortran.
    pub description: String,
    runner: Runner,
}

enum Runner {
    Gfortran(CompiledSource),
    SequentialC(Program),
}

impl Reference {
    /// gfortran on the original source where that works, else the untransformed kernel as sequential C.
    pub fn compile(kernel: &Kernel) -> Result<Self> {
        let kernel = kernel.untransformed();
        let is_argument = |name: &Name| kernel.variables.get(name).is_some_and(Variable::is_argument);
        let original = match kernel.interface.as_ref().map(|interface| (interface, gfortran::find_compiler(interface)))
        {
            None => Err("the kernel is not a call of Fortran procedures".into()),
            Some((_, None)) => Err("gfortran is not installed".into()),
            Some((interface, Some((compiler, version)))) => {
                CompiledSource::compile(interface, &compiler, &is_argument).map(|original| (original, version))
            }
        };
        let (runner, description) = match original {
            Ok((original, version)) => (Runner::Gfortran(original), format!("{version} on the original source")),
            Err(reason) => {
                let plan = lower(&Kernel { strict_fp: true, tags: Default::default(), ..kernel.clone() })?;
                let program = Device::select(Some(Target::C), None)?.compile(&plan)?;
                (Runner::SequentialC(program), format!("the untransformed kernel as sequential C, because {reason}"))
            }
        };
        Ok(Self { kernel, description, runner })
    }

    /// False for a saved variable under gfortran: no other procedure can read or assign it.
    pub fn can_access(&self, name: &Name) -> bool {
        let saved = self.kernel.interface.iter().flat_map(|interface| interface.list_saved_leaves());
        matches!(self.runner, Runner::SequentialC(_))
            || saved.flat_map(|leaf| &leaf.variable).all(|variable| variable != name)
    }

    /// Fails if `provided` has a value other than the initial one for a variable that the reference cannot assign.
    pub fn check_saved_variables(&self, provided: &Arguments) -> Result<()> {
        let saved = self.kernel.interface.iter().flat_map(|interface| interface.list_saved_leaves());
        let mut inaccessible = saved.filter(|leaf| leaf.variable.as_ref().is_some_and(|name| !self.can_access(name)));
        inaccessible.try_for_each(|leaf| require_initial_value(leaf, provided))
    }

    /// Runs the reference on `inputs`, and returns the value of every argument after the call.
    pub fn run(
        &self,
        inputs: &Values,
        scalars: &Scalars,
        timeout: Option<Duration>,
    ) -> Result<(Values, RunStatistics)> {
        let mut values = inputs.clone();
        let statistics = match &self.runner {
            Runner::Gfortran(original) => {
                let describe = |variable: &Variable| {
                    (variable.name.clone(), compute_axes(variable, inputs[&variable.name].len(), scalars))
                };
                original.run(&mut values, &self.kernel.arguments().map(describe).collect(), timeout)?
            }
            Runner::SequentialC(program) => {
                let names = self.kernel.arguments().map(|variable| &variable.name);
                let mut call =
                    program.bind(&names.map(|name| (name.clone(), inputs[name].clone())).collect::<Arguments>())?;
                let start_time = Instant::now();
                call.run().and_then(|()| call.device().wait()).map_err(convert_stop_error)?;
                let seconds = start_time.elapsed().as_secs_f64();
                values.extend(call.outputs().map_err(convert_stop_error)?);
                // Its `max` and `min` are those of the tested code.
                RunStatistics { seconds, raised_invalid: false }
            }
        };
        Ok((values, statistics))
    }
}

/// Moves the location of a `stop` into the message. A `stop` means that the data is unsuitable, and `Checker::check`
/// treats an error with a span as fatal.
fn convert_stop_error(error: Error) -> Error {
    let location = error.spans().next().filter(|_| error.kind() == ErrorKind::Input).map(ToString::to_string);
    match location {
        Some(location) => {
            Error::new(ErrorKind::Input, format!("the reference stops at {location}: {}", error.message()))
        }
        None => error,
    }
}
