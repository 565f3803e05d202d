//! The environment in which a script runs.

use std::path::PathBuf;
use std::sync::Arc;

use crate::diag::SourceFile;
use crate::ir::SourceOptions;

/// The inputs of a script.
#[derive(Default)]
pub struct Context<'a> {
    /// The source file, exposed as `SOURCE` and `FILENAME`.
    pub source: Option<Arc<SourceFile>>,
    /// The other Fortran files, which `parse_fortran` reads too.
    pub others: Vec<Arc<SourceFile>>,
    pub options: SourceOptions,
    /// The search path for helper modules.
    pub module_directories: Vec<PathBuf>,
    pub kernel: Option<&'a str>,
    pub parameters: &'a [(String, String)],
    pub strict_fp: bool,
}
