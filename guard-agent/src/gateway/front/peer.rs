//! What the kernel says about the other end of a connection.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::socket::is_loopback;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// `nlmsghdr` and `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 16 + 56;

#[derive(Clone, Copy)]
pub enum Peer {
    Local {
        uid: u32,
        pid: Option<i32>,
    },
    /// On loopback, under a kernel that does not say whose any socket is.
    Nameless,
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
            Self::Nameless => out.write_str("loopback"),
            Self::Address(address) => address.fmt(out),
        }
    }
}

/// How the owner of a TCP socket can be found here.
#[derive(Clone, Copy)]
pub enum Owners {
    Netlink,
    Procfs,
    Hidden,
}

impl Owners {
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
        let (caller, gateway) = (canonical(caller), canonical(gateway));
        match self {
            _ if !is_loopback(caller) => Peer::Address(caller.ip()),
            Self::Hidden => Peer::Nameless,
            _ => match self.owner(caller, gateway) {
                Some(uid) => Peer::Local { uid, pid: None },
                None => Peer::Address(caller.ip()),
            },
        }
    }

    fn owner(self, near: SocketAddr, far: SocketAddr) -> Option<u32> {
        let (uid, inode) = match self {
            Self::Netlink => ask_netlink(near, far)?,
            Self::Procfs => {
                let tables = [procfs::net::tcp(), procfs::net::tcp6()];
                let row = tables.into_iter().flatten().flatten().find(|row| {
                    canonical(row.local_address) == near && canonical(row.remote_address) == far
                })?;
                (row.uid, row.inode)
            }
            Self::Hidden => return None,
        };
        // A socket that its owner has closed has no inode, and reads as root's.
        (inode != 0).then_some(uid)
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

/// The uid and inode of one socket. See sock_diag(7).
fn ask_netlink(near: SocketAddr, far: SocketAddr) -> Option<(u32, u64)> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    };
    let family = if near.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    let ports = [near.port().to_be_bytes(), far.port().to_be_bytes()].concat();
    let (sequence_and_sender, all_states, any_interface, no_cookie) =
        ([0; 8], [0xFF; 4], [0; 4], [0xFF; 8]);
    let request = [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &all_states,
        &ports,
        &octets(near),
        &octets(far),
        &any_interface,
        &no_cookie,
    ];
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let protocol = Some(netlink::SOCK_DIAG);
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, protocol).ok()?;
    net::send(&socket, &request.concat(), SendFlags::empty()).ok()?;
    let mut reply = [0; 512];
    let (length, _) = net::recv(&socket, &mut reply, RecvFlags::empty()).ok()?;
    let reply = reply.get(..length)?;
    let word = |at: usize| Some(u32::from_ne_bytes(*reply.get(at..)?.first_chunk()?));
    // With no such connection the kernel offers a listener on that port, whose far port is 0.
    let is_it =
        reply.get(4..6)? == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && reply.get(20..24)? == ports;
    is_it.then_some((word(80)?, word(84)?.into()))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_open_socket_has_an_owner_and_a_closed_one_is_not_roots() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gateway = listener.local_addr().unwrap();
        for way in [Owners::probe(gateway), Owners::Procfs] {
            let client = TcpStream::connect(gateway).unwrap();
            let (_served, caller) = listener.accept().unwrap();
            let uid = nix::unistd::geteuid().as_raw();
            assert_eq!(way.owner(caller, gateway), Some(uid));
            drop(client);
            assert_eq!(way.owner(caller, gateway), None);
        }
    }
}
