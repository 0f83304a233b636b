//! One tapped HTTP connection: notices gaps, and takes up again at the next request.

use guard_common::{Flow, starts_request};
use guard_engine::Side;

use crate::http::Watcher;

/// Feeds one connection's records to its watcher, and notices missing bytes.
pub struct Connection {
    watcher: Watcher,
    /// Where the next bytes read and written should start.
    offsets: [u64; 2],
    is_out_of_sync: bool,
}

impl Connection {
    pub fn new(watcher: Watcher) -> Self {
        Self {
            watcher,
            offsets: [0; 2],
            is_out_of_sync: false,
        }
    }

    pub async fn feed(&mut self, flow: Flow, offset: u64, bytes: &[u8]) {
        let [read, written] = &mut self.offsets;
        let (from, expected) = match flow {
            Flow::READ => (Side::Client, read),
            _ => (Side::Server, written),
        };
        let lost = offset.saturating_sub(*expected);
        *expected = offset + bytes.len() as u64;
        if lost > 0 {
            self.watcher.restart(lost).await;
            self.is_out_of_sync = true;
        }
        if from == Side::Client
            && bytes
                .first_chunk()
                .is_some_and(|start| starts_request(*start))
        {
            self.is_out_of_sync = false;
        }
        if !self.is_out_of_sync && self.watcher.feed(from, bytes).await.is_err() {
            self.watcher.restart(0).await;
            self.is_out_of_sync = true;
        }
        self.watcher.note_offsets(self.offsets);
    }

    pub async fn finish(self) {
        self.watcher.finish().await;
    }
}
