//! How far the supervisor is between its start and its exit.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering},
};

/// Read by every part, and set only by `run`.
#[derive(Default)]
pub struct Phase {
    /// Locked throughout a reload, so that none runs once the agent is leaving.
    pub leaving: Mutex<bool>,
    is_ready: AtomicBool,
    is_finished: AtomicBool,
}

impl Phase {
    /// Whether the scope is guarded.
    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::SeqCst)
    }

    pub fn set_ready(&self) {
        self.is_ready.store(true, Ordering::SeqCst);
    }

    /// Whether a worker that exits is no longer to be replaced.
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Ordering::SeqCst)
    }

    pub fn set_finished(&self, is_finished: bool) {
        self.is_finished.store(is_finished, Ordering::SeqCst);
    }
}
