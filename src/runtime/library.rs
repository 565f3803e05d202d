//! Compiles the sources of a library and installs the result in an output directory.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fortile_runtime::files::AtomicFile;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::ScratchDirectory;
use super::error::{create_environment_error, create_input_error};
use crate::codegen::{Library, depfile};
use crate::diag::Result;

/// A compiled library in its output directory.
#[derive(Clone, Debug)]
pub struct InstalledLibrary {
    /// The output directory, which contains the header and the Fortran modules.
    pub directory: PathBuf,
    /// The static archive.
    pub archive: PathBuf,
    /// A response file with the flags, for a compiler's `@FILE`.
    pub flags_file: PathBuf,
    /// The system libraries that the archive requires, in the form `-lm`, and its linker options.
    pub libraries: Vec<String>,
    /// All source files that the library depends on.
    pub inputs: Vec<PathBuf>,
}

impl InstalledLibrary {
    /// Returns the flags that compile and link a program against the library. They must follow the program's own files.
    pub fn flags(&self) -> Vec<String> {
        self.get_flags_for_directory(&self.directory)
    }

    /// Returns the flags with `directory` as the path of the output directory.
    pub(crate) fn get_flags_for_directory(&self, directory: &Path) -> Vec<String> {
        let archive = directory.join(self.archive.file_name().unwrap_or_default());
        let paths = [format!("-I{}", directory.display()), archive.display().to_string()];
        paths.into_iter().chain(self.libraries.iter().cloned()).collect()
    }

    /// Returns the directives that a Cargo build script prints to link the library.
    pub fn cargo_directives(&self) -> Vec<String> {
        let stem = self.archive.file_stem().unwrap_or_default().to_string_lossy();
        let mut lines = vec![format!("cargo::rustc-link-search=native={}", self.directory.display())];
        lines.push(format!("cargo::rustc-link-lib=static={}", stem.strip_prefix("lib").unwrap_or(&stem)));
        let libraries = self.libraries.iter().filter_map(|flag| flag.strip_prefix("-l")).chain(["gfortran"]);
        lines.extend(libraries.map(|name| format!("cargo::rustc-link-lib={name}")));
        let linker_options = self.libraries.iter().filter(|flag| flag.starts_with("-Wl,"));
        lines.extend(linker_options.map(|option| format!("cargo::rustc-link-arg={option}")));
        lines.extend(self.inputs.iter().map(|input| format!("cargo::rerun-if-changed={}", input.display())));
        lines
    }

    /// Returns the flags in the response file syntax of GCC and Clang.
    fn format_response_file(&self) -> Vec<u8> {
        let escaped = |path: &Path| -> Vec<u8> {
            let escape = |byte: &u8| (byte.is_ascii_whitespace() || b"\x0b\\'\"".contains(byte)).then_some(b'\\');
            path.as_os_str().as_bytes().iter().flat_map(|byte| escape(byte).into_iter().chain([*byte])).collect()
        };
        let libraries = format!(" {}\n", self.libraries.join(" "));
        [b"-I", &escaped(&self.directory)[..], b" ", &escaped(&self.archive), libraries.as_bytes()].concat()
    }
}

/// Compiles `library` with its makefile in a temporary directory, and then moves its files into `directory`. Concurrent
/// installations into one directory are serialized by a lock.
pub fn install(library: &Library, inputs: &[PathBuf], directory: &Path) -> Result<InstalledLibrary> {
    let write_error = |cause: io::Error| {
        create_environment_error(format!("cannot write the library into {}: {cause}", directory.display()))
    };
    let mut inputs: Vec<PathBuf> = inputs.iter().chain(&library.included).flat_map(fs::canonicalize).collect();
    inputs.sort();
    inputs.dedup();
    fs::create_dir_all(directory).map_err(write_error)?;
    let archive_path = directory.join(library.archive());
    let directory = fs::canonicalize(directory).map_err(write_error)?;
    if let Some((name, _)) = library.files.iter().find(|(name, _)| inputs.contains(&directory.join(name))) {
        return Err(create_input_error(format!("the library's file {name} would replace an input"))
            .note("choose another output directory"));
    }
    let scratch_error =
        |cause: io::Error| create_environment_error(format!("cannot compile in the temporary directory: {cause}"));
    let build_directory = ScratchDirectory::new().map_err(scratch_error)?;
    let write =
        |name: &str, contents: &[u8]| fs::write(build_directory.path().join(name), contents).map_err(scratch_error);
    library.files.iter().try_for_each(|(name, text)| write(name, text.as_bytes()))?;
    write(Library::RUNTIME_ARCHIVE_NAME, Library::RUNTIME_ARCHIVE)?;
    let job_count = std::thread::available_parallelism().map_or(1, usize::from);
    run_make(library, build_directory.path(), &format!("-j{job_count}"))?;
    let libraries =
        run_make(library, build_directory.path(), "libraries")?.split_whitespace().map(String::from).collect();

    let flags_file = format!("{}.flags", library.name);
    write(&format!("{}.d", library.name), &depfile(&archive_path, &inputs))?;
    let (archive, flags_path) = (directory.join(library.archive()), directory.join(&flags_file));
    let installed =
        InstalledLibrary { archive, flags_file: flags_path, directory: directory.clone(), libraries, inputs };
    write(&flags_file, &installed.format_response_file())?;
    install_files(build_directory.path(), &directory, &library.archive()).map_err(write_error)?;
    Ok(installed)
}

/// Removes the old archive first and installs the new one last, so that an archive never coexists with the modules of
/// another build.
fn install_files(build_directory: &Path, directory: &Path, archive: &str) -> io::Result<()> {
    let mut names =
        fs::read_dir(build_directory)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !name.as_bytes().ends_with(b".o"));
    names.sort_by_key(|name| name == archive);
    // Each `AtomicFile` holds a descriptor, and the default soft limit is far below the hard limit.
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|soft_limit| soft_limit < 2 * names.len() as u64) {
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
    }
    let stage_file = |name| -> io::Result<AtomicFile> {
        let mut staged_file = AtomicFile::create(directory.join(name))?;
        io::copy(&mut File::open(build_directory.join(name))?, staged_file.as_file_mut())?;
        Ok(staged_file)
    };
    let staged_files = names.iter().map(stage_file).collect::<io::Result<Vec<_>>>()?;
    // Some file systems do not support locks.
    let _lock = File::open(directory).ok().filter(|lock_file| lock_file.lock().is_ok());
    match fs::remove_file(directory.join(archive)) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        _ => staged_files.into_iter().try_for_each(AtomicFile::commit),
    }
}

fn run_make(library: &Library, directory: &Path, argument: &str) -> Result<String> {
    let mut command = Command::new("make");
    command.args(["-s", "-f", &library.makefile(), argument]).current_dir(directory).stdin(Stdio::null());
    command.envs(library.environment.iter().cloned());
    // Do not inherit the options and job server of an enclosing make.
    let output =
        command.env("TMPDIR", directory).env_remove("MAKEFLAGS").env_remove("MFLAGS").env_remove("MAKELEVEL").output();
    let output = output
        .map_err(|cause| create_environment_error(format!("cannot run make: {cause}")).note("install GNU make"))?;
    if !output.status.success() {
        return Err(create_environment_error("the library does not compile")
            .note(String::from_utf8_lossy(&output.stderr).trim())
            .note("FC, FFLAGS, CC and CFLAGS choose the compilers and their flags"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
