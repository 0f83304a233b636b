//! The messages that wait for an approver, and who may rule on them.

mod authority;
mod held_messages;

pub use authority::ControlPeer;
pub use held_messages::{Answer, ApprovalRequest, HeldMessages, hold_id};
