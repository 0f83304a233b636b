//! Takes one frame through the rules, in three steps.
//!
//! `assess` reads the frame and changes nothing, so it can be repeated once a question is answered.
//! `questions` chooses what the driver is asked. `settle` updates the state and builds the verdict.

use super::assess::{Assessed, Assessor};
use super::confined::KernelRefusals;
use super::context::Context;
use super::knowledge::Knowledge;
use super::pairing::RequestTable;
use super::questions::Questioner;
use super::receipts::Receipts;
use super::settle::Settler;
use crate::cause::{self, Cause};
use crate::json::{Document, Value, is_blank, without_terminator};
use crate::mcp::{Frame, MAX_FRAME_BYTES, PartialFrame};
use crate::model::{Answers, Side, Step};
use crate::rules::Allowance;

/// A session without compression and the cache: all the state that decides a verdict.
#[derive(Debug)]
pub struct Pipeline {
    pub context: Context,
    pub requests: RequestTable,
    pub knowledge: Knowledge,
    /// Absent unless the driver keeps receipts.
    pub receipts: Option<Receipts>,
    pub confined: KernelRefusals,
}

impl Pipeline {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            requests: RequestTable::default(),
            knowledge: Knowledge::default(),
            receipts: None,
            confined: KernelRefusals::default(),
        }
    }

    /// Judges a frame, whose `root` is given if it has been parsed already. Each of `objections`
    /// blocks the message at that index. If the allowance runs out, it stops with nothing changed.
    pub fn judge(
        &mut self,
        from: Side,
        frame: &Frame,
        root: Option<Value<'_>>,
        answers: &Answers,
        objections: &[(usize, Cause)],
        allowance: &Allowance,
    ) -> Step {
        let assessor = Assessor {
            context: &self.context,
            requests: &self.requests,
            knowledge: &self.knowledge,
            allowance,
        };
        let unreadable =
            |partial: &PartialFrame, cause| assessor.assess_unreadable(from, partial, cause);
        let document;
        let mut assessed = match (root, frame) {
            (Some(root), _) => assessor.assess(from, root, answers),
            // The driver gave up on it before the limit.
            (_, Frame::Oversize(oversize)) if frame.len() <= MAX_FRAME_BYTES => {
                unreadable(&oversize.partial, cause::FRAME_DISCARDED)
            }
            (_, Frame::Oversize(oversize)) => unreadable(&oversize.partial, cause::FRAME_OVERSIZE),
            (_, Frame::Line(line)) if without_terminator(line).len() > MAX_FRAME_BYTES => {
                unreadable(&PartialFrame::of(line), cause::FRAME_OVERSIZE)
            }
            (_, Frame::Line(line)) if is_blank(line) => Assessed::default(),
            (_, Frame::Line(line)) => {
                document = Document::parse(line);
                match &document {
                    Ok(document) => assessor.assess(from, document.root(), answers),
                    Err(invalid) => unreadable(&PartialFrame::of(line), (*invalid).into()),
                }
            }
        };
        if allowance.has_run_out() {
            return Step::Waiting(Vec::new());
        }
        for (index, cause) in objections {
            if let Some(message) = assessed.messages.get_mut(*index) {
                message.report.hits.object(cause);
                message.report.questions.clear();
            }
        }
        let mut questioner = Questioner {
            context: &self.context,
            receipts: self.receipts.as_ref(),
            has_fetch_tool: self.knowledge.inputs.has_fetch,
            confined: &mut self.confined,
        };
        let questions = questioner.questions(from, &mut assessed, answers);
        if !questions.is_empty() {
            return Step::Waiting(questions);
        }
        let mut settler = Settler {
            context: &self.context,
            requests: &mut self.requests,
            knowledge: &mut self.knowledge,
            receipts: self.receipts.as_mut(),
        };
        Step::Decided(settler.settle(from, assessed))
    }
}
