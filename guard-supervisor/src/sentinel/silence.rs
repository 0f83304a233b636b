//! Tells a process that hangs from one that is only short of CPU.

use std::time::Duration;

use nix::unistd::Pid;
use procfs::process::Process;

/// How often each of the agent's processes gives a sign of life.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// For how long one of the agent's processes has given no sign of life.
///
/// It adds up samples and reads no clock, so a time in which the observer itself was stopped or
/// frozen does not count.
#[derive(Clone, Copy, Default)]
pub struct Silence {
    pub total: Duration,
    /// While no thread of it was running, ready to run or waiting for a disk.
    pub idle: Duration,
    /// While a signal or a debugger had stopped it. This is part of `idle`.
    pub stopped: Duration,
}

impl Silence {
    /// Counts an `interval` that has just passed.
    pub fn sample(&mut self, pid: Pid, interval: Duration) {
        self.total += interval;
        // Without a descriptor to spare, nothing is known against it.
        let Ok(threads) = Process::new(pid.as_raw()).and_then(|it| it.tasks()) else {
            return;
        };
        let states = threads
            .flatten()
            .filter_map(|it| Some(it.stat().ok()?.state));
        let states = String::from_iter(states);
        let is_stopped = states.starts_with(['T', 't']);
        if is_stopped {
            self.stopped += interval;
        }
        if is_stopped || !states.contains(['R', 'D']) {
            self.idle += interval;
        }
    }
}
