//! The test that no argument of a call overlaps one that is written. Kernels are compiled for that case.

use std::ops::Range;

use smallvec::SmallVec;

use super::footprint::ArrayFootprint;
use super::packing::PackedArgument;
use super::procedure::{CallArguments, Procedure};
use crate::section::{Section, intersect_ranges};

/// The memory that one argument stands for.
struct Operand<'a> {
    argument: usize,
    span: Range<usize>,
    /// `None` for a scalar that is passed by value.
    footprint: Option<&'a ArrayFootprint>,
    packed: Option<&'a PackedArgument>,
}

impl Operand<'_> {
    fn list_sections(&self, call: &CallArguments, outputs_only: bool) -> Vec<Section> {
        match (self.packed, self.footprint) {
            (Some(packed), _) => vec![packed.storage.clone()],
            (None, Some(array)) => {
                let skipped = if outputs_only { array.inputs.len() } else { 0 };
                array.iter_accessed().skip(skipped).map(|section| call.locate_section(array, section)).collect()
            }
            (None, None) => vec![self.span.clone().into()],
        }
    }
}

/// The indices of a written argument, and of another that may overlap it.
pub fn find_overlap(procedure: &Procedure, call: &CallArguments) -> Option<(usize, usize)> {
    let arrays = call.footprints.iter().filter(|array| !array.span.is_empty()).map(|array| {
        let packed = call.packed_arguments.iter().find(|packed| packed.argument == array.argument);
        let span = packed.map_or_else(|| call.locate_range(array, &array.span), |packed| packed.storage.get_span());
        Operand { argument: array.argument, span, footprint: Some(array), packed }
    });
    let scalars = procedure.iter_scalar_ranges(&call.addresses).map(|(argument, span)| Operand {
        argument,
        span,
        footprint: None,
        packed: None,
    });
    let operands: SmallVec<Operand, 16> = arrays.chain(scalars).collect();
    let may_conflict = |writer: &Operand, other: &Operand| {
        let [origin, other_origin] = [writer, other].map(|operand| operand.packed.and_then(|packed| packed.origin));
        intersect_ranges(&writer.span, &other.span).is_some()
            && writer.argument != other.argument
            && (origin.is_none() || origin != other_origin)
            && {
                let accessed = other.list_sections(call, false);
                writer
                    .list_sections(call, true)
                    .iter()
                    .any(|written| accessed.iter().any(|section| written.may_overlap(section)))
            }
    };
    let mut writers =
        operands.iter().filter(|operand| operand.footprint.is_some_and(|array| !array.outputs.is_empty()));
    writers.find_map(|writer| {
        operands.iter().find(|other| may_conflict(writer, other)).map(|other| (writer.argument, other.argument))
    })
}
