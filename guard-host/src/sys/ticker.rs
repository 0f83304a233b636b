//! Gives a timeout to a syscall that has none.

use std::{cell::Cell, mem, ptr, time::Duration};

use nix::{
    Result,
    errno::Errno,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};

/// It is ignored by default, so to catch it and do nothing changes nothing else.
const TICK: Signal = Signal::SIGURG;

thread_local! {
    /// A splice waits dozens of times, so its thread keeps the timer.
    static TIMER: Cell<Option<Timer>> = const { Cell::new(None) };
}

/// While it lives, a wait of the thread that made it fails with `EINTR` at each interval.
pub struct Ticker(Option<Timer>);

impl Ticker {
    pub fn start(interval: Duration) -> Result<Self> {
        let timer = TIMER.take().map_or_else(Timer::new, Ok)?;
        timer.set(interval)?;
        Ok(Self(Some(timer)))
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        TIMER.set(self.0.take().filter(|it| it.set(Duration::ZERO).is_ok()));
    }
}

/// It signals the thread that made it.
struct Timer(libc::timer_t);

extern "C" fn ignore(_: libc::c_int) {}

impl Timer {
    fn new() -> Result<Self> {
        let handler = SigHandler::Handler(ignore);
        let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        unsafe { sigaction(TICK, &action) }?;
        SigSet::from(TICK).thread_unblock()?;

        // SAFETY: the struct holds integers and pointers that may be null.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, TICK as i32);
        event.sigev_notify_thread_id = nix::unistd::gettid().as_raw();
        let mut timer = ptr::null_mut();
        // SAFETY: both pointers come from references.
        Errno::result(unsafe {
            libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer)
        })?;
        Ok(Self(timer))
    }

    /// An interval of zero stops it.
    fn set(&self, interval: Duration) -> Result<()> {
        let each = *nix::sys::time::TimeSpec::from(interval).as_ref();
        let times = libc::itimerspec {
            it_interval: each,
            it_value: each,
        };
        // SAFETY: the timer exists, and the old setting is not asked for.
        Errno::result(unsafe { libc::timer_settime(self.0, 0, &times, ptr::null_mut()) }).map(drop)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_wait_is_broken_off_again_and_again() {
        let (silent, _writer) = std::io::pipe().unwrap();
        for _ in 0..2 {
            let _ticker = Ticker::start(Duration::from_millis(1)).unwrap();
            for _ in 0..3 {
                assert_eq!(nix::unistd::read(&silent, &mut [0]), Err(Errno::EINTR));
            }
        }
        let nap = nix::poll::poll(&mut [], 20u8);
        assert_eq!(nap, Ok(0), "it ticks after its end");
    }
}
