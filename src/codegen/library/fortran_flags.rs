//! The flags with which a library's Fortran is compiled.

use crate::frontend::list_dialect_patterns;
use crate::ir::{HostCompiler, SourceOptions};

/// The part of the makefile that defines `FFLAGS` and `FORTRAN_DIALECT`. The latter follows the former in a command.
pub fn format_variables(options: &SourceOptions, module_name: &str) -> String {
    let (dialect, default_flags) = (&options.dialect, HostCompiler::DEFAULT_FLAGS);
    let (pinned_flags, patterns) = (dialect.flags.join(" "), Vec::from_iter(list_dialect_patterns()).join(" "));
    // The inserted calls declare their variables `automatic`.
    let static_extension = if dialect.saves_locals { " -fdec-static" } else { "" };
    // These two flags are meant for the user's modules and procedures alone.
    let overrides =
        [(dialect.modules_are_private, " -fno-module-private"), (dialect.saves_locals, " -fautomatic -frecursive")];
    let overrides: String = overrides.iter().filter(|(is_needed, _)| *is_needed).map(|(_, flags)| *flags).collect();
    format!(
        "FFLAGS ?= {default_flags}
# The device code was generated for these flags, which change the meaning of the source or its ABI.
PINNED_FLAGS = {pinned_flags}
DIALECT_PATTERNS = {patterns}
CONFLICTING_FLAGS = $(filter-out $(PINNED_FLAGS),$(filter $(DIALECT_PATTERNS),$(FC) $(FFLAGS)))
ifneq ($(CONFLICTING_FLAGS),)
$(error the device code was generated without $(CONFLICTING_FLAGS): run `fortile build` again with these FFLAGS)
endif
IS_GFORTRAN := $(findstring GNU Fortran,$(shell $(FC) --version 2>/dev/null))
ifdef IS_GFORTRAN
FORTRAN_DIALECT ?= $(PINNED_FLAGS) -nocpp -ffree-line-length-none -std=legacy -w{static_extension}
%.f90.o: FORTRAN_DIALECT += -ffree-form
%.f.o: FORTRAN_DIALECT += -ffixed-form
else
FORTRAN_DIALECT ?= $(PINNED_FLAGS) -w
endif
fortile.f90.o {module_name}.f90.o: FORTRAN_DIALECT +={overrides}
"
    )
}

/// The values of `FC` and `FFLAGS` with which make compiles the library in another directory. Empty when the options
/// name no compiler.
pub fn list_environment(options: &SourceOptions) -> Vec<(&'static str, String)> {
    let compiler = &options.compiler;
    if compiler.command.is_empty() {
        return vec![];
    }
    let quote = |word: &String| format!("'{}'", word.replace('\'', "'\\''").replace('$', "$$"));
    // The source is already preprocessed, and `-I` only locates modules. An earlier `-std` would limit name lengths.
    let include_flags: Vec<String> =
        options.format_preprocessor_flags().into_iter().filter(|it| it.starts_with("-I")).collect();
    let flags = compiler.flags.iter().filter(|flag| !flag.starts_with("-std=")).chain(&include_flags);
    let join = |words: Vec<String>| words.join(" ");
    vec![("FC", join(compiler.command.iter().map(quote).collect())), ("FFLAGS", join(flags.map(quote).collect()))]
}
