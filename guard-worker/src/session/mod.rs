//! What the relay and the tap share: one way to judge a frame, and one record of the result.

mod async_driver;
mod chain;
mod driver;
mod egress;
mod inventory;
mod launch;
mod moment;
mod policies;
mod rate_log;
mod recorder;
mod reload;
mod snapshot;
mod sniffing;
mod state;

pub use async_driver::{AsyncDriver, Dispatch, PendingRuling, Resolver};
pub use driver::{
    EngineLost, Hold, HoldEvent, Inspection, Judged, Outcome, SavedDriver, SavedHold, SessionDriver,
};
pub use egress::EgressEvents;
pub use inventory::{Inventory, SessionInfo};
pub use launch::{Inherits, denies_launch, file_grants, refuse_launch, spawn_confined};
pub use moment::Moment;
pub use recorder::new_session_id;
pub use reload::{apply_host_policy, apply_user_policy, follow_policy, record_policy_load};
pub use sniffing::{Expect, Piece, SniffingFramer};
pub use state::SharedState;
