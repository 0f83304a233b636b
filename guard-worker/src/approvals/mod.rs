//! Messages that wait for an approver.

mod authority;
mod held_messages;

pub use authority::ControlPeer;
pub use held_messages::{Answer, ApprovalRequest, HeldMessages};
