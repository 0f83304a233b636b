//! What speaks for a process being a server, beyond its name and what it reads.
//!
//! `gzip` can be given the same bytes by the same kind of parent. But a server has to be able to
//! answer them, or to pass them on.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs,
    os::unix::ffi::OsStrExt,
    sync::Mutex,
};

use guard_engine::Digest;
use guard_host::{identity::Identity, sync::lock};
use nix::unistd::Pid;

use crate::{
    probes::Probes,
    scope::Scope,
    splice::{Descriptors, Kind, Result, Seized, Within},
};

/// Every answer has this key, so a server's code holds it.
const ANSWER_KEY: &str = "jsonrpc";
/// For each user. The oldest command makes room, and further executables go by the other evidence.
const MAX_COMMANDS: usize = 256;
const MAX_EXECUTABLES: usize = 32;

/// The commands that have answered as servers since the supervisor started.
#[derive(Default)]
pub struct KnownServers(Mutex<HashMap<u32, OfUser>>);

#[derive(Default)]
struct OfUser {
    commands: VecDeque<Digest>,
    executables: HashSet<Vec<u8>>,
}

impl KnownServers {
    pub fn contains(&self, identity: &Identity) -> bool {
        (lock(&self.0).get(&identity.uid))
            .is_some_and(|user| user.commands.contains(&command_of(identity)))
    }

    /// Remembers the command of a process that has answered as a server.
    pub fn add(&self, identity: &Identity, probes: &Probes) {
        let executable = fs::read_link(format!("/proc/{}/exe", identity.pid)).ok();
        let mut users = lock(&self.0);
        let user = users.entry(identity.uid).or_default();
        let command = command_of(identity);
        user.commands.retain(|it| *it != command);
        user.commands.push_front(command);
        user.commands.truncate(MAX_COMMANDS);
        if let Some(name) = executable.as_ref().and_then(|it| it.file_name())
            && user.executables.len() < MAX_EXECUTABLES
            && user.executables.insert(name.as_bytes().into())
            && let Err(error) = probes.add_runtime(name.as_bytes())
        {
            log::debug!("the probes cannot remember another server: {error}");
        }
    }
}

/// With its folder, since `python main.py` is another program in each.
fn command_of(identity: &Identity) -> Digest {
    let folder = fs::read_link(format!("/proc/{}/cwd", identity.pid)).unwrap_or_default();
    Digest::of(format!(
        "{}\0{}",
        folder.display(),
        identity.words().join("\0")
    ))
}

/// False if the process has no child or socket to pass a request to, and nothing in its memory
/// to build an answer from. `within` has to leave out its copies of the request.
pub fn could_answer(
    scope: &Scope,
    seized: &Seized,
    table: &Descriptors,
    within: Within<'_>,
) -> Result<bool> {
    let standard = Vec::from_iter((0..=2).filter_map(|it| Some(table.get(it)?.inode)));
    let has_socket = (table.open.iter())
        .any(|open| open.kind == Kind::Socket && !standard.contains(&open.inode));
    let has_child = |pid: Pid| !scope.children(pid).is_empty();
    Ok(has_socket || has_child(seized.pid()) || seized.may_contain(ANSWER_KEY, within)?)
}
