//! Pairs replies with requests, in both directions.

use std::collections::VecDeque;

use bytes::Bytes;

use super::catalogue::Tool;
use super::lines::into_line;
use super::pending::{MAX_ID_BYTES, PendingState, Request, Requests};
use crate::mcp::{Method, RawId, Refusal};
use crate::model::{Pairing, Pending, Side};

/// How many refused requests are remembered.
const MAX_REFUSED: usize = 64;

/// The requests of both sides that await a reply, each under a key that is never used again.
#[derive(Debug, Default)]
pub struct RequestTable {
    pub client: Requests,
    pub server: Requests,
    pub last_key: u64,
    /// The client's latest requests that were refused. A recording may hold their replies.
    pub refused: VecDeque<RawId>,
}

impl RequestTable {
    pub fn of(&self, from: Side) -> &Requests {
        match from {
            Side::Client => &self.client,
            Side::Server => &self.server,
        }
    }

    pub fn of_mut(&mut self, from: Side) -> &mut Requests {
        match from {
            Side::Client => &mut self.client,
            Side::Server => &mut self.server,
        }
    }

    /// Notes a request. Returns it with the keys of those that it pushed out.
    pub fn open(
        &mut self,
        from: Side,
        id: RawId,
        method: Method,
        tool: Option<Tool>,
        state: PendingState,
    ) -> Option<(Pending, Vec<u64>)> {
        if id.as_ref().len() > MAX_ID_BYTES {
            return None;
        }
        self.last_key += 1;
        let key = self.last_key;
        let pending = Pending {
            key,
            from,
            method: method.label(),
            id: id.clone(),
        };
        let evicted = self.of_mut(from).open(Request {
            key,
            id,
            method,
            tool,
            state,
            access: None,
            targets: None,
        });
        Some((pending, evicted))
    }

    /// A side cancels its own requests. A server also ends a client's subscription this way.
    pub fn cancel(&mut self, from: Side, id: &RawId) -> Pairing {
        let live = |side| {
            let request = self.of(side).find(id)?;
            (request.state != PendingState::Abandoned).then_some((request.key, request.method))
        };
        match (live(from), live(from.opposite())) {
            (Some((key, _)), _) => self.close(from, key),
            (None, Some((key, Method::Listen))) => self.close(from.opposite(), key),
            _ => Pairing::None,
        }
    }

    pub fn close(&mut self, requester: Side, key: u64) -> Pairing {
        match self.of_mut(requester).close(key) {
            Some(request) if request.state != PendingState::Abandoned => Pairing::Closed(key),
            _ => Pairing::None,
        }
    }

    pub fn note_refused(&mut self, id: &RawId) {
        if id.as_ref().len() <= MAX_ID_BYTES {
            self.refused.truncate(MAX_REFUSED - 1);
            self.refused.push_front(id.clone());
        }
    }

    /// Notes a request that an earlier process had forwarded, if there is room for it.
    pub fn restore(&mut self, from: Side, method: Method, id: RawId) -> Option<Pending> {
        if !self.of(from).has_room_for(&id) {
            return None;
        }
        let (pending, _) = self.open(from, id, method, None, PendingState::Forwarded)?;
        Some(pending)
    }

    /// Gives up on every pending request of a side, and returns a line that answers each.
    pub fn abandon(&mut self, from: Side) -> Vec<Bytes> {
        let requests = self.of_mut(from).abandon();
        let answers =
            requests.map(|request| Refusal::of_abandoned().answer(&request.id, request.method));
        answers.map(into_line).collect()
    }
}
