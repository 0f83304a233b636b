//! A message that waits while others flow: for an approver, or for the server's list of tools.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use guard_engine::{Answers, Cleared, Deferral, Held, Pairing, Pending, Side, Verdict};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::{
    approval::{Approval, SavedApproval},
    inspection::Inspection,
};
use crate::session::{Moment, SessionDriver};

/// For each page of a list.
const LIST_TIMEOUT: Duration = Duration::from_secs(120);

/// One message that waits while the session's other messages flow.
pub struct Hold {
    pub from: Side,
    /// Set for a request, which the engine counts as pending while it waits.
    pub pending: Option<Pending>,
    line: Bytes,
    key: Option<u64>,
    awaited: Awaited,
}

enum Awaited {
    Approver(Box<Approval>),
    /// The timer is gone once the wait is over.
    List(Deferral, Option<Pin<Box<Sleep>>>),
}

/// A [`Hold`] in the worker's snapshot.
#[derive(Serialize, Deserialize)]
pub struct SavedHold {
    from: Side,
    pending: Option<Pending>,
    key: Option<u64>,
    awaited: SavedAwaited,
}

#[derive(Serialize, Deserialize)]
enum SavedAwaited {
    /// It has the line.
    Approver(Box<SavedApproval>),
    List {
        line: Bytes,
        deferral: Deferral,
        /// Absent once the wait is over.
        since: Option<Moment>,
    },
}

/// What polling a [`Hold`] gives.
pub enum HoldEvent {
    /// Send this to the side that is waiting.
    Progress { to: Side, line: Cleared },
    /// The wait is over.
    Ruled,
}

impl Hold {
    /// Starts the wait of each message that the verdict holds.
    pub fn take_all(driver: &SessionDriver, from: Side, verdict: &mut Verdict) -> Vec<Self> {
        let held = verdict.held.drain(..);
        let open = |mut held: Held| {
            let message = verdict.messages.get(held.index)?;
            let line = held.line.clone();
            let key = held.key;
            let (pending, awaited) = match held.deferral.take() {
                Some(deferral) => {
                    let timer = Some(Box::pin(sleep(LIST_TIMEOUT)));
                    (
                        Some(deferral.pending.clone()),
                        Awaited::List(deferral, timer),
                    )
                }
                None => {
                    let pending = match &message.pairing {
                        Pairing::Opened(pending) => Some(pending.clone()),
                        _ => None,
                    };
                    let approval = Approval::open(driver, from, held, message);
                    (pending, Awaited::Approver(Box::new(approval)))
                }
            };
            Some(Self {
                from,
                pending,
                line,
                key,
                awaited,
            })
        };
        held.filter_map(open).collect()
    }

    /// Ends the wait here with no outcome, for the next worker to go on with.
    pub fn suspend(self) -> SavedHold {
        let awaited = match self.awaited {
            Awaited::Approver(approval) => SavedAwaited::Approver(Box::new(approval.suspend())),
            Awaited::List(deferral, timer) => SavedAwaited::List {
                line: self.line,
                deferral,
                since: timer.map(|timer| Moment::of((timer.deadline() - LIST_TIMEOUT).into_std())),
            },
        };
        SavedHold {
            from: self.from,
            pending: self.pending,
            key: self.key,
            awaited,
        }
    }

    pub fn restored(driver: &SessionDriver, saved: SavedHold) -> Self {
        let (line, awaited) = match saved.awaited {
            SavedAwaited::Approver(approval) => (
                approval.held.line.clone(),
                Awaited::Approver(Box::new(Approval::restored(driver, *approval))),
            ),
            SavedAwaited::List {
                line,
                deferral,
                since,
            } => {
                let deadline = since.map(|since| Instant::from_std(since.instant()) + LIST_TIMEOUT);
                let timer = deadline.map(|deadline| Box::pin(sleep_until(deadline)));
                (line, Awaited::List(deferral, timer))
            }
        };
        Self {
            from: saved.from,
            pending: saved.pending,
            line,
            key: saved.key,
            awaited,
        }
    }

    /// Learns from a later verdict. False if that shows that nobody awaits the message any more.
    pub fn follow(&mut self, verdict: &Verdict) -> bool {
        let ends = |key| {
            let mut messages = verdict.messages.iter();
            messages.any(|message| {
                message.pairing == Pairing::Closed(key) || message.evicted.contains(&key)
            })
        };
        if let Awaited::List(deferral, timer) = &mut self.awaited {
            timer.take_if(|_| ends(deferral.awaits));
        }
        !self.key.is_some_and(ends)
    }

    pub fn awaits_approver(&self) -> bool {
        matches!(self.awaited, Awaited::Approver(_))
    }

    pub fn reports_progress(&self) -> bool {
        matches!(&self.awaited, Awaited::Approver(approval) if approval.reports_progress())
    }

    pub fn is_ruled(&self) -> bool {
        match &self.awaited {
            Awaited::Approver(approval) => approval.is_ruled(),
            Awaited::List(_, timer) => timer.is_none(),
        }
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<HoldEvent> {
        match &mut self.awaited {
            Awaited::Approver(approval) => approval.poll(context),
            Awaited::List(_, timer) => {
                timer.take_if(|timer| timer.as_mut().poll(context).is_ready());
                timer
                    .as_ref()
                    .map_or(Poll::Ready(HoldEvent::Ruled), |_| Poll::Pending)
            }
        }
    }

    /// Ends the wait. The message is refused, unless its answer has just come.
    pub fn interrupt(&mut self) {
        match &mut self.awaited {
            Awaited::Approver(approval) => approval.interrupt(),
            Awaited::List(_, timer) => *timer = None,
        }
    }

    /// The message with its ruling, to be judged again once its `pending` is withdrawn.
    pub fn resumption(&self) -> Inspection {
        let answers = match &self.awaited {
            Awaited::Approver(approval) => approval.answers(),
            Awaited::List(deferral, _) => Answers::after(deferral),
        };
        Inspection::of_hold(self.line.clone(), answers)
    }
}
