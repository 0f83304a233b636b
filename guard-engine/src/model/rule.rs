//! The rules that acted on a message.

use serde::{Deserialize, Serialize};

use super::{Decision, RawFindings, Ruling};
use crate::cause::{Cause, TOOLS_ALLOW};

/// A rule that acted on a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub(crate) cause: Cause,
    decision: Decision,
    /// What it would have done, if the policy has it only observed. Its `decision` is then a warning.
    #[serde(default)]
    observed: Option<Decision>,
}

impl Rule {
    /// The stable id, which starts with the policy key: `tools.deny`, `pii.ssn`, `frame.utf8`.
    pub fn id(&self) -> &str {
        &self.cause.id
    }

    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// What it asks for, which is more than [`Self::decision`] if it is only observed.
    pub fn wanted(&self) -> Decision {
        self.observed.unwrap_or(self.decision).max(self.decision)
    }

    /// Whether the policy's `observe` has kept it from acting.
    pub fn is_observed(&self) -> bool {
        self.wanted() > self.decision
    }

    /// Why it acted, in words that hold nothing from the message.
    pub fn reason(&self) -> &str {
        &self.cause.reason
    }
}

/// The rules that acted on one message, each with its strictest decision.
#[derive(Debug, Default)]
pub(crate) struct Hits {
    rules: Vec<Rule>,
    /// Empty unless evidence is kept.
    pub findings: RawFindings,
}

impl Hits {
    pub fn add(&mut self, cause: &Cause, decision: Decision) {
        self.join(cause, decision, None);
    }

    /// Records what a rule would have done, as a warning.
    pub fn observe(&mut self, cause: &Cause, decision: Decision) {
        self.join(cause, Decision::Warn, Some(decision));
    }

    fn join(&mut self, cause: &Cause, decision: Decision, observed: Option<Decision>) {
        match self.rules.iter_mut().find(|rule| rule.cause.id == cause.id) {
            Some(rule) => {
                rule.decision = rule.decision.max(decision);
                rule.observed = rule.observed.max(observed);
            }
            None => self.rules.push(Rule {
                cause: cause.clone(),
                decision,
                observed,
            }),
        }
    }

    /// Adds those of another pass over the same message.
    pub fn extend(&mut self, other: Self) {
        for rule in other.rules {
            self.join(&rule.cause, rule.decision, rule.observed);
        }
        self.findings.0.extend(other.findings.0);
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn block(&mut self, cause: &Cause) {
        self.add(cause, Decision::Block);
    }

    pub fn decision(&self) -> Decision {
        let decisions = self.rules.iter().map(Rule::decision);
        decisions.max().unwrap_or(Decision::Allow)
    }

    /// A grant turns the holds that it names into warnings. Any other ruling refuses.
    pub fn apply(&mut self, ruling: &Ruling) {
        if let Ruling::Granted(granted) = ruling {
            let lifted = self.rules.iter_mut().filter(|rule| granted.contains(rule));
            let holds = lifted.filter(|rule| rule.decision == Decision::Hold);
            holds.for_each(|rule| rule.decision = Decision::Warn);
        }
        if let Some(cause) = ruling.refusal() {
            self.block(cause);
        }
    }

    /// Has each rule that would take a part out refuse the whole message.
    pub fn refuse_whole(&mut self) {
        let of_rules = self.rules.iter_mut().map(|rule| &mut rule.decision);
        let of_findings = self
            .findings
            .0
            .iter_mut()
            .map(|finding| &mut finding.decision);
        for decision in of_rules.chain(of_findings) {
            if *decision == Decision::Redact {
                *decision = Decision::Block;
            }
        }
    }

    /// Blocks for `cause`, unless a rule has. One about the tool's name gets its advice.
    pub fn object(&mut self, cause: &Cause) {
        match self
            .rules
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
        let rule = self
            .rules
            .iter()
            .find(|rule| rule.decision == Decision::Block);
        rule.map(|rule| &rule.cause)
    }

    pub fn into_rules(self) -> Vec<Rule> {
        self.rules
    }
}
