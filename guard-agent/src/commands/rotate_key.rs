//! `guard-agent rotate-key`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use guard_host::{receipts, state::StateDir};

use crate::cli::RotateKey;

pub fn run(options: &RotateKey) -> anyhow::Result<ExitCode> {
    let state = StateDir::of_caller(options.state.state_dir.as_deref())?;
    let id = receipts::rotate_key(&state, super::caller())?;
    if options.json {
        writeln!(
            io::stdout(),
            "{}",
            serde_json::json!({"version": 1, "kid": id})
        )?;
    } else {
        writeln!(
            io::stdout(),
            "Receipts are now signed by {id}. Older ones need the signing-*.pub files too."
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
