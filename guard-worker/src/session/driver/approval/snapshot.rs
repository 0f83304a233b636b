//! Carries a message that is before the approvers to the next worker.

use std::{rc::Rc, time::Duration};

use guard_engine::{Held, Rule, Ruling};
use guard_host::control::HeldMessage;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::Approval;
use crate::{
    approvals::{Answer, ApprovalRequest},
    session::{Moment, SessionDriver},
};

/// An [`Approval`] in the worker's snapshot.
#[derive(Serialize, Deserialize)]
pub struct SavedApproval {
    pub held: Held,
    rules: Vec<Rule>,
    owners: Vec<u32>,
    summary: HeldMessage,
    since: Moment,
    timeout: Duration,
    receipt: Option<String>,
    /// One that is on record.
    ruling: Option<Ruling>,
    /// One that has just been given, and is not on record yet.
    answer: Option<Answer>,
    notices: u32,
}

impl Approval {
    pub fn suspend(mut self) -> SavedApproval {
        let answer = self
            .answer
            .as_mut()
            .and_then(|answer| answer.try_recv().ok());
        let request = &self.request;
        self.shared.held_messages.close(request);
        SavedApproval {
            held: request.held.clone(),
            rules: request.rules.clone(),
            owners: request.owners.clone(),
            summary: request.summary.clone(),
            since: Moment::of(request.since.into_std()),
            timeout: request.timeout,
            receipt: self.receipt.take().map(|(_, id)| id),
            // With a ruling in place, the drop records nothing.
            ruling: self.ruling.replace(Ruling::Interrupted),
            answer,
            notices: self.notices,
        }
    }

    pub fn restored(driver: &SessionDriver, saved: SavedApproval) -> Self {
        let request = Rc::new(ApprovalRequest {
            held: saved.held,
            rules: saved.rules,
            owners: saved.owners,
            summary: saved.summary,
            since: Instant::from_std(saved.since.instant()),
            timeout: saved.timeout,
        });
        let mut approval = Self {
            shared: Rc::clone(&driver.shared),
            receipt: driver.subject().zip(saved.receipt),
            answer: None,
            ruling: saved.ruling,
            timer: Box::pin(sleep_until(request.since)),
            notices: saved.notices,
            request,
        };
        if let Some((ruling, by)) = saved.answer {
            approval.conclude(ruling, Some(by));
        } else if !approval.is_ruled() {
            approval.answer = driver.shared.held_messages.open(&approval.request);
            if approval.answer.is_none() {
                approval.conclude(Ruling::Overflow, None);
            }
        }
        approval
    }
}
