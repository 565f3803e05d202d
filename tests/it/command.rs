//! Runs the `fortile` binary in a temporary directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub const FORTILE: &str = env!("CARGO_BIN_EXE_fortile");

pub struct TestDirectory(TempDir);

#[derive(Debug)]
pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl TestDirectory {
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let directory = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| std::fs::write(directory.path(name), text).unwrap());
        directory
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command that runs `program` with the arguments in `line`, and with a private cache and tuning profile.
    pub fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).args(line.split_whitespace());
        command.env("FORTILE_CACHE_DIR", self.path("cache")).env("FORTILE_PROFILE", self.path("profile.json"));
        command
    }

    pub fn run_fortile(&self, line: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.command(FORTILE, line))
    }

    /// Runs shell commands with `fortile` on the path, and stops at the first that fails.
    pub fn run_shell(&self, script: &str) -> CommandOutput {
        let path = format!("{}:{}", Path::new(FORTILE).parent().unwrap().display(), std::env::var("PATH").unwrap());
        CommandOutput::from_command(self.command("bash", "-ec").arg(script).env("PATH", path))
    }

    /// Runs Python statements that see numpy as `np`.
    pub fn run_numpy(&self, statements: &str) {
        let run = |python, code: &str| {
            CommandOutput::from_command(self.command(python, "-c").arg(format!("import numpy as np\n{code}")))
        };
        let python = if run("python3", "").status == 0 { "python3" } else { "/usr/bin/python3" };
        run(python, statements).assert_status(0);
    }
}

impl CommandOutput {
    pub fn from_command(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn assert_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr contains `text`.
    #[track_caller]
    pub fn assert_output_contains(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn parse_json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in\n{}", self.stdout))
    }
}
