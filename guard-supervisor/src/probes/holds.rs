//! Which processes another supervisor's probes have stopped.

use std::os::fd::OwnedFd;

use guard_common::{Process, State};

use super::Table;

/// The two maps that mark stopped processes, as a sentinel or a successor sees them.
pub struct HoldMaps {
    pub processes: Table<u32, Process>,
    at_bind: Table<u32, u32>,
}

impl HoldMaps {
    pub fn open(processes: &OwnedFd, at_bind: &OwnedFd) -> anyhow::Result<Self> {
        Ok(Self {
            processes: Table::open(processes)?,
            at_bind: Table::open(at_bind)?,
        })
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.processes.get(pid).is_some_and(is_held) || self.at_bind.get(pid).is_some()
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        let entries = self.processes.entries().into_iter();
        let held = entries.filter_map(|(pid, entry)| is_held(entry).then_some(pid));
        held.chain(self.at_bind.entries().into_iter().map(|(pid, _)| pid))
    }

    pub fn remove(&self, pid: u32) {
        self.processes.remove(pid);
        self.at_bind.remove(pid);
    }
}

fn is_held(entry: Process) -> bool {
    entry.state == State::HELD
}
