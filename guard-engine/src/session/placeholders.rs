//! Keeps what the session's messages show of redacted values and of the server's own tokens.

use std::sync::Arc;

use super::assess::{Assessment, Role};
use super::context::Context;
use super::pending::Requests;
use crate::json::Value;
use crate::model::{Decision, Pairing, Side};
use crate::rules::{RESTORED, Report};

/// Values count as restored only in a call that goes out with them.
pub fn confirm_restoration(context: &Context, report: &mut Report) {
    if report.value_changes.needs_fresh_read {
        // The next read must reach the server: a cached result has no values to restore.
        context.ledger.changes.note(&context.peers.server);
    }
    if report.hits.stops() || context.is_observing() {
        report.value_changes.restored.clear();
    } else if !report.value_changes.restored.is_empty() {
        report.hits.add(RESTORED, Decision::Allow);
    }
}

/// For a message that has gone through. `requests` are those of its sender.
pub fn remember_values(
    context: &Context,
    requests: &mut Requests,
    from: Side,
    message: &mut Assessment<'_>,
    pairing: &Pairing,
) {
    let mut value_changes = std::mem::take(&mut message.report.value_changes);
    if let Role::Reply {
        result: Some(result),
        ..
    } = message.role
        && from == Side::Server
    {
        value_changes
            .issued
            .extend(handles(result).map(|handle| context.namer().digest(&[&handle])));
    }
    if !value_changes.issued.is_empty() {
        context
            .ledger
            .note_issued(&context.peers, &value_changes.issued);
    }
    // An observed client sees the values themselves.
    if context.is_observing() {
        return;
    }
    for update in value_changes.source_updates {
        context.ledger.update_source(&context.peers, update);
    }
    if let (Pairing::Opened(pending), Some(mut access)) = (pairing, message.access.take()) {
        if !value_changes.sources.is_empty() {
            Arc::make_mut(&mut access).sources = value_changes.sources;
        }
        requests.set_access(pending.key, Some(access));
    }
}

/// The protocol's own handles, which no detector reads and a tool may take as an argument.
fn handles(result: Value<'_>) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
    result.members().filter_map(|(key, value)| {
        let handle = match key.encoded() {
            "nextCursor" | "taskId" | "requestState" => value,
            "task" => value.hint("taskId")?,
            _ => return None,
        };
        Some(handle.as_str()?.decode())
    })
}
