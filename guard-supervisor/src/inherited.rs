//! What stays the same from one supervisor to the next: its listeners, and the worker's snapshot.

use std::{
    net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener},
    os::fd::OwnedFd,
    path::PathBuf,
    sync::Arc,
};

use guard_host::{control, state::StateDir};
use rustix::net::{Shutdown, shutdown, sockopt};
use serde::{Deserialize, Serialize};

use crate::{
    Options,
    scope::Scope,
    sentinel::TakeoverSocket,
    store,
    store::{Contents, Record, Store, StoreEntry},
};

const DEFAULT_METRICS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9747));

/// What a supervisor tells its successor about the scope and itself. The store has one, with the id
/// 0.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InheritedRecord {
    pub scope: PathBuf,
    pub scope_id: u64,
    pub is_for_command: bool,
    state_dir: PathBuf,
    metrics_flag: Option<String>,
    control_slot: usize,
    pub restarts: u64,
    pub failed_starts: u32,
    pub has_handed_over: bool,
    /// A successor is to finish the stop.
    pub is_stopping: bool,
}

impl Record for InheritedRecord {
    const KIND: &str = "tenure";
}

/// The sockets and memory files that pass from each supervisor to the next.
pub struct Inherited {
    pub metrics: TcpListener,
    pub control: control::ControlSocket,
    /// Where a worker saves its sessions for the next one. Never read here.
    pub worker_snapshot: Arc<OwnedFd>,
    /// Says since when nothing has been guarding, and is empty otherwise.
    pub outage: Arc<OwnedFd>,
    /// A command's own cgroup has none.
    takeover: Option<(TakeoverSocket, Arc<OwnedFd>)>,
    /// How many supervisors came before this one.
    pub restarts: u64,
    pub has_been_handed_over: bool,
}

impl Inherited {
    /// Uses what the store has, as far as the flags still ask for it.
    pub fn take(
        options: &Options,
        state: &StateDir,
        store: &Store,
        takeover: Option<(TakeoverSocket, Arc<OwnedFd>)>,
    ) -> anyhow::Result<Self> {
        let last = store.get::<InheritedRecord>(0);
        let stored = |role: &str| last.as_ref()?.contents.get(role).cloned();
        let file = |role: &str| match stored(role) {
            Some(file) => Ok(file),
            None => store::memory_file(&format!("guard-{role}"), &[]).map(Arc::new),
        };
        let record = last.as_ref().map(|it| &it.record);
        let same_flag = record.is_some_and(|it| it.metrics_flag == flag_of(options));
        let metrics = listen_for_metrics(options.metrics, stored("metrics"), same_flag)?;
        let same_folder =
            record.filter(|it| Some(&it.state_dir) == state.path().canonicalize().ok().as_ref());
        let control = same_folder
            .zip(stored("control"))
            .and_then(|(record, socket)| {
                control::ControlSocket::resume(state.path(), record.control_slot, &socket)
            });
        Ok(Self {
            metrics,
            control: control.map_or_else(|| control::ControlSocket::bind(state.path()), Ok)?,
            worker_snapshot: file("estate")?,
            outage: file("outage")?,
            takeover,
            restarts: record.map_or(0, |it| it.restarts + 1),
            has_been_handed_over: record.is_some_and(|it| it.has_handed_over),
        })
    }

    pub fn keep(
        &self,
        options: &Options,
        state: &StateDir,
        scope: &Scope,
        store: &Store,
    ) -> anyhow::Result<()> {
        let mut contents: Contents =
            store::contents([("estate", &self.worker_snapshot), ("outage", &self.outage)]);
        contents.insert("metrics".into(), Arc::new(self.metrics.try_clone()?.into()));
        contents.insert(
            "control".into(),
            Arc::new(self.control.socket.try_clone()?.into()),
        );
        contents.extend(
            self.takeover
                .as_ref()
                .map(|(_, it)| ("door".into(), Arc::clone(it))),
        );
        let last = store
            .get::<InheritedRecord>(0)
            .map(|it| it.record)
            .unwrap_or_default();
        let record = InheritedRecord {
            scope: scope.path().into(),
            scope_id: scope.id()?,
            is_for_command: !options.command.is_empty(),
            state_dir: state.path().canonicalize()?,
            metrics_flag: flag_of(options),
            control_slot: self.control.slot,
            restarts: self.restarts,
            has_handed_over: false,
            ..last
        };
        store.put(0, &record, contents);
        Ok(())
    }

    pub fn takeover_listener(&self) -> Option<&OwnedFd> {
        self.takeover.as_ref().map(|(_, listener)| &**listener)
    }

    pub fn remove_sockets(&self) {
        self.control.remove();
        self.takeover
            .iter()
            .for_each(|(takeover, _)| takeover.remove());
    }
}

/// The listener at this scope's takeover socket, if the store has it.
pub fn stored_takeover_listener(store: &Store, scope: u64) -> Option<Arc<OwnedFd>> {
    let StoreEntry {
        record,
        mut contents,
        ..
    } = store.get::<InheritedRecord>(0)?;
    contents.remove("door").filter(|_| record.scope_id == scope)
}

fn flag_of(options: &Options) -> Option<String> {
    options.metrics.map(|address| address.to_string())
}

fn listen_for_metrics(
    given: Option<SocketAddr>,
    stored: Option<Arc<OwnedFd>>,
    same_flag: bool,
) -> anyhow::Result<TcpListener> {
    if let Some(stored) = stored.filter(|it| sockopt::socket_acceptconn(it) == Ok(true)) {
        let stored = TcpListener::from(stored.try_clone()?);
        let (address, wanted) = (stored.local_addr()?, given.unwrap_or(DEFAULT_METRICS));
        if same_flag || address == wanted {
            log::info!("metrics on http://{address}/metrics");
            return Ok(stored);
        }
        // The store still holds it, so closing it here would not free the port.
        if address.port() == wanted.port() {
            shutdown(&stored, Shutdown::Both)?;
        }
    }
    let Some(address) = given else {
        // Another agent may have the usual port, and that is no reason to leave a scope unguarded.
        return guard_host::metrics_socket::bind(DEFAULT_METRICS).or_else(|_| {
            guard_host::metrics_socket::bind(SocketAddr::new(DEFAULT_METRICS.ip(), 0))
        });
    };
    guard_host::metrics_socket::bind(address)
}
