//! The journal's record of each request, from its verdict until its answer has been written.
//!
//! | Offset in a slot | Content |
//! |---|---|
//! | 0 | Who asked, or 0 if the slot is free |
//! | 1 | Its [`RequestState`] |
//! | 2, 3 | The lengths of the method and the id |
//! | 4 | Until its frame has left the spool, one more than that frame's place there |
//! | 8 | The ticket of the write that ends its answer |
//! | 12 | The epoch in which the slot was filled |
//! | 16 | The method and the id |

use guard_engine::Side;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Journal, SLOTS_AT, SLOTS_USED_AT, SPOOLS_AT, side_index};
use crate::stdio::SIDES;

const SLOT_BYTES: usize = 256;
const SLOTS: usize = (SPOOLS_AT - SLOTS_AT) / SLOT_BYTES;
const STATE: usize = 1;
const TENTATIVE: usize = 4;
const TICKET: usize = 8;
const EPOCH: usize = 12;
const TEXT: usize = 16;

/// How far a request has got, which says what to do about it after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestState {
    /// The request or its answer is only in the worker's memory, and would die with it.
    InWorker = 0,
    Forwarded = 1,
    /// Its sender expects nothing more, so a reply is to be dropped.
    Answered = 2,
}

/// What to note for the request with this key once certain bytes have been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnWritten {
    Forward(u64),
    Answer(u64),
    /// An error in place of a reply that may still come.
    #[serde(rename = "Excuse")]
    ErrorReply(u64),
}

impl OnWritten {
    pub fn answered(self) -> Option<u64> {
        match self {
            Self::Forward(_) => None,
            Self::Answer(key) | Self::ErrorReply(key) => Some(key),
        }
    }
}

/// Finds slots by the engine's keys.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    slots: FxHashMap<u64, usize>,
    free: Vec<usize>,
    /// The last key given to a request that the engine does not count as pending.
    own_key: u64,
    #[serde(skip)]
    tentative: Vec<usize>,
    /// For each side, a held request whose second verdict is awaited.
    superseded: [Option<usize>; 2],
}

/// A slot as the last worker left it.
pub struct RecoveredRequest {
    pub slot: usize,
    pub from: Side,
    pub method: String,
    pub id: Vec<u8>,
    pub state: RequestState,
    pub spooled_at: Option<usize>,
    pub ticket: u32,
    pub epoch: u32,
}

impl Journal {
    /// A key that the engine never uses.
    pub fn own_key(&mut self) -> u64 {
        self.index.own_key = self.index.own_key.wrapping_sub(1);
        self.index.own_key
    }

    /// An id too long for a slot is left out: after a crash its reply is scanned but not paired.
    pub fn insert(
        &mut self,
        key: u64,
        from: Side,
        (method, id): (&str, &[u8]),
        spooled_at: Option<usize>,
    ) {
        let used = self.word(SLOTS_USED_AT) as usize;
        let is_full = self.index.free.is_empty() && used >= SLOTS;
        if TEXT + method.len() + id.len() > SLOT_BYTES || is_full {
            return;
        }
        let slot = self.index.free.pop().unwrap_or(used);
        let start = start_of(slot);
        let epoch = self.epoch();
        self.put(
            start + STATE,
            &[
                RequestState::InWorker as u8,
                method.len() as u8,
                id.len() as u8,
            ],
        );
        self.set_word(start + TENTATIVE, spooled_at.map_or(0, |at| at as u32 + 1));
        self.set_word(start + TICKET, 0);
        self.set_word(start + EPOCH, epoch);
        self.put(start + TEXT, method.as_bytes());
        self.put(start + TEXT + method.len(), id);
        // Last, so that a slot is never in use and half written.
        self.put(start, &[1 + side_index(from) as u8]);
        self.set_word(SLOTS_USED_AT, used.max(slot + 1) as u32);
        self.index.tentative.push(slot);
        if let Some(older) = self.index.slots.insert(key, slot) {
            self.free(older);
        }
    }

