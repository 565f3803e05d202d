//! numpy's `.npy` format, versions 1 to 3.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use ndarray_npy::npy::header::{Header, Layout};

use super::error::create_input_error;
use super::files::write_atomically;
use super::host_array::HostArray;
use crate::diag::Result;
use crate::ir::{Type, Value};

/// The size of the magic string, the version, and the longest encoding of the header length.
const PREFIX_BYTES: usize = 12;
/// The limit that numpy applies. The header of a non-structured array is one short line with two brackets.
const MAX_HEADER_BYTES: usize = 10_000;
const MAX_HEADER_BRACKETS: usize = 6;
/// The maximum size of a string value.
const MAX_TEXT_BYTES: u64 = 1 << 16;
const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

/// The element type, shape and memory order declared by a file.
pub(crate) struct NpyHeader {
    ty: Type,
    pub shape: Vec<usize>,
    is_fortran: bool,
    is_swapped: bool,
    is_text: bool,
}

impl NpyHeader {
    /// Parses the header and leaves `reader` at the first element.
    pub fn read(reader: &mut impl Read) -> io::Result<Self> {
        let Header { type_descriptor, layout, shape } = parse_header(reader)?;
        let descriptor = type_descriptor.as_string().map_or("", String::as_str);
        let code = descriptor.trim_start_matches(['<', '>', '|', '=']);
        let (type_code, size) = (code.chars().next(), code.get(1..).and_then(|size| size.parse::<u32>().ok()));
        let ty = match (type_code, size) {
            (Some('b'), Some(1)) => Type::Logical(1),
            (Some('i'), Some(size @ (1 | 2 | 4 | 8))) => Type::Int(size as u8),
            (Some('u'), Some(size @ (1 | 2 | 4 | 8))) => Type::UInt(size as u8),
            (Some('f'), Some(size @ (4 | 8))) => Type::Real(size as u8),
            (Some('c'), Some(size @ (8 | 16))) => Type::Complex(size as u8 / 2),
            (Some('S'), Some(1..)) if shape.is_empty() => Type::UInt(1),
            (Some('U'), Some(1..)) if shape.is_empty() => Type::UInt(4),
            _ => return Err(io::Error::other(format!("its type {type_descriptor} has no Fortran counterpart"))),
        };
        let is_swapped = descriptor.starts_with(['<', '>']) && !descriptor.starts_with(NATIVE_ORDER);
        Ok(Self {
            ty,
            shape,
            is_fortran: layout.is_fortran(),
            is_swapped,
            is_text: matches!(type_code, Some('S' | 'U')),
        })
    }

    /// Returns the size of the data in bytes, saturating at `usize::MAX`.
    pub fn bytes(&self) -> usize {
        self.shape.iter().fold(self.ty.bytes(), |bytes, extent| bytes.saturating_mul(*extent))
    }

