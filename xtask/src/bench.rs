//! `cargo xtask bench` and `soak`: builds the agent and the benchmark in the `dist` profile,
//! and runs the benchmark as root.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::privilege::as_root;
use crate::shell::{Run, build_executable, cargo};

pub fn run(task: &str, args: &[OsString]) -> Result<()> {
    let build = [
        "build",
        "--profile=dist",
        "--package",
        "guard-agent",
        "--package",
        "guard-bench",
    ];
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let mut bench = as_root(&build_executable(&build, "guard-bench")?);
    bench.arg(task).args(args);
    bench
        .arg("--agent")
        .arg(build_executable(&build, "guard-agent")?);
    bench
        .arg("--rustc")
        .arg(Path::new(&sysroot).join("bin/rustc"));
    for folder in dependencies()? {
        bench.arg("--corpus").arg(folder);
    }
    bench.replace_process()
}

/// The folders of the crates that the project depends on, which hold real code and prose.
fn dependencies() -> Result<Vec<OsString>> {
    let metadata = [
        "metadata",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ];
    let metadata: Value = serde_json::from_str(&cargo().args(metadata).read()?)?;
    let packages = metadata.get("packages").and_then(Value::as_array);
    let published = |package: &&Value| package.get("source").is_some_and(Value::is_string);
    let folder = |package: &Value| {
        Some(
            Path::new(package.get("manifest_path")?.as_str()?)
                .parent()?
                .into(),
        )
    };
    let packages = packages.context("cargo lists no packages")?.iter();
    Ok(packages.filter(published).filter_map(folder).collect())
}
