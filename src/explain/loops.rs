//! The parallelism of each source loop, and the loops that it was transformed into.

use indexmap::IndexSet;
use serde::Serialize;

use crate::analysis::{CarriedDependence, Facts, Parallelism, classify_loops, trip_count};
use crate::diag::{Result, Span};
use crate::ir::{Expr, Kernel, Linear, Loop, StatementCursor, Tag, statements};

#[derive(Clone, Debug, Serialize)]
pub struct LoopReport {
    /// The name that scripts use.
    pub iname: String,
    /// `file:line`.
    pub place: String,
    pub depth: usize,
    pub verdict: Verdict,
    /// The loops of the transformed kernel that run its iterations, and how.
    pub became: Vec<String>,
    /// Some of `became` are mapped to work-groups or work-items.
    pub runs_in_parallel: bool,
    /// The loop-carried dependence or early exit that makes it serial.
    pub reason: Option<String>,
    pub accesses: Vec<Access>,
    /// What the user could change.
    pub advice: Option<String>,
    #[serde(skip)]
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Parallel,
    Reduction,
    Serial,
}

#[derive(Clone, Debug, Serialize)]
pub struct Access {
    pub place: String,
    pub source: String,
}

pub(super) fn build_reports(kernel: &Kernel) -> Result<Vec<LoopReport>> {
    let (original, transformed) = (kernel.untransformed(), kernel.statements());
    // The loops come in preorder. `open` holds the number of unvisited descendants of each enclosing loop.
    let mut open: Vec<usize> = vec![];
    let describe = |(loop_node, parallelism): (Loop, Parallelism)| {
        open.retain(|left| *left > 0);
        open.iter_mut().for_each(|left| *left -= 1);
        let (depth, mut inner) = (open.len(), 0);
        loop_node.body.iter().for_each(|node| node.walk(&mut |part| inner += usize::from(part.as_loop().is_some())));
        open.push(inner);
        let successors = find_successors(&loop_node, &transformed);
        let runs_in_parallel = successors.iter().any(|successor| kernel.tag(&successor.iname).is_hardware());
        let became: IndexSet<String> = successors.iter().map(|successor| describe_mapping(kernel, successor)).collect();
        let mut report = LoopReport {
            iname: loop_node.iname.to_string(),
            place: loop_node.span.to_string(),
            depth,
            verdict: Verdict::Serial,
            became: became.into_iter().collect(),
            runs_in_parallel,
            reason: None,
            accesses: vec![],
            advice: None,
            span: loop_node.span.clone(),
        };
        match parallelism {
            _ if loop_node.while_flag.is_some() => {
                report.reason = Some("each iteration decides whether the next one runs".into());
                report.advice = Some(
                    "a counted loop without `exit` can be parallelized; or call it for many problems at once".into(),
                );
            }
            Parallelism::Parallel => report.verdict = Verdict::Parallel,
            Parallelism::Reduction { .. } => report.verdict = Verdict::Reduction,
            Parallelism::Serial(dependence) => {
                let [element, first, second] = &dependence.description;
                let own_file = format!("({}:", loop_node.span.file().map_or("", |file| file.name()));
                let touch = if dependence.is_certain { "touch" } else { "may touch" };
                report.reason = Some(format!("{first} and {second} {touch} {element}").replace(&own_file, "(line "));
                report.accesses = dependence.spans.iter().map(describe_access).collect();
                report.advice = Some(suggest_change(&original, &loop_node, &dependence));
            }
        }
        report.advice.take_if(|_| runs_in_parallel);
        report
    };
    Ok(classify_source_loops(&original)?.into_iter().map(describe).collect())
}

fn describe_access(span: &Span) -> Access {
    let line = span.file().zip(span.line()).map(|(file, line)| &file.text()[file.line_range(line)]);
    Access { place: span.to_string(), source: line.unwrap_or_default().trim().into() }
}

