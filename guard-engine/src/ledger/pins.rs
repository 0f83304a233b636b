//! The definitions that each tool is known by, and the records in which a driver stores them.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering;

use super::Ledger;
use crate::model::{Digest, Peers, PinEvent, PinRecord};

/// Past this a user's oldest pin is forgotten.
const MAX_PINS_PER_USER: usize = 50_000;
/// A server may word a tool differently for different clients, and each wording can be accepted.
const MAX_ACCEPTED: usize = 4;
/// A definition that holds the time would otherwise be recorded at every listing.
const MAX_RECORDED_CHANGES: usize = 16;

#[derive(Debug, Default)]
struct Pin {
    accepted: VecDeque<Digest>,
    changes: Vec<Digest>,
}

/// One user's pins, by the digest of their key.
#[derive(Debug, Default)]
pub(super) struct Pins {
    by_key: HashMap<Digest, Pin>,
    oldest_first: VecDeque<Digest>,
}

/// How a tool's definition compares with its pin.
pub struct PinStatus {
    pub is_pinned: bool,
    pub is_changed: bool,
    /// No record has this definition yet.
    pub is_unrecorded: bool,
}

impl Ledger {
    /// Takes in a record. Applying one twice changes nothing.
    pub fn apply_pin(&self, record: &PinRecord) {
        if self.pins.with(&record.key.user, |pins| pins.apply(record)) {
            self.has_changed_pins.store(true, Ordering::Relaxed);
        }
    }

    /// Whether any definition has changed, so that an acceptance may come at any moment.
    pub fn has_changed_pins(&self) -> bool {
        self.has_changed_pins.load(Ordering::Relaxed)
    }

    pub(crate) fn pin_status(&self, peers: &Peers, key: Digest, definition: Digest) -> PinStatus {
        self.pins
            .with(&peers.user, |pins| match pins.by_key.get(&key) {
                None => PinStatus {
                    is_pinned: false,
                    is_changed: false,
                    is_unrecorded: true,
                },
                Some(pin) => {
                    let is_changed = !pin.accepted.contains(&definition);
                    let has_room = pin.changes.len() < MAX_RECORDED_CHANGES;
                    PinStatus {
                        is_pinned: true,
                        is_changed,
                        is_unrecorded: is_changed && has_room && !pin.changes.contains(&definition),
                    }
                }
            })
    }
}

impl Pins {
    /// Says whether the record is of a change.
    fn apply(&mut self, record: &PinRecord) -> bool {
        let key = record.key.digest();
        if !self.by_key.contains_key(&key) {
            self.oldest_first.push_back(key);
            if self.oldest_first.len() > MAX_PINS_PER_USER {
                self.oldest_first
                    .pop_front()
                    .and_then(|oldest| self.by_key.remove(&oldest));
            }
        }
        let pin = self.by_key.entry(key).or_default();
        if pin.accepted.contains(&record.definition) {
            return false;
        }
        if pin.accepted.is_empty() || record.event == PinEvent::Accepted {
            pin.accepted.truncate(MAX_ACCEPTED - 1);
            pin.accepted.push_front(record.definition);
            pin.changes.clear();
            return false;
        }
        if pin.changes.len() < MAX_RECORDED_CHANGES && !pin.changes.contains(&record.definition) {
            pin.changes.push(record.definition);
        }
        true
    }
}
