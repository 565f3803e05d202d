//! Replacing a file atomically.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use tempfile::NamedTempFile;

use crate::{Error, Result};

/// A file that replaces another when it is committed. Where the file system allows, it has no name until then, so that a
/// killed process leaves nothing.
pub struct AtomicFile {
    file: Storage,
    target: PathBuf,
}

enum Storage {
    Anonymous(File),
    Named(NamedTempFile),
}

fn create_name_builder() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".fortile-");
    builder
}

fn get_descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl AtomicFile {
    /// An empty file with the permissions of the one at `target`, which is an absolute path.
    pub fn create(target: PathBuf) -> io::Result<Self> {
        let mode = fs::metadata(&target).map_or(0o666, |metadata| metadata.permissions().mode());
        let directory = target.parent().unwrap_or(&target);
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = match rustix::fs::open(directory, flags, Mode::from_raw_mode(mode)).map(File::from) {
            Ok(file) if get_descriptor_path(&file).exists() => Storage::Anonymous(file),
            _ => Storage::Named(
                create_name_builder().permissions(fs::Permissions::from_mode(mode)).tempfile_in(directory)?,
            ),
        };
        Ok(Self { file, target })
    }

    pub fn as_file_mut(&mut self) -> &mut File {
        match &mut self.file {
            Storage::Anonymous(file) => file,
            Storage::Named(file) => file.as_file_mut(),
        }
    }

    pub fn commit(self) -> io::Result<()> {
        let named = match self.file {
            Storage::Named(file) => file.into_temp_path(),
            Storage::Anonymous(file) => {
                // A link cannot replace a file, so it gets a hidden name for an instant.
                let link =
                    |name: &Path| Ok(linkat(CWD, get_descriptor_path(&file), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                create_name_builder().make_in(self.target.parent().unwrap_or(&self.target), link)?.into_temp_path()
            }
        };
        named.persist(&self.target).map_err(|error| error.error)
    }
}

/// Lets `fill` write a temporary file, which then replaces `path`. Links are followed, and a device or a
/// pipe is written to, not replaced.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let write = || {
        if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
            let mut file = tempfile::tempfile()?;
            fill(&mut file)?;
            file.rewind()?;
            return io::copy(&mut file, &mut File::create(path)?).map(drop);
        }
        let mut output = AtomicFile::create(fs::canonicalize(path).or_else(|_| std::path::absolute(path))?)?;
        fill(output.as_file_mut())?;
        output.as_file_mut().sync_all()?;
        output.commit()
    };
    write().map_err(|cause| Error::environment(format!("cannot write {}: {cause}", path.display())))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn a_file_has_no_name_while_it_is_written() {
        let directory = tempfile::tempdir().unwrap();
        let (path, entries) = (directory.path().join("out"), || directory.path().read_dir().unwrap().count());
        for before in [0, 1] {
            super::write_atomically(&path, |file| write!(file, "{}", entries())).unwrap();
            assert_eq!((std::fs::read_to_string(&path).unwrap(), entries()), (before.to_string(), 1));
        }
    }
}
