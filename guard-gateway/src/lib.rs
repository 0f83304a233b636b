//! One MCP endpoint in front of several servers.
//!
//! A caller's [`session::Session`] has one [`leg::UpstreamSession`] for each upstream. The leg holds the
//! engine's conversation, which sees each message as the upstream does, and keeps a
//! [`link::UpstreamConnection`] to the upstream alive.

mod caller;
mod downstream;
pub mod endpoint;
pub mod front;
mod json;
mod lines;
mod mirror;
mod protocol;
mod route;
pub mod stdio;
mod task;
pub mod trial;
mod upstream;

pub use caller::Caller;
pub use route::{Gateway, Limits};
