//! What `guard-agent run` has been asked to do.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf};

/// The flags of `run`. The scope is the host, a cgroup or a command.
pub struct Options {
    pub host: bool,
    pub cgroup: Option<PathBuf>,
    pub command: Vec<OsString>,
    pub policy: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
    pub tap_buffer_mib: u32,
    /// A path with `{home}`, `{user}` or `{uid}` in it.
    pub user_policy: String,
    pub named_only: bool,
    pub replace: bool,
    pub as_init: bool,
}
