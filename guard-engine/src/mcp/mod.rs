//! What the protocol looks like, in all its revisions at once.
//!
//! No revision is negotiated here. A peer can be laxer than the revision that it agreed to, so
//! every form is understood in every session.

mod blob;
mod envelope;
pub mod error;
mod id;
mod method;
pub(crate) mod refusal;
pub(crate) mod reply;
mod salvage;
mod shape;
mod walk;

pub(crate) use blob::{Blob, Charset};
pub(crate) use envelope::{Body, Envelope};
pub use id::RawId;
pub(crate) use method::Method;
pub use salvage::lost_requests;
pub(crate) use salvage::{Remnant, Salvage, Salvager};
pub(crate) use shape::{List, Region};
pub(crate) use walk::{Path, Segment, Text, Token, Visitor, walk};

/// The most messages that one batch may have.
pub const MAX_BATCH: usize = 1024;
