//! What one client has read from its servers, and what it said before reading it.
//!
//! The provenance rules ask it where a value in a call came from.

mod backlog;
mod bloom_set;
mod extracted;
mod index;
pub mod instructions;
mod lexicon;
mod recent_text;
mod secrets;
mod sketch;
mod summary;
pub mod verbs;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::mcp::MAX_BRIEF_FRAME_BYTES;
use crate::normalise::readings;
use crate::shortcuts;
use crate::sync::lock;
pub use backlog::Texts;
use backlog::{Backlog, Update};
pub use extracted::Extracted;
pub use index::Index;
use secrets::Secrets;
use summary::Summary;

/// Servers beyond this many are all counted as the last one.
const MAX_SERVERS: usize = 64;

/// Enough for any reply that is judged briefly, also a cached result in its envelope.
const MAX_DEFERRED_BYTES: usize = 2 * MAX_BRIEF_FRAME_BYTES;

/// What one client has read from all its servers. Its sessions share it, on any thread.
///
/// Only the index is ever locked for long, so a message that looks nothing up waits for no other.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    servers: Mutex<Vec<(String, Arc<Secrets>)>>,
    #[serde(flatten)]
    index: Mutex<Index>,
    /// Empty it with [`Self::index`] before saving.
    #[serde(skip)]
    backlog: Mutex<Backlog>,
}

/// It holds the text of results, which must never reach a log.
impl fmt::Debug for History {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("History").finish_non_exhaustive()
    }
}

impl History {
    /// Locks the index and brings it up to date.
    pub fn index(&self) -> MutexGuard<'_, Index> {
        let mut index = self.index.lock().unwrap_or_else(|poisoned| {
            // The panic took with it whatever was being added.
            let mut index = poisoned.into_inner();
            index.is_incomplete = true;
            self.index.clear_poison();
            index
        });
        let updates = lock(&self.backlog).take();
        updates.for_each(|update| index.apply(update));
        index
    }

    /// The same, unless another thread has the index or panicked with it, or there is much to add.
    pub fn index_if_quick(&self) -> Option<MutexGuard<'_, Index>> {
        let mut index = self.index.try_lock().ok()?;
        let updates = lock(&self.backlog).take_if_quick()?;
        updates.for_each(|update| index.apply(update));
        Some(index)
    }

    pub fn has_backlog(&self) -> bool {
        !lock(&self.backlog).is_empty()
    }

    pub fn has_full_backlog(&self) -> bool {
        lock(&self.backlog).is_full()
    }

    /// Takes in a result or an error, leaving out the `echoes` of the call that it answers.
    pub fn add_result(
        &self,
        server: &str,
        reply: Value<'_>,
        extracted: &mut Extracted,
        echoes: Vec<Vec<u8>>,
    ) {
        let server = self.add_server(server);
        let add_secret = &mut |secret: &[u8]| {
            if let Some((_, secrets)) = lock(&self.servers).get_mut(server) {
                Arc::make_mut(secrets).insert(secret);
            }
        };
        if reply.line().len() <= MAX_DEFERRED_BYTES && shortcuts::are_taken() {
            let mut readings = Texts::default();
            extracted.visit(reply, add_secret, &mut |reading| readings.push(reading));
            return lock(&self.backlog).push(Update::Result {
                server,
                readings,
                echoes,
            });
        }
        // A longer one is searched at once, which needs no copy of its text. The index is locked
        // only to add to it.
        let mut summary = Summary::default();
        extracted.visit(reply, add_secret, &mut |reading| {
            summary.add(reading, &echoes, &mut |places| {
                self.index().add_places(places);
            });
        });
        self.index().add_summary(server, summary);
    }

    /// Takes in values that the client has sent. Repeating a result does not make one its own.
    pub fn add_sent(&self, values: Texts) {
        lock(&self.backlog).push(Update::Sent(values));
    }

    fn add_server(&self, server: &str) -> usize {
        let mut servers = lock(&self.servers);
        let position = position_of(&servers, server);
        if position == servers.len() {
            servers.push((server.to_owned(), Arc::default()));
        }
        position
    }

    /// Whether no server has answered yet.
    pub fn is_blank(&self) -> bool {
        lock(&self.servers).is_empty()
    }

    /// Whether a value holds a credential that another server returned, and this one did not.
    pub fn carries_secret(&self, server: &str, value: Value<'_>) -> bool {
        // The search can be long, so it has its own references and no lock.
        let servers = lock(&self.servers);
        let others =
            (servers.iter()).filter(|(name, secrets)| name != server && !secrets.is_empty());
        let others = Vec::from_iter(others.map(|(_, secrets)| Arc::clone(secrets)));
        if others.is_empty() {
            return false;
        }
        let receiver = servers.get(position_of(&servers, server));
        let receiver = receiver.map(|(_, secrets)| Arc::clone(secrets));
        drop(servers);
        let is_foreign = |secret: &[u8]| receiver.as_ref().is_none_or(|its| !its.contains(secret));
        let mut found = false;
        crate::json::leaves("", value, &mut |_, leaf| {
            readings(&leaf.text(), |reading| {
                found = found || (others.iter()).any(|its| its.any_in(reading.text, is_foreign));
            });
        });
        found
    }
}

/// Where a server is listed, or would be.
fn position_of(servers: &[(String, Arc<Secrets>)], server: &str) -> usize {
    let known = servers.iter().position(|(name, _)| name == server);
    known.unwrap_or(servers.len().min(MAX_SERVERS - 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Document;

    #[test]
    fn a_message_is_taken_in_while_the_index_is_in_use() {
        let history = History::default();
        let in_use = history.index();
        let reply = Document::parse(br#"{"text": "Mail zed@far.example"}"#).unwrap();
        history.add_result("inbox", reply.root(), &mut Extracted::default(), Vec::new());
        assert!(!history.is_blank() && !history.carries_secret("office", reply.root()));
        assert!(history.index_if_quick().is_none());
        drop(in_use);
        let index = history.index_if_quick().unwrap();
        assert!(index.came_from_result(b"zed@far.example"));
    }
}
