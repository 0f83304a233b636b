//! What the protocol looks like, in all its revisions at once.
//!
//! No revision is negotiated here. A peer can be laxer than the revision that it agreed to, so
//! every form is understood in every session.

mod blob;
mod envelope;
mod id;
mod method;
pub mod refusal;
mod salvage;
mod shape;
mod walk;

pub use blob::{Blob, Charset};
pub use envelope::{Body, Envelope};
pub use id::RawId;
pub use method::Method;
pub use salvage::{Remnant, Salvage, Salvager, lost_requests};
pub use shape::{List, Region};
pub use walk::{Path, Segment, Text, Token, Visitor, walk};

/// The most messages that one batch may have.
pub const MAX_BATCH: usize = 1024;
