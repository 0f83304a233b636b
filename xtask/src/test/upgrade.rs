//! `cargo xtask test-upgrade`: from the last release to this build, under live sessions.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::fixtures::install_unless_current;
use crate::shell::{Run, cargo, root};

/// Version 0.1.0.
const RELEASED_COMMIT: &str = "4d4b499";

pub const TESTS: &str = "restart::survival::upgrade::";

pub fn run() -> Result<()> {
    let agent = released_agent()?;
    super::run_ignored(TESTS, &[("GUARD_RELEASED_AGENT", &agent)])
}

/// Built once, and then kept among the fixtures.
fn released_agent() -> Result<PathBuf> {
    let folder = install_unless_current(&format!("agent-{RELEASED_COMMIT}"), &[], build_into)?;
    Ok(folder.join("guard-agent"))
}

fn build_into(folder: &Path) -> Result<()> {
    // In a shared target folder, cargo would take that commit's crates for today's.
    let checkout = root().join("target/released");
    let (archive, target) = (checkout.join("source.tar"), checkout.join("target"));
    fs::create_dir_all(&checkout)?;
    Command::new("git")
        .args(["archive", RELEASED_COMMIT, "--output"])
        .arg(&archive)
        .current_dir(root())
        .run()
        .context("this task needs the git history back to the release")?;
    Command::new("tar")
        .arg("-xf")
        .arg(archive)
        .current_dir(&checkout)
        .run()?;
    cargo()
        .args(["build", "--locked", "--workspace", "--bin", "guard-agent"])
        // It judges only a few messages, so a quick build matters more.
        .arg("--config=profile.dev.package.guard-engine.opt-level=0")
        .arg("--target-dir")
        .arg(&target)
        .current_dir(&checkout)
        .run()?;
    fs::copy(target.join("debug/guard-agent"), folder.join("guard-agent"))?;
    Ok(fs::remove_dir_all(checkout)?)
}
