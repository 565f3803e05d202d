//! The `fortile` command: arguments in, reports out.

mod arguments;
mod build;
mod commands;
mod compiler_flags;
mod explain;
pub mod npz;
mod output;
mod passes;
mod source;
mod tune;
mod values;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arguments::{Command, CommandLine};
use clap::{CommandFactory, Parser};
use output::{Printer, print, warn};

use crate::diag::{Error, ErrorKind, Result};

/// Suffices for the deepest nesting that the documented limits allow. Only the pages in use take memory.
const STACK_BYTES: usize = 512 << 20;

pub fn main() -> ExitCode {
    let command_line = CommandLine::parse();
    // Past a limit on the size of files, a write then fails as on a full disk, and does not end the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::new(AtomicBool::new(false))).ok();
    let create_error = |message| Err(Error::new(ErrorKind::Environment, message));
    let result = match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || execute(command_line)) {
        Ok(worker) => {
            worker.join().unwrap_or_else(|_| create_error("this is a bug in fortile, not in your input".into()))
        }
        Err(cause) => create_error(format!("cannot start a thread: {cause}")),
    };
    result.unwrap_or_else(|error| {
        warn(&error);
        ExitCode::from(error.exit_code())
    })
}

fn execute(CommandLine { command, json }: CommandLine) -> Result<ExitCode> {
    let printer = Printer { json };
    match command {
        Command::Gen { source, loops } => commands::generate(&source, loops, printer),
        Command::Check { source, data } => return commands::check(&source, &data, printer),
        Command::Run { source, inputs, outputs } => commands::run(&source, inputs.as_deref(), &outputs, printer),
        Command::Bench { source, data, repetitions } => commands::bench(&source, &data, repetitions, printer),
        Command::Build { source, output } => {
            source.warn_about_ignored_directives().and_then(|()| build::build(&source, &output, printer))
        }
        Command::Explain { source, data, options } => explain::explain(&source, &data, &options, printer),
        Command::Tune { source, data, budget } => tune::tune(&source, &data, budget, printer),
        Command::Devices => commands::devices(printer),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut CommandLine::command(), "fortile", &mut script);
            print(String::from_utf8_lossy(&script))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
