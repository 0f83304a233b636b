//! The servers in scope that listen on a socket: which are steered, and which connections are tapped.

mod callers;
mod discovery;
mod diversion;
mod kept;
mod network;
mod room;
mod steering;
mod watching;

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    sync::Arc,
    time::Instant,
};

use guard_common::{Interest, Place};
use guard_engine::{Launch, Mode, Policy};
use guard_host::{identity::Identity, messages::Order, sync::lock};
use network::Network;
use nix::unistd::Pid;
use steering::{Lanes, Relay};

use super::{Supervisor, jobs::Owner, target::Target};

/// A socket as one process holds it. A copy here would keep it open.
#[derive(Clone, Copy)]
struct Held {
    pid: Pid,
    descriptor: i32,
    inode: u64,
}

impl Held {
    fn is_open(self) -> bool {
        let link = std::fs::read_link(format!("/proc/{}/fd/{}", self.pid, self.descriptor));
        link.is_ok_and(|link| link.as_os_str() == format!("socket:[{}]", self.inode).as_str())
    }
}

struct Listener {
    held: Held,
    /// None for a Unix socket, and two for one that takes both IPv4 and IPv6.
    addresses: Vec<SocketAddr>,
    is_bound_to_device: bool,
}

/// One program's listeners on one port.
struct Server {
    target: Target,
    identity: Identity,
    /// Whose share of the kernel's tables it takes.
    payer: u32,
    network: Option<Arc<Network>>,
    listeners: Vec<Listener>,
    /// The policy names it, or its traffic has shown it to serve MCP.
    is_known: bool,
    is_recognised: bool,
    has_been_watched: bool,
    /// Made when it is first steered, and kept for the connections that are on their way.
    relay: Option<Relay>,
    is_steered: bool,
    /// Why it could not be steered.
    obstacle: Option<String>,
    /// Its recent callers, by user and process.
    callers: HashMap<(u32, i32), (Instant, Identity)>,
    users: HashSet<u32>,
}

impl Server {
    fn new(target: Target, identity: Identity, payer: u32, network: Option<Network>) -> Self {
        Self {
            target,
            identity,
            payer,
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

    fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        (self.listeners.iter()).flat_map(|it| it.addresses.iter().copied())
    }
}

/// A connection that the tap copies.
struct Watched {
    held: Held,
    stream: u64,
    server: u64,
    is_unix: bool,
    diversion: diversion::Diversion,
}

#[derive(Default)]
pub struct Servers {
    /// `None` until the agent has started, and once it is leaving.
    policy: Option<Arc<Policy>>,
    all: HashMap<u64, Server>,
    /// By inode.
    watched: HashMap<u64, Watched>,
    lanes: Lanes,
    routes: HashSet<Place>,
    /// The sources of the relay's connections during start-up, which the adoption of a server's
    /// sockets must not take for callers'.
    early_dials: HashSet<std::net::SocketAddr>,
}

impl Servers {
    fn with_listener(&self, inode: u64) -> Option<u64> {
        let has_it = |server: &Server| server.listeners.iter().any(|it| it.held.inode == inode);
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
}

impl Supervisor {
    /// With no policy, nothing is steered any more.
    pub(super) fn reconsider_servers(self: &Arc<Self>, policy: Option<Arc<Policy>>) {
        let mut servers = lock(&self.servers);
        servers.policy = policy;
        let ids = Vec::from_iter(servers.all.keys().copied());
        ids.iter().for_each(|id| self.reconsider(&mut servers, *id));
        self.install_routes(&mut servers);
        drop(servers);
        self.divert_connections();
        ids.iter().for_each(|id| self.ward_if_known(*id));
    }

    /// It may have to read the server's files, so `servers` is not locked meanwhile.
    fn ward_if_known(&self, id: u64) {
        let servers = lock(&self.servers);
        let is_due =
            |it: &&Server| it.is_known && servers.policy.is_some() && !it.target.has_exited();
        let identity = servers
            .all
            .get(&id)
            .filter(is_due)
            .map(|it| it.identity.clone());
        drop(servers);
        identity.inspect(|it| self.ward_recognised(it));
    }

