//! The messages of a relayed session that wait while others flow.

use std::task::{Context, Poll};

use bytes::Bytes;
use guard_engine::Side;

use super::{Relay, waking::MAX_UNREAD_REFUSAL_BYTES};
use crate::session::{Due, Hold};

impl Relay {
    pub(super) fn poll_holds(&mut self, context: &mut Context<'_>) -> Poll<Due> {
        // One that has its ruling waits only for its lane, which wakes the relay itself.
        let open = self.holds.iter_mut().filter(|hold| !hold.is_ruled());
        let mut polls = open.map(|hold| hold.poll(context));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    }

    /// Whether a wait is over, and its lane is free to judge it.
    pub(super) fn has_hold_to_resume(&self) -> bool {
        let is_free = |from| {
            self.lanes
                .get(from)
                .is_some_and(|lane| lane.parked.is_none())
        };
        self.holds
            .iter()
            .any(|hold| hold.is_ruled() && is_free(hold.from))
    }

    pub(super) fn interrupt_holds(&mut self, from: Side, which: fn(&Hold) -> bool) {
        let holds = self
            .holds
            .iter_mut()
            .filter(|hold| hold.from == from && which(hold));
        holds.for_each(|hold| hold.interrupt());
    }

    /// Judges one message again whose ruling has come, and says whether there was one.
    pub(super) async fn resume_hold(&mut self, from: Side) -> anyhow::Result<bool> {
        let mut ruled = self
            .holds
            .extract_if(.., |it| it.from == from && it.is_ruled());
        let Some(hold) = ruled.next() else {
            return Ok(false);
        };
        drop(ruled);
        if let Some(pending) = &hold.pending {
            self.judge.engine()?.withdraw(pending);
            (self.journal.iter_mut()).for_each(|journal| journal.supersede(from, pending.key));
        }
        if let Some(lane) = self.lanes.get_mut(from) {
            // A last line that had no LF may have passed it.
            lane.outbox.end_line();
        }
        let (frame, facts) = hold.resumption();
        let outcome = self.judge.resume(from, &frame, &facts).await?;
        self.carry_out(from, frame, 0, facts, outcome);
        Ok(true)
    }

    /// A side that is not reading needs no more notices.
    pub(super) fn send_progress(&mut self, to: Side, line: Bytes) {
        if let Some(back) = self.lanes.get_mut(to.opposite())
            && back.outbox.interjected_bytes() < MAX_UNREAD_REFUSAL_BYTES
        {
            back.outbox.interject(line, Vec::new());
        }
    }
}
