//! The host compiler's predefined macros and include path. It is queried once, and only if a source needs them.

use std::path::PathBuf;
use std::process::{Output, Stdio};

use crate::ir::{CompilerDefaults, SourceOptions};

/// The macros of gfortran 12.2 on a 64-bit little-endian system, for a machine without a Fortran compiler.
const FALLBACK_MACROS: &str = "__GFORTRAN__ 1;_LANGUAGE_FORTRAN 1;__GNUC__ 12;__GNUC_MINOR__ 2;__GNUC_PATCHLEVEL__ 0;\
    __VERSION__ \"12.2.0\";_LP64 1;__LP64__ 1;__CHAR_BIT__ 8;__SIZEOF_SHORT__ 2;__SIZEOF_INT__ 4;__SIZEOF_LONG__ 8;\
    __SIZEOF_LONG_LONG__ 8;__SIZEOF_POINTER__ 8;__SIZEOF_SIZE_T__ 8;__SIZEOF_FLOAT__ 4;__SIZEOF_DOUBLE__ 8;\
    __SIZEOF_LONG_DOUBLE__ 16;__ORDER_LITTLE_ENDIAN__ 1234;__ORDER_BIG_ENDIAN__ 4321;\
    __BYTE_ORDER__ __ORDER_LITTLE_ENDIAN__;__GFC_INT_1__ 1;__GFC_INT_2__ 1;__GFC_INT_8__ 1;__GFC_INT_16__ 1;\
    __GFC_REAL_10__ 1;__GFC_REAL_16__ 1";

pub fn get_compiler_defaults(options: &SourceOptions) -> &CompilerDefaults {
    options.compiler.defaults.get_or_init(|| query_compiler(options).unwrap_or_else(|| create_fallback(options)))
}

fn create_fallback(options: &SourceOptions) -> CompilerDefaults {
    let optional = [(options.dialect.openmp, "_OPENMP 201511"), (options.dialect.openacc, "_OPENACC 201711")];
    let optional = optional.into_iter().filter_map(|(is_enabled, definition)| is_enabled.then_some(definition));
    CompilerDefaults {
        macros: FALLBACK_MACROS.split(';').chain(optional).map(String::from).collect(),
        include_dirs: vec![],
    }
}

/// `None` if the compiler is not installed, or does not accept gfortran's flags.
fn query_compiler(options: &SourceOptions) -> Option<CompilerDefaults> {
    // Flags such as `--coverage` write files into the working directory.
    let working_directory = tempfile::tempdir().ok()?;
    let run_compiler = |query: &str| -> Option<Output> {
        let mut command = options.compiler.create_command();
        command.args(&options.compiler.flags).args(&options.dialect.flags).args(query.split(' '));
        command.current_dir(&working_directory).env("LC_ALL", "C").stdin(Stdio::null());
        command.output().ok().filter(|output| output.status.success())
    };
    let output = run_compiler("-w -cpp -E -dM -v -x f95 /dev/null")?;
    let (definitions, log) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let macros = definitions.lines().filter_map(|line| line.strip_prefix("#define ")).map(String::from).collect();
    // The list includes the directories that a wrapper such as mpif90 adds.
    let search_list = log.lines().skip_while(|line| !line.starts_with("#include <...>")).skip(1);
    let mut include_dirs: Vec<PathBuf> = search_list.map_while(|line| line.strip_prefix(' ')).map(Into::into).collect();
    let intrinsic_directory = run_compiler("-print-file-name=finclude");
    include_dirs.extend(intrinsic_directory.map(|output| String::from_utf8_lossy(&output.stdout).trim_end().into()));
    Some(CompilerDefaults { macros, include_dirs })
}
