//! Blocking waits with a time limit.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    thread,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, poll};

/// Whether the process exits in time.
pub fn await_exit(pidfd: &OwnedFd, timeout: Duration) -> bool {
    first_readable([pidfd.as_fd()], Some(timeout)).is_some()
}

/// The index of the first source that can be read or has closed. `None` after the timeout.
pub fn first_readable<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> Option<usize> {
    let watch = |source| PollFd::from_borrowed_fd(source, PollFlags::IN);
    let mut sources = Vec::from_iter(sources.into_iter().map(watch));
    let timeout = timeout.and_then(|it| it.try_into().ok());
    rustix::io::retry_on_intr(|| poll(&mut sources, timeout.as_ref())).ok()?;
    sources.iter().position(|it| !it.revents().is_empty())
}

pub fn wait_until(timeout: Duration, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() && start.elapsed() < timeout {
        thread::sleep(Duration::from_millis(2));
    }
}
