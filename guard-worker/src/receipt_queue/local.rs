//! A queue and a writer in one process, for `wrap`, `gateway` and `replay`.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    thread::JoinHandle,
};

use anyhow::Context;
use guard_host::{
    receipts::{Intake, Producer, QueueFile, Writer},
    sync::lock,
};

use super::ReceiptQueue;

/// Signs and stores a queue's receipts in this process, where there is no supervisor.
pub struct LocalWriter {
    intake: Arc<Mutex<Intake>>,
    pump: JoinHandle<()>,
    queue_path: Option<PathBuf>,
}

impl LocalWriter {
    pub fn start(writer: Writer) -> std::io::Result<(Self, ReceiptQueue)> {
        let [ring, in_memory] = Intake::create_files()?;
        let copy = QueueFile::create(&writer)
            .inspect_err(|error| log::warn!("a kill would lose the queued receipts: {error}"))
            .ok();
        let bookmark = copy.as_ref().map_or(Ok(in_memory), QueueFile::bookmark)?;
        let queue_path = copy.as_ref().map(|copy| copy.path.clone());
        let intake = Intake::open(writer, &ring, &bookmark)?;
        let digest_key = intake.writer.digest_key();
        let status = intake.status();
        let ring = Producer::open(ring, &status)?.copied_to(copy);
        let intake = Arc::new(Mutex::new(intake));
        let for_pump = Arc::clone(&intake);
        let store = move |fill| Some(lock(&for_pump).store(fill));
        let (queue, pump) = ReceiptQueue::start(digest_key, (ring, status), store)?;
        Ok((
            Self {
                intake,
                pump,
                queue_path,
            },
            queue,
        ))
    }

    /// Stores what is queued and seals the chain. Every clone of the queue must have been dropped.
    pub fn finish(self) -> anyhow::Result<()> {
        let _ = self.pump.join();
        let closed = lock(&self.intake).close(Vec::new(), false);
        // The next process signs what only this file still has.
        let is_needed = closed.is_err() && lock(&self.intake).has_unsigned();
        let removed = (self.queue_path.filter(|_| !is_needed)).map_or(Ok(()), fs::remove_file);
        closed.and(removed.context("cannot remove the file of queued receipts"))
    }
}
