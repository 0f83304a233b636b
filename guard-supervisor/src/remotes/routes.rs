//! Connects the relay to the address that an inspected client had connected to, and to no other.

use std::{
    collections::HashMap,
    ffi::OsString,
    io,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex},
    time::Duration,
};

use guard_host::{
    messages::{Finding, Order},
    sync::lock,
};
use nix::sys::socket::{
    getsockopt, setsockopt,
    sockopt::{BindToDevice, Mark},
};
use rustix::{fs::Uid, net, net::sockopt};

use crate::{
    listeners::{Network, family},
    probes::Probes,
    worker_link::WorkerLink,
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Where one client's socket was connected, with all that may have chosen its way there.
pub struct Route {
    pub network: Network,
    to: SocketAddr,
    uid: u32,
    mark: u32,
    device: OsString,
    /// The id of the client's use of this host.
    pub usage: u64,
}

impl Route {
    pub fn of(socket: &OwnedFd, uid: u32, usage: u64) -> io::Result<Self> {
        let to = net::getpeername(socket)?.ok_or(io::ErrorKind::NotConnected)?;
        Ok(Self {
            network: Network::of(socket)?,
            to: to.try_into()?,
            uid,
            mark: getsockopt(socket, Mark)?,
            device: getsockopt(socket, BindToDevice).unwrap_or_default(),
            usage,
        })
    }
}

/// The routes of the connections that the worker carries, by the cookie of the client's socket.
pub struct Routes {
    pub probes: &'static Probes,
    pub worker: &'static WorkerLink,
    pub open: Mutex<HashMap<u64, Arc<Route>>>,
}

impl Routes {
    pub(super) fn add(&self, id: u64, route: Route) {
        lock(&self.open).insert(id, Arc::new(route));
    }

    pub fn get(&self, id: u64) -> Option<Arc<Route>> {
        lock(&self.open).get(&id).cloned()
    }

    pub fn remove(&self, id: u64) {
        lock(&self.open).remove(&id);
    }

    /// For when the worker has died, and its connections with it.
    pub fn clear(&self) {
        lock(&self.open).clear();
    }

    pub fn answer_dial(&self, id: u64, ticket: u64) {
        let failed = |error: &_| log::debug!("cannot connect to a remote server: {error}");
        let socket = self.dial(id).inspect_err(failed).ok();
        let finding = (socket.as_ref()).map_or(Finding::Nothing, |_| Finding::Connection);
        let socket = socket.as_ref().map(AsFd::as_fd);
        self.worker
            .tell(&Order::Finding { ticket, finding }, socket.as_slice());
    }

    fn dial(&self, id: u64) -> io::Result<OwnedFd> {
        let route = self.get(id).ok_or(io::ErrorKind::NotFound)?;
        let socket = route.network.tcp_socket(family(route.to))?;
        if route.to.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        // Routing rules may go by any of these.
        rustix::fs::fchown(&socket, Some(Uid::from_raw(route.uid)), None)?;
        if route.mark != 0 {
            setsockopt(&socket, Mark, &route.mark)?;
        }
        if !route.device.is_empty() {
            setsockopt(&socket, BindToDevice, &route.device)?;
        }
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(DIAL_TIMEOUT))?;
        net::connect(&socket, &route.to)?;
        // The agent itself may be in the scope.
        (self.probes.hellos).open(sockopt::socket_cookie(&socket)?)?;
        Ok(socket)
    }
}
