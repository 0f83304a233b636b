//! Learns of listeners: as they bind or listen, from their traffic, or by a scan at the start.

use std::{
    collections::HashMap,
    fs,
    net::{Ipv4Addr, SocketAddr},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
};

use guard_engine::Mode;
use guard_host::{
    identity::{Identity, subordinate},
    sync::lock,
};
use nix::{
    sys::socket::{getsockopt, sockopt::BindToDevice},
    unistd::Pid,
};
use rustix::{
    net,
    net::{SocketAddrAny, SocketType, sockopt},
    process::{PidfdGetfdFlags, pidfd_getfd},
};

use super::{
    Listener, Listeners, Server, ServerTable, SocketRef,
    network::{Network, plain},
    room::NO_ROOM,
};
use crate::{
    jobs::log_failure,
    sessions,
    splice::{Error, Result},
    target::Target,
};

impl Listeners {
    pub fn note_listener(&self, pid: Pid, descriptor: i32) {
        let enrolled = Target::bare(pid).and_then(|it| self.enrol(&it, descriptor, false));
        log_failure(pid, enrolled.map(drop));
    }

    /// Takes on the listeners and the connections that are older than the probes.
    pub fn adopt_listeners(&'static self) {
        let mut processes = self.scope.processes();
        processes.retain(|pid| !sockets_of(*pid).is_empty());
        self.jobs
            .run_for_each(&processes, |pid| self.adopt_sockets(&Target::bare(pid)?));
    }

    pub fn adopt_sockets(&self, target: &Target) -> Result<()> {
        let (mut listeners, mut connections) = (HashMap::new(), Vec::new());
        for socket_ref in sockets_of(target.pid) {
            let Ok(socket) = copy_of(target, socket_ref.descriptor) else {
                continue;
            };
            let Ok(name) = net::getsockname(&socket).map(Name::of) else {
                continue;
            };
            if !sockopt::socket_acceptconn(&socket)? {
                // The last supervisor may have died while it held a request back.
                guard_host::sys::socket_filter::accept_data(socket.as_fd());
                let peer = net::getpeername(&socket).ok().flatten();
                let peer = peer.and_then(|it| SocketAddr::try_from(it).ok());
                if !peer.is_some_and(|it| lock(self.servers).early_dials.contains(&plain(it))) {
                    connections.push((name, socket_ref.inode));
                }
                continue;
            }
            if matches!(name, Name::Port(_)) {
                log_failure(
                    target.pid,
                    self.enrol(target, socket_ref.descriptor, false).map(drop),
                );
            }
            listeners.insert(name, socket_ref.inode);
        }
        for (name, inode) in connections {
            if let Some(listener) = listeners.get(&name) {
                (self.probes.sockets).adopt_connection(target.pid, inode, *listener);
            }
        }
        Ok(())
    }

    /// The server whose connection a process reads. It need not hold the listener itself.
    pub(super) fn server_behind(&self, pid: Pid, listener: u64) -> Result<u64> {
        if let Some(id) = lock(self.servers).with_listener(listener) {
            return Ok(id);
        }
        let own = sockets_of(pid).into_iter().find(|it| it.inode == listener);
        let socket_ref = own.or_else(|| self.holder_of(listener));
        if let Some(socket_ref) = socket_ref
            && let Some(id) =
                self.enrol(&Target::bare(socket_ref.pid)?, socket_ref.descriptor, true)?
        {
            return Ok(id);
        }
        let target = Target::bare(pid)?;
        let identity = self.examine_listener(&target)?;
        let quota_uid = subordinate::quota_uid(identity.uid);
        let mut servers = lock(self.servers);
        let is_same = |it: &Server| it.listeners.is_empty() && it.target.pid == pid;
        let id = add(&mut servers, is_same, &target, &identity, quota_uid, None);
        let obstacle = socket_ref.map(|_| format!("its port could not be steered: {NO_ROOM}"));
        (servers.all.entry(id)).and_modify(|server| server.obstacle = obstacle);
        self.reconsider(&mut servers, id);
        drop(servers);
        self.confine_if_known(id);
        Ok(id)
    }

    pub(super) fn holder_of(&self, inode: u64) -> Option<SocketRef> {
        let mut sockets = self.scope.processes().into_iter().flat_map(sockets_of);
        sockets.find(|it| it.inode == inode)
    }

