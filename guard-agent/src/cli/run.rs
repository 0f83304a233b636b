//! The flags of `run`.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf};

use clap::{ArgGroup, Args};

use super::{PolicyFlag, StateFlag, address};

/// The options of `run`.
#[derive(Args)]
#[command(group(ArgGroup::new("scope").required(true).args(["host", "cgroup", "command"])))]
pub struct Run {
    /// Guard every process on the host
    #[arg(long)]
    pub host: bool,
    /// Guard this cgroup and those below it
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Start this command in a new cgroup, guard its descendants and exit with its status
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub policy: PolicyFlag,
    #[command(flatten)]
    pub state: StateFlag,
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9747]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub metrics: Option<SocketAddr>,
    /// The size of the kernel's buffer for observed sessions, rounded up to a power of two
    #[arg(long, value_name = "MIB", default_value_t = 128)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub tap_buffer: u32,
    /// Where each user's own policy is, with {home}, {user} or {uid} for theirs
    #[arg(long, value_name = "PATTERN", value_parser = user_pattern)]
    #[arg(default_value = "{home}/.config/guard-agent/policy.yaml")]
    pub user_policy: String,
    /// Guard only the servers that the policy names, and probe syscalls only while one needs it
    #[arg(long)]
    pub named_only: bool,
    /// Take over the sessions of the agent that guards this scope from this state directory
    #[arg(long, conflicts_with = "command")]
    pub replace: bool,
    /// Be a container's first process: keep the agent as a child, and restart it if it is killed
    #[arg(long)]
    pub as_init: bool,
}

impl From<Run> for guard_supervisor::Options {
    fn from(flags: Run) -> Self {
        Self {
            host: flags.host,
            cgroup: flags.cgroup,
            command: flags.command,
            policy: flags.policy.path,
            state_dir: flags.state.state_dir,
            metrics: flags.metrics,
            tap_buffer_mib: flags.tap_buffer,
            user_policy: flags.user_policy,
            named_only: flags.named_only,
            replace: flags.replace,
            as_init: flags.as_init,
        }
    }
}

fn user_pattern(text: &str) -> Result<String, String> {
    let is_absolute = text.starts_with('/') || text.starts_with("{home}");
    is_absolute
        .then(|| text.into())
        .ok_or_else(|| "expected a path that starts with / or {home}".into())
}
