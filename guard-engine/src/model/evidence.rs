//! What a call was about and what the rules found in it. It is kept apart from the call's receipt.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Decision;
use crate::cause::Cause;

/// The evidence for one receipt. No text in it holds a value that a detector has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub version: u32,
    /// Keeps the digest in the receipt from confirming a guess at the rest.
    pub salt: String,
    /// A reply has those of its request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<CallTarget>,
    /// Those that its other arguments mention, and `ssrf.only_domains` would judge.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_hosts: Vec<String>,
    /// The call named more targets than are kept.
    #[serde(skip_serializing_if = "is_false")]
    pub has_more_targets: bool,
    /// The call may reach more than it names, as a shell command can.
    #[serde(skip_serializing_if = "is_false")]
    pub is_open_ended: bool,
    /// The server's, if a target is a relative path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_folder: Option<String>,
    /// For one of the server's own connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<std::net::SocketAddr>,
    /// For a reply, the id of its request's receipt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The reply reports a failure.
    #[serde(skip_serializing_if = "is_false")]
    pub failed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<FindingEvidence>,
}

impl Evidence {
    pub const VERSION: u32 = 1;
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// Something that a call names for the server to act on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CallTarget {
    /// As the call spells it, after the folder that the call names as its base.
    Path(String),
    Host(String),
    /// A URI, without its user, query and fragment.
    Resource(String),
}

impl CallTarget {
    pub fn text(&self) -> &str {
        let (Self::Path(text) | Self::Host(text) | Self::Resource(text)) = self;
        text
    }

    pub(crate) fn text_mut(&mut self) -> &mut String {
        let (Self::Path(text) | Self::Host(text) | Self::Resource(text)) = self;
        text
    }
}

/// One thing that one rule found in a message. A rule that found it after another had refused the
/// message is not in the receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingEvidence {
    pub rule: String,
    /// Why the rule acted, in words that hold nothing from the message.
    pub reason: String,
    /// What the rule asks for, whether or not that was done.
    pub action: Decision,
    /// A JSON pointer into the message.
    pub at: Option<String>,
    /// The tool that it is about, which in a list is not the message's.
    pub tool: Option<String>,
    /// The path or host that the rule judged.
    pub target: Option<CallTarget>,
    /// A keyed hash of the value, which an exception can name.
    pub fingerprint: Option<String>,
    pub excerpt: Option<String>,
    /// Why a definition was found poisoned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signs: Vec<SignEvidence>,
    /// `FILE:LINE`, or `built-in`.
    pub set_by: String,
    /// A later layer has added the rule, so no exception lifts it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_final: bool,
    /// The rule found more in the message than is kept.
    #[serde(default, skip_serializing_if = "is_false")]
    pub has_more: bool,
}

/// One sign of poisoning, and the words of the definition that gave it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignEvidence {
    /// A topic of the rules, or `scorer`.
    pub sign: String,
    pub words: Vec<String>,
}

/// Where a sign of poisoning is in a definition.
#[derive(Clone, Debug)]
pub struct RawSign {
    pub name: &'static str,
    /// Counts the definition's name, and then its keys and strings in order.
    pub string: usize,
    pub spans: Vec<Range<usize>>,
}

/// The targets of one request, which its reply is judged with too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CallTargets {
    pub list: Vec<CallTarget>,
    /// Some did not fit.
    pub has_more: bool,
    /// The call may reach something else, as a shell command can. No exception by path or host
    /// covers it.
    pub is_open_ended: bool,
    /// Where the paths lead, if an exception needed to know.
    pub real_paths: Vec<String>,
    /// The id of the request's receipt.
    pub receipt: Option<String>,
}

/// A finding as a rule reports it, before it is made safe to keep.
#[derive(Debug)]
pub(crate) struct RawFinding {
    pub cause: Cause,
    pub decision: Decision,
    /// In the line, of the token that holds the value.
    pub offset: Option<usize>,
    /// Of a sensitive value, in that token's text.
    pub span: Option<Range<usize>>,
    pub tool: Option<String>,
    pub target: Option<CallTarget>,
    pub fingerprint: Option<String>,
    pub signs: Vec<RawSign>,
    pub has_more: bool,
}

/// The findings of one message, up to a limit.
#[derive(Debug, Default)]
pub(crate) struct RawFindings(pub Vec<RawFinding>);

impl RawFindings {
    const MAX_PER_RULE: usize = 16;
    /// Beyond this, only a rule's first finding is kept.
    const MAX: usize = 32;

    /// `make` is not called once the rule is known to have more than fit, since it hashes a value.
    pub fn add(&mut self, rule: &str, make: impl FnOnce() -> RawFinding) {
        let is_of_rule = |finding: &RawFinding| finding.cause.id == rule;
        let of_rule = || self.0.iter().filter(|finding| is_of_rule(finding));
        if of_rule().next_back().is_some_and(|last| last.has_more) {
            return;
        }
        let new = make();
        let is_full = of_rule().count() >= Self::MAX_PER_RULE || self.0.len() >= Self::MAX;
        let is_same = |old: &RawFinding| {
            is_of_rule(old)
                && (&old.fingerprint, &old.target, &old.tool)
                    == (&new.fingerprint, &new.target, &new.tool)
        };
        if let Some(old) = self.0.iter_mut().find(|old| is_same(old)) {
            old.decision = old.decision.max(new.decision);
        } else if let Some(old) = (self.0.iter_mut()).rfind(|old| is_full && is_of_rule(old)) {
            old.has_more = true;
        } else {
            self.0.push(new);
        }
    }
}
