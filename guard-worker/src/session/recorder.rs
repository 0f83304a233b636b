//! A session's receipts.

use std::{cell::Cell, sync::Arc};

use guard_engine::{
    OnAuditError, Side, Verdict,
    receipt::{Draft, Event, Subject},
};
use guard_host::{clock::unix_ms, delivery::HELD_AS, receipts};

use super::{SessionInfo, SharedState};
use crate::{approvals::hold_id, quota::UserQuota, receipt_queue::ReceiptQueue};

/// Drafts one session's receipts, and queues them.
pub struct Recorder {
    queue: ReceiptQueue,
    pub session: String,
    pub subject: Arc<Subject>,
    pub started: Cell<bool>,
}

/// A name for a session that is unique across hosts and restarts.
pub fn new_session_id() -> String {
    // Starting with a letter and in two parts, it can never be taken for a card number.
    let random = getrandom::u64().unwrap_or_else(|_| unix_ms());
    format!("s{:08x}x{:08x}", random >> 32, random as u32)
}

impl Recorder {
    pub fn new(queue: ReceiptQueue, session: String) -> Self {
        Self {
            queue,
            session,
            subject: Arc::default(),
            started: Cell::new(false),
        }
    }

    pub fn digest_key(&self) -> &[u8; 32] {
        &self.queue.digest_key
    }

    /// Called whenever the session's name, inner server, policy or mode has changed.
    pub fn describe(
        &mut self,
        shared: &SharedState,
        info: &SessionInfo,
        digest: &str,
        observing: bool,
    ) {
        let mut subject = shared.subject_of(&info.process, &info.naming.borrow().name);
        if let Some(server) = info
            .behind
            .borrow()
            .as_ref()
            .map(|server| shared.subject_of(server, ""))
        {
            (subject.pid, subject.container) = (server.pid, server.container);
            (subject.pod, subject.namespace) = (server.pod, server.namespace);
            if server.package.is_some() {
                (subject.package, subject.package_version) =
                    (server.package, server.package_version);
            }
        }
        let mode = if observing {
            guard_engine::Mode::Observe
        } else {
            guard_engine::Mode::Enforce
        };
        self.subject = Arc::new(Subject {
            session: Some(self.session.clone()),
            policy_digest: Some(digest.into()),
            mode: Some(mode.as_str().into()),
            ..subject
        });
    }

    pub fn start(&self, info: &SessionInfo) {
        if !self.started.replace(true) {
            let coverage = info.coverage();
            let reason = coverage
                .reason()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default();
            self.note(
                Event::SessionStart,
                &format!("{}{reason}", coverage.label()),
            );
        }
    }

    pub fn end(&self, info: &SessionInfo) {
        if self.started.get() {
            let messages = info.messages.get();
            let blocked = info.blocked.get();
            self.note(
                Event::SessionEnd,
                &format!("messages: {messages}, blocked: {blocked}"),
            );
        }
    }

    pub fn note(&self, event: Event, detail: &str) {
        self.queue
            .push_now(receipts::note(event, Arc::clone(&self.subject)).saying(detail));
    }

    /// Whether the policy has calls refused just now.
    pub fn refuses_calls(&self, audit: &guard_engine::Audit) -> bool {
        audit.on_error == OnAuditError::Refuse && self.queue.status().failing
    }

    /// False if a call has to be refused after all, since its receipt could not be stored.
    pub async fn record(
        &self,
        user: &UserQuota,
        audit: &guard_engine::Audit,
        from: Side,
        verdict: &Verdict,
        observing: bool,
    ) -> bool {
        let is_passing_call = |message: &guard_engine::Judgement| {
            from == Side::Client
                && message.method == "tools/call"
                && message.decision < guard_engine::Decision::Hold
        };
        let refuses = audit.on_error == OnAuditError::Refuse;
        for message in &verdict.messages {
            let Some(mut draft) = Draft::of_message(message, from, &self.subject, unix_ms()) else {
                continue;
            };
            if let Some(receipt) = &message.receipt
                && message.decision == guard_engine::Decision::Hold
                && !observing
            {
                let held = format!("{HELD_AS}{}", hold_id(&receipt.id));
                draft.detail = Some(match draft.detail {
                    Some(detail) => format!("{detail}; {held}"),
                    None => held,
                });
            }
            let permit = user.receipt_permit().await;
            if !audit.sync || observing {
                self.queue.push(draft, permit).await;
                continue;
            }
            let refuses = refuses && is_passing_call(message);
            if !self.queue.push_and_wait(draft, permit, refuses).await && refuses {
                return false;
            }
        }
        true
    }
}
