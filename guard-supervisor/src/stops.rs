//! Continues a process that the probes have stopped, as its user would have it.

use std::time::Duration;

use guard_host::process;
use nix::{sys::signal::Signal as Stop, unistd::Pid};
use rustix::process::Signal;

use crate::{
    splice::{Seized, continue_unnoticed, signal_bit},
    target::Target,
};

const JOB_STOPS: [Stop; 3] = [Stop::SIGTSTP, Stop::SIGTTIN, Stop::SIGTTOU];
/// How long a server may be kept waiting for a successor.
pub const RESTART_TIMEOUT: Duration = Duration::from_secs(10);

/// Continues a process that the probes have stopped, unless its user has suspended it meanwhile.
pub fn resume(target: &Target, seized: Option<&mut Seized>) {
    let Ok(status) = process::status(target.pid) else {
        return target.signal(Signal::CONT);
    };
    if suspending_signals(&status) == 0 {
        let has_handler = status.sigcgt & signal_bit(Stop::SIGCONT) != 0;
        if !(has_handler && seized.is_some_and(continue_unnoticed)) {
            target.signal(Signal::CONT);
        }
        // SIGCONT has discarded these, which the process handles itself.
        let handled = JOB_STOPS
            .into_iter()
            .filter(|it| status.shdpnd & signal_bit(*it) != 0);
        (handled.filter_map(|it| Signal::from_named_raw(it as i32)))
            .for_each(|it| target.signal(it));
    }
}

pub fn is_suspended(pid: Pid) -> bool {
    process::status(pid).is_ok_and(|status| suspending_signals(&status) != 0)
}

/// A stop signal for a process that is stopped already stays pending. The probes' own is never
/// among these, since it goes to one thread.
fn suspending_signals(status: &procfs::process::Status) -> u64 {
    let job_stops: u64 = JOB_STOPS.map(signal_bit).iter().sum();
    let by_default = job_stops & !(status.sigcgt | status.sigign | status.sigblk);
    status.shdpnd & (signal_bit(Stop::SIGSTOP) | by_default)
}
