//! Notices a tool whose definition is not the one that was first seen, or since accepted.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Inspector, Report, access, cut};
use crate::cause::causes;
use crate::json::{Kind, Value};
use crate::mcp::{Body, List, Method};
use crate::model::{Decision, Digest, PinEvent, PinKey, PinRecord, Side};
use crate::normalise::spelling::name_key;
use crate::policy::Trigger;
use crate::sanitise::{sanitised, scrub};

causes! {
    CHANGED = "pins.changed", "this tool's definition has changed since it was first seen",
        "Tell the user, who can review the change with `guard-agent approve`.";
}

/// Past this a session's further tools are not pinned.
pub(super) const MAX_TOOLS: usize = 4096;
/// The digest covers all of a definition. This much of it is kept, to show what changed.
const MAX_SHOWN_BYTES: usize = 32 << 10;

/// The tools that a session's server has listed with a changed definition.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ChangedTools(HashMap<Digest, (Digest, Digest)>);

/// One entry of a list, to be remembered once the verdict is settled.
#[derive(Debug)]
pub struct ListedDefinition {
    name: Digest,
    pin: Digest,
    definition: Digest,
    pub is_changed: bool,
    /// Present if the ledger has yet to hear of this definition.
    pub record: Option<PinRecord>,
}

/// The parts of a [`PinKey`] that a server's tools have in common.
pub(super) struct PinnedServer {
    name: String,
    instance: Digest,
    /// Release 0.1.0 stored a package's pins under its version.
    versioned_instance: Option<Digest>,
}

impl PinnedServer {
    pub(super) fn of(inspector: Inspector<'_>) -> Self {
        let name = crate::policy::own_name(&inspector.peers.server);
        let digest = |instance: Digest| Digest::of(format!("{instance}{name}"));
        let versionless = inspector.versionless_instance;
        Self {
            name: sanitised(name),
            instance: digest(versionless.unwrap_or(inspector.instance)),
            versioned_instance: versionless.map(|_| digest(inspector.instance)),
        }
    }
}

impl ChangedTools {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether what was listed under this name has changed, and has not been accepted since.
    pub(super) fn has(&self, inspector: Inspector<'_>, name: Digest) -> bool {
        self.0.get(&name).is_some_and(|&(pin, definition)| {
            (inspector
                .ledger
                .pin_status(inspector.peers, pin, definition))
            .is_changed
        })
    }

    pub fn learn(&mut self, listed: &ListedDefinition) {
        if listed.is_changed && self.0.len() < MAX_TOOLS {
            self.0.insert(listed.name, (listed.pin, listed.definition));
        } else if self
            .0
            .get(&listed.name)
            .is_some_and(|(pin, _)| *pin == listed.pin)
        {
            self.0.remove(&listed.name);
        }
    }
}

pub fn check(
    inspector: Inspector<'_>,
    message: Value<'_>,
    body: Body<'_>,
    part: Range<usize>,
    report: &mut Report,
) {
    let decision = Decision::from(inspector.rules.pins.0);
    match body {
        _ if decision == Decision::Allow => {}
        Body::Request {
            method: Method::CallTool,
            params,
        } if !inspector.changed_tools.0.is_empty() => {
            let name = params
                .and_then(name_of)
                .map(|name| Digest::of(name_key(&name)));
            if name.is_some_and(|name| inspector.changed_tools.has(inspector, name)) {
                inspector.raise(&mut report.hits, CHANGED, decision);
            }
        }
        Body::Reply {
            result: Some(result),
        } if inspector.from == Side::Server => {
            let hidden = check_list(inspector, result, decision, report);
            if !hidden.is_empty() {
                cut::cut(report, message, part, |message| {
                    spans_of(message, &hidden).unwrap_or_default()
                });
            }
        }
        _ => {}
    }
}

