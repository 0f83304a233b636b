//! The host's policy, as far as the supervisor acts on it.

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicBool, Ordering},
};

use guard_engine::ProcessPolicy;
use guard_host::{
    policy_file::{Loaded, PolicySource},
    sync::lock,
};

use crate::store::Record;

impl Record for PolicySource {
    const KIND: &str = "policy";
}

/// The last policy that loaded.
pub struct PolicyInForce {
    loaded: Mutex<Loaded<ProcessPolicy>>,
    last_load_failed: AtomicBool,
}

impl PolicyInForce {
    pub fn new(loaded: Loaded<ProcessPolicy>, last_load_failed: bool) -> Self {
        Self {
            loaded: Mutex::new(loaded),
            last_load_failed: last_load_failed.into(),
        }
    }

    pub fn get(&self) -> Arc<ProcessPolicy> {
        Arc::clone(&self.lock().policy)
    }

    /// No reload takes effect while this is held.
    pub fn lock(&self) -> MutexGuard<'_, Loaded<ProcessPolicy>> {
        lock(&self.loaded)
    }

    pub fn last_load_failed(&self) -> bool {
        self.last_load_failed.load(Ordering::SeqCst)
    }

    pub fn set_last_load_failed(&self, has_failed: bool) {
        self.last_load_failed.store(has_failed, Ordering::SeqCst);
    }
}
