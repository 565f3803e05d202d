//! A built procedure in a running program, and the arguments of one of its calls.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use serde::Deserialize;
use smallvec::SmallVec;

use super::description::{Inspector, ProcedureDescription, StoredProgram};
use super::footprint::{ArrayFootprint, UNBOUNDED_LENGTH};
use super::host_memory::get_host_bytes;
use super::packing::{PackedArgument, take_packed_arguments};
use super::process::Process;
use super::report::{Counters, LazyCounters};
use super::residency::Residency;
use super::resident_calls::ResidentCalls;
use crate::code::{DeviceCode, EntryPoint, IndexWidth};
use crate::device::Device;
use crate::drivers::is_forked;
use crate::execution::{Executable, Memo, ProgramSource, RunStatistics};
use crate::plan::{Argument, HostPlan, Variables};
use crate::scalar::{Value, decode};
use crate::section::Section;
use crate::{Error, ErrorKind, Result, lock};

/// The unguarded program of a library, then the guarded one.
struct StoredSource([Option<&'static StoredProgram>; 2]);

impl StoredSource {
    fn get_program(&self, is_guarded: bool) -> Result<&StoredProgram> {
        self.0[usize::from(is_guarded)].ok_or_else(|| Error::input("the sizes of the call overflow"))
    }
}

impl ProgramSource for StoredSource {
    fn get_plan(&self, is_guarded: bool) -> Result<HostPlan> {
        Ok(self.get_program(is_guarded)?.plan.clone())
    }

    fn get_code(&self, is_guarded: bool, width: IndexWidth) -> Result<DeviceCode> {
        let code = self.get_program(is_guarded)?.code.iter().find(|(stored_width, _)| *stored_width == width);
        code.map(|(_, code)| code.clone()).ok_or_else(|| Error::environment("the library lacks code for this call"))
    }
}

pub struct Procedure {
    pub description: ProcedureDescription,
    pub has_warned: AtomicBool,
    /// The scalar arguments whose values on entry some expression reads.
    scalar_inputs: Vec<usize>,
    executable: OnceLock<Result<Executable>>,
    inspector: OnceLock<Result<Executable>>,
    /// Only those that follow from the scalars alone.
    footprints: Memo<Arc<[ArrayFootprint]>>,
    pub resident_calls: Mutex<ResidentCalls>,
    /// Of the unguarded and the guarded variant.
    counters: [LazyCounters; 2],
}

/// The arguments of one call.
pub struct CallArguments {
    /// The host address of each argument.
    pub addresses: SmallVec<usize, 16>,
    /// The variable of each argument.
    pub inputs: SmallVec<Option<Value>, 16>,
    pub footprints: Arc<[ArrayFootprint]>,
    pub packed_arguments: Vec<PackedArgument>,
    /// The residency's version before the arguments were read, if the footprints follow from the scalars alone.
    pub residency_version: Option<u64>,
}

impl CallArguments {
    /// The host addresses of a range of byte offsets into an array.
    pub fn locate_range(&self, array: &ArrayFootprint, offsets: &Range<usize>) -> Range<usize> {
        self.addresses[array.argument] + offsets.start..self.addresses[array.argument] + offsets.end
    }

    pub fn locate_section(&self, array: &ArrayFootprint, section: &Section) -> Section {
        section.rebase(0, self.addresses[array.argument])
    }
}

impl Procedure {
    /// `get_entry_points` takes 0 for the program, 1 for its guarded variant and 2 for the inspector, and a function
    /// count. It gives the functions of a program that was compiled into the library.
    pub fn load(json: &[u8], get_entry_points: impl Fn(usize, usize) -> Option<Vec<EntryPoint>>) -> Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        deserializer.disable_recursion_limit();
        let mut description = ProcedureDescription::deserialize(&mut deserializer).map_err(|cause| {
            Error::input(format!("a library was built by another version of fortile ({cause})"))
                .with_note("rebuild all the libraries of the program together")
        })?;
        let inspector = description.inspector.as_mut().map(|inspector| &mut inspector.program);
        let programs = [Some(&mut description.program), description.guarded_program.as_mut(), inspector];
        let mut variables = description.expressions.list_all_variables();
        for (index, program) in programs.into_iter().enumerate().filter_map(|(index, program)| Some((index, program?)))
        {
            variables.extend(program.plan.expressions.list_all_variables());
            program
                .code
                .iter_mut()
                .for_each(|(_, code)| code.linked_entry_points = get_entry_points(index, code.functions.len()));
        }
        let arguments = description.program.plan.arguments.iter().enumerate();
        let scalar_inputs = arguments
            .filter(|(index, argument)| !argument.is_array && variables.contains(index))
            .map(|(index, _)| index)
            .collect();
        Ok(Self {
            footprints: Memo::new(description.expressions.list_all_variables()),
            description,
            has_warned: AtomicBool::new(false),
            scalar_inputs,
            executable: OnceLock::new(),
            inspector: OnceLock::new(),
            resident_calls: Mutex::default(),
            counters: Default::default(),
        })
    }

    pub fn get_arguments(&self) -> &[Argument] {
        &self.description.program.plan.arguments
    }

    pub fn get_counters(&self, is_guarded: bool) -> &'static Counters {
        self.counters[usize::from(is_guarded)]
            .get(|| format!("{}{}", self.description.name, if is_guarded { "(guarded)" } else { "" }))
    }

    pub fn get_executable(&'static self, process: &Process) -> Result<&'static Executable> {
        let create = || {
            let (ProcedureDescription { name, target, program, guarded_program, .. }, device) =
                (&self.description, process.device);
            if *target != device.info().target {
                return Err(Error::input(format!(
                    "{name} is built for {target}, and another library of this program for {}",
                    device.info().target
                )));
            }
            Executable::new(device, Arc::new(StoredSource([Some(program), guarded_program.as_ref()])))
        };
        self.executable.get_or_init(create).as_ref().map_err(Clone::clone)
    }

    pub fn satisfies_assumptions(&self, inputs: &Variables) -> bool {
        let ProcedureDescription { assumptions, expressions, .. } = &self.description;
        assumptions.iter().all(|assumption| expressions.evaluate(*assumption, inputs).is_some_and(Value::as_bool))
    }

    /// The host memory of each scalar that is passed by value, or whose value on entry is read.
    pub fn iter_scalar_ranges(&self, addresses: &[usize]) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.scalar_inputs
            .iter()
            .map(|index| (*index, addresses[*index]..addresses[*index] + self.get_arguments()[*index].ty.bytes()))
    }

    unsafe fn read_scalar(&self, addresses: &[usize], index: usize) -> Option<Value> {
        let ty = self.get_arguments()[index].ty;
        Some(decode(ty, unsafe { get_host_bytes(addresses[index]..addresses[index] + ty.bytes()) }))
    }

    /// Launches a call if it repeats one of `resident_calls`. `None` if it does not, or fails before any launch.
    pub unsafe fn run_resident_call(&self, residency: &Residency, addresses: &[usize]) -> Option<Result<()>> {
        let executable = self.executable.get()?.as_ref().ok()?;
        let scalars: SmallVec<_, 16> =
            self.scalar_inputs.iter().map(|index| (*index, unsafe { self.read_scalar(addresses, *index) })).collect();
        let is_control = |index| executable.is_control_input(index) || self.footprints.depends_on(index);
        let has_same_control_inputs =
            |inputs: &Variables| scalars.iter().all(|(index, value)| inputs[*index] == *value || !is_control(*index));
        let mut resident_calls = lock(&self.resident_calls);
        let call = unsafe { resident_calls.find(residency.version, addresses, has_same_control_inputs) }?;
        scalars.iter().for_each(|(index, value)| call.inputs[*index] = *value);
        let (counters, mut statistics) =
            (self.get_counters(call.specialization.is_guarded()), RunStatistics::default());
        let result = unsafe { call.specialization.run(&call.device_addresses, &call.inputs, &mut statistics) };
        (result.is_ok() || statistics.launch_count > 0).then(|| {
            counters.calls.add(1);
            counters.launches.add(statistics.launch_count as u64);
            result
        })
    }

    /// Reads the scalars, and computes the footprints.
    pub unsafe fn read_arguments(
        &'static self,
        process: &Process,
        residency: &mut Residency,
        addresses: &[usize],
    ) -> Result<CallArguments> {
        let residency_version = residency.version;
        let mut inputs = SmallVec::from_elem(None, addresses.len());
        for (index, range) in self.iter_scalar_ranges(addresses) {
            // The scalar may be an element of a kept array.
            unsafe { residency.acquire_for_host(&range.clone().into()) }?;
            inputs[index] = unsafe { self.read_scalar(addresses, index) };
        }
        let cached_footprints = self.footprints.get(&inputs);
        let residency_version = cached_footprints.as_ref().map(|_| residency_version);
        let footprints = match cached_footprints {
            Some(footprints) => footprints,
            None => unsafe { self.compute_footprints(process, residency, addresses, &inputs) }?,
        };
        for array in footprints.iter().filter(|array| self.get_arguments()[array.argument].is_array) {
            inputs[array.argument] =
                Some(Value::Int(if array.is_length_known { array.length as i64 } else { UNBOUNDED_LENGTH }));
        }
        Ok(CallArguments {
            addresses: addresses.into(),
            inputs,
            footprints,
            packed_arguments: take_packed_arguments(),
            residency_version,
        })
    }

    unsafe fn compute_footprints(
        &'static self,
        process: &Process,
        residency: &mut Residency,
        addresses: &[usize],
        inputs: &Variables,
    ) -> Result<Arc<[ArrayFootprint]>> {
        let ProcedureDescription { name, expressions, arrays, may_restart, .. } = &self.description;
        let (residency, depends_on_memory) = (RefCell::new(residency), Cell::new(false));
        // An element of a kept array counts as unknown, since a transfer would cost more than it can save.
        let load_element = |argument: usize, offset: i64| {
            depends_on_memory.set(true);
            let (ty, array) =
                (self.get_arguments()[argument].ty, arrays.iter().find(|array| array.argument == argument)?);
            let is_inside = (0..expressions.evaluate(array.length, inputs)?.as_int()).contains(&offset);
            let start = is_inside.then(|| addresses[argument] + offset as usize * ty.bytes())?;
            let is_kept = unsafe {
                residency
                    .borrow_mut()
                    .find_containing(&(start..start + 1))
                    .is_some_and(|region| region.buffer.is_some())
            };
            (!is_kept).then(|| decode(ty, unsafe { get_host_bytes(start..start + ty.bytes()) }))
        };
        let evaluate = |expr| Some(expressions.evaluate_with_loads(expr, inputs, &load_element)?.as_int());
        let (mut footprints, mut inspected_lengths) = (vec![], None);
        for array in arrays {
            let Argument { name: array_name, ty, .. } = &self.get_arguments()[array.argument];
            let mut measure = || {
                depends_on_memory.set(true);
                if let Some(bytes) = unsafe { residency.borrow_mut().count_remaining_bytes(addresses[array.argument]) }
                {
                    return Some((bytes / ty.bytes()) as i64);
                }
                let needs_length = !is_forked() && (!process.works_in_place() || *may_restart);
                let inspector = self
                    .description
                    .inspector
                    .as_ref()
                    .filter(|it| needs_length && it.measured_arguments.contains(&array.argument))?;
                let run = || unsafe { self.run_inspector(inspector, &mut residency.borrow_mut(), addresses, inputs) };
                inspected_lengths.get_or_insert_with(run).as_ref().ok().map(|lengths| lengths[array.argument])
            };
            let footprint = ArrayFootprint::compute(array, ty.bytes(), &evaluate, &mut measure);
            footprints
                .push(footprint.ok_or_else(|| Error::input(format!("{name}: the size of `{array_name}` overflows")))?);
        }
        // An inspector that reaches a `stop` leaves the lengths unknown.
        if let Some(Err(error)) = inspected_lengths
            && error.kind != ErrorKind::Input
        {
            return Err(error);
        }
        let footprints: Arc<[ArrayFootprint]> = footprints.into();
        if !depends_on_memory.get() {
            self.footprints.insert(inputs, footprints.clone());
        }
        Ok(footprints)
    }

    /// The element count that the call reaches in each argument.
    unsafe fn run_inspector(
        &'static self,
        inspector: &'static Inspector,
        residency: &mut Residency,
        addresses: &[usize],
        inputs: &Variables,
    ) -> Result<Vec<i64>> {
        for address in inspector.read_arguments.iter().map(|argument| addresses[*argument]) {
            if let Some(bytes) = unsafe { residency.count_remaining_bytes(address) } {
                unsafe { residency.acquire_for_host(&(address..address + bytes).into()) }?;
            }
        }
        let create = || Executable::new(Device::get_host(), Arc::new(StoredSource([Some(&inspector.program), None])));
        let executable = self.inspector.get_or_init(create).as_ref().map_err(Clone::clone)?;
        let mut lengths = vec![0i64; addresses.len()];
        let addresses: Vec<usize> = addresses.iter().copied().chain([lengths.as_mut_ptr() as usize]).collect();
        let is_array = executable.plan().arguments.iter().map(|argument| argument.is_array);
        let inputs = is_array
            .enumerate()
            .map(|(index, is_array)| if is_array { Some(Value::Int(UNBOUNDED_LENGTH)) } else { inputs[index] });
        let inputs: Vec<_> = inputs.collect();
        // SAFETY: the inspector reads only elements that the original code reads.
        unsafe { executable.specialize(&inputs)?.run(&addresses, &inputs, &mut RunStatistics::default()) }?;
        Ok(lengths)
    }
}
