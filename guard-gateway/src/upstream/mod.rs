//! The servers behind the gateway.

mod child;
mod connection;
mod handshake;
mod inbound;
pub mod names;
mod pool;
mod remote;
mod request;
mod server_requests;
mod session;

pub use connection::{Link, Transport};
pub use pool::{Berth, Pool, random_token, value_of};
pub use request::{Audience, Event, Flight, lost, tell};
pub use server_requests::{Asked, MAX_QUESTIONS, is_input};
pub use session::{Known, Leg};
