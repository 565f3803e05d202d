//! Compiles the original source with gfortran and runs it in a child process.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::data::Values;
use super::driver::{BLAS_STUBS, Driver, encode_bounds, generate_driver};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Composition, HostCompiler, Interface, Name, SourceForm};
use crate::runtime::{HostArray, ScratchDirectory};

/// Optimizes, but preserves every rounding of the source. The vectorizer of GCC 12 can drop one.
const FLAGS: &str = "-O2 -fno-tree-vectorize -ffp-contract=off -fwrapv -fno-aggressive-loop-optimizations -w \
                     -std=legacy -fallow-invalid-boz -fno-range-check -fdollar-ok \
                     -ffree-line-length-none -ffunction-sections";
const KIND_FLAG_PREFIXES: [&str; 3] = ["-fdefault-", "-finteger-", "-freal-"];
/// The driver's `main` overrides the user's, and symbols that the procedure never calls may be undefined.
const LINK_FLAGS: [&str; 2] =
    ["-no-pie", "-Wl,--allow-multiple-definition,--gc-sections,--unresolved-symbols=ignore-in-object-files"];

/// The lower bound and extent of each axis of each argument.
pub type Axes = FxHashMap<Name, Vec<(i64, usize)>>;

/// The duration and floating-point status of a reference run.
#[derive(Clone, Copy, Default)]
pub struct RunStatistics {
    pub seconds: f64,
    /// Whether the IEEE invalid flag was raised: an operation produced or compared a NaN.
    pub raised_invalid: bool,
}

impl RunStatistics {
    fn merge(self, next: Self) -> Self {
        Self { seconds: self.seconds + next.seconds, raised_invalid: self.raised_invalid || next.raised_invalid }
    }
}

pub enum CompiledSource {
    Call { directory: ScratchDirectory, driver: Driver },
    Sequence(Vec<CompiledSource>),
    Batch { call: Box<CompiledSource>, count: Name, varying: Vec<Name> },
}

/// The compiler of the reference, and its description, as in `gfortran 12.2.0`. That is the host compiler if it is a
/// gfortran, and else the one on the path.
pub fn find_compiler(interface: &Interface) -> Option<(HostCompiler, String)> {
    let host_compiler = interface.list_calls().first().map(|call| call.options.compiler.clone());
    host_compiler.into_iter().chain([HostCompiler::default()]).find_map(|compiler| {
        let output =
            compiler.create_command().arg("-dumpfullversion").output().ok().filter(|result| result.status.success())?;
        Some((compiler, format!("gfortran {}", String::from_utf8_lossy(&output.stdout).trim())))
    })
}

impl CompiledSource {
    /// The error says why gfortran cannot be the reference.
    pub fn compile(
        interface: &Interface,
        compiler: &HostCompiler,
        is_argument: &dyn Fn(&Name) -> bool,
    ) -> Result<Self, String> {
        let compile = |part| Self::compile(part, compiler, is_argument);
        match &interface.composition {
            Some(_) if let Some(saved) = interface.list_saved_leaves().first() => {
                Err(format!("its calls share the saved variable `{}`", saved.name))
            }
            Some(Composition::Sequence(parts)) => {
                Ok(Self::Sequence(parts.iter().map(compile).collect::<Result<_, _>>()?))
            }
            Some(Composition::Batch { call, count, varying }) => {
                Ok(Self::Batch { call: compile(call)?.into(), count: count.clone(), varying: varying.clone() })
            }
            None => {
                let driver = generate_driver(interface)?;
                if let Some(name) = driver.variables.iter().find(|name| !is_argument(name)) {
                    return Err(format!("`{name}` is no longer an argument"));
                }
                let directory =
                    build_executable(interface, compiler, &driver.text).map_err(|cause| cause.to_string())?;
                Ok(Self::Call { directory, driver })
            }
        }
    }

