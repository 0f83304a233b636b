//! Works out what to do with one of the client's messages before the rules see it. Changes nothing.

use super::fetch::{self, State};
use super::{FRESH_MS, Optimiser, is_wrapping, replies};
use crate::cause::Cause;
use crate::compress::wrappers::{self, DESCRIBE, DESCRIBE_LAZILY, INVOKE, LIST};
use crate::compress::{Fit, ToolList, fit};
use crate::json::{Document, Kind, Value, edited, quoted, text_of, with_member};
use crate::mcp::{Body, Envelope, Method, RawId, reply};
use crate::model::Answers;
use crate::policy::{Level, Rules};

const USAGE: &str = "Give `tool_name` once, as a string. To call that tool, give its arguments once, \
                     as an object under `input`. Nothing has run.";

/// What compression does with one of the client's messages.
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

/// Chooses the [`Plan`] for a message.
pub struct Planner<'a> {
    pub optimiser: &'a Optimiser,
    pub rules: &'a Rules,
    pub answers: &'a Answers,
    pub now_ms: u64,
    /// Makes the id of a request of the guard's own unique.
    pub serial: u64,
}

/// A request that needs the list of tools.
struct ListRequest<'a> {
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
        let mut request = ListRequest {
            id,
            method,
            params,
            tool: None,
        };
        let is_first_page = || {
            params
                .and_then(|params| params.hint("cursor"))
                .is_none_or(|cursor| cursor.kind() == Kind::Null)
        };
        let has_waited = self.answers.awaited.is_some();
        match method {
            Method::ListTools
                if has_waited
                    || (is_wrapping(level) && is_first_page() && !self.answers.is_offline()) =>
            {
                self.fetch_first(&request, true)
                    .unwrap_or_else(|| self.list(&request))
            }
            Method::CallTool if level != Level::Off || self.optimiser.has_wrapped => {
                let Some(Ok([Some(name), arguments])) =
                    params.map(|params| params.fields(["name", "arguments"]))
                else {
                    return Plan::Keep;
                };
                let name = name.as_str().map(|name| name.decode());
                request.tool = wrappers::ALL
                    .into_iter()
                    .find(|own| Some(*own) == name.as_deref());
                match request
                    .tool
                    .filter(|_| !self.optimiser.is_wrapped_already())
                {
                    Some(_) => self.call(&request, source, arguments),
                    None => Plan::Keep,
                }
            }
            _ => Plan::Keep,
        }
    }

    /// What to do instead of answering now, if the list has yet to be had.
    fn fetch_first(&self, request: &ListRequest<'_>, wants_fresh: bool) -> Option<Plan> {
        let defer = |cursor| Plan::Defer {
            request: fetch::request(&request.id, request.params, self.serial, cursor),
            id: request.id.clone(),
            method: request.method,
        };
        let state = self
            .optimiser
            .fetch(self.answers.awaited)
            .map(|fetch| &fetch.state);
        let error = match (self.answers.awaited, state) {
            (None, _) => return (wants_fresh && !self.answers.is_offline()).then(|| defer(None)),
            (_, Some(State::Done)) => return None,
            (_, Some(State::More(cursor))) => return Some(defer(Some(cursor))),
            (_, Some(State::Failed(error))) => error.clone(),
            _ => fetch::error("the server did not list its tools in time, and nothing has run"),
        };
        Some(request.answer(reply::error(&request.id, &error)))
    }

    fn list(&self, request: &ListRequest<'_>) -> Plan {
        let Some(known) = &self.optimiser.known else {
            return Plan::Keep;
        };
        let tools = replies::whole_list(&known.listing, self.rules);
        let result = Document::parse(known.envelope.as_bytes())
            .map(|envelope| with_member(envelope.root(), "tools", &tools));
        Plan::Answer {
            line: reply::result(&request.id, &result.unwrap_or_default()),
            tool: None,
            saved: known.listing.bytes.saturating_sub(tools.len()),
        }
    }

    fn call(
        &self,
        request: &ListRequest<'_>,
        source: Value<'_>,
        arguments: Option<Value<'_>>,
    ) -> Plan {
        let fields = arguments.and_then(|arguments| arguments.fields(["tool_name", "input"]).ok());
        let [name, input] = fields.unwrap_or_default();
        let name = name.and_then(Value::as_str).map(|name| name.decode());
        if name.is_none() && request.tool != Some(LIST) {
            return request.say(USAGE, true);
        }
        let name = name.unwrap_or_default();
        let current = self.optimiser.current();
        let is_old = |learnt_ms: u64| self.now_ms.saturating_sub(learnt_ms) > FRESH_MS;
        let wants_fresh =
            current.is_none_or(|list| list.listing.get(&name).is_none() && is_old(list.learnt_ms));
        if let Some(plan) = self.fetch_first(request, wants_fresh) {
            return plan;
        }
        // A list that a change overtook is still the best there is, once it has been waited for.
        let listing = match self.answers.awaited {
            Some(_) => self.optimiser.listing(),
            // A replay cannot fetch the new list, and what the old one hid stays hidden.
            None => (current.map(|known| &known.listing)).or(self
                .optimiser
                .listing()
                .filter(|old| old.get(&name).is_some() && old.get_for_model(&name).is_none())),
        };
        match (request.tool, listing) {
            (Some(INVOKE), _) => invoke(request, source, &name, input, listing),
            (_, None) => request.say(
                "The server has not listed its tools yet: ask for the list first.",
                true,
            ),
            (Some(DESCRIBE | DESCRIBE_LAZILY), Some(listing)) => match listing.get_for_model(&name)
            {
                Some(tool) => request.say(&wrappers::description(tool), false),
                None => request.say(
                    &format!("There is no such tool. {}", listing.suggestions(&name)),
                    true,
                ),
            },
            (_, Some(listing)) => request.say(&wrappers::overview(listing), false),
        }
    }
}

fn invoke(
    request: &ListRequest<'_>,
    source: Value<'_>,
    name: &str,
    input: Option<Value<'_>>,
    listing: Option<&ToolList>,
) -> Plan {
    // Models often send an object as a string of JSON.
    let text = input
        .and_then(Value::as_str)
        .map(|text| text.decode().replace(['\n', '\r'], "\t"));
    let inner = text
        .as_ref()
        .and_then(|text| Document::parse(text.as_bytes()).ok());
    let input = inner
        .as_ref()
        .map(Document::root)
        .or(input)
        .filter(|input| input.kind() != Kind::Null);
    let arguments = request.params.and_then(|params| params.hint("arguments"));
    let is_flat = input.is_none()
        && arguments.is_some_and(|arguments| {
            arguments
                .members()
                .any(|(key, _)| !matches!(&*key.decode(), "tool_name" | "input"))
        });
    if is_flat
        || input.is_some_and(|input| input.kind() != Kind::Object)
        || wrappers::ALL.contains(&name)
    {
        return request.say(USAGE, true);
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

fn objection(listing: &ToolList, name: &str, input: Option<Value<'_>>) -> Option<Cause> {
    let Some(tool) = listing.get_for_model(name) else {
        return Some(Cause {
            id: "compression.unknown_tool".into(),
            reason: "the server offers no such tool".into(),
            advice: listing.suggestions(name).into(),
        });
    };
    tool.read(|tool| {
        let schema = tool
            .hint("inputSchema")
            .filter(|schema| fit(*schema, input) == Fit::Incomplete)?;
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

impl ListRequest<'_> {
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
