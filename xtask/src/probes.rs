//! Building `guard-ebpf` into the object that the agent embeds.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::bpf_toolchain::BpfToolchain;
use crate::reproducible::{self, TARGET};
use crate::shell::{Run, cargo, root};

const OBJECT: &str = "guard-supervisor/probes.bpf.o";
const BUILD_DIR: &str = "target/ebpf";

pub fn update_object() -> Result<()> {
    let built = build()?;
    // Rewriting the same bytes would make cargo rebuild the agent.
    if committed().is_ok_and(|committed| committed == built) {
        eprintln!("{OBJECT} is up to date");
    } else {
        fs::write(root().join(OBJECT), &built).context(OBJECT)?;
        eprintln!("Wrote {OBJECT} ({} bytes)", built.len());
    }
    Ok(())
}

pub fn check_object() -> Result<()> {
    ensure!(
        committed()? == build()?,
        "{OBJECT} differs from its source: run `cargo xtask build-ebpf` and commit the result"
    );
    eprintln!("{OBJECT} equals its source");
    Ok(())
}

/// `cargo <subcommand>` on the probes, with their target, linker and flags.
pub fn cargo_on_probes(subcommand: &str) -> Result<Command> {
    let toolchain = BpfToolchain::ensure()?;
    let flags = [
        "--cfg=bpf_target_arch=\"x86_64\"",
        // The linker makes BTF out of the debug information.
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
    ];
    let mut command = cargo();
    command
        .current_dir(root().join("guard-ebpf"))
        .args([subcommand, "--release", "--target", TARGET])
        .args(["-Zbuild-std=core", "--target-dir"])
        .arg(root().join(BUILD_DIR))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", toolchain.linker)
        // The target has no prebuilt `core`, and building one is a nightly feature.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain.library);
    reproducible::wrap_rustc(&mut command)?;
    Ok(command)
}

fn committed() -> Result<Vec<u8>> {
    fs::read(root().join(OBJECT)).context(OBJECT)
}

fn build() -> Result<Vec<u8>> {
    cargo_on_probes("build")?.run()?;
    let object = root().join(format!("{BUILD_DIR}/{TARGET}/release/guard-ebpf"));
    fs::read(&object).with_context(|| object.display().to_string())
}
