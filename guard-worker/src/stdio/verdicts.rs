//! Takes a relay's frames to its driver and carries out what comes back.

use guard_engine::{Answer, Cleared, Side, Unjudged};
use guard_host::messages::Report;

use super::{Relay, waking::MAX_UNREAD_REFUSAL_BYTES};
use crate::session::{Attempt, Hold, Inspection, Piece};

impl Relay {
    /// Deals with everything that has been read from one side, up to a verdict that has to wait.
    pub(super) async fn judge_input(&mut self, from: Side) -> anyhow::Result<()> {
        while let Some(direction) = self.directions.get_mut(from)
            && direction.parked.is_none()
        {
            let holds = &self.driver.holds;
            if let Some(hold) = holds.take_ruled(from) {
                self.resume_hold(hold).await?;
                continue;
            }
            let awaits_approver = |hold: &Hold| hold.from == from && hold.awaits_approver();
            match direction.framer.next_piece() {
                // The end of its input is how a peer says that it is leaving.
                None if direction.source.is_none() && holds.any(awaits_approver) => {
                    holds.interrupt(awaits_approver)
                }
                None => break,
                Some(Piece::Foreign(bytes)) => {
                    direction
                        .outbox
                        .push(Cleared::unjudged(bytes, Unjudged::NotMcp));
                    if let Some(journal) = &mut self.journal {
                        journal.record_unjudged(from, direction.framer.unjudged());
                    }
                }
                Some(Piece::Frame { frame, released }) => {
                    self.follow_recognition();
                    self.note_answer(from, &frame);
                    self.inspect(from, Inspection::of_stream(frame, released))
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// Takes the answer to the oldest question that is out.
    pub(super) async fn take_answer(&mut self, answer: Answer) -> anyhow::Result<()> {
        if let Some(from) = self.asking.pop_front()
            && let Some(direction) = self.directions.get_mut(from)
            && let Some(mut inspection) = direction.parked.take()
        {
            inspection.answer(answer);
            self.inspect(from, inspection).await?;
        }
        Ok(())
    }

    /// Judges the spool's first frame.
    async fn inspect(&mut self, from: Side, inspection: Inspection) -> anyhow::Result<()> {
        // The mark keeps the next worker from judging the frame, and so from a second receipt.
        let mut mark = || {
            if let Some(journal) = &mut self.journal {
                journal.mark_receipted(from);
            }
        };
        let outcome = self.driver.judge(from, inspection, &mut mark).await?;
        self.carry_out(from, outcome);
        Ok(())
    }

    /// Judges a message whose wait is over. It has left the spool, so there is nothing to mark.
    async fn resume_hold(&mut self, hold: Hold) -> anyhow::Result<()> {
        let from = hold.from;
        if let Some(pending) = &hold.pending {
            self.driver.engine()?.withdraw(pending);
            if let Some(journal) = &mut self.journal {
                journal.supersede(from, pending.key);
            }
        }
        if let Some(direction) = self.directions.get_mut(from) {
            // A last line that had no LF may have overtaken it.
            direction.outbox.end_line();
        }
        let outcome = self
            .driver
            .judge(from, hold.resumption(), &mut || ())
            .await?;
        self.carry_out(from, outcome);
        Ok(())
    }

    /// Queues the frame's bytes and enters them in the journal. None is written before the next
    /// flush.
    fn carry_out(&mut self, from: Side, outcome: Attempt) {
        let mut judged = match outcome {
            Attempt::Judged(judged) => judged,
            Attempt::Waiting(inspection) => return self.park(from, inspection),
        };
        let mut updates = Vec::new();
        if let Some(direction) = self.directions.get_mut(from) {
            direction.forward(&judged);
            if let Some(journal) = &mut self.journal {
                let attach = |update| direction.outbox.attach(update);
                updates = journal.record(from, &judged, direction.framer.unjudged(), attach);
            }
        }
        self.driver.update_holds(from, &mut judged);
        if let Some(reply) = judged.delivery.reply
            && let Some(back) = self.directions.get_mut(from.opposite())
        {
            back.outbox.interject(reply, updates);
        }
    }

    /// Sends the frame's question out, and stops its direction until the answer comes.
    pub(super) fn park(&mut self, from: Side, inspection: Inspection) {
        if let Some(question) = inspection.question().cloned() {
            self.asking.push_back(from);
            self.report(Report::Ask {
                session: self.session,
                uid: self.driver.info.process.uid,
                question,
            });
        }
        if let Some(direction) = self.directions.get_mut(from) {
            direction.parked = Some(inspection);
        }
    }

    /// Whether a wait is over, and its direction is free to judge the message.
    pub(super) fn has_hold_to_resume(&self) -> bool {
        let is_free = |from| {
            self.directions
                .get(from)
                .is_some_and(|direction| direction.parked.is_none())
        };
        self.driver
            .holds
            .any(|hold| hold.is_ruled() && is_free(hold.from))
    }

    /// A side that is not reading needs no more notices.
    pub(super) fn send_progress(&mut self, to: Side, line: Cleared) {
        if let Some(back) = self.directions.get_mut(to.opposite())
            && back.outbox.interjected_bytes() < MAX_UNREAD_REFUSAL_BYTES
        {
            back.outbox.interject(line, Vec::new());
        }
    }
}
