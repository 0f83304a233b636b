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

use super::amend::{messages_of, parse};
use super::context::Context;
use super::pending::MAX_PENDING;
use super::pipeline::Pipeline;
use crate::cache::Cache;
use crate::compress::{ToolList, wrappers};
use crate::mcp::{Frame, Method, RawId};
use crate::model::{Answers, Judgement, Side, Step};
use crate::policy::{Launch, Level};
use crate::rules::Allowance;
use fetch::Fetch;

/// A list that is older is fetched again before a name is called unknown.
const FRESH_MS: u64 = 5000;

/// One session's state for compression and the cache.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Optimiser {
    known: Option<CompleteList>,
    /// The pages that the client has been given of a list that goes on.
    paging: ToolList,
    /// The client has asked for a later page without the first.
    is_paging_partial: bool,
    /// Rises whenever the tools or the rules change, which makes any list so far out of date.
    list_version: u64,
    /// The client has been given wrappers, and may call them whatever the policy now says.
    has_wrapped: bool,
    fetches: VecDeque<Fetch>,
    calls: VecDeque<WatchedCall>,
    #[serde(skip)]
    cache: Cache,
}

/// The last whole list.
#[derive(Debug, Serialize, Deserialize)]
struct CompleteList {
    listing: ToolList,
    /// The result that ended it, without its tools.
    envelope: String,
    version: u64,
    learnt_ms: u64,
}

/// A call whose result the guard has a use for.
#[derive(Debug, Serialize, Deserialize)]
struct WatchedCall {
    id: RawId,
    key: u64,
    tool: String,
    /// The model did not see the whole schema, and its arguments look wrong.
    is_doubtful: bool,
    #[serde(skip)]
    read: Option<reuse::CacheableCall>,
}

impl Optimiser {
    /// Judges a frame with `pipeline`, and compresses or caches round it.
    pub fn judge(
        &mut self,
        pipeline: &mut Pipeline,
        from: Side,
        frame: &Frame,
        answers: &Answers,
        allowance: &Allowance,
    ) -> Step {
        match from {
            Side::Client => requests::judge(pipeline, self, frame, answers, allowance),
            Side::Server => replies::judge(pipeline, self, frame, answers, allowance),
        }
    }

    /// The rules or the server's tools have changed.
    pub fn invalidate(&mut self) {
        self.list_version += 1;
        self.cache = Cache::default();
        self.calls.iter_mut().for_each(|call| call.read = None);
    }

    fn listing(&self) -> Option<&ToolList> {
        self.known.as_ref().map(|known| &known.listing)
    }

    /// The list, unless something has outdated it.
    fn current(&self) -> Option<&CompleteList> {
        (self.known.as_ref()).filter(|known| known.version == self.list_version)
    }

    /// A server that has wrappers of its own, such as another guard, is left to them.
    fn is_wrapped_already(&self) -> bool {
        self.listing().is_some_and(has_wrappers)
    }

    fn watch(&mut self, call: WatchedCall) {
        self.calls.retain(|other| other.id != call.id);
        if self.calls.len() >= MAX_PENDING {
            self.calls.pop_front();
        }
        self.calls.push_back(call);
    }
}

fn has_wrappers(listing: &ToolList) -> bool {
    wrappers::ALL.iter().any(|name| listing.get(name).is_some())
}

fn is_wrapping(level: Level) -> bool {
    matches!(level, Level::Light | Level::Normal)
}

/// Whether a session's frames take these steps. `has_run` keeps them on after a policy has turned
/// them off, since the client may still call a wrapper.
pub fn applies(context: &Context, has_run: bool) -> bool {
    let rules = &context.rules;
    let is_on = rules.compression.level() != Level::Off || rules.cache.is_on();
    (is_on || has_run)
        && rules.launch == Launch::Allow
        && !context.environment.is_inner
        && !context.is_observing()
}

/// Empties every cache of this server, unless the messages are of kinds that change nothing.
pub fn note_changes<'a>(context: &Context, messages: impl IntoIterator<Item = &'a Judgement>) {
    use Method::{
        Discover, Initialize, Initialized, ListPrompts, ListResources, ListSkills, ListTemplates,
        ListTools, Log, Ping, Progress,
    };
    let harmless = [
        Discover,
        Initialize,
        Initialized,
        ListPrompts,
        ListResources,
        ListSkills,
        ListTemplates,
        ListTools,
        Log,
        Ping,
        Progress,
    ];
    let changes = |message: &Judgement| {
        harmless
            .iter()
            .all(|method| method.label() != message.method)
    };
    if messages.into_iter().any(changes) {
        context.ledger.changes.note(&context.peers.server);
    }
}
