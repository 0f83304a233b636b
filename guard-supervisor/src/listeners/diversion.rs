//! Moves a connection from before steering to the relay, between two of its requests.
//!
//! To close it would fail the request that its caller may be sending just then. So the relay gets
//! the server's end, and the server a socket whose peer has closed. The caller notices nothing.

use std::{
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use guard_host::{messages::Order, sync::lock, sys::socket_filter};
use rustix::{net, net::Shutdown};

use super::{ServerTable, SocketRef, TappedConnection, discovery::copy_of};
use crate::{
    jobs::{Jobs, Owner},
    phase::Phase,
    probes::Probes,
    scope::Scope,
    splice,
    splice::{Descriptors, Error, Result, Seized, Swap},
    target::Target,
    worker_link::WorkerLink,
};

/// For the answer to a request that the server already has.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
/// Once the caller has sent more. If no boundary shows by then, that is the rest of a request.
const TAP_TIMEOUT: Duration = Duration::from_millis(150);
const MAX_NAP: Duration = Duration::from_millis(20);
/// A connection that cannot be moved is closed after this long without a request.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// One that is never so idle is closed between any two requests after this long.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// What is known of moving one tapped connection.
#[derive(Default)]
pub struct Diversion {
    /// The bytes read and written when its last request had been answered.
    boundary: Option<[u64; 2]>,
    is_under_way: bool,
}

/// A socket filter that keeps a caller's next request from the server, so that even a busy
/// connection becomes idle.
struct DataFilter<'a>(&'a OwnedFd);

impl<'a> DataFilter<'a> {
    fn close(socket: &'a OwnedFd) -> Self {
        if let Err(error) = socket_filter::drop_data(socket.as_fd()) {
            log::debug!("a connection's next request cannot be held back: {error}");
        }
        Self(socket)
    }
}

impl Drop for DataFilter<'_> {
    fn drop(&mut self) {
        socket_filter::accept_data(self.0.as_fd());
    }
}

impl ServerTable {
    /// A tapped connection that is due to be moved.
    fn unsteered(&self, inode: u64) -> Option<&TappedConnection> {
        let watched = self.watched.get(&inode)?;
        let is_steered = self.all.get(&watched.server)?.is_steered;
        (is_steered && watched.diversion.boundary.is_some()).then_some(watched)
    }
}

/// Moves tapped connections to the relay.
pub struct Diverter {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub worker: &'static WorkerLink,
    pub phase: &'static Phase,
    pub servers: &'static Mutex<ServerTable>,
}

impl Diverter {
    pub fn on_boundary(&'static self, stream: u64, offsets: [u64; 2]) {
        let servers = &mut *lock(self.servers);
        if let Some((inode, watched)) = servers.watched.iter_mut().find(|it| it.1.stream == stream)
        {
            watched.diversion.boundary = Some(offsets);
            let inode = *inode;
            self.start_diversion(servers, inode);
        }
    }

    /// For when a port has come to be steered.
    pub fn divert_connections(&'static self) {
        let servers = &mut *lock(self.servers);
        for inode in Vec::from_iter(servers.watched.keys().copied()) {
            self.start_diversion(servers, inode);
        }
    }

    fn start_diversion(&'static self, servers: &mut ServerTable, inode: u64) {
        let due = servers
            .unsteered(inode)
            .filter(|it| !it.diversion.is_under_way);
        let Some((socket_ref, server)) =
            due.and_then(|it| Some((it.socket_ref, servers.all.get(&it.server)?)))
        else {
            return;
        };
        let uid = server.identity.uid;
        (servers.watched.entry(inode)).and_modify(|it| it.diversion.is_under_way = true);
        self.jobs.spawn(Owner::Connections(uid), None, move || {
            if let Err(error) = self.divert(socket_ref, uid) {
                log::debug!(
                    "a connection of process {} stays observed: {error}",
                    socket_ref.pid
                );
                // Its next boundary starts another try.
                let mut servers = lock(self.servers);
                (servers.watched.entry(inode)).and_modify(|it| it.diversion.is_under_way = false);
            }
        });
    }

