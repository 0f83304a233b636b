//! A session whose every verdict is checked.

use std::sync::Arc;

use guard_engine::{
    Answers, Forward, Frame, Ledger, Peers, PinRecord, Policy, Session, Side, Step, Verdict,
    is_json_message, offline,
};

use crate::input::handed_over;
use crate::oracle;

/// `rules` are the inside of a YAML flow mapping.
pub fn policy(rules: &str) -> Arc<Policy> {
    let text = format!("version: 1\ndefaults: {{{rules}}}");
    Arc::new(Policy::parse("fuzz.yaml", text.as_bytes()).expect("a valid policy"))
}

/// A session that panics if a verdict would send anything but JSON-RPC.
pub struct Conversation {
    policy: Arc<Policy>,
    ledger: Ledger,
    session: Session,
    /// Stands for the agent's pin log: a saved ledger has no pins.
    pins: Vec<PinRecord>,
}

impl Conversation {
    pub fn new(policy: &Arc<Policy>) -> Self {
        Self::on(policy.clone(), Ledger::default())
    }

    fn on(policy: Arc<Policy>, ledger: Ledger) -> Self {
        let mut session = Session::new(policy.clone(), Peers::default(), ledger.clone());
        session.keep_receipts("fuzz".into(), &[7; 32]);
        Self {
            policy,
            ledger,
            session,
            pins: Vec::new(),
        }
    }

    /// The conversation as the next process takes it up.
    pub fn restarted(self) -> Self {
        let saved = handed_over(&self.session.suspend());
        let ledger = Ledger::default();
        self.pins.iter().for_each(|pin| ledger.apply_pin(pin));
        let mut unread = ledger.restore(handed_over(&self.ledger.save()), 0);
        let mut next = Self::on(self.policy, ledger);
        next.pins = self.pins;
        unread.extend(next.session.restore(saved, true));
        assert!(unread.is_empty(), "lost {unread:?}");
        next
    }

    pub fn judge(&mut self, from: Side, frame: &Frame) -> Verdict {
        let verdict = offline::judge(&mut self.session, from, frame, 0)
            .expect("no question is asked offline");
        self.check(frame, &verdict);
        verdict
    }

    /// `None` if the verdict waits for an answer.
    pub fn judge_with(&mut self, from: Side, frame: &Frame, answers: &Answers) -> Option<Verdict> {
        let Step::Decided(verdict) = self.session.judge(from, frame, 0, answers) else {
            return None;
        };
        self.check(frame, &verdict);
        Some(verdict)
    }

    /// Whatever leaves the guard is a blank line, or one line of JSON-RPC.
    fn check(&mut self, frame: &Frame, verdict: &Verdict) {
        let is_blank = verdict.messages.is_empty() && verdict.forward == Forward::Original;
        let onward = forwarded(frame, verdict).filter(|_| !is_blank);
        for line in onward.into_iter().chain(verdict.reply.as_deref()) {
            let is_message = oracle::valid_line(line).is_some() && is_json_message(line);
            assert!(is_message, "sent {}", line.escape_ascii());
        }
        if is_blank {
            let line = String::from_utf8_lossy(forwarded(frame, verdict).unwrap_or_default());
            assert_eq!(line.trim_start_matches(oracle::BOM).trim_ascii(), "");
        }
        assert!(verdict.reply.iter().all(|line| line.ends_with(b"\n")));
        self.pins.extend(verdict.pins.iter().cloned());
    }
}

/// What the other side receives.
pub fn forwarded<'a>(frame: &'a Frame, verdict: &'a Verdict) -> Option<&'a [u8]> {
    match &verdict.forward {
        Forward::Original => Some(frame.bytes().expect("a discarded line is never allowed")),
        Forward::Replaced(line) => Some(line),
        Forward::Nothing => None,
    }
}
