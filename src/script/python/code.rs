//! Python source text, with the mapping from its offsets to the user's file.

use std::ops::Range;
use std::sync::Arc;

use ruff_python_ast::ModModule;
use ruff_python_ast::token::TokenKind;
use ruff_python_parser::{Mode, lexer, parse_module};
use ruff_text_size::TextRange;

use crate::diag::{Error, ErrorKind, Result, SourceFile, Span};

const MAX_BYTES: usize = 4 << 20;
/// Bounds the depth of the syntax tree.
const MAX_TOKENS_PER_STATEMENT: usize = 50_000;

pub struct Code {
    file: Arc<SourceFile>,
    text: String,
    /// The start offset of each line in `text` and in the file.
    starts: Vec<(usize, usize)>,
}

impl Code {
    /// Joins the byte ranges `lines` of `file`, and removes their common indentation.
    pub fn of_lines(file: &Arc<SourceFile>, lines: &[Range<usize>]) -> Self {
        let text_of = |line: &Range<usize>| &file.text()[line.clone()];
        let indentation = |text: &str| text.len() - text.trim_start_matches([' ', '\t']).len();
        let has_code = |text: &&str| !text.trim().is_empty() && !text.trim_start().starts_with('#');
        let common_indentation = lines.iter().map(text_of).find(has_code).map_or(0, indentation);
        let mut code = Self { file: file.clone(), text: String::new(), starts: vec![] };
        for line in lines {
            let start = line.start + indentation(text_of(line)).min(common_indentation);
            code.starts.push((code.text.len(), start));
            code.text.extend([&file.text()[start..line.end], "\n"]);
        }
        code
    }

    pub fn of_file(file: &Arc<SourceFile>) -> Self {
        let lines: Vec<_> = (1..=file.get_line_number(file.text().len())).map(|line| file.line_range(line)).collect();
        Self::of_lines(file, &lines)
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn span(&self, range: TextRange) -> Span {
        let to_file_offset = |offset: usize| {
            let offset = offset.min(self.text.len().saturating_sub(1));
            let line = self.starts.partition_point(|(start, _)| *start <= offset).saturating_sub(1);
            self.starts.get(line).map_or(0, |(start, file_start)| file_start + offset - start)
        };
        Span::new(&self.file, to_file_offset(range.start().into())..to_file_offset(range.end().into()))
    }

    /// Returns the span of the last non-empty line.
    pub fn end(&self) -> Span {
        let last = self.span(TextRange::empty((self.text.trim_end().len() as u32).into()));
        Span::from_line(&self.file, last.line().unwrap_or(1))
    }

    pub(super) fn parse(&self) -> Result<ModModule> {
        self.check_size()?;
        parse_module(&self.text).map(|parsed| parsed.into_syntax()).map_err(|parse_error| {
            let message = format!("the script is not valid Python: {}", parse_error.error);
            Error::new(ErrorKind::Script, message).at(&self.span(parse_error.location))
        })
    }

    fn check_size(&self) -> Result<()> {
        let fail = |message: String| Err(Error::new(ErrorKind::Limit, format!("{}: {message}", self.file.name())));
        if self.text.len() > MAX_BYTES {
            return fail(format!("the script is longer than the limit of {} MiB", MAX_BYTES >> 20));
        }
        let (mut tokens, mut count) = (lexer::lex(&self.text, Mode::Module), 0);
        while count <= MAX_TOKENS_PER_STATEMENT {
            match tokens.next_token() {
                TokenKind::EndOfFile => return Ok(()),
                TokenKind::Newline => count = 0,
                TokenKind::Comment | TokenKind::NonLogicalNewline => {}
                _ => count += 1,
            }
        }
        fail(format!("a statement of the script is longer than the limit of {MAX_TOKENS_PER_STATEMENT} tokens"))
    }
}
