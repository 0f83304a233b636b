//! Decides what happens to each MCP message. Bytes, identity and time go in; a verdict comes out.
//!
//! A [`Framer`] cuts one direction of a stream into [`Frame`]s, and a [`Session`] judges the
//! frames of both directions under a [`Policy`]. The engine does no I/O: when it needs a fact
//! about the world it returns a [`Question`] for the driver to answer.
//!
//! | Module | Job | Does not know |
//! |---|---|---|
//! | `json` | Validates, reads and edits JSON in place | MCP |
//! | `mcp` | Methods, envelopes, where content travels, refusals | The policy |
//! | `http` | Finds the frames in HTTP/1.1 and in event streams | The policy |
//! | `policy` | The YAML file, compiled to rules | Messages |
//! | `normalise` | Decodes a text into its other readings | What is looked for |
//! | `detect` | Finds sensitive values in decoded text | JSON, the policy |
//! | `inspect` | Applies the rules to one message | Pairing; it changes no state |
//! | `placeholder` | Writes placeholders, and keeps the values behind them | The policy |
//! | `compress` | Makes tool definitions smaller | Sessions, the rules |
//! | `gate` | Asks Cedar, with the facts that a session has gathered | Other sessions |
//! | `provenance` | Follows values from results into later calls | The user's intent |
//! | `receipt` | Signs and verifies receipts | Where they are kept |
//! | `saved` | The form in which state goes to another process | What the state means |
//! | `session` | Pairs requests with replies and builds the verdict | How a rule decides |

#![forbid(unsafe_code)]

mod blocks;
mod cache;
mod cleared;
mod compress;
mod detect;
mod digest;
mod facts;
mod frame;
mod gate;
mod hold;
pub mod http;
mod inspect;
mod json;
mod label;
mod ledger;
pub mod mcp;
mod normalise;
mod placeholder;
mod policy;
mod provenance;
pub mod receipt;
mod recognise;
mod rule;
mod saved;
mod session;
#[cfg(test)]
mod testing;
mod verdict;

pub use cleared::{Cleared, Delivery, Unjudged};
pub use digest::Digest;
pub use facts::{Answer, Facts, Question};
pub use frame::{Frame, Framer, MAX_FRAME_BYTES, Oversize};
pub use hold::{Deferral, Held, Ruling};
pub use label::{printable, safe, scrub, visible};
pub use ledger::{Counted, Ledger, PinEvent, PinKey, PinRecord};
pub use mcp::{RawId, lost_requests, refusal::of_unguarded as refuse_unguarded};
pub use placeholder::TagKey;
pub use policy::*;
pub use recognise::{
    Recognition, RequestIds, is_initialize, is_json_message, is_reply, recognise, recognise_answer,
    recognise_strictly,
};
pub use rule::Rule;
pub use saved::Saved;
pub use session::{Egress, MAX_ID_BYTES, MAX_PENDING, Peers, Session};
pub use verdict::{
    Decision, Forward, Judgement, Pairing, Pending, ReceiptStub, Saving, Side, Step, Verdict,
};

/// What the fuzz targets check below the public interface. It may change in any release.
#[doc(hidden)]
pub mod internals {
    use std::ops::Range;

    use crate::detect::values::{Labels, scan};
    pub use crate::json::{Document, KeyStack, Kind, Str, Value, lenient};
    pub use crate::normalise::{Reading, readings};

    /// Shows where the detectors find a sensitive value in one reading.
    pub fn find_values(text: &str, mut found: impl FnMut(Range<usize>)) {
        scan(text, Labels::default(), &[], &mut |it| found(it.span));
    }
}
