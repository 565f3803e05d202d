//! A plan with its control inputs fixed, and the replay of its launches.
//!
//! Unless the host program reads the device, every run launches the same sequence. The second run records it, and later
//! ones only substitute their addresses and data scalars. A binding of those that comes twice becomes a graph.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;

use super::interpreter::{Interpreter, RunStatistics, create_parameter, evaluate};
use super::variant::Variant;
use crate::code::IndexWidth;
use crate::device::Buffer;
use crate::drivers::{Address, Graph, Launch, Module, Parameter, check_not_forked};
use crate::plan::{Step, Variables};
use crate::scalar::Value;
use crate::{Error, Result, lock};

/// A longer sequence is interpreted in each run.
const MAX_RECORDED_LAUNCHES: usize = 1 << 17;
/// A shorter sequence gains nothing from a graph.
const MIN_GRAPH_LAUNCHES: usize = 3;
const MAX_BINDING_COUNT: usize = 32;

pub struct Specialization {
    variant: Arc<Variant>,
    module: Arc<dyn Module>,
    width: IndexWidth,
    /// Of each of the plan's buffers.
    buffer_lengths: Vec<usize>,
    has_run: AtomicBool,
    recording: OnceLock<Option<Recording>>,
}

struct Recording {
    launches: Vec<Launch>,
    statistics: RunStatistics,
    /// The arguments that launches take by value.
    passed_inputs: Vec<usize>,
    /// The most recent last.
    bindings: Mutex<VecDeque<Binding>>,
}

/// All that can differ between two runs of a recording.
struct Binding {
    addresses: Vec<Address>,
    passed_values: Vec<Option<Value>>,
    /// Captured when the binding comes again. The inner `None` means that the driver has refused.
    graph: Option<Option<Box<dyn Graph>>>,
}

/// The memory of one run.
struct Frame {
    /// Of the arguments, then of the plan's buffers.
    addresses: SmallVec<Address, 16>,
    temporaries: Vec<Buffer>,
}

impl Drop for Frame {
    fn drop(&mut self) {
        // The pool is a stack, so in this order the next run gets the same addresses, and can reuse a graph.
        while self.temporaries.pop().is_some() {}
    }
}

impl Specialization {
    pub(super) fn new(variant: Arc<Variant>, inputs: &Variables) -> Result<Self> {
        let plan = &variant.plan;
        let fits_narrow = plan.fits_narrow_index.and_then(|fits| plan.expressions.evaluate(fits, inputs));
        let width = if fits_narrow.is_some_and(Value::as_bool) { IndexWidth::Narrow } else { IndexWidth::Wide };
        let lengths =
            plan.buffers.iter().map(|buffer| Ok(evaluate(plan, buffer.length, inputs)?.as_int().max(0) as usize));
        let (buffer_lengths, module) = (lengths.collect::<Result<_>>()?, variant.get_module(inputs, width)?);
        Ok(Self { variant, module, width, buffer_lengths, has_run: AtomicBool::new(false), recording: OnceLock::new() })
    }

    pub fn is_guarded(&self) -> bool {
        self.variant.is_guarded
    }

    pub fn count_temporary_bytes(&self) -> usize {
        let buffers =
            self.variant.plan.buffers.iter().zip(&self.buffer_lengths).filter(|(buffer, _)| buffer.contents.is_none());
        buffers.map(|(buffer, length)| length.saturating_mul(buffer.ty.bytes())).fold(0, usize::saturating_add)
    }

    /// Queues the launches, and waits only where the host program needs a value from the device. `statistics` counts
    /// the launches of a run that fails, too.
    ///
    /// # Safety
    /// `inputs` has the control inputs that this was specialized to. Each argument in memory has the address of live
    /// device memory of at least its declared length, and of the length in `inputs`.
    pub unsafe fn run(&self, arguments: &[Address], inputs: &Variables, statistics: &mut RunStatistics) -> Result<()> {
        check_not_forked()?;
        let frame = self.allocate_frame(arguments)?;
        *statistics = RunStatistics::default();
        let is_repeated = self.recording.get().is_some() || self.has_run.swap(true, Ordering::Relaxed);
        let Some(recording) = is_repeated.then(|| self.get_recording(&frame, inputs)).flatten() else {
            let code = self.variant.get_code(self.width)?;
            let mut launch_now = |launch: &Launch| {
                statistics.add_launch(launch, code);
                unsafe { self.module.launch(launch) }
            };
            unsafe { self.create_interpreter(&frame, inputs).run(&mut launch_now) }?;
            if statistics.launch_count > MAX_RECORDED_LAUNCHES {
                self.recording.get_or_init(|| None);
            }
            return Ok(());
        };
        *statistics = recording.statistics;
        if let Some(result) = unsafe { self.with_graph(recording, &frame, inputs, |graph| graph.launch()) } {
            return result;
        }
        let mut bound = Launch::default();
        recording.launches.iter().try_for_each(|recorded| {
            self.bind_launch(recorded, &frame, inputs, &mut bound)?;
            unsafe { self.module.launch(&bound) }
        })
    }

    /// Records and captures now what later runs with these arguments would. Nothing is launched.
    ///
    /// # Safety
    /// As for `run`.
    pub unsafe fn prepare_replay(&self, arguments: &[Address], inputs: &Variables) -> Result<()> {
        let frame = self.allocate_frame(arguments)?;
        if let Some(recording) = self.get_recording(&frame, inputs) {
            for _ in 0..2 {
                unsafe { self.with_graph(recording, &frame, inputs, |_| ()) };
            }
        }
        Ok(())
    }

