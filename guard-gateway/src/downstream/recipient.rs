//! Where messages for the caller go.

use bytes::Bytes;
use guard_engine::Cleared;
use tokio::sync::mpsc;

use crate::json::Object;

/// How many messages may wait for a caller on one stream.
pub const QUEUED_MESSAGES: usize = 256;

/// Takes messages for one of the caller's streams.
pub type Sink = mpsc::Sender<Cleared>;

/// Where the messages that belong to a request go.
#[derive(Clone)]
pub struct Recipient {
    pub sink: Sink,
    pub progress_token: Option<Bytes>,
    /// The least severity of log message that is wanted, if any is.
    pub log_level: Option<usize>,
}

impl Recipient {
    /// A progress notice under the caller's own token.
    pub fn progress(&self, mut notice: Object) -> Option<Object> {
        let token = self.progress_token.clone()?;
        notice.edit("params", |params| params.set("progressToken", token));
        Some(notice)
    }
}
