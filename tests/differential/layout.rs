//! Indentation and continuation lines.

#[derive(Clone, Copy)]
pub enum SourceForm {
    Free { line_length: usize },
    Fixed { line_length: usize },
}

/// Formats statements, directives and preprocessor lines, one for each line of `text`, as a source file.
pub fn format_source(text: &str, form: SourceForm) -> String {
    let (first_margin, next_margin, continuation_mark, line_length) = match form {
        SourceForm::Free { line_length } => ("", "    ", " &", line_length),
        SourceForm::Fixed { line_length } => ("      ", "     &", "", line_length),
    };
    let (mut source, mut depth) = (String::new(), 0);
    for statement in text.lines().map(str::trim).filter(|statement| !statement.is_empty()) {
        if statement.starts_with(['#', '!']) {
            source += &format!("{statement}\n");
            continue;
        }
        let keyword = statement.split(' ').next().unwrap_or_default();
        let is_separator = ["else", "elsewhere", "case", "contains"].contains(&keyword);
        depth -= usize::from(is_separator || keyword == "end");
        let mut line = format!("{first_margin}{}{keyword}", "  ".repeat(depth));
        for word in statement.split(' ').skip(1) {
            if line.len() + 1 + word.len() + continuation_mark.len() > line_length {
                source += &format!("{line}{continuation_mark}\n");
                line = next_margin.to_owned();
            }
            line += &format!(" {word}");
        }
        source += &format!("{line}\n");
        let block_keywords =
            ["associate", "do", "elemental", "function", "module", "program", "select", "subroutine", "type", "where"];
        depth += usize::from(is_separator || block_keywords.contains(&keyword) || statement.ends_with(" then"));
    }
    source
}
