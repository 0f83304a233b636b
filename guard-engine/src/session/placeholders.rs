//! Keeps what the session's messages show of redacted values and of the server's own tokens.

use std::sync::Arc;

use super::Session;
use super::assess::{Assessment, Role};
use crate::inspect::{RESTORED, Report};
use crate::json::Value;
use crate::mcp::Method;
use crate::placeholder::{Access, Namer};
use crate::{Decision, Pairing, Side};

impl Session {
    pub(super) fn namer(&self) -> Namer<'_> {
        let tagger = self.ledger.tagger(&self.peers);
        let digest = || tagger.digest(0, [&*self.peers.server, &self.instance.to_string()]);
        Namer {
            tagger,
            server: *self.server_digest.get_or_init(digest),
        }
    }

    /// What a request with these params reads or writes.
    pub(super) fn access_of(&self, method: Method, params: Value<'_>) -> Option<Arc<Access>> {
        let access = match method {
            Method::CallTool => {
                let tool = params.hint("name")?.as_str()?.decode();
                self.namer().access(&tool, params.hint("arguments"))
            }
            Method::ReadResource => self.namer().access("read", Some(params)),
            Method::GetTask | Method::TaskResult => return self.catalogue.access_of_task(params),
            _ => return None,
        };
        Some(Arc::new(access))
    }

    /// Values count as restored only in a call that goes out with them.
    pub(super) fn confirm_restoration(&self, report: &mut Report) {
        if report.memo.needs_fresh_read {
            // An answer from the cache would teach nothing.
            self.ledger.changes.note(&self.peers.server);
        }
        if report.hits.stops() || self.is_observing() {
            report.memo.restored.clear();
        } else if !report.memo.restored.is_empty() {
            report.hits.add(RESTORED, Decision::Allow);
        }
    }

    /// For a message that has gone through.
    pub(super) fn remember_values(
        &mut self,
        from: Side,
        message: &mut Assessment<'_>,
        pairing: &Pairing,
    ) {
        let mut memo = std::mem::take(&mut message.report.memo);
        if let Role::Reply {
            result: Some(result),
            ..
        } = message.role
            && from == Side::Server
        {
            memo.issued
                .extend(handles(result).map(|it| self.namer().digest(&[&it])));
        }
        if !memo.issued.is_empty() {
            self.ledger.note_issued(&self.peers, &memo.issued);
        }
        // An observed client sees the values themselves.
        if self.is_observing() {
            return;
        }
        for news in memo.news {
            self.ledger.update_source(&self.peers, news);
        }
        if let (Pairing::Opened(pending), Some(mut access)) = (pairing, message.access.take()) {
            if !memo.sources.is_empty() {
                Arc::make_mut(&mut access).sources = memo.sources;
            }
            self.requests_mut(from)
                .set_access(pending.key, Some(access));
        }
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
