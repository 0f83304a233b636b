//! Applies the rules to one well-formed message. Nothing here changes any state.

mod access;
mod allowance;
mod arguments;
pub mod cedar;
mod content;
mod copies;
mod cut;
mod definitions;
mod detected;
mod elicitation;
mod examine;
mod form;
mod hidden;
mod input_requests;
mod mentions;
mod passed;
mod pins;
mod placeholders;
pub mod provenance;
mod raise;
mod rate_limit;
mod redact;
mod repeats;
mod results;
mod retries;
mod sampling;
mod schema;
mod shadowing;
mod skills;
mod targets;
mod value_check;
mod values;

use std::ops::Range;

pub use allowance::Allowance;
pub use arguments::{SchemaHints, defines_fetch};
pub use definitions::ListedTool;
pub use detected::DetectedValues;
pub use examine::{definition_strings, tool_for_training};
pub use hidden::HiddenTools;
pub use passed::PassedMessage;
pub use pins::ChangedTools;
pub(crate) use placeholders::{RESTORED, has_failed};
pub use retries::Retries;
pub use schema::OutputSchema;

use crate::cause;
use crate::json::Value;
use crate::ledger::{Charge, Ledger};
use crate::mcp::{Body, Method};
use crate::model::{Answers, CallTargets, Digest, Hits, Peers, Principal, Question, Side};
use crate::placeholder::Access;
use crate::policy::{EvidenceLevel, Exception, Launch, Rules};

/// Everything that a decision rests on besides the message. Each check is given a copy.
#[derive(Clone, Copy)]
pub struct Inspector<'a> {
    pub rules: &'a Rules,
    pub from: Side,
    pub answers: &'a Answers,
    pub allowance: &'a Allowance,
    pub ledger: &'a Ledger,
    pub peers: &'a Peers,
    pub principal: &'a Principal,
    pub cedar: &'a cedar::Memory,
    pub provenance: &'a provenance::Memory,
    pub exceptions: &'a [Exception],
    /// See [`crate::policy::Circumstances::server_aliases`].
    pub server_aliases: &'a [String],
    /// What the message names. A reply has its request's.
    pub targets: &'a CallTargets,
    /// `Off` too if no receipts are kept.
    pub evidence: EvidenceLevel,
    /// The tool that is called, that has answered, or whose definition is being read.
    pub tool: Option<&'a str>,
    /// See [`crate::Environment::instance`].
    pub instance: Digest,
    pub versionless_instance: Option<Digest>,
    /// See [`crate::placeholder::TargetNamer::server`].
    pub server: u64,
    /// What the message does to a file or a record. A reply has its request's.
    pub access: Option<&'a Access>,
    pub changed_tools: &'a ChangedTools,
    pub hidden_tools: &'a HiddenTools,
    /// Unix time.
    pub now_ms: u64,
    /// The schema that the message's `structuredContent` has to fit.
    pub output_schema: &'a OutputSchema,
    /// What the input schema of the tool that is called says about its arguments.
    pub hints: Option<&'a SchemaHints>,
}

/// What the rules say about one message.
#[derive(Debug, Default)]
pub struct Report {
    pub hits: Hits,
    /// The message's part of the line, if it was edited.
    pub rewritten: Option<Vec<u8>>,
    /// What it means for redacted values.
    pub value_changes: placeholders::ValueChanges,
    /// The limits that it counts against, if it passes.
    pub charges: Vec<Charge>,
    /// The same for limits that are only observed.
    pub observed_charges: Vec<Charge>,
    /// Empty unless evidence is kept.
    pub detected: DetectedValues,
    /// The hosts that `ssrf.only_domains` judges, with or without a list. The same applies.
    pub judged_hosts: Vec<crate::detect::network::Host>,
    /// The tools that it lists.
    pub listed_definitions: Vec<pins::ListedDefinition>,
    /// The same, with those that were hidden as poisoned.
    pub listings: Vec<ListedTool>,
    pub skills: Vec<skills::ListedSkill>,
    /// Set for a call that a retry could continue.
    pub admitted: Option<retries::AdmittedCall>,
    /// What the client's history learns from it, if it passes.
    pub extracted: crate::history::Extracted,
    /// It has the server fetch a URL of the caller's choice.
    pub fetches_url: bool,
    /// While there are any, the report is not final.
    pub questions: Vec<Question>,
}

impl Inspector<'_> {
    /// Inspects a message. `part` is the span of the line that an edit reproduces.
    pub fn inspect(self, message: Value<'_>, body: Body<'_>, part: Range<usize>) -> Report {
        let content = content::inspect(self, message, part.clone());
        let mut report = Report {
            rewritten: content.rewritten,
            listings: content.listings,
            skills: content.skills.listed,
            listed_definitions: content.skills.pinned,
            value_changes: content.value_changes,
            questions: content.questions,
            extracted: content.extracted,
            detected: content.detected,
            ..Report::default()
        };
        if self.rules.launch == Launch::Deny && self.from == Side::Client {
            report.hits.block(cause::LAUNCH_DENY);
        }
        // Access comes first among the hits, since a refusal explains the first one.
        access::check(self, body, &mut report);
        form::check(self, body, &mut report);
        arguments::check(self, body, &mut report);
        skills::check(self, body, &mut report);
        elicitation::check(self, message, body, &mut report);
        definitions::check(self, message, body, part.clone(), &mut report);
        sampling::check(self, message, body, part.clone(), &mut report);
        report.hits.extend(content.hits);
        let is_call = matches!(body, Body::Request { method, .. } if method == Method::CallTool);
        if is_call && self.from == Side::Client && report.hits.blocker().is_none() {
            let call = (message, part.clone());
            placeholders::restore(self, call, content.has_placeholder, &mut report);
        }
        pins::check(self, message, body, part, &mut report);
        cedar::check(self, body, &mut report);
        provenance::check(self, body, &mut report);
        rate_limit::check(self, body, &mut report);
        if report.hits.blocker().is_some() {
            // No answer could change the outcome.
            report.questions.clear();
        }
        report
    }
}
