//! The search for included files, in gfortran's order.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compiler::get_compiler_defaults;
use super::limits::{INCLUDE_DEPTH, INCLUDES, SOURCE_BYTES, SOURCE_LINES};
use super::source::read_source;
use crate::diag::{Error, ErrorKind, Result, SourceFile, Span};
use crate::ir::SourceOptions;

/// Replaces the compiler's `omp_lib.h` on a machine without a compiler.
pub const OMP_LIB_HEADER: &str = include_str!("omp_lib.h");

#[derive(Clone, Copy, PartialEq)]
pub enum IncludeSyntax {
    /// `include 'file'`.
    Fortran,
    /// `#include "file"`.
    Quoted,
    /// `#include <file>`.
    Angled,
}

/// Finds the files that one source file includes, within the limits on their depth, number and size.
pub struct Includes<'a> {
    options: &'a SourceOptions,
    source_directory: PathBuf,
    count: usize,
    bytes: usize,
    lines: usize,
    pub opened: Vec<PathBuf>,
}

impl<'a> Includes<'a> {
    pub fn new(source: &SourceFile, options: &'a SourceOptions) -> Self {
        let source_directory = Path::new(source.name()).parent().unwrap_or(Path::new("")).to_owned();
        Self { options, source_directory, count: 0, bytes: 0, lines: 0, opened: vec![] }
    }

    pub fn open(&mut self, name: &str, syntax: IncludeSyntax, depth: usize, span: &Span) -> Result<Arc<SourceFile>> {
        self.count += 1;
        INCLUDE_DEPTH.check(depth, span)?;
        INCLUDES.check(self.count, span)?;
        let file = match self.find_file(name, syntax, span) {
            Some(path) => {
                let file = read_source(&path).map_err(|error| error.at(span))?;
                self.opened.push(path);
                file
            }
            None if name == "omp_lib.h" => SourceFile::new(name, OMP_LIB_HEADER),
            None => {
                let error = Error::new(ErrorKind::Input, format!("the included file `{name}` is not found"));
                return Err(error.at(span).note("name its directory with -I"));
            }
        };
        self.bytes += file.text().len();
        self.lines += file.get_line_number(file.text().len());
        SOURCE_BYTES.check(self.bytes, span).and(SOURCE_LINES.check(self.lines, span))?;
        Ok(file)
    }

    fn find_file(&self, name: &str, syntax: IncludeSyntax, span: &Span) -> Option<PathBuf> {
        let options = self.options;
        let including_directory = span.file().and_then(|file| Path::new(file.name()).parent()).map(Path::to_owned);
        let mut directories = match syntax {
            // A nested `include` starts in the directory of the source file, not of the including one.
            IncludeSyntax::Fortran => vec![self.source_directory.clone()],
            IncludeSyntax::Quoted => including_directory.iter().chain(&options.quote_include_dirs).cloned().collect(),
            IncludeSyntax::Angled => vec![],
        };
        directories.extend_from_slice(&options.include_dirs);
        if syntax != IncludeSyntax::Fortran {
            directories.extend_from_slice(&options.system_include_dirs);
        }
        let search = |directories: &[PathBuf]| {
            directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file())
        };
        search(&directories)
            .or_else(|| search(&get_compiler_defaults(options).include_dirs))
            .or_else(|| search(including_directory.as_slice()))
    }
}
