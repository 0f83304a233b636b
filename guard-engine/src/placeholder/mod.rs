//! The placeholders that stand for redacted values.

mod form;

pub use form::{TagKey, Tagger, encloses, find};
