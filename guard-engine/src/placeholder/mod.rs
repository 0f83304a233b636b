//! Placeholders, and the redacted values that they stand for.
//!
//! `target` says what a call reads or writes. A `source` keeps what was redacted from one target,
//! and `filled` is a text with those values back in it.

mod filled;
mod form;
mod source;
mod target;
mod value;

pub use filled::{Edited, Filled, MAX_ADDED_BYTES, Restored};
pub use form::{
    Placeholder, TagKey, Tagger, find, is_fingerprint, is_in, is_in_survey, with_masked, with_tag,
};
pub use source::{MAX_SOURCE_BYTES, Source, View, ViewOrigin};
pub use target::{Access, AccessKind, Locator, Target, TargetNamer};
pub use value::Secret;
