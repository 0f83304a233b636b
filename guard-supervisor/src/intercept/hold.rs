//! A process that the probes have stopped at an exec, a read or a bind, until it is let go.

use std::{
    thread,
    time::{Duration, Instant},
};

use guard_common::{Event, Moment, Process, Source, State};
use guard_host::process;
use nix::{sys::signal::Signal as Stop, unistd::Pid};
use procfs::process::Status;

use super::Interceptor;
use crate::{
    sentinel::Notice,
    splice::{Error, Result, Seized, is_shortage, signal_bit},
    stops::{is_suspended, resume},
    suspending_parents,
    target::Target,
};

const SHORTAGE_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it continues the process, whatever has gone wrong.
pub struct HeldProcess<'a> {
    interceptor: &'a Interceptor,
    pub event: &'a Event,
    pub pid: Pid,
    /// `None` if the agent is out of descriptors, or the process has gone.
    pub target: Option<Target>,
    pub seized: Option<Seized>,
    /// The probes are to stop it at its first frame, wherever its input comes from.
    pub is_server: bool,
    /// It stays stopped, for the next supervisor.
    pub is_postponed: bool,
}

impl<'a> HeldProcess<'a> {
    pub fn new(interceptor: &'a Interceptor, event: &'a Event, target: Option<Target>) -> Self {
        let pid = Pid::from_raw(event.pid as i32);
        interceptor.sentinel.tell(&Notice::Holding(pid.as_raw()));
        Self {
            interceptor,
            event,
            pid,
            target,
            seized: None,
            is_server: false,
            is_postponed: false,
        }
    }

    /// False if the process has exited, or has been continued by somebody else and reported anew.
    /// Its pid may then be another's. A hold at a bind also ends when another job lets it go.
    pub fn is_current(&self) -> bool {
        let probes = self.interceptor.probes;
        if self.event.moment != Moment::BIND {
            return (probes.process(self.pid)).is_some_and(|entry| {
                entry.state == State::HELD && entry.stream == self.event.process.stream
            });
        }
        // A bind starts no stream. But a mark ends with its process, so if the one that is open
        // lives, this is its mark.
        probes.is_held_at_bind(self.pid) && !self.has_exited()
    }

    fn has_exited(&self) -> bool {
        self.target.as_ref().is_some_and(Target::has_exited)
    }

    /// Marks it as held again if the probes' stop is still in force, and says whether it has.
    ///
    /// An entry cannot be compared and replaced in one step, so a job that writes one for a running
    /// process can wipe out a hold that has just begun.
    pub fn reclaim(&self) -> bool {
        let (probes, held) = (self.interceptor.probes, self.event.process);
        let is_overwritten = |entry: Process| {
            matches!(entry.state, State::WATCHED | State::TAPPED) && entry.stdin == held.stdin
        };
        let is_stopped = |status: Status| {
            status.state.starts_with('T') || status.sigpnd & signal_bit(Stop::SIGSTOP) != 0
        };
        probes.process(self.pid).is_some_and(is_overwritten)
            && process::status(self.thread()).is_ok_and(is_stopped)
            && probes.update(self.pid, held)
    }

    /// Leaves the pid alone, for when [`Self::is_current`] is false.
    pub fn abandon(mut self) {
        self.is_postponed = true;
    }

    /// Runs `work`, and again while it fails for lack of descriptors or memory, which other jobs free.
    pub fn attempt(
        &mut self,
        mut work: impl FnMut(&mut Self, &Target) -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            let target = (self.target.clone()).map_or_else(|| Target::of_event(self.event), Ok);
            let outcome = target.and_then(|target| {
                // Until it has a pidfd, only its entry shows that the pid is still this process's.
                if self.target.is_none() && !self.is_current() {
                    return Err(Error::Gone);
                }
                self.target = Some(target.clone());
                work(self, &target)
            });
            let may_pass = matches!(&outcome, Err(Error::System(error)) if is_shortage(error));
            if !may_pass || start.elapsed() > SHORTAGE_TIMEOUT {
                return outcome;
            }
            thread::sleep(SHORTAGE_TIMEOUT / 50);
        }
    }

    pub fn thread(&self) -> Pid {
        Pid::from_raw(self.event.tid as i32)
    }

    pub fn seize(&mut self) -> Result<&mut Seized> {
        let seized =
            (self.seized.take()).map_or_else(|| Seized::after_stop(self.pid, self.thread()), Ok);
        Ok(self.seized.insert(seized?))
    }

    /// What the probes are to know of it once it goes on.
    fn released(&self) -> Process {
        let before = self.event.process;
        let late = before.joined_late != 0;
        Process {
            source: if self.is_server {
                Source::CLIENT
            } else {
                before.source
            },
            ..Process::watched(self.event.pid, before.stdin, before.stdout, late)
        }
    }

    fn release(&mut self) {
        let probes = self.interceptor.probes;
        // At a bind, another thread may have read a first frame: that hold is not this one's to end.
        if self.event.moment != Moment::BIND && self.is_current() {
            probes.update(self.pid, self.released());
        }
        if !self.has_exited() {
            // One signal continues every thread.
            probes.bind_holds.remove(self.event.pid);
        }
        let pid = self.pid;
        // The job for a later hold continues it.
        let is_held_again = || {
            probes
                .process(pid)
                .is_some_and(|it| it.state == State::HELD)
        };
        if is_held_again() || self.seized.as_ref().is_some_and(Seized::has_taken_sigstop) {
            return;
        }
        let Some(target) = &self.target else {
            if probes.process(pid).is_some() {
                let _ = nix::sys::signal::kill(pid, Stop::SIGCONT);
            }
            return;
        };
        let scope = self.interceptor.scope;
        if self.event.parent_was_stopped != 0 || !suspending_parents::has_any(pid, scope) {
            // While it is still seized, it cannot run into another hold which this would end.
            resume(target, self.seized.as_mut());
        } else if !is_suspended(pid) {
            self.seized = None;
            suspending_parents::resume(target, scope, is_held_again);
        }
    }
}

impl Drop for HeldProcess<'_> {
    fn drop(&mut self) {
        if !self.is_postponed {
            self.release();
        }
        self.seized = None;
        (self.interceptor.sentinel).tell(&Notice::Released(self.pid.as_raw()));
    }
}
