//! The start of a stream, until it is known whether that is MCP.

use guard_engine::{Frame, Side, Unjudged, is_reply};
use guard_host::messages::{Handover, Presumption, Report};

use super::{Relay, SIDES, journal::Field};
use crate::session::Expect;

/// What a relay has learnt about whether its process is an MCP server.
pub(super) struct StreamRecognition {
    /// The process is known to be a server, so its stream is never given up on.
    is_presumed: bool,
    /// The session began before the splice, so the server may be in the middle of a frame.
    joined_late: bool,
    /// The client has sent an MCP request.
    is_mcp: bool,
    /// The supervisor knows that the process is a server.
    has_answered: bool,
    has_given_up: bool,
}

impl StreamRecognition {
    pub fn new(handover: &Handover) -> Self {
        let is_presumed = handover.presumption == Presumption::Known;
        Self {
            is_presumed,
            joined_late: handover.joined_late,
            is_mcp: false,
            has_answered: is_presumed,
            has_given_up: false,
        }
    }

    fn is_first_reply(&mut self, frame: &Frame) -> bool {
        let is_first = !self.has_answered && frame.bytes().is_some_and(|line| is_reply(line));
        self.has_answered |= is_first;
        is_first
    }

    /// True the first time, unless the process is known to be a server.
    fn give_up(&mut self) -> bool {
        !self.is_presumed && !std::mem::replace(&mut self.has_given_up, true)
    }

    /// Where the server's frames start. The output of what may yet be a filter is left alone.
    fn first_from_server(&self) -> Expect {
        if !self.is_presumed {
            Expect::Answer
        } else if self.joined_late {
            Expect::MessageOrSecondLine
        } else {
            Expect::AnyLine
        }
    }
}

impl Relay {
    /// A line that has stopped growing is let through, so that a foreign stream is not stalled.
    pub(super) async fn release_openings(&mut self) -> anyhow::Result<()> {
        for from in SIDES {
            if let Some(direction) = self.directions.get_mut(from) {
                direction.framer.look_again();
            }
            self.judge_input(from).await?;
            self.follow_recognition();
            if self
                .directions
                .get(from)
                .is_some_and(|direction| !direction.framer.is_recognised())
            {
                self.release(from, Unjudged::NotMcp);
            }
        }
        Ok(())
    }

    /// Passes on the start of a line before its verdict.
    pub(super) fn release(&mut self, from: Side, why: Unjudged) {
        if let Some(direction) = self
            .directions
            .get_mut(from)
            .filter(|direction| direction.framer.is_holding())
        {
            self.journal
                .iter_mut()
                .for_each(|journal| journal.set(from, Field::Passing, true));
            direction.release(why);
        }
    }

    /// Tells the supervisor of the first reply of a process that was not known to be a server.
    pub(super) fn note_answer(&mut self, from: Side, frame: &Frame) {
        if from == Side::Server && self.recognition.is_first_reply(frame) {
            self.report(Report::Answered {
                session: self.session,
            });
        }
    }

    /// Acts on what the client's side has shown the stream to be.
    pub(super) fn follow_recognition(&mut self) {
        if self.recognition.is_mcp {
            return;
        }
        let Some(direction) = self.directions.get(Side::Client) else {
            return;
        };
        let session = self.session;
        if direction.framer.is_recognised() {
            self.recognition.is_mcp = true;
            self.driver.list();
            self.report(Report::Recognised { session });
            if let Some(journal) = &mut self.journal {
                journal.set_recognised();
            }
            if let Some(direction) = self.directions.get_mut(Side::Server) {
                direction
                    .framer
                    .expect(self.recognition.first_from_server());
            }
        } else if direction.framer.seems_foreign() && self.recognition.give_up() {
            self.report(Report::NotMcp { session });
        }
    }
}
