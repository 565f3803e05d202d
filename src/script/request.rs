//! Loads kernels from Fortran files, scripts and options.

use std::path::PathBuf;

use super::blocks::{SeparatedSource, separate_script};
use super::context::Context;
use super::python::Code;
use super::session::get_parent_directory;
use super::unit::Unit;
use crate::diag::{Error, ErrorKind, Result, SourceFile};
use crate::frontend::{Program, read_source};
use crate::ir::{Kernel, Name, SourceOptions};

/// The files and flags that determine one kernel.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The Fortran files. At most one may contain a `!$loopy` block.
    pub files: Vec<PathBuf>,
    /// The preprocessor and source form options.
    pub options: SourceOptions,
    /// An external script, which runs instead of any `!$loopy` block.
    pub script: Option<PathBuf>,
    /// The procedure to load. By default the script's `RESULT`, or else the only root of the call graph.
    pub kernel: Option<String>,
    /// The names and values from `-p`. A script sees each as a variable: a number, a Boolean or a string.
    pub parameters: Vec<(String, String)>,
    /// Forbids the reassociation of floating-point reductions, including by the script's steps.
    pub strict_fp: bool,
}

impl Request {
    /// Returns the script that `load` runs, if any.
    pub(crate) fn script_text(&self) -> Result<Option<String>> {
        if let Some(script) = &self.script {
            return Ok(Some(read_source(script)?.text().into()));
        }
        let script = |path| Ok(separate_script(&read_source(path)?, &self.options)?.script.map(Code::into_text));
        self.files.iter().find_map(|path| script(path).transpose()).transpose()
    }
}

/// Reads the files, runs their script if there is one, and returns the chosen kernel.
pub fn load(request: &Request) -> Result<Kernel> {
    select_kernel(&load_unit(request)?, request.kernel.as_deref())
}

/// Like `load`, for every kernel of `RESULT` or every root procedure. Each kernel may fail independently.
pub fn load_all(request: &Request) -> Result<Vec<(Name, Result<Kernel>)>> {
    Ok(load_unit(request)?.each_kernel().map(|(name, kernel)| (name, kernel.and_then(check_declarations))).collect())
}

fn load_unit(request: &Request) -> Result<Unit> {
    let (mut sources, mut scripts) = (vec![], vec![]);
    for path in &request.files {
        let SeparatedSource { fortran, script } = separate_script(&read_source(path)?, &request.options)?;
        scripts.extend(script.map(|code| (sources.len(), code)));
        sources.push(fortran);
    }
    let kernel_name = request.kernel.as_deref();
    let untransformed = || {
        Program::from_sources(sources.clone(), &request.options)
            .map(|program| Unit::of_program(program, kernel_name, request.strict_fp))
    };
    let external_script = request.script.as_ref().map(read_source).transpose()?;
    let (script_file_index, code) = match (&external_script, &scripts[..]) {
        (Some(file), _) => (0, Code::of_file(file)),
        (None, []) => return untransformed(),
        (None, [_]) => scripts.remove(0),
        (None, [(_, first), (_, second), ..]) => {
            let error = Error::new(ErrorKind::Input, "two of the files contain a script");
            return Err(error.at(&first.end()).at(&second.end()).note("keep one, or give another with --script"));
        }
    };
    let mut others = sources.clone();
    let source = (script_file_index < others.len()).then(|| others.remove(script_file_index));
    let module_directories = external_script.iter().chain(&source).map(|file| get_parent_directory(file)).collect();
    let options = request.options.clone();
    let context = Context {
        source,
        others,
        options,
        module_directories,
        kernel: kernel_name,
        parameters: &request.parameters,
        strict_fp: request.strict_fp,
    };
    let result = context.run(vec![code], "RESULT", None)?;
    match kernel_name.map(|name| result.member(name)) {
        Some(Err(missing_error)) => untransformed().or(Err(missing_error)),
        _ => Ok(result),
    }
}

fn select_kernel(unit: &Unit, name: Option<&str>) -> Result<Kernel> {
    check_declarations(name.map_or_else(|| unit.kernel(), |name| unit.member(name)?.kernel())?)
}

/// Rejects a kernel with an undeclared name that the script did not fix to a value.
fn check_declarations(kernel: Kernel) -> Result<Kernel> {
    let mut undeclared =
        kernel.interface.iter().flat_map(|interface| interface.list_calls()).flat_map(|call| &call.open_parameters);
    if let Some((name, span)) = undeclared.find(|(name, _)| kernel.variables.contains_key(name)) {
        let error = Error::new(ErrorKind::Syntax, format!("`{name}` is not declared")).at(span);
        return Err(error.note("declare it, or give it a value with lp.fix_parameters"));
    }
    Ok(kernel)
}

/// Runs the `!$loopy` blocks of a Fortran source after `pre_transform_code`, and returns the kernels in `RESULT`.
/// `filename` names the source in messages and determines its source form. Helper modules are imported from its
/// directory.
///
/// ```
/// let source = "
///     subroutine twice(a, n)
///       real a(n)
///       do i = 1, n
///         a(i) = 2*a(i)
///       end do
///     end
///     !$loopy begin
///     ! RESULT = lp.split_iname(lp.parse_fortran(SOURCE), 'i', width)
///     !$loopy end";
/// let kernels = fortile::script::parse_transformed_fortran(source, "twice.f90", "width = 64")?;
/// assert!(kernels[0].inames().contains("i_inner"));
/// # Ok::<(), fortile::Error>(())
/// ```
pub fn parse_transformed_fortran(source: &str, filename: &str, pre_transform_code: &str) -> Result<Vec<Kernel>> {
    let file = SourceFile::new(filename, source.trim_start_matches('\u{feff}'));
    let SeparatedSource { fortran, script } = separate_script(&file, &SourceOptions::default())?;
    let script = script.ok_or_else(|| Error::new(ErrorKind::Script, format!("{filename} has no `!$loopy` block")))?;
    let prelude = Code::of_file(&SourceFile::new("<pre_transform_code>", pre_transform_code));
    let context = Context {
        module_directories: vec![get_parent_directory(&fortran)],
        source: Some(fortran),
        ..Context::default()
    };
    context.run(vec![prelude, script], "RESULT", None)?.kernels()?.into_iter().map(check_declarations).collect()
}

impl Kernel {
    /// Translates the only root procedure of the free-form `source`, without running any embedded script.
    pub fn from_fortran(source: &str) -> Result<Kernel> {
        Unit::of_program(Program::parse(source, "<source>", &SourceOptions::default())?, None, false).kernel()
    }
}