    /// Reads the elements in storage order, so an array in C order has its axes reversed. A string is read as the code
    /// of its first character.
    fn read_stored(&self, mut reader: impl Read) -> io::Result<HostArray> {
        let (length, mut bytes) = (self.bytes(), vec![]);
        bytes.try_reserve_exact(length)?;
        reader.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        // Reading to the end makes a ZIP reader verify its checksum.
        let trailing_bytes = io::copy(&mut reader.take(MAX_TEXT_BYTES), &mut io::sink())?;
        if bytes.len() < length || (trailing_bytes > 0 && !self.is_text) {
            return Err(io::Error::other(format!("its data does not have shape {:?}", self.shape)));
        }
        if self.is_swapped {
            let part = if let Type::Complex(kind) = self.ty { kind.into() } else { self.ty.bytes() };
            bytes.chunks_exact_mut(part).for_each(<[u8]>::reverse);
        }
        if let Type::Logical(_) = self.ty {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        let mut shape = self.shape.clone();
        if !self.is_fortran {
            shape.reverse();
        }
        HostArray::from_bytes(self.ty, &shape, bytes).map_err(|error| io::Error::other(error.message()))
    }

    /// Reads a string without numpy's padding. Returns `None` for any other type.
    pub fn read_text(&self, reader: impl Read) -> io::Result<Option<Vec<u8>>> {
        if !self.is_text {
            return Ok(None);
        }
        let mut bytes = vec![];
        if reader.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_TEXT_BYTES {
            return Err(io::Error::other(format!("its string has more than {MAX_TEXT_BYTES} bytes")));
        }
        let is_little_endian = cfg!(target_endian = "little") != self.is_swapped;
        let decode = |unit: &[u8]| {
            let (code, rest) = if is_little_endian { unit.split_first() } else { unit.split_last() }?;
            (unit.len() == 1 || (code.is_ascii() && rest.iter().all(|byte| *byte == 0))).then_some(*code)
        };
        let text: Option<Vec<u8>> = bytes.chunks(self.ty.bytes()).map(decode).collect();
        let mut text = text.ok_or_else(|| io::Error::other("its string is not ASCII"))?;
        while text.pop_if(|code| *code == 0).is_some() {}
        Ok(Some(text))
    }

    /// Reads the array in column-major order.
    pub fn read_array(&self, reader: impl Read) -> io::Result<HostArray> {
        let stored = self.read_stored(reader)?;
        if self.is_fortran {
            return Ok(stored);
        }
        let reversed: Vec<usize> = (0..self.shape.len()).rev().collect();
        stored.permuted(&reversed).map_err(|error| io::Error::other(error.message()))
    }
}

/// Bounds the header length and bracket count first, because the parser allocates the declared length and recurses on
/// brackets.
fn parse_header(reader: &mut impl Read) -> io::Result<Header> {
    let mut text = vec![0; PREFIX_BYTES];
    reader.read_exact(&mut text)?;
    let length = match text[..] {
        [0x93, _, _, _, _, _, 1, _, a, b, _, _] => 10 + usize::from(u16::from_le_bytes([a, b])),
        [0x93, _, _, _, _, _, _, _, a, b, c, d] => PREFIX_BYTES + u32::from_le_bytes([a, b, c, d]) as usize,
        _ => return Err(io::Error::other("it is not in numpy's format")),
    };
    if !(PREFIX_BYTES..=MAX_HEADER_BYTES).contains(&length) {
        return Err(io::Error::other(format!("its header claims to have {length} bytes")));
    }
    text.resize(length, 0);
    reader.read_exact(&mut text[PREFIX_BYTES..])?;
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > MAX_HEADER_BRACKETS {
        return Err(io::Error::other("it is not a plain array"));
    }
    Header::from_reader(&mut &text[..]).map_err(io::Error::other)
}

fn read_file<T>(path: &Path, read: impl FnOnce(NpyHeader, BufReader<File>) -> io::Result<T>) -> Result<T> {
    let open = || {
        let mut file = BufReader::new(File::open(path)?);
        read(NpyHeader::read(&mut file)?, file)
    };
    open().map_err(|cause| create_input_error(format!("cannot read {} as an .npy file: {cause}", path.display())))
}

/// Reads a file in either memory order and byte order.
pub fn read_npy(path: &Path) -> Result<HostArray> {
    read_file(path, |header, file| header.read_array(file))
}

/// Returns the array and whether the file is in Fortran order. If it is not, the axes are reversed.
pub(crate) fn read_npy_as_stored(path: &Path) -> Result<(HostArray, bool)> {
    read_file(path, |header, file| Ok((header.read_stored(file)?, header.is_fortran)))
}

/// Writes `array` to `path` atomically.
pub fn write_npy(path: &Path, array: &HostArray) -> Result<()> {
    write_atomically(path, |file| array.write_npy_to(file))
}

impl HostArray {
    /// Writes the array in Fortran order, with logicals as `bool`.
    pub(crate) fn write_npy_to(&self, mut file: impl Write) -> io::Result<()> {
        let type_code = match self.ty() {
            Type::Logical(_) => 'b',
            Type::Index | Type::Int(_) => 'i',
            Type::UInt(_) => 'u',
            Type::Real(_) => 'f',
            Type::Complex(_) => 'c',
        };
        let logical_bytes: Vec<u8> =
            if type_code == 'b' { self.values().map(Value::as_bool).map(u8::from).collect() } else { vec![] };
        let (size, bytes) = if type_code == 'b' { (1, &logical_bytes[..]) } else { (self.ty().bytes(), self.bytes()) };
        let type_descriptor = format!("'{NATIVE_ORDER}{type_code}{size}'").parse().map_err(io::Error::other)?;
        let header = Header { type_descriptor, layout: Layout::Fortran, shape: self.shape().to_vec() };
        header.write(&mut file).map_err(io::Error::other)?;
        file.write_all(bytes)
    }
}
