//! A memory file that says since when nothing has been guarding, and is empty otherwise.

use std::{
    os::fd::OwnedFd,
    time::{Duration, SystemTime},
};

use guard_host::clock::unix_ms;

use crate::store;

/// Notes the time, unless an outage is under way.
pub fn note(file: &OwnedFd) {
    if read(file).is_none() {
        let _ = rustix::io::pwrite(file, &unix_ms().to_le_bytes(), 0);
    }
}

pub fn read(file: &OwnedFd) -> Option<SystemTime> {
    let millis = u64::from_le_bytes(*store::read_all(file).ok()?.first_chunk()?);
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}
