//! `FORTILE_VERIFY`: the device runs a call on copies, the original code runs it on the host, and the results are compared.
//!
//! For a kept array, the device starts from its own copy, and the original code from the host's with the device's
//! writes merged in. A write of the host that lacks an update therefore shows as a difference.

use std::sync::Arc;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::footprint::ArrayFootprint;
use super::host_memory::{ShadowCopy, get_host_bytes, iter_elements};
use super::procedure::{CallArguments, Procedure};
use super::process::{Process, is_multithreaded};
use super::region::Checkpoint;
use super::residency::Residency;
use crate::comparison::{
    ArgumentBytes, ArgumentValues, ComparisonResult, NoiseSource, allow_for_noise, compare_arguments,
};
use crate::execution::{RunStatistics, Specialization};
use crate::scalar::{Type, decode_element};
use crate::section::Section;
use crate::{Error, ErrorKind, Result};

const SINGLE_TOLERANCE: f64 = 1e-4;
const DOUBLE_TOLERANCE: f64 = 1e-10;

/// The kept arrays of a call as they were before it, by their index among the footprints.
pub type Checkpoints = Vec<(usize, Checkpoint)>;

/// A call that the device has run, and that waits for the original code.
pub struct Verification {
    process: &'static Process,
    procedure: &'static Procedure,
    specialization: Arc<Specialization>,
    call_number: u64,
    /// For each footprint, the bytes of its span before and after the device's run.
    inputs: ArgumentBytes,
    outputs: ArgumentBytes,
    /// A footprint's index, and the offset of an input element that the host has changed without an update.
    stale_element: Option<(usize, usize)>,
}

/// Saves the kept arrays of a call, if every one of them is resident as a whole and no other thread can be using it.
pub unsafe fn create_checkpoints(
    procedure: &Procedure,
    call: &CallArguments,
    residency: &mut Residency,
) -> Result<Checkpoints> {
    let mut packed_spans = call.packed_arguments.iter().map(|packed| packed.storage.get_span());
    let mut is_complete =
        !is_multithreaded() && packed_spans.all(|span| unsafe { residency.find_overlapping(&span) }.is_empty());
    let mut checkpoints = vec![];
    for (index, array) in call.footprints.iter().enumerate() {
        let whole = call.locate_range(array, &(0..array.get_bytes()));
        let Some(region) = (unsafe { residency.find_resident(&call.locate_range(array, &array.span)) }) else {
            is_complete &= array.outputs.is_empty() || unsafe { residency.find_overlapping(&whole) }.is_empty();
            continue;
        };
        let name = &procedure.get_arguments()[array.argument].name;
        region.verified_name = Some(format!("the kept array behind `{name}` of {}", procedure.description.name));
        region.element_bytes = array.element_bytes;
        unsafe { region.acquire_for_device() }?;
        let range = whole.start.max(region.range.start)..whole.end.min(region.range.end);
        checkpoints.extend(unsafe { region.create_checkpoint(range) }?.map(|checkpoint| (index, checkpoint)));
    }
    Ok(if is_complete { checkpoints } else { vec![] })
}

/// Leaves the kept arrays as the call would have without verification: the results on the device, and the host's copy
/// out of date.
pub unsafe fn restore_checkpoints(
    checkpoints: Checkpoints,
    call: &CallArguments,
    residency: &mut Residency,
) -> Result<()> {
    let indices: Vec<usize> = checkpoints.iter().map(|(index, _)| *index).collect();
    let locate_outputs = |array: &ArrayFootprint| -> Vec<Section> {
        array.outputs.iter().map(|output| call.locate_section(array, &output.section)).collect()
    };
    let get_span = |index: usize| call.locate_range(&call.footprints[index], &call.footprints[index].span);
    for index in &indices {
        if let Some(region) = unsafe { residency.find_containing(&get_span(*index)) } {
            unsafe { region.upload(&locate_outputs(&call.footprints[*index])) }?;
        }
    }
    for (index, checkpoint) in checkpoints {
        if let Some(region) = unsafe { residency.find_containing(&get_span(index)) } {
            unsafe { region.restore_checkpoint(checkpoint) };
        }
    }
    for index in indices {
        let Some(region) = (unsafe { residency.find_containing(&get_span(index)) }) else { continue };
        for (section, output) in
            locate_outputs(&call.footprints[index]).into_iter().zip(&call.footprints[index].outputs)
        {
            unsafe { region.discard_host_writes(&section) };
            region.record_device_write(section, output.is_exact);
        }
    }
    Ok(())
}

