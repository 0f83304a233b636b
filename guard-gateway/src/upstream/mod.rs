//! The servers behind the gateway.
//!
//! An [`UpstreamSession`] keeps an [`UpstreamConnection`] open. An [`UpstreamRequest`] goes out through
//! the session's engine, and `inbound` takes what comes back through the same engine.

mod catalogue;
mod child;
mod connection;
mod cookies;
mod handshake;
mod inbound;
mod isolation;
pub mod lists;
pub mod names;
mod origin;
mod pool;
mod remote;
mod request;
mod server_requests;
mod session;
pub mod uris;
pub mod watches;

pub use catalogue::Claim;
pub use connection::{Transport, UpstreamConnection};
pub use handshake::connect;
pub use pool::{Pool, UpstreamSlot, random_token, value_of};
pub use request::{RequestEvent, UpstreamRequest, expired, judge_and_send, lost};
pub use server_requests::{
    ANSWER_TIMEOUT, MAX_QUESTIONS, ServerRequests, answer_upstream, is_input,
};
pub use session::{UpstreamSession, url_of};
