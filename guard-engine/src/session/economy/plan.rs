//! Works out what to do with one of the client's messages before the rules see it. Changes nothing.

use super::fetch::{self, State};
use super::{Economy, FRESH_MS, is_wrapping, replies};
use crate::compress::wrappers::{self, DESCRIBE, DESCRIBE_LAZILY, INVOKE, LIST};
use crate::compress::{Fit, Listing, edited, fit, quoted, text_of, with_member};
use crate::json::{Document, Kind, Value};
use crate::mcp::reply;
use crate::mcp::{Body, Envelope, Method};
use crate::policy::{Level, Rules};
use crate::rule::Cause;
use crate::{Facts, RawId};

const USAGE: &str = "Give `tool_name` once, as a string. To call that tool, give its arguments once, \
                     as an object under `input`. Nothing has run.";

pub enum Plan {
    Keep,
    /// The rules judge the real call, and refuse it for the cause if there is one.
    Unwrap(String, Option<Cause>),
    /// The guard answers a call to one of its own tools, or else a request for the list.
    Answer {
        line: Vec<u8>,
        tool: Option<&'static str>,
        saved: usize,
    },
    /// It waits while this request for a page goes in its place.
    Defer {
        request: Vec<u8>,
        id: RawId,
        method: Method,
    },
}

pub struct Planner<'a> {
    pub economy: &'a Economy,
    pub rules: &'a Rules,
    pub facts: &'a Facts,
    pub now_ms: u64,
    /// Makes the id of a request of the guard's own unique.
    pub serial: u64,
}

/// A request that needs the list of tools.
struct Asking<'a> {
    id: RawId,
    method: Method,
    params: Option<Value<'a>>,
    tool: Option<&'static str>,
}

impl Planner<'_> {
    pub fn plan(&self, source: Value<'_>) -> Plan {
        let Ok(Envelope {
            id: Some(id),
            body: Body::Request { method, params },
        }) = Envelope::read(source)
        else {
            return Plan::Keep;
        };
        let level = self.rules.compression.level();
        let mut asking = Asking {
            id,
            method,
            params,
            tool: None,
        };
        let is_first_page = || {
            params
                .and_then(|it| it.hint("cursor"))
                .is_none_or(|it| it.kind() == Kind::Null)
        };
        let has_waited = self.facts.awaited.is_some();
        match method {
            Method::ListTools
                if has_waited
                    || (is_wrapping(level) && is_first_page() && !self.facts.is_offline()) =>
            {
                self.fetch_first(&asking, true)
                    .unwrap_or_else(|| self.list(&asking))
            }
            Method::CallTool if level != Level::Off || self.economy.has_wrapped => {
                let Some(Ok([Some(name), arguments])) =
                    params.map(|it| it.fields(["name", "arguments"]))
                else {
                    return Plan::Keep;
                };
                let name = name.as_str().map(|name| name.decode());
                asking.tool = wrappers::ALL
                    .into_iter()
                    .find(|own| Some(*own) == name.as_deref());
                match asking.tool.filter(|_| !self.economy.is_wrapped_already()) {
                    Some(_) => self.call(&asking, source, arguments),
                    None => Plan::Keep,
                }
            }
            _ => Plan::Keep,
        }
    }

    /// What to do instead of answering now, if the list has yet to be had.
    fn fetch_first(&self, asking: &Asking<'_>, wants_fresh: bool) -> Option<Plan> {
        let defer = |cursor| Plan::Defer {
            request: fetch::request(&asking.id, asking.params, self.serial, cursor),
            id: asking.id.clone(),
            method: asking.method,
        };
        let state = self
            .economy
            .fetch(self.facts.awaited)
            .map(|fetch| &fetch.state);
        let error = match (self.facts.awaited, state) {
            (None, _) => return (wants_fresh && !self.facts.is_offline()).then(|| defer(None)),
            (_, Some(State::Done)) => return None,
            (_, Some(State::More(cursor))) => return Some(defer(Some(cursor))),
            (_, Some(State::Failed(error))) => error.clone(),
            _ => fetch::error("the server did not list its tools in time, and nothing has run"),
        };
        Some(asking.answer(reply::error(&asking.id, &error)))
    }

    fn list(&self, asking: &Asking<'_>) -> Plan {
        let Some(known) = &self.economy.known else {
            return Plan::Keep;
        };
        let tools = replies::whole_list(&known.listing, self.rules);
        let result = Document::parse(known.envelope.as_bytes())
            .map(|it| with_member(it.root(), "tools", &tools));
        Plan::Answer {
            line: reply::result(&asking.id, &result.unwrap_or_default()),
            tool: None,
            saved: known.listing.bytes.saturating_sub(tools.len()),
        }
    }

    fn call(&self, asking: &Asking<'_>, source: Value<'_>, arguments: Option<Value<'_>>) -> Plan {
        let fields = arguments.and_then(|it| it.fields(["tool_name", "input"]).ok());
        let [name, input] = fields.unwrap_or_default();
        let name = name.and_then(Value::as_str).map(|name| name.decode());
        if name.is_none() && asking.tool != Some(LIST) {
            return asking.say(USAGE, true);
        }
        let name = name.unwrap_or_default();
        let current = self.economy.current();
        let is_old = |learnt_ms: u64| self.now_ms.saturating_sub(learnt_ms) > FRESH_MS;
        let wants_fresh =
            current.is_none_or(|it| it.listing.get(&name).is_none() && is_old(it.learnt_ms));
        if let Some(plan) = self.fetch_first(asking, wants_fresh) {
            return plan;
        }
        // A list that a change overtook is still the best there is, once it has been waited for.
        let listing = match self.facts.awaited {
            Some(_) => self.economy.listing(),
            None => current.map(|known| &known.listing),
        };
        match (asking.tool, listing) {
            (Some(INVOKE), _) => invoke(asking, source, &name, input, listing),
            (_, None) => asking.say(
                "The server has not listed its tools yet: ask for the list first.",
                true,
            ),
            (Some(DESCRIBE | DESCRIBE_LAZILY), Some(listing)) => match listing.get(&name) {
                Some(tool) => asking.say(&wrappers::description(tool), false),
                None => asking.say(
                    &format!("There is no such tool. {}", listing.suggestions(&name)),
                    true,
                ),
            },
            (_, Some(listing)) => asking.say(&wrappers::overview(listing), false),
        }
    }
}

