//! The part of a history in which a value is looked up.

use memchr::{memchr, memrchr};
use serde::{Deserialize, Serialize};

use super::backlog::Update;
use super::bloom_set::BloomSet;
use super::recent_text::RecentText;
use super::summary::Summary;
use crate::normalise::lowered::BREAK;
use crate::recent_set::RecentSet;
use crate::snapshot::digest;

/// At least this many of the client's own values are remembered.
const OWN_VALUES: usize = 4096;

/// What a client's results held, and which values it sent before reading them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Index {
    /// The addresses, hosts and accounts in results.
    places: BloomSet,
    /// For destinations that have no form of their own, such as a user's name.
    recent: RecentText,
    passages: RecentText,
    /// Values that the client sent before any result had them.
    own: RecentSet<OWN_VALUES>,
    /// Results that the client has read may be missing.
    pub is_incomplete: bool,
}

impl Index {
    pub(super) fn apply(&mut self, update: Update) {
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

    pub(super) fn add_summary(&mut self, server: usize, mut summary: Summary) {
        self.add_places(&mut summary.places);
        self.recent.add(server, &summary.recent);
        self.passages.add(server, &summary.passages);
    }

    pub(super) fn add_places(&mut self, places: &mut Vec<u64>) {
        let foreign = places.drain(..).filter(|place| !self.own.contains(*place));
        foreign.for_each(|place| self.places.insert(place));
    }

    fn add_own(&mut self, value: &[u8]) {
        let key = digest(value);
        // A value that is the client's already is inserted again, so that it is not the next to be
        // forgotten. Once results are missing, any new value may have come from one.
        if self.own.contains(key) || !(self.is_incomplete || self.has_read(key, value)) {
            self.own.insert(key);
        }
    }

    pub fn is_own(&self, value: &[u8]) -> bool {
        self.own.contains(digest(value))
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
}
