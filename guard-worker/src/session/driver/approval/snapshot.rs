//! Carries a message that is before the approvers to the next worker.

use std::{rc::Rc, time::Duration};

use guard_engine::{Held, Rule, Ruling};
use guard_host::control::HeldMessage;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::Approval;
use crate::{
    approvals::{Answer, Case},
    session::{Judge, Moment},
};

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
        let answer = self.answer.as_mut().and_then(|it| it.try_recv().ok());
        let case = &self.case;
        self.shared.desk.close(case);
        SavedApproval {
            held: case.held.clone(),
            rules: case.rules.clone(),
            owners: case.owners.clone(),
            summary: case.summary.clone(),
            since: Moment::of(case.since.into_std()),
            timeout: case.timeout,
            receipt: self.receipt.take().map(|(_, id)| id),
            // With a ruling in place, the drop records nothing.
            ruling: self.ruling.replace(Ruling::Interrupted),
            answer,
            notices: self.notices,
        }
    }

    pub fn restored(judge: &Judge, saved: SavedApproval) -> Self {
        let case = Rc::new(Case {
            held: saved.held,
            rules: saved.rules,
            owners: saved.owners,
            summary: saved.summary,
            since: Instant::from_std(saved.since.instant()),
            timeout: saved.timeout,
        });
        let mut approval = Self {
            shared: Rc::clone(&judge.shared),
            receipt: judge.subject().zip(saved.receipt),
            answer: None,
            ruling: saved.ruling,
            timer: Box::pin(sleep_until(case.since)),
            notices: saved.notices,
            case,
        };
        if let Some((ruling, by)) = saved.answer {
            approval.conclude(ruling, Some(by));
        } else if !approval.is_ruled() {
            approval.answer = judge.shared.desk.open(&approval.case);
            if approval.answer.is_none() {
                approval.conclude(Ruling::Overflow, None);
            }
        }
        approval
    }
}
