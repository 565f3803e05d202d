//! `build`.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::arguments::{BuildOptions, Source};
use super::output::{Printer, warn};
use crate::codegen::Library;
use crate::diag::{Error, ErrorKind, Result};
use crate::frontend::Program;
use crate::ir::{Kernel, Name};
use crate::lower::Plan;
use crate::offload::{self, Report};
use crate::runtime::{Device, InstalledLibrary, install};
use crate::script;

pub fn build(source: &Source, output: &BuildOptions, printer: Printer) -> Result<()> {
    let device = (source.target.is_none() || source.device.is_some()).then(|| source.device()).transpose()?;
    let target = device.as_ref().map(|device| device.target()).or(source.target).unwrap_or_default();
    let first_stem = source.files.iter().find_map(|file| file.file_stem()).unwrap_or_default().to_string_lossy();
    let mut request = offload::Request {
        library_name: output.name.as_deref().unwrap_or(&first_stem),
        target,
        procedure_names: source.kernel.as_ref().map(|names| names.split(',').map(str::trim).collect()),
        requires_parallelism: source.auto,
        scheduler: &|kernel| schedule_kernel(source, kernel, device.as_ref()),
        compiler_errors: vec![],
    };
    let inputs: Vec<PathBuf> = source.files.iter().chain(&source.script).cloned().collect();
    let (installed, report) = loop {
        let (library, report) = generate_library(source, &request)?;
        let error = match install(&library, &inputs, &output.output_directory) {
            Ok(installed) => break (installed, report),
            Err(error) => error,
        };
        let mut new_errors = library.find_rejected_procedures(&error.to_string());
        new_errors.retain(|(unit, _)| request.compiler_errors.iter().all(|(rejected_unit, _)| rejected_unit != unit));
        if new_errors.is_empty() || request.procedure_names.is_some() {
            return Err(attach_syntax_error(error, &report));
        }
        request.compiler_errors.extend(new_errors);
    };

    let names = report.list_offloaded_names();
    if names.is_empty() {
        warn(format!("{report}warning: nothing is offloaded; the library holds the original code"));
    } else {
        warn(format!("{report}built for {target}: {}", names.join(", ")));
        if !source.auto && !report.has_parallel_kernel() {
            warn("warning: no loop runs in parallel; add --auto or a script");
        }
    }
    let text = if output.cargo {
        installed.cargo_directives().join("\n")
    } else {
        format_shell_flags(&installed, &output.output_directory)
    };
    let [archive, flags_file] = [&installed.archive, &installed.flags_file].map(|path| path.to_string_lossy());
    let fields = json!({
        "procedures": names, "target": target.name(), "archive": archive, "flags": installed.flags(), "flags_file": flags_file,
        "selection": report.to_json(),
    });
    printer.report(text, &fields)
}

fn generate_library(source: &Source, request: &offload::Request) -> Result<(Library, Report)> {
    let mut load_request = source.request()?;
    // Input/output in a kernel sends the call to the original code.
    load_request.options.stops_at_io = true;
    if load_request.script_text()?.is_none() {
        load_request.options.recovers_from_syntax_errors = true;
        return offload::build_library(&Program::read_in_compile_order(&source.files, &load_request.options)?, request);
    }
    let load_named = |name: &&str| {
        (Name::from(*name), script::load(&script::Request { kernel: Some(name.to_string()), ..load_request.clone() }))
    };
    let kernels = match &request.procedure_names {
        Some(names) => names.iter().map(load_named).collect(),
        None => script::load_all(&load_request)?,
    };
    offload::build_scripted_library(kernels, request)
}

fn schedule_kernel(source: &Source, kernel: Kernel, device: Option<&Device>) -> Result<(Kernel, Plan)> {
    let kernel = source.specialize(kernel)?;
    // A value of `-p` may be meant for another kernel.
    let arguments = device.and_then(|device| source.collect_arguments(&kernel, None, device).ok()).unwrap_or_default();
    let schedule = source.choose_schedule(&kernel, device, &arguments)?;
    // A kernel that the device cannot run is rejected now, not at its first call.
    let check_limits = |device: &Device| match device.compile(&schedule.plan) {
        Err(error) if error.kind() == ErrorKind::Input => Err(error.with_kind(ErrorKind::Limit)),
        result => result.map(drop),
    };
    device.map(check_limits).transpose()?;
    Ok((schedule.kernel, schedule.plan))
}

/// A procedure that looks malformed stays on the host. If the library then fails to compile, the input is at fault.
fn attach_syntax_error(install_error: Error, report: &Report) -> Error {
    let syntax_error = report.list_syntax_errors().find(|_| install_error.message().contains("does not compile"));
    match syntax_error {
        Some(syntax_error) => syntax_error.clone().and(install_error),
        None => install_error,
    }
}

/// The flags for `$(fortile build ...)`, which splits them at blanks and takes no quotes. So they name the directory by
/// a relative path where the absolute one would be split.
fn format_shell_flags(installed: &InstalledLibrary, output_directory: &Path) -> String {
    let current_directory = std::env::current_dir().unwrap_or_default();
    let relative = Path::new(".").join(installed.directory.strip_prefix(current_directory).unwrap_or(output_directory));
    let find_path_where = |is_allowed: fn(char) -> bool| {
        [&installed.directory, &relative]
            .into_iter()
            .find(|path| path.to_str().is_some_and(|text| text.chars().all(is_allowed)))
    };
    let shell_safe_path = find_path_where(|character| {
        !character.is_ascii() || character.is_alphanumeric() || "/._-+,=@:%~".contains(character)
    });
    if let Some(directory) = shell_safe_path.or_else(|| find_path_where(|character| !character.is_ascii_whitespace())) {
        return installed.get_flags_for_directory(directory).join(" ");
    }
    let quoted = |word: &str| format!("'{}'", word.replace('\'', "'\\''"));
    let flags_file = quoted(&format!("@{}", installed.flags_file.display()));
    warn(format!(
        "warning: the flags are quoted for `eval` and make; in place of $(...), give the compiler {flags_file}"
    ));
    installed.flags().iter().map(|flag| quoted(flag)).collect::<Vec<_>>().join(" ")
}
