//! Inserts the calls of the device code into a copy of the user's source.
//!
//! A built procedure keeps its declarations, so its signature cannot change. It also keeps its statements, which run
//! for verification and as the fallback.

use super::binding::Binding;
use super::splice::{
    Edit, create_insertion, find_statement_start, insert_before, insert_text_after, layout_in_procedure,
    skip_loop_directives, wrap_in_conditions,
};
use crate::frontend::{Body, Location, PreprocessedFile};
use crate::ir::SourceForm;

/// The stages of a call, as `fortile-runtime.h` numbers them.
const BEFORE: u8 = 0;
const AFTER: u8 = 1;
const DONE: u8 = 2;
pub const ALONE: u8 = 3;

/// The call of one stage. `skip_original` is the statement that runs once the device has done the work.
fn generate_call(binding: &Binding, stage: u8, skip_original: &str) -> Vec<String> {
    let arguments: String = binding.arguments.iter().map(|argument| format!(", {argument}")).collect();
    // After the original has run, the host holds the newest values.
    let before = binding.before.iter().filter(|line| stage == BEFORE || !line.contains("call ft_pull("));
    let mut call: Vec<String> = before.cloned().collect();
    call.extend([format!("ft_stage = {stage}"), format!("call ft_call(ft_stage{arguments})")]);
    call.extend(match stage {
        BEFORE => {
            wrap_in_conditions(&[format!("ft_stage == {DONE}")], [&binding.after[..], &[skip_original.into()]].concat())
        }
        _ => binding.after.clone(),
    });
    let mut lines = vec!["block".to_owned()];
    let declarations = binding.declarations.iter().map(String::as_str).chain(["integer(4) :: ft_stage"]);
    lines.extend(declarations.map(|declaration| {
        // gfortran saves allocatable variables and pointers even when they are declared `automatic`.
        let is_deferred = declaration.contains(", allocatable") || declaration.contains(", pointer");
        declaration.replace(" :: ", if binding.saves_locals && !is_deferred { ", automatic :: " } else { " :: " })
    }));
    lines.extend(binding.preparation.iter().cloned());
    let fallback_transfers = &binding.fallback_transfers[usize::from(stage)];
    lines.extend((!fallback_transfers.is_empty()).then(|| "ft_stage = -1".into()));
    lines.extend(wrap_in_conditions(&binding.conditions, call));
    if !fallback_transfers.is_empty() {
        lines.extend(wrap_in_conditions(&["ft_stage == -1".into()], fallback_transfers.clone()));
    }
    lines.push("end block".into());
    lines
}

/// Surrounds a region with the two stages of its call. `label` must be unused in the procedure.
pub fn create_region_edits(file: &PreprocessedFile, location: &Location, binding: &Binding, label: u32) -> Vec<Edit> {
    let mut edits = insert_before(file, location, &generate_call(binding, BEFORE, &format!("goto {label}")));
    let closing = layout_in_procedure(&generate_call(binding, AFTER, ""), file.form);
    edits.push(insert_text_after(file, location, &format!("{closing}{label:<5} continue\n")));
    edits
}

/// `None` if the procedure uses every label below 100, or continues a `return` statement across lines.
pub fn create_procedure_edits(text: &str, form: SourceForm, body: &Body, binding: &Binding) -> Option<Vec<Edit>> {
    // In fixed form, `goto` with two digits is no longer than `return`.
    let label = (1..100).rev().find(|label| !body.labels.contains(label))?;
    let jump = if form == SourceForm::Fixed { format!("goto{label}") } else { format!("goto {label}") };
    let start = skip_loop_directives(text, find_statement_start(text, body.start), form);
    let opening = format!(
        "! fortile: the device does the work, unless the statements below have to.\n{}",
        layout_in_procedure(&generate_call(binding, BEFORE, "return"), form)
    );
    let mut edits = vec![create_insertion(text, start, opening)];
    for range in &body.returns {
        let source_text = &text[range.clone()];
        if source_text.contains('\n') {
            return None;
        }
        edits.push((range.clone(), format!("{jump:width$}", width = source_text.len())));
    }
    let end = find_statement_start(text, body.end);
    let labels = body.end_label.into_iter().chain((!body.returns.is_empty()).then_some(label));
    let jump_targets: String = labels.map(|label| format!("{label:<5} continue\n")).collect();
    edits.push(create_insertion(
        text,
        end,
        format!(
            "! fortile: the results are compared.\n{jump_targets}{}",
            layout_in_procedure(&generate_call(binding, AFTER, ""), form)
        ),
    ));
    if body.end_label.is_some() {
        edits.push((end..body.end, " ".repeat(body.end - end)));
    }
    Some(edits)
}
