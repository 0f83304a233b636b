//! State that sessions share.

mod changes;
mod examined;
mod histories;
mod issued;
mod offers;
mod pins;
mod rates;
mod snapshot;
mod sources;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use examined::Examined;
pub(crate) use offers::Offer;
pub(crate) use rates::Charge;
pub use rates::RateCounts;
pub(crate) use sources::SourceUpdate;

use serde::{Deserialize, Serialize};

use crate::model::Peers;
use crate::placeholder::{TagKey, Tagger};

/// How many users are remembered.
const MAX_USERS: usize = 1024;

/// The state that sessions share: rate limits, pins, redacted values and each client's history.
/// Clones share it, so a driver makes one and gives a clone to every session.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    tag_key: TagKey,
    clients: PerUser<Recent<Client>>,
    sources: PerUser<sources::Sources>,
    issued: PerUser<issued::Issued>,
    rates: PerUser<rates::Buckets>,
    /// Absent until a driver keeps a copy of the counts. Locked after `rates`.
    new_counts: Arc<Mutex<Option<Vec<RateCounts>>>>,
    pins: PerUser<pins::Pins>,
    offers: PerUser<offers::Offers>,
    examined: PerUser<examined::ExaminedTools>,
    histories: PerUser<histories::Histories>,
    has_changed_pins: Arc<AtomicBool>,
    pub(crate) changes: changes::Changes,
}

/// State of which each user has their own, so that nobody can crowd out another's.
#[derive(Debug, Default)]
struct PerUser<T>(Arc<Mutex<Recent<T>>>);

impl<T> Clone for PerUser<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Default> PerUser<T> {
    fn with<R>(&self, user: &str, use_it: impl FnOnce(&mut T) -> R) -> R {
        use_it(self.lock().touch(user, MAX_USERS))
    }

    fn lock(&self) -> MutexGuard<'_, Recent<T>> {
        // Every update leaves the maps whole, so a panic elsewhere spoils nothing.
        crate::sync::lock(&self.0)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Client {
    /// The types of the placeholders that a release without tags gave it. Its model may still hold
    /// them, so they come with the saved state of that release.
    placeholders: BTreeSet<String>,
}

impl Ledger {
    /// An empty ledger, whose sessions make their placeholders with this key.
    pub fn new(tag_key: TagKey) -> Self {
        Self {
            tag_key,
            ..Self::default()
        }
    }

    pub(crate) fn tag_key(&self) -> &TagKey {
        &self.tag_key
    }

    pub(crate) fn tagger<'a>(&'a self, peers: &'a Peers) -> Tagger<'a> {
        Tagger {
            key: &self.tag_key,
            user: &peers.user,
        }
    }

    /// Whether this client was given a placeholder of this type that has no tag.
    pub(crate) fn gave_untagged(&self, peers: &Peers, name: &str) -> bool {
        let users = self.clients.lock();
        let client = users.get(&peers.user).and_then(|c| c.get(&peers.client));
        client.is_some_and(|client| client.placeholders.contains(name))
    }
}

/// A map that forgets the entry that was written longest ago.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Recent<T> {
    entries: HashMap<String, (u64, T)>,
    writes: u64,
}

impl<T: Default> Recent<T> {
    fn get(&self, key: &str) -> Option<&T> {
        self.entries.get(key).map(|(_, value)| value)
    }

    fn touch(&mut self, key: &str, capacity: usize) -> &mut T {
        if self.entries.len() >= capacity && !self.entries.contains_key(key) {
            let oldest = self.entries.values().map(|(written, _)| *written).min();
            self.entries
                .retain(|_, (written, _)| Some(*written) != oldest);
        }
        self.writes += 1;
        let (written, value) = self.entries.entry(key.to_owned()).or_default();
        *written = self.writes;
        value
    }
}
