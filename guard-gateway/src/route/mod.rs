//! Callers' sessions, and the routing of each request to its upstream.

mod capabilities;
mod forward;
mod lists;
mod parked;
mod requests;
mod resources;
mod session;
mod sessions;
mod subscriptions;

pub use session::{Answer, Session};
pub use sessions::{Gateway, Limits};
