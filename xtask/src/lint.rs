//! `cargo xtask lint`: formatting, layering and lints, with warnings denied.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::shell::{Run, cargo, root};
use crate::{fixtures, layers, probes};

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];
const SHELL_SCRIPTS: [&str; 10] = [
    ".ci/run",
    "deploy/debian/postinst",
    "deploy/debian/postrm",
    "deploy/debian/prerm",
    "deploy/tarball/install.sh",
    "deploy/tarball/uninstall.sh",
    "tests/fixtures/released/write.sh",
    "xtask/src/vm/cluster.sh",
    "xtask/src/vm/init.sh",
    "xtask/src/vm/package.sh",
];

pub fn all() -> Result<()> {
    formatting()?;
    layers::check()?;
    scripts()?;
    clippy()
}

fn formatting() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    for manifest in ["fuzz/Cargo.toml", "guard-ebpf/Cargo.toml"] {
        cargo()
            .args(["fmt", "--check", "--manifest-path", manifest])
            .run()?;
    }
    Ok(())
}

fn clippy() -> Result<()> {
    cargo()
        .args(["clippy", "--locked", "--workspace", "--all-targets"])
        .args(DENY_WARNINGS)
        .run()?;
    for arch in Arch::ALL {
        probes::cargo_on_probes("clippy", arch)?
            .arg("--locked")
            .args(DENY_WARNINGS)
            .run()?;
    }
    Ok(())
}

/// With the whole workspace's features, so that the macros are built only once.
pub fn cross(arch: Arch) -> Result<()> {
    let clippy = ["clippy", "--locked", "--workspace", "--bin", "guard-agent"];
    arch.cargo(&clippy)?.args(DENY_WARNINGS).run()
}

fn scripts() -> Result<()> {
    let linters = fixtures::install_linters()?;
    Command::new(linters.join("shellcheck"))
        .args(SHELL_SCRIPTS.map(|script| root().join(script)))
        .run()?;
    Command::new(linters.join("kubernetes-validate"))
        .args(["--strict", "--quiet"])
        .arg(root().join("deploy/kubernetes/guard-agent.yaml"))
        .run()?;
    for task in [["check", "--no-fix"], ["format", "--check"]] {
        Command::new(linters.join("ruff"))
            .args(task)
            .args(["--quiet", "--no-cache"])
            .arg(fixtures::source_dir())
            .run()?;
    }
    for folder in ["", "conformance", "grafana", "remote"] {
        for entry in fs::read_dir(fixtures::source_dir().join(folder))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "mjs") {
                let checked = Command::new("node").arg("--check").arg(&path).run();
                checked.with_context(|| format!("checking {}", path.display()))?;
            }
        }
    }
    Ok(())
}
