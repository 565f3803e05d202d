//! Files and directories that a killed process does not leave half-written.

mod atomic_file;
mod scratch;

use std::path::PathBuf;

pub use atomic_file::{AtomicFile, write_atomically};
pub use scratch::ScratchDirectory;

/// `FORTILE_CACHE_DIR`, else `fortile` in the user's cache directory.
pub(crate) fn get_cache_directory() -> Option<PathBuf> {
    let configured = crate::get_environment_variable("FORTILE_CACHE_DIR");
    configured.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("fortile")))
}
