//! The makefile that compiles a library, and its list of dependencies.

use std::path::{Path, PathBuf};

use fortile_runtime::code::C_FLAGS;

use super::artifact::Library;
use super::procedure::banner;
use crate::codegen::Target;
use crate::ir::SourceOptions;

/// `fortran` is in an order in which the files compile.
pub fn makefile(
    library: &Library,
    target: Target,
    options: &SourceOptions,
    c: &[String],
    fortran: &[String],
) -> String {
    let objects = |files: &[String]| files.iter().map(|file| format!(" \\\n    {file}.o")).collect::<String>();
    let order: String = fortran.windows(2).map(|pair| format!("{}.o: {}.o\n", pair[1], pair[0])).collect();
    let (c_flags, archive, makefile) = (C_FLAGS.join(" "), library.archive(), library.makefile());
    let (machine, openmp, threads) =
        if target == Target::C { ("-march=native", "-fopenmp", " -lgomp") } else { ("", "", "") };
    let threads = if options.dialect.openmp || options.dialect.openacc { " -lgomp" } else { threads };
    let fortran_flags = super::fortran_flags::format_variables(options, &library.name);
    let runtime = Library::RUNTIME_ARCHIVE_NAME;
    format!(
        "# {}
# `make -f {makefile}` compiles {archive}. The defaults are for GCC.
ifeq ($(origin FC),default)
FC = gfortran
endif
{fortran_flags}
CFLAGS ?= {machine}
C_DIALECT ?= {c_flags} {openmp}
# Where ISO_Fortran_binding.h is: among GCC's own headers, or else under the compiler's installation prefix.
ifdef IS_GFORTRAN
FORTRAN_HEADERS ?= -idirafter \"$(shell $(FC) -print-file-name=include)\"
else
FORTRAN_PREFIX := $(dir $(realpath $(shell command -v $(firstword $(FC)))))..
FLANG_PREFIX := $(shell $(FC) -print-resource-dir 2>/dev/null)/../../..
FORTRAN_HEADERS ?= -I\"$(FLANG_PREFIX)/include/flang\" -I\"$(FORTRAN_PREFIX)/include\"
endif
# The linker option lets the runtime see that a kept array is deallocated.
LIBRARIES ?= -Wl,--wrap=free,--wrap=realloc -lm -ldl -lpthread{threads}

OBJECTS ={}{}

{archive}: {runtime} $(OBJECTS)
\tcat {runtime} > $@
\t$(AR) rcs $@ $(OBJECTS)

libraries:
\t@echo $(LIBRARIES)

fortile-start.c.o: C_DIALECT += -DFT_TARGET='\"{target}\"'
fortile-descriptors.c.o: C_DIALECT += $(FORTRAN_HEADERS)
%.c.o: %.c fortile-runtime.h
\t$(CC) $(C_DIALECT) $(CFLAGS) -fPIC -c $< -o $@
%.f90.o: %.f90
\t$(FC) $(FFLAGS) $(FORTRAN_DIALECT) -fPIC -c $< -o $@
%.f.o: %.f
\t$(FC) $(FFLAGS) $(FORTRAN_DIALECT) -fPIC -c $< -o $@

{order}
.PHONY: libraries
.DELETE_ON_ERROR:
.SUFFIXES:
",
        banner(),
        objects(c),
        objects(fortran),
    )
}

/// Says that `target` depends on `inputs`, in the syntax that make, Ninja and CMake read.
pub fn depfile(target: &Path, inputs: &[PathBuf]) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'$' => b"$$".to_vec(),
        b' ' | b'#' | b':' => vec![b'\\', *byte],
        _ => vec![*byte],
    };
    let escaped = |path: &Path| path.as_os_str().as_encoded_bytes().iter().flat_map(escape).collect::<Vec<u8>>();
    let listed = inputs.iter().flat_map(|input| [b" \\\n  ".to_vec(), escaped(input)]);
    // An input that has gone away then causes a rebuild, not an error.
    let rules = inputs.iter().flat_map(|input| [escaped(input), b":\n".to_vec()]);
    [escaped(target), b":".to_vec()].into_iter().chain(listed).chain([b"\n".to_vec()]).chain(rules).flatten().collect()
}
