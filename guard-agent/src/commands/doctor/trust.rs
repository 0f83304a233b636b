//! Whether each remote host that the policy names has a root that works.

use guard_engine::{Policy, Untrusted};
use guard_host::state::StateDir;

use super::Check;
use crate::{
    cli::Doctor,
    commands::trust::status::{Report, State},
};

const NAME: &str = "trust";
const INSTALL: &str = "sudo guard-agent trust install";

pub fn check(options: &Doctor, policy: Option<&Policy>) -> Check {
    let state = StateDir::of_agent(options.state.state_dir.as_deref());
    let report = match Report::of(state.path(), policy) {
        Ok(report) => report,
        Err(error) if super::setup::is_denied(&error) => {
            return Check::skipped(NAME, error.context("it needs root"));
        }
        Err(error) => {
            return Check::failed(
                NAME,
                error,
                "sudo guard-agent trust remove, and install again",
            );
        }
    };
    let refuses = policy.is_some_and(|policy| policy.untrusted() == Untrusted::Refuse);
    let fails = |state| state == State::Broken || (state == State::Missing && refuses);
    let problems = (report.hosts.iter())
        .filter_map(|status| Some(format!("{}: {}", status.host, status.problem?)));
    let problems = Vec::from_iter(problems).join("; ");
    let hosts = Vec::from_iter(report.hosts.iter().map(|status| status.host.as_str()));
    if report.hosts.iter().any(|status| fails(status.state)) {
        Check::failed(NAME, problems, INSTALL)
    } else if !problems.is_empty() {
        Check::warning(NAME, problems, INSTALL)
    } else if let Some(note) = report.variable_problems.first() {
        Check::warning(NAME, note, "`guard-agent trust status` lists each variable")
    } else if hosts.is_empty() {
        Check::ok(NAME, "no remote host is inspected")
    } else {
        Check::ok(NAME, format!("inspected: {}", hosts.join(", ")))
    }
}
