//! Decides what happens to each MCP message. Bytes, identity and time go in; a verdict comes out.
//!
//! A [`Framer`] cuts one direction of a stream into [`Frame`]s, and a [`Session`] judges the
//! frames of both directions under a [`Policy`]. The engine does no I/O. The program that calls it,
//! its *driver*, answers any [`Question`] about the world and writes the [`Cleared`] bytes.
//!
//! ```
//! use guard_engine::{Answers, Framer, Ledger, Peers, Policy, Session, Side, Step};
//!
//! let policy = Policy::parse("policy.yaml", b"version: 1\ndefaults: {tools: {deny: [rm]}}")?;
//! let mut session = Session::new(policy.into(), Peers::default(), Ledger::default());
//! let mut framer = Framer::new();
//! framer.push(br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"rm"}}"#);
//! let frame = framer.finish().ok_or("no frame")?;
//!
//! let Step::Decided(verdict) = session.judge(Side::Client, &frame, 0, &Answers::offline()) else {
//!     unreachable!("an offline session asks nothing");
//! };
//! let delivery = verdict.delivery(session.mode());
//! assert!(delivery.onward.is_none(), "the server gets nothing");
//! assert!(delivery.reply.is_some(), "the client gets a refusal");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Layers
//!
//! A module imports only those above it in this table, and never through the re-exports here.
//!
//! | Module | Job |
//! |---|---|
//! | `shortcuts` | Lets a test turn off whatever only saves time |
//! | `simd` | Classifies text 64 bytes at a time |
//! | `survey` | Marks the candidates of the decoders and detectors, in one pass over a text |
//! | `snapshot` | The form in which state goes to another process |
//! | `recent_set` | A set of the latest hashes, in bounded memory |
//! | `cause` | Rule ids, and the words of each refusal |
//! | `json` | Validates, reads and edits JSON in place |
//! | `layout` | Finds the name, record or column that a value stands under, in any text |
//! | `normalise` | Decodes a text into its other readings, and cuts names into words |
//! | [`mcp`] | Frames, methods, envelopes, where content travels, error replies |
//! | `model` | The plain data that drivers see: verdicts, questions, holds, pins |
//! | [`http`] | Finds the frames in HTTP/1.1 and in event streams |
//! | `detect` | The detectors. They read decoded text, and know no policy |
//! | `placeholder` | Writes placeholders, and keeps the values behind them |
//! | `sanitise` | Makes a peer's text fit for a log |
//! | [`receipt`] | Signs and verifies receipts |
//! | `policy` | The YAML layers, compiled to rules |
//! | `history` | What a client has read from its servers |
//! | `ledger` | The state that sessions share |
//! | `rules` | Applies the policy and the detectors to one message, Cedar and provenance included |
//! | `compress`, `cache` | Smaller tool definitions; kept results |
//! | `session` | Pairs requests with replies, runs the rules and builds the verdict |
//! | [`offline`] | Drives a session with nothing looked up |
//!
//! `docs/dev/architecture.md` says where to add a detector or a policy key.

#![forbid(unsafe_code)]

mod cache;
mod cause;
mod compress;
mod detect;
mod history;
pub mod http;
mod json;
mod layout;
mod ledger;
pub mod mcp;
mod model;
mod normalise;
pub mod offline;
mod placeholder;
mod policy;
pub mod receipt;
mod recent_set;
#[cfg(test)]
mod reference;
mod rules;
mod sanitise;
mod session;
mod shortcuts;
mod simd;
mod snapshot;
mod survey;
mod sync;
#[cfg(test)]
mod testing;

pub use ledger::{Ledger, RateCounts};
pub use mcp::{
    Frame, Framer, MAX_BRIEF_FRAME_BYTES, MAX_FRAME_BYTES, Oversize, Recognition, Refusal,
    RequestIds, StartAnswers, is_initialize, is_json_message, is_reply, lost_requests, recognise,
    recognise_answer, recognise_strictly,
};
pub use model::*;
pub use placeholder::TagKey;
pub use policy::*;
pub use rules::provenance::DeferredWork;
pub use sanitise::{holds_secret, printable, sanitised, scrub, visible};
pub use session::{
    EgressRefusal, Environment, MAX_ID_BYTES, MAX_PENDING, Session, mentions_denial,
};
pub use snapshot::Snapshot;

/// What the fuzz targets and the trainer use below the public interface. It may change in any release.
#[doc(hidden)]
pub mod internals {
    use std::ops::Range;

    pub use crate::detect::poison::decide;
    pub use crate::detect::poison::scorer::{BUCKETS, Model, Opinion, length};
    use crate::detect::values::{Labels, scan};
    pub use crate::json::{Document, KeyStack, Kind, Str, Value, lenient};
    pub use crate::normalise::{Reading, readings};
    pub use crate::rules::tool_for_training;
    use crate::survey::Survey;

    /// Shows where the detectors find a sensitive value in one reading.
    pub fn find_values(text: &str, mut found: impl FnMut(Range<usize>)) {
        scan(&Survey::of(text), Labels::default(), &[], &mut |finding| {
            found(finding.span)
        });
    }
}
