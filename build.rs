//! Builds the static archive of the runtime, which the command embeds and writes beside each library.
//!
//! Cargo cannot yet depend on a static library as an artifact, so this runs Cargo again. The result is reduced to one
//! object that exports only the C ABI, and therefore links into any program, also one in Rust.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PROFILE_SETTINGS: [&str; 4] = ["lto=true", "codegen-units=1", "panic='abort'", "debug=false"];

fn main() -> Result<()> {
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    let archive = output_directory.join("fortile-runtime.a");
    if let Some(prebuilt) = get_path_variable("FORTILE_RUNTIME_ARCHIVE") {
        println!("cargo::rerun-if-changed={}", prebuilt.display());
        return Ok(std::fs::copy(prebuilt, archive).map(drop)?);
    }
    let target_directory = get_path_variable("FORTILE_RUNTIME_TARGET_DIR").unwrap_or(output_directory.join("target"));
    let (library, object) = (build_static_library(&target_directory)?, output_directory.join("fortile-runtime.o"));
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    run_command(
        Command::new(linker)
            .args(["-r", "-nostdlib", "-Wl,--force-group-allocation,-u,ft_call", "-o"])
            .args([&object, &library]),
    )?;
    let exports = ["--wildcard", "--keep-global-symbol=ft_*", "--keep-global-symbol=fortile_*"];
    let removals = ["--strip-unneeded", "--remove-section=.llvmbc", "--remove-section=.llvmcmd"];
    run_command(Command::new("objcopy").args(exports).args(removals).arg(&object))?;
    run_command(Command::new("ar").arg("rcsD").args([&archive, &object]))
}

fn get_path_variable(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn build_static_library(target_directory: &Path) -> Result<PathBuf> {
    let (package, target) = (PathBuf::from(env::var("DEP_FORTILE_RUNTIME_DIRECTORY")?), env::var("TARGET")?);
    for input in ["src", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", package.join(input).display());
    }
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["rustc", "--lib", "--crate-type=staticlib", "--features=c-abi", "--release", "--target", &target]);
    cargo.arg("--manifest-path").arg(package.join("Cargo.toml")).arg("--target-dir").arg(target_directory);
    cargo.args(PROFILE_SETTINGS.map(|setting| format!("--config=profile.release.{setting}")));
    // The archive goes to other machines, so neither Clippy nor flags such as `target-cpu` apply to it.
    run_command(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env("CARGO_ENCODED_RUSTFLAGS", ""))?;
    Ok(target_directory.join(target).join("release/libfortile_runtime.a"))
}

fn run_command(command: &mut Command) -> Result<()> {
    let status = command.status().map_err(|cause| format!("cannot run {command:?}: {cause}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} failed with {status}").into()) }
}
