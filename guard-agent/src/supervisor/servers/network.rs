//! A network namespace: making sockets in it, and asking the kernel whose a connection is.

use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    thread,
};

use guard_common::Place;
use rustix::{
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u8 = 10;

pub struct Network {
    pub namespace: OwnedFd,
    pub id: u64,
}

/// The user who made a socket.
pub struct Owner {
    pub uid: u32,
    pub inode: u64,
}

impl Network {
    pub fn of(socket: &OwnedFd) -> io::Result<Self> {
        let namespace = crate::sys::network_of(socket)?;
        let id = rustix::fs::fstat(&namespace)?.st_ino;
        Ok(Self { namespace, id })
    }

    /// Runs `work` on a thread that is in the namespace.
    fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        if rustix::fs::stat("/proc/thread-self/ns/net")?.st_ino == self.id {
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
        let found = self.within(|| Ok(ask_kernel(from, to).ok().or_else(|| read_table(from, to))));
        // A socket that has been closed is listed as root's.
        found.ok()?.filter(|owner| owner.inode != 0)
    }
}

/// The layouts are `inet_diag_req_v2` and `inet_diag_msg`, each after an `nlmsghdr`.
fn ask_kernel(from: SocketAddr, to: SocketAddr) -> io::Result<Owner> {
    let address = |it: SocketAddr| match it {
        SocketAddr::V4(it) => [&it.ip().octets()[..], &[0; 12]].concat(),
        SocketAddr::V6(it) => it.ip().octets().into(),
    };
    let request = [
        &72_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family(from).as_raw() as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xFF; 4],
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &address(from),
        &address(to),
        &[0; 4],
        &[0xFF; 8],
    ];
    let (kind, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC);
    let link = net::socket_with(
        AddressFamily::NETLINK,
        kind,
        flags,
        Some(netlink::SOCK_DIAG),
    )?;
    net::send(&link, &request.concat(), SendFlags::empty())?;
    let mut reply = [0_u8; 512];
    net::recv(&link, &mut reply, RecvFlags::DONTWAIT)?;
    let words: [u32; 128] = bytemuck::cast(reply);
    // With no such connection the kernel describes any listener on that port.
    if u16::from_ne_bytes([reply[4], reply[5]]) != SOCK_DIAG_BY_FAMILY || reply[17] == TCP_LISTEN {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(Owner {
        uid: words[20],
        inode: words[21].into(),
    })
}

fn read_table(from: SocketAddr, to: SocketAddr) -> Option<Owner> {
    let thread = procfs::process::Process::new(nix::unistd::gettid().as_raw()).ok()?;
    let mut rows = [thread.tcp(), thread.tcp6()]
        .into_iter()
        .flatten()
        .flatten();
    let row = rows.find(|it| (plain(it.local_address), plain(it.remote_address)) == (from, to))?;
    Some(Owner {
        uid: row.uid,
        inode: row.inode,
    })
}

pub fn family(address: SocketAddr) -> AddressFamily {
    match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    }
}

/// With an IPv4 address as itself, even if it came mapped into IPv6.
pub fn plain(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

pub fn address_of(place: Place) -> SocketAddr {
    plain((Ipv6Addr::from(place.address), place.port).into())
}

pub fn place_of(address: SocketAddr, lane: u16) -> Place {
    let ip = match address {
        SocketAddr::V4(it) => it.ip().to_ipv6_mapped(),
        SocketAddr::V6(it) => *it.ip(),
    };
    Place {
        address: ip.octets(),
        port: address.port(),
        lane,
    }
}
