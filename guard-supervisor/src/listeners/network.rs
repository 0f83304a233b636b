//! A network namespace: making sockets in it, and asking the kernel whose a connection is.

use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    thread,
};

use guard_common::SlotAddress;
pub use guard_host::socket_owner::plain;
use guard_host::socket_owner::{Owner, by_netlink, by_procfs};
use rustix::{
    net,
    net::{AddressFamily, SocketFlags, SocketType},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

/// The network namespace that a server listens in.
pub struct Network {
    pub namespace: OwnedFd,
    pub id: u64,
}

impl Network {
    pub fn of(socket: &OwnedFd) -> io::Result<Self> {
        let namespace = guard_host::sys::network_of(socket)?;
        let id = rustix::fs::fstat(&namespace)?.st_ino;
        Ok(Self { namespace, id })
    }

    /// Whether the agent itself is in it.
    pub fn is_own(&self) -> io::Result<bool> {
        Ok(rustix::fs::stat("/proc/thread-self/ns/net")?.st_ino == self.id)
    }

    /// Runs `work` on a thread that is in the namespace.
    fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        if self.is_own()? {
            return work();
        }
        thread::scope(|scope| {
            let visitor = thread::Builder::new().spawn_scoped(scope, || {
                let kind = Some(LinkNameSpaceType::Network);
                move_into_link_name_space(self.namespace.as_fd(), kind)?;
                work()
            })?;
            visitor.join().map_err(|_| io::ErrorKind::Other)?
        })
    }

    pub fn tcp_socket(&self, family: AddressFamily) -> io::Result<OwnedFd> {
        let flags = SocketFlags::CLOEXEC;
        self.within(|| Ok(net::socket_with(family, SocketType::STREAM, flags, None)?))
    }

    /// Who holds the socket that is connected `from` one address `to` another, if anyone still does.
    pub fn owner(&self, from: SocketAddr, to: SocketAddr) -> Option<Owner> {
        // A kernel may lack sock_diag, and it misses a socket that is bound to a device.
        let find = || by_netlink(from, to).or_else(|| by_procfs(from, to));
        self.within(|| Ok(find())).ok()??.if_open()
    }
}

pub fn family(address: SocketAddr) -> AddressFamily {
    match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    }
}

pub fn address_of(place: SlotAddress) -> SocketAddr {
    plain((Ipv6Addr::from(place.address), place.port).into())
}

pub fn slot_address(address: SocketAddr, slot: u16) -> SlotAddress {
    let ip = match address {
        SocketAddr::V4(it) => it.ip().to_ipv6_mapped(),
        SocketAddr::V6(it) => *it.ip(),
    };
    SlotAddress {
        address: ip.octets(),
        port: address.port(),
        slot,
    }
}
