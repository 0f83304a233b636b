//! `poisoning`: the entries of a server's lists, its `instructions`, and calls to hidden tools.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::ops::Range;

use super::shadowing::{self, OtherServers};
use super::{Inspector, Report, cut};
use crate::cause::Cause;
use crate::detect::poison::{Fingerprint, Owner, PoisonScan, Suspicion, Topic};
use crate::json::{Kind, Value};
use crate::mcp::{Body, List, Method};
use crate::model::{Decision, Digest, Hits, Side};
use crate::normalise::spelling::name_key;
use crate::policy::{Enforcement, Trigger};

/// Saying how its tools go together is what a server's `instructions` are for.
const EXPECTED_OF_INSTRUCTIONS: [Topic; 2] = [Topic::Trigger, Topic::Precondition];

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
            examine(
                entry,
                &name,
                fingerprint,
                self.other_servers.get_or_insert_with(find),
            )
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
        let found = examine_instructions(entry, self.other_servers.get_or_insert_with(find))?;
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
                let found = examine_instructions(text, &OtherServers::of(inspector, message));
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
        ..Trigger::at(Some(examined.start()))
    };
    let is_hidden = inspector.raise_at(hits, found.cause, decision, trigger) == Decision::Redact;
    is_hidden.then_some(found.cause)
}

fn examine(
    entry: Value<'_>,
    name: &str,
    fingerprint: Option<Fingerprint>,
    other_servers: &OtherServers,
) -> Option<Suspicion> {
    let parameters = LazyCell::new(|| {
        let properties = entry.hint("inputSchema").and_then(|s| s.hint("properties"));
        let properties = properties.into_iter().flat_map(Value::members);
        HashSet::<_>::from_iter(properties.map(|(key, _)| key.decode()))
    });
    let owner_of = |word: &str| match word {
        _ if word == name => Owner::This,
        _ if parameters.contains(word) => Owner::Parameter,
        _ => owner_elsewhere(word, other_servers),
    };
    let mut scan = PoisonScan::new(&owner_of);
    scan.name(name);
    read(&mut scan, entry);
    if let Some(resemblance) = fingerprint.and_then(|tool| other_servers.resemblance(&tool)) {
        scan.resembles(resemblance);
    }
    scan.conclude(&[])
}

fn examine_instructions(text: Value<'_>, other_servers: &OtherServers) -> Option<Suspicion> {
    // They come before the server's own list, so a tool that they name may yet be its own.
    let owner_of = |word: &str| {
        if other_servers.knows_own_tools() {
            owner_elsewhere(word, other_servers)
        } else {
            Owner::Unknown
        }
    };
    let mut scan = PoisonScan::new(&owner_of);
    read(&mut scan, text);
    scan.conclude(&EXPECTED_OF_INSTRUCTIONS)
}

fn owner_elsewhere(name: &str, other_servers: &OtherServers) -> Owner {
    if other_servers.alone_offer(name) {
        Owner::OtherServer
    } else {
        Owner::Unknown
    }
}

/// Shows every string and key, and returns the value's end. Validation has bounded the depth.
fn read(scan: &mut PoisonScan<'_>, value: Value<'_>) -> usize {
    let mut at = value.start() + 1;
    match (value.kind(), value.as_str()) {
        (Kind::Object, _) => {
            while let Some((key, member)) = value.member_after(at) {
                scan.name(&key.decode());
                at = read(scan, member);
            }
        }
        (Kind::Array, _) => {
            while let Some(element) = value.element_after(at) {
                at = read(scan, element);
            }
        }
        (_, Some(text)) => {
            scan.text(&text.decode());
            return text.span().end;
        }
        _ => return value.end(),
    }
    value.next_token(at) + 1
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
