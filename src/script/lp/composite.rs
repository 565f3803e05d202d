//! The functions of loopy that expand to several steps.

use indexmap::IndexSet;

use super::apply_steps;
use super::convert::Names;
use super::transforms::{convert_axis_order, convert_tags};
use crate::ir::{ExprKind, Kernel, Name};
use crate::script::python::{Arguments, Interpreter, Native, Outcome, Value, raise};
use crate::script::unit::Unit;
use crate::transform::{
    DuplicateInames, Match, ReadTransform, RenameIname, SplitArrayAxis, SplitIname, Step, TagInames, UntagInames,
};

/// `duplicate_inames` and `rename_iname` replace the derived functions of those names, and accept more arguments.
pub const FUNCTIONS: &[Native] = &[
    Native("duplicate_inames", |machine, arguments| {
        apply_steps(machine, arguments.required("kernel")?, arguments, read_duplication)
    }),
    Native("rename_iname", |machine, arguments| {
        apply_steps(machine, arguments.required("kernel")?, arguments, |arguments| {
            read_renaming(arguments, "old_iname")
        })
    }),
    Native("rename_inames", |machine, arguments| {
        apply_steps(machine, arguments.required("kernel")?, arguments, |arguments| {
            read_renaming(arguments, "old_inames")
        })
    }),
    Native("rename_inames_in_batch", |machine, arguments| {
        apply_steps(machine, arguments.required("kernel")?, arguments, read_batch_renaming)
    }),
    Native("split_array_dim", split_array_dim),
];

fn read_duplication(arguments: &mut Arguments) -> Outcome<Vec<Step>> {
    let step = DuplicateInames::read(arguments)?;
    let mut tags = vec![];
    for (old_iname, tag) in arguments.optional("tags")?.map_or(Ok(vec![]), |value| convert_tags(arguments, value))? {
        let pair = step.inames.iter().zip(&step.new_inames).find(|(iname, _)| **iname == old_iname);
        let add_suffix = || Some(format!("{old_iname}{}", step.suffix.as_ref()?).into());
        let Some(new_iname) = pair.and_then(|(_, new_iname)| new_iname.clone()).or_else(add_suffix) else {
            return raise(
                "ValueError",
                format!("to tag the copy of `{old_iname}`, name it with `new_inames` or `suffix`"),
            );
        };
        tags.push((new_iname, tag));
    }
    let tag_step = (!tags.is_empty()).then(|| TagInames { tags, ignore_nonexistent: false }.into());
    Ok([step.into()].into_iter().chain(tag_step).collect())
}

/// `first_parameter` is the name of the parameter that lists the old loops.
fn read_renaming(arguments: &mut Arguments, first_parameter: &str) -> Outcome<Vec<Step>> {
    let (old_inames, new_iname) = (arguments.required(first_parameter)?, arguments.required("new_iname")?);
    let (existing_ok, within) = (arguments.or_default("existing_ok")?, arguments.or_default("within")?);
    let mut steps = build_renamings(old_inames, &new_iname, existing_ok, &within);
    if arguments.optional("preserve_tags")? == Some(false) {
        steps.push(UntagInames { inames: vec![new_iname] }.into());
    }
    arguments.skip(&["raise_on_domain_mismatch"]);
    Ok(steps)
}

fn read_batch_renaming(arguments: &mut Arguments) -> Outcome<Vec<Step>> {
    let mut steps = vec![];
    for (new_iname, old_inames) in arguments.heap.pairs(arguments.required("batches")?)? {
        let (old_inames, new_iname) =
            (arguments.convert("batches", old_inames)?, arguments.convert("batches", new_iname)?);
        steps.extend(build_renamings(old_inames, &new_iname, true, &Match::All));
    }
    Ok(steps)
}

fn build_renamings(old_inames: Names, new_iname: &Name, existing_ok: bool, within: &Match) -> Vec<Step> {
    let build_step = |(index, old_iname)| RenameIname {
        old_iname,
        new_iname: new_iname.clone(),
        existing_ok: existing_ok || index > 0,
        within: within.clone(),
    };
    old_inames.0.into_iter().enumerate().map(build_step).map(Step::from).collect()
}

/// The loops whose index is the entire subscript on `axis` in some reference to `array`.
fn find_subscript_loops(kernel: &Kernel, array: &str, axis: usize) -> Outcome<Vec<Name>> {
    let (array, mut inames) = (kernel.find_variable(array)?, vec![]);
    for cursor in kernel.statements() {
        let exprs: Vec<_> = cursor.statement.exprs().map(|expr| kernel.expand_rules(expr)).collect();
        let references = exprs.iter().flat_map(|expr| expr.loads()).chain(cursor.statement.target());
        for array_ref in references.filter(|array_ref| array_ref.variable == array) {
            if let Some(ExprKind::Iname(iname)) = array_ref.subscripts.get(axis).map(|subscript| subscript.kind()) {
                inames.push(iname.clone());
            }
        }
    }
    Ok(inames)
}

/// Splits array axes and, with `auto_split_inames`, the loops that subscript them.
fn split_array_dim<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let unit: &Unit = arguments.required("kernel")?;
    apply_steps(machine, unit, arguments, |arguments| {
        let entries: Vec<Vec<Value>> = match arguments.required("arrays_and_axes")? {
            Value::Tuple(entry) => vec![entry.to_vec()],
            list => arguments.convert("arrays_and_axes", list)?,
        };
        let (count, splits_loops) =
            (arguments.required("count")?, arguments.optional("auto_split_inames")?.unwrap_or(true));
        let (mut steps, mut inames) = (Vec::<Step>::new(), IndexSet::new());
        for entry in entries {
            let [Value::Str(array), axis, ref order @ ..] = entry[..] else {
                return raise("TypeError", "each split is (array, axis) or (array, axis, order)");
            };
            let axis = arguments.convert("the axis", axis)?;
            if splits_loops && count > 1 {
                inames.extend(find_subscript_loops(&unit.kernel()?, array, axis)?);
            }
            let order = convert_axis_order(order.first().copied().unwrap_or(Value::Str("C")))?;
            steps.push(SplitArrayAxis { arrays: vec![array.into()], axis, count, order }.into());
        }
        steps.extend(inames.into_iter().map(|iname| SplitIname { iname, size: count, ..SplitIname::default() }.into()));
        Ok(steps)
    })
}
