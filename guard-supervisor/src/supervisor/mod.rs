//! The root process: probes, discovery and the splice. It moves bytes but never parses a message.

mod admission;
mod adopt;
mod attend;
mod candidate;
pub mod command;
mod egress;
mod evidence;
mod failure;
mod followers;
mod heartbeat;
mod hold;
mod intercept;
mod jobs;
mod kept_sessions;
mod leads;
mod lifecycle;
mod lineage;
mod options;
mod origin;
pub mod preflight;
mod release;
mod restart_holds;
mod retries;
pub mod scope;
mod seat;
pub mod sentinel;
mod servers;
mod sessions;
mod signals;
mod signer;
mod stages;
mod startup;
mod store;
mod succession;
mod systemd;
mod target;
mod upkeep;
mod user_policies;
mod worker_keeper;
mod worker_link;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock, atomic::AtomicBool},
};

use aya::maps::MapData;
use guard_engine::Policy;
use guard_host::{
    identity::Identity,
    messages::Order,
    policy_file::{Loaded, Reloader, UserFiles, UserPolicy},
    sync::lock,
    wakeup::Wakeup,
};
use nix::unistd::Pid;
pub use options::Options;
pub use startup::run;

use crate::probes::Probes;

/// Locks are taken in the order in which they are listed.
struct Supervisor {
    scope: scope::Scope,
    probes: Probes,
    jobs: Arc<jobs::Jobs>,
    seat: seat::Seat,
    /// Opened for the worker, and never read here.
    pins: std::fs::File,
    tag_key: guard_engine::TagKey,
    signer: signer::Signer,
    reloader: OnceLock<Reloader>,
    /// systemd has been told of a reload, and waits for its end.
    is_reloading: AtomicBool,
    user_files: OnceLock<Arc<UserFiles>>,
    last_load_failed: AtomicBool,
    last_outage: OnceLock<succession::Outage>,
    full_tap_bytes: u32,
    upkeep_bell: Wakeup,
    sweep_bell: Wakeup,
    resolvers: egress::Resolvers,
    retries: retries::Retries,
    known_servers: evidence::KnownServers,
    postponed: restart_holds::Postponed,
    /// Held throughout a reload, so that none runs once the agent is leaving.
    leaving: Mutex<bool>,
    /// The probe on syscalls has been found needless once. Held to attach or detach it.
    seemed_needless: Mutex<bool>,
    /// The ring in use, and its size.
    tap_ring: Mutex<Option<(MapData, u32)>>,
    policy: Mutex<Loaded>,
    sessions: Mutex<HashMap<u64, sessions::Session>>,
    /// For the next worker.
    user_policies: Mutex<HashMap<u32, UserPolicy>>,
    servers: Mutex<servers::Servers>,
    wards: Mutex<egress::Wards>,
    sentinel: sentinel::Sentinel,
    store: Arc<store::Store>,
    worker: worker_link::WorkerLink,
    ready: AtomicBool,
    /// The worker is not to be replaced any more.
    finished: AtomicBool,
}

impl Supervisor {
    fn current_policy(&self) -> Arc<Policy> {
        Arc::clone(&lock(&self.policy).policy)
    }

    /// Has the worker put on record that a process is not guarded in full.
    fn tell_unconfined(&self, identity: &Identity, cause: String) {
        let identity = Box::new(identity.clone());
        (self.worker).tell(&Order::Unconfined { identity, cause }, &[]);
    }

    fn job(self: &Arc<Self>, pid: Option<Pid>, work: impl FnOnce(&Self) + Send + 'static) {
        self.job_of(jobs::Owner::of(pid), pid, work);
    }

    fn dispatch_events(self: &Arc<Self>) {
        self.probes.drain_events(|event| self.dispatch(event));
    }

    fn dispatch(self: &Arc<Self>, event: guard_common::Event) {
        let pid = Pid::from_raw(event.pid as i32);
        let owner = jobs::Owner::Processes(event.uid as u32);
        if self.jobs.is_full(owner) {
            return self.shed(&event);
        }
        self.job_of(owner, Some(pid), move |it| it.intercept(&event));
    }
}
