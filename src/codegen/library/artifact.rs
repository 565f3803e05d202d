//! The generated files of a library.

use std::path::PathBuf;

use crate::frontend::UnitId;

/// Text files that compile, beside the runtime's archive, with make and a C and a Fortran compiler. Every name starts with `fortile`.
pub struct Library {
    /// `fortile_NAME`: the Fortran module, and the stem of the files.
    pub name: String,
    pub files: Vec<(String, String)>,
    /// The files that the sources include.
    pub included: Vec<PathBuf>,
    /// The variables with which make compiles it.
    pub environment: Vec<(&'static str, String)>,
    /// The generated file and the first line of each of the user's procedures, in textual order.
    pub(super) procedure_locations: Vec<(String, usize, UnitId)>,
}

impl Library {
    /// The runtime, compiled for this architecture. The makefile adds the library's objects to a copy of it.
    pub const RUNTIME_ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fortile-runtime.a"));
    /// Its extension is not `.a`, so that `rm *.a` in the output directory does not remove it.
    pub const RUNTIME_ARCHIVE_NAME: &str = "fortile-runtime.ar";

    /// The procedures in which the Fortran compiler's `diagnostics` report an error, each with that message.
    pub(crate) fn find_rejected_procedures(&self, diagnostics: &str) -> Vec<(UnitId, String)> {
        let (mut rejected, mut current_procedure) = (vec![], None);
        for line in diagnostics.lines() {
            // gfortran prints `FILE:LINE:COLUMN:` before each message.
            let mut fields = line.split_whitespace().next_back().unwrap_or_default().split(':');
            if let (Some(file_name), Some(Ok(line_number))) = (fields.next(), fields.next().map(str::parse::<usize>)) {
                let mut locations = self.procedure_locations.iter();
                current_procedure =
                    locations.rfind(|(file, first_line, _)| file == file_name && *first_line <= line_number);
            }
            if let (Some((_, message)), Some((.., unit))) = (line.split_once("Error: "), current_procedure) {
                rejected.push((*unit, message.to_owned()));
            }
        }
        rejected
    }

    pub fn archive(&self) -> String {
        format!("lib{}.a", self.name)
    }

    pub fn makefile(&self) -> String {
        format!("{}.mk", self.name)
    }
}
