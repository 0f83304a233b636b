//! Two ways to ask who holds a TCP socket, in the calling thread's network namespace.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// `nlmsghdr` and `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 16 + 56;

/// The user who made a socket.
pub struct Owner {
    pub uid: u32,
    /// 0 once its owner has closed it. It then reads as root's.
    pub inode: u64,
}

impl Owner {
    pub fn if_open(self) -> Option<Self> {
        (self.inode != 0).then_some(self)
    }
}

/// See sock_diag(7).
pub fn by_netlink(near: SocketAddr, far: SocketAddr) -> Option<Owner> {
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
    let (uid, inode) = (word(80)?, word(84)?.into());
    is_it.then_some(Owner { uid, inode })
}

pub fn by_procfs(near: SocketAddr, far: SocketAddr) -> Option<Owner> {
    let thread = procfs::process::Process::new(nix::unistd::gettid().as_raw()).ok()?;
    let mut rows = [thread.tcp(), thread.tcp6()]
        .into_iter()
        .flatten()
        .flatten();
    let row = rows.find(|it| (plain(it.local_address), plain(it.remote_address)) == (near, far))?;
    Some(Owner {
        uid: row.uid,
        inode: row.inode,
    })
}

/// With an IPv4 address as itself, even if it came mapped into IPv6.
pub fn plain(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
