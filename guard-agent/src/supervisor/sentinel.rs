//! A small process whose one job is to continue what a killed supervisor has left stopped.
//!
//! The worker cannot: it has no right to signal other users' processes, and must not have.

use std::{
    collections::HashSet,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Child,
    sync::Mutex,
    thread,
    time::Duration,
};

use aya::maps::{HashMap, Map, MapData};
use guard_common::{Process, State};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use serde::{Deserialize, Serialize};

use crate::{
    link::{self, Message},
    runtime::lock,
    sys::Plain,
};

/// The probes go on stopping processes until the kernel has closed all of the supervisor's files.
const DETACH_GRACE: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// The process is stopped, whatever its entry in the probes' table may come to say.
    Holding(i32),
    Released(i32),
}

impl Message for Notice {
    const MAX_BYTES: usize = 16;
}

pub struct Sentinel(Mutex<(UnixStream, Child)>);

impl Sentinel {
    pub fn start(process_table: OwnedFd) -> io::Result<Self> {
        let (socket, their_end) = UnixStream::pair()?;
        // A sentinel that has been stopped must not hold the supervisor up.
        socket.set_nonblocking(true)?;
        let mut command = super::own_subcommand("__sentinel");
        let process = command
            .stdin(OwnedFd::from(their_end))
            .stdout(process_table)
            .spawn()?;
        Ok(Self(Mutex::new((socket, process))))
    }

    pub fn tell(&self, notice: &Notice) {
        if let Err(error) = link::send(&lock(&self.0).0, notice, &[]) {
            log::debug!("the sentinel did not take a notice: {error}");
        }
    }

    pub fn dismiss(&self) {
        let (_, process) = &mut *lock(&self.0);
        let _ = process.kill().and_then(|()| process.wait());
    }
}

/// Runs with the link as its standard input, and the probes' process table as its output.
pub fn main() -> anyhow::Result<()> {
    let table = MapData::from_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
    let table: HashMap<_, u32, Plain<Process>> = Map::HashMap(table).try_into()?;
    let (needed, inheritable) = (CapabilitySet::KILL, CapabilitySet::empty());
    set_capabilities(
        None,
        CapabilitySets {
            effective: needed,
            permitted: needed,
            inheritable,
        },
    )?;
    nix::sys::prctl::set_name(c"guard-sentinel")?;

    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut stopped = HashSet::new();
    while let Ok(Some((notice, _))) = link::receive(&socket) {
        match notice {
            Notice::Holding(pid) => drop(stopped.insert(pid)),
            Notice::Released(pid) => drop(stopped.remove(&pid)),
        }
    }
    thread::sleep(DETACH_GRACE);
    let held = table
        .iter()
        .flatten()
        .filter(|(_, entry)| entry.0.state == State::HELD || entry.0.held_at_bind != 0);
    stopped.extend(held.map(|(pid, _)| pid as i32));
    for pid in stopped {
        if kill(Pid::from_raw(pid), Signal::SIGCONT).is_ok() {
            log::warn!("the supervisor has died; process {pid} goes on unguarded");
        }
    }
    Ok(())
}
