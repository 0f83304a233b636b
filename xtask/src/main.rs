//! Development tasks, run as `cargo xtask <task>`.

mod bpf_toolchain;
mod probes;
mod reproducible;
mod shell;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Build, test and demo tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the probes into guard-agent/probes.bpf.o
    BuildEbpf {
        /// Write nothing, and fail unless the committed object equals the source
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    match perform() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform() -> Result<()> {
    if reproducible::invoked_as_wrapper() {
        return reproducible::exec_rustc();
    }
    match Task::parse() {
        Task::BuildEbpf { check: false } => probes::update_object(),
        Task::BuildEbpf { check: true } => probes::check_object(),
    }
}
