//! Memory files that the supervisor makes and holds unread, so that they outlive a worker.

use std::{io, os::fd::OwnedFd};

use guard_engine::MAX_FRAME_BYTES;

use crate::sys::{PAGE_BYTES, SharedMemory};

pub const JOURNAL_BYTES: usize = (3 << 20) + MAX_FRAME_BYTES + (1 << 20);
pub const RATE_LOG_BYTES: usize = PAGE_BYTES + (64 << 20);

/// For what the next worker needs to go on with one session.
pub fn create_journal() -> io::Result<OwnedFd> {
    SharedMemory::create_file(JOURNAL_BYTES)
}

/// For the calls that count against rate limits.
pub fn create_rate_log() -> io::Result<OwnedFd> {
    SharedMemory::create_file(RATE_LOG_BYTES)
}
