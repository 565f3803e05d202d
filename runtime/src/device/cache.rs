//! Compiled programs on disk. The cache only saves time: when it cannot be read or written, programs are compiled.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::files::{AtomicFile, get_cache_directory};

const DIGEST_BYTES: usize = 32;
/// Past this size, the oldest entries are removed.
const MAX_CACHE_BYTES: u64 = 1 << 30;
/// A temporary file of this age belongs to a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// The entry of one program. Its file holds a checksum of its name and the binary, then the binary.
pub(super) struct CacheEntry {
    directory: PathBuf,
    name: String,
}

impl CacheEntry {
    pub fn new(key: &[&str]) -> Option<Self> {
        let digest = key.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0])).finalize();
        let name = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(Self { directory: get_cache_directory()?.join("programs"), name })
    }

    /// The binary, unless it is absent or damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let contents = fs::read(self.directory.join(&self.name)).ok()?;
        let (digest, binary) = contents.split_at_checked(DIGEST_BYTES)?;
        (self.compute_checksum(binary) == digest).then(|| binary.to_vec())
    }

    pub fn write(&self, binary: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let mut file = AtomicFile::create(std::path::absolute(self.directory.join(&self.name))?)?;
        file.as_file_mut().write_all(&[&self.compute_checksum(binary), binary].concat())?;
        file.commit()?;
        // One write in 256 scans the whole directory.
        if self.name.starts_with("00") { prune(&self.directory, MAX_CACHE_BYTES) } else { Ok(()) }
    }

    fn compute_checksum(&self, binary: &[u8]) -> [u8; DIGEST_BYTES] {
        Sha256::new().chain_update(&self.name).chain_update(binary).finalize().into()
    }
}

fn prune(directory: &Path, limit: u64) -> io::Result<()> {
    let mut entries = vec![];
    for entry in fs::read_dir(directory)?.flatten() {
        // Another process may be pruning too.
        let (name, Ok(metadata)) = (entry.file_name().into_encoded_bytes(), entry.metadata()) else { continue };
        let modified = metadata.modified()?;
        if name.len() == 2 * DIGEST_BYTES && name.iter().all(u8::is_ascii_hexdigit) {
            entries.push((modified, metadata.len(), entry.path()));
        } else if name.starts_with(b".fortile-") && modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
            fs::remove_file(entry.path()).ok();
        }
    }
    entries.sort();
    let mut total_bytes = 0;
    for (_, bytes, path) in entries.into_iter().rev() {
        total_bytes += bytes;
        if total_bytes > limit {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_entries_are_not_read_and_pruning_keeps_other_files() {
        let directory = tempfile::tempdir().unwrap();
        let entry = CacheEntry { directory: directory.path().into(), name: "ab".repeat(DIGEST_BYTES) };
        let path = directory.path().join(&entry.name);
        entry.write(b"binary").unwrap();
        assert_eq!(entry.read().unwrap(), b"binary");
        let contents = fs::read(&path).unwrap();
        for length in [0, 7, contents.len() - 1] {
            fs::write(&path, &contents[..length]).unwrap();
            assert_eq!(entry.read(), None);
        }
        let other = CacheEntry { directory: directory.path().into(), name: "cd".repeat(DIGEST_BYTES) };
        fs::write(directory.path().join(&other.name), &contents).unwrap();
        assert_eq!(other.read(), None);
        fs::write(directory.path().join("notes"), "mine").unwrap();
        prune(directory.path(), 1).unwrap();
        assert!(!path.exists() && directory.path().join("notes").exists());
    }
}
