//! A queue and a writer in one process, for `wrap` and `replay`.

use std::{
    sync::{Arc, Mutex},
    thread::JoinHandle,
};

use guard_host::{
    receipts::{Intake, Writer},
    sync::lock,
};

use super::ReceiptQueue;

/// Signs and stores a queue's receipts in this process, where there is no supervisor.
pub struct LocalWriter {
    intake: Arc<Mutex<Intake>>,
    pump: JoinHandle<()>,
}

impl LocalWriter {
    pub fn start(writer: Writer) -> std::io::Result<(Self, ReceiptQueue)> {
        let [ring, bookmark] = Intake::create_files()?;
        let intake = Intake::open(writer, &ring, &bookmark)?;
        let digest_key = intake.writer.digest_key();
        let status = intake.status();
        let intake = Arc::new(Mutex::new(intake));
        let for_pump = Arc::clone(&intake);
        let store = move |fill| Some(lock(&for_pump).store(fill));
        let (queue, pump) = ReceiptQueue::start(digest_key, (ring, status), store)?;
        Ok((Self { intake, pump }, queue))
    }

    /// Stores what is queued and seals the chain. Every clone of the queue must have been dropped.
    pub fn finish(self) -> anyhow::Result<()> {
        let _ = self.pump.join();
        lock(&self.intake).close(Vec::new(), false)
    }
}
