//! Ends a seized process's stop with a SIGCONT that its handler never sees.
//!
//! podman and docker would pass the signal on, and so release the server in their container from
//! its own hold.

use guard_host::{
    process,
    sys::ptrace::{Stop, await_stop, resume, signal_thread},
};
use nix::{
    sys::{ptrace, signal::Signal},
    unistd::Pid,
};

use super::{Result, Seized, freezer, seize::NAP, signal_bit};

/// How often a thread may stop for something else, or not in time, before it takes the signal.
const MAX_TRIES: usize = 16;

/// False if no signal was sent, as when every thread blocks it. The threads stay parked.
pub fn continue_unnoticed(seized: &mut Seized) -> bool {
    let accepts = |thread: &Pid| {
        process::status(*thread).is_ok_and(|it| it.sigblk & signal_bit(Signal::SIGCONT) == 0)
    };
    let Some(thread) = seized.threads.iter().copied().find(accepts) else {
        return false;
    };
    let is_sent = signal_thread(seized.pid(), thread, libc::SIGCONT).is_ok();
    if is_sent && let Err(error) = discard(seized, thread) {
        log::debug!("cannot take SIGCONT from {}: {error}", seized.pid());
    }
    is_sent
}

/// A thread takes a pending signal before it runs any code of its own. Only a stop signal can
/// cancel a pending SIGCONT, and if the thread blocks that, it runs for one [`NAP`].
fn discard(seized: &mut Seized, thread: Pid) -> Result<()> {
    for _ in 0..MAX_TRIES {
        let status = process::status(thread)?;
        let is_due = status.sigpnd & !status.sigblk & signal_bit(Signal::SIGCONT) != 0;
        // To wait for a thaw would keep the whole process seized until then.
        if !is_due || freezer::is_frozen(thread) {
            break;
        }
        resume(thread, 0)?;
        match await_stop(thread, NAP)? {
            // The kernel's notice that the stop has ended.
            Some(Stop::Parked | Stop::Syscall) => continue,
            Some(Stop::Signal(libc::SIGCONT)) => seized.pass_on(thread, 0)?,
            Some(Stop::Signal(other)) => seized.pass_on(thread, other)?,
            None => ptrace::interrupt(thread)?,
        }
        seized.park(thread)?;
    }
    Ok(())
}
