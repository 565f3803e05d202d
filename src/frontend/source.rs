//! Files and their physical lines.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::limits::{SOURCE_BYTES, SOURCE_LINES};
use crate::diag::{Error, ErrorKind, Result, SourceFile, Span};

/// Reads a file as text. Bytes that are not UTF-8 become U+FFFD, a byte order mark is dropped, and every line
/// break becomes `\n`.
pub fn read_source(path: impl AsRef<Path>) -> Result<Arc<SourceFile>> {
    use std::io::Read;
    let name = path.as_ref().display().to_string();
    let mut bytes = vec![];
    std::fs::File::open(path)
        .and_then(|file| file.take(SOURCE_BYTES.max as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::new(ErrorKind::Input, format!("cannot read {name}: {cause}")))?;
    let count = |terminator| bytes.iter().filter(|byte| **byte == terminator).count();
    let (lines, no_span) = (count(b'\n').max(count(b'\r')), Span::default());
    SOURCE_BYTES
        .check(bytes.len(), &no_span)
        .and(SOURCE_LINES.check(lines, &no_span))
        .map_err(|error| error.note(format!("in {name}")))?;
    Ok(source_from_text(&String::from_utf8_lossy(&bytes), &name))
}

pub fn source_from_text(text: &str, name: &str) -> Arc<SourceFile> {
    SourceFile::new(name, text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// One line, without its line break. The preprocessor may have changed the text.
pub struct PhysicalLine<'a> {
    pub text: Cow<'a, str>,
    pub file: Arc<SourceFile>,
    /// The byte range of the line in `file`.
    pub range: Range<usize>,
}

impl PhysicalLine<'_> {
    pub fn span(&self) -> Span {
        Span::new(&self.file, self.range.clone())
    }
}

pub fn split_physical_lines(file: &Arc<SourceFile>) -> impl Iterator<Item = PhysicalLine<'_>> {
    let mut offset = 0;
    file.text().split_inclusive('\n').map(move |raw_line| {
        let (start, text) = (offset, raw_line.trim_end_matches(['\n', '\r']));
        offset += raw_line.len();
        PhysicalLine { text: text.into(), file: file.clone(), range: start..start + text.len() }
    })
}

/// The first Fortran file in the directory of `file` that has the line `module NAME`.
pub fn find_sibling_module_file(file: &SourceFile, name: &str) -> Option<PathBuf> {
    let is_module_statement = |line: &str| {
        let code = line.split('!').next().unwrap_or(line).to_ascii_lowercase();
        code.split_whitespace().eq(["module", name])
    };
    let directory = Path::new(file.name()).parent()?;
    let entries = Path::new(".").join(directory).read_dir().ok()?;
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| directory.join(entry.file_name())).collect();
    paths.retain(|path| {
        path.extension().is_some_and(|extension| extension.to_string_lossy().starts_with(['f', 'F'])) && path.is_file()
    });
    paths.sort();
    paths.into_iter().find(|path| read_source(path).is_ok_and(|source| source.text().lines().any(is_module_statement)))
}
