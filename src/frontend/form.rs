//! Fixed and free source form: joins physical lines into statements and strips comments and continuation marks.

use std::sync::Arc;

use super::cpp;
use super::errors::invalid;
use super::includes::{IncludeSyntax, Includes};
use super::lexer::update_quote_state;
use super::limits::{CONSTRUCT_DEPTH, STATEMENT_BYTES, STATEMENTS, TEXT_LENGTH};
use super::sentinels::{Sentinel, find_sentinel, resolve_conditional_line};
use super::source::{PhysicalLine, split_physical_lines};
use crate::diag::{Result, SourceFile, Span};
use crate::ir::{Dialect, Name, SourceForm, SourceOptions};

/// One statement, in lower case outside string literals. In fixed form, blanks are removed too.
pub struct Line {
    pub text: String,
    pub label: Option<u32>,
    /// The `!$loopy begin tagged` regions around it.
    pub tags: Arc<[Name]>,
    /// The directives between the previous statement and this one, without their sentinels.
    pub directives: Vec<(Sentinel, Line)>,
    file: Arc<SourceFile>,
    /// For each byte of `text`, its offset in `file`.
    offsets: Vec<u32>,
}

impl Line {
    fn new(first_line: &PhysicalLine, tags: Arc<[Name]>) -> Self {
        let capacity = first_line.text.trim_start().len().min(DEFAULT_FIXED_LINE_LENGTH);
        let (text, offsets) = (String::with_capacity(capacity), Vec::with_capacity(capacity));
        Self { text, label: None, tags, directives: vec![], file: first_line.file.clone(), offsets }
    }

    /// Appends the character at `column_offset` of `line`.
    fn push(&mut self, character: char, line: &PhysicalLine, column_offset: usize) {
        // Expanded macros make a line longer than it is in its file.
        let offset = (line.range.start + column_offset.min(line.range.len().saturating_sub(1))) as u32;
        let same_file = Arc::ptr_eq(&self.file, &line.file);
        let offset = if same_file { offset } else { self.offsets.last().copied().unwrap_or(0) };
        self.text.push(character);
        self.offsets.resize(self.text.len(), offset);
    }

    /// The source span of `text[start..end]`.
    pub fn span_of(&self, start: usize, end: usize) -> Span {
        let offset = |index: usize| self.offsets[index.min(self.offsets.len() - 1)] as usize;
        Span::new(&self.file, offset(start)..offset(end.saturating_sub(1).max(start)) + 1)
    }

    pub fn span(&self) -> Span {
        self.span_of(0, self.text.len())
    }
}

/// The statements of a file and of those that it includes.
pub struct Statements {
    pub lines: Vec<Line>,
    pub has_script: bool,
}

/// The total size of the statements read so far, for the limit checks.
#[derive(Default)]
pub struct SourceSize {
    statements: usize,
    bytes: usize,
}

pub fn read_statements(
    file: &Arc<SourceFile>,
    options: &SourceOptions,
    source_size: &mut SourceSize,
) -> Result<Statements> {
    let mut reader = StatementReader {
        source_size,
        form: options.get_source_form(file.name()),
        dialect: &options.dialect,
        includes: Includes::new(file, options),
        directives: vec![],
        directive_is_continued: false,
        output: Statements { lines: vec![], has_script: false },
        current: None,
        label: None,
        quote: None,
        is_continued: false,
        tagged_regions: vec![],
        tags: Arc::default(),
    };
    if options.needs_preprocessing(file) {
        cpp::preprocess(file, options)?.iter().try_for_each(|line| reader.read_line(line, 0))?;
    } else {
        split_physical_lines(file).try_for_each(|line| reader.read_line(&line, 0))?;
    }
    reader.finish_statement();
    match reader.tagged_regions.pop() {
        Some((tag, span)) => Err(invalid(format!("the tagged region `{tag}` is never ended"), &span)),
        None => Ok(reader.output),
    }
}

const DEFAULT_FIXED_LINE_LENGTH: usize = 72;

struct StatementReader<'a> {
    form: SourceForm,
    dialect: &'a Dialect,
    includes: Includes<'a>,
    /// The directives since the start of the last statement.
    directives: Vec<(Sentinel, Line)>,
    /// The last free-form directive line ended in `&`.
    directive_is_continued: bool,
    source_size: &'a mut SourceSize,
    output: Statements,
    current: Option<Line>,
    /// The label field of a fixed-form statement that has no text yet.
    label: Option<u32>,
    quote: Option<char>,
    /// The last free-form line ended in `&`.
    is_continued: bool,
    tagged_regions: Vec<(Name, Span)>,
    tags: Arc<[Name]>,
}

