//! Directories for compilers to work in, which outlive a killed process only until the next one starts.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const PREFIX: &str = "fortile-scratch-";

/// An empty directory, which is removed when this is dropped. A lock on it shows that its process is alive.
pub struct ScratchDirectory {
    path: PathBuf,
    _lock: File,
}

impl ScratchDirectory {
    /// In the system's temporary directory.
    pub fn new() -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let parent = std::path::absolute(parent)?;
        remove_abandoned(&parent);
        let mut builder = tempfile::Builder::new();
        let directory =
            builder.prefix("fortile-").permissions(fs::Permissions::from_mode(0o700)).tempdir_in(&parent)?;
        let lock = File::open(&directory)?;
        // It gets the name that other processes clean up only once it is locked. Some file systems have no locks.
        if lock.lock().is_err() {
            return Ok(Self { path: directory.keep(), _lock: lock });
        }
        let name = directory.path().file_name().unwrap_or_default().to_string_lossy().replacen("fortile-", PREFIX, 1);
        let path = parent.join(name);
        fs::rename(&directory, &path)?;
        drop(directory.keep());
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.path).ok();
    }
}

/// Removes the directories of processes that were killed.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok())
        {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}
