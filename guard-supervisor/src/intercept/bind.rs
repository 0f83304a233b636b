//! Has a named server's port steered before it listens.

use guard_common::{Event, Process, Restraint, State};
use nix::unistd::Pid;

use super::Interceptor;
use crate::{
    jobs::log_failure, sentinel::Notice, splice::Seized, stops, suspending_parents, target::Target,
};

impl Interceptor {
    /// Deals with a process that may be a named server, and has bound a socket.
    pub(super) fn at_bind(&self, event: &Event) {
        let pid = Pid::from_raw(event.pid as i32);
        let [descriptor, ..] = event.syscall.args;
        if event.restraint != Restraint::STOPPED {
            return self.listeners.note_listener(pid, descriptor as i32);
        }
        // The pid may be another's by now. An entry ends with its process, so this one is of the
        // process that is open.
        let target = Target::bare(pid);
        if (self.probes.process(pid)).is_none_or(|it| it.held_at_bind == 0) {
            return self.listeners.note_listener(pid, descriptor as i32);
        }
        self.sentinel.tell(&Notice::Holding(pid.as_raw()));
        // Seized only to restart the waits that the stop has broken off.
        drop(Seized::after_stop(pid, Pid::from_raw(event.tid as i32)));
        if let Ok(target) = &target {
            log_failure(
                pid,
                self.listeners
                    .enrol(target, descriptor as i32, false)
                    .map(drop),
            );
        }
        // Another thread may have read a first frame, and that hold is not this one's to end.
        let is_held = || (self.probes.process(pid)).is_some_and(|it| it.state == State::HELD);
        let has_exited = target.as_ref().is_ok_and(Target::has_exited);
        if let Some(entry) = self.probes.process(pid).filter(|_| !has_exited) {
            let held_at_bind = 0;
            let released = Process {
                held_at_bind,
                ..entry
            };
            self.probes.update(pid, released);
            match &target {
                _ if is_held() || stops::is_suspended(pid) => {}
                Ok(target) => suspending_parents::resume(target, self.scope, is_held),
                // Out of descriptors.
                Err(_) => drop(nix::sys::signal::kill(pid, nix::sys::signal::SIGCONT)),
            }
        }
        self.sentinel.tell(&Notice::Released(pid.as_raw()));
    }
}
