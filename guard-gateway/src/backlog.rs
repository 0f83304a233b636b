//! The requests of a client that sends more at once than a session runs.

use std::collections::VecDeque;

use guard_engine::Frame;

use crate::{json::Object, protocol::batch_in};

/// Beyond these the client is not read. Until then, its answers and cancellations get past the
/// requests that wait, since those under way may depend on them.
const MAX_LINES: usize = 16 * 1024;
const MAX_BYTES: usize = 16 << 20;

/// A line from the client.
pub struct Incoming {
    pub frame: Frame,
    /// Absent for a batch, and for what is no message.
    pub message: Option<Object>,
    /// How many requests it may start.
    pub requests: usize,
}

impl Incoming {
    pub fn new(frame: Frame) -> Self {
        let message = frame.bytes().and_then(Object::parse);
        let is_request = |message: &Object| message.has("method") && message.has("id");
        let requests = match &message {
            Some(message) => is_request(message).into(),
            None => (frame.bytes().and_then(batch_in).iter().flatten())
                .filter(|member| Object::parse(member).is_some_and(|member| is_request(&member)))
                .count(),
        };
        Self {
            frame,
            message,
            requests,
        }
    }

    pub fn method(&self) -> Option<String> {
        self.message.as_ref()?.text("method")
    }

    fn size(&self) -> usize {
        self.frame.bytes().map_or(0, |line| line.len())
    }
}

/// Requests that have been read and wait for their turn, oldest first.
#[derive(Default)]
pub struct Backlog {
    lines: VecDeque<Incoming>,
    bytes: usize,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.lines.len() >= MAX_LINES || self.bytes >= MAX_BYTES
    }

    pub fn push(&mut self, line: Incoming) {
        self.bytes += line.size();
        self.lines.push_back(line);
    }

    /// The oldest line, if `has_room` for its requests.
    pub fn pop_if(&mut self, has_room: impl FnOnce(usize) -> bool) -> Option<Incoming> {
        has_room(self.lines.front()?.requests).then_some(())?;
        self.remove(0)
    }

    /// Drops the request that a `notifications/cancelled` names, if it has yet to start.
    pub fn cancel(&mut self, notice: &Object) {
        let params = notice.object("params");
        let is_named = |line: &Incoming| {
            (line.message.as_ref())
                .is_some_and(|request| request.get("id") == params.get("requestId"))
        };
        if let Some(index) = self.lines.iter().position(is_named) {
            self.remove(index);
        }
    }

    fn remove(&mut self, index: usize) -> Option<Incoming> {
        let line = self.lines.remove(index)?;
        self.bytes -= line.size();
        Some(line)
    }
}
