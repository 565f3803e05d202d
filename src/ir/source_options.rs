//! The options with which the host compiler, and therefore fortile, reads a source.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::Dialect;
use crate::diag::SourceFile;

/// How source text is read. The default follows gfortran. `frontend::CompilerArguments` derives it from compiler flags.
#[derive(Clone, Debug, Default)]
pub struct SourceOptions {
    /// Macros, as `-D NAME=VALUE` gives them. A bare `-D NAME` has the value `1`.
    pub defines: Vec<(String, String)>,
    /// Predefined macros that `-U` removes. `defines` applies afterwards.
    pub undefines: Vec<String>,
    /// `-I`, then `-J`: where `include` and `#include` search after the directory of the source.
    pub include_dirs: Vec<PathBuf>,
    /// `-iquote`: where `#include "file"` searches before `include_dirs`.
    pub quote_include_dirs: Vec<PathBuf>,
    /// `-isystem` and `-idirafter`: where `#include` searches after `include_dirs`.
    pub system_include_dirs: Vec<PathBuf>,
    /// Overrides the form that the file's extension implies.
    pub form: Option<SourceForm>,
    /// `-cpp` or `-nocpp`: overrides whether the file is preprocessed.
    pub preprocess: Option<bool>,
    /// The flags that change the language semantics.
    pub dialect: Dialect,
    /// The host compiler.
    pub compiler: HostCompiler,
    /// A name that is undeclared under `implicit none`, and only read, becomes an argument for a script to fix.
    pub open_parameters: bool,
    /// Even then, drops the assignments that nothing reads, which a script could otherwise name.
    pub drops_unused: bool,
    /// Input/output becomes a stop with the message `INPUT_OUTPUT`, for a caller that then runs the original code.
    pub stops_at_io: bool,
    /// A procedure or file that does not parse is an error only for the kernels that use it.
    pub recovers_from_syntax_errors: bool,
}

/// The source form of a Fortran file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceForm {
    /// Free form.
    Free,
    /// Fixed form: statements start in column 7, and by default end in column 72.
    Fixed,
}

/// The Fortran compiler that compiles the rest of the program.
#[derive(Clone, Debug, Default)]
pub struct HostCompiler {
    /// The program, after any launcher such as `ccache`. Empty when none is specified.
    pub(crate) command: Vec<String>,
    /// The flags that leave the meaning of the source unchanged, such as `-O2`.
    pub(crate) flags: Vec<String>,
    /// The results of querying the compiler, shared by all clones.
    pub(crate) defaults: Arc<OnceLock<CompilerDefaults>>,
}

/// What a compiler predefines.
#[derive(Debug)]
pub struct CompilerDefaults {
    /// Each is the text after a `#define`.
    pub macros: Vec<String>,
    pub include_dirs: Vec<PathBuf>,
}

impl HostCompiler {
    /// The compiler to run when none is specified.
    pub const DEFAULT_PROGRAM: &str = "gfortran";
    /// The value of `FFLAGS` when it is unset. The SLP vectorizer of GCC 12 can drop a rounding.
    pub const DEFAULT_FLAGS: &str = "-O2 -fno-tree-slp-vectorize";

    /// A process that runs the compiler, without flags.
    pub(crate) fn create_command(&self) -> std::process::Command {
        let mut command =
            std::process::Command::new(self.command.first().map_or(Self::DEFAULT_PROGRAM, String::as_str));
        command.args(self.command.iter().skip(1));
        command
    }
}

const FIXED_EXTENSIONS: [&str; 5] = ["f", "for", "ftn", "fpp", "f77"];
const FREE_EXTENSIONS: [&str; 4] = ["f90", "f95", "f03", "f08"];

impl SourceOptions {
    /// The message of the `stop` that replaces input/output under `stops_at_io`.
    pub const INPUT_OUTPUT: &str = "input/output cannot be part of a kernel";

    /// The form in which a file of this name is read.
    pub fn get_source_form(&self, filename: &str) -> SourceForm {
        let extension = Path::new(filename).extension().unwrap_or_default().to_ascii_lowercase();
        let fixed = FIXED_EXTENSIONS.iter().any(|candidate| extension == *candidate);
        self.form.unwrap_or(if fixed { SourceForm::Fixed } else { SourceForm::Free })
    }

    /// Whether a file passes through the C preprocessor. Without `-cpp` or `-nocpp` it does when its extension says so,
    /// as `.F90` does, or when it holds a directive other than a line marker. `-D` has this effect only on a file whose
    /// extension gfortran does not know.
    pub fn needs_preprocessing(&self, file: &SourceFile) -> bool {
        let extension = Path::new(file.name()).extension().unwrap_or_default().to_string_lossy();
        let is_fortran_extension =
            FIXED_EXTENSIONS.iter().chain(&FREE_EXTENSIONS).any(|candidate| extension == *candidate);
        let is_directive =
            |line: &str| line.strip_prefix('#').is_some_and(|rest| rest.trim_start().starts_with(char::is_alphabetic));
        self.preprocess.unwrap_or_else(|| {
            extension.starts_with('F')
                || extension == "fpp"
                || (!is_fortran_extension && !self.defines.is_empty())
                || file.text().lines().any(is_directive)
        })
    }

    /// The flags that give a compiler `defines`, `undefines` and the include directories, for any working directory.
    pub(crate) fn format_preprocessor_flags(&self) -> Vec<String> {
        let directories = [
            ("-I", &self.include_dirs),
            ("-iquote", &self.quote_include_dirs),
            ("-isystem", &self.system_include_dirs),
        ];
        let directories = directories.into_iter().flat_map(|(flag, paths)| {
            paths.iter().flat_map(std::path::absolute).map(move |path| format!("{flag}{}", path.display()))
        });
        let undefines = self.undefines.iter().map(|name| format!("-U{name}"));
        undefines
            .chain(self.defines.iter().map(|(name, value)| format!("-D{name}={value}")))
            .chain(directories)
            .collect()
    }
}
