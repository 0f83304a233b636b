//! The servers behind the gateway.

mod catalogue;
mod child;
mod connection;
mod handshake;
mod inbound;
pub mod lists;
pub mod names;
mod pool;
mod remote;
mod request;
mod server_requests;
mod session;
pub mod watches;

pub use catalogue::{Claim, Known};
pub use connection::{Link, Transport};
pub use handshake::connect;
pub use pool::{Berth, Pool, random_token, value_of};
pub use request::{Event, Flight, lost, tell};
pub use server_requests::{
    ANSWER_TIMEOUT, MAX_QUESTIONS, ServerRequests, answer_upstream, is_input,
};
pub use session::Leg;