/// The loops that come from the same text as a source loop, or on which its Fortran variable now depends.
fn find_successors<'a>(source: &Loop, transformed: &[StatementCursor<'a>]) -> Vec<&'a Loop> {
    let same = |first: &Span, second: &Span| first.range() == second.range() && first.to_string() == second.to_string();
    let mut successor_loops = vec![];
    for old in statements(&source.body) {
        let variable =
            old.statement.origin.iter().find(|(_, value)| value.uses_iname(&source.iname)).map(|(name, _)| name);
        for new in transformed.iter().filter(|new| same(&new.statement.span, &old.statement.span)) {
            let value = new.statement.origin.iter().find(|(name, _)| Some(name) == variable);
            successor_loops.extend(new.loops().filter(|around| match value {
                Some((_, value)) => value.uses_iname(&around.iname),
                None => variable.is_none() && same(&around.span, &source.span),
            }));
        }
    }
    successor_loops
}

fn describe_mapping(kernel: &Kernel, loop_node: &Loop) -> String {
    let count = trip_count(loop_node).map(|count| format!("{count} ")).unwrap_or_default();
    let how = match kernel.tag(&loop_node.iname) {
        Tag::Group(axis) => format!("over {count}work-groups along axis {axis}"),
        Tag::WorkItem(axis) => format!("over {count}work-items along axis {axis}"),
        Tag::WorkItemAuto => "over all work-items".into(),
        Tag::Unroll | Tag::Ilp => format!("unrolled {count}times").replace("unrolled times", "unrolled"),
        Tag::Vector => format!("as a vector of {count}elements"),
        _ => "sequentially".into(),
    };
    format!("{} {how}", loop_node.iname)
}

fn suggest_change(original: &Kernel, loop_node: &Loop, dependence: &CarriedDependence) -> String {
    let (name, iname) = (&dependence.variable, &loop_node.iname);
    let is_parallel_if_reassociated = || {
        let relaxed = classify_source_loops(&Kernel { strict_fp: false, ..original.clone() }).unwrap_or_default();
        relaxed.iter().any(|(other, parallelism)| other.iname == *iname && !parallelism.is_serial())
    };
    let inside = statements(&loop_node.body);
    let get_subscripts = || {
        let all = inside
            .iter()
            .flat_map(|cursor| cursor.statement.exprs().flat_map(Expr::loads).chain(cursor.statement.target()));
        all.filter(|place| place.variable == *name).flat_map(|place| &place.subscripts)
    };
    // An assertion can help only if the subscripts are data-dependent, not if only a guard around them is.
    let is_data_dependent = |subscript: &Expr| {
        Linear::from_expr(subscript)
            .terms
            .iter()
            .any(|(atom, _)| !atom.loads().is_empty() && !Facts::from_kernel(original).is_parameter(atom))
    };
    if original.strict_fp && is_parallel_if_reassociated() {
        "without --strict-fp this is a reduction".into()
    } else if get_subscripts().next().is_none() {
        format!(
            "`{name}` carries a value to the next iteration or out of the loop; if it need not, use a local that each \
             iteration sets first, or compute it from the loop variable"
        )
    } else if !dependence.is_certain && get_subscripts().any(is_data_dependent) {
        format!(
            "if no two iterations access the same element, assert that with lp.assume_independent(knl, \"{iname}\")"
        )
    } else if !get_subscripts().any(|subscript| subscript.uses_iname(iname)) {
        format!(
            "every iteration writes the same elements of `{name}`: time steps must stay in order, but scratch space \
             can be a local array or get an axis for this loop"
        )
    } else {
        format!(
            "iterations depend on each other through `{name}`; if they are meant to read old values, write the new \
             ones to a second array"
        )
    }
}

/// Classifies the loops of `kernel` as the scheduler sees them, with copies merged into reduction updates.
fn classify_source_loops(kernel: &Kernel) -> Result<Vec<(Loop, Parallelism)>> {
    classify_loops(&kernel.record_reference_schedule()?.with_copies_absorbed())
}
