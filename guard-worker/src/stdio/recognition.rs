//! The start of a stream, until it is known whether that is MCP.

use guard_engine::{Frame, Side, is_reply};
use guard_host::messages::Report;

use super::{Relay, SIDES, journal::Field};
use crate::session::Expect;

impl Relay {
    /// A line that has stopped growing is let through, so that a foreign stream is not stalled.
    pub(super) async fn release_openings(&mut self) -> anyhow::Result<()> {
        for from in SIDES {
            if let Some(lane) = self.lanes.get_mut(from) {
                lane.sieve.look_again();
            }
            self.judge_input(from).await?;
            self.follow_recognition();
            if self
                .lanes
                .get(from)
                .is_some_and(|lane| !lane.sieve.is_recognised())
            {
                self.release(from);
            }
        }
        Ok(())
    }

    /// Passes on the start of a line before its verdict.
    pub(super) fn release(&mut self, from: Side) {
        if let Some(lane) = self
            .lanes
            .get_mut(from)
            .filter(|lane| lane.sieve.is_holding())
        {
            self.journal
                .iter_mut()
                .for_each(|journal| journal.set(from, Field::Passing, true));
            lane.release();
        }
    }

    /// Tells the supervisor of the first reply of a process that was not known to be a server.
    pub(super) fn note_answer(&mut self, from: Side, frame: &Frame) {
        let is_news = from == Side::Server && !self.has_answered;
        if is_news && frame.bytes().is_some_and(|line| is_reply(line)) {
            self.has_answered = true;
            self.report(Report::Answered {
                session: self.session,
            });
        }
    }

    /// Acts on what the client's side has shown the stream to be.
    pub(super) fn follow_recognition(&mut self) {
        let Some(lane) = self.lanes.get(Side::Client).filter(|_| !self.recognised) else {
            return;
        };
        if lane.sieve.is_recognised() {
            self.recognised = true;
            self.judge.list();
            self.report(Report::Recognised {
                session: self.session,
            });
            if let Some(journal) = &mut self.journal {
                journal.set_recognised();
            }
            // The output of what may yet be a filter is left alone.
            let expect = if !self.presumed {
                Expect::Answer
            } else if self.joined_late {
                Expect::MessageOrSecondLine
            } else {
                Expect::AnyLine
            };
            if let Some(lane) = self.lanes.get_mut(Side::Server) {
                lane.sieve.expect(expect);
            }
        } else if lane.sieve.is_hopeless() && !self.presumed && !self.given_up {
            self.given_up = true;
            self.report(Report::NotMcp {
                session: self.session,
            });
        }
    }
}
