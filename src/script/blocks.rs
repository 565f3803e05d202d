//! Extracts the `!$loopy` script from a Fortran file.

use std::ops::Range;
use std::sync::Arc;

use super::python::Code;
use crate::diag::{Error, ErrorKind, Result, SourceFile, Span};
use crate::ir::{SourceForm, SourceOptions};

/// A file separated into its Fortran and its script.
pub struct SeparatedSource {
    /// The file with its script lines blanked, which preserves line numbers.
    pub fortran: Arc<SourceFile>,
    /// All its `!$loopy` blocks as one script.
    pub script: Option<Code>,
}

/// Returns the text after the comment marker, if `line` is a comment line.
fn strip_comment_marker(line: &str, form: SourceForm) -> Option<&str> {
    line.trim_start()
        .strip_prefix('!')
        .or_else(|| line.strip_prefix(['c', 'C', '*']).filter(|_| form == SourceForm::Fixed))
}

fn is_marker(comment: &str, word: &str) -> bool {
    comment.split_whitespace().map(str::to_ascii_lowercase).eq(["$loopy", word])
}

pub fn separate_script(file: &Arc<SourceFile>, options: &SourceOptions) -> Result<SeparatedSource> {
    let fail_at_line = |line, message| Err(Error::new(ErrorKind::Script, message).at(&Span::from_line(file, line)));
    let form = options.get_source_form(file.name());
    let (mut fortran, mut script, mut begin_line) = (String::new(), None::<Vec<Range<usize>>>, None);
    for (text, number) in file.text().split_inclusive('\n').zip(1..) {
        let range = file.line_range(number);
        let line = &file.text()[range.clone()];
        match (strip_comment_marker(line, form), begin_line) {
            (Some(text), None) if is_marker(text, "begin") => begin_line = Some(number),
            (Some(text), Some(_)) if is_marker(text, "end") => begin_line = None,
            (Some(text), Some(_)) if is_marker(text, "begin") => {
                return fail_at_line(number, "`!$loopy begin` is nested in a script");
            }
            (Some(text), None) if is_marker(text, "end") => {
                return fail_at_line(number, "`!$loopy end` has no `!$loopy begin`");
            }
            (Some(text), Some(_)) => script.get_or_insert_default().push(range.end - text.len()..range.end),
            (None, Some(_)) if line.trim().is_empty() => {}
            (None, Some(_)) => {
                return fail_at_line(number, "each line between `!$loopy begin` and `!$loopy end` must be a comment");
            }
            (_, None) => {
                fortran.push_str(text);
                continue;
            }
        }
        fortran.push('\n');
    }
    match (begin_line, script) {
        (Some(line), _) => fail_at_line(line, "`!$loopy begin` has no `!$loopy end`"),
        (None, None) => Ok(SeparatedSource { fortran: file.clone(), script: None }),
        (None, Some(lines)) => Ok(SeparatedSource {
            fortran: SourceFile::new(file.name(), fortran),
            script: Some(Code::of_lines(file, &lines)),
        }),
    }
}