impl Verification {
    /// Runs the call on the device. Its arrays are checked out, and `is_resident` tells for each footprint whether it
    /// was resident before. `None` if the call reaches a statement that only the original code can run.
    pub unsafe fn start(
        (process, procedure): (&'static Process, &'static Procedure),
        specialization: Arc<Specialization>,
        call: &CallArguments,
        residency: &mut Residency,
        is_resident: &[bool],
    ) -> Result<Option<Self>> {
        let (mut inputs, mut stale_element) = (vec![], None);
        for (index, array) in call.footprints.iter().enumerate() {
            let span = call.locate_range(array, &array.span);
            let region = unsafe { residency.find_containing(&span) }.filter(|_| is_resident[index]);
            let (host, snapshot) =
                (unsafe { get_host_bytes(span.clone()) }, region.and_then(|region| region.get_snapshot()));
            let device = snapshot.map_or(host, |snapshot| snapshot.get(span));
            if stale_element.is_none() && device != host {
                let mut elements = array
                    .inputs
                    .iter()
                    .flat_map(Section::iter_runs)
                    .flat_map(|run| iter_elements(run, array.element_bytes));
                let is_stale =
                    |offset: usize| host[offset..][..array.element_bytes] != device[offset..][..array.element_bytes];
                stale_element = elements
                    .find(|element| is_stale(element.start - array.span.start))
                    .map(|element| (index, element.start));
            }
            inputs.push(device.to_vec());
        }
        let counters = procedure.get_counters(specialization.is_guarded());
        let mut verification = Self {
            process,
            procedure,
            specialization,
            call_number: counters.calls.get(),
            inputs,
            outputs: vec![],
            stale_element,
        };
        let mut statistics = RunStatistics::default();
        let result = process.measure_time(&counters.run_nanoseconds, || {
            verification.run_on_copies(call, verification.inputs.clone(), &mut statistics)
        });
        counters.launches.add(statistics.launch_count as u64);
        match result {
            Err(error) if error.kind == ErrorKind::Input => return Ok(None),
            outputs => verification.outputs = outputs?,
        }
        Ok(Some(verification))
    }

    fn run_on_copies(
        &self,
        call: &CallArguments,
        mut spans: ArgumentBytes,
        statistics: &mut RunStatistics,
    ) -> Result<ArgumentBytes> {
        let (device, mut addresses, mut buffers) = (self.process.device, call.addresses.clone(), vec![]);
        for (array, bytes) in call.footprints.iter().zip(&spans) {
            let buffer = device.allocate(array.get_bytes())?;
            buffer.write(array.span.start, bytes)?;
            addresses[array.argument] = buffers.push_mut(buffer).address();
        }
        // SAFETY: each array has a buffer of its length.
        unsafe { self.specialization.run(&addresses, &call.inputs, statistics) }?;
        for ((array, bytes), buffer) in call.footprints.iter().zip(&mut spans).zip(&buffers) {
            if !array.outputs.is_empty() {
                buffer.read(array.span.start, bytes)?;
            }
        }
        Ok(spans)
    }

    /// The device's results, with the output sections replaced by those of the original code.
    unsafe fn read_expected(&self, call: &CallArguments, index: usize) -> Result<Vec<u8>> {
        let array = &call.footprints[index];
        let start = call.locate_range(array, &array.span).start;
        let mut expected = ShadowCopy::from_bytes(start, &self.outputs[index])?;
        for output in &array.outputs {
            let section = call.locate_section(array, &output.section);
            if output.is_exact || !is_multithreaded() {
                unsafe { expected.copy_from_host(&section) };
                continue;
            }
            // Another thread may have written the elements that this call has not.
            for element in section.iter_runs().flat_map(|run| iter_elements(run, array.element_bytes)) {
                let offsets = element.start - start..element.end - start;
                if self.outputs[index][offsets.clone()] != self.inputs[index][offsets] {
                    unsafe { expected.copy_from_host(&element.into()) };
                }
            }
        }
        Ok(expected.bytes)
    }

