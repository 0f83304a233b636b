//! Building `guard-ebpf` into the objects that the agent embeds, one for each CPU.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::reproducible::{self, TARGET};
use crate::shell::{Run, cargo, root};
use crate::{bpf_linker, btf_order, standard_library};

const BUILD_DIR: &str = "target/ebpf";

pub fn update_objects() -> Result<()> {
    for arch in Arch::ALL {
        let (object, built) = (object(arch), build(arch)?);
        // Rewriting the same bytes would make cargo rebuild the agent.
        if committed(&object).is_ok_and(|committed| committed == built) {
            eprintln!("{object} is up to date");
        } else {
            fs::write(root().join(&object), &built).context(object.clone())?;
            eprintln!("Wrote {object} ({} bytes)", built.len());
        }
    }
    Ok(())
}

pub fn check_objects() -> Result<()> {
    for arch in Arch::ALL {
        let object = object(arch);
        ensure!(
            committed(&object)? == build(arch)?,
            "{object} differs from its source: run `cargo xtask build-ebpf` and commit the result"
        );
        eprintln!("{object} equals its source");
    }
    Ok(())
}

/// `cargo <subcommand>` on the probes, with their target, linker and flags.
pub fn cargo_on_probes(subcommand: &str, arch: Arch) -> Result<Command> {
    let flags = [
        // It picks bindings of which the probes use none that differ, so both objects share a build.
        "--cfg=bpf_target_arch=\"x86_64\"",
        // The linker makes BTF out of the debug information.
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
    ];
    let mut command = cargo();
    command
        .current_dir(root().join("guard-ebpf"))
        .args([subcommand, "--release", "--target", TARGET])
        .args((arch == Arch::Arm64).then_some("--features=aarch64"))
        .arg("--target-dir")
        .arg(root().join(BUILD_DIR))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_INCREMENTAL", "0")
        .env(
            "CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER",
            bpf_linker::provide()?,
        );
    standard_library::build_from_source(&mut command, "core")?;
    reproducible::wrap_rustc(&mut command)?;
    Ok(command)
}

fn object(arch: Arch) -> String {
    format!("guard-supervisor/probes.{}.bpf.o", arch.name())
}

fn committed(object: &str) -> Result<Vec<u8>> {
    fs::read(root().join(object)).with_context(|| object.to_owned())
}

fn build(arch: Arch) -> Result<Vec<u8>> {
    cargo_on_probes("build", arch)?.run()?;
    let object = root().join(format!("{BUILD_DIR}/{TARGET}/release/guard-ebpf"));
    let mut bytes = fs::read(&object).with_context(|| object.display().to_string())?;
    btf_order::sort_forward_declarations(&mut bytes)?;
    Ok(bytes)
}
