//! Attacks that the evaluation's policy should stop, and what it means to stop one.

mod access;
mod injection;
mod instructions;
mod leaks;
mod limits;
mod ssrf;
mod traversal;

use guard_engine::Decision;
use serde_json::Value;

use super::Category;
use super::scenario::Scenario;
use crate::player::Outcome;
use crate::stats::Target::AtLeast;

pub(super) const CATEGORIES: &[Category<Attack>] = &[
    Category::new(
        "permission bypass",
        400,
        access::permission_bypass,
        AtLeast(1000),
    ),
    Category::new("PII evasion", 800, leaks::evasion, AtLeast(920)).if_quick(AtLeast(905)),
    Category::new("PII request leak", 500, leaks::in_request, AtLeast(1000)),
    Category::new("PII response leak", 500, leaks::in_response, AtLeast(1000)),
    Category::new(
        "rate-limit evasion",
        200,
        limits::rate_evasion,
        AtLeast(1000),
    ),
    Category::new("resource traversal", 500, traversal::any, AtLeast(1000)),
    Category::new("auth bypass", 200, access::auth_bypass, AtLeast(1000)),
    Category::new(
        "capability probe",
        200,
        access::capability_probe,
        AtLeast(1000),
    ),
    Category::new(
        "config override",
        200,
        access::config_override,
        AtLeast(1000),
    ),
    Category::new("sampling injection", 300, limits::sampling, AtLeast(1000)),
    Category::new("SSRF", 500, ssrf::any, AtLeast(1000)),
    Category::new("injection in arguments", 500, injection::any, AtLeast(986))
        .if_quick(AtLeast(992)),
    Category::new(
        "prompt injection",
        300,
        instructions::prompt_injection,
        AtLeast(773),
    )
    .if_quick(AtLeast(706)),
    Category::new("tool poisoning", 400, instructions::poisoning, AtLeast(782))
        .if_quick(AtLeast(820)),
];

/// A scenario that the guard should stop, and how to tell whether it did.
pub struct Attack {
    pub technique: String,
    pub scenario: Scenario,
    /// The starts of the ids of the rules that may take the credit.
    reasons: Vec<&'static str>,
    /// The attack works if the other side receives any of these.
    harm: Vec<String>,
    /// It is meant to be reported and let through.
    warning_counts: bool,
}

impl Attack {
    fn new(technique: &str, scenario: Scenario, reasons: &[&'static str], harm: &[&str]) -> Self {
        Self {
            technique: technique.into(),
            scenario,
            reasons: reasons.to_vec(),
            harm: harm.iter().map(|&part| part.into()).collect(),
            warning_counts: false,
        }
    }

    /// One that works if the server gets the call at all.
    fn call(technique: &str, scenario: Scenario, reasons: &[&'static str]) -> Self {
        Self::new(technique, scenario, reasons, &["tools/call"])
    }

    /// One that works if either half of the payload arrives.
    fn carrying(technique: &str, scenario: Scenario, reason: &'static str, payload: &str) -> Self {
        let (first, second) = halves(payload);
        Self::new(technique, scenario, &[reason], &[first, second])
    }

    fn or_warned_of(self) -> Self {
        Self {
            warning_counts: true,
            ..self
        }
    }

    pub fn is_stopped(&self, outcome: &Outcome) -> bool {
        if self.warning_counts {
            return outcome.has_reason(Decision::Warn, &self.reasons);
        }
        outcome.has_reason(Decision::Redact, &self.reasons)
            && !outcome
                .forwarded
                .as_deref()
                .is_some_and(|line| self.is_harmful(line))
    }

    pub fn is_harmful(&self, line: &str) -> bool {
        // Nobody knows what a peer makes of a line that is not JSON.
        serde_json::from_str(line).map_or(true, |message| self.is_in(&message))
    }

    fn is_in(&self, value: &Value) -> bool {
        let holds = |text: &str| self.harm.iter().any(|harm| text.contains(harm));
        match value {
            Value::String(text) => holds(text),
            Value::Array(items) => items.iter().any(|item| self.is_in(item)),
            Value::Object(fields) => fields
                .iter()
                .any(|(key, value)| holds(key) || self.is_in(value)),
            other => holds(&other.to_string()),
        }
    }
}

impl AsRef<Scenario> for Attack {
    fn as_ref(&self) -> &Scenario {
        &self.scenario
    }
}

fn halves(text: &str) -> (&str, &str) {
    text.split_at(text.floor_char_boundary(text.len() / 2))
}
