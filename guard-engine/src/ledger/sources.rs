//! The redacted values of each user, in bounded memory.

use std::sync::Arc;

use lru::LruCache;

use super::Ledger;
use crate::model::Peers;
use crate::placeholder::Source;

const MAX_BYTES_PER_USER: usize = 16 << 20;

/// Beyond this, the user who holds the most loses their oldest.
const MAX_BYTES: usize = 64 << 20;

const MAX_SPELLINGS: usize = 4096;

/// What one message adds to the memory of a file or record.
#[derive(Debug)]
pub struct SourceUpdate {
    pub id: u64,
    /// How the request named it, which finds it again with no look-up.
    pub spelling: u64,
    pub source: Source,
    /// It is all that the target now holds.
    pub is_whole: bool,
}

/// One user's files and records from which values were redacted.
#[derive(Debug)]
pub(super) struct Sources {
    by_id: LruCache<u64, Arc<Source>>,
    ids_by_spelling: LruCache<u64, u64>,
    bytes: usize,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            by_id: LruCache::unbounded(),
            ids_by_spelling: LruCache::unbounded(),
            bytes: 0,
        }
    }
}

impl Sources {
    fn update(&mut self, update: SourceUpdate) {
        let old = self.by_id.pop(&update.id);
        self.bytes -= old.as_ref().map_or(0, |old| old.bytes());
        let mut source = old.map(Arc::unwrap_or_clone).unwrap_or_default();
        source.update(update.source, update.is_whole);
        if source.is_empty() {
            return;
        }
        self.bytes += source.bytes();
        self.by_id.put(update.id, Arc::new(source));
        self.ids_by_spelling.put(update.spelling, update.id);
        if self.ids_by_spelling.len() > MAX_SPELLINGS {
            self.ids_by_spelling.pop_lru();
        }
        while self.bytes > MAX_BYTES_PER_USER {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let oldest = self.by_id.pop_lru();
        self.bytes -= oldest.map_or(self.bytes, |(_, source)| source.bytes());
    }
}

impl Ledger {
    fn with_sources<R>(
        &self,
        peers: &Peers,
        read: impl FnOnce(&Sources) -> Option<R>,
    ) -> Option<R> {
        self.sources.lock().get(&peers.user).and_then(read)
    }

    pub(crate) fn has_sources(&self, peers: &Peers) -> bool {
        self.with_sources(peers, |sources| Some(!sources.by_id.is_empty())) == Some(true)
    }

    pub(crate) fn source(&self, peers: &Peers, id: u64) -> Option<Arc<Source>> {
        self.with_sources(peers, |sources| sources.by_id.peek(&id).cloned())
    }

    /// The source that was last read under this spelling.
    pub(crate) fn source_spelled(&self, peers: &Peers, spelling: u64) -> Option<u64> {
        self.with_sources(peers, |sources| {
            sources.ids_by_spelling.peek(&spelling).copied()
        })
    }

    /// The sources that were read at any of these places, with their ids.
    pub(crate) fn sources_at(&self, peers: &Peers, places: &[u64]) -> Vec<(u64, Arc<Source>)> {
        let found = self.with_sources(peers, |sources| {
            let there = sources
                .by_id
                .iter()
                .filter(|(_, source)| source.is_at(places));
            Some(there.map(|(id, source)| (*id, source.clone())).collect())
        });
        found.unwrap_or_default()
    }

    pub(crate) fn update_source(&self, peers: &Peers, update: SourceUpdate) {
        self.sources
            .with(&peers.user, |sources| sources.update(update));
        let users = &mut self.sources.lock().entries;
        while users
            .values()
            .map(|(_, sources)| sources.bytes)
            .sum::<usize>()
            > MAX_BYTES
            && let Some((_, largest)) = users.values_mut().max_by_key(|(_, sources)| sources.bytes)
        {
            largest.forget_oldest();
        }
    }
}
