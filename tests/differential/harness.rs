//! Builds a batch of programs twice, runs both executables and compares their results.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::compare::compare_results;
use crate::driver::{RESULT_FILE, render_main_program, render_residency_procedures};
use crate::layout::{SourceForm, format_source};
use crate::options::Options;
use crate::program::Program;

const TIMEOUT_SECONDS: &str = "300";
const DRIVER_FORM: SourceForm = SourceForm::Free { line_length: 132 };
const REPORT_FILE: &str = "report.json";

/// How the executable that is compared with the reference is built.
#[derive(Clone, Copy, Debug)]
pub enum Toolchain {
    /// The driver links the library from `fortile build`.
    Library,
    /// gfortran with run-time checks and poisoned local variables, which tests the generator.
    CheckedGfortran,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    InvalidProgram,
    BuildError,
    RunError,
    WrongResult,
}

#[derive(Clone)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl FailureKind {
    fn with_message(self, message: String) -> Failure {
        Failure { kind: self, message }
    }
}

/// The `FORTILE_REPORT` file of a run whose results are correct. It is empty if the run wrote none.
pub type Outcome = Result<String, Failure>;

fn create_command(executable: impl AsRef<Path>, directory: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.arg(TIMEOUT_SECONDS).arg(executable.as_ref()).current_dir(directory).stdin(Stdio::null());
    command
}

/// Returns the standard output, or an error message with the standard error.
fn run_command(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot start {command:?}: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(format!("{}: {command:?}\n{}", output.status, String::from_utf8_lossy(&output.stderr))),
    }
}

pub struct Batch<'a> {
    pub options: &'a Options,
    pub programs: &'a [Program],
    /// Holds the sources, and the subdirectories `expected` and `actual` with an executable each.
    pub directory: &'a Path,
}

impl Batch<'_> {
    pub fn format_library_source(&self) -> String {
        format_source(&self.programs.iter().map(Program::render_library_source).collect::<String>(), self.options.form)
    }

    fn write_sources(&self) -> std::io::Result<()> {
        if self.directory.exists() {
            fs::remove_dir_all(self.directory)?;
        }
        for (subdirectory, uses_fortile) in [("expected", false), ("actual", true)] {
            fs::create_dir_all(self.directory.join(subdirectory))?;
            let source = format_source(&render_residency_procedures(uses_fortile), DRIVER_FORM);
            fs::write(self.directory.join(subdirectory).join("residency.f90"), source)?;
        }
        fs::write(self.directory.join(self.options.get_file_name()), self.format_library_source())?;
        fs::write(self.directory.join("main.f90"), format_source(&render_main_program(self.programs), DRIVER_FORM))
    }

    fn run_gfortran(&self, subdirectory: &str, arguments: &[&str]) -> Result<(), String> {
        let mut command = create_command("gfortran", &self.directory.join(subdirectory));
        run_command(command.args(&self.options.fortran_flags).arg("-w").args(arguments)).map(drop)
    }

    fn link_executable(&self, subdirectory: &str, residency_file: &str, inputs: &[&str]) -> Result<(), String> {
        let mut arguments = vec!["-o", "program"];
        arguments.extend(self.programs.iter().any(|program| program.keeps_arrays).then_some(residency_file));
        self.run_gfortran(subdirectory, &[&arguments, inputs].concat())
    }

    fn get_source_path(&self) -> String {
        format!("../{}", self.options.get_file_name())
    }

    fn build_reference(&self) -> Result<(), String> {
        self.run_gfortran("expected", &["-c", &self.get_source_path()])?;
        self.run_gfortran("expected", &["-O0", "-c", "../main.f90"])?;
        self.link_executable("expected", "residency.f90", &["main.o", "kernels.o"])
    }

    fn build_with_library(&self) -> Result<(), String> {
        let executable = std::env::var_os("FORTILE_EXECUTABLE").unwrap_or(env!("CARGO_BIN_EXE_fortile").into());
        let mut command = create_command(PathBuf::from(executable), &self.directory.join("actual"));
        command.args(["build", &self.get_source_path(), "-o", "lib"]).args(self.options.get_fortile_flags());
        command.env("FC", "gfortran").env("FFLAGS", self.options.fortran_flags.join(" ")).env_remove("CFLAGS");
        command.envs(self.options.c_flags.map(|flags| ("CFLAGS", flags)));
        let link_flags = run_command(&mut command)?;
        let inputs: Vec<&str> = ["../expected/main.o"].into_iter().chain(link_flags.split_whitespace()).collect();
        self.link_executable("actual", "residency.f90", &inputs)
    }

    fn build_with_checks(&self) -> Result<(), String> {
        let source_path = self.get_source_path();
        let mut arguments = vec!["-O0", "-fcheck=all,no-array-temps", "-ffpe-trap=invalid,zero,overflow"];
        if !self.options.initializes_locals() {
            arguments.extend(["-finit-real=snan", "-finit-integer=-2000000000"]);
        }
        arguments.extend((!self.options.has_flag("-fwrapv")).then_some("-ftrapv"));
        arguments.extend([&source_path, "../main.f90"]);
        self.link_executable("actual", "../expected/residency.f90", &arguments)
    }

    /// Returns the standard output and the result file.
    fn run_program(&self, subdirectory: &str, program: &Program) -> Result<(String, Vec<u8>), String> {
        let directory = self.directory.join(subdirectory);
        let mut command = create_command(directory.join("program"), &directory);
        command.arg(program.seed.to_string());
        command.env("FORTILE_REPORT", format!("{}-{REPORT_FILE}", program.seed)).env("FORTILE_OFFLOAD", "always");
        command.env("OMP_NUM_THREADS", "3").env("OMP_WAIT_POLICY", "passive");
        let standard_output = run_command(&mut command)?;
        let results = fs::read(directory.join(RESULT_FILE)).map_err(|error| format!("{RESULT_FILE}: {error}"))?;
        Ok((standard_output, results))
    }

    fn test_program(&self, program: &Program) -> Outcome {
        let (expected_output, expected_results) =
            self.run_program("expected", program).map_err(|error| FailureKind::InvalidProgram.with_message(error))?;
        let (actual_output, actual_results) =
            self.run_program("actual", program).map_err(|error| FailureKind::RunError.with_message(error))?;
        if actual_output != expected_output {
            let message = format!("expected the output\n{expected_output}found\n{actual_output}");
            return Err(FailureKind::WrongResult.with_message(message));
        }
        compare_results(&expected_results, &actual_results)
            .map_err(|error| FailureKind::WrongResult.with_message(error))?;
        let report_path = self.directory.join(format!("actual/{}-{REPORT_FILE}", program.seed));
        Ok(fs::read_to_string(report_path).unwrap_or_default())
    }

    fn build(&self, toolchain: Toolchain) -> Result<(), Failure> {
        self.write_sources().unwrap_or_else(|error| panic!("cannot write {}: {error}", self.directory.display()));
        self.build_reference().map_err(|error| FailureKind::InvalidProgram.with_message(error))?;
        let result = match toolchain {
            Toolchain::Library => self.build_with_library(),
            Toolchain::CheckedGfortran => self.build_with_checks(),
        };
        result.map_err(|error| FailureKind::BuildError.with_message(error))
    }

    /// Returns one outcome for each program. A failed build is the outcome of all of them.
    pub fn test(&self, toolchain: Toolchain) -> Vec<Outcome> {
        let build_result = self.build(toolchain);
        self.programs.iter().map(|program| build_result.clone().and_then(|()| self.test_program(program))).collect()
    }
}
