//! Takes a relay's frames to the judge and carries out what comes back.

use guard_engine::{Answer, Answers, Forward, Frame, Side};
use guard_host::messages::Report;

use super::{Journal, Relay, direction::Parked};
use crate::session::{Hold, Outcome, Piece};

/// Keeps the next worker from judging the spool's first frame, and so from a second receipt.
fn marking(journal: &mut Option<Journal>, from: Side) -> impl FnMut() {
    move || journal.iter_mut().for_each(|it| it.mark_receipted(from))
}

impl Relay {
    /// Deals with everything that has been read from one side, up to a verdict that has to wait.
    pub(super) async fn judge_input(&mut self, from: Side) -> anyhow::Result<()> {
        while (self.lanes.get(from)).is_some_and(|lane| lane.parked.is_none()) {
            if !self.holds.is_empty() && self.resume_hold(from).await? {
                continue;
            }
            let is_holding = self
                .holds
                .iter()
                .any(|it| it.from == from && it.awaits_approver());
            let Some(lane) = self.lanes.get_mut(from) else {
                break;
            };
            match lane.sieve.next_piece() {
                // The end of its input is how a peer says that it is leaving.
                None if lane.source.is_none() && is_holding => {
                    self.interrupt_holds(from, Hold::awaits_approver)
                }
                None => break,
                Some(Piece::Foreign(bytes)) => {
                    lane.outbox.push(bytes);
                    self.enter_unjudged(from);
                }
                Some(Piece::Frame { frame, released }) => {
                    self.follow_recognition();
                    self.note_answer(from, &frame);
                    let mut mark = marking(&mut self.journal, from);
                    let outcome = self.judge.judge_noting(from, &frame, &mut mark).await?;
                    drop(mark);
                    self.carry_out(from, frame, released, Answers::default(), outcome);
                }
            }
        }
        Ok(())
    }

    pub(super) async fn take_answer(&mut self, answer: Answer) -> anyhow::Result<()> {
        let Some(from) = self.asking.pop_front() else {
            return Ok(());
        };
        let Some(mut parked) = self.lanes.get_mut(from).and_then(|lane| lane.parked.take()) else {
            return Ok(());
        };
        if let Some(question) = parked.questions.pop() {
            parked.facts.insert(question, answer);
        }
        let Parked {
            frame,
            released,
            facts,
            questions,
        } = parked;
        let outcome = if questions.is_empty() {
            let mut mark = marking(&mut self.journal, from);
            (self.judge.resume_noting(from, &frame, &facts, &mut mark)).await?
        } else {
            Outcome::Waiting(questions)
        };
        self.carry_out(from, frame, released, facts, outcome);
        Ok(())
    }

    pub(super) fn carry_out(
        &mut self,
        from: Side,
        frame: Frame,
        released: usize,
        facts: Answers,
        outcome: Outcome,
    ) {
        let mut verdict = match outcome {
            Outcome::Decided(verdict) => verdict,
            Outcome::Passed => {
                self.forward(from, &frame, released, &Forward::Original);
                return self.enter_unjudged(from);
            }
            Outcome::Waiting(questions) => {
                return self.park(
                    from,
                    Parked {
                        frame,
                        released,
                        facts,
                        questions,
                    },
                );
            }
        };
        let has_passed = released == frame.len();
        self.forward(from, &frame, released, &verdict.forward);
        let debts = self.enter(from, &verdict, has_passed);
        self.holds.retain_mut(|hold| hold.follow(&verdict));
        if has_passed {
            return;
        }
        self.holds
            .extend(Hold::take_all(&self.judge, from, &mut verdict));
        if let (Some(reply), Some(back)) = (verdict.reply, self.lanes.get_mut(from.opposite())) {
            back.outbox.interject(reply, debts);
        }
    }

    fn forward(&mut self, from: Side, frame: &Frame, released: usize, forward: &Forward) {
        if let Some(lane) = self.lanes.get_mut(from) {
            lane.forward(frame, released, forward);
        }
    }

    pub(super) fn park(&mut self, from: Side, parked: Parked) {
        if let Some(question) = parked.questions.last().cloned() {
            self.asking.push_back(from);
            self.report(Report::Ask {
                session: self.session,
                uid: self.judge.entry.process.uid,
                question,
            });
        }
        if let Some(lane) = self.lanes.get_mut(from) {
            lane.parked = Some(parked);
        }
    }
}
