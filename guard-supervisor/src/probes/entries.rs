//! The probes' table of processes: what they do at each one's next read or exec.

use std::{io, os::fd::OwnedFd};

use aya_obj::generated::{BPF_EXIST, BPF_NOEXIST};
use guard_common::{Process, State};
use nix::unistd::Pid;

use super::Probes;
use crate::{splice::Error, target::Target};

impl Probes {
    pub fn process_table(&self) -> io::Result<OwnedFd> {
        self.processes.descriptor()
    }

    pub fn process(&self, pid: Pid) -> Option<Process> {
        self.processes.get(pid.as_raw() as u32)
    }

    /// Whether the probes have stopped the process, and the supervisor has yet to let it go.
    pub fn is_held(&self, pid: Pid) -> bool {
        self.process(pid).is_some_and(|it| it.state == State::HELD) || self.is_held_at_bind(pid)
    }

    pub fn is_held_at_bind(&self, pid: Pid) -> bool {
        self.bind_holds.get(pid.as_raw() as u32).is_some()
    }

    /// Replaces an entry. A process that has exited has none, and gets none.
    pub fn update(&self, pid: Pid, process: Process) -> bool {
        let key = pid.as_raw() as u32;
        self.processes.store(key, process, BPF_EXIST).is_ok()
    }

    pub fn remove(&self, pid: Pid) {
        self.processes.remove(pid.as_raw() as u32);
    }

    pub fn processes(&self) -> Vec<(Pid, Process)> {
        let entries = self.processes.entries().into_iter();
        entries
            .map(|(pid, entry)| (Pid::from_raw(pid as i32), entry))
            .collect()
    }

    /// Gives the probes an entry for a process, unless it exits first.
    pub fn add_entry(&self, target: &Target, entry: Process) -> io::Result<()> {
        self.processes.set(target.pid.as_raw() as u32, entry)?;
        self.remove_if_exited(target);
        Ok(())
    }

    /// Marks a process as stopped at a bind, unless it exits first.
    pub fn add_bind_hold(&self, pid: Pid) -> io::Result<()> {
        let key = pid.as_raw() as u32;
        self.bind_holds.set(key, 0)?;
        let has_exited = match Target::bare(pid) {
            Ok(target) => target.has_exited(),
            Err(error) => matches!(error, Error::Gone),
        };
        if has_exited {
            self.bind_holds.remove(key);
        }
        Ok(())
    }

    /// Has a running process stopped at its next request, unless the probes have just reported one.
    pub fn watch(&self, target: &Target) -> io::Result<()> {
        let (key, entry) = (target.pid.as_raw() as u32, target.watched(true));
        if let Err(error) = self.processes.store(key, entry, BPF_NOEXIST) {
            let found = self.process(target.pid).ok_or(error)?;
            if matches!(found.state, State::IGNORED | State::WATCHED) {
                self.update(target.pid, entry);
            }
        }
        self.remove_if_exited(target);
        Ok(())
    }

    /// The exit probe may have run before the entry was there.
    fn remove_if_exited(&self, target: &Target) {
        if target.has_exited() {
            self.remove(target.pid);
        }
    }

    pub fn ignore(&self, pid: Pid, entry: Process) {
        let state = State::IGNORED;
        self.update(pid, Process { state, ..entry });
    }

    /// Starts copying a process's traffic under the id `stream`.
    pub fn start_tap(&self, target: &Target, stream: u64) -> bool {
        self.update(
            target.pid,
            Process {
                state: State::TAPPED,
                stream,
                ..target.watched(true)
            },
        )
    }
}
