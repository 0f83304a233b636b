//! Messages that wait for an approver.

mod authority;
mod held_messages;

pub use authority::Caller;
pub use held_messages::{Answer, Case, Desk};
