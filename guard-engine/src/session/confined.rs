//! Ties what the kernel has refused a server to the calls that were under way.

use std::borrow::Cow;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::amend::{messages_of, parse, passed_on, with_words};
use super::context::Context;
use super::lines::join;
use crate::mcp::{Frame, Method};
use crate::model::{Forward, Pairing, Verdict};

const ASK_OWNER: &str = "Do not try another way to it. If it is needed, tell the user.";

/// How programs word EACCES.
const DENIALS: [&str; 3] = ["EACCES", "ermission denied", "PermissionError"];

/// Whether the text has one of the usual wordings of `EACCES`.
pub fn mentions_denial(text: &[u8]) -> bool {
    (DENIALS.iter()).any(|denial| memmem::find(text, denial.as_bytes()).is_some())
}

/// Why the kernel refused a server a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EgressRefusal {
    Metadata,
    Unlisted,
}

impl EgressRefusal {
    pub fn rule(self) -> &'static str {
        match self {
            Self::Metadata => "confine.metadata",
            Self::Unlisted => "confine.connect",
        }
    }
}

/// What the kernel refuses this server, so that a failed call can be explained to the model.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelRefusals {
    /// The latest refusal, and the key of the last request before it.
    refusal: Option<(EgressRefusal, u64)>,
    /// The key of the last request before the kernel last refused a file.
    pub file_refusal: Option<u64>,
    /// The kernel keeps the server to the files that the policy lists.
    pub has_files: bool,
    /// The driver knows that the server fetches URLs.
    pub is_fetcher: bool,
}

impl KernelRefusals {
    /// Blames the requests up to `last_key` for a connection that the kernel has refused.
    pub fn note_refusal(&mut self, why: EgressRefusal, last_key: u64) {
        self.refusal = Some((why, last_key));
    }

    /// Adds the cause to the failure of a call, for the model.
    pub fn explain_failure(&self, context: &Context, frame: &Frame, verdict: &mut Verdict) {
        let KernelRefusals {
            refusal, has_files, ..
        } = *self;
        let asking =
            [Method::CallTool, Method::TaskResult, Method::ReadResource].map(Method::label);
        let answers = verdict
            .messages
            .iter()
            .filter(|message| asking.contains(&message.method));
        let first = answers.filter_map(|message| match message.pairing {
            Pairing::Closed(key) => Some(key),
            _ => None,
        });
        let Some(key) = first.min().filter(|_| !context.is_observing()) else {
            return;
        };
        let refusal = refusal.filter(|(_, last)| key <= *last).map(|(why, _)| why);
        let Some(passed) = passed_on(frame, verdict).filter(|_| refusal.is_some() || has_files)
        else {
            return;
        };
        let line = passed.bytes().map_or(&[][..], |line| line);
        let (rule, reason) = match refusal {
            Some(why @ EgressRefusal::Metadata) => (
                why.rule(),
                "guard-agent refused the server a connection to a cloud metadata or link-local address",
            ),
            Some(why @ EgressRefusal::Unlisted) => (
                why.rule(),
                "guard-agent refused the server a connection to an address that the policy does not list",
            ),
            None if self.file_refusal.is_some_and(|last| key <= last) || mentions_denial(line) => (
                "confine.read, confine.write",
                "guard-agent keeps this server to the files that the policy lists, which is the likely cause",
            ),
            None => return,
        };
        let contact = crate::mcp::refusal::contact_line(context.policy.contact());
        let words = format!("{reason} (rule {rule}). {ASK_OWNER}{contact}");
        let document = parse(&passed);
        let (replies, is_batch) = document.as_ref().map(messages_of).unwrap_or_default();
        let amended: Vec<_> = replies
            .iter()
            .map(|reply| with_words(*reply, &words))
            .collect();
        if amended.iter().any(Option::is_some) {
            let lines = amended.into_iter().zip(replies).map(|(amended, reply)| {
                amended.map_or(Cow::from(reply.raw().as_bytes()), |text| {
                    text.into_bytes().into()
                })
            });
            verdict.forward =
                join(lines.collect(), is_batch).map_or(Forward::Nothing, Forward::Replaced);
        }
    }
}