    fn allocate_frame(&self, arguments: &[Address]) -> Result<Frame> {
        let Variant { device, plan, tables, .. } = &*self.variant;
        let mut frame = Frame { addresses: arguments.into(), temporaries: vec![] };
        for ((buffer, table), length) in plan.buffers.iter().zip(tables).zip(&self.buffer_lengths) {
            frame.addresses.push(match table {
                Some(table) => table.address(),
                None => {
                    let temporary = device.allocate(length.saturating_mul(buffer.ty.bytes()));
                    let temporary = temporary.map_err(|error| error.with_note(format!("for `{}`", buffer.name)))?;
                    frame.temporaries.push_mut(temporary).address()
                }
            });
        }
        Ok(frame)
    }

    fn create_interpreter<'a>(&'a self, frame: &'a Frame, inputs: &Variables) -> Interpreter<'a> {
        Interpreter::new(&self.variant, self.width, &frame.addresses, &self.buffer_lengths, inputs)
    }

    fn get_recording(&self, frame: &Frame, inputs: &Variables) -> Option<&Recording> {
        self.recording.get_or_init(|| self.record_launches(frame, inputs)).as_ref()
    }

    /// `None` if the host program reads the device, fails or launches too much.
    fn record_launches(&self, frame: &Frame, inputs: &Variables) -> Option<Recording> {
        let (plan, code) = (&self.variant.plan, self.variant.get_code(self.width).ok()?);
        let mut reads_device = false;
        Step::walk(&plan.steps, &mut |step| reads_device |= matches!(step, Step::Fetch { .. }));
        if reads_device {
            return None;
        }
        let (mut launches, mut statistics) = (vec![], RunStatistics::default());
        let mut record = |launch: &Launch| {
            statistics.add_launch(launch, code);
            launches.push(launch.clone());
            if launches.len() > MAX_RECORDED_LAUNCHES {
                Err(Error::limit("too many launches to record"))
            } else {
                Ok(())
            }
        };
        // SAFETY: without a fetch, the interpreter does not touch memory.
        unsafe { self.create_interpreter(frame, inputs).run(&mut record) }.ok()?;
        let scalars = plan.functions.iter().flat_map(|signature| &signature.scalars);
        let mut passed_inputs: Vec<usize> =
            scalars.filter_map(|scalar| self.variant.as_passed_input(*scalar)).collect();
        passed_inputs.sort_unstable();
        passed_inputs.dedup();
        Some(Recording { launches, statistics, passed_inputs, bindings: Mutex::default() })
    }

    /// Sets `bound` to a recorded launch with the addresses and the passed inputs of this run.
    fn bind_launch(&self, recorded: &Launch, frame: &Frame, inputs: &Variables, bound: &mut Launch) -> Result<()> {
        let (plan, signature) = (&self.variant.plan, &self.variant.plan.functions[recorded.function]);
        (bound.function, bound.group_counts) = (recorded.function, recorded.group_counts);
        bound.parameters.clone_from(&recorded.parameters);
        let (buffers, scalars) = bound.parameters.split_at_mut(signature.buffers.len());
        for (parameter, buffer) in buffers.iter_mut().zip(&signature.buffers) {
            *parameter = Parameter::from_address(frame.addresses[*buffer]);
        }
        for (parameter, scalar) in scalars.iter_mut().zip(&signature.scalars) {
            if self.variant.as_passed_input(*scalar).is_some() {
                *parameter = create_parameter(plan, *scalar, inputs, self.width)?;
            }
        }
        Ok(())
    }

    /// Calls `work` with the graph of this run's binding. A binding that is new has none, and is remembered.
    unsafe fn with_graph<T>(
        &self,
        recording: &Recording,
        frame: &Frame,
        inputs: &Variables,
        work: impl FnOnce(&dyn Graph) -> T,
    ) -> Option<T> {
        if recording.launches.len() < MIN_GRAPH_LAUNCHES || !self.module.supports_graphs() {
            return None;
        }
        let passed_values = || recording.passed_inputs.iter().map(|index| inputs[*index]);
        let is_current = |binding: &&mut Binding| {
            binding.addresses[..] == frame.addresses[..] && passed_values().eq(binding.passed_values.iter().copied())
        };
        let mut bindings = lock(&recording.bindings);
        let Some(binding) = bindings.iter_mut().rfind(is_current) else {
            if bindings.len() >= (2 * MAX_RECORDED_LAUNCHES / recording.launches.len()).min(MAX_BINDING_COUNT) {
                bindings.pop_front();
            }
            bindings.push_back(Binding {
                addresses: frame.addresses.to_vec(),
                passed_values: passed_values().collect(),
                graph: None,
            });
            return None;
        };
        let capture = || {
            let mut launches = recording.launches.clone();
            let mut pairs = recording.launches.iter().zip(&mut launches);
            pairs.try_for_each(|(recorded, bound)| self.bind_launch(recorded, frame, inputs, bound)).ok()?;
            unsafe { self.module.capture_graph(&launches) }
        };
        binding.graph.get_or_insert_with(capture).as_deref().map(work)
    }
}
