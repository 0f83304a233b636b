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
pub mod verbs;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memchr::{memchr, memmem, memrchr};
use serde::{Deserialize, Serialize};

use crate::detect::destinations;
use crate::json::{Leaf, Value};
use crate::normalise::lowered::{self, BREAK};
use crate::normalise::readings;
use crate::recent_set::RecentSet;
use crate::snapshot::digest;
use bloom_set::BloomSet;
pub use extracted::Extracted;
use extracted::Part;
use recent_text::RecentText;
use secrets::Secrets;

/// Servers beyond this many are all counted as the last one.
const MAX_SERVERS: usize = 64;

/// No instruction is shorter, and no destination.
const MIN_TEXT_BYTES: usize = 4;

/// At least this many of the client's own values are remembered.
const OWN_VALUES: usize = 4096;

const PLACES_AT_ONCE: usize = 1024;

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
}

/// It holds the text of results, which must never reach a log.
impl fmt::Debug for History {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("History").finish_non_exhaustive()
    }
}

impl History {
    pub fn lock(shared: &Mutex<Self>) -> MutexGuard<'_, Self> {
        shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn index_of(&self, server: &str) -> usize {
        let known = self.servers.iter().position(|(name, _)| name == server);
        known.unwrap_or(self.servers.len().min(MAX_SERVERS - 1))
    }

    /// Learns from a result or an error, leaving out the `echoes` of the call that it answers.
    ///
    /// The history is locked only to add to it, so a large result holds up no other session.
    pub fn read(
        shared: &Mutex<Self>,
        server: &str,
        reply: Value<'_>,
        extracted: &mut Extracted,
        echoes: &[Vec<u8>],
    ) {
        let mut recent = Vec::new();
        let mut passages = Vec::new();
        let mut folded = Vec::new();
        let mut places = Vec::new();
        let mut last_place = Vec::new();
        let mut add_secret = |secret: &[u8]| Self::lock(shared).add_secret(server, secret);
        let mut study = |text: &mut [u8]| {
            if text.len() >= MIN_TEXT_BYTES {
                echoes.iter().for_each(|echo| blank(text, echo));
                destinations::find(text, &mut |_, place| {
                    // Links in a row mostly lead to one host.
                    if *last_place != *place {
                        last_place.clear();
                        last_place.extend_from_slice(place);
                        places.push(digest(place));
                    }
                    if places.len() == PLACES_AT_ONCE {
                        Self::lock(shared).add_places(&mut places);
                    }
                });
                instructions::gather(text, &mut passages);
            }
            recent_text::append_ends(&mut recent, text);
        };
        crate::json::leaves("", reply, &mut |key, leaf| {
            if is_envelope(key, leaf) {
                return;
            }
            let mut is_extracted = false;
            while let Leaf::String(string) = leaf
                && let Some((part, bytes)) = extracted.take(string.span().start)
            {
                is_extracted = true;
                match part {
                    Part::Reading => study(bytes),
                    Part::Secret => add_secret(bytes),
                    // The history has not read a copy that stands elsewhere in the message.
                    Part::Repeat(earlier) => is_extracted = earlier >= reply.start(),
                }
            }
            if !is_extracted {
                let text = leaf.text();
                readings(&text, |reading| {
                    folded.clear();
                    lowered::fold_into(&mut folded, reading.text);
                    study(&mut folded);
                });
                secrets::find(key, &text, &mut add_secret);
            }
        });
        let mut history = Self::lock(shared);
        let index = history.add_server(server);
        history.add_places(&mut places);
        history.recent.add(index, &recent);
        history.passages.add(index, &passages);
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

    /// Learns a value that the client has sent. Repeating a result does not make it the client's.
    pub fn record_sent(&mut self, value: &[u8]) {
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

/// Whether a string is the protocol's own, or an image.
fn is_envelope(key: &str, leaf: Leaf<'_>) -> bool {
    let is_binary = |text: &str| text.len() > 1024 && memchr(b' ', text.as_bytes()).is_none();
    match key {
        "type" => matches!(&*leaf.text(), "text" | "image" | "audio" | "resource"),
        "data" | "blob" => is_binary(&leaf.text()),
        _ => false,
    }
}

fn blank(text: &mut [u8], echo: &[u8]) {
    let found = memmem::find(text, echo);
    if let Some(copy) = found.and_then(|at| text.get_mut(at..at + echo.len())) {
        copy.fill(b' ');
    }
}
