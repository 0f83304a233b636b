//! One MCP endpoint in front of several servers.
//!
//! A caller's [`session::Session`] has one [`leg::Leg`] for each upstream. The leg holds the
//! engine's conversation, which sees each message as the upstream does, and keeps a
//! [`link::Link`] to the upstream alive.

mod asking;
mod child;
pub mod endpoint;
mod flight;
mod forward;
pub mod front;
mod inbound;
mod json;
mod leg;
mod lines;
mod link;
mod lists;
mod mirror;
mod names;
mod opening;
mod pool;
mod protocol;
mod remote;
mod resources;
mod respond;
mod route;
mod session;
mod sessions;
pub mod stdio;
mod streams;
mod subscriptions;
mod task;
pub mod trial;

pub use sessions::{Gateway, Limits};