    /// Makes the slots of a verdict count, and lets its frame go, in one step.
    pub fn commit(&mut self, from: Side, unjudged: usize) {
        self.consume(from, unjudged);
        while let Some(slot) = self.index.tentative.pop() {
            self.set_word(start_of(slot) + TENTATIVE, 0);
        }
        if let Some(slot) = self
            .index
            .superseded
            .get_mut(side_index(from))
            .and_then(Option::take)
        {
            self.free(slot);
        }
    }

    /// Keeps a held request's slot only until the next commit, which has its second verdict.
    pub fn supersede(&mut self, from: Side, key: u64) {
        if let Some(superseded) = self.index.superseded.get_mut(side_index(from)) {
            *superseded = self.index.slots.remove(&key);
        }
    }

    pub fn set_state(&mut self, key: u64, state: RequestState) {
        if let Some(&slot) = self.index.slots.get(&key) {
            self.set_slot_state(slot, state);
        }
    }

    pub fn was_asked_by(&mut self, key: u64, from: Side) -> bool {
        let slot = self.index.slots.get(&key).copied();
        slot.is_some_and(|slot| self.array(start_of(slot)) == [1 + side_index(from) as u8])
    }

    pub fn set_ticket(&mut self, key: u64, ticket: u32) {
        if let Some(&slot) = self.index.slots.get(&key) {
            self.set_word(start_of(slot) + TICKET, ticket);
        }
    }

    pub fn note_written(&mut self, update: OnWritten) {
        match update {
            OnWritten::Forward(key) => self.set_state(key, RequestState::Forwarded),
            OnWritten::ErrorReply(key) => self.set_state(key, RequestState::Answered),
            OnWritten::Answer(key) => self.remove(key),
        }
    }

    pub fn remove(&mut self, key: u64) {
        if let Some(slot) = self.index.slots.remove(&key) {
            self.free(slot);
        }
    }

    /// The slots in use. Each is to be [freed](Self::free) or [given a key](Self::rekey).
    pub fn recover_requests(&mut self) -> Vec<RecoveredRequest> {
        self.index = Index::default();
        let mut recovered = Vec::new();
        for slot in 0..(self.word(SLOTS_USED_AT) as usize).min(SLOTS) {
            match self.read_slot(slot) {
                Some(found) => recovered.push(found),
                None => self.free(slot),
            }
        }
        recovered
    }

    pub fn rekey(&mut self, slot: usize, key: u64) {
        self.index.slots.insert(key, slot);
    }

    /// Records what recovery has concluded, so that it holds after another crash.
    pub fn conclude(&mut self, slot: usize, state: RequestState) {
        let epoch = self.epoch();
        if self.array(start_of(slot) + STATE) != [RequestState::Answered as u8] {
            self.set_word(start_of(slot) + EPOCH, epoch);
        }
        self.set_slot_state(slot, state);
        self.set_word(start_of(slot) + TENTATIVE, 0);
        self.set_word(start_of(slot) + TICKET, 0);
    }

    pub fn free(&mut self, slot: usize) {
        self.put(start_of(slot), &[0]);
        self.index.free.push(slot);
    }

    fn set_slot_state(&mut self, slot: usize, state: RequestState) {
        self.put(start_of(slot) + STATE, &[state as u8]);
    }

    fn read_slot(&mut self, slot: usize) -> Option<RecoveredRequest> {
        let start = start_of(slot);
        let [side, state, method_len, id_len] = self.array(start).map(usize::from);
        let text = self.bytes(start + TEXT, method_len + id_len).to_vec();
        let (method, id) = text.split_at_checked(method_len)?;
        Some(RecoveredRequest {
            slot,
            from: *SIDES.get(side.checked_sub(1)?)?,
            method: String::from_utf8_lossy(method).into(),
            id: id.to_vec(),
            state: *[
                RequestState::InWorker,
                RequestState::Forwarded,
                RequestState::Answered,
            ]
            .get(state)?,
            spooled_at: (self.word(start + TENTATIVE) as usize).checked_sub(1),
            ticket: self.word(start + TICKET),
            epoch: self.word(start + EPOCH),
        })
    }
}

fn start_of(slot: usize) -> usize {
    SLOTS_AT + SLOT_BYTES * slot
}
