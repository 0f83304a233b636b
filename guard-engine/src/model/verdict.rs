//! What the engine tells its driver.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Cleared, Delivery, Held, Mode, PinRecord, Question, Rule};
use crate::mcp::{RawId, reply_ids};

/// Who sent a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub fn opposite(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// What happens to a message, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Warn,
    /// Forwarded with a part replaced or removed.
    Redact,
    Hold,
    Block,
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Warn => "warn",
            Self::Redact => "redact",
            Self::Hold => "hold",
            Self::Block => "block",
        }
    }
}

/// The result of judging a frame: a verdict, or the questions that must be answered first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every step is decided, and a box would allocate for each"
)]
pub enum Step {
    Decided(Verdict),
    /// Nothing has changed. Answer these and judge the same frame again.
    Waiting(Vec<Question>),
}

/// The engine's decision on one frame. [`Verdict::delivery`] turns it into the bytes to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The strictest decision among the frame's messages.
    pub decision: Decision,
    /// What the other side receives in enforce mode.
    pub forward: Forward,
    /// A complete line for the sender, in enforce mode.
    pub reply: Option<Bytes>,
    /// One for each message of the frame, and none for a blank line.
    pub messages: SmallVec<[Judgement; 1]>,
    /// The messages that wait for an approver. None while the session is observed.
    pub held: Vec<Held>,
    /// What the ledger has just learnt about tools, for a driver that stores pins.
    pub pins: Vec<PinRecord>,
    /// The frame that was judged, so that this verdict can clear no other.
    pub(crate) original: Option<Bytes>,
}

impl Verdict {
    /// What to send to each side. This is the one place where observe mode is applied: the frame
    /// then goes on as it came, and its sender gets no answer from the guard.
    pub fn delivery(&self, mode: Mode) -> Delivery {
        let (forward, reply) = match mode {
            Mode::Enforce => (&self.forward, self.reply.clone()),
            Mode::Observe => (&Forward::Original, None),
        };
        let onward = match forward {
            Forward::Original => self.original.clone(),
            Forward::Replaced(line) => Some(line.clone()),
            Forward::Nothing => None,
        };
        Delivery {
            onward: onward.map(Cleared::new),
            is_original: *forward == Forward::Original,
            reply: reply.map(Cleared::new),
        }
    }

    /// The ids of the sender's requests that [`Self::reply`] answers, in its order.
    pub fn reply_ids(&self) -> Vec<RawId> {
        self.reply.as_deref().map(reply_ids).unwrap_or_default()
    }
}

/// What enforce mode sends on in place of a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Forward {
    /// The frame, byte for byte.
    Original,
    /// This line in its place. It ends in LF, unless it is an edit of a last line that did not.
    Replaced(Bytes),
    Nothing,
}

/// The decision on one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judgement {
    /// One of a closed set: an MCP method, `other` for any other, or `unknown` when there is none
    /// to read. A reply has its request's.
    pub method: &'static str,
    /// The tool that was called, already scrubbed and printable. A reply has its request's.
    pub tool: Option<Arc<str>>,
    pub decision: Decision,
    /// The rules that acted, each once.
    pub rules: Vec<Rule>,
    pub pairing: Pairing,
    /// The keys of pending requests that were forgotten to make room for this one.
    pub evicted: Vec<u64>,
    /// Present if the session keeps receipts and this message is due one.
    pub receipt: Option<ReceiptStub>,
    pub optimisation: Option<Optimisation>,
}

/// What compression or the cache made of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimisation {
    /// The call was answered with a result of this size, which had taken the server this long.
    CacheHit {
        bytes: u64,
        took_ms: u64,
    },
    CacheMiss,
    /// A list of tools became this much smaller.
    Compressed {
        bytes: u64,
    },
}

/// The part of a receipt that only the engine can make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceiptStub {
    pub id: String,
    /// A keyed digest of a request's arguments.
    pub arguments: Option<super::Digest>,
    /// The placeholders that were replaced by their values.
    pub restored: Vec<String>,
    /// An [`Evidence`](super::Evidence) in JSON, as it is to be stored.
    pub evidence: Option<String>,
    /// It is for a reply that only reports a failure. This is the id of the request's receipt.
    pub failed_request: Option<String>,
}

/// How a message changed the set of requests that await a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pairing {
    None,
    Opened(Pending),
    /// The request with this key was answered or cancelled.
    Closed(u64),
}

/// A request that awaits a reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    /// Unique in the session across both sides, and never 0.
    pub key: u64,
    pub from: Side,
    #[serde(deserialize_with = "label")]
    pub method: Label,
    pub id: RawId,
}

/// An alias, because serde would take a plain `&str` field for a borrow from its input.
type Label = &'static str;

fn label<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Label, D::Error> {
    crate::mcp::Method::deserialize(from).map(crate::mcp::Method::label)
}
