//! Listening servers in the store. Their callers queue at the relay's listener in an outage.

use std::{os::fd::AsFd, sync::Arc};

use guard_host::{
    identity::{Identity, subordinate},
    sync::lock,
    sys,
};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Listeners, Server, ServerTable, SocketRef, discovery, network::Network};
use crate::{
    store,
    store::{Record, StoreEntry},
    target::{ProcessKey, Target},
};

/// A listening server, as the next supervisor gets it. The relay's listener is stored with it.
#[derive(Serialize, Deserialize)]
pub struct StoredServer {
    process: ProcessKey,
    identity: Identity,
    is_recognised: bool,
    /// The process, descriptor and inode of each.
    listeners: Vec<(i32, i32, u64)>,
}

/// Stored with the link of one steering program.
#[derive(Serialize, Deserialize)]
pub struct StoredSlot {}

impl Record for StoredServer {
    const KIND: &str = "listening server";
}

impl Record for StoredSlot {
    const KIND: &str = "steering program";
}

impl Listeners {
    pub(super) fn store_server(&self, id: u64, server: &Server) {
        let socket_ref = server.listeners.iter().map(|it| it.socket_ref);
        let record = StoredServer {
            process: server.target.key(),
            identity: server.identity.clone(),
            is_recognised: server.is_recognised,
            listeners: socket_ref
                .map(|it| (it.pid.as_raw(), it.descriptor, it.inode))
                .collect(),
        };
        let relay = server.relay.as_ref().map(|it| ("relay", &it.socket));
        self.store.put(id, &record, store::contents(relay));
    }

    /// Puts the policy in force for listening servers, and returns the ids of those that were kept.
    pub fn restore_servers(&self) -> Vec<u64> {
        let policy = self.policy.get();
        let stored = self.store.all::<StoredServer>();
        let quota_uids = Vec::from_iter(
            stored
                .iter()
                .map(|it| subordinate::quota_uid(it.record.identity.uid)),
        );
        // Held until the old slots have gone, which would steer the relay's own connections.
        let mut locked = lock(self.servers);
        let servers = &mut *locked;
        servers.policy = Some(policy);
        let old_slots = self.store.all::<StoredSlot>();
        for (stored, quota_uid) in stored.into_iter().zip(quota_uids) {
            let id = stored.id;
            if let Err(error) = self.restore_server(servers, stored, quota_uid) {
                log::warn!("cannot go on steering a server: {error:#}");
            }
            if !servers.all.contains_key(&id) {
                self.store.remove::<StoredServer>(id);
            }
        }
        self.steering.install_routes(servers);
        for slot in old_slots {
            for link in slot.contents.values() {
                // It fails only for a namespace that has gone.
                let _ = sys::bpf::detach(link.as_fd());
            }
            self.store.remove::<StoredSlot>(slot.id);
        }
        let ids = Vec::from_iter(servers.all.keys().copied());
        drop(locked);
        ids.iter().for_each(|id| self.confine_if_known(*id));
        ids
    }

    fn restore_server(
        &self,
        servers: &mut ServerTable,
        stored: StoreEntry<StoredServer>,
        quota_uid: u32,
    ) -> anyhow::Result<()> {
        let StoreEntry {
            id,
            record,
            mut contents,
        } = stored;
        let mut server = Server::new(
            record.process.find_or_gone()?,
            record.identity,
            quota_uid,
            None,
        );
        server.is_recognised = record.is_recognised;
        for (pid, descriptor, inode) in record.listeners {
            let socket_ref = self.holder(SocketRef {
                pid: Pid::from_raw(pid),
                descriptor,
                inode,
            });
            let found = socket_ref.and_then(
                |SocketRef {
                     pid, descriptor, ..
                 }| {
                    let socket = discovery::copy_of(&Target::bare(pid).ok()?, descriptor).ok()?;
                    Some((discovery::describe(pid, descriptor, &socket).ok()?, socket))
                },
            );
            let Some((listener, socket)) = found.filter(|(it, _)| it.socket_ref.inode == inode)
            else {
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
                .relay_on(socket, network, quota_uid, &mut servers.slots)?;
            self.hand_over_relay(id, &relay);
            server.relay = Some(relay);
        }
        servers.all.insert(id, server);
        self.reconsider(servers, id);
        Ok(())
    }
}
