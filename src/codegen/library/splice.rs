//! Text edits that insert generated statements into a copy of the user's Fortran source.

use std::ops::Range;

use crate::frontend::{Location, PreprocessedFile};
use crate::ir::SourceForm;

/// New text for a range of a file.
pub type Edit = (Range<usize>, String);

/// Lays out statements with continuation lines, indenting the constructs among them.
pub fn layout(statements: &[String], form: SourceForm, mut depth: usize) -> String {
    let mut text = String::new();
    for statement in statements {
        let starts_with_any = |words: &[&str]| words.iter().any(|word| statement.starts_with(word));
        depth = depth.saturating_sub(usize::from(starts_with_any(&["end ", "contains"])));
        let line = "  ".repeat(depth) + statement;
        depth += usize::from(
            starts_with_any(&["block", "do ", "interface", "module ", "subroutine ", "pure ", "contains"])
                || statement.ends_with(" then"),
        );
        let (mut rest, mut margin) = (line.as_str(), if form == SourceForm::Fixed { "      " } else { "" });
        let (line_capacity, continuation_mark, next_margin) =
            if form == SourceForm::Fixed { (66, "", "     &") } else { (100, "&", "      &") };
        while rest.len() > line_capacity {
            let split = rest[..line_capacity].rfind(", ").map_or(line_capacity, |comma| comma + 1);
            text += &format!("{margin}{}{continuation_mark}\n", &rest[..split]);
            (rest, margin) = (&rest[split..], next_margin);
        }
        text += &format!("{margin}{rest}\n");
    }
    text
}

/// `body` under nested `if` statements, since Fortran does not short-circuit `tests`.
pub fn wrap_in_conditions(tests: &[String], body: Vec<String>) -> Vec<String> {
    let opening = tests.iter().map(|test| format!("if ({test}) then"));
    opening.chain(body).chain(tests.iter().map(|_| "end if".into())).collect()
}

pub fn layout_in_procedure(statements: &[String], form: SourceForm) -> String {
    layout(statements, form, usize::from(form == SourceForm::Free))
}

/// The start of the statement at `offset` with its label: that of its line, or just after a semicolon.
pub fn find_statement_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind(['\n', ';']).map_or(0, |line_break| line_break + 1)
}

/// Inserts lines before the statement that starts at `offset`. The rest of its line keeps its columns.
pub fn create_insertion(text: &str, offset: usize, lines: String) -> Edit {
    let column = offset - text[..offset].rfind('\n').map_or(0, |line_break| line_break + 1);
    (offset..offset, if column == 0 { lines } else { format!("\n{lines}{}", " ".repeat(column)) })
}

/// Moves up past the `!GCC$` directives that belong to a loop. Those of OpenMP and OpenACC are part of their statement.
pub fn skip_loop_directives(text: &str, mut offset: usize, form: SourceForm) -> usize {
    const LOOP_DIRECTIVES: [&str; 4] = ["unroll", "ivdep", "vector", "novector"];
    let mut start = offset;
    while let Some(earlier) = text[..offset].strip_suffix('\n') {
        offset = earlier.rfind('\n').map_or(0, |line_break| line_break + 1);
        let line = earlier[offset..].to_lowercase();
        let comment =
            line.trim_start().strip_prefix('!').or(line.strip_prefix(['c', '*']).filter(|_| form == SourceForm::Fixed));
        match comment {
            Some(words) if let Some(directive) = words.strip_prefix("gcc$") => {
                if LOOP_DIRECTIVES.iter().any(|name| directive.trim_start().starts_with(name)) {
                    start = offset;
                }
            }
            None if !line.trim().is_empty() => break,
            _ => {}
        }
    }
    start
}

/// Inserts `statements` before the statement at offset `start`, its label and its directives.
pub fn insert_statements(text: &str, form: SourceForm, start: usize, statements: &[String]) -> Edit {
    let start = skip_loop_directives(text, find_statement_start(text, start), form);
    create_insertion(text, start, layout_in_procedure(statements, form))
}

/// Inserts `statements` so that they run whenever control reaches `location`, also through its label.
pub fn insert_before(file: &PreprocessedFile, location: &Location, statements: &[String]) -> Vec<Edit> {
    let text = file.text.text();
    let (mut lines, mut edits) = (layout_in_procedure(statements, file.form), vec![]);
    let start = find_statement_start(text, location.start);
    if let Some(label) = location.jump_label {
        lines.insert_str(0, &format!("{label:<5} continue\n"));
        edits.push((
            start..location.start,
            text[start..location.start].replace(|character: char| character.is_ascii_digit(), " "),
        ));
    }
    edits.push(create_insertion(text, skip_loop_directives(text, start, file.form), lines));
    edits
}

pub fn insert_after(file: &PreprocessedFile, location: &Location, statements: &[String]) -> Edit {
    insert_text_after(file, location, &layout_in_procedure(statements, file.form))
}

/// Inserts whole `lines` after the last statement of `location` and the `end` directives that follow it.
pub fn insert_text_after(file: &PreprocessedFile, location: &Location, lines: &str) -> Edit {
    let text = file.text.text();
    let find_line_end = |offset: usize| text[offset..].find('\n').map_or(text.len(), |length| offset + length);
    if text[location.end..].trim_start_matches([' ', '\t']).starts_with(';') {
        let column = location.end - text[..location.end].rfind('\n').map_or(0, |line_break| line_break + 1);
        return (location.end..location.end, format!("\n{lines}{}", " ".repeat(column)));
    }
    let end = find_line_end(location.end);
    (end..end, format!("\n{}", lines.trim_end()))
}

pub fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut result, mut copied_length) = (String::new(), 0);
    for (range, replacement) in edits {
        result.extend([&text[copied_length..range.start], &replacement]);
        copied_length = range.end;
    }
    result + &text[copied_length..]
}
