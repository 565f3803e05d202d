//! Atomic file output.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::diag::Result;

/// Calls `fill` on a temporary file, and then renames that file to `path`.
pub(crate) fn write_atomically(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    Ok(fortile_runtime::files::write_atomically(path, fill)?)
}