fn invoke(
    asking: &Asking<'_>,
    source: Value<'_>,
    name: &str,
    input: Option<Value<'_>>,
    listing: Option<&Listing>,
) -> Plan {
    // Models often send an object as a string of JSON.
    let text = input
        .and_then(Value::as_str)
        .map(|it| it.decode().replace(['\n', '\r'], "\t"));
    let inner = text
        .as_ref()
        .and_then(|text| Document::parse(text.as_bytes()).ok());
    let input = inner
        .as_ref()
        .map(Document::root)
        .or(input)
        .filter(|it| it.kind() != Kind::Null);
    let arguments = asking.params.and_then(|params| params.hint("arguments"));
    let is_flat = input.is_none()
        && arguments.is_some_and(|it| {
            it.members()
                .any(|(key, _)| !matches!(&*key.decode(), "tool_name" | "input"))
        });
    if is_flat || input.is_some_and(|it| it.kind() != Kind::Object) || wrappers::ALL.contains(&name)
    {
        return asking.say(USAGE, true);
    }
    let params = |params| {
        edited(params, |key, value| match key {
            "name" => Some(quoted(name)),
            "arguments" => Some(input.map_or("{}", Value::raw).into()),
            _ => Some(value.raw().into()),
        })
    };
    let call = edited(source, |key, value| {
        Some(if key == "params" {
            params(value)
        } else {
            value.raw().into()
        })
    });
    Plan::Unwrap(
        call,
        listing.and_then(|listing| objection(listing, name, input)),
    )
}

fn objection(listing: &Listing, name: &str, input: Option<Value<'_>>) -> Option<Cause> {
    let Some(tool) = listing.get(name) else {
        return Some(Cause {
            id: "compression.unknown_tool".into(),
            reason: "the server offers no such tool".into(),
            advice: listing.suggestions(name).into(),
        });
    };
    tool.read(|tool| {
        let schema = tool
            .hint("inputSchema")
            .filter(|it| fit(*it, input) == Fit::Incomplete)?;
        Some(Cause {
            id: "compression.input".into(),
            reason: "a required argument is missing".into(),
            advice: format!(
                "The input schema of {} is {}.",
                text_of(tool, "name")?,
                schema.raw()
            )
            .into(),
        })
    })
}

impl Asking<'_> {
    fn answer(&self, line: Vec<u8>) -> Plan {
        Plan::Answer {
            line,
            tool: self.tool,
            saved: 0,
        }
    }

    fn say(&self, text: &str, is_error: bool) -> Plan {
        self.answer(reply::text_result(&self.id, text, is_error))
    }
}
