//! The sentinel's log. A standard error that takes nothing may be why the supervisor hangs, and
//! must not stop the sentinel too.

use std::{
    sync::Mutex,
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::{runtime::lock, supervisor::lifecycle::wait_until};

const PATIENCE: Duration = Duration::from_secs(1);

static LAST: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);

/// The line is dropped if the last one is still not written.
pub fn report(level: log::Level, line: String) {
    let mut last = lock(&LAST);
    if last.as_ref().is_none_or(JoinHandle::is_finished) {
        let write = move || log::log!(level, "{line}");
        *last = thread::Builder::new().spawn(write).ok();
        wait_until(PATIENCE, || last.iter().all(JoinHandle::is_finished));
    }
}
