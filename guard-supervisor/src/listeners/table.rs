//! What is known of the listening servers, their sockets and their tapped connections.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    sync::Arc,
    time::Instant,
};

use guard_common::SlotAddress;
use guard_engine::ProcessPolicy;
use guard_host::{identity::Identity, messages::Order};
use nix::unistd::Pid;

use super::{
    diversion,
    network::Network,
    steering::{NetnsSlots, RelayListener},
};
use crate::{probes::Probes, target::Target, worker_link::WorkerLink};

/// A socket as one process holds it. A copy here would keep it open.
#[derive(Clone, Copy)]
pub(super) struct SocketRef {
    pub(super) pid: Pid,
    pub(super) descriptor: i32,
    pub(super) inode: u64,
}

impl SocketRef {
    pub(super) fn is_open(self) -> bool {
        let link = std::fs::read_link(format!("/proc/{}/fd/{}", self.pid, self.descriptor));
        link.is_ok_and(|link| link.as_os_str() == format!("socket:[{}]", self.inode).as_str())
    }
}

/// One listening socket of a server.
pub(super) struct Listener {
    pub(super) socket_ref: SocketRef,
    /// None for a Unix socket, and two for one that takes both IPv4 and IPv6.
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) is_bound_to_device: bool,
}

/// One program's listeners on one port.
pub(super) struct Server {
    pub(super) target: Target,
    pub(super) identity: Identity,
    /// Whose quota of the kernel's tables it takes.
    pub(super) quota_uid: u32,
    pub(super) network: Option<Arc<Network>>,
    pub(super) listeners: Vec<Listener>,
    /// The policy names it, or its traffic has shown it to serve MCP.
    pub(super) is_known: bool,
    pub(super) is_recognised: bool,
    pub(super) has_been_watched: bool,
    /// Made when it is first steered, and kept for the connections that are on their way.
    pub(super) relay: Option<RelayListener>,
    pub(super) is_steered: bool,
    /// Why it could not be steered.
    pub(super) obstacle: Option<String>,
    /// Its recent callers, by user and process.
    pub(super) callers: HashMap<(u32, i32), (Instant, Identity)>,
    pub(super) users: HashSet<u32>,
}

impl Server {
    pub(super) fn new(
        target: Target,
        identity: Identity,
        quota_uid: u32,
        network: Option<Network>,
    ) -> Self {
        Self {
            target,
            identity,
            quota_uid,
            network: network.map(Arc::new),
            listeners: Vec::new(),
            is_known: false,
            is_recognised: false,
            has_been_watched: false,
            relay: None,
            is_steered: false,
            obstacle: None,
            callers: Default::default(),
            users: Default::default(),
        }
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        (self.listeners.iter()).flat_map(|it| it.addresses.iter().copied())
    }
}

/// A connection that the tap copies.
pub(super) struct TappedConnection {
    pub(super) socket_ref: SocketRef,
    pub(super) stream: u64,
    pub(super) server: u64,
    pub(super) is_unix: bool,
    pub(super) diversion: diversion::Diversion,
}

/// Every listening server in scope, with what the kernel has been told of them.
#[derive(Default)]
pub struct ServerTable {
    /// `None` until the agent has started, and once it is leaving.
    pub(super) policy: Option<Arc<ProcessPolicy>>,
    pub(super) all: HashMap<u64, Server>,
    /// By inode.
    pub(super) watched: HashMap<u64, TappedConnection>,
    pub(super) slots: NetnsSlots,
    pub(super) routes: HashSet<SlotAddress>,
    /// The sources of the relay's connections during start-up, which the adoption of a server's
    /// sockets must not take for callers'.
    pub(super) early_dials: HashSet<std::net::SocketAddr>,
}

impl ServerTable {
    pub(super) fn with_listener(&self, inode: u64) -> Option<u64> {
        let has_it = |server: &Server| {
            server
                .listeners
                .iter()
                .any(|it| it.socket_ref.inode == inode)
        };
        (self.all.iter()).find_map(|(id, server)| has_it(server).then_some(*id))
    }

    pub fn users(&self) -> HashSet<u32> {
        self.all
            .values()
            .flat_map(|it| &it.users)
            .copied()
            .collect()
    }

    pub fn known(&self) -> Vec<(u64, Identity)> {
        let known = self.all.iter().filter(|(_, it)| it.is_known);
        known.map(|(id, it)| (*id, it.identity.clone())).collect()
    }

    pub fn needs_full_ring(&self) -> bool {
        (self.all.values()).any(|it| it.is_known && it.has_been_watched)
    }

    /// Stops tapping the connections that `is_over` picks.
    pub(super) fn end_watches(
        &mut self,
        probes: &Probes,
        worker: &WorkerLink,
        is_over: impl Fn(SocketRef) -> bool,
    ) {
        for (inode, watched) in self.watched.extract_if(|_, it| is_over(it.socket_ref)) {
            let session = watched.stream;
            probes.sockets.stop_copying(inode, session);
            worker.tell(&Order::Forget { session }, &[]);
        }
    }
}
