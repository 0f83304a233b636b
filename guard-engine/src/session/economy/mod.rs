//! Compression and the cache, as steps before and after the rules.
//!
//! A wrapped call is unwrapped before any rule sees it, and a list is compressed after all have.

mod fetch;
mod plan;
mod replies;
mod requests;
mod reuse;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Session;
use super::amend::{messages_of, parse};
use crate::cache::Cache;
use crate::compress::{Listing, wrappers};
use crate::mcp::Method;
use crate::policy::Level;
use crate::{Facts, Frame, Judgement, Launch, MAX_PENDING, RawId, Side, Step};
use fetch::Fetch;

/// A list that is older is fetched again before a name is called unknown.
const FRESH_MS: u64 = 5000;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Economy {
    known: Option<Known>,
    /// The pages that the client has been given of a list that goes on.
    paging: Listing,
    /// The client has asked for a later page without the first.
    is_paging_partial: bool,
    /// Rises whenever a list that has begun may be out of date.
    list_version: u64,
    /// The client has been given wrappers, and may call them whatever the policy now says.
    has_wrapped: bool,
    fetches: VecDeque<Fetch>,
    calls: VecDeque<Watched>,
    #[serde(skip)]
    cache: Cache,
}

/// The last whole list.
#[derive(Debug, Serialize, Deserialize)]
struct Known {
    listing: Listing,
    /// The result that ended it, without its tools.
    envelope: String,
    version: u64,
    learnt_ms: u64,
}

/// A call whose result the guard has a use for.
#[derive(Debug, Serialize, Deserialize)]
struct Watched {
    id: RawId,
    key: u64,
    tool: String,
    /// The model did not see the whole schema, and its arguments look wrong.
    is_doubtful: bool,
    #[serde(skip)]
    read: Option<reuse::Read>,
}

impl Economy {
    /// The rules or the server's tools have changed.
    pub fn outdate(&mut self) {
        self.list_version += 1;
        self.cache = Cache::default();
        self.calls.iter_mut().for_each(|call| call.read = None);
    }

    fn listing(&self) -> Option<&Listing> {
        self.known.as_ref().map(|known| &known.listing)
    }

    /// The list, unless something has outdated it.
    fn current(&self) -> Option<&Known> {
        (self.known.as_ref()).filter(|known| known.version == self.list_version)
    }

    /// A server that has wrappers of its own, such as another guard, is left to them.
    fn is_wrapped_already(&self) -> bool {
        self.listing().is_some_and(has_wrappers)
    }

    fn watch(&mut self, call: Watched) {
        self.calls.retain(|other| other.id != call.id);
        if self.calls.len() >= MAX_PENDING {
            self.calls.pop_front();
        }
        self.calls.push_back(call);
    }
}

fn has_wrappers(listing: &Listing) -> bool {
    wrappers::ALL.iter().any(|name| listing.get(name).is_some())
}

fn is_wrapping(level: Level) -> bool {
    matches!(level, Level::Light | Level::Normal)
}

impl Session {
    pub(super) fn economises(&self) -> bool {
        let rules = &self.rules;
        let is_on = rules.compression.level() != Level::Off || rules.cache.is_on();
        (is_on || self.economy.is_some())
            && rules.launch == Launch::Allow
            && !self.is_inner
            && !self.is_observing()
    }

    pub(super) fn judge_economically(&mut self, from: Side, frame: &Frame, facts: &Facts) -> Step {
        let mut economy = self.economy.take().unwrap_or_default();
        let step = match from {
            Side::Client => self.judge_requests(&mut economy, frame, facts),
            Side::Server => self.judge_replies(&mut economy, frame, facts),
        };
        self.economy = Some(economy);
        step
    }

    /// Empties every cache of this server, unless the messages are of kinds that change nothing.
    pub(super) fn note_changes<'a>(&self, messages: impl IntoIterator<Item = &'a Judgement>) {
        use Method::{
            Discover, Initialize, Initialized, ListPrompts, ListResources, ListTemplates,
            ListTools, Log, Ping, Progress,
        };
        let harmless = [
            Discover,
            Initialize,
            Initialized,
            ListPrompts,
            ListResources,
            ListTemplates,
            ListTools,
            Log,
            Ping,
            Progress,
        ];
        let changes = |message: &Judgement| harmless.iter().all(|it| it.label() != message.method);
        if messages.into_iter().any(changes) {
            self.ledger.changes.note(&self.peers.server);
        }
    }
}
