//! The memory file in which drafts wait to be signed. It outlives the worker and the supervisor.
//!
//! The worker maps it and appends. The signer only copies out of it, and checks every length.
//! A position counts the bytes appended since the file was made, and wraps around its data.
//!
//! | Offset | Content |
//! |---|---|
//! | 0 | The position after the last whole record |
//! | 8 | How many drafts have found no room |
//! | 4096 | [Records](super::record) |

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use guard_engine::receipt::Draft;
use serde::{Deserialize, Serialize};

use super::{Batch, QueueFile, WriterStatus, record};
use crate::sys::{PAGE_BYTES, SharedMemory};

pub const VERSION: u32 = 1;
const END_AT: usize = 0;
const LOST_AT: usize = 8;
const DATA_AT: usize = PAGE_BYTES;
/// Pages are given back in steps of this size, once all their drafts are stored. No page is larger.
const STEP_BYTES: usize = 64 << 10;

/// How far the ring has been filled.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fill {
    pub end: u64,
    /// The drafts that found no room, since the file was made.
    pub lost: u64,
}

impl Fill {
    /// The signer's bookmark outlives the worker, so a damaged worker's numbers must not get there.
    fn is_possible(self, stored: u64, capacity: usize) -> bool {
        const MAX_LOST: u64 = 1 << 48;
        self.end.saturating_sub(stored) <= capacity as u64 && self.lost < MAX_LOST
    }
}

pub fn create_file() -> io::Result<OwnedFd> {
    let bytes = crate::quota::budget().receipt_queue_bytes();
    SharedMemory::create_file(DATA_AT + bytes.next_multiple_of(STEP_BYTES))
}

/// The offset in the file of each piece of a run of bytes, and the length of the first.
fn locate(position: u64, len: usize, capacity: usize) -> (usize, usize) {
    let offset = (position % capacity as u64) as usize;
    (DATA_AT + offset, len.min(capacity - offset))
}

fn capacity_of(file_len: usize) -> io::Result<usize> {
    let capacity = file_len.saturating_sub(DATA_AT);
    let is_usable = capacity >= 2 * record::MAX_BYTES && capacity.is_multiple_of(STEP_BYTES);
    (is_usable.then_some(capacity))
        .ok_or_else(|| io::Error::other("the receipt queue has an impossible size"))
}

/// The end of the ring at which drafts go in.
pub struct Producer {
    memory: SharedMemory,
    capacity: usize,
    fill: Fill,
    /// What lies before this position can be written over.
    released: u64,
    record: Vec<u8>,
    copy: Option<QueueFile>,
}

impl Producer {
    /// `signer` has the position before which everything is on disk, and the losses that it knows.
    pub fn open(file: impl AsFd, signer: &WriterStatus) -> io::Result<Self> {
        let stored = signer.position;
        let mut memory = SharedMemory::map(file)?;
        let mut fill = fill_in(memory.bytes());
        let capacity = capacity_of(memory.bytes().len())?;
        let is_damaged = !fill.is_possible(stored, capacity);
        if is_damaged {
            fill = Fill::default();
        }
        // A count that started again would hide as many new losses as have been reported.
        (fill.end, fill.lost) = (fill.end.max(stored), fill.lost.max(signer.no_room));
        let mut producer = Self {
            capacity,
            memory,
            fill,
            released: step_below(stored),
            record: Vec::new(),
            copy: None,
        };
        if is_damaged {
            // Both words are written anew, so that the next worker finds them sound.
            producer.set_word(LOST_AT, fill.lost);
            producer.append(&record::damage(capacity as u64));
        }
        Ok(producer)
    }

    /// For a new ring that no other process holds.
    pub fn copied_to(self, copy: Option<QueueFile>) -> Self {
        Self { copy, ..self }
    }

    pub fn fill(&self) -> Fill {
        self.fill
    }

