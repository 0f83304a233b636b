//! The guard's own `tools/list` requests, made for a client's request that needs the whole list.

use serde::{Deserialize, Serialize};

use super::{CompleteList, Optimiser};
use crate::compress::ToolList;
use crate::json::{Kind, Value, edited};
use crate::mcp::{RawId, error};
use crate::model::Digest;

const MAX_FETCHES: usize = 256;
/// Over all the lists of a session that are under way.
const MAX_BYTES: usize = 16 << 20;

/// One listing of tools that the guard has asked the server for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub id: RawId,
    /// Of the request for the latest page.
    pub key: u64,
    pub listing: ToolList,
    pub version: u64,
    pub state: State,
}

/// How far a [`Fetch`] has come.
#[derive(Debug, Serialize, Deserialize)]
pub enum State {
    Asked,
    /// There is a page at this cursor, which is JSON.
    More(String),
    Done,
    /// With a JSON-RPC error object.
    Failed(String),
}

pub fn error(words: &str) -> String {
    error::object(error::INTERNAL_ERROR, &format!("guard-agent: {words}"))
}

/// The request for a page, on behalf of the client's request `id` with these `params`.
pub fn request(
    id: &RawId,
    params: Option<Value<'_>>,
    serial: u64,
    cursor: Option<&str>,
) -> Vec<u8> {
    // The client's id is mixed in, so that two guards in a chain never choose the same id.
    let own: String = Digest::of(id).to_string().chars().take(8).collect();
    // From 2026-07-28 each request says who is asking, and in which revision.
    let is_protocol =
        |key: &str| key.starts_with("io.modelcontextprotocol/") && !key.ends_with("task");
    let meta = params.and_then(|params| params.hint("_meta"));
    let meta = meta.map(|meta| {
        edited(meta, |key, value| {
            is_protocol(key).then(|| value.raw().into())
        })
    });
    let meta = meta
        .filter(|meta| meta != "{}")
        .map(|meta| format!(r#""_meta":{meta}"#));
    let params = Vec::from_iter(
        meta.into_iter()
            .chain(cursor.map(|cursor| format!(r#""cursor":{cursor}"#))),
    )
    .join(",");
    format!(r#"{{"jsonrpc":"2.0","id":"guard-agent-{serial}-{own}","method":"tools/list","params":{{{params}}}}}"#).into()
}

pub fn next_cursor(result: Value<'_>) -> Option<Value<'_>> {
    (result.hint("nextCursor"))
        .filter(|cursor| cursor.kind() != Kind::Null && cursor.raw() != r#""""#)
}

impl Optimiser {
    pub(super) fn fetch(&self, key: Option<u64>) -> Option<&Fetch> {
        self.fetches.iter().find(|fetch| Some(fetch.key) == key)
    }

    /// Takes out a fetch that has been answered. An unanswered one stays, so that its late answer
    /// is not taken for the client's.
    pub(super) fn take_fetch(&mut self, key: Option<u64>) -> Option<Fetch> {
        let is_answered =
            |fetch: &Fetch| Some(fetch.key) == key && !matches!(fetch.state, State::Asked);
        self.fetches
            .remove(self.fetches.iter().position(is_answered)?)
    }

    pub(super) fn start_fetch(&mut self, fetch: Fetch) {
        if self.fetches.len() >= MAX_FETCHES {
            self.fetches.pop_front();
        }
        self.fetches.push_back(fetch);
    }

    /// Takes the reply if it is to one of the guard's own requests.
    pub(super) fn take_page(&mut self, id: &RawId, reply: Value<'_>, now_ms: u64) -> bool {
        let held: usize = self.fetches.iter().map(|fetch| fetch.listing.bytes).sum();
        let Some(fetch) = self.fetches.iter_mut().find(|fetch| fetch.id == *id) else {
            return false;
        };
        let result = reply.hint("result");
        let tools = result
            .and_then(|result| result.hint("tools"))
            .filter(|tools| tools.kind() == Kind::Array);
        fetch.state = match (result, tools) {
            (Some(_), Some(tools)) if held > MAX_BYTES || !fetch.listing.add_page(tools) => {
                fetch.listing = ToolList::default();
                State::Failed(error(
                    "the list of tools is over 4 MiB or 256 pages, too long for this level of compression",
                ))
            }
            (Some(result), Some(_)) => match next_cursor(result) {
                Some(cursor) => State::More(cursor.raw().into()),
                None => {
                    self.known = Some(CompleteList::new(
                        std::mem::take(&mut fetch.listing),
                        result,
                        fetch.version,
                        now_ms,
                    ));
                    State::Done
                }
            },
            _ => {
                let given = reply
                    .hint("error")
                    .filter(|error| error.raw().len() <= 64 << 10);
                State::Failed(given.map_or_else(
                    || error("the server's answer is not a list of tools"),
                    |error| error.raw().into(),
                ))
            }
        };
        true
    }
}

impl CompleteList {
    pub fn new(listing: ToolList, last_page: Value<'_>, version: u64, learnt_ms: u64) -> Self {
        let envelope = edited(last_page, |key, value| match key {
            "tools" => Some("[]".into()),
            "nextCursor" => None,
            _ => Some(value.raw().into()),
        });
        Self {
            listing,
            envelope,
            version,
            learnt_ms,
        }
    }
}
