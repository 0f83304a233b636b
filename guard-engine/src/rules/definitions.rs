//! `poisoning`: the entries of a server's lists, its `instructions`, and calls to hidden tools.

use std::ops::Range;

use super::shadowing::{self, OtherServers};
use super::{Inspector, Report, cut, examine};
use crate::cause::Cause;
use crate::detect::poison::{Fingerprint, Suspicion};
use crate::json::Value;
use crate::mcp::{Body, List, Method};
use crate::model::{Decision, Digest, Hits, Side};
use crate::normalise::spelling::name_key;
use crate::policy::{Enforcement, Trigger};

/// One tool of a list, to be remembered once the verdict is settled.
#[derive(Debug)]
pub struct ListedTool {
    /// The same for every spelling of the name.
    pub name: Digest,
    pub fingerprint: Fingerprint,
    pub hidden_for: Option<&'static Cause>,
}

/// Judges the entries of one message.
pub struct Definitions<'a> {
    message: Value<'a>,
    other_servers: Option<OtherServers>,
    pub listings: Vec<ListedTool>,
}

impl<'a> Definitions<'a> {
    pub fn new(message: Value<'a>) -> Self {
        Self {
            message,
            other_servers: None,
            listings: Vec::new(),
        }
    }

    /// Whether an entry stays in its list.
    pub fn keeps(
        &mut self,
        inspector: Inspector<'_>,
        list: List,
        entry: Value<'_>,
        hits: &mut Hits,
    ) -> bool {
        if inspector.from != Side::Server {
            return true;
        }
        let name = entry.hint("name").and_then(Value::as_str);
        let name = name.map(|name| name.decode()).unwrap_or_default();
        let fingerprint = (list == List::Tools).then(|| shadowing::fingerprint(entry));
        let fingerprint = fingerprint.flatten();
        let inspector = Inspector {
            tool: fingerprint.and(Some(&name)),
            ..inspector
        };
        let suspicion = (inspector.rules.poisoning.action != Enforcement::Allow).then(|| {
            let find = || OtherServers::of(inspector, self.message);
            let others = self.other_servers.get_or_insert_with(find);
            let Some(tool) = &fingerprint else {
                return examine::other_entry(entry, others).conclude();
            };
            let mut signs = examine::tool(inspector, entry, others);
            if let Some(resemblance) = others.resemblance(tool) {
                signs.resembles(resemblance);
            }
            signs.conclude()
        });
        let hidden_for =
            (suspicion.flatten()).and_then(|found| raise(inspector, found, entry, hits));
        self.listings
            .extend(fingerprint.map(|fingerprint| ListedTool {
                name: Digest::of(name_key(&name)),
                fingerprint,
                hidden_for,
            }));
        hidden_for.is_none()
    }

    /// The cause for which a skill has to go. Like `instructions`, it may say when to use what.
    pub fn hides_skill(
        &mut self,
        inspector: Inspector<'_>,
        entry: Value<'_>,
        hits: &mut Hits,
    ) -> Option<&'static Cause> {
        if inspector.rules.poisoning.action == Enforcement::Allow {
            return None;
        }
        let find = || OtherServers::of(inspector, self.message);
        let others = self.other_servers.get_or_insert_with(find);
        let found = examine::instructions(entry, others).conclude()?;
        raise(inspector, found, entry, hits)
    }
}

/// Refuses a call to a hidden tool, and takes poisoned `instructions` out of a result.
pub fn check(
    inspector: Inspector<'_>,
    message: Value<'_>,
    body: Body<'_>,
    part: Range<usize>,
    report: &mut Report,
) {
    let action = inspector.rules.poisoning.action;
    match (body, inspector.from) {
        _ if action == Enforcement::Allow => {}
        (Body::Request { method, params }, Side::Client)
            if method == Method::CallTool && !inspector.hidden_tools.is_empty() =>
        {
            let name = params.and_then(|params| params.hint("name")?.as_str());
            let name = name.map(|name| Digest::of(name_key(&name.decode())));
            if let Some(cause) = name.and_then(|name| inspector.hidden_tools.cause(name)) {
                inspector.raise(&mut report.hits, cause, action.into());
            }
        }
        (Body::Reply { result }, Side::Server) => {
            let members = result.into_iter().flat_map(Value::members);
            let mut texts = members.filter(|(key, _)| is_instructions(&key.decode()));
            let goes = texts.any(|(_, text)| {
                let found =
                    examine::instructions(text, &OtherServers::of(inspector, message)).conclude();
                found.is_some_and(|found| raise(inspector, found, text, &mut report.hits).is_some())
            });
            if goes {
                cut::cut(report, message, part, instruction_spans);
            }
        }
        _ => {}
    }
}

/// Returns the cause if what was examined has to go.
fn raise(
    inspector: Inspector<'_>,
    found: Suspicion,
    examined: Value<'_>,
    hits: &mut Hits,
) -> Option<&'static Cause> {
    let decision = match inspector.rules.poisoning.action {
        Enforcement::Block if found.is_strong => Decision::Redact,
        Enforcement::Hold if found.is_strong => Decision::Hold,
        _ => Decision::Warn,
    };
    let trigger = Trigger {
        value: Some(examined.raw()),
        signs: &found.words,
        ..Trigger::at(Some(examined.start()))
    };
    let is_hidden = inspector.raise_at(hits, found.cause, decision, trigger) == Decision::Redact;
    is_hidden.then_some(found.cause)
}

fn is_instructions(key: &str) -> bool {
    crate::json::lax_eq(key, "instructions")
}

fn instruction_spans(message: Value<'_>) -> Vec<Range<usize>> {
    let Some(result) = message.hint("result") else {
        return Vec::new();
    };
    let members = (result.members()).map(|(key, value)| {
        (
            key.span().start..value.end(),
            is_instructions(&key.decode()),
        )
    });
    cut::spans(result, members)
}