    /// False if there is no room. A kill leaves all of the record or none.
    pub fn append(&mut self, draft: &Draft) -> bool {
        let mut record = std::mem::take(&mut self.record);
        record::encode(draft, &mut record);
        let end = self.fill.end.saturating_add(record.len() as u64);
        let fits = end - self.released <= self.capacity as u64;
        if fits {
            self.put(self.fill.end, &record);
            self.fill.end = end;
            self.set_word(END_AT, end);
            self.copy.iter_mut().for_each(|copy| copy.append(&record));
        }
        self.record = record;
        fits
    }

    pub fn count_lost(&mut self) {
        self.fill.lost += 1;
        self.set_word(LOST_AT, self.fill.lost);
        self.copy.iter_mut().for_each(QueueFile::count_lost);
    }

    /// Has the signer pass over the record that starts at this position.
    pub fn withdraw(&mut self, start: u64) {
        self.put(start + record::WITHDRAWN_AT as u64, &[1]);
        self.copy.iter_mut().for_each(|copy| copy.withdraw(start));
    }

    pub fn release(&mut self, stored: u64) {
        if let Some(copy) = &mut self.copy {
            let len = self.fill.end.saturating_sub(stored) as usize;
            let (offset, first) = locate(stored, len, self.capacity);
            let bytes = &*self.memory.bytes();
            let pieces = [offset..offset + first, DATA_AT..DATA_AT + len - first];
            let unsigned = pieces.map(|piece| bytes.get(piece).unwrap_or_default());
            copy.release(stored, || unsigned.concat());
        }
        let until = step_below(stored.min(self.fill.end));
        let len = (until.saturating_sub(self.released) as usize).min(self.capacity);
        if len > 0 {
            let (offset, first) = locate(self.released, len, self.capacity);
            self.memory.discard(offset..offset + first);
            self.memory.discard(DATA_AT..DATA_AT + len - first);
            self.released = until;
        }
    }

    fn put(&mut self, position: u64, bytes: &[u8]) {
        let (offset, first) = locate(position, bytes.len(), self.capacity);
        let (head, tail) = bytes.split_at(first);
        self.memory.put(offset, head);
        self.memory.put(DATA_AT, tail);
    }

    fn set_word(&mut self, offset: usize, value: u64) {
        self.memory.put(offset, &value.to_le_bytes());
    }
}

/// Steps start where pages of the file do, and the data does not.
fn step_below(position: u64) -> u64 {
    let into_step = position.wrapping_add(DATA_AT as u64) % STEP_BYTES as u64;
    position.saturating_sub(into_step)
}

fn fill_in(header: &[u8]) -> Fill {
    let word = |at: usize| {
        let bytes = header.get(at..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
    };
    Fill {
        end: word(END_AT),
        lost: word(LOST_AT),
    }
}

/// The end of the ring at which drafts come out.
pub struct Consumer {
    file: File,
    capacity: usize,
}

impl Consumer {
    pub fn open(file: File) -> io::Result<Self> {
        let capacity = capacity_of(file.metadata()?.len() as usize)?;
        Ok(Self { file, capacity })
    }

    pub fn accepts(&self, fill: Fill, stored: u64) -> bool {
        fill.is_possible(stored, self.capacity)
    }

    /// For when no worker is left to say.
    pub fn fill(&self) -> io::Result<Fill> {
        let mut header = [0; LOST_AT + 8];
        self.file.read_exact_at(&mut header, 0)?;
        Ok(fill_in(&header))
    }

    /// The first drafts between two positions. If `end` is further, so is the batch's.
    pub fn read(&self, start: u64, end: u64, most: usize) -> io::Result<Batch> {
        // A dead worker's last request may be served after its successor's first.
        let waiting = end.saturating_sub(start);
        let mut bytes = vec![0; (waiting as usize).min(record::MAX_BYTES)];
        let (offset, first) = locate(start, bytes.len(), self.capacity);
        let (head, tail) = bytes.split_at_mut(first);
        self.file.read_exact_at(head, offset as u64)?;
        self.file.read_exact_at(tail, DATA_AT as u64)?;
        Ok(record::read_batch(&bytes, start, end, most))
    }

    /// The gap for a ring whose end is not known.
    pub fn damage(&self) -> Draft {
        record::damage(self.capacity as u64)
    }
}
