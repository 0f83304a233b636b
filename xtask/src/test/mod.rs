//! `cargo xtask test`: the tests of the workspace or of some areas, with all that they need.

mod failures;
mod needs;
pub mod upgrade;

use std::env;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::fixtures;
use crate::privilege::{as_root, can_get_root};
use crate::shell::{Run, build_binary, build_executable, cargo};

/// The one area that is not a folder of `tests/e2e`.
const ENGINE: &str = "engine";

/// Ignored tests that need a task of their own. `--full` runs all the other ignored ones.
const APART: [&str; 5] = [
    CLIENTS,
    CLUSTER,
    "ecosystem::package::",
    "kernel::host::",
    upgrade::TESTS,
];
const CLIENTS: &str = "ecosystem::clients::";
pub const CLUSTER: &str = "ecosystem::cluster::";

#[derive(clap::Args)]
pub struct Options {
    /// Add the slow tests, and use the long repetition counts and the large inputs
    #[arg(long)]
    full: bool,
    /// `engine`, a folder of tests/e2e such as `kernel`, or a longer start of a test's name such as
    /// `kernel::tap` [default: every test of the workspace]
    #[arg(value_name = "AREA")]
    areas: Vec<String>,
    /// Arguments for each test binary
    #[arg(last = true)]
    args: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    let Options { full, areas, args } = options;
    let mut test = cargo_test()?;
    test.envs(full.then_some(("GUARD_TEST_FULL", "1")));
    let mut args = args.clone();
    if *full {
        args.push("--include-ignored".into());
    }
    if areas.is_empty() {
        args.extend(APART.map(|tests| format!("--skip={tests}").into()));
        prepare(&mut test, &list(&end_to_end_binary()?, &args)?)?;
        return report(test.arg("--").args(args));
    }
    if areas == &[ENGINE] {
        return report(test.args(["--test", ENGINE, "--"]).args(args));
    }
    let mut names = list(&end_to_end_binary()?, &[])?;
    names.retain(|name| !APART.iter().any(|tests| name.starts_with(tests)));
    let names = select(&names, areas)?;
    prepare(&mut test, &names)?;
    test.args(["--test", "e2e", "--", "--exact"]);
    report(test.args(names).args(args))
}

/// The tests with real AI clients, which are too large a download for every run.
pub fn clients() -> Result<()> {
    fixtures::install_ai_clients()?;
    run_ignored(CLIENTS, &[])
}

/// Runs end-to-end tests that every other run leaves out.
fn run_ignored(area: &str, variables: &[(&str, &Path)]) -> Result<()> {
    let mut test = cargo_test()?;
    let names = select(&list(&end_to_end_binary()?, &[])?, &[area.into()])?;
    prepare(&mut test, &names)?;
    test.envs(variables.iter().copied());
    test.args(["--test", "e2e", "--", "--ignored", "--exact"]);
    report(test.args(names))
}

/// `--workspace` even for one target, so that every task shares one build of each dependency.
pub const BUILD_END_TO_END: &[&str] = &["test", "--no-run", "--workspace", "--test", "e2e"];

fn end_to_end_binary() -> Result<PathBuf> {
    build_executable(BUILD_END_TO_END, "e2e")
}

/// The names of the tests that `binary` would run with `args`.
pub fn list(binary: &Path, args: &[OsString]) -> Result<Vec<String>> {
    let listing = Command::new(binary).arg("--list").args(args).read()?;
    let names = listing.lines().filter_map(|it| it.strip_suffix(": test"));
    Ok(names.map(String::from).collect())
}

/// libtest's own filters match anywhere in a name, so `http` would bring in other areas' tests.
fn select(names: &[String], areas: &[String]) -> Result<Vec<String>> {
    for area in areas {
        if !names.iter().any(|name| name.starts_with(area)) {
            let mut known: Vec<_> = (names.iter().filter_map(|it| it.split("::").next())).collect();
            known.dedup();
            bail!(
                "no end-to-end test's name starts with `{area}`; name `{ENGINE}` alone, or any of {}",
                known.join(", ")
            );
        }
    }
    let is_chosen = |name: &&String| areas.iter().any(|area| name.starts_with(area));
    Ok(names.iter().filter(is_chosen).cloned().collect())
}

fn cargo_test() -> Result<Command> {
    // A JSON array of strings is valid TOML too.
    let runner = serde_json::json!([env::current_exe()?, "test-runner", "--"]);
    let mut test = cargo();
    test.args(["test", "--workspace", "--no-fail-fast", "--config"])
        .arg(format!("target.'cfg(unix)'.runner={runner}"));
    Ok(test)
}

/// Provides what these end-to-end tests need.
fn prepare(test: &mut Command, names: &[String]) -> Result<()> {
    needs::install_for(names)?;
    // Built here because the tests would otherwise run cargo as root.
    test.env("GUARD_MOCK_SERVER", build_binary("mock-server")?);
    Ok(())
}

/// Shows the tests' output, and then each failure again, because a CI log may keep only its end.
fn report(test: &mut Command) -> Result<()> {
    let mut child = test.stdout(Stdio::piped()).spawn()?;
    let output = BufReader::new(child.stdout.take().context("cargo has no output")?);
    let mut lines = Vec::new();
    for line in output.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        writeln!(io::stdout(), "{line}")?;
        lines.push(line);
    }
    let passed = child.wait()?.success();
    ensure!(passed, "the tests failed\n{}", failures::summary(&lines));
    Ok(())
}

/// Gives root to the end-to-end tests alone. Without it, they report what they cannot run.
pub fn start_binary(binary: &Path, args: &[OsString]) -> Result<()> {
    let name = binary.file_name().unwrap_or_default().to_string_lossy();
    let is_end_to_end = name.starts_with("e2e-");
    let mut command = if is_end_to_end && can_get_root() {
        as_root(binary)
    } else {
        Command::new(binary)
    };
    // They spend half of their time waiting for other processes.
    let is_set = |it: &OsString| it.to_string_lossy().starts_with("--test-threads");
    if is_end_to_end && !args.iter().any(is_set) && env::var_os("RUST_TEST_THREADS").is_none() {
        let cores = std::thread::available_parallelism()?.get();
        command.arg(format!("--test-threads={}", cores + 2));
    }
    command.args(args).replace_process()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_area_is_matched_only_at_the_start_of_a_name() {
        let names = ["http::tap::a", "restart::http::b"].map(String::from);
        assert_eq!(select(&names, &["http".into()]).unwrap(), ["http::tap::a"]);
        let complaint = select(&names, &["tap".into()]).unwrap_err().to_string();
        assert!(complaint.ends_with("any of http, restart"), "{complaint}");
    }
}
