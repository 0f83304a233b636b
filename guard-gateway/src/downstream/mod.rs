//! The caller's side of a session.

mod streams;

pub use streams::{COMMENT, EventId, KEEP_ALIVE, STANDALONE, Streams};