    /// Has the probes keep track of whether a TCP socket listens.
    pub(super) fn follow_listener(&self, inode: u64, socket: &OwnedFd) -> std::io::Result<()> {
        let listening = &self.probes.sockets.listening;
        if listening.get(inode).is_none() {
            listening.set(inode, 0)?;
        }
        if sockopt::socket_acceptconn(socket)? {
            listening.set(inode, 1)?;
        }
        Ok(())
    }

    /// Records a socket that listens or is about to, and steers it if its server is known.
    ///
    /// `None` if there is no room for it. With `has_traffic`, a request to it has looked like MCP.
    pub fn enrol(
        &self,
        target: &Target,
        descriptor: i32,
        has_traffic: bool,
    ) -> Result<Option<u64>> {
        // The pid comes from an event, and may have gone to a process outside the scope since.
        if !self.scope.contains(target.pid) {
            return Err(Error::Gone);
        }
        // While this copy is open the socket cannot close, so the probes cannot miss that it does.
        let socket = copy_of(target, descriptor)?;
        let listener = describe(target.pid, descriptor, &socket).map_err(|_| Error::Gone)?;
        if let Some(id) = self.follow_if_enrolled(&mut lock(self.servers), &listener, &socket)? {
            return Ok(Some(id));
        }
        let (identity, policy) = (self.examine_listener(target)?, self.policy.get());
        let is_named = identity.name_under(&policy).is_program;
        let added = self.add_listener(
            target,
            &identity,
            listener,
            &socket,
            is_named || has_traffic,
        );
        drop(socket);
        let failure = match &added {
            Ok(Some(_)) | Err(Error::Gone) => None,
            Ok(None) => Some(NO_ROOM.into()),
            Err(error) => Some(error.to_string()),
        };
        let is_known = |id| {
            lock(self.servers)
                .all
                .get(&id)
                .is_some_and(|it| it.is_known)
        };
        if is_named || matches!(added, Ok(Some(id)) if is_known(id)) {
            // It may be a sibling of the process that the server was first known by.
            self.egress.confine_recognised(&identity);
        }
        // In observe mode its launch has been reported already.
        if is_named && identity.mode_under(&policy) == Mode::Enforce {
            self.refuse_if_denied(target, &identity, true);
        }
        if let Some(failure) = failure.filter(|_| is_named && !has_traffic) {
            let cause = format!("its port could not be steered: {failure}");
            self.note_unguarded(&policy, target, &identity, &cause);
        }
        added
    }

    fn follow_if_enrolled(
        &self,
        servers: &mut ServerTable,
        listener: &Listener,
        socket: &OwnedFd,
    ) -> Result<Option<u64>> {
        let id = servers.with_listener(listener.socket_ref.inode);
        if id.is_some() && !listener.addresses.is_empty() {
            self.follow_listener(listener.socket_ref.inode, socket)?;
            self.steering.install_routes(servers);
        }
        Ok(id)
    }

    fn add_listener(
        &self,
        target: &Target,
        identity: &Identity,
        listener: Listener,
        socket: &OwnedFd,
        is_needed: bool,
    ) -> Result<Option<u64>> {
        let port = listener.addresses.first().map(SocketAddr::port);
        let network = port.map(|_| Network::of(socket)).transpose()?;
        let quota_uid = subordinate::quota_uid(identity.uid);
        let servers = &mut *lock(self.servers);
        if let Some(id) = self.follow_if_enrolled(servers, &listener, socket)? {
            return Ok(Some(id));
        }
        if !self.make_room(servers, quota_uid, is_needed) {
            return Ok(None);
        }
        if port.is_some() {
            self.follow_listener(listener.socket_ref.inode, socket)?;
        }
        let network_id = network.as_ref().map(|it| it.id);
        let is_same = |other: &Server| {
            let shares_port = other.network.as_ref().map(|it| it.id) == network_id
                && other.addresses().any(|it| Some(it.port()) == port);
            shares_port
                && other.identity.uid == identity.uid
                && other.identity.instance() == identity.instance()
                && !other.target.has_exited()
        };
        let id = add(servers, is_same, target, identity, quota_uid, network);
        (servers.all.entry(id)).and_modify(|server| server.listeners.push(listener));
        self.reconsider(servers, id);
        self.steering.install_routes(servers);
        Ok(Some(id))
    }

