//! What the kernel says about the other end of a connection.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use guard_host::{socket_owner, socket_owner::plain};

use super::socket::is_loopback;

/// Who is at the other end of a connection, before any credentials are read.
#[derive(Clone, Copy)]
pub enum Peer {
    Local {
        uid: u32,
        pid: Option<i32>,
    },
    /// On loopback, under a kernel that does not say whose any socket is.
    Anonymous,
    Address(IpAddr),
}

impl Peer {
    /// The same for all connections that share one limit.
    pub fn source(self) -> String {
        match self {
            // One IPv6 host has a whole /64 to choose from.
            Self::Address(IpAddr::V6(address)) => format!("{:x}", address.to_bits() >> 64),
            peer => peer.to_string(),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local { uid, .. } => write!(out, "uid {uid}"),
            Self::Anonymous => out.write_str("loopback"),
            Self::Address(address) => address.fmt(out),
        }
    }
}

/// How the owner of a TCP socket can be found here.
#[derive(Clone, Copy)]
pub enum OwnerLookup {
    Netlink,
    Procfs,
    Hidden,
}

impl OwnerLookup {
    /// Chooses the first way that finds the gateway's own listener.
    pub fn probe(listener: SocketAddr) -> Self {
        let nobody = match listener {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        let mut ways = [Self::Netlink, Self::Procfs].into_iter();
        let way = ways.find(|way| way.owner(listener, nobody).is_some());
        way.unwrap_or_else(|| {
            log::warn!(
                "the kernel does not say who owns a socket, so local callers are `anonymous`"
            );
            Self::Hidden
        })
    }

    pub fn peer(self, caller: SocketAddr, gateway: SocketAddr) -> Peer {
        let caller = plain(caller);
        let gateway = plain(gateway);
        match self {
            _ if !is_loopback(caller) => Peer::Address(caller.ip()),
            Self::Hidden => Peer::Anonymous,
            _ => match self.owner(caller, gateway) {
                Some(uid) => Peer::Local { uid, pid: None },
                None => Peer::Address(caller.ip()),
            },
        }
    }

    fn owner(self, near: SocketAddr, far: SocketAddr) -> Option<u32> {
        let found = match self {
            Self::Netlink => socket_owner::by_netlink(near, far),
            Self::Procfs => socket_owner::by_procfs(near, far),
            Self::Hidden => None,
        };
        Some(found?.if_open()?.uid)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_open_socket_has_an_owner_and_a_closed_one_is_not_roots() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gateway = listener.local_addr().unwrap();
        for way in [OwnerLookup::probe(gateway), OwnerLookup::Procfs] {
            let client = TcpStream::connect(gateway).unwrap();
            let (_served, caller) = listener.accept().unwrap();
            let uid = nix::unistd::geteuid().as_raw();
            assert_eq!(way.owner(caller, gateway), Some(uid));
            drop(client);
            assert_eq!(way.owner(caller, gateway), None);
        }
    }
}
