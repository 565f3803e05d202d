//! Fortran text to IR.
//!
//! | stage | result |
//! | --- | --- |
//! | `compiler` | the options that the host compiler's flags imply |
//! | `cpp` | lines with macros expanded |
//! | `form` | statements, free of comments and continuations |
//! | `lexer`, `parser` | units with their scopes and syntax trees |
//! | `resolve` | the declaration that a name refers to |
//! | `translate` | one procedure as scalar steps, with its calls inlined |
//! | `flow` | the kernel: no jumps, and integers replaced by their values |
//! | `regions` | the parts of a procedure that can be kernels while the rest stays on the host |

mod ast;
mod compiler;
mod cpp;
mod errors;
mod flow;
mod form;
mod includes;
mod lexer;
mod limits;
mod parser;
mod program;
mod regions;
mod resolve;
mod sentinels;
mod source;
mod source_map;
pub(crate) mod spelling;
mod translate;

use std::sync::Arc;

use crate::diag::Result;

pub(crate) use ast::UnitId;
pub(crate) use compiler::list_dialect_patterns;
pub use compiler::{ArgumentRole, CompilerArgument, CompilerArguments, split_words};
pub use program::Program;
pub(crate) use regions::{ArrayGuard, HostArray, Placement, ProcedureBody, Synchronization, Transfer};
pub(crate) use sentinels::{Sentinel, find_sentinel};
pub(crate) use source::read_source;
pub(crate) use source_map::{Body, Location, PreprocessedFile, SourceMap};

pub use crate::ir::{SourceForm, SourceOptions};

/// Runs the C preprocessor. Every line keeps its number, unless statements are included before it.
///
/// ```
/// use fortile::frontend::{SourceOptions, c_preprocess};
///
/// let text = c_preprocess("#define TWICE(x) 2*(x)\ny = TWICE(a + 1)\n", "f.F90", &SourceOptions::default())?;
/// assert_eq!(text, "\ny = 2*(a + 1)\n");
/// # Ok::<(), fortile::Error>(())
/// ```
pub fn c_preprocess(text: &str, filename: &str, options: &SourceOptions) -> Result<String> {
    let file = source::source_from_text(text, filename);
    let (mut output, mut line_count) = (String::new(), 0);
    for line in limits::run_with_large_stack(|| cpp::preprocess(&file, options))? {
        if Arc::ptr_eq(&line.file, &file) {
            let padding_lines = (file.get_line_number(line.range.start) - 1).saturating_sub(line_count);
            output.extend(std::iter::repeat_n('\n', padding_lines));
            line_count += padding_lines;
        } else if line.text.trim().is_empty() {
            continue;
        }
        output.extend([&line.text, "\n"]);
        line_count += 1;
    }
    Ok(output)
}
