//! The host compiler's command line, and what the compiler predefines.
//!
//! | file | responsibility |
//! | --- | --- |
//! | `words` | splits `FFLAGS` into words, and expands `@file` |
//! | `classify` | pairs each flag with its value, and assigns its role |
//! | `dialect` | the flags that change the meaning of a source |
//! | `standard` | rejects calls whose meaning depends on `-std` |
//! | `defaults` | queries the compiler for its macros and its include path |

mod classify;
mod defaults;
mod dialect;
mod standard;
mod words;

use std::path::PathBuf;

pub use self::classify::{ArgumentRole, CompilerArgument};
pub(super) use self::defaults::get_compiler_defaults;
pub(crate) use self::dialect::list_dialect_patterns;
pub(super) use self::standard::check_intrinsic_names;
pub use self::words::split_words;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{HostCompiler, SourceForm, SourceOptions};

/// A gfortran command line, with response files expanded and every argument classified.
///
/// ```
/// use fortile::frontend::CompilerArguments;
///
/// let arguments = CompilerArguments::parse(["mpif90", "-O2", "-D", "N=4", "-DM", "-UM", "-c", "heat.F90"])?;
/// assert_eq!(arguments.create_options()?.defines, [("N".to_owned(), "4".to_owned())]);
/// # Ok::<(), fortile::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CompilerArguments {
    /// The words before the first flag: the compiler, after any launcher.
    pub command: Vec<String>,
    pub arguments: Vec<CompilerArgument>,
}

impl CompilerArguments {
    /// The first word is the compiler.
    pub fn parse(words: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let mut words = words.into_iter().map(Into::into);
        let command = Vec::from_iter(words.next());
        Ok(Self { command, arguments: classify::classify_arguments(words::expand_response_files(words)?)? })
    }

    /// The command line `$FC $FFLAGS`, followed by `more_flags`.
    pub fn from_environment(more_flags: impl IntoIterator<Item = String>) -> Result<Self> {
        let read_variable = |name: &str, default: &str| {
            let value = std::env::var_os(name).map_or(default.to_owned(), |value| value.to_string_lossy().into_owned());
            split_words(&value).map_err(|error| error.note(format!("in the environment variable {name}")))
        };
        let mut command = read_variable("FC", "")?;
        let command_length = command.iter().take_while(|word| !word.starts_with(['-', '@'])).count();
        let flags = [command.split_off(command_length), read_variable("FFLAGS", HostCompiler::DEFAULT_FLAGS)?];
        let arguments = Self::parse([String::new()].into_iter().chain(flags.concat()).chain(more_flags))?;
        if command.is_empty() {
            command.push(HostCompiler::DEFAULT_PROGRAM.into());
        }
        // The compiler runs in other directories.
        if command[0].contains('/')
            && let Ok(path) = std::path::absolute(&command[0])
        {
            command[0] = path.to_string_lossy().into_owned();
        }
        Ok(Self { command, ..arguments })
    }

    /// The options for a source file at the end of the command line. Fails, naming the flag, if one changes the
    /// meaning of the source in a way that is not implemented.
    pub fn create_options(&self) -> Result<SourceOptions> {
        self.create_options_for(self.arguments.len())
    }

    /// The options for the input file at `argument_index`. They differ between files only by `-x`.
    pub fn create_options_for(&self, argument_index: usize) -> Result<SourceOptions> {
        let mut options = SourceOptions { dialect: dialect::parse_dialect(&self.arguments)?, ..Default::default() };
        let (mut language, mut module_dirs, mut trailing_dirs) = ("none", vec![], vec![]);
        for (index, argument) in self.arguments.iter().enumerate() {
            let value = argument.value.as_deref().unwrap_or_default();
            match argument.flag.as_str() {
                "-D" => {
                    let (name, body) = value.split_once('=').unwrap_or((value, "1"));
                    options.defines.push((name.into(), body.into()));
                }
                "-U" => {
                    options.defines.retain(|(head, _)| head.split('(').next() != Some(value));
                    options.undefines.push(value.into());
                }
                "-I" => options.include_dirs.push(value.into()),
                "-J" | "-fintrinsic-modules-path" => module_dirs.push(PathBuf::from(value)),
                "-iquote" => options.quote_include_dirs.push(value.into()),
                "-isystem" => options.system_include_dirs.push(value.into()),
                "-idirafter" => trailing_dirs.push(PathBuf::from(value)),
                "-x" if index < argument_index => language = value,
                "-cpp" => options.preprocess = Some(true),
                "-nocpp" | "-fpreprocessed" => options.preprocess = Some(false),
                "-ffree-form" => options.form = Some(SourceForm::Free),
                "-ffixed-form" => options.form = Some(SourceForm::Fixed),
                _ if argument.role == ArgumentRole::PassThrough => {
                    options.compiler.flags.extend(argument.format_words())
                }
                _ => {}
            }
        }
        let (language_form, language_preprocess) = match language {
            "none" => (None, None),
            "f77" => (Some(SourceForm::Fixed), Some(false)),
            "f77-cpp-input" => (Some(SourceForm::Fixed), Some(true)),
            "f95" => (None, Some(false)),
            "f95-cpp-input" => (None, Some(true)),
            _ => {
                return Err(Error::new(
                    ErrorKind::Input,
                    format!("the compiler flag `-x {language}` does not select Fortran"),
                ));
            }
        };
        (options.form, options.preprocess) =
            (options.form.or(language_form), options.preprocess.or(language_preprocess));
        options.include_dirs.extend(module_dirs);
        options.system_include_dirs.extend(trailing_dirs);
        options.compiler.command = self.command.clone();
        Ok(options)
    }
}