    /// Makes the calls on `values`, in place.
    pub fn run(&self, values: &mut Values, axes: &Axes, timeout: Option<Duration>) -> Result<RunStatistics> {
        match self {
            Self::Sequence(parts) => parts
                .iter()
                .try_fold(RunStatistics::default(), |total, part| Ok(total.merge(part.run(values, axes, timeout)?))),
            Self::Call { directory, driver } => run_executable(directory.path(), driver, values, axes, timeout)
                .unwrap_or_else(|cause| {
                    Err(Error::new(ErrorKind::Environment, format!("cannot run the reference: {cause}")))
                }),
            Self::Batch { call, count, varying } => {
                let count = values[count].get(0).as_int().max(0) as usize;
                let mut batched_arrays: Vec<HostArray> = varying.iter().map(|name| values[name].clone()).collect();
                let mut axes = axes.clone();
                axes.iter_mut().filter(|(name, _)| varying.contains(name)).for_each(|(_, axes)| drop(axes.drain(..1)));
                let mut statistics = RunStatistics::default();
                for item_index in 0..count {
                    for (name, batched_array) in varying.iter().zip(&batched_arrays) {
                        values[name] =
                            HostArray::from_fn(batched_array.ty(), &[batched_array.len() / count], |index| {
                                batched_array.get(index * count + item_index)
                            })?;
                    }
                    statistics = statistics.merge(call.run(values, &axes, timeout)?);
                    for (name, batched_array) in varying.iter().zip(&mut batched_arrays) {
                        values[name]
                            .values()
                            .enumerate()
                            .for_each(|(index, value)| batched_array.set(index * count + item_index, value));
                    }
                }
                values.extend(varying.iter().cloned().zip(batched_arrays));
                Ok(statistics)
            }
        }
    }
}

fn build_executable(interface: &Interface, compiler: &HostCompiler, driver: &str) -> io::Result<ScratchDirectory> {
    let directory = ScratchDirectory::new()?;
    let options = &interface.options;
    let gfortran = |remaps_kinds: bool| {
        let is_kind_flag = |flag: &str| KIND_FLAG_PREFIXES.iter().any(|prefix| flag.starts_with(prefix));
        let mut command = compiler.create_command();
        command.current_dir(directory.path()).args(FLAGS.split(' '));
        command.args(options.dialect.flags.iter().filter(|flag| remaps_kinds || !is_kind_flag(flag)));
        command
    };
    let mut objects = vec![];
    for (source_index, source) in interface.sources.iter().enumerate() {
        let source_path = std::path::absolute(Path::new(".").join(source.name()))?;
        let mut command = gfortran(true);
        command.arg(if options.get_source_form(source.name()) == SourceForm::Fixed {
            "-ffixed-form"
        } else {
            "-ffree-form"
        });
        command.arg(if options.needs_preprocessing(source) { "-cpp" } else { "-nocpp" });
        command.args(["-c", "-o", &format!("source{source_index}.o"), "-x", "f95"]);
        if fs::read(&source_path).is_ok_and(|bytes| bytes == source.text().as_bytes()) {
            command.arg(&source_path);
        } else {
            // A script has changed the text, or it is not on disk.
            let copy = format!("source{source_index}.txt");
            fs::write(directory.path().join(&copy), source.text())?;
            command.arg(copy).arg("-I").args(source_path.parent());
        }
        command.args(options.format_preprocessor_flags());
        run_compiler(&mut command, source.name())?;
        objects.push(format!("source{source_index}.o"));
    }
    fs::write(directory.path().join("driver.f90"), driver)?;
    fs::write(directory.path().join("blas_stubs.f90"), BLAS_STUBS)?;
    run_compiler(gfortran(true).args(["-O0", "-c", "blas_stubs.f90"]), "the BLAS stubs")?;
    // The driver declares the kinds that result from the flags, so it must not remap them again.
    let mut command = gfortran(false);
    command.args(["-O0", "driver.f90"]).args(objects).args(["blas_stubs.o", "-o", "reference"]).args(LINK_FLAGS);
    run_compiler(&mut command, &format!("a call of `{}`", interface.procedure))?;
    Ok(directory)
}

