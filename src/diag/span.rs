//! Source files and ranges of text within them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// The name and text of a file that the user wrote.
pub struct SourceFile {
    name: String,
    text: String,
    line_starts: Vec<usize>,
}

impl SourceFile {
    /// Creates a source file and indexes its lines.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        let text = text.into();
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Arc::new(Self { name: name.into(), text, line_starts })
    }

    /// The path, as it appears in diagnostics.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The contents.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The one-based line that holds a byte offset.
    pub(crate) fn get_line_number(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// The bytes of a one-based line, without its line break.
    pub(crate) fn line_range(&self, line: usize) -> Range<usize> {
        let start = self.line_starts[line.clamp(1, self.line_starts.len()) - 1];
        let length = self.text[start..].lines().next().map_or(0, str::len);
        start..start + length
    }
}

impl fmt::Debug for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A range of bytes in a source file. The default span has no file.
#[derive(Clone, Default)]
pub struct Span {
    file: Option<Arc<SourceFile>>,
    range: Range<usize>,
}

impl Span {
    /// Creates a span. `range` is clamped to `file` and extended to character boundaries.
    pub fn new(file: &Arc<SourceFile>, range: Range<usize>) -> Self {
        let start = file.text.floor_char_boundary(range.start);
        let end = file.text.ceil_char_boundary(range.end.clamp(start, file.text.len()));
        Self { file: Some(file.clone()), range: start..end }
    }

    /// A whole one-based line.
    pub(crate) fn from_line(file: &Arc<SourceFile>, line: usize) -> Self {
        Self::new(file, file.line_range(line))
    }

    /// The source file, or `None` for generated code.
    pub fn file(&self) -> Option<&Arc<SourceFile>> {
        self.file.as_ref()
    }

    /// The byte range within the file.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The one-based line on which the span starts.
    pub fn line(&self) -> Option<usize> {
        self.file.as_ref().map(|file| file.get_line_number(self.range.start))
    }

    /// The source text that the span covers.
    pub fn text(&self) -> &str {
        self.file.as_ref().map_or("", |file| &file.text[self.range()])
    }
}

/// Prints `file:line`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line()) {
            (Some(file), Some(line)) => write!(f, "{}:{line}", file.name),
            _ => f.write_str("generated code"),
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