    /// Fails at the first element in which the original code's results differ from the device's.
    pub unsafe fn finish(&self, call: &CallArguments) -> Result<()> {
        let counters = self.procedure.get_counters(self.specialization.is_guarded());
        counters.verified_calls.add(1);
        let expected = (0..self.outputs.len())
            .map(|index| unsafe { self.read_expected(call, index) })
            .collect::<Result<ArgumentBytes>>()?;
        if expected == self.outputs {
            return Ok(());
        }
        let find_mismatch = |results: Vec<ComparisonResult>| {
            results.into_iter().enumerate().find_map(|(index, result)| Some((index, result.mismatch?.first_index)))
        };
        let arguments = self.create_comparison(call, &expected);
        let mut results = compare_arguments(&arguments);
        let rerun = |inputs| self.run_on_copies(call, inputs, &mut RunStatistics::default()).ok();
        // Code that does not repeat its own results has a race, which must not pass for noise.
        let is_repeatable = || {
            rerun(self.inputs.clone())
                .is_some_and(|again| find_mismatch(compare_arguments(&self.create_comparison(call, &again))).is_none())
        };
        let is_rounding_possible =
            results.iter().zip(&arguments).any(|(result, values)| result.mismatch.is_some() && values.ty.is_floating());
        if is_rounding_possible && self.stale_element.is_none() && is_repeatable() {
            counters.noisy_calls.add(1);
            results = allow_for_noise(
                results,
                &arguments,
                (NoiseSource::Candidate, &rerun),
                &mut ChaCha8Rng::seed_from_u64(0),
            );
        }
        find_mismatch(results)
            .map_or(Ok(()), |(index, element)| Err(self.create_error(call, &arguments[index], index, element)))
    }

    fn create_comparison<'a>(&'a self, call: &CallArguments, expected: &'a ArgumentBytes) -> Vec<ArgumentValues<'a>> {
        let create_values = |(index, array): (usize, &ArrayFootprint)| {
            let ty = self.procedure.get_arguments()[array.argument].ty;
            let (epsilon, tolerance) = match ty {
                Type::Real(4) | Type::Complex(4) => {
                    (f32::EPSILON.into(), self.process.tolerance.unwrap_or(SINGLE_TOLERANCE))
                }
                _ if ty.is_floating() => (f64::EPSILON, self.process.tolerance.unwrap_or(DOUBLE_TOLERANCE)),
                _ => (f64::EPSILON, 0.0),
            };
            ArgumentValues {
                ty,
                input: &self.inputs[index],
                expected: &expected[index],
                actual: &self.outputs[index],
                epsilon,
                tolerance,
            }
        };
        call.footprints.iter().enumerate().map(create_values).collect()
    }

    /// The Fortran designator of the element at a byte offset into the array of a footprint.
    fn format_element(&self, call: &CallArguments, index: usize, byte_offset: usize) -> String {
        let (description, array) = (&self.procedure.description, &call.footprints[index]);
        let evaluate =
            |expr: &_| description.expressions.evaluate(*expr, &call.inputs).map_or(1, |value| value.as_int());
        let extents = description.arrays[index].leading_extents.iter().map(evaluate).chain([i64::MAX]);
        let subscripts = description.arrays[index].lower_bounds.iter().zip(extents).scan(
            (byte_offset / array.element_bytes) as i64,
            |offset, (lower, extent)| {
                Some((evaluate(lower) + std::mem::replace(offset, *offset / extent) % extent).to_string())
            },
        );
        let (name, subscripts) = (&self.procedure.get_arguments()[array.argument].name, subscripts.collect::<Vec<_>>());
        if subscripts.is_empty() { name.clone() } else { format!("{name}({})", subscripts.join(", ")) }
    }

    fn create_error(&self, call: &CallArguments, values: &ArgumentValues, index: usize, element: usize) -> Error {
        let designator =
            self.format_element(call, index, call.footprints[index].span.start + element * values.ty.bytes());
        let [actual, expected] =
            [values.actual, values.expected].map(|bytes| decode_element(values.ty, bytes, element));
        let (number, name) = (self.call_number, &self.procedure.description.name);
        let error = Error::new(
            ErrorKind::Mismatch,
            format!("call {number} of {name} differs from the original: {designator} is {actual}, not {expected}"),
        );
        match self.stale_element {
            Some((index, offset)) => error.with_note(format!(
                "stale read: the host has changed {} of a kept array without fortile_update_device",
                self.format_element(call, index, offset)
            )),
            None if values.ty.is_floating() => {
                error.with_note("FORTILE_TOLERANCE sets the relative error that is allowed")
            }
            None => error,
        }
    }
}