    /// Brings the tap and the relay in line with what is known of a server. Routes come next, and
    /// then [`Self::ward_if_known`].
    fn reconsider(&self, servers: &mut Servers, id: u64) {
        let Some(server) = servers.all.get_mut(&id) else {
            return;
        };
        self.sweep_bell.ring();
        let policy = servers.policy.as_deref();
        let is_named = policy.is_some_and(|it| server.identity.name_under(it).is_program);
        server.is_known = is_named || server.is_recognised;
        let enforced = policy.filter(|it| server.is_known && it.mode() == Mode::Enforce);
        if let Some(policy) = enforced {
            self.prepare_relay(policy, id, server, &mut servers.lanes);
        } else if server.is_steered {
            self.worker.tell(&Order::Retire { server: id }, &[]);
        }
        server.is_steered = enforced.is_some() && server.relay.is_some();
        if server.is_known || server.relay.is_some() {
            self.keep_server(id, server);
        }
        let known = guard_common::Listener {
            interest: match policy {
                None => Interest::NONE,
                Some(_) if server.is_known => Interest::ALL,
                Some(_) if self.probes.is_named_only => Interest::NONE,
                Some(_) => Interest::IF_MARKED,
            },
            lane: server.relay.as_ref().map_or(0, |it| it.lane.number.into()),
        };
        for listener in &server.listeners {
            if let Err(error) = self
                .probes
                .sockets
                .listeners
                .set(listener.held.inode, known)
            {
                log::warn!("too many sockets listen to follow them all: {error}");
            }
        }
    }

    pub(super) fn on_serves_mcp(self: &Arc<Self>, id: u64) {
        let mut servers = lock(&self.servers);
        let Some(server) = servers.all.get_mut(&id).filter(|it| !it.is_recognised) else {
            return;
        };
        server.is_recognised = true;
        if server.is_known {
            return;
        }
        let (target, mut identity) = (server.target.clone(), server.identity.clone());
        self.reconsider(&mut servers, id);
        self.install_routes(&mut servers);
        drop(servers);
        self.divert_connections();
        let policy = self.current_policy();
        if identity.lookup_failure_under(&policy).is_some() {
            identity = self.examine_again(id, &target).unwrap_or(identity);
        }
        if let Some(failure) = identity.lookup_failure_under(&policy) {
            let cause =
                format!("its package is not known, so its own rules may not apply: {failure}");
            self.note_unguarded(&policy, &target, &identity, &cause);
        }
        self.ward_if_known(id);
        // Any caller can make a proxy, or a server that echoes, seem to serve MCP.
        let is_sure = identity.sounds_like_a_server() || identity.name_under(&policy).is_program;
        self.refuse_if_denied(&target, &identity, is_sure);
        self.fit_tap_ring();
    }

    fn examine_again(&self, id: u64, target: &Target) -> Option<Identity> {
        let identity = self.examine_listener(target).ok()?;
        let mut servers = lock(&self.servers);
        let server = servers.all.get_mut(&id)?;
        (server.identity, server.callers) = (identity.clone(), HashMap::new());
        self.keep_server(id, server);
        Some(identity)
    }

    /// Its own threads do what a server's files or processes may delay.
    pub(super) fn owner_of_server(&self, id: u64) -> Owner {
        let uid = lock(&self.servers).all.get(&id).map(|it| it.identity.uid);
        uid.map_or(Owner::Agent, Owner::Processes)
    }

    fn refuse_if_denied(&self, target: &Target, identity: &Identity, is_sure: bool) {
        let policy = self.current_policy();
        if policy.launch(&identity.name_under(&policy).name) == Launch::Deny {
            self.refuse(target, identity, is_sure && policy.mode() == Mode::Enforce);
        }
    }

    /// Gives a new worker the relays' listeners. Tapped connections start afresh.
    pub(super) fn hand_over_servers(&self, servers: &mut Servers) {
        for (id, server) in &servers.all {
            (server.relay.iter()).for_each(|relay| self.hand_over_relay(*id, relay));
        }
        self.end_watches(servers, |_| true);
    }
}