fn run_compiler(command: &mut Command, subject: &str) -> io::Result<()> {
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output()?;
    if output.status.success() {
        return Ok(());
    }
    let log = String::from_utf8_lossy(&output.stderr);
    let cause = log.lines().find(|line| line.to_lowercase().contains("error")).unwrap_or_default();
    Err(io::Error::other(format!("gfortran refuses {subject}: {cause}")))
}

/// The inner error says that the Fortran code itself failed on these values.
fn run_executable(
    directory: &Path,
    Driver { variables, strings, .. }: &Driver,
    values: &mut Values,
    axes: &Axes,
    timeout: Option<Duration>,
) -> io::Result<Result<RunStatistics>> {
    let declared_bytes =
        |name, array: &HostArray| axes[name].iter().map(|(_, extent)| extent).product::<usize>() * array.ty().bytes();
    let mut input = BufWriter::new(File::create(directory.join("in.bin"))?);
    for name in variables {
        input.write_all(&encode_bounds(axes[name].iter().copied()).collect::<Vec<_>>())?;
    }
    for name in variables {
        let array = &values[name];
        io::copy(&mut array.bytes().chain(io::repeat(0)).take(declared_bytes(name, array) as u64), &mut input)?;
    }
    for string in strings {
        let text = string.decode_text(|name| values.get(name)?.values().next());
        input.write_all(&[&(text.len() as u32).to_ne_bytes(), &text[..]].concat())?;
    }
    input.flush()?;

    let (log, results) = (directory.join("log"), directory.join("out.bin"));
    fs::remove_file(&results).ok();
    let mut command = Command::new(directory.join("reference"));
    command.current_dir(directory).env("GFORTRAN_ERROR_BACKTRACE", "0");
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
    // The CPU limit terminates a hung child even if this process is killed first.
    let seconds = timeout.map(|timeout| timeout.as_secs() + 2);
    if seconds.is_some() {
        prlimit(Some(Pid::from_child(&child)), Resource::Cpu, Rlimit { current: seconds, maximum: seconds }).ok();
    }
    let start_time = Instant::now();
    let status = loop {
        match (child.try_wait()?, timeout) {
            (Some(status), _) => break status,
            (None, None) => break child.wait()?,
            (None, Some(timeout)) if start_time.elapsed() > timeout => {
                child.kill()?;
                child.wait()?;
                return Ok(Err(Error::new(
                    ErrorKind::Input,
                    format!("the reference does not end within {} s", timeout.as_secs()),
                )));
            }
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
    };
    let stderr_text =
        String::from_utf8_lossy(&fs::read(log)?).split_whitespace().take(30).collect::<Vec<_>>().join(" ");
    if !status.success() || !results.exists() {
        return Ok(Err(Error::new(
            ErrorKind::Input,
            format!("the reference stops ({status}) {stderr_text}").trim_end(),
        )));
    } else if !stderr_text.is_empty() {
        return Ok(Err(Error::new(ErrorKind::Input, format!("the reference reports an error: {stderr_text}"))));
    }

    let (mut output, mut seconds, mut flag) = (File::open(results)?, [0; 8], [0; 4]);
    output.read_exact(&mut seconds)?;
    output.read_exact(&mut flag)?;
    for name in variables {
        let array = &mut values[name];
        let declared = declared_bytes(name, array);
        let stored_bytes = declared.min(array.bytes().len());
        output.read_exact(&mut array.bytes_mut()[..stored_bytes])?;
        io::copy(&mut (&mut output).take((declared - stored_bytes) as u64), &mut io::sink())?;
    }
    Ok(Ok(RunStatistics { seconds: f64::from_ne_bytes(seconds), raised_invalid: flag != [0; 4] }))
}
