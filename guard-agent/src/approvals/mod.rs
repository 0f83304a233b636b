//! Messages that wait for an approver.

mod authority;
mod desk;
mod queries;
mod waiting;

use authority::Caller;
pub use desk::Desk;
pub use queries::answer;
pub use waiting::{Due, Waiting};