/// Returns the names to take out of the list.
fn check_list(
    inspector: Inspector<'_>,
    result: Value<'_>,
    decision: Decision,
    report: &mut Report,
) -> HashSet<String> {
    let mut hidden = HashSet::new();
    let poisoned = report
        .listings
        .iter()
        .filter(|listing| listing.hidden_for.is_some());
    let poisoned: HashSet<_> = poisoned.map(|listing| listing.name).collect();
    let entries = result.hint("tools").into_iter().flat_map(Value::elements);
    let server = LazyCell::new(|| PinnedServer::of(inspector));
    for entry in entries
        .filter(|entry| access::hides(inspector.rules, List::Tools, *entry).is_none())
        .take(MAX_TOOLS)
    {
        let Some(name) = name_of(entry) else { continue };
        let listed = sight(inspector, &server, &name, entry);
        let about_tool = Inspector {
            tool: Some(&name),
            ..inspector
        };
        let in_list = match decision {
            Decision::Block => Decision::Redact,
            // The tool stays listed, since it is the call that waits.
            _ => Decision::Warn,
        };
        if listed.is_changed
            && about_tool.raise_at(
                &mut report.hits,
                CHANGED,
                in_list,
                Trigger::at(Some(entry.start())),
            ) == Decision::Redact
        {
            hidden.insert(name);
        }
        // A poisoned definition is not pinned, or the mended one would later count as a change.
        if listed.is_changed || !poisoned.contains(&listed.name) {
            report.listed_definitions.push(listed);
        }
    }
    hidden
}

pub(super) fn sight(
    inspector: Inspector<'_>,
    server: &PinnedServer,
    name: &str,
    entry: Value<'_>,
) -> ListedDefinition {
    let mut canonical = String::with_capacity(entry.raw().len());
    write_canonical(entry, &mut canonical);
    let peers = inspector.peers;
    let definition = Digest::of(&canonical);
    let look_up = |instance| {
        let key = PinKey {
            user: peers.user.clone(),
            server: server.name.clone(),
            instance,
            tool: Digest::of(name),
        };
        let pin = key.digest();
        (
            key,
            pin,
            inspector.ledger.pin_status(peers, pin, definition),
        )
    };
    let shared = look_up(server.instance);
    // A change from this version's own pin has to be accepted before it is pinned for all versions.
    // And what that pin has accepted is no change.
    let is_in_doubt = !shared.2.is_pinned || shared.2.is_changed;
    let versioned = (server.versioned_instance.filter(|_| is_in_doubt)).map(look_up);
    let (key, pin, status) = match versioned {
        Some(own) if own.2.is_pinned && own.2.is_changed != shared.2.is_changed => own,
        _ => shared,
    };
    let record = status.is_unrecorded.then(|| {
        let mut text = scrub(&canonical);
        text.truncate(text.floor_char_boundary(MAX_SHOWN_BYTES));
        PinRecord::new(
            key,
            definition,
            PinEvent::Seen {
                name: sanitised(name),
                text,
            },
        )
    });
    ListedDefinition {
        name: Digest::of(name_key(name)),
        pin,
        definition,
        is_changed: status.is_changed,
        record,
    }
}

fn name_of(object: Value<'_>) -> Option<String> {
    Some(object.hint("name")?.as_str()?.decode().into_owned())
}

fn spans_of(message: Value<'_>, names: &HashSet<String>) -> Option<Vec<Range<usize>>> {
    let list = message.hint("result")?.hint("tools")?;
    let goes = |entry| name_of(entry).is_some_and(|name| names.contains(&name));
    Some(cut::spans(
        list,
        list.elements()
            .map(|entry| (entry.start()..entry.end(), goes(entry))),
    ))
}

/// The same text whatever the order of keys, the spacing and the escapes.
pub(super) fn write_canonical(value: Value<'_>, out: &mut String) {
    let write_string = |text: &Cow<'_, str>, out: &mut String| match text {
        // It was written without escapes, so it needs none.
        Cow::Borrowed(text) => out.extend(["\"", text, "\""]),
        Cow::Owned(text) => out.push_str(&serde_json::Value::from(text.as_str()).to_string()),
    };
    let close = |bracket: char, out: &mut String| {
        if out.ends_with(',') {
            out.pop();
        }
        out.push(bracket);
    };
    match (value.kind(), value.as_str()) {
        (Kind::Object, _) => {
            let mut members: SmallVec<[_; 8]> = value
                .members()
                .map(|(key, value)| (key.decode(), value))
                .collect();
            members.sort_by(|a, b| a.0.cmp(&b.0));
            out.push('{');
            for (key, value) in members {
                write_string(&key, out);
                out.push(':');
                write_canonical(value, out);
                out.push(',');
            }
            close('}', out);
        }
        (Kind::Array, _) => {
            out.push('[');
            for element in value.elements() {
                write_canonical(element, out);
                out.push(',');
            }
            close(']', out);
        }
        (_, Some(string)) => write_string(&string.decode(), out),
        _ => out.push_str(value.raw()),
    }
}