impl StatementReader<'_> {
    fn read_line(&mut self, line: &PhysicalLine, depth: usize) -> Result<()> {
        let line = &resolve_conditional_line(line, self.form, self.dialect);
        let text = line.text.trim_start_matches(|blank: char| blank.is_whitespace() || blank == '\u{1a}');
        let is_fixed_form = self.form == SourceForm::Fixed;
        let has_continuation_mark = is_fixed_form && line.text.starts_with("     !");
        // Without preprocessing, gfortran skips line markers and preprocessor directives.
        if text.is_empty() || line.text.starts_with('#') {
            Ok(())
        } else if let Some((sentinel, start)) = find_sentinel(&line.text, self.form) {
            self.read_directive_line(sentinel, line, start)
        } else if (text.starts_with('!') && !has_continuation_mark)
            || (is_fixed_form && line.text.starts_with(['c', 'C', '*']))
        {
            self.read_comment(&text[1..], line)
        } else if let Some(name) = parse_include_name(text) {
            let file = self.includes.open(name, IncludeSyntax::Fortran, depth + 1, &line.span())?;
            split_physical_lines(&file).try_for_each(|line| self.read_line(&line, depth + 1))
        } else if is_fixed_form {
            self.read_fixed_form_line(line)
        } else {
            self.read_free_form_line(line, line.text.len() - text.len())
        }
    }

    fn read_comment(&mut self, text: &str, line: &PhysicalLine) -> Result<()> {
        let Some(directive) = text.strip_prefix("$loopy") else { return Ok(()) };
        let words: Vec<_> = directive.split([' ', '\t', ':']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            ["begin", "tagged", tag] => self.tagged_regions.push((tag.into(), line.span())),
            ["end", "tagged", tag] => {
                let open = self.tagged_regions.iter().rposition(|(name, _)| **name == *tag);
                let unopened = || invalid(format!("the tagged region `{tag}` was never begun"), &line.span());
                self.tagged_regions.remove(open.ok_or_else(unopened)?);
            }
            [_, "tagged", ..] => return Err(invalid("a tagged region takes one name", &line.span())),
            _ => self.output.has_script = true,
        }
        CONSTRUCT_DEPTH.check(self.tagged_regions.len(), &line.span())?;
        self.tags = self.tagged_regions.iter().map(|(tag, _)| tag.clone()).collect();
        Ok(())
    }

    /// Starts or continues a directive. `start` is the offset after the sentinel.
    fn read_directive_line(&mut self, sentinel: Sentinel, line: &PhysicalLine, start: usize) -> Result<()> {
        let mut text = line.text[start..].split('!').next().unwrap_or_default().trim_end();
        let is_fixed = self.form == SourceForm::Fixed;
        let (is_continuation, skipped) = if is_fixed {
            text = &text[..text.floor_char_boundary(self.get_fixed_line_length() - start)];
            (text.starts_with(|mark| !matches!(mark, ' ' | '\t' | '0')), text.chars().next().map_or(0, char::len_utf8))
        } else {
            let is_continuation = std::mem::replace(&mut self.directive_is_continued, text.ends_with('&'));
            text = text.strip_suffix('&').unwrap_or(text);
            (is_continuation, text.trim_start().strip_prefix('&').map_or(0, |rest| text.len() - rest.len()))
        };
        self.source_size.bytes += text.len();
        STATEMENT_BYTES.check(self.source_size.bytes, &line.span())?;
        let mut directive = match self.directives.pop_if(|_| is_continuation) {
            Some((_, directive)) => directive,
            None => Line::new(line, self.tags.clone()),
        };
        for (offset, character) in text.char_indices().skip_while(|(offset, _)| *offset < skipped) {
            match character.is_whitespace() {
                true if is_fixed || directive.text.is_empty() => {}
                true => directive.push(' ', line, start + offset),
                false => directive.push(character.to_ascii_lowercase(), line, start + offset),
            }
        }
        self.directives.extend((!directive.text.is_empty()).then_some((sentinel, directive)));
        Ok(())
    }

    fn get_fixed_line_length(&self) -> usize {
        self.dialect.fixed_line_length.unwrap_or(DEFAULT_FIXED_LINE_LENGTH)
    }

    fn read_free_form_line(&mut self, line: &PhysicalLine, indent: usize) -> Result<()> {
        let resumes = self.is_continued && line.text[indent..].starts_with('&');
        let start = if resumes { indent + 1 } else { 0 };
        if self.is_continued && !resumes {
            self.push(' ', line, 0);
        }
        self.is_continued = false;
        for (column, character) in
            line.text[start..].char_indices().map(|(column, character)| (start + column, character))
        {
            let is_code = !character.is_whitespace() && (character != '!' || self.quote.is_some());
            if let Some(length) = self.dialect.free_line_length.filter(|length| is_code && column >= *length) {
                return Err(invalid(format!("`-ffree-line-length-{length}` truncates this line"), &line.span()));
            }
            if character == '&' {
                let rest = line.text[column + 1..].trim_start();
                self.is_continued = rest.is_empty() || (self.quote.is_none() && rest.starts_with('!'));
            }
            if self.is_continued || !self.read_character(character, line, column)? {
                break;
            }
        }
        if !self.is_continued {
            self.finish_statement();
        }
        Ok(())
    }

    fn read_fixed_form_line(&mut self, line: &PhysicalLine) -> Result<()> {
        let text = &line.text;
        let prefix: Vec<(usize, char)> = text.char_indices().take(6).collect();
        let (label_field, is_continuation, start) = match prefix.iter().find(|(_, character)| *character == '\t') {
            Some(&(tab, _)) => {
                let has_continuation_digit = text[tab + 1..].starts_with(|mark| matches!(mark, '1'..='9'));
                (&text[..tab], has_continuation_digit, tab + 1 + usize::from(has_continuation_digit))
            }
            None => match prefix.get(5) {
                Some(&(column, mark)) => (&text[..column], !matches!(mark, ' ' | '0'), column + mark.len_utf8()),
                None => (&text[..], false, text.len()),
            },
        };
        if !label_field.bytes().all(|byte| byte == b' ' || byte.is_ascii_digit()) {
            let error = invalid("columns 1 to 5 of a fixed-form line hold only a label", &line.span());
            return Err(error.note("a file in free form needs an extension such as .f90"));
        }
        let body_width = self.get_fixed_line_length() - 6;
        let body = || text[start..].char_indices().take(body_width);
        if !is_continuation {
            let first = body().map(|(_, character)| character).find(|character| !character.is_whitespace());
            if label_field.trim().is_empty() && matches!(first, None | Some('!')) {
                return Ok(());
            }
            self.finish_statement();
            self.label = label_field.replace(' ', "").parse().ok();
        }
        for (column, character) in body() {
            if !self.read_character(character, line, start + column)? {
                break;
            }
        }
        // A string that continues on the next line includes the blanks up to the last column.
        if self.quote.is_some() && !self.dialect.omits_line_padding && body_width <= TEXT_LENGTH.max {
            for _ in body().count()..body_width {
                self.read_character(' ', line, text.len())?;
            }
        }
        Ok(())
    }

    /// Processes the `character` at `column` of `line`. Returns false if it starts a comment.
    fn read_character(&mut self, character: char, line: &PhysicalLine, column: usize) -> Result<bool> {
        if self.source_size.statements > STATEMENTS.max || self.source_size.bytes > STATEMENT_BYTES.max {
            let limit = if self.source_size.statements > STATEMENTS.max { STATEMENTS } else { STATEMENT_BYTES };
            return Err(limit.error(&line.span()));
        }
        match character {
            _ if self.quote.is_some() => self.push(character, line, column),
            '!' => return Ok(false),
            ';' => self.finish_statement(),
            ' ' | '\t' | '\x0c' if self.form == SourceForm::Fixed => {}
            '\t' | '\x0c' => self.push(' ', line, column),
            _ => self.push(character.to_ascii_lowercase(), line, column),
        }
        self.quote = update_quote_state(self.quote, character);
        Ok(true)
    }

    fn push(&mut self, character: char, line: &PhysicalLine, column: usize) {
        if character == ' ' && self.current.is_none() {
            return;
        }
        self.source_size.statements += usize::from(self.current.is_none());
        self.source_size.bytes += 1;
        let current = self.current.get_or_insert_with(|| Line {
            label: self.label.take(),
            directives: std::mem::take(&mut self.directives),
            ..Line::new(line, self.tags.clone())
        });
        current.push(character, line, column);
    }

    fn finish_statement(&mut self) {
        self.quote = None;
        let Some(mut line) = self.current.take() else { return };
        line.text.truncate(line.text.trim_end_matches(' ').len());
        let digits = line.text.bytes().take_while(u8::is_ascii_digit).count();
        if (1..=5).contains(&digits) && line.text[digits..].starts_with(' ') {
            line.label = line.text[..digits].parse().ok();
            let start = line.text.len() - line.text[digits..].trim_start_matches(' ').len();
            line.text.drain(..start);
            line.offsets.drain(..start);
        }
        self.output.lines.push(line);
    }
}

/// The file name of an `include` line. `None` for any other line.
pub fn parse_include_name(text: &str) -> Option<&str> {
    let rest = text.get(..7).filter(|word| word.eq_ignore_ascii_case("include")).map(|_| text[7..].trim_start())?;
    let quote = rest.chars().next().filter(|quote| matches!(quote, '\'' | '"'))?;
    rest[1..].split_once(quote).map(|(name, _)| name)
}