    /// Returns once the connection has been moved or closed, or is no longer due to be.
    fn divert(&'static self, socket_ref: SocketRef, uid: u32) -> Result<()> {
        let target = Target::bare(socket_ref.pid)?;
        (self.scope.contains(socket_ref.pid) && socket_ref.is_open())
            .then_some(())
            .ok_or(Error::Gone)?;
        let socket = Arc::new(copy_of(&target, socket_ref.descriptor)?);
        (rustix::fs::fstat(&socket)?.st_ino == socket_ref.inode)
            .then_some(())
            .ok_or(Error::Gone)?;
        loop {
            let filter = DataFilter::close(&socket);
            if self.await_boundary(socket_ref, &socket) {
                let (target, copy, (sender, outcome)) =
                    (target.clone(), Arc::clone(&socket), mpsc::channel());
                self.jobs
                    .run_as(Owner::Processes(uid), Some(socket_ref.pid), move || {
                        drop(sender.send(self.move_to_relay(&target, socket_ref.inode, &copy)));
                    });
                match outcome.recv().unwrap_or(Err(Error::Gone)) {
                    Ok(()) | Err(Error::Gone) => return Ok(()),
                    Err(Error::RanOn) => {}
                    Err(error) => {
                        drop(filter);
                        self.close_when_idle(socket_ref, &socket);
                        return Err(error);
                    }
                }
            }
            drop(filter);
            if self.rests_until_next_boundary(socket_ref.inode) {
                return Ok(());
            }
        }
    }

    /// False if one has come already.
    fn rests_until_next_boundary(&self, inode: u64) -> bool {
        let mut servers = lock(self.servers);
        let rests = self.boundary_in(&servers, inode).is_none()
            || !servers
                .unsteered(inode)
                .is_some_and(|it| it.socket_ref.is_open());
        (servers.watched.entry(inode)).and_modify(|it| it.diversion.is_under_way = !rests);
        rests
    }

    /// The offsets, if the server has read and written nothing since its last answer.
    fn boundary_in(&self, servers: &ServerTable, inode: u64) -> Option<[u64; 2]> {
        let watched = servers.unsteered(inode)?;
        let offsets = self.probes.sockets.offsets(inode, watched.stream);
        offsets.filter(|_| offsets == watched.diversion.boundary)
    }

    fn boundary(&self, inode: u64) -> Option<[u64; 2]> {
        self.boundary_in(&lock(self.servers), inode)
    }

    /// The copy of its socket keeps it open, so whoever holds one asks this often.
    fn is_due(&self, socket_ref: SocketRef) -> bool {
        socket_ref.is_open() && lock(self.servers).unsteered(socket_ref.inode).is_some()
    }

    fn await_boundary(&self, socket_ref: SocketRef, socket: &OwnedFd) -> bool {
        let drops = || socket_filter::drops(socket.as_fd()).ok();
        let (start, before, mut has_sent) = (Instant::now(), drops(), None);
        while self.is_due(socket_ref) && start.elapsed() < ANSWER_TIMEOUT {
            if self.boundary(socket_ref.inode).is_some() {
                return true;
            }
            if drops() != before
                && has_sent.get_or_insert_with(Instant::now).elapsed() > TAP_TIMEOUT
            {
                break;
            }
            thread::sleep(MAX_NAP.min(start.elapsed()));
        }
        false
    }

    /// [`Error::RanOn`] if the server has started on another request.
    fn move_to_relay(&self, target: &Target, inode: u64, socket: &OwnedFd) -> Result<()> {
        // The supervisor's exit in the middle of a swap would kill the server.
        if self.phase.leaving.try_lock().is_ok_and(|leaving| *leaving) || target.has_exited() {
            return Err(Error::Gone);
        }
        let mut seized = Seized::running(target.pid)?;
        let table = Descriptors::of(target.pid)?;
        let server = lock(self.servers).unsteered(inode).map(|it| it.server);
        let server = server
            .filter(|_| self.boundary(inode).is_some() && table.with_inode(inode).next().is_some());
        let server = server.ok_or(Error::RanOn)?;
        // Its peer is dropped at once, so the server reads the end of the connection.
        let (closed, _) = UnixStream::pair()?;
        let replacement = closed.as_fd();
        splice::swap(
            &mut seized,
            &*target.pidfd,
            &table,
            &[Swap { inode, replacement }],
        )?;
        drop(seized);
        socket_filter::accept_data(socket.as_fd());
        lock(self.servers).end_watches(self.probes, self.worker, |it| it.inode == inode);
        self.probes.sockets.forget_connection(inode);
        self.worker
            .tell(&Order::Divert { server }, &[socket.as_fd()]);
        Ok(())
    }

    /// As a server does with a connection that is kept alive, which every caller must expect.
    fn close_when_idle(&self, socket_ref: SocketRef, socket: &OwnedFd) {
        let start = Instant::now();
        let mut last = (None, start);
        while self.is_due(socket_ref) {
            let is_quiet = rustix::io::ioctl_fionread(socket) == Ok(0);
            let boundary = self.boundary(socket_ref.inode).filter(|_| is_quiet);
            if boundary.is_none() || (boundary != last.0 && start.elapsed() < CLOSE_TIMEOUT) {
                last = (boundary, Instant::now());
            } else if last.1.elapsed() >= IDLE_TIME || start.elapsed() >= CLOSE_TIMEOUT {
                // It fails only if the caller has closed it.
                let _ = net::shutdown(socket, Shutdown::Both);
                return;
            }
            thread::sleep(MAX_NAP);
        }
    }
}
