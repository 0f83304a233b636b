//! `guard-agent doctor`: tries what the agent needs, and leaves nothing behind.

mod check;
mod host;
mod kernel;
mod sandboxes;
mod setup;
mod splice;
pub mod stand_in;
mod trust;
mod upstreams;

use std::{
    io::{self, Write},
    process::ExitCode,
    rc::Rc,
};

use check::{Check, Status};
use guard_host::{policy_file::Loaded, state::pins_in_memory};
use guard_worker::session::SharedState;
use serde_json::json;

use crate::cli::Doctor;

const REPORT_VERSION: u32 = 1;

pub fn run(options: &Doctor) -> anyhow::Result<ExitCode> {
    let mut checks = host::checks();
    checks.extend(kernel::checks());
    checks.extend(sandboxes::checks());
    let (policy_checks, policy) = setup::policy(options);
    checks.extend(policy_checks);
    checks.extend([
        setup::state(options),
        setup::account(),
        setup::agent(options),
        trust::check(options, policy.as_ref().map(|loaded| &*loaded.policy)),
    ]);
    if let Some(policy) = policy {
        checks.extend(upstreams::checks(policy, options.upstream_timeout)?);
    }
    let is_healthy = checks.iter().all(|it| it.status != Status::Failed);
    let mut out = io::stdout().lock();
    let written = match options.json {
        true => {
            let report = json!({"version": REPORT_VERSION, "ok": is_healthy, "checks": checks});
            writeln!(out, "{report}")
        }
        false => check::write(&mut out, &checks),
    };
    // The status must say that a check failed, even if nobody reads the report.
    if !is_healthy {
        return Ok(ExitCode::FAILURE);
    }
    written?;
    Ok(ExitCode::SUCCESS)
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// The state of a session that keeps no receipts, and its pins only in memory.
fn forgetful(policy: Loaded) -> anyhow::Result<Rc<SharedState>> {
    SharedState::new(
        policy,
        pins_in_memory()?,
        guard_host::state::tag_key::random()?,
        None,
    )
}
