//! Messages, launches and connections, by server.

use guard_engine::{Decision, Judgement, Rule, Side};

use super::{Family, Metrics, Registrar};

/// The counters of verdicts, approvals, launches and failures to intercept.
pub struct Traffic {
    messages: Family,
    blocked: Family,
    block_outcomes: Family,
    findings: Family,
    unenforced: Family,
    launches_denied: Family,
    splice_failures: Family,
    approvals: Family,
    unread_connections: Family,
}

impl Traffic {
    pub fn new(catalogue: &Registrar) -> prometheus::Result<Self> {
        Ok(Self {
            messages: catalogue.family(
                "messages_total",
                &["server", "direction", "method", "decision"],
                "Messages judged",
            )?,
            blocked: catalogue.family(
                "blocked_total",
                &["server", "tool", "rule"],
                "Blocks, real or would-be, once for each rule that asked for one",
            )?,
            block_outcomes: catalogue.family(
                "block_outcomes_total",
                &["server", "tool", "rule", "outcome"],
                "Blocks by rule, told apart: `refused`, or `observed` if the message passed \
                 because its session or the rule is observed",
            )?,
            findings: catalogue.family(
                "findings_total",
                &["server", "rule", "decision"],
                "Every rule that acted, warnings and redactions included",
            )?,
            unenforced: catalogue.family(
                "unenforced_total",
                &["server", "decision"],
                "Messages that passed unchanged only because their session or rule is observed",
            )?,
            launches_denied: catalogue.family(
                "launches_denied_total",
                &["server", "outcome"],
                "Starts of a denied server, or connections to one: `killed` or `observed`",
            )?,
            splice_failures: catalogue.family(
                "splice_failures_total",
                &["server"],
                "Servers into which the relay could not be spliced",
            )?,
            approvals: catalogue.family(
                "approvals_total",
                &["server", "outcome"],
                "Held messages, by what became of them",
            )?,
            unread_connections: catalogue.family(
                "unread_connections_total",
                &["server", "protocol"],
                "Steered connections in a protocol that the relay cannot read",
            )?,
        })
    }
}

impl Metrics {
    pub(crate) fn count_message(
        &self,
        server: &str,
        from: Side,
        message: &Judgement,
        enforced: bool,
    ) {
        let direction = match from {
            Side::Client => "to_server",
            Side::Server => "to_client",
        };
        let traffic = &self.traffic;
        let decision = message.decision.as_str();
        let tool = message.tool.as_deref().unwrap_or_default();
        self.count(
            &traffic.messages,
            &[server, direction, message.method, decision],
        );
        for rule in &message.rules {
            self.count(
                &traffic.findings,
                &[server, rule.id(), rule.wanted().as_str()],
            );
            if rule.wanted() == Decision::Block {
                self.count_block(server, tool, rule.id(), enforced && !rule.is_observed());
            }
        }
        if let Some(saving) = message.optimisation {
            (self.savings).count(&mut self.series.borrow_mut(), server, tool, saving);
        }
        let wanted = (message.rules.iter().map(Rule::wanted)).fold(message.decision, Decision::max);
        if wanted > Decision::Warn && (!enforced || wanted > message.decision) {
            self.count(&traffic.unenforced, &[server, wanted.as_str()]);
        }
    }

    pub(crate) fn count_block(&self, server: &str, tool: &str, rule: &str, enforced: bool) {
        let outcome = if enforced { "refused" } else { "observed" };
        self.count(&self.traffic.blocked, &[server, tool, rule]);
        self.count(&self.traffic.block_outcomes, &[server, tool, rule, outcome]);
    }

    pub(crate) fn count_denied_launch(&self, server: &str, killed: bool) {
        let outcome = if killed { "killed" } else { "observed" };
        self.count(&self.traffic.launches_denied, &[server, outcome]);
    }

    pub(crate) fn count_approval(&self, server: &str, outcome: &'static str) {
        self.count(&self.traffic.approvals, &[server, outcome]);
    }

    pub(crate) fn count_unreadable_request(&self, server: &str) {
        self.count_block(server, "", "frame.http", true);
    }

    pub(crate) fn count_unread_connection(&self, server: &str, protocol: &'static str) {
        self.count(&self.traffic.unread_connections, &[server, protocol]);
    }

    pub(crate) fn count_splice_failure(&self, server: &str) {
        self.count(&self.traffic.splice_failures, &[server]);
    }
}