    /// The agent's own program is passed over: its relay and its gateway judge what they serve.
    pub(super) fn examine_listener(&self, target: &Target) -> Result<Identity> {
        let file = |path: &str| fs::metadata(path).map(|it| (it.dev(), it.ino()));
        let link = format!("/proc/{}/exe", target.pid);
        // The name comes first, since a look at a user's own file system could hang.
        let is_own = fs::read_link(&link)? == fs::read_link("/proc/self/exe")?
            && file(&link)? == file("/proc/self/exe")?;
        let is_wanted = !is_own && self.scope.contains(target.pid);
        let identity = is_wanted.then(|| Identity::of(target.pid, &[], None));
        (identity.transpose()?.filter(|_| !target.has_exited())).ok_or(Error::Gone)
    }

    /// A process in scope that holds the socket, which is usually the last one to have held it.
    pub(super) fn holder(&self, last: SocketRef) -> Option<SocketRef> {
        let search = || self.holder_of(last.inode);
        // A daemon may fork and exit between the listing and the look, so one miss proves nothing.
        ((self.scope.contains(last.pid) && last.is_open()).then_some(last))
            .or_else(search)
            .or_else(search)
    }
}

/// What an accepted connection has in common with its listener.
#[derive(PartialEq, Eq, Hash)]
enum Name {
    Port(u16),
    Other(SocketAddrAny),
}

impl Name {
    fn of(address: SocketAddrAny) -> Self {
        SocketAddr::try_from(address.clone())
            .map_or(Self::Other(address), |it| Self::Port(it.port()))
    }
}

/// The id of the server that `is_same` picks, or else of a new one.
fn add(
    servers: &mut ServerTable,
    is_same: impl Fn(&Server) -> bool,
    target: &Target,
    identity: &Identity,
    quota_uid: u32,
    network: Option<Network>,
) -> u64 {
    if let Some((id, _)) = servers.all.iter().find(|(_, it)| is_same(it)) {
        return *id;
    }
    let server = Server::new(target.clone(), identity.clone(), quota_uid, network);
    let id = sessions::new_id(target.pid);
    servers.all.insert(id, server);
    id
}

pub(super) fn copy_of(target: &Target, descriptor: i32) -> Result<OwnedFd> {
    pidfd_getfd(&*target.pidfd, descriptor, PidfdGetfdFlags::empty()).map_err(|error| match error {
        rustix::io::Errno::BADF => Error::Gone,
        other => other.into(),
    })
}

/// Fails if a running process has put something else under that descriptor.
pub(super) fn describe(pid: Pid, descriptor: i32, socket: &OwnedFd) -> std::io::Result<Listener> {
    let is_stream = sockopt::socket_type(socket)? == SocketType::STREAM;
    let address = SocketAddr::try_from(net::getsockname(socket)?).ok();
    if !is_stream || net::getpeername(socket).is_ok() || address.is_some_and(|it| it.port() == 0) {
        return Err(std::io::ErrorKind::InvalidInput.into());
    }
    let mut addresses = Vec::from_iter(address.map(plain));
    if let Some(SocketAddr::V6(any)) = address.filter(|it| it.ip().is_unspecified())
        && !sockopt::ipv6_v6only(socket)?
    {
        addresses.push((Ipv4Addr::UNSPECIFIED, any.port()).into());
    }
    let inode = rustix::fs::fstat(socket)?.st_ino;
    Ok(Listener {
        socket_ref: SocketRef {
            pid,
            descriptor,
            inode,
        },
        addresses,
        is_bound_to_device: getsockopt(socket, BindToDevice).is_ok_and(|name| !name.is_empty()),
    })
}

fn sockets_of(pid: Pid) -> Vec<SocketRef> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd"));
    let socket = |entry: fs::DirEntry| {
        let link = fs::read_link(entry.path()).ok()?;
        let inode = link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?;
        Some(SocketRef {
            pid,
            descriptor: entry.file_name().to_str()?.parse().ok()?,
            inode: inode.parse().ok()?,
        })
    };
    let entries = entries.into_iter().flatten().flatten();
    entries.filter_map(socket).collect()
}
