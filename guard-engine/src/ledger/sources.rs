//! The redacted values of each user, in bounded memory.

use std::collections::BTreeMap;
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
    /// Each with the number of its last update.
    by_id: LruCache<u64, (u64, Arc<Source>)>,
    /// By a place and that number.
    ids_by_place: BTreeMap<(u64, u64), u64>,
    updates: u64,
    ids_by_spelling: LruCache<u64, u64>,
    bytes: usize,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            by_id: LruCache::unbounded(),
            ids_by_place: BTreeMap::new(),
            updates: 0,
            ids_by_spelling: LruCache::unbounded(),
            bytes: 0,
        }
    }
}

impl Sources {
    fn update(&mut self, update: SourceUpdate) {
        let old = self.remove(update.id);
        let mut source = old.map(Arc::unwrap_or_clone).unwrap_or_default();
        source.update(update.source, update.is_whole);
        if source.is_empty() {
            return;
        }
        self.bytes += source.bytes();
        self.updates += 1;
        for &place in source.places() {
            self.ids_by_place.insert((place, self.updates), update.id);
        }
        self.by_id.put(update.id, (self.updates, Arc::new(source)));
        self.ids_by_spelling.put(update.spelling, update.id);
        if self.ids_by_spelling.len() > MAX_SPELLINGS {
            self.ids_by_spelling.pop_lru();
        }
        while self.bytes > MAX_BYTES_PER_USER {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        match self.by_id.peek_lru() {
            Some((&id, _)) => drop(self.remove(id)),
            None => self.bytes = 0,
        }
    }

    fn remove(&mut self, id: u64) -> Option<Arc<Source>> {
        let (number, source) = self.by_id.pop(&id)?;
        self.bytes -= source.bytes();
        for &place in source.places() {
            self.ids_by_place.remove(&(place, number));
        }
        Some(source)
    }

    fn get(&self, id: u64) -> Option<Arc<Source>> {
        self.by_id.peek(&id).map(|(_, source)| Arc::clone(source))
    }

    fn at(&self, places: &[u64]) -> Vec<(u64, Arc<Source>)> {
        let there = (places.iter())
            .flat_map(|&place| self.ids_by_place.range((place, 0)..=(place, u64::MAX)));
        let by_update = BTreeMap::from_iter(there.map(|(&(_, number), &id)| (number, id)));
        let ids = by_update.into_values().rev();
        ids.filter_map(|id| Some((id, self.get(id)?))).collect()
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
        self.with_sources(peers, |sources| sources.get(id))
    }

    /// The source that was last read under this spelling.
    pub(crate) fn source_spelled(&self, peers: &Peers, spelling: u64) -> Option<u64> {
        self.with_sources(peers, |sources| {
            sources.ids_by_spelling.peek(&spelling).copied()
        })
    }

    /// The sources that were read at any of these places, with their ids, latest first.
    pub(crate) fn sources_at(&self, peers: &Peers, places: &[u64]) -> Vec<(u64, Arc<Source>)> {
        let found = self.with_sources(peers, |sources| Some(sources.at(places)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_at_its_places_until_it_is_forgotten() {
        let mut sources = Sources::default();
        for (id, place) in [(1, 10), (2, 10), (3, 30), (1, 20), (2, 10)] {
            let mut source = Source::default();
            source.add_literal("[REDACTED:ssn]");
            source.add_place(place);
            sources.update(SourceUpdate {
                id,
                spelling: id,
                source,
                is_whole: true,
            });
        }
        let ids = |sources: &Sources, places: &[u64]| {
            Vec::from_iter(sources.at(places).into_iter().map(|(id, _)| id))
        };
        assert_eq!(ids(&sources, &[20, 10]), [2, 1]);
        assert_eq!(ids(&sources, &[20, 30, 40]), [1, 3]);
        sources.forget_oldest();
        sources.forget_oldest();
        assert_eq!(ids(&sources, &[10, 20, 30]), [2]);
        assert_eq!(sources.ids_by_place.len(), 1);
    }
}
