//! Lets go of a stopped process for which no thread is free.

use bytemuck::Zeroable;
use guard_common::{Event, Moment, Process, Restraint, State};
use guard_host::{identity::Identity, messages::Order, process};
use nix::unistd::Pid;
use rustix::process::Signal;

use super::{Interceptor, hold::HeldProcess};
use crate::{failure::Certainty, splice::Error, target::Target};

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
        if !self.probes.is_held(pid) {
            return;
        }
        let entry = self.probes.process(pid).unwrap_or_else(Process::zeroed);
        let identity = Identity::unexamined(pid, status.ruid, &status.name);
        if self
            .failures
            .record_failure(&identity, &Error::NoThread, Certainty::by_probes(&entry))
        {
            return target.signal(Signal::KILL);
        }
        // The probes' own event may be waiting in a job, so this one is made from the entry.
        let event = Event {
            moment: match entry.state {
                State::HELD => Moment::FIRST_FRAME,
                _ => Moment::BIND,
            },
            pid: pid.as_raw() as u32,
            process: Process {
                joined_late: 1,
                ..entry
            },
            ..Event::zeroed()
        };
        drop(HeldProcess::new(self, &event, Some(target)));
    }
}
