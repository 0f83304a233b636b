//! The servers in scope that listen on a socket: which are steered, and which connections are tapped.

mod callers;
mod discovery;
mod diversion;
mod network;
mod room;
mod steering;
mod stored;
mod table;
mod watching;

use std::{
    collections::HashMap,
    os::fd::AsFd,
    sync::{Arc, Mutex, MutexGuard},
};

pub use callers::Callers;
pub use diversion::Diverter;
use guard_common::Interest;
use guard_engine::{Mode, ProcessPolicy};
use guard_host::{identity::Identity, messages::Order, sync::lock, wakeup::Wakeup};
pub use network::{Network, family};
pub use steering::Steering;
use steering::{NetnsSlots, RelayListener};
pub use table::ServerTable;
use table::{Listener, Server, SocketRef, TappedConnection};
pub use watching::SocketWatcher;

use crate::{
    egress::Egress,
    failure::Failures,
    jobs::{Jobs, Owner},
    policy::PolicyInForce,
    probes::Probes,
    scope::Scope,
    store::Store,
    tap_ring::TapRing,
    target::Target,
    worker_link::WorkerLink,
};

/// Decides for each listening server whether it is steered, tapped or left alone.
pub struct Listeners {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub store: &'static Store,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub sweep_wakeup: &'static Wakeup,
    pub servers: &'static Mutex<ServerTable>,
    pub egress: &'static Egress,
    pub tap_ring: &'static TapRing,
    pub failures: &'static Failures,
    pub steering: &'static Steering,
    pub diverter: &'static Diverter,
}

impl Listeners {
    /// With no policy, nothing is steered any more.
    pub fn reconsider_servers(&'static self, policy: Option<Arc<ProcessPolicy>>) {
        let mut servers = lock(self.servers);
        servers.policy = policy;
        let ids = Vec::from_iter(servers.all.keys().copied());
        ids.iter().for_each(|id| self.reconsider(&mut servers, *id));
        self.steering.install_routes(&mut servers);
        drop(servers);
        self.diverter.divert_connections();
        ids.iter().for_each(|id| self.confine_if_known(*id));
    }

    /// It may have to read the server's files, so `servers` is not locked meanwhile.
    fn confine_if_known(&self, id: u64) {
        let servers = lock(self.servers);
        let is_due =
            |it: &&Server| it.is_known && servers.policy.is_some() && !it.target.has_exited();
        let identity = servers
            .all
            .get(&id)
            .filter(is_due)
            .map(|it| it.identity.clone());
        drop(servers);
        identity.inspect(|it| self.egress.confine_recognised(it));
    }

    /// Brings the tap and the relay in line with what is known of a server. Routes come next, and
    /// then [`Self::confine_if_known`].
    fn reconsider(&self, servers: &mut ServerTable, id: u64) {
        let Some(server) = servers.all.get_mut(&id) else {
            return;
        };
        self.sweep_wakeup.wake();
        let policy = servers.policy.as_deref();
        let is_named = policy.is_some_and(|it| server.identity.name_under(it).is_program);
        server.is_known = is_named || server.is_recognised;
        // Each caller has the mode of their own roles, which the worker applies.
        let enforced = policy.filter(|policy| {
            server.is_known && policy.may_enforce(&server.identity.name_under(policy).name)
        });
        if let Some(policy) = enforced {
            self.prepare_relay(policy, id, server, &mut servers.slots);
        } else if server.is_steered {
            self.worker.tell(&Order::Retire { server: id }, &[]);
        }
        server.is_steered = enforced.is_some() && server.relay.is_some();
        if server.is_known || server.relay.is_some() {
            self.store_server(id, server);
        }
        let known = guard_common::Listener {
            interest: match policy {
                None => Interest::NONE,
                Some(_) if server.is_known => Interest::ALL,
                Some(_) if self.probes.is_named_only => Interest::NONE,
                Some(_) => Interest::IF_MARKED,
            },
            slot: server.relay.as_ref().map_or(0, |it| it.slot.number.into()),
        };
        for listener in &server.listeners {
            if let Err(error) = self
                .probes
                .sockets
                .listeners
                .set(listener.socket_ref.inode, known)
            {
                log::warn!("too many sockets listen to follow them all: {error}");
            }
        }
    }

