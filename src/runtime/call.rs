//! A program bound to validated arguments on its device.

use std::sync::Arc;

use fortile_runtime::device::Address;
use fortile_runtime::execution::{RunStatistics, Specialization};
use rustc_hash::FxHashMap;

use super::arguments::{Arguments, Data, Outputs};
use super::device::Device;
use super::error::create_input_error;
use super::host_array::HostArray;
use super::memory::DeviceArray;
use super::program::Program;
use super::sizes::{Sizes, convert_to_declared_type};
use super::validation::validate_arguments;
use crate::diag::Result;
use crate::ir::{Layout, Name, Value, Variable};
use crate::lower::Plan;

impl Program {
    /// Validates `arguments` and uploads them to the device, without running the program.
    pub fn bind(&self, arguments: &Arguments) -> Result<Call> {
        Call::new(self, arguments)
    }

    /// Runs once and downloads every argument that the kernel may write.
    pub fn run(&self, arguments: &Arguments) -> Result<Outputs> {
        let mut call = self.bind(arguments)?;
        call.run()?;
        call.outputs()
    }
}

/// A program with validated arguments in device memory, which can be run repeatedly.
pub struct Call {
    program: Program,
    pub(super) specialization: Arc<Specialization>,
    /// For each argument, the value of a scalar or the length of an array, and its device address.
    pub(super) inputs: Vec<Option<Value>>,
    addresses: Vec<Address>,
    sizes: Sizes,
    buffers: FxHashMap<Name, DeviceArray>,
    /// Arguments whose axes were permuted into their declared layout, each with the inverse permutation.
    permuted: Vec<(Name, Vec<usize>)>,
    /// Arguments that were padded, each with its original shape.
    padded: Vec<(Name, Vec<usize>)>,
    pub(super) statistics: RunStatistics,
}

impl Call {
    fn new(program: &Program, arguments: &Arguments) -> Result<Self> {
        let (plan, device) = (program.plan(), program.device());
        let sizes = validate_arguments(program, arguments)?;
        let (mut buffers, mut permuted, mut padded) = (FxHashMap::<Name, DeviceArray>::default(), vec![], vec![]);
        for argument in plan.arguments.iter().filter(|argument| argument.length.is_some()) {
            let Variable { name, ty, layout, span, .. } = &argument.variable;
            let mut array = match (arguments.get(name), sizes.get(name)) {
                (Some(Data::Device(array)), _) => {
                    buffers.insert(name.clone(), array.clone());
                    continue;
                }
                (Some(Data::Host(array)), _) => convert_to_declared_type(&argument.variable, array)?,
                (None, Some(value)) => HostArray::scalar(*ty, value),
                (None, None) => HostArray::zeros(*ty, &sizes.shape(argument)?).map_err(|error| error.at(span))?,
            };
            if let Layout::Padded { extents, .. } = layout {
                let extents = extents.iter().map(|extent| sizes.count(extent)).collect::<Result<Vec<_>>>()?;
                padded.push((name.clone(), array.shape().to_vec()));
                array = array.resized(&extents)?;
            }
            if let Layout::Permuted(axes) | Layout::Padded { order: axes, .. } = layout
                && axes.len() == array.shape().len()
            {
                array = array.permuted(axes)?;
                let mut inverse: Vec<usize> = (0..axes.len()).collect();
                inverse.sort_by_key(|position| axes[*position]);
                permuted.push((name.clone(), inverse));
            }
            buffers.insert(name.clone(), device.upload(&array).map_err(|error| error.at(span))?);
        }
        let (mut inputs, mut addresses) = (sizes.list_inputs(plan), vec![0; plan.arguments.len()]);
        for (index, variable) in plan.arguments.iter().map(|argument| &argument.variable).enumerate() {
            let Some(array) = buffers.get(&variable.name) else { continue };
            addresses[index] = array.address();
            if !variable.is_scalar() {
                inputs[index] = Some(Value::Int(array.len() as i64));
            }
        }
        let specialization = program.executable.specialize(&inputs).map_err(|error| program.locate_error(error))?;
        let (program, statistics) = (program.clone(), RunStatistics::default());
        Ok(Self { program, specialization, inputs, addresses, sizes, buffers, permuted, padded, statistics })
    }

    pub(super) fn plan(&self) -> &Plan {
        self.program.plan()
    }

    /// Returns the device on which the call runs.
    pub fn device(&self) -> &Device {
        self.program.device()
    }

    /// Returns the scalar arguments, including inferred ones.
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// The device memory of an array argument or a written scalar.
    pub fn array(&self, name: &str) -> Option<&DeviceArray> {
        self.buffers.get(name)
    }

    /// Returns the number of launches in the last run.
    pub fn launches(&self) -> usize {
        self.statistics.launch_count
    }

    /// Returns the bytes of device memory that each run allocates for temporaries.
    pub(crate) fn count_temporary_bytes(&self) -> usize {
        self.specialization.count_temporary_bytes()
    }

    /// Enqueues the launches. Synchronizes only where the host program reads a value from the device.
    pub fn run(&mut self) -> Result<()> {
        // SAFETY: this call owns the buffers and has validated their lengths.
        let result = unsafe { self.specialization.run(&self.addresses, &self.inputs, &mut self.statistics) };
        result.map_err(|error| self.program.locate_error(error))
    }

    /// Prepares the launch sequence for replay, so that the next run has no setup cost.
    pub(super) fn prepare_replay(&self) -> Result<()> {
        // SAFETY: as in `run`.
        Ok(unsafe { self.specialization.prepare_replay(&self.addresses, &self.inputs) }?)
    }

    /// Synchronizes and downloads every argument that the kernel may write.
    pub fn outputs(&self) -> Result<Outputs> {
        self.device().wait()?;
        let written = self.plan().arguments.iter().filter(|argument| argument.written);
        written.map(|argument| Ok((argument.variable.name.clone(), self.download(&argument.variable.name)?))).collect()
    }

    /// Synchronizes and downloads the array argument or written scalar `name`.
    pub fn download(&self, name: &str) -> Result<HostArray> {
        let array =
            self.array(name).ok_or_else(|| create_input_error(format!("`{name}` is not on the device")))?.download()?;
        let array = match self.permuted.iter().find(|(argument_name, _)| **argument_name == *name) {
            Some((_, inverse)) => array.permuted(inverse)?,
            None => array,
        };
        match self.padded.iter().find(|(argument_name, _)| **argument_name == *name) {
            Some((_, shape)) => array.resized(shape),
            None => Ok(array),
        }
    }
}
