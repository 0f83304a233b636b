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
mod task_watches;
mod tools;

pub use session::{Answer, MAX_REQUESTS, Session};
pub use sessions::{Gateway, Limits};
