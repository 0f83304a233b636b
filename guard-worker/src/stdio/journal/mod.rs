//! What the next worker needs if this one is killed, in memory that the supervisor holds unread.
//!
//! A kill can come between any two instructions, so each change is one aligned store, and their
//! order matters.
//!
//! | Offset | Content | Kept by |
//! |---|---|---|
//! | 0 | The words below | |
//! | 128, 256 | A [`Field`] table for the direction from the client, and from the server | `writes`, `spool` |
//! | 512 | A slot for each request that awaits an answer | `requests` |
//! | 2 MiB | The bytes from the server that are not yet judged | `spool` |
//! | 3 MiB | Those from the client | `spool` |

mod requests;
mod spool;
mod verdicts;
mod writes;

use std::{io, os::fd::AsFd, rc::Rc};

use guard_engine::Side;
use guard_host::sys::SharedMemory;
pub use requests::{Index, OnWritten, RecoveredRequest, RequestState};
pub use spool::{SERVER_BYTES, usable_bytes};
pub use writes::StagingPipe;

use super::side_index;

const VERSION: u32 = 2;
/// 0 until a relay has started.
const VERSION_AT: usize = 0;
const RECOGNISED_AT: usize = 4;
/// How many relays have had the session.
const EPOCH_AT: usize = 8;
pub const SLOTS_USED_AT: usize = 12;
pub const SLOTS_AT: usize = 512;
pub const SPOOLS_AT: usize = 2 << 20;

/// One direction's words, by their offset.
#[derive(Clone, Copy)]
pub enum Field {
    /// Two words: where the spool's bytes start and end.
    Span = 0,
    /// A read may have put more bytes after the end.
    Reading = 8,
    /// The spool has been replayed once, and nothing has been judged since.
    Replayed = 12,
    /// A reply may be missing that no slot accounts for.
    Unaccounted = 16,
    /// Some of the spool's bytes may have been passed on unjudged.
    Passing = 20,
    /// The reader may have part of a line.
    MidLine = 24,
    /// The number of the last recorded write, and its length or 0.
    Ticket = 28,
    Needed = 32,
    /// The worker whose staging pipe holds that write.
    StagedBy = 36,
    /// One more than the place in the spool of a frame that may have a receipt already, or 0.
    Receipted = 40,
    /// Where the kernel stores that write's count of bytes.
    SendRecord = 64,
}

/// A session's unjudged bytes and unanswered requests, in memory that outlives the worker.
pub struct Journal {
    pub memory: SharedMemory,
    pub index: Index,
    pub staging_pipe: Rc<StagingPipe>,
    /// Whether a spool has pages to give back.
    pub has_spare_pages: bool,
}

impl Journal {
    pub fn open(file: impl AsFd, staging_pipe: Rc<StagingPipe>) -> io::Result<Self> {
        let mut journal = Self {
            memory: SharedMemory::map(file)?,
            index: Index::default(),
            staging_pipe,
            has_spare_pages: false,
        };
        match journal.word(VERSION_AT) {
            0 | VERSION => Ok(journal),
            other => Err(io::Error::other(format!(
                "the journal has the unknown version {other}"
            ))),
        }
    }

    pub fn is_new(&mut self) -> bool {
        self.word(VERSION_AT) == 0
    }

    pub fn epoch(&mut self) -> u32 {
        self.word(EPOCH_AT)
    }

    /// Called before a relay first reads or writes. What an earlier one saved is then out of date.
    pub fn begin(&mut self) {
        let epoch = self.epoch().wrapping_add(1);
        self.set_word(EPOCH_AT, epoch);
        self.set_word(VERSION_AT, VERSION);
    }

    pub fn is_recognised(&mut self) -> bool {
        self.word(RECOGNISED_AT) != 0
    }

    pub fn set_recognised(&mut self) {
        self.set_word(RECOGNISED_AT, 1);
    }

    pub fn get(&mut self, from: Side, field: Field) -> u32 {
        self.word(field.at(from))
    }

    pub fn is(&mut self, from: Side, field: Field) -> bool {
        self.get(from, field) != 0
    }

    pub fn set(&mut self, from: Side, field: Field, value: impl Into<u32>) {
        self.set_word(field.at(from), value.into());
    }

    pub fn word(&mut self, offset: usize) -> u32 {
        u32::from_ne_bytes(self.array(offset))
    }

    pub fn set_word(&mut self, offset: usize, value: u32) {
        self.put(offset, &value.to_ne_bytes());
    }

    pub fn array<const N: usize>(&mut self, offset: usize) -> [u8; N] {
        let bytes = self.memory.bytes().get(offset..);
        bytes
            .and_then(<[u8]>::first_chunk)
            .map_or([0; N], |bytes| *bytes)
    }

    pub fn bytes(&mut self, offset: usize, len: usize) -> &mut [u8] {
        self.memory
            .bytes()
            .get_mut(offset..offset + len)
            .unwrap_or_default()
    }

    #[inline]
    pub fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.memory.put(offset, bytes);
    }
}

impl Field {
    pub fn at(self, from: Side) -> usize {
        128 * (1 + side_index(from)) + self as usize
    }
}
