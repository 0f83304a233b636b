//! Lets go of a stopped process for which no thread is free.

use guard_common::{Event, Moment, Process, Restraint, State};
use guard_host::{identity::Identity, messages::Order, process};
use nix::unistd::Pid;
use rustix::process::Signal;

use super::Interceptor;
use crate::{failure::Certainty, splice::Error, stops, suspending_parents, target::Target};

impl Interceptor {
    /// For an event of a user who has too many jobs waiting.
    pub(super) fn shed(&self, event: &Event) {
        let (pid, session) = (Pid::from_raw(event.pid as i32), event.process.stream);
        if event.restraint == Restraint::STOPPED {
            return self.let_go_unexamined(pid);
        }
        let is_new_tap = |it: &Process| it.state == State::TAPPED && it.stream == session;
        if event.moment == Moment::FIRST_FRAME {
            if let Some(entry) = self.probes.process(pid).filter(is_new_tap) {
                let watched = Process::watched(event.pid, entry.stdin, entry.stdout, true);
                self.probes.update(pid, watched);
            }
            self.worker.tell(&Order::Forget { session }, &[]);
        }
    }

    /// Applies `on_failure` to a stopped process for which no thread is free. If it goes on, its
    /// next request is caught anew.
    pub fn let_go_unexamined(&self, pid: Pid) {
        let (Ok(target), Ok(status)) = (Target::bare(pid), process::status(pid)) else {
            return;
        };
        let Some(mut entry) = self.probes.process(pid).filter(stops::is_held) else {
            return;
        };
        let identity = Identity::unexamined(pid, status.ruid, &status.name);
        if self
            .failures
            .record_failure(&identity, &Error::NoThread, Certainty::by_probes(&entry))
        {
            return target.signal(Signal::KILL);
        }
        if entry.state == State::HELD {
            entry = Process::watched(pid.as_raw() as u32, entry.stdin, entry.stdout, true);
        }
        entry.held_at_bind = 0;
        self.probes.update(pid, entry);
        let is_held_again = || {
            self.probes
                .process(pid)
                .as_ref()
                .is_some_and(stops::is_held)
        };
        if !stops::is_suspended(pid) {
            suspending_parents::resume(&target, self.scope, is_held_again);
        }
    }
}
