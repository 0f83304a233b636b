//! One session's results, kept for a time and within a size.

use lru::LruCache;

use crate::model::Digest;

/// What an entry costs besides its result.
const ENTRY_BYTES: usize = 128;

/// One cached result of a tool call.
#[derive(Debug)]
pub struct CachedResult {
    /// The result as the client got it.
    pub result: Box<str>,
    pub expires_ms: u64,
    /// How long the server took.
    pub took_ms: u64,
}

/// The results of one session's read-only calls. The least recently used goes first.
#[derive(Debug)]
pub struct Cache {
    entries: LruCache<Digest, CachedResult>,
    bytes: usize,
    /// No result is longer.
    pub longest: usize,
    /// The count of changes to the server for which the entries hold.
    changes: u64,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            entries: LruCache::unbounded(),
            bytes: 0,
            longest: 0,
            changes: 0,
        }
    }
}

impl Cache {
    pub fn get(&mut self, key: &Digest, changes: u64, now_ms: u64) -> Option<&CachedResult> {
        self.catch_up(changes);
        self.entries
            .get(key)
            .filter(|entry| now_ms < entry.expires_ms)
    }

    pub fn put(&mut self, key: Digest, entry: CachedResult, changes: u64, capacity: usize) {
        self.catch_up(changes);
        let size = |entry: &CachedResult| entry.result.len() + ENTRY_BYTES;
        if size(&entry) > capacity {
            return;
        }
        self.longest = self.longest.max(entry.result.len());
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
