//! Shares the kernel's tables of listeners out among users, and accounts for a port left unsteered.

use guard_engine::{Mode, OnFailure, ProcessPolicy, sanitised};
use guard_host::{identity::Identity, quota::Quota};
use rustix::process::Signal;

use super::{Listeners, Server, ServerTable};
use crate::target::Target;

pub const NO_ROOM: &str = "its user, or the host, has too many listening servers";

impl Listeners {
    /// Whether the tables can take one more listener of `quota_uid`'s.
    ///
    /// If it `is_needed`, idle listeners of what is no known server give way. Their traffic brings
    /// them back.
    pub(super) fn make_room(
        &self,
        servers: &mut ServerTable,
        quota_uid: u32,
        is_needed: bool,
    ) -> bool {
        loop {
            let (mut mine, mut total) = (1, 1);
            for server in servers.all.values() {
                mine += server.listeners.len() * usize::from(server.quota_uid == quota_uid);
                total += server.listeners.len();
            }
            let fits = Quota::LISTENERS.admits(mine, total);
            if fits || !is_needed {
                return fits;
            }
            let may_take_from_others = Quota::LISTENERS.admits(mine, 0);
            let is_spare = |(id, it): &(&u64, &mut Server)| {
                !it.is_known
                    && !it.listeners.is_empty()
                    && (may_take_from_others || it.quota_uid == quota_uid)
                    && !servers.watched.values().any(|it| it.server == **id)
            };
            let spare = servers.all.iter_mut().filter(is_spare);
            let Some((_, evicted)) = spare.max_by_key(|(_, it)| it.quota_uid == quota_uid) else {
                return false;
            };
            for listener in evicted.listeners.drain(..) {
                self.probes
                    .sockets
                    .listening
                    .remove(listener.socket_ref.inode);
                self.probes
                    .sockets
                    .listeners
                    .remove(listener.socket_ref.inode);
            }
            self.sweep_wakeup.wake();
        }
    }

    /// Puts on record that a server is not guarded as the policy says, and applies `on_failure`.
    pub(super) fn note_unguarded(
        &self,
        policy: &ProcessPolicy,
        target: &Target,
        identity: &Identity,
        cause: &str,
    ) {
        if identity.mode_under(policy) == Mode::Observe {
            return;
        }
        // Any caller can make a proxy, or a server that echoes, seem to serve MCP.
        let is_sure = identity.name_under(policy).is_program || identity.sounds_like_a_server();
        let kill = is_sure && policy.on_failure() == OnFailure::Kill;
        let cause = format!(
            "{cause}; {}",
            if kill { "killing it" } else { "it goes on" }
        );
        log::warn!(
            "{} (process {}): {cause}",
            sanitised(&identity.program),
            target.pid
        );
        self.worker.tell_unconfined(identity, cause);
        if kill {
            target.signal(Signal::KILL);
        }
    }
}
