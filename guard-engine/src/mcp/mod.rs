//! What the protocol looks like, in all its revisions at once.
//!
//! No revision is negotiated here. A peer can be laxer than the revision that it agreed to, so
//! every form is understood in every session.

mod blob;
mod envelope;
pub mod error;
mod frame;
mod id;
mod method;
mod partial;
mod recognise;
pub(crate) mod refusal;
pub(crate) mod reply;
mod shape;
mod walk;

pub(crate) use blob::{Blob, Charset};
pub(crate) use envelope::{Body, Envelope};
pub use frame::{Frame, Framer, MAX_BRIEF_FRAME_BYTES, MAX_FRAME_BYTES, Oversize};
pub use id::RawId;
pub(crate) use method::Method;
pub use partial::lost_requests;
pub(crate) use partial::{PartialFrame, PartialFrameReader, PartialMessage};
pub(crate) use recognise::reply_ids;
pub use recognise::{
    Recognition, RequestIds, is_initialize, is_json_message, is_reply, recognise, recognise_answer,
    recognise_strictly,
};
pub use refusal::{Refusal, StartAnswers};
pub(crate) use shape::{List, Region};
pub(crate) use walk::{Path, Segment, Text, Token, Visitor, walk};

/// The most messages that one batch may have.
pub const MAX_BATCH: usize = 1024;
