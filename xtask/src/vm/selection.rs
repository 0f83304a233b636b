//! Which end-to-end tests run in the guest. Each must be worth its time on an emulated CPU.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::test::list;

const HOST_TESTS: &str = "kernel::host::";

/// Parts of test names: one or two for each kernel feature. Each costs an emulated guest about 12 s.
const USUAL: &[&str] = &[
    HOST_TESTS,
    "kernel::adoption::a_named_server_s_pending",
    "kernel::adoption::a_request_that_is_half_sent",
    "kernel::bystanders::a_server_outside",
    "confinement::egress::a_list_binds",
    "confinement::egress::datagrams",
    "confinement::egress::neither_a_redirect",
    "kernel::first_frame::a_server_is_caught_behind",
    "kernel::first_frame::a_server_is_caught_on_any",
    "kernel::hard_splices::a_seccomp_filter",
    "kernel::hard_splices::an_agent_in_a_pid_namespace",
    "http::tap::a_unix_socket",
    "confinement::landlock::in_any_kernel::a_server_keeps",
    "confinement::landlock::in_any_kernel::paths_are_resolved",
    "confinement::landlock::in_any_kernel::refusals::each_refused",
    "confinement::landlock::in_any_kernel::refusals::signals",
    "kernel::launch::a_denied_server_never_runs",
    "http::steering::a_named_server",
    "kernel::registers::",
    "kernel::tap::nothing_is_stopped",
    "remote::kernel::",
    "restart::worker::a_killed_supervisor",
];

/// For `--all`: what exercises the probes, ptrace or cgroups in a way of its own.
const INCLUDED: &[&str] = &[
    HOST_TESTS,
    "kernel::adoption::",
    "kernel::bystanders::",
    "confinement::egress::",
    "kernel::first_frame::",
    "kernel::hard_splices::",
    "confinement::landlock::in_any_kernel",
    "kernel::launch::",
    "kernel::leaks::",
    "kernel::registers::",
    "http::steering::a_named_server",
    "http::steering::a_port_is_steered",
    "http::steering::an_unnamed_server",
    "http::steering::each_caller",
    "http::tap::",
    "kernel::tap::",
    "remote::kernel::",
    "restart::worker::",
];

/// Exceptions to [`INCLUDED`].
const LEFT_OUT: &[&str] = &[
    // The guest has no Node, Bun, Python or bash.
    "kernel::adoption::a_node_server",
    "kernel::adoption::busy_servers_that_are_stopped",
    "kernel::adoption::a_python_server",
    "kernel::adoption::an_idle_server_that_sounds_like_one",
    "http::tap::a_worker",
    "http::tap::an_official",
    "kernel::launch::a_package_is_denied",
    "kernel::launch::official_clients",
    "kernel::launch::the_agent_s_own_children",
    "kernel::tap::large_messages_between",
    // Too slow on an emulated CPU.
    "kernel::first_frame::an_allowed_opening",
    "kernel::leaks::a_thousand_sessions_spliced_at_exec",
    "kernel::leaks::a_thousand_tapped",
    "kernel::tap::a_frame_at_the_limit",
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
        let listing = list(test_binary, &[])?;
        let all: Vec<_> = listing.iter().map(String::as_str).collect();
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