    pub fn on_serves_mcp(&'static self, id: u64) {
        let mut servers = lock(self.servers);
        let Some(server) = servers.all.get_mut(&id).filter(|it| !it.is_recognised) else {
            return;
        };
        server.is_recognised = true;
        if server.is_known {
            return;
        }
        let (target, mut identity) = (server.target.clone(), server.identity.clone());
        self.reconsider(&mut servers, id);
        self.steering.install_routes(&mut servers);
        drop(servers);
        self.diverter.divert_connections();
        let policy = self.policy.get();
        if identity.lookup_failure_under(&policy).is_some() {
            identity = self.examine_again(id, &target).unwrap_or(identity);
        }
        if let Some(failure) = identity.lookup_failure_under(&policy) {
            let cause =
                format!("its package is not known, so its own rules may not apply: {failure}");
            self.note_unguarded(&policy, &target, &identity, &cause);
        }
        self.confine_if_known(id);
        // Any caller can make a proxy, or a server that echoes, seem to serve MCP.
        let is_sure = identity.sounds_like_a_server() || identity.name_under(&policy).is_program;
        self.refuse_if_denied(&target, &identity, is_sure);
        self.tap_ring.fit_tap_ring();
    }

    fn examine_again(&self, id: u64, target: &Target) -> Option<Identity> {
        let identity = self.examine_listener(target).ok()?;
        let mut servers = lock(self.servers);
        let server = servers.all.get_mut(&id)?;
        (server.identity, server.callers) = (identity.clone(), HashMap::new());
        self.store_server(id, server);
        Some(identity)
    }

    /// Its own threads do what a server's files or processes may delay.
    pub fn owner_of_server(&self, id: u64) -> Owner {
        let uid = lock(self.servers).all.get(&id).map(|it| it.identity.uid);
        uid.map_or(Owner::Agent, Owner::Processes)
    }

    fn refuse_if_denied(&self, target: &Target, identity: &Identity, is_sure: bool) {
        let policy = self.policy.get();
        let name = identity.name_under(&policy).name;
        if identity.is_denied(&policy, &name) {
            let kill = is_sure && identity.mode_as(&policy, &name) == Mode::Enforce;
            if kill {
                target.signal(rustix::process::Signal::KILL);
            }
            self.failures.record_denied_launch(identity, kill);
        }
    }

    /// Gives a new worker the relays' listeners. Tapped connections start afresh.
    pub fn hand_over_servers(&self, servers: &mut ServerTable) {
        for (id, server) in &servers.all {
            (server.relay.iter()).for_each(|relay| self.hand_over_relay(*id, relay));
        }
        servers.end_watches(self.probes, self.worker, |_| true);
    }

    pub fn stop_watching(&self) {
        lock(self.servers).end_watches(self.probes, self.worker, |_| true);
    }

    pub fn lock(&self) -> MutexGuard<'_, ServerTable> {
        lock(self.servers)
    }

    fn prepare_relay(
        &self,
        policy: &ProcessPolicy,
        id: u64,
        server: &mut Server,
        slots: &mut NetnsSlots,
    ) {
        let Some(network) = server.network.as_ref().filter(|_| server.relay.is_none()) else {
            return;
        };
        match self.steering.open_relay(network, server.quota_uid, slots) {
            Ok(relay) => {
                self.hand_over_relay(id, &relay);
                (server.relay, server.obstacle) = (Some(relay), None);
            }
            Err(error) => {
                if server.obstacle.is_none() {
                    let cause = format!("its port could not be steered: {error:#}");
                    self.note_unguarded(policy, &server.target, &server.identity, &cause);
                }
                server.obstacle = Some(format!("its port could not be steered: {error}"));
            }
        }
    }

    fn hand_over_relay(&self, server: u64, relay: &RelayListener) {
        let order = Order::Steer { server };
        self.worker.tell(&order, &[relay.socket.as_fd()]);
    }
}
