//! The command line.

use std::path::PathBuf;
use std::sync::OnceLock;

use clap::{Args, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

use crate::ir::SourceOptions;
use crate::runtime::Target;

const EXAMPLES: &str = "\
Examples:
  fortile gen matmul.f90 --target cuda
  fortile check dgemm.f lsame.f --auto
  fortile run heat.f90 --auto --inputs in.npz --outputs out.npz
  fortile bench matmul.f90 -p m=4096 -p n=4096 -p l=4096
  fortile explain heat.f90 --auto
  gfortran main.f90 $(fortile build heat.f90 --auto -o lib)

Exit status: 0 done; 1 check found a difference; 2 the input, the script or a size was refused;
3 the environment failed.";

/// Turns Fortran subroutines into fast GPU code that is proved to compute the same thing.
#[derive(Parser)]
#[command(name = "fortile", version, after_help = EXAMPLES)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
    /// Print the report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the generated code (OpenCL unless --target says otherwise)
    #[command(after_help = "Example:\n  fortile gen stencil.F90 -D ORDER=4 --script tiles.py --target cuda")]
    Gen {
        #[command(flatten)]
        source: Source,
        /// Print the transformed loops, with the names that scripts use, in place of code
        #[arg(long)]
        loops: bool,
    },
    /// Run the kernel and the reference on the same inputs, and compare them
    #[command(
        after_help = "Examples:\n  fortile check dgemm.f lsame.f --auto\n  fortile check spmv.f90 --inputs matrix.npz"
    )]
    Check {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        data: DataOptions,
    },
    /// Run the kernel once, from one .npz file to another
    #[command(after_help = "Example:\n  fortile run axpy.f90 --auto -p a=2.5 --inputs in.npz --outputs out.npz")]
    Run {
        #[command(flatten)]
        source: Source,
        /// The arguments, by name, as numpy.savez writes them
        #[arg(long, value_name = "IN.npz")]
        inputs: Option<PathBuf>,
        /// Receives every argument that the kernel may write
        #[arg(long, value_name = "OUT.npz")]
        outputs: PathBuf,
    },
    /// Time the kernel, with its data on the device
    #[command(after_help = "Example:\n  fortile bench matmul.f90 -p m=4096 -p n=4096 -p l=4096 --json")]
    Bench {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        data: DataOptions,
        /// Timed runs after the warm-up [default: as many as fit in a second, at least 3]
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
        repetitions: Option<u32>,
    },
    /// Report how each loop is scheduled and why, and compare the kernel with the device's roofline
    #[command(after_help = "Examples:\n  fortile explain heat.f90 --auto -p n=512 --html heat.html\n  \
                            fortile explain heat.f90 --auto --script-only > heat.py")]
    Explain {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        data: DataOptions,
        #[command(flatten)]
        options: ExplainOptions,
    },
    /// Search for the fastest schedule on this device, and store it for --auto
    #[command(after_help = "Example:\n  fortile tune heat.f90 -p n=512 --budget 120")]
    Tune {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        data: DataOptions,
        /// The time limit of the search. Ctrl-C ends the search too, and keeps the best so far
        #[arg(long, value_name = "SECONDS", default_value_t = 60)]
        budget: u32,
    },
    /// Write a library that a program links in place of the original, and print the flags that link it
    #[command(after_help = "Examples:\n  gfortran main.f90 $(fortile build kernels.f90 --auto -o lib)\n  \
                            fortile build model.f90 --kernel advect,diffuse --auto --target cuda -o lib")]
    Build {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        output: BuildOptions,
    },
    /// List the available devices and the missing drivers
    Devices,
    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  source <(fortile completions bash)")]
    Completions { shell: Shell },
}

