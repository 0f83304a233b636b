//! Starts the worker, and replaces it when it dies.

mod reports;
mod staging;
mod watchdog;

use std::{
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, Stdio},
    sync::Arc,
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::Context;
use guard_host::{delivery::Deliveries, ipc, messages::Order};
pub use reports::Reports;
use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};
pub use watchdog::Watchdog;

use crate::{
    egress::Egress,
    inherited::Inherited,
    listeners::Listeners,
    phase::Phase,
    policy::PolicyInForce,
    probes::Probes,
    remotes::Remotes,
    sentinel::Sentinel,
    sessions::Sessions,
    signer::Signer,
    store,
    store::{Record, Store},
    tap_ring::TapRing,
    target::Target,
    user_policies::UserPolicies,
    waiting::await_exit,
    worker_link::WorkerLink,
};

/// A worker that keeps dying is started no more often than this.
const RESTART_INTERVAL: Duration = Duration::from_millis(200);

struct Worker {
    process: Child,
    reports: UnixStream,
    started: Instant,
}

/// Keeps one worker running.
pub struct WorkerKeeper {
    pub probes: &'static Probes,
    pub store: &'static Store,
    pub inherited: &'static Inherited,
    pub sentinel: &'static Sentinel,
    pub signer: &'static Signer,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub phase: &'static Phase,
    pub egress: &'static Egress,
    pub user_policies: &'static UserPolicies,
    pub sessions: &'static Sessions,
    pub tap_ring: &'static TapRing,
    pub listeners: &'static Listeners,
    pub remotes: &'static Remotes,
    pub reports: &'static Reports,
    pub deliveries: &'static Deliveries,
    /// Opened for the worker, and never read here.
    pub pins: std::fs::File,
    pub tag_key: guard_engine::TagKey,
}

impl WorkerKeeper {
    /// Starts a worker and tells it all that the last one knew.
    fn start_worker(&'static self, restarts: u64) -> anyhow::Result<Worker> {
        let (socket, their_end) = UnixStream::pair()?;
        let (reports, signer) = (socket.try_clone()?, self.signer.connect()?);
        let process = guard_host::child::own_subcommand("__worker")
            .stdin(OwnedFd::from(their_end))
            .stdout(Stdio::null())
            .spawn()?;
        let pid = nix::unistd::Pid::from_raw(process.id() as i32);
        let target = Target::bare(pid)?;
        self.store_worker_process(&target.pidfd);

        // Held throughout, so that no session, ring or policy is sent twice or out of turn.
        let (ring, policy, sessions, user_policies, mut servers) = (
            self.tap_ring.lock(),
            self.policy.lock(),
            self.sessions.lock(),
            self.user_policies.lock(),
            self.listeners.lock(),
        );
        let shared = [
            self.inherited.metrics.as_fd(),
            self.inherited.control.socket.as_fd(),
            self.probes.counters.as_fd(),
            self.probes.counted.as_fd(),
            self.probes.syscall_probe.as_fd(),
            self.pins.as_fd(),
            signer.as_fd(),
            self.probes.egress.events.as_fd(),
            self.inherited.worker_snapshot.as_fd(),
        ];
        self.worker.connect(
            socket,
            target,
            &Order::Start {
                policy: (*policy.source).clone(),
                last_load_failed: self.policy.last_load_failed(),
                restarts,
                supervisor_restarts: self.inherited.restarts,
                digest_key: self.signer.digest_key(),
                tag_key: self.tag_key.0,
            },
            &shared,
        )?;
        self.sentinel.tell_fd_holder(self.worker);
        staging::give_staging_pipe(self.store, self.worker, process.id())?;
        if let Some((ring, _)) = &*ring {
            self.worker.tell(&Order::TapRing, &[ring.fd().as_fd()]);
        }
        for (uid, policy) in user_policies.iter() {
            self.worker
                .tell(&Order::UserPolicy(*uid, policy.clone()), &[]);
        }
        for (id, session) in sessions.iter() {
            self.sessions.hand_over_again(*id, session, pid);
        }
        self.listeners.hand_over_servers(&mut servers);
        self.egress.hand_over_groups();
        self.remotes.usages.hand_over();
        self.deliveries.report_to(|status| {
            self.worker.tell(&Order::Delivery(status), &[]);
        });
        if self.phase.is_ready() {
            self.worker.tell(&Order::Ready, &[]);
        }
        Ok(Worker {
            process,
            reports,
            started: Instant::now(),
        })
    }

    /// Returns once the agent is leaving and the worker has gone.
    fn keep_worker(&'static self, mut worker: Worker) {
        for restarts in 1.. {
            while let Ok(Some((report, descriptors))) = ipc::receive(&worker.reports) {
                self.worker.count_report();
                self.reports.on_report(report, descriptors);
            }
            self.worker.disconnect();
            self.remotes.routes.clear();
            // It must be dead before another one is given its sessions.
            let status = worker.process.kill().and_then(|()| worker.process.wait());
            if self.phase.is_finished() {
                return;
            }
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            match self.worker.take_has_hung() {
                true => log::error!("the worker does not answer; starting another"),
                false => log::error!("the worker has died ({status}); starting another"),
            }
            thread::sleep(RESTART_INTERVAL.saturating_sub(worker.started.elapsed()));
            worker = loop {
                match self.start_worker(restarts) {
                    Ok(worker) => break worker,
                    Err(error) => log::error!("cannot start a worker: {error:#}"),
                }
                thread::sleep(RESTART_INTERVAL);
            };
        }
    }

    fn store_worker_process(&self, pidfd: &Arc<OwnedFd>) {
        self.store
            .put(0, &StoredWorker {}, store::contents([("process", pidfd)]));
    }

    /// Returns the thread that replaces dead workers, once the first one answers.
    pub fn start_keeper(&'static self) -> anyhow::Result<JoinHandle<()>> {
        let worker = self.start_worker(0)?;
        let keeper = thread::Builder::new().spawn(move || self.keep_worker(worker))?;
        // On a busy host it may need several times the usual timeout.
        (0..6)
            .find_map(|attempt| {
                thread::sleep(RESTART_INTERVAL * attempt);
                self.worker.sync()
            })
            .context("the worker did not start")?;
        Ok(keeper)
    }
}

/// How long a worker whose link has closed gets to save its sessions.
pub const SAVE_TIMEOUT: Duration = Duration::from_secs(8);

/// Stored with the worker's pidfd.
#[derive(Serialize, Deserialize)]
struct StoredWorker {}

impl Record for StoredWorker {
    const KIND: &str = "worker";
}

/// Two workers must never read the same stream.
pub fn await_last_worker(store: &Store) {
    let stored = store.get::<StoredWorker>(0).into_iter();
    for pidfd in stored.flat_map(|it| it.contents.into_values()) {
        if !await_exit(&pidfd, SAVE_TIMEOUT) {
            log::warn!("the last worker has not exited; killing it");
            let _ = pidfd_send_signal(&pidfd, Signal::KILL);
            await_exit(&pidfd, SAVE_TIMEOUT);
        }
    }
}
