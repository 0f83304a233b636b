//! Running other programs, and the folders they work in.

use std::env;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

/// The root of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// The per-user folder for tools that all checkouts share.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("guard-agent"))
}

/// The cargo that started this task, at the root of the checkout.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    command
}

/// Builds the binary of one workspace package and returns its path.
pub fn build_binary(package: &str) -> Result<PathBuf> {
    // With the whole workspace's features, so that the tasks share one build of each dependency.
    build_executable(&["build", "--workspace", "--bin", package], package)
}

/// Runs cargo with `args`, and returns the path of what it built for `target`.
pub fn build_executable(args: &[&str], target: &str) -> Result<PathBuf> {
    build_with(cargo().args(args), target)
}

/// Runs this cargo command, and returns the path of what it built for `target`.
pub fn build_with(cargo: &mut Command, target: &str) -> Result<PathBuf> {
    let messages = cargo
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| {
            message
                .pointer("/target/name")
                .is_some_and(|it| it == target)
        })
        .find_map(|message| Some(message.get("executable")?.as_str()?.into()))
        .with_context(|| format!("cargo built no binary for {target}"))
}

/// The key by which versions compare.
pub fn numbers_in(version: &str) -> Vec<u32> {
    let parts = version.split(|character: char| !character.is_ascii_digit());
    parts.filter_map(|part| part.parse().ok()).collect()
}

/// Ways to run a command whose errors name it.
pub trait Run {
    /// Runs to the end, and fails unless the command succeeds.
    fn run(&mut self) -> Result<()>;
    /// Like [`Run::run`], and returns the trimmed standard output.
    fn read(&mut self) -> Result<String>;
    /// Replaces this process, so it returns only on failure.
    fn replace_process(&mut self) -> Result<()>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdin(Stdio::inherit()).stdout(Stdio::inherit());
        self.read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| not_started(self, &error))?;
        let status = output.status;
        ensure!(status.success(), "`{}` failed: {status}", describe(self));
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    fn replace_process(&mut self) -> Result<()> {
        let error = self.exec();
        Err(not_started(self, &error))
    }
}

fn not_started(command: &Command, error: &std::io::Error) -> anyhow::Error {
    let program = command.get_program().display();
    match error.kind() {
        ErrorKind::NotFound => anyhow!("`{program}` is not installed, or not on PATH"),
        _ => anyhow!("cannot start `{program}`: {error}"),
    }
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}
