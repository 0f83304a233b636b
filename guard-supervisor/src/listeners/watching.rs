//! Tells the worker whose each tapped connection is, and notices what has closed.

use std::{
    collections::HashSet,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use guard_common::{Change, SocketEvent};
use guard_host::{
    identity::{Client, Identity},
    messages::{Coverage, Order},
    process,
    sync::lock,
    wakeup::Wakeup,
};
use nix::unistd::Pid;

use super::{
    Callers, Listeners, ServerTable, SocketRef, Steering, TappedConnection, network::address_of,
    stored::StoredServer,
};
use crate::{
    jobs::{Jobs, Owner},
    probes::Probes,
    store::Store,
    tap_ring::TapRing,
    target::Target,
    waiting::first_readable,
    worker_link::WorkerLink,
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// Reads the probes' events about sockets.
pub struct SocketWatcher {
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub store: &'static Store,
    pub worker: &'static WorkerLink,
    pub upkeep_wakeup: &'static Wakeup,
    pub sweep_wakeup: &'static Wakeup,
    pub servers: &'static Mutex<ServerTable>,
    pub tap_ring: &'static TapRing,
    pub steering: &'static Steering,
    pub callers: &'static Callers,
    pub listeners: &'static Listeners,
}

impl SocketWatcher {
    /// Never returns.
    pub fn follow_sockets(&'static self) {
        let (mut due, mut holders) = (Some(Instant::now()), Vec::new());
        loop {
            let event = self.probes.sockets.next_event();
            match event {
                Some(event) if event.change == Change::COPYING => self.watch(event),
                Some(event) if event.change == Change::LISTENING => {
                    let pid = Pid::from_raw(event.pid as i32);
                    let descriptor = event.descriptor as i32;
                    // One that is dropped is found by its traffic.
                    let note = move || self.listeners.note_listener(pid, descriptor);
                    self.jobs
                        .spawn_once(Owner::of(Some(pid)), (pid, descriptor), note);
                }
                Some(_) => {}
                None => self.await_sockets(due, &holders),
            }
            let has_closed = event.is_some_and(|event| event.change == Change::CLOSED);
            let next = *due.get_or_insert_with(|| Instant::now() + SWEEP_INTERVAL);
            if has_closed || next <= Instant::now() {
                self.sweep_wakeup.reset();
                self.sweep();
                let found = self.holders_if_settled();
                due = found.is_none().then(|| Instant::now() + SWEEP_INTERVAL);
                holders = found.unwrap_or_default();
            }
        }
    }

    /// Waits for an event, and for the next sweep or else for a reason to have one.
    fn await_sockets(&self, due: Option<Instant>, holders: &[Arc<OwnedFd>]) {
        let reasons = (holders.iter().map(AsFd::as_fd)).chain([self.sweep_wakeup.as_fd()]);
        let reasons = reasons.filter(|_| due.is_none());
        let left = due.map(|due| due.saturating_duration_since(Instant::now()));
        first_readable(reasons.chain([self.probes.sockets.waker.as_fd()]), left);
    }

    /// The pidfds of those who hold the listeners. `None` if a socket could close with no word.
    fn holders_if_settled(&self) -> Option<Vec<Arc<OwnedFd>>> {
        let (servers, sockets) = (lock(self.servers), &self.probes.sockets);
        let is_followed =
            |it: &TappedConnection| !it.is_unix && sockets.follows(it.socket_ref.inode);
        servers.watched.values().all(is_followed).then_some(())?;
        let listeners = servers.all.values().flat_map(|it| &it.listeners);
        let holder = |SocketRef { pid, inode, .. }| {
            (sockets.listening.get(inode) == Some(1)).then_some(())?;
            Some(Target::bare(pid).ok()?.pidfd)
        };
        let mut holders = Vec::from_iter(servers.all.values().map(|it| &it.target));
        holders.retain(|target| !target.has_exited());
        let own = holders.into_iter().map(|it| Some(Arc::clone(&it.pidfd)));
        listeners
            .map(|it| holder(it.socket_ref))
            .chain(own)
            .collect()
    }

    /// To name the server and its caller may take seconds, in which the tap keeps the bytes aside.
    fn watch(&'static self, event: SocketEvent) {
        let status = process::status(Pid::from_raw(event.pid as i32));
        let owner = Owner::Background(status.map_or(0, |it| it.ruid));
        if self.jobs.is_full(owner) {
            return self.give_up_watch(&event);
        }
        self.worker.tell(
            &Order::ExpectWatch {
                stream: event.stream,
            },
            &[],
        );
        self.jobs.spawn(owner, None, move || {
            if self.announce_watch(&event).is_none() {
                self.give_up_watch(&event);
            }
            self.sweep_wakeup.wake();
        });
    }

    fn give_up_watch(&self, event: &SocketEvent) {
        let session = event.stream;
        self.probes.sockets.stop_copying(event.inode, session);
        self.worker.tell(&Order::Forget { session }, &[]);
    }

    fn announce_watch(&'static self, event: &SocketEvent) -> Option<()> {
        let pid = Pid::from_raw(event.pid as i32);
        let id = self.listeners.server_behind(pid, event.listener).ok()?;
        let is_known = lock(self.servers).all.get(&id)?.is_known;
        (is_known || !self.probes.is_named_only).then_some(())?;
        let (identity, reason) = self.identify_connection(id, event)?;
        let mut servers = lock(self.servers);
        let had_full_ring = servers.needs_full_ring();
        servers.policy.as_ref()?;
        servers.all.get_mut(&id)?.has_been_watched = true;
        let watched = TappedConnection {
            socket_ref: SocketRef {
                pid,
                descriptor: event.descriptor as i32,
                inode: event.inode,
            },
            stream: event.stream,
            server: id,
            is_unix: event.is_unix != 0,
            diversion: Default::default(),
        };
        // A later stream of the same connection may have been announced first.
        let current = self.probes.sockets.stream_of(event.inode);
        let over = match servers.watched.get(&event.inode) {
            Some(other) if Some(other.stream) == current => Some(watched),
            _ => servers.watched.insert(event.inode, watched),
        };
        let order = Order::Watch {
            stream: event.stream,
            server: id,
            identity: Box::new(identity),
            reason,
        };
        self.worker.tell(&order, &[]);
        if let Some(TappedConnection { stream, .. }) = over {
            self.worker.tell(&Order::Forget { session: stream }, &[]);
        }
        if servers.needs_full_ring() != had_full_ring {
            self.jobs.run(None, move || self.tap_ring.fit_tap_ring());
        }
        Some(())
    }

    /// Who a connection is judged as, and why it is only observed.
    fn identify_connection(&self, id: u64, event: &SocketEvent) -> Option<(Identity, String)> {
        if event.is_unix != 0 {
            let caller = (event.peer_uid, Some(Pid::from_raw(event.peer_pid as i32)));
            let reason = "a Unix socket cannot be steered";
            return Some((self.callers.called_by(id, caller)?, reason.into()));
        }
        let (network, uid, obstacle) = {
            let servers = lock(self.servers);
            let server = servers.all.get(&id)?;
            let is_on_device = server.listeners.iter().any(|it| it.is_bound_to_device);
            let device = is_on_device.then(|| "its listener is bound to a device".into());
            let obstacle = server.obstacle.clone().or(device);
            (server.network.clone(), server.identity.uid, obstacle)
        };
        let (from, to) = (address_of(event.peer), address_of(event.local));
        let is_local = from.ip().is_loopback() || to.ip().is_loopback() || from.ip() == to.ip();
        let (reason, stranger) = match is_local {
            true => (obstacle.unwrap_or(Coverage::UNSTEERED.into()), "(unknown)"),
            false => ("the caller is remote".into(), "(remote)"),
        };
        let network = network.filter(|_| is_local);
        if let Some(caller) = network.and_then(|it| self.callers.caller(&it, from, to)) {
            return Some((self.callers.called_by(id, caller)?, reason));
        }
        let mut identity = self.callers.called_by(id, (uid, None))?;
        identity.client = Some(Client::unseen(stranger));
        Some((identity, reason))
    }

    /// Lets go of the connections, listeners and servers that have gone.
    fn sweep(&'static self) {
        let (servers, sockets) = (&mut *lock(self.servers), &self.probes.sockets);
        let (had_full_ring, mut has_changed) = (servers.needs_full_ring(), false);
        servers.end_watches(self.probes, self.worker, |socket_ref| !socket_ref.is_open());
        for server in servers.all.values_mut() {
            server.listeners.retain_mut(|listener| {
                let inode = listener.socket_ref.inode;
                let has_closed =
                    !listener.addresses.is_empty() && sockets.listening.get(inode).is_none();
                let holder = (!has_closed)
                    .then(|| self.listeners.holder(listener.socket_ref))
                    .flatten();
                listener.socket_ref = holder.unwrap_or(listener.socket_ref);
                if holder.is_none() {
                    sockets.listening.remove(inode);
                    sockets.listeners.remove(inode);
                    has_changed = true;
                }
                holder.is_some()
            });
            // A daemon leaves its listener to a child.
            if let Some(heir) = server.listeners.first().map(|it| it.socket_ref.pid)
                && server.target.has_exited()
                && let Ok(target) = Target::bare(heir)
            {
                (server.target, server.identity.pid) = (target, heir.as_raw());
            }
        }
        if has_changed {
            self.steering.install_routes(servers);
        }
        let watched: HashSet<_> = servers.watched.values().map(|it| it.server).collect();
        let (all, mut has_freed_room) = (&mut servers.all, false);
        for (id, gone) in all.extract_if(|id, it| it.listeners.is_empty() && !watched.contains(id))
        {
            has_freed_room |= gone.relay.is_some();
            (gone.relay).inspect(|relay| sockets.listeners.remove(relay.inode));
            self.store.remove::<StoredServer>(id);
            self.upkeep_wakeup.wake();
            self.worker.tell(&Order::ServerGone { server: id }, &[]);
        }
        if has_freed_room {
            let waiting = servers.all.iter().filter(|(_, it)| it.obstacle.is_some());
            for id in Vec::from_iter(waiting.map(|(id, _)| *id)) {
                self.listeners.reconsider(servers, id);
                self.steering.install_routes(servers);
            }
        }
        if servers.needs_full_ring() != had_full_ring {
            self.jobs.run(None, move || self.tap_ring.fit_tap_ring());
        }
    }
}
