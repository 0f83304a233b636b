//! One message that waits for an approver: its timeout, its ruling, and the receipt of that.

mod snapshot;

use std::{
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use guard_engine::{
    Answers, Cleared, Decision, Held, Judgement, Ruling, Side, Unjudged, printable,
    receipt::{Event, Subject},
    sanitised,
};
use guard_host::{control::HeldMessage, receipts::note};
pub use snapshot::SavedApproval;
use tokio::{
    sync::oneshot,
    time::{Instant, Sleep, sleep_until},
};

use super::hold::HoldEvent;
use crate::{
    approvals::{Answer, ApprovalRequest, hold_id},
    session::{SessionDriver, SharedState, new_session_id},
};

/// Well inside the official clients' 60 seconds.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Dropped with no ruling, it goes on record as cancelled.
pub struct Approval {
    request: Rc<ApprovalRequest>,
    shared: Rc<SharedState>,
    /// Whom its receipts are about, and the id of the one that says it was held.
    receipt: Option<(Arc<Subject>, String)>,
    answer: Option<oneshot::Receiver<Answer>>,
    ruling: Option<Ruling>,
    timer: Pin<Box<Sleep>>,
    notices: u32,
}

impl Approval {
    pub fn open(driver: &SessionDriver, from: Side, held: Held, message: &Judgement) -> Self {
        let request = Rc::new(request_of(driver, from, held, message));
        let receipt = message.receipt.as_ref().map(|stub| stub.id.clone());
        let mut approval = Self {
            shared: Rc::clone(&driver.shared),
            receipt: driver.subject().zip(receipt),
            answer: driver.shared.held_messages.open(&request),
            ruling: None,
            timer: Box::pin(sleep_until(request.since)),
            notices: 0,
            request,
        };
        if approval.answer.is_none() {
            driver.user.note(guard_host::quota::Limit::HoldMemory);
            approval.conclude(Ruling::Overflow, None);
            return approval;
        }
        let HeldMessage {
            id,
            user,
            server,
            method,
            tool,
            ..
        } = &approval.request.summary;
        let what = tool.as_ref().unwrap_or(method);
        log::info!("{what} of {server} waits, for {user}: guard-agent approve --show {id}");
        approval
    }

    pub fn reports_progress(&self) -> bool {
        self.request.held.progress(1).is_some()
    }

    pub fn is_ruled(&self) -> bool {
        self.ruling.is_some()
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<HoldEvent> {
        let Some(answer) = self.answer.as_mut() else {
            return Poll::Ready(HoldEvent::Ruled);
        };
        if let Poll::Ready(answer) = Pin::new(answer).poll(context) {
            let (ruling, by) = answer.ok().unzip();
            self.conclude(ruling.unwrap_or(Ruling::Interrupted), by);
            return Poll::Ready(HoldEvent::Ruled);
        }
        let deadline = self.request.since + self.request.timeout;
        while self.timer.as_mut().poll(context).is_ready() {
            let now = Instant::now();
            if now >= deadline {
                self.conclude(Ruling::TimedOut, None);
                return Poll::Ready(HoldEvent::Ruled);
            }
            self.notices += 1;
            let Some(line) = self.request.held.progress(self.notices) else {
                self.timer.as_mut().reset(deadline);
                continue;
            };
            self.timer
                .as_mut()
                .reset(deadline.min(now + PROGRESS_INTERVAL));
            return Poll::Ready(HoldEvent::Progress {
                to: self.request.summary.from,
                line: Cleared::unjudged(line, Unjudged::OwnMessage),
            });
        }
        Poll::Pending
    }

    /// Refuses it, unless an approver has just answered.
    pub fn interrupt(&mut self) {
        if let Some(answer) = self.answer.as_mut() {
            let (ruling, by) = answer.try_recv().ok().unzip();
            self.conclude(ruling.unwrap_or(Ruling::Interrupted), by);
        }
    }

    pub fn answers(&self) -> Answers {
        Answers::with_ruling(self.ruling.clone().unwrap_or(Ruling::Interrupted))
    }

    fn conclude(&mut self, ruling: Ruling, by: Option<String>) {
        self.record(ruling.as_str(), by);
        (self.answer, self.ruling) = (None, Some(ruling));
    }

    fn record(&self, outcome: &'static str, by: Option<String>) {
        self.shared.held_messages.close(&self.request);
        let HeldMessage { server, tool, .. } = &self.request.summary;
        self.shared.metrics.count_approval(server, outcome);
        let Some((subject, receipt)) = &self.receipt else {
            return;
        };
        let mut draft = note(Event::Approval, Arc::clone(subject));
        let by = by.map(|name| format!(" by {name}")).unwrap_or_default();
        // Not through `saying`: an account may be named like an e-mail address, and is the point.
        draft.detail = Some(format!("{outcome}{by}: receipt {receipt}"));
        draft.tool = tool.as_deref().map(Into::into);
        draft.rules = self
            .request
            .rules
            .iter()
            .map(|rule| rule.id().into())
            .collect();
        self.shared.record(match outcome {
            "granted" => draft,
            _ => draft.denied(),
        });
    }
}

impl Drop for Approval {
    fn drop(&mut self) {
        if !self.is_ruled() {
            self.record("cancelled", None);
        }
    }
}

fn request_of(
    driver: &SessionDriver,
    from: Side,
    held: Held,
    message: &Judgement,
) -> ApprovalRequest {
    let process = &driver.info.process;
    let client = process.client.as_ref();
    let holding = message
        .rules
        .iter()
        .filter(|rule| rule.decision() == Decision::Hold);
    let owners = [Some(process.uid), client.and_then(|client| client.uid)];
    ApprovalRequest {
        summary: HeldMessage {
            id: match (&message.receipt, driver.subject()) {
                (Some(receipt), Some(_)) => hold_id(&receipt.id),
                _ => hold_id(&new_session_id()),
            },
            user: printable(&process.user),
            server: sanitised(&driver.info.naming.borrow().name),
            client: client.map(|client| sanitised(&client.program)),
            from,
            method: message.method.into(),
            tool: message.tool.as_deref().map(Into::into),
            bytes: held.line.len(),
            rules: Vec::new(),
            age_seconds: 0,
            seconds_left: 0,
            message: None,
        },
        held,
        rules: holding.cloned().collect(),
        owners: owners.into_iter().flatten().collect(),
        since: Instant::now(),
        timeout: driver.policy().approvals().timeout,
    }
}
