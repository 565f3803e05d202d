//! numpy's archives of arrays.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::output::create_input_error;
use crate::diag::Result;
use crate::runtime::npy::NpyHeader;
use crate::runtime::{DeviceInfo, DeviceKind, HostArray, Outputs, write_atomically};

pub struct Archive {
    path: PathBuf,
    zip: ZipArchive<BufReader<File>>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || io::Result::Ok(ZipArchive::new(BufReader::new(File::open(path)?))?);
        let zip = open()
            .map_err(|cause| create_input_error(format!("cannot read {} as an .npz file: {cause}", path.display())))?;
        Ok(Self { path: path.to_owned(), zip })
    }

    pub fn names(&self) -> Vec<String> {
        self.zip.file_names().flatten().filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned())).collect()
    }

    /// One array, in either memory order and byte order. A string becomes the code of its first character.
    pub fn read(&mut self, name: &str, max_bytes: usize) -> Result<HostArray> {
        self.with_entry(name, max_bytes, |header, data| header.read_array(data))
    }

    /// The characters of a string. `None` for an entry of another type.
    pub fn read_text(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        self.with_entry(name, usize::MAX, |header, data| header.read_text(data))
    }

    /// Fails if the total size in the headers of `names` exceeds the memory of `device` or of this process.
    pub fn check_capacity<'a>(&mut self, names: impl Iterator<Item = &'a str>, device: &DeviceInfo) -> Result<()> {
        let mut bytes = 0usize;
        for name in names {
            bytes = bytes.saturating_add(self.with_entry(name, device.max_allocation, |header, _| Ok(header.bytes()))?);
        }
        // A CPU's copy of the data lies in the host's memory too.
        let host_bytes = bytes.saturating_mul(if device.kind == DeviceKind::Cpu { 2 } else { 1 });
        let limiting_resource = match host_bytes.max(bytes) > device.global_memory {
            true => &device.name,
            false if can_reserve(host_bytes) => return Ok(()),
            false => "this process",
        };
        Err(create_input_error(format!(
            "the arrays in {} have {bytes} bytes, and {limiting_resource} has insufficient memory for them",
            self.path.display()
        )))
    }

    fn with_entry<T>(
        &mut self,
        name: &str,
        max_bytes: usize,
        read: impl FnOnce(NpyHeader, &mut dyn Read) -> io::Result<T>,
    ) -> Result<T> {
        let open = || {
            let mut entry = self.zip.by_name(&format!("{name}.npy"))?;
            let header = NpyHeader::read(&mut entry)?;
            if header.bytes() > max_bytes {
                let shape = &header.shape;
                return Err(io::Error::other(format!(
                    "shape {shape:?} exceeds the device's allocation limit of {max_bytes} bytes"
                )));
            }
            read(header, &mut entry)
        };
        open().map_err(|cause| create_input_error(format!("cannot read `{name}` in {}: {cause}", self.path.display())))
    }
}

/// Whether `bytes` can be allocated. No page is accessed.
fn can_reserve(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let reserved = probe.try_reserve_exact(bytes);
    std::hint::black_box(probe);
    reserved.is_ok()
}

pub(super) fn write(path: &Path, arrays: &Outputs) -> Result<()> {
    write_atomically(path, |file| {
        let mut output = DeferredErrorWriter { file, result: Ok(()) };
        let mut zip = ZipWriter::new(BufWriter::new(&mut output));
        for (name, array) in arrays {
            let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
            zip.start_file(format!("{name}.npy"), options.large_file(array.bytes().len() >= 1 << 31))?;
            array.write_npy_to(&mut zip)?;
        }
        zip.finish()?.flush()?;
        output.result
    })
}

/// Defers the first write error to the end, since a `ZipWriter` that cannot finish prints a message of its own.
struct DeferredErrorWriter<'a> {
    file: &'a mut File,
    result: io::Result<()>,
}

impl Write for DeferredErrorWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.file.stream_position()? + bytes.len() as u64;
        if self.result.is_ok() {
            self.result = self.file.write_all(bytes);
        }
        self.file.seek(SeekFrom::Start(end)).map(|_| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for DeferredErrorWriter<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
