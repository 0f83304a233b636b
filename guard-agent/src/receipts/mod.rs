//! Keeps receipts: from a session, through a bounded queue, to the signer and the disk.
//!
//! Under `run` the queue is the worker's and the writer the supervisor's, so the process that
//! parses messages never holds the signing key.

pub mod archive;
mod chain_file;
mod copies;
mod keys;
mod local;
mod queue;
mod tail;
mod writer;

use std::{sync::Arc, time::Duration};

use guard_engine::receipt::{Draft, Event, Head, Subject};
pub use keys::rotate_key;
pub use local::Local;
pub use queue::Queue;
use serde::{Deserialize, Serialize};
pub use tail::Summary;
pub use writer::Writer;

use crate::link::Message;

pub const CURRENT_FILE: &str = "receipts.jsonl";

#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    /// With each, whether its call is refused if this batch cannot be stored.
    pub drafts: Vec<(Draft, bool)>,
}

/// The writer's answer to a batch.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Standing {
    pub failing: bool,
    pub checkpoint: Option<Head>,
    pub written: u64,
    pub lost: u64,
    /// When the writer wants a batch, even an empty one, for a checkpoint or a retry.
    pub due_in: Option<Duration>,
}

impl Message for Batch {
    const MAX_BYTES: usize = 32 << 20;
}

impl Message for Standing {
    const MAX_BYTES: usize = 256;
}

/// A receipt for something that happens now.
pub fn note(event: Event, subject: impl Into<Arc<Subject>>) -> Draft {
    Draft::new(event, subject.into(), crate::runtime::unix_ms())
}
