//! The unprivileged process that reads messages: it runs every relay and the tap.

mod kernel_counters;
mod orders;
mod records;
mod restart;
mod servers;
mod snapshot;

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    rc::Rc,
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use guard_host::{
    account::drop_privileges,
    ipc,
    messages::{FdHolderKind, Order, Report},
    policy_file::Loaded,
};
use restart::FdBackup;
use snapshot::{Part, WorkerSnapshot};
use tokio::{
    sync::{
        mpsc,
        mpsc::{UnboundedReceiver, UnboundedSender},
    },
    task::{JoinHandle, spawn_local},
};

use crate::{
    metrics_server, sandbox,
    session::{EgressEvents, SharedState},
    stdio::{Command, StagingPipe},
    tap,
};

/// How long the requests on steered connections get to finish once the agent has gone.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

type Orders = UnboundedReceiver<(Order, Vec<OwnedFd>)>;

/// Runs with the link to the supervisor as its standard input.
pub fn main() -> anyhow::Result<()> {
    // The sandbox hides the cgroup's files.
    guard_host::quota::budget();
    drop_privileges(c"guard-worker").context("the worker cannot drop its privileges")?;
    sandbox::enter().context("the worker cannot enter its sandbox")?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Some((
        Order::Start {
            policy,
            last_load_failed,
            restarts,
            supervisor_restarts,
            digest_key,
            tag_key,
        },
        descriptors,
    )) = ipc::receive(&socket)?
    else {
        bail!("the worker is started only by `guard-agent run`");
    };
    let [
        metrics,
        control,
        counters,
        counted,
        syscall_probe,
        pins,
        signer,
        egress_events,
        snapshot_file,
    ] = expect(descriptors)?;
    let snapshot_file = File::from(snapshot_file);
    let saved = WorkerSnapshot::take(&snapshot_file);
    let (queue, pump) = records::open_queue(signer.into(), digest_key)?;
    let tag_key = guard_engine::TagKey(tag_key);
    let shared = SharedState::new(Loaded::compile(policy)?, pins.into(), tag_key, Some(queue))?;
    records::start(&shared, last_load_failed, restarts);
    (shared.metrics.supervisor_restarts).inc_by(supervisor_restarts);
    let refresh = kernel_counters::importer(counters, syscall_probe, Rc::clone(&shared))?;
    let orders = read_orders(socket.try_clone()?);
    let served = crate::runtime::block_on(async move {
        spawn_local(EgressEvents::follow(Rc::clone(&shared), egress_events)?);
        let services = vec![
            spawn_local(metrics_server::serve(
                metrics.into(),
                Rc::clone(&shared),
                Rc::clone(&refresh),
            )?),
            spawn_local(kernel_counters::follow(
                counted,
                Rc::clone(&refresh),
                Rc::clone(&shared),
            )?),
            spawn_local(crate::control::serve(
                control.into(),
                Rc::clone(&shared),
                Some(Rc::new(socket.try_clone()?)),
            )?),
        ];
        let mut worker = Worker::new(Rc::clone(&shared), socket, services);
        worker.restore(saved);
        let snapshot = worker.serve(orders).await;
        shared.egress.flush(&shared);
        refresh();
        anyhow::Ok(snapshot)
    });
    // Every session has gone with the runtime, so the queue now drains and closes.
    let _ = pump.join();
    let Some(snapshot) = served?? else {
        return Ok(());
    };
    snapshot
        .write(&snapshot_file)
        .context("the worker cannot save its sessions")
}

/// A thread of its own, so that the supervisor never waits to send.
fn read_orders(socket: UnixStream) -> Orders {
    let (sender, orders) = mpsc::unbounded_channel();
    thread::spawn(move || {
        while let Ok(Some(order)) = ipc::receive(&socket) {
            if sender.send(order).is_err() {
                break;
            }
        }
    });
    orders
}

/// The worker's main loop: takes the supervisor's orders, and starts the tasks that serve them.
struct Worker {
    shared: Rc<SharedState>,
    socket: UnixStream,
    relays: HashMap<u64, UnboundedSender<Command>>,
    reports: UnboundedSender<Report>,
    outgoing: UnboundedReceiver<Report>,
    tap: UnboundedSender<tap::Command>,
    servers: Rc<servers::Servers>,
    services: Vec<JoinHandle<()>>,
    supervised: bool,
    fd_backup: FdBackup,
    staging_pipe: Option<Rc<StagingPipe>>,
    /// What the last worker saved of sessions that have not yet been handed over.
    saved_relays: HashMap<u64, Part>,
}

impl Worker {
    fn new(shared: Rc<SharedState>, socket: UnixStream, services: Vec<JoinHandle<()>>) -> Self {
        let (reports, outgoing) = mpsc::unbounded_channel();
        Self {
            servers: servers::Servers::new(Rc::clone(&shared), reports.clone()),
            tap: tap::start(reports.clone()),
            shared,
            socket,
            relays: HashMap::new(),
            reports,
            outgoing,
            services,
            supervised: true,
            fd_backup: FdBackup(FdHolderKind::Nobody, None),
            staging_pipe: None,
            saved_relays: HashMap::new(),
        }
    }

    /// Returns what the next worker needs, if there is to be one.
    async fn serve(mut self, mut orders: Orders) -> Option<WorkerSnapshot> {
        // Sessions outlive a supervisor that has no successor, or that could not undo their splices.
        while self.supervised || !self.relays.is_empty() {
            tokio::select! {
                order = orders.recv(), if self.supervised => match order {
                    Some((order, descriptors)) => {
                        if let Err(error) = self.handle(order, descriptors) {
                            log::error!("{error:#}");
                        }
                    }
                    None if self.fd_backup.is_alive() => return Some(self.save().await),
                    None => self.go_on_alone(),
                },
                Some(report) = self.outgoing.recv() => self.report(report),
            }
        }
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.servers.drained()).await;
        None
    }
}

fn expect<const N: usize>(descriptors: Vec<OwnedFd>) -> anyhow::Result<[OwnedFd; N]> {
    descriptors
        .try_into()
        .ok()
        .context("a descriptor did not reach the worker")
}
