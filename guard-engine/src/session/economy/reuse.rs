//! Answers a call from the cache once the rules have passed it, and keeps the results of others.

use super::requests::add_reply;
use super::{Economy, Watched, messages_of};
use crate::cache::Entry;
use crate::compress::{Fit, fit, text_of};
use crate::json::{Document, Value};
use crate::mcp::Method;
use crate::mcp::reply;
use crate::policy::Level;
use crate::session::Session;
use crate::{
    Decision, Digest, Facts, Forward, Frame, Judgement, Pairing, Saving, Side, Step, Verdict,
};

/// A call whose result may be kept.
#[derive(Debug)]
pub struct Read {
    key: Digest,
    /// The server's count of changes when it was sent.
    changes: u64,
    sent_ms: u64,
}

impl Session {
    /// `judged` is the frame that the rules saw.
    pub(super) fn reuse_results(
        &mut self,
        economy: &mut Economy,
        judged: Option<&Document<'_>>,
        verdict: &mut Verdict,
    ) {
        let (sources, is_batch) = judged.map(messages_of).unwrap_or_default();
        let mut hit = None;
        for (index, judgement) in verdict.messages.iter_mut().enumerate() {
            let params = sources.get(index).and_then(|source| source.hint("params"));
            let call = params.and_then(|params| self.watched(economy, judgement, params));
            let read = call.as_ref().and_then(|call| call.read.as_ref());
            match read {
                // One call of a batch is not worth taking out of it.
                Some(read) if !is_batch => {
                    let entry = economy.cache.get(&read.key, read.changes, self.now_ms);
                    judgement.saving =
                        Some(entry.map_or(Saving::CacheMiss, |it| Saving::CacheHit {
                            bytes: it.result.len() as u64,
                            took_ms: it.took_ms,
                        }));
                    hit = entry
                        .zip(call.as_ref())
                        .map(|(it, call)| reply::result(&call.id, &it.result));
                }
                Some(_) => judgement.saving = Some(Saving::CacheMiss),
                None if judgement.decision < Decision::Hold => self.note_changes([&*judgement]),
                None => {}
            }
            match (&judgement.pairing, call) {
                (Pairing::Closed(key), _) => economy.calls.retain(|call| call.key != *key),
                (_, Some(call)) if hit.is_none() => economy.watch(call),
                _ => {}
            }
        }
        if let Some(reply) = hit {
            self.answer_from_cache(reply, verdict);
        }
    }

    fn watched(
        &self,
        economy: &Economy,
        judgement: &Judgement,
        params: Value<'_>,
    ) -> Option<Watched> {
        let Pairing::Opened(pending) = &judgement.pairing else {
            return None;
        };
        let is_call =
            judgement.method == Method::CallTool.label() && judgement.decision < Decision::Hold;
        let name = text_of(params, "name").filter(|name| is_call && name.len() <= 256)?;
        let tool = economy.listing().and_then(|listing| listing.get(&name));
        let is_read_only = economy.current().is_some() && tool.is_some_and(|it| it.is_read_only);
        let key = self
            .rules
            .cache
            .covers(&name, is_read_only)
            .then(|| key_of(params));
        let tool = tool.filter(|_| self.rules.compression.level() != Level::Off);
        let fit = tool.and_then(|it| {
            it.read(|it| Some(fit(it.hint("inputSchema")?, params.hint("arguments"))))
        });
        Some(Watched {
            id: pending.id.clone(),
            key: pending.key,
            tool: name,
            is_doubtful: fit.is_some_and(|fit| fit != Fit::Plausible),
            read: key.flatten().map(|key| Read {
                key,
                changes: self.ledger.changes.count(&self.peers.server),
                sent_ms: self.now_ms,
            }),
        })
    }

    /// The kept result is judged like the server's own, so that facts and provenance learn from it.
    fn answer_from_cache(&mut self, reply: Vec<u8>, verdict: &mut Verdict) {
        // Its placeholders would be taken for text that the file itself holds.
        for message in &verdict.messages {
            if let Pairing::Opened(pending) = &message.pairing {
                self.client_requests.set_access(pending.key, None);
            }
        }
        let frame = Frame::Line(reply.clone().into());
        let judged = self.judge_as_it_is(Side::Server, (&frame, None), &Facts::offline(), &[]);
        let line = match judged {
            Step::Decided(Verdict {
                forward: Forward::Original,
                ..
            }) => reply,
            Step::Decided(Verdict {
                forward: Forward::Replaced(line),
                ..
            }) => line.into(),
            // It would have to wait, and its request is still open: the server answers after all.
            _ => {
                return verdict
                    .messages
                    .iter_mut()
                    .for_each(|it| it.saving = Some(Saving::CacheMiss));
            }
        };
        verdict
            .messages
            .iter_mut()
            .for_each(|it| it.pairing = Pairing::None);
        verdict.forward = Forward::Nothing;
        add_reply(verdict, line, false);
    }

    /// `reply` is as the client gets it.
    pub(super) fn keep_result(&self, economy: &mut Economy, read: &Read, reply: Value<'_>) {
        let changes = self.ledger.changes.count(&self.peers.server);
        let result = reply
            .hint("result")
            .filter(|it| is_final_success(*it) && changes == read.changes);
        if let Some(result) = result.filter(|_| reply.hint("error").is_none()) {
            let entry = Entry {
                result: result.raw().into(),
                expires_ms: read.sent_ms + self.rules.cache.ttl_ms(),
                took_ms: self.now_ms.saturating_sub(read.sent_ms),
            };
            economy
                .cache
                .put(read.key, entry, changes, self.rules.cache.capacity());
        }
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
    is_error.is_none_or(|it| matches!(it.raw(), "false" | "null"))
        && kind.is_none_or(|it| it.raw() == r#""complete""#)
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
