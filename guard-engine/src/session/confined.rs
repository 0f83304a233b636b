//! Ties what the kernel has refused a server to the calls that were under way.

use std::borrow::Cow;
use std::sync::Arc;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::Session;
use super::amend::{messages_of, parse, passed_on, with_words};
use super::lines::join;
use crate::mcp::Method;
use crate::{Forward, Frame, Pairing, Side, Verdict};

const ASK_OWNER: &str = "Do not try another way to it. If it is needed, tell the user.";

/// How programs word EACCES.
const DENIALS: [&str; 3] = ["EACCES", "ermission denied", "PermissionError"];

/// Why the kernel refused a server a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Egress {
    Metadata,
    Unlisted,
}

impl Egress {
    pub fn rule(self) -> &'static str {
        match self {
            Self::Metadata => "confine.metadata",
            Self::Unlisted => "confine.connect",
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confined {
    /// The latest refusal, and the key of the last request before it.
    refusal: Option<(Egress, u64)>,
    has_files: bool,
    /// The driver knows that the server fetches URLs.
    pub(super) is_fetcher: bool,
}

impl Session {
    /// The tools whose calls await their results, oldest first, each once.
    pub fn tools_in_flight(&self) -> Vec<Arc<str>> {
        let mut tools: Vec<Arc<str>> = Vec::new();
        for tool in self.requests(Side::Client).running_tools() {
            if tools.len() < 16 && !tools.contains(&tool.label) {
                tools.push(Arc::clone(&tool.label));
            }
        }
        tools
    }

    /// If a call that is now under way fails, its result will say this.
    pub fn note_refused_connection(&mut self, why: Egress) {
        self.confined.refusal = Some((why, self.last_key));
    }

    /// Says that the kernel keeps the server to `confine.read` and `confine.write`.
    pub fn set_files_confined(&mut self, is_confined: bool) {
        self.confined.has_files = is_confined;
    }

    /// Adds the cause to the failure of a call, for the model.
    pub(super) fn explain_failure(&self, frame: &Frame, verdict: &mut Verdict) {
        let Confined {
            refusal, has_files, ..
        } = self.confined;
        let asking =
            [Method::CallTool, Method::TaskResult, Method::ReadResource].map(Method::label);
        let answers = verdict
            .messages
            .iter()
            .filter(|it| asking.contains(&it.method));
        let first = answers.filter_map(|it| match it.pairing {
            Pairing::Closed(key) => Some(key),
            _ => None,
        });
        let Some(key) = first.min().filter(|_| !self.is_observing()) else {
            return;
        };
        let refusal = refusal.filter(|(_, last)| key <= *last).map(|(why, _)| why);
        let Some(passed) = passed_on(frame, verdict).filter(|_| refusal.is_some() || has_files)
        else {
            return;
        };
        let line = passed.bytes().map_or(&[][..], |line| line);
        let (rule, reason) = match refusal {
            Some(why @ Egress::Metadata) => (
                why.rule(),
                "guard-agent refused the server a connection to a cloud metadata or link-local address",
            ),
            Some(why @ Egress::Unlisted) => (
                why.rule(),
                "guard-agent refused the server a connection to an address that the policy does not list",
            ),
            None if DENIALS
                .iter()
                .any(|it| memmem::find(line, it.as_bytes()).is_some()) =>
            {
                (
                    "confine.read, confine.write",
                    "guard-agent keeps this server to the files that the policy lists, which is the likely cause",
                )
            }
            None => return,
        };
        let words = format!("{reason} (rule {rule}). {ASK_OWNER}");
        let document = parse(&passed);
        let (replies, is_batch) = document.as_ref().map(messages_of).unwrap_or_default();
        let amended: Vec<_> = replies
            .iter()
            .map(|reply| with_words(*reply, &words))
            .collect();
        if amended.iter().any(Option::is_some) {
            let lines = amended.into_iter().zip(replies).map(|(amended, reply)| {
                amended.map_or(Cow::from(reply.raw().as_bytes()), |it| {
                    it.into_bytes().into()
                })
            });
            verdict.forward =
                join(lines.collect(), is_batch).map_or(Forward::Nothing, Forward::Replaced);
        }
    }
}
