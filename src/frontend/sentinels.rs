//! Lines that start with a sentinel: directives, conditional compilation and debug lines.

use std::borrow::Cow;

use super::source::PhysicalLine;
use crate::ir::{DebugLines, Dialect, SourceForm};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sentinel {
    /// `!$omp`.
    OpenMp,
    /// `!$acc`.
    OpenAcc,
}

/// The offset of the `!$` of a line that starts with one. In fixed form it is in column 1, and may be `c$` or `*$`.
fn find_prefix(text: &str, form: SourceForm) -> Option<usize> {
    let (start, comment_marks): (usize, &[char]) = match form {
        SourceForm::Free => (text.len() - text.trim_start().len(), &['!']),
        SourceForm::Fixed => (0, &['!', 'c', 'C', '*']),
    };
    text[start..].strip_prefix(comment_marks)?.starts_with('$').then_some(start)
}

/// The sentinel of a directive line, and the offset of the text after it.
pub fn find_sentinel(text: &str, form: SourceForm) -> Option<(Sentinel, usize)> {
    let start = find_prefix(text, form)? + "!$".len();
    let sentinel = match text.get(start..start + 3)?.to_ascii_lowercase().as_str() {
        "omp" => Sentinel::OpenMp,
        "acc" => Sentinel::OpenAcc,
        _ => return None,
    };
    let rest = &text[start + 3..];
    (form == SourceForm::Fixed || rest.starts_with([' ', '\t', '&'])).then_some((sentinel, start + 3))
}

/// Rewrites a `!$` line under OpenMP, and a `D` line, as the statement or comment that it is. Columns do not move.
pub fn resolve_conditional_line<'a>(line: &'a PhysicalLine, form: SourceForm, dialect: &Dialect) -> PhysicalLine<'a> {
    let text = &*line.text;
    let is_conditional = |start: &usize| {
        let rest = &text[start + 2..];
        match form {
            SourceForm::Free => rest.starts_with([' ', '\t', '&']),
            SourceForm::Fixed => {
                rest.bytes().take(3).take_while(|byte| *byte != b'\t').all(|byte| byte == b' ' || byte.is_ascii_digit())
            }
        }
    };
    let has_openmp = dialect.openmp || dialect.openmp_simd;
    let text = if has_openmp && let Some(start) = find_prefix(text, form).filter(is_conditional) {
        format!("{}  {}", &text[..start], &text[start + 2..]).into()
    } else if let (Some(meaning), SourceForm::Fixed) = (dialect.debug_lines, form)
        && let Some(rest) = text.strip_prefix(['d', 'D'])
    {
        // `C D` cannot turn the rest of the line into a directive.
        format!("{}{rest}", if meaning == DebugLines::Code { " " } else { "C D" }).into()
    } else {
        Cow::Borrowed(text)
    };
    PhysicalLine { text, file: line.file.clone(), range: line.range.clone() }
}
