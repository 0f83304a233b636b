//! Waits for any process to write a receipt.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify::{self, CreateFlags, WatchFlags},
};

use crate::{receipts::CURRENT_FILE, wakeup::Wakeup};

/// For a user who has run out of inotify instances.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Tells of every write since the last wait.
pub struct ChainWatch(Option<OwnedFd>);

impl ChainWatch {
    pub fn new(directory: &Path) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let watches = |fd: &OwnedFd| inotify::add_watch(fd, directory, WatchFlags::MODIFY).is_ok();
        Self(inotify.filter(watches))
    }

    /// Waits whatever is written. A wake-up ends it, and is left for the next [`Self::wait`].
    pub fn pause(wakeup: &Wakeup, time: Duration) {
        let time = Timespec::try_from(time).unwrap_or_default();
        let _ = poll(&mut [PollFd::new(wakeup, PollFlags::IN)], Some(&time));
    }

    /// Returns after a write, a wake-up or the time limit, and sometimes for no reason.
    pub fn wait(&self, wakeup: &Wakeup, limit: Option<Duration>) {
        let limit = match &self.0 {
            Some(_) => limit,
            None => Some(limit.unwrap_or(POLL_INTERVAL).min(POLL_INTERVAL)),
        };
        let start = Instant::now();
        loop {
            let left = limit.map(|limit| limit.saturating_sub(start.elapsed()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            let sources = [wakeup.as_fd()]
                .into_iter()
                .chain(self.0.iter().map(AsFd::as_fd));
            let mut sources =
                Vec::from_iter(sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            let has_timed_out = poll(&mut sources, left.as_ref()) == Ok(0);
            let is_woken = (sources.first()).is_some_and(|own| !own.revents().is_empty());
            if self.has_seen_write() || has_timed_out || is_woken {
                return wakeup.reset();
            }
        }
    }

    fn has_seen_write(&self) -> bool {
        let Some(inotify) = &self.0 else {
            return false;
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut has_seen = false;
        while let Ok(event) = events.next() {
            // An overflow has no name.
            let name = event.file_name();
            has_seen |= name.is_none_or(|name| name.to_bytes() == CURRENT_FILE.as_bytes());
        }
        has_seen
    }
}
