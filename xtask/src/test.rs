//! `cargo xtask test`: every test of the workspace, with all that they need.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::fixtures;
use crate::privilege::{as_root, can_get_root};
use crate::shell::{Run, build_binary, cargo};

pub fn all(full: bool, args: &[OsString]) -> Result<()> {
    fixtures::install_node_packages()?;
    fixtures::install_python_packages()?;
    fixtures::install_python_launchers()?;
    fixtures::install_conformance_suite()?;
    fixtures::install_prometheus()?;
    fixtures::install_grafana_schema()?;
    // Built here because the tests would otherwise run cargo as root.
    let mock_server = build_binary("mock-server")?;
    // A JSON array of strings is valid TOML too.
    let runner = serde_json::json!([env::current_exe()?, "test-runner", "--"]);
    cargo()
        .args(["test", "--workspace", "--no-fail-fast"])
        .arg("--config")
        .arg(format!("target.'cfg(unix)'.runner={runner}"))
        .arg("--")
        .args(args)
        .env("GUARD_MOCK_SERVER", mock_server)
        .envs(full.then_some(("GUARD_TEST_FULL", "1")))
        .run()
}

/// The tests with real AI clients, which are too large a download for every run.
pub fn clients() -> Result<()> {
    fixtures::install_ai_clients()?;
    all(false, &["--ignored".into(), "ecosystem::clients::".into()])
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
