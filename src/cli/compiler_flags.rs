//! From the environment and the command line to the host compiler's options.

use std::sync::Arc;

use super::arguments::{Form, Source};
use super::output::warn;
use crate::diag::{Result, SourceFile};
use crate::frontend::{CompilerArguments, Sentinel, find_sentinel, read_source, split_words};
use crate::ir::SourceOptions;

impl Source {
    /// Parses `$FC $FFLAGS`, then `--fflags`, then the flags that fortile has in common with gfortran.
    pub fn parse_compiler_flags(&self) -> Result<SourceOptions> {
        let mut flags = self.fflags.iter().map(|text| split_words(text)).collect::<Result<Vec<_>>>()?.concat();
        flags.extend(self.defines.iter().flat_map(|definition| ["-D".into(), definition.clone()]));
        flags.extend(self.include_dirs.iter().flat_map(|path| ["-I".into(), path.to_string_lossy().into_owned()]));
        flags.extend(
            self.form.map(|form| if matches!(form, Form::Fixed) { "-ffixed-form" } else { "-ffree-form" }.into()),
        );
        flags.extend(
            ["-fdefault-real-8", "-fdefault-double-8"].map(String::from).into_iter().filter(|_| self.default_real_8),
        );
        let options = CompilerArguments::from_environment(flags)?.create_options()?;
        self.warn_about_unexpanded_macros(&options);
        Ok(options)
    }

    /// Warns when a file has OpenMP directives and no flag enables or disables them.
    pub fn warn_about_ignored_directives(&self) -> Result<()> {
        let options = self.request()?.options;
        let has_directive = |file: &Arc<SourceFile>| {
            file.text().lines().any(|line| {
                find_sentinel(line, options.get_source_form(file.name()))
                    .is_some_and(|(sentinel, _)| sentinel == Sentinel::OpenMp)
            })
        };
        if !options.dialect.flags.iter().any(|flag| flag.contains("openmp"))
            && let Some(file) = self.files.iter().flat_map(read_source).find(has_directive)
        {
            warn(format!(
                "warning: the OpenMP directives in {} are ignored; if the program uses them, add -fopenmp to FFLAGS",
                file.name()
            ));
        }
        Ok(())
    }

    /// Warns when a file that is not preprocessed uses the name of a `-D` macro.
    fn warn_about_unexpanded_macros(&self, options: &SourceOptions) {
        if self.defines.is_empty() || options.preprocess.is_some() {
            return;
        }
        for file in self.files.iter().flat_map(read_source).filter(|file| !options.needs_preprocessing(file)) {
            let code = file.text().lines().flat_map(|line| line.split('!').next());
            let mut words =
                code.flat_map(|line| line.split(|character: char| !character.is_alphanumeric() && character != '_'));
            let is_macro =
                |word: &&str| self.defines.iter().any(|definition| definition.split(['=', '(']).next() == Some(word));
            if let Some(name) = words.find(is_macro) {
                warn(format!(
                    "warning: -D {name} has no effect on {}, which is not preprocessed; add --fflags=-cpp",
                    file.name()
                ));
            }
        }
    }
}
