//! One session's results, kept for a time and within a size.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lru::LruCache;

use crate::Digest;

/// What an entry costs besides its result.
const ENTRY_BYTES: usize = 128;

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
        let bytes = crate::own_name(server).bytes();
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

#[derive(Debug)]
pub struct Entry {
    /// The result as the client got it.
    pub result: Box<str>,
    pub expires_ms: u64,
    /// How long the server took.
    pub took_ms: u64,
}

#[derive(Debug)]
pub struct Cache {
    entries: LruCache<Digest, Entry>,
    bytes: usize,
    /// The count of [`Changes`] for which the entries hold.
    changes: u64,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            entries: LruCache::unbounded(),
            bytes: 0,
            changes: 0,
        }
    }
}

impl Cache {
    pub fn get(&mut self, key: &Digest, changes: u64, now_ms: u64) -> Option<&Entry> {
        self.catch_up(changes);
        self.entries
            .get(key)
            .filter(|entry| now_ms < entry.expires_ms)
    }

    pub fn put(&mut self, key: Digest, entry: Entry, changes: u64, capacity: usize) {
        self.catch_up(changes);
        let size = |entry: &Entry| entry.result.len() + ENTRY_BYTES;
        if size(&entry) > capacity {
            return;
        }
        self.bytes += size(&entry);
        self.bytes -= self.entries.put(key, entry).as_ref().map_or(0, size);
        while self.bytes > capacity
            && let Some((_, oldest)) = self.entries.pop_lru()
        {
            self.bytes -= size(&oldest);
        }
    }

    fn catch_up(&mut self, changes: u64) {
        if self.changes != changes {
            *self = Self {
                changes,
                ..Self::default()
            };
        }
    }
}
