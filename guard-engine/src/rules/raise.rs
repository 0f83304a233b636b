//! How a rule reports a finding, and how exceptions and `observe` relax it.

use super::Inspector;
use crate::cause::Cause;
use crate::detect::path::MAX_PATH_BYTES;
use crate::model::{CallTarget, Decision, Hits, RawFinding};
use crate::policy::{Circumstances, EvidenceLevel, Trigger};

impl<'a> Inspector<'a> {
    /// Records that a rule asks for `decision`, and returns what the caller is to carry out.
    pub fn raise(self, hits: &mut Hits, cause: &Cause, decision: Decision) -> Decision {
        self.raise_at(hits, cause, decision, Trigger::default())
    }

    /// The same for a rule that can say what has set it off.
    pub fn raise_at(
        self,
        hits: &mut Hits,
        cause: &Cause,
        decision: Decision,
        trigger: Trigger<'_>,
    ) -> Decision {
        if decision == Decision::Allow || self.is_excepted(cause, trigger) {
            return Decision::Allow;
        }
        self.note_finding(hits, cause, decision, trigger);
        if self.rules.observed.has(&cause.id) {
            hits.observe(cause, decision);
            return Decision::Allow;
        }
        hits.add(cause, decision);
        decision
    }

    /// Keeps as evidence a finding in a message that has been refused already.
    pub(super) fn note_preempted(
        self,
        hits: &mut Hits,
        cause: &Cause,
        decision: Decision,
        trigger: Trigger<'_>,
    ) {
        if decision > Decision::Warn && self.acts_on(cause, trigger) {
            self.note_finding(hits, cause, decision, trigger);
        }
    }

    fn note_finding(
        self,
        hits: &mut Hits,
        cause: &Cause,
        decision: Decision,
        trigger: Trigger<'_>,
    ) {
        if self.evidence == EvidenceLevel::Off {
            return;
        }
        let path = trigger.path.filter(|path| path.len() <= MAX_PATH_BYTES);
        hits.findings.add(&cause.id, || RawFinding {
            cause: cause.clone(),
            decision,
            offset: trigger.offset,
            span: trigger.span.map(|(start, end)| start..end),
            tool: self.tool.map(str::to_owned),
            target: (path.map(|path| CallTarget::Path(path.into())))
                .or_else(|| Some(CallTarget::Host(trigger.host?.to_string()))),
            fingerprint: (trigger.value).map(|value| self.ledger.tag_key().fingerprint(value)),
            signs: trigger.signs.to_vec(),
            has_more: false,
        });
    }

    pub(super) fn circumstances(self, trigger: Trigger<'a>) -> Circumstances<'a> {
        Circumstances {
            peers: self.peers,
            principal: self.principal,
            server_aliases: self.server_aliases,
            tool: self.tool,
            targets: self.targets,
            trigger,
            tag_key: self.ledger.tag_key(),
            now_ms: self.now_ms,
        }
    }

    pub(super) fn is_excepted(self, cause: &Cause, trigger: Trigger<'_>) -> bool {
        (self.exceptions.iter())
            .any(|exception| exception.covers(&cause.id, self.circumstances(trigger)))
    }

    /// False if an exception covers the rule, or it is only observed.
    pub(super) fn acts_on(self, cause: &Cause, trigger: Trigger<'_>) -> bool {
        !self.rules.observed.has(&cause.id) && !self.is_excepted(cause, trigger)
    }

    /// An inspector for the rules that only later layers have, which the first may not relax.
    /// `None` if there is no need for one.
    pub(super) fn added(self) -> Option<Self> {
        let may_relax = !self.exceptions.is_empty() || !self.rules.observed.is_empty();
        Some(Self {
            rules: self.rules.added.as_deref().filter(|_| may_relax)?,
            exceptions: &[],
            ..self
        })
    }
}
