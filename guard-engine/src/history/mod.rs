//! What one client has read from its servers, and what it said before reading it.
//!
//! The provenance rules ask it where a value in a call came from.

mod bloom_set;
mod extracted;
pub mod instructions;
mod lexicon;
mod recent_text;
mod secrets;
mod sketch;
mod summary;
mod update;
pub mod verbs;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memchr::{memchr, memrchr};
use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::normalise::lowered::BREAK;
use crate::normalise::readings;
use crate::recent_set::RecentSet;
use crate::shortcuts;
use crate::snapshot::digest;
use bloom_set::BloomSet;
pub use extracted::Extracted;
use recent_text::RecentText;
use secrets::Secrets;
use summary::Summary;
pub use update::Texts;
use update::Update;

/// Servers beyond this many are all counted as the last one.
const MAX_SERVERS: usize = 64;

/// At least this many of the client's own values are remembered.
const OWN_VALUES: usize = 4096;
/// A longer line is searched at once, which needs no copy of its text.
const MAX_DEFERRED_BYTES: usize = 128 << 10;

/// What one client has read from all its servers, and which values it sent before reading them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    servers: Vec<(String, Secrets)>,
    /// The addresses, hosts and accounts in results.
    places: BloomSet,
    /// For destinations that have no form of their own, such as a user's name.
    recent: RecentText,
    passages: RecentText,
    /// Values that the client sent before any result had them.
    own: RecentSet<OWN_VALUES>,
    /// The latest message's, until the next [`Self::lock`].
    #[serde(skip)]
    deferred: Option<Update>,
}

/// It holds the text of results, which must never reach a log.
impl fmt::Debug for History {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("History").finish_non_exhaustive()
    }
}

impl History {
    /// Locks a history and brings it up to date. Nothing reads or saves one without this.
    pub fn lock(shared: &Mutex<Self>) -> MutexGuard<'_, Self> {
        let mut history = shared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(update) = history.deferred.take() {
            history.apply(update);
        }
        history
    }

    fn index_of(&self, server: &str) -> usize {
        let known = self.servers.iter().position(|(name, _)| name == server);
        known.unwrap_or(self.servers.len().min(MAX_SERVERS - 1))
    }

    /// Takes in a result or an error, leaving out the `echoes` of the call that it answers.
    pub fn add_result(
        shared: &Mutex<Self>,
        server: &str,
        reply: Value<'_>,
        extracted: &mut Extracted,
        echoes: Vec<Vec<u8>>,
    ) {
        let add_secret = &mut |secret: &[u8]| Self::lock(shared).add_secret(server, secret);
        if reply.line().len() <= MAX_DEFERRED_BYTES && shortcuts::are_taken() {
            let mut readings = Texts::default();
            extracted.visit(reply, add_secret, &mut |reading| readings.push(reading));
            let mut history = Self::lock(shared);
            history.deferred = Some(Update::Result {
                server: history.add_server(server),
                readings,
                echoes,
            });
            return;
        }
        // The history is locked only to add to it, so a large result holds up no other session.
        let mut summary = Summary::default();
        extracted.visit(reply, add_secret, &mut |reading| {
            summary.add(reading, &echoes, &mut |places| {
                Self::lock(shared).add_places(places);
            });
        });
        let mut history = Self::lock(shared);
        let server = history.add_server(server);
        history.add_summary(server, summary);
    }

    /// Takes in values that the client has sent. Repeating a result does not make one its own.
    pub fn add_sent(shared: &Mutex<Self>, values: Texts) {
        Self::lock(shared).deferred = Some(Update::Sent(values));
    }

    fn apply(&mut self, update: Update) {
        match update {
            Update::Result {
                server,
                mut readings,
                echoes,
            } => {
                let mut summary = Summary::default();
                for reading in readings.iter_mut() {
                    summary.add(reading, &echoes, &mut |places| self.add_places(places));
                }
                self.add_summary(server, summary);
            }
            Update::Sent(mut values) => values.iter_mut().for_each(|value| self.add_own(value)),
        }
    }

    fn add_summary(&mut self, server: usize, mut summary: Summary) {
        self.add_places(&mut summary.places);
        self.recent.add(server, &summary.recent);
        self.passages.add(server, &summary.passages);
    }

    fn add_server(&mut self, server: &str) -> usize {
        let index = self.index_of(server);
        if index == self.servers.len() {
            self.servers.push((server.to_owned(), Secrets::default()));
        }
        index
    }

    fn add_secret(&mut self, server: &str, secret: &[u8]) {
        let index = self.add_server(server);
        if let Some((_, secrets)) = self.servers.get_mut(index) {
            secrets.insert(secret);
        }
    }

    fn add_places(&mut self, places: &mut Vec<u64>) {
        let foreign = places.drain(..).filter(|place| !self.own.contains(*place));
        foreign.for_each(|place| self.places.insert(place));
    }

    fn add_own(&mut self, value: &[u8]) {
        let key = digest(value);
        // A value that is the client's already is inserted again, so that it is not the next to be
        // forgotten.
        if self.own.contains(key) || !self.has_read(key, value) {
            self.own.insert(key);
        }
    }

    pub fn is_own(&self, value: &[u8]) -> bool {
        self.own.contains(digest(value))
    }

    pub fn is_blank(&self) -> bool {
        self.servers.is_empty()
    }

    pub fn came_from_result(&self, value: &[u8]) -> bool {
        let key = digest(value);
        !self.own.contains(key) && self.has_read(key, value)
    }

    fn has_read(&self, key: u64, value: &[u8]) -> bool {
        self.places.contains(key) || self.has_text(value)
    }

    /// Whether the text that is kept of results holds this value.
    pub fn has_text(&self, value: &[u8]) -> bool {
        let mut by_server = self.recent.by_server().chain(self.passages.by_server());
        !value.is_empty()
            && by_server.any(|server_text| server_text.occurrences(value).next().is_some())
    }

    /// The passages that give an instruction and hold this value.
    pub fn passages_with<'a>(&'a self, value: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.passages.by_server().flat_map(move |server_text| {
            let mut read = 0;
            let occurrences = server_text.occurrences(value);
            let server_text = server_text.text();
            occurrences.filter_map(move |at| {
                let start = memrchr(BREAK, server_text.get(read..at)?)
                    .map_or(read, |offset| read + offset + 1);
                read = memchr(BREAK, server_text.get(at..)?)
                    .map_or(server_text.len(), |offset| at + offset);
                server_text.get(start..read)
            })
        })
    }

    /// Whether a value holds a credential that another server returned, and this one did not.
    pub fn carries_secret(&self, server: &str, value: Value<'_>) -> bool {
        let receiver = self.servers.get(self.index_of(server));
        let is_foreign = |secret: &[u8]| receiver.is_none_or(|(_, its)| !its.contains(secret));
        let others = self.servers.iter();
        let others = others.filter(|(name, secrets)| name != server && !secrets.is_empty());
        let mut found = false;
        if others.clone().next().is_some() {
            crate::json::leaves("", value, &mut |_, leaf| {
                readings(&leaf.text(), |reading| {
                    let holds =
                        |(_, secrets): &(_, Secrets)| secrets.any_in(reading.text, is_foreign);
                    found = found || others.clone().any(holds);
                });
            });
        }
        found
    }
}
