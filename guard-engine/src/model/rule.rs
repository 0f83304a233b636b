//! The rules that acted on a message.

use serde::{Deserialize, Serialize};

use super::{Decision, Ruling};
use crate::cause::{Cause, TOOLS_ALLOW};

/// A rule that acted on a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub(crate) cause: Cause,
    decision: Decision,
}

impl Rule {
    /// The stable id, which starts with the policy key: `tools.deny`, `pii.ssn`, `frame.utf8`.
    pub fn id(&self) -> &str {
        &self.cause.id
    }

    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Why it acted, in words that hold nothing from the message.
    pub fn reason(&self) -> &str {
        &self.cause.reason
    }
}

/// The rules that acted on one message, each with its strictest decision.
#[derive(Debug, Default)]
pub(crate) struct Hits(Vec<Rule>);

impl Hits {
    pub fn add(&mut self, cause: &Cause, decision: Decision) {
        match self.0.iter_mut().find(|rule| rule.cause.id == cause.id) {
            Some(rule) => rule.decision = rule.decision.max(decision),
            None => self.0.push(Rule {
                cause: cause.clone(),
                decision,
            }),
        }
    }

    pub fn block(&mut self, cause: &Cause) {
        self.add(cause, Decision::Block);
    }

    pub fn decision(&self) -> Decision {
        let decisions = self.0.iter().map(Rule::decision);
        decisions.max().unwrap_or(Decision::Allow)
    }

    /// A grant turns the holds that it names into warnings. Any other ruling refuses.
    pub fn apply(&mut self, ruling: &Ruling) {
        if let Ruling::Granted(granted) = ruling {
            let lifted = self.0.iter_mut().filter(|rule| granted.contains(rule));
            let holds = lifted.filter(|rule| rule.decision == Decision::Hold);
            holds.for_each(|rule| rule.decision = Decision::Warn);
        }
        if let Some(cause) = ruling.refusal() {
            self.block(cause);
        }
    }

    /// Blocks for `cause`, unless a rule has. One about the tool's name gets its advice.
    pub fn object(&mut self, cause: &Cause) {
        match self
            .0
            .iter_mut()
            .find(|rule| rule.decision == Decision::Block)
        {
            None => self.block(cause),
            Some(rule) if rule.cause.id == TOOLS_ALLOW.id => {
                rule.cause.advice.clone_from(&cause.advice)
            }
            Some(_) => {}
        }
    }

    /// Whether the message is blocked or held.
    pub fn stops(&self) -> bool {
        self.decision() >= Decision::Hold
    }

    /// The first rule that blocks.
    pub fn blocker(&self) -> Option<&Cause> {
        let rule = self.0.iter().find(|rule| rule.decision == Decision::Block);
        rule.map(|rule| &rule.cause)
    }

    pub fn into_rules(self) -> Vec<Rule> {
        self.0
    }
}
