//! Chooses what the driver is asked before a frame gets its verdict.
//!
//! A look-up sends a name to whoever runs its domain, and the name can hold data. So names are
//! asked about only for a call that nothing else stops.

use super::assess::{Assessed, Assessment, Role};
use super::confined::KernelRefusals;
use super::context::Context;
use super::receipts::Receipts;
use crate::mcp::{MAX_BATCH, Method};
use crate::model::{Answer, Answers, Decision, Lookup, Question, Side};

/// Gathers the questions of a frame's messages, and drops those that could change nothing.
pub struct Questioner<'s> {
    pub context: &'s Context,
    pub receipts: Option<&'s Receipts>,
    /// The server has listed a tool that fetches URLs.
    pub has_fetch_tool: bool,
    pub confined: &'s mut KernelRefusals,
}

impl Questioner<'_> {
    /// Paths come first, then names, then the kernel's rules. Empty if the frame can be settled.
    pub fn questions(
        &mut self,
        from: Side,
        assessed: &mut Assessed<'_>,
        answers: &Answers,
    ) -> Vec<Question> {
        let mut questions = Vec::new();
        for message in &mut assessed.messages {
            self.drop_needless_questions(message);
            for question in message.report.questions.drain(..) {
                // The rest are asked in the next round.
                if questions.len() < MAX_BATCH && !questions.contains(&question) {
                    questions.push(question);
                }
            }
        }
        if questions.is_empty() {
            let is_due = from == Side::Client && self.must_confine_fetcher(assessed, answers);
            return Vec::from_iter(is_due.then_some(Question::FetcherConfined));
        }
        let mut names = Vec::new();
        let mut others = Vec::new();
        for question in questions {
            match question {
                Question::Addresses(name) => names.push(name),
                other => others.push(other),
            }
        }
        if others.is_empty() {
            vec![Question::AddressesOfEach(names)]
        } else {
            others
        }
    }

    /// Applies at once the refusals that otherwise come only as the frame is settled.
    fn drop_needless_questions(&self, message: &mut Assessment<'_>) {
        if message.report.questions.is_empty() {
            return;
        }
        if let Some(receipts) = self.receipts {
            receipts.admit(message);
        }
        let report = &mut message.report;
        if !report.charges.is_empty()
            && !report.hits.stops()
            && let Err(cause) = (self.context.ledger).check_charge(
                &self.context.peers,
                &report.charges,
                self.context.now_ms,
            )
        {
            report.hits.block(&cause);
        }
        match report.hits.decision() {
            Decision::Block => report.questions.clear(),
            // A granted call is judged again. One grant has to cover every rule that holds it.
            Decision::Hold if !self.context.rules.ssrf.may_hold() => {
                report
                    .questions
                    .retain(|question| !question.resolves_names());
            }
            _ => {}
        }
    }

    /// Whether a call is about to reach a server that fetches URLs, and the driver has yet to hear.
    fn must_confine_fetcher(&mut self, assessed: &Assessed<'_>, answers: &Answers) -> bool {
        let is_fetchers_call = |message: &Assessment<'_>| {
            (self.has_fetch_tool || message.report.fetches_url)
                && matches!(message.role, Role::Request { .. })
                && matches!(message.method, Method::CallTool | Method::GetPrompt)
                && !message.report.hits.stops()
        };
        // This ignores the session's own rules, since the kernel's may come from other layers and
        // roles.
        if self.confined.is_fetcher || !assessed.messages.iter().any(is_fetchers_call) {
            return false;
        }
        let lookup = answers.lookup(&Question::FetcherConfined);
        // After a failure the call goes on, and the next one asks again.
        self.confined.is_fetcher = matches!(lookup, Lookup::Answered(Answer::Done));
        matches!(lookup, Lookup::Unasked)
    }
}
