//! Asks which remote servers a user's clients are configured with.
//!
//! The files are the user's and hold their tokens, so a child reads them as that user, and only
//! hosts come back. The child is `init`'s reader.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    time::Duration,
};

use anyhow::ensure;
use guard_engine::RemoteUrl;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::{
    child::{Helper, receive},
    ipc, process,
    quota::ChildPermit,
};

const DEADLINE: Duration = Duration::from_secs(5);
const MAX_HOSTS: usize = 256;

/// The variables that move a client's configuration.
pub const VARIABLES: [&str; 8] = [
    "CLAUDE_CONFIG_DIR",
    "CLINE_DATA_DIR",
    "CLINE_DIR",
    "CODEX_HOME",
    "COPILOT_HOME",
    "GEMINI_CLI_HOME",
    "OPENCODE_CONFIG",
    "XDG_CONFIG_HOME",
];

/// Whose configurations the child is to read.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub uid: u32,
    /// The client's `HOME`. Without one, the account's home counts.
    pub home: Option<PathBuf>,
    pub variables: BTreeMap<String, String>,
    /// The client's working folder.
    pub project: Option<PathBuf>,
}

/// The origin of one remote server, each once. `None` ends the answer.
#[derive(Serialize, Deserialize)]
pub struct Origin(pub Option<String>);

impl ipc::Message for Task {
    const MAX_BYTES: usize = 1 << 20;
}

impl ipc::Message for Origin {
    const MAX_BYTES: usize = 1024;
}

/// What [`remote_hosts`] has found.
#[derive(Debug, Default)]
pub struct RemoteHosts {
    /// Each has a scheme, a host and a port, and no path.
    pub hosts: BTreeSet<RemoteUrl>,
    /// Why there may be more.
    pub failure: Option<anyhow::Error>,
}

/// The hosts that the user's clients call directly, which leaves out those behind a bridge.
///
/// With a `client`, its variables and its working folder say where to look. This starts a child and
/// may take seconds, so keep the answer for a while.
pub fn remote_hosts(uid: u32, client: Option<Pid>) -> RemoteHosts {
    let mut hosts = BTreeSet::new();
    let failure = ask(&Task::new(uid, client), &mut hosts).err();
    RemoteHosts { hosts, failure }
}

impl Task {
    fn new(uid: u32, client: Option<Pid>) -> Self {
        let is_wanted = |name: &str| name == "HOME" || VARIABLES.contains(&name);
        let found = client.and_then(|pid| process::environment(pid, is_wanted).ok());
        let mut variables: BTreeMap<_, _> = (found.into_iter().flatten())
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        let home = variables.remove("HOME").map(PathBuf::from);
        Self {
            uid,
            home: home.filter(|home| home.is_absolute()),
            variables,
            project: client.and_then(|pid| fs::read_link(format!("/proc/{pid}/cwd")).ok()),
        }
    }
}

fn ask(task: &Task, hosts: &mut BTreeSet<RemoteUrl>) -> anyhow::Result<()> {
    let permit = ChildPermit::wait(task.uid, DEADLINE)?;
    let helper = Helper::new("__remote-hosts", DEADLINE).counted_by(permit);
    helper.run(|socket| {
        ipc::send(socket, task, &[])?;
        while let (Origin(Some(origin)), _) = receive(socket)? {
            ensure!(
                hosts.len() < MAX_HOSTS,
                "they name more than {MAX_HOSTS} hosts"
            );
            hosts.extend(RemoteUrl::parse(&origin).map(RemoteUrl::without_path));
        }
        Ok(())
    })
}
