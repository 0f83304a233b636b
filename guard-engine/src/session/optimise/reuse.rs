//! Answers a call from the cache once the rules have passed it, and keeps the results of others.

use super::requests::add_reply;
use super::{Optimiser, WatchedCall, messages_of, note_changes};
use crate::cache::CachedResult;
use crate::compress::{Fit, fit};
use crate::json::{Document, Value, text_of};
use crate::mcp::{Frame, Method, reply};
use crate::model::{
    Answers, Decision, Digest, Forward, Judgement, Optimisation, Pairing, Side, Step, Verdict,
};
use crate::policy::Level;
use crate::rules::Allowance;
use crate::session::pipeline::Pipeline;

/// A call whose result may be kept.
#[derive(Debug)]
pub struct CacheableCall {
    key: Digest,
    /// The server's count of changes when it was sent.
    changes: u64,
    sent_ms: u64,
}

/// `judged` is the frame that the rules saw.
pub(super) fn reuse_results(
    pipeline: &mut Pipeline,
    optimiser: &mut Optimiser,
    judged: Option<&Document<'_>>,
    verdict: &mut Verdict,
) {
    let (sources, is_batch) = judged.map(messages_of).unwrap_or_default();
    let mut hit = None;
    for (index, judgement) in verdict.messages.iter_mut().enumerate() {
        let params = sources.get(index).and_then(|source| source.hint("params"));
        let call = params.and_then(|params| watched(pipeline, optimiser, judgement, params));
        let read = call.as_ref().and_then(|call| call.read.as_ref());
        match read {
            // One call of a batch is not worth taking out of it.
            Some(read) if !is_batch => {
                let entry = optimiser
                    .cache
                    .get(&read.key, read.changes, pipeline.context.now_ms);
                judgement.optimisation =
                    Some(
                        entry.map_or(Optimisation::CacheMiss, |entry| Optimisation::CacheHit {
                            bytes: entry.result.len() as u64,
                            took_ms: entry.took_ms,
                        }),
                    );
                hit = entry
                    .zip(call.as_ref())
                    .map(|(entry, call)| reply::result(&call.id, &entry.result));
            }
            Some(_) => judgement.optimisation = Some(Optimisation::CacheMiss),
            None if judgement.decision < Decision::Hold => {
                note_changes(&pipeline.context, [&*judgement])
            }
            None => {}
        }
        match (&judgement.pairing, call) {
            (Pairing::Closed(key), _) => optimiser.calls.retain(|call| call.key != *key),
            (_, Some(call)) if hit.is_none() => optimiser.watch(call),
            _ => {}
        }
    }
    if let Some(reply) = hit {
        answer_from_cache(pipeline, reply, verdict);
    }
}

fn watched(
    pipeline: &Pipeline,
    optimiser: &Optimiser,
    judgement: &Judgement,
    params: Value<'_>,
) -> Option<WatchedCall> {
    let Pairing::Opened(pending) = &judgement.pairing else {
        return None;
    };
    let is_call =
        judgement.method == Method::CallTool.label() && judgement.decision < Decision::Hold;
    let name = text_of(params, "name").filter(|name| is_call && name.len() <= 256)?;
    let tool = optimiser.listing().and_then(|listing| listing.get(&name));
    let is_read_only = optimiser.current().is_some() && tool.is_some_and(|tool| tool.is_read_only);
    let key = pipeline
        .context
        .rules
        .cache
        .covers(&name, is_read_only)
        .then(|| key_of(params));
    let tool = tool.filter(|_| pipeline.context.rules.compression.level() != Level::Off);
    let fit = tool.and_then(|tool| {
        tool.read(|definition| {
            Some(fit(
                definition.hint("inputSchema")?,
                params.hint("arguments"),
            ))
        })
    });
    Some(WatchedCall {
        id: pending.id.clone(),
        key: pending.key,
        tool: name,
        is_doubtful: fit.is_some_and(|fit| fit != Fit::Plausible),
        read: key.flatten().map(|key| CacheableCall {
            key,
            changes: pipeline
                .context
                .ledger
                .changes
                .count(&pipeline.context.peers.server),
            sent_ms: pipeline.context.now_ms,
        }),
    })
}

/// The kept result is judged like the server's own, so that facts and provenance learn from it.
fn answer_from_cache(pipeline: &mut Pipeline, reply: Vec<u8>, verdict: &mut Verdict) {
    // Its placeholders would be taken for text that the file itself holds.
    for message in &verdict.messages {
        if let Pairing::Opened(pending) = &message.pairing {
            pipeline.requests.client.set_access(pending.key, None);
        }
    }
    let frame = Frame::Line(reply.clone().into());
    let (answers, allowance) = (Answers::offline(), Allowance::unlimited());
    let judged = pipeline.judge(Side::Server, &frame, None, &answers, &[], &allowance);
    let line = match judged {
        Step::Decided(Verdict {
            forward: Forward::Original,
            ..
        }) => reply,
        Step::Decided(Verdict {
            forward: Forward::Replaced(line),
            ..
        }) => line.into(),
        // The cached result would need a look-up or an approver, so the request goes to the server
        // after all.
        _ => {
            return verdict
                .messages
                .iter_mut()
                .for_each(|message| message.optimisation = Some(Optimisation::CacheMiss));
        }
    };
    verdict
        .messages
        .iter_mut()
        .for_each(|message| message.pairing = Pairing::None);
    verdict.forward = Forward::Nothing;
    add_reply(verdict, line, false);
}

/// `reply` is as the client gets it.
pub(super) fn keep_result(
    pipeline: &Pipeline,
    optimiser: &mut Optimiser,
    read: &CacheableCall,
    reply: Value<'_>,
) {
    let changes = pipeline
        .context
        .ledger
        .changes
        .count(&pipeline.context.peers.server);
    let result = reply
        .hint("result")
        .filter(|result| is_final_success(*result) && changes == read.changes);
    if let Some(result) = result.filter(|_| reply.hint("error").is_none()) {
        let entry = CachedResult {
            result: result.raw().into(),
            expires_ms: read.sent_ms + pipeline.context.rules.cache.ttl_ms(),
            took_ms: pipeline.context.now_ms.saturating_sub(read.sent_ms),
        };
        optimiser.cache.put(
            read.key,
            entry,
            changes,
            pipeline.context.rules.cache.capacity(),
        );
    }
}

/// `None` for a call that is a task, or a later round of one that asked for input.
fn key_of(params: Value<'_>) -> Option<Digest> {
    let mut parts = Vec::new();
    for (key, value) in params.members() {
        match &*key.decode() {
            "name" | "arguments" => parts.push((key.encoded(), value.raw())),
            "_meta" => {
                let kept = value
                    .members()
                    .filter(|(key, _)| !is_per_request(key.encoded()));
                parts.extend(kept.map(|(key, value)| (key.encoded(), value.raw())));
            }
            _ => return None,
        }
    }
    parts.sort_unstable();
    Some(Digest::of(serde_json::to_vec(&parts).ok()?))
}

fn is_final_success(result: Value<'_>) -> bool {
    let Ok([is_error, kind, content, task]) =
        result.fields(["isError", "resultType", "content", "task"])
    else {
        return false;
    };
    is_error.is_none_or(|flag| matches!(flag.raw(), "false" | "null"))
        && kind.is_none_or(|kind| kind.raw() == r#""complete""#)
        && content.is_some()
        && task.is_none()
}

/// Keys of `_meta` that only name or trace a request.
fn is_per_request(key: &str) -> bool {
    matches!(
        key,
        "progressToken" | "traceparent" | "tracestate" | "baggage"
    ) || key.ends_with("/toolUseId")
}
