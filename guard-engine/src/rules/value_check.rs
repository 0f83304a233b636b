//! Decides on one sensitive value.

use super::copies::Copies;
use super::{DetectedValues, Inspector};
use crate::detect::values::{self, Certainty, Class, Finding};
use crate::mcp::Region;
use crate::model::{Decision, Hits};
use crate::normalise::Reading;
use crate::policy::{Action, TestValues, Trigger};

/// Turns findings into decisions.
pub struct ValueCheck<'a> {
    pub inspector: Inspector<'a>,
    /// `None` if each value has to be found by itself.
    pub copies: Option<Copies<'a>>,
    /// `None` if no evidence could repeat a value of this message.
    pub detected: Option<DetectedValues>,
    /// Of the token that is being read.
    pub offset: Option<usize>,
}

impl<'a> ValueCheck<'a> {
    pub fn note_detected(&mut self, finding: &Finding<'_>, reading: &Reading<'_>) {
        if let Some(detected) = &mut self.detected {
            let value = reading.text.get(finding.span.clone()).unwrap_or_default();
            detected.add(value, self.inspector.targets);
            // Its encoded form is masked only where a text gives it away by itself.
            detected.is_incomplete |=
                !reading.is_original() && reading.is_new(finding.span.clone());
        }
    }

    /// Records the decision on a finding. If it is to be redacted, says as what. A value that is
    /// split over fields has no `reading`.
    pub fn redacts(
        &mut self,
        finding: &Finding<'a>,
        reading: Option<&Reading<'_>>,
        region: Region,
        hits: &mut Hits,
    ) -> Option<&'a values::Kind> {
        let kind = match finding.certainty {
            Certainty::Doubtful | Certainty::Exempt => {
                self.copies.as_mut()?.original_of(finding)?
            }
            _ => finding.kind,
        };
        match (reading, &mut self.detected) {
            (Some(reading), _) => self.note_detected(finding, reading),
            (None, Some(detected)) => detected.is_incomplete = true,
            (None, None) => {}
        }
        let Inspector { rules, from, .. } = self.inspector;
        let is_sample =
            finding.certainty == Certainty::TestValue && rules.test_values == TestValues::Warn;
        // An address at example.com is not worth a warning, but a policy that stops addresses means all.
        let is_harmless = is_sample && kind.class != Class::Contact;
        let action = rules.values.action(kind, from);
        let decision = match action {
            Action::Allow => return None,
            Action::Warn if is_sample && !is_harmless => return None,
            Action::Redact | Action::HoldAndRedact if !is_harmless => Decision::Redact,
            Action::Hold if !is_harmless => Decision::Hold,
            Action::Block if !is_harmless => Decision::Block,
            // A sample value in a definition would be warned of in every session, and the user
            // cannot remove it.
            _ if region == Region::Definition && (is_harmless || kind.class == Class::Contact) => {
                return None;
            }
            _ => Decision::Warn,
        };
        let added = self
            .inspector
            .added()
            .filter(|added| added.rules.values.defines(kind));
        let inspector = added.unwrap_or(self.inspector);
        // A number has one fingerprint however it is spelt.
        let number =
            (finding.identity.filter(|_| kind.class != Class::Secret)).map(|id| id.to_string());
        let span = reading.map(|reading| reading.source(finding.span.clone()));
        let trigger = Trigger {
            span: span.map(|span| (span.start, span.end)),
            value: (number.as_deref()).or_else(|| reading?.text.get(finding.span.clone())),
            ..Trigger::at(self.offset)
        };
        let raise =
            |hits: &mut Hits, decision| inspector.raise_at(hits, &kind.cause, decision, trigger);
        let is_redacted = raise(hits, decision) == Decision::Redact;
        if is_redacted && action == Action::HoldAndRedact {
            raise(hits, Decision::Hold);
        }
        if is_redacted && let Some((identity, copies)) = finding.identity.zip(self.copies.as_mut())
        {
            copies.note_redacted(identity, kind);
        }
        is_redacted.then_some(kind)
    }
}
