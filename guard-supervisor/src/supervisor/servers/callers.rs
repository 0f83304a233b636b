//! Answers what the worker asks about a listening server: who calls it, and what it would see.

use std::{
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use guard_host::{
    identity::{Client, Identity},
    messages::{Finding, Order, Query},
    sync::lock,
};
use nix::unistd::Pid;

use super::{
    Supervisor,
    network::{Network, plain},
};

/// How long one look at a caller, and at its user's own policy, serves for its next connections.
const CALLER_LIFETIME: Duration = Duration::from_secs(2);

/// A user and, if it is in scope, their process.
pub type Caller = (u32, Option<Pid>);

impl Supervisor {
    pub(in crate::supervisor) fn answer_query(&self, server: u64, ticket: u64, query: Query) {
        // Nothing else tells that a listener has changed hands, or has left the scope.
        self.sweep_bell.ring();
        let (finding, socket) = self.find(server, query).unwrap_or((Finding::Nothing, None));
        let socket = socket.as_ref().map(AsFd::as_fd);
        (self.worker).tell(&Order::Finding { ticket, finding }, socket.as_slice());
    }

    fn find(&self, id: u64, query: Query) -> Option<(Finding, Option<OwnedFd>)> {
        Some(match query {
            Query::Caller { from, to } => {
                let (network, _) = self.way_to(id, plain(to))?;
                let caller = self.caller(&network, plain(from), plain(to))?;
                (Finding::Caller(self.called_by(id, caller)?.into()), None)
            }
            Query::Connection(to) => {
                let failed = |error: &_| log::debug!("cannot connect to {to}: {error}");
                let socket = self.dial(id, plain(to)).inspect_err(failed).ok()?;
                (Finding::Connection, Some(socket))
            }
            Query::Fact(question) => {
                let target = lock(&self.servers).all.get(&id)?.target.clone();
                let pid = (!target.has_exited()).then_some(target.pid)?;
                (Finding::Fact(self.answer_about(pid, question)), None)
            }
        })
    }

    pub(super) fn caller(&self, net: &Network, from: SocketAddr, to: SocketAddr) -> Option<Caller> {
        let owner = net.owner(from, to)?;
        let pid = self.probes.sockets.callers.get(owner.inode);
        Some((owner.uid, pid.map(|pid| Pid::from_raw(pid as i32))))
    }

    /// The server's identity as one caller's session has it. The worker has that user's policy.
    pub(super) fn called_by(&self, id: u64, (uid, pid): Caller) -> Option<Identity> {
        let key = (uid, pid.map_or(0, Pid::as_raw));
        let own = {
            let mut servers = lock(&self.servers);
            let server = servers.all.get_mut(&id)?;
            (server.callers).retain(|_, (since, _)| since.elapsed() < CALLER_LIFETIME);
            if let Some((_, identity)) = server.callers.get(&key) {
                return Some(identity.clone());
            }
            server.users.insert(uid);
            server.identity.clone()
        };
        let client = match pid.filter(|pid| self.scope.contains(*pid)) {
            Some(pid) => Client::of(pid),
            None => Client::outside_the_scope(Pid::from_raw(0)),
        };
        let identity = own.called_by(uid, client);
        self.refresh_user(uid);
        if let Some(server) = lock(&self.servers).all.get_mut(&id) {
            (server.callers).insert(key, (Instant::now(), identity.clone()));
        }
        Some(identity)
    }
}
