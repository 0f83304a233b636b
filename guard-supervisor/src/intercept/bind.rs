//! Has a named server's port steered before it listens.

use guard_common::{Event, Restraint};
use nix::unistd::Pid;

use super::{Interceptor, hold::HeldProcess};
use crate::{jobs::log_failure, target::Target};

impl Interceptor {
    /// Deals with a process that may be a named server, and has bound a socket.
    pub(super) fn at_bind(&self, event: &Event) {
        let pid = Pid::from_raw(event.pid as i32);
        let [descriptor, ..] = event.syscall.args;
        if event.restraint != Restraint::STOPPED {
            return self.listeners.note_listener(pid, descriptor as i32);
        }
        let mut hold = HeldProcess::new(self, event, Target::bare(pid).ok());
        if !hold.is_current() {
            hold.abandon();
            return self.listeners.note_listener(pid, descriptor as i32);
        }
        // Seized only so that the stop leaves no trace: no broken wait, and no SIGCONT to handle.
        let _ = hold.seize();
        if let Some(target) = &hold.target {
            let enrolled = self.listeners.enrol(target, descriptor as i32, false);
            log_failure(pid, enrolled.map(drop));
        }
    }
}
