//! Keeps receipts: from a session, through a queue in shared memory, to the signer and the disk.
//!
//! Under `run` the queue is the worker's and the writer the supervisor's, so the process that
//! parses messages never holds the signing key.

pub mod archive;
mod bookmark;
mod chain_file;
mod clock;
mod copies;
mod evidence;
mod intake;
mod keys;
pub mod own;
mod queue_file;
mod reader;
mod record;
mod reserve;
mod ring;
mod tail;
#[cfg(test)]
mod tests;
mod unread;
mod writer;

use std::{collections::VecDeque, sync::Arc, time::Duration};

pub use evidence::EvidenceReader;
use guard_engine::receipt::{Draft, Event, Head, Subject};
pub use intake::Intake;
pub use keys::rotate_key;
pub use queue_file::QueueFile;
pub use reader::{Payload, ReceiptReader, RuleOutcome};
pub use ring::{Fill, Producer, VERSION as QUEUE_VERSION};
use serde::{Deserialize, Serialize};
pub use tail::Summary;
pub use unread::{Position, Unread};
pub use writer::Writer;

use crate::{ipc::Message, sys::scheduling};

pub const CURRENT_FILE: &str = "receipts.jsonl";

/// A bookmark can name this many lines in its one page.
const MAX_BATCH: usize = 200;

/// Drafts that were read from the ring, a queue file or the reserve.
struct Batch {
    drafts: VecDeque<Draft>,
    /// The position after each draft.
    ends: Vec<u64>,
    /// The position after the batch, which may end in withdrawn records.
    end: u64,
}

impl Batch {
    fn starting_at(position: u64) -> Self {
        Self {
            drafts: VecDeque::new(),
            ends: Vec::new(),
            end: position,
        }
    }

    fn push(&mut self, draft: Draft, end: u64) {
        self.drafts.push_back(draft);
        self.ends.push(end);
        self.end = end;
    }
}

/// The signer's answer to a [`Fill`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct WriterStatus {
    /// Every draft before this position in the ring is stored.
    pub position: u64,
    /// The highest [`Fill::lost`] that the signer has been told.
    pub no_room: u64,
    pub failing: bool,
    /// Calls wait for the signer under `audit.sync`, and soon will if it has fallen behind.
    pub is_urgent: bool,
    pub checkpoint: Option<Head>,
    pub written: u64,
    pub lost: u64,
    /// When the signer wants to be called, even with nothing new, for a checkpoint, a retry
    /// or the expiry of evidence.
    pub due_in: Option<Duration>,
}

impl WriterStatus {
    /// Has a thread that stores receipts give way to calls, unless its work is urgent.
    pub fn schedule_this_thread(&self) {
        scheduling::set_batch(!self.is_urgent);
    }
}

impl Message for Fill {
    const MAX_BYTES: usize = 32;
}

impl Message for WriterStatus {
    const MAX_BYTES: usize = 256;
}

/// A receipt for something that happens now.
pub fn note(event: Event, subject: impl Into<Arc<Subject>>) -> Draft {
    Draft::new(event, subject.into(), crate::clock::unix_ms())
}
