//! Reads a user's own file in a child with that user's rights, which also tries to compile it.
//!
//! So root neither opens nor parses it, and the worker gets only what is known to be affordable.

use std::{
    os::{fd::AsFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow};
use guard_engine::Layer;
use nix::unistd::{Uid, User};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::{
    PolicySource, one_line,
    reader::{MAX_HOST_BYTES, Reader, is_absent},
    watch::Watch,
};
use crate::{child, identity::groups, ipc, ipc::Message};

const DEADLINE: Duration = Duration::from_secs(3);
/// What a user's layer may add to the memory that the host's policy takes.
const MAX_GROWTH_BYTES: u64 = 128 << 20;
/// The worker compiles with several times as much.
pub const TRIAL_STACK_BYTES: usize = 8 << 20;

/// Where a user's own policy file is.
#[derive(Clone, Serialize, Deserialize)]
pub enum UserPolicyPath {
    /// The caller's own file.
    Own(PathBuf),
    /// For root: a path with `{home}`, `{user}` and `{uid}` in it.
    Pattern(String),
}

#[derive(Serialize, Deserialize)]
struct Task {
    uid: u32,
    location: UserPolicyPath,
    watches: bool,
}

#[derive(Serialize, Deserialize)]
struct Found {
    layer: Result<Option<Layer>, String>,
    watch: Option<Watch>,
}

#[derive(Serialize, Deserialize)]
struct Trial(Result<(), String>);

impl Message for Task {
    const MAX_BYTES: usize = 64 << 10;
}

impl Message for Found {
    const MAX_BYTES: usize = 4 << 20;
}

impl Message for PolicySource {
    const MAX_BYTES: usize = 4 * MAX_HOST_BYTES;
}

impl Message for Trial {
    const MAX_BYTES: usize = 64 << 10;
}

/// The layer of a user, if they have one, once it has compiled over `host`.
///
/// `proven` is a layer that is known to. `watch`, if given, is replaced by one on the user's files.
pub fn read(
    uid: u32,
    location: &UserPolicyPath,
    host: &Arc<PolicySource>,
    proven: Option<&Layer>,
    mut watch: Option<&mut Watch>,
) -> anyhow::Result<Option<Layer>> {
    if let UserPolicyPath::Own(path) = location {
        // Most users have no file, and their `wrap` should not wait for a child.
        if let Some(watch) = &mut watch {
            **watch = Watch::new();
            watch.add(path);
        }
        if is_absent(path) {
            return Ok(None);
        }
    }
    let task = Task {
        uid,
        location: location.clone(),
        watches: watch.is_some(),
    };
    let answer = child::Helper::new("__user-policy", DEADLINE).run(|socket| {
        ipc::send(socket, &task, &[])?;
        let (found, mut descriptors): (Found, _) = child::receive(socket)?;
        if let (Some(watch), Some(theirs)) = (watch, found.watch) {
            *watch = theirs;
            watch.inotify = descriptors.pop();
        }
        match found.layer {
            Ok(Some(layer)) if proven != Some(&layer) => {
                ipc::send(socket, &**host, &[])?;
                let (Trial(trial), _) = child::receive(socket).context("it is too costly")?;
                Ok(trial.map(|()| Some(layer)))
            }
            other => Ok(other),
        }
    });
    (answer.context("cannot load the user's policy")?).map_err(|cause| anyhow!(one_line(&cause)))
}

/// The child.
pub fn serve() -> anyhow::Result<()> {
    let socket = child::parent()?;
    let (task, _): (Task, _) = child::receive(&socket)?;
    let path = match task.location {
        UserPolicyPath::Own(path) => Some(path),
        UserPolicyPath::Pattern(pattern) => become_user(Uid::from_raw(task.uid), &pattern)?,
    };
    // It is about to hold the host's policy, which its user may not be allowed to read.
    nix::sys::prctl::set_dumpable(false)?;
    let mut watch = task.watches.then(Watch::new);
    let read = |path: &Path| Reader::for_user(watch.get_or_insert_default()).user(path);
    let layer = path.as_deref().map_or(Ok(None), read);
    let found = Found {
        layer: layer.map_err(|error| format!("{error:#}")),
        watch,
    };
    let inotify = found.watch.as_ref().and_then(|it| it.inotify.as_ref());
    ipc::send(&socket, &found, inotify.map(AsFd::as_fd).as_slice())?;
    if let Ok(Some(layer)) = found.layer {
        let trial = thread::Builder::new().stack_size(TRIAL_STACK_BYTES);
        let _ = trial.spawn(move || try_out(&socket, &layer))?.join();
    }
    Ok(())
}

/// Returns the path of the user's file, if they can have one.
fn become_user(uid: Uid, pattern: &str) -> anyhow::Result<Option<PathBuf>> {
    let account = groups::become_user(uid)?;
    let path = pattern.replace("{uid}", &uid.to_string());
    Ok(match account {
        Some(User { name, dir, .. }) => {
            let path = path.replace("{user}", &name);
            Some(path.replace("{home}", &dir.to_string_lossy()).into())
        }
        None if path.contains("{home}") || path.contains("{user}") => None,
        None => Some(path.into()),
    })
}

#[expect(
    clippy::disallowed_methods,
    reason = "it runs in the child, as the file's owner"
)]
fn try_out(socket: &UnixStream, layer: &Layer) -> anyhow::Result<()> {
    let (host, _): (PolicySource, _) = child::receive(socket)?;
    let host = host.compile()?;
    let taken = procfs::process::Process::myself()?.status()?.vmdata;
    let memory = (taken.unwrap_or_default() << 10) + MAX_GROWTH_BYTES;
    for (resource, most) in [
        (Resource::Data, memory),
        (Resource::Cpu, 2 * DEADLINE.as_secs()),
    ] {
        let (current, maximum) = (Some(most), Some(most));
        // It fails only if the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }
    let trial = host.with_user_layer(layer).map(drop);
    let trial = Trial(trial.map_err(|error| one_line(&error.to_string())));
    Ok(ipc::send(socket, &trial, &[])?)
}
