//! Answers what the worker asks about a listening server: who calls it, and what it would see.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use guard_host::{
    identity::{Client, Identity},
    messages::{Finding, Order, Query},
    sync::lock,
    wakeup::Wakeup,
};
use nix::unistd::Pid;
use rustix::{net, net::sockopt};

use super::{
    ServerTable, network,
    network::{Network, plain, slot_address},
};
use crate::{
    egress::Egress, phase::Phase, probes::Probes, scope::Scope, user_policies::UserPolicies,
    worker_link::WorkerLink,
};

/// How long one look at a caller, and at its user's own policy, serves for its next connections.
const CALLER_LIFETIME: Duration = Duration::from_secs(2);

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// A user and, if it is in scope, their process.
pub type Caller = (u32, Option<Pid>);

/// Names a listening server's callers, and connects the relay to it.
pub struct Callers {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub worker: &'static WorkerLink,
    pub phase: &'static Phase,
    pub sweep_wakeup: &'static Wakeup,
    pub servers: &'static Mutex<ServerTable>,
    pub egress: &'static Egress,
    pub user_policies: &'static UserPolicies,
}

impl Callers {
    pub fn answer_query(&self, server: u64, ticket: u64, query: Query) {
        // Nothing else tells that a listener has changed hands, or has left the scope.
        self.sweep_wakeup.wake();
        let (finding, socket) = self.find(server, query).unwrap_or((Finding::Nothing, None));
        let socket = socket.as_ref().map(AsFd::as_fd);
        self.worker
            .tell(&Order::Finding { ticket, finding }, socket.as_slice());
    }

    fn find(&self, id: u64, query: Query) -> Option<(Finding, Option<OwnedFd>)> {
        Some(match query {
            Query::Caller { from, to } => {
                let (network, _) = self.network_of(id, plain(to))?;
                let caller = self.caller(&network, plain(from), plain(to))?;
                (Finding::Caller(self.called_by(id, caller)?.into()), None)
            }
            Query::Connection(to) => {
                let failed = |error: &_| log::debug!("cannot connect to {to}: {error}");
                let socket = self.dial(id, plain(to)).inspect_err(failed).ok()?;
                (Finding::Connection, Some(socket))
            }
            Query::Origin { .. } => return None,
            Query::Fact(question) => {
                let target = lock(self.servers).all.get(&id)?.target.clone();
                let pid = (!target.has_exited()).then_some(target.pid)?;
                (Finding::Fact(self.egress.answer_about(pid, question)), None)
            }
        })
    }

    pub(super) fn caller(&self, net: &Network, from: SocketAddr, to: SocketAddr) -> Option<Caller> {
        let owner = net.owner(from, to)?;
        let seen = self.probes.sockets.callers.get(owner.inode);
        Some((owner.uid, seen.map(|seen| Pid::from_raw(seen.pid as i32))))
    }

    /// The server's identity as one caller's session has it. The worker has that user's policy.
    pub(super) fn called_by(&self, id: u64, (uid, pid): Caller) -> Option<Identity> {
        let key = (uid, pid.map_or(0, Pid::as_raw));
        let own = {
            let mut servers = lock(self.servers);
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
        self.user_policies.refresh_user(uid);
        if let Some(server) = lock(self.servers).all.get_mut(&id) {
            (server.callers).insert(key, (Instant::now(), identity.clone()));
        }
        Some(identity)
    }

    /// The network and slot in which a steered server listens on `address`, if it does.
    fn network_of(&self, id: u64, address: SocketAddr) -> Option<(Arc<Network>, u16)> {
        let servers = lock(self.servers);
        let server = servers.all.get(&id)?;
        let covers = |own: SocketAddr| {
            let is_any = own.ip().is_unspecified() && own.is_ipv4() == address.is_ipv4();
            own.port() == address.port() && (is_any || own.ip() == address.ip())
        };
        let way = (server.network.clone()?, server.relay.as_ref()?.slot.number);
        server.addresses().any(covers).then_some(way)
    }

    /// Connects to a server past the steering. The socket owns its source port while it is exempt.
    fn dial(&self, id: u64, to: SocketAddr) -> io::Result<OwnedFd> {
        let (network, slot) = self.network_of(id, to).ok_or(io::ErrorKind::NotFound)?;
        let socket = network.tcp_socket(network::family(to))?;
        // This fails unless the address is the host's own.
        net::bind(&socket, &SocketAddr::new(to.ip(), 0))?;
        let from = net::getsockname(&socket)?.try_into()?;
        if !self.phase.is_ready() {
            lock(self.servers).early_dials.insert(from);
        }
        let source = slot_address(from, slot);
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(DIAL_TIMEOUT))?;
        let sockets = &self.probes.sockets;
        let connected = (sockets.relayed.set(source, 1))
            .and_then(|()| sockets.dialling.set(source, 1))
            .and_then(|()| Ok(net::connect(&socket, &to)?));
        sockets.dialling.remove(source);
        connected.inspect_err(|_| sockets.relayed.remove(source))?;
        Ok(socket)
    }
}
