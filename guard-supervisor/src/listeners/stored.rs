//! Listening servers in the store. Their callers queue at the relay's listener in an outage.

use std::{os::fd::AsFd, sync::Arc};

use guard_host::{
    identity::{Identity, subordinate},
    sync::lock,
    sys,
};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Held, Listeners, Server, Servers, discovery, network::Network};
use crate::{
    store,
    store::{Parcel, Record},
    target::{Birth, Target},
};

/// With it goes the relay's listener, if it has one.
#[derive(Serialize, Deserialize)]
pub struct KeptServer {
    process: Birth,
    identity: Identity,
    is_recognised: bool,
    /// The process, descriptor and inode of each.
    listeners: Vec<(i32, i32, u64)>,
}

/// With it goes the link of a steering program.
#[derive(Serialize, Deserialize)]
pub struct KeptLane {}

impl Record for KeptServer {
    const KIND: &str = "listening server";
}

impl Record for KeptLane {
    const KIND: &str = "steering program";
}

impl Listeners {
    pub(super) fn keep_server(&self, id: u64, server: &Server) {
        let held = server.listeners.iter().map(|it| it.held);
        let record = KeptServer {
            process: server.target.birth(),
            identity: server.identity.clone(),
            is_recognised: server.is_recognised,
            listeners: held
                .map(|it| (it.pid.as_raw(), it.descriptor, it.inode))
                .collect(),
        };
        let relay = server.relay.as_ref().map(|it| ("relay", &it.socket));
        self.store.put(id, &record, store::contents(relay));
    }

    /// Puts the policy in force for listening servers, and returns the ids of those that were kept.
    pub fn restore_servers(&self) -> Vec<u64> {
        let policy = self.policy.get();
        let kept = self.store.all::<KeptServer>();
        let payers = Vec::from_iter(
            kept.iter()
                .map(|it| subordinate::payer(it.record.identity.uid)),
        );
        // Held until the old lanes have gone, which would steer the relay's own connections.
        let mut locked = lock(self.servers);
        let servers = &mut *locked;
        servers.policy = Some(policy);
        let old_lanes = self.store.all::<KeptLane>();
        for (kept, payer) in kept.into_iter().zip(payers) {
            let id = kept.id;
            if let Err(error) = self.restore_server(servers, kept, payer) {
                log::warn!("cannot go on steering a server: {error:#}");
            }
            if !servers.all.contains_key(&id) {
                self.store.remove::<KeptServer>(id);
            }
        }
        self.steering.install_routes(servers);
        for lane in old_lanes {
            for link in lane.contents.values() {
                // It fails only for a namespace that has gone.
                let _ = sys::bpf::detach(link.as_fd());
            }
            self.store.remove::<KeptLane>(lane.id);
        }
        let ids = Vec::from_iter(servers.all.keys().copied());
        drop(locked);
        ids.iter().for_each(|id| self.ward_if_known(*id));
        ids
    }

    fn restore_server(
        &self,
        servers: &mut Servers,
        kept: Parcel<KeptServer>,
        payer: u32,
    ) -> anyhow::Result<()> {
        let Parcel {
            id,
            record,
            mut contents,
        } = kept;
        let mut server = Server::new(record.process.find_or_gone()?, record.identity, payer, None);
        server.is_recognised = record.is_recognised;
        for (pid, descriptor, inode) in record.listeners {
            let held = self.holder(Held {
                pid: Pid::from_raw(pid),
                descriptor,
                inode,
            });
            let found = held.and_then(
                |Held {
                     pid, descriptor, ..
                 }| {
                    let socket = discovery::copy_of(&Target::bare(pid).ok()?, descriptor).ok()?;
                    Some((discovery::describe(pid, descriptor, &socket).ok()?, socket))
                },
            );
            let Some((listener, socket)) = found.filter(|(it, _)| it.held.inode == inode) else {
                continue;
            };
            if !listener.addresses.is_empty() {
                self.follow_listener(inode, &socket)?;
                server.network = Some(Arc::new(Network::of(&socket)?));
            }
            server.listeners.push(listener);
        }
        if server.listeners.is_empty() {
            return Ok(());
        }
        if let (Some(socket), Some(network)) = (contents.remove("relay"), &server.network) {
            let relay = self
                .steering
                .relay_on(socket, network, payer, &mut servers.lanes)?;
            self.hand_over_relay(id, &relay);
            server.relay = Some(relay);
        }
        servers.all.insert(id, server);
        self.reconsider(servers, id);
        Ok(())
    }
}
