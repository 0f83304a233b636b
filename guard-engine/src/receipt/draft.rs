//! What a receipt says, before it has a place in the chain.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Decision, Digest, Judgement, Rule, Side};
use crate::sanitise::sanitised;

/// What a receipt is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A call, or another message that a rule acted on.
    Message,
    /// The server reported that a call had failed.
    Failure,
    SessionStart,
    SessionEnd,
    Launch,
    /// Something was not guarded, or not recorded.
    Gap,
    Approval,
    PolicyLoad,
    Checkpoint,
    KeyRotation,
    /// The first receipt of a file that continues an earlier one.
    FileRotation,
    FileDeletion,
    /// The gateway turned a caller away.
    Access,
    /// A server's own connection, which the kernel refused or recorded.
    Connection,
    /// A server started a program.
    Program,
    /// A server whose files are confined was refused one.
    File,
}

impl Event {
    /// Stands for the tool in a receipt that has none. No tool can have such a name.
    fn tool_name(self) -> &'static str {
        match self {
            Self::Message => "<message>",
            Self::Failure => "<failure>",
            Self::SessionStart => "<session_start>",
            Self::SessionEnd => "<session_end>",
            Self::Launch => "<launch>",
            Self::Gap => "<gap>",
            Self::Approval => "<approval>",
            Self::PolicyLoad => "<policy_load>",
            Self::Checkpoint => "<checkpoint>",
            Self::KeyRotation => "<key_rotation>",
            Self::FileRotation => "<file_rotation>",
            Self::FileDeletion => "<file_deletion>",
            Self::Access => "<access>",
            Self::Connection => "<connection>",
            Self::Program => "<program>",
            Self::File => "<file>",
        }
    }
}

/// The format's words for a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Allow,
    Deny,
    RateLimit,
    RequireApproval,
}

/// Whom a receipt is about, and under which policy. Every text in it must be [`safe`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub session: Option<String>,
    pub user: Option<String>,
    pub client: Option<String>,
    pub server: Option<String>,
    pub package: Option<String>,
    pub package_version: Option<String>,
    pub container: Option<String>,
    #[serde(default)]
    pub pod: Option<String>,
    #[serde(default)]
    pub namespace: Option<String>,
    pub pid: Option<i32>,
    /// `enforce` if decisions are acted on, or `observe`.
    pub mode: Option<String>,
    pub policy_digest: Option<String>,
}

/// The content of a receipt, before it is numbered and signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draft {
    /// Unix time.
    pub time_ms: u64,
    pub event: Event,
    pub subject: Arc<Subject>,
    pub outcome: Outcome,
    pub tool: Option<Arc<str>>,
    pub rules: Vec<String>,
    pub detail: Option<String>,
    pub(super) message: Option<About>,
    /// One line of JSON, which is stored apart. The receipt has its digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
}

/// What is said of a message alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct About {
    pub id: String,
    pub from: Side,
    pub method: String,
    pub action: Decision,
    pub arguments: Option<Digest>,
    /// What each rule asked for, unless all asked for `action`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rule_actions: Vec<Decision>,
    /// The rules that the policy's `observe` kept from acting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<String>,
    /// Only such rules asked for `action`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_observed: bool,
}

impl Draft {
    pub fn new(event: Event, subject: Arc<Subject>, time_ms: u64) -> Self {
        Self {
            time_ms,
            event,
            subject,
            outcome: Outcome::Allow,
            tool: None,
            rules: Vec::new(),
            detail: None,
            message: None,
            evidence: None,
        }
    }

    /// The receipt for a judged message, if it is due one.
    pub fn of_message(
        judgement: &Judgement,
        from: Side,
        subject: &Arc<Subject>,
        time_ms: u64,
    ) -> Option<Self> {
        let stub = judgement.receipt.as_ref()?;
        let plain = |event| Self {
            evidence: stub.evidence.clone(),
            ..Self::new(event, Arc::clone(subject), time_ms)
        };
        if let Some(request) = &stub.failed_request {
            let what = judgement.tool.as_deref().unwrap_or(judgement.method);
            return Some(Self {
                detail: Some(format!("{what} failed: {request}")),
                ..plain(Event::Failure)
            });
        }
        let rules = judgement.rules.iter();
        // Where nothing was done, the receipt says what would have been, as in observe mode.
        let action = match judgement.decision {
            Decision::Warn => rules
                .clone()
                .map(Rule::wanted)
                .fold(Decision::Warn, Decision::max),
            done => done,
        };
        let mut rule_actions: Vec<_> = rules.clone().map(Rule::wanted).collect();
        if rule_actions.iter().all(|own| *own == action) {
            rule_actions.clear();
        }
        let observed = rules.clone().filter(|rule| rule.is_observed());
        let mut blockers = rules.filter(|rule| {
            rule.wanted() == Decision::Block && rule.decision() == judgement.decision
        });
        Some(Self {
            outcome: match action {
                Decision::Allow | Decision::Warn | Decision::Redact => Outcome::Allow,
                Decision::Hold => Outcome::RequireApproval,
                Decision::Block if blockers.all(|rule| rule.id().starts_with("rate_limit.")) => {
                    Outcome::RateLimit
                }
                Decision::Block => Outcome::Deny,
            },
            tool: judgement.tool.clone(),
            detail: matches!(
                judgement.optimisation,
                Some(crate::model::Optimisation::CacheHit { .. })
            )
            .then(|| "answered from the cache".into())
            .or_else(|| describe_restored(&stub.restored)),
            rules: judgement
                .rules
                .iter()
                .map(|rule| rule.id().into())
                .collect(),
            message: Some(About {
                id: stub.id.clone(),
                from,
                method: judgement.method.into(),
                action,
                arguments: stub.arguments,
                rule_actions,
                observed: observed.map(|rule| rule.id().into()).collect(),
                is_observed: action != judgement.decision,
            }),
            ..plain(Event::Message)
        })
    }

    /// Adds words for a reader. Whatever they quote is made safe.
    pub fn saying(self, detail: &str) -> Self {
        let words: Vec<_> = crate::sanitise::scrub(detail)
            .split(' ')
            .take(128)
            .map(crate::sanitise::printable)
            .collect();
        Self {
            detail: Some(words.join(" ")),
            ..self
        }
    }

    pub fn about_tool(self, name: &str) -> Self {
        Self {
            tool: Some(sanitised(name).into()),
            ..self
        }
    }

    pub fn under_rule(self, id: &'static str) -> Self {
        Self {
            rules: vec![id.into()],
            ..self
        }
    }

    pub fn denied(self) -> Self {
        Self {
            outcome: Outcome::Deny,
            ..self
        }
    }

    pub(super) fn tool_name(&self) -> &str {
        self.tool.as_deref().unwrap_or(self.event.tool_name())
    }
}

/// Names each placeholder, as far as a line has room.
fn describe_restored(placeholders: &[String]) -> Option<String> {
    const MAX_NAMED: usize = 64;
    let named = placeholders.get(..MAX_NAMED).unwrap_or(placeholders);
    let more = placeholders.len() - named.len();
    (!named.is_empty()).then(|| match more {
        0 => format!("restored {}", named.join(" ")),
        _ => format!("restored {} and {more} more", named.join(" ")),
    })
}
