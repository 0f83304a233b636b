//! What a new worker needs to take over a session, kept in memory that the supervisor holds unread.
//!
//! | Offset | Bytes | Content |
//! |---|---|---|
//! | 0 | 4 | The format's version, or 0 in a new journal |
//! | 4 | 1 | Whether the stream is known to be MCP |
//! | 8 | 2 | [`Progress`] of the directions from the client and from the server |
//! | 12 | 4 | How many slots have ever been used |
//! | 256 | 256 each | Pending requests: side (0 if free), two lengths, method, id |

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::atomic::{Ordering, compiler_fence},
};

use guard_engine::{Pending, Side};

use crate::sys::SharedMemory;

const VERSION: u32 = 1;
const RECOGNISED: usize = 4;
const PROGRESS: usize = 8;
const SLOTS_USED: usize = 12;
const SLOT_BYTES: usize = 256;
const SLOTS: usize = 8192;

/// How far one direction had got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Everything read has been written.
    Idle = 0,
    /// Bytes are in the worker's hands, and none of their line has been written.
    Holding = 1,
    /// The reader may have part of a line.
    Writing = 2,
}

pub struct Journal {
    memory: SharedMemory,
    slots: HashMap<u64, usize>,
    free: Vec<usize>,
}

/// What the last worker left.
pub struct Recovered {
    pub recognised: bool,
    pub progress: [Progress; 2],
    /// The sender, method and id of each request that had no reply.
    pub pending: Vec<(Side, String, Vec<u8>)>,
}

impl Journal {
    pub fn create_file() -> io::Result<OwnedFd> {
        SharedMemory::create_file(SLOT_BYTES * (SLOTS + 1))
    }

    /// Takes the journal over. Requests that are still to count as pending must be opened again.
    pub fn open(file: impl AsFd) -> io::Result<(Self, Option<Recovered>)> {
        let memory = SharedMemory::map(file)?;
        let mut journal = Self {
            memory,
            slots: HashMap::new(),
            free: Vec::new(),
        };
        let version = journal.word(0);
        if version > VERSION {
            return Err(io::Error::other(format!(
                "the journal has the unknown version {version}"
            )));
        }
        let progress = [0, 1].map(|lane| match journal.memory.bytes().get(PROGRESS + lane) {
            Some(0) => Progress::Idle,
            Some(1) => Progress::Holding,
            _ => Progress::Writing,
        });
        let recognised = journal.memory.bytes().get(RECOGNISED) == Some(&1);
        let used = journal.word(SLOTS_USED) as usize;
        let pending = (0..used.min(SLOTS))
            .filter_map(|slot| journal.read_slot(slot))
            .collect();
        journal.put(SLOTS_USED, &0_u32.to_ne_bytes());
        journal.put(0, &VERSION.to_ne_bytes());
        Ok((
            journal,
            (version != 0).then_some(Recovered {
                recognised,
                progress,
                pending,
            }),
        ))
    }

    pub fn set_recognised(&mut self) {
        self.put(RECOGNISED, &[1]);
    }

    pub fn set_progress(&mut self, from: Side, progress: Progress) {
        self.put(PROGRESS + super::lane_index(from), &[progress as u8]);
    }

    /// An id too long for a slot is left out: after a crash its reply is scanned but not paired.
    pub fn open_request(&mut self, pending: &Pending) {
        let (method, id): (_, &[u8]) = (pending.method.as_bytes(), pending.id.as_ref());
        self.close_request(pending.key);
        let used = self.word(SLOTS_USED) as usize;
        if 3 + method.len() + id.len() > SLOT_BYTES || (self.free.is_empty() && used == SLOTS) {
            return;
        }
        let slot = self.free.pop().unwrap_or(used);
        let start = slot_start(slot);
        self.put(start + 1, &[method.len() as u8, id.len() as u8]);
        self.put(start + 3, method);
        self.put(start + 3 + method.len(), id);
        // Last, so that a slot is never in use and half written.
        self.put(start, &[1 + super::lane_index(pending.from) as u8]);
        self.put(SLOTS_USED, &(used.max(slot + 1) as u32).to_ne_bytes());
        self.slots.insert(pending.key, slot);
    }

    pub fn close_request(&mut self, key: u64) {
        if let Some(slot) = self.slots.remove(&key) {
            self.put(slot_start(slot), &[0]);
            self.free.push(slot);
        }
    }

    fn read_slot(&mut self, slot: usize) -> Option<(Side, String, Vec<u8>)> {
        let bytes = self
            .memory
            .bytes()
            .get(slot_start(slot)..)?
            .get(..SLOT_BYTES)?;
        let (&[side, method_len, id_len], rest) = bytes.split_first_chunk()?;
        let side = *[Side::Client, Side::Server].get(usize::from(side).checked_sub(1)?)?;
        let (method, rest) = rest.split_at_checked(method_len.into())?;
        Some((
            side,
            String::from_utf8_lossy(method).into(),
            rest.get(..id_len.into())?.to_vec(),
        ))
    }

    fn word(&mut self, offset: usize) -> u32 {
        let bytes = self
            .memory
            .bytes()
            .get(offset..)
            .and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u32::from_ne_bytes(*bytes))
    }

    fn put(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(place) = self.memory.bytes().get_mut(offset..offset + bytes.len()) {
            place.copy_from_slice(bytes);
        }
        // A kill can come between any two instructions, so writes must stay in order.
        compiler_fence(Ordering::SeqCst);
    }
}

fn slot_start(slot: usize) -> usize {
    SLOT_BYTES * (slot + 1)
}
