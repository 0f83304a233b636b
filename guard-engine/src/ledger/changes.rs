//! Tells the caches of all sessions that a server may have changed something.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Counts whatever may have changed what a server returns, through any session.
///
/// Servers are told apart by a hash of their name, so at worst one empties another's caches.
#[derive(Clone, Debug)]
pub struct Changes(Arc<[AtomicU64; 1024]>);

impl Default for Changes {
    fn default() -> Self {
        Self(Arc::new(std::array::from_fn(|_| AtomicU64::new(0))))
    }
}

impl Changes {
    fn of(&self, server: &str) -> Option<&AtomicU64> {
        let bytes = crate::policy::own_name(server).bytes();
        let hash = bytes.fold(0usize, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        self.0.get(hash % self.0.len())
    }

    pub fn note(&self, server: &str) {
        self.of(server)
            .map(|count| count.fetch_add(1, Ordering::SeqCst));
    }

    pub fn count(&self, server: &str) -> u64 {
        self.of(server)
            .map_or(0, |count| count.load(Ordering::SeqCst))
    }
}
