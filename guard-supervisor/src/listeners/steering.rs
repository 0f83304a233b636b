//! Steers a server's port to the relay.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak},
};

use anyhow::Context;
use guard_common::{Interest, NETNS_SLOTS, Route, SlotAddress};
use guard_host::{quota::Quota, sys};
use rustix::{
    net,
    net::{AddressFamily, sockopt},
};

use super::{
    ServerTable,
    network::{Network, slot_address},
    stored::StoredSlot,
};
use crate::{probes::Probes, sessions, store, store::Store};

/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 4096;

/// The steering program of one network namespace.
pub struct NetnsSlot {
    pub number: u16,
    /// The user whose quota it counts against. `None` for the agent's own namespace.
    quota_uid: Option<u32>,
    link: Arc<OwnedFd>,
    /// Where the link is kept, and under which id.
    stored: (&'static Store, u64),
}

impl Drop for NetnsSlot {
    fn drop(&mut self) {
        // Its number may go to another namespace before the store has closed its copy.
        let _ = sys::bpf::detach(self.link.as_fd());
        self.stored.0.remove::<StoredSlot>(self.stored.1);
    }
}

/// The relay's listener for one server. It is held here too, so that callers wait for a new worker.
pub struct RelayListener {
    pub socket: Arc<OwnedFd>,
    pub inode: u64,
    pub slot: Arc<NetnsSlot>,
}

/// The steering programs in use, by network namespace.
pub type NetnsSlots = HashMap<u64, Weak<NetnsSlot>>;

/// Makes the relay's listeners, and the kernel's routes to them.
pub struct Steering {
    pub probes: &'static Probes,
    pub store: &'static Store,
}

impl Steering {
    pub(super) fn open_relay(
        &self,
        network: &Network,
        quota_uid: u32,
        slots: &mut NetnsSlots,
    ) -> anyhow::Result<RelayListener> {
        // One that takes both families, unless the kernel has no IPv6.
        let (socket, address) = match network.tcp_socket(AddressFamily::INET6) {
            Ok(socket) => {
                sockopt::set_ipv6_v6only(&socket, false)?;
                (socket, Ipv4Addr::LOCALHOST.to_ipv6_mapped().into())
            }
            Err(_) => (
                network.tcp_socket(AddressFamily::INET)?,
                Ipv4Addr::LOCALHOST.into(),
            ),
        };
        // A container's loopback may not be up yet.
        sockopt::set_ip_freebind(&socket, true)?;
        net::bind(&socket, &SocketAddr::new(address, 0))?;
        // Its connections have the server's port, and must not keep a restarted server from it.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::listen(&socket, BACKLOG)?;
        self.relay_on(socket.into(), network, quota_uid, slots)
    }

    pub(super) fn relay_on(
        &self,
        socket: Arc<OwnedFd>,
        network: &Network,
        quota_uid: u32,
        slots: &mut NetnsSlots,
    ) -> anyhow::Result<RelayListener> {
        let slot = self.slot_for(network, quota_uid, slots)?;
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        self.probes.sockets.add_relay(inode, socket.as_fd())?;
        // The worker may be in the scope.
        let (interest, sockets) = (Interest::NONE, &self.probes.sockets);
        (sockets.listeners).set(inode, guard_common::Listener { interest, slot: 0 })?;
        Ok(RelayListener {
            socket,
            inode,
            slot,
        })
    }

    fn slot_for(
        &self,
        network: &Network,
        quota_uid: u32,
        slots: &mut NetnsSlots,
    ) -> anyhow::Result<Arc<NetnsSlot>> {
        if let Some(slot) = slots.get(&network.id).and_then(Weak::upgrade) {
            return Ok(slot);
        }
        slots.retain(|_, slot| slot.strong_count() > 0);
        let taken: Vec<_> = slots.values().filter_map(Weak::upgrade).collect();
        let number = (1..=NETNS_SLOTS).find(|number| taken.iter().all(|it| it.number != *number));
        let quota_uid = (!network.is_own()?).then_some(quota_uid);
        let total = taken.iter().filter(|it| it.quota_uid.is_some()).count() + 1;
        // Root's containers may well need them all.
        let mine = match quota_uid {
            Some(0) => 0,
            _ => taken.iter().filter(|it| it.quota_uid == quota_uid).count() + 1,
        };
        let number = (number
            .filter(|_| quota_uid.is_none() || Quota::NETNS_SLOTS.admits(mine, total)))
        .context("its user, or the host, has too many network namespaces steered")?;
        let link = self.probes.attach_slot(number, network.namespace.as_fd());
        let link = Arc::new(link.context("the kernel refused the steering program")?);
        let id = sessions::new_id(nix::unistd::Pid::this());
        self.store
            .put(id, &StoredSlot {}, store::contents([("link", &link)]));
        let stored = (self.store, id);
        let slot = Arc::new(NetnsSlot {
            number,
            quota_uid,
            link,
            stored,
        });
        slots.insert(network.id, Arc::downgrade(&slot));
        Ok(slot)
    }

    /// Makes the kernel's routes those of the servers that are steered.
    pub(super) fn install_routes(&self, servers: &mut ServerTable) {
        let sockets = &self.probes.sockets;
        let mut wanted: HashMap<SlotAddress, Vec<_>> = HashMap::new();
        for server in servers.all.values().filter(|it| it.is_steered) {
            let Some(relay) = &server.relay else { continue };
            // Another program may have the same address on another device.
            for listener in server.listeners.iter().filter(|it| !it.is_bound_to_device) {
                let inode = listener.socket_ref.inode;
                let is_live = sockets.listening.get(inode) == Some(1);
                for address in &listener.addresses {
                    let claims = wanted.entry(slot_address(*address, relay.slot.number));
                    claims.or_default().push((!is_live, relay.inode, inode));
                }
            }
        }
        for stale in servers.routes.extract_if(|it| !wanted.contains_key(it)) {
            sockets.routes.remove(stale);
        }
        for (place, mut claims) in wanted {
            // Two programs may bind one address. The one that listens has it.
            claims.sort_unstable();
            let relay = claims.first().map_or(0, |(_, relay, _)| *relay);
            let mut own = claims.iter().filter(|(_, other, _)| *other == relay);
            let listeners = std::array::from_fn(|_| own.next().map_or(0, |(.., inode)| *inode));
            match sockets.routes.set(place, Route { relay, listeners }) {
                Ok(()) => drop(servers.routes.insert(place)),
                Err(error) => log::warn!("cannot steer port {}: {error}", place.port),
            }
        }
    }
}
