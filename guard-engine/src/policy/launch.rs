//! What a client is told of a server that `launch: deny` keeps from starting.

use crate::cause::LAUNCH_DENY;
use crate::mcp::refusal::Refusal;
use crate::sanitise::sanitised;

impl Refusal {
    /// For a server under `launch: deny`.
    pub fn of_launch(server: &str) -> Self {
        let action = format!("did not let the server {} start", sanitised(server));
        Self::of_cause(LAUNCH_DENY, &action, "Nothing was run.")
    }
}
