//! What stays the same from one supervisor to the next: its listeners, and the worker's estate.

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
    sentinel::Door,
    store,
    store::{Contents, Parcel, Record, Store},
};

const DEFAULT_METRICS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9747));

/// The one parcel of its kind, whose id is 0.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenure {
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

impl Record for Tenure {
    const KIND: &str = "tenure";
}

pub struct Seat {
    pub metrics: TcpListener,
    pub control: control::Listener,
    /// Where a worker saves its sessions for the next one. Never read here.
    pub estate: Arc<OwnedFd>,
    /// Says since when nothing has been guarding, and is empty otherwise.
    pub outage: Arc<OwnedFd>,
    /// A command's own cgroup has none.
    door: Option<(Door, Arc<OwnedFd>)>,
    /// How many supervisors came before this one.
    pub restarts: u64,
    pub has_been_handed_over: bool,
}

impl Seat {
    /// Uses what the store has, as far as the flags still ask for it.
    pub fn take(
        options: &Options,
        state: &StateDir,
        store: &Store,
        door: Option<(Door, Arc<OwnedFd>)>,
    ) -> anyhow::Result<Self> {
        let last = store.get::<Tenure>(0);
        let kept = |role: &str| last.as_ref()?.contents.get(role).cloned();
        let file = |role: &str| match kept(role) {
            Some(file) => Ok(file),
            None => store::memory_file(&format!("guard-{role}"), &[]).map(Arc::new),
        };
        let tenure = last.as_ref().map(|it| &it.record);
        let same_flag = tenure.is_some_and(|it| it.metrics_flag == flag_of(options));
        let metrics = listen_for_metrics(options.metrics, kept("metrics"), same_flag)?;
        let same_folder =
            tenure.filter(|it| Some(&it.state_dir) == state.path().canonicalize().ok().as_ref());
        let control = same_folder
            .zip(kept("control"))
            .and_then(|(tenure, socket)| {
                control::Listener::resume(state.path(), tenure.control_slot, &socket)
            });
        Ok(Self {
            metrics,
            control: control.map_or_else(|| control::Listener::bind(state.path()), Ok)?,
            estate: file("estate")?,
            outage: file("outage")?,
            door,
            restarts: tenure.map_or(0, |it| it.restarts + 1),
            has_been_handed_over: tenure.is_some_and(|it| it.has_handed_over),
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
            store::contents([("estate", &self.estate), ("outage", &self.outage)]);
        contents.insert("metrics".into(), Arc::new(self.metrics.try_clone()?.into()));
        contents.insert(
            "control".into(),
            Arc::new(self.control.socket.try_clone()?.into()),
        );
        contents.extend(
            self.door
                .as_ref()
                .map(|(_, it)| ("door".into(), Arc::clone(it))),
        );
        let last = store
            .get::<Tenure>(0)
            .map(|it| it.record)
            .unwrap_or_default();
        let tenure = Tenure {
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
        store.put(0, &tenure, contents);
        Ok(())
    }

    pub fn door_listener(&self) -> Option<&OwnedFd> {
        self.door.as_ref().map(|(_, listener)| &**listener)
    }

    pub fn vacate(&self) {
        self.control.remove();
        self.door.iter().for_each(|(door, _)| door.remove());
    }
}

/// The listener at this scope's door, if the store has it.
pub fn kept_door(store: &Store, scope: u64) -> Option<Arc<OwnedFd>> {
    let Parcel {
        record,
        mut contents,
        ..
    } = store.get::<Tenure>(0)?;
    contents.remove("door").filter(|_| record.scope_id == scope)
}

fn flag_of(options: &Options) -> Option<String> {
    options.metrics.map(|address| address.to_string())
}

fn listen_for_metrics(
    given: Option<SocketAddr>,
    kept: Option<Arc<OwnedFd>>,
    same_flag: bool,
) -> anyhow::Result<TcpListener> {
    if let Some(kept) = kept.filter(|it| sockopt::socket_acceptconn(it) == Ok(true)) {
        let kept = TcpListener::from(kept.try_clone()?);
        let (address, wanted) = (kept.local_addr()?, given.unwrap_or(DEFAULT_METRICS));
        if same_flag || address == wanted {
            log::info!("metrics on http://{address}/metrics");
            return Ok(kept);
        }
        // The store still holds it, so closing it here would not free the port.
        if address.port() == wanted.port() {
            shutdown(&kept, Shutdown::Both)?;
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
