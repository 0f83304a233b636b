//! A message that waits for an approver, and what can become of it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Rule;
use crate::cause::{ASK_OWNER, Cause, causes};
use crate::mcp::RawId;

const TELL_USER: &str = "Tell the user, who can find an approver before you try again.";

causes! {
    DENIED = "approvals.denied", "it needed approval, and that was denied", ASK_OWNER;
    TIMEOUT = "approvals.timeout", "it needed approval, and none came in time", TELL_USER;
    OVERFLOW = "approvals.overflow",
        "it needs approval, and too much of this user's is waiting for that already",
        "Wait for the answers to your earlier calls.";
    INTERRUPTED = "approvals.interrupted",
        "it needed approval, and the guard could not go on waiting", TELL_USER;
}

/// A message that has been taken out of the stream to wait for an approver. The driver keeps it,
/// and later judges its `line` again with [`Answers::with_ruling`](crate::Answers::with_ruling).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    /// The message as a frame of its own. One from a batch is a batch of one.
    pub line: Bytes,
    /// Which of the verdict's messages it is.
    pub index: usize,
    /// Its request's. If a later verdict closes this key, nobody awaits the message: drop it.
    pub key: Option<u64>,
    /// Set if it waits for the server's list of tools, and not for an approver.
    pub deferral: Option<Deferral>,
    pub(crate) progress_token: Option<RawId>,
}

/// Says that a held request waits while the guard asks the server for its tools. Once a verdict
/// closes `awaits`, or the driver stops waiting, withdraw `pending` and judge the line again with
/// [`Answers::after`](crate::Answers::after).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deferral {
    pub pending: super::Pending,
    /// The key of the guard's own request.
    pub awaits: u64,
}

/// How the wait for an approver has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ruling {
    /// Lifts these rules, which the approver saw. Any other still applies.
    Granted(Vec<Rule>),
    Denied,
    TimedOut,
    /// There was no room to hold it.
    Overflow,
    /// The session or the guard is ending.
    Interrupted,
}

impl Ruling {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Granted(_) => "granted",
            Self::Denied => "denied",
            Self::TimedOut => "timeout",
            Self::Overflow => "overflow",
            Self::Interrupted => "interrupted",
        }
    }

    pub(crate) fn refusal(&self) -> Option<&'static Cause> {
        match self {
            Self::Granted(_) => None,
            Self::Denied => Some(DENIED),
            Self::TimedOut => Some(TIMEOUT),
            Self::Overflow => Some(OVERFLOW),
            Self::Interrupted => Some(INTERRUPTED),
        }
    }
}

impl Held {
    /// The sender's `count`th notice that its request is alive, if it asked for progress.
    pub fn progress(&self, count: u32) -> Option<Bytes> {
        // Progress has to rise, so it stays below any step that the server will report.
        let rest = format!(
            r#","progress":0.{count:09},"message":"guard-agent: waiting for approval"}}}}"#
        );
        let start =
            br#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"#;
        let token = self.progress_token.as_ref()?.as_ref();
        Some([start, token, rest.as_bytes(), b"\n"].concat().into())
    }
}
