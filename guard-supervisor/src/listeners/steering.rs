//! Steers a server's port to the relay.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak},
};

use anyhow::Context;
use guard_common::{Interest, LANES, Place, Route};
use guard_host::{quota::Quota, sys};
use rustix::{
    net,
    net::{AddressFamily, sockopt},
};

use super::{
    Servers,
    network::{Network, place_of},
    stored::KeptLane,
};
use crate::{probes::Probes, sessions, store, store::Store};

/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 4096;

/// The steering program of one network namespace.
pub struct Lane {
    pub number: u16,
    /// Whose share it takes. The lane of the agent's own namespace is nobody's, and always to be had.
    payer: Option<u32>,
    link: Arc<OwnedFd>,
    /// Where the link is kept, and under which id.
    kept: (&'static Store, u64),
}

impl Drop for Lane {
    fn drop(&mut self) {
        // Its number may go to another namespace before the store has closed its copy.
        let _ = sys::bpf::detach(self.link.as_fd());
        self.kept.0.remove::<KeptLane>(self.kept.1);
    }
}

/// The relay's listener for one server. It is held here too, so that callers wait for a new worker.
pub struct Relay {
    pub socket: Arc<OwnedFd>,
    pub inode: u64,
    pub lane: Arc<Lane>,
}

/// By network namespace.
pub type Lanes = HashMap<u64, Weak<Lane>>;

/// Makes the relay's listeners, and the kernel's routes to them.
pub struct Steering {
    pub probes: &'static Probes,
    pub store: &'static Store,
}

impl Steering {
    pub(super) fn open_relay(
        &self,
        network: &Network,
        payer: u32,
        lanes: &mut Lanes,
    ) -> anyhow::Result<Relay> {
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
        self.relay_on(socket.into(), network, payer, lanes)
    }

    pub(super) fn relay_on(
        &self,
        socket: Arc<OwnedFd>,
        network: &Network,
        payer: u32,
        lanes: &mut Lanes,
    ) -> anyhow::Result<Relay> {
        let lane = self.lane_for(network, payer, lanes)?;
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        self.probes.sockets.add_relay(inode, socket.as_fd())?;
        // The worker may be in the scope.
        let (interest, sockets) = (Interest::NONE, &self.probes.sockets);
        (sockets.listeners).set(inode, guard_common::Listener { interest, lane: 0 })?;
        Ok(Relay {
            socket,
            inode,
            lane,
        })
    }

    fn lane_for(
        &self,
        network: &Network,
        payer: u32,
        lanes: &mut Lanes,
    ) -> anyhow::Result<Arc<Lane>> {
        if let Some(lane) = lanes.get(&network.id).and_then(Weak::upgrade) {
            return Ok(lane);
        }
        lanes.retain(|_, lane| lane.strong_count() > 0);
        let taken: Vec<_> = lanes.values().filter_map(Weak::upgrade).collect();
        let number = (1..=LANES).find(|number| taken.iter().all(|it| it.number != *number));
        let payer = (!network.is_own()?).then_some(payer);
        let total = taken.iter().filter(|it| it.payer.is_some()).count() + 1;
        // Root's containers may well need them all.
        let mine = match payer {
            Some(0) => 0,
            _ => taken.iter().filter(|it| it.payer == payer).count() + 1,
        };
        let number = (number.filter(|_| payer.is_none() || Quota::LANES.admits(mine, total)))
            .context("its user, or the host, has too many network namespaces steered")?;
        let link = self.probes.attach_lane(number, network.namespace.as_fd());
        let link = Arc::new(link.context("the kernel refused the steering program")?);
        let id = sessions::new_id(nix::unistd::Pid::this());
        self.store
            .put(id, &KeptLane {}, store::contents([("link", &link)]));
        let kept = (self.store, id);
        let lane = Arc::new(Lane {
            number,
            payer,
            link,
            kept,
        });
        lanes.insert(network.id, Arc::downgrade(&lane));
        Ok(lane)
    }

    /// Makes the kernel's routes those of the servers that are steered.
    pub(super) fn install_routes(&self, servers: &mut Servers) {
        let sockets = &self.probes.sockets;
        let mut wanted: HashMap<Place, Vec<_>> = HashMap::new();
        for server in servers.all.values().filter(|it| it.is_steered) {
            let Some(relay) = &server.relay else { continue };
            // Another program may have the same address on another device.
            for listener in server.listeners.iter().filter(|it| !it.is_bound_to_device) {
                let inode = listener.held.inode;
                let is_live = sockets.listening.get(inode) == Some(1);
                for address in &listener.addresses {
                    let claims = wanted.entry(place_of(*address, relay.lane.number));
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
