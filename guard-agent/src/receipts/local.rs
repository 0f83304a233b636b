//! A queue and a writer in one process, for `wrap` and `replay`.

use std::{
    sync::{Arc, Mutex},
    thread::JoinHandle,
};

use super::{Queue, Writer};
use crate::runtime::lock;

pub struct Local {
    writer: Arc<Mutex<Writer>>,
    pump: JoinHandle<()>,
}

impl Local {
    pub fn start(writer: Writer) -> std::io::Result<(Self, Queue)> {
        let (digest_key, writer) = (writer.digest_key(), Arc::new(Mutex::new(writer)));
        let for_pump = Arc::clone(&writer);
        let (queue, pump) = Queue::start(digest_key, move |batch| lock(&for_pump).store(batch))?;
        Ok((Self { writer, pump }, queue))
    }

    /// Stores what is queued and seals the chain. Every clone of the queue must have been dropped.
    pub fn finish(self) -> anyhow::Result<()> {
        let _ = self.pump.join();
        lock(&self.writer).store_and_seal(Vec::new())
    }
}
