//! Which sessions belong on the relay, and which under the tap.

use std::collections::HashMap;

use guard_engine::{Mode, ProcessPolicy};
use guard_host::identity::Identity;
use nix::unistd::Pid;

use super::{Session, Sessions};

impl Sessions {
    /// Whether the policy has this server spliced, and not tapped.
    pub fn needs_relay(&self, policy: &ProcessPolicy, server: &Identity) -> bool {
        needs_relay(&self.lock(), policy, server)
    }

    /// The id and process of each session that `wanted` picks, given whether it needs the relay.
    pub fn sessions_under(
        &self,
        policy: &ProcessPolicy,
        wanted: impl Fn(&Session, bool) -> bool,
    ) -> Vec<(u64, Pid)> {
        let table = self.lock();
        let picked = (table.iter())
            .filter(|(_, session)| wanted(session, needs_relay(&table, policy, &session.identity)));
        picked.map(|(id, session)| (*id, session.pid())).collect()
    }
}

/// If a server or its wrapper is enforced, both are spliced. Only then can the worker join the
/// two sessions, and give the wrapper's the name and mode of the server.
fn needs_relay(table: &HashMap<u64, Session>, policy: &ProcessPolicy, server: &Identity) -> bool {
    let others = table.values().map(|session| &session.identity);
    let neighbours = others.filter(|other| other.may_feed(server) || server.may_feed(other));
    let mut chain = [server].into_iter().chain(neighbours);
    policy.uses_mode(Mode::Enforce) && chain.any(|link| link.mode_under(policy) == Mode::Enforce)
}
