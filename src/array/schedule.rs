//! Chooses the steps for the kernel of an expression: the scheduler's, unless the form knows more than the kernel shows.

use super::emit::{TERM, iname};
use super::form::{Action, ExtentClass, Form, Instruction, Stride};
use super::graph::Op;
use super::operation::Operation;
use crate::autoschedule::{Choices, Knob, Machine, Schedule, schedule};
use crate::diag::Result;
use crate::ir::{BinaryOp, Kernel, Name, Tag};
use crate::transform::{AssumeIndependent, PrioritizeLoops, SCAN_RUN, ScanIname, SplitIname, Step, TagInames};

/// `may_chain` says that a group may wait for the groups before it.
pub(super) fn scheduled(
    form: &Form,
    kernel: &Kernel,
    machine: &Machine,
    may_chain: bool,
    choices: &Choices,
) -> Result<Schedule> {
    let is_chained = may_chain && form.loops[..] == [1] && Operation::of(form) == Operation::Scan;
    let choices = &usual_choices(form).into_iter().chain(choices.clone()).collect();
    let mut knobs = vec![];
    let mut steps = own_steps(form, machine, is_chained, &mut |along, what, options| {
        let knob = Knob::picked(format!("{}.{what}", iname(along)), options, choices);
        knobs.push(knob.clone());
        knob.chosen
    });
    steps.retain(|step| !matches!(step, Step::TagInames(TagInames { tags, .. }) if tags.is_empty()));
    let prepared = steps.iter().try_fold(kernel.clone(), |kernel, step| kernel.apply(step))?;
    let rest = schedule(&prepared, machine.clone(), choices)?;
    // The totals of blocks, the totals of runs and the scan itself, where each element is touched by its own block alone.
    let plan = is_chained.then(|| rest.plan.fuse_chained_launches(&[1, SCAN_RUN, 1])).flatten().unwrap_or(rest.plan);
    Ok(Schedule { plan, steps: [steps, rest.steps].concat(), knobs: [knobs, rest.knobs].concat(), ..rest })
}

/// Where a lane does better with more elements than the scheduler gives it.
fn usual_choices(form: &Form) -> Option<(String, i64)> {
    let along = form.operands.iter().filter(|operand| operand.strides.first() == Some(&Stride::One));
    let sizes: Vec<usize> = along.filter_map(|operand| Some(operand.ty?.bytes())).collect();
    let work = match (&form.loops[..], sizes.iter().max()) {
        ([0], Some(1)) if form.values.len() < 16 => 32,
        ([1], _) if sizes.len() == 1 => 32,
        ([0], Some(1 | 2)) => 8,
        _ => return None,
    };
    Some((format!("{}.work", iname(0)), work))
}

/// The value of a knob, given its loop, what it sets and its options.
type Pick<'a> = &'a mut dyn FnMut(usize, &str, &[i64]) -> i64;

fn own_steps(form: &Form, machine: &Machine, is_chained: bool, pick: Pick) -> Vec<Step> {
    let (outer, inner): (Vec<usize>, Vec<usize>) = (0..form.loops.len()).partition(|along| form.loops[*along] == 0);
    let is_scan = form.values.iter().any(|value| value.action == Action::Carry);
    match inner[..] {
        _ if form.stores.iter().any(|store| store.guard.is_some()) => {
            outer.iter().map(|along| Step::from(AssumeIndependent { iname: iname(*along) })).collect()
        }
        [along] if is_scan && scans_in_groups(form, machine, &outer, along) => {
            let scan = ScanIname { iname: iname(along), associative_in: Some(TERM.into()), ..machine.scan() };
            let widest =
                form.values.iter().filter(|value| value.action == Action::Carry).map(|value| value.ty.bytes()).max();
            // A chained block is read again from the cache, so it is short.
            let (items, rounds) = (scan.items, if is_chained { 1 } else { scan.rounds });
            let items =
                pick(along, "items", &[if widest > Some(8) { items.min(5) } else { items }, 3, 5, 7, 9, 11, 15]);
            let rounds =
                pick(along, "rounds", &[rounds, (rounds / 4).max(1), (rounds / 2).max(1), rounds * 2, rounds * 4]);
            vec![Step::from(ScanIname { items, rounds, ..scan }), over_groups(&outer, 1)]
        }
        [along] if !is_scan && machine.is_gpu && form.has_few_results && outer.len() <= 2 && !outer.is_empty() => {
            long_reductions(form, machine, &outer, along, pick)
        }
        [_, _, ..] if machine.is_gpu && form.has_long_rows && (1..=3).contains(&outer.len()) => {
            long_lines(form, machine, &outer, &inner, pick).unwrap_or_default()
        }
        _ => vec![],
    }
}

/// Lines that are read several times. Large groups have fewer of them under way, so that those stay in the cache.
fn long_lines(form: &Form, machine: &Machine, outer: &[usize], inner: &[usize], pick: Pick) -> Option<Vec<Step>> {
    let runs_along = |along: &usize| {
        form.operands.iter().any(|operand| operand.ty.is_some() && operand.strides[*along] == Stride::One)
    };
    if !inner.iter().all(runs_along) || inner.windows(2).any(|pair| form.loops[pair[0]] == form.loops[pair[1]]) {
        return None;
    }
    let (lanes, mut steps) =
        (pick(inner[0], "lanes", &[512, 256, 1024].map(|lanes| machine.max_lanes.min(lanes))), vec![]);
    for along in inner {
        // A costly body hides its loads anyway, and its copies take long to compile.
        let is_costly = |value: &Instruction| {
            value.level == form.loops[*along]
                && matches!(value.action, Action::Map(Op::Call(_) | Op::Binary(BinaryOp::Div | BinaryOp::Pow)))
        };
        steps.extend(among_lanes(&iname(*along), lanes, 0, if form.values.iter().any(is_costly) { 4 } else { 8 }));
    }
    Some([steps, vec![over_groups(outer, 0)]].concat())
}

