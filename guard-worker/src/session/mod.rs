//! What every transport shares: one way to judge a frame, and one record of the result.

mod async_driver;
mod chain;
mod driver;
mod egress;
mod egress_window;
mod inventory;
mod launch;
mod moment;
mod policies;
mod rate_log;
mod recorder;
mod refused_files;
mod reload;
mod remote;
mod snapshot;
mod sniffing;
mod state;

pub use async_driver::{AsyncDriver, Dispatch, PendingRuling, Resolver};
pub(crate) use driver::{Attempt, Hold, HoldEvent, Inspection, Judged, SavedDriver, SavedHold};
pub use driver::{EngineLost, SessionDriver};
pub(crate) use egress::EgressEvents;
pub use inventory::SessionInfo;
pub(crate) use launch::file_grants;
pub use launch::{Inherits, denies_launch, refuse_launch, spawn_confined};
pub(crate) use moment::Moment;
pub use recorder::new_session_id;
pub(crate) use reload::{apply_host_policy, apply_user_policy};
pub use reload::{follow_policy, record_policy_load};
pub(crate) use remote::{
    UNTRUSTED_RULE, list_missed_remote, record_denied_remote, record_remote_refusal,
};
pub(crate) use sniffing::{Expect, Piece, SniffingFramer};
pub use state::SharedState;