/// Which kernel, and for which device.
#[derive(Args)]
pub struct Source {
    /// The Fortran files of one program
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Which procedure [default: the script's RESULT, else the only one that no other calls]
    #[arg(long, value_name = "NAME")]
    pub kernel: Option<String>,
    /// A transform script kept outside the Fortran files
    #[arg(long, value_name = "FILE")]
    pub script: Option<PathBuf>,
    /// After the script, if any, schedule a kernel that has no parallel tag yet
    #[arg(long)]
    pub auto: bool,
    /// Schedule for a typical device of this kind instead of the one in use
    #[arg(long, value_name = "KIND", requires = "auto")]
    pub schedule_for: Option<DeviceClass>,
    /// Set a tuning parameter of the scheduler, such as i.lanes=128
    #[arg(long = "knob", value_name = "NAME=NUMBER", requires = "auto", value_parser = parse_parameter)]
    pub knobs: Vec<(String, String)>,
    /// A scalar argument or a size; a script sees it as a variable
    #[arg(short = 'p', long = "parameter", value_name = "NAME=VALUE", value_parser = parse_parameter)]
    pub parameters: Vec<(String, String)>,
    /// Forbid reassociating floating-point reductions and contracting multiplications with additions
    #[arg(long)]
    pub strict_fp: bool,
    /// The host compiler's flags, after those of FFLAGS
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, help_heading = "Reading Fortran")]
    pub fflags: Vec<String>,
    /// Define a preprocessor macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]", help_heading = "Reading Fortran")]
    pub defines: Vec<String>,
    /// Search this directory for included files
    #[arg(short = 'I', value_name = "DIR", help_heading = "Reading Fortran")]
    pub include_dirs: Vec<PathBuf>,
    /// The source form [default: by the file's extension]
    #[arg(long, help_heading = "Reading Fortran")]
    pub form: Option<Form>,
    /// The same as --fflags="-fdefault-real-8 -fdefault-double-8"
    #[arg(long, help_heading = "Reading Fortran")]
    pub default_real_8: bool,
    /// The result of parsing the flags above and the environment.
    #[arg(skip)]
    pub options: OnceLock<Result<SourceOptions, crate::Error>>,
    /// The language to generate and run [default for running: that of the best device]
    #[arg(long, value_parser = build_target_parser(), ignore_case = true, help_heading = "Device")]
    pub target: Option<Target>,
    /// An id from `fortile devices`, gpu, cpu, or part of a name
    #[arg(long, help_heading = "Device")]
    pub device: Option<String>,
    #[command(flatten)]
    pub passes: PassOptions,
}

/// The data on which a kernel is checked or timed.
#[derive(Args)]
pub struct DataOptions {
    /// Real data for some or all of the arguments; the others are random
    #[arg(long, value_name = "IN.npz")]
    pub inputs: Option<PathBuf>,
    /// Seeds the choice of sizes and the random data
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

#[derive(Args)]
pub struct ExplainOptions {
    /// Also write a page with the source, the script, the generated code and a roofline plot
    #[arg(long, value_name = "FILE.html")]
    pub html: Option<PathBuf>,
    /// Do not run the kernel, and omit the roofline
    #[arg(long)]
    pub no_run: bool,
    /// Print only the script that the scheduler chose
    #[arg(long, conflicts_with = "html")]
    pub script_only: bool,
}

#[derive(Args)]
pub struct BuildOptions {
    /// The output directory for the library, its sources, its header and its modules
    #[arg(short = 'o', long = "output", value_name = "DIR")]
    pub output_directory: PathBuf,
    /// The library is libfortile_NAME.a [default: the name of the first file]
    #[arg(long)]
    pub name: Option<String>,
    /// Print directives for a Cargo build script in place of flags
    #[arg(long)]
    pub cargo: bool,
}

/// Reports on the lowering passes, for standard error.
#[derive(Args)]
pub struct PassOptions {
    /// Print the IR after these lowering passes to standard error
    #[arg(long, value_name = "PASS", value_delimiter = ',', value_parser = build_pass_parser(), help_heading = "Debugging")]
    pub dump_after: Vec<String>,
    /// Print the run time of each lowering pass to standard error
    #[arg(long, help_heading = "Debugging")]
    pub time_passes: bool,
}

fn build_pass_parser() -> clap::builder::PossibleValuesParser {
    clap::builder::PossibleValuesParser::new(crate::lower::list_pass_names().chain(["all"]))
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Form {
    Free,
    Fixed,
}

fn build_target_parser() -> impl clap::builder::TypedValueParser<Value = Target> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(Target::ALL.map(Target::name)).try_map(|name| name.parse::<Target>())
}

fn parse_parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DeviceClass {
    Gpu,
    /// A GPU with FP64 tensor cores and large local memory, such as the H100
    MatrixGpu,
    Cpu,
}
