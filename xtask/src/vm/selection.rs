//! Which end-to-end tests run in the guest. Each must be worth its time on an emulated CPU.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::Run;

const HOST_TESTS: &str = "host::";

/// Parts of test names: one or two for each kernel feature. Each costs an emulated guest about 12 s.
const USUAL: &[&str] = &[
    HOST_TESTS,
    "adoption::a_named_server_s_pending",
    "adoption::a_request_that_is_half_sent",
    "bystanders::a_server_outside",
    "egress::a_list_binds",
    "egress::datagrams",
    "egress::neither_a_redirect",
    "first_frame::a_server_is_caught_behind",
    "hard_splices::a_seccomp_filter",
    "hard_splices::an_agent_in_a_pid_namespace",
    "http_tap::a_unix_socket",
    "landlock::in_any_kernel::a_server_keeps",
    "landlock::in_any_kernel::paths_are_resolved",
    "launch::a_denied_server_never_runs",
    "steering::a_named_server",
    "tap::nothing_is_stopped",
    "worker::a_killed_supervisor",
];

/// For `--all`: what exercises the probes, ptrace or cgroups in a way of its own.
const INCLUDED: &[&str] = &[
    HOST_TESTS,
    "adoption::",
    "bystanders::",
    "egress::",
    "first_frame::",
    "hard_splices::",
    "landlock::in_any_kernel",
    "launch::",
    "leaks::",
    "steering::a_named_server",
    "steering::a_port_is_steered",
    "steering::an_unnamed_server",
    "steering::each_caller",
    "tap::",
    "worker::",
];

/// Exceptions to [`INCLUDED`].
const LEFT_OUT: &[&str] = &[
    // The guest has no Node, Bun or Python.
    "adoption::a_node_server",
    "adoption::a_python_server",
    "adoption::an_idle_server_that_sounds_like_one",
    "http_tap::a_worker",
    "http_tap::an_official",
    "launch::a_package_is_denied",
    "tap::large_messages_between",
    // Too slow on an emulated CPU.
    "first_frame::an_allowed_opening",
    "leaks::a_thousand_sessions_spliced_at_exec",
    "leaks::a_thousand_tapped",
    "tap::a_frame_at_the_limit",
];

pub struct Selection {
    /// Tests that guard a cgroup of their own.
    pub scoped: Vec<String>,
    /// Tests that use `--host`.
    pub host: Vec<String>,
}

impl Selection {
    /// The tests that match `filters`, or the usual ones if there is no filter.
    pub fn new(test_binary: &Path, filters: &[String], wants_all: bool) -> Result<Self> {
        let listing = Command::new(test_binary).arg("--list").read()?;
        let all = listing.lines();
        let all: Vec<_> = all.filter_map(|it| it.strip_suffix(": test")).collect();
        let chosen = if filters.is_empty() {
            let left_out = matching(&all, LEFT_OUT)?;
            let (usual, wide) = (matching(&all, USUAL)?, matching(&all, INCLUDED)?);
            let mut included = if wants_all { wide } else { usual };
            included.retain(|name| !left_out.contains(name));
            included
        } else {
            matching(&all, filters)?
        };
        ensure!(!chosen.is_empty(), "no test is selected");
        let (host, scoped) = chosen
            .into_iter()
            .partition(|name| name.starts_with(HOST_TESTS));
        Ok(Self { scoped, host })
    }

    pub fn count(&self) -> usize {
        self.scoped.len() + self.host.len()
    }
}

/// A part that matches nothing is an error, so that renaming a test cannot quietly drop it.
fn matching(names: &[&str], parts: &[impl AsRef<str>]) -> Result<Vec<String>> {
    let parts = || parts.iter().map(AsRef::as_ref);
    for part in parts() {
        let is_used = names.iter().any(|name| name.contains(part));
        ensure!(is_used, "no end-to-end test has `{part}` in its name");
    }
    let matches = |name: &&&str| parts().any(|part| name.contains(part));
    Ok(names
        .iter()
        .filter(matches)
        .map(ToString::to_string)
        .collect())
}
