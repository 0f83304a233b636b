//! Messages that wait for an approver.

mod approval;
mod authority;
mod desk;
mod hold;
mod queries;

use authority::Caller;
pub use desk::Desk;
pub use hold::{Due, Hold, SavedHold};
pub use queries::answer;
