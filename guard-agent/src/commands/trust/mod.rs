//! `guard-agent trust`: the administrator's consent to decrypt the remote hosts that the policy names.

mod changes;
mod environment;
mod install;
pub mod status;
mod store;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::ensure;
use guard_engine::{Policy, visible};
use guard_host::{policy_file::Loaded, state::StateDir};
use serde_json::json;

use self::{changes::Changes, status::Report};
use crate::cli::{Trust, TrustAction};

const REPORT_VERSION: u32 = 1;

pub fn run(options: &Trust) -> anyhow::Result<ExitCode> {
    let given = options.state.state_dir.as_deref();
    let load_policy = || {
        let state = StateDir::of_agent(given);
        Loaded::<Policy>::once(options.policy.path.as_deref(), Some(state))
    };
    let state = StateDir::for_supervisor(given);
    if let TrustAction::Status = options.action {
        return show_status(&state, load_policy(), options.json);
    }
    ensure!(
        nix::unistd::geteuid().is_root(),
        "changing the system's trust store needs root"
    );
    let mut changes = Changes::default();
    let outcome = match options.action {
        TrustAction::Install => {
            let policy = load_policy()?.policy;
            install::install(&state, &policy.hosts_to_inspect(), &mut changes)
                .and_then(|()| Report::of(state.path(), Some(&policy)))
        }
        _ => install::remove(&state, &mut changes).map(|()| Report::default()),
    };
    // What was changed before a failure is shown too.
    let shown = show_changes(&changes, outcome.as_ref().ok(), options.json);
    outcome?;
    shown?;
    Ok(ExitCode::SUCCESS)
}

/// A user who may not read the policy still sees which hosts are inspected.
fn show_status(
    state: &StateDir,
    policy: anyhow::Result<Loaded>,
    as_json: bool,
) -> anyhow::Result<ExitCode> {
    let loaded = policy.as_ref().ok();
    let mut report = Report::of(state.path(), loaded.map(|loaded| &*loaded.policy))?;
    if let Err(error) = &policy {
        let note = format!("the roots were not compared with the policy: {error:#}");
        report.other_notes.push(note);
    }
    let mut out = io::stdout().lock();
    if as_json {
        let (hosts, notes) = (&report.hosts, report.notes());
        let report = json!({"version": REPORT_VERSION, "hosts": hosts, "notes": notes});
        writeln!(out, "{report}")?;
    } else {
        report.write(&mut out)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// `after` is `None` if the command has failed.
fn show_changes(changes: &Changes, after: Option<&Report>, as_json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        let report = json!({
            "version": REPORT_VERSION,
            "ok": after.is_some(),
            "changes": changes.all(),
            "hosts": after.map(|report| &report.hosts),
            "notes": after.map(Report::notes),
        });
        return writeln!(out, "{report}");
    }
    for change in changes.all() {
        writeln!(out, "{}", visible(&change.to_string()))?;
    }
    let Some(report) = after else { return Ok(()) };
    if changes.all().is_empty() {
        writeln!(out, "nothing was changed")?;
    }
    report.write(&mut out)?;
    if !changes.all().is_empty() && !report.hosts.is_empty() {
        writeln!(
            out,
            "A client trusts a new root once its user has logged in again and restarted it."
        )?;
    }
    Ok(())
}
