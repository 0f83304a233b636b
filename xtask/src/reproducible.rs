//! A rustc wrapper that makes the probe object the same on every machine.
//!
//! Cargo derives `-C metadata`, and with it every symbol name, from the absolute path of any
//! package outside the workspace being built. For the probes those are `guard-common` and `core`.
//! No flag turns that off, so this program stands in for rustc and rewrites the argument.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::Run;

pub const TARGET: &str = "bpfel-unknown-none";

const MARKER: &str = "GUARD_XTASK_WRAPS_RUSTC";

/// Makes `cargo` call rustc through this program.
pub fn wrap_rustc(cargo: &mut Command) -> Result<()> {
    cargo.env("RUSTC_WRAPPER", env::current_exe()?);
    cargo.env(MARKER, "1");
    Ok(())
}

pub fn invoked_as_wrapper() -> bool {
    env::var_os(MARKER).is_some()
}

pub fn exec_rustc() -> Result<()> {
    let mut args = env::args_os().skip(1);
    let rustc = args.next().context("cargo named no compiler")?;
    let mut args: Vec<_> = args.collect();
    let compiles_a_crate = args.iter().any(is_metadata);
    if compiles_a_crate && args.iter().any(|arg| arg == TARGET) {
        let name = env::var("CARGO_PKG_NAME")?;
        let package = format!("{name}-{}", env::var("CARGO_PKG_VERSION")?);
        let folder = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
        // Behind a symlink, rustc sees its sources by one path and its working folder by the other.
        args = without_location(args, &package, &[folder.canonicalize()?, folder]);
    }
    Command::new(rustc).args(args).replace_process()
}

fn is_metadata(arg: &OsString) -> bool {
    arg.as_encoded_bytes().starts_with(b"metadata=")
}

/// Names the crate after its package alone, in symbols and in debug information.
fn without_location(mut args: Vec<OsString>, package: &str, folders: &[PathBuf]) -> Vec<OsString> {
    for arg in args.iter_mut().filter(|arg| is_metadata(arg)) {
        *arg = format!("metadata={package}").into();
    }
    for folder in folders {
        args.push(format!("--remap-path-prefix={}=/{package}", folder.display()).into());
    }
    args
}