/// Deals a loop out to the lanes along an axis, each of which has some of its loads under way at once.
fn among_lanes(iname: &str, lanes: i64, axis: u8, loads: i64) -> [Step; 3] {
    let (dealt, [round, lane]) = split(iname, lanes, Tag::For, Tag::WorkItem(axis));
    let (unrolled, _) = split(&round, loads, Tag::For, Tag::Unroll);
    [dealt, Step::from(PrioritizeLoops { inames: vec![lane, round] }), unrolled]
}

/// Whether the neighbours in memory of some operand lie along this loop, and it is one that all loops move through.
fn is_along_memory(form: &Form, along: usize) -> bool {
    let mut whole =
        form.operands.iter().filter(|operand| operand.ty.is_some() && !operand.strides.contains(&Stride::Zero));
    whole.any(|operand| matches!(operand.strides[along], Stride::One | Stride::MinusOne))
}

/// Otherwise each lane scans a line by itself.
fn scans_in_groups(form: &Form, machine: &Machine, outer: &[usize], along: usize) -> bool {
    let has_few_lines = outer.iter().all(|along| form.extent_classes[*along] != ExtentClass::Any);
    let suits_groups =
        form.extent_classes[along] == ExtentClass::Any && (has_few_lines || is_along_memory(form, along));
    outer.is_empty() || (machine.is_gpu && outer.len() <= 2 && suits_groups)
}

/// The innermost loop gets the group axis `first`.
fn over_groups(loops: &[usize], first: u8) -> Step {
    let tags = loops.iter().rev().zip(first..).map(|(along, axis)| (iname(*along), Tag::Group(axis))).collect();
    Step::from(TagInames { tags, ignore_nonexistent: false })
}

fn split(iname: &str, size: i64, outer_tag: Tag, inner_tag: Tag) -> (Step, [Name; 2]) {
    let inames = ["outer", "inner"].map(|part| Name::from(format!("{iname}_{part}")));
    let ([outer_iname, inner_iname], [outer_tag, inner_tag]) =
        (inames.clone().map(Some), [outer_tag, inner_tag].map(Some));
    let step = SplitIname {
        iname: iname.into(),
        size,
        outer_iname,
        inner_iname,
        outer_tag,
        inner_tag,
        ..SplitIname::default()
    };
    (step.into(), inames)
}

/// Too few results to fill the device, so groups share the loop of each reduction as well.
fn long_reductions(form: &Form, machine: &Machine, outer: &[usize], along: usize, pick: Pick) -> Vec<Step> {
    let (size, (&first, others)) = (machine.max_lanes.min(256), outer.split_last().unwrap_or((&0, &[])));
    let across = match form.extent_classes[first] {
        _ if !is_along_memory(form, first) => 1,
        ExtentClass::Exactly(length) => length.into(),
        _ => 32,
    };
    let (down, axis) = (1 << (size / across).ilog2(), u8::from(across > 1));
    // With results along the lanes, one lane combines all the chunks of each, so those must be few.
    let work = pick(along, "work", &[if across > 1 { 512 } else { 32 }, 32, 128, 512, 2048]);
    let (results, _) = split(&iname(first), across, Tag::Group(1), Tag::WorkItem(0));
    let (chunks, [_, chunk]) = split(&iname(along), down * work, Tag::Group(0), Tag::For);
    let [lanes, order, unrolled] = among_lanes(&chunk, down, axis, 16);
    let results = if across > 1 { results } else { over_groups(&[first], 1) };
    vec![results, chunks, lanes, order, unrolled, over_groups(others, 2)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{Array, Batch, Expr, emit};
    use crate::codegen::{Target, generate};
    use crate::runtime::Device;

    #[test]
    fn only_scans_that_commute_are_chained() {
        let x = Array::<f64>::zeros(&Device::best().unwrap(), &[10]).unwrap();
        let plan = |scan: Expr<f64>| {
            let form = &Batch::new().assign(&x, scan).into_nests().unwrap()[0].form;
            scheduled(form, &emit::emit_kernel(form).0, &Machine::typical(Target::Cuda), true, &Choices::new())
                .unwrap()
                .plan
        };
        let (sums, latest) =
            (plan(x.cumsum(0)), plan(x.inclusive_scan(0, 0.0, |old, new| new.gt(0.0).select(&new, old))));
        assert_eq!((sums.functions.len(), latest.functions.len()), (2, 3));
        let code = generate(&sums, Target::Cuda).unwrap();
        let chained = &code[code.rfind("__global__").unwrap()..];
        assert!(chained.contains("ft_receive<double>") && chained.contains("atomicAdd(&tile_counter[0], 1ULL)"));
        assert!(!chained.contains("blockIdx"), "tile numbers must not depend on the order in which blocks start");
        assert!(generate(&sums, Target::OpenCl).is_err());
    }
}
