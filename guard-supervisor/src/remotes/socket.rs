//! A client's own socket, whose first bytes the probes have withheld: sends them on, resets the
//! connection, or connects the socket to the relay instead.

use std::{
    fs, io,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use guard_common::Hello;
use guard_host::sys::tcp;
use nix::unistd::Pid;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{self, SendFlags, Shutdown, SocketFlags, sockopt},
    process::{PidfdGetfdFlags, pidfd_getfd},
};

use crate::{
    listeners::{Network, family},
    probes::HelloMaps,
    scope::Scope,
    splice::{Result, Seized},
    target::Target,
};

/// A ClientHello, and any early data behind it.
const MAX_QUEUED_BYTES: usize = 64 << 10;
/// For a connection that never leaves the host.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(2);
const BACKLOG: i32 = 16;

/// A copy of a client's socket, and the process that has it.
pub struct ClientSocket {
    pub holder: Target,
    pub socket: OwnedFd,
    cookie: u64,
}

impl ClientSocket {
    /// `None` if it has been closed, or passed to a process that is not the caller's child.
    pub fn find(scope: &Scope, hello: &Hello) -> Option<Self> {
        let held_by = |pid| Self::held_by(pid, hello, scope);
        match super::pid_of(hello) {
            // It was connected before the probes were attached.
            unknown if unknown.as_raw() == 0 => scope.processes().into_iter().find_map(held_by),
            pid => held_by(pid).or_else(|| {
                let children = scope.contains(pid).then(|| scope.children(pid));
                children?.into_iter().find_map(held_by)
            }),
        }
    }

    fn held_by(pid: Pid, hello: &Hello, scope: &Scope) -> Option<Self> {
        let holder = Target::bare(pid).ok().filter(|_| scope.contains(pid))?;
        let link = format!("socket:[{}]", hello.inode);
        let mut entries = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
        let entry = entries
            .find(|entry| fs::read_link(entry.path()).is_ok_and(|to| to.as_os_str() == &*link))?;
        let number = entry.file_name().to_str()?.parse().ok()?;
        let socket = pidfd_getfd(&*holder.pidfd, number, PidfdGetfdFlags::empty()).ok()?;
        let cookie = sockopt::socket_cookie(&socket).ok()?;
        (cookie == hello.cookie).then_some(Self {
            holder,
            socket,
            cookie,
        })
    }

    /// Has TCP send at once what the probes now let pass. It would otherwise wait for its timer.
    pub fn flush(&self) {
        if let Ok(had_no_delay) = sockopt::tcp_nodelay(&self.socket) {
            let _ = sockopt::set_tcp_nodelay(&self.socket, true);
            let _ = sockopt::set_tcp_nodelay(&self.socket, had_no_delay);
        }
    }

    /// Both ends see a reset, and what is queued is never sent.
    pub fn reset(&self, maps: &HelloMaps) {
        match net::connect_unspec(&self.socket) {
            // Its owner could connect it again.
            Ok(()) => maps.hellos.remove(self.cookie),
            // Some kernels refuse while a thread waits on the socket. The client then reads its end.
            Err(_) => drop(net::shutdown(&self.socket, Shutdown::Both)),
        }
    }

    /// Connects the same socket to a new one, which is returned, and sends its queue there again.
    ///
    /// The socket keeps its descriptors, options and epoll entries. Its process is held still
    /// meanwhile, since it would otherwise see the old connection end. If `is_readable` says no to
    /// the queue, nothing changes.
    pub fn redirect(
        &self,
        network: &Network,
        maps: &HelloMaps,
        is_readable: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Option<OwnedFd>> {
        let (listener, address) = self.listen_beside(network)?;
        // While the client's connection is still whole: loopback may be down, or filtered.
        connect(&network.tcp_socket(family(address))?, address)?;
        let seized = Seized::running(self.holder.pid)?;
        let queued = tcp::peek_send_queue(self.socket.as_fd(), MAX_QUEUED_BYTES)?;
        if !is_readable(&queued) {
            return Ok(None);
        }
        net::connect_unspec(&self.socket)?;
        // This reads the error that the old connection's end has left, and so clears it.
        let _ = sockopt::socket_error(&self.socket)?;
        maps.open(self.cookie)?;
        connect(&self.socket, address)?;
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        if net::send(&self.socket, &queued, flags)? < queued.len() {
            self.reset(maps);
            return Err(io::Error::from(io::ErrorKind::WriteZero).into());
        }
        let client = net::getsockname(&self.socket)?;
        drop(seized);
        loop {
            let (accepted, peer) = net::acceptfrom_with(&listener, SocketFlags::CLOEXEC)?;
            if peer.as_ref() == Some(&client) {
                return Ok(Some(accepted));
            }
        }
    }

    /// On the socket's own address, which it can reach whatever it is bound to.
    fn listen_beside(&self, network: &Network) -> io::Result<(OwnedFd, SocketAddr)> {
        let mut address = SocketAddr::try_from(net::getsockname(&self.socket)?)?;
        address.set_port(0);
        let listener = network.tcp_socket(family(address))?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&listener, false)?;
        }
        sockopt::set_socket_timeout(&listener, sockopt::Timeout::Recv, Some(LOCAL_TIMEOUT))?;
        net::bind(&listener, &address)?;
        net::listen(&listener, BACKLOG)?;
        let address = net::getsockname(&listener)?.try_into()?;
        Ok((listener, address))
    }
}

/// Within the time limit, whether or not the socket blocks.
fn connect(socket: &OwnedFd, address: SocketAddr) -> io::Result<()> {
    let flags = rustix::fs::fcntl_getfl(socket)?;
    rustix::io::ioctl_fionbio(socket, true)?;
    let connected = match net::connect(socket, &address) {
        Err(Errno::INPROGRESS) => {
            let limit = Timespec::try_from(LOCAL_TIMEOUT).ok();
            let mut waits = [PollFd::new(socket, PollFlags::OUT)];
            let waited = rustix::io::retry_on_intr(|| poll(&mut waits, limit.as_ref()));
            // The second call gives the outcome of the first.
            waited.and_then(|_| net::connect(socket, &address))
        }
        outcome => outcome,
    };
    rustix::fs::fcntl_setfl(socket, flags)?;
    Ok(connected?)
}
