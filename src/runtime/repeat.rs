//! A validation cache for calls that repeat with the same sizes but different buffers and data scalars.

use std::sync::{Arc, Mutex};

use fortile_runtime::execution::{RunStatistics, Specialization};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::arguments::{Arguments, Data};
use super::call::Call;
use super::host_array::HostArray;
use super::lock;
use super::memory::DeviceArray;
use super::program::Program;
use crate::diag::Result;
use crate::ir::{Role, Type, Value};
use crate::lower::Argument;

/// The cache of one program is cleared when it reaches this many signatures.
const MAX_SIGNATURE_COUNT: usize = 256;

/// The value of one argument. An array is treated as one-dimensional.
#[derive(Clone, Copy)]
pub enum ArgumentValue<'a> {
    Scalar(Value),
    Array(&'a DeviceArray),
}

/// The properties of one argument that validation depends on.
#[derive(PartialEq, Eq, Hash)]
enum ArgumentSignature {
    DataScalar,
    ControlScalar(Value),
    Array { ty: Type, length: usize, is_on_device: bool, first_alias: Option<usize> },
}

type Signature = SmallVec<ArgumentSignature, 8>;

struct VerifiedCall {
    specialization: Arc<Specialization>,
    inputs: Vec<Option<Value>>,
}

/// A program that validates its arguments only once per signature.
pub struct CachedProgram {
    program: Program,
    /// For each argument, whether it is a scalar that the host only passes on to the device.
    is_data: Vec<bool>,
    verified_calls: Mutex<FxHashMap<Signature, Arc<VerifiedCall>>>,
}

impl CachedProgram {
    pub fn new(program: Program) -> Self {
        let arguments = &program.plan().arguments;
        let extents = arguments.iter().flat_map(|argument| &argument.variable.shape).flat_map(|dim| &dim.extent);
        let sizes = extents.chain(arguments.iter().flat_map(|argument| &argument.length));
        let is_data = |(index, Argument { variable, length, .. }): (usize, &Argument)| {
            length.is_none()
                && !matches!(variable.role, Role::Extent { .. })
                && !program.executable.is_control_input(index)
                && !sizes.clone().any(|size| size.reads(&variable.name))
        };
        Self { is_data: arguments.iter().enumerate().map(is_data).collect(), program, verified_calls: Mutex::default() }
    }

    /// Enqueues a call. `arguments` must be complete and in the order of the plan.
    pub fn run(&self, arguments: &[ArgumentValue]) -> Result<()> {
        let (declarations, signature) = (&self.program.plan().arguments, self.compute_signature(arguments));
        let verified = lock(&self.verified_calls).get(&signature).cloned();
        if let Some(verified) = verified {
            return self.run_verified(&verified, arguments);
        }
        let mut call = self.bind(arguments)?;
        let is_in_place = |(argument, declared): (&ArgumentValue, &Argument)| {
            matches!(argument, ArgumentValue::Array(_)) == declared.length.is_some()
        };
        if arguments.len() == declarations.len() && arguments.iter().zip(declarations).all(is_in_place) {
            let mut verified_calls = lock(&self.verified_calls);
            if verified_calls.len() >= MAX_SIGNATURE_COUNT {
                verified_calls.clear();
            }
            let verified = VerifiedCall { specialization: call.specialization.clone(), inputs: call.inputs.clone() };
            verified_calls.insert(signature, Arc::new(verified));
        }
        call.run()
    }

    fn compute_signature(&self, arguments: &[ArgumentValue]) -> Signature {
        let describe = |(argument, is_data): (&ArgumentValue, &bool)| match argument {
            ArgumentValue::Scalar(_) if *is_data => ArgumentSignature::DataScalar,
            ArgumentValue::Scalar(value) => ArgumentSignature::ControlScalar(*value),
            ArgumentValue::Array(array) => ArgumentSignature::Array {
                ty: array.ty(),
                length: array.len(),
                is_on_device: array.device() == self.program.device(),
                first_alias: arguments
                    .iter()
                    .position(|other| matches!(other, ArgumentValue::Array(other) if other.shares_memory(array))),
            },
        };
        arguments.iter().zip(&self.is_data).map(describe).collect()
    }

    fn bind(&self, arguments: &[ArgumentValue]) -> Result<Call> {
        let add_name = |(argument, Argument { variable, .. }): (&ArgumentValue, &Argument)| {
            let data = match argument {
                ArgumentValue::Scalar(value) => Data::Host(HostArray::scalar(variable.ty, *value)),
                ArgumentValue::Array(array) => Data::Device(array.reshaped(&[array.len()])?),
            };
            Ok((variable.name.clone(), data))
        };
        self.program
            .bind(&arguments.iter().zip(&self.program.plan().arguments).map(add_name).collect::<Result<Arguments>>()?)
    }

    fn run_verified(&self, verified: &VerifiedCall, arguments: &[ArgumentValue]) -> Result<()> {
        let mut inputs = SmallVec::<_, 16>::from(&verified.inputs[..]);
        let mut addresses = SmallVec::<_, 16>::from_elem(0, inputs.len());
        for (index, argument) in arguments.iter().enumerate() {
            match argument {
                ArgumentValue::Array(array) => addresses[index] = array.address(),
                ArgumentValue::Scalar(value) if self.is_data[index] => inputs[index] = Some(*value),
                ArgumentValue::Scalar(_) => {}
            }
        }
        // SAFETY: a call with the same signature was verified.
        let result = unsafe { verified.specialization.run(&addresses, &inputs, &mut RunStatistics::default()) };
        result.map_err(|error| self.program.locate_error(error))
    }
}
