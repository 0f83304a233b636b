//! The requests of one side that await a reply.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::catalogue::Tool;
use crate::mcp::{Method, RawId};
use crate::model::CallTargets;
use crate::placeholder::Access;

/// The most requests that are remembered for each side.
pub const MAX_PENDING: usize = 4096;

/// A request with a longer id is judged and forwarded, but its reply is not paired.
pub const MAX_ID_BYTES: usize = 1024;

/// The most bytes of ids that are remembered for each side.
const MAX_TOTAL_ID_BYTES: usize = 256 << 10;

/// A request that awaits its reply.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub key: u64,
    pub id: RawId,
    pub method: Method,
    pub tool: Option<Tool>,
    #[serde(rename = "standing")]
    pub state: PendingState,
    #[serde(default)]
    pub access: Option<Arc<Access>>,
    #[serde(default)]
    pub targets: Option<Arc<CallTargets>>,
}

/// Where a pending request has got to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PendingState {
    Forwarded,
    /// A rule stopped it, but it passed because the session is observed. Nothing is learnt from its
    /// reply.
    Blocked,
    /// It waits for an approver, and the other side has not seen it.
    Held,
    /// The guard has answered it, so the real reply is one too many.
    Abandoned,
}

/// The pending requests of one side. Oldest first. Replies come mostly in order, so a search ends
/// early.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    queue: VecDeque<Request>,
    id_bytes: usize,
}

impl Requests {
    pub fn has_room_for(&self, id: &RawId) -> bool {
        self.queue.len() < MAX_PENDING && self.id_bytes + id.as_ref().len() <= MAX_TOTAL_ID_BYTES
    }

    /// Adds a request, and returns the keys of those that had to go.
    pub fn open(&mut self, request: Request) -> Vec<u64> {
        // An id that is used again belongs to the new request.
        let stale = self.find(&request.id);
        let mut evicted = Vec::new();
        match stale.map(|stale| (stale.key, stale.state, stale.id == request.id)) {
            Some((key, PendingState::Abandoned, _)) => drop(self.close(key)),
            Some((key, PendingState::Held, true)) => evicted.extend(self.close(key).map(|_| key)),
            _ => {}
        }
        self.id_bytes += request.id.as_ref().len();
        self.queue.push_back(request);
        while (self.queue.len() > MAX_PENDING || self.id_bytes > MAX_TOTAL_ID_BYTES)
            && let Some(oldest) = self.queue.pop_front()
        {
            self.id_bytes -= oldest.id.as_ref().len();
            if oldest.state != PendingState::Abandoned {
                evicted.push(oldest.key);
            }
        }
        evicted
    }

    /// The request that a reply with this id answers: the same id, or else one like it.
    pub fn find(&self, id: &RawId) -> Option<&Request> {
        let mut alike = self.queue.iter().filter(|request| request.id.is_like(id));
        let first = alike.next()?;
        if first.id == *id {
            return Some(first);
        }
        alike.find(|request| request.id == *id).or(Some(first))
    }

    /// The tools of the calls that have reached the other side.
    pub fn running_tools(&self) -> impl Iterator<Item = &Tool> {
        let running = self.queue.iter().filter(|request| {
            matches!(
                request.state,
                PendingState::Forwarded | PendingState::Blocked
            )
        });
        running.filter_map(|request| request.tool.as_ref())
    }

    pub fn set_access(&mut self, key: u64, access: Option<Arc<Access>>) {
        if let Some(request) = self.queue.iter_mut().rfind(|request| request.key == key) {
            request.access = access;
        }
    }

    pub fn set_targets(&mut self, key: u64, targets: Option<Arc<CallTargets>>) {
        if let Some(request) = self.queue.iter_mut().rfind(|request| request.key == key) {
            request.targets = targets;
        }
    }

    pub fn close(&mut self, key: u64) -> Option<Request> {
        let position = self.queue.binary_search_by_key(&key, |request| request.key);
        let request = self.queue.remove(position.ok()?)?;
        self.id_bytes -= request.id.as_ref().len();
        if self.queue.is_empty() {
            self.queue.shrink_to(4);
        }
        Some(request)
    }

    /// Marks every live request as answered by the guard, and yields it.
    pub fn abandon(&mut self) -> impl Iterator<Item = &Request> {
        let live = self.queue.iter_mut();
        live.filter(|request| request.state != PendingState::Abandoned)
            .map(|request| {
                request.state = PendingState::Abandoned;
                &*request
            })
    }
}
